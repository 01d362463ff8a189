"""Noticing that a source hands out its cursor's values again, as after a TRUNCATE or a restore.

New rows then lie below the position, or have the key of a loaded row, and would be left out.
"""

from collections.abc import Sequence
from decimal import Decimal

from tablehaul.connectors.messages import Cursor, Horizon, Selection, State
from tablehaul.connectors.protocols import DatabaseSource
from tablehaul.engine.cursors import Position, Sample
from tablehaul.engine.route import Route
from tablehaul.frozen import frozen
from tablehaul.schema import ordering
from tablehaul.schema.names import digest
from tablehaul.schema.tables import Column

_SAMPLE_SIZE = 16


@frozen
class Reuse:
    sample: Sample | None = None
    has_other_rows: bool = False  # at most of the last sample's values
    reached: str | None = None  # see `Position`

    def reaches(self, low: str | None) -> bool:
        """Whether a window from `low` up has values that other rows may have had."""
        return self.reached is not None and (low is None or Decimal(low) <= Decimal(self.reached))


def look_for_reuse(
    route: Route, state: State | None, sampler: "Sampler", horizon: Horizon
) -> Reuse:
    cursor = sampler.cursor
    if cursor.kind != "number" or route.job.settings.on_reused_cursor == "ignore":
        return Reuse()
    last = Position(**state.position) if state and state.position else None
    if not (state and last and (last.column, last.kind) == (cursor.column, cursor.kind)):
        return Reuse(*sampler.renew(None, horizon.highest))
    sample, has_other_rows = sampler.renew(last.sample, horizon.highest)
    if last.identity is None or last.highest is None:
        return Reuse(sample, has_other_rows, last.reached)
    is_lower = horizon.highest is None or Decimal(horizon.highest) < Decimal(last.highest)
    is_another = (state.origin, last.identity) != (route.origin, horizon.identity)
    if has_other_rows or (state.selection == route.job.selection and (is_lower or is_another)):
        return Reuse(sample, has_other_rows, ordering.later("number", last.reached, last.highest))
    return Reuse(sample, reached=last.reached)


class Sampler:
    def __init__(
        self,
        source: DatabaseSource,
        selection: Selection,
        cursor: Cursor,
        columns: Sequence[Column],
    ) -> None:
        self._source, self._selection, self.cursor = source, selection, cursor
        self._columns = {column.name: column for column in columns}

    def renew(self, old: Sample | None, highest: str | None) -> tuple[Sample | None, bool]:
        """Also whether most of the old sample's values that are left now belong to other rows."""
        if not self._columns:
            return None, False
        names, values = list(self._columns), self._values_up_to(highest)
        if old and old["types"] != self._types(old["columns"]):
            old = None
        is_alike = old is not None and old["columns"] == names
        found = self._digests(names, [*values, *(old["rows"] if old and is_alike else ())])
        rows = {value: min(found[value]) for value in values if value in found}
        new = Sample(columns=names, types=self._types(names), rows=rows) if rows else None
        if old is None:
            return new, False
        if not is_alike:
            found = self._digests(old["columns"], list(old["rows"]))
        same = [row in found[value] for value, row in old["rows"].items() if value in found]
        return new, same.count(False) > same.count(True)

    def _values_up_to(self, highest: str | None) -> list[str]:
        lowest = highest and self._source.lowest(self._selection, self.cursor)
        if not (lowest and highest):
            return []
        low, high = int(Decimal(lowest)), int(Decimal(highest))
        steps = range(_SAMPLE_SIZE)
        return list(dict.fromkeys(str(low + (high - low) * at // steps[-1]) for at in steps))

    def _types(self, names: Sequence[str]) -> str:
        """A value of another type may be spelled, and so hashed, otherwise."""
        return digest([str(c.type) for name in names if (c := self._columns.get(name))], size=8)

    def _digests(self, names: Sequence[str], values: Sequence[str]) -> dict[str, list[str]]:
        columns, found = [self._columns[name] for name in names], dict[str, list[str]]()
        for value, row in self._source.row_hashes(self._selection, self.cursor, values, columns):
            found.setdefault(str(int(Decimal(value))), []).append(digest(row, size=8))
        return found
