"""Where Redshift's SQL for a load differs."""

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import replace

import pyarrow as pa

from tablehaul.connectors.messages import Load
from tablehaul.connectors.redshift import types
from tablehaul.connectors.sql.journaled_statements import JournaledStatements
from tablehaul.connectors.sql.matching import Matching
from tablehaul.connectors.sql.steps import Step
from tablehaul.connectors.warehouse.matching import WarehouseMatching
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.tables import Column


class RedshiftMatching(WarehouseMatching):
    def _differs(self, column: ColumnPlan, old: str, new: str) -> str:
        """A float's text may lack its last digits."""
        differs = super()._differs(column, old, new)
        is_float = pa.types.is_floating(column.target.type.arrow)
        return f"({differs} OR {old} < {new} OR {old} > {new})" if is_float else differs


class RedshiftStatements(JournaledStatements):
    can_rename = True
    matching = RedshiftMatching
    grants: Sequence[str] = ()  # of a table that is rebuilt
    fixed_in_size: Collection[str] = ()

    @property
    def renames(self) -> bool:
        return super().renames and not self.marks_parts

    def staged_type(self, column: ColumnPlan) -> str:
        """COPY reads no times of day from Parquet."""
        type = column.target.type
        is_special = pa.types.is_time(type.arrow) or type.kind in ("json", "opaque")
        return types.LONGEST_TEXT if is_special else str(type)

    def staged_value(self, column: ColumnPlan) -> str:
        if column.target.type.kind == "json":
            return f"JSON_PARSE(s.{self.quote(column.target.name)})"
        return super().staged_value(column)

    def _create_staging(self, columns: str) -> str:
        return (
            f"CREATE TABLE {self.staging} "
            f"({columns}){self._layout() if self.renames else ' BACKUP NO'}"
        )

    def _create_target(self, columns: str) -> str:
        return f"CREATE TABLE {self.target} ({columns}){self._layout()}"

    def _layout(self) -> str:
        layout, listed = self.load.layout, self.dialect.quote_all
        style = layout.dist_style or ("key" if layout.dist_key else None)
        clauses = [
            style and f"DISTSTYLE {style.upper()}",
            style == "key" and f"DISTKEY ({listed(layout.dist_key)})",
            layout.sort_keys and f"COMPOUND SORTKEY ({listed(layout.sort_keys)})",
        ]
        return "".join(f" {clause}" for clause in clauses if clause)

    def make_table(self, before: list[Step], matching: Matching) -> list[Step]:
        return [*super().make_table(before, matching), *(Step(sql) for sql in self.grants)]

    def changes(self) -> list[Step]:
        """Redshift refuses rows in a transaction that has dropped a NOT NULL column."""
        keeps_values = replace(
            self.load, columns=tuple(c for c in self.load.columns if c.change == "widen"), tag=None
        )
        others = replace(
            self.load,
            columns=tuple(c for c in self.load.columns if c.change != "widen"),
            relaxed=(),
        )
        first, rest = map(self._changes_for, (keeps_values, others))
        return [*(replace(step, is_apart=True) for step in first), *rest]

    def _changes_for(self, load: Load) -> list[Step]:
        statements = copy(self)
        statements.load = load
        return JournaledStatements.changes(statements)

    def allow_null(self, column: Column) -> list[str]:
        return self._swap(column, keeps_values=True)

    def change_type(self, column: ColumnPlan) -> list[str]:
        assert self.load.existing is not None
        name = column.target.name
        [old] = [c.type for c in self.load.existing.columns if c.name == name]
        lengthens = all(str(t).startswith("character varying") for t in (old, column.target.type))
        if (
            column.change == "widen"
            and lengthens
            and name not in (*self.load.existing.key, *self.fixed_in_size)
        ):
            return [
                f"ALTER TABLE {self.target} ALTER COLUMN {self.quote(name)} TYPE "
                f"{column.target.type}"
            ]
        return self._swap(column.target, keeps_values=column.change == "widen")

    def _swap(self, column: Column, *, keeps_values: bool) -> list[str]:
        """ALTER only resizes text."""
        swap = self._swap_column(column, self.quote(column.name) if keeps_values else None)
        return ["BEGIN", *swap, "COMMIT"] if keeps_values else swap
