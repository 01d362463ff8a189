"""Hashing a few rows of a table, by which the next run knows it again."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa

from tablehaul.connectors.messages import Cursor, Selection, Window
from tablehaul.connectors.protocols import DatabaseSource
from tablehaul.engine.cursors import Sample
from tablehaul.engine.job import Job
from tablehaul.schema.names import digest
from tablehaul.schema.tables import Column

_SPREAD, AT_EACH_END = 12, 3
_BELOW_THE_TOP = (100, 10_000, 1_000_000)
MOST_ROWS_A_VALUE, _MOST_COLUMNS, _MOST_HASHES = 8, 32, 1000

Rows = dict[str, list[str]]


class Sampler:
    def __init__(
        self, source: DatabaseSource, rows: Selection, cursor: Cursor, columns: Sequence[Column]
    ) -> None:
        self._source, self._rows, self.cursor = source, rows, cursor
        self._all_rows = replace(rows, where=None)
        self._columns = {column.name: column for column in columns}

    def take(self, old: Sample | None, highest: str | None) -> Sample | None:
        if not (highest and self._columns):
            return None
        # From where the last one began, or a `where` could cost a scan on every run.
        start = old["first"] if old and self._rows.where else None
        within = Window(
            self.cursor, None if is_below(highest, start or highest) else start, highest
        )
        lows, highs = (
            self._source.first_values(self._rows, within, AT_EACH_END, from_top=from_top)
            for from_top in (False, True)
        )
        if not lows:
            return None
        lowest = lows
        if self._rows.where:
            lowest = self._source.first_values(self._all_rows, replace(within, low=None), 1) or lows
        names = list(self._columns)[:_MOST_COLUMNS]
        salt = (old and old["columns"] == names and old["salt"]) or secrets.token_hex(8)
        values = [*lows, *_spread(int(Decimal(lows[0])), int(Decimal(highest))), *highs]
        found = self._rows_at(self._rows, values, names, salt)
        return Sample(
            columns=names,
            types=self._types(names),
            first=lows[0],
            lowest=lowest[0],
            under=None,
            salt=salt,
            rows={value: rows[:MOST_ROWS_A_VALUE] for value, rows in found.items()},
        )

    def look_again(self, old: Sample) -> Rows | None:
        """The rows that are at its values now, whatever the `where`, if they can be compared."""
        if not (old["salt"] and old["types"] == self._types(old["columns"])):
            return None
        return self._rows_at(self._all_rows, list(old["rows"]), old["columns"], old["salt"])

    def look_under(self, old: Sample, new: Sample, low: str | None) -> tuple[Sample, bool]:
        """Whether rows have come below the old ones, out of reach of a window from `low` up."""
        floor, first = old["lowest"], old["under"]
        if low is None or not is_below(new["lowest"], floor):
            return new, False
        floor = min(floor, low, key=Decimal)
        below = Window(self.cursor, high=floor)
        found = self._source.first_values(self._rows, below, MOST_ROWS_A_VALUE + 1, from_top=True)
        under = next((value for value in found if is_below(value, floor)), None)
        if under is None:
            return new, False
        # If they have come on two runs, the cursor has stopped growing, and that is not forgotten.
        return new | {"lowest": floor, "under": first or under}, is_below(first, under)

    def _types(self, names: Sequence[str]) -> str:
        """A value of another type may be spelled, and so hashed, otherwise."""
        types = [column.type for name in names if (column := self._columns.get(name))]
        families = [type.native and type.native.builtin.split("(")[0] for type in types]
        return digest([(str(type.arrow), type.fraction) for type in types], families, size=8)

    def _rows_at(
        self, selection: Selection, values: Sequence[str], names: Sequence[str], salt: str
    ) -> Rows:
        columns, found = [self._columns[name] for name in names], Rows()

        def hashes(at: Sequence[str]) -> list[tuple[str, int]]:
            return self._source.row_hashes(selection, self.cursor, at, columns, _MOST_HASHES)

        if len(rows := hashes(values)) == _MOST_HASHES:
            # A few values have so many rows that they crowd the others out.
            ends = (end(values, key=Decimal) for end in (min, max))
            rows = [row for value in set(map(_plain, ends)) for row in hashes([value])]
        for value, row in rows:
            found.setdefault(_plain(value), []).append(digest(salt, row, size=6))
        return {value: sorted(rows) for value, rows in found.items()}


def steady_columns(job: Job, columns: Sequence[Column]) -> list[Column]:
    """Of a view or a query, whose values may change by themselves, as `now()` does."""
    if job.settings.adopt or "run.id" in (job.query or ""):
        return []
    return [column for column in columns if not pa.types.is_temporal(column.type.arrow)]


def _spread(low: int, high: int) -> list[str]:
    values = [low + (high - low) * at // _SPREAD for at in range(1, _SPREAD)]
    values += [high - step for step in _BELOW_THE_TOP if step < (high - low) // _SPREAD]
    return list(map(str, values))


def is_below(one: str | None, other: str) -> bool:
    return one is None or Decimal(one) < Decimal(other)


def _plain(number: str) -> str:
    text = f"{Decimal(number):f}"
    return text.rstrip("0").rstrip(".") if "." in text else text
