"""Telling real differences from what the next run will bring, and what the settings keep."""

from dataclasses import replace

from tablehaul.comparing.ledger import Ledger
from tablehaul.comparing.sides import Sides
from tablehaul.connectors.messages import Window
from tablehaul.connectors.protocols import Snapshot
from tablehaul.engine.narrowing import narrow
from tablehaul.engine.planning import Plan
from tablehaul.engine.reading import Reading
from tablehaul.engine.route import Route
from tablehaul.frozen import frozen

# A row of the copy whose key the source has too is one too many, whatever the settings.
IS_DELETED = "kind = 'extra' AND k NOT IN (SELECT k FROM source_rows)"


@frozen
class Judge:
    route: Route
    reading: Reading  # the next run's
    plan: Plan
    source: Snapshot
    sides: Sides
    ledger: Ledger
    # How many more rows the copy has than tablehaul left in it.
    drift: int

    def judge(self) -> list[str]:
        """Returns remarks."""
        self._rows_that_only_the_copy_has()
        remarks = self._rows_of_files_that_are_gone() + self._unmarked_rows()
        if self.reading.mode != "replace" and self.ledger.count("kind IN ('missing', 'changed')"):
            self._rows_that_are_on_their_way()
        return remarks

    def _rows_that_only_the_copy_has(self) -> None:
        settings, mode, ledger = self.route.job.settings, self.reading.mode, self.ledger
        if mode == "append":
            is_doubled = self.drift > 0 and (
                self.reading.cursor or self.reading.selection.files or self.reading.is_partial
            )
            ledger.reclassify("kept", IS_DELETED if is_doubled else "kind = 'extra'")
        elif settings.delete_sql if mode == "replace" else settings.deletes == "ignore":
            ledger.reclassify("kept", IS_DELETED)
        elif mode == "merge":
            if self.sides.rejected and ledger.count(IS_DELETED):
                self.sides.note_keys("present", self.reading.everything)
                ledger.reclassify("kept", f"{IS_DELETED} AND k IN (FROM present)")
            if self.drift <= 0 and self.plan.own_state:
                ledger.reclassify("pending", IS_DELETED)

    def _rows_of_files_that_are_gone(self) -> list[str]:
        if self.reading.has_lost_files and self.plan.load.may_be_older:
            self.ledger.reclassify("kept", f"kind = 'changed' AND {self.ledger.copy_is_newer}")
        if (
            self.reading.mode != "merge"
            or not self.reading.has_lost_later_files
            or not self.ledger.count("kind = 'changed'")
        ):
            return []
        self.ledger.reclassify("kept", "kind = 'changed'")
        return [
            "a file that was merged later than others is gone, so rows that differ from those "
            "count as kept"
        ]

    def _unmarked_rows(self) -> list[str]:
        """Of a table that several jobs append to, only the marked rows were read."""
        unmarked, everything = self.plan.load.unmarked, self.reading.everything
        window = self.reading.selection.window
        if not (unmarked and unmarked.is_marking and unmarked.has_ours and window):
            return []
        if not self.route.has_unmarked_rows(self.route.destination.inspect(self.route.target)):
            return []
        is_bounded = window.cursor.column == unmarked.column
        older = Window(window.cursor, high=unmarked.highest if is_bounded else None)
        self.sides.note_keys("older", replace(everything or self.reading.selection, window=older))
        self.ledger.reclassify("unmarked", "kind = 'missing' AND k IN (FROM older)")
        count = self.ledger.count("kind = 'unmarked'")
        remark = f"{count:,} rows are not compared: they were loaded before rows were marked"
        return [remark] * bool(count)

    def _rows_that_are_on_their_way(self) -> None:
        reading, ledger, before = self.reading, self.ledger, self.reading.before
        window = reading.selection.window
        if reading.is_partial:
            self.sides.note_keys("coming", reading.selection if reading.selection.files else None)
            ledger.reclassify("pending", "kind IN ('missing', 'changed') AND k IN (FROM coming)")
        if window is None or before is None or reading.everything is None or not reading.continues:
            is_read_whole = not reading.is_partial and (reading.mode == "merge" or reading.cursor)
            if is_read_whole and self.plan.own_state and self.drift >= 0:
                ledger.reclassify("pending", "kind = 'missing'")
            return
        self.source.select_anew(reading.everything)
        narrowed = narrow(reading, self.source, self.plan.load.read_columns, needs_all_rows=False)
        sent = narrowed.reading.selection.window
        assert sent is not None
        if narrowed.unchanged and window.high is None:
            return
        self.sides.note_keys("coming", replace(reading.everything, window=replace(sent, high=None)))
        self.sides.note_keys(
            "newest", replace(reading.everything, window=Window(window.cursor, before.highest))
        )
        # Below the top, a row that the window holds may be a late one, or one that was damaged.
        is_coming, is_newest = "k IN (FROM coming)", "k IN (FROM newest)"
        ledger.reclassify(
            "pending", f"kind = 'missing' AND {is_coming} AND ({is_newest} OR {self.drift >= 0})"
        )
        if reading.mode == "merge":
            names, cursor = ledger.basis.names, self.plan.load.cursor
            has_moved = (
                f"list_contains(columns, {names.index(cursor)})" if cursor in names else "true"
            )
            looks_back = bool(self.route.job.settings.lookback) or window.cursor.kind == "date"
            ledger.reclassify(
                "pending",
                f"kind = 'changed' AND {is_coming} AND ({is_newest} OR {has_moved} OR "
                f"{looks_back})",
            )
