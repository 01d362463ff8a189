"""Leaving out the part of a window that holds just what the last run left in it."""

from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

from tablehaul.connectors.messages import Window
from tablehaul.connectors.protocols import Snapshot
from tablehaul.engine.cursors import Position
from tablehaul.engine.earlier_rows import NeedsAllRows
from tablehaul.engine.reading import Reading
from tablehaul.frozen import frozen
from tablehaul.schema import ordering
from tablehaul.schema.fitting import ColumnPlan

# Late rows land near the top, so the cuts are closest there.
_DISTANCES: dict[str, list[timedelta] | list[Decimal]] = {
    "number": [Decimal(4**power) for power in range(28, 0, -1)],
    "text": [],
    **{
        kind: [timedelta(seconds=4**power) for power in range(14, 0, -1)]
        for kind in ordering.TIME_KINDS
    },
}


@frozen
class Narrowed:
    reading: Reading
    position: Position | None = None  # to commit
    unchanged: bool = False


def narrow(
    reading: Reading, snapshot: Snapshot, columns: list[ColumnPlan], *, needs_all_rows: bool
) -> Narrowed:
    window, before, after = reading.selection.window, reading.before, reading.after
    if window is None or before is None or after is None:
        return Narrowed(reading, after)
    if before.mark and not reading.is_whole and snapshot.has_gained_old_rows(window, before.mark):
        raise NeedsAllRows("a new partition has rows below its window")
    # Rows above the user's bound are not read now, however unchanged they will be next time.
    after = replace(after, mark=snapshot.mark if window.high is None else None)
    old_cuts, new_cuts = _cuts(before), _cuts(after)
    next_window = Window(window.cursor, after.low, window.high, kin_by=window.kin_by)
    old = new = None
    if before.fingerprints and after.low == window.low and window.cursor.kind != "text":
        cuts = sorted({*old_cuts, *new_cuts}, key=lambda cut: ordering.to_number(before.kind, cut))
        if found := snapshot.fingerprints(columns, window, cuts):
            old, new = (
                [*(found[cuts.index(c)] for c in some), found[-1]] for some in (old_cuts, new_cuts)
            )
    else:
        old = snapshot.fingerprints(columns, window, old_cuts) if before.fingerprints else None
        new = snapshot.fingerprints(columns, next_window, new_cuts)
    after = replace(after, fingerprints=new)
    if old is None or before.fingerprints is None or needs_all_rows:
        return Narrowed(reading, after)

    same = [one == other for one, other in zip(old, before.fingerprints, strict=True)]
    starts = [cut for cut, is_same in zip(old_cuts, same, strict=False) if is_same]
    if starts:
        window = replace(window, low=starts[-1])
    snapshot.select_anew(selection := replace(reading.selection, window=window))
    return Narrowed(replace(reading, selection=selection), after, unchanged=same[-1])


def _cuts(position: Position) -> list[str]:
    """Only a window with no lower bound is large enough to be worth cutting."""
    kind, highest = position.kind, position.highest
    if position.low is not None or highest is None:
        return []
    below = (ordering.minus(kind, highest, distance) for distance in _DISTANCES[kind])
    return list(dict.fromkeys([*below, highest]))
