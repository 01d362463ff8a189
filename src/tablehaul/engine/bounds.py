"""Trying a query's own conditions on `cursor.old` and `cursor.new`, however they are spelled."""

from collections.abc import Callable
from dataclasses import replace

from tablehaul.connectors.messages import Selection, Window
from tablehaul.connectors.protocols import DatabaseSource
from tablehaul.errors import ConfigError

Between = Callable[[str | None, str | None], Selection]  # the query, from `old` to `new`


def refuse_lost_ties(source: DatabaseSource, between: Between, at: Window) -> None:
    """A window's ends belong to it. `at` is a window of one value that some row has."""
    tight, wide = (replace(between(*ends), window=at) for ends in ((at.low, at.high), (None, None)))
    if tight != wide and _stays(lambda: source.count(wide) > source.count(tight)):
        raise ConfigError(
            "the query would miss rows whose cursor is NULL, or equals one of its bounds. Write "
            "`>= {{ cursor.old }}` and `<= {{ cursor.new }}`, and let NULLs through: a row that "
            "is read twice is loaded once."
        )


def refuse_overlap_or_gap(source: DatabaseSource, between: Between, at: str, end: str) -> None:
    """For an append with no `cursor`, in which one run's `new` is the next one's `old`."""

    def count(old: str | None, new: str) -> int:
        return source.count(between(old, new))

    if between(at, at) == between(None, at):
        return
    repeats = _stays(lambda: count(at, at) > count(end, end))  # a total has a row even then
    if repeats or _stays(lambda: count(None, end) > count(None, at) + count(at, end)):
        raise ConfigError(
            "from one run to the next, the query would repeat or miss rows. Write "
            "`> {{ cursor.old }}` and `<= {{ cursor.new }}`, or give the table a `cursor`."
        )


def _stays(is_wrong: Callable[[], bool]) -> bool:
    """Rows may come and go between two counts."""
    return all(is_wrong() for _ in range(3))
