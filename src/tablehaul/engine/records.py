"""Deciding what a run reads from files, or from a source that is asked for rows since a value."""

from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal

from tablehaul.connectors.messages import Cursor, RecordSelection, Selection, Window
from tablehaul.connectors.protocols import FileSource, StreamSource
from tablehaul.connectors.state import Existing
from tablehaul.engine.columns import source_names
from tablehaul.engine.cursors import FEW_MINUTES, Position, check_lookback
from tablehaul.engine.files.arrivals import FileChoice
from tablehaul.engine.hiding import refuse_masked_cursor, refuse_redacted_key
from tablehaul.engine.reading import Reading, Rereading, scope_of, stored_position, supported
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.errors import ConfigError
from tablehaul.schema import ordering

_MONTH = timedelta(days=30).total_seconds()
_OTHER_LOGIN = (
    "its login has changed, and may be another account's. If it is often renewed, give the "
    "table an `account`"
)


def choose_records(run: Run, route: Route, existing: Existing, again: Rereading) -> Reading:
    settings, source = route.job.settings, route.source
    reloads = run.options.reloads and not again.is_next_run
    if run.options.has_range:
        raise ConfigError("--since and --until are for databases")
    if settings.checks.count_tolerance is not None:
        raise ConfigError("`count_tolerance` is for databases")
    cursors = tuple(settings.cursor or ())
    mode = supported(route, settings.mode or ("merge" if cursors else "replace"))
    table = None if route.rebuild else existing.table
    names = source_names(table, settings)
    is_fixed = table is not None and not route.has_made(existing)
    must_meet = is_fixed or (mode != "replace" and not reloads and isinstance(source, FileSource))
    records = RecordSelection(
        settings,
        columns=tuple(names.values()),
        order=tuple(names.values()) if must_meet and not settings.rename_columns else (),
        is_fixed=is_fixed,
        is_thorough=again.is_thorough,
    )
    key = tuple(settings.key or ()) if mode != "replace" else ()
    if mode == "append" and settings.on_reused_cursor == "add":
        key = ()
    if mode == "merge" and not key:
        key = tuple(names.get(name, name) for name in table.key) if table else ()
        if not key:
            raise ConfigError(
                "a merge needs a `key`. If the rows never change, use `mode: append`."
            )
    refuse_redacted_key(key, settings)
    own = None if mode == "replace" or reloads else route.own_state(existing)
    records = replace(
        records,
        merged_by=key if mode == "merge" else (),
        date_orders=own.date_orders if own else {},
    )
    selection = Selection(
        route.job.table, order=cursors or key if mode == "merge" else (), records=records
    )
    reading = Reading(
        selection, scope_of(run, route), mode, key, ranked_by=cursors if mode == "merge" else ()
    )
    if mode != "replace" and cursors:
        reading = replace(reading, cursor=cursors[0])
    if isinstance(source, FileSource):
        files = source.files(
            route.job.table,
            settings,
            required=(mode == "replace" or reloads or table is None) and not settings.allow_empty,
        )
        reading = replace(reading, key=(), cursor=None) if mode == "append" else reading
        return (
            reading
            if files is None
            else FileChoice(route, source, existing, run, reloads).choose(reading, files, again)
        )
    return _with_window(route, existing, reading, again, reloads) if reading.cursor else reading


def _with_window(
    route: Route, existing: Existing, reading: Reading, again: Rereading, reloads: bool
) -> Reading:
    name, settings = str(reading.cursor), route.job.settings
    refuse_masked_cursor(name, settings)
    stored = again.whole_because or (None if reloads else stored_position(route, existing))
    if settings.deletes != "ignore" and reading.mode == "merge" and not again.is_next_run:
        stored = None  # only all the records tell which are gone
    assert isinstance(route.source, StreamSource)
    account = route.source.account(settings)
    if isinstance(stored, Position) and stored.identity not in (None, account):
        stored = _OTHER_LOGIN if settings.account is None else "its `account` has changed"
    revision = route.source.revision(reading.selection)
    if isinstance(stored, Position) and stored.revision not in (None, revision):
        stored = "its function's code has changed"
    before = stored if isinstance(stored, Position) else Position(name, "text")
    reached = None if reloads else _ids_taken(route, existing, account)
    before = replace(before, identity=account, revision=revision, reached=reached)
    last = None if reloads else Position.of(route.own_state(existing))
    if isinstance(stored, str) and last and last.column == name and last.low:
        # Asked for no start, a source may give only its recent records.
        before = replace(before, pending={"kind": last.kind, "low": last.low})
    versions = tuple(column for column in settings.cursor or () if column not in reading.key)
    return replace(
        reading,
        selection=replace(
            reading.selection, window=Window(Cursor(name, before.kind, name), before.low)
        ),
        key=reading.key + versions if reading.mode == "append" and reading.key else reading.key,
        before=before,
        after=before,
        everything=replace(reading.selection, window=Window(Cursor(name, before.kind, name))),
        continues=isinstance(stored, Position),
        doubts_keys=reached is not None,
        has_more=before.pending is not None and not again.is_follow_up,
        is_catching_up=again.is_follow_up,
        notes=(f"it is read whole: {stored}",) if isinstance(stored, str) else (),
    )


def _ids_taken(route: Route, existing: Existing, account: str) -> str | None:
    """Up to this number, the table has rows that may be another account's or another server's."""
    state = route.own_state(existing)
    last = Position.of(state)
    if not (state and last) or route.job.settings.on_reused_cursor == "ignore":
        return None
    has_moved = (state.origin, last.identity) != (route.origin, account)
    if has_moved and last.kind == "number" and last.highest:
        return ordering.later("number", last.reached, last.highest)
    return last.reached


def _ticks_per_second(value: Decimal, now: datetime) -> int | None:
    """If it is a recent time, in seconds since 1970 or a fraction of them."""
    units = (10**digits for digits in (0, 3, 6, 9))
    return next((n for n in units if abs(float(value) / n - now.timestamp()) < _MONTH), None)


def position_after_stream(
    run: Run, route: Route, before: Position, found: tuple[ordering.OrderKind, str] | None
) -> Position:
    """After a whole read, no further than the last run's window would have started."""
    after = _advanced(run, route, replace(before, pending=None), found) if found else before
    if before.pending is None:
        return after
    kind, low = before.pending["kind"], before.pending["low"]
    if after.low is None:
        return replace(after, kind=kind, low=low, pending=None)
    is_later = after.kind == kind and (
        after.low > low if kind == "text" else ordering.is_above(kind, after.low, low)
    )
    return replace(after, low=low) if is_later else after


def _advanced(
    run: Run, route: Route, before: Position, found: tuple[ordering.OrderKind, str]
) -> Position:
    kind, highest = found
    lookback, safe = route.job.settings.lookback, highest
    check_lookback(kind, lookback)
    if kind in ordering.TIME_KINDS:
        # A record that changed while the pages were being read may have been passed over.
        start = (
            run.started_at
            if kind == "instant"
            else min(
                run.started_at.replace(tzinfo=None),
                run.started_at.astimezone().replace(tzinfo=None),
            )
        )
        safe = min(
            highest,
            ordering.spell(kind, str(start)),
            key=lambda value: ordering.to_number(kind, value),
        )
        lookback = FEW_MINUTES if lookback is None else lookback
    elif kind == "number" and (ticks := _ticks_per_second(Decimal(highest), run.started_at)):
        safe = str(min(Decimal(highest), Decimal(int(run.started_at.timestamp()) * ticks)))
        lookback = Decimal(FEW_MINUTES.seconds * ticks) if lookback is None else lookback
    low = ordering.minus(kind, safe, lookback) if lookback else safe
    earlier = before if before.kind == kind else replace(before, kind=kind, highest=None, low=None)
    if kind != "number" or not ordering.is_above(kind, earlier.reached or low, low):
        earlier = replace(earlier, reached=None)
    if kind == "text":
        return replace(
            earlier, highest=max(highest, earlier.highest or ""), low=max(low, earlier.low or "")
        )
    return replace(
        earlier,
        highest=ordering.later(kind, earlier.highest, highest),
        low=ordering.later(kind, earlier.low, low),
    )
