"""Where MySQL's SQL for a load differs."""

import re
from collections.abc import Mapping

import pyarrow as pa

from tablehaul.connectors.messages import Load
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.statements import Statements, Step
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.tables import Column

_QUOTED = r"'(?:[^'\\]|\\.|'')*'"
_TYPE = re.compile(rf"\w+(\((?:{_QUOTED}|[^)'])*\))?( unsigned)?( zerofill)?")
_COMMENT_OR_STRING = re.compile(rf"( COMMENT )?{_QUOTED}")
_LONGEST_COLUMN_COMMENT, _LONGEST_TABLE_COMMENT = 1024, 2048
_INDEXED_CHARACTERS = 700  # of 3,072 bytes in all


class MysqlStatements(Statements):
    can_rename = False
    null_safe_equals = "<=>"

    def __init__(
        self, dialect: Dialect, load: Load, staging: str, collation: str, create_table: str
    ) -> None:
        """`create_table` is the server's own text for the existing table, if it will change."""
        super().__init__(dialect, load, staging, f" ENGINE=InnoDB COLLATE={collation}")
        self._collation = collation
        self._definitions = _column_definitions(create_table)

    def column_definition(self, column: Column, type: str) -> str:
        # An older server would otherwise make a TIMESTAMP NOT NULL, and fill it with the time.
        return f"{self.quote(column.name)} {type} NULL{self._comment(column.name)}"

    def _comment(self, column: str) -> str:
        comment = self.load.comments.get(column)
        if comment is None:
            return ""
        # Comments are stored in three-byte UTF-8.
        comment = re.sub(r"[\U00010000-\U0010ffff]", "\ufffd", comment)
        longest = _LONGEST_COLUMN_COMMENT if column else _LONGEST_TABLE_COMMENT
        return f" COMMENT {self.dialect.literal(comment[:longest])}"

    def add_column(self, column: Column) -> str:
        plain_text = column.type.is_text and column.type.kind in (None, "padded")
        type = f"{column.type} COLLATE {self._collation}" if plain_text else str(column.type)
        return f"ALTER TABLE {self.target} ADD COLUMN {self.column_definition(column, type)}"

    def change_type(self, column: ColumnPlan) -> list[str]:
        return [self._modify(column)]

    def comments(self) -> list[str]:
        changes = [
            self._modify(column)
            for column in self.load.columns
            if column.change == "keep" and column.target.name in self.load.comments
        ]
        if "" in self.load.comments:
            changes.append(f"ALTER TABLE {self.target}" + (self._comment("") or " COMMENT ''"))
        return changes

    def _modify(self, column: ColumnPlan) -> str:
        """MODIFY drops whatever it does not repeat, so it starts from the column as it is."""
        name = column.target.name
        definition = self._definitions[name]
        if column.change != "keep":
            definition = _TYPE.sub(lambda _: str(column.target.type), definition, count=1)
        if name in self.load.comments:
            definition = _COMMENT_OR_STRING.sub(lambda m: "" if m[1] else m[0], definition)
            plain, check, rest = definition.partition(" CHECK (")
            definition = plain + self._comment(name) + check + rest
        return f"ALTER TABLE {self.target} MODIFY COLUMN {self.quote(name)} {definition}"

    def delete(self) -> list[Step]:
        # A foreign key in a table that this user cannot see must not cascade either.
        checks = "SET foreign_key_checks = {}"
        return [Step(checks.format(0)), *super().delete(), Step(checks.format(1))]

    def update(self, columns: list[ColumnPlan]) -> str:
        assignments = (f"t.{self.quote(c.target.name)} = {self.staged_value(c)}" for c in columns)
        return (
            f"UPDATE {self.target} AS t JOIN {self.staging} AS s ON {self.keys_match()} "
            f"SET {', '.join(assignments)}"
        )

    def indexed_key(self) -> str:
        types = {column.target.name: column.target.type for column in self.load.columns}
        prefix = _INDEXED_CHARACTERS // len(self.load.key)
        parts = []
        for name in self.load.key:
            type = types[name]
            is_string = type.arrow in (pa.string(), pa.binary()) and type.kind in (None, "json")
            long = is_string and (type.length is None or type.length > prefix)
            parts.append(f"{self.quote(name)}({prefix})" if long else self.quote(name))
        return ", ".join(parts)


def _column_definitions(create_table: str) -> Mapping[str, str]:
    found = re.findall(r"^  `((?:[^`]|``)+)` (.*?),?$", create_table, re.MULTILINE)
    return {name.replace("``", "`"): definition for name, definition in found}
