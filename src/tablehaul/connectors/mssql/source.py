"""SQL Server as a source, under whichever isolation its database offers."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from datetime import datetime
from functools import cached_property

from tablehaul.config.urls import Address
from tablehaul.connectors.messages import Catalog, Cursor, Horizon, Selection, Watch
from tablehaul.connectors.mssql import types
from tablehaul.connectors.mssql.dialect import MssqlDialect
from tablehaul.connectors.mssql.session import MssqlSession
from tablehaul.connectors.mssql.snapshot import Isolation, MssqlSnapshot
from tablehaul.connectors.protocols import Context, Snapshot, TakeSnapshot
from tablehaul.connectors.sql.dirty_reads import lowest_unseen
from tablehaul.connectors.sql.selecting import select_sql
from tablehaul.connectors.sql.session import SOURCE_LOCK_SECONDS, Pool
from tablehaul.connectors.sql.source import SqlSource
from tablehaul.errors import ConfigError, ConnectorError
from tablehaul.schema import ordering
from tablehaul.schema.names import TableName
from tablehaul.schema.ordering import OrderKind
from tablehaul.schema.tables import Column, Listing, Table

_PAGE_BYTES = 8192
# Writers queue behind a table lock even while it is only being waited for.
_LINE_UP_MILLISECONDS = 1000


class MssqlSource(SqlSource[MssqlSession]):
    has_schemas = True
    engine = types.ENGINE
    extra_connections = 1
    begin_changes = "BEGIN TRANSACTION"
    _dialect: MssqlDialect

    def __init__(self, address: Address, context: Context) -> None:
        self.quoting = self._dialect = MssqlDialect()
        locks = address.options.get("lock_tables", "false").lower()
        if locks not in ("true", "yes", "false", "no"):
            raise ConfigError(f"{address}: `lock_tables` is true or false")
        self._locks_tables = locks in ("true", "yes")
        self._pool = Pool(lambda: MssqlSession(address))

    @cached_property
    def _isolation(self) -> Isolation:
        with self._pool.session() as session:
            [(snapshots, statements)] = session.query(
                "SELECT snapshot_isolation_state, is_read_committed_snapshot_on FROM "
                "sys.databases WHERE name = DB_NAME()"
            )
        if snapshots == 1 or statements:
            return "snapshot" if snapshots == 1 else "statement"
        return "locked" if self._locks_tables else "committed"

    @cached_property
    def _is_replica(self) -> bool:
        with self._pool.session() as session:
            access = "CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(128))"
            return bool(session.value(f"SELECT {access}") == "READ_ONLY")

    @contextmanager
    def _reading(self) -> Iterator[MssqlSession]:
        """READ COMMITTED would wait for writers, even where snapshots are allowed."""
        has_snapshots = self._isolation == "snapshot"
        with (
            self._pool.session() as session,
            _at_level(session, "SNAPSHOT") if has_snapshots else nullcontext(),
        ):
            yield session

    def catalog(self) -> Catalog:
        with self._pool.session() as session:
            rows = session.query(
                "SELECT SCHEMA_NAME(o.schema_id), o.name, o.type, (SELECT sum(a.used_pages) "
                "FROM sys.partitions p JOIN sys.allocation_units a ON a.container_id = "
                "p.partition_id "
                "WHERE p.object_id = o.object_id AND p.index_id <= 1) "
                "FROM sys.objects o WHERE o.type IN ('U', 'V') AND o.is_ms_shipped = 0"
            )
            tables = tuple(
                Listing(
                    TableName(name, schema),
                    "table" if kind.strip() == "U" else "view",
                    (pages or 0) * _PAGE_BYTES,
                )
                for schema, name, kind, pages in rows
            )
            [(schema, server, database)] = session.query(
                "SELECT SCHEMA_NAME(), @@SERVERNAME, DB_NAME()"
            )
        return Catalog(schema, tables, frozenset({f"mssql:{server}:{database}"}))

    def describe(self, selection: Selection) -> Table:
        """Under locking reads, a row that moves within an index can be seen twice."""
        return replace(super().describe(selection), may_repeat_key=self._isolation == "committed")

    def indexed_columns(self, table: TableName) -> set[str]:
        with self._pool.session() as session:
            return self._dialect.leading_columns(session, table)

    def cursor(self, selection: Selection, column: Column, usual: OrderKind = "text") -> Cursor:
        cursor = super().cursor(selection, column)
        return replace(cursor, is_fine=True) if types.family(column.type) == "datetime" else cursor

    def _clocks(self, session: MssqlSession) -> tuple[datetime, datetime]:
        [(utc, local)] = session.query("SELECT GETUTCDATE(), GETDATE()")
        return utc, local

    def open_writers(self, selection: Selection) -> set[str]:
        if self._isolation in ("committed", "locked"):
            return set()  # the read itself waits for them
        with self._pool.session() as dirty, _at_level(dirty, "READ UNCOMMITTED"):
            seen = dirty.value(select_sql(self._dialect, selection, [self._dialect.count_all], []))
        return {"unnamed"} if seen > self.count(selection) else set()

    def _settle(self, selection: Selection, watch: Watch, highest: str | None) -> Horizon:
        isolation, is_replica = self._isolation, self._is_replica
        [cursor] = [column for column in watch.columns if column.name == watch.cursor.column]
        with self._reading() as clean:
            table = (
                "NULL"
                if selection.query
                else self._dialect.literal(self._dialect.table(selection.table))
            )
            [(database, number)] = clean.query(f"SELECT DB_NAME(), OBJECT_ID({table})")
            horizon = Horizon(highest, f"{database}:{number}")
            if is_replica:
                return replace(horizon, blind="a replica does not show open transactions")
            if highest is None:
                return horizon
            if types.family(cursor.type) == "rowversion":
                lowest_open = clean.value("SELECT CAST(MIN_ACTIVE_ROWVERSION() AS bigint)")
                return replace(horizon, safe=str(min(int(highest), lowest_open)))
            if isolation in ("committed", "locked"):
                # Such a read waits for every row that has been written but not committed.
                return replace(horizon, safe=highest)
            if watch.connections < 2:
                return replace(horizon, blind="seeing open transactions takes 2 `connections`")
            with self._pool.session() as dirty, _at_level(dirty, "READ UNCOMMITTED"):
                unseen = lowest_unseen(
                    self._dialect, clean, dirty, selection, watch, highest, MssqlSession.stream
                )
        return replace(horizon, safe=ordering.spell(watch.cursor.kind, unseen or highest))

    @contextmanager
    def snapshot(self, selection: Selection, readers: int) -> Iterator[Snapshot]:
        isolation = self._isolation
        # A replica ignores the lock that makes readers begin at one moment.
        can_line_up = readers > 1 and isolation != "statement" and not self._is_replica
        with ExitStack() as stack:
            first = stack.enter_context(self._pool.session())
            others = []
            if can_line_up and selection.query is None:
                others = self._line_up(stack, first, selection, readers)
            if not others:
                stack.enter_context(self._transaction(first, selection))
            yield MssqlSnapshot(self._dialect, [first, *others], selection, isolation)

    @contextmanager
    def at_one_moment(self, selections: Sequence[Selection]) -> Iterator[TakeSnapshot]:
        if (isolation := self._isolation) not in ("snapshot", "locked"):
            raise ConfigError(
                "`atomic` reads its tables at one moment. Set ALLOW_SNAPSHOT_ISOLATION ON in the "
                "database."
            )
        with self._pool.session() as session, self._transaction(session, *selections):
            yield lambda one: nullcontext(MssqlSnapshot(self._dialect, [session], one, isolation))

    @contextmanager
    def _transaction(self, session: MssqlSession, *selections: Selection) -> Iterator[None]:
        if self._isolation in ("statement", "committed"):
            yield
            return
        with _at_level(session, "SNAPSHOT" if self._isolation == "snapshot" else "SERIALIZABLE"):
            session.execute("BEGIN TRANSACTION")
            for selection in selections:
                # A snapshot is taken when its first row is read.
                locks = self._isolation == "locked" and selection.query is None
                session.query(
                    f"SELECT TOP 1 1 FROM "
                    f"{self._dialect.relation(selection)}{' WITH (TABLOCK)' * locks}"
                )
            yield
            session.execute("ROLLBACK")

    def _line_up(
        self, stack: ExitStack, first: MssqlSession, selection: Selection, readers: int
    ) -> list[MssqlSession]:
        """The readers beside the first, all begun at one moment; none if writers are in the way."""
        if not self._dialect.leading_columns(first, selection.table):
            return []
        try:
            others = [stack.enter_context(self._pool.session()) for _ in range(readers - 1)]
            with ExitStack() as begun, self._writers_held_off(selection.table):
                for session in (first, *others):
                    begun.enter_context(self._transaction(session, selection))
                stack.push(begun.pop_all())
        except _TableIsBusy:
            return []
        return others

    @contextmanager
    def _writers_held_off(self, table: TableName) -> Iterator[None]:
        if self._isolation != "snapshot":
            yield
            return
        with self._pool.session() as locker:
            locker.execute(f"SET LOCK_TIMEOUT {_LINE_UP_MILLISECONDS}; BEGIN TRANSACTION")
            try:
                locker.query(
                    f"SELECT TOP 1 1 FROM {self._dialect.table(table)} WITH (TABLOCK, HOLDLOCK)"
                )
            except ConnectorError:
                raise _TableIsBusy from None
            yield
            locker.execute(f"ROLLBACK; SET LOCK_TIMEOUT {SOURCE_LOCK_SECONDS * 1000}")


class _TableIsBusy(Exception):
    pass


@contextmanager
def _at_level(session: MssqlSession, level: str) -> Iterator[None]:
    """After an error, the pool closes the connection."""
    session.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
    yield
    session.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
