"""The user's `checks` on staged rows. One that fails publishes nothing."""

from tablehaul.connectors.messages import TAG_COLUMN, Load
from tablehaul.connectors.protocols import DatabaseSource
from tablehaul.engine.reading import Reading
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run, is_fixed_range
from tablehaul.errors import DataError


def run_checks(
    run: Run, route: Route, reading: Reading, load: Load, staged: int, rejected: int
) -> None:
    checks, passed = route.job.settings.checks, run.progress[route.job.name].checks

    def require(check: str, holds: bool, finding: str) -> None:
        passed[check] = holds
        if not holds:
            raise DataError(f"the check `{check}` failed, so nothing was published: {finding}.")

    if checks.count_tolerance is not None and isinstance(route.source, DatabaseSource):
        with run.connections(route.job, 1):
            in_source = route.source.count(reading.selection)
        tolerance = checks.count_tolerance
        require(
            "count_tolerance",
            abs(staged + rejected - in_source)
            <= tolerance * (1 if type(tolerance) is int else in_source),
            f"{staged + rejected:,} rows were read, and the source now has {in_source:,}",
        )
    if is_fixed_range(run.options.since, run.options.until):
        return
    if (least := checks.min_rows) is not None:
        # A window is often empty, so there the rows that stay count too.
        rows = staged + (
            0 if reading.is_whole or staged >= least else _rows_there(route, load, least)
        )
        require("min_rows", rows >= least, f"there are {rows:,} rows, not at least {least:,}")
    replaces_all = load.mode == "replace" and load.hooks.delete is None and not reading.is_range
    if checks.max_shrink is not None and replaces_all:
        before = _rows_there(route, load, None)
        require(
            "max_shrink",
            before - staged <= checks.max_shrink * before,
            f"the table would go from {before:,} rows to {staged:,}",
        )


def _rows_there(route: Route, load: Load, at_most: int | None) -> int:
    if load.existing is None:
        return 0
    if load.unmarked:
        return route.destination.count(route.target, at_most)
    is_tagged = TAG_COLUMN in load.existing.names
    if load.tag and not is_tagged and load.tag_of_untagged != load.tag:
        return 0
    return route.destination.count(route.target, at_most, load.tag if is_tagged else None)
