"""MySQL's and MariaDB's types, as `information_schema` spells them."""

import re
from dataclasses import replace
from functools import cache
from typing import Any

import pyarrow as pa
from pymysql.constants import FIELD_TYPE, FLAG

from tablehaul.schema.types import (
    BINARY,
    INSTANT,
    LOCAL_TIME,
    TEXT,
    Native,
    ValueType,
    decimal,
    digits_of,
)

ENGINE = "mysql"

_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 32, "int": 32, "bigint": 64}
_TEMPORAL = {"datetime": LOCAL_TIME, "timestamp": INSTANT, "time": pa.duration("us")}
# Geometries and vectors are the server's own bytes; a geometry's are its SRID, then WKB.
_OPAQUE_BYTES = re.compile(r"binary|vector|geom.*|(multi)?(point|linestring|polygon)")
_DECLARATIONS = {
    pa.bool_(): "tinyint(1)",
    pa.int8(): "tinyint",
    pa.uint8(): "tinyint unsigned",
    pa.int16(): "smallint",
    pa.uint16(): "smallint unsigned",
    pa.int32(): "int",
    pa.uint32(): "int unsigned",
    pa.int64(): "bigint",
    pa.uint64(): "bigint unsigned",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.binary(): "longblob",
    pa.date32(): "date",
}
_RESULT_TYPES = {
    FIELD_TYPE.TINY: "tinyint",
    FIELD_TYPE.SHORT: "smallint",
    FIELD_TYPE.INT24: "mediumint",
    FIELD_TYPE.LONG: "int",
    FIELD_TYPE.LONGLONG: "bigint",
    FIELD_TYPE.NEWDECIMAL: "decimal",
    FIELD_TYPE.FLOAT: "float",
    FIELD_TYPE.DOUBLE: "double",
    FIELD_TYPE.BIT: "bit",
    FIELD_TYPE.YEAR: "year",
    FIELD_TYPE.DATE: "date",
    FIELD_TYPE.TIME: "time",
    FIELD_TYPE.DATETIME: "datetime",
    FIELD_TYPE.TIMESTAMP: "timestamp",
    FIELD_TYPE.JSON: "json",
}
_BINARY_CHARSET = 63
_MAX_DECIMAL, _MAX_SCALE = 65, 30
_MAX_VARCHAR = 1024


def family(name: str) -> str:
    return re.split(r"[ (]", name, maxsplit=1)[0]


@cache
def parse(name: str) -> ValueType:
    return replace(_parse(name), native=Native(ENGINE, name, name))


def _parse(name: str) -> ValueType:
    base = family(name)
    if base in ("enum", "set"):
        return ValueType(pa.string(), "opaque")
    sizes = [int(size) for size in re.findall(r"\d+", name.partition("(")[2])]
    if base in _INTEGER_BITS:
        return ValueType(pa.type_for_alias(f"{'u' * ('unsigned' in name)}int{_INTEGER_BITS[base]}"))
    if base == "bit":
        bits = next(bits for bits in (8, 16, 32, 64) if bits >= sizes[0])
        return ValueType(pa.type_for_alias(f"uint{bits}"), "opaque")
    if base == "year":
        return ValueType(pa.int16(), "opaque")
    if base == "decimal":
        return decimal(sizes[0], sizes[1])
    if base in ("float", "double"):
        # With a size, they round what is written to them.
        return ValueType(pa.type_for_alias(base), "opaque" if sizes else None)
    if base == "date":
        return ValueType(pa.date32())
    if base in _TEMPORAL:
        return ValueType(_TEMPORAL[base], fraction=sizes[0] if sizes else 0)
    if base in ("char", "varchar"):
        return ValueType(pa.string(), "padded" if base == "char" else None, length=sizes[0])
    if base == "varbinary":
        return ValueType(pa.binary(), length=sizes[0])
    if base.endswith(("text", "blob")):
        return TEXT if base.endswith("text") else BINARY
    if _OPAQUE_BYTES.fullmatch(base):
        return ValueType(pa.binary(), "opaque")
    return ValueType(
        pa.string(), "json" if base == "json" else "uuid" if base == "uuid" else "opaque"
    )


def of_result(field: Any) -> str:
    """The type of a result's column, from PyMySQL's descriptor of it."""
    code, unsigned = field.type_code, bool(field.flags & FLAG.UNSIGNED)
    name = _RESULT_TYPES.get(code)
    if name is None:
        is_bytes = field.charsetnr == _BINARY_CHARSET and code != FIELD_TYPE.NULL
        return "longblob" if is_bytes else "longtext"
    if name in _INTEGER_BITS:
        return name + " unsigned" * unsigned
    if name == "decimal":
        return f"decimal({field.length - (field.scale > 0) - (not unsigned)},{field.scale})"
    if name in _TEMPORAL:
        return f"{name}({min(field.scale, 6)})"
    return f"bit({field.length})" if name == "bit" else name


def declare(value: ValueType, *, is_mariadb: bool) -> str:
    arrow = value.arrow
    if value.native and value.native.engine == ENGINE and _travels(value.native.name, is_mariadb):
        return value.native.name
    if pa.types.is_decimal(arrow) or (value.kind == "number" and value.is_text):
        digits = digits_of(value)
        if digits and sum(digits) <= _MAX_DECIMAL and digits[1] <= _MAX_SCALE:
            return f"decimal({sum(digits)},{digits[1]})"
    elif value.is_text:
        # Oracle's JSON type rewrites a document, and rounds its long numbers.
        if value.kind == "json" and is_mariadb:
            return "json"
        length = 36 if value.kind == "uuid" else value.length
        if length and length <= _MAX_VARCHAR:
            return f"varchar({length})"
    elif pa.types.is_timestamp(arrow):
        # TIMESTAMP ends in 2038, so instants go into DATETIME too, in UTC.
        return _with_fraction("datetime", value)
    elif pa.types.is_time(arrow) or pa.types.is_duration(arrow):
        return _with_fraction("time", value)
    return _DECLARATIONS.get(arrow, "longtext")


def _with_fraction(name: str, value: ValueType) -> str:
    return f"{name}({min(value.fraction, 6)})" if value.fraction else name


def _travels(name: str, to_mariadb: bool) -> bool:
    """Whether a column of the same type elsewhere holds the same values."""
    base = family(name)
    if base in ("uuid", "inet4", "inet6"):
        return to_mariadb
    if base in ("enum", "set"):
        # The catalog shows `?` for characters that it cannot store.
        return "?" not in name
    # Text is stored as utf8mb4, in which it may need more bytes than it had.
    return base not in ("varchar", "vector") and not base.endswith("text")
