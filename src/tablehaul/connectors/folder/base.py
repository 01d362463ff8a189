"""What the destinations that are files under one root share: plain folders, and lakes."""

import secrets
import threading
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial

import pyarrow as pa

from tablehaul.config.urls import Address
from tablehaul.connectors.folder.runs import FolderRunHistory
from tablehaul.connectors.folder.snapshot import has_label
from tablehaul.connectors.messages import FILE_COLUMN
from tablehaul.connectors.protocols import Context, Destination
from tablehaul.connectors.state import Existing, LoadedFile, State, StateKey
from tablehaul.connectors.waiting import wait_for_other_run
from tablehaul.errors import ConflictError
from tablehaul.schema.names import TableName
from tablehaul.schema.tables import Column
from tablehaul.schema.values import lie_within
from tablehaul.storage import open_storage
from tablehaul.storage.base import require_invitation


class StorageDestination(Destination):
    takes_workers = True
    _attempt = ""  # keeps the files of two attempts at a chunk apart

    def __init__(self, address: Address, context: Context) -> None:
        self._storage, self._root = open_storage(address)
        self._context = context
        self._interrupted = threading.Event()

    def interrupt(self) -> None:
        self._interrupted.set()

    def close(self) -> None:
        """Nothing stays open between calls."""

    def identity(self) -> frozenset[str]:
        return frozenset()

    def locate(self, name: TableName) -> TableName:
        return TableName(".".join(part for part in (name.database, name.schema, name.name) if part))

    def run_history(self, home: TableName) -> FolderRunHistory:
        return FolderRunHistory(self._storage, self._root)

    def has_rows_of(self, target: TableName, label: str) -> bool:
        return has_label(self._values(target, FILE_COLUMN), label)

    def is_within(self, target: TableName, column: Column, limit: int) -> bool:
        batches = self._values(target, column.name)
        return all(lie_within(batch.column(column.name), limit) for batch in batches)

    @abstractmethod
    def _values(self, target: TableName, column: str) -> Iterable[pa.RecordBatch]:
        """All of one column."""

    def _lock_file(self, path: str, target: TableName) -> AbstractContextManager[object]:
        wait = partial(
            wait_for_other_run, target, context=self._context, interrupted=self._interrupted
        )
        return self._storage.lock(path, wait)

    def _join_at(self, staging_folder: str) -> None:
        require_invitation(self._storage, staging_folder)
        self._attempt = f"-{secrets.token_hex(4)}"

    def _chunk_name(self, chunk: int) -> str:
        return f"{chunk:05d}{self._attempt}"


def with_files(
    loaded: Mapping[str, LoadedFile], files: Sequence[LoadedFile]
) -> dict[str, LoadedFile]:
    labels = {file.label for file in files if file.label}
    kept = {address: file for address, file in loaded.items() if file.label not in labels}
    return kept | {file.address: file for file in files}


def other_states(
    states: tuple[State, ...],
    state: State,
    expected_version: str | None,
    superseded: Sequence[StateKey],
) -> tuple[State, ...]:
    if Existing(None, states).version_of(state.key) != expected_version:
        raise ConflictError("another run published this table first")
    ended = {key.id for key in (state.key, *superseded)}
    return tuple(other for other in states if other.key.id not in ended)
