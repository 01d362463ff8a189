"""Keeping a record that is dated in the future from outranking its correction in a merge."""

from decimal import Decimal

from tablehaul.config.tables import TableSettings
from tablehaul.connectors.messages import Future
from tablehaul.engine.reading import Reading
from tablehaul.schema import ordering
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.futures import future_spans, has_numbered_times


def future_of(
    reading: Reading, settings: TableSettings, columns: list[ColumnPlan]
) -> Future | None:
    if not reading.ranked_by or settings.on_future_cursor == "highest":
        return None
    [cursor] = (column for column in columns if column.source.name == reading.ranked_by[0])
    spans = future_spans(cursor.source, cursor.target.type)
    is_lowest = settings.on_future_cursor == "lowest"
    return Future(spans, is_lowest, is_current=reading.before is not None) if spans else None


def strays_above(
    reading: Reading, settings: TableSettings, columns: list[ColumnPlan]
) -> str | None:
    """Else an API could never correct a record that it once gave with a time in the future."""
    before = reading.before
    if (
        not (reading.ranked_by and before)
        or before.kind == "text"
        or settings.on_future_cursor == "highest"
    ):
        return None
    [cursor] = (column for column in columns if column.source.name == before.column)
    is_moved = cursor.shape and cursor.shape.write_zone
    kinds = {ordering.order_kind(cursor.target.type), before.kind}
    # Among other numbers, one that stands out may well be the latest.
    are_times = kinds == {"number"} and has_numbered_times(cursor.source)
    if is_moved or not (are_times or kinds <= set(ordering.TIME_KINDS)):
        return None
    highest = before.highest or ordering.lowest(before.kind)
    # Some engines' bounds have whole seconds.
    return highest if before.kind == "number" else ordering.minus(before.kind, highest, Decimal(-1))
