"""SQLite's declared types."""

import re
from dataclasses import replace
from functools import cache

import pyarrow as pa

from tablehaul.schema.types import BINARY, INSTANT, LOCAL_TIME, TEXT, Native, ValueType, decimal

ENGINE = "sqlite"

# Names that end in TEXT keep SQLite from turning their text into a float.
_TYPES = {
    "BOOLEAN": ValueType(pa.bool_()),
    "BOOL": ValueType(pa.bool_()),
    "DATE": ValueType(pa.date32()),
    "DATETIME": ValueType(LOCAL_TIME),
    "TIMESTAMP": ValueType(LOCAL_TIME),
    "TIMESTAMPTZ": ValueType(INSTANT),
    "DECIMAL_TEXT": ValueType(pa.string(), "number"),
    "JSON_TEXT": ValueType(pa.string(), "json"),
    "UUID": ValueType(pa.string(), "uuid"),
}
_TEXT_DECLARATIONS = {"number": "DECIMAL_TEXT", "json": "JSON_TEXT", "uuid": "UUID"}
# Any decimal of this many digits survives being stored as a float.
FLOAT_DIGITS = 15
_PLAIN_DECLARATION = re.compile(r'([A-Za-z_][\w ]*(\([-+\d, ]+\))?)?|"([^"]|"")*"')


@cache
def parse(declared: str) -> ValueType:
    """What a column of this declared type keeps unchanged. It may hold anything else too."""
    if not _PLAIN_DECLARATION.fullmatch(declared):
        declared = '"' + declared.replace('"', '""') + '"'
    return replace(_parse(declared.upper()), native=Native(ENGINE, declared, declared))


def _parse(name: str) -> ValueType:
    base = name.partition("(")[0].strip()
    if base in _TYPES:
        return _TYPES[base]
    if "INT" in name:
        return ValueType(pa.int64())
    if re.search("CHAR|CLOB|TEXT", name) or not name:
        return TEXT
    if "BLOB" in name:
        return BINARY
    if re.search("REAL|FLOA|DOUB", name):
        return ValueType(pa.float64())
    sizes = [int(size) for size in re.findall(r"\d+", name)]
    if base in ("DECIMAL", "NUMERIC") and len(sizes) == 2 and max(sizes) <= FLOAT_DIGITS:
        return decimal(*sizes)
    return ValueType(pa.string(), "opaque")


def declare(value: ValueType) -> str:
    arrow = value.arrow
    if value.kind == "dynamic" and value.native:
        return value.native.name
    if pa.types.is_boolean(arrow):
        return "BOOLEAN"
    if pa.types.is_decimal(arrow) or arrow == pa.uint64():
        return "DECIMAL_TEXT"
    if pa.types.is_integer(arrow):
        return "INTEGER"
    if pa.types.is_floating(arrow):
        return "REAL"
    if pa.types.is_timestamp(arrow):
        return "TIMESTAMPTZ" if arrow.tz else "TIMESTAMP"
    if value.is_text:
        return _TEXT_DECLARATIONS.get(value.kind or "", "TEXT")
    return {pa.binary(): "BLOB", pa.date32(): "DATE"}.get(arrow, "TEXT")
