"""Trying a query's own conditions on `cursor.old` and `cursor.new`, however they are spelled."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

from tablehaul.connectors.messages import Cursor, Selection, Window
from tablehaul.connectors.protocols import DatabaseSource
from tablehaul.errors import ConfigError
from tablehaul.schema import ordering

Between = Callable[[str | None, str | None], Selection]  # the query, from `old` to `new`

_STEPS: dict[str, Decimal | timedelta] = {"number": Decimal(1), "date": timedelta(days=1)}


def refuse_lost_ties(source: DatabaseSource, between: Between, cursor: Cursor, top: str) -> None:
    """A window's ends belong to it. `top` is a value that some row has."""
    if between(top, top) == between(None, None):
        return
    # The oldest rows are the least likely to change meanwhile.
    found = source.first_values(between(None, None), Window(cursor, high=top), 1)
    low = ordering.spell(cursor.kind, found[0]) if found else top
    at = Window(cursor, low, ordering.just_above(cursor.kind, low) if cursor.is_fine else low)
    tight, wide = (replace(between(*ends), window=at) for ends in ((low, at.high), (None, None)))
    if _stays(lambda: source.count(wide) > source.count(tight)):
        raise ConfigError(
            "the query gives rows that it would miss at the ends of a window. Write "
            "`>= {{ cursor.old }}`, and leave `cursor.new` out: a row that is read twice is "
            "loaded once. Rows with a NULL cursor have to pass on every run, or on none."
        )


def refuse_overlap_or_gap(
    source: DatabaseSource,
    between: Between,
    kind: ordering.OrderKind,
    at: str,
    *,
    may_overlap: bool,
) -> None:
    """With no `cursor`, this run's `new`, which is `at`, will be the next one's `old`."""

    def count(old: str, new: str) -> int:
        return source.count(between(old, new))

    def overlaps() -> bool:
        rows, end = count(at, at), ordering.greatest(kind)
        return rows > 0 and rows > count(end, end)  # a total has a row even there

    def has_gap() -> bool:
        step = _STEPS.get(kind, timedelta(seconds=1))
        below, above = (ordering.minus(kind, at, each) for each in (step, -step))
        return count(below, above) > count(below, at) + count(at, above)

    if between(at, at) == between(None, at):
        return
    if (not may_overlap and _stays(overlaps)) or (kind != "text" and _stays(has_gap)):
        raise ConfigError(
            "from one run to the next, the query would repeat or miss rows. Write "
            "`> {{ cursor.old }}` and `<= {{ cursor.new }}`, or give the table a `cursor`."
        )


def _stays(is_wrong: Callable[[], bool]) -> bool:
    """Rows may come and go between two counts."""
    return all(is_wrong() for _ in range(3))
