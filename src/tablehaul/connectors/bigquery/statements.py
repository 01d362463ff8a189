"""Where BigQuery's SQL for a load differs."""

import pyarrow as pa

from tablehaul.connectors.bigquery import types
from tablehaul.connectors.sql.journaled_statements import JournaledStatements
from tablehaul.connectors.sql.steps import Step
from tablehaul.connectors.warehouse.matching import WarehouseMatching
from tablehaul.errors import ConfigError
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.tables import Column
from tablehaul.schema.types import ValueType

_LONGEST_COLUMN_COMMENT, _LONGEST_TABLE_COMMENT = 1024, 16_384
_MOST_CLUSTER_COLUMNS = 4
_MOST_PARTITIONS = 4000  # that one statement may fill


class BigqueryMatching(WarehouseMatching):
    def delete_staged(self) -> str:
        staged = f"SELECT 1 FROM {self._sql.staging} s WHERE {self._is_staged()}"
        return f"DELETE FROM {self._sql.target} AS t WHERE EXISTS ({staged})"

    def update(self, source: str, match: str, assignments: dict[str, str], condition: str) -> str:
        """With no prefix, a column named `t` would be taken for the whole row."""
        prefixed = {f"t.{name}": value for name, value in assignments.items()}
        return super().update(source, match, prefixed, condition)


class BigqueryStatements(JournaledStatements):
    all_rows = " WHERE TRUE"
    marks_parts = True
    matching = BigqueryMatching

    def staged_type(self, column: ColumnPlan) -> str:
        """What a load job makes of its Parquet type."""
        return types.declare(ValueType(column.staged))

    def staged_value(self, column: ColumnPlan) -> str:
        value, family = f"s.{self.quote(column.target.name)}", types.family(column.target.type)
        if family == "JSON":
            return f"PARSE_JSON({value})"
        return (
            value
            if family == types.family(self.staged_type(column))
            else f"CAST({value} AS {family})"
        )

    def _create_staging(self, columns: str) -> str:
        """It expires, in case no later run clears it."""
        expiry = "expiration_timestamp = TIMESTAMP_ADD(CURRENT_TIMESTAMP(), INTERVAL 7 DAY)"
        return f"CREATE TABLE {self.staging} ({columns}) OPTIONS ({expiry})"

    def _description(self, column: str) -> str:
        comment = self.load.comments[column]
        longest = _LONGEST_COLUMN_COMMENT if column else _LONGEST_TABLE_COMMENT
        return f" OPTIONS (description = {self.dialect.literal(comment and comment[:longest])})"

    def _described(self, column: Column) -> str:
        """With the column, since a table takes only five changes in ten seconds."""
        description = self._description(column.name) if column.name in self.load.comments else ""
        return f"{self.quote(column.name)} {column.type}{description}"

    def create_target(self) -> str:
        load = self.load
        columns = [c.target for c in load.columns] + [self.tag_column] * bool(load.tag)
        if len(cluster := load.layout.cluster_by) > _MOST_CLUSTER_COLUMNS:
            raise ConfigError(f"`cluster_by` takes up to {_MOST_CLUSTER_COLUMNS} columns")
        return (
            f"CREATE TABLE {self.target} ({', '.join(map(self._described, columns))})"
            + (f" PARTITION BY {self._partition()}" if load.layout.partition_by else "")
            + f" CLUSTER BY {self.dialect.quote_all(cluster)}" * bool(cluster)
            + (self._description("") if "" in load.comments else "")
        )

    def before_publishing(self) -> list[Step]:
        if not (self.load.is_new and self.load.layout.partition_by):
            return []
        count = f"SELECT count(DISTINCT {self._partition('s.')}) AS n FROM {self.staging} s"
        complaint = (
            f"the rows fall into {{}} partitions, and BigQuery fills {_MOST_PARTITIONS:,} at most. "
            "Give `partition_by` a longer period, as in month(created_at)."
        )
        sql = f"SELECT n FROM ({count}) WHERE n > {_MOST_PARTITIONS}"
        return [Step(sql, "refuse", complaint=complaint)]

    def _partition(self, prefix: str = "") -> str:
        name, *others = self.load.layout.partition_by
        type, period = self.load.column(name).target.type, self.load.layout.period.upper()
        if others or not (
            pa.types.is_timestamp(type.arrow) or (type.arrow == pa.date32() and period != "HOUR")
        ):
            raise ConfigError(
                "`partition_by` takes one column of dates or timestamps, as in created_at or "
                "month(created_at). For others, use `cluster_by`."
            )
        is_as_it_is = type.arrow == pa.date32() and period == "DAY"
        column = prefix + self.quote(name)
        return column if is_as_it_is else f"{type}_TRUNC({column}, {period})"

    def add_column(self, column: Column) -> str:
        return f"ALTER TABLE {self.target} ADD COLUMN {self._described(column)}"

    def changes(self) -> list[Step]:
        steps, add = super().changes(), f"ALTER TABLE {self.target} ADD COLUMN"
        # A table has to keep a column, so the first is added again before the others go.
        is_all_new = all(column.change != "keep" for column in self.load.columns)
        first = 2 * (is_all_new and len(steps) > 2 and steps[1].sql.startswith(add))
        alone, steps = steps[:first], steps[first:]
        added = [step.sql.removeprefix(add) for step in steps if step.sql.startswith(add)]
        joined = Step(add + ", ADD COLUMN".join(added), "define")
        others = (step for step in steps if not step.sql.startswith(add))
        return [*alone, *others, *[joined] * bool(added)]

    def change_type(self, column: ColumnPlan) -> list[str]:
        name, alter = self.quote(column.target.name), f"ALTER TABLE {self.target}"
        if column.change == "retype":
            return [
                f"{alter} DROP COLUMN {name}",
                f"{alter} ADD COLUMN {name} {column.target.type}",
            ]
        return [f"{alter} ALTER COLUMN {name} SET DATA TYPE {column.target.type}"]

    def comments(self) -> list[str]:
        old = ["", *(c.target.name for c in self.load.columns if c.change != "add")] * (
            not self.load.is_new
        )
        return [
            f"ALTER TABLE {self.target}{f' ALTER COLUMN {self.quote(name)}' if name else ''} "
            f"SET{self._description(name)}"
            for name in old
            if name in self.load.comments
        ]
