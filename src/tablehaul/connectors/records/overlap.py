"""Noticing records that move between an API's pages while they are read."""

from collections.abc import Iterator
from itertools import chain

import pyarrow as pa

from tablehaul.config.tables import TableSettings
from tablehaul.connectors.records.snapshot import Part
from tablehaul.errors import DataError, TransientError
from tablehaul.formats.base import Records
from tablehaul.schema.names import digest

_Mark = dict[str, str]  # what a record is known by


class Overlap:
    """Offsets count places, which shift when records come and go between two pages.

    So each page is asked to start with the last record of the one before, and is read after it.
    Where that cannot be asked, a `key` still tells the records that were pushed into the next page.
    """

    def __init__(self, settings: TableSettings) -> None:
        self._is_asked = settings.http.paging == "offset" and settings.http.overlap
        self._pages: set[str] = set()
        # With the cursor, since a record that is updated may move to the end.
        self._key = [*settings.key, *(settings.cursor or ())] if settings.key else []
        self._before: list[_Mark] = []  # the last page, if the next one may overlap it

    @property
    def step_back(self) -> int:
        return int(self._is_asked and bool(self._before))

    def rest_of(self, page: list[Part]) -> Iterator[Part]:
        marks = [self._marks(part.records()) for part in page]
        everything = list(chain.from_iterable(marks))
        self._refuse_repeat(everything)
        last = self._before[-1] if self._before else None
        known = everything.index(last) + 1 if last is not None and last in everything else 0
        # Records that were put in front push more than one of the last page into this one.
        known *= everything[:known] == self._before[-known:]
        if self.step_back and not known:
            raise TransientError(
                "its records moved between two pages, so one could be missed. If they differ each "
                "time that they are asked for, give the table a `key`, or set `overlap: false`."
            )
        # After a page of one record, an overlap would never get further.
        can_overlap = len(everything) > 1 and not any(part.records().malformed for part in page)
        self._before = everything if can_overlap and (self._is_asked or self._key) else []
        for part, own in zip(page, marks, strict=True):
            keep = pa.array([at >= known for at in range(len(own))], pa.bool_())
            yield Part(part.records().filtered(keep), part.input)
            known -= len(own)

    def _refuse_repeat(self, marks: list[_Mark]) -> None:
        if marks and digest(marks) in self._pages:
            cure = (
                "set `overlap: false` if it takes only whole pages"
                if self._is_asked
                else "set `total`"
            )
            raise DataError(
                f"it repeats an earlier page; check `paging` and `page_param`, or {cure}"
            )
        self._pages.add(digest(marks))

    def _marks(self, records: Records) -> list[_Mark]:
        has_key = self._key and all(name in records.columns for name in self._key)
        names = self._key if has_key else list(records.columns)
        columns = {name: records.columns[name].values.to_pylist() for name in names}
        return [
            {name: str(values[at]) for name, values in columns.items() if values[at] is not None}
            for at in range(len(records.numbers))
        ]
