"""Reading a SQLite file, in one read transaction and on one connection."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from operator import itemgetter

import pyarrow as pa

from tablehaul.config.urls import Address
from tablehaul.connectors.messages import (
    Catalog,
    Chunk,
    Cursor,
    Horizon,
    RawBlock,
    Selection,
    Watch,
)
from tablehaul.connectors.protocols import Context, Reader, Snapshot, TakeSnapshot
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.selecting import select_sql
from tablehaul.connectors.sql.session import Pool, Row
from tablehaul.connectors.sql.snapshot import Select, SqlSnapshot
from tablehaul.connectors.sql.source import SqlSource
from tablehaul.connectors.sqlite.dialect import SqliteDialect
from tablehaul.connectors.sqlite.measuring import PROBES_PER_COLUMN, measured_type, probes
from tablehaul.connectors.sqlite.session import SqliteSession
from tablehaul.connectors.sqlite.types import ENGINE
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import TableName
from tablehaul.schema.ordering import OrderKind
from tablehaul.schema.tables import Column, Listing
from tablehaul.schema.types import ValueType
from tablehaul.schema.values import BATCH_BYTES, BATCH_CELLS, Batch, decode_text
from tablehaul.storage.paths import file_identity, require_file

_FETCH_ROWS = 32
_COLUMNS_PER_SCAN = 100


class SqliteSource(SqlSource[SqliteSession]):
    engine = ENGINE
    # A writer that waited for the driver would keep the worker out.
    workers_see = "afterwards"
    has_raw_form = True

    def __init__(self, address: Address, context: Context) -> None:
        self.quoting = self._dialect = SqliteDialect()
        self._path = address.file
        self._pool = Pool(self._connect)
        self._context = context

    def _connect(self) -> SqliteSession:
        session = SqliteSession(require_file(self._path), self._context, read_only=True)
        _add_functions(session)
        return session

    def _changing_session(self) -> AbstractContextManager[SqliteSession]:
        return closing(SqliteSession(require_file(self._path), self._context, read_only=False))

    def landmark(self, selection: Selection | None) -> str:
        """SQLite's locks and its log do not work between machines."""
        return "".join([socket.gethostname(), *file_identity(self._path)])

    def catalog(self) -> Catalog:
        with self._pool.session() as session:
            rows = session.query(
                "SELECT name, type FROM pragma_table_list WHERE schema = 'main' "
                r"AND type <> 'shadow' AND name NOT LIKE 'sqlite\_%' ESCAPE '\'"
            )
        tables = tuple(
            Listing(TableName(name, "main"), "view" if kind == "view" else "table", 0)
            for name, kind in rows
        )
        return Catalog("main", tables, file_identity(self._path))

    def cursor(self, selection: Selection, column: Column, usual: OrderKind = "text") -> Cursor:
        """The values decide. Those of another kind than the cursor's are read every time."""
        name, as_time = self._dialect.quote(column.name), self._dialect.ordered(column, "local")
        tests: dict[OrderKind, str] = {
            "local": f"{as_time} IS NOT NULL",
            "number": f"typeof({name}) IN ('integer', 'real')"
            + " OR 1" * (column.type.kind == "number"),
            "text": f"{name} IS NOT NULL",
        }
        with self._reading() as session:

            def is_met(test: str) -> bool:
                sql = select_sql(self._dialect, selection, ["1"], [f"({test})"])
                return bool(session.query(self._dialect.limited(sql, 1)))

            kind = next((kind for kind, test in tests.items() if is_met(test)), usual)
            read = session.columns_read_by(select_sql(self._dialect, selection, [name], []))
            is_recycled = any(
                self._is_plain_rowid(session, table, own)
                for table, own in read
                if own.lower() == column.name.lower()
            )
        expression = self._dialect.ordered(column, kind)
        return Cursor(column.name, kind, expression, is_recycled=is_recycled)

    def _is_plain_rowid(self, session: SqliteSession, table: str, column: str) -> bool:
        name = self._dialect.literal(table)
        keys = session.query(
            f"SELECT info.name, upper(info.type) FROM sqlite_master m, pragma_table_info({name}) "
            f"info WHERE m.name = {name} AND pk AND sql NOT LIKE '%AUTOINCREMENT%'"
        )
        return keys == [(column, "INTEGER")]

    def may_be_empty_text(self, column: Column) -> bool:
        return True

    def _settle(self, selection: Selection, watch: Watch, highest: str | None) -> Horizon:
        """With one writer at a time, rows commit in the order in which they were written."""
        return Horizon(highest, "".join(file_identity(self._path)), safe=highest)

    def indexed_columns(self, table: TableName) -> set[str]:
        with self._pool.session() as session:
            rows = session.query(
                f"SELECT info.name FROM pragma_index_list({self._dialect.literal(table.name)}) "
                "AS list, pragma_index_info(list.name) AS info WHERE seqno = 0 AND NOT partial"
            )
        return {name for (name,) in rows}

    @contextmanager
    def snapshot(self, selection: Selection, readers: int) -> Iterator[Snapshot]:
        with self.at_one_moment([selection]) as take, take(selection) as snapshot:
            yield snapshot

    @contextmanager
    def at_one_moment(self, selections: Sequence[Selection]) -> Iterator[TakeSnapshot]:
        with self._pool.session() as session:
            session.execute("BEGIN")
            session.query("SELECT 1 FROM sqlite_master LIMIT 1")
            yield lambda one: nullcontext(SqliteSnapshot(self._dialect, session, one))
            session.execute("ROLLBACK")


class _ExactSum:
    """SQLite's own overflows at 64 bits."""

    total = 0

    def step(self, value: int) -> None:
        self.total += value

    def finalize(self) -> str:
        return str(self.total)


def _add_functions(session: SqliteSession) -> None:
    # SQLite's own text for a float has only fifteen digits.
    session.connection.create_function("exact_text", 1, repr, deterministic=True)
    session.connection.create_aggregate("exact_sum", 1, _ExactSum)  # type: ignore[arg-type]


class SqliteSnapshot(SqlSnapshot[SqliteSession], Reader):
    def __init__(self, dialect: Dialect, session: SqliteSession, selection: Selection) -> None:
        super().__init__(dialect, session, selection)
        is_table = self.table.kind == "table"
        columns = tuple(
            # A view's values need not be what a column of their declared type would make of them.
            replace(
                c,
                type=ValueType(pa.string(), "dynamic", native=c.type.native if is_table else None),
            )
            for c in self.table.columns
        )
        rows = (
            session.value(f"SELECT count(*) FROM {dialect.table(self.table.name)}")
            if is_table
            else None
        )
        self.table = replace(self.table, columns=columns, estimated_rows=rows)

    def _measure(self, columns: Sequence[Column], select: Select) -> list[Column]:
        measured = []
        for start in range(0, len(columns), _COLUMNS_PER_SCAN):
            some = columns[start : start + _COLUMNS_PER_SCAN]
            sql = select(
                probe
                for column in some
                for probe in probes(
                    self._dialect.quote(column.name), self._declared[column.name].type
                )
            )
            [found] = self._session.query(sql)
            for at, column in enumerate(some):
                own = found[at * PROBES_PER_COLUMN : (at + 1) * PROBES_PER_COLUMN]
                measured.append(
                    replace(column, type=measured_type(self._declared[column.name].type, own))
                )
        return measured

    def expression(self, column: ColumnPlan, *, raw: bool = False) -> str:
        name, declared = (
            self._dialect.quote(column.source.name),
            self._declared[column.source.name].type,
        )
        natural = column.source.type.arrow
        if raw and not column.as_text:
            return name
        if pa.types.is_decimal(natural) and pa.types.is_decimal(declared.arrow):
            return f"CASE WHEN {name} IS NOT NULL THEN printf('%.{natural.scale}f', {name}) END"
        if column.read.arrow in (pa.string(), pa.binary()):
            return (
                f"CASE typeof({name}) WHEN 'real' THEN exact_text({name}) "
                f"WHEN 'integer' THEN CAST({name} AS TEXT) ELSE {name} END"
            )
        return name

    @contextmanager
    def reader(self, index: int) -> Iterator[Reader]:
        yield self

    def read(self, columns: Sequence[ColumnPlan], chunk: Chunk) -> Iterator[Batch]:
        wanted = [column.read.arrow for column in columns]
        # Text comes as bytes, since SQLite does not check that it is UTF-8.
        self._session.connection.text_factory = bytes
        for rows in self._fetch(columns, chunk, raw=False):
            arrays = [_to_arrow(cells, arrow) for cells, arrow in zip(zip(*rows), wanted)]  # noqa: B905
            yield Batch(decode_text(arrays, wanted))
        self._session.connection.text_factory = str

    def read_raw(self, columns: Sequence[ColumnPlan], chunk: Chunk) -> Iterator[RawBlock]:
        for rows in self._fetch(columns, chunk, raw=True):
            sample = rows[:: len(rows) // 16 + 1]
            size = sum(len(v) if isinstance(v, str | bytes) else 8 for r in sample for v in r[:-1])
            yield RawBlock([row[:-1] for row in rows], len(rows), size * len(rows) // len(sample))

    def _fetch(
        self, columns: Sequence[ColumnPlan], chunk: Chunk, *, raw: bool
    ) -> Iterator[list[Row]]:
        """Batches of rows, each with its rough size in bytes as one more column."""
        lengths = [
            f"ifnull(length(CAST({self._dialect.quote(column.source.name)} AS BLOB)), 0)"
            for column in columns
            if column.read.arrow in (pa.string(), pa.binary())
        ]
        sql = self.select(
            [*(self.expression(c, raw=raw) for c in columns), _sum(lengths)], chunk, in_order=True
        )
        rows: list[Row] = []
        size = 0
        with self._session.translating():
            cursor = self._session.connection.execute(sql)
            while fetched := cursor.fetchmany(_FETCH_ROWS):
                rows += fetched
                size += sum(map(itemgetter(-1), fetched))
                if size >= BATCH_BYTES or len(rows) * len(columns) >= BATCH_CELLS:
                    yield rows
                    rows, size = [], 0
        if rows:
            yield rows


def _sum(terms: list[str]) -> str:
    """In halves, since SQLite limits the depth of an expression."""
    if len(terms) <= 1:
        return terms[0] if terms else "0"
    return f"({_sum(terms[::2])} + {_sum(terms[1::2])})"


def _to_arrow(cells: Sequence[object], wanted: pa.DataType) -> pa.Array:
    if wanted in (pa.int64(), pa.float64(), pa.binary()):
        return pa.array(cells, wanted)
    if pa.types.is_boolean(wanted):
        return pa.array(cells, pa.int8()).cast(wanted)
    text = pa.array(cells, pa.binary())
    return text if wanted == pa.string() else text.cast(pa.string()).cast(wanted)
