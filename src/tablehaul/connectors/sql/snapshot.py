"""What SQL snapshots share: selecting a window or a chunk, and choosing chunks."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Generic

import pyarrow as pa

from tablehaul.config.tables import SplitSettings
from tablehaul.connectors.messages import Buckets, Chunk, Cursor, Selection, Window
from tablehaul.connectors.protocols import Snapshot
from tablehaul.connectors.sql.checksums import bucket_of, in_buckets
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.selecting import between, describe_selection, select_sql, with_kin
from tablehaul.connectors.sql.session import Row, S
from tablehaul.connectors.sql.splitting import even_bounds, range_chunks, users_bounds
from tablehaul.errors import ConfigError
from tablehaul.schema import ordering
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import digest
from tablehaul.schema.tables import Column
from tablehaul.schema.types import decimal

Select = Callable[[Iterable[str]], str]

# Keys with more gaps than this are split by walking the index, not by arithmetic.
_SPARSEST_EVEN_KEY = 4


class SqlSnapshot(Snapshot, Generic[S]):
    """`session` is in the transaction that holds the snapshot."""

    def __init__(self, dialect: Dialect, session: S, selection: Selection) -> None:
        self._dialect = dialect
        self.has_checksums = dialect.has_row_hash
        self._session = session
        self._selection = selection
        self.table = describe_selection(dialect, session, selection)
        self._declared = {column.name: column for column in self.table.columns}
        self._measured: list[tuple[Selection, tuple[Column, ...], list[Column]]] = []

    @abstractmethod
    def expression(self, column: ColumnPlan, *, raw: bool = False) -> str:
        """How the column is selected so that it arrives in its `read` type, or raw."""

    @abstractmethod
    def _measure(self, columns: Sequence[Column], select: Select) -> list[Column]: ...

    def measure(self, columns: Sequence[Column], *, beyond_window: bool = False) -> list[Column]:
        selection = replace(self._selection, window=None) if beyond_window else self._selection
        found = self._measure_in(selection, columns)
        self._measured.append((selection, tuple(columns), found))
        return found

    def _measure_in(self, selection: Selection, columns: Sequence[Column]) -> list[Column]:
        return self._measure(columns, partial(self._sql, conditions=self._conditions(selection)))

    def premises(self) -> object:
        return self.table.columns, self._measured

    def bears_out(self, premises: Any) -> bool:
        declared, measured = premises
        return declared == self.table.columns and all(
            self._measure_in(selection, columns) == found for selection, columns, found in measured
        )

    def fingerprints(
        self, columns: Sequence[ColumnPlan], window: Window, cuts: Sequence[str]
    ) -> list[str] | None:
        if not self.has_checksums:
            return None
        row = self._dialect.row_hash([column.source for column in columns])
        cursor, within = window.cursor, self._dialect.in_window(window)
        cases = "".join(
            f"WHEN {cursor.expression} < {self._dialect.bound(cursor.kind, cut)} THEN {at} "
            for at, cut in enumerate(cuts)
        )
        part = f"CASE {cases}ELSE {len(cuts)} END" if cuts else "0"
        found = self._sums(part, row, lambda parts: self._sql(parts, [within] if within else []))
        below = ([row for row in found if row[0] <= at] for at in range(len(cuts) + 1))
        reach = [window.high, *["kin"] * (window.kin_by is not None)]
        return [
            digest(sum(row[1] for row in rows), sum(int(row[2]) for row in rows), *reach)
            for rows in below
        ]

    def select_anew(self, selection: Selection) -> None:
        self._selection = selection

    def share(self) -> object:
        return self._selection

    def count(self) -> int:
        return int(self._session.value(self.select([self._dialect.count_all])))

    def buckets(self, key: Sequence[Column], count: int) -> Buckets:
        """Ranges can be fetched by the index, but only dense numbers fill them evenly."""
        first, rows = key[0], self.table.estimated_rows or 0
        if self.table.key[:1] == (first.name,) and pa.types.is_signed_integer(first.type.arrow):
            name, table = self._dialect.quote(first.name), self._dialect.table(self.table.name)
            [(low, high)] = self._session.query(f"SELECT MIN({name}), MAX({name}) FROM {table}")
            is_dense = (
                isinstance(low, int)
                and isinstance(high, int)
                and count <= high - low <= rows * _SPARSEST_EVEN_KEY
            )
            if is_dense and low >= 0 and high < 2**62:
                return Buckets(tuple(key), count, low, (high - low) // count + 1)
        return Buckets(tuple(key), count)

    def checksums(self, columns: Sequence[Column], buckets: Buckets) -> dict[int, tuple[int, int]]:
        dialect = self._dialect
        rows = self._sums(bucket_of(dialect, buckets), dialect.row_hash(columns), self.select)
        return {int(bucket): (int(count), int(total)) for bucket, count, total in rows}

    def _sums(self, part: str, row_hash: str, select: Select) -> list[Row]:
        """For each part, its number of rows and the sum of their hashes."""
        dialect, rows = self._dialect, select([f"{part} AS part_number", f"{row_hash} AS row_hash"])
        return self._session.query(
            f"SELECT part_number, {dialect.count_all}, {dialect.exact_sum('row_hash')} "
            f"FROM ({rows}) hashed GROUP BY part_number"
        )

    def chunk_of(self, buckets: Buckets, numbers: Sequence[int]) -> Chunk:
        return Chunk(0, in_buckets(self._dialect, buckets, numbers))

    def _conditions(self, selection: Selection) -> list[str]:
        own = self._in_window(selection.window) if selection.window else []
        return with_kin(self._dialect, selection, own)

    def _in_window(self, window: Window) -> list[str]:
        condition = self._dialect.in_window(window)
        return [condition] if condition else []

    def _sql(self, expressions: Iterable[str], conditions: Sequence[str]) -> str:
        return select_sql(self._dialect, self._selection, expressions, conditions)

    def select(
        self, expressions: Iterable[str], chunk: Chunk | None = None, *, in_order: bool = False
    ) -> str:
        window, order = self._selection.window, self._selection.order
        conditions = self._conditions(self._selection)
        if chunk and chunk.condition:
            conditions.append(chunk.condition)
        sql = self._sql(expressions, conditions)
        if in_order and self._selection.order_sql and not order:
            return f"{sql}\nORDER BY {self._selection.order_sql}\n"
        if in_order and order:
            terms = [self._dialect.ascending(self._in_table(name)) for name in order]
            if (
                window
                and window.cursor.column == order[0]
                and window.cursor.expression != self._dialect.quote(order[0])
            ):
                terms.insert(0, window.cursor.expression)
            last = [
                term for term in self._last_in_order() if term not in map(self._in_table, order)
            ]
            sql += f"\nORDER BY {', '.join(terms + last)}"
        return sql

    def _in_table(self, name: str) -> str:
        """Alone, the name would mean the selected column, which may have been cast."""
        relation = "query" if self._selection.query else self._dialect.quote(self.table.name.name)
        return f"{relation}.{self._dialect.quote(name)}"

    def _last_in_order(self) -> list[str]:
        """What decides between rows that the order leaves equal."""
        address = self._dialect.row_address if self.table.kind == "table" else None
        return [self._in_table(name) for name in self.table.key] or ([address] if address else [])

    def select_columns(
        self, columns: Sequence[ColumnPlan], chunk: Chunk | None = None, *, raw: bool = False
    ) -> str:
        return self.select((self.expression(c, raw=raw) for c in columns), chunk, in_order=True)

    def explain(self, columns: Sequence[ColumnPlan]) -> str:
        sql = self.select_columns(columns)
        self._session.query(self._dialect.limited(sql, 0))
        return sql

    def _key_literal(self, column: Column) -> Callable[[Any], str] | None:
        """How to write this key column's values, if a table can be split by it."""
        return str if pa.types.is_integer(column.type.arrow) else None

    def split_by_key(self, count: int) -> list[Chunk] | None:
        column = self._declared[self.table.key[0]] if self.table.key else None
        literal = self._key_literal(column) if column else None
        if column is None or literal is None or not self.table.estimated_rows:
            return None
        name, table = self._dialect.quote(column.name), self._dialect.table(self.table.name)
        rows = self.table.estimated_rows
        if pa.types.is_integer(column.type.arrow):
            [(low, high)] = self._session.query(f"SELECT MIN({name}), MAX({name}) FROM {table}")
            if not isinstance(low, int) or not isinstance(high, int):
                return None
            if high - low <= rows * _SPARSEST_EVEN_KEY:
                bounds = list(map(str, even_bounds(low, high, count)))
                return range_chunks(name, bounds, nullable=column.nullable)
        bounds = []
        while len(bounds) < 4 * count:  # the count of rows is only an estimate
            after = f"WHERE {name} > {bounds[-1]}" if bounds else ""
            in_order = f"SELECT {name} FROM {table} {after} ORDER BY {name}"
            found = self._session.value(self._dialect.limited(in_order, 1, max(1, rows // count)))
            if found is None:
                break
            bounds.append(literal(found))
        return range_chunks(name, bounds, nullable=column.nullable)

    def split_as_told(self, settings: SplitSettings) -> list[Chunk]:
        column = self._declared[settings.column]
        is_float = pa.types.is_floating(column.type.arrow)
        kind = "number" if is_float else ordering.order_kind(column.type)
        if kind is None or kind == "text":
            raise ConfigError(f"`split` needs numbers or times; {column.name!r} is {column.type}")
        cursor = Cursor(column.name, kind, self._dialect.ordered(column, kind))
        lower, upper = settings.lower, settings.upper
        if lower is None or upper is None:
            finite = between(self._dialect, cursor, ordering.lowest(kind), ordering.greatest(kind))
            ends = (
                self._dialect.bound_text(f"{end}({cursor.expression})", kind)
                for end in ("min", "max")
            )
            [(least, most)] = self._session.query(self.select(ends, Chunk(0, " AND ".join(finite))))
            lower, upper = least if lower is None else lower, most if upper is None else upper
            if lower is None or upper is None:
                return [Chunk()]
        lower, upper = (ordering.spell(kind, str(value)) for value in (lower, upper))
        bounds = [self._dialect.bound(kind, b) for b in users_bounds(settings, kind, lower, upper)]
        return range_chunks(cursor.expression, bounds, nullable=True)


def measure_numbers(columns: Sequence[Column], found: Row) -> list[Column]:
    """`found` has two values a column: the digits of its largest whole part, and its scale."""
    measured = []
    for column, whole, scale in zip(columns, found[::2], found[1::2], strict=True):
        sized = decimal(len((whole or "").lstrip("0")) + (scale or 0), scale or 0, measured=True)
        measured.append(replace(column, type=replace(sized, native=column.type.native)))
    return measured
