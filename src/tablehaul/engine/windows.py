"""The window of cursor values that a run reads, and the position that it then leaves."""

import time
from dataclasses import replace
from decimal import Decimal
from functools import partial

from tablehaul.config.tables import Mode
from tablehaul.connectors.messages import Cursor, Horizon, Selection, Watch, Window
from tablehaul.connectors.state import Existing
from tablehaul.engine import backfills, starting
from tablehaul.engine.bounds import (
    PAUSE_FACTOR,
    SLOW_SECONDS,
    holds_back,
    try_bounds,
    try_missing_bounds,
    try_nulls,
)
from tablehaul.engine.capacity import readers_for
from tablehaul.engine.columns import settings_of
from tablehaul.engine.cursors import Position, advance, check_lookback
from tablehaul.engine.reading import (
    EMPTIED,
    Reading,
    stored_position,
)
from tablehaul.engine.reuse import Reuse, look_for_reuse, start_of_query
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.engine.sampling import Sampler, steady_columns
from tablehaul.engine.subject import Subject
from tablehaul.engine.templates import render
from tablehaul.engine.text_cursors import doubt_text, lookback_for_text
from tablehaul.engine.views import makeup_of
from tablehaul.errors import ConfigError, DataError
from tablehaul.schema import ordering
from tablehaul.schema.names import digest
from tablehaul.schema.tables import Column


class WindowChooser:
    def __init__(
        self, run: Run, route: Route, existing: Existing, subject: Subject, connections: int
    ) -> None:
        self._run, self._route, self._existing, self._subject = run, route, existing, subject
        self._job, self._source = route.job, route.database
        self._connections = connections
        self._notes: list[str] = []

    def choose(
        self, reading: Reading, cursor: Cursor, whole_because: str | None, *, reloads: bool
    ) -> Reading:
        self._reloads = reloads
        settings = self._job.settings
        # Text may start with a date.
        check_lookback("date" if cursor.kind == "text" else cursor.kind, settings.lookback)
        route, existing = self._route, self._existing
        self._makeup = makeup_of(route)
        self._is_first = not self._reloads and starting.is_first_load(route, existing)
        found = self._stored(reading, cursor)
        stored, fresh = whole_because or found, Position(cursor.column, cursor.kind)
        if isinstance(found, Position):
            fresh = replace(fresh, low=found.floor, floor=found.floor)
        elif not self._reloads:
            fresh = starting.from_the_start(route, existing, cursor)
        before = stored if isinstance(stored, Position) else fresh
        # A position that was set by hand may be ahead of the source, but not one that is adopted.
        was_reached = before.identity or (
            self._is_first and before.highest and starting.has_rows(route, existing)
        )
        now, revision = time.time(), self._revision(reading.mode, cursor)
        limit, horizon = self._observe(cursor, before, before.low)
        if was_reached and _went_back(before, horizon) and self._job.query:
            # The query's own condition on `cursor.old` may be what leaves that value out.
            limit, horizon = self._observe(cursor, before, None)
        if before.identity and horizon.identity != before.identity:
            stored = "its source is another database or table, or a view or policy has changed"
        elif was_reached and _went_back(before, horizon):
            stored = f"the source no longer reaches {before.highest}, so it may have been restored"
        elif reading.mode == "merge" and revision and before.revision not in (None, revision):
            stored = "its source table has been altered or rewritten"
        watch = self._backfill_watch(reading, cursor, before)
        if isinstance(stored, Position) and watch and watch.has_seen_one():
            stored = backfills.REASON
        if isinstance(stored, str) and before is not fresh:
            before = fresh
            limit, horizon = self._observe(cursor, fresh, None)
        self._refuse_floor_far_above(before, horizon)
        trial_due = self._try_bounds(cursor, before, horizon.highest)
        wide_open = self._subject.between(cursor.kind, None, None)
        reuse = self._reuse(reading, before.low, cursor, horizon, revision)
        adds = settings.on_reused_cursor == "add"
        if before is not fresh and reuse.needs_all_rows(before.low, adds=adds):
            stored, before = reuse.reason, fresh
            limit, horizon = self._observe(cursor, fresh, None)
        elif before is not fresh:
            before = reuse.widened(before)
        if isinstance(stored, str):
            self._notes.append(f"it is read whole: {stored}")
        for view in self._makeup.unseen[:1] if before is fresh else ():
            self._notes.append(
                f"this user may not see how the view {view} is defined, so after a change to it, "
                "or beneath it, run `verify --repair`; or grant that right"
            )
        if horizon.blind and settings.lookback is None and before.mark is None and before.identity:
            self._notes.append(
                f"{horizon.blind}, so each run reads all rows. A `lookback` lifts this."
            )

        lookback = lookback_for_text(settings) if cursor.kind == "text" else settings.lookback
        after = advance(before, horizon, lookback, now)
        after = replace(after, revision=revision, sample=reuse.sample, reached=reuse.reached)
        after = replace(after, trial_due=trial_due, ends=watch.ends(after.low) if watch else None)
        # A row that the source leaves out as unchanged must not be needed for anything else.
        may_skip = limit is None and settings.checks.count_tolerance is None
        window = Window(
            cursor,
            before.low,
            limit,
            mark=before.mark if may_skip else None,
            together=(
                "row" if reading.key_is_unique else "value" if reading.mode == "append" else "lower"
            ),
            seen=before.highest,
        )
        top = after.highest
        if top is not None and cursor.is_fine:
            top = ordering.just_above(cursor.kind, top)
        bounds = cursor.kind, before.low, top if limit is None else limit
        selection = replace(self._subject.between(*bounds), window=window)
        between = partial(self._subject.between, cursor.kind)
        may_hold_back = horizon.has_strays or not (cursor.kind == "number" or settings.adopt)
        if may_hold_back and limit is None and holds_back(self._source, between, window, top):
            selection = replace(between(before.low, None), window=window)
        if before.done and before.done[0] == before.low:
            selection = self._without_done(selection, before.done)
        selection = self._with_cuts(selection, window, horizon.highest)
        everything = replace(wide_open, window=Window(cursor))
        reading = replace(reading, selection=selection)
        if cursor.kind == "text" and horizon.highest:
            self._notes += doubt_text(self._source, settings, reading, before, horizon.highest)
        return replace(
            reading,
            scope=self._subject.bounded(*bounds),
            before=before,
            after=after,
            everything=everything,
            continues=before is not fresh,
            notes=tuple(self._notes),
            reused=reuse.taken and f"{cursor.column}={reuse.taken}",
            doubts_keys=reuse.doubts_keys,
        )

    def _refuse_floor_far_above(self, before: Position, horizon: Horizon) -> None:
        floor, highest = before.floor, horizon.highest
        if not (floor and highest and before.kind == "number"):
            return
        if Decimal(floor) - Decimal(highest) > ordering.NUMBERS_LOOKED_BACK:
            raise DataError(
                f"the adopted rows count as loaded below {floor}, but the source reaches only "
                f"{highest}, so its new rows would be left out. Say where the other tool had come "
                "to: with `start_at` if this is the first load, else with `state set`."
            )

    def _try_bounds(self, cursor: Cursor, before: Position, highest: str | None) -> float:
        """Returns when to do so again: the rows of one day can hide a fault."""
        settings, between = self._job.settings, partial(self._subject.between, cursor.kind)
        is_due = self._run.command == "verify" or not (before.identity and before.highest)
        if is_due and settings.template_values != "raw":
            try_missing_bounds(self._source, between, cursor)
        if settings.adopt or not self._job.query:  # another tool's job does what it did there
            return 0
        started = time.time()
        in_full = is_due or started >= before.trial_due
        try_nulls(
            self._source, between, cursor, self._subject.table.columns, highest, in_full=in_full
        )
        if highest and in_full:
            try_bounds(self._source, between, cursor, self._subject.table.columns, highest)
        seconds = time.time() - started
        next_time = started + PAUSE_FACTOR * seconds if seconds > SLOW_SECONDS else 0
        return next_time if in_full else before.trial_due

    def _with_cuts(self, selection: Selection, window: Window, highest: str | None) -> Selection:
        most = readers_for(self._job.size, self._run.workers.count)
        has_news = window.low and window.seen and highest != window.seen
        if not (has_news and highest and most > 1) or window.cursor.kind == "text":
            return selection
        cuts = self._source.cuts(selection, highest, most)
        return replace(selection, window=replace(window, cuts=cuts))

    def _unmasked_columns(self) -> list[Column]:
        """A masked value could be guessed from a row's hash."""
        return [
            column
            for column in self._subject.table.columns
            if column.name in self._subject.loaded
            and not settings_of(column.name, self._job.settings).mask
        ]

    def _backfill_watch(
        self, reading: Reading, cursor: Cursor, before: Position
    ) -> backfills.BackfillWatch | None:
        """For numbers, `_reuse` does this too. A view's values may change by themselves."""
        settings, table = self._job.settings, self._subject.table
        is_wanted = settings.on_reused_cursor != "ignore" and not settings.adopt
        is_merged_table = reading.mode == "merge" and table.kind == "table"
        if not (is_wanted and is_merged_table and cursor.kind != "number"):
            return None
        columns = [
            column
            for column in self._unmasked_columns()
            if column.name in (*table.key, *reading.key, cursor.column)
            or not (column.generated or settings_of(column.name, settings).update == "never")
        ]
        rows = self._subject.between(cursor.kind, None, None)
        return backfills.BackfillWatch(
            self._source, rows, table, cursor, reading.key, columns, before.ends
        )

    def _reuse(
        self,
        reading: Reading,
        low: str | None,
        cursor: Cursor,
        horizon: Horizon,
        revision: str | None,
    ) -> Reuse:
        plain = self._unmasked_columns()
        sampled = plain if self._subject.table.kind != "view" else steady_columns(self._job, plain)
        state = None if self._reloads else self._route.own_state(self._existing)
        if state and self._route.has_lost_its_rows(state, self._existing.table):
            state = None
        # With no bound, a query may cost as much as a whole read.
        selection = self._subject.between(cursor.kind, start_of_query(state, cursor, low), None)
        sampler = Sampler(self._source, selection, cursor, sampled)
        return look_for_reuse(
            self._route, state, sampler, horizon, revision, has_key=bool(reading.key)
        )

    def _revision(self, mode: Mode, cursor: Cursor) -> str | None:
        """A migration changes values but no cursor, and a table that is made anew reuses ids."""
        query, table = self._job.query, self._makeup.main_table
        if mode != "merge" and (cursor.kind != "number" or query):
            return None
        # Some sources tell a query's types by its values.
        columns = () if query else self._subject.table.columns
        types = [(str(c.type.arrow), c.type.kind, c.type.fraction) for c in columns]
        return digest(types, self._source.revision(table) if table else "", size=8)

    def _without_done(self, selection: Selection, done: list[str]) -> Selection:
        names = self._job.settings.cursor or ()
        if len(names) != len(done):
            raise ConfigError("`start_ties` needs a value for each cursor column after the first")
        cursors = list(map(self._subject.cursor, names))
        after = starting.rows_after(self._source.quoting, cursors, done, with_nulls=True)
        where = f"({selection.where}\n) AND {after}" if selection.where else after
        return replace(selection, where=where)

    def _stored(self, reading: Reading, cursor: Cursor) -> Position | str | None:
        route, existing = self._route, self._existing
        if self._is_first:
            return starting.first_position(
                route, existing, cursor, reading.selection, has_key=bool(reading.key)
            )
        stored = None if self._reloads else stored_position(route, existing, cursor.kind)
        follows_start = self._run.options.follows_start
        if stored == EMPTIED and follows_start:
            return starting.after_draining(route, cursor) or stored
        if not isinstance(stored, Position):
            return stored
        if follows_start:
            stored = starting.followed_by_cursor(route, existing, cursor, stored)
        return starting.runs_ago(route, stored)

    def _observe(
        self, cursor: Cursor, before: Position, old: str | None
    ) -> tuple[str | None, Horizon]:
        """The user's upper bound, if any, and the horizon below it."""
        source, template = self._source, self._job.settings.cursor_query
        until = self._job.settings.first_until if self._is_first else None
        limit = until and ordering.spell(cursor.kind, until)
        if template and not until:
            scope = self._subject.bounded(cursor.kind, old, None)
            found = source.value(render("cursor_query", template, scope, source.quoting))
            limit = (
                ordering.lowest(cursor.kind)
                if found is None
                else ordering.spell(cursor.kind, found)
            )
        if limit is not None and cursor.is_fine:
            limit = ordering.just_above(cursor.kind, limit)
        watch = Watch(
            cursor,
            tuple(
                c
                for c in self._subject.table.columns
                if c.name in (*self._subject.loaded, cursor.column)
            ),
            tuple(name for name in self._subject.table.key if name in self._subject.loaded),
            self._connections,
            before.low,
            before.highest,
            limit,
            before.pending,
            before.is_stray,
        )
        horizon = source.observe(self._subject.between(cursor.kind, old, limit), watch)
        return limit, replace(horizon, identity=horizon.identity + self._makeup.definitions)


def _went_back(before: Position, horizon: Horizon) -> bool:
    return before.highest is not None and horizon.highest is None
