"""Doing something to every table of a run, side by side, and stopping promptly when asked."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib import import_module

from tablehaul.config.secrets import describe_error
from tablehaul.engine.events import RunFinished, RunStarted, TableFinished, TablesFound
from tablehaul.engine.hiding import unmet_hidden_names, without_hidden_values
from tablehaul.engine.job import Job
from tablehaul.engine.jobs import Failure
from tablehaul.engine.results import Result, TableResult
from tablehaul.engine.route import Route
from tablehaul.engine.routing import entries_asked_for, find_routes
from tablehaul.engine.run import RECORDED_COMMANDS, Run
from tablehaul.errors import CancelledError, DataError, WrongCallError
from tablehaul.history.recorder import Recorder
from tablehaul.schema.names import TableName

Action = Callable[[Run, Route], TableResult]
JointAction = Callable[[Run, list[Route]], list[TableResult]]

_LOADING = "tablehaul.engine.loading"
_POLL_SECONDS = 0.05
# After this long, a thread that hangs in a connection attempt is left behind.
_STOP_SECONDS = 5


def execute(run: Run, action: Action, together: JointAction | None = None) -> Result:
    """`together` is for the tables of an atomic source."""
    started = time.monotonic()
    run.audience.start()
    run.emit(RunStarted(run.id, run.command))
    for reason in run.pipeline.unheard if run.command in RECORDED_COMMANDS else ():
        run.warn(f"some owners cannot be told: {reason}", "some owners cannot be told")
    for warning in run.options.warnings:
        run.warn(warning)
    work = _Work(run, action, together)
    try:
        _wait_for(run, work)
    finally:
        tables, error = work.results(), None if run.cancel.is_set() else work.error
        is_cancelled = not (work.routed or error) or any(t.status == "cancelled" for t in tables)
        seconds = round(time.monotonic() - started, 3)
        result = Result(run.id, tables, seconds, is_cancelled, run.writes_to_stdout)
        run.emit(
            RunFinished(result, tuple(work.recorder.recovered if work.recorder else ()), error)
        )
        run.audience.close()
    if error is not None:
        raise error
    return result


def _wait_for(run: Run, work: "_Work") -> None:
    """The work is done in other threads, so that this one stays free to hear Ctrl-C."""
    threading.Thread(target=work.run, daemon=True).start()
    try:
        while not (work.done.wait(_POLL_SECONDS) or run.cancel.is_set()):
            pass
    except BaseException:
        run.cancel.set()
        raise
    finally:
        deadline = time.monotonic() + _STOP_SECONDS
        while not work.done.is_set() and time.monotonic() < deadline:
            for connector in run.connectors:
                connector.interrupt()
            work.done.wait(_POLL_SECONDS)


class _Work:
    def __init__(self, run: Run, action: Action, together: JointAction | None) -> None:
        self._run = run
        self._action = action
        self._together = together
        self._results: dict[tuple[str, str], TableResult] = {}
        self.recorder = Recorder(run) if run.command in RECORDED_COMMANDS else None
        self.done = threading.Event()
        self.routed = False
        self.error: Exception | None = None

    def results(self) -> tuple[TableResult, ...]:
        return tuple(self._results.values())

    def run(self) -> None:
        try:
            self._run_all()
        except Exception as error:
            self.error = error
            if not isinstance(error, WrongCallError | CancelledError):
                self._fail_every_entry(error)
        finally:
            # Their servers end the sessions while the history is written.
            for source in self._run.sources.values():
                with suppress(Exception):
                    source.connector.close_idle()
            if self.recorder:
                self.recorder.end(can_write=self.routed)
            self._run.close()
            self.done.set()

    def _fail_every_entry(self, error: Exception) -> None:
        run = self._run
        with suppress(WrongCallError):
            for name, (group, _) in run.places().items():
                for label in entries_asked_for(run, group):
                    self._record_failure(Failure(name, label, error))

    def _record_failure(self, failure: Failure) -> None:
        result = TableResult(failure.source, failure.label, "failed")
        started = self._run.started_at.isoformat()
        self._record(_failed(replace(result, started_at=started), failure.error))

    def _run_all(self) -> None:
        address = self._run.locate_destination()
        if self.recorder:
            self.recorder.begin(str(address))
        self._run.open(address)
        # There is time for it while the sources connect and list their tables.
        threading.Thread(target=import_module, args=(_LOADING,)).start()
        routes, failures = find_routes(self._run)
        jobs = [route.job for route in routes]
        for route in routes:
            self._results[route.job.source, route.job.label] = self._unfinished(route)
        self.routed = True
        self._run.emit(TablesFound(len(routes) + len(failures)))
        for failure in failures:
            self._record_failure(failure)

        if self._together:
            for source in dict.fromkeys(route.job.source for route in routes if route.is_atomic):
                self._take(
                    [route for route in routes if route.job.source == source], self._together
                )
            routes = [route for route in routes if not route.is_atomic]

        # The largest go first, so that the small ones fill in around them.
        by_target: dict[TableName, list[Route]] = {}
        for route in routes:
            by_target.setdefault(route.target, []).append(route)
        waiting = deque(sorted(by_target.values(), key=lambda some: -sum(r.job.size for r in some)))
        threads = [
            threading.Thread(target=self._take_tables, args=(waiting,), daemon=True)
            for _ in range(min(self._run.workers.count, len(waiting)))
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if not failures:
            self._warn_of_idle_masks(jobs)

    def _warn_of_idle_masks(self, jobs: list[Job]) -> None:
        run, options = self._run, self._run.options
        tables = [(job, run.progress[job.name].source_columns) for job in jobs]
        is_whole = not (options.sources or options.tables or options.entries)
        if is_whole and all(columns for _, columns in tables):
            for name in unmet_hidden_names(tables):
                run.warn(f"{name!r} is to be masked or excluded, but no table has such a column")

    def _unfinished(self, route: Route) -> TableResult:
        result = TableResult(route.job.source, route.job.label, "cancelled", str(route.target))
        return _failed(replace(result, entry=route.job.entry), CancelledError())

    def _take_tables(self, waiting: deque[list[Route]]) -> None:
        """The sources of one destination table take turns."""
        while True:
            try:
                routes = waiting.popleft()
            except IndexError:
                return
            for route in routes:
                self._take([route], lambda run, some: [self._action(run, *some)])

    def _take(self, routes: list[Route], action: JointAction) -> None:
        if self._run.cancel.is_set():
            return
        for route in routes:
            progress = self._run.progress[route.job.name]
            if self.recorder:
                self.recorder.starting(progress.added_to(self._unfinished(route)))
        try:
            results = action(self._run, routes)
        except CancelledError:
            results = list(map(self._unfinished, routes))
        except Exception as error:
            culprit = getattr(error, "table", None)
            knock_on = DataError(f"it is published only together with {culprit}, which failed")
            results = [
                _failed(
                    replace(self._unfinished(route), status="failed"),
                    without_hidden_values(route, error)
                    if culprit in (None, route.job.name)
                    else knock_on,
                )
                for route in routes
            ]
        for route, result in zip(routes, results, strict=True):
            progress = self._run.progress[route.job.name]
            result = progress.added_to(replace(result, entry=route.job.entry))
            self._record(result, erases_traces=progress.erases_traces)
        if self.recorder:
            self.recorder.flush_now_and_then()

    def _record(self, result: TableResult, *, erases_traces: bool = False) -> None:
        self._results[result.source, result.table] = result
        if self.recorder:
            self.recorder.finished(result, erases_traces=erases_traces)
        self._run.emit(TableFinished(result))


def _failed(result: TableResult, error: Exception) -> TableResult:
    return replace(result, error=describe_error(error), exception=error)
