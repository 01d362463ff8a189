"""A table's files, read back to be compared with their source."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.connectors.folder.output import Output
from tablehaul.connectors.messages import FILE_COLUMN, Chunk, Window
from tablehaul.connectors.protocols import Reader, Snapshot
from tablehaul.errors import TransientError
from tablehaul.formats.types import from_schema
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import TableName
from tablehaul.schema.values import Batch
from tablehaul.spelling.arrays import some
from tablehaul.storage.base import Storage, within


class FilesSnapshot(Snapshot, Reader):
    def __init__(
        self,
        place: str,
        schema: pa.Schema,
        read: Callable[[Sequence[str]], Iterator[pa.RecordBatch]],
        window: Window | None,
    ) -> None:
        """`read` gives all the rows, with at least the named columns."""
        self._place, self._read, self._window = place, read, window
        self.table = from_schema(TableName(place), schema)

    def explain(self, columns: Sequence[ColumnPlan]) -> str:
        return self._place

    @contextmanager
    def reader(self, index: int) -> Iterator[Reader]:
        yield self

    def read(self, columns: Sequence[ColumnPlan], chunk: Chunk) -> Iterator[Batch]:
        names = [column.source.name for column in columns]
        return (Batch(list(map(batch.column, names))) for batch in self._batches(names))

    def count(self) -> int:
        return sum(batch.num_rows for batch in self._batches(self.table.names[:1]))

    def _batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        if (window := self._window) is None:
            return self._read(names)
        return (_within(batch, window) for batch in self._read([*names, window.cursor.column]))


def has_label(batches: Iterable[pa.RecordBatch], label: str) -> bool:
    return any(
        FILE_COLUMN in batch.schema.names and some(pc.equal(batch.column(FILE_COLUMN), label))
        for batch in batches
    )


def stored_rows(
    storage: Storage, folder: str, files: Sequence[str], output: Output, schema: pa.Schema
) -> Callable[[Sequence[str]], Iterator[pa.RecordBatch]]:
    def read(names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for file in files:
            if (entry := storage.entry(within(folder, file))) is None:
                raise TransientError(f"{file} has gone.")
            with storage.open(entry) as stream:
                yield from output.read_back(file, stream, schema)

    return read


def _within(batch: pa.RecordBatch, window: Window) -> pa.RecordBatch:
    for test, bound in ((pc.greater_equal, window.low), (pc.less, window.high)):
        if bound is not None:
            values = batch.column(window.cursor.column)
            if window.cursor.kind == "number":
                limit = pa.scalar(Decimal(bound))
            else:
                text = pa.scalar(
                    bound if getattr(values.type, "tz", None) else bound.removesuffix("+00:00")
                )
                limit = text.cast(values.type)
            batch = batch.filter(test(values, limit))
    return batch
