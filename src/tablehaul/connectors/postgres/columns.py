"""How a PostgreSQL column is measured, and selected so that the decoder can read it."""

from dataclasses import replace

import pyarrow as pa

from tablehaul.connectors.postgres import types
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.tables import Column
from tablehaul.schema.types import TEXT, ValueType, decimal, list_of

_TEXT_TYPES = ("text", "character varying", "character", "bpchar", "json")


def expression(name: str, column: ColumnPlan, *, raw: bool, unchecked_text: bool) -> str:
    value = _converted(name, column, raw=raw)
    as_bytes = column.read.arrow == pa.binary() or (column.read.is_text and not raw)
    is_text = column.source.type.is_text and wire_type(column) in _TEXT_TYPES
    if unchecked_text and as_bytes and is_text:
        # As text, the server would refuse the whole table without naming a row.
        return f"convert_to(CASE WHEN {value} IS NOT NULL THEN concat({value}) END, 'SQL_ASCII')"
    return value


def _converted(name: str, column: ColumnPlan, *, raw: bool) -> str:
    natural = column.source.type
    assert natural.native is not None
    builtin = natural.native.builtin
    family = types.family(builtin)
    if raw and not column.as_text:
        wire = types.sent_as(builtin)
    elif pa.types.is_list(column.read.arrow):
        item = _item_type(natural)
        as_is = types.has_text_on_the_wire(builtin) or not item.is_text
        wire = builtin if as_is else "numeric[]" if item.kind == "number" else "text[]"
        if wire == "numeric[]" and not pa.types.is_decimal(_innermost(column.read.arrow)):
            return f"{name}::numeric[]::text[]"
    elif pa.types.is_decimal(column.read.arrow):
        wire = "numeric" if family == "money" else builtin
    elif not (column.as_text or natural.is_text):
        wire = builtin
    elif builtin == "money":
        return f"{name}::numeric::text"
    elif builtin == "inet" or (natural.kind == "padded" and raw):
        # Their casts to text differ from what the server prints.
        return f"CASE WHEN {name} IS NOT NULL THEN concat({name}) END"
    else:
        wire = builtin if not raw and _is_text_as_sent(builtin) else "text"
    return name if wire == natural.native.name else f"{name}::{wire}"


def probes(name: str, column: Column) -> list[str]:
    """Five aggregates over the quoted column `name`, for `measured` to judge."""
    shape, number = ["0", "0", "false"], ["NULL", "NULL"]
    over = f"max({{}}({name}::numeric))"
    if column.type.kind == "array":
        starts_elsewhere = rf"array_dims({name}) ~ E'\\[(?!1:)'"
        dimensions = f"array_ndims({name})"
        shape = [f"min({dimensions})", f"max({dimensions})", f"bool_or({starts_elsewhere})"]
        over = f"max((SELECT max({{}}(item::numeric)) FROM unnest({name}) AS item))"
    if _item_type(column.type).kind == "number":
        largest, scale = (over.replace("{}", function, 1) for function in ("abs", "scale"))
        number = [f"trunc({largest})::text", scale]
    return shape + number


def _is_text_as_sent(builtin: str) -> bool:
    return types.has_text_on_the_wire(builtin) and not builtin.endswith("[]")


def wire_type(column: ColumnPlan) -> str:
    assert column.source.type.native is not None
    builtin = column.source.type.native.builtin
    as_sent = pa.types.is_list(column.read.arrow) or _is_text_as_sent(builtin)
    return types.family(builtin) if as_sent else "text"


def _innermost(arrow: pa.DataType) -> pa.DataType:
    return _innermost(arrow.value_type) if pa.types.is_list(arrow) else arrow


def _item_type(value: ValueType) -> ValueType:
    """The type of the column's values or, for an array, of their items."""
    assert value.native is not None
    name = value.native.builtin.removesuffix("[]")
    # The scale of money depends on the server's locale.
    return types.parse("numeric" if name == "money" else name)


def before_measuring(column: Column) -> Column:
    """Any array column can hold arrays of any shape, so only text is sure to hold it."""
    native = column.type.native
    if pa.types.is_list(column.type.arrow):
        return replace(column, type=ValueType(pa.string(), "array", native=native))
    return replace(column, type=replace(_item_type(column.type), native=native))


def measured(
    value: ValueType,
    fewest_dimensions: int | None,
    most_dimensions: int | None,
    starts_elsewhere: bool | None,
    largest: str | None,
    scale: int | None,
) -> ValueType:
    found = _item_type(value)
    if found.kind == "number":
        whole = (largest or "0").lstrip("0")
        finite = whole == "" or whole.isdigit()
        found = decimal(len(whole) + (scale or 0), scale or 0) if finite else TEXT
    if value.kind == "array":
        if starts_elsewhere or fewest_dimensions != most_dimensions:
            found = TEXT
        else:
            for _ in range(most_dimensions or 1):
                found = list_of(found)
    return replace(found, measured=True, native=value.native)
