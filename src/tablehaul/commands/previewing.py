"""`plan`, `check` and `preview` for one table: what a load decides, with nothing written."""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from tablehaul.config.secrets import redact
from tablehaul.connectors.messages import Chunk, Window
from tablehaul.connectors.protocols import Snapshot
from tablehaul.connectors.state import Existing
from tablehaul.engine.choosing import choose_reading, rereading
from tablehaul.engine.chunking import choose_chunks
from tablehaul.engine.loading import creating_statements
from tablehaul.engine.planning import Plan, plan_load
from tablehaul.engine.reading import NothingToLoad, Reading, Rereading
from tablehaul.engine.results import Sample, TablePlan, TableResult
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.engine.shaping import Shaper
from tablehaul.engine.staging import column_mappings
from tablehaul.errors import BadValueError, ReadAgain

Look = Callable[[Existing, Reading, Snapshot, Plan], TableResult]


class _Seen(Exception):
    """Ends a snapshot in the middle of its rows."""

    def __init__(self, result: TableResult) -> None:
        self.result = result


def looking(run: Run, route: Route, look: Look, again: Rereading) -> TableResult:
    existing = route.destination.inspect(route.target)
    while True:
        reading = choose_reading(run, route, existing, again)
        try:
            reading.stop_if_nothing_to_load()
            with run.snapshot(route.job, reading.selection, whole=reading.is_large) as snapshot:
                run.progress[route.job.name].source_columns = snapshot.table.names
                plan = plan_load(route, reading, snapshot, existing, reloads=run.options.reloads)
                result = look(existing, reading, snapshot, plan)
                return replace(
                    result, notes=(*result.notes, *snapshot.remarks(plan.load.read_columns))
                )
        except ReadAgain as signal:
            again = rereading(again, signal)
        except NothingToLoad as reason:
            return route.succeeded(reading.mode, (str(reason) or "it has no new file",))
        except _Seen as seen:
            return seen.result


def plan_table(run: Run, route: Route) -> TableResult:
    return _planned(run, route, check_rights=False)


def check_table(run: Run, route: Route) -> TableResult:
    return replace(_planned(run, route, check_rights=True), plan=None)


def _in_words(window: Window) -> str:
    name, below = window.cursor.column, "<" if window.exact else "<="
    parts = [
        *([] if window.low is None else [f"{name} >= {window.low}"]),
        *([] if window.high is None else [f"{name} {below} {window.high}"]),
        *(["changed since the last run"] if window.mark else []),
    ]
    return ", ".join(parts)


def _planned(run: Run, route: Route, *, check_rights: bool) -> TableResult:
    def look(existing: Existing, reading: Reading, snapshot: Snapshot, plan: Plan) -> TableResult:
        load, window = plan.load, reading.selection.window
        read = snapshot.explain(load.read_columns)
        chunks = len(choose_chunks(route, reading, snapshot, plan)[0])
        # The types of a table that the user's DDL makes are known only once it has run.
        steps = creating_statements(run, route, existing) or route.destination.explain(load)
        if check_rights:
            route.destination.check(load)
        details = TablePlan(
            exists=load.existing is not None,
            key=load.key if load.mode == "merge" else (),
            window=(window and _in_words(window)) or None,
            estimated_rows=snapshot.table.estimated_rows if reading.is_whole else None,
            chunks=chunks,
            readers=min(snapshot.readers, chunks),
            columns=column_mappings(load),
            read=redact(read),
            steps=tuple(map(redact, steps)),
        )
        return replace(route.succeeded(load.mode, plan.notes), plan=details)

    return looking(run, route, look, Rereading(is_thorough=not check_rights))


def preview_table(run: Run, route: Route, rows: int) -> TableResult:
    settings = route.job.settings

    def look(existing: Existing, reading: Reading, snapshot: Snapshot, plan: Plan) -> TableResult:
        load, notes = (
            replace(plan.load, repeats="impossible"),
            list(snapshot.remarks(plan.load.read_columns)),
        )

        def on_bad_row(error: BadValueError, _: object) -> None:
            if settings.on_bad_row == "fail":
                raise error
            notes.extend([f"rejected: {error.finding}"] * (len(notes) < rows))

        limits = route.destination.types.limits
        shaper = Shaper(load, limits, snapshot.table.key, settings.mask_secret, on_bad_row)
        batches, count = [], 0
        with snapshot.reader(0) as reader:
            shaped = (
                part
                for batch in reader.read(load.read_columns, Chunk())
                for part in shaper.shape(batch, "row {}", 0)
            )
            while count < rows and (batch := next(shaped, None)) is not None:
                batches.append(batch.slice(0, rows - count))
                count += batches[-1].num_rows
            table = pa.Table.from_batches(batches, shaper.schema)
            sample = Sample(column_mappings(load), table)
            raise _Seen(
                replace(route.succeeded(load.mode, tuple(notes)), rows=count, sample=sample)
            )

    return looking(run, route, look, Rereading("it is a preview"))
