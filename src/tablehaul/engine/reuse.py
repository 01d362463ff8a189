"""Noticing that a source hands out its cursor's values again, as after a TRUNCATE or a restore.

New rows then lie below the position, or have the key of a loaded row, and would be left out.
"""

from dataclasses import replace
from decimal import Decimal

from tablehaul.connectors.messages import Cursor, Horizon
from tablehaul.connectors.state import State
from tablehaul.engine.cursors import Position, Sample
from tablehaul.engine.route import Route
from tablehaul.engine.sampling import AT_EACH_END, MOST_ROWS_A_VALUE, Rows, Sampler, is_below
from tablehaul.frozen import frozen
from tablehaul.schema import ordering


@frozen
class Reuse:
    sample: Sample | None = None
    reached: str | None = None  # see `Position`
    taken: str | None = None  # a value that now belongs to other rows than were loaded
    intact: str | None = None  # a lower one that does not, if only the highest may be taken
    is_unsure: bool = False  # that may be so, and only the destination can tell
    has_lower: bool = False  # new rows, below all the old ones
    doubts_keys: bool = False  # see `Reading`
    is_crowded: bool = False  # a value with many rows may be taken; all its rows would tell
    is_freed: bool = False  # the highest row is gone, so any value above `intact` may be taken

    @property
    def reason(self) -> str:
        if self.has_lower:
            return (
                "new rows have lower cursor values than all the others. Once that has ended, run "
                "once with `on_reused_cursor: ignore`"
            )
        return (
            "the source may be using its cursor's values again. If its rows were only updated, "
            "`on_reused_cursor: ignore` spares this"
        )

    def needs_all_rows(self, low: str | None, *, adds: bool) -> bool:
        is_unseen = self.has_lower or self.is_crowded or (adds and self.is_unsure)
        may_all_be_taken = (self.taken or (self.is_freed and low is not None)) and not self.intact
        return bool(may_all_be_taken or (is_unseen and low is not None))

    def widened(self, position: Position) -> Position:
        """So that its window has every value that may be taken."""
        if self.intact is None or position.low is None:
            return position
        low = ordering.later("number", position.floor, min(self.intact, position.low, key=Decimal))
        return replace(position, low=low, mark=None, fingerprints=None)


def look_for_reuse(
    route: Route,
    state: State | None,
    sampler: Sampler,
    horizon: Horizon,
    revision: str | None,
    *,
    has_key: bool,
) -> Reuse:
    cursor = sampler.cursor
    if cursor.kind != "number" or route.job.settings.on_reused_cursor == "ignore":
        return Reuse()
    state = state and _last_loaded(route, state)
    last = Position.of(state)
    if not (state and last and (last.column, last.kind) == (cursor.column, cursor.kind)):
        return Reuse(sampler.take(None, horizon.highest))
    old = last.sample
    # In this order, so that a table which is emptied in between is noticed.
    new = sampler.take(old, horizon.highest)
    now = sampler.look_again(old) if old else None
    if last.identity is None or last.highest is None:
        return Reuse(new, last.reached, doubts_keys=last.reached is not None)
    telling = 1 if cursor.is_recycled else AT_EACH_END
    taken, intact = _taken(old["rows"], now, telling) if old and now else (None, None)
    # Of many rows at one value, those in the sample may just have been purged.
    sides = (old["rows"][taken], now[taken]) if old and now and taken else ()
    is_crowded = any(len(rows) >= MOST_ROWS_A_VALUE for rows in sides)
    if is_crowded:
        taken = intact = None
    is_freed = False
    if cursor.is_recycled and old and old["rows"] and now is not None and not taken:
        is_freed = max(old["rows"], key=Decimal) not in now
        intact = _highest_intact(old["rows"], now) if is_freed else None
    reached, has_lower, is_unsure = last.reached, False, False
    if state.selection == route.job.selection:
        is_lower = is_below(horizon.highest, last.highest)
        if old and new and not (is_lower or taken):
            new, has_lower = sampler.look_under(old, new, last.low)
        reached = ordering.later(cursor.kind, reached, last.highest) if is_lower else reached
        # With no key, a migration that changes any row would double it.
        has_same_rows = has_key and old is not None and now == old["rows"]
        is_unsure = (
            is_lower
            or has_lower
            or (old is not None and now is None)
            or (state.origin, last.identity) != (route.origin, horizon.identity)
            or (last.revision not in (None, revision) and not has_same_rows)
        )
    if route.job.settings.adopt and route.job.settings.mode == "append" and not is_unsure:
        # The other tool's job went on through updates, and so does this.
        taken, intact, is_crowded, is_freed = None, None, False, False
    doubts_keys = bool(reached or taken or is_unsure or is_crowded or is_freed)
    settled = horizon.highest if horizon.blind else horizon.safe
    reached = reached if reached and is_below(settled, reached) else None
    return Reuse(
        new, reached, taken, intact, is_unsure, has_lower, doubts_keys, is_crowded, is_freed
    )


def start_of_query(state: State | None, cursor: Cursor, low: str | None) -> str | None:
    """As its `cursor.old`, so that it gives the window's rows and the last sample's highest."""
    last = Position.of(state)
    is_same = last and (last.column, last.kind) == (cursor.column, cursor.kind)
    if low is None or not (is_same and last and last.sample):
        return low
    highest = sorted(last.sample["rows"], key=Decimal)[-AT_EACH_END:]
    return min([low, *highest], key=Decimal)


def _last_loaded(route: Route, state: State) -> State:
    """`state set` and `state reset` say nothing of which rows the table has."""

    def is_of_a_load(each: State) -> bool:
        return bool(each.position and (each.position["identity"] or each.position.get("reached")))

    if is_of_a_load(state) or not state.rows:
        return state
    history = reversed(route.destination.history(route.state_key))
    found = next((s for s in history if is_of_a_load(s) or s.selection != state.selection), state)
    return found if found.selection == state.selection else state


def _taken(old: Rows, now: Rows, telling: int) -> tuple[str | None, str | None]:
    """Updates reach some rows. New ones take most values, or the `telling` highest."""
    left = sorted(old.keys() & now.keys(), key=Decimal)
    changed = [value for value in left if not set(old[value]) & set(now[value])]
    if 2 * len(changed) > len(left) and len(changed) >= min(len(old), 2):
        return changed[-1], None
    if len(left) >= telling and set(left[-telling:]) <= set(changed):
        return changed[-1], _highest_intact(old, now)
    return None, None


def _highest_intact(old: Rows, now: Rows) -> str | None:
    intact = (value for value, rows in now.items() if set(rows) & set(old.get(value, ())))
    return max(intact, key=Decimal, default=None)
