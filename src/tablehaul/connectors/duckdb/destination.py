"""Loading a DuckDB file from Arrow streams."""

import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import pyarrow as pa

from tablehaul.config.urls import Address
from tablehaul.connectors.duckdb import types
from tablehaul.connectors.duckdb.books import DuckdbBooks
from tablehaul.connectors.duckdb.dialect import IN_MEMORY, DuckdbDialect
from tablehaul.connectors.duckdb.session import Database, DuckdbSession
from tablehaul.connectors.messages import (
    TAG_COLUMN,
    Commit,
    Load,
    Published,
    RawBlock,
    Receipt,
    Staging,
)
from tablehaul.connectors.protocols import Context, Source
from tablehaul.connectors.sql.destination import SqlDestination
from tablehaul.connectors.sql.matching import Matching
from tablehaul.connectors.sql.statements import Statements
from tablehaul.connectors.sql.steps import Step
from tablehaul.connectors.waiting import wait_for_other_run
from tablehaul.errors import ConfigError
from tablehaul.schema.names import NameRules, TableName
from tablehaul.storage.paths import file_identity, make_room_for, require_writable

_SETTINGS = {"preserve_insertion_order": "false"}
_FEWEST_ROWS_AVERAGED = 4
# Batches are inserted in any order, so a small table goes in as one.
_KEPT_IN_ORDER_BYTES = 1 << 20
_ROW_GROUP = 122_880
_RUNS_PER_COMPACTION = 16
_INCOMING = "_tablehaul_incoming"
_ATTACHING = threading.Lock()
_TABLE_LOCKS: dict[tuple[Path, str], threading.Lock] = {}


class DuckdbMatching(Matching):
    def unmatched(self) -> str:
        """In a subquery, `s.id` would be a field of the table's column `s`, if it has one."""
        rows = self.staged()
        for match in self.matches():
            rows = f"(SELECT s.* FROM {rows} ANTI JOIN {self._sql.target} t ON {match}) s"
        return rows


class DuckdbStatements(Statements):
    matching = DuckdbMatching

    def merge(self, matching: Matching) -> list[Step]:
        """An update rewrites each column that it touches; deleting and inserting does not."""
        load = self.load
        assert load.existing is not None
        kept = set(load.existing.names) - {TAG_COLUMN, *(c.target.name for c in load.columns)}
        has_rules = set(load.rules.values()) - {"always"}
        if (
            kept
            or has_rules
            or load.existing.key
            or load.repeats != "impossible"
            or not load.cursor
        ):
            return super().merge(matching)
        new, old = (f"{side}.{self.quote(load.cursor)}" for side in "st")
        # As an equality, it lets the count skip most row groups.
        same = (f"{old} = {new}", f"{old} IS NULL AND {new} IS NULL")
        deletes = (
            f"DELETE FROM {self.target} AS t USING {self.staging} AS s WHERE {match}"
            for match in matching.matches()
        )
        insert = self.insert(matching.unmatched())
        return [
            *(Step(f"{n} WHERE {s}", "settled") for n in matching.count_matched() for s in same),
            *(
                Step(f"{sql} AND {old} IS DISTINCT FROM {new}", "displace", if_none_settled=sql)
                for sql in deletes
            ),
            *(Step(sql, "update") for sql in matching.update_changed()),
            replace(insert, if_none_settled=self.insert(matching.staged()).sql),
        ]

    def create_index(self) -> list[str]:
        """Joins here hash, and an index makes every write several times slower."""
        return []


class DuckdbDestination(SqlDestination[DuckdbSession]):
    engine = types.ENGINE
    has_raw_form = keeps_readers_out = True
    statements = DuckdbStatements
    table_names = NameRules(ignores_case=True)

    def __init__(self, address: Address, context: Context) -> None:
        self._address = address
        settings = {**_SETTINGS, **address.options}
        self._database = Database(address.file, settings, context, read_only=context.read_only)
        self._database.open_ahead()
        self._dead_rows = self._prepared = 0
        self._receipts: dict[tuple[str, int], Receipt] = {}
        self._chunk_locks: dict[tuple[str, int], threading.Lock] = {}
        super().__init__(DuckdbDialect(self._database), self._connect, context)

    def _connect(self) -> DuckdbSession:
        if not self._context.read_only:
            make_room_for(self._database.path)
        session = self._database.connect(self._pool.interrupted)
        self._database.set_compaction(is_on=False)  # until `close`; a commit may checkpoint too
        return session

    @contextmanager
    def lock(self, *targets: TableName) -> Iterator[None]:
        """Against runs in this process. The file's own lock keeps the others out."""
        with ExitStack() as stack:
            for target in sorted(targets, key=str):
                place = self._database.path, str(target).lower()
                lock = _TABLE_LOCKS.setdefault(place, threading.Lock())
                try_lock = partial(lock.acquire, blocking=False)
                wait_for_other_run(target, try_lock, self._context, self._pool.interrupted)
                stack.callback(lock.release)
            yield

    def _books(self, home: TableName) -> DuckdbBooks:
        return DuckdbBooks(self.types, home)

    def prepare(self, load: Load, note: str | None = None) -> Staging:
        """In the file, an increment's rows would be written to the log twice."""
        self._prepared += 1
        if not load.is_increment or load.is_new or note is not None:
            return super().prepare(load, note)
        staging = Staging(load, f"{IN_MEMORY}_{secrets.token_hex(6)}")
        self._set_up(load.target.home)
        with self._pool.session() as session, _ATTACHING:
            session.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {IN_MEMORY}")
            session.execute(self._statements(load, staging.name).create_staging())
        return staging

    def _drop_staging(self, session: DuckdbSession, staging: TableName) -> None:
        if staging.name.startswith(IN_MEMORY):
            session.execute(f"DROP TABLE IF EXISTS {self.types.table(staging)}")
        else:
            super()._drop_staging(session, staging)

    def _write_once(
        self, staging: Staging, chunk: int, insert: Callable[[DuckdbSession], int]
    ) -> Receipt:
        """Only this process writes the file, so it can remember chunks that no other will need."""
        if staging.resumable:
            return super()._write_once(staging, chunk, insert)
        place = staging.name, chunk
        with self._chunk_locks.setdefault(place, threading.Lock()):
            if place in self._receipts:
                return replace(self._receipts[place], is_earlier=True)
            with self._pool.session() as session, session.transaction(self._begin(durable=False)):
                rows = insert(session)
            return self._receipts.setdefault(place, Receipt(chunk, rows))

    def publish_together(self, commits: Sequence[Commit]) -> list[Published]:
        # With more tables to come, one checkpoint serves many of them.
        is_alone = self._prepared == len(commits)
        with self._database.bypassing_log() if is_alone else nullcontext():
            published = super().publish_together(commits)
        for commit, each in zip(commits, published, strict=True):
            load = commit.staging.load
            # Row groups with no row left are dropped in any case.
            if load.mode != "replace" or load.tag or load.window:
                self._dead_rows += each.updated + each.deleted + commit.removed
        return published

    def close(self) -> None:
        """To absorb a small row group, DuckDB rewrites up to four row groups, so that can wait.

        Lots are drawn, since asking the file how much has gathered takes too long.
        """
        if self._dead_rows >= _ROW_GROUP or not secrets.randbelow(_RUNS_PER_COMPACTION):
            self._database.set_compaction(is_on=True)
        super().close()
        self._database.close()

    def _new_reader(self) -> Source:
        from tablehaul.connectors.duckdb.source import DuckdbSource

        return DuckdbSource(self._address, self._context, self._database)

    def identity(self) -> frozenset[str]:
        return file_identity(self._database.path)

    def locate(self, name: TableName) -> TableName:
        if name.database not in (None, self._database.path.stem):
            raise ConfigError(f"{name}: DuckDB can only load its own file, {self._database.path}")
        return TableName(name.name, name.schema or "main")

    def check(self, load: Load) -> None:
        require_writable(self._database.path)
        require_writable(self._database.path.parent)

    def _create_schema(self, session: DuckdbSession, home: TableName) -> None:
        schema = home.schema
        assert schema is not None
        session.execute(f"CREATE SCHEMA IF NOT EXISTS {self.types.table(TableName(schema))}")

    def _insert(
        self, session: DuckdbSession, staging: Staging, batches: Iterator[pa.RecordBatch]
    ) -> int:
        start, size = [], 0
        while size < _KEPT_IN_ORDER_BYTES and (batch := next(batches, None)) is not None:
            start.append(batch)
            size += batch.nbytes
        if not start:
            return 0
        first = pa.concat_batches(start) if len(start) > 1 else start[0]
        failures: list[BaseException] = []

        def stream() -> Iterator[pa.RecordBatch]:
            # DuckDB would pass on only the text of an error raised here.
            try:
                for batch in chain([first], batches):
                    row_bytes = batch.nbytes // max(batch.num_rows, _FEWEST_ROWS_AVERAGED)
                    self._database.memory.allow_rows(batch.num_columns, row_bytes)
                    yield batch
            except Exception as error:
                failures.append(error)

        with session.translating():
            reader = pa.RecordBatchReader.from_batches(first.schema, stream())
            session.connection.register(_INCOMING, reader.__arrow_c_stream__())
            rows = session.execute(f"INSERT INTO {self._staging_table(staging)} FROM {_INCOMING}")
            session.connection.unregister(_INCOMING)
        for failure in failures:
            raise failure
        return rows

    def _insert_raw(
        self, session: DuckdbSession, staging: Staging, blocks: Iterator[RawBlock]
    ) -> int:
        return self._insert(session, staging, (block.data for block in blocks))
