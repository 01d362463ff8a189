"""An engine's spelling of names, literals and types, and its catalog."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import ClassVar

import pyarrow as pa

from tablehaul.connectors.messages import Selection, Window
from tablehaul.connectors.sql.session import Session
from tablehaul.errors import UnsupportedError
from tablehaul.schema.fitting import TypeMap
from tablehaul.schema.names import TableName
from tablehaul.schema.ordering import BELOW_ALL_DAYS, OrderKind, day_in, greatest, lowest
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import ValueType


class Dialect(TypeMap):
    quote_mark: ClassVar[str] = '"'
    comment_pattern: ClassVar[str] = r"--[^\n\r]*|/\*.*?\*/"
    quoted_pattern: ClassVar[str] = (
        r"(?<![\w$])(?:[eE]'(?:[^'\\]|\\.|'')*'|\$(?P<tag>(?!\d)\w*)\$.*?\$(?P=tag)\$)"
        r"""|'(?:[^']|'')*'|"(?:[^"]|"")*\""""
    )
    ignore_duplicate: ClassVar[str] = "ON CONFLICT DO NOTHING"
    bound_types: ClassVar[Mapping[str, str]] = {}  # by order kind, where a literal needs a cast
    # For the schema and name of both tables, where foreign keys are enforced.
    foreign_keys_query: ClassVar[str | None] = None
    integer_division: ClassVar[str] = "/"
    longest_literal: ClassVar[int | None] = None  # in bytes
    compares_times_as_text = False
    joins_nulls: ClassVar[bool] = False  # in their `joinable` form
    length: ClassVar[str] = "length"
    count_all: ClassVar[str] = "count(*)"
    row_address: ClassVar[str | None] = None  # a column that sorts rows as they are stored

    def quote(self, name: str) -> str:
        mark = self.quote_mark
        return mark + name.replace(mark, mark * 2) + mark

    def quote_all(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.quote, names))

    def table(self, name: TableName) -> str:
        return ".".join(
            self.quote(part) for part in (name.database, name.schema, name.name) if part is not None
        )

    def scanned(self, name: TableName) -> str:
        """The table, for a statement that names its columns with no prefix."""
        return self.table(name)

    def literal(self, value: str | int | None) -> str:
        if isinstance(value, str):
            return self._text_literal(value)
        return "NULL" if value is None else str(value)

    def _text_literal(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def limited(self, select: str, rows: int, skipped: int = 0) -> str:
        """A SELECT that skips any rows has an ORDER BY."""
        return f"{select}\nLIMIT {rows}" + f" OFFSET {skipped}" * bool(skipped)

    def as_stored(self, select: str) -> str:
        """So that a table's first rows are the same each time, where that is cheap."""
        return select

    def exact_sum(self, expression: str) -> str:
        """Of row hashes, without overflow."""
        return f"sum({expression})"

    def ascending(self, expression: str) -> str:
        """For ORDER BY, with NULLs first."""
        return f"{expression} NULLS FIRST"

    def same(self, one: str, other: str) -> str:
        """Two NULLs are the same, and the answer is never NULL."""
        return f"{one} IS NOT DISTINCT FROM {other}"

    def hashably_same(self, one: str, other: str) -> str:
        """For a join, which is quick only on conditions that the planner can hash."""
        return self.same(one, other)

    def joinable(self, name: str, column: Column) -> str:
        """A form of the column that is quick to look for among a subquery's values."""
        return name

    def relation(self, selection: Selection) -> str:
        if selection.query is None:
            return self.scanned(selection.table)
        return f"(\n{self.users_sql(selection.query)}\n) query"

    def users_sql(self, sql: str) -> str:
        return sql

    def bound(self, kind: OrderKind, value: str) -> str:
        """A value that `ordered` columns are compared with."""
        if kind in self.bound_types:
            return f"CAST({self.literal(value)} AS {self.bound_types[kind]})"
        if kind != "number":
            return self.literal(value)
        # DuckDB would cast so many digits to the column's own type, and overflow.
        is_an_end = value in (lowest(kind), greatest(kind))
        return f"{Decimal(value):.0e}" if is_an_end else f"{Decimal(value):f}"

    def instant(self, value: str) -> str:
        """As it is written into a column."""
        return self.bound("instant", value)

    def ordered(self, column: Column, kind: OrderKind) -> str:
        """An expression that sorts as the column's values do."""
        return self.quote(column.name)

    def as_text(self, expression: str) -> str:
        """What to select so that `str` of the driver's value is exact."""
        return f"CAST({expression} AS VARCHAR)"

    def bound_text(self, expression: str, kind: OrderKind | None) -> str:
        """`as_text`, for a value that will be a bound. It may be rounded down, but not up."""
        return self.as_text(expression)

    def is_missing(self, expression: str, kind: OrderKind) -> str:
        return f"{expression} IS NULL"

    def in_window(self, window: Window) -> str | None:
        value, kind = window.cursor.expression, window.cursor.kind
        limits = ((">=", window.low), ("<" if window.exact else "<=", window.high))
        within = " AND ".join(
            f"{value} {sign} {self.bound(kind, limit)}"
            for sign, limit in limits
            if limit is not None
        )
        if window.exact:
            return f"{within} AND NOT ({self.is_missing(value, kind)})"
        missing = self.is_missing(value, kind)
        if kind == "text" and window.low and str(day_in(window.low)) == window.low:
            missing += f" OR {value} < {self.bound(kind, BELOW_ALL_DAYS)}"
        return f"({within} OR {missing})" if within else None

    @property
    def has_row_hash(self) -> bool:
        return type(self).row_hash is not Dialect.row_hash

    def row_hash(self, columns: Sequence[Column]) -> str:
        """A number from 0 to 2^60 that is made from every byte of the columns."""
        raise UnsupportedError("this engine has no checksums")

    def lasting_hash(self, columns: Sequence[Column]) -> str:
        """Like `row_hash`, but the same in the engine's later versions."""
        return self.row_hash(columns)

    def small_hash(self, column: Column) -> str:
        """A lasting number from 0 to 2^20, and cheap enough to be summed over a whole table."""
        is_integer = pa.types.is_integer(column.type.arrow)
        return f"ABS({self.quote(column.name) if is_integer else self._number(column)} % 1000003)"

    def _number(self, column: Column) -> str:
        return self.lasting_hash([column])

    def by_value(self, expression: str, type: ValueType) -> str:
        """The expression, made to sort by its value if it is stored as something else."""
        return expression

    def exact(self, expression: str, type: ValueType) -> str:
        """An expression that is equal only for identical values, whatever their collation."""
        plain = (pa.types.is_integer, pa.types.is_decimal, pa.types.is_date, pa.types.is_timestamp)
        is_plain = any(test(type.arrow) for test in plain)
        return expression if is_plain else self._exact(expression, type)

    def _exact(self, expression: str, type: ValueType) -> str:
        return f"CAST({expression} AS VARCHAR)"

    def resolve_type(self, session: Session, name: str) -> ValueType:
        return self.describe_query(session, f"(SELECT CAST(NULL AS {name}) AS v) query")[0].type

    def foreign_keys(self, session: Session) -> list[tuple[TableName, TableName]]:
        """Each table that refers to another, with that other."""
        rows = session.query(self.foreign_keys_query) if self.foreign_keys_query else []
        return [(TableName(row[1], row[0]), TableName(row[3], row[2])) for row in rows]

    def column_defaults(self, session: Session, table: TableName) -> dict[str, str]:
        """As SQL, of the columns that have one."""
        return {}

    def unlike_default(self, column: Column, default: str) -> str:
        values = self.quote(column.name), f"CAST({default} AS {column.type})"
        return " <> ".join(self.exact(value, column.type) for value in values)

    def trigger_texts(self, session: Session, table: TableName) -> list[str]:
        return []

    def definition_query(self, view: TableName) -> str | None:
        return None

    @abstractmethod
    def describe_query(self, session: Session, relation: str) -> list[Column]: ...

    @abstractmethod
    def describe(self, session: Session, name: TableName) -> Table | None:
        """The table or view of that name, if there is one."""

    @abstractmethod
    def table_names(self, session: Session, prefix: TableName) -> list[str]:
        """The tables of its schema whose names start with that of `prefix`."""
