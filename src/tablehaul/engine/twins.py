"""Keeping an append from adding a row beside one that it may be a changed form of."""

import re
from collections.abc import Collection, Sequence

import pyarrow as pa

from tablehaul.config.tables import TableSettings
from tablehaul.connectors.messages import Twins
from tablehaul.engine.reading import Reading
from tablehaul.errors import reused_ids
from tablehaul.schema import ordering
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.types import is_plain_text

_PARTS = 3
_LABEL = re.compile(r"((?i:_(id|key|no|code))|[a-z](Id|ID))$")
_EDITED = (
    "a row seems to have changed in the source since it was loaded, and an append with no `key` "
    "would keep both forms. To follow such changes, give the table a `key` and `mode: merge`; "
    "with only a `key`, rows stay as they were loaded. If they are different rows, "
    "`on_reused_cursor: add` keeps both."
)


def twins_to_refuse(
    reading: Reading,
    settings: TableSettings,
    columns: Sequence[ColumnPlan],
    key: tuple[str, ...],
    unknown: Collection[str],
) -> Twins | None:
    """`unknown` are the columns that the table's rows have no comparable values in."""
    cursor = next((c for c in columns if c.source.name == reading.cursor), None)
    if reading.key:
        known = [c for c in columns if c.is_read and c.target.name not in unknown]
    else:
        known = [c for c in columns if c.target.name in key]
    if reading.mode != "append" or settings.on_reused_cursor == "add" or not key:
        return None
    if reading.doubts_keys:
        ids, complaint = [key if reading.key or not cursor else (cursor.target.name,)], reused_ids()
    elif cursor and cursor in known and not (reading.key or settings.adopt):
        others, is_stream = [c for c in known if c != cursor], bool(reading.selection.records)
        ids, complaint = _likely_ids(cursor, others, is_stream=is_stream), _EDITED
        if reading.starts_over:  # since something has changed that may change any column
            ids = [(cursor.target.name,)]
    else:
        return None
    # With no key, a row that differs in any way would be added a second time.
    compared = (c.target.name for c in known if c.change == "keep" or not reading.key)
    names = tuple(dict.fromkeys([*(name for each in ids for name in each), *compared]))
    ids = [each for each in ids if len(each) < len(names)]
    return Twins(tuple(ids), names, complaint) if ids else None


def _likely_ids(
    cursor: ColumnPlan, others: list[ColumnPlan], *, is_stream: bool
) -> list[tuple[str, ...]]:
    """Sets of columns, each with the cursor, of which an edit is likely to leave one as it is."""
    kind = ordering.order_kind(cursor.source.type)
    if named := [column for column in others if column.source.name.lower() == "id"]:
        sets = [named]
    elif kind == "number" or is_stream:
        sets = [[]]
    else:
        parts = min(len(others), _PARTS)
        sets = [
            [column for at, column in enumerate(others) if at * parts // len(others) != left_out]
            for left_out in range(parts * (parts > 1))
        ]
        if len(others) >= _PARTS and kind != "date" and not is_plain_text(others[0].source.type):
            sets.append(others[:1])
        if labels := [column for column in others if _LABEL.search(column.source.name)]:
            sets.append(labels)
        # A day's figures may all be restated at once.
        sets.append([column for column in others if not _is_figure(column)])
    ids = (tuple(column.target.name for column in (cursor, *each)) for each in sets)
    return list(dict.fromkeys(ids))


def _is_figure(column: ColumnPlan) -> bool:
    type = column.source.type
    is_number = ordering.order_kind(type) == "number" or pa.types.is_floating(type.arrow)
    return is_number and not _LABEL.search(column.source.name)
