"""Loading one table: stage it from a snapshot, then publish rows and state together."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from tablehaul.connectors.messages import Commit, Existing, Staging
from tablehaul.engine.capacity import chunks_for
from tablehaul.engine.events import Publishing, RowsRead, TableStarted
from tablehaul.engine.planning import Plan, Route, plan_load
from tablehaul.engine.results import TableResult
from tablehaul.engine.run import Run
from tablehaul.engine.transfer import Transfer
from tablehaul.errors import CancelledError, ConflictError, TablehaulError, TransientError


def load_table(run: Run, route: Route) -> TableResult:
    return run.retrying(route.job.name, _TableLoad(run, route).attempt)


def succeeded(route: Route, plan: Plan) -> TableResult:
    job = route.job
    return TableResult(
        job.source, job.label, "ok", str(route.target), plan.load.mode, notes=plan.notes
    )


class _TableLoad:
    def __init__(self, run: Run, route: Route) -> None:
        self._run = run
        self._route = route
        self._destination = route.destination
        # The outcome of a commit that was sent but not answered.
        self._in_doubt: TableResult | None = None

    def attempt(self) -> TableResult:
        with self._destination.lock(self._route.target):
            existing = self._destination.inspect(self._route.target)
            if self._in_doubt and self._version(existing) == self._run.id:
                return self._in_doubt
            try:
                return self._stage_and_publish(existing)
            except TablehaulError as error:
                return self._settle(error, self._version(existing))

    def _version(self, existing: Existing) -> str | None:
        return existing.version_of(self._route.state_key)

    def _stage_and_publish(self, existing: Existing) -> TableResult:
        run, route, name = self._run, self._route, self._route.job.name
        staging: Staging | None = None
        try:
            with run.snapshot(route.job) as snapshot:
                run.emit(TableStarted(name, snapshot.table.estimated_rows))
                plan = plan_load(route, snapshot, existing)
                if plan.load.mode == "append":
                    self._refuse_second_append(existing)
                chunks = snapshot.split(chunks_for(route.job.size, snapshot.readers))
                staging = self._destination.prepare(plan.load)
                transfer = Transfer(
                    snapshot,
                    self._destination,
                    staging,
                    run.cancel,
                    lambda rows: run.emit(RowsRead(name, rows)),
                )
                receipts = transfer.run(chunks)
            run.emit(Publishing(name))
            if run.cancel.is_set():
                raise CancelledError
            rows = sum(receipt.rows for receipt in receipts)
            state = plan.state_after(run.id, rows)
            result = replace(succeeded(route, plan), rows=rows, counts=dict(transfer.counts))
            self._in_doubt = result
            self._destination.publish(
                Commit(staging, receipts, plan.expected_version, state, plan.max_deleted)
            )
        except Exception:
            if staging is not None:
                self._destination.discard(staging)
            raise
        return result

    def _refuse_second_append(self, existing: Existing) -> None:
        """Two runs that overlap would otherwise append the same rows one after the other."""
        state = existing.state_of(self._route.state_key)
        published = state and datetime.fromisoformat(state.published_at)
        if published and self._run.started_at < published <= datetime.now(UTC):
            raise ConflictError(
                "another run appended to it after this one began, so this one did not"
            )

    def _settle(self, error: TablehaulError, version_before: str | None) -> TableResult:
        """The state tells whether a commit went through, or another run's did."""
        version, known = version_before, False
        with suppress(TablehaulError):
            version, known = self._version(self._destination.inspect(self._route.target)), True
        if self._in_doubt and isinstance(error, TransientError | ConflictError):
            if version == self._run.id:
                return self._in_doubt
            if not known and isinstance(error, TransientError):
                raise TransientError(f"{error} It is not known whether the commit went through.")
        if version not in (version_before, self._run.id):
            raise ConflictError("another run published this table first") from error
        raise error
