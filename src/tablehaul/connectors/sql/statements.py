"""The SQL that stages and publishes a load. Pure: `plan` prints what a run executes."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from tablehaul.connectors.messages import Load
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import OWN_PREFIX, TableName, digest
from tablehaul.schema.tables import Column


@dataclass(frozen=True)
class Step:
    """A statement, and what its count of rows means.

    `define` is DDL, `count` a query for the staged rows, and `refuse` a query that must find none.
    """

    sql: str
    role: Literal["define", "delete", "write", "count", "refuse", "other"] = "other"


class Statements:
    insert_options: ClassVar[str] = ""
    # Where DDL is transactional, a first load renames its staging table into place.
    can_rename: ClassVar[bool] = True
    null_safe_equals: ClassVar[str] = "IS NOT DISTINCT FROM"

    def __init__(self, dialect: Dialect, load: Load, staging: str, table_options: str = "") -> None:
        self.table_options = table_options
        self.dialect = dialect
        self.load = load
        self.quote = dialect.quote
        self.target = dialect.table(load.target)
        self.staging = dialect.table(TableName(staging, load.target.schema))
        self.names = dialect.quote_all(column.target.name for column in load.columns)

    def staged_type(self, column: ColumnPlan) -> str:
        return str(column.target.type)

    @property
    def renames(self) -> bool:
        return (
            self.can_rename
            and self.load.existing is None
            and all(self.staged_type(c) == str(c.target.type) for c in self.load.columns)
        )

    def create_staging(self) -> str:
        return self._create(self.staging, [self.staged_type(c) for c in self.load.columns])

    def _create(self, table: str, types: list[str]) -> str:
        columns = (
            self.column_definition(column.target, type)
            for column, type in zip(self.load.columns, types, strict=True)
        )
        return f"CREATE TABLE {table} ({', '.join(columns)}){self.table_options}"

    def column_definition(self, column: Column, type: str) -> str:
        return f"{self.quote(column.name)} {type}".rstrip()

    def publish(self) -> list[Step]:
        load = self.load
        steps = self._refuse_repeated_keys() if load.mode == "merge" else []
        if self.renames:
            rename = f"ALTER TABLE {self.staging} RENAME TO {self.quote(load.target.name)}"
            steps += [Step(f"SELECT count(*) FROM {self.staging}", "count"), Step(rename, "define")]
        elif load.existing is None:
            create = self._create(self.target, [str(c.target.type) for c in load.columns])
            steps += [Step(create, "define"), self.insert()]
        else:
            steps += self.lock_target()
            steps += [Step(sql, "define") for sql in self._changes()]
            if load.mode == "replace":
                steps += self.delete()
            steps += self.merge() if load.mode == "merge" else [self.insert()]
        definitions = self.comments()
        if load.existing is None and load.mode == "merge":
            definitions += self.key_index()
        return [*steps, *(Step(sql, "define") for sql in definitions)]

    def lock_target(self) -> list[Step]:
        return []

    def delete(self) -> list[Step]:
        return [Step(f"DELETE FROM {self.target}", "delete")]

    def _changes(self) -> list[str]:
        changes = []
        for column in self.load.columns:
            if column.change == "add":
                changes.append(self.add_column(column.target))
            elif column.change != "keep":
                changes += self.change_type(column)
        return changes

    def add_column(self, column: Column) -> str:
        definition = self.column_definition(column, str(column.type))
        return f"ALTER TABLE {self.target} ADD COLUMN {definition}"

    def change_type(self, column: ColumnPlan) -> list[str]:
        name, type = self.quote(column.target.name), column.target.type
        values = "NULL" if column.change == "retype" else name
        alter = f"ALTER TABLE {self.target} ALTER COLUMN {name}"
        return [f"{alter} TYPE {type} USING CAST({values} AS {type})"]

    def staged_value(self, column: ColumnPlan) -> str:
        value = f"s.{self.quote(column.target.name)}"
        same = self.staged_type(column) == str(column.target.type)
        return value if same else f"CAST({value} AS {column.target.type})"

    def insert(self, condition: str = "") -> Step:
        values = ", ".join(map(self.staged_value, self.load.columns))
        return Step(
            f"INSERT INTO {self.target} ({self.names}){self.insert_options} "
            f"SELECT {values} FROM {self.staging} AS s{condition}",
            "write",
        )

    def _refuse_repeated_keys(self) -> list[Step]:
        key = self.dialect.quote_all(self.load.key)
        sql = f"SELECT {key} FROM {self.staging} GROUP BY {key} HAVING count(*) > 1 LIMIT 1"
        return [Step(sql, "refuse")]

    def keys_match(self) -> str:
        return " AND ".join(
            f"t.{self.quote(column.target.name)} "
            f"{self.null_safe_equals if column.source.nullable else '='} "
            f"{self.staged_value(column)}"
            for column in self.load.columns
            if column.target.name in self.load.key
        )

    def merge(self) -> list[Step]:
        matched = f"EXISTS (SELECT 1 FROM {self.target} AS t WHERE {self.keys_match()})"
        others = [c for c in self.load.columns if c.target.name not in self.load.key]
        if others:
            existing_rows = Step(self.update(others), "write")
        else:
            existing_rows = Step(
                f"SELECT count(*) FROM {self.staging} AS s WHERE {matched}", "count"
            )
        return [existing_rows, self.insert(f" WHERE NOT {matched}")]

    def update(self, columns: list[ColumnPlan]) -> str:
        assignments = (f"{self.quote(c.target.name)} = {self.staged_value(c)}" for c in columns)
        return (
            f"UPDATE {self.target} AS t SET {', '.join(assignments)} "
            f"FROM {self.staging} AS s WHERE {self.keys_match()}"
        )

    def key_index(self) -> list[str]:
        name = self.quote(f"{OWN_PREFIX}_key_{digest(self.staging)}")
        return [f"CREATE INDEX {name} ON {self.target} ({self.indexed_key()})"]

    def indexed_key(self) -> str:
        return self.dialect.quote_all(self.load.key)

    def comments(self) -> list[str]:
        return [
            (
                f"COMMENT ON COLUMN {self.target}.{self.quote(column)}"
                if column
                else f"COMMENT ON TABLE {self.target}"
            )
            + f" IS {self.dialect.literal(comment)}"
            for column, comment in self.load.comments.items()
        ]
