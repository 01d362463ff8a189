"""Noticing that files write one key in two ways, as a spreadsheet does that saves 001 as 1."""

from collections.abc import Iterable
from itertools import product

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.connectors.messages import RecordSelection
from tablehaul.connectors.state import KeyForms
from tablehaul.errors import DataError
from tablehaul.formats.base import Records
from tablehaul.spelling.arrays import trimmed

# A form is one of these, or else a count of digits with "0" before it if zeros pad them.
_OTHER_FORMS = {
    "with .0": r"^\d+[.,]0+$",
    "with a fraction": r"^\d+[.,]\d*[1-9]\d*$",
    "with +": r"^\+\d+$",
    "with E+": r"^\d([.,]\d+)?E\+\d\d$",
}
_MOST_DIGITS = 38
_DIGITS_A_CELL_SHOWS = 11


class KeyWriting:
    def __init__(self, sought: RecordSelection) -> None:
        stated = {name for name, own in sought.settings.columns.items() if own.type or own.format}
        self._known, self._may_show = sought.key_forms, not sought.settings.hidden_names
        # By column, file and form, a value.
        self._examples: dict[str, dict[str, dict[str, str]]] = {
            name: {} for name in sought.merged_by if name not in stated
        }

    def add(self, file: str, records: Records) -> None:
        for name in self._examples.keys() & records.columns:
            own = self._examples[name].setdefault(file, {})
            own.update(_forms(records.columns[name].values) | own)

    def stored(self) -> KeyForms:
        return {
            name: sorted(set(self._known.get(name, ())).union(*files.values()))
            for name, files in self._examples.items()
        }

    def refuse_two_forms(self, text_columns: Iterable[str]) -> None:
        """Once the files have been read. Forms that came first in one file are different keys."""
        for name in self._examples.keys() & set(text_columns):
            earlier = set(self._known.get(name, ()))
            for file, own in self._examples[name].items():
                for new, old in product(sorted(own.keys() - earlier), sorted(earlier)):
                    has_fractions = "with a fraction" in {*own, *earlier}
                    if any(_may_become(*pair, has_fractions) for pair in ((new, old), (old, new))):
                        raise self._refusal(name, file, own[new], new, old)
                earlier.update(own)

    def _refusal(self, name: str, file: str, value: str, new: str, old: str) -> DataError:
        such_as = f", such as {value}" * self._may_show
        return DataError(
            f"column {name!r}: {file} has keys {_described(new)}{such_as}, and an earlier file "
            f"has keys {_described(old)}, so one row could land twice. If a spreadsheet has "
            "changed them, export that file again, and if it was loaded, run with --rebuild. If "
            "they are different keys, give the column `type: text`; if all are numbers, the "
            '`format` "0.0", with --rebuild.'
        )


def _forms(values: pa.Array) -> dict[str, str]:
    if pa.types.is_integer(values.type):
        values = values.cast(pa.string())
    if not pa.types.is_string(values.type):
        return {}
    values, found = trimmed(values).drop_null(), {}
    is_whole = pc.ascii_is_decimal(values)
    whole, others = values.filter(is_whole), values.filter(pc.invert(is_whole))
    is_padded = pc.and_(pc.starts_with(whole, "0"), pc.not_equal(whole, "0"))
    for mark, some in (("0", whole.filter(is_padded)), ("", whole.filter(pc.invert(is_padded)))):
        sizes = pc.binary_length(some)
        for size in pc.unique(sizes).to_pylist():
            if size <= _MOST_DIGITS:
                found[f"{mark}{size}"] = some[pc.index(sizes, size).as_py()].as_py()
    for form, test in _OTHER_FORMS.items():
        if len(some := others.filter(pc.match_substring_regex(others, test))):
            found[form] = some[0].as_py()
    return found


def _may_become(one: str, other: str, has_fractions: bool) -> bool:
    if not other.isdecimal():
        return False
    if one.isdecimal():
        return one.startswith("0") and int(other) < int(one)
    if one == "with E+":
        return int(other) > _DIGITS_A_CELL_SHOWS
    return one == "with +" or (one == "with .0" and not has_fractions)


def _described(form: str) -> str:
    if not form.isdecimal():
        return form
    return f"{'that zeros pad to' if form.startswith('0') else 'of'} length {int(form)}"
