"""For engines that lock rows and enforce keys: chunks are staged once each, and can be resumed."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import ClassVar

import pyarrow as pa

from tablehaul.connectors.messages import Load, RawBlock, Receipt, Staging, Unfinished
from tablehaul.connectors.protocols import Context
from tablehaul.connectors.sql.base_destination import STAGING_PREFIX, BaseSqlDestination
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.keyed_books import KeyedBooks
from tablehaul.connectors.sql.rows import Columns, definition
from tablehaul.connectors.sql.session import S
from tablehaul.connectors.sql.statements import Statements
from tablehaul.connectors.state import StateKey
from tablehaul.connectors.waiting import wait_for_other_run
from tablehaul.errors import (
    CancelledError,
    ConnectorError,
    DataError,
    TablehaulError,
    UnsupportedError,
)
from tablehaul.schema.names import OWN_PREFIX, TableName


class SqlDestination(BaseSqlDestination[S]):
    # Whether `lock` keeps other runs out, so that any staging found belongs to a dead one.
    lock_is_exclusive: ClassVar[bool] = False
    _has_rivals = False

    def __init__(self, dialect: Dialect, connect: Callable[[], S], context: Context) -> None:
        super().__init__(dialect, connect, context)
        # The stagings that were made here, and that no one has begun to write.
        self._untouched: set[str] = set()

    @abstractmethod
    def _insert(self, session: S, staging: Staging, batches: Iterator[pa.RecordBatch]) -> int:
        """Add the rows to the staging table, and return the database's own count of them."""

    def _insert_raw(self, session: S, staging: Staging, blocks: Iterator[RawBlock]) -> int:
        raise UnsupportedError("this destination has no raw form")

    @property
    def _table_options(self) -> str:
        return ""

    def _books(self, home: TableName) -> KeyedBooks:
        return KeyedBooks(self.types, home)

    def check(self, load: Load) -> None:
        statements = self._statements(load, self._new_staging_name(load))
        with self._pool.session() as session:
            session.execute(self._begin(durable=False))
            self._create_schema(session, load.target.home)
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

    def unfinished(self, key: StateKey) -> Unfinished | None:
        home = key.target.home
        self._set_up(home)
        books = self._books(home)
        with self._pool.session() as session:
            for name, note in books.notes(session, key).items():
                if not self.types.table_names(session, home.beside(name)):
                    continue
                receipts = books.receipts(session, name)
                # A server's crash can empty a staging table and keep the record of its chunks.
                table = self.types.table(home.beside(name))
                intact = session.value(f"SELECT count(*) FROM {table}") == sum(
                    r.rows for r in receipts
                )
                with self._setup_lock:
                    self._leftovers[home] = list({*self._leftovers[home], name})
                return Unfinished(name, note, tuple(receipts) if intact else ())
        return None

    def prepare(self, load: Load, note: str | None = None) -> Staging:
        staging = Staging(load, self._new_staging_name(load), resumable=note is not None)
        home, statements = load.target.home, self._statements(load, staging.name)
        self._set_up(home)
        if self.lock_is_exclusive:
            self._drop_leftovers(load.state_key)
        try:
            with self._pool.session() as session:
                self._guard_target(session, load)
                with session.transaction(self._begin(durable=False)):
                    self._books(home).reserve(session, load.state_key)
                    if note is not None:
                        self._books(home).record_note(session, staging.name, load.state_key, note)
                    session.execute(statements.create_staging())
        except CancelledError:
            self.discard(staging)
            raise
        self._untouched.add(staging.name)
        return staging

    def _set_up(self, home: TableName) -> None:
        with self._setup_lock:
            if home in self._leftovers:
                return
            with self._pool.session() as session, session.transaction(self._begin(durable=True)):
                self._create_schema(session, home)
                present = self.types.table_names(session, home.beside(OWN_PREFIX))
                for sql in self._books(home).definitions(present, self._table_options):
                    session.execute(sql)
            self._leftovers[home] = [n for n in present if n.startswith(STAGING_PREFIX)]

    def _create_own_table(self, table: TableName, columns: Columns, key: Sequence[str]) -> None:
        body = f"{definition(self.types, columns)}, PRIMARY KEY ({self.types.quote_all(key)})"
        with self._pool.session() as session, self._transaction(session, durable=True):
            self._create_schema(session, table.home)
            session.execute(
                f"CREATE TABLE IF NOT EXISTS {self.types.table(table)} "
                f"({body}){self._table_options}"
            )

    def invite(self, staging: Staging) -> None:
        self._untouched.discard(staging.name)

    def join(self, staging: Staging) -> None:
        self._has_rivals = True

    def write(self, staging: Staging, chunk: int, batches: Iterator[pa.RecordBatch]) -> Receipt:
        return self._write_once(staging, chunk, lambda s: self._insert(s, staging, batches))

    def write_raw(self, staging: Staging, chunk: int, blocks: Iterator[RawBlock]) -> Receipt:
        return self._write_once(staging, chunk, lambda s: self._insert_raw(s, staging, blocks))

    def _write_once(self, staging: Staging, chunk: int, insert: Callable[[S], int]) -> Receipt:
        books = self._books(staging.load.target.home)

        def earlier(session: S) -> Receipt | None:
            found = books.receipts(session, staging.name, chunk)
            return replace(found[0], is_earlier=True) if found else None

        is_first = staging.name in self._untouched
        self._untouched.discard(staging.name)
        try:
            with self._pool.session() as session, session.transaction(self._begin(durable=False)):
                if not is_first and (receipt := earlier(session)):
                    return receipt
                rows = insert(session)
                books.record_chunk(session, staging.name, chunk, rows)
        except (ConnectorError, DataError):
            # Of two attempts at once, the key of the chunks' table stops the second.
            with suppress(TablehaulError):
                if self._has_rivals:
                    with self._pool.session() as session:
                        if receipt := earlier(session):
                            return receipt
            raise
        return Receipt(chunk, rows)

    def _reserve(self, key: StateKey) -> None:
        with self._pool.session() as session, self._transaction(session, durable=False):
            self._books(key.target.home).reserve(session, key)

    def _drop_staging(self, session: S, staging: TableName) -> None:
        with self._transaction(session, durable=False):
            session.execute(f"DROP TABLE IF EXISTS {self.types.table(staging)}")
            self._books(staging.home).forget_staging(session, staging.name)

    @contextmanager
    def _server_lock(
        self, acquire: Mapping[TableName, str], release: str, begin: str | None = None
    ) -> Iterator[None]:
        """Hold locks on a connection of their own. Each query tries once, and says if it won."""
        finished = False
        # Losing the connection loses only the lock: the state's version still guards the commit.
        try:
            with self._pool.session() as session:
                if begin:
                    session.execute(begin)
                for target in sorted(acquire, key=str):
                    try_lock = partial(session.value, acquire[target])
                    wait_for_other_run(target, try_lock, self._context, self._pool.interrupted)
                yield
                finished = True
                session.execute(release)
        except TablehaulError:
            if not finished:
                raise


def foreign_key_error(referrer: str) -> DataError:
    return DataError(
        f"a foreign key of {referrer} refers to the table's rows, so deleting them would damage "
        "it. Load this table with `mode: merge` and no hard `deletes`, or drop that foreign key."
    )
