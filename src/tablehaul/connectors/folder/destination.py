"""Loading a folder that holds one subfolder of files per table."""

import copy
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Self

import pyarrow as pa

from tablehaul.config.files import WriteSettings
from tablehaul.config.urls import TABLE_FORMATS, Address
from tablehaul.connectors.folder.adopting import files_left
from tablehaul.connectors.folder.base import StorageDestination, other_states, with_files
from tablehaul.connectors.folder.glue import Glue, columns_of
from tablehaul.connectors.folder.log import CommitLog, Head
from tablehaul.connectors.folder.output import Output
from tablehaul.connectors.folder.publishing import StagedTable, rewrites, schema_of
from tablehaul.connectors.folder.snapshot import FilesSnapshot, stored_rows
from tablehaul.connectors.messages import (
    Commit,
    Load,
    Published,
    Receipt,
    Staging,
    Window,
)
from tablehaul.connectors.protocols import Context, Snapshot
from tablehaul.connectors.state import Existing, LoadedFile, State, StateKey
from tablehaul.errors import (
    CancelledError,
    ConfigError,
    ConflictError,
    DataError,
    TablehaulError,
    did_you_mean,
)
from tablehaul.formats.types import ENGINE, from_schema
from tablehaul.schema.names import OWN_PREFIX, NameRules, TableName
from tablehaul.spelling.reading import can_be_read
from tablehaul.storage.base import invite, within


class FolderDestination(StorageDestination):
    engine = ENGINE
    modes = frozenset({"replace", "append"})
    default_format = "parquet"
    table_names = NameRules(
        max_bytes=200,
        ignores_case=sys.platform == "darwin",
        forbidden=r"[/\\\x00-\x1f\x7f]",
        reserved=rf"(?s)\..*|{OWN_PREFIX}",
    )

    def __init__(self, address: Address, context: Context) -> None:
        super().__init__(address, context)
        self._glue = (
            Glue(context.catalog, address.options.get("region")) if context.catalog else None
        )
        if self._glue and not str(address.store).startswith("s3:"):
            raise ConfigError("the Glue `catalog` lists only folders on S3")
        self._output = Output.of(self.default_format, WriteSettings.model_construct())
        self.types = self._output.format.types

    def writing(
        self, format: str | None, settings: WriteSettings, partition_by: Sequence[str]
    ) -> Self:
        if format in TABLE_FORMATS:
            raise ConfigError(f"`format: {format}` goes on the destination, not on a table")
        variant = copy.copy(self)
        variant._output = Output.of(format or self.default_format, settings, partition_by)
        variant.types = variant._output.format.types
        return variant

    def _log(self, target: TableName) -> CommitLog:
        return CommitLog(
            self._storage, self._root, target, is_nested=self._output.settings.schema_folders
        )

    def states(self, home: TableName) -> list[State]:
        tables = self._storage.children(within(self._root, OWN_PREFIX))[1]
        return [state for table in tables for state in self._log(TableName(table)).states()]

    @contextmanager
    def lock(self, *targets: TableName) -> Iterator[None]:
        with ExitStack() as stack:
            for target in targets:
                log = self._log(target)
                stack.enter_context(self._lock_file(within(log.own, "lock"), target))
                log.clear_staging() if self._storage.has_locks else log.finish()
            yield
        # After every run, so that one with nothing to load makes up for one that failed here.
        for target in targets:
            self._register(self._log(target), target)

    def _register(self, log: CommitLog, target: TableName) -> None:
        if self._glue and (head := log.head()).files and head.layout == self._output.layout:
            place = self._storage.address(log.folder)
            self._glue.register(target.name, place, head.schema, self._output, head.files)

    def inspect(self, target: TableName) -> Existing:
        head = self._log(target).head()
        return Existing(from_schema(target, head.schema) if head.files else None, head.states)

    def count(self, target: TableName, at_most: int | None, tag: str | None = None) -> int:
        """Only tablehaul's own files count, since no other is ever removed."""
        rows = sum(file.rows for file in self._log(target).head().files.values())
        return rows if at_most is None else min(at_most, rows)

    def _values(self, target: TableName, column: str) -> Iterable[pa.RecordBatch]:
        log = self._log(target)
        head = self._settled_head(log)
        if not head.files:
            return ()
        read = stored_rows(self._storage, log.folder, list(head.files), self._output, head.schema)
        return read([column])

    def history(self, key: StateKey) -> list[State]:
        return [state for state in self._log(key.target).history() if state.key.id == key.id]

    def snapshot(
        self, load: Load, window: Window | None = None, *, with_deleted: bool = False
    ) -> AbstractContextManager[Snapshot | None]:
        log = self._log(load.target)
        head = self._settled_head(log)
        if not head.files:
            return nullcontext()
        self._refuse_other_layout(head)
        read = stored_rows(self._storage, log.folder, list(head.files), self._output, head.schema)
        place = self._storage.address(log.folder)
        return nullcontext(FilesSnapshot(place, head.schema, read, window))

    def loaded_files(self, target: TableName, tag: str | None) -> list[LoadedFile]:
        return list(self._log(target).head().loaded.values())

    def save_state(
        self, state: State, expected_version: str | None, files: Sequence[LoadedFile] = ()
    ) -> None:
        log = self._log(state.key.target)
        staging, head = log.new_staging(), self._settled_head(log)
        states = (state, *other_states(head.states, state, expected_version, ()))
        log.commit(
            head, replace(head, states=states, loaded=with_files(head.loaded, files)), staging
        )
        log.finish()

    def _settled_head(self, log: CommitLog) -> Head:
        log.finish()
        return log.head()

    def _guard(self, load: Load) -> None:
        output, schema = self._output, schema_of(load)
        if "_delta_log" in self._storage.children(self._log(load.target).folder)[1]:
            raise DataError("it is a Delta Lake table; write `format: delta` on the destination")
        if self._glue:
            columns_of(schema, output)
        for name in output.partition_by:
            if name not in schema.names:
                raise ConfigError(
                    f"`partition_by` names {name!r}, but the table has no such "
                    f"column.{did_you_mean(name, schema.names)}"
                )
            if not can_be_read(schema.field(name).type):
                raise ConfigError(
                    f"column {name!r} is {schema.field(name).type}, which cannot name a folder"
                )
        if output.partition_by and set(schema.names) <= set(output.partition_by):
            raise ConfigError("`partition_by` must leave a column for the files")
        if load.mode == "append" and load.key and not output.format.reads_back:
            raise ConfigError(
                f"an append with a cursor needs another format than {output.format_name}"
            )
        if load.mode == "append" and not load.is_new:
            self._refuse_other_layout(self._log(load.target).head())

    def _refuse_other_layout(self, head: Head) -> None:
        if head.layout != self._output.layout:
            raise DataError(
                f"its files are {head.layout}, but the settings say {self._output.layout}. Run "
                f"with --full-refresh."
            )

    def explain(self, load: Load) -> list[str]:
        self._guard(load)
        folder = self._storage.address(self._log(load.target).folder)
        steps = [f"write files as {self._output.layout}, commit, and move them into {folder}"]
        if rewrites(load):
            steps.append("rewrite the earlier files with the new columns")
        elif load.existing and load.mode == "replace":
            steps.append("remove the earlier files that tablehaul wrote there")
        return steps

    def check(self, load: Load) -> None:
        log = self._log(load.target)
        self._storage.require_writable(log.folder)
        self._storage.require_writable(log.own)

    def prepare(self, load: Load, note: str | None = None) -> Staging:
        self._guard(load)
        return Staging(load, self._log(load.target).new_staging())

    def invite(self, staging: Staging) -> None:
        invite(self._storage, self._log(staging.load.target).staging(staging.name))

    def join(self, staging: Staging) -> None:
        self._join_at(self._log(staging.load.target).staging(staging.name))

    def _staged(self, staging: Staging) -> StagedTable:
        return StagedTable(
            self._storage, self._log(staging.load.target), self._output, staging, self._interrupted
        )

    def write(self, staging: Staging, chunk: int, batches: Iterator[pa.RecordBatch]) -> Receipt:
        files = self._staged(staging).write(self._chunk_name(chunk), batches)
        return Receipt(chunk, sum(file.rows for file in files), tuple(files))

    def publish(self, commit: Commit) -> Published:
        staging, load = commit.staging, commit.staging.load
        log, table = self._log(load.target), self._staged(staging)
        head = self._settled_head(log)
        others = other_states(head.states, commit.state, commit.expected_version, commit.superseded)
        if not staging.name.startswith(f"{head.number}-"):
            raise ConflictError("another run published this table first")
        # Each time, since the other tool may have run again.
        left = files_left(self._storage, log.folder, self._output, load, head.files)
        if left:
            head = replace(head, schema=head.schema or table.schema, files={**head.files, **left})
            if load.mode == "append":
                rows = sum(file.rows for file in head.files.values())
                commit = replace(commit, state=replace(commit.state, rows=rows))
        earlier, new = table.files_after(
            head, [file for receipt in commit.receipts for file in receipt.files]
        )
        for removal in commit.removals:
            earlier = table.without(removal, self._staged(removal.staging), earlier)
        if not earlier and not new:
            new = table.write("empty", (), at_least_one=True)
        if self._interrupted.is_set():
            raise CancelledError
        added = sum(file.rows for file in new)
        displaced = (
            sum(f.rows for f in head.files.values()) - sum(f.rows for f in earlier)
            if load.displaced
            else 0
        )
        after = Head(
            head.number + 1,
            (commit.final_state(added - displaced), *others),
            table.schema,
            self._output.layout,
            {file.name: file for file in (*earlier, *new)},
            with_files({} if commit.forgets_files else head.loaded, commit.files),
        )
        is_complete = commit.erases_traces or bool(left)
        log.commit(head, after, staging.name, commit.rejected, is_complete=is_complete)
        log.finish()
        if commit.erases_traces:
            log.erase_traces(commit.state.cursor)
        return Published.of(added, 0, displaced)

    def has_leftovers(self, staging: Staging) -> bool:
        return self._log(staging.load.target).count_stagings(but=staging.name) > 0

    def discard(self, staging: Staging) -> None:
        # What cannot be removed now goes with the next commit.
        with suppress(TablehaulError):
            self._log(staging.load.target).clear_staging(staging.name)
