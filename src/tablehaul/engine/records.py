"""Deciding what a run reads from files, or from a source that is asked for rows since a value."""

from dataclasses import replace

from tablehaul.connectors.messages import RecordSelection, Selection
from tablehaul.connectors.protocols import FileSource
from tablehaul.connectors.state import Existing
from tablehaul.engine.columns import source_names
from tablehaul.engine.files.arrivals import FileChoice
from tablehaul.engine.hiding import refuse_redacted_key
from tablehaul.engine.reading import Reading, Rereading, scope_of, supported
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.engine.streams import with_window
from tablehaul.errors import ConfigError


def choose_records(run: Run, route: Route, existing: Existing, again: Rereading) -> Reading:
    settings, source = route.job.settings, route.source
    reloads = run.options.reloads and not again.is_next_run
    if run.options.has_range:
        raise ConfigError("--since and --until are for databases")
    if settings.checks.count_tolerance is not None:
        raise ConfigError("`count_tolerance` is for databases")
    if settings.start_at and not isinstance(source, FileSource):
        raise ConfigError("`start_at` is for databases and files; an API has `start` under `http`")
    cursors = tuple(settings.cursor or ())
    mode = supported(route, settings.mode or ("merge" if cursors else "replace"))
    table = None if route.rebuild else existing.table
    names = source_names(table, settings)
    is_fixed = table is not None and not route.has_made(existing)
    must_meet = is_fixed or (mode != "replace" and not reloads and isinstance(source, FileSource))
    records = RecordSelection(
        settings,
        is_of_files=isinstance(source, FileSource),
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
    # In an append of files, a `key` or a `cursor` has no other effect.
    forbids_overlap = records.is_of_files and mode == "append" and bool(settings.key or cursors)
    may_repeat = settings.adopt or settings.changed_files in ("add", "all")
    records = replace(
        records,
        merged_by=key if mode == "merge" else (),
        forbids_overlap=forbids_overlap and not may_repeat,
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
    return with_window(route, existing, reading, again, reloads) if reading.cursor else reading
