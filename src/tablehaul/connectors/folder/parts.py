"""Writing rows into files of a bounded size, in a folder for each partition."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.connectors.folder.output import Output
from tablehaul.connectors.messages import DataFile
from tablehaul.errors import DataError, file_errors
from tablehaul.formats.compression import compressing
from tablehaul.formats.hive import PARTITIONS, folder_for
from tablehaul.spelling.printing import as_json, as_text, json_objects

_MOST_OPEN_FILES = 32
_MOST_PARTITIONS = 100_000
_SORTED_BYTES = 64 << 20
_WRITE_OUT_BYTES = 8 << 20


class Draft:
    """One file while it is being written."""

    def __init__(self, path: Path, output: Output, schema: pa.Schema) -> None:
        self.path, self.rows, self._written_out = path, 0, 0
        self._file = pa.OSFile(str(path), "wb")
        self._sink = compressing(self._file, output.compression)
        self.writer = output.format.writer(self._sink, schema, output.settings)

    @property
    def size(self) -> int:
        return int(self._file.tell())

    def write(self, batch: pa.RecordBatch) -> None:
        self.writer.write(batch)
        self.rows += batch.num_rows
        if hasattr(os, "posix_fadvise") and self.size > self._written_out + _WRITE_OUT_BYTES:
            # So that the disk works meanwhile, and the final sync has little to wait for.
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._written_out = self.size

    def close(self) -> None:
        self.writer.close()
        self._sink.close()


class PartWriter:
    def __init__(
        self,
        output: Output,
        schema: pa.Schema,
        stem: str,
        cursor: str | None,
        new_path: Callable[[], Path],
        keep: Callable[[Path, str], object],
    ) -> None:
        """`keep` gets each finished file, with its name in the table's folder."""
        self._output, self._schema, self._stem, self._cursor = output, schema, stem, cursor
        self._new_path, self._keep = new_path, keep
        self._own = [name for name in schema.names if name not in output.partition_by]
        self._file_schema = pa.schema(map(schema.field, self._own), schema.metadata)
        if output.partition_by:
            in_folders = pa.schema(map(schema.field, output.partition_by)).serialize().hex()
            self._file_schema = self._file_schema.with_metadata(
                {**(schema.metadata or {}), PARTITIONS: in_folders}
            )
        self._open: dict[str, Draft] = {}
        # Of each open file, the highest cursor values of its batches; None if it has a NULL.
        self._highest: dict[str, list[pa.Scalar] | None] = {}
        self._folders: set[str] = set()
        self._files: list[DataFile] = []

    def write_all(
        self, batches: Iterable[pa.RecordBatch], *, at_least_one: bool = False
    ) -> list[DataFile]:
        conformed = (
            self._output.conformed(batch, self._schema) for batch in batches if batch.num_rows
        )
        try:
            with file_errors(self._stem):
                if self._output.partition_by:
                    for table in _gathered(conformed):
                        self._write_partitions(table)
                else:
                    for batch in conformed:
                        self._write("", batch)
                if at_least_one and not self._files and not self._open:
                    self._draft(
                        ""
                        if not self._output.partition_by
                        else folder_for(
                            self._output.partition_by, [None] * len(self._output.partition_by)
                        )
                    )
                for folder in list(self._open):
                    self._close(folder)
        finally:
            for draft in self._open.values():
                draft.path.unlink(missing_ok=True)
        return self._files

    def _write_partitions(self, table: pa.Table) -> None:
        names = self._output.partition_by
        values = [as_text(table[name].combine_chunks()) for name in names]
        groups = json_objects(list(names), list(map(as_json, values))).dictionary_encode().indices
        order = pc.sort_indices(groups)
        runs = pc.run_end_encode(groups.take(order)).run_ends.to_pylist()
        starts = [0, *runs[:-1]]
        firsts = zip(
            *(column.take(order.take(starts)).to_pylist() for column in values), strict=True
        )
        folders = [folder_for(names, first) for first in firsts]
        self._folders.update(folders)
        if len(self._folders) > _MOST_PARTITIONS:
            raise DataError(
                f"`partition_by` would make over {_MOST_PARTITIONS:,} folders; use a coarser column"
            )
        for folder in self._open.keys() - folders:
            self._close(folder)
        table = table.take(order)
        for folder, start, end in zip(folders, starts, runs, strict=True):
            for batch in table.slice(start, end - start).to_batches():
                self._write(folder, batch)
            if folder in self._open and len(self._open) >= _MOST_OPEN_FILES:
                self._close(folder)
            elif folder in self._open:
                self._open[folder].writer.flush()

    def _draft(self, folder: str) -> Draft:
        if folder not in self._open:
            self._open[folder] = Draft(self._new_path(), self._output, self._file_schema)
            self._highest[folder] = [] if self._cursor else None
        return self._open[folder]

    def _write(self, folder: str, batch: pa.RecordBatch) -> None:
        size, most_rows = self._output.settings.file_size, self._output.format.most_rows or 1 << 62
        step = max(1, batch.num_rows * size // (8 * max(batch.nbytes, 1)))
        while batch.num_rows:
            draft = self._draft(folder)
            some = batch.slice(0, min(step, most_rows - draft.rows))
            draft.write(some.select(self._own) if self._output.partition_by else some)
            if (highest := self._highest[folder]) is not None:
                cursor = some.column(self._cursor)
                self._highest[folder] = None if cursor.null_count else [*highest, pc.max(cursor)]
            if draft.size >= size or draft.rows == most_rows:
                self._close(folder)
            batch = batch.slice(some.num_rows)

    def _close(self, folder: str) -> None:
        draft, highest = self._open[folder], self._highest.pop(folder)
        draft.close()
        name = f"{folder}{self._stem}-{len(self._files):04d}{self._output.suffix}"
        self._keep(draft.path, name)
        del self._open[folder]
        top = as_text(pa.array([pc.max(pa.array(highest))]))[0].as_py() if highest else None
        self._files.append(DataFile(name, draft.rows, top and (str(self._cursor), top)))


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        waiting.append(batch)
        size += batch.nbytes
        if size >= _SORTED_BYTES:
            table, waiting, size = pa.Table.from_batches(waiting).combine_chunks(), [], 0
            yield table
    if waiting:
        yield pa.Table.from_batches(waiting).combine_chunks()
