"""tablehaul's own tables in a destination schema: what all ways of keeping them share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from typing import ClassVar

import pyarrow as pa

from tablehaul.connectors.messages import Commit, Rejected
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.rows import Columns, Rows
from tablehaul.connectors.sql.session import Row, Session
from tablehaul.connectors.state import LoadedFile, State, StateKey
from tablehaul.schema.names import OWN_PREFIX, TableName, digest
from tablehaul.schema.types import TEXT, ValueType

STATE = f"{OWN_PREFIX}_state"
FILES = f"{OWN_PREFIX}_files"
REJECTS = f"{OWN_PREFIX}_rejects"

# The version of a state row that stands for no state.
UNPUBLISHED = "none"
ID = ValueType(pa.string(), length=64)
NUMBER = ValueType(pa.int64())
_WHOSE = {
    "state_key": ID,
    "source": TEXT,
    "source_table": TEXT,
    "destination_table": TEXT,
    "version": ID,
}
STATE_COLUMNS = _WHOSE | {"format": NUMBER, "state": TEXT}
REJECT_COLUMNS = _WHOSE | {"row_id": ID, "column_name": TEXT, "reason": TEXT, "row_data": TEXT}
FILE_FIELDS = ("address", "name", "stamp", "digest", "label", "version", "whole_size")
FILE_COLUMNS = {
    "table_key": ID,
    "file_key": ID,
    "destination_table": TEXT,
    "tag": TEXT,
} | dict.fromkeys(FILE_FIELDS, TEXT)


def whose(key: StateKey, version: str) -> Row:
    return key.id, key.source, key.source_table, key.target.name, version


def reject_row(state: State, row: Rejected) -> Row:
    return (*whose(state.key, state.version), digest(row.row, row.reason, size=32), *astuple(row))


def file_row(state: State, file: LoadedFile) -> Row:
    table = state.key.target.name
    keys = digest(table, size=32), digest(state.tag, file.address, size=32)
    return (*keys, table, state.tag, *astuple(file))


class Books(ABC):
    tables: ClassVar[dict[str, Columns]]

    def __init__(self, dialect: Dialect, home: TableName) -> None:
        self._dialect = dialect
        self._home = home
        self._literal = dialect.literal

    def _table(self, name: str) -> str:
        return self._dialect.table(self._home.beside(name))

    def _rows(self, name: str, values: Sequence[Row]) -> Rows:
        return Rows(self._dialect, self._home.beside(name), self.tables[name], values)

    def _states_of(self, rows: Iterable[Row]) -> list[State]:
        """From the `STATE_COLUMNS` after the first."""
        return [
            State.from_json(
                StateKey(source, origin, self._home.beside(target)), version, int(format), content
            )
            for source, origin, target, version, format, content in rows
            if version != UNPUBLISHED
        ]

    def _without_traces(self, table: str, earlier: Sequence[State], new: State) -> list[str]:
        content, key = map(self._dialect.quote, ("state", "state_key"))
        found = {(state.key.id, trace) for state in earlier for trace in state.traces - new.traces}
        return [
            f"UPDATE {self._table(table)} SET {content} = REPLACE({content}, '{trace}', '') "
            f"WHERE {key} = '{id}'"
            for id, trace in found
            if trace.isalnum()
        ]

    @abstractmethod
    def states(self, session: Session, table: str | None = None) -> list[State]: ...

    @abstractmethod
    def history(self, session: Session, key: StateKey) -> list[State]: ...

    @abstractmethod
    def loaded_files(self, session: Session, table: str, tag: str | None) -> list[LoadedFile]: ...

    @abstractmethod
    def begin(self, session: Session, commit: Commit) -> None:
        """The first step of publishing. Of two runs that read one version, one gets past it."""

    @abstractmethod
    def finish(self, session: Session, commit: Commit, state: State) -> None:
        """The last step, with the state as it has turned out."""
