"""Writing one Parquet file."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

_ROW_GROUP_BYTES = 16 << 20
_SAMPLE_ROWS = 16_384


def write_file(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> int:
    """Returns the number of rows that the finished file says it has.

    Batches are matched to the schema by name; a column that they lack is NULL.
    """
    groups = _row_groups((_conform(batch, schema) for batch in batches), schema)
    group = next(groups)
    with (
        pa.OSFile(str(path), "wb") as file,
        pq.ParquetWriter(
            file,
            schema,
            compression="snappy",
            use_dictionary=_columns_with_few_values(group),
            store_decimal_as_integer=True,
        ) as writer,
    ):
        while group is not None:
            if group.num_rows:
                writer.write_table(group, row_group_size=group.num_rows)
                _start_writing_out(file.fileno())
            del group  # before the next one is gathered
            group = next(groups, None)
    sync(path)
    return int(pq.read_metadata(path).num_rows)


def _start_writing_out(descriptor: int) -> None:
    """So that the disk works meanwhile, and the final sync has little to wait for."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    if batch.schema == schema:
        return batch
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    arrays = [
        columns[f.name].cast(f.type) if f.name in columns else pa.nulls(batch.num_rows, f.type)
        for f in schema
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _row_groups(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """At least one, which may be empty."""
    waiting: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        waiting.append(batch)
        size += batch.nbytes
        if size >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(waiting, schema)
            waiting, size = [], 0
    yield pa.Table.from_batches(waiting, schema)


def _columns_with_few_values(table: pa.Table) -> list[str]:
    """Trying a dictionary on the others costs a third of the writer's time, and saves nothing."""
    sample = table.slice(0, _SAMPLE_ROWS)
    return [
        name
        for name, column in zip(sample.column_names, sample.columns, strict=True)
        if not (column.type.num_fields or isinstance(column.type, pa.BaseExtensionType))
        and len(pc.unique(column)) * 4 <= len(column)
    ]
