"""Records from Arrow batches, and from Python's own values."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any
from uuid import UUID

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.errors import DataError
from tablehaul.formats.base import MOST_LEVELS, Cells, Input, Kind, Malformed, Records
from tablehaul.formats.naming import refuse_width
from tablehaul.formats.types import of_arrow
from tablehaul.schema.types import BINARY, ValueType
from tablehaul.schema.values import BATCH_BYTES, BATCH_CELLS
from tablehaul.spelling.arrays import only, some
from tablehaul.spelling.printing import as_json, as_text, duration_text, quoted


class Number(str):
    """A number as it was written."""


class Written(str):
    """Text from a format that has no types."""


def of_batch(file: Input, batch: pa.RecordBatch, before: int) -> Records:
    while file.settings.nested == "flatten" and any(
        pa.types.is_struct(f.type) for f in batch.schema
    ):
        batch = _flat(batch)
    names = file.names.of_keys(batch.schema.names)
    if len(set(names)) < len(names):
        names = file.names.of_header(names)[0]
    columns = dict(zip(names, map(_typed, batch.columns), strict=True))
    return Records(columns, pa.arange(before + 1, before + batch.num_rows + 1), "row")


def _flat(batch: pa.RecordBatch) -> pa.RecordBatch:
    names: list[str] = []
    arrays: list[pa.Array] = []
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        is_struct = pa.types.is_struct(array.type)
        names += [f"{name}_{part}" for part in array.type.names] if is_struct else [name]
        arrays += array.flatten() if is_struct else [array]
    return pa.record_batch(arrays, names)


def _typed(array: pa.Array) -> Cells:
    # Within lists and structs, what has no values is carried as text and may yet take any type.
    type, carried = of_arrow(array.type, for_null=ValueType(pa.null())), of_arrow(array.type)
    if pa.types.is_null(type.arrow):
        return Cells(pa.nulls(len(array), pa.string()), frozenset())
    if isinstance(array.type, pa.UuidType):
        array = pa.array([value and str(value) for value in array.to_pylist()], pa.string())
    elif pa.types.is_decimal(array.type) and type.is_text:
        array = as_text(array)
    try:
        array = array.cast(carried.arrow)
        array.validate(full=True)
    except pa.ArrowException as error:
        raise DataError(f"a column of {array.type} cannot be read exactly: {error}") from error
    return Cells(array, frozenset(), type)


def of_objects(
    file: Input, objects: Iterable[tuple[int, Any, int] | Malformed], unit: str
) -> Iterator[Records]:
    """Each comes with its place in the file, and its size in bytes if that is known."""
    rows: list[Mapping[Any, Any]] = []
    numbers: list[int] = []
    malformed: list[Malformed] = []
    keys: dict[Any, Any] = {}
    places = {name: steps_of(place) for name, place in file.settings.fields.items()}
    size = 0
    for item in chain(objects, [None]):
        if isinstance(item, Malformed):
            malformed.append(item)
            size += len(item.text) + 1000
        elif item is not None:
            number, row, row_size = item
            row = {name: _at(row, steps) for name, steps in places.items()} or row
            row = row if isinstance(row, Mapping) else {"value": row}
            rows.append(_flattened(row, "", {}, 0) if file.settings.nested == "flatten" else row)
            numbers.append(number)
            keys.update(rows[-1])
            refuse_width(len(keys))
            size += row_size or sum(len(v) for v in row.values() if isinstance(v, str | bytes))
        if item is None or size >= BATCH_BYTES or len(rows) * max(len(keys), 4) >= BATCH_CELLS:
            names = file.names.of_keys([str(key) for key in keys])
            columns = {
                name: _nulled(cells_of([row.get(key) for row in rows]), file)
                for name, key in zip(names, keys, strict=True)
            }
            yield Records(columns, pa.array(numbers, pa.int64()), unit, malformed, are_keyed=True)
            rows, numbers, malformed, keys, size = [], [], [], {}, 0


def steps_of(pointer: str) -> list[str]:
    """`/data/items`, or `data.items`."""
    if pointer.startswith("/"):
        return [
            step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:] if step
        ]
    return [step for step in pointer.removeprefix("$").split(".") if step]


def _at(value: Any, steps: list[str]) -> Any:
    for step in steps:
        if isinstance(value, list) and step.isdecimal():
            value = value[int(step)] if int(step) < len(value) else None
        else:
            value = value.get(step) if isinstance(value, Mapping) else None
    return value


def _nulled(cells: Cells, file: Input) -> Cells:
    if cells.type is not None or not file.settings.null_text:
        return cells
    values = only(
        cells.values, pc.invert(pc.is_in(cells.values, pa.array(file.settings.null_text)))
    )
    is_left = cells.is_string is None or some(pc.and_(cells.is_string, values.is_valid()))
    kinds = cells.kinds if is_left else cells.kinds - {"string"}
    return replace(
        cells, values=values, kinds=kinds if values.null_count < len(values) else frozenset()
    )


def json_text(cells: Cells) -> pa.Array:
    if cells.type is not None:
        return cells.values if cells.type.kind == "json" else as_json(cells.values)
    if cells.is_string is not None:
        return pc.if_else(cells.is_string, quoted(cells.values), cells.values)
    return quoted(cells.values) if cells.kinds & {"string", "written"} else cells.values


def _flattened(
    row: Mapping[Any, Any], prefix: str, flat: dict[str, Any], level: int
) -> dict[str, Any]:
    for key, value in row.items():
        name = prefix[:-1] if key == "#text" and prefix else f"{prefix}{key}"
        if isinstance(value, Mapping):
            _flattened(value, f"{name}_", flat, _deeper(level))
        elif name in flat:
            raise DataError(f"two values would both be flattened to {name!r}; use `nested: json`")
        else:
            flat[name] = value
    return flat


def cells_of(values: list[Any]) -> Cells:
    classes = set(map(type, values)) - {type(None)}
    if classes and classes <= {bytes, bytearray, memoryview}:
        return Cells(pa.array(values, pa.binary()), frozenset(), BINARY)
    kinds = frozenset(map(_kind, classes))
    is_string = None
    if len(kinds) > 1:
        is_string = pa.array([_kind(type(v)) in ("string", "written") for v in values])
    if not classes <= {str, Number, Written}:
        values = [value if value is None else text_of(value) for value in values]
    try:
        return Cells(pa.array(values, pa.string()), kinds, is_string=is_string)
    except UnicodeError:
        raise DataError("some text holds half of a surrogate pair, which is no character") from None


def _kind(of: type) -> Kind:
    kinds: dict[Kind, Any] = {
        "boolean": bool,
        "number": Number | int | Decimal,
        "float": float,
        "written": Written,
        "nested": (Mapping, list, tuple),
    }
    return next((kind for kind, classes in kinds.items() if issubclass(of, classes)), "string")


def text_of(value: Any) -> str:
    match value:
        case str():
            return str.__str__(value)
        case bool():
            return "true" if value else "false"
        case int() | float() | Decimal() | UUID() | date() | time():
            return str(value)
        case timedelta():
            return duration_text(value)
        case bytes() | bytearray() | memoryview():
            return f"\\x{value.hex()}"
        case Mapping() | list() | tuple():
            return _json(value, 0)
    raise DataError(f"a value of the class {type(value).__name__} has no exact form; make it text")


def _deeper(level: int) -> int:
    if level >= MOST_LEVELS:
        raise DataError(f"a value is nested over {MOST_LEVELS} levels deep")
    return level + 1


def _json(value: Any, level: int) -> str:
    """`json.dumps` would round decimals, or refuse them."""
    if value is None:
        return "null"
    if isinstance(value, Mapping):
        level = _deeper(level)
        return (
            "{"
            + ",".join(f"{_json(text_of(k), level)}:{_json(v, level)}" for k, v in value.items())
            + "}"
        )
    if isinstance(value, list | tuple):
        level = _deeper(level)
        return "[" + ",".join(_json(item, level) for item in value) + "]"
    text = text_of(value)
    is_bare = (
        isinstance(value, Number | int | float | Decimal) and text.lstrip("-")[0] not in "NnIi"
    )
    return text if is_bare else json.dumps(text, ensure_ascii=False)
