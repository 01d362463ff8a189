"""Refusing a key that is another's number, written otherwise, since one row would land twice."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import product

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.comparing.forms import comparable
from tablehaul.comparing.ledger import Basis, Ledger, key_basis, open_ledger
from tablehaul.comparing.overlapping_files import identifying, lasting_rows, untyped_texts
from tablehaul.comparing.sides import Sides
from tablehaul.connectors.messages import Chunk, Load, Selection
from tablehaul.connectors.protocols import Snapshot
from tablehaul.connectors.state import KeyForms
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.errors import DataError
from tablehaul.formats.headings import names_a_label
from tablehaul.schema import shapes
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.spelling.keys import (
    CUT,
    UNCUT,
    as_numbers,
    has_rival_style,
    in_form,
    is_of_a_number,
    may_be_alike,
)
from tablehaul.spelling.printing import as_text

_IN_THE_TABLE = -1  # in place of a file's number
_FOR_NUMBERS = '; if all are numbers, give it `format: "0.0"` (or "0,0") and run with --rebuild'
# Keys that come in one file, or are both in the table, are different ones.
_TWINS = """
    WITH seen AS (SELECT DISTINCT file, {written} AS written, {numbers} AS numbers FROM keys),
    firsts AS (SELECT written, numbers, min(file) AS file FROM seen GROUP BY ALL)
    SELECT later.file, later.written, earlier.written
    FROM firsts later JOIN firsts earlier USING (numbers)
    WHERE earlier.file < later.file AND NOT EXISTS (
        FROM seen WHERE seen.file = later.file AND seen.written = earlier.written
    )
    ORDER BY ALL LIMIT 1
"""


def check_keys(
    run: Run,
    route: Route,
    source: Snapshot,
    selection: Selection,
    load: Load,
    written: KeyForms,
    known: KeyForms,
) -> KeyForms:
    """Returns the forms for the next state. They spare most tables the search."""
    is_append = bool(selection.records and selection.records.forbids_overlap)
    if is_append:
        load = replace(load, key=identifying(route, source, selection, load))
    forms = {name: sorted({*known.get(name, ()), *own}) for name, own in written.items()}
    doubted: dict[ColumnPlan, Collection[str]] = {}
    for column in map(load.column, load.key):
        name = column.source.name
        if {CUT, UNCUT} <= set(forms.get(name, ())):
            raise DataError(
                f"column {name!r}: some of its long keys have only zeros after the fifteenth "
                "digit, as a spreadsheet writes them, so one row could land twice. Export that "
                "file again, and if it was loaded, run with --rebuild. If the keys are really so, "
                "give the column a `type` (if masked, `type: text`)."
            )
        if (known or len(selection.files) > 1) and has_rival_style(
            known.get(name, ()), forms.get(name, ())
        ):
            raise DataError(
                f"column {name!r}: its files write dates or long numbers in two ways, and its mask "
                "takes them as written, so one row could land twice. If a spreadsheet has changed "
                "them, export that file again. If they are really so, give it `type: text`."
            )
        pairs = product(written.get(name, ()), forms.get(name, ()))
        if column.target.type.is_text and any(a != b and may_be_alike(a, b) for a, b in pairs):
            doubted[column] = set(filter(is_of_a_number, forms[name]))
    if doubted and is_append:
        # A row that has been saved anew may differ in these too.
        texts = untyped_texts(route, [load.column(name) for name in load.key])
        doubted = {column: () for column in texts if not _is_masked(column)} | doubted
    has_rows = not load.is_new and load.mode != "replace"
    has_rows &= all(load.column(name).change != "add" for name in load.key)
    if doubted and (has_rows or len(selection.files) > 1):
        with open_ledger(key_basis(load, route.destination.types)) as ledger:
            search = _Search(ledger, doubted)
            if has_rows:
                with route.destination.snapshot(load, with_deleted=True) as copy:
                    sides = Sides(run, route, source, copy, ledger)
                    for arrays in lasting_rows(sides, load, ledger.basis.columns):
                        search.add(_IN_THE_TABLE, arrays)
            search.read_files(Sides(run, route, source, None, ledger), source, selection)
            search.note_masked_spellings(source, selection, route.job.settings.mask_secret)
            search.refuse_twins(selection)
    return forms


class _Search:
    """`keys` has each part of a key as it is written, `w…`, and as a number, `n…`."""

    def __init__(self, ledger: Ledger, doubted: Mapping[ColumnPlan, Collection[str]]) -> None:
        self._ledger, self._doubted = ledger, doubted
        self._basis: Basis = ledger.basis
        self._places = range(len(self._basis.columns))
        columns = ", ".join(f"w{at} VARCHAR, n{at} VARCHAR" for at in self._places)
        ledger.run(f"CREATE TABLE keys (file INTEGER, {columns})")

    def add(self, file: int, arrays: Mapping[str, pa.Array]) -> None:
        part = {}
        for at, column in enumerate(self._basis.columns):
            keys = as_text(comparable(arrays[column.target.name], column, self._basis.types))
            part[f"w{at}"] = part[f"n{at}"] = keys
            if column in self._doubted and not _is_masked(column):
                part[f"n{at}"] = as_numbers(keys, is_label=names_a_label(column.source.name))
        self._ledger.query(f"INSERT INTO keys SELECT {file}, * FROM part", part)

    def read_files(self, sides: Sides, source: Snapshot, selection: Selection) -> None:
        for at, own in enumerate(selection.by_file()):
            source.select_anew(own)
            sides.read_source(partial(self.add, at), self._basis.columns, chunks=[Chunk()])

    def note_masked_spellings(self, source: Snapshot, selection: Selection, secret: bytes) -> None:
        """A masked key shows no number, so the files' keys are masked in every form."""
        for column in filter(_is_masked, self._doubted):
            assert column.shape is not None
            mask = partial(shapes.masked, shape=column.shape, key=secret)
            is_label = names_a_label(column.source.name)
            self._ledger.run("CREATE OR REPLACE TABLE spellings (written VARCHAR, number VARCHAR)")
            source.select_anew(selection)
            with source.reader(0) as reader:
                for batch in reader.read([column], Chunk()):
                    keys = pc.unique(shapes.edit_text(batch.columns[0], column.shape)).drop_null()
                    numbers = mask(as_numbers(keys, is_label=is_label))
                    others = (in_form(keys, f, is_label=is_label) for f in self._doubted[column])
                    for written in (keys, *others):
                        part = {"written": mask(pc.coalesce(written, keys)), "number": numbers}
                        self._ledger.query("INSERT INTO spellings FROM part", part)
            at = self._basis.columns.index(column)
            self._ledger.run(
                f"UPDATE keys SET n{at} = number FROM (SELECT DISTINCT * FROM spellings) "
                f"WHERE w{at} = written"
            )

    def refuse_twins(self, selection: Selection) -> None:
        written, numbers = (f"[{', '.join(f'{x}{at}' for at in self._places)}]" for x in "wn")
        for file, later, earlier in self._ledger.run(
            _TWINS.format(written=written, numbers=numbers)
        ):
            at = next(at for at in self._places if later[at] != earlier[at])
            column = self._basis.columns[at]
            what = f"has the key {later[at]}, and an earlier file {earlier[at]}"
            raise DataError(
                f"column {column.source.name!r}: {selection.name_of_file(file)} "
                f"{'writes an earlier key in a second way' if _is_masked(column) else what}, so "
                "one row could land twice. If a spreadsheet has changed the keys, export that file "
                "again, and if it was loaded, run with --rebuild. If they are different keys, give "
                f"the column `type: text`{_FOR_NUMBERS * (not column.shape)}."
            )


def _is_masked(column: ColumnPlan) -> bool:
    return bool(column.shape and column.shape.mask)
