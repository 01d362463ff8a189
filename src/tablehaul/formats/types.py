"""Which types files hold, and the value types of Arrow's."""

from dataclasses import replace
from functools import partial
from typing import ClassVar

import pyarrow as pa

from tablehaul.schema.fitting import TypeMap
from tablehaul.schema.names import TableName
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import INTERVAL, MAX_DIGITS, TEXT, Native, ValueType, decimal, list_of
from tablehaul.schema.values import YEARS_1_TO_9999, Limits

ENGINE = "files"

_COMMENT = b"comment"


class FileTypes(TypeMap):
    engine = ENGINE
    has_lists: ClassVar[bool] = True
    limits: ClassVar[Limits] = Limits(infinite_dates=False, end_of_day=False)

    def holds(self, arrow: pa.DataType) -> bool:
        """Parquet's own interval is unsigned, and keeps only milliseconds."""
        children = (arrow.field(index).type for index in range(arrow.num_fields))
        return arrow != INTERVAL and all(map(self.holds, children))

    def fit(self, value: ValueType) -> ValueType:
        if not self.holds(value.arrow):
            value = TEXT
        return _parse(pa.json_() if value.is_text and value.kind == "json" else value.arrow)


class TextTypes(FileTypes):
    has_lists = False
    limits = Limits(days=YEARS_1_TO_9999, infinite_dates=False, end_of_day=False)

    def holds(self, arrow: pa.DataType) -> bool:
        return (self.has_lists or not pa.types.is_nested(arrow)) and super().holds(arrow)


def _parse(arrow: pa.DataType) -> ValueType:
    if isinstance(arrow, pa.JsonType):
        return ValueType(pa.string(), "json", native=Native(ENGINE, "json", "json"))
    name = str(arrow).replace("<element: ", "<item: ")
    value = ValueType(arrow, fraction=9 if "[ns" in name else 6)
    return replace(value, native=Native(ENGINE, name, name))


def to_schema(columns: list[Column], comment: str | None) -> pa.Schema:
    fields = [
        pa.field(
            column.name,
            pa.json_() if column.type.kind == "json" else column.type.arrow,
            metadata={_COMMENT: column.comment} if column.comment else None,
        )
        for column in columns
    ]
    return pa.schema(fields, {_COMMENT: comment} if comment else None)


def from_schema(name: TableName, schema: pa.Schema) -> Table:
    def comment(metadata: dict[bytes, bytes] | None) -> str | None:
        return (metadata or {}).get(_COMMENT, b"").decode() or None

    columns = (Column(f.name, _parse(f.type), comment=comment(f.metadata)) for f in schema)
    return Table(name, tuple(columns), comment=comment(schema.metadata))


def of_arrow(arrow: pa.DataType, for_null: ValueType = TEXT) -> ValueType:
    """The type, of those that connectors know, to which any Arrow type is cast unchanged."""
    kinds, of = pa.types, partial(of_arrow, for_null=for_null)
    if isinstance(arrow, pa.JsonType | pa.UuidType):
        return ValueType(pa.string(), "json" if isinstance(arrow, pa.JsonType) else "uuid")
    if isinstance(arrow, pa.BaseExtensionType):
        return of(arrow.storage_type)
    if kinds.is_dictionary(arrow) or kinds.is_run_end_encoded(arrow):
        return of(arrow.value_type)
    if kinds.is_map(arrow):
        return ValueType(pa.map_(of(arrow.key_type).arrow, of(arrow.item_type).arrow), "opaque")
    if kinds.is_struct(arrow):
        return ValueType(pa.struct([(f.name, of(f.type).arrow) for f in arrow]), "opaque")
    if hasattr(arrow, "value_type"):
        return list_of(of(arrow.value_type))
    if kinds.is_decimal(arrow):
        whole, scale = max(arrow.precision - arrow.scale, 0), max(arrow.scale, 0)
        return decimal(whole + scale, scale) if whole + scale <= MAX_DIGITS else TEXT
    if kinds.is_timestamp(arrow) or kinds.is_time(arrow) or kinds.is_duration(arrow):
        unit, fraction = ("ns", 9) if arrow.unit == "ns" else ("us", 6)
        if kinds.is_timestamp(arrow):
            return ValueType(pa.timestamp(unit, "UTC" if arrow.tz else None), fraction=fraction)
        return (
            ValueType(pa.time64(unit), fraction=fraction)
            if kinds.is_time(arrow)
            else ValueType(pa.duration("us"))
        )
    if "binary" in str(arrow):
        return ValueType(pa.binary())
    if "string" in str(arrow) or kinds.is_null(arrow):
        return for_null if kinds.is_null(arrow) else TEXT
    return ValueType({pa.date64(): pa.date32(), pa.float16(): pa.float32()}.get(arrow, arrow))
