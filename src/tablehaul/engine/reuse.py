"""Noticing that a source hands out its cursor's values again, as after a TRUNCATE or a restore.

New rows then lie below the position, or have the key of a loaded row, and would be left out.
"""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from tablehaul.connectors.messages import Cursor, Horizon, Selection, State
from tablehaul.connectors.protocols import DatabaseSource
from tablehaul.engine.cursors import Position, Sample
from tablehaul.engine.route import Route
from tablehaul.frozen import frozen
from tablehaul.schema import ordering
from tablehaul.schema.names import digest
from tablehaul.schema.tables import Column

_SPREAD, _AT_EACH_END = 12, 3
_BELOW_THE_TOP = (100, 10_000, 1_000_000)
_MOST_ROWS_A_VALUE, _MOST_COLUMNS = 8, 32

_Rows = dict[str, list[str]]


@frozen
class Reuse:
    sample: Sample | None = None
    reached: str | None = None  # see `Position`
    taken: str | None = None  # a value that now belongs to other rows than were loaded
    intact: str | None = None  # a lower one that does not, if only the highest are taken
    is_unsure: bool = False  # that may be so, and only the destination can tell
    has_lower: bool = False  # new rows, below all the old ones
    doubts_keys: bool = False  # see `Reading`

    @property
    def reason(self) -> str:
        if self.has_lower:
            return (
                "new rows have lower cursor values than all the others. Once that has ended, run "
                "once with `on_reused_cursor: ignore`"
            )
        return "the source may be using its cursor's values again"

    def needs_all_rows(self, low: str | None, *, adds: bool) -> bool:
        is_unseen = self.has_lower or (adds and self.is_unsure)
        return bool((self.taken and not self.intact) or (is_unseen and low is not None))

    def widened(self, position: Position) -> Position:
        """So that its window has every value that may be taken."""
        if self.intact is None or position.low is None:
            return position
        low = ordering.later("number", position.floor, min(self.intact, position.low, key=Decimal))
        return replace(position, low=low, mark=None, fingerprints=None)


class Sampler:
    def __init__(
        self, source: DatabaseSource, rows: Selection, cursor: Cursor, columns: Sequence[Column]
    ) -> None:
        self._source, self._selection, self.cursor = source, rows, cursor
        self._unfiltered = replace(rows, where=None)  # or finding its ends could take a scan
        self._columns = {column.name: column for column in columns}

    def take(self, old: Sample | None, highest: str | None) -> tuple[Sample | None, _Rows | None]:
        """Also the rows that are now at the old sample's values, if they can be compared."""
        names, values = list(self._columns)[:_MOST_COLUMNS], self._values_up_to(highest)
        if old and not (old["salt"] and old["types"] == self._types(old["columns"])):
            old = None
        kept = old if old and old["columns"] == names else None
        salt = kept["salt"] if kept else secrets.token_hex(8)
        found = self._rows_at([*values, *(kept["rows"] if kept else ())], names, salt)
        rows = {v: found[v] for v in values if 0 < len(found.get(v, ())) <= _MOST_ROWS_A_VALUE}
        new = None
        if values:
            types = self._types(names)
            new = Sample(
                columns=names, types=types, lowest=values[0], under=None, salt=salt, rows=rows
            )
        if old and not kept:
            found = self._rows_at(list(old["rows"]), old["columns"], old["salt"])
        return new, found if old else None

    def look_under(self, old: Sample, new: Sample) -> tuple[Sample, bool]:
        """Whether rows have come below the old ones. If they keep coming, that stays so."""
        floor = old["lowest"]
        if not _is_below(new["lowest"], floor):
            return new, False
        ends = self._source.outermost(self._unfiltered, self.cursor, floor, _AT_EACH_END)
        under = max((end for end in ends if _is_below(end, floor)), key=Decimal, default=floor)
        first = old["under"]
        return new | {"lowest": floor, "under": first or under}, _is_below(first, under)

    def _values_up_to(self, highest: str | None) -> list[str]:
        if not (highest and self._columns):
            return []
        ends = self._source.outermost(self._unfiltered, self.cursor, highest, _AT_EACH_END)
        if not ends:
            return []
        low, high = (int(end(map(Decimal, ends))) for end in (min, max))
        spread = [low + (high - low) * at // _SPREAD for at in range(1, _SPREAD)]
        spread += [high - step for step in _BELOW_THE_TOP if step < (high - low) // _SPREAD]
        return sorted({_plain(str(value)) for value in (*ends, *spread)}, key=Decimal)

    def _types(self, names: Sequence[str]) -> str:
        """A value of another type may be spelled, and so hashed, otherwise."""
        types = [column.type for name in names if (column := self._columns.get(name))]
        families = [type.native and type.native.builtin.split("(")[0] for type in types]
        return digest([(str(type.arrow), type.fraction) for type in types], families, size=8)

    def _rows_at(self, values: Sequence[str], names: Sequence[str], salt: str) -> _Rows:
        columns, found = [self._columns[name] for name in names], _Rows()
        for value, row in self._source.row_hashes(self._selection, self.cursor, values, columns):
            found.setdefault(_plain(value), []).append(digest(salt, row, size=6))
        return {value: sorted(rows) for value, rows in found.items()}


def look_for_reuse(
    route: Route, state: State | None, sampler: Sampler, horizon: Horizon, revision: str | None
) -> Reuse:
    cursor = sampler.cursor
    if cursor.kind != "number" or route.job.settings.on_reused_cursor == "ignore":
        return Reuse()
    state = state and _last_loaded(route, state)
    last = Position(**state.position) if state and state.position else None
    if not (state and last and (last.column, last.kind) == (cursor.column, cursor.kind)):
        return Reuse(sampler.take(None, horizon.highest)[0])
    old = last.sample
    new, now = sampler.take(old, horizon.highest)
    if last.identity is None or last.highest is None:
        return Reuse(new, last.reached, doubts_keys=last.reached is not None)
    taken, intact = _taken(old["rows"], now) if old and now else (None, None)
    reached, has_lower, is_unsure = last.reached, False, False
    if state.selection == route.job.selection:
        is_lower = _is_below(horizon.highest, last.highest)
        if old and new and not (is_lower or taken):
            new, has_lower = sampler.look_under(old, new)
        reached = ordering.later(cursor.kind, reached, last.highest) if is_lower else reached
        is_unsure = (
            is_lower
            or has_lower
            or (old is not None and now is None)
            or (state.origin, last.identity) != (route.origin, horizon.identity)
            or last.revision not in (None, revision)
        )
    doubts_keys = bool(reached or taken or is_unsure)
    settled = horizon.highest if horizon.blind else horizon.safe
    reached = reached if reached and _is_below(settled, reached) else None
    return Reuse(new, reached, taken, intact, is_unsure, has_lower, doubts_keys)


def _is_below(one: str | None, other: str) -> bool:
    return one is None or Decimal(one) < Decimal(other)


def _last_loaded(route: Route, state: State) -> State:
    """`state set` and `state reset` say nothing of which rows the table has."""

    def is_of_a_load(each: State) -> bool:
        return bool(each.position and (each.position["identity"] or each.position.get("reached")))

    if is_of_a_load(state) or not state.rows:
        return state
    history = reversed(route.destination.history(route.state_key))
    found = next((s for s in history if is_of_a_load(s) or s.selection != state.selection), state)
    return found if found.selection == state.selection else state


def _taken(old: _Rows, now: _Rows) -> tuple[str | None, str | None]:
    """Updates reach some rows. New ones take most values or, after a restore, the highest."""
    left = sorted(old.keys() & now.keys(), key=Decimal)
    changed = [value for value in left if not set(old[value]) & set(now[value])]
    if 2 * len(changed) > len(left) and len(changed) >= min(len(old), 2):
        return changed[-1], None
    if len(left) > _AT_EACH_END and set(left[-_AT_EACH_END:]) <= set(changed):
        return changed[-1], [value for value in left if value not in changed][-1]
    return None, None


def _plain(number: str) -> str:
    text = f"{Decimal(number):f}"
    return text.rstrip("0").rstrip(".") if "." in text else text
