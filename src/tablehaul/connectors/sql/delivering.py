"""Columns in types of a driver's choosing, as the types that were planned."""

from collections.abc import Sequence

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.types import MAX_DIGITS, ValueType
from tablehaul.schema.values import BadCell, Batch
from tablehaul.spelling.printing import as_text
from tablehaul.spelling.reading import Spelling, read_values

_FAMILIES = (
    lambda arrow: pa.types.is_integer(arrow) or pa.types.is_decimal(arrow),
    lambda arrow: pa.types.is_timestamp(arrow) and arrow.tz is None,
    lambda arrow: pa.types.is_timestamp(arrow) and arrow.tz is not None,
    pa.types.is_time,
)


def delivered(arrays: Sequence[pa.Array], columns: Sequence[ColumnPlan]) -> Batch:
    """In the columns' `read` types. A value that is not exactly of its type is a bad cell."""
    converted, bad_cells = [], []
    for at, (array, column) in enumerate(zip(arrays, columns, strict=True)):
        values = exactly_as(array, column.read.arrow)
        converted.append(values)
        if values.null_count > array.null_count:
            rows = pc.indices_nonzero(pc.and_(values.is_null(), array.is_valid()))
            reason = f"the value is no {column.read.arrow}"
            texts = as_text(array.take(rows)).to_pylist()
            bad_cells += [
                BadCell(row, at, reason, text)
                for row, text in zip(rows.to_pylist(), texts, strict=True)
            ]
    return Batch(converted, bad_cells)


def exactly_as(array: pa.Array, wanted: pa.DataType) -> pa.Array:
    """With NULL for any value that would change."""
    given = array.type
    if given in (pa.large_string(), pa.large_binary()):
        array = array.cast(given := pa.string() if given == pa.large_string() else pa.binary())
    if given == wanted:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), wanted)
    if pa.types.is_floating(given) and wanted == pa.float64():
        return array.cast(wanted)
    if any(is_in(given) and is_in(wanted) for is_in in _FAMILIES):
        try:
            # Arrow refuses a decimal with fewer digits than the integer's type has.
            wide = pa.types.is_integer(given) and pa.types.is_decimal(wanted)
            return (array.cast(pa.decimal128(MAX_DIGITS, 0)) if wide else array).cast(wanted)
        except pa.ArrowInvalid:
            pass
    text = as_text(array)
    if wanted in (pa.string(), pa.binary()):
        return text.cast(wanted)
    if pa.types.is_temporal(wanted):
        text = pc.replace_substring_regex(text, r"(\.\d{6})0{1,3}\b", r"\1")
    return read_values(text, ValueType(wanted, fraction=9), Spelling())
