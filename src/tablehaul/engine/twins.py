"""Keeping an append from adding a row beside one that it may be a changed form of."""

from collections.abc import Collection, Sequence

from tablehaul.config.tables import TableSettings
from tablehaul.connectors.messages import Twins
from tablehaul.engine.reading import Reading
from tablehaul.errors import reused_ids
from tablehaul.schema import ordering
from tablehaul.schema.fitting import ColumnPlan

_EDITED = (
    "a row has changed in the source since it was loaded, or another has taken its {}, and an "
    "append with no `key` would keep both. To follow such changes, give the table a `key` and "
    "`mode: merge`; with only a `key`, rows stay as they were loaded. `on_reused_cursor: add` "
    "keeps both."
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
        ids = key if reading.key or cursor is None else (cursor.target.name,)
        complaint = reused_ids()
    elif cursor in known and not (reading.key or settings.adopt):
        assert cursor is not None
        ids = _likely_ids(cursor, known)
        complaint = _EDITED.format(" and ".join(map(repr, ids)))
    else:
        return None
    # With no key, a row that differs in any way would be added a second time.
    compared = (c.target.name for c in known if c.change == "keep" or not reading.key)
    others = tuple(name for name in compared if name not in ids)
    return Twins(ids, others, complaint) if others else None


def _likely_ids(cursor: ColumnPlan, columns: Sequence[ColumnPlan]) -> tuple[str, ...]:
    """The cursor, and `id` or else the first column that can tell a row from its neighbours."""
    first, *rest = sorted(columns, key=lambda column: column.source.name.lower() != "id")
    if first == cursor and rest and ordering.order_kind(cursor.source.type) != "number":
        first = rest[0]
    return tuple(dict.fromkeys((cursor.target.name, first.target.name)))
