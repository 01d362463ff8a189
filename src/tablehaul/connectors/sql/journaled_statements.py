"""The SQL of a load, where there may be no temporary tables, row values or DELETE ... USING."""

from collections.abc import Sequence
from typing import ClassVar

from tablehaul.connectors.sql.books import NUMBER
from tablehaul.connectors.sql.matching import Matching
from tablehaul.connectors.sql.statements import Statements
from tablehaul.connectors.sql.steps import Step
from tablehaul.schema.names import OWN_PREFIX

PART_COLUMN = f"{OWN_PREFIX}_part"


def scratch_name(staging: str) -> str:
    return f"{staging}x"


class PlainMatching(Matching):
    def _grouped_key(self) -> str:
        texts = [column for column in self._key if column.target.type.is_text]
        return super()._grouped_key() + f", {self._exactly(texts)}" * bool(texts)

    def delete_staged(self) -> str:
        staged = f"SELECT 1 FROM {self._sql.staging} s WHERE {self._is_staged(self._sql.target)}"
        return f"DELETE FROM {self._sql.target} WHERE EXISTS ({staged})"

    def delete_staged_keys(self) -> str:
        return self.delete_staged()

    def set_aside(self, rows: str, names: Sequence[str]) -> tuple[list[Step], str, list[Step]]:
        """In a table that is made before the transaction, and dropped with the staging."""
        sql, load = self._sql, self._load
        assert load.existing is not None
        columns = {
            c.name: c
            for c in (sql.tag_column, *load.existing.columns, *(c.target for c in load.columns))
        }
        listed = ", ".join(f"{sql.quote(name)} {columns[name].type}" for name in names)
        table = self._dialect.table(load.target.beside(scratch_name(sql.staging_name)))
        return (
            [
                Step(f"CREATE TABLE {table} ({listed})", "define"),
                Step(f"INSERT INTO {table} {rows}"),
            ],
            table,
            [],
        )


class JournaledStatements(Statements):
    can_rename: ClassVar[bool] = False
    matching: ClassVar[type[Matching]] = PlainMatching
    # Rows go into staging as they are read, marked with the attempt that wrote them.
    marks_parts = False

    def staged_definitions(self) -> list[str]:
        part = f"{self.quote(PART_COLUMN)} {self.dialect.fit(NUMBER)}"
        return super().staged_definitions() + [part] * self.marks_parts

    def create_index(self) -> list[str]:
        return []
