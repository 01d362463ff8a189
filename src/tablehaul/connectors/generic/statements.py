"""The SQL of a load in its most widely accepted form, with the few spellings that differ."""

from collections.abc import Mapping

import pyarrow as pa

from tablehaul.connectors.generic.dialect import MYSQL, GenericDialect
from tablehaul.connectors.sql.journaled_statements import JournaledStatements, PlainMatching
from tablehaul.connectors.sql.statements import Statements
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.tables import Column

_WITHOUT_MERGE = ("sqlite", "duckdb", "cockroachdb", "vertica")
_CHANGE_TYPE = {
    **dict.fromkeys(MYSQL, "MODIFY {name} {type}{not_null}"),
    "oracle": "MODIFY ({name} {type})",
    "mssql": "ALTER COLUMN {name} {type}{not_null}",
    "firebird": "ALTER COLUMN {name} TYPE {type}",
}
_ALLOW_NULL = {
    **dict.fromkeys(MYSQL, "MODIFY {name} {type} NULL"),
    "oracle": "MODIFY ({name} NULL)",
    "mssql": "ALTER COLUMN {name} {type} NULL",
}


class GenericMatching(PlainMatching):
    _dialect: GenericDialect

    def _same_key(self, column: ColumnPlan, old: str, new: str) -> str:
        """The database's collation may take two keys for one."""
        exact = f" AND {self._exact(column, old)} = {self._exact(column, new)}"
        return f"{old} = {new}" + exact * column.target.type.is_text

    def _same_or_null(self, column: ColumnPlan, old: str, new: str) -> str:
        return self._dialect.same(self._exact(column, old), self._exact(column, new))

    def _differs(self, column: ColumnPlan, old: str, new: str) -> str:
        """Many engines cannot compare long values, and such a row is written in any case."""
        type = column.target.type
        is_long = type.arrow in (pa.string(), pa.binary()) and type.length is None
        if is_long and self._dialect.name not in (*MYSQL, "postgresql", "sqlite", "mssql"):
            return "1 = 1"
        return super()._differs(column, old, new)

    def update(self, source: str, match: str, assignments: dict[str, str], condition: str) -> str:
        name, target = self._dialect.name, self._sql.target
        if name in _WITHOUT_MERGE:
            return super().update(source, match, assignments, condition)
        changes = ", ".join(
            f"{'t.' * (name in MYSQL)}{column} = {value}" for column, value in assignments.items()
        )
        if name in MYSQL:
            return f"UPDATE {target} t JOIN {source} ON {match} SET {changes} WHERE {condition}"
        merge = f"MERGE INTO {target} t USING {source} ON ({match}) WHEN MATCHED"
        if name == "oracle":
            return f"{merge} THEN UPDATE SET {changes} WHERE {condition}"
        return f"{merge} AND {condition} THEN UPDATE SET {changes}" + ";" * (name == "mssql")


class GenericStatements(JournaledStatements):
    marks_parts = True
    matching = GenericMatching
    dialect: GenericDialect
    kept_clauses: Mapping[str, str] = {}

    def _alter(self, template: str, column: Column) -> list[str]:
        not_null = "" if column.nullable else " NOT NULL"
        change = template.format(name=self.quote(column.name), type=column.type, not_null=not_null)
        kept = self.kept_clauses.get(column.name, "") if change.startswith("MODIFY") else ""
        return [f"ALTER TABLE {self.target} {change}{kept}"]

    def add_column(self, column: Column) -> str:
        has_no_keyword = self.dialect.name in ("oracle", "mssql", "firebird")
        return self._alter("ADD " + "COLUMN " * (not has_no_keyword) + "{name} {type}", column)[0]

    def allow_null(self, column: Column) -> list[str]:
        return self._alter(
            _ALLOW_NULL.get(self.dialect.name, "ALTER COLUMN {name} DROP NOT NULL"), column
        )

    def change_type(self, column: ColumnPlan) -> list[str]:
        if column.change == "retype":
            drop = "DROP {name}" if self.dialect.name == "firebird" else "DROP COLUMN {name}"
            return [*self._alter(drop, column.target), self.add_column(column.target)]
        if self.dialect.name == "sqlite":
            return []  # it enforces no sizes
        return self._alter(
            _CHANGE_TYPE.get(self.dialect.name, "ALTER COLUMN {name} SET DATA TYPE {type}"),
            column.target,
        )

    def create_index(self) -> list[str]:
        """On what any engine can index."""
        types = (self.load.column(name).target.type for name in self.load.index)
        is_long = any(
            type.arrow in (pa.string(), pa.binary()) and (type.length or 999) > 200
            for type in types
        )
        return [] if is_long or self.dialect.name == "vertica" else Statements.create_index(self)

    def comments(self) -> list[str]:
        return []
