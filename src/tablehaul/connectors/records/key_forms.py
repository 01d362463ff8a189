"""Noting how files write keys of digits, which a spreadsheet may have saved anew: 001 as 1."""

from collections.abc import Container
from copy import copy

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.connectors.messages import RecordSelection, WrittenKeys
from tablehaul.errors import DataError
from tablehaul.formats.base import Records
from tablehaul.formats.headings import names_a_label
from tablehaul.schema.shapes import named_type
from tablehaul.spelling.arrays import some, trimmed

_ODD_FORMS = {
    "1.0": r"^\d+[.,]0+$",
    "+1": r"^\+\d+$",
    "-1": r"^-[1-9]\d*$",
    "-1.0": r"^-\d+[.,]0+$",
    "-01": r"^-0\d+$",
    "'1": r"^'\d+$",
    '="1"': r'^="\d+"$',
}
# Not in a column of versions, where 1.10 follows 1.9.
_FRACTIONS = {
    f"1{mark}5{zero}": rf"^-?\d+[{mark}]\d*[1-9]{zeros}$"
    for mark in ".,"
    for zero, zeros in (("", ""), ("0", "0+"))
}
# How a cell shows twelve digits or more.
_ROUNDED = r"^-?\d([.,]\d{1,9}[eE]\+?|E\+)0?(1[1-9]|[2-9]\d)$"
_MOST_DIGITS = 38
_MOST_KEYS_KEPT = 4 << 20  # four full sheets


class KeyWriting:
    def __init__(self, sought: RecordSelection) -> None:
        columns = sought.settings.columns
        texts = {name for name, own in columns.items() if own.type and named_type(own.type).is_text}
        # A mask takes the text as it is written.
        stated = texts | {
            n for n, own in columns.items() if (own.type or own.format) and not own.mask
        }
        self._may_be_rounded = set(sought.merged_by) - texts
        self.columns = {name: WrittenKeys() for name in sought.merged_by if name not in stated}
        self._room = _MOST_KEYS_KEPT

    def for_a_worker(self) -> "KeyWriting":
        """It refuses rounded keys, and notes nothing."""
        shared = copy(self)
        shared.columns = {}
        return shared

    def add(self, file: str, records: Records, as_text: Container[str] | None) -> None:
        """Only the keys of columns that are loaded `as_text` are kept; None is all."""
        for name in self._may_be_rounded & records.columns.keys():
            values, written = records.columns[name].values, self.columns.get(name)
            if pa.types.is_integer(values.type):
                values = values.cast(pa.string())
            if not pa.types.is_string(values.type):
                continue
            values = trimmed(values).drop_null()
            is_whole = pc.ascii_is_decimal(values)
            kept, others = [values.filter(is_whole)], values.filter(pc.invert(is_whole))
            if some(pc.match_substring_regex(others, _ROUNDED)):
                raise DataError(
                    f"column {name!r}: {file} has keys like 4.00638E+12, which a spreadsheet has "
                    "rounded, so different rows could share one. Export that file again. If the "
                    "keys are really so, give the column `type: text`, and run with --rebuild."
                )
            if written is None:
                continue
            written.forms.update(_forms_of_digits(kept[0]))
            for form, test in (_ODD_FORMS | ({} if names_a_label(name) else _FRACTIONS)).items():
                if some(is_odd := pc.match_substring_regex(others, test)):
                    written.forms.add(form)
                    kept.append(others.filter(is_odd))
            if self._room > 0 and (as_text is None or name in as_text):
                written.by_file.setdefault(file, []).extend(kept)
                self._room -= sum(map(len, kept))


def _forms_of_digits(values: pa.Array) -> set[str]:
    """Their lengths, with a 0 before those that zeros pad."""
    is_padded = pc.and_(pc.starts_with(values, "0"), pc.not_equal(values, "0"))
    return {
        f"{mark}{size}"
        for mark, mask in (("0", is_padded), ("", pc.invert(is_padded)))
        for size in pc.unique(pc.binary_length(values.filter(mask))).to_pylist()
        if size <= _MOST_DIGITS
    }
