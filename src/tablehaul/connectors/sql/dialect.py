"""An engine's spelling of names, literals and types, and its catalog."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from tablehaul.connectors.sql.session import Session
from tablehaul.schema.fitting import TypeMap
from tablehaul.schema.names import TableName
from tablehaul.schema.tables import Table


class Dialect(TypeMap):
    quote_mark: ClassVar[str] = '"'

    def quote(self, name: str) -> str:
        mark = self.quote_mark
        return mark + name.replace(mark, mark * 2) + mark

    def quote_all(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.quote, names))

    def table(self, name: TableName) -> str:
        return ".".join(self.quote(part) for part in (name.schema, name.name) if part is not None)

    def literal(self, value: str | int | None) -> str:
        if isinstance(value, str):
            return self._text_literal(value)
        return "NULL" if value is None else str(value)

    def _text_literal(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    @abstractmethod
    def describe(self, session: Session, name: TableName) -> Table | None:
        """The table or view of that name, if there is one."""

    @abstractmethod
    def table_names(self, session: Session, schema: str | None, prefix: str) -> list[str]:
        """The schema's tables whose names start with `prefix`."""
