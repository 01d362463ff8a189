"""Deciding which rows of a database's table a run reads, before it takes the snapshot."""

import re
import time
from dataclasses import replace
from datetime import timedelta
from functools import partial

from tablehaul.config.tables import Mode
from tablehaul.connectors.messages import Cursor, Horizon, Selection, Watch, Window
from tablehaul.connectors.protocols import DatabaseSource
from tablehaul.connectors.state import Existing
from tablehaul.engine import starting
from tablehaul.engine.blank_keys import refuse_blank_keys
from tablehaul.engine.bounds import (
    PAUSE_FACTOR,
    SLOW_SECONDS,
    holds_back,
    try_bounds,
    try_missing_bounds,
    try_nulls,
)
from tablehaul.engine.capacity import readers_for
from tablehaul.engine.columns import choose_columns, require_columns, settings_of
from tablehaul.engine.cursors import Position, advance, check_lookback
from tablehaul.engine.hiding import refuse_masked_cursor, refuse_redacted_key
from tablehaul.engine.job import Job
from tablehaul.engine.reading import (
    EMPTIED,
    Reading,
    Rereading,
    scope_of,
    stored_position,
    supported,
)
from tablehaul.engine.reuse import Reuse, look_for_reuse, start_of_query
from tablehaul.engine.route import Route
from tablehaul.engine.run import LAST, Run
from tablehaul.engine.sampling import Sampler, steady_columns
from tablehaul.engine.source_hooks import check_source_hooks
from tablehaul.engine.templates import Bound, Scope, render
from tablehaul.engine.views import makeup_of
from tablehaul.engine.watermarks import find_watermark, wait_for_writers
from tablehaul.errors import ConfigError, ConnectorError, TransientError
from tablehaul.schema import ordering
from tablehaul.schema.names import digest
from tablehaul.schema.tables import Table


def choose_rows(
    run: Run, route: Route, source: DatabaseSource, existing: Existing, again: Rereading
) -> Reading:
    job, settings, scope = route.job, route.job.settings, scope_of(run, route)
    mode = settings.mode or "replace"
    if run.command not in ("verify", "spot_check"):
        check_source_hooks(route, scope)
    if settings.cursor_query and not settings.cursor and mode != "replace":
        return _by_watermark(run, route, existing, scope, again)
    if not (
        settings.cursor or mode == "merge" or (run.options.has_range and not again.is_next_run)
    ):
        _refuse_idle_bounds(job, source, scope)
        return Reading(_selection(route.job, source, scope), scope, supported(route, mode))
    with run.connections(job, 2) as connections:
        return _Chooser(run, route, source, existing, scope, connections).choose(again)


def _by_watermark(
    run: Run, route: Route, existing: Existing, scope: Scope, again: Rereading
) -> Reading:
    if not route.job.settings.adopt:
        raise ConfigError(
            "`cursor_query` needs a `cursor`, which it bounds. With none, rows that commit late "
            "would be lost."
        )
    starts_over = bool(again.whole_because) or (run.options.reloads and not again.is_next_run)
    with run.connections(route.job, 1):
        mark = find_watermark(run, route, existing, scope, starts_over=starts_over)
        reading = _Chooser(run, route, route.database, existing, mark.scope, 1).choose(again)
        has_news = mark.after.highest != mark.before.highest
        if run.command in ("run", "reload", "copy") and reading.mode == "append" and has_news:
            wait_for_writers(run, route.database, reading.selection)
    return replace(
        reading,
        key=reading.key if reading.mode == "merge" else (),
        before=mark.before,
        after=mark.after,
        everything=_selection(route.job, route.database, mark.wide_open),
        is_partial=mark.is_partial,
        repeats_rows=mark.may_repeat,
    )


def choose_range(run: Run, route: Route, existing: Existing) -> Selection:
    """The rows that --since and --until mean."""
    if not isinstance(route.source, DatabaseSource):
        raise ConfigError("--since and --until are for databases")
    return choose_rows(run, route, route.source, existing, Rereading()).selection


def _selection(job: Job, source: DatabaseSource, scope: Scope) -> Selection:
    query = job.query and render("query", job.query, scope, source.quoting)
    return Selection(job.table, job.settings.where, query, order_sql=job.settings.order_by)


def _refuse_idle_bounds(job: Job, source: DatabaseSource, scope: Scope) -> None:
    """With no cursor they print as NULL, which no row passes."""
    marked = replace(scope, old=Bound("text", None, "old"), new=Bound("text", None, "new"))
    if _selection(job, source, marked) != _selection(job, source, scope):
        raise ConfigError(
            "the query uses `cursor.old` or `cursor.new`, but the table is read whole. Give it "
            "`mode: append` or `merge` with a `cursor`, or put those "
            "conditions within `{% if cursor.old %}`."
        )


class _Chooser:
    def __init__(
        self,
        run: Run,
        route: Route,
        source: DatabaseSource,
        existing: Existing,
        scope: Scope,
        connections: int,
    ) -> None:
        self._run = run
        self._route = route
        self._source = source
        self._job = route.job
        self._existing = existing
        self._scope = scope
        self._connections = connections
        self._notes: list[str] = []
        self._table: Table = source.describe(_selection(route.job, source, scope))
        wanted = choose_columns(route, self._table, existing, run.started_at)
        self._shapes = {column.source.name: column.shape for column in wanted if column.shape}
        constants = {name for name, shape in self._shapes.items() if shape.constant}
        self._loaded = tuple(c.source.name for c in wanted if c.source.name not in constants)

    def choose(self, again: Rereading) -> Reading:
        self._has_range = self._run.options.has_range and not again.is_next_run
        self._reloads = self._run.options.reloads and not again.is_next_run
        mode, cursors = self._mode_and_cursors()
        key = self._key(mode) if mode != "replace" else ()
        unique = bool(self._table.key) and set(key) >= set(self._table.key)
        unique &= not self._table.may_repeat_key
        shapes = [self._shapes[name] for name in key if name in self._shapes]
        unique &= all(shape.keeps_values_distinct for shape in shapes)
        refuse_redacted_key(key, self._job.settings)
        reading = Reading(
            _selection(self._job, self._source, self._scope), self._scope, mode, key, unique
        )
        if self._has_range:
            reading = self._range(reading, cursors)
        elif cursors:
            reading = self._window(reading, self._cursor(cursors[0]), again.whole_because)
        elif not self._job.settings.cursor_query:
            _refuse_idle_bounds(self._job, self._source, self._scope)
        if mode == "merge" and cursors and not unique:
            refuse_blank_keys(self._source, self._table, reading)
            selection, everything = reading.selection, reading.everything
            reading = replace(
                reading,
                selection=replace(selection, order=cursors),
                everything=everything and replace(everything, order=cursors),
            )
        if mode == "append" and key and cursors:
            # A row that comes back with a later cursor is a new version of it.
            versions = tuple(name for name in cursors if name not in key)
            reading = replace(reading, key=key + versions)
        if mode == "append":
            self._require_loaded("cursor", cursors)
        cursor = cursors[0] if cursors else None
        return replace(reading, cursor=cursor, notes=tuple(self._notes))

    def _mode_and_cursors(self) -> tuple[Mode, tuple[str, ...]]:
        job = self._job
        mode, cursors = job.settings.mode, tuple(job.settings.cursor or ())
        missing = [name for name in cursors if name not in self._table.names]
        if missing and job.own and job.own.cursor:
            require_columns("cursor", cursors, self._table)
        elif missing:
            self._refuse_lost_cursor(missing[0])
            # An inherited mode was meant for tables that have the cursor.
            mode, cursors = job.own.mode if job.own else None, ()
            how = "replaced" if mode in (None, "replace") else "read"
            self._notes.append(f"it has no column {missing[0]!r}, so it is {how} whole")
        mode = supported(self._route, mode or ("merge" if cursors else "replace"))
        return mode, cursors if mode != "replace" or self._has_range else ()

    def _refuse_lost_cursor(self, name: str) -> None:
        """Without one, an append would double its rows, and a replace lose the deleted ones."""
        own, state = self._job.own, self._route.own_state(self._existing)
        had_one = state and state.cursor and state.rows and not self._reloads
        if (own and own.mode == "append") or (had_one and not (own and own.mode)):
            raise ConfigError(
                f"it has no column {name!r}{', but was loaded by a cursor' * bool(had_one)}. Give "
                "the table a `cursor` of its own, or `cursor: null` and a `mode`."
            )

    def _key(self, mode: Mode) -> tuple[str, ...]:
        job, table = self._job, self._table
        key = tuple(job.settings.key or ())
        if job.own and job.own.key:
            require_columns("key", key, table)
        elif not key or not set(key) <= set(table.names):
            key = table.key
        if mode == "append":
            tells_rows_apart = job.settings.on_reused_cursor != "add"
            return key if tells_rows_apart and set(key) <= set(self._loaded) else ()
        if not key:
            raise ConfigError(
                "a merge needs a `key`, and the table has no primary key. "
                "If its rows never change, use `mode: append`."
            )
        self._require_loaded("key", key)
        return key

    def _require_loaded(self, setting: str, names: tuple[str, ...]) -> None:
        if name := next((name for name in names if name not in self._loaded), None):
            raise ConfigError(f"the {setting} column {name!r} must be among those that are loaded")

    def _cursor(self, name: str) -> Cursor:
        refuse_masked_cursor(name, self._job.settings)
        column = next(column for column in self._table.columns if column.name == name)

        def if_it_is(kind: ordering.OrderKind) -> Cursor:
            # A query's own bounds must not hide its rows from a source that goes by their values.
            return self._source.cursor(
                self._between(kind, None, None), column, self._usual_kind(name)
            )

        if column.type.kind != "dynamic":
            return if_it_is(ordering.order_kind(column.type) or "text")
        # Only bounds of the right kind give values; with none, a source takes them for text.
        accepted: list[tuple[ordering.OrderKind, Cursor]] = []
        for kind in ("number", "local", "text"):
            try:
                accepted.append((kind, cursor := if_it_is(kind)))
            except ConnectorError as error:
                if isinstance(error, TransientError) or (kind == "text" and not accepted):
                    raise
                continue
            if cursor.kind != "text":
                return cursor
        return replace(accepted[-1][1], kind=accepted[-1][0])

    def _usual_kind(self, name: str) -> ordering.OrderKind:
        """So that a table which is empty for a while keeps its position, and its `lookback`."""
        state, lookback = self._route.own_state(self._existing), self._job.settings.lookback
        if (stored := Position.of(state)) and stored.column == name:
            return stored.kind
        return "local" if isinstance(lookback, timedelta) else "number" if lookback else "text"

    def _bounded(self, kind: ordering.OrderKind, old: str | None, new: str | None) -> Scope:
        return replace(
            self._scope,
            old=Bound(kind, old, ordering.first(kind)),
            new=Bound(kind, new, ordering.greatest(kind)),
        )

    def _between(self, kind: ordering.OrderKind, old: str | None, new: str | None) -> Selection:
        scope = self._bounded(kind, *self._source.query_bounds(kind, old, new))
        return _selection(self._job, self._source, scope)

    def _range(self, reading: Reading, cursors: tuple[str, ...]) -> Reading:
        options = self._run.options
        name = options.column or next(iter(cursors), None)
        if name is None:
            raise ConfigError("--since and --until need a `cursor`, or --column")
        require_columns("--column", [name], self._table)
        if reading.mode == "replace":
            self._require_loaded("--column", (name,))
        cursor = self._cursor(name)
        since = options.since
        if since == LAST:
            since = starting.highest_loaded(self._route, self._existing, cursor)
            since = since and re.sub(r"(:\d\d)\.\d+", r"\1", since)
            since = since or ordering.lowest(cursor.kind)
        low, high = (
            None if value is None else ordering.spell_exactly(cursor.kind, str(value))
            for value in (since, options.until)
        )
        if low and high and ordering.is_above(cursor.kind, low, high):
            raise ConfigError("--since is later than --until")
        window = Window(cursor, low, high, exact=True)
        return replace(
            reading,
            scope=self._bounded(cursor.kind, low, high),
            selection=replace(self._between(cursor.kind, low, high), window=window),
        )

    def _window(self, reading: Reading, cursor: Cursor, whole_because: str | None) -> Reading:
        settings = self._job.settings
        check_lookback(cursor.kind, settings.lookback)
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
        if isinstance(stored, str) and before is not fresh:
            before = fresh
            limit, horizon = self._observe(cursor, fresh, None)
        trial_due = self._try_bounds(cursor, before, horizon.highest)
        wide_open = self._between(cursor.kind, None, None)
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

        after = advance(before, horizon, settings.lookback, now)
        after = replace(after, revision=revision, sample=reuse.sample, reached=reuse.reached)
        after = replace(after, trial_due=trial_due)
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
        selection = replace(self._between(*bounds), window=window)
        between = partial(self._between, cursor.kind)
        if limit is None and not settings.adopt and holds_back(self._source, between, window, top):
            selection = replace(between(before.low, None), window=window)
        if before.done and before.done[0] == before.low:
            selection = self._without_done(selection, before.done)
        selection = self._with_cuts(selection, window, horizon.highest)
        everything = replace(wide_open, window=Window(cursor))
        return replace(
            reading,
            selection=selection,
            scope=self._bounded(*bounds),
            before=before,
            after=after,
            everything=everything,
            continues=before is not fresh,
            reused=reuse.taken and f"{cursor.column}={reuse.taken}",
            doubts_keys=reuse.doubts_keys,
        )

    def _try_bounds(self, cursor: Cursor, before: Position, highest: str | None) -> float:
        """Returns when to do so again: the rows of one day can hide a fault."""
        settings, between = self._job.settings, partial(self._between, cursor.kind)
        is_due = self._run.command == "verify" or not (before.identity and before.highest)
        if is_due and settings.template_values != "raw":
            try_missing_bounds(self._source, between, cursor)
        if settings.adopt or not self._job.query:  # another tool's job does what it did there
            return 0
        started = time.time()
        in_full = is_due or started >= before.trial_due
        try_nulls(self._source, between, cursor, self._table.columns, highest, in_full=in_full)
        if highest and in_full:
            try_bounds(self._source, between, cursor, self._table.columns, highest)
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

    def _reuse(
        self,
        reading: Reading,
        low: str | None,
        cursor: Cursor,
        horizon: Horizon,
        revision: str | None,
    ) -> Reuse:
        # A masked value could be guessed from a row's hash.
        plain = [
            column
            for column in self._table.columns
            if column.name in self._loaded and not settings_of(column.name, self._job.settings).mask
        ]
        sampled = plain if self._table.kind != "view" else steady_columns(self._job, plain)
        state = None if self._reloads else self._route.own_state(self._existing)
        if state and self._route.has_lost_its_rows(state, self._existing.table):
            state = None
        # With no bound, a query may cost as much as a whole read.
        selection = self._between(cursor.kind, start_of_query(state, cursor, low), None)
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
        columns = () if query else self._table.columns
        types = [(str(c.type.arrow), c.type.kind, c.type.fraction) for c in columns]
        return digest(types, self._source.revision(table) if table else "", size=8)

    def _without_done(self, selection: Selection, done: list[str]) -> Selection:
        names = self._job.settings.cursor or ()
        if len(names) != len(done):
            raise ConfigError("`start_ties` needs a value for each cursor column after the first")
        cursors = list(map(self._cursor, names))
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
            scope = self._bounded(cursor.kind, old, None)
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
            tuple(c for c in self._table.columns if c.name in (*self._loaded, cursor.column)),
            tuple(name for name in self._table.key if name in self._loaded),
            self._connections,
            before.low,
            before.highest,
            limit,
            before.pending,
        )
        horizon = source.observe(self._between(cursor.kind, old, limit), watch)
        return limit, replace(horizon, identity=horizon.identity + self._makeup.definitions)


def _went_back(before: Position, horizon: Horizon) -> bool:
    return before.highest is not None and horizon.highest is None
