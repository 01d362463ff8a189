"""Values as exact text, and as JSON."""

import json
from datetime import timedelta
from decimal import Decimal

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.spelling.arrays import joined, offsets_of, only, redone
from tablehaul.spelling.reading import is_number


def as_text(array: pa.Array) -> pa.Array:
    arrow = array.type
    if isinstance(arrow, pa.BaseExtensionType):
        return as_text(array.storage)
    if pa.types.is_nested(arrow):
        return as_json(array)
    if pa.types.is_binary(arrow):
        return pa.array(
            [None if v is None else f"\\x{v.hex()}" for v in array.to_pylist()], pa.string()
        )
    if pa.types.is_interval(arrow):
        spelled = (
            v and f"{v.months} months {v.days} days {Decimal(v.nanoseconds) / 10**9:f} seconds"
            for v in array.to_pylist()
        )
        return pa.array(spelled, pa.string())
    if pa.types.is_duration(arrow):
        return pa.array(
            [v if v is None else duration_text(v) for v in array.to_pylist()], pa.string()
        )
    if pa.types.is_timestamp(arrow) and arrow.tz:
        return joined(as_text(array.cast(pa.timestamp(arrow.unit))), "+00:00")
    text = array.cast(pa.string())
    if pa.types.is_timestamp(arrow) or pa.types.is_time(arrow):
        return pc.replace_substring(text, "." + "0" * (9 if arrow.unit == "ns" else 6), "")
    if pa.types.is_decimal(arrow) and arrow.scale > 6:
        return redone(text, pc.match_substring(text, "E"), lambda value: f"{Decimal(value):f}")
    return text


def duration_text(duration: timedelta) -> str:
    minutes, rest = divmod(abs(duration), timedelta(minutes=1))
    sign, fraction = "-" * (duration < timedelta(0)), f".{rest.microseconds:06}".rstrip("0.")
    return f"{sign}{minutes // 60:02}:{minutes % 60:02}:{rest.seconds:02}{fraction}"


def quoted(text: pa.Array) -> pa.Array:
    """As JSON strings."""
    needs_escapes = pc.match_substring_regex(text, r'["\\\x00-\x1f]')
    return joined(
        '"', redone(text, needs_escapes, lambda v: json.dumps(v, ensure_ascii=False)[1:-1]), '"'
    )


def as_json(array: pa.Array, arrow: pa.DataType | None = None) -> pa.Array:
    """NULL stays NULL. `arrow` is the values' type, if they have been made text already."""
    arrow = arrow or array.type
    is_text = array.type == pa.string()
    if isinstance(arrow, pa.JsonType) or (is_text and pa.types.is_nested(arrow)):
        # JSON has line ends only between its tokens.
        return pc.replace_substring_regex(as_text(array), r"[\r\n]+", " ")
    if pa.types.is_struct(arrow):
        return only(
            json_objects(arrow.names, list(map(as_json, array.flatten()))), array.is_valid()
        )
    if pa.types.is_map(arrow):
        array = array.cast(pa.list_(pa.struct([arrow.key_field, arrow.item_field])))
        keys, values = array.flatten().flatten()
        return _enclosed(array, joined(quoted(as_text(keys)), ":", _or_null(as_json(values))), "{}")
    if pa.types.is_list(arrow):
        return _enclosed(array, _or_null(as_json(array.flatten())), "[]")
    text = as_text(array)
    if pa.types.is_floating(arrow):
        return pc.if_else(pc.match_substring(text, "n"), quoted(text), text)  # nan and inf
    return text if is_number(arrow) or pa.types.is_boolean(arrow) else quoted(text)


def json_objects(names: list[str], columns: list[pa.Array]) -> pa.Array:
    parts: list[pa.Array | str] = []
    for name, column in zip(names, columns, strict=True):
        parts += [
            f"{',' if parts else '{'}{json.dumps(name, ensure_ascii=False)}:",
            _or_null(column),
        ]
    return joined(*parts, "}")


def _or_null(text: pa.Array) -> pa.Array:
    return text.fill_null("null")


def _enclosed(lists: pa.Array, items: pa.Array, brackets: str) -> pa.Array:
    inside = pc.binary_join(pa.ListArray.from_arrays(offsets_of(lists), items), ",")
    return only(joined(brackets[0], inside, brackets[1]), lists.is_valid())
