"""`plan` and `check` for one table: all that a load decides, with nothing written."""

from dataclasses import replace

from tablehaul.connectors.messages import Existing, Window
from tablehaul.engine.chunking import choose_chunks
from tablehaul.engine.loading import creating_statements, succeeded
from tablehaul.engine.planning import NeedsAllRows, plan_load
from tablehaul.engine.reading import choose_reading
from tablehaul.engine.results import ColumnMapping, TablePlan, TableResult
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run


def plan_table(run: Run, route: Route) -> TableResult:
    return _preview(run, route, check_rights=False)


def check_table(run: Run, route: Route) -> TableResult:
    return replace(_preview(run, route, check_rights=True), plan=None)


def _preview(run: Run, route: Route, *, check_rights: bool) -> TableResult:
    existing = route.destination.inspect(route.target)
    try:
        return _preview_reading(run, route, existing, None, check_rights)
    except NeedsAllRows as reason:
        return _preview_reading(run, route, existing, str(reason), check_rights)


def _in_words(window: Window) -> str:
    name, below = window.cursor.column, "<" if window.exact else "<="
    parts = [
        *([] if window.low is None else [f"{name} >= {window.low}"]),
        *([] if window.high is None else [f"{name} {below} {window.high}"]),
        *(["changed since the last run"] if window.mark else []),
    ]
    return ", ".join(parts)


def _preview_reading(
    run: Run, route: Route, existing: Existing, whole_because: str | None, check_rights: bool
) -> TableResult:
    reading = choose_reading(run, route, existing, whole_because)
    window = reading.selection.window
    with run.snapshot(
        route.job, reading.selection, whole=reading.is_whole or reading.is_range
    ) as snapshot:
        plan = plan_load(route, reading, snapshot, existing, reloads=run.options.reloads)
        load = plan.load
        read = snapshot.explain(load.read_columns)
        chunks = len(choose_chunks(route, reading, snapshot, plan)[0])
    # The types of a table that the user's DDL makes are known only once it has run.
    steps = creating_statements(run, route, existing) or route.destination.explain(load)
    if check_rights:
        route.destination.check(load)
    columns = tuple(
        ColumnMapping(
            c.source.name, str(c.source.type), c.target.name, str(c.target.type), c.change
        )
        for c in load.columns
    )
    details = TablePlan(
        exists=load.existing is not None,
        key=load.key if load.mode == "merge" else (),
        window=(window and _in_words(window)) or None,
        estimated_rows=snapshot.table.estimated_rows if reading.is_whole else None,
        chunks=chunks,
        readers=min(snapshot.readers, chunks),
        columns=columns,
        read=read,
        steps=tuple(steps),
    )
    return replace(succeeded(route, plan), plan=details)
