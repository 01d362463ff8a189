"""Choosing a load's chunks, and taking up those of a load that was interrupted."""

import json
from dataclasses import replace

from tablehaul.connectors.messages import Chunk, Receipt, Staging
from tablehaul.connectors.protocols import Snapshot
from tablehaul.engine.capacity import chunks_for
from tablehaul.engine.columns import require_columns
from tablehaul.engine.cursors import Position
from tablehaul.engine.planning import Plan
from tablehaul.engine.reading import Reading
from tablehaul.engine.route import Route
from tablehaul.frozen import frozen
from tablehaul.schema import ordering
from tablehaul.schema.names import digest


@frozen
class Work:
    staging: Staging
    chunks: list[Chunk]  # still to do
    position: Position | None  # as of before the first chunk
    done: tuple[Receipt, ...] = ()
    notice: str | None = None


def choose_chunks(
    route: Route, reading: Reading, snapshot: Snapshot, plan: Plan
) -> tuple[list[Chunk], bool]:
    """Also whether they may come from different moments, which makes the load resumable.

    Only a merge catches up on what changed meanwhile, and only ranges of its key keep a row that
    changes within one chunk.
    """
    job, table, split = route.job, snapshot.table, route.job.settings.split
    if reading.selection.is_sorted or route.destination.holds_one_table:
        return [Chunk()], False
    resumable = (
        plan.load.mode == "merge"
        and reading.after is not None
        and reading.is_whole
        and not route.is_atomic
        and reading.key_is_unique
        and job.settings.on_bad_row == "fail"
        # Its ranges are stored, and would show values of the key.
        and not any(c.shape for c in plan.load.columns if c.source.name in table.key)
    )
    if split and (split.column in table.names or (job.own and job.own.split)):
        require_columns("split", [split.column], table)
        # Where chunks are of different moments, a row could move from one into another.
        may_move = snapshot.workers and route.source.workers_see == "later"
        if may_move and split.column not in table.key:
            return [Chunk()], False
        if reading.is_whole or reading.is_range:
            chunks = snapshot.split_as_told(split)
            return chunks, resumable and len(chunks) > 1 and split.column in table.key
    count = chunks_for(job.size, lanes := snapshot.workers or snapshot.readers)
    if resumable and count > lanes and (by_key := snapshot.split_by_key(count)):
        return by_key, True
    return snapshot.split(count if reading.is_whole else 1), False


def begin_work(
    route: Route, plan: Plan, chunks: list[Chunk], position: Position | None, *, resumable: bool
) -> Work:
    destination, load = route.destination, plan.load
    if not resumable or position is None:
        return Work(destination.prepare(load), chunks, position)
    types = [(c.source.name, c.source.type, c.target.name, c.target.type) for c in load.columns]
    shape = digest(
        plan.next_state.selection,
        plan.next_state.loaded,
        route.origin,
        load.raw,
        load.is_new,
        load.tag,
        *map(str, sum(types, ())),
    )
    base = {"version": plan.expected_version, "shape": shape}
    notice = None
    if unfinished := destination.unfinished(load.state_key):
        staging = Staging(load, unfinished.name, resumable=True)
        note = json.loads(unfinished.note)
        earlier = Position(**note["position"])
        obstacle = _obstacle(note["base"] == base, earlier, position, bool(unfinished.receipts))
        if obstacle is None:
            done = {receipt.chunk for receipt in unfinished.receipts}
            left = [Chunk(*chunk) for chunk in enumerate(note["chunks"]) if chunk[0] not in done]
            notice = f"resumed: {len(done)} of {len(note['chunks'])} chunks were staged before"
            return Work(staging, left, earlier, unfinished.receipts, notice)
        destination.discard(staging)
        notice = f"an interrupted load starts over: {obstacle}"
    note = {
        "base": base,
        # It will be caught up with, whatever its window held then.
        "position": replace(position, fingerprints=None).to_json(),
        "chunks": [chunk.condition for chunk in chunks],
    }
    return Work(destination.prepare(load, json.dumps(note)), chunks, position, notice=notice)


def _obstacle(same_base: bool, earlier: Position, now: Position, has_chunks: bool) -> str | None:
    if not same_base:
        return "the table's columns, settings or state have changed"
    went_back = earlier.highest is not None and (
        now.highest is None or ordering.is_above(now.kind, earlier.highest, now.highest)
    )
    if earlier.identity != now.identity or went_back:
        return "the source may have been restored"
    return None if has_chunks else "none of its chunks is whole"
