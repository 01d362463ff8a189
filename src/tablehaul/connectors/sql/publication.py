"""One table's part in a publishing transaction, with its rows counted at every step."""

from collections import Counter
from dataclasses import replace

from tablehaul.connectors.messages import Commit, Published
from tablehaul.connectors.sql import witnesses
from tablehaul.connectors.sql.books import Books
from tablehaul.connectors.sql.session import Session
from tablehaul.connectors.sql.steps import Step
from tablehaul.errors import ConnectorError, DataError, TransientError, unmatched_removal


class Publication:
    def __init__(self, commit: Commit, steps: list[Step], books: Books) -> None:
        self.commit = commit
        self.steps = steps  # still to take
        self.books = books
        self.counts: Counter[str] = Counter()  # by role
        self._witnesses: str | None = None

    @property
    def inserted(self) -> int:
        return self.counts["insert"] + self.counts["moved"] + self.counts["census"]

    @property
    def published(self) -> Published:
        counts = self.counts
        written = Published.of(
            self.inserted, counts["update"] + counts["amend"], counts["displace"]
        )
        return replace(written, superseded=counts["superseded"])

    @property
    def losses(self) -> tuple[str, ...]:
        """The roles whose rows come off the state's count, which is exact in a watched table."""
        load = self.commit.staging.load
        return ("displace", *("delete", "evict") * bool(load.takes_witnesses and load.window))

    def begin(self, session: Session) -> None:
        self.books.begin(session, self.commit)

    def empty(self, session: Session) -> None:
        """The steps until the old rows are gone, which foreign keys need in the other order."""
        count = max((at + 1 for at, step in enumerate(self.steps) if step.empties), default=0)
        self._take_all(session, self.steps[:count])
        self.steps = self.steps[count:]

    def finish(self, session: Session) -> None:
        self._take_all(session, self.steps)
        self.check()
        state = self.commit.final_state(self.inserted - sum(self.counts[r] for r in self.losses))
        if self._witnesses is not None:
            state = replace(state, witnesses=self._witnesses)
        self.books.finish(session, self.commit, state)

    def check(self) -> None:
        commit, counts = self.commit, self.counts
        if commit.max_deleted is not None and counts["delete"] > commit.max_deleted:
            raise DataError(
                "someone else added rows to the table during the load. "
                "To replace them too, write `mode: replace`."
            )
        if counts["remove"] != commit.removed:
            raise unmatched_removal(commit.removed, counts["remove"])
        if (total := self._accounted_for) != commit.rows:
            raise DataError(
                f"{commit.rows:,} rows were staged but {total:,} would "
                "be published, so none was. If the table repeats a key, as after `mode: append` "
                "or with a new `key`, check the `key`, and run with --full-refresh, which keeps "
                "one row for each. Else look for a trigger."
            )
        if (skipped := counts["due"] - counts["update"] - counts["amend"]) > 0:
            raise DataError(
                f"a trigger or rule on the table skips {skipped:,} of the updates, so nothing was "
                "published. To keep a column as it is, give it `update: never` instead."
            )
        if counts["astray"]:
            raise DataError(
                f"once they are written, {counts['astray']:,} of the rows cannot be found in the "
                "table, so none was published. Look for a trigger or rule that drops them "
                "or changes their key."
            )

    def _take_all(self, session: Session, steps: list[Step]) -> None:
        for step in steps:
            is_needless = (step.role == "update" and not self.counts["settled"]) or (
                step.role == "present" and self._accounted_for == self.commit.rows
            )
            if step.if_none_settled and not self.counts["settled"]:
                step = replace(step, sql=step.if_none_settled)
            if not is_needless:
                self.counts[step.role] += self.take(session, step)

    @property
    def _accounted_for(self) -> int:
        counts = self.counts
        unwritten = counts["settled"] + counts["superseded"]
        return unwritten + counts.get("present", self.inserted + counts["amend"])

    def take(self, session: Session, step: Step) -> int:
        if step.role in ("moved", "settled", "superseded", "present", "due", "astray"):
            return int(session.value(step.sql))
        if step.role == "refuse":
            for row in session.query(step.sql):
                raise DataError(step.complaint.format(*row))
            return 0
        if step.role in ("witness", "census"):
            self._witnesses = witnesses.spelled(rows := session.query(step.sql))
            return witnesses.counted(rows) if step.role == "census" else 0
        if step.role == "hook":
            session.run(step.sql)
            return 0
        try:
            return session.execute(step.sql)
        except ConnectorError as error:
            if step.role != "alter" or isinstance(error, TransientError):
                raise
            raise DataError(
                f"the table cannot be changed to follow the source. {str(error).rstrip('.')}. "
                "Drop the view or index that is in the way, and make it again after the run. Or "
                "keep a column as it is, by giving it that `type`."
            ) from error
