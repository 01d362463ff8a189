"""Refusing to append a row again, where a `key` or a `cursor` says that none should come twice."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.comparing.ledger import key_basis, open_ledger
from tablehaul.comparing.seen_rows import SeenRows
from tablehaul.comparing.sides import Arrays, Sides
from tablehaul.config.tables import TableSettings
from tablehaul.connectors.messages import FILE_COLUMN, Chunk, Load, Selection
from tablehaul.connectors.protocols import Snapshot
from tablehaul.connectors.state import KeyForms
from tablehaul.engine.columns import settings_of
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.errors import DataError
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.spelling.keys import NO_SECONDS

_IN_THE_TABLE = -1  # in place of a file's number
_FOR_TEXT = " Texts such as 007 and 7 count as the same, unless their column has `type: text`."
_FOR_TIMES = " A time that is written without seconds counts as any in its minute."
_MOST_NAMES_SHOWN = 8
_Names = tuple[str, ...]
_Pairs = list[tuple[int, int]]


def refuse_overlap(
    run: Run, route: Route, source: Snapshot, selection: Selection, load: Load, forms: KeyForms
) -> None:
    """Each two files, or a file and the table, are compared by the columns that both have."""
    columns = _columns_by_file(source, selection, load)
    # A layout stands for the files that have the same columns, and is numbered as the first.
    firsts = {names: file for file, names in reversed(columns.items())}
    layouts = {file: firsts[names] for file, names in columns.items()}
    files_of = Counter(layouts.values())
    pairs = [(a, b) for a, b in product(files_of, repeat=2) if a != b or files_of[a] > 1]
    comparisons: dict[_Names, _Pairs] = defaultdict(list)
    for one, other in pairs:
        shared = [name for name in columns[one] if name in columns[other]]
        comparisons[_identifying(route, load, shared)].append((one, other))
    may_lack_seconds = any(NO_SECONDS in own for own in forms.values())
    compare = partial(_repeat_in, run, route, source, selection, layouts, may_lack_seconds)
    # Rows that differ in what all files have differ in any two, which spares most comparisons.
    common = identifying(route, source, selection, load)
    may_be_spared = len(comparisons) > 2 and common and not route.job.settings.key
    if not may_be_spared or compare(replace(load, key=common), pairs):
        for key, own in comparisons.items():
            if key and (problem := compare(replace(load, key=key), own)):
                raise DataError(problem)
    # Where workers have read the files, their columns were not all known before.
    if _columns_by_file(source, selection, load) != columns:
        refuse_overlap(run, route, source, selection, load, forms)


def identifying(route: Route, source: Snapshot, selection: Selection, load: Load) -> _Names:
    """The columns by which the table and all the files can be compared."""
    first, *others = _columns_by_file(source, selection, load).values()
    return _identifying(route, load, [name for name in first if all(name in o for o in others)])


def _columns_by_file(source: Snapshot, selection: Selection, load: Load) -> dict[int, _Names]:
    read = [c for c in load.read_columns if c.target.name != FILE_COLUMN]
    columns = {}
    if not load.is_new and load.mode != "replace":
        columns[_IN_THE_TABLE] = tuple(c.target.name for c in read if c.change != "add")
    for at, own in enumerate(selection.by_file()):
        lacking = source.partial_columns(own.files)
        columns[at] = tuple(c.target.name for c in read if c.source.name not in lacking)
    return columns


def _stated(settings: TableSettings) -> list[str]:
    """The key and the cursor, but for constants."""
    constants = {name for name, own in settings.columns.items() if own.value is not None}
    names = dict.fromkeys([*settings.key, *(settings.cursor or ())] if settings.key else ())
    return [name for name in names if name not in constants]


def _identifying(route: Route, load: Load, shared: Sequence[str]) -> _Names:
    """The key and the cursor; the row's values if there is no key, or it lacks one of those."""
    settings = route.job.settings
    names, stated = {load.column(name).source.name: name for name in shared}, _stated(settings)
    if any(settings_of(name, settings).load_time for name in stated):
        return ()  # each load brings new versions
    if stated and set(stated) <= names.keys():
        return tuple(names[name] for name in stated)
    return tuple(name for name in shared if name not in load.file_names)


def _repeat_in(
    run: Run,
    route: Route,
    source: Snapshot,
    selection: Selection,
    layouts: Mapping[int, int],
    may_lack_seconds: bool,
    load: Load,
    pairs: _Pairs,
) -> str | None:
    """What to tell the user, if a file repeats rows by the load's key."""
    basis, stated = key_basis(load, route.destination.types), _stated(route.job.settings)
    names = [column.source.name for column in basis.columns]
    paired = {layout for pair in pairs for layout in pair}
    layouts = {file: layout for file, layout in layouts.items() if layout in paired}
    with open_ledger(basis if names == stated else replace(basis, key=())) as ledger:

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
        seen = SeenRows(ledger, texts, layouts, read, may_lack_seconds=may_lack_seconds)
        if not (repeat := seen.first_repeat(pairs)):
            return None
    file, rows = repeat
    shown = ", ".join(names[:_MOST_NAMES_SHOWN]) + ", ..." * (len(names) > _MOST_NAMES_SHOWN)
    shown += "".join(f"; {name!r} is not loaded from both" for name in stated if name not in names)
    return (
        f"{selection.name_of_file(file)} repeats {rows:,} of the earlier files' rows (by {shown}), "
        "and an append would add them again. If they only look alike, as two stores' may, leave "
        "`key` and `cursor` out. If the files overlap, use `mode: merge` with a `key`, which has "
        "to include the cursor's column if each version of a row is to stay."
        f"{_FOR_TEXT * bool(texts)}{_FOR_TIMES * may_lack_seconds}"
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
