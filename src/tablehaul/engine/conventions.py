"""A column's settings, completed from what the table says of all its dates, times or text."""

import re

import pyarrow as pa

from tablehaul.config.tables import ColumnSettings, TableSettings
from tablehaul.schema.shapes import named_type
from tablehaul.schema.tables import Column
from tablehaul.schema.types import ValueType


def completed(
    own: ColumnSettings, column: Column, settings: TableSettings, adopted: ValueType | None
) -> ColumnSettings:
    """`adopted` is the column's type in a table that another tool made."""
    if own.mask or own.value is not None or own.row_hash:
        return own
    type = named_type(own.type) if own.type else column.type
    arrow, more = type.arrow, dict[str, str | None]()
    declared = str(type).lower() if type.kind == "dynamic" else ""
    is_timestamp = pa.types.is_timestamp(arrow) or own.load_time
    is_timestamp = is_timestamp or declared.startswith(("datetime", "timestamp"))
    is_text = type.kind in (None, "padded") or re.search("char|clob|text", declared)
    if type.is_text and is_text and not own.load_time:
        more["strip"] = settings.strip
    if is_timestamp or pa.types.is_date32(arrow):
        more["if_zero_date"] = None if column.is_written else settings.if_zero_date
    if is_timestamp and (column.is_written or not getattr(column.type.arrow, "tz", None)):
        more["timezone"] = settings.timezone
    wants_instants = bool(adopted and getattr(adopted.arrow, "tz", None))
    if is_timestamp:
        more["time_format"] = settings.time_format
        more["write_timezone"] = None if wants_instants else settings.write_timezone
    more = {k: v for k, v in more.items() if v is not None and getattr(own, k) is None}
    own = own.model_copy(update=more) if more else own
    if (
        adopted
        and column.is_written
        and not (adopted.is_text or pa.types.is_timestamp(adopted.arrow))
    ):
        # Its text is read as the table's own type.
        return own.model_copy(update={"type": None, "write_timezone": None, "timezone": None})
    return own.model_copy(update=_to_suit(adopted, arrow, own)) if adopted else own


def _to_suit(adopted: ValueType, arrow: pa.DataType, own: ColumnSettings) -> dict[str, str]:
    """Other tools have fewer types. Each value is still checked as it is converted."""
    if pa.types.is_boolean(adopted.arrow) and pa.types.is_integer(arrow):
        return {"type": "boolean"}
    if not pa.types.is_timestamp(adopted.arrow) or own.time_format:
        return {}
    if arrow == pa.string():
        return {"type": "timestamptz" if adopted.arrow.tz else "timestamp"}
    is_instant = getattr(arrow, "tz", None) or own.timezone
    if adopted.arrow.tz:
        is_moment = pa.types.is_date32(arrow) or pa.types.is_timestamp(arrow)
        return {"type": "timestamptz"} if is_moment and not getattr(arrow, "tz", None) else {}
    if pa.types.is_date32(arrow):
        return {"type": "timestamp"}
    return {"write_timezone": own.write_timezone or "UTC"} if is_instant else {}
