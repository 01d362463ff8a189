"""Refusing a key that is another's number, written otherwise, since one row would land twice."""

from collections.abc import Iterator, Mapping
from itertools import permutations

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.connectors.messages import Chunk, Load, WrittenKeys
from tablehaul.connectors.state import KeyForms
from tablehaul.engine.route import Route
from tablehaul.errors import DataError
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.types import TEXT

_SECOND_WAY = "its files have begun to write keys in a second way"  # it shows no masked value
_FOR_NUMBERS = '; if all are numbers, give it `format: "0.0"` (or "0,0") and run with --rebuild'
_FIRST_ZERO = {*permutations(["1.5", "1.50"]), *permutations(["1,5", "1,50"])}
_SIGN_AND_DIGITS = r"""^(?:(-)|[+']|=")?0*(\d+?)(?:\.0+|(\.\d*[1-9])0*|")?$"""


def check_keys(
    route: Route, load: Load, written: Mapping[str, WrittenKeys], known: KeyForms
) -> KeyForms:
    """Returns the forms for the next state. They spare most tables the search."""
    forms = {name: {*known.get(name, ()), *keys.forms} for name, keys in written.items()}
    for column in load.columns:
        name = column.source.name
        if name not in written or not column.target.type.is_text:
            continue
        own, earlier = written[name].forms, set(known.get(name, ()))
        pairs = {pair for pair in permutations(forms[name], 2) if _may_become(*pair)}
        # Where the loaded values cannot be compared, a form that is new has to tell.
        # Of decimals, one that first ends in a zero tells nothing.
        telling = (pair for pair in pairs if pair not in _FIRST_ZERO)
        if column.shape and any(len({*pair} & earlier) == 1 for pair in telling):
            raise _refusal(column, _SECOND_WAY)
        if written[name].by_file and any({*pair} & own for pair in pairs):
            _refuse_twins(route, load, column, written[name])
    return {name: sorted(each) for name, each in forms.items()}


def _may_become(one: str, other: str) -> bool:
    if one.isdecimal() and other.isdecimal():
        return one.startswith("0") and int(other) < int(one)
    return _family(one) == _family(other)


def _family(form: str) -> tuple[bool, bool]:
    """Whether it is negative, and whether it has a fraction."""
    return form.startswith("-"), form.startswith(("1.5", "1,5"))


def _refuse_twins(route: Route, load: Load, column: ColumnPlan, written: WrittenKeys) -> None:
    """Those that come in one file, or are both in the table, are different keys."""
    files = {file: pc.unique(pa.concat_arrays(parts)) for file, parts in written.by_file.items()}
    numbers = pc.unique(_as_numbers(pa.concat_arrays(list(files.values()))))
    earlier = pa.concat_arrays([pa.array([], pa.string()), *_loaded(route, load, column, numbers)])
    for file, keys in files.items():
        new = keys.filter(pc.invert(pc.is_in(keys, earlier)))
        absent = earlier.filter(pc.invert(pc.is_in(earlier, keys)))
        twins = pc.index_in(_as_numbers(new), _as_numbers(absent))
        for at in pc.indices_nonzero(twins.is_valid())[:1].to_pylist():
            what = f"{file} has the key {new[at]}, and an earlier file {absent[twins[at].as_py()]}"
            raise _refusal(column, _SECOND_WAY if column.shape else what)
        earlier = pa.concat_arrays([earlier, new])


def _loaded(route: Route, load: Load, column: ColumnPlan, numbers: pa.Array) -> Iterator[pa.Array]:
    if load.is_new or load.mode == "replace" or column.change == "add" or column.shape:
        return
    with route.destination.snapshot(load, with_deleted=True) as copy:
        if copy is None:
            return
        [stored] = (each for each in copy.table.columns if each.name == column.target.name)
        with copy.reader(0) as reader:
            for batch in reader.read([ColumnPlan(stored, TEXT, stored, "keep")], Chunk()):
                keys = batch.columns[0].cast(pa.string())
                yield keys.filter(pc.is_in(_as_numbers(keys), numbers))


def _as_numbers(keys: pa.Array) -> pa.Array:
    keys = pc.replace_substring(keys, ",", ".")
    return pc.replace_substring_regex(keys, _SIGN_AND_DIGITS, r"\1\2\3")


def _refusal(column: ColumnPlan, what: str) -> DataError:
    return DataError(
        f"column {column.source.name!r}: {what}, so one row could land twice. If a spreadsheet has "
        "changed the keys, export that file again, and if it was loaded, run with --rebuild. If "
        f"they are different keys, give the column `type: text`{_FOR_NUMBERS * (not column.shape)}."
    )
