"""Parquet."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from tablehaul import compute as pc
from tablehaul.config.files import WriteSettings
from tablehaul.errors import DataError
from tablehaul.formats.base import Format, Input, Piece, Writer
from tablehaul.formats.batches import of_batch
from tablehaul.formats.hive import PARTITIONS
from tablehaul.formats.naming import refuse_width
from tablehaul.schema.values import BATCH_BYTES, BATCH_ROWS

_ROW_GROUP_BYTES = 16 << 20
_SAMPLE_ROWS = 16_384
_VALUES_AT_ONCE = 8192


class Parquet(Format):
    extension = "parquet"
    own_compressions = frozenset({"gzip", "zstd", "none"})

    def read(self, file: Input) -> Iterator[Piece]:
        with file.seekable() as stream:
            try:
                yield from _read(
                    file,
                    pq.ParquetFile(
                        stream,
                        buffer_size=1 << 16,
                        pre_buffer=False,
                        coerce_int96_timestamp_unit="us",
                    ),
                )
            except (pa.ArrowException, OSError) as error:
                raise DataError(f"it cannot be read as Parquet: {error}") from error

    def writer(self, sink: pa.NativeFile, schema: pa.Schema, settings: WriteSettings) -> Writer:
        return _ParquetWriter(sink, schema, settings)


def _read(file: Input, content: pq.ParquetFile) -> Iterator[Piece]:
    schema, before = content.schema_arrow, 0
    refuse_width(len(schema))
    if PARTITIONS in (schema.metadata or {}):
        file.partition_types.update(
            (f.name, f.type)
            for f in pa.ipc.read_schema(
                pa.py_buffer(bytes.fromhex(schema.metadata[PARTITIONS].decode()))
            )
        )
    if not content.metadata.num_rows:
        yield of_batch(file, pa.RecordBatch.from_pylist([], schema), 0)
    for batch in batches_of(content):
        yield of_batch(file, batch, before)
        before += batch.num_rows


def batches_of(
    content: pq.ParquetFile, columns: list[str] | None = None
) -> Iterator[pa.RecordBatch]:
    for at in range(content.num_row_groups):
        group = content.metadata.row_group(at)
        rows = group.num_rows * BATCH_BYTES // max(group.total_byte_size, 1)
        # Its stated size hides how large repeated values are.
        size = min(max(rows, 1), BATCH_ROWS // 4)
        yield from content.iter_batches(size, [at], columns, use_threads=False)


class _ParquetWriter(Writer):
    def __init__(self, sink: pa.NativeFile, schema: pa.Schema, settings: WriteSettings) -> None:
        self._sink, self._schema = sink, schema
        self._compression = (
            settings.compression if settings.compression in Parquet.own_compressions else "snappy"
        )
        self._group_bytes = min(_ROW_GROUP_BYTES, settings.file_size // 4)
        self._writer: pq.ParquetWriter | None = None
        self._waiting: list[pa.RecordBatch] = []
        self._size = 0

    def write(self, batch: pa.RecordBatch) -> None:
        self._waiting.append(batch)
        self._size += batch.nbytes
        if self._size >= self._group_bytes:
            self.flush()

    def flush(self) -> None:
        group = pa.Table.from_batches(self._waiting, self._schema)
        self._waiting, self._size = [], 0
        self._writer = self._writer or pq.ParquetWriter(
            self._sink,
            self._schema,
            compression=self._compression,
            use_dictionary=_columns_with_few_values(group),
            store_decimal_as_integer=True,
            write_batch_size=_VALUES_AT_ONCE,
        )
        if group.num_rows:
            self._writer.write_table(group, row_group_size=group.num_rows)

    def close(self) -> None:
        self.flush()
        assert self._writer is not None
        self._writer.close()


def _columns_with_few_values(table: pa.Table) -> list[str]:
    """Trying a dictionary on the others costs a third of the writer's time, and saves nothing."""
    sample = table.slice(0, _SAMPLE_ROWS)
    return [
        name
        for name, column in zip(sample.column_names, sample.columns, strict=True)
        if not (column.type.num_fields or isinstance(column.type, pa.BaseExtensionType))
        and len(pc.unique(column)) * 5 <= len(column)
    ]
