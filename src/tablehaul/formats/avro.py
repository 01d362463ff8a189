"""Avro container files."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import fastavro
import pyarrow as pa
from fastavro.write import Writer as BlockWriter

from tablehaul.config.files import WriteSettings
from tablehaul.errors import DataError
from tablehaul.formats.base import Cells, Format, Input, Piece, Writer
from tablehaul.formats.batches import cells_of, of_batch
from tablehaul.formats.types import FileTypes, TextTypes
from tablehaul.schema.names import NameRules
from tablehaul.schema.types import INSTANT, LOCAL_TIME, ValueType, decimal, list_of
from tablehaul.schema.values import BATCH_BYTES, BATCH_CELLS

_PRIMITIVES = {
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "string": pa.string(),
    "fixed": pa.binary(),
    "enum": pa.string(),
}
_LOGICAL = {
    "date": pa.date32(),
    "time-micros": pa.time64("us"),
    "timestamp-micros": INSTANT,
    "local-timestamp-micros": LOCAL_TIME,
    "timestamp-nanos": pa.timestamp("ns", "UTC"),
    "local-timestamp-nanos": pa.timestamp("ns"),
    "time-millis": pa.time64("us"),
    "timestamp-millis": INSTANT,
    "local-timestamp-millis": LOCAL_TIME,
}
_WIDER = {
    pa.int8(): pa.int32(),
    pa.int16(): pa.int32(),
    pa.uint8(): pa.int32(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
}
_CODECS = {
    None: "deflate",
    "gzip": "deflate",
    "bzip2": "bzip2",
    "zstd": "zstandard",
    "none": "null",
}


class AvroTypes(FileTypes):
    limits = TextTypes.limits
    column_names = NameRules(forbidden=r"[^A-Za-z0-9_]", reserved=r"(?s)\d.*")

    def holds(self, arrow: pa.DataType) -> bool:
        if pa.types.is_list(arrow):
            return self.holds(arrow.value_type)
        return pa.types.is_decimal(arrow) or arrow in (*_PRIMITIVES.values(), *_LOGICAL.values())

    def fit(self, value: ValueType) -> ValueType:
        if pa.types.is_list(value.arrow) and value.item.arrow in _WIDER:
            value = list_of(ValueType(_WIDER[value.item.arrow]))
        return super().fit(replace(value, arrow=_WIDER.get(value.arrow, value.arrow), kind=None))


class Avro(Format):
    extension = "avro"
    types = AvroTypes()
    own_compressions = frozenset({"gzip", "bzip2", "zstd", "none"})

    def read(self, file: Input) -> Iterator[Piece]:
        try:
            yield from _read(file)
        except (
            ValueError,
            EOFError,
            IndexError,
            KeyError,
            OverflowError,
            zlib.error,
            RecursionError,
            MemoryError,
        ) as error:
            raise DataError(
                f"it cannot be read as Avro: {error or type(error).__name__}"
            ) from error

    def writer(self, sink: pa.NativeFile, schema: pa.Schema, settings: WriteSettings) -> Writer:
        return _AvroWriter(sink, schema, settings)


def _read(file: Input) -> Iterator[Piece]:
    reader = fastavro.reader(file.stream)
    schema: Any = reader.writer_schema
    is_record = isinstance(schema, dict) and schema["type"] == "record"
    fields = schema["fields"] if is_record else [{"name": "value", "type": schema}]
    flattens = file.settings.nested == "flatten"
    types = {field["name"]: _arrow_type(field["type"], flattens) for field in fields}
    rows: list[Any] = []
    size = before = 0

    def records() -> Piece:
        values = {name: [row[name] for row in rows] for name in types}
        arrays = {
            name: pa.array(_plain(values[name], arrow), arrow) if arrow else pa.nulls(len(rows))
            for name, arrow in types.items()
        }
        found = of_batch(file, pa.record_batch(arrays), before)
        loose = [name for name, arrow in types.items() if arrow is None]
        others: dict[str, Cells] = {
            key: cells_of(values[name])
            for name, key in zip(loose, file.names.of_keys(loose), strict=True)
        }
        return replace(found, columns={**found.columns, **others})

    for row in reader:
        rows.append(row if is_record else {"value": row})
        size += sum(len(value) for value in rows[-1].values() if isinstance(value, str | bytes))
        if size >= BATCH_BYTES or len(rows) * len(types) >= BATCH_CELLS:
            yield records()
            rows, size, before = [], 0, before + len(rows)
    yield records()


def _plain(values: list[Any], arrow: pa.DataType) -> list[Any]:
    return [value and value.bytes for value in values] if isinstance(arrow, pa.UuidType) else values


def _arrow_type(schema: Any, flattens: bool) -> pa.DataType | None:
    """None for what is kept as JSON, or goes by its values."""
    if isinstance(schema, list):
        branches = [branch for branch in schema if branch != "null"]
        return _arrow_type(branches[0], flattens) if len(branches) == 1 else None
    if isinstance(schema, str):
        return _PRIMITIVES.get(schema)
    logical = schema.get("logicalType")
    if logical == "decimal":
        sized = decimal(schema["precision"], schema.get("scale", 0))
        return None if sized.is_text else sized.arrow
    if logical == "uuid" and schema["type"] == "string":
        return pa.uuid()
    if schema["type"] == "array":
        item = _arrow_type(schema["items"], False)
        return pa.list_(item) if item and item != pa.uuid() else None
    if schema["type"] == "record" and flattens:
        parts = {field["name"]: _arrow_type(field["type"], True) for field in schema["fields"]}
        return (
            pa.struct(parts) if all(part and part != pa.uuid() for part in parts.values()) else None
        )
    return _LOGICAL.get(logical) or _arrow_type(schema["type"], flattens)


def _avro_type(arrow: pa.DataType) -> list[Any]:
    own: Any
    if pa.types.is_list(arrow):
        own = {"type": "array", "items": _avro_type(arrow.value_type)}
    elif pa.types.is_decimal(arrow):
        own = {
            "type": "bytes",
            "logicalType": "decimal",
            "precision": arrow.precision,
            "scale": arrow.scale,
        }
    elif logical := next((name for name, its in _LOGICAL.items() if its == arrow), None):
        own = {"type": "int" if logical == "date" else "long", "logicalType": logical}
    else:
        own = next(name for name, its in _PRIMITIVES.items() if its == arrow)
    return ["null", own]


def _as_ticks(arrow: pa.DataType) -> pa.DataType:
    """The library's own conversion of times goes through floats and the local zone."""
    if pa.types.is_list(arrow):
        return pa.list_(_as_ticks(arrow.value_type))
    if arrow in _LOGICAL.values():
        return pa.int32() if arrow == pa.date32() else pa.int64()
    return arrow


class _AvroWriter(Writer):
    def __init__(self, sink: pa.NativeFile, schema: pa.Schema, settings: WriteSettings) -> None:
        fields = [{"name": f.name, "type": _avro_type(f.type), "default": None} for f in schema]
        record = {"type": "record", "name": "row", "fields": fields}
        self._ticks = pa.schema([(field.name, _as_ticks(field.type)) for field in schema])
        self._writer = BlockWriter(
            sink, record, _CODECS[settings.compression], sync_interval=1 << 20
        )

    def write(self, batch: pa.RecordBatch) -> None:
        for row in batch.cast(self._ticks).to_pylist():
            self._writer.write(row)

    def close(self) -> None:
        self._writer.flush()
