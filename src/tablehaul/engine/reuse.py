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
_MOST_ROWS_A_VALUE = 8

_Rows = dict[str, list[str]]


@frozen
class Reuse:
    sample: Sample | None = None
    taken: str | None = None  # a value that now belongs to other rows than were loaded
    intact: str | None = None  # a lower one that does not, if only the highest are taken
    is_unsure: bool = False  # that may be so, and only the destination can tell
    has_lower: bool = False  # values than the last run saw
    reached: str | None = None  # see `Position`

    def needs_all_rows(self, low: str | None, *, adds: bool) -> bool:
        is_unseen = self.has_lower or (adds and self.is_unsure)
        return bool((self.taken and not self.intact) or (is_unseen and low is not None))

    def widened(self, position: Position) -> Position:
        """So that its window has every value that may be taken."""
        if self.intact is None or position.low is None:
            return position
        low = ordering.later("number", position.floor, min(self.intact, position.low, key=Decimal))
        return replace(position, low=low, mark=None, fingerprints=None)

    def reaches(self, low: str | None) -> bool:
        """Whether a window from `low` up has values that other rows may have had."""
        return self.reached is not None and (low is None or Decimal(low) <= Decimal(self.reached))


class Sampler:
    def __init__(
        self, source: DatabaseSource, rows: Selection, cursor: Cursor, columns: Sequence[Column]
    ) -> None:
        self._source, self._selection, self.cursor = source, rows, cursor
        self._columns = {column.name: column for column in columns}

    def take(self, old: Sample | None, highest: str | None) -> tuple[Sample | None, _Rows | None]:
        """Also the rows that are now at the old sample's values, if they can be compared."""
        names, values = list(self._columns), self._values_up_to(highest)
        if old and not (old["salt"] and old["types"] == self._types(old["columns"])):
            old = None
        kept = old if old and old["columns"] == names else None
        salt = kept["salt"] if kept else secrets.token_hex(8)
        found = self._rows_at([*values, *(kept["rows"] if kept else ())], names, salt)
        rows = {v: found[v] for v in values if 0 < len(found.get(v, ())) <= _MOST_ROWS_A_VALUE}
        new = None
        if values:
            types = self._types(names)
            new = Sample(columns=names, types=types, lowest=values[0], salt=salt, rows=rows)
        if old and not kept:
            found = self._rows_at(list(old["rows"]), old["columns"], old["salt"])
        return new, found if old else None

    def _values_up_to(self, highest: str | None) -> list[str]:
        if not (highest and self._columns):
            return []
        ends = self._source.outermost(self._selection, self.cursor, highest, _AT_EACH_END)
        if not ends:
            return []
        low, high = (int(end(map(Decimal, ends))) for end in (min, max))
        spread = [low + (high - low) * at // _SPREAD for at in range(1, _SPREAD)]
        spread += [high - step for step in _BELOW_THE_TOP if step < (high - low) // _SPREAD]
        return sorted({_plain(str(value)) for value in (*ends, *spread)}, key=Decimal)

    def _types(self, names: Sequence[str]) -> str:
        """A value of another type may be spelled, and so hashed, otherwise."""
        types = (column.type for name in names if (column := self._columns.get(name)))
        return digest([(str(type.arrow), type.kind, type.fraction) for type in types], size=8)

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
        return Reuse(new, reached=last.reached)
    taken, intact = _taken(old["rows"], now) if old and now else (None, None)
    is_unsure = has_lower = False
    if state.selection == route.job.selection:
        has_lower = bool(old and new and Decimal(new["lowest"]) < Decimal(old["lowest"]))
        is_unsure = (
            has_lower
            or (old is not None and now is None)
            or horizon.highest is None
            or Decimal(horizon.highest) < Decimal(last.highest)
            or (state.origin, last.identity) != (route.origin, horizon.identity)
            or last.revision not in (None, revision)
        )
    reached = last.reached
    if taken or is_unsure:
        reached = ordering.later(cursor.kind, reached, last.highest)
    return Reuse(new, taken, intact, is_unsure, has_lower, reached)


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
