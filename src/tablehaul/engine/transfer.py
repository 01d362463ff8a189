"""Moving a snapshot's chunks into staging, several at a time."""

import queue
import threading
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from typing import TypeVar

import pyarrow as pa

from tablehaul.connectors.messages import Chunk, RawBlock, Receipt, Staging
from tablehaul.connectors.protocols import Destination, Reader, Snapshot
from tablehaul.engine.shaping import Shaper
from tablehaul.errors import CancelledError, ConnectorError, DataError

T = TypeVar("T")

_BATCHES_AHEAD = 2
_LATE_READER_SECONDS = 1


class Transfer:
    def __init__(
        self,
        snapshot: Snapshot,
        destination: Destination,
        staging: Staging,
        cancel: threading.Event,
        on_rows: Callable[[int], None],
    ) -> None:
        self._snapshot = snapshot
        self._destination = destination
        self._staging = staging
        self._columns = staging.load.columns
        self._shaper = Shaper(self._columns, destination.types.limits, snapshot.table.key)
        self._cancel = cancel
        self._on_rows = on_rows
        self._changed = threading.Condition()
        self._waiting: deque[Chunk] = deque()
        self._chunk_count = 0
        self._under_way = 0
        self._receipts: list[Receipt] = []
        self._errors: list[Exception] = []
        self.counts: Counter[str] = Counter()

    def run(self, chunks: list[Chunk]) -> tuple[Receipt, ...]:
        self._waiting.extend(chunks)
        self._chunk_count = len(chunks)
        helpers = [
            threading.Thread(target=self._help, args=(index,), daemon=True)
            for index in range(1, min(self._snapshot.readers, len(chunks)))
        ]
        for helper in helpers:
            helper.start()
        with self._snapshot.reader(0) as reader:
            self._drain(reader)
        with self._changed:
            self._changed.wait_for(lambda: not self._under_way)
        for helper in helpers:
            # Behind a full connection pool, a helper gets in only once this snapshot has ended.
            helper.join(_LATE_READER_SECONDS)
        if self._errors:
            raise self._errors[0]
        return tuple(sorted(self._receipts, key=lambda receipt: receipt.chunk))

    def _help(self, index: int) -> None:
        # A helper that cannot connect leaves its share to the others; other errors are recorded.
        with suppress(ConnectorError, CancelledError, _Abandoned), ExitStack() as stack:
            self._drain(stack.enter_context(self._snapshot.reader(index)))
            if self._errors:
                raise _Abandoned  # the reader may be in the middle of a chunk

    def _drain(self, reader: Reader) -> None:
        while True:
            with self._changed:
                if self._errors or not self._waiting:
                    return
                chunk = self._waiting.popleft()
                self._under_way += 1
            try:
                self._receipts.append(self._move(reader, chunk))
            except Exception as error:
                self._errors.append(error)
            with self._changed:
                self._under_way -= 1
                self._changed.notify_all()

    def _move(self, reader: Reader, chunk: Chunk) -> Receipt:
        read = 0

        def tally(rows: int) -> None:
            nonlocal read
            if self._cancel.is_set() or self._errors:
                raise CancelledError
            read += rows
            self._on_rows(rows)

        def blocks() -> Generator[RawBlock, None, None]:
            for block in reader.read_raw(self._columns, chunk):
                tally(block.rows)
                yield block

        def batches() -> Generator[pa.RecordBatch, None, None]:
            part = f" of part {chunk.index + 1} of {self._chunk_count}" * (self._chunk_count > 1)
            for batch in reader.read(self._columns, chunk):
                shaped = self._shaper.shape(batch, "row {}" + part, read)
                with self._changed:
                    self.counts += Counter(batch.counts)
                tally(shaped.num_rows)
                yield shaped

        if self._staging.load.raw:
            with closing(blocks()) as raw:
                receipt = self._destination.write_raw(self._staging, chunk.index, raw)
        else:
            with closing(_read_ahead(batches())) as shaped:
                receipt = self._destination.write(self._staging, chunk.index, shaped)
        if receipt.rows != read:
            raise DataError(f"{read:,} rows were read but {receipt.rows:,} staged")
        return receipt


class _Abandoned(Exception):
    """Closes a reader's connection instead of returning it to its pool."""


def _read_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """Run the iterator in a thread of its own, so the source works while the destination does."""
    ready: queue.Queue[tuple[T] | Exception | None] = queue.Queue(_BATCHES_AHEAD)
    unwanted = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                ready.put((item,))
                if unwanted.is_set():
                    break
            ready.put(None)
        except Exception as error:
            ready.put(error)

    threading.Thread(target=produce, daemon=True).start()
    entry = None
    try:
        while isinstance(entry := ready.get(), tuple):
            yield entry[0]
        if entry is not None:
            raise entry
    finally:
        # The reader's connection may be closed only once the thread has left it.
        unwanted.set()
        while isinstance(entry, tuple):
            entry = ready.get()
