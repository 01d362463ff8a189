"""Appending to a table that another tool has filled, and that other jobs may append to as well.

Its rows do not say whose they are. Once a second job shows, new rows are marked, and each job's
state keeps the cursor values among which its older rows lie.
"""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from tablehaul.connectors.messages import TAG_COLUMN, Cursor
from tablehaul.connectors.state import Existing, State, Unmarked
from tablehaul.engine import starting
from tablehaul.engine.reading import Reading
from tablehaul.engine.route import Route
from tablehaul.schema import ordering


def unmarked_rows(route: Route, existing: Existing, reading: Reading) -> Unmarked | None:
    """None if the table has none that a window of this source could meet."""
    window, table = reading.selection.window, existing.table
    if reading.mode != "append" or window is None or reading.selection.records:
        return None
    if not route.is_adopted or table is None or route.rebuild:
        return None
    own, cursor = route.own_state(existing), window.cursor
    if own and own.tagged:
        return own.unmarked and _as_stored(own, own.unmarked, reading, cursor)
    others = [state for state in existing.states if state is not own and state.rows]
    if own is None and others and all(state.tagged and not state.unmarked for state in others):
        return None
    is_marking = route.job.settings.mark_rows is not False and bool(
        route.shared or others or TAG_COLUMN in table.names
    )
    if is_marking and not starting.has_rows(route, existing):
        return None
    found = Unmarked(cursor.column, cursor.kind, _reached(own, reading, cursor), is_marking)
    if not is_marking:
        return found if found.by_key_to else None
    if own is None and found.by_key_to is None and others:
        return found.with_none_of_ours()
    found = replace(found, highest=_highest(route, existing, reading, cursor, found.by_key_to))
    return replace(found, by_key_to=None) if _goes_back(own, reading) else found


def has_changed_place(own: State | None, reading: Reading) -> bool:
    """Whether the load starts somewhere else than where this source's last one ended."""
    before = reading.before
    return not (own and own.position and before and before.highest == own.position["highest"])


def _goes_back(own: State | None, reading: Reading) -> bool:
    """Then rows may have been deleted to be loaded again, and their keys are no proof."""
    before, reached = reading.before, own and own.position and own.position["highest"]
    if not (reading.continues and before and reached and own and own.cursor == before.column):
        return False
    start = before.highest
    return start is None or ordering.is_above(before.kind, reached, start)


def _as_stored(own: State, stored: Unmarked, reading: Reading, cursor: Cursor) -> Unmarked:
    if (stored.column, stored.kind) != (cursor.column, cursor.kind) and stored.has_ours:
        return Unmarked(cursor.column, cursor.kind, None, True, lacks=stored.lacks)
    return replace(stored, by_key_to=None) if _goes_back(own, reading) else stored


def _reached(own: State | None, reading: Reading, cursor: Cursor) -> str | None:
    stored = own.position if own and own.cursor == cursor.column else None
    values = [
        stored["highest"] if stored and stored["kind"] == cursor.kind else None,
        reading.before.highest if reading.before else None,
    ]
    known = [value for value in values if value and cursor.kind != "text"]
    return ordering.later(cursor.kind, known[0], known[-1]) if known else None


def _highest(
    route: Route, existing: Existing, reading: Reading, cursor: Cursor, reached: str | None
) -> str | None:
    """A position leaves out times in the future, so for recent times the table has the say."""
    kind, after = cursor.kind, reading.after
    top = None if kind == "number" and after else starting.highest_loaded(route, existing, cursor)
    yesterday = str(datetime.now(UTC) - timedelta(days=1))
    if after and (kind == "number" or (top and not ordering.is_above(kind, top, yesterday))):
        top = after.highest or ordering.lowest(kind)
        top = ordering.just_above(kind, top) if cursor.is_fine else top
    return top and ordering.later(kind, reached, top)
