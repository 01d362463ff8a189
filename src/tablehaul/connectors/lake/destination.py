"""What loading Delta Lake and Iceberg tables has in common."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import ClassVar, Self

import pyarrow as pa

from tablehaul.config.files import WriteSettings
from tablehaul.config.urls import Address
from tablehaul.connectors.folder.base import StorageDestination, other_states, with_files
from tablehaul.connectors.folder.output import Output
from tablehaul.connectors.folder.snapshot import FilesSnapshot
from tablehaul.connectors.lake.books import Books, follows, staged_marks
from tablehaul.connectors.lake.publishing import LakeLoad, needs_deciding
from tablehaul.connectors.lake.tables import Change, LakeTable
from tablehaul.connectors.messages import (
    DELETED_COLUMN,
    Commit,
    Load,
    Published,
    Receipt,
    Staging,
    Window,
)
from tablehaul.connectors.protocols import Context, Snapshot
from tablehaul.connectors.state import Existing, LoadedFile, State, StateKey, Writing
from tablehaul.errors import (
    CancelledError,
    ConfigError,
    ConflictError,
    DataError,
    TablehaulError,
    TransientError,
)
from tablehaul.formats.types import from_schema
from tablehaul.schema.names import OWN_PREFIX, NameRules, TableName, digest
from tablehaul.schema.tables import Column
from tablehaul.storage.base import invite, within

# A merge rewrites each file in which a row changes.
_FILE_SIZE = 128 << 20


class LakeDestination(StorageDestination):
    modes = frozenset({"replace", "append", "merge"})
    # Both libraries take a table's path for a URL.
    table_names = NameRules(
        max_bytes=200,
        ignores_case=True,
        forbidden=r"[/\\%#?\[\]^|\x00-\x1f\x7f]",
        reserved=rf"(?s)\..*|{OWN_PREFIX}",
    )
    title: ClassVar[str]
    can_repartition: ClassVar[bool] = False

    def __init__(self, address: Address, context: Context) -> None:
        super().__init__(address, context)
        if set("%#?") & set(self._root):
            raise ConfigError(f"the path of {self.title} tables cannot have %, # or ? in it")
        self._output = Output("parquet", WriteSettings.model_construct(file_size=_FILE_SIZE))
        self._loads: dict[str, LakeLoad] = {}
        self._in_doubt: set[str] = set()
        self._with_workers: set[str] = set()

    @abstractmethod
    def _open(self, target: TableName) -> LakeTable: ...

    @abstractmethod
    def _names(self, schema: str | None) -> list[TableName]:
        """Of all that may be tables."""

    def writing(
        self, format: str | None, settings: WriteSettings, partition_by: Sequence[str]
    ) -> Self:
        if format not in (None, self.engine):
            raise ConfigError(f"a table of this destination is {self.engine}, not {format}")
        variant = copy.copy(self)
        variant._output = Output.of("parquet", settings.over(self._output.settings), partition_by)
        if variant._output.compression:
            raise ConfigError("`compression` is gzip, zstd or none for these tables")
        return variant

    def _books(self, target: TableName, table: LakeTable | None = None) -> Books:
        return Books(self._storage, table or self._open(target), target)

    def states(self, home: TableName) -> list[State]:
        states: list[State] = []
        for name in self._names(home.schema):
            # One that cannot be read fails by itself, if it is to be loaded.
            with suppress(DataError):
                states += self._books(name).states()
        return states

    @contextmanager
    def lock(self, *targets: TableName) -> Iterator[None]:
        with ExitStack() as stack:
            for target in targets:
                path = within(self._root, OWN_PREFIX, f"{digest(str(target))}.lock")
                stack.enter_context(self._lock_file(path, target))
            yield

    def inspect(self, target: TableName) -> Existing:
        table = self._open(target)
        table.refuse_unsupported()
        described = None if table.schema is None else from_schema(target, table.schema)
        return Existing(described, self._books(target, table).states_of_its_rows())

    def count(self, target: TableName, at_most: int | None, tag: str | None = None) -> int:
        rows = self._open(target).rows()
        return rows if at_most is None else min(at_most, rows)

    def writing_since(
        self, state: State, key: Sequence[Column], columns: Sequence[Column], rows: int
    ) -> Writing:
        return "rows" if self._open(state.key.target).was_written_to() else "none"

    def refuse_rollback(self, target: TableName) -> None:
        if (table := self._open(target)).schema is not None:
            self._books(target, table).refuse_rollback()

    def _values(self, target: TableName, column: str) -> Iterable[pa.RecordBatch]:
        table = self._open(target)
        return (batch for file in table.files() for batch in table.read(file, [column]))

    def history(self, key: StateKey) -> list[State]:
        return [state for state in self._books(key.target).history() if state.key.id == key.id]

    def loaded_files(self, target: TableName, tag: str | None) -> list[LoadedFile]:
        return list(self._books(target).loaded_files().values())

    def snapshot(
        self, load: Load, window: Window | None = None, *, with_deleted: bool = False
    ) -> AbstractContextManager[Snapshot | None]:
        table = self._open(load.target)
        if (schema := table.schema) is None:
            return nullcontext()
        loaded = {column.target.name for column in load.columns}
        hides = DELETED_COLUMN in loaded.intersection(schema.names) and not with_deleted

        def read(names: Sequence[str]) -> Iterator[pa.RecordBatch]:
            some = pa.schema(map(schema.field, dict.fromkeys([*names, *[DELETED_COLUMN] * hides])))
            for file in table.files():
                for batch in table.read(file, some.names):
                    batch = self._output.conformed(batch, some)
                    yield batch.filter(batch.column(DELETED_COLUMN).is_null()) if hides else batch

        return nullcontext(FilesSnapshot(self._storage.address(table.folder), schema, read, window))

    def _planned(self, load: Load, table: LakeTable, mark: int) -> LakeLoad:
        keeps_rows = load.mode != "replace" and not load.is_new
        if keeps_rows:
            self._books(load.target, table).refuse_rollback()
        wanted = self._output.partition_by or (() if load.is_new else table.partition_by)
        is_fixed = keeps_rows or (table.schema is not None and not self.can_repartition)
        if is_fixed and wanted != table.partition_by:
            cure = "Run with --full-refresh" if self.can_repartition else "Delete the table first"
            raise DataError(
                f"it is partitioned by {', '.join(table.partition_by) or 'nothing'}, but the "
                f"settings say {', '.join(wanted) or 'nothing'}. {cure}."
            )
        output = replace(self._output, partition_by=wanted)
        return LakeLoad(self._storage, table, output, load, mark, self._interrupted)

    def explain(self, load: Load) -> list[str]:
        table = self._open(load.target)
        self._planned(load, table, 0).layout  # noqa: B018
        steps = [f"write Parquet files into {self._storage.address(table.data_folder)}"]
        if needs_deciding(load):
            steps.append("rewrite the files in which a row changes")
        elif load.existing and load.mode == "replace":
            steps.append("take the earlier files out of the table")
        return [*steps, f"make one {self.title} commit, with the state"]

    def check(self, load: Load) -> None:
        self._storage.require_writable(self._open(load.target).folder)

    def prepare(self, load: Load, note: str | None = None) -> Staging:
        table = self._open(load.target)
        if not load.removes:
            self._planned(load, table, 0).layout  # noqa: B018
        mark = self._books(load.target, table).begin()
        self._loads[str(mark)] = self._planned(load, table, mark)
        return Staging(load, str(mark))

    def invite(self, staging: Staging) -> None:
        self._with_workers.add(staging.name)
        invite(self._storage, self._books(staging.load.target).staging(int(staging.name)))

    def join(self, staging: Staging) -> None:
        table, mark = self._open(staging.load.target), int(staging.name)
        self._join_at(self._books(staging.load.target, table).staging(mark))
        self._loads[staging.name] = self._planned(staging.load, table, mark)

    def write(self, staging: Staging, chunk: int, batches: Iterator[pa.RecordBatch]) -> Receipt:
        files = self._loads[staging.name].stage(self._chunk_name(chunk), batches)
        return Receipt(chunk, sum(file.rows for file in files), tuple(files))

    def publish(self, commit: Commit) -> Published:
        load, mark = commit.staging.load, int(commit.staging.name)
        table, begun = self._open(load.target), self._loads.pop(commit.staging.name)
        books = self._books(load.target, table)
        others = other_states(
            books.states(), commit.state, commit.expected_version, commit.superseded
        )
        if not follows(mark, table.mark):
            raise ConflictError("another run published this table first")
        now = self._planned(load, table, mark)
        is_another = (table.schema is None) != (load.existing is None) or now.folder != begun.folder
        if is_another or not now.layout.schema.equals(begun.layout.schema, check_metadata=True):
            raise TransientError("the table was changed meanwhile.")
        rows = table.rows()
        if load.mode == "replace" and commit.max_deleted is not None and rows > commit.max_deleted:
            raise TransientError("someone else added rows to the table during the load.")
        if commit.staging.name in self._with_workers:
            books.remove_files(mark, but={f.name for r in commit.receipts for f in r.files})
        change, published, growth = now.change(commit, self._context)
        loaded = None
        if commit.files or commit.forgets_files:
            loaded = with_files({} if commit.forgets_files else books.loaded_files(), commit.files)
        states = (commit.final_state(growth), *others)
        books.write(
            mark, change, states, loaded, commit.rejected, starts_history=commit.erases_traces
        )
        self._commit(load.target, table, change, mark)
        return published

    def _commit(self, target: TableName, table: LakeTable, change: Change, mark: int) -> None:
        if self._interrupted.is_set():
            raise CancelledError
        self._in_doubt.add(str(mark))
        table.commit(change, mark)
        # What cannot be cleared now goes with the next commit.
        with suppress(TablehaulError):
            self._books(target).tidy()

    def save_state(
        self, state: State, expected_version: str | None, files: Sequence[LoadedFile] = ()
    ) -> None:
        table = self._open(target := state.key.target)
        if table.schema is None:
            raise DataError("its state is kept in the table, which is not there yet")
        books = self._books(target, table)
        books.refuse_rollback()
        states = (state, *other_states(books.states(), state, expected_version, ()))
        mark, change = books.begin(), Change(table.schema, table.partition_by)
        books.write(
            mark, change, states, with_files(books.loaded_files(), files) if files else None
        )
        self._commit(target, table, change, mark)

    def has_leftovers(self, staging: Staging) -> bool:
        marks = staged_marks(self._storage, self._open(staging.load.target).folder)
        return any(mark != int(staging.name) for mark in marks)

    def discard(self, staging: Staging) -> None:
        self._loads.pop(staging.name, None)
        with suppress(TablehaulError):
            books = self._books(staging.load.target)
            # A commit that was sent may have landed, or land yet; the table's log settles that.
            books.tidy() if staging.name in self._in_doubt else books.abandon(int(staging.name))
