"""Staging in a table of its own, then publishing rows and state in one transaction."""

import secrets
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import ClassVar, Generic

import pyarrow as pa

from tablehaul.connectors.messages import Commit, Existing, Load, RawBlock, Receipt, Staging, State
from tablehaul.connectors.protocols import Context, Destination
from tablehaul.connectors.sql.bookkeeping import STATE, Bookkeeping
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Pool, S
from tablehaul.connectors.sql.statements import Statements, Step
from tablehaul.connectors.waiting import wait_for_other_run
from tablehaul.errors import (
    CancelledError,
    DataError,
    TablehaulError,
    UnsupportedError,
)
from tablehaul.schema.names import OWN_PREFIX, TableName, digest

_STAGING_PREFIX = f"{OWN_PREFIX}_stage_"


class SqlDestination(Destination, Generic[S]):
    modes = frozenset({"replace", "append", "merge"})
    statements: ClassVar[type[Statements]] = Statements
    ignore_duplicate: ClassVar[str] = "ON CONFLICT DO NOTHING"
    # Whether `lock` keeps other runs out, so that any staging found belongs to a dead one.
    lock_is_exclusive: ClassVar[bool] = True
    types: Dialect

    def __init__(self, dialect: Dialect, connect: Callable[[], S], context: Context) -> None:
        self.types = dialect
        self._context = context
        self._pool = Pool(connect)
        self._setup_lock = threading.Lock()
        # For each schema that has been set up, the staging tables that other runs had in it.
        self._leftovers: dict[str | None, list[str]] = {}

    @abstractmethod
    def _insert(self, session: S, staging: Staging, batches: Iterator[pa.RecordBatch]) -> int:
        """Add the rows to the staging table, and return the database's own count of them."""

    def _insert_raw(self, session: S, staging: Staging, blocks: Iterator[RawBlock]) -> int:
        raise UnsupportedError("this destination has no raw form")

    @abstractmethod
    def _create_schema(self, session: S, schema: str | None) -> None:
        """If it is missing, and safely beside other runs that do the same."""

    def _begin(self, *, durable: bool) -> str:
        """Staging need not be durable: the commit that publishes it comes later in the log."""
        return "BEGIN"

    def _guard_target(self, session: S, load: Load) -> None:
        """Raise if the load would damage something beyond the table's rows."""

    def _statements(self, load: Load, staging: str) -> Statements:
        return self.statements(self.types, load, staging)

    def _books(self, schema: str | None) -> Bookkeeping:
        return Bookkeeping(self.types, schema)

    def interrupt(self) -> None:
        self._pool.interrupt()

    def close(self) -> None:
        self._pool.close()

    def states(self, schema: str | None) -> list[State]:
        with self._pool.session() as session:
            return self._read_states(session, schema, None)

    def _read_states(self, session: S, schema: str | None, table: str | None) -> list[State]:
        if schema in self._leftovers or STATE in self.types.table_names(session, schema, STATE):
            return self._books(schema).states(session, table)
        return []

    def inspect(self, target: TableName) -> Existing:
        with self._pool.session() as session:
            # State first: a commit between the two reads then shows as a conflict later.
            states = self._read_states(session, target.schema, target.name)
            return Existing(self.types.describe(session, target), tuple(states))

    def count(self, target: TableName, at_most: int) -> int:
        with self._pool.session() as session:
            some = f"SELECT 1 FROM {self.types.table(target)} LIMIT {at_most}"
            return int(session.value(f"SELECT count(*) FROM ({some}) AS some_rows"))

    def explain(self, load: Load) -> list[str]:
        with self._pool.session() as session:
            self._guard_target(session, load)
        statements = self._statements(load, f"{_STAGING_PREFIX}RUN")
        return [statements.create_staging(), *(step.sql for step in statements.publish())]

    def check(self, load: Load) -> None:
        statements = self._statements(load, self._new_staging_name(load))
        with self._pool.session() as session:
            session.execute(self._begin(durable=False))
            self._create_schema(session, load.target.schema)
            session.execute(statements.create_staging())
            self._check_writes(session, statements)
            session.execute("ROLLBACK")

    def _check_writes(self, session: S, statements: Statements) -> None:
        load, target = statements.load, statements.target
        if load.existing is not None:
            column = self.types.quote(
                next(c.name for c in load.existing.columns if not c.generated)
            )
            session.query(
                f"EXPLAIN INSERT INTO {target} ({column}){statements.insert_options} "
                f"SELECT {column} FROM {target} WHERE 1 = 0"
            )
            if load.mode == "replace":
                session.query(f"EXPLAIN DELETE FROM {target} WHERE 1 = 0")

    def _new_staging_name(self, load: Load) -> str:
        return f"{_STAGING_PREFIX}{digest(load.target.name, size=12)}_{secrets.token_hex(6)}"

    def prepare(self, load: Load) -> Staging:
        staging = Staging(load, self._new_staging_name(load))
        schema, statements = load.target.schema, self._statements(load, staging.name)
        self._set_up(schema, statements.table_options)
        if self.lock_is_exclusive:
            self._drop_leftovers(staging)
        try:
            with self._pool.session() as session:
                self._guard_target(session, load)
                with session.transaction(self._begin(durable=False)):
                    self._books(schema).reserve(session, load.state_key, self.ignore_duplicate)
                    session.execute(statements.create_staging())
        except CancelledError:
            self.discard(staging)
            raise
        return staging

    def _set_up(self, schema: str | None, table_options: str) -> None:
        with self._setup_lock:
            if schema in self._leftovers:
                return
            with self._pool.session() as session, session.transaction(self._begin(durable=True)):
                self._create_schema(session, schema)
                present = self.types.table_names(session, schema, OWN_PREFIX)
                for sql in self._books(schema).definitions(present, table_options):
                    session.execute(sql)
            self._leftovers[schema] = [n for n in present if n.startswith(_STAGING_PREFIX)]

    def write(self, staging: Staging, chunk: int, batches: Iterator[pa.RecordBatch]) -> Receipt:
        return self._write_once(staging, chunk, lambda s: self._insert(s, staging, batches))

    def write_raw(self, staging: Staging, chunk: int, blocks: Iterator[RawBlock]) -> Receipt:
        return self._write_once(staging, chunk, lambda s: self._insert_raw(s, staging, blocks))

    def _write_once(self, staging: Staging, chunk: int, insert: Callable[[S], int]) -> Receipt:
        books = self._books(staging.load.target.schema)
        with self._pool.session() as session, session.transaction(self._begin(durable=False)):
            rows = books.staged_rows(session, staging.name, chunk)
            if rows is None:
                rows = insert(session)
                books.record_chunk(session, staging.name, chunk, rows)
        return Receipt(chunk, rows)

    def _staging_table(self, staging: Staging) -> str:
        return self.types.table(TableName(staging.name, staging.load.target.schema))

    def publish(self, commit: Commit) -> None:
        staging = commit.staging
        statements = self._statements(staging.load, staging.name)
        self._publish(commit, statements.publish())
        if not statements.renames:
            self._drop(staging.load.target.schema, staging.name)
        self._drop_leftovers(staging)

    def _publish(self, commit: Commit, steps: list[Step]) -> None:
        load = commit.staging.load
        books = self._books(load.target.schema)
        with self._pool.session() as session, session.transaction(self._begin(durable=True)):
            books.advance(session, commit)
            published = sum(self._take_step(session, step, commit) for step in steps)
            if published != commit.rows:
                raise DataError(
                    f"{commit.rows:,} rows were staged but {published:,} would be published, so "
                    "none was. Look for a trigger or rule on the table, or keys that it repeats."
                )
            if load.mode == "replace" or load.existing is None:
                states = books.states(session, load.target.name)
                books.forget(session, [s.key for s in states if s.key.id != load.state_key.id])
            books.forget_chunks(session, commit.staging.name)

    def _take_step(self, session: S, step: Step, commit: Commit) -> int:
        """The number of staged rows that the step accounts for."""
        if step.role == "count":
            return int(session.value(step.sql))
        if step.role == "refuse":
            for row in session.query(step.sql):
                key = ", ".join(map("{}={}".format, commit.staging.load.key, row))
                raise DataError(f"several source rows have the key {key}. Set a unique `key`.")
            return 0
        rows = session.execute(step.sql)
        if step.role == "delete" and commit.max_deleted is not None and rows > commit.max_deleted:
            raise DataError(
                "someone else added rows to the table during the load. "
                "To replace them too, write `mode: replace`."
            )
        return rows if step.role == "write" else 0

    def discard(self, staging: Staging) -> None:
        self._drop(staging.load.target.schema, staging.name)

    def _drop_leftovers(self, staging: Staging) -> None:
        schema, family = staging.load.target.schema, staging.name.rpartition("_")[0]
        with self._setup_lock:
            names = [name for name in self._leftovers[schema] if name.startswith(family)]
            self._leftovers[schema] = [n for n in self._leftovers[schema] if n not in names]
        for name in names:
            self._drop(schema, name)

    def _drop(self, schema: str | None, staging: str) -> None:
        # What cannot be dropped now is a leftover for the next run.
        with (
            suppress(TablehaulError),
            self._pool.session(for_cleanup=True) as session,
            session.transaction(self._begin(durable=False)),
        ):
            session.execute(f"DROP TABLE IF EXISTS {self.types.table(TableName(staging, schema))}")
            self._books(schema).forget_chunks(session, staging)

    @contextmanager
    def _server_lock(
        self, target: TableName, acquire: str, release: str, begin: str | None = None
    ) -> Iterator[None]:
        """Hold a lock on a connection of its own. `acquire` tries once, and says if it got it."""
        finished = False
        # Losing the connection loses only the lock: the state's version still guards the commit.
        try:
            with self._pool.session() as session:
                if begin:
                    session.execute(begin)
                wait_for_other_run(
                    target,
                    lambda: bool(session.value(acquire)),
                    self._context,
                    self._pool.interrupted,
                )
                yield
                finished = True
                session.execute(release)
        except TablehaulError:
            if not finished:
                raise


def foreign_key_error(referrer: str) -> DataError:
    return DataError(
        f"a foreign key of {referrer} refers to the table's rows, so replacing them would damage "
        "it. Load this table with `mode: merge`, or drop that foreign key."
    )
