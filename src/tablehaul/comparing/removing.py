"""Staging the keys of rows that are to go, and `deletes` on a merged table."""

from dataclasses import replace
from datetime import UTC, datetime

from tablehaul.comparing.ledger import Ledger, key_basis, open_ledger
from tablehaul.comparing.sides import Sides
from tablehaul.connectors.messages import Chunk, Load, Removal
from tablehaul.connectors.protocols import Snapshot
from tablehaul.engine.earlier_rows import NeedsAllRows
from tablehaul.engine.reading import Reading
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.errors import DataError


def stage_removal(route: Route, ledger: Ledger, keys: str, *, softly: bool) -> Removal | None:
    """Of all the copy's rows whose keys the query gives."""
    rows = f"FROM copy_rows WHERE k IN ({keys})"
    [(count,)] = ledger.run(f"SELECT count(*) {rows}")
    if not count:
        return None
    basis = ledger.basis
    names = [column.target.name for column in basis.identifying]
    load = Load(
        basis.load.state_key,
        "append",
        tuple(replace(column, change="keep") for column in basis.identifying),
        basis.load.existing,
        key=tuple(names),
        tag=basis.load.tag,
        alongside=basis.load.alongside,
        removes=not softly,
    )
    staging = route.destination.prepare(load)
    try:
        batches = (
            b.select(names) for b in ledger.kept_rows("copy", f"SELECT min(n) {rows} GROUP BY k")
        )
        receipt = route.destination.write(staging, 0, batches)
    except BaseException:
        route.destination.discard(staging)
        raise
    return Removal(staging, receipt, count, datetime.now(UTC).isoformat(" ") if softly else None)


def refuse_mass_deletion(route: Route, going: int, rows: int) -> None:
    if going > route.job.settings.max_deletes * rows:
        raise DataError(
            f"{going:,} of its {rows:,} rows would be deleted, so nothing was published. If that "
            f"is right, allow it with `max_deletes: 100%`."
        )


def _some_were_deleted(
    run: Run, route: Route, snapshot: Snapshot, ledger: Ledger, load: Load, findings: str
) -> bool:
    """Rather than rejected, and so lacking for good."""
    if route.job.settings.deletes != "soft":
        return False
    ledger.run(f"CREATE TABLE lacking AS SELECT k FROM findings WHERE {findings}")
    with route.destination.snapshot(load, with_deleted=True) as copy:
        Sides(run, route, snapshot, copy, ledger).read_copy(Chunk(), only_keys_in="lacking")
    return bool(ledger.run("SELECT 1 FROM copy_rows WHERE k IN (FROM lacking) LIMIT 1"))


def find_deletions(
    run: Run, route: Route, reading: Reading, snapshot: Snapshot, load: Load, *, read_nothing: bool
) -> tuple[Removal | None, int, str | None]:
    """In the snapshot whose window was just staged. Also the copy's live rows, and any remark."""
    settings = route.job.settings
    with open_ledger(key_basis(load, route.destination.types), ["copy"]) as ledger:
        # It ends before anything is staged, since SQLite cannot commit beside a reader.
        with route.destination.snapshot(load) as copy:
            sides = Sides(run, route, snapshot, copy, ledger)
            snapshot.select_anew(replace(reading.everything or reading.selection, order=()))
            sides.compare(None)
        if sides.rejected and reading.selection.records:
            return (
                None,
                sides.copy_rows,
                "no row was deleted, since the keys of some could not be read",
            )
        lacking = "kind = 'missing' AND k NOT IN (SELECT k FROM copy_rows)"
        window = reading.selection.window
        if (read_nothing or not reading.is_whole) and window and ledger.count(lacking):
            sides.note_keys(
                "staged",
                None
                if read_nothing
                else replace(reading.selection, window=replace(window, high=None)),
            )
            unread = f"{lacking} AND k NOT IN (FROM staged)"
            if ledger.count(unread) and (
                settings.on_bad_row == "fail"
                or _some_were_deleted(run, route, snapshot, ledger, load, unread)
            ):
                raise NeedsAllRows("a key has come, or come back, below its window")
        gone = "kind = 'extra' AND k NOT IN (SELECT k FROM source_rows)"
        refuse_mass_deletion(route, ledger.count(gone), sides.copy_rows)
        removal = stage_removal(
            route, ledger, f"SELECT k FROM findings WHERE {gone}", softly=settings.deletes == "soft"
        )
        return removal, sides.copy_rows, None
