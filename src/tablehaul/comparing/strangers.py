"""Before a replace of a table that someone has written to: whether it has rows of theirs."""

from tablehaul.comparing.forms import with_exact_columns
from tablehaul.comparing.ledger import Basis, open_ledger
from tablehaul.comparing.sides import Sides
from tablehaul.connectors.messages import FILE_COLUMN, Load, Selection
from tablehaul.connectors.protocols import Snapshot
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run


def has_strangers(run: Run, route: Route, rows: Selection, source: Snapshot, load: Load) -> bool:
    """A key that the source lacks may be theirs. Other differences are edits, if they are few."""
    basis = _basis(route, source, with_exact_columns(load))
    if not any(column.is_read for column in basis.columns):
        return True
    with open_ledger(basis) as ledger, route.destination.snapshot(load) as copy:
        sides = Sides(run, route, source, copy, ledger)
        source.select_anew(rows)
        sides.compare(None)
        values = len(basis.columns) - len(basis.key)
        extra = ledger.count("kind = 'extra'")
        unlike = ledger.count(f"kind = 'changed' AND 2 * len(columns) >= {values}")
        return bool(basis.key and extra) or 2 * (extra + unlike) > sides.copy_rows


def _basis(route: Route, source: Snapshot, load: Load) -> Basis:
    assert load.existing is not None
    comparable = set(load.existing.names) - {FILE_COLUMN, *load.cleared}
    columns = tuple(
        column
        for column in load.columns
        if column.target.name in comparable and not (column.shape and column.shape.is_derived)
    )
    names = {column.source.name: column.target.name for column in columns}
    wanted = route.job.settings.key or source.table.key
    key = tuple(names[name] for name in wanted) if set(wanted) <= names.keys() else ()
    return Basis(load, route.destination.types, columns, key)
