"""Lists, structs and maps whose files disagree on what is in them.

Arrow gives the type null to a field that is always NULL, and to the items of empty lists.
"""

import pyarrow as pa

from tablehaul.schema.types import ValueType, holds, list_of, widened
from tablehaul.spelling.arrays import offsets_of
from tablehaul.spelling.printing import as_text


def common_type(one: ValueType, other: ValueType) -> ValueType | None:
    """A type that holds both, which is `one` if that does."""
    first, second, kinds = one.arrow, other.arrow, pa.types
    if kinds.is_null(first) or kinds.is_null(second):
        return one if kinds.is_null(second) else other
    if kinds.is_list(first) and kinds.is_list(second):
        item = common_type(one.item, other.item)
        return one if item == one.item else item and list_of(item)
    if kinds.is_struct(first) and kinds.is_struct(second):
        return _with_fields(one, _common_fields(first, second))
    if kinds.is_map(first) and kinds.is_map(second):
        fields = _common_fields(_entry(first), _entry(second))
        return _with_fields(one, fields and pa.map_(*(field.type for field in fields)))
    return one if holds(one, other) else other if holds(other, one) else widened(one, other)


def _with_fields(type: ValueType, arrow: pa.DataType | None) -> ValueType | None:
    if arrow is None:
        return None
    return type if arrow == type.arrow else ValueType(arrow, "opaque")


def _entry(map: pa.MapType) -> pa.StructType:
    return pa.struct({"key": map.key_type, "value": map.item_type})


def _common_fields(first: pa.StructType, second: pa.StructType) -> pa.StructType | None:
    if first == second:
        return first
    names = {*first.names, *second.names}
    has_twins = any(len(set(struct.names)) < len(struct.names) for struct in (first, second))
    # Few engines tell fields apart by their case.
    if has_twins or len(set(map(str.lower, names))) < len(names):
        return None
    fields = {field.name: field.type for field in first}
    for field in second:
        common = common_type(_of(fields.get(field.name, pa.null())), _of(field.type))
        if common is None or common.kind == "number":
            return None
        fields[field.name] = common.arrow
    return pa.struct(fields)


def _of(arrow: pa.DataType) -> ValueType:
    return ValueType(arrow, fraction=9 if getattr(arrow, "unit", None) == "ns" else 6)


def conformed(values: pa.Array, arrow: pa.DataType) -> pa.Array:
    """In a type that `common_type` says holds them."""
    if values.type == arrow:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), arrow)
    if arrow == pa.string():
        return as_text(values)
    if pa.types.is_struct(arrow):
        own = dict(zip(values.type.names, values.flatten(), strict=True))
        fields = [conformed(own.get(f.name, pa.nulls(len(values))), f.type) for f in arrow]
        return pa.StructArray.from_arrays(fields, fields=list(arrow), mask=values.is_null())
    if not pa.types.is_nested(arrow):
        return values.cast(arrow)
    if pa.types.is_map(arrow):
        values = values.cast(pa.list_(pa.struct([values.type.key_field, values.type.item_field])))
    offsets, items = offsets_of(values), values.flatten()
    if pa.types.is_list(arrow):
        items = conformed(items, arrow.value_type)
        return pa.ListArray.from_arrays(offsets, items, arrow, mask=values.is_null())
    keys, items = map(conformed, items.flatten(), (arrow.key_type, arrow.item_type))
    return pa.MapArray.from_arrays(offsets, keys, items, arrow, mask=values.is_null())
