"""Bringing both sides' values into one form, in which they are equal only if they are the same."""

import json
from dataclasses import replace
from datetime import timedelta
from decimal import Context, Decimal

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.connectors.messages import Load
from tablehaul.schema.fitting import ColumnPlan, TypeMap
from tablehaul.schema.types import INTERVAL, Kind, ValueType, same_native
from tablehaul.spelling.arrays import only, redone, some
from tablehaul.spelling.printing import as_text
from tablehaul.spelling.reading import Spelling, can_be_read, read_values

_EXACT = Context(prec=10_000)
_STORAGE_CLASSES = (pa.int64(), pa.float64(), pa.string(), pa.binary())


def with_exact_columns(load: Load) -> Load:
    return replace(load, columns=tuple(_exactly(column, load) for column in load.columns))


def _exactly(column: ColumnPlan, load: Load) -> ColumnPlan:
    """For a column that runs copy raw, and so fill with more than its type's plan would."""
    type = column.source.type
    item = type.arrow.value_type if pa.types.is_list(type.arrow) else type.arrow
    # NaN as a decimal, and times beyond Arrow's range, can be held only as text.
    if load.raw and (pa.types.is_decimal(item) or pa.types.is_temporal(item)):
        kind: Kind = "number" if pa.types.is_decimal(type.arrow) else "opaque"
        return replace(column, read=ValueType(pa.string(), kind, native=column.read.native))
    stored = {c.name: c for c in load.existing.columns} if load.existing else {}
    old = stored.get(column.target.name)
    is_loosely_typed = type.measured and type.arrow in _STORAGE_CLASSES and not column.shape
    if old and is_loosely_typed and same_native(old.type, type):
        return replace(column, read=type, target=replace(old, type=type), change="keep")
    return column


def as_staged(array: pa.Array, column: ColumnPlan) -> tuple[pa.Array, pa.Array | None]:
    """A destination's values in the type in which they were written; and which cannot have been."""
    staged = column.staged
    if array.type == staged:
        return array, None
    if array.type == pa.string() and not can_be_read(staged):
        return array, None  # a text format's own spelling, which is what is compared
    if array.type == INTERVAL and pa.types.is_duration(staged):
        spans = [
            v and not v.months and timedelta(v.days, 0, v.nanoseconds // 1000)
            for v in array.to_pylist()
        ]
        values = pa.array([span if isinstance(span, timedelta) else None for span in spans], staged)
    elif not can_be_read(staged):
        try:
            values = array.cast(staged)
        except pa.ArrowException:
            values = pa.nulls(len(array), staged)
    elif pa.types.is_binary(staged):
        values = (array if array.type == pa.string() else as_text(array)).cast(staged)
    else:
        values = read_values(_text(array), ValueType(staged, fraction=9), Spelling())
    foreign = pc.and_(values.is_null(), array.is_valid())
    return values, foreign if some(foreign) else None


def _text(array: pa.Array) -> pa.Array:
    """Text comes as bytes if some of it is not valid."""
    if not pa.types.is_binary(array.type):
        return as_text(array)
    decoded = (
        value if value is None else value.decode(errors="ignore") for value in array.to_pylist()
    )
    text = pa.array(decoded, pa.string())
    return only(text, pc.equal(text.cast(pa.binary()), array))


def comparable(array: pa.Array, column: ColumnPlan, types: TypeMap) -> pa.Array:
    target, arrow = column.target.type, column.staged
    array = types.as_kept(array, target)
    # A file's column takes the destination's type, but not its scale.
    is_from_text = column.source.is_written and target.kind == "number"
    if arrow == pa.string() and (is_from_text or not same_native(target, column.source.type)):
        return _by_meaning(array, target.kind)
    is_plain = (
        can_be_read(arrow) and not pa.types.is_floating(arrow) and not pa.types.is_time(arrow)
    )
    return array if is_plain else as_text(array)


def _by_meaning(text: pa.Array, kind: str | None) -> pa.Array:
    """Such a column may spell a value otherwise than it was given."""
    if kind == "uuid":
        return pc.ascii_lower(text)
    if kind == "padded":
        return pc.ascii_rtrim(text, " ")
    if kind == "number":
        return pc.replace_substring_regex(text, r"(\.\d*[1-9])0+$|\.0+$", r"\1")
    return redone(text, text.is_valid(), _document) if kind == "json" else text


def _document(text: str) -> str:
    def number(digits: str) -> list[str]:
        return ["\0", str(_EXACT.normalize(Decimal(digits)))]

    try:
        return json.dumps(json.loads(text, parse_float=number, parse_int=number), sort_keys=True)
    except (ValueError, ArithmeticError, RecursionError):
        return text
