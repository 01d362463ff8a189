"""Noting how files write their keys, which a spreadsheet may have saved anew."""

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.config.tables import ColumnSettings
from tablehaul.config.wildcards import matches_in_any_case, wildcard
from tablehaul.connectors.messages import RecordSelection
from tablehaul.connectors.state import KeyForms
from tablehaul.errors import DataError
from tablehaul.formats.base import Records
from tablehaul.formats.headings import names_a_label, names_an_id
from tablehaul.schema.shapes import named_type
from tablehaul.spelling.arrays import some, trimmed
from tablehaul.spelling.keys import NO_SECONDS, are_dates, forms_of, lack_seconds, styles_of
from tablehaul.spelling.printing import as_text

# How a cell shows twelve digits or more, and how a float is printed that cannot hold them all.
_ROUNDED = (
    r"^-?(\d([.,]\d{1,9}[eE]\+?|E\+)0?(1[1-9]|[2-9]\d)|\d[.,]\d+[eE]\+?0?(1[5-9]|[2-9]\d)"
    r"|9\d{15}\.0)$"
)
_SHOWN_ROUNDED = r"^\d([.,]\d{1,9})?E\+1[1-9]$"
_MOST_EXACT_FLOAT = float(2**53 - 1)


class KeyWriting:
    def __init__(self, sought: RecordSelection) -> None:
        settings = sought.settings
        # It travels to and from workers, so it keeps no setting that holds a secret.
        self._columns, self._select = settings.columns, settings.select
        self._exclude = settings.exclude
        self._key = sought.merged_by if sought.is_of_files else ()
        if sought.forbids_overlap:
            self._key = tuple(settings.key or ())
        # Whole rows are compared then, and these columns are what tells them apart.
        self._watches_ids = sought.forbids_overlap and not self._key
        self._is_watched: dict[str, bool] = {}
        self._forms: dict[str, set[str]] = {}
        self._times = (*self._key, *(settings.cursor or ())) if sought.forbids_overlap else ()
        self._lacking_seconds: set[str] = set()
        for name in (*self._key, *sought.columns):
            self._watches(name)

    @property
    def forms(self) -> KeyForms:
        forms: dict[str, set[str]] = {name: set() for name in self._times} | self._forms
        return {
            name: sorted(own | {NO_SECONDS} if name in self._lacking_seconds else own)
            for name, own in forms.items()
        }

    def _watches(self, name: str) -> bool:
        if name not in self._is_watched:
            own = self._columns.get(name) or ColumnSettings()
            is_hashed = self._is_hashed(name)
            is_key = name in self._key or (self._watches_ids and (is_hashed or names_an_id(name)))
            is_text = bool(own.type and named_type(own.type).is_text)
            is_left_out = matches_in_any_case(name, self._exclude)
            if self._select and not any(wildcard(each, name) for each in self._select):
                is_left_out = True
            is_watched = is_key and not (is_text or is_left_out)
            # A mask takes the text as it is written.
            if is_watched and (is_hashed or not (own.type or own.format)):
                self._forms.setdefault(name, set())
            self._is_watched[name] = is_watched
        return self._is_watched[name]

    def _is_hashed(self, name: str) -> bool:
        masks = (key for key, own in self._columns.items() if own.mask == "hash")
        return matches_in_any_case(name, masks)

    def add(self, file: str, records: Records) -> None:
        for name in records.columns.keys() & self._times:
            values = records.columns[name].values
            if pa.types.is_string(values.type) and lack_seconds(values):
                self._lacking_seconds.add(name)
        for name in filter(self._watches, records.columns):
            self._add_column(file, name, records.columns[name].values)

    def _add_column(self, file: str, name: str, values: pa.Array) -> None:
        """A column that only looks like a key may hold anything, so it takes plainer signs."""
        is_key, is_hashed = name in self._key, self._is_hashed(name)
        is_float = pa.types.is_float64(values.type)
        if is_key and is_float and some(pc.greater(pc.abs(values), _MOST_EXACT_FLOAT)):
            raise _rounded(name, file)
        if pa.types.is_integer(values.type) or (is_hashed and pa.types.is_temporal(values.type)):
            values = as_text(values)
        if not pa.types.is_string(values.type):
            return
        values = trimmed(values).drop_null()
        others = values.filter(pc.invert(pc.ascii_is_decimal(values)))
        if some(pc.match_substring_regex(others, _ROUNDED if is_key else _SHOWN_ROUNDED)):
            raise _rounded(name, file)
        if name in self._forms:
            self._forms[name].update(forms_of(values, is_label=names_a_label(name)))
            if is_hashed and (is_key or are_dates(values)):
                self._forms[name].update(styles_of(values))


def _rounded(name: str, file: str) -> DataError:
    return DataError(
        f"column {name!r}: {file} has keys like 4.00638E+12, which a spreadsheet has rounded, or "
        "a float, so different rows could share one. Export that file again. If the keys are "
        "really so, give the column `type: text`, and run with --rebuild."
    )
