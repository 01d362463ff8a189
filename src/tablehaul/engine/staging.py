"""Reading one table into staging, and making the commit that would publish it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from tablehaul.connectors.messages import (
    FILE_COLUMN,
    Commit,
    Hooks,
    Load,
    Published,
    Removal,
    Selection,
    Staging,
)
from tablehaul.connectors.protocols import Snapshot, StreamSource, TakeSnapshot
from tablehaul.connectors.state import Existing, KeyForms
from tablehaul.engine.checks import run_checks
from tablehaul.engine.chunking import Work, begin_work, choose_chunks
from tablehaul.engine.cursors import Position
from tablehaul.engine.events import TableStarted
from tablehaul.engine.narrowing import narrow
from tablehaul.engine.ownership import strangers_error
from tablehaul.engine.planning import Plan, plan_load
from tablehaul.engine.reading import NothingToLoad, Reading
from tablehaul.engine.results import ColumnMapping
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.engine.transfer import Transfer
from tablehaul.errors import (
    CancelledError,
    ConflictError,
    TransientError,
)

NewTransfer = Callable[[Run, Route, Snapshot, Staging], Transfer]


def column_mappings(load: Load) -> tuple[ColumnMapping, ...]:
    return tuple(
        ColumnMapping(
            c.source.name, str(c.source.type), c.target.name, str(c.target.type), c.change
        )
        for c in load.columns
    )


class TableStaging:
    def __init__(
        self, run: Run, route: Route, existing: Existing, reading: Reading, version: str
    ) -> None:
        self._run, self.route, self._existing, self._version = run, route, existing, version
        self.reading = reading
        self.result = replace(
            route.succeeded(reading.mode, reading.notes), position=reading.last_file
        )
        self._plan: Plan | None = None
        self._work: Work | None = None
        self.transfer: Transfer | None = None
        self.reads_unchanged_rows = False
        self._removal: Removal | None = None
        self._live_rows: int | None = None
        self._key_forms: KeyForms = {}
        self.progress = run.progress[route.job.name]

    @property
    def has_more(self) -> bool:
        """A resumed load has to catch up, and files with other columns are merged after these."""
        is_resumed = self._work and self._work.done
        backfills = self._plan and self._plan.to_backfill and self.route.job.settings.backfill
        return bool(is_resumed or self.reading.has_more or backfills)

    def stage(
        self,
        take_snapshot: Callable[[], AbstractContextManager[Snapshot]],
        new_transfer: NewTransfer,
    ) -> None:
        progress, window = self.progress, self.reading.selection.window
        state = self._existing.state_of(self.route.state_key)
        progress.table_rows = state.rows if state else None
        progress.read_from = progress.read_from or (window.low if window else None)
        try:
            self.reading.stop_if_nothing_to_load()
            progress.enter("wait")
            with take_snapshot() as snapshot:
                progress.enter("plan")
                self._stage(snapshot, new_transfer)
        except NothingToLoad as reason:
            if self.reading.mode != "replace" and not self._run.options.reloads:
                self.route.destination.refuse_rollback(self.route.target)
            self.result = replace(
                self.result, notes=(*self.result.notes, *filter(None, [str(reason)]))
            )

    def _stage(self, snapshot: Snapshot, new_transfer: NewTransfer) -> None:
        run, route, reading, name = self._run, self.route, self.reading, self.route.job.name
        run.emit(TableStarted(name, snapshot.table.estimated_rows if reading.is_whole else None))
        self.progress.source_columns = snapshot.table.names
        self._plan = plan = plan_load(
            route, reading, snapshot, self._existing, reloads=run.options.reloads
        )
        if plan.load.mode == "append" and not plan.load.key and not reading.files:
            self._refuse_second_append()
        is_counted = route.job.settings.checks.count_tolerance is not None
        columns = plan.load.read_columns
        needs_all_rows = is_counted or bool(plan.load.fill) or self.reads_unchanged_rows
        narrowed = narrow(reading, snapshot, columns, needs_all_rows=needs_all_rows)
        self.reading = reading = narrowed.reading
        chunks, resumable = (
            ([], False) if narrowed.unchanged else choose_chunks(route, reading, snapshot, plan)
        )
        self._work = work = begin_work(route, plan, chunks, narrowed.position, resumable=resumable)
        if work.notice:
            run.notify(f"{name}: {work.notice}")
        self.transfer = transfer = new_transfer(run, route, snapshot, work.staging)
        self.progress.enter("transfer")
        transfer.run(work.chunks)
        if written := transfer.key_forms():
            from tablehaul.comparing.respelled_keys import check_keys

            known = plan.own_state.key_forms if plan.own_state and not run.options.reloads else {}
            self._key_forms = check_keys(
                run, route, snapshot, reading.selection, plan.load, written, known
            )
        if (sought := reading.selection.records) and sought.forbids_overlap:
            from tablehaul.comparing.overlapping_files import refuse_overlap

            refuse_overlap(run, route, snapshot, reading.selection, plan.load, self._key_forms)
        if work.position and isinstance(route.source, StreamSource):
            from tablehaul.engine.streams import position_after_stream

            position = position_after_stream(
                run, route, reading, transfer.highest(), plan.to_backfill
            )
            self._work = replace(work, position=position)
        remark, load = None, plan.load
        if (
            route.job.settings.deletes != "ignore"
            and load.mode == "merge"
            and not (load.is_new or reading.is_range)
        ):
            from tablehaul.comparing.removing import find_deletions  # it needs DuckDB

            self._removal, self._live_rows, remark = find_deletions(
                run, route, reading, snapshot, load, read_nothing=narrowed.unchanged
            )
        if plan.writing != "none":
            from tablehaul.comparing.strangers import seek_strangers

            if sign := seek_strangers(run, route, reading, snapshot, self._existing, plan):
                raise strangers_error(route, sign, by_flag=run.options.reloads)
        remarks = dict.fromkeys(snapshot.remarks(columns)) | transfer.remarks
        notes = (*plan.notes, *remarks, *filter(None, [work.notice, remark]))
        self.result = route.succeeded(plan.load.mode, notes)

    def _refuse_second_append(self) -> None:
        """Two runs that overlap would otherwise append the same rows one after the other."""
        state = self._existing.state_of(self.route.state_key)
        published = state and datetime.fromisoformat(state.published_at)
        if published and self._run.started_at < published <= datetime.now(UTC):
            raise ConflictError(
                "another run appended to it after this one began, so this one did not"
            )

    def commit(self) -> Commit | None:
        """Once it has passed its checks. None if it would change nothing."""
        plan, work, transfer, reading = self._plan, self._work, self.transfer, self.reading
        now = datetime.now(UTC).isoformat()
        if plan is None or work is None or transfer is None:
            self._record_unchanged_files(now)
            return None
        position = work.position.to_json() if work.position else plan.next_state.position
        state = replace(plan.next_state, position=position, key_forms=self._key_forms)
        has_labels = any(column.target.name == FILE_COLUMN for column in plan.load.columns)
        read = {file.address for file in reading.selection.files}
        commit = Commit(
            work.staging,
            (*work.done, *transfer.receipts),
            plan.expected_version,
            replace(state, version=self._version, published_at=now),
            plan.own_rows,
            plan.superseded,
            tuple(transfer.rejected),
            tuple(
                f if has_labels or f.address not in read else replace(f, label="")
                for f in reading.files
            ),
            reading.forgets_files
            or (plan.load.mode == "replace" and bool(plan.superseded) and not reading.is_range),
            interim=plan.interim,
        )
        if self._live_rows is not None and self.route.job.settings.deletes == "hard":
            rows = self._live_rows - (self._removal.rows if self._removal else 0)
            commit = replace(commit, state=replace(commit.state, rows=rows))
        if self._removal:
            commit = replace(commit, removals=(self._removal,))
        run_checks(self._run, self.route, reading, plan.load, commit.rows, len(commit.rejected))
        self.result = replace(
            self.result,
            rows=commit.rows,
            rejected=len(commit.rejected),
            deleted=self._removal.rows if self._removal else 0,
            counts=dict(transfer.counts),
            position=work.position.highest if work.position else reading.last_file,
        )
        is_idle = _changes_nothing(reading, plan, commit, work.position)
        if not is_idle or self.route.destination.has_leftovers(work.staging):
            return commit
        self.route.destination.discard(work.staging)
        return None

    def note_published(self, commit: Commit, published: Published) -> None:
        assert self._plan is not None
        progress = self.progress
        progress.table_rows = commit.final_state(published.inserted).rows
        progress.schema_changes += self._plan.changes
        progress.columns = column_mappings(commit.staging.load)
        progress.erases_traces |= commit.erases_traces

    def _record_unchanged_files(self, now: str) -> None:
        """Those that were only touched or moved, so that they are known at once next time."""
        route, states = self.route, self._existing.states
        own = route.own_state(self._existing) or (
            states[0] if states and not states[0].tagged else None
        )
        if own and self.reading.files and not self.reading.selection.files:
            state = replace(own, version=self._version, published_at=now)
            route.destination.save_state(state, own.version, self.reading.files)

    def abandon(self, error: Exception) -> None:
        work, transfer = self._work, self.transfer
        if self._removal:
            self.route.destination.discard(self._removal.staging)
        interrupted = isinstance(error, CancelledError | TransientError)
        has_chunks = work and transfer and (work.done or transfer.may_have_staged)
        if work and not (work.staging.resumable and interrupted and has_chunks):
            self.route.destination.discard(work.staging)


def stage_in_turn(
    stagings: Sequence[TableStaging],
    new_transfer: NewTransfer,
    snapshot_of: Callable[[TakeSnapshot, Selection], AbstractContextManager[Snapshot]],
) -> None:
    """Tables of one source, at one moment."""
    selections = [staging.reading.selection for staging in stagings]
    with stagings[0].route.source.at_one_moment(selections) as take:
        for staging, selection in zip(stagings, selections, strict=True):
            with staging.route.at_fault():
                staging.stage(partial(snapshot_of, take, selection), new_transfer)
            staging.progress.enter("wait")


def _changes_nothing(
    reading: Reading, plan: Plan, commit: Commit, position: Position | None
) -> bool:
    load, earlier, before = plan.load, plan.own_state, reading.before
    if (
        commit.rows
        or commit.rejected
        or commit.removals
        or earlier is None
        or position is None
        or before is None
    ):
        return False
    alters = load.hooks != Hooks() or any(column.change != "keep" for column in load.columns)
    same = replace(
        commit.state,
        version=earlier.version,
        published_at=earlier.published_at,
        position=earlier.position,
    )
    return (
        load.mode != "replace" and not alters and same == earlier and position.same_place_as(before)
    )
