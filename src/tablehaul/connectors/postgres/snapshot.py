"""A PostgreSQL snapshot, exported to its readers, which take ranges of pages by binary COPY."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial

import pyarrow as pa

from tablehaul.codecs.postgres_decoder import CopyDecoder, CopyGatherer
from tablehaul.connectors.messages import (
    Chunk,
    RawBlock,
    Selection,
    Window,
)
from tablehaul.connectors.postgres import columns as selecting
from tablehaul.connectors.postgres.copying import copy_out
from tablehaul.connectors.postgres.session import PostgresSession, begin
from tablehaul.connectors.postgres.settling import changed_since, partitions_since, take_mark
from tablehaul.connectors.protocols import Reader
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.selecting import between
from tablehaul.connectors.sql.session import SOURCE_LOCK_SECONDS, Pool
from tablehaul.connectors.sql.snapshot import Select, SqlSnapshot
from tablehaul.connectors.sql.splitting import even_bounds, range_chunks
from tablehaul.errors import TransientError
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import digest
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.values import BATCH_BYTES, BATCH_ROWS, BadCell, Batch, decode_text

BEGIN_READING = begin(
    "ISOLATION LEVEL REPEATABLE READ READ ONLY", {"lock_timeout": f"{SOURCE_LOCK_SECONDS}s"}
)
_NAN = bytes.fromhex("00000000c0000000")
_RAW_BLOCK_BYTES = 256 << 10
_WIRE_BYTES_PER_BATCH = 2 * BATCH_BYTES  # on the wire, each cell has its length too
# Before version 14, a range of pages is found by scanning them all.
_FIRST_WITH_PAGE_RANGES = 140000
# A subquery, the clock, or any function.
_LOOKS_BEYOND_THE_ROW = re.compile(
    r"""(?ix) \b(select|table|current_\w+|localtime\w*|now|today|yesterday|tomorrow)\b
    | (\b(?!(in|and|or|not|any)\b)\w+|")\s*\("""
)


def begin_in(session: PostgresSession, dialect: Dialect, exported: str, table: Table) -> None:
    # Whoever is waiting to alter the table waits for reader 0, which must not wait for us.
    lock = f"; LOCK TABLE {dialect.table(table.name)} IN ACCESS SHARE MODE NOWAIT"
    session.execute(
        f"{BEGIN_READING}; SET TRANSACTION SNAPSHOT '{exported}'" + lock * (table.kind == "table")
    )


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
        self.table = replace(
            self.table, columns=tuple(map(selecting.before_measuring, self.table.columns))
        )
        self._pool = pool
        self.readers = readers
        self._exported = session.value("SELECT pg_export_snapshot()") if readers > 1 else ""
        if selection.window and self._has_system_columns and self._changes_only_by_writes():
            self.mark = take_mark(session, self._storage[2])

    def share(self) -> object:
        exported = self._exported or self._session.value("SELECT pg_export_snapshot()")
        return self._selection, self.table, exported, self.mark

    def _changes_only_by_writes(self) -> bool:
        """Otherwise a row can come to pass a filter or a policy, and its `xmin` would not show."""
        table = self._dialect.literal(self._dialect.table(self.table.name))
        return not (
            _LOOKS_BEYOND_THE_ROW.search(self._selection.where or "")
            or self._session.value(f"SELECT row_security_active({table})")
        )

    @cached_property
    def _storage(self) -> tuple[int, bool, str]:
        """The largest partition's pages, whether `ctid` and `xmin` serve, and the partitions."""
        table = self._dialect.literal(self._dialect.table(self.table.name))
        [(pages, plain, parts)] = self._session.query(
            f"WITH RECURSIVE part(oid) AS (SELECT {table}::regclass::oid "
            "UNION SELECT inhrelid FROM pg_inherits JOIN part ON inhparent = part.oid) "
            "SELECT max(pg_relation_size(oid)) / current_setting('block_size')::int, "
            "bool_and(relkind = 'p' OR relam IN (SELECT oid FROM pg_am WHERE amname = 'heap'))"
            # They are columns, which a grant on other columns leaves out.
            f" AND has_table_privilege({table}, 'SELECT'), array_agg(oid) FROM part JOIN pg_class "
            f"USING (oid)"
        )
        return pages, plain, digest(sorted(parts))

    @property
    def _has_system_columns(self) -> bool:
        return self.table.kind == "table" and self._storage[1]

    def _in_window(self, window: Window) -> list[str]:
        conditions, value = super()._in_window(window), window.cursor.expression
        changed = window.mark and self.mark and changed_since(window.mark, self.mark)
        if not changed:
            return conditions
        if window.seen is not None:
            seen = self._dialect.bound(window.cursor.kind, window.seen)
            changed = f"({changed} OR {value} > {seen})"
        if window.together != "row":
            test, values = ("IN", value) if window.together == "value" else (">=", f"min({value})")
            found = self._sql([values], [*conditions, changed])
            changed = f"({value} {test} ({found}) OR {value} IS NULL)"
        return [*conditions, changed]

    def has_gained_old_rows(self, window: Window, mark: str) -> bool:
        if not self.mark or window.low is None:
            return False
        dialect, cursor = self._dialect, window.cursor
        is_old = f"{cursor.expression} < {dialect.bound(cursor.kind, window.low)}"
        table = f"{dialect.literal(dialect.table(self.table.name))}::regclass"
        return any(
            self._session.query(dialect.limited(self._sql(["1"], [is_old, partition]), 1))
            for partition in partitions_since(self._session, table, mark, self.mark)
        )

    def _last_in_order(self) -> list[str]:
        return super()._last_in_order() if self.table.key or self._has_system_columns else []

    def _measure(self, columns: Sequence[Column], select: Select) -> list[Column]:
        probes = [
            probe
            for column in columns
            for probe in selecting.probes(self._dialect.quote(column.name), column)
        ]
        [found] = self._session.query(select(probes))
        return [
            replace(column, type=selecting.measured(column.type, *found[at * 5 : at * 5 + 5]))
            for at, column in enumerate(columns)
        ]

    def split(self, count: int) -> list[Chunk]:
        has_ranges = self._session.connection.info.server_version >= _FIRST_WITH_PAGE_RANGES
        is_read_once = self.readers == 1 and not self.workers
        window = self._selection.window
        if window and window.cuts and not is_read_once:
            return self._at_cuts(window)
        if count == 1 or is_read_once or not has_ranges or not self._has_system_columns:
            return [Chunk()]
        bounds = even_bounds(0, self._storage[0], count)
        return range_chunks("ctid", [f"'({page},0)'" for page in bounds])

    def _at_cuts(self, window: Window) -> list[Chunk]:
        value, bound = window.cursor.expression, partial(self._dialect.bound, window.cursor.kind)
        _, *others = range_chunks(value, list(map(bound, window.cuts)))
        # With both its ends, or the index would be asked for the whole window.
        first = between(self._dialect, window.cursor, window.low, None)
        first.append(f"{value} < {bound(window.cuts[0])}")
        # With an OR, the first would have to gather its pages before it read any.
        return [Chunk(0, " AND ".join(first)), *others, Chunk(len(others) + 1, f"{value} IS NULL")]

    def split_by_key(self, count: int) -> list[Chunk] | None:
        """Only where rows are stored in about the key's order, or each range scans them all."""
        name, literal = self.table.name, self._dialect.literal
        in_order = self.table.key and self._session.value(
            f"SELECT min(abs(correlation)) > 0.9 FROM pg_stats WHERE schemaname = "
            f"{literal(name.schema)} "
            f"AND tablename = {literal(name.name)} AND attname = {literal(self.table.key[0])}"
        )
        return super().split_by_key(count) if in_order else None

    def fingerprints(
        self, columns: Sequence[ColumnPlan], window: Window, cuts: Sequence[str]
    ) -> list[str] | None:
        has_marks = self.mark and window.high is None
        return None if has_marks else super().fingerprints(columns, window, cuts)

    @contextmanager
    def reader(self, index: int) -> Iterator[Reader]:
        if index == 0:
            yield PostgresReader(self, self._session)
            return
        # A server that has read much takes a while to end the session, which is best begun now.
        with self._pool.session(is_kept=False) as session:
            begin_in(session, self._dialect, self._exported, self.table)
            yield PostgresReader(self, session)
            session.execute("ROLLBACK")

    @property
    def has_unchecked_text(self) -> bool:
        return self._session.connection.info.parameter_status("server_encoding") == "SQL_ASCII"

    def expression(self, column: ColumnPlan, *, raw: bool = False) -> str:
        name = self._dialect.quote(column.source.name)
        return selecting.expression(name, column, raw=raw, unchecked_text=self.has_unchecked_text)


class PostgresReader(Reader):
    def __init__(self, snapshot: PostgresSnapshot, session: PostgresSession) -> None:
        self._snapshot = snapshot
        self._session = session

    def read(self, columns: Sequence[ColumnPlan], chunk: Chunk) -> Iterator[Batch]:
        wanted = [column.read.arrow for column in columns]
        unchecked = self._snapshot.has_unchecked_text
        decoder = CopyDecoder(
            [pa.binary() if unchecked and arrow == pa.string() else arrow for arrow in wanted],
            [selecting.wire_type(column) for column in columns],
            BATCH_ROWS,
            _WIRE_BYTES_PER_BATCH,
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
            data, count = gatherer.take()
            block = RawBlock(data, count, len(data))
            rows += block.rows
            _check_count(rows, total)
            yield block


def _check_count(received: int, sent: int | None) -> None:
    if sent is not None and received != sent:
        raise TransientError(f"PostgreSQL sent {sent:,} rows but {received:,} arrived")
