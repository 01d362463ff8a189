"""Loading tables: stage them from snapshots, then publish rows and state together."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import count

from tablehaul.connectors.state import Existing
from tablehaul.engine.choosing import choose_reading, rereading
from tablehaul.engine.events import Publishing
from tablehaul.engine.progress import Phase
from tablehaul.engine.reading import Rereading, scope_of
from tablehaul.engine.results import TableResult, describe_superseded
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.engine.source_hooks import SourceHooks
from tablehaul.engine.staging import TableStaging, stage_in_turn
from tablehaul.engine.templates import Scope, render
from tablehaul.engine.transfer import Transfer
from tablehaul.errors import (
    CancelledError,
    ConfigError,
    ConflictError,
    DriverMustRead,
    ReadAgain,
    TablehaulError,
    TransientError,
    UnsupportedError,
)


def load_table(run: Run, route: Route) -> TableResult:
    return load_together(run, [route])[0]


def load_together(run: Run, routes: Sequence[Route]) -> list[TableResult]:
    """Tables of one source, in one transaction."""
    subject = routes[0].job.name if len(routes) == 1 else routes[0].job.source
    with ExitStack() as stack:
        hooks = SourceHooks(run, routes, stack)
        hooks.before_planning()
        load = _Load(run, routes, run.id, hooks)
        results, steps = run.retrying(subject, load.attempt), count(1)
        scopes = load.scopes
        while load.has_more:
            load = _Load(run, routes, f"{run.id}+{next(steps)}", hooks)
            results = list(map(_added, results, run.retrying(subject, load.attempt)))
        hooks.after_publishing(scopes)
    return results


def _added(first: TableResult, more: TableResult) -> TableResult:
    counts = ("rows", "inserted", "updated", "deleted", "rejected")
    sums = {name: getattr(first, name) + getattr(more, name) for name in counts}
    return replace(
        first,
        position=more.position or first.position,
        notes=tuple(dict.fromkeys(first.notes + more.notes)),
        counts=dict(Counter(first.counts) + Counter(more.counts)),
        **sums,
    )


def creating_statements(run: Run, route: Route, existing: Existing) -> list[str]:
    """The user's own DDL, if it is due."""
    templates, quoting = route.job.settings.create_sql, route.destination.quoting
    if templates and quoting is None:
        raise UnsupportedError("`create_sql` needs a destination that runs SQL")
    if templates and route.rebuild and existing.table:
        raise ConfigError(
            "--rebuild leaves a table with `create_sql` to you: drop it, and run again"
        )
    if existing.table or quoting is None:
        return []
    return [render("create_sql", sql, scope_of(run, route), quoting) for sql in templates]


class _Load:
    def __init__(self, run: Run, routes: Sequence[Route], version: str, hooks: SourceHooks) -> None:
        self._run = run
        self._hooks = hooks
        self._routes = list(routes)
        self._version = version
        self._destination = routes[0].destination
        self._again = [Rereading(is_follow_up=version != run.id) for _ in routes]
        self._why_read_here: str | None = None  # and not by a cluster's workers
        # The outcome of a commit that was sent but not answered.
        self._in_doubt: list[TableResult] | None = None
        self.has_more = False  # for another commit
        self.scopes: list[Scope] = []  # with the cursor's bounds of each table's last reading

    def _inspect(self) -> tuple[list[Existing], list[str | None]]:
        tables = [route.destination.inspect(route.target) for route in self._routes]
        return tables, [
            t.version_of(r.state_key) for t, r in zip(tables, self._routes, strict=True)
        ]

    def _enter(self, phase: Phase) -> None:
        for route in self._routes:
            self._run.progress[route.job.name].enter(phase)

    def attempt(self) -> list[TableResult]:
        self._enter("wait")
        with self._destination.lock(*(route.target for route in self._routes)):
            self._enter("plan")
            tables, versions = self._inspect()
            if self._in_doubt and self._version in versions:
                return self._in_doubt
            try:
                tables = [self._created(at, existing) for at, existing in enumerate(tables)]
                while True:
                    try:
                        return self._stage_and_publish(tables)
                    except DriverMustRead as reason:
                        self._why_read_here = str(reason)
                    except ReadAgain as signal:
                        names = [route.job.name for route in self._routes]
                        at = names.index(signal.table or names[0])
                        self._again[at] = rereading(self._again[at], signal)
            except TablehaulError as error:
                return self._settle(error, versions)

    def _created(self, at: int, existing: Existing) -> Existing:
        route = self._routes[at]
        with route.at_fault():
            if not (statements := creating_statements(self._run, route, existing)):
                return existing
            self._destination.create(route.target, statements)
            existing = self._destination.inspect(route.target)
            if existing.table is None:
                raise ConfigError(
                    f"`create_sql` did not create {route.target}; name the table {{{{ target }}}}"
                )
        self._routes[at] = replace(route, rebuild=False)
        return existing

    def _stage_and_publish(self, tables: list[Existing]) -> list[TableResult]:
        run, stagings = self._run, []
        for at, (route, existing) in enumerate(zip(self._routes, tables, strict=True)):
            with route.at_fault():
                reading = choose_reading(run, route, existing, self._again[at])
            stagings.append(TableStaging(run, route, existing, reading, self._version))
        self.scopes = [staging.reading.scope for staging in stagings]
        self._hooks.before_reading()
        try:
            self._stage(stagings)
            return self._publish(stagings)
        except Exception as error:
            for staging in stagings:
                staging.abandon(error)
            raise

    def _stage(self, stagings: list[TableStaging]) -> None:
        run, first = self._run, stagings[0]
        job, reading = first.route.job, first.reading
        self._enter("wait")
        if run.cluster and not self._why_read_here:
            from tablehaul.cluster.sharing import stage_on_workers

            stage_on_workers(run, stagings)
        elif len(stagings) == 1:
            first.stage(
                partial(run.snapshot, job, reading.selection, whole=reading.is_large), Transfer
            )
        else:
            with run.connections(job, 1):
                stage_in_turn(stagings, Transfer, lambda take, selection: take(selection))
        for staging in stagings if self._why_read_here else ():
            note = f"it was read by the driver, since {self._why_read_here}"
            staging.result = replace(staging.result, notes=(*staging.result.notes, note))

    def _publish(self, stagings: list[TableStaging]) -> list[TableResult]:
        commits = {}
        self._enter("publish")
        for at, staging in enumerate(stagings):
            self._run.emit(Publishing(staging.route.job.name))
            with staging.route.at_fault():
                if commit := staging.commit():
                    commits[at] = commit
        if self._run.cancel.is_set() and commits:
            raise CancelledError
        results = [staging.result for staging in stagings]
        if not commits:
            return results
        self._in_doubt = list(results)
        self.has_more = any(staging.has_more for staging in stagings)
        if len(stagings) == 1:
            published = [self._destination.publish(commits[0])]
        else:
            published = self._destination.publish_together(list(commits.values()))
        for at, counts in zip(commits, published, strict=True):
            results[at] = replace(
                results[at],
                inserted=counts.inserted,
                updated=counts.updated,
                deleted=results[at].deleted + counts.deleted,
                notes=(*results[at].notes, *describe_superseded(counts.superseded)),
            )
            stagings[at].note_published(commits[at], counts)
        return results

    def _settle(
        self, error: TablehaulError, versions_before: list[str | None]
    ) -> list[TableResult]:
        """The state tells whether a commit went through, or another run's did."""
        versions, known = versions_before, False
        with suppress(TablehaulError):
            versions, known = self._inspect()[1], True
        if self._in_doubt and isinstance(error, TransientError | ConflictError):
            if self._version in versions:
                return self._in_doubt
            if not known and isinstance(error, TransientError):
                raise TransientError(f"{error} It is not known whether the commit went through.")
        if any(
            now != before and not (now or "").startswith(self._version)
            for now, before in zip(versions, versions_before, strict=True)
        ):
            raise ConflictError("another run published this table first") from error
        raise error
