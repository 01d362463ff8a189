"""Reading PostgreSQL: one exported snapshot, ranges of pages, binary COPY."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import cached_property

import pyarrow as pa

from tablehaul.codecs.postgres_decoder import CopyDecoder, CopyGatherer
from tablehaul.config.urls import Address
from tablehaul.connectors.messages import (
    Catalog,
    Chunk,
    Horizon,
    RawBlock,
    Selection,
    Watch,
    Window,
)
from tablehaul.connectors.postgres import types
from tablehaul.connectors.postgres.copying import copy_out
from tablehaul.connectors.postgres.dialect import PostgresDialect
from tablehaul.connectors.postgres.session import PostgresSession, begin
from tablehaul.connectors.postgres.settling import changed_since, settle, take_mark
from tablehaul.connectors.protocols import Context, Reader, Snapshot
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import SOURCE_LOCK_SECONDS, Pool
from tablehaul.connectors.sql.source import Select, SqlSnapshot, SqlSource
from tablehaul.connectors.sql.splitting import even_bounds, range_chunks
from tablehaul.errors import TransientError
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import TableName
from tablehaul.schema.tables import Column, Listing
from tablehaul.schema.types import TEXT, ValueType, decimal, list_of
from tablehaul.schema.values import BATCH_BYTES, BATCH_ROWS, BadCell, Batch, decode_text

_BEGIN = begin(
    "ISOLATION LEVEL REPEATABLE READ READ ONLY", {"lock_timeout": f"{SOURCE_LOCK_SECONDS}s"}
)
_TEXT_TYPES = ("text", "character varying", "character", "bpchar", "json")
_NAN = bytes.fromhex("00000000c0000000")
_RAW_BLOCK_BYTES = 256 << 10
# Before version 14, a range of pages is found by scanning them all.
_FIRST_WITH_PAGE_RANGES = 140000

_TABLES = """
WITH RECURSIVE listed AS (
  SELECT c.oid, nspname, relname, CASE WHEN relispartition
    -- A child that adds no column is a partition of the older kind.
    OR (c.oid IN (SELECT inhrelid FROM pg_inherits) AND NOT EXISTS (
      SELECT FROM pg_attribute
      WHERE attrelid = c.oid AND attnum > 0 AND attinhcount = 0 AND NOT attisdropped
    )) THEN 'partition'
    WHEN relkind IN ('r', 'p') THEN 'table' ELSE 'view' END AS kind
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^pg_|^information_schema$'
), part(whole, oid) AS (
  SELECT oid, oid FROM listed
  UNION SELECT whole, inhrelid FROM pg_inherits JOIN part ON inhparent = part.oid
)
SELECT nspname, listed.relname, kind, coalesce(sum(
  -- Measuring takes a lock, so a table that is locked against reading goes by its statistics.
  CASE WHEN c.oid IN (SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock')
    THEN relpages * current_setting('block_size')::bigint ELSE pg_table_size(c.oid) END
), 0)::bigint
FROM listed JOIN part ON whole = listed.oid JOIN pg_class c ON c.oid = part.oid
GROUP BY 1, 2, 3
"""


class PostgresSource(SqlSource[PostgresSession]):
    engine = types.ENGINE
    has_raw_form = True

    def __init__(self, address: Address, context: Context) -> None:
        self.quoting = self._dialect = PostgresDialect()
        self._pool = Pool(lambda: PostgresSession(address))

    def catalog(self) -> Catalog:
        with self._pool.session() as session, session.transaction(_BEGIN):
            tables = tuple(
                Listing(TableName(name, schema), kind, size)
                for schema, name, kind, size in session.query(_TABLES)
            )
            default_schema = session.value("SELECT current_schema()")
            return Catalog(default_schema, tables, session.identity(as_primary_too=False))

    def indexed_columns(self, table: TableName) -> set[str]:
        with self._pool.session() as session:
            rows = session.query(
                "SELECT attname FROM pg_index JOIN pg_attribute "
                "ON attrelid = indrelid AND attnum = indkey[0] WHERE indpred IS NULL "
                f"AND indrelid = {self._dialect.literal(self._dialect.table(table))}::regclass"
            )
        return {name for (name,) in rows}

    @contextmanager
    def _reading(self) -> Iterator[PostgresSession]:
        with self._pool.session() as session, session.transaction(_BEGIN):
            yield session

    def _clocks(self, session: PostgresSession) -> tuple[datetime, datetime]:
        [(utc, local)] = session.query(
            "SELECT now() AT TIME ZONE 'UTC', now() AT TIME ZONE reset_val "
            "FROM pg_settings WHERE name = 'TimeZone'"
        )
        return utc, local

    def _settle(self, selection: Selection, watch: Watch, highest: str | None) -> Horizon:
        with self._pool.session() as session:
            return settle(self._dialect, session, selection, watch, highest)

    @contextmanager
    def snapshot(self, selection: Selection, readers: int) -> Iterator[Snapshot]:
        with self._pool.session() as session:
            self._lock_then_begin(session, selection)
            yield PostgresSnapshot(self._dialect, session, selection, self._pool, readers)
            session.execute("ROLLBACK")

    def _lock_then_begin(self, session: PostgresSession, selection: Selection) -> None:
        """A table that is rewritten after the snapshot is taken reads as empty: lock it first."""
        table = self._dialect.relation(selection)
        may_lock = selection.query is None and session.value(
            "SELECT relkind IN ('r', 'p') AND has_table_privilege(oid, 'SELECT') "
            f"FROM pg_class WHERE oid = to_regclass({self._dialect.literal(table)})"
        )
        if may_lock:
            session.execute(f"{_BEGIN}; LOCK TABLE {table} IN ACCESS SHARE MODE")
            return
        # Planning a query takes the same locks, but only after the snapshot.
        session.execute(f"{_BEGIN}; SELECT FROM {table} LIMIT 0")
        rewritten = session.value(
            "SELECT count(*) FROM pg_locks LEFT JOIN pg_class c ON c.oid = relation "
            "WHERE pid = pg_backend_pid() AND locktype = 'relation' AND "
            "(c.oid IS NULL OR relfilenode NOT IN (0, pg_relation_filenode(relation)))"
        )
        if rewritten:
            raise TransientError(f"{selection.table} was rewritten as the read began")


class PostgresSnapshot(SqlSnapshot[PostgresSession]):
    def __init__(
        self,
        dialect: Dialect,
        session: PostgresSession,
        selection: Selection,
        pool: Pool[PostgresSession],
        readers: int,
    ) -> None:
        super().__init__(dialect, session, selection)
        self.table = replace(self.table, columns=tuple(map(_before_measuring, self.table.columns)))
        self._pool = pool
        self.readers = readers
        self._exported = session.value("SELECT pg_export_snapshot()") if readers > 1 else ""
        if selection.window and self._has_system_columns:
            self.mark = take_mark(session)

    @cached_property
    def _storage(self) -> tuple[int, bool]:
        """The pages of the largest partition, and whether `ctid` and `xmin` can be relied on."""
        table = self._dialect.literal(self._dialect.table(self.table.name))
        [(pages, plain)] = self._session.query(
            f"WITH RECURSIVE part(oid) AS (SELECT {table}::regclass::oid "
            "UNION SELECT inhrelid FROM pg_inherits JOIN part ON inhparent = part.oid) "
            "SELECT max(pg_relation_size(oid)) / current_setting('block_size')::int, "
            "bool_and(relkind = 'p' OR relam IN (SELECT oid FROM pg_am WHERE amname = 'heap'))"
            # They are columns, which a grant on other columns leaves out.
            f" AND has_table_privilege({table}, 'SELECT') FROM part JOIN pg_class USING (oid)"
        )
        return pages, plain

    @property
    def _has_system_columns(self) -> bool:
        return self.table.kind == "table" and self._storage[1]

    def _in_window(self, window: Window) -> list[str]:
        conditions = super()._in_window(window)
        changed = window.mark and self.mark and changed_since(window.mark, self.mark)
        if changed and window.whole_values:
            value = window.cursor.expression
            values = self._sql([value], [*conditions, changed])
            changed = f"({value} IN ({values}) OR {value} IS NULL)"
        return [*conditions, changed] if changed else conditions

    def _last_in_order(self) -> list[str]:
        return super()._last_in_order() if self.table.key or self._has_system_columns else []

    def _measure(self, columns: Sequence[Column], select: Select) -> list[Column]:
        probes = [probe for column in columns for probe in self._probes(column)]
        [found] = self._session.query(select(probes))
        return [
            replace(column, type=_measured(column.type, *found[at * 5 : at * 5 + 5]))
            for at, column in enumerate(columns)
        ]

    def _probes(self, column: Column) -> list[str]:
        name = self._dialect.quote(column.name)
        shape, number = ["0", "0", "false"], ["NULL", "NULL"]
        over = f"max({{}}({name}::numeric))"
        if column.type.kind == "array":
            starts_elsewhere = rf"array_dims({name}) ~ E'\\[(?!1:)'"
            dimensions = f"array_ndims({name})"
            shape = [f"min({dimensions})", f"max({dimensions})", f"bool_or({starts_elsewhere})"]
            over = f"max((SELECT max({{}}(item::numeric)) FROM unnest({name}) AS item))"
        if _item_type(column.type).kind == "number":
            largest, scale = (over.replace("{}", function, 1) for function in ("abs", "scale"))
            number = [f"trunc({largest})::text", scale]
        return shape + number

    def split(self, count: int) -> list[Chunk]:
        has_ranges = self._session.connection.info.server_version >= _FIRST_WITH_PAGE_RANGES
        if count == 1 or self.readers == 1 or not has_ranges or not self._has_system_columns:
            return [Chunk()]
        bounds = even_bounds(0, self._storage[0], count)
        return range_chunks("ctid", [f"'({page},0)'" for page in bounds])

    def split_by_key(self, count: int) -> list[Chunk] | None:
        """Only where rows are stored in about the key's order, or each range scans them all."""
        name, literal = self.table.name, self._dialect.literal
        in_order = self.table.key and self._session.value(
            f"SELECT min(abs(correlation)) > 0.9 FROM pg_stats WHERE schemaname = "
            f"{literal(name.schema)} "
            f"AND tablename = {literal(name.name)} AND attname = {literal(self.table.key[0])}"
        )
        return super().split_by_key(count) if in_order else None

    def fingerprint(self, columns: Sequence[ColumnPlan], window: Window) -> str | None:
        return (
            None
            if self.mark and window.high is None and not self._selection.order
            else super().fingerprint(columns, window)
        )

    @contextmanager
    def reader(self, index: int) -> Iterator[Reader]:
        if index == 0:
            yield PostgresReader(self, self._session)
            return
        with self._pool.session() as session:
            # Whoever is waiting to alter the table waits for reader 0, which must not wait for us.
            lock = (
                f"; LOCK TABLE {self._dialect.table(self.table.name)} IN ACCESS SHARE MODE NOWAIT"
            )
            session.execute(
                f"{_BEGIN}; SET TRANSACTION SNAPSHOT '{self._exported}'"
                + lock * (self.table.kind == "table")
            )
            yield PostgresReader(self, session)
            session.execute("ROLLBACK")

    @property
    def has_unchecked_text(self) -> bool:
        return self._session.connection.info.parameter_status("server_encoding") == "SQL_ASCII"

    def expression(self, column: ColumnPlan, *, raw: bool = False) -> str:
        value = self._converted(column, raw=raw)
        as_bytes = column.read.arrow == pa.binary() or (column.read.is_text and not raw)
        if (
            self.has_unchecked_text
            and as_bytes
            and _wire_type(column) in _TEXT_TYPES
            and column.source.type.is_text
        ):
            # As text, the server would refuse the whole table without naming a row.
            return (
                f"convert_to(CASE WHEN {value} IS NOT NULL THEN concat({value}) END, 'SQL_ASCII')"
            )
        return value

    def _converted(self, column: ColumnPlan, *, raw: bool) -> str:
        name, natural = self._dialect.quote(column.source.name), column.source.type
        assert natural.native is not None
        builtin = natural.native.builtin
        family = types.family(builtin)
        if raw and not column.as_text:
            wire = builtin
        elif pa.types.is_list(column.read.arrow):
            item = _item_type(natural)
            as_is = types.has_text_on_the_wire(builtin) or not item.is_text
            wire = builtin if as_is else "numeric[]" if item.kind == "number" else "text[]"
            if wire == "numeric[]" and not pa.types.is_decimal(_innermost(column.read.arrow)):
                return f"{name}::numeric[]::text[]"
        elif pa.types.is_decimal(column.read.arrow):
            wire = "numeric" if family == "money" else builtin
        elif not (column.as_text or natural.is_text):
            wire = builtin
        elif builtin == "money":
            return f"{name}::numeric::text"
        elif builtin == "inet" or (natural.kind == "padded" and raw):
            # Their casts to text differ from what the server prints.
            return f"CASE WHEN {name} IS NOT NULL THEN concat({name}) END"
        else:
            wire = builtin if not raw and _is_text_as_sent(builtin) else "text"
        return name if wire == natural.native.name else f"{name}::{wire}"


class PostgresReader(Reader):
    def __init__(self, snapshot: PostgresSnapshot, session: PostgresSession) -> None:
        self._snapshot = snapshot
        self._session = session

    def read(self, columns: Sequence[ColumnPlan], chunk: Chunk) -> Iterator[Batch]:
        wanted = [column.read.arrow for column in columns]
        unchecked = self._snapshot.has_unchecked_text
        decoder = CopyDecoder(
            [pa.binary() if unchecked and arrow == pa.string() else arrow for arrow in wanted],
            [_wire_type(column) for column in columns],
            BATCH_ROWS,
            BATCH_BYTES,
        )
        rows = 0
        query = self._snapshot.select_columns(columns, chunk)
        for total in copy_out(self._session, query, decoder):
            rows += decoder.rows
            _check_count(rows, total)
            if decoder.rows:
                arrays, problems = decoder.take()
                bad_cells = [
                    BadCell(row, at, reason, "NaN" if cell == _NAN else f"binary {cell.hex()}")
                    for row, at, reason, cell in problems
                ]
                yield Batch(decode_text(arrays, wanted), bad_cells)

    def read_raw(self, columns: Sequence[ColumnPlan], chunk: Chunk) -> Iterator[RawBlock]:
        gatherer = CopyGatherer(_RAW_BLOCK_BYTES)
        rows = 0
        query = self._snapshot.select_columns(columns, chunk, raw=True)
        for total in copy_out(self._session, query, gatherer):
            block = RawBlock(*gatherer.take())
            rows += block.rows
            _check_count(rows, total)
            yield block


def _check_count(received: int, sent: int | None) -> None:
    if sent is not None and received != sent:
        raise TransientError(f"PostgreSQL sent {sent:,} rows but {received:,} arrived")


def _is_text_as_sent(builtin: str) -> bool:
    return types.has_text_on_the_wire(builtin) and not builtin.endswith("[]")


def _wire_type(column: ColumnPlan) -> str:
    assert column.source.type.native is not None
    builtin = column.source.type.native.builtin
    as_sent = pa.types.is_list(column.read.arrow) or _is_text_as_sent(builtin)
    return types.family(builtin) if as_sent else "text"


def _innermost(arrow: pa.DataType) -> pa.DataType:
    return _innermost(arrow.value_type) if pa.types.is_list(arrow) else arrow


def _item_type(value: ValueType) -> ValueType:
    """The type of the column's values or, for an array, of their items."""
    assert value.native is not None
    name = value.native.builtin.removesuffix("[]")
    # The scale of money depends on the server's locale.
    return types.parse("numeric" if name == "money" else name)


def _before_measuring(column: Column) -> Column:
    """Any array column can hold arrays of any shape, so only text is sure to hold it."""
    native = column.type.native
    if pa.types.is_list(column.type.arrow):
        return replace(column, type=ValueType(pa.string(), "array", native=native))
    return replace(column, type=replace(_item_type(column.type), native=native))


def _measured(
    value: ValueType,
    fewest_dimensions: int | None,
    most_dimensions: int | None,
    starts_elsewhere: bool | None,
    largest: str | None,
    scale: int | None,
) -> ValueType:
    found = _item_type(value)
    if found.kind == "number":
        whole = (largest or "0").lstrip("0")
        finite = whole == "" or whole.isdigit()
        found = decimal(len(whole) + (scale or 0), scale or 0) if finite else TEXT
    if value.kind == "array":
        if starts_elsewhere or fewest_dimensions != most_dimensions:
            found = TEXT
        else:
            for _ in range(most_dimensions or 1):
                found = list_of(found)
    return replace(found, measured=True, native=value.native)
