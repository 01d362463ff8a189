"""`plan` and `check` for one table: all that a load decides, with nothing written."""

from dataclasses import replace

from tablehaul.engine.capacity import chunks_for
from tablehaul.engine.loading import succeeded
from tablehaul.engine.planning import Route, plan_load
from tablehaul.engine.results import ColumnMapping, TablePlan, TableResult
from tablehaul.engine.run import Run


def plan_table(run: Run, route: Route) -> TableResult:
    return _preview(run, route, check_rights=False)


def check_table(run: Run, route: Route) -> TableResult:
    return replace(_preview(run, route, check_rights=True), plan=None)


def _preview(run: Run, route: Route, *, check_rights: bool) -> TableResult:
    existing = route.destination.inspect(route.target)
    with run.snapshot(route.job) as snapshot:
        plan = plan_load(route, snapshot, existing)
        load = plan.load
        read = snapshot.explain(load.columns)
        chunks = len(snapshot.split(chunks_for(route.job.size, snapshot.readers)))
    steps = route.destination.explain(load)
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
        key=load.key,
        estimated_rows=snapshot.table.estimated_rows,
        chunks=chunks,
        readers=min(snapshot.readers, chunks),
        columns=columns,
        read=read,
        steps=tuple(steps),
    )
    return replace(succeeded(route, plan), plan=details)
