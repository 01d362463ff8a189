"""Reading MySQL: readers lined up on one moment, ranges of the key, the text protocol."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from datetime import datetime
from typing import Any

import pyarrow as pa

from tablehaul.config.urls import Address
from tablehaul.connectors.messages import Catalog, Chunk, Horizon, Selection, Watch
from tablehaul.connectors.mysql import types
from tablehaul.connectors.mysql.dialect import MysqlDialect
from tablehaul.connectors.mysql.session import MysqlSession
from tablehaul.connectors.mysql.settling import settle
from tablehaul.connectors.protocols import Context, Reader, Snapshot, TakeSnapshot
from tablehaul.connectors.sql.selecting import select_sql
from tablehaul.connectors.sql.session import SOURCE_LOCK_SECONDS, Pool
from tablehaul.connectors.sql.snapshot import Select, SqlSnapshot, measure_numbers
from tablehaul.connectors.sql.source import SqlSource
from tablehaul.errors import ConnectorError
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import TableName
from tablehaul.schema.tables import Column, Listing, Table
from tablehaul.schema.values import BadCell, Batch, decode_text

_SETTINGS = {"sql_mode": "''", "lock_wait_timeout": str(SOURCE_LOCK_SECONDS)}
# Writers queue behind a table lock even while it is only being waited for.
_LINE_UP_SECONDS = 1
_SPLITTABLE = (
    "tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "date", "datetime",
    "timestamp", "char", "varchar", "binary", "varbinary", "uuid",
)  # fmt: skip


def _noting_grants(
    dialect: MysqlDialect, session: MysqlSession, selection: Selection, table: Table
) -> Table:
    """The catalog leaves out the columns that a user has no grant on."""
    all_columns = f"SELECT * FROM {dialect.table(selection.table)} LIMIT 0"
    if selection.query is not None or session.may_run(all_columns):
        return table
    return replace(table, has_unseen_columns=True)


class MysqlSource(SqlSource[MysqlSession]):
    engine = types.ENGINE
    extra_connections = 1
    _dialect: MysqlDialect

    def __init__(self, address: Address, context: Context) -> None:
        self.quoting = self._dialect = MysqlDialect()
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

    def describe(self, selection: Selection) -> Table:
        table = super().describe(selection)
        with self._pool.session() as session:
            return _noting_grants(self._dialect, session, selection, table)

    def indexed_columns(self, table: TableName) -> set[str]:
        with self._pool.session() as session:
            return self._dialect.leading_columns(session, table)

    @contextmanager
    def _reading(self) -> Iterator[MysqlSession]:
        with self._pool.session() as session, session.transaction("START TRANSACTION READ ONLY"):
            yield session

    def _clocks(self, session: MysqlSession) -> tuple[datetime, datetime]:
        [(utc, local)] = session.query(
            "SELECT NOW(6), CONVERT_TZ(NOW(6), '+00:00', @@global.time_zone)"
        )
        return utc, local or utc

    def revision(self, table: TableName) -> str:
        with self._pool.session() as session:
            return self._dialect.time_of_definition(session, table)

    def open_writers(self, selection: Selection) -> set[str]:
        with self._pool.session() as session:
            session.execute("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
            with session.transaction("START TRANSACTION READ ONLY"):
                seen = session.value(select_sql(self._dialect, selection, ["count(*)"], []))
        return {"unnamed"} if seen > self.count(selection) else set()

    def _settle(self, selection: Selection, watch: Watch, highest: str | None) -> Horizon:
        return settle(self._dialect, self._pool, selection, watch, highest)

    @contextmanager
    def snapshot(self, selection: Selection, readers: int) -> Iterator[Snapshot]:
        with ExitStack() as stack:
            first = stack.enter_context(self._pool.session())
            several = readers > 1 and selection.query is None
            sessions = self._line_up(stack, first, selection.table, readers) if several else []
            if not sessions:
                sessions = [_begin(first)]
            for session in sessions:
                # From here on, the table's definition cannot change.
                session.query(f"SELECT 1 FROM {self._dialect.relation(selection)} LIMIT 0")
            yield MysqlSnapshot(self._dialect, sessions, selection)
            for session in sessions:
                session.execute("ROLLBACK")

    @contextmanager
    def at_one_moment(self, selections: Sequence[Selection]) -> Iterator[TakeSnapshot]:
        with self._pool.session() as session:
            _begin(session)
            for selection in selections:
                session.query(f"SELECT 1 FROM {self._dialect.relation(selection)} LIMIT 0")
            yield lambda one: nullcontext(MysqlSnapshot(self._dialect, [session], one))
            session.execute("ROLLBACK")

    def _line_up(
        self, stack: ExitStack, first: MysqlSession, name: TableName, readers: int
    ) -> list[MysqlSession]:
        """Snapshots that all begin while writers are held off; none if that is not permitted."""
        indexed = self._dialect.leading_columns(first, name)
        if not indexed or self._dialect.storage_engine(first, name) != "InnoDB":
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


class MysqlSnapshot(SqlSnapshot[MysqlSession]):
    def __init__(
        self, dialect: MysqlDialect, sessions: list[MysqlSession], selection: Selection
    ) -> None:
        super().__init__(dialect, sessions[0], selection)
        self._sessions = sessions
        self.readers = len(sessions)
        self.table = _noting_grants(dialect, self._session, selection, self.table)

    def _measure(self, columns: Sequence[Column], select: Select) -> list[Column]:
        probes = []
        for name in (self._dialect.quote(column.name) for column in columns):
            fraction = f"SUBSTRING_INDEX(CONCAT({name}, IF({name} LIKE '%.%', '', '.')), '.', -1)"
            probes += [
                f"CAST(TRUNCATE(MAX(ABS({name})), 0) AS CHAR)",
                f"MAX(LENGTH(TRIM(TRAILING '0' FROM {fraction})))",
            ]
        return measure_numbers(columns, self._session.query(select(probes))[0])

    def split(self, count: int) -> list[Chunk]:
        return (self.readers > 1 and self.split_by_key(count)) or [Chunk()]

    def _key_literal(self, column: Column) -> Callable[[Any], str] | None:
        splittable = types.family(str(column.type)) in _SPLITTABLE
        return self._session.connection.escape if splittable else None

    @contextmanager
    def reader(self, index: int) -> Iterator[Reader]:
        yield MysqlReader(self, self._sessions[index])

    def expression(self, column: ColumnPlan, *, raw: bool = False) -> str:
        name, declared = self._dialect.quote(column.source.name), str(column.source.type)
        family = types.family(declared)
        may_be_sized = declared != family or self.table.kind == "view"
        if family == "float" or (family == "double" and may_be_sized):
            # The server prints a FLOAT to six digits, and a sized column to its scale.
            return f"{name} * 1e0"
        if family == "bit" or "zerofill" in declared.rpartition(")")[2]:
            return f"{name} + 0"
        if column.source.encoding:
            return _checked_text(name, as_bytes=column.read.arrow == pa.binary())
        if family == "timestamp" and column.as_text:
            return f"CONCAT({name}, '+00:00')"
        return name


def _checked_text(name: str, *, as_bytes: bool) -> str:
    """The server turns a byte that is no character into `?`. This makes it invalid UTF-8."""
    as_stored, in_utf8 = (
        f"CAST({name} AS BINARY)",
        "CAST(CONVERT({} USING utf8mb4) AS BINARY)".format,
    )
    if as_bytes:
        return as_stored
    without_marks = in_utf8(f"REPLACE({name}, '?', '')")
    return f"IF(INSTR({without_marks}, '?'), CONCAT(x'ff', {as_stored}), {in_utf8(name)})"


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
            bad_cells = [
                BadCell(row, at, reason, cell.decode()) for row, at, reason, cell in problems
            ]
            zero_dates, decoder.zero_dates = decoder.zero_dates, 0
            yield Batch(
                decode_text(arrays, wanted), bad_cells, {"zero dates became NULL": zero_dates}
            )
