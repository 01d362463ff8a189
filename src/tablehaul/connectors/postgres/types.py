"""PostgreSQL's built-in types, by the names that `format_type` gives them."""

import re
from dataclasses import replace
from functools import cache

import pyarrow as pa

from tablehaul.schema.types import (
    BINARY,
    INSTANT,
    INTERVAL,
    LOCAL_TIME,
    TEXT,
    Native,
    ValueType,
    decimal,
    digits_of,
    list_of,
)

ENGINE = "postgresql"

_TYPES = {
    "boolean": ValueType(pa.bool_()),
    "smallint": ValueType(pa.int16()),
    "integer": ValueType(pa.int32()),
    "bigint": ValueType(pa.int64()),
    "oid": ValueType(pa.uint32()),
    "real": ValueType(pa.float32()),
    "double precision": ValueType(pa.float64()),
    "numeric": ValueType(pa.string(), "number"),
    "text": TEXT,
    "character varying": TEXT,
    "character": ValueType(pa.string(), "padded"),
    "bpchar": ValueType(pa.string(), "padded"),
    "bytea": BINARY,
    "date": ValueType(pa.date32()),
    "time without time zone": ValueType(pa.time64("us")),
    "time with time zone": ValueType(pa.string(), "timetz"),
    "timestamp without time zone": ValueType(LOCAL_TIME),
    "timestamp with time zone": ValueType(INSTANT),
    "interval": ValueType(INTERVAL),
    "uuid": ValueType(pa.string(), "uuid"),
    "json": ValueType(pa.string(), "json"),
    "jsonb": ValueType(pa.string(), "json", lossy=True),
}
_DECLARATIONS = {
    pa.bool_(): "boolean",
    pa.int8(): "smallint",
    pa.uint8(): "smallint",
    pa.int16(): "smallint",
    pa.uint16(): "integer",
    pa.int32(): "integer",
    pa.uint32(): "bigint",
    pa.int64(): "bigint",
    pa.uint64(): "numeric(20,0)",
    pa.float32(): "real",
    pa.float64(): "double precision",
    pa.binary(): "bytea",
    pa.date32(): "date",
    pa.duration("us"): "interval",
    INTERVAL: "interval",
}
_TEXT_DECLARATIONS = {"json": "json", "uuid": "uuid", "timetz": "time with time zone"}
_MAX_VARCHAR = 10_485_760
_MAX_NUMERIC = 1000


def family(name: str) -> str:
    """A type's name without its size or brackets."""
    return re.sub(r"\(.*\)|\[\]", "", name)


@cache
def parse(name: str, builtin: str | None = None) -> ValueType:
    return replace(_parse(builtin or name), native=Native(ENGINE, name, builtin or name))


def _parse(name: str) -> ValueType:
    if name.endswith("[]"):
        return list_of(_parse(name[:-2]))
    sizes = [int(size) for size in re.findall(r"-?\d+", name.partition("(")[2])]
    value = _TYPES.get(family(name))
    if value is None:
        # `interval day` and its like are read as intervals, but drop part of what is written.
        return ValueType(INTERVAL if name.startswith("interval ") else pa.string(), "opaque")
    if not sizes:
        return value
    if value.kind == "number":
        precision, scale = sizes
        return replace(decimal(precision - min(scale, 0), max(scale, 0)), lossy=scale < 0)
    if value.is_text and value.kind != "timetz":
        return replace(value, length=sizes[0])
    return replace(value, fraction=sizes[0], lossy=value.is_text and sizes[0] < 6)


def declare(value: ValueType) -> str | None:
    arrow = value.arrow
    if pa.types.is_list(arrow):
        # Nested lists may be ragged, which arrays cannot be.
        item = None if pa.types.is_list(arrow.value_type) else declare(value.item)
        return item and f"{item}[]"
    if pa.types.is_decimal(arrow) or value.kind == "number":
        digits = digits_of(value)
        bounded = digits and sum(digits) <= _MAX_NUMERIC
        return f"numeric({sum(digits)},{digits[1]})" if digits and bounded else "numeric"
    if value.is_text:
        if value.kind in _TEXT_DECLARATIONS:
            return _TEXT_DECLARATIONS[value.kind]
        sized = value.length and value.length <= _MAX_VARCHAR
        return f"character varying({value.length})" if sized else "text"
    if pa.types.is_timestamp(arrow):
        return f"timestamp {'with' if arrow.tz else 'without'} time zone"
    if pa.types.is_time(arrow):
        return "time without time zone"
    return _DECLARATIONS.get(arrow)


def sent_as(builtin: str) -> str:
    """The binary form of XML leaves out its declaration."""
    return re.sub(r"^xml\b", "text", builtin)


def has_text_on_the_wire(name: str) -> bool:
    """Whether the codecs can carry this type's binary form as Arrow text."""
    value = _TYPES.get(family(name))
    return value is not None and value.is_text and value.kind not in ("number", "timetz")
