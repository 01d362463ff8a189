"""Writing just the rows that differ, in one commit that leaves the position as it is."""

from dataclasses import replace
from datetime import UTC, datetime

from tablehaul.comparing.ledger import Ledger
from tablehaul.comparing.removing import refuse_mass_deletion, stage_removal
from tablehaul.comparing.strangers import sign_of_strangers
from tablehaul.connectors.messages import TAG_COLUMN, Commit, Published, Removal, Staging
from tablehaul.engine.ownership import strangers_error, writing_since
from tablehaul.engine.planning import Plan
from tablehaul.engine.reading import Reading
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.errors import CancelledError, ConfigError, DataError


class Repair:
    def __init__(
        self, run: Run, route: Route, reading: Reading, plan: Plan, ledger: Ledger
    ) -> None:
        self._run, self._route, self._reading, self._plan, self._ledger = (
            run,
            route,
            reading,
            plan,
            ledger,
        )
        self._stagings: list[Staging] = []
        # A file's rows are left to the run that records the file.
        self._kinds = "'missing', 'changed', 'extra'" + ", 'pending'" * (
            not reading.selection.records
        )

    def publish(self, live_rows: int, rows: int) -> tuple[Published, int]:
        """Given the copy's rows without and with the softly deleted. Also how many went."""
        self._refuse_if_unsafe()
        try:
            commit = self._commit(live_rows, rows)
            if commit is None:
                return Published(), 0
            if self._run.cancel.is_set():
                raise CancelledError
            published = self._route.destination.publish(commit)
        except BaseException:
            for staging in self._stagings:
                self._route.destination.discard(staging)
            raise
        counts = (
            self._ledger.count(f"kind IN ({self._kinds}) AND {test}")
            for test in ("copy_n IS NULL", "columns <> []", "source_n IS NULL")
        )
        inserted, updated, deleted = counts
        return replace(published, inserted=inserted, updated=updated), deleted

    def _refuse_if_unsafe(self) -> None:
        plan, load = self._plan, self._plan.load
        if self._route.destination.holds_one_table:
            raise ConfigError("a single file is repaired by writing it again, with `run`")
        if (
            load.existing is None
            or load.fill
            or load.cleared
            or load.tag_of_untagged
            or any(c.change != "keep" for c in load.columns)
        ):
            raise DataError(
                "the table is not there, or its columns are about to change. Use `run` first."
            )
        is_told = self._route.job.settings.mode == "replace" or self._reading.mode != "replace"
        if plan.own_state is None and not is_told:
            raise DataError(
                "this source has not loaded the table. To repair it all the same, write `mode: "
                "replace`."
            )

    def _refuse_twins(self) -> None:
        """With no key, an edited row looks like a new one beside a deleted one."""
        basis, cursor, settings = (
            self._ledger.basis,
            self._plan.load.cursor,
            self._route.job.settings,
        )
        is_wary = settings.on_reused_cursor != "add" and not (settings.adopt or basis.key)
        if self._reading.mode != "append" or not is_wary or cursor not in basis.names:
            return
        rows = f"SELECT c{basis.names.index(cursor)} FROM findings JOIN"
        if self._ledger.run(
            f"{rows} source_rows ON n = source_n WHERE kind IN ({self._kinds}) "
            f"INTERSECT {rows} copy_rows ON n = copy_n WHERE kind = 'kept' LIMIT 1"
        ):
            raise DataError(
                f"a row that the copy lacks has the same {cursor!r} as one that only the copy has. "
                "If one is an edit of the other, a repair would keep both forms: give the table a "
                "`key`. If they are different rows, `on_reused_cursor: add` allows the repair."
            )

    def _refuse_losses(self, rows: int, extra: int) -> None:
        load, own, ledger = self._plan.load, self._plan.own_state, self._ledger
        is_told = self._route.job.settings.mode == "replace" or self._reading.mode != "replace"
        if extra and not is_told and own and rows > own.rows:
            raise DataError(
                "it holds rows that tablehaul did not put there. To remove them, write `mode: "
                "replace`."
            )
        if extra and self._run.options.has_range and not ledger.basis.key:
            raise DataError(
                "with no key, a row that has left the range cannot be told from a deleted one. "
                "Repair the whole table."
            )
        assert load.existing is not None
        filled = {c.target.name for c in load.columns if load.rules.get(c.target.name) != "never"}
        theirs = [
            column.name
            for column in load.existing.columns
            if column.name not in {*filled, *load.key, TAG_COLUMN} and not column.generated
        ]
        if theirs and ledger.run("FROM redone LIMIT 1"):
            raise DataError(
                f"some rows would have to be written anew, and so lose column {theirs[0]!r}. "
                "Remove the copies that are too many yourself, or run with --full-refresh."
            )

    def _commit(self, live_rows: int, rows: int) -> Commit | None:
        route, plan, ledger, mode = self._route, self._plan, self._ledger, self._reading.mode
        basis, found = ledger.basis, f"FROM findings WHERE kind IN ({self._kinds})"
        if not ledger.count(f"kind IN ({self._kinds})"):
            return None
        can_update = bool(basis.key) and "merge" in route.destination.modes
        ledger.run(
            f"CREATE TABLE gone AS SELECT k {found} AND k NOT IN (SELECT k FROM source_rows)"
        )
        # Where rows cannot be told apart or updated, all with the key go, and the source's come.
        crowded = " UNION ".join(
            f"SELECT k FROM {side}_rows WHERE k IN (SELECT k {found}) GROUP BY k HAVING count(*) "
            f"> 1"
            for side in ("source", "copy")
        )
        redone = crowded if can_update else f"SELECT k {found} AND copy_n IS NOT NULL"
        ledger.run(f"CREATE TABLE redone AS ({redone}) EXCEPT FROM gone")
        if can_update and ledger.run(
            "SELECT 1 FROM source_rows WHERE k IN (FROM redone) GROUP BY k HAVING count(*) > 1 "
            "LIMIT 1"
        ):
            can_update = False
            ledger.run(f"INSERT INTO redone SELECT k {found} AND columns <> []")
        extra = ledger.count("kind = 'extra'")
        self._refuse_losses(rows, extra)
        writing = writing_since(route, None if plan.load.tag else plan.own_state, plan.load, rows)
        if plan.load.takes_witnesses and (sign := sign_of_strangers(ledger, live_rows, writing)):
            raise strangers_error(route, sign)
        self._refuse_twins()
        is_soft = mode == "merge" and route.job.settings.deletes == "soft"
        if mode == "merge":
            refuse_mass_deletion(route, ledger.run("SELECT count(*) FROM gone")[0][0], live_rows)
        removals: list[Removal] = []
        for keys, softly in (("FROM gone", is_soft), ("FROM redone", False)):
            if removal := stage_removal(route, ledger, keys, softly=softly):
                removals.append(removal)
                self._stagings.append(removal.staging)

        load = replace(
            plan.load,
            mode="merge" if can_update else "append",
            key=basis.key if can_update else (),
            raw=False,
            rules=basis.load.rules if mode == "merge" else {},
            repeats="impossible",
            may_be_older=False,
            ranked_by=(),
            future=None,
            displaced=(),
            overwrites=(),
            window=None,
            relaxed=(),
            index=(),
            comments={},
            # New ones would vouch for the rows outside the range.
            takes_witnesses=plan.load.takes_witnesses
            and (writing == "none" or not self._run.options.has_range),
            hooks=replace(plan.load.hooks, delete=None),
        )
        self._stagings.append(staging := route.destination.prepare(load))
        numbers = (
            f"SELECT source_n {found} AND source_n IS NOT NULL UNION SELECT n FROM source_rows "
            f"WHERE k IN (FROM redone)"
        )
        receipt = route.destination.write(staging, 0, ledger.kept_rows("source", numbers))
        earlier = (
            plan.own_state if plan.own_state and plan.own_state.key == route.state_key else None
        )
        base = earlier or replace(
            plan.next_state, position=plan.own_state.position if plan.own_state else None
        )
        # Rows that someone else added do not become tablehaul's by staying.
        own_rows = min(rows, plan.own_state.rows + extra) if plan.own_state else rows
        deleted = sum(removal.rows for removal in removals if removal.marked_at is None)
        state = replace(
            base,
            version=f"{self._run.id}r",
            published_at=datetime.now(UTC).isoformat(),
            rows=max(own_rows - deleted, 0),
        )
        superseded = () if earlier or plan.own_state is None else (plan.own_state.key,)
        return Commit(
            staging,
            (receipt,),
            plan.expected_version,
            state,
            superseded=superseded,
            removals=tuple(removals),
        )
