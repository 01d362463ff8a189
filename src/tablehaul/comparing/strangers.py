"""Whether a table that someone has written to since its last replace has rows of theirs."""

from dataclasses import replace

from tablehaul.comparing.forms import with_exact_columns
from tablehaul.comparing.ledger import Basis, Ledger, open_ledger
from tablehaul.comparing.sides import Sides
from tablehaul.connectors.messages import FILE_COLUMN, Load
from tablehaul.connectors.protocols import Snapshot
from tablehaul.connectors.state import Existing, Writing
from tablehaul.engine.planning import Plan, plan_comparison
from tablehaul.engine.reading import Reading
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run


def seek_strangers(
    run: Run, route: Route, reading: Reading, source: Snapshot, existing: Existing, plan: Plan
) -> str | None:
    """The sign of them, in words."""
    load = plan.load
    source.select_anew(replace(reading.selection, window=None))
    if any(column.read.kind == "dynamic" for column in load.columns):
        # A raw copy has not looked at what such a column holds.
        load = replace(load, columns=plan_comparison(route, reading, source, existing).load.columns)
    basis = _basis(route, with_exact_columns(load))
    if not any(column.is_read for column in basis.columns) or _was_remade(basis):
        return "most of the source's columns have given way to others"
    with open_ledger(basis) as ledger, route.destination.snapshot(load) as copy:
        sides = Sides(run, route, source, copy, ledger)
        sides.compare(None)
        return sign_of_strangers(ledger, sides.copy_rows, plan.writing)


def sign_of_strangers(ledger: Ledger, copy_rows: int, writing: Writing) -> str | None:
    """A key that the source lacks may be theirs. Other differences are edits, if they are few."""
    basis = ledger.basis
    extra = ledger.count("kind = 'extra'") if writing == "rows" else 0
    if basis.key and extra:
        return f"the source lacks {extra:,} of its keys, as `verify` shows"
    values = len(basis.columns) - len(basis.key)
    unlike = extra + ledger.count(f"kind = 'changed' AND 2 * len(columns) >= {values}")
    if writing != "none" and 2 * unlike > copy_rows:
        return f"{unlike:,} of {copy_rows:,} rows are unlike the source's"
    return None


def _was_remade(basis: Basis) -> bool:
    assert basis.load.existing is not None
    present, loaded = set(basis.load.existing.names), {c.target.name for c in basis.load.columns}
    return bool(present - loaded) and 2 * len(loaded - present) > len(loaded) - len(basis.key)


def _basis(route: Route, load: Load) -> Basis:
    assert load.existing is not None
    comparable = set(load.existing.names) - {FILE_COLUMN, *load.cleared}
    columns = tuple(
        column
        for column in load.columns
        if column.target.name in comparable and not (column.shape and column.shape.is_derived)
    )
    has_key = set(load.watched_key) <= {column.target.name for column in columns}
    return Basis(load, route.destination.types, columns, load.watched_key if has_key else ())
