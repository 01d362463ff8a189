"""Reading MySQL: readers lined up on one moment, ranges of the key, the text protocol."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import pyarrow as pa

from tablehaul.config.urls import Address
from tablehaul.connectors.messages import Catalog, Chunk, Selection
from tablehaul.connectors.mysql import types
from tablehaul.connectors.mysql.dialect import MysqlDialect
from tablehaul.connectors.mysql.session import MysqlSession
from tablehaul.connectors.protocols import Context, Reader, Snapshot
from tablehaul.connectors.sql.session import SOURCE_LOCK_SECONDS, Pool
from tablehaul.connectors.sql.source import (
    SqlSnapshot,
    SqlSource,
    even_bounds,
    measure_numbers,
    range_chunks,
)
from tablehaul.errors import ConnectorError
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import TableName
from tablehaul.schema.tables import Column, Listing
from tablehaul.schema.values import BadCell, Batch, decode_text

_SETTINGS = {"sql_mode": "''", "lock_wait_timeout": str(SOURCE_LOCK_SECONDS)}
# Writers queue behind a table lock even while it is only being waited for.
_LINE_UP_SECONDS = 1
_SPLITTABLE = (
    "tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "date", "datetime",
    "timestamp", "char", "varchar", "binary", "varbinary", "uuid",
)  # fmt: skip
# Keys with more gaps than this are split by walking the index, not by arithmetic.
_SPARSEST_EVEN_KEY = 4


class MysqlSource(SqlSource[MysqlSession]):
    engine = types.ENGINE
    extra_connections = 1
    _dialect: MysqlDialect

    def __init__(self, address: Address, context: Context) -> None:
        self._dialect = MysqlDialect()
        self._address = address
        self._pool = Pool(self._connect)

    def _connect(self) -> MysqlSession:
        session = MysqlSession(self._address, _SETTINGS)
        session.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        return session

    def catalog(self) -> Catalog:
        with self._pool.session() as session:
            rows = session.query(
                "SELECT table_schema, table_name, table_type, data_length "
                "FROM information_schema.tables WHERE table_type <> 'SEQUENCE' AND table_schema "
                "NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')"
            )
            tables = tuple(
                Listing(TableName(name, schema), "view" if kind == "VIEW" else "table", size or 0)
                for schema, name, kind, size in rows
            )
            return Catalog(session.value("SELECT DATABASE()"), tables, session.identity())

    def indexed_columns(self, table: TableName) -> set[str]:
        with self._pool.session() as session:
            return self._dialect.leading_columns(session, table)

    @contextmanager
    def snapshot(self, selection: Selection, readers: int) -> Iterator[Snapshot]:
        with ExitStack() as stack:
            first = stack.enter_context(self._pool.session())
            sessions = self._line_up(stack, first, selection.table, readers) if readers > 1 else []
            if not sessions:
                sessions = [_begin(first)]
            for session in sessions:
                # From here on, the table's definition cannot change.
                session.query(f"SELECT 1 FROM {self._dialect.table(selection.table)} LIMIT 0")
            yield MysqlSnapshot(self._dialect, sessions, selection)
            for session in sessions:
                session.execute("ROLLBACK")

    def _line_up(
        self, stack: ExitStack, first: MysqlSession, name: TableName, readers: int
    ) -> list[MysqlSession]:
        """Snapshots that all begin while writers are held off; none if that is not permitted."""
        table = self._dialect.describe(first, name)
        if table is None or _split_column(table.columns, table.key) is None:
            return []
        if self._dialect.storage_engine(first, name) != "InnoDB":
            return []
        try:
            others = [stack.enter_context(self._pool.session()) for _ in range(readers - 1)]
            with self._pool.session() as locker:
                # InnoDB honours the lock, and so waits for open writers, only in a transaction.
                locker.execute(
                    f"SET autocommit = 0, innodb_table_locks = 1, lock_wait_timeout = "
                    f"{_LINE_UP_SECONDS}, innodb_lock_wait_timeout = {_LINE_UP_SECONDS}"
                )
                locker.execute(f"LOCK TABLES {self._dialect.table(name)} READ")
                sessions = [_begin(session) for session in (first, *others)]
                locker.execute("UNLOCK TABLES")
                locker.execute(f"SET autocommit = 1, lock_wait_timeout = {SOURCE_LOCK_SECONDS}")
        except ConnectorError:
            return []
        return sessions


def _begin(session: MysqlSession) -> MysqlSession:
    session.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
    return session


def _split_column(columns: Sequence[Column], key: Sequence[str]) -> Column | None:
    leading = (column for column in columns if column.name in key[:1])
    return next((c for c in leading if types.family(str(c.type)) in _SPLITTABLE), None)


class MysqlSnapshot(SqlSnapshot[MysqlSession]):
    def __init__(
        self, dialect: MysqlDialect, sessions: list[MysqlSession], selection: Selection
    ) -> None:
        super().__init__(dialect, sessions[0], selection)
        self._sessions = sessions
        self.readers = len(sessions)

    def measure(self, columns: Sequence[Column]) -> list[Column]:
        probes = []
        for name in (self._dialect.quote(column.name) for column in columns):
            fraction = f"SUBSTRING_INDEX(CONCAT({name}, IF({name} LIKE '%.%', '', '.')), '.', -1)"
            probes += [
                f"CAST(TRUNCATE(MAX(ABS({name})), 0) AS CHAR)",
                f"MAX(LENGTH(TRIM(TRAILING '0' FROM {fraction})))",
            ]
        return measure_numbers(columns, self._session.query(self.select(probes))[0])

    def split(self, count: int) -> list[Chunk]:
        column = _split_column(self.table.columns, self.table.key)
        if column is None or self.readers == 1:
            return [Chunk()]
        name, table = self._dialect.quote(column.name), self._dialect.table(self.table.name)
        rows = self.table.estimated_rows or 0
        if pa.types.is_integer(column.type.arrow):
            [(low, high)] = self._session.query(f"SELECT MIN({name}), MAX({name}) FROM {table}")
            if low is not None and high - low <= rows * _SPARSEST_EVEN_KEY:
                return range_chunks(name, list(map(str, even_bounds(low, high, count))))
        bounds: list[str] = []
        while len(bounds) < 4 * count:  # the count of rows is only an estimate
            after = f"WHERE {name} > {bounds[-1]}" if bounds else ""
            found = self._session.query(
                f"SELECT {name} FROM {table} {after} ORDER BY {name} "
                f"LIMIT 1 OFFSET {max(1, rows // count)}"
            )
            if not found:
                break
            bounds.append(self._session.connection.escape(found[0][0]))
        return range_chunks(name, bounds)

    @contextmanager
    def reader(self, index: int) -> Iterator[Reader]:
        yield MysqlReader(self, self._sessions[index])

    def expression(self, column: ColumnPlan, *, raw: bool = False) -> str:
        name, declared = self._dialect.quote(column.source.name), str(column.source.type)
        family = types.family(declared)
        if family == "float" or (family == "double" and declared != family):
            # The server prints a FLOAT to six digits, and a sized column to its scale.
            return f"{name} * 1e0"
        if family == "bit" or "zerofill" in declared.rpartition(")")[2]:
            return f"{name} + 0"
        if family == "timestamp" and column.as_text:
            return f"CONCAT({name}, '+00:00')"
        return name


class MysqlReader(Reader):
    def __init__(self, snapshot: MysqlSnapshot, session: MysqlSession) -> None:
        self._snapshot = snapshot
        self._session = session

    def read(self, columns: Sequence[ColumnPlan], chunk: Chunk) -> Iterator[Batch]:
        wanted = [column.read.arrow for column in columns]
        floats = [at for at, arrow in enumerate(wanted) if pa.types.is_floating(arrow)]
        # Text is checked on its way out of bytes; Arrow parses floats better than C does.
        decoded = [
            pa.string() if at in floats else pa.binary() if arrow == pa.string() else arrow
            for at, arrow in enumerate(wanted)
        ]
        for decoder in self._session.stream(self._snapshot.select_columns(columns, chunk), decoded):
            arrays, problems = decoder.take()
            for at in floats:
                arrays[at] = arrays[at].cast(pa.float64()).cast(wanted[at])
            bad_cells = [BadCell(*problem) for problem in problems] + decode_text(arrays, wanted)
            zero_dates, decoder.zero_dates = decoder.zero_dates, 0
            yield Batch(arrays, bad_cells, {"zero dates became NULL": zero_dates})
