"""Refusing to append a row again, where a `key` or a `cursor` says that none should come twice."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.comparing.ledger import key_basis, open_ledger
from tablehaul.comparing.seen_rows import SeenRows
from tablehaul.comparing.sides import Arrays, Sides
from tablehaul.connectors.messages import FILE_COLUMN, Chunk, Load, Selection
from tablehaul.connectors.protocols import Snapshot
from tablehaul.engine.columns import settings_of
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.errors import DataError
from tablehaul.schema.fitting import ColumnPlan

_IN_THE_TABLE = -1  # in place of a file's number
_FOR_TEXT = " Texts such as 007 and 7 count as the same, unless their column has `type: text`."
_MOST_NAMES_SHOWN = 8
_Names = tuple[str, ...]
_Pairs = list[tuple[int, int]]


def refuse_overlap(
    run: Run, route: Route, source: Snapshot, selection: Selection, load: Load
) -> None:
    """Each two files, or a file and the table, are compared by the columns that both have."""
    columns = _columns_by_file(source, selection, load)
    # A layout stands for the files that have the same columns, and is numbered as the first.
    firsts = {names: file for file, names in reversed(columns.items())}
    layouts = {file: firsts[names] for file, names in columns.items()}
    files_of = Counter(layouts.values())
    comparisons: dict[_Names, _Pairs] = defaultdict(list)
    for one, other in product(files_of, repeat=2):
        if one != other or files_of[one] > 1:
            shared = [name for name in columns[one] if name in columns[other]]
            comparisons[_identifying(route, load, shared)].append((one, other))
    for key, pairs in comparisons.items():
        compared = {file: of for file, of in layouts.items() if any(of in pair for pair in pairs)}
        if key:
            _compare(run, route, source, selection, replace(load, key=key), compared, pairs)
    # Where workers have read the files, their columns were not all known before.
    if _columns_by_file(source, selection, load) != columns:
        refuse_overlap(run, route, source, selection, load)


def identifying(route: Route, source: Snapshot, selection: Selection, load: Load) -> _Names:
    """The columns by which the table and all the files can be compared."""
    first, *others = _columns_by_file(source, selection, load).values()
    return _identifying(route, load, [name for name in first if all(name in o for o in others)])


def _columns_by_file(source: Snapshot, selection: Selection, load: Load) -> dict[int, _Names]:
    read = [c for c in load.read_columns if c.target.name not in (FILE_COLUMN, *load.file_names)]
    columns = {}
    if not load.is_new and load.mode != "replace":
        columns[_IN_THE_TABLE] = tuple(c.target.name for c in read if c.change != "add")
    for at, own in enumerate(selection.by_file()):
        lacking = source.partial_columns(own.files)
        columns[at] = tuple(c.target.name for c in read if c.source.name not in lacking)
    return columns


def _identifying(route: Route, load: Load, shared: Sequence[str]) -> _Names:
    """The key and the cursor; all of `shared` if there is no key, or it lacks one of those."""
    settings = route.job.settings
    names = {load.column(name).source.name: name for name in shared}
    stated = dict.fromkeys([*(settings.key or ()), *(settings.cursor or ())])
    if settings.key and stated.keys() <= names.keys():
        return tuple(names[name] for name in stated)
    return tuple(shared)


def _compare(
    run: Run,
    route: Route,
    source: Snapshot,
    selection: Selection,
    load: Load,
    layouts: Mapping[int, int],
    pairs: _Pairs,
) -> None:
    basis, settings = key_basis(load, route.destination.types), route.job.settings
    names = [column.source.name for column in basis.columns]
    stated = {*(settings.key or ()), *(settings.cursor or ())}
    is_by_key = settings.key and set(names) == stated
    with open_ledger(basis if is_by_key else replace(basis, key=())) as ledger:

        def read(file: int, add: Callable[[Arrays], None]) -> None:
            if file == _IN_THE_TABLE:
                with route.destination.snapshot(load) as copy:
                    sides = Sides(run, route, source, copy, ledger)
                    for arrays in lasting_rows(sides, load, basis.columns):
                        add(arrays)
            else:
                source.select_anew(selection.of_file(file))
                sides = Sides(run, route, source, None, ledger)
                sides.read_source(add, basis.columns, chunks=[Chunk()])

        texts = untyped_texts(route, basis.columns)
        repeat = SeenRows(ledger, texts, layouts, read).first_repeat(pairs)
    if repeat:
        file, rows = repeat
        shown = ", ".join(names[:_MOST_NAMES_SHOWN]) + ", ..." * (len(names) > _MOST_NAMES_SHOWN)
        raise DataError(
            f"{selection.name_of_file(file)} repeats {rows:,} of the earlier files' rows (by "
            f"{shown}), and an append would add them again. If they only look alike, as two "
            "stores' may, leave `key` and `cursor` out. If the files overlap, use `mode: merge` "
            "with a `key`, which has to include the cursor's column if each version of a row is "
            f"to stay.{_FOR_TEXT * bool(texts)}"
        )


def untyped_texts(route: Route, columns: Sequence[ColumnPlan]) -> list[ColumnPlan]:
    """These may hold numbers, which a spreadsheet writes anew."""
    return [
        column
        for column in columns
        if column.target.type.is_text
        and not settings_of(column.source.name, route.job.settings).type
    ]


def lasting_rows(sides: Sides, load: Load, columns: Sequence[ColumnPlan]) -> Iterator[Arrays]:
    """The table's rows, but for those of a file that has changed, which make way."""
    labels = [load.column(FILE_COLUMN)] if load.displaced else []
    for arrays, _ in sides.copy_batches(Chunk(), [*columns, *labels]):
        if load.displaced:
            lasts = pc.invert(pc.is_in(arrays[FILE_COLUMN], pa.array(load.displaced)))
            arrays = {name: array.filter(lasts) for name, array in arrays.items()}
        yield arrays
