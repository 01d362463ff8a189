"""Loading a folder that holds one subfolder of Parquet files per table."""

import fcntl
import os
import re
import secrets
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tablehaul.config.urls import Address
from tablehaul.connectors.files import require_writable, translating
from tablehaul.connectors.messages import (
    Commit,
    Existing,
    Load,
    Published,
    Receipt,
    Staging,
    State,
    StateKey,
)
from tablehaul.connectors.parquet.comparing import IS_NEW, Comparison, comparing, with_columns
from tablehaul.connectors.parquet.log import STAGED_SUFFIX, CommitLog, Head, Record
from tablehaul.connectors.parquet.types import ENGINE, ParquetTypes, from_schema, to_schema
from tablehaul.connectors.parquet.writing import write_file
from tablehaul.connectors.protocols import Context, Destination
from tablehaul.connectors.waiting import wait_for_other_run
from tablehaul.errors import CancelledError, ConfigError, ConflictError, DataError
from tablehaul.schema.names import OWN_PREFIX, NameRules, TableName

_FILE_SUFFIX = re.compile(r"\.(parquet|csv|tsv|jsonl?|avro|xlsx|gz|ddb|duck)")


class ParquetDestination(Destination):
    engine = ENGINE
    modes = frozenset({"replace", "append"})
    types = ParquetTypes()
    table_names = NameRules(
        max_bytes=200,
        ignores_case=sys.platform == "darwin",
        forbidden=r"[/\\\x00-\x1f]",
        reserved=rf"(?s)\..*|{OWN_PREFIX}",
    )

    def __init__(self, address: Address, context: Context) -> None:
        self._root = address.file
        self._context = context
        self._interrupted = threading.Event()
        if self._root.is_file() or (
            _FILE_SUFFIX.fullmatch(self._root.suffix.lower()) and not self._root.is_dir()
        ):
            raise ConfigError(
                f"{self._root} names a file. A destination is a folder for Parquet files, "
                "a file ending in .duckdb, .sqlite or .db, or a URL."
            )

    def interrupt(self) -> None:
        self._interrupted.set()

    def close(self) -> None:
        """Nothing stays open between calls."""

    def identity(self) -> frozenset[str]:
        return frozenset()

    def locate(self, name: TableName) -> TableName:
        return TableName(".".join(part for part in (name.database, name.schema, name.name) if part))

    def _log(self, target: TableName) -> CommitLog:
        return CommitLog(self._root, target)

    def states(self, schema: str | None) -> list[State]:
        with translating(self._root):
            tables = [TableName(path.name) for path in (self._root / OWN_PREFIX).glob("*")]
            return [state for table in tables for state in self._log(table).states()]

    @contextmanager
    def lock(self, target: TableName) -> Iterator[None]:
        log = self._log(target)
        with translating(self._root):
            log.own.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(log.own / "lock", os.O_CREAT | os.O_RDWR, 0o666)
        try:
            with translating(self._root):
                wait_for_other_run(
                    target, lambda: _try_lock(descriptor), self._context, self._interrupted
                )
                log.clear_staging()
            yield
        finally:
            os.close(descriptor)

    def inspect(self, target: TableName) -> Existing:
        log = self._log(target)
        with translating(self._root):
            head = log.head()
            newest = next(iter(head.files), None)
            table = newest and from_schema(target, pq.read_schema(log.folder / newest))
        return Existing(table or None, head.states)

    def count(self, target: TableName, at_most: int | None, tag: str | None = None) -> int:
        """Only tablehaul's own files count, since no other is ever removed."""
        with translating(self._root):
            rows = sum(self._log(target).head().files.values())
        return rows if at_most is None else min(at_most, rows)

    def history(self, key: StateKey) -> list[State]:
        with translating(self._root):
            return [state for state in self._log(key.target).history() if state.key.id == key.id]

    def save_state(self, state: State, expected_version: str | None) -> None:
        log, name = self._log(state.key.target), secrets.token_hex(6)
        with translating(self._root):
            head = log.head()
            others = _other_states(head, state, expected_version, ())
            log.staging(name).mkdir(parents=True)
            log.commit(head, Record(name, (state, *others), {}, (), complete=False))
            log.finish()

    def explain(self, load: Load) -> list[str]:
        folder = self._log(load.target).folder
        steps = [f"write one Parquet file a chunk, commit, and move them into {folder}"]
        if _rewrites(load):
            steps.append("rewrite the earlier files with the new columns")
        elif load.existing and load.mode == "replace":
            steps.append("remove the earlier files that tablehaul wrote there")
        return steps

    def check(self, load: Load) -> None:
        log = self._log(load.target)
        require_writable(log.folder)
        require_writable(log.own)

    def prepare(self, load: Load, note: str | None = None) -> Staging:
        staging = Staging(load, secrets.token_hex(6))
        with translating(self._root):
            self._log(load.target).staging(staging.name).mkdir(parents=True)
        return staging

    def write(self, staging: Staging, chunk: int, batches: Iterator[pa.RecordBatch]) -> Receipt:
        return Receipt(chunk, self._stage_file(staging, _file_name(staging, chunk), batches))

    def _stage_file(self, staging: Staging, name: str, batches: Iterator[pa.RecordBatch]) -> int:
        folder = self._log(staging.load.target).staging(staging.name)
        draft = folder / secrets.token_hex(6)
        with translating(self._root):
            rows = write_file(draft, _schema(staging.load), batches)
            draft.replace(folder / (name + STAGED_SUFFIX))
        return rows

    def publish(self, commit: Commit) -> Published:
        staging, load = commit.staging, commit.staging.load
        log = self._log(load.target)
        with translating(self._root):
            head = log.head()
            others = _other_states(head, commit.state, commit.expected_version, commit.superseded)
            replaces = load.mode == "replace" or not head.files
            added = {_file_name(staging, r.chunk): r.rows for r in commit.receipts if r.rows}
            earlier = [log.folder / name for name in head.files]
            rewritten = self._rewrite(staging, earlier, list(added)) if _rewrites(load) else {}
            if load.key and added and not replaces:
                earlier = [self._staged_path(staging, name) for name in rewritten] or earlier
                added = self._without_known_rows(staging, list(added), earlier)
            if replaces and not added:
                # One empty file, so that readers still find the columns.
                name = _file_name(staging, 0)
                added = {name: self._stage_file(staging, name, iter(()))}
            complete = replaces or _rewrites(load)
            removed = tuple(head.files) if complete else ()
            if self._interrupted.is_set():
                raise CancelledError
            states = (commit.final_state(sum(added.values())), *others)
            log.commit(
                head,
                Record(staging.name, states, added | rewritten, removed, complete, commit.rejected),
            )
            log.finish()
            if commit.erases_traces:
                log.erase_traces(head, commit.state.cursor)
        return Published(sum(added.values()))

    def _staged_path(self, staging: Staging, name: str) -> Path:
        return self._log(staging.load.target).staging(staging.name) / (name + STAGED_SUFFIX)

    def _batches(self, path: Path) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(path) as file:
            for group in range(file.num_row_groups):
                if self._interrupted.is_set():
                    raise CancelledError
                yield from file.iter_batches(row_groups=[group])

    def _rewrite(self, staging: Staging, files: list[Path], staged: list[str]) -> dict[str, int]:
        """Readers take a folder's columns from one file, so all files must agree."""
        names = [f"part-{staging.name}-earlier-{at:05d}.parquet" for at in range(len(files))]
        rewritten = {}
        for name, file in zip(names, files, strict=True):
            try:
                kept = (
                    batch.select([n for n in batch.schema.names if n not in staging.load.cleared])
                    for batch in self._batches(file)
                )
                rewritten[name] = self._stage_file(staging, name, kept)
            except pa.ArrowException as error:
                raise DataError(f"{file} does not fit the table's new types: {error}") from error
        if staging.load.fill and staged:
            paths = [self._staged_path(staging, name) for name in names]
            with self._comparing(staging, staged, paths) as comparison:
                for name, path, values in zip(names, paths, comparison.new_values(), strict=True):
                    self._stage_file(staging, name, with_columns(self._batches(path), values))
        return rewritten

    def _without_known_rows(
        self, staging: Staging, staged: list[str], earlier: list[Path]
    ) -> dict[str, int]:
        remaining = {}
        with self._comparing(staging, staged, earlier) as comparison:
            for name, marks in zip(staged, comparison.marks_of_new_rows(), strict=True):
                batches = with_columns(self._batches(self._staged_path(staging, name)), marks)
                new = (batch.filter(batch.column(IS_NEW)) for batch in batches)
                remaining[name] = self._stage_file(staging, name, new)
        return {name: rows for name, rows in remaining.items() if rows}

    def _comparing(
        self, staging: Staging, staged: list[str], earlier: list[Path]
    ) -> AbstractContextManager[Comparison]:
        paths = [self._staged_path(staging, name) for name in staged]
        return comparing(staging.load, paths, earlier)

    def discard(self, staging: Staging) -> None:
        # What cannot be removed now goes when the next run takes the lock.
        with suppress(OSError):
            self._log(staging.load.target).clear_staging(staging.name)


def _other_states(
    head: Head, state: State, expected_version: str | None, superseded: Sequence[StateKey]
) -> tuple[State, ...]:
    if Existing(None, head.states).version_of(state.key) != expected_version:
        raise ConflictError("another run published this table first")
    ended = {key.id for key in (state.key, *superseded)}
    return tuple(other for other in head.states if other.key.id not in ended)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _file_name(staging: Staging, chunk: int) -> str:
    return f"part-{staging.name}-{chunk:05d}.parquet"


def _rewrites(load: Load) -> bool:
    changed = any(column.change != "keep" for column in load.columns)
    return load.mode == "append" and not load.is_new and bool(changed or load.fill or load.cleared)


def _schema(load: Load) -> pa.Schema:
    earlier = load.existing.columns if load.existing and load.mode == "append" else ()
    columns = {column.name: column for column in earlier}
    for column in load.columns:
        columns[column.target.name] = replace(column.target, comment=column.source.comment)
    comment = load.comments.get("", load.existing.comment if load.existing else None)
    return to_schema(list(columns.values()), comment)
