"""Another tool's `cursor_query` with no `cursor`: it gives the position, and the query filters."""

import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tablehaul.connectors.messages import Selection
from tablehaul.connectors.protocols import DatabaseSource
from tablehaul.connectors.state import Existing
from tablehaul.engine import starting
from tablehaul.engine.cursors import DEFAULT_LOOKBACKS, Position, check_lookback
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.engine.templates import Bound, Scope, render
from tablehaul.errors import CancelledError, TransientError
from tablehaul.frozen import frozen
from tablehaul.schema import ordering
from tablehaul.schema.ordering import OrderKind

_WAIT_SECONDS, _PAUSE_SECONDS = 10, 0.2
_NAME = "cursor_query"
_DAY = r"\d{4}-\d\d-\d\d"
_FORMS: dict[OrderKind, str] = {
    "number": r"-?\d+(\.\d+)?",
    "date": _DAY,
    "local": rf"{_DAY}[ T][\d:.]+",
    "instant": rf"{_DAY}[ T][\d:.]+ ?(Z|[-+][\d:]+)",
}


@frozen
class Watermark:
    before: Position
    after: Position
    scope: Scope
    wide_open: Scope
    is_partial: bool  # the query leaves out the rows that were loaded before
    may_repeat: bool  # some of its rows may be in the table already


def _kind_of(value: str) -> OrderKind:
    return next((kind for kind, form in _FORMS.items() if re.fullmatch(form, value)), "text")


def _is_below(kind: OrderKind, one: str, other: str) -> bool:
    return one < other if kind == "text" else ordering.later(kind, one, other) != one


def _bounded(scope: Scope, kind: OrderKind, old: str | None, new: str | None) -> Scope:
    """A `cursor_query` that gives NULL has found no rows, so then none lies between the two."""
    return replace(
        scope,
        old=Bound(kind, old, ordering.lowest(kind)),
        new=Bound(kind, new, ordering.lowest(kind)),
    )


def find_watermark(
    run: Run, route: Route, existing: Existing, scope: Scope, *, starts_over: bool
) -> Watermark:
    """A merge overlaps by its lookback. An append cannot, since nothing tells its rows apart."""
    job, source = route.job, route.database
    settings, is_merge = job.settings, job.settings.mode == "merge"
    before = Position(_NAME, "text") if starts_over else _stored(run, route, existing)
    asking = _bounded(scope, before.kind, before.highest, None) if before.highest else scope
    found = source.value(render(_NAME, str(settings.cursor_query), asking, source.quoting))
    kind = before.kind if found is None else _kind_of(found)
    old = before.low and ordering.spell(kind, before.low)
    new = old if found is None else ordering.spell(kind, found)
    if old and new and kind != "text" and _is_below(kind, new, old):
        # The source has gone back, so any of its rows may be new.
        old = None
    # Once the value has fallen, loaded rows come again until it is back.
    top = (before.reached or before.highest) if kind == before.kind else None
    is_below = top and new and _is_below(kind, new, top)
    after = Position(
        _NAME, kind, new, new, start=settings.start_at, reached=top if is_below else None
    )
    if is_merge and old:
        check_lookback(kind, settings.lookback)
        lookback = DEFAULT_LOOKBACKS.get(kind) if settings.lookback is None else settings.lookback
        old = ordering.minus(kind, old, lookback) if lookback else old
    stored = Position.of(route.own_state(existing))
    last = stored.highest if stored else None
    overlaps = before.highest != last if last else settings.first_overlaps
    overlaps |= bool(before.reached or is_below)
    scopes = _bounded(scope, kind, old, new), _bounded(scope, kind, None, new)
    if new is None:
        scopes = scope, scope  # with no value to tell their kind by, the bounds are NULL
    queries = {render("query", job.query or "", each, source.quoting) for each in scopes}
    is_partial = len(queries) > 1
    return Watermark(before, after, *scopes, is_partial, overlaps or not is_partial)


def wait_for_writers(run: Run, source: DatabaseSource, selection: Selection) -> None:
    """An append has no overlap, so a row that commits below its position would be lost."""
    # One that has taken a value may not have written it yet. Any may also be idle for hours.
    _have_ended(run, source.open_transactions, _WAIT_SECONDS / 4)
    if not _have_ended(run, partial(source.open_writers, selection), _WAIT_SECONDS):
        raise TransientError(
            "a transaction that writes to the query's tables is still open, and its rows would "
            "be passed over."
        )


def _have_ended(run: Run, transactions: Callable[[], set[str]], seconds: float) -> bool:
    deadline, waiting = time.monotonic() + seconds, transactions()
    while waiting and time.monotonic() < deadline:
        if run.cancel.wait(_PAUSE_SECONDS):
            raise CancelledError
        waiting &= transactions()
    return not waiting


def _stored(run: Run, route: Route, existing: Existing) -> Position:
    job, state, start = route.job, route.own_state(existing), route.job.settings.start_at
    given = Position(_NAME, _kind_of(start or ""), highest=start, low=start)
    if starting.is_first_load(route, existing):
        return given
    assert state is not None
    is_merge = job.settings.mode == "merge"
    is_other = state.origin != route.origin or (is_merge and state.selection != job.selection)
    stored = Position.of(state)
    if stored is None or is_other or route.has_lost_its_rows(state, existing.table):
        return Position(_NAME, "text")
    # A start that the last load had too is only one that was not brought up to date.
    if run.options.follows_start and (is_merge or start != stored.start):
        stored = starting.followed(stored, start)
    return starting.runs_ago(route, stored) if is_merge else stored
