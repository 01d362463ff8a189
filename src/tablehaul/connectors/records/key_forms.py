"""Noting how files write their keys, which a spreadsheet may have saved anew."""

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.connectors.messages import RecordSelection
from tablehaul.errors import DataError
from tablehaul.formats.base import Records
from tablehaul.formats.headings import names_a_label
from tablehaul.schema.shapes import named_type
from tablehaul.spelling.arrays import some, trimmed
from tablehaul.spelling.keys import forms_of

# How a cell shows twelve digits or more.
_ROUNDED = r"^-?\d([.,]\d{1,9}[eE]\+?|E\+)0?(1[1-9]|[2-9]\d)$"


class KeyWriting:
    def __init__(self, sought: RecordSelection) -> None:
        columns, key = sought.settings.columns, sought.merged_by if sought.is_of_files else ()
        if sought.forbids_overlap:
            key = tuple(sought.settings.key or ())
        texts = {name for name, own in columns.items() if own.type and named_type(own.type).is_text}
        # A mask takes the text as it is written.
        stated = texts | {
            n for n, own in columns.items() if (own.type or own.format) and not own.mask
        }
        self._may_be_rounded = set(key) - texts
        self.forms: dict[str, set[str]] = {name: set() for name in key if name not in stated}

    def add(self, file: str, records: Records) -> None:
        for name in self._may_be_rounded & records.columns.keys():
            values = records.columns[name].values
            if pa.types.is_integer(values.type):
                values = values.cast(pa.string())
            if not pa.types.is_string(values.type):
                continue
            values = trimmed(values).drop_null()
            others = values.filter(pc.invert(pc.ascii_is_decimal(values)))
            if some(pc.match_substring_regex(others, _ROUNDED)):
                raise DataError(
                    f"column {name!r}: {file} has keys like 4.00638E+12, which a spreadsheet has "
                    "rounded, so different rows could share one. Export that file again. If the "
                    "keys are really so, give the column `type: text`, and run with --rebuild."
                )
            if name in self.forms:
                self.forms[name].update(forms_of(values, is_label=names_a_label(name)))
