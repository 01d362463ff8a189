"""PostgreSQL as a source: its catalog, and locking a table before its snapshot is taken."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import datetime
from typing import Any

from tablehaul.config.urls import Address
from tablehaul.connectors.messages import (
    Catalog,
    Chunk,
    Horizon,
    Selection,
    Watch,
)
from tablehaul.connectors.postgres import types
from tablehaul.connectors.postgres.dialect import PostgresDialect
from tablehaul.connectors.postgres.session import ROW_SECURITY, PostgresSession
from tablehaul.connectors.postgres.settling import open_transactions, settle, writers_of
from tablehaul.connectors.postgres.snapshot import BEGIN_READING, PostgresSnapshot, begin_in
from tablehaul.connectors.protocols import Context, Snapshot, TakeSnapshot
from tablehaul.connectors.sql.selecting import between, select_sql
from tablehaul.connectors.sql.session import Pool
from tablehaul.connectors.sql.source import SqlSource
from tablehaul.connectors.sql.splitting import even_values
from tablehaul.errors import TransientError
from tablehaul.schema import ordering
from tablehaul.schema.names import TableName
from tablehaul.schema.tables import Listing

# Changed rows lie apart, so each costs about a page.
_LEAST_ROWS_PER_READER = 10_000
_SCANNED_PER_SENT = 5  # rows, in the same time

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
    has_schemas = True
    engine = types.ENGINE
    has_raw_form = True
    workers_see = "same"
    _dialect: PostgresDialect

    def __init__(self, address: Address, context: Context) -> None:
        self.quoting = self._dialect = PostgresDialect()
        self._pool = Pool(lambda: PostgresSession(address))
        self._takes_visible_rows = address.options.get(ROW_SECURITY) == "on"
        # As in pg_dump, a query then fails if a policy could hide rows from it.
        self._begin = BEGIN_READING + "; SET LOCAL row_security = off" * (
            not self._takes_visible_rows
        )

    @contextmanager
    def changing(self) -> Iterator[Callable[[Sequence[str]], None]]:
        """From a snapshot older than the load's, so that it marks no unread row as read."""

        def change(statements: Sequence[str]) -> None:
            for sql in (*statements, "COMMIT"):
                session.run(sql)

        with self._pool.session() as session:
            session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
            session.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            session.query("SELECT 1")
            yield change

    def catalog(self) -> Catalog:
        with self._pool.session() as session, session.transaction(BEGIN_READING):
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
        with self._pool.session() as session, session.transaction(self._begin):
            yield session

    def _clocks(self, session: PostgresSession) -> tuple[datetime, datetime]:
        [(utc, local)] = session.query(
            "SELECT now() AT TIME ZONE 'UTC', now() AT TIME ZONE reset_val "
            "FROM pg_settings WHERE name = 'TimeZone'"
        )
        return utc, local

    def cuts(self, selection: Selection, highest: str, most: int) -> tuple[str, ...]:
        """Only if an index finds the rows, or each reader would scan the table.

        The first reader also looks through the lookback, so it gets fewer of the new rows.
        """
        dialect, window = self._dialect, selection.window
        assert window is not None and window.seen is not None
        value, kind = window.cursor.expression, window.cursor.kind
        is_new = [f"{value} > {dialect.bound(kind, window.seen)}"]
        with self._reading() as session:

            def plan_for(conditions: list[str]) -> Any:
                rows = select_sql(dialect, selection, ["1"], conditions)
                return session.value(f"EXPLAIN (FORMAT JSON) {rows}")[0]["Plan"]

            new = plan_for(is_new)
            count = min(most, new["Plan Rows"] // _LEAST_ROWS_PER_READER)
            if count < 2 or "Seq Scan" in str(new):
                return ()
            old = plan_for(between(dialect, window.cursor, window.low, window.seen))
            first = dialect.bound_text(f"min({value})", kind)
            lowest = session.value(select_sql(dialect, selection, [first], is_new))
        head_start = old["Plan Rows"] / _SCANNED_PER_SENT / new["Plan Rows"]
        lowest = ordering.spell(kind, str(lowest or highest))
        return even_values(kind, lowest, highest, count, head_start)

    def revision(self, table: TableName) -> str:
        """A rewrite gets a new file, and a column that is added again a new number.

        Partitions come and go, so there it is the columns' entries in the catalog that tell.
        """
        oid = self._dialect.oid_of(table)
        with self._pool.session() as session:
            found = session.value(
                "SELECT concat(CASE WHEN relkind = 'r' THEN relfilenode END, array_agg("
                "ROW(attnum, attname, CASE WHEN relkind = 'p' THEN pg_attribute.xmin END, "
                "ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = atttypid "
                "ORDER BY oid))::text ORDER BY attnum)) "
                "FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid "
                f"WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped "
                "GROUP BY relkind, relfilenode"
            )
        return str(found)

    def open_transactions(self) -> set[str]:
        with self._pool.session() as session:
            return open_transactions(session)

    def open_writers(self, selection: Selection) -> set[str]:
        with self._reading() as session:
            return writers_of(session, f"SELECT * FROM {self._dialect.relation(selection)}")

    def _settle(self, selection: Selection, watch: Watch, highest: str | None) -> Horizon:
        with self._pool.session() as session:
            return settle(self._dialect, session, selection, watch, highest)

    @contextmanager
    def snapshot(self, selection: Selection, readers: int) -> Iterator[Snapshot]:
        with self._pool.session() as session:
            self._lock_then_begin(session, selection)
            yield PostgresSnapshot(self._dialect, session, selection, self._pool, readers)
            session.execute("ROLLBACK")

    @contextmanager
    def at_one_moment(self, selections: Sequence[Selection]) -> Iterator[TakeSnapshot]:
        with self._pool.session() as session:
            self._lock_then_begin(session, *selections)
            yield lambda one: nullcontext(
                PostgresSnapshot(self._dialect, session, one, self._pool, 1)
            )
            session.execute("ROLLBACK")

    @contextmanager
    def join(self, shared: Any, chunk: Chunk) -> Iterator[Snapshot]:
        selection, table, exported, mark = shared
        with self._pool.session() as session:
            begin_in(session, self._dialect, exported, table)
            snapshot = PostgresSnapshot(self._dialect, session, selection, self._pool, 1)
            snapshot.mark = mark
            yield snapshot
            session.execute("ROLLBACK")

    def _lock_then_begin(self, session: PostgresSession, *selections: Selection) -> None:
        """A table that is rewritten after the snapshot is taken reads as empty: lock it first."""
        locks, queries = [], []
        for selection in selections:
            table = self._dialect.relation(selection)
            if selection.query is None and session.value(
                "SELECT relkind IN ('r', 'p') AND has_table_privilege(oid, 'SELECT') "
                f"AND ({self._takes_visible_rows} OR NOT row_security_active(oid)) "
                f"FROM pg_class WHERE oid = to_regclass({self._dialect.literal(table)})"
            ):
                locks.append(f"LOCK TABLE {table} IN ACCESS SHARE MODE")
            else:
                # Planning a query takes the same locks, but only after the snapshot.
                queries.append(f"SELECT FROM {table} LIMIT 0")
        session.execute("; ".join([self._begin, *locks, *queries]))
        if not queries:
            return
        rewritten = session.value(
            "SELECT count(*) FROM pg_locks LEFT JOIN pg_class c ON c.oid = relation "
            "WHERE pid = pg_backend_pid() AND locktype = 'relation' AND "
            "(c.oid IS NULL OR relfilenode NOT IN (0, pg_relation_filenode(relation)))"
        )
        if rewritten:
            raise TransientError("a table was rewritten as the read began")
