"""Noticing that files write one key in two ways, as a spreadsheet does that saves 001 as 1."""

from collections.abc import Iterable
from itertools import product

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.connectors.messages import RecordSelection
from tablehaul.connectors.state import KeyForms
from tablehaul.errors import DataError
from tablehaul.formats.base import Records
from tablehaul.spelling.arrays import some, trimmed

# A form is a made-up value: 1, 10 or 100 for bare digits, 001 for padded ones, or one of these.
_WITH_A_POINT = "1.0"
_WITH_A_FRACTION = "1.5"
_ANY = "any"  # one file tells the forms apart, so they are different keys
_LONGEST = 38


class KeyWriting:
    def __init__(self, sought: RecordSelection) -> None:
        stated = {name for name, own in sought.settings.columns.items() if own.type or own.format}
        self._known = sought.key_forms
        self._forms: dict[str, dict[str, set[str]]] = {  # by column and file
            name: {} for name in sought.merged_by if name not in stated
        }

    def add(self, file: str, records: Records) -> None:
        for name in self._forms.keys() & records.columns:
            self._forms[name].setdefault(file, set()).update(_forms(records.columns[name].values))

    def stored(self) -> KeyForms:
        every = {name: self._all(name) for name in self._forms}
        return {name: [_ANY] if _ANY in all else sorted(all) for name, all in every.items() if all}

    def _all(self, name: str) -> set[str]:
        return set(self._known.get(name, ())).union(*map(_habit, self._forms[name].values()))

    def refuse_two_forms(self, text_columns: Iterable[str]) -> None:
        """Once the files have been read to their ends."""
        for name in self._forms.keys() & set(text_columns):
            forms, known = self._all(name), set(self._known.get(name, ()))
            for file, own in reversed(self._forms[name].items()) if _ANY not in forms else ():
                for one, other in product(sorted(_habit(own) - known), sorted(forms)):
                    if _may_be_one_key(one, other) or _may_be_one_key(other, one):
                        raise DataError(
                            f"the key {name!r} is written like {one} in {file}, but like {other} "
                            "in another file, so one row could land twice. If a program has "
                            "changed the keys, export the file again; if that is the loaded one, "
                            'run with --rebuild. The `format` "0.0" reads all as numbers, with '
                            "--rebuild too, and `type: text` says that they are different keys."
                        )


def _forms(values: pa.Array) -> set[str]:
    if pa.types.is_integer(values.type):
        values = values.cast(pa.string())
    if not pa.types.is_string(values.type):
        return set()
    values = trimmed(values).drop_null()
    is_whole = pc.ascii_is_decimal(values)
    whole, others = values.filter(is_whole), values.filter(pc.invert(is_whole))
    is_padded = pc.starts_with(whole, "0")
    forms = {"1".ljust(size, "0") for size in _sizes(whole.filter(pc.invert(is_padded)))}
    forms |= {"1".rjust(size, "0") for size in _sizes(whole.filter(is_padded))}
    tests = {_WITH_A_POINT: r"^\d+[.,]0$", _WITH_A_FRACTION: r"^\d+[.,]([1-9]|\d\d)"}
    return forms | {
        form for form, test in tests.items() if some(pc.match_substring_regex(others, test))
    }


def _sizes(values: pa.Array) -> Iterable[int]:
    return (size for size in pc.unique(pc.binary_length(values)).to_pylist() if size <= _LONGEST)


def _habit(forms: set[str]) -> set[str]:
    """Of one file. Only the shortest bare form matters."""
    whole = sorted(filter(str.isdecimal, forms), key=len)
    padded = {form for form in whole if form.startswith("0")}
    if padded and len(whole[0]) < max(map(len, padded)):
        return {_ANY}
    if _WITH_A_POINT in forms and _WITH_A_FRACTION not in forms:
        return {_ANY} if whole else {_WITH_A_POINT}
    return padded or set(whole[:1])


def _may_be_one_key(longer: str, shorter: str) -> bool:
    if longer == _WITH_A_POINT:
        return shorter.isdecimal()
    return longer.startswith("0") and shorter.isdecimal() and len(shorter) < len(longer)
