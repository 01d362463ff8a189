"""A cursor's position: below which value every row has been loaded. No connection is used here."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, TypedDict

from tablehaul.connectors.messages import Horizon
from tablehaul.connectors.state import State
from tablehaul.errors import ConfigError
from tablehaul.frozen import frozen
from tablehaul.schema import numbered_times, ordering
from tablehaul.schema.ordering import OrderKind

Lookback = timedelta | Decimal

# For values that are made a little before their row is written: by an application's clock, or
# by a writer that then waits for a lock. Local times repeat an hour when the clocks go back.
FEW_MINUTES = timedelta(minutes=5)
LOCAL_LOOKBACK = FEW_MINUTES + timedelta(hours=1)
_ZONES_APART = timedelta(days=2)
DEFAULT_LOOKBACKS: dict[OrderKind, Lookback] = {
    "instant": FEW_MINUTES,
    "local": LOCAL_LOOKBACK,
    "date": FEW_MINUTES,
    "number": Decimal(ordering.NUMBERS_LOOKED_BACK),
}


class Sample(TypedDict):
    """Rows from all over a table, by which the next run knows it again; see `engine.reuse`."""

    columns: list[str]
    types: str  # a digest
    first: str  # the lowest cursor value that passes the `where`
    lowest: str  # the lowest of all, but for any that came later, below the window
    under: str | None  # the highest of those, when they were first seen
    salt: str  # without it, the digests tell nothing; see `State.traces`
    rows: dict[str, list[str]]  # their digests, by cursor value


class Ends(TypedDict):
    """Salted hashes of the first and the last rows below a window; see `engine.backfills`."""

    form: str  # a digest of the columns
    salt: str
    below: str
    first: str
    last: str


@frozen
class Position:
    column: str
    kind: OrderKind
    highest: str | None = None  # seen so far
    low: str | None = None  # where the next window starts; None reads every row
    safe: str | None = None  # see `Horizon`
    safe_since: float = 0  # seconds since 1970
    pending: Mapping[str, Any] | None = None  # see `Horizon`
    identity: str | None = None  # None if it was set by hand
    mark: str | None = None
    fingerprints: list[str] | None = None  # of the next window's rows; see `engine.narrowing`
    floor: str | None = None  # no window starts below it; see `engine.starting`
    # For a cursor of several columns: the rows at the first value, up to the others, are not read.
    done: list[str] | None = None
    start: str | None = None  # a watermark's `start_at`
    revision: str | None = None  # a digest of the source table's definition and storage
    sample: Sample | None = None
    ends: Ends | None = None
    reached: str | None = None  # the source has gone back from this value, and will use it again
    trial_due: float = 0  # when a slow query's own bounds are next tried; see `engine.bounds`
    new_fields: list[str] | None = None  # that an API's earlier records are still to get
    is_stray: bool = False  # `highest` may be one; see `Horizon.ordinary`

    @classmethod
    def of(cls, state: State | None) -> "Position | None":
        return cls(**state.position) if state and state.position else None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def same_place_as(self, other: "Position") -> bool:
        """Whether a run that found no rows may keep the other as it is."""
        return replace(self, mark=other.mark, pending=other.pending) == other


def check_lookback(kind: OrderKind, lookback: Lookback | None) -> None:
    if not lookback:
        return
    if kind == "text":
        raise ConfigError("this cursor of text takes no `lookback`")
    if isinstance(lookback, timedelta) == (kind == "number"):
        wanted = "a plain number" if kind == "number" else "a time, such as 10m or 3 days"
        raise ConfigError(f"for this cursor, `lookback` is {wanted}")


def advance(old: Position, horizon: Horizon, lookback: Lookback | None, now: float) -> Position:
    """The position once a snapshot taken after `horizon` has been loaded."""
    kind = old.kind
    # Where the source shows nothing, a lookback that the user wrote out is their word for it.
    is_vouched_for = horizon.blind and lookback is not None
    safe = (horizon.ordinary or horizon.highest) if is_vouched_for else horizon.safe
    new = replace(
        old,
        highest=old.highest if horizon.highest is None else horizon.highest,
        is_stray=kind == "number" and horizon.ordinary not in (None, horizon.highest),
        pending=horizon.pending,
        # One set by hand may be ahead of the source, which is then not a sign of a restore.
        identity=horizon.identity if old.identity or horizon.highest is not None else None,
    )
    if safe is None:
        return new
    since = old.safe_since if safe == old.safe else now
    if kind == "text" and (lookback is None or lookback):
        low = _day_below(safe, lookback, now)
        return (
            replace(new, safe=safe, safe_since=since, low=max(old.low or "", low)) if low else new
        )
    if lookback is None:
        lookback = DEFAULT_LOOKBACKS.get(kind)
        if isinstance(lookback, Decimal):
            span = numbered_times.span_below(Decimal(safe), FEW_MINUTES, LOCAL_LOOKBACK, now)
            lookback = max(lookback, span)
        lasts = lookback if isinstance(lookback, timedelta) else FEW_MINUTES
        if kind == "number" and numbered_times.shows_hours(Decimal(safe)):
            lasts = LOCAL_LOOKBACK
        # The default ends once this read has followed its expiry, with no transaction in doubt.
        if safe == horizon.highest and not horizon.pending and now - since >= lasts.total_seconds():
            lookback = None
    low = ordering.minus(kind, safe, lookback) if lookback else safe
    return replace(new, safe=safe, safe_since=since, low=ordering.later(kind, old.low, low))


def _day_below(text: str, lookback: Lookback | None, now: float) -> str | None:
    """Nothing says that text grows, unless it starts with a date that is past."""
    day = ordering.day_in(text)
    if day is None or day - _ZONES_APART >= datetime.fromtimestamp(now, UTC).date():
        return None
    below = ordering.minus("date", str(day - _ZONES_APART), lookback or timedelta(0))
    return below if ordering.day_in(below) else None
