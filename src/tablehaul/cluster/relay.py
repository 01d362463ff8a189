"""Rows that wait in Arrow files: for a destination that only the driver can write to, or a plan.

What is not Arrow is pickled, and sealed with a key of the run's. It may hold columns that are yet
to be masked, and nothing that someone else put into the folder may be unpickled.
"""

import pickle
import secrets
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from itertools import chain
from typing import Any

import pyarrow as pa
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tablehaul.connectors.messages import DataFile, RawBlock, Receipt, Selection
from tablehaul.connectors.records.parts import Part
from tablehaul.errors import TablehaulError, TransientError, file_errors
from tablehaul.formats.base import Input
from tablehaul.formats.naming import ColumnNames
from tablehaul.storage.base import Storage, within

_FILE_BYTES = 256 << 20
_NONCE_BYTES = 12


def new_key() -> bytes:
    return AESGCM.generate_key(256)


class Relay:
    def __init__(self, storage: Storage, folder: str, key: bytes) -> None:
        self._storage, self._folder, self._cipher = storage, folder, AESGCM(key)

    def write(self, chunk: int, batches: Iterator[pa.RecordBatch]) -> Receipt:
        files = []
        for first in batches:
            draft, rows = self._storage.draft(self._folder), 0
            try:
                with file_errors(draft), pa.OSFile(str(draft), "wb") as sink:
                    options = pa.ipc.IpcWriteOptions(compression="lz4")
                    with pa.ipc.new_stream(sink, first.schema, options=options) as writer:
                        for batch in chain([first], batches):
                            writer.write_batch(batch)
                            rows += batch.num_rows
                            if sink.tell() > _FILE_BYTES:
                                break
                files.append(DataFile(f"{chunk:05d}-{secrets.token_hex(6)}.arrows", rows))
                self._storage.put(draft, within(self._folder, files[-1].name))
            finally:
                draft.unlink(missing_ok=True)
        return Receipt(chunk, sum(file.rows for file in files), tuple(files))

    def take(self, receipt: Receipt, *, keep: bool = False) -> Iterator[pa.RecordBatch]:
        for path in (within(self._folder, file.name) for file in receipt.files):
            if (entry := self._storage.entry(path)) is None:
                raise TransientError(f"{self._storage.address(path)} has gone.")
            with self._storage.open(entry) as stream:
                yield from pa.ipc.open_stream(stream)
            if not keep:
                self._storage.remove([path])

    def write_raw(self, chunk: int, blocks: Iterator[RawBlock]) -> Receipt:
        counts: list[int] = []

        def counted() -> Iterator[RawBlock]:
            for block in blocks:
                counts.append(block.rows)
                yield block

        return replace(self.write(chunk, map(self._sealed, counted())), rows=sum(counts))

    def take_raw(self, receipt: Receipt) -> Iterator[RawBlock]:
        return map(self._unsealed, self.take(receipt))

    def write_parts(self, parts: Iterable[Part]) -> Receipt:
        items = ((part.records(), part.input.name, part.input.notes) for part in parts)
        return self.write(0, map(self._sealed, items))

    def take_parts(
        self, receipt: Receipt, selection: Selection, names: ColumnNames
    ) -> Generator[Part, None, None]:
        assert selection.records is not None
        settings = selection.records.settings
        for records, name, notes in map(self._unsealed, self.take(receipt, keep=True)):
            yield Part(records, Input(name, BytesIO(), settings, names, notes=notes))

    def _sealed(self, item: object) -> pa.RecordBatch:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        sealed = nonce + self._cipher.encrypt(nonce, pickle.dumps(item), None)
        return pa.record_batch({"sealed": pa.array([sealed], pa.large_binary())})

    def _unsealed(self, batch: pa.RecordBatch) -> Any:
        sealed = memoryview(batch[0][0].as_buffer()).cast("B")
        try:
            content = self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except InvalidTag:
            raise TransientError(f"{self._storage.address(self._folder)} was changed.") from None
        return pickle.loads(content)

    def clear(self) -> None:
        with suppress(TablehaulError):
            self._storage.remove_folder(self._folder)
