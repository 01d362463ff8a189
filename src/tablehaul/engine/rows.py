"""Deciding which rows of a database's table a run reads, before it takes the snapshot."""

import re
from dataclasses import replace

from tablehaul.config.tables import Mode
from tablehaul.connectors.messages import Cursor, Selection, Window
from tablehaul.connectors.protocols import DatabaseSource
from tablehaul.connectors.state import Existing
from tablehaul.engine import starting
from tablehaul.engine.blank_keys import refuse_blank_keys, with_rivals
from tablehaul.engine.columns import require_columns
from tablehaul.engine.hiding import refuse_redacted_key
from tablehaul.engine.job import Job
from tablehaul.engine.reading import (
    Reading,
    Rereading,
    scope_of,
    supported,
)
from tablehaul.engine.route import Route
from tablehaul.engine.run import LAST, Run
from tablehaul.engine.source_hooks import check_source_hooks
from tablehaul.engine.subject import Subject, selection_of
from tablehaul.engine.templates import Bound, Scope
from tablehaul.engine.watermarks import find_watermark, wait_for_writers
from tablehaul.engine.windows import WindowChooser
from tablehaul.errors import ConfigError
from tablehaul.schema import ordering


def choose_rows(
    run: Run, route: Route, source: DatabaseSource, existing: Existing, again: Rereading
) -> Reading:
    job, settings, scope = route.job, route.job.settings, scope_of(run, route)
    mode = settings.mode or "replace"
    if run.command not in ("verify", "spot_check"):
        check_source_hooks(route, scope)
    if job.own and job.own.start_at and not (settings.cursor or settings.cursor_query):
        raise ConfigError("`start_at` needs a `cursor`")
    if settings.cursor_query and not settings.cursor and mode != "replace":
        return _by_watermark(run, route, existing, scope, again)
    if not (
        settings.cursor or mode == "merge" or (run.options.has_range and not again.is_next_run)
    ):
        _refuse_idle_bounds(job, source, scope)
        return Reading(selection_of(route.job, source, scope), scope, supported(route, mode))
    with run.connections(job, 2) as connections:
        return _Chooser(run, route, existing, scope, connections).choose(again)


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
        reading = _Chooser(run, route, existing, mark.scope, 1).choose(again)
        has_news = mark.after.highest != mark.before.highest
        if run.command in ("run", "reload", "copy") and reading.mode == "append" and has_news:
            wait_for_writers(run, route.database, reading.selection)
    return replace(
        reading,
        key=reading.key if reading.mode == "merge" else (),
        before=mark.before,
        after=mark.after,
        everything=selection_of(route.job, route.database, mark.wide_open),
        is_partial=mark.is_partial,
        repeats_rows=mark.may_repeat,
    )


def choose_range(run: Run, route: Route, existing: Existing) -> Selection:
    """The rows that --since and --until mean."""
    if not isinstance(route.source, DatabaseSource):
        raise ConfigError("--since and --until are for databases")
    return choose_rows(run, route, route.source, existing, Rereading()).selection


def _refuse_idle_bounds(job: Job, source: DatabaseSource, scope: Scope) -> None:
    """With no cursor they print as NULL, which no row passes."""
    marked = replace(scope, old=Bound("text", None, "old"), new=Bound("text", None, "new"))
    if selection_of(job, source, marked) != selection_of(job, source, scope):
        raise ConfigError(
            "the query uses `cursor.old` or `cursor.new`, but the table is read whole. Give it "
            "`mode: append` or `merge` with a `cursor`, or put those "
            "conditions within `{% if cursor.old %}`."
        )


class _Chooser:
    def __init__(
        self, run: Run, route: Route, existing: Existing, scope: Scope, connections: int
    ) -> None:
        self._run, self._route, self._existing = run, route, existing
        self._job, self._source = route.job, route.database
        self._subject = Subject(run, route, existing, scope)
        self._connections = connections
        self._notes: list[str] = []

    def choose(self, again: Rereading) -> Reading:
        self._has_range = self._run.options.has_range and not again.is_next_run
        self._reloads = self._run.options.reloads and not again.is_next_run
        mode, cursors = self._mode_and_cursors()
        key = self._key(mode) if mode != "replace" else ()
        unique = bool(self._subject.table.key) and set(key) >= set(self._subject.table.key)
        unique &= not self._subject.table.may_repeat_key
        unique &= self._subject.keeping_values_distinct(key) == key
        refuse_redacted_key(key, self._job.settings)
        reading = Reading(
            selection_of(self._job, self._source, self._subject.scope),
            self._subject.scope,
            mode,
            key,
            unique,
        )
        if self._has_range:
            reading = self._range(reading, cursors)
        elif cursors:
            subject = self._subject
            windows = WindowChooser(
                self._run, self._route, self._existing, subject, self._connections
            )
            reading = windows.choose(
                reading, subject.cursor(cursors[0]), again.whole_because, reloads=self._reloads
            )
        elif not self._job.settings.cursor_query:
            _refuse_idle_bounds(self._job, self._source, self._subject.scope)
        if mode == "merge" and cursors and not unique:
            refuse_blank_keys(self._source, self._subject.table, reading)
            selection = with_rivals(self._source, self._subject, reading)
            everything = reading.everything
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
        return replace(reading, cursor=cursor, notes=(*self._notes, *reading.notes))

    def _mode_and_cursors(self) -> tuple[Mode, tuple[str, ...]]:
        job = self._job
        mode, cursors = job.settings.mode, tuple(job.settings.cursor or ())
        missing = [name for name in cursors if name not in self._subject.table.names]
        if missing and job.own and job.own.cursor:
            require_columns("cursor", cursors, self._subject.table)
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
        job, table = self._job, self._subject.table
        key = tuple(job.settings.key or ())
        if job.own and job.own.key:
            require_columns("key", key, table)
        elif not key or not set(key) <= set(table.names):
            key = table.key
        if mode == "append":
            tells_rows_apart = job.settings.on_reused_cursor != "add"
            return key if tells_rows_apart and set(key) <= set(self._subject.loaded) else ()
        if not key:
            raise ConfigError(
                "a merge needs a `key`, and the table has no primary key. "
                "If its rows never change, use `mode: append`."
            )
        self._require_loaded("key", key)
        if set(key) < set(table.key):
            rest = ", ".join(name for name in table.key if name not in key)
            self._notes.append(f"`key` lacks the primary key's {rest}, so rows are merged into one")
        return key

    def _require_loaded(self, setting: str, names: tuple[str, ...]) -> None:
        if name := next((name for name in names if name not in self._subject.loaded), None):
            raise ConfigError(f"the {setting} column {name!r} must be among those that are loaded")

    def _range(self, reading: Reading, cursors: tuple[str, ...]) -> Reading:
        options = self._run.options
        name = options.column or next(iter(cursors), None)
        if name is None:
            raise ConfigError("--since and --until need a `cursor`, or --column")
        require_columns("--column", [name], self._subject.table)
        if reading.mode == "replace":
            self._require_loaded("--column", (name,))
        cursor = self._subject.cursor(name)
        since = self._last(cursor) if options.since == LAST else options.since
        low, high = (
            None if value is None else ordering.spell_exactly(cursor.kind, str(value))
            for value in (since, options.until)
        )
        if low and high and ordering.is_above(cursor.kind, low, high):
            raise ConfigError("--since is later than --until")
        window = Window(cursor, low, high, exact=True)
        return replace(
            reading,
            scope=self._subject.bounded(cursor.kind, low, high),
            selection=replace(self._subject.between(cursor.kind, low, high), window=window),
        )

    def _last(self, cursor: Cursor) -> str:
        kind, route = cursor.kind, self._route
        top = starting.highest_loaded(route, self._existing, cursor)
        last = top and starting.last_loaded(route, self._existing, cursor)
        if top and last != top:
            # A source of forecasts has dropped the days that are past, which the copy is to keep.
            rows, passed = self._subject.between(kind, last, None), Window(cursor, last, top)
            if firsts := route.database.first_values(rows, passed, 1):
                last = ordering.spell(kind, firsts[0])
            elif not route.database.count(replace(rows, window=replace(passed, exact=True))):
                last = top
        return re.sub(r"(:\d\d)\.\d+", r"\1", last or ordering.lowest(kind))
