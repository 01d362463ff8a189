"""Noticing that a table's old rows have other values under the same times, as after a backfill."""

from tablehaul.engine.cursors import Position, Sample
from tablehaul.engine.reuse import Reuse
from tablehaul.engine.sampling import MOST_ROWS_A_VALUE, Rows, Sampler
from tablehaul.schema import ordering


def look_for_backfill(sampler: Sampler, before: Position, highest: str | None) -> Reuse:
    """The same rows serve from run to run, so that this mostly takes one query."""
    old = before.sample
    now = sampler.look_again(old) if old else None
    if old is None or now is None:
        return Reuse(sampler.take_ends(old, highest))
    is_backfilled = _has_changed(old["rows"], now, before)
    sample: Sample | None = old | {"rows": {v: r[:MOST_ROWS_A_VALUE] for v, r in now.items()}}
    if is_backfilled or not sampler.is_served_by(old, now):
        sample = sampler.take_ends(old, highest)
    return Reuse(sample, is_backfilled=is_backfilled)


def _has_changed(old: Rows, now: Rows, before: Position) -> bool:
    """At most of the values that the window does not reach. A row that is updated leaves them."""
    low, kind = before.low, before.kind
    left = [v for v in old.keys() & now.keys() if low and ordering.is_above(kind, low, v)]
    changed = [value for value in left if not set(old[value]) & set(now[value])]
    return 2 * len(changed) > len(left)
