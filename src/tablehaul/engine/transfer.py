"""Moving a snapshot's chunks into staging, several at a time."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import pyarrow as pa

from tablehaul.connectors.messages import Chunk, Load, Reach, Receipt, Rejected, Staging
from tablehaul.connectors.protocols import Snapshot
from tablehaul.connectors.state import KeyForms
from tablehaul.engine.events import RowsRead
from tablehaul.engine.moving import Mover, refuse_bad_row
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.engine.shaping import Shaper
from tablehaul.errors import BadValueError, CancelledError, ConnectorError

Move = Callable[[Chunk], Receipt]

_LATE_READER_SECONDS = 1


class Transfer:
    _shows_progress = _counts_progress = True

    def __init__(
        self,
        run: Run,
        route: Route,
        snapshot: Snapshot,
        staging: Staging,
    ) -> None:
        self._snapshot = snapshot
        self._destination = route.destination
        self._run = run
        self._job = route.job
        self._progress = run.progress[route.job.name]
        self._staging = staging
        self._lanes = snapshot.readers
        settings = route.job.settings
        self._most_bad_rows = None if settings.on_bad_row == "fail" else settings.max_bad_rows
        limits = route.destination.types.limits
        self._shaper = Shaper(
            staging.load,
            limits,
            snapshot.table.key,
            route.job.settings.mask_secret,
            self._on_bad_row,
        )
        self._changed = threading.Condition()
        self._waiting: deque[Chunk] = deque()
        self._chunk_count = 0
        self._under_way = 0
        self.receipts: list[Receipt] = []
        self.rejected: list[Rejected] = []
        self._errors: list[Exception] = []
        self.counts: Counter[str] = Counter()
        self.remarks: dict[str, None] = {}  # of snapshots elsewhere, in their order

    def run(self, chunks: list[Chunk]) -> None:
        self._waiting.extend(chunks)
        self._chunk_count = len(chunks)
        helpers = [
            threading.Thread(target=self._help, args=(index,), daemon=True)
            for index in range(1, min(self._lanes, len(chunks)))
        ]
        for helper in helpers:
            helper.start()
        with self._lane(0) as move:
            self._drain(move)
        with self._changed:
            self._changed.wait_for(lambda: not self._under_way)
        for helper in helpers:
            # Behind a full connection pool, a helper gets in only once this snapshot has ended.
            helper.join(_LATE_READER_SECONDS)
        if self._errors:
            raise self._errors[0]

    @property
    def may_have_staged(self) -> bool:
        return bool(self.receipts)

    def highest(self) -> Reach | None:
        return self._snapshot.highest()

    def key_forms(self) -> KeyForms:
        return self._snapshot.key_forms()

    def _on_bad_row(self, error: BadValueError, describe: Callable[[], Rejected]) -> None:
        refuse_bad_row(error, len(self.rejected), self._most_bad_rows)
        self.rejected.append(describe())

    def _help(self, index: int) -> None:
        # A helper that cannot connect leaves its share to the others; other errors are recorded.
        with suppress(ConnectorError, CancelledError, _Abandoned), ExitStack() as stack:
            self._drain(stack.enter_context(self._lane(index)))
            if self._errors:
                raise _Abandoned  # the reader may be in the middle of a chunk

    def _drain(self, move: Move) -> None:
        while True:
            with self._changed:
                if self._errors or not self._waiting:
                    return
                chunk = self._waiting.popleft()
                self._under_way += 1
            try:
                self.receipts.append(move(chunk))
            except Exception as error:
                self._errors.append(error)
            with self._changed:
                self._under_way -= 1
                self._changed.notify_all()

    def _write(self, chunk: int, batches: Iterator[pa.RecordBatch]) -> Receipt:
        return self._destination.write(self._staging, chunk, batches)

    def _note_rows(self, rows: int, size: int) -> None:
        if self._counts_progress:
            with self._changed:
                self._progress.rows_read += rows
                self._progress.bytes_read += size
        if self._shows_progress:
            self._run.emit(RowsRead(self._job.name, rows))

    def _note_counts(self, counts: Mapping[str, int]) -> None:
        with self._changed:
            self.counts += Counter(counts)

    def _is_wanted(self) -> bool:
        return not (self._run.cancel.is_set() or self._errors)

    @contextmanager
    def _lane(self, index: int) -> Iterator[Move]:
        def on_rows(rows: int, size: int) -> None:
            if not self._is_wanted():
                raise CancelledError
            self._note_rows(rows, size)

        mover = Mover(
            self._staging.load,
            self._shaper,
            self._chunk_count,
            self._write,
            partial(self._destination.write_raw, self._staging),
            on_rows,
            self._note_counts,
            self._job.size,
        )
        with self._snapshot.reader(index) as reader:
            yield partial(mover.move, reader)


class _Abandoned(Exception):
    """Closes a reader's connection instead of returning it to its pool."""


class Scan(Transfer):
    """Shapes the rows as a load would, but hands them to a function, and only counts bad ones."""

    _counts_progress = False

    def __init__(
        self,
        run: Run,
        route: Route,
        snapshot: Snapshot,
        load: Load,
        take: Callable[[dict[str, pa.Array]], None],
        *,
        shows_progress: bool,
    ) -> None:
        super().__init__(run, route, snapshot, Staging(load, ""))
        self._take, self._shows_progress = take, shows_progress
        self.bad_rows = 0

    def _on_bad_row(self, error: BadValueError, describe: Callable[[], Rejected]) -> None:
        if self._job.settings.on_bad_row == "fail":
            raise error
        with self._changed:
            self.bad_rows += 1

    def _write(self, chunk: int, batches: Iterator[pa.RecordBatch]) -> Receipt:
        rows = 0
        for batch in batches:
            self._take(dict(zip(batch.schema.names, batch.columns, strict=True)))
            rows += batch.num_rows
        return Receipt(chunk, rows)
