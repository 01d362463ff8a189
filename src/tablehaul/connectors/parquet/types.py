"""Which types a Parquet file holds, and its schema."""

from dataclasses import replace

import pyarrow as pa

from tablehaul.schema.fitting import TypeMap
from tablehaul.schema.names import TableName
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import INTERVAL, TEXT, Native, ValueType
from tablehaul.schema.values import Limits

ENGINE = "files"

_COMMENT = b"comment"


class ParquetTypes(TypeMap):
    engine = ENGINE
    has_lists = True
    limits = Limits(infinite_dates=False, end_of_day=False)

    def fit(self, value: ValueType) -> ValueType:
        if _has_interval(value.arrow):
            value = TEXT
        return _parse(pa.json_() if value.is_text and value.kind == "json" else value.arrow)


def _has_interval(arrow: pa.DataType) -> bool:
    """Parquet's own interval is unsigned, and keeps only milliseconds."""
    children = (arrow.field(index).type for index in range(arrow.num_fields))
    return arrow == INTERVAL or any(map(_has_interval, children))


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
