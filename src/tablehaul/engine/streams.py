"""The position in an API or a function, which is asked for its records since a value."""

import time
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

from tablehaul.config.tables import TableSettings
from tablehaul.connectors.messages import Cursor, Reach, Window
from tablehaul.connectors.protocols import StreamSource
from tablehaul.connectors.state import Existing, State
from tablehaul.engine.cursors import FEW_MINUTES, LOCAL_LOOKBACK, Position, check_lookback
from tablehaul.engine.hiding import refuse_masked_cursor
from tablehaul.engine.reading import Reading, Rereading, stored_position
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.engine.text_cursors import is_said_to_grow
from tablehaul.schema import numbered_times, ordering
from tablehaul.schema.strays import Strays

_OTHER_LOGIN = (
    "its login has changed, and may be another account's. If it is often renewed, give the "
    "table an `account`"
)


def with_window(
    route: Route, existing: Existing, reading: Reading, again: Rereading, reloads: bool
) -> Reading:
    name, settings = str(reading.cursor), route.job.settings
    refuse_masked_cursor(name, settings)
    assert isinstance(route.source, StreamSource)
    account, revision = route.source.account(settings), route.source.revision(reading.selection)
    stored = again.whole_because or (None if reloads else stored_position(route, existing))
    if settings.deletes != "ignore" and reading.mode == "merge" and not again.is_next_run:
        stored = None  # only all the records tell which are gone
    elif isinstance(stored, Position) and stored.identity not in (None, account):
        stored = _OTHER_LOGIN if settings.account is None else "its `account` has changed"
    elif isinstance(stored, Position) and stored.revision not in (None, revision):
        stored = "its function's code has changed"
    state = None if reloads else route.own_state(existing)
    before = replace(
        stored if isinstance(stored, Position) else Position(name, "text"),
        identity=account,
        revision=revision,
        reached=_ids_taken(route, state, account),
    )
    last = Position.of(state)
    before = replace(before, kind=last.kind) if last and before.reached else before
    unfilled = tuple(last.new_fields or ()) if last else ()
    because = stored if isinstance(stored, str) else None
    if unfilled and settings.backfill and not because:
        because = f"column {unfilled[0]!r} is new"
    backfilled = unfilled if because or stored is None else ()
    before = replace(before, new_fields=None if backfilled else list(unfilled) or None)
    # Asked for no start, a source may give only its recent records.
    left_off = last if because and last and last.column == name and last.low else None
    window = Window(Cursor(name, before.kind, name), None if backfilled else before.low)
    versions = tuple(column for column in settings.cursor or () if column not in reading.key)
    assert reading.selection.records is not None
    is_partial = window.low is not None and not again.is_follow_up
    records = replace(reading.selection.records, has_other_rows=is_partial)
    notes = [f"it is read whole: {because}"] if because else []
    if before.kind == "text" and before.highest and not before.low:
        notes.append(
            f"the cursor {name!r} is text, which need not grow, so each run asks for all "
            "records. If it always does, `lookback: 0` spares that."
        )
    return replace(
        reading,
        selection=replace(reading.selection, window=window, records=records),
        key=reading.key + versions if reading.mode == "append" and reading.key else reading.key,
        before=before,
        after=before,
        everything=replace(reading.selection, window=Window(window.cursor)),
        continues=isinstance(stored, Position),
        doubts_keys=before.reached is not None,
        left_off=left_off,
        has_more=left_off is not None and not again.is_follow_up,
        backfilled=backfilled,
        notes=tuple(notes),
    )


def _ids_taken(route: Route, state: State | None, account: str) -> str | None:
    """Up to this value, the table has rows that may be another account's or another server's."""
    last = Position.of(state)
    if not (state and last) or route.job.settings.on_reused_cursor == "ignore":
        return None
    has_moved = (state.origin, last.identity) != (route.origin, account)
    return (
        _later(last.kind, last.reached, last.highest)
        if has_moved and last.highest
        else last.reached
    )


def _later(kind: ordering.OrderKind, one: str | None, other: str) -> str:
    """Unlike a database's, this text sorts by its characters."""
    return max(one or "", other) if kind == "text" else ordering.later(kind, one, other)


def _below_strays(before: Position, found: Reach) -> str | None:
    if found.kind != "number":
        return found.tops[0] if found.kind == "text" else next(iter(found.past), None)
    low = Decimal(before.low or ordering.lowest("number"))
    values = [Decimal(value) for value in (*found.tops, *found.past, before.low) if value]

    def up_to(limit: Decimal) -> Decimal | None:
        return max((value for value in values if value <= limit), default=None)

    clocks = datetime.now(UTC).replace(tzinfo=None), datetime.now()
    has_all = len(found.tops) < ordering.NUMBERS_LOOKED_BACK
    known_from = None if has_all else Decimal(found.tops[-1])
    strays = Strays(before.column, low, up_to, lambda: clocks, known_from)
    highest = strays.below_all(values[0])
    return None if highest is None else f"{highest:f}"


def _may_settle(settings: TableSettings, text: str, now: datetime) -> bool:
    day = ordering.day_in(text)
    return is_said_to_grow(settings) or (day is not None and day <= now.date())


def position_after_stream(
    run: Run,
    route: Route,
    reading: Reading,
    found: Reach | None,
    new_fields: tuple[str, ...],
) -> Position:
    """After a whole read, no further than the last run's window would have started."""
    before, last = reading.before, reading.left_off
    assert before is not None
    after = _advanced(run, route, before, found) if found else before
    if last is None or last.low is None:
        return replace(after, new_fields=[*(before.new_fields or ()), *new_fields] or None)
    is_later = (
        after.kind == last.kind and _later(last.kind, last.low, after.low or last.low) == after.low
    )
    if is_later or after.low is None:
        return replace(after, kind=last.kind, low=last.low, reached=before.reached)
    return after


def _advanced(run: Run, route: Route, before: Position, found: Reach) -> Position:
    kind, now = found.kind, run.started_at.timestamp()
    if before.kind != kind:
        before = replace(before, kind=kind, highest=None, low=None, reached=None, safe=None)
    lookback = route.job.settings.lookback
    check_lookback(kind, lookback)
    if (highest := _below_strays(before, found)) is None:
        return before
    safe = highest
    if kind == "text" and not _may_settle(route.job.settings, safe, run.started_at):
        return replace(before, highest=_later(kind, before.highest, highest))
    if kind in ordering.TIME_KINDS:
        # A record that changed while the pages were being read may have been passed over.
        utc, local = (run.started_at.astimezone(zone).replace(tzinfo=None) for zone in (UTC, None))
        safe = min(safe, ordering.present(kind, utc, local), key=partial(ordering.to_number, kind))
        if lookback is None:
            lookback = LOCAL_LOOKBACK if kind == "local" else FEW_MINUTES
    elif kind == "number" and (ticks := numbered_times.ticks_per_second(Decimal(safe), now)):
        safe = str(min(Decimal(safe), Decimal(int(now) * ticks)))
        lookback = Decimal(FEW_MINUTES.seconds * ticks) if lookback is None else lookback
    elif kind == "number" and lookback is None:
        # Only values that the source gave are passed back, since not every number may be one.
        wait = LOCAL_LOOKBACK if numbered_times.shows_hours(Decimal(safe)) else FEW_MINUTES
        has_settled = now - before.safe_since >= wait.seconds
        top, first = safe, before.low or min(found.tops[-1], safe, key=Decimal)
        safe = _later(kind, before.safe if has_settled else None, first)
        if has_settled and before.safe != top:
            before = replace(before, safe=top, safe_since=time.time())
    low = ordering.minus(kind, safe, lookback) if lookback else safe
    is_past = _later(kind, before.reached, low) == low != before.reached
    return replace(
        before,
        highest=_later(kind, before.highest, highest),
        low=_later(kind, before.low, low),
        reached=None if is_past else before.reached,
    )
