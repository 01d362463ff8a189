"""Refusing to append a row again, where a `key` or a `cursor` says that none should come twice."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.comparing.ledger import Basis, Ledger, key_basis, open_ledger
from tablehaul.comparing.sides import Arrays, Sides
from tablehaul.connectors.messages import FILE_COLUMN, Chunk, Load, Selection
from tablehaul.connectors.protocols import Snapshot
from tablehaul.engine.columns import settings_of
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.errors import DataError
from tablehaul.formats.headings import names_a_label
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.spelling.keys import as_numbers

_IN_THE_TABLE = -1  # in place of a file's number
_FOR_TEXT = " Texts such as 007 and 7 count as the same, unless their column has `type: text`."


def refuse_overlap(
    run: Run, route: Route, source: Snapshot, selection: Selection, load: Load
) -> None:
    key = identifying(route, source, load)
    has_rows = not load.is_new and load.mode != "replace"
    has_rows &= all(load.column(name).change != "add" for name in key)
    if not key or not (has_rows or len(selection.files) > 1):
        return
    basis = key_basis(replace(load, key=key), route.destination.types)
    with open_ledger(basis if route.job.settings.key else replace(basis, key=())) as ledger:
        ledger.run("CREATE TABLE seen (file INTEGER, k VARCHAR)")
        ledger.new_key_set("latest")
        add = partial(_add_keys, ledger, texts := _untyped_texts(route, basis))
        if has_rows:
            with route.destination.snapshot(load) as copy:
                sides = Sides(run, route, source, copy, ledger)
                for arrays in lasting_rows(sides, load, basis.columns):
                    add(arrays)
            _file_away(ledger, _IN_THE_TABLE)
        sides = Sides(run, route, source, None, ledger)
        for at, own in enumerate(selection.by_file()):
            source.select_anew(own)
            sides.read_source(add, basis.columns, chunks=[Chunk()])
            _file_away(ledger, at)
        again = "SELECT max(file) AS file FROM seen GROUP BY k HAVING count(*) > 1"
        for file, rows in ledger.run(f"SELECT file, count(*) FROM ({again}) GROUP BY 1 ORDER BY 1"):
            raise DataError(
                f"{selection.name_of_file(file)} repeats {rows:,} of the earlier files' rows, and "
                "an append would add them again. If they only look alike, as two stores' may, "
                "leave `key` and `cursor` out. If the files overlap, use `mode: merge` with a "
                "`key`, which has to include the cursor's column if each version of a row is to "
                f"stay.{_FOR_TEXT * bool(texts)}"
            )
    # Where workers have read the files, their columns were not all known before.
    if identifying(route, source, load) != key:
        refuse_overlap(run, route, source, selection, load)


def identifying(route: Route, source: Snapshot, load: Load) -> tuple[str, ...]:
    """The key and the cursor; with no key, the columns that the table and all the files have."""
    settings = route.job.settings
    names = {c.source.name: c.target.name for c in load.read_columns}
    if settings.key:
        stated = dict.fromkeys([*settings.key, *(settings.cursor or ())])
        return tuple(names[name] for name in stated) if stated.keys() <= names.keys() else ()
    of_some_files = [names.get(name) for name in source.partial_columns()]
    return tuple(
        name
        for name in names.values()
        if name not in (FILE_COLUMN, *load.file_names, *of_some_files)
        and (load.is_new or load.column(name).change != "add")
    )


def _untyped_texts(route: Route, basis: Basis) -> list[ColumnPlan]:
    """These may hold numbers, which a spreadsheet writes anew."""
    return [
        column
        for column in basis.columns
        if column.target.type.is_text
        and not settings_of(column.source.name, route.job.settings).type
    ]


def _add_keys(ledger: Ledger, texts: Sequence[ColumnPlan], arrays: Arrays) -> None:
    numbers = {
        c.target.name: as_numbers(arrays[c.target.name], is_label=names_a_label(c.source.name))
        for c in texts
    }
    ledger.add_keys("latest", {**arrays, **numbers})


def lasting_rows(sides: Sides, load: Load, columns: Sequence[ColumnPlan]) -> Iterator[Arrays]:
    """The table's rows, but for those of a file that has changed, which make way."""
    labels = [load.column(FILE_COLUMN)] if load.displaced else []
    for arrays, _ in sides.copy_batches(Chunk(), [*columns, *labels]):
        if load.displaced:
            lasts = pc.invert(pc.is_in(arrays[FILE_COLUMN], pa.array(load.displaced)))
            arrays = {name: array.filter(lasts) for name, array in arrays.items()}
        yield arrays


def _file_away(ledger: Ledger, file: int) -> None:
    ledger.run(f"INSERT INTO seen SELECT DISTINCT {file}, k FROM latest WHERE k <> 'null'")
    ledger.new_key_set("latest")
