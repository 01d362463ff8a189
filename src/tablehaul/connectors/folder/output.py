"""How a table's files are written, and reading them back."""

from collections.abc import Iterator, Sequence
from typing import IO, Self

import pyarrow as pa

from tablehaul.config.files import Compression, ReadSettings, WriteSettings
from tablehaul.errors import DataError, UnsupportedError
from tablehaul.formats.base import Format, Input
from tablehaul.formats.batches import json_text
from tablehaul.formats.compression import compression_of, decompressing, split_suffix, suffix_of
from tablehaul.formats.hive import values_in
from tablehaul.formats.naming import ColumnNames
from tablehaul.formats.registry import format_named
from tablehaul.formats.types import of_arrow
from tablehaul.frozen import frozen
from tablehaul.spelling.printing import as_text
from tablehaul.spelling.reading import Spelling, can_be_read, misread, read_values


@frozen
class Output:
    format_name: str
    settings: WriteSettings
    partition_by: tuple[str, ...] = ()
    # Around the whole file.
    compression: Compression | None = None

    @classmethod
    def of(cls, format: str, settings: WriteSettings, partition_by: Sequence[str] = ()) -> Self:
        """`format` may name a compression too, as in csv.gz."""
        name, outer = split_suffix(format.lstrip("."))
        if name.lower() in ("xls", "ods", "xlsb", "xlsm", "xml", "zip"):
            raise UnsupportedError(f"{name} files can only be read")
        if outer is None and settings.compression not in format_named(name).own_compressions:
            outer = settings.compression
        return cls(format_named(name).extension, settings, tuple(partition_by), outer)

    @property
    def format(self) -> Format:
        return format_named(self.format_name)

    @property
    def suffix(self) -> str:
        return f".{self.format_name}{suffix_of(self.compression)}"

    @property
    def layout(self) -> str:
        """What all files of one table must agree on."""
        written = self.format.settings_to_read_back(self.settings)
        details = [
            f"{key}={written[key]!r}"
            for key in ("delimiter", "header", "null_text")
            if key in written
        ]
        return " ".join([self.format_name, *details, *(f"by {name}" for name in self.partition_by)])

    def conformed(self, batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        """Matched by name; a column that the batch lacks is NULL."""
        if batch.schema == schema:
            return batch
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        arrays = []
        for field in schema:
            array = (
                columns[field.name]
                if field.name in columns
                else pa.nulls(batch.num_rows, field.type)
            )
            if field.type == pa.string():
                array = as_text(array)
            elif pa.types.is_integer(array.type) and pa.types.is_decimal(field.type):
                # Else Arrow wants room for any integer, and not only for these.
                array = array.cast(pa.decimal128(20, 0))
            is_printed = (
                self.format.is_text and array.type == pa.string() and not can_be_read(field.type)
            )
            arrays.append(array if is_printed else array.cast(field.type))
        if self.format.is_text:
            return pa.record_batch(arrays, schema.names)
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    def read_back(
        self, name: str, stream: IO[bytes], schema: pa.Schema
    ) -> Iterator[pa.RecordBatch]:
        """With all of the schema's columns. A text format's nested values stay text."""
        own = [column for column in schema.names if column not in self.partition_by]
        stated = {"names": own, "max_record_size": 1 << 29, "max_expansion": 1 << 40}
        settings = ReadSettings.model_construct().model_copy(
            update=stated | self.format.settings_to_read_back(self.settings)
        )
        if compression := compression_of(stream.peek(16)):  # type: ignore[attr-defined]
            stream = decompressing(stream, compression, settings.max_expansion)
        in_path = values_in(name)
        for piece in self.format.read(Input(name, stream, settings, _Verbatim())):
            records = piece() if callable(piece) else piece
            for row in records.malformed:
                raise DataError(f"{name}, line {row.number:,}, has been changed: {row.reason}")
            count, arrays = len(records.numbers), []
            for field in schema:
                cells = records.columns.get(field.name)
                if cells is None:
                    array = pa.repeat(pa.scalar(in_path.get(field.name), pa.string()), count)
                else:
                    is_json = isinstance(field.type, pa.JsonType) and "written" not in cells.kinds
                    array = json_text(cells) if is_json and cells.type is None else cells.values
                arrays.append(_typed(array, field, name))
            yield pa.record_batch(arrays, schema.names)


def _typed(array: pa.Array, field: pa.Field, name: str) -> pa.Array:
    if array.type not in (field.type, pa.string()) and can_be_read(field.type):
        # In an adopted file, which another tool typed.
        array = array.cast(field.type) if pa.types.is_timestamp(field.type) else as_text(array)
    if array.type != pa.string() or field.type == pa.string() or not can_be_read(field.type):
        return array
    type = of_arrow(field.type)
    values = read_values(array, type, Spelling())
    if misread(array, values, type):
        raise DataError(f"{name} has been changed: column {field.name!r} is no longer {field.type}")
    return values


class _Verbatim(ColumnNames):
    def of_keys(self, keys: Sequence[str]) -> list[str]:
        return list(keys)
