"""Trying a query's own conditions on `cursor.old` and `cursor.new`, however they are spelled.

They may only spare it work: within a window, it has to give what it would give without them.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

import pyarrow as pa

from tablehaul.connectors.messages import Cursor, Selection, Window
from tablehaul.connectors.protocols import DatabaseSource
from tablehaul.engine.comparisons import Comparison, rewritten
from tablehaul.errors import ConfigError, ConnectorError, TransientError
from tablehaul.schema import ordering
from tablehaul.schema.tables import Column

Between = Callable[[str | None, str | None], Selection]  # the query, from `old` to `new`

# A trial that takes longer is repeated only after a pause of so many times its length.
SLOW_SECONDS, PAUSE_FACTOR = 10, 100

_RECENT: dict[str, Decimal | timedelta] = {
    "number": Decimal(1000),
    **dict.fromkeys(ordering.TIME_KINDS, timedelta(days=1)),
}
# Ends that any engine can compute with. In SQLite, times are text until a row shows otherwise.
_ORDINARY_NUMBERS = ("0", "2000000000")
_ORDINARY_DAYS = ("1972-01-01", "2036-01-01")
_ALWAYS = "1 = 1"
_MOST_COLUMNS = 200
_JOINS_TEXT = re.compile(r"(?i)(agg|group_concat|\blist)\s*\(|for\s+(xml|json)")
# A sum of floats depends on the order in which its rows are read.
_TOLERANCE = 1e-3
# Text that changes by itself, as a clock's, is now and then of one length before and after.
_REPEATS = 5

_OVERFLOWS = (
    "the query loses rows when `cursor.old` or `cursor.new` is missing, as on a first run: they "
    "are then printed as extreme values, on which its arithmetic overflows. Put those conditions "
    "within `{% if cursor.old %}` and `{% if cursor.new %}`."
)
_LOSES_ROWS = (
    "the query's condition on `cursor.old` or `cursor.new` leaves out rows of the window, such as "
    "those at its ends or with a NULL cursor. Write `(COLUMN >= {{ cursor.old }} OR COLUMN IS "
    "NULL)` for the very value that is the cursor, and leave `cursor.new` out: a row that is read "
    "twice is loaded once."
)
_LOSES_NULLS = (
    "the query's condition on `cursor.old` or `cursor.new` leaves out rows whose {!r} is NULL, or "
    "no date among dates, as empty text is. To load them, let them pass, as in "
    "`(COLUMN >= {{{{ cursor.old }}}} OR COLUMN IS NULL)`, and leave `cursor.new` out; or take the "
    "condition out. If they are not wanted, say so, as by `AND COLUMN IS NOT NULL`."
)
_GAINS_ROWS = (
    "with `cursor.old`, the query gives rows that it does not give without, as under a LIMIT, "
    "which can keep a load from ever getting further. To load in steps, use a `cursor_query`."
)
_CHANGES_VALUES = (
    "the query's condition on `cursor.old` changes the values of {!r}, as when a total is taken "
    "of only the recent rows. Take it out, since tablehaul applies the window to the result."
)


def try_missing_bounds(source: DatabaseSource, between: Between, cursor: Cursor) -> None:
    """MySQL and SQLite make NULL of what overflows, and no row passes that."""
    ends = _ORDINARY_NUMBERS if cursor.kind == "number" else _ORDINARY_DAYS
    ordinary = between(*(ordering.spell(cursor.kind, end) for end in ends))
    if ordinary == (wide := between(None, None)):
        return
    # Before and after, since rows may come and go meanwhile.
    before, rows = source.count(ordinary), source.count(wide)
    if rows < before and rows < source.count(ordinary):
        raise ConfigError(_OVERFLOWS)


def try_nulls(
    source: DatabaseSource,
    between: Between,
    cursor: Cursor,
    columns: Sequence[Column],
    top: str | None,
    *,
    in_full: bool,
) -> None:
    """No stand-in for a bound lets a NULL pass, so here the comparisons themselves are changed."""
    quoting, (one, other) = source.quoting, _two_values(cursor.kind, top)
    tight, moved = between(one, one), between(other, other)
    if tight == moved:
        return

    def is_missing(value: str) -> str:
        has_dates = cursor.kind == "text" and top and ordering.day_in(top)
        is_no_date = f" OR {value} < '{ordering.BELOW_ALL_DAYS}'" if has_dates else ""
        return quoting.is_missing(value, cursor.kind) + is_no_date

    is_null = is_missing(cursor.expression)
    tight = replace(tight, where=f"({tight.where}\n) AND ({is_null})" if tight.where else is_null)

    def finds_more(rewrite: Callable[[Comparison], str]) -> bool:
        wide = replace(
            tight, query=rewritten(tight.query or "", moved.query or "", quoting, rewrite)
        )
        try:
            found = source.count(wide)
        except ConnectorError as error:
            if isinstance(error, TransientError):
                raise
            return False  # the rewriting is at fault; the query as it was has just been run
        return found > 0 and found > source.count(tight) and not is_only_doubled(wide)

    def is_only_doubled(wide: Selection) -> bool:
        """As when they come by a `UNION ALL` of their own."""
        hashed = [c for c in columns if not pa.types.is_floating(c.type.arrow)][:_MOST_COLUMNS]
        given, found = (map(_number, source.totals(each, hashed)) for each in (tight, wide))
        return all(_agree(2 * once, twice) for once, twice in zip(given, found, strict=True))

    def or_null(comparison: Comparison) -> str:
        if comparison.other_side is None:
            return _ALWAYS
        return f"{comparison.text} OR {is_missing(f'({comparison.other_side})')}"

    # With no bound, a query may cost as much as a whole read.
    is_due = in_full or finds_more(or_null)
    # Twice, since rows may come and go meanwhile.
    if is_due and all(finds_more(lambda _: _ALWAYS) for _ in range(2)):
        raise ConfigError(_LOSES_NULLS.format(cursor.column))


def holds_back(source: DatabaseSource, between: Between, window: Window, top: str | None) -> bool:
    """Whether `cursor.new` keeps out rows in the future, which move no position."""
    kind = window.cursor.kind
    if top is None or kind == "text":
        return False
    if (unbounded := between(window.low, None)) == between(window.low, top):
        return False
    day = timedelta(days=-1)
    start = ordering.minus(kind, top, day) if kind == "date" else ordering.just_above(kind, top)
    return source.count(replace(unbounded, window=Window(window.cursor, start, exact=True))) > 0


def _two_values(kind: ordering.OrderKind, top: str | None) -> tuple[str, str]:
    """They are printed in as many words, so numbers have one sign."""
    if kind == "text":
        return top or "", f"{top or ''}0"
    top = top or ordering.spell(
        kind, (_ORDINARY_NUMBERS if kind == "number" else _ORDINARY_DAYS)[1]
    )
    is_positive = kind == "number" and not top.startswith("-")
    return top, ordering.minus(kind, top, -_RECENT[kind] if is_positive else _RECENT[kind])


def try_bounds(
    source: DatabaseSource, between: Between, cursor: Cursor, columns: Sequence[Column], top: str
) -> None:
    """`top` is a value that some row has."""
    if between(top, top) == between(None, None):
        return
    kind = cursor.kind
    # The oldest rows are the least likely to change meanwhile.
    found = source.first_values(between(None, None), Window(cursor, high=top), 1)
    oldest = ordering.spell(kind, found[0]) if found else top
    recent = top if kind == "text" else ordering.minus(kind, top, _RECENT[kind])
    compared = columns[:_MOST_COLUMNS]
    for low, high in dict.fromkeys([(oldest, oldest), (top, top), (recent, None)]):
        end = ordering.just_above(kind, high) if high and cursor.is_fine else high
        window = Window(cursor, low, end)
        tight = replace(between(low, end), window=window)
        wide = replace(between(None, None), window=window)
        if all(complaint := _compare(source, tight, wide, compared) for _ in range(_REPEATS)):
            raise ConfigError(complaint)


def _is_exact(column: Column, query: str) -> bool:
    """Text and lists that are put together may come in any order."""
    type = column.type
    is_untyped = type.native is not None and not type.native.name  # as is all that SQLite computes
    if type.is_text and type.kind in (None, "opaque") and not is_untyped:
        return not _JOINS_TEXT.search(query)
    is_plain = pa.types.is_floating(type.arrow) or pa.types.is_boolean(type.arrow)
    return is_untyped or is_plain or ordering.order_kind(type) not in (None, "text")


def _compare(
    source: DatabaseSource, tight: Selection, wide: Selection, columns: Sequence[Column]
) -> str:
    """A difference counts only in what stood still meanwhile, as `now()` does not."""
    exact = [column for column in columns if _is_exact(column, wide.query or "")]
    others = [c for c in columns if c not in exact and not pa.types.is_binary(c.type.arrow)]
    expected, found = (source.totals(each, exact, others) for each in (wide, tight))
    if all(map(_agree, expected, found)):
        return ""
    again = source.totals(wide, exact, others)
    if not expected[0] == found[0] == again[0]:
        complaint = _LOSES_ROWS if found[0] < expected[0] else _GAINS_ROWS
        return complaint if expected[0] == again[0] else ""
    for column, first, other, last in zip(
        exact + others, expected[1:], found[1:], again[1:], strict=False
    ):
        if first == last and not _agree(first, other):
            return _CHANGES_VALUES.format(column.name)
    return ""


def _number(total: float | Decimal | str | None) -> float:
    return total if isinstance(total, float) else int(total or 0)


def _agree(one: object, other: object) -> bool:
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=_TOLERANCE)
    return one == other
