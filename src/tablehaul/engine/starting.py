"""Positions that come from elsewhere than the last commit: `start_at`, and earlier commits."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Literal

import pyarrow as pa

from tablehaul.connectors.messages import Cursor, Selection, Window
from tablehaul.connectors.protocols import Quoting
from tablehaul.connectors.state import Existing
from tablehaul.engine.columns import destination_column
from tablehaul.engine.cursors import Position
from tablehaul.engine.route import Route
from tablehaul.engine.run import LAST
from tablehaul.schema import ordering
from tablehaul.schema.ordering import OrderKind
from tablehaul.schema.strays import Strays
from tablehaul.schema.tables import Column

# For the other tool's late commits. A day, since it may have kept a time in any zone.
_DAY = timedelta(days=1)
_MOST_AHEAD_OF_UTC = timedelta(hours=14)
OVERLAPS: dict[OrderKind, timedelta | Decimal] = {
    "number": Decimal(1000),
    "instant": _DAY,
    "local": _DAY,
    "date": _DAY,
}


def is_first_load(route: Route, existing: Existing) -> bool:
    """With these settings. After `state reset` it is not, so that every row is read."""
    state = route.own_state(existing)
    return state is None or (state.position is None and state.selection != route.job.selection)


def has_rows(route: Route, existing: Existing) -> bool:
    return existing.table is not None and bool(route.destination.count(route.target, 1))


def highest_loaded(
    route: Route, existing: Existing, cursor: Cursor, up_to: str | None = None
) -> str | None:
    column = destination_column(route, existing, cursor.column)
    if column is None or cursor.kind == "text" or route.job.settings.write_timezone:
        return None
    found = route.destination.highest(route.target, column, up_to)
    return found and ordering.spell(cursor.kind, found)


def last_loaded(
    route: Route,
    existing: Existing,
    cursor: Cursor,
    *,
    in_doubt: Literal["lower", "higher", "as found"] = "as found",
) -> str | None:
    """How far the table's loads have come, which no placeholder or time in their future shows."""
    highest = partial(highest_loaded, route, existing, cursor)
    state, now = route.own_state(existing), datetime.now(UTC)
    ago = now - datetime.fromisoformat(state.published_at) if state else timedelta(0)
    if in_doubt == "higher" and cursor.kind in ("local", "date"):
        ago -= _MOST_AHEAD_OF_UTC
    utc, local = (clock - ago for clock in route.database.clocks())
    if cursor.kind != "number":
        return highest(ordering.present(cursor.kind, utc, local))

    def up_to(limit: Decimal | None) -> Decimal | None:
        found = highest(None if limit is None else f"{limit:f}")
        return None if found is None else Decimal(found)

    strays = Strays(cursor.column, Decimal(ordering.lowest("number")), up_to, lambda: (utc, local))
    below = strays.below_all if in_doubt == "lower" else strays.below_sure_ones
    top = up_to(None)
    last = top and below(top)
    return None if last is None else f"{last:f}"


def first_position(
    route: Route, existing: Existing, cursor: Cursor, rows: Selection, *, has_key: bool
) -> Position | None:
    given, kind = route.job.settings.start_at, cursor.kind
    if given is None:
        return None
    start = top = highest_loaded(route, existing, cursor)
    if given != LAST:
        start = ordering.spell(kind, given)
    is_last = top is not None and start == top  # which is also what most tools keep
    if is_last:
        start = top = last_loaded(route, existing, cursor, in_doubt="higher")
    if start is None:
        return None
    position = Position(cursor.column, kind, highest=start, low=start)
    if kind == "text" or not has_rows(route, existing):
        return _from_start_at(route, cursor, position)
    if has_key:
        low = last_loaded(route, existing, cursor, in_doubt="lower") if is_last else start
        return replace(position, low=low and ordering.minus(kind, low, OVERLAPS[kind]))
    # The other tool may have changed values, so its rows cannot be told again. None is read.
    floor = min(start, top or start, key=lambda value: ordering.to_number(kind, value))
    column = destination_column(route, existing, cursor.column)
    if column and top == floor and (above := _next_in(column, cursor, floor)):
        ties = replace(rows, window=Window(cursor, floor, above, exact=True))
        if route.database.count(ties) <= route.destination.count_at(route.target, column, floor):
            floor = above
    return replace(position, low=floor, floor=floor)


def _from_start_at(route: Route, cursor: Cursor, position: Position) -> Position:
    """For a position at `start_at`, with no rows in the table to compare those before it with."""
    settings, start = route.job.settings, position.highest
    assert start is not None
    if not settings.start_is_done:
        return replace(position, low=start)
    if len(settings.cursor or ()) > 1:
        return replace(position, low=start, done=[start, *settings.start_ties])
    return replace(position, low=_next_value(cursor, start) or start)


def rows_after(
    quoting: Quoting, cursors: Sequence[Cursor], values: Sequence[object], *, with_nulls: bool
) -> str:
    """A condition. `with_nulls` adds the rows in which a NULL hides their place."""
    sql = "1 = 0"
    for cursor, value in reversed(list(zip(cursors, values, strict=True))):
        bound = quoting.bound(cursor.kind, ordering.spell(cursor.kind, str(value)))
        column = cursor.expression
        is_null = f" OR {column} IS NULL" * with_nulls
        sql = f"({column} > {bound}{is_null} OR ({column} = {bound} AND {sql}))"
    return sql


def after_draining(route: Route, cursor: Cursor) -> Position | None:
    """For a table whose rows are taken away, while its position is kept outside."""
    settings = route.job.settings
    if not (settings.start_is_done and settings.start_at):
        return None
    start = ordering.spell(cursor.kind, settings.start_at)
    return _from_start_at(route, cursor, Position(cursor.column, cursor.kind, highest=start))


def _next_value(cursor: Cursor, value: str) -> str | None:
    """None for a date, since its day may get more rows."""
    if cursor.is_integer:
        return ordering.minus(cursor.kind, value, Decimal(-1))
    return ordering.just_above(cursor.kind, value) if cursor.kind in ("local", "instant") else None


def _next_in(column: Column, cursor: Cursor, value: str) -> str | None:
    """The destination's column also shows the step of decimals, and of SQLite's numbers."""
    type = column.type.arrow
    if cursor.kind == "number" and (pa.types.is_integer(type) or pa.types.is_decimal(type)):
        return ordering.minus("number", value, -Decimal(1).scaleb(-getattr(type, "scale", 0)))
    return _next_value(cursor, value)


def from_the_start(route: Route, existing: Existing, cursor: Cursor) -> Position:
    """For a whole read, which stays above the rows that were adopted with no key."""
    state, fresh = route.own_state(existing), Position(cursor.column, cursor.kind)
    stored = Position.of(state) or fresh
    is_same = (stored.column, stored.kind) == (cursor.column, cursor.kind)
    if not (stored.floor and is_same and has_rows(route, existing)):
        return fresh
    return replace(fresh, low=stored.floor, floor=stored.floor)


def followed(stored: Position, start: str | None) -> Position:
    """For a position that is also kept outside, where someone may have moved it."""
    start = start and ordering.spell(stored.kind, start)
    if start == stored.highest:
        return stored
    low = ordering.later(stored.kind, stored.floor, start) if start else stored.floor
    return Position(stored.column, stored.kind, highest=start, low=low, floor=stored.floor)


def followed_by_cursor(
    route: Route, existing: Existing, cursor: Cursor, stored: Position
) -> Position:
    settings, kind, floor = route.job.settings, cursor.kind, stored.floor
    start = settings.start_at and ordering.spell(kind, settings.start_at)
    after = start and (_next_value(cursor, start) or start)
    # Whoever goes back below the first start wants those rows, unless they cannot be told again.
    is_below = floor and (not after or ordering.is_above(kind, floor, after))
    if is_below and not (settings.text_may_differ and route.has_unmarked_rows(existing)):
        stored = replace(stored, floor=None)
    moved = followed(stored, start)
    if moved is stored or moved.highest is None or moved.low != moved.highest:
        return moved
    return _from_start_at(route, cursor, moved)


def runs_ago(route: Route, stored: Position) -> Position:
    """For `lookback_runs`. Only loads that moved the position count."""
    count = route.job.settings.lookback_runs
    if not count or stored.low is None:
        return stored
    positions = filter(None, map(Position.of, route.destination.history(route.state_key)))
    lows = {
        p.highest: p.low for p in positions if (p.column, p.kind) == (stored.column, stored.kind)
    }
    if len(lows) <= count:
        return stored
    low = list(lows.values())[-1 - count]
    low = ordering.later(stored.kind, stored.floor, low) if low else stored.floor
    return replace(stored, low=low, fingerprints=None)
