"""DuckDB's types."""

from dataclasses import replace
from functools import cache
from typing import Any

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
    list_of,
)

ENGINE = "duckdb"

_DECLARATIONS = {
    pa.bool_(): "BOOLEAN",
    pa.int8(): "TINYINT",
    pa.int16(): "SMALLINT",
    pa.int32(): "INTEGER",
    pa.int64(): "BIGINT",
    pa.uint8(): "UTINYINT",
    pa.uint16(): "USMALLINT",
    pa.uint32(): "UINTEGER",
    pa.uint64(): "UBIGINT",
    pa.float32(): "FLOAT",
    pa.float64(): "DOUBLE",
    pa.string(): "VARCHAR",
    pa.binary(): "BLOB",
    pa.date32(): "DATE",
    pa.time64("us"): "TIME",
    pa.time64("ns"): "TIME_NS",
    LOCAL_TIME: "TIMESTAMP",
    INSTANT: "TIMESTAMP WITH TIME ZONE",
    pa.timestamp("ns"): "TIMESTAMP_NS",
    pa.timestamp("ns", "UTC"): "TIMESTAMPTZ_NS",
    INTERVAL: "INTERVAL",
}
_TEXT_DECLARATIONS = {"json": "JSON", "uuid": "UUID", "timetz": "TIME WITH TIME ZONE"}
_TYPES = {
    **{
        name: ValueType(arrow, fraction=9 if name.endswith("_NS") else 6)
        for arrow, name in _DECLARATIONS.items()
    },
    "VARCHAR": TEXT,
    "BLOB": BINARY,
    "JSON": ValueType(pa.string(), "json"),
    "UUID": ValueType(pa.string(), "uuid"),
    "TIME WITH TIME ZONE": ValueType(pa.string(), "timetz"),
    "TIMESTAMP_S": ValueType(LOCAL_TIME, fraction=0),
    "TIMESTAMP_MS": ValueType(LOCAL_TIME, fraction=3),
    "BIGNUM": decimal(10**6, 0),
    # Not every 39-digit number fits these, but one that does not is refused.
    "HUGEINT": decimal(39, 0),
    "UHUGEINT": decimal(39, 0),
}


def parse(type: Any) -> ValueType:
    """From one of the DuckDB module's type objects."""
    return named(_parse(type), str(type))


def named(value: ValueType, name: str) -> ValueType:
    return replace(value, native=Native(ENGINE, name, name))


def _parse(type: Any) -> ValueType:
    if str(type) in _TYPES:
        return _TYPES[str(type)]
    if type.id == "decimal":
        return decimal(*(size for _, size in type.children))
    if type.id in ("list", "array"):
        item = _parse(type.children[0][1])
        # An item that only has a text form is still an item.
        return list_of(item)
    if type.id in ("struct", "map") and type.children:
        fields = [pa.field(name, _parse(child).arrow) for name, child in type.children]
        if type.id == "map":
            return ValueType(pa.map_(fields[0].type, fields[1].type), "opaque")
        if all(field.name for field in fields):
            return ValueType(pa.struct(fields), "opaque")
    return ValueType(pa.string(), "opaque")


def declare(value: ValueType) -> str:
    arrow = value.arrow
    if pa.types.is_list(arrow):
        return f"{declare(value.item)}[]"
    if pa.types.is_struct(arrow):
        fields = (
            '"' + field.name.replace('"', '""') + f'" {declare(ValueType(field.type))}'
            for field in arrow
        )
        return f"STRUCT({', '.join(fields)})"
    if pa.types.is_map(arrow):
        return f"MAP({declare(ValueType(arrow.key_type))}, {declare(ValueType(arrow.item_type))})"
    if pa.types.is_decimal(arrow):
        return f"DECIMAL({arrow.precision},{arrow.scale})"
    if pa.types.is_duration(arrow):
        return "INTERVAL"
    if value.is_text:
        return _TEXT_DECLARATIONS.get(value.kind or "", "VARCHAR")
    return _DECLARATIONS[arrow]


def fit(value: ValueType) -> ValueType:
    if value.native and value.native.engine == ENGINE:
        return value
    name = declare(value)
    if "STRUCT(" in name:
        name = _as_duckdb_spells(name)
    if pa.types.is_list(value.arrow):
        return named(list_of(fit(value.item)), name)
    return named(_TYPES.get(name, ValueType(value.arrow)), name)


@cache
def _as_duckdb_spells(name: str) -> str:
    """Types are compared by their names, and its catalog quotes only some names of fields."""
    import duckdb

    with duckdb.connect() as connection:
        return str(connection.sqltype(name))
