"""`verify` for one table."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial

from tablehaul.comparing.forms import with_exact_columns
from tablehaul.comparing.judging import IS_DELETED, Judge
from tablehaul.comparing.ledger import Basis, Ledger, Side, open_ledger
from tablehaul.comparing.repairing import Repair
from tablehaul.comparing.sides import Method, Sides
from tablehaul.config.secrets import describe_error
from tablehaul.config.tables import UpdateRule
from tablehaul.connectors.messages import DELETED_COLUMN, FILE_COLUMN, TAG_COLUMN, Chunk, Window
from tablehaul.connectors.protocols import Snapshot
from tablehaul.connectors.state import Existing
from tablehaul.engine.choosing import choose_reading
from tablehaul.engine.events import TableStarted
from tablehaul.engine.loading import load_together
from tablehaul.engine.planning import Plan, plan_comparison
from tablehaul.engine.reading import NothingToLoad, Rereading
from tablehaul.engine.results import Difference, TableResult, Verification, describe_superseded
from tablehaul.engine.route import Route
from tablehaul.engine.rows import choose_range
from tablehaul.engine.run import Run
from tablehaul.errors import (
    CancelledError,
    ConfigError,
    DataError,
    SampleMisled,
    TablehaulError,
    TransientError,
)
from tablehaul.frozen import frozen
from tablehaul.schema import ordering

_SAMPLES = 10
_DIFFERENCES = ("missing", "extra", "changed")


@frozen
class Asked:
    counts: bool = False
    repair: bool = False
    method: Method | None = None

    def __post_init__(self) -> None:
        if self.counts and (self.repair or self.method):
            raise ConfigError("--counts does not go with --repair or --method")
        if self.method not in (None, "checksums", "stream"):
            raise ConfigError("--method is checksums or stream")


def verify_table(run: Run, route: Route, asked: Asked) -> TableResult:
    run.progress[route.job.name].enter("verify")
    result = run.retrying(
        route.job.name, partial(_attempt, run, replace(route, rebuild=False), asked)
    )
    assert result.verification is not None
    if result.verification.is_repaired and result.updated:
        _require_lasting_repair(run, route, result.verification)
    if result.verification.is_clean:
        return result
    error = DataError(f"the copy differs: {result.verification.summary}")
    return replace(result, status="differs", exception=error)


def _require_lasting_repair(run: Run, route: Route, before: Verification) -> None:
    table = route.destination.inspect(route.target).table
    if not (table and table.may_have_triggers):
        return
    after = run.retrying(route.job.name, partial(_attempt, run, route, Asked())).verification
    repaired = [sample.key for sample in before.samples]
    if after and any(sample.key in repaired for sample in after.samples):
        raise DataError(
            f"after the repair, it still differs: {after.summary}. Look for a trigger that sets "
            "a loaded column, and `exclude` that column."
        )


def load_and_verify(run: Run, routes: list[Route]) -> list[TableResult]:
    results = []
    for route, loaded in zip(routes, load_together(run, routes), strict=True):
        try:
            found = verify_table(run, route, Asked())
        except CancelledError:
            raise
        except TablehaulError as error:
            reason = f"it was loaded, but could not be verified: {describe_error(error)}"
            found = TableResult("", "", "failed", error=reason, exception=error)
        outcome = {
            name: getattr(found, name) for name in ("status", "verification", "error", "exception")
        }
        results.append(
            replace(loaded, notes=tuple(dict.fromkeys((*loaded.notes, *found.notes))), **outcome)
        )
    return results


def _attempt(run: Run, route: Route, asked: Asked) -> TableResult:
    with route.destination.lock(route.target) if asked.repair else nullcontext():
        existing = route.destination.inspect(route.target)
        try:
            return _Verifier(run, route, asked, existing).verify(Rereading(is_next_run=True))
        except SampleMisled:
            return _Verifier(run, route, asked, existing).verify(
                Rereading(is_thorough=True, is_next_run=True)
            )


class _Verifier:
    def __init__(self, run: Run, route: Route, asked: Asked, existing: Existing) -> None:
        self._run, self._route, self._asked, self._existing = run, route, asked, existing
        self._notes: list[str] = []

    def verify(self, again: Rereading) -> TableResult:
        run, route = self._run, self._route
        self._reading = reading = choose_reading(run, route, self._existing, again)
        everything = reading.everything or reading.selection
        self._range = choose_range(run, route, self._existing) if run.options.has_range else None
        with ExitStack() as stack:
            source = stack.enter_context(run.snapshot(route.job, everything, whole=True))
            run.emit(TableStarted(route.job.name, source.table.estimated_rows))
            try:
                plan = plan_comparison(
                    route,
                    replace(reading, selection=everything, is_partial=False, has_all_files=True),
                    source,
                    self._existing,
                )
            except NothingToLoad:
                return replace(
                    route.succeeded(reading.mode, ("the source has no records",)),
                    verification=Verification("stream", 0, 0),
                )
            is_unlike = any(c.source.is_written and c.change == "widen" for c in plan.load.columns)
            if is_unlike and not again.is_thorough:
                raise SampleMisled  # the table has the types of all the rows
            plan = replace(plan, load=with_exact_columns(plan.load))
            copy = stack.enter_context(route.destination.snapshot(plan.load, self._window(plan)))
            # A run that has published meanwhile may have read later rows than this snapshot has.
            if (
                route.destination.inspect(route.target).version_of(route.state_key)
                != plan.expected_version
            ):
                raise TransientError("a run has published the table meanwhile.")
            if self._range:
                source.select_anew(replace(self._range, order=everything.order))
            if quick := self._by_counts(source, copy):
                return replace(route.succeeded(reading.mode, ()), verification=quick)
            keeps: Sequence[Side] = ("source", "copy") if self._asked.repair else ()
            with open_ledger(self._basis(plan, source), keeps) as ledger:
                found, rows = self._compare(plan, source, copy, ledger)
                stack.close()
                result = route.succeeded(reading.mode, tuple(self._notes))
                if self._asked.repair:
                    self._refuse_blind_repair(found, plan)
                    published, deleted = Repair(run, route, reading, plan, ledger).publish(
                        found.copy_rows, rows
                    )
                    result = replace(
                        result,
                        inserted=published.inserted,
                        updated=published.updated,
                        deleted=deleted,
                    )
                    found = replace(found, is_repaired=True)
                    if found.pending and not reading.selection.records:
                        note = f"pending rows were written too: {found.pending:,}"
                        result = replace(result, notes=(*result.notes, note))
                return replace(
                    result, rows=found.source_rows, rejected=found.rejected, verification=found
                )

    def _refuse_blind_repair(self, found: Verification, plan: Plan) -> None:
        """Where the copy has rows that may be another job's, or these rows with other values."""
        route, reading = self._route, self._reading
        if reading.mode != "append" or not route.job.settings.adopt:
            return
        own = plan.own_state
        if own and own.tagged:
            return
        if plan.load.tag or any(s.rows for s in self._existing.states if s is not own):
            raise DataError("other jobs append to it too, and nothing tells their rows from these")
        if found.extra or (found.changed and found.kept):
            raise DataError(
                "it has rows that are not in this source, so those that differ may be another "
                "job's, which a repair would overwrite or delete"
            )
        if found.missing and found.kept and not reading.key:
            raise DataError(
                "with no key, a row that the earlier tool has changed cannot be told from one that "
                "is missing, so a repair could double it. Give it a key, or refresh it whole."
            )

    def _window(self, plan: Plan) -> Window | None:
        window = self._range.window if self._range else None
        if window is None:
            return None
        column = next((c for c in plan.load.columns if c.source.name == window.cursor.column), None)
        # Text sorts by each engine's own rules, so the two ends would disagree on the range.
        if (
            column is None
            or column.shape
            or ordering.order_kind(column.target.type) in (None, "text")
        ):
            raise ConfigError(
                "--since and --until need a column of numbers or times that is loaded as it is"
            )
        return replace(window, cursor=replace(window.cursor, column=column.target.name))

    def _by_counts(self, source: Snapshot, copy: Snapshot | None) -> Verification | None:
        """None if the numbers alone do not tell, so that the keys have to."""
        rows = source.count() if self._asked.counts else None
        copied = 0 if copy is None or rows is None else copy.count()
        if rows is None or copied is None:
            return None
        settings = self._route.job.settings
        is_plain = (
            self._reading.mode == "replace"
            and settings.on_bad_row == "fail"
            and not settings.delete_sql
        )
        if rows != copied and not is_plain:
            return None
        return Verification("counts", rows, copied, max(rows - copied, 0), max(copied - rows, 0))

    def _basis(self, plan: Plan, source: Snapshot) -> Basis:
        load, reading = plan.load, self._reading
        columns = []
        for column in load.columns:
            name = column.target.name
            if name in load.fill or (load.existing and column.change == "add"):
                self._notes.append(f"column {name!r} is not compared: the next run fills it")
            elif not (
                name == DELETED_COLUMN
                or (name == FILE_COLUMN and not self._all_rows_name_their_file(plan))
                or (column.shape and column.shape.is_derived)
                or (
                    load.mode == "merge"
                    and load.rules.get(name) == "never"
                    and name not in load.key
                )
            ):
                columns.append(column)
        if not any(column.is_read for column in columns):
            raise DataError("the table and the source have no column in common")
        names = {column.source.name: column.target.name for column in columns}
        wanted = reading.key or tuple(self._route.job.settings.key or ()) or source.table.key
        key = tuple(names[name] for name in wanted) if set(wanted) <= names.keys() else ()
        if reading.mode == "append" and not reading.key:
            key = ()  # its rows may be there once for each run
        if self._asked.counts and key:
            columns = [column for column in columns if column.target.name in key]
        # A file that lacks a column leaves it alone.
        rules: dict[str, UpdateRule] = {
            names[name]: "not_null" for name in source.partial_columns() if name in names
        }
        load = replace(load, rules={**load.rules, **rules}) if rules else load
        return Basis(load, self._route.destination.types, tuple(columns), key)

    def _all_rows_name_their_file(self, plan: Plan) -> bool:
        """With no key, that tells equal rows of two files apart."""
        files = self._route.destination.loaded_files(self._route.target, plan.load.tag)
        is_keyed = self._reading.key or self._reading.selection.window
        return not is_keyed and all(file.label for file in files)

    def _compare(
        self, plan: Plan, source: Snapshot, copy: Snapshot | None, ledger: Ledger
    ) -> tuple[Verification, int]:
        """Also the number of this source's rows in the table, out of range or deleted too."""
        route, load = self._route, plan.load
        sides = Sides(self._run, route, source, copy, ledger)
        method = sides.compare(self._asked.method, shows_progress=True)
        if self._range and ledger.basis.key:
            self._look_beyond_the_range(plan, source, sides, ledger)
        is_tagged = load.existing is not None and TAG_COLUMN in load.existing.names
        is_partly_read = (
            is_tagged or self._range or (load.existing and DELETED_COLUMN in load.existing.names)
        )
        rows = total = sides.copy_rows
        if load.existing and is_partly_read:
            rows = route.destination.count(route.target, None, load.tag if is_tagged else None)
            total = route.destination.count(route.target, None) if is_tagged else rows
        is_counted = not (load.tag and load.unmarked)
        drift = rows - plan.own_state.rows if plan.own_state and is_counted else 0
        self._notes += Judge(route, self._reading, plan, source, sides, ledger, drift).judge()
        self._notes += describe_superseded(ledger.superseded)
        counts = dict(ledger.run("SELECT kind, count(*) FROM findings GROUP BY kind"))
        masked = [c.target.name for c in load.columns if c.shape and c.shape.mask]

        def hidden(kind: str, key: Mapping[str, object]) -> dict[str, str]:
            """The copy may have been loaded before the mask was set."""
            return {name: "***" for name in masked if kind == "extra" and name in key}

        found = Verification(
            "counts" if self._asked.counts else method,
            sides.source_rows,
            sides.copy_rows,
            missing=counts.get("missing", 0),
            extra=counts.get("extra", 0),
            changed=counts.get("changed", 0),
            pending=counts.get("pending", 0),
            kept=counts.get("kept", 0) + (0 if self._range else rows - sides.copy_rows),
            rejected=sides.rejected,
            of_other_sources=total - rows,
            columns=ledger.changed_columns(),
            samples=tuple(
                Difference(kind, key | hidden(kind, key), tuple(columns))
                for kind in _DIFFERENCES
                for key, columns in ledger.samples(kind, _SAMPLES)
            ),
        )
        return found, rows

    def _look_beyond_the_range(
        self, plan: Plan, source: Snapshot, sides: Sides, ledger: Ledger
    ) -> None:
        """A row that only one side has in the range may be outside it on the other."""
        # Of a key that is repeated, so may its latest row be.
        sought = IS_DELETED if plan.load.repeats == "impossible" else "true"
        ledger.run(f"CREATE TABLE left_source AS SELECT k FROM findings WHERE {sought}")
        ledger.run(
            "CREATE TABLE left_copy AS SELECT k FROM findings WHERE kind = 'missing' AND k NOT "
            "IN (SELECT k FROM copy_rows)"
        )
        if ledger.run("FROM left_source LIMIT 1"):
            source.select_anew(self._reading.everything or self._reading.selection)
            sides.read_source(partial(ledger.add, "source", only_keys_in="left_source"))
        if ledger.run("FROM left_copy LIMIT 1"):
            with self._route.destination.snapshot(plan.load) as copy:
                Sides(self._run, self._route, source, copy, ledger).read_copy(Chunk(), "left_copy")
        ledger.compare()
