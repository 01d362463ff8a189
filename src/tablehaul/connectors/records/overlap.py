"""Noticing records that move between an API's pages while they are read."""

from collections.abc import Callable, Iterator
from itertools import chain

import pyarrow as pa

from tablehaul.config.tables import TableSettings
from tablehaul.connectors.records.snapshot import Part
from tablehaul.errors import DataError, TransientError
from tablehaul.formats.base import Records
from tablehaul.schema.names import digest

_Mark = tuple[tuple[str, str], ...]  # what a record is known by


class Overlap:
    """Offsets and page numbers count places, which shift when records come and go.

    So each page is asked to start with the last record of the one before, and is read after it.
    Where that cannot be asked, the page before is read again, to see that none slipped into it.
    """

    def __init__(self, settings: TableSettings) -> None:
        self._is_asked = settings.http.paging == "offset" and settings.http.overlap
        self._rechecks = settings.http.recheck
        self._pages: set[str] = set()
        # With the cursor, since a record that is updated may move to the end.
        self._key = [*settings.key, *(settings.cursor or ())] if settings.key else []
        self._before: list[_Mark] = []
        self.step_back = 0

    def rest_of(self, page: list[Part], read_again: Callable[[], list[Part]]) -> Iterator[Part]:
        """`read_again` gives the page before this one, as it is now."""
        marks = [self._marks(part.records()) for part in page]
        everything = list(chain.from_iterable(marks))
        self._refuse_repeat(everything)
        known = self._count_known(everything, read_again) if self._before else 0
        self._before = everything
        # After a page of one record, an overlap would never get further.
        can_overlap = len(everything) > 1 and not any(part.records().malformed for part in page)
        self.step_back = int(self._is_asked and can_overlap)
        for part, own in zip(page, marks, strict=True):
            keep = pa.array([at >= known for at in range(len(own))], pa.bool_())
            yield Part(part.records().filtered(keep), part.input)
            known -= len(own)

    def _count_known(self, page: list[_Mark], read_again: Callable[[], list[Part]]) -> int:
        """How many of its first records are the last of the page before."""
        before = self._before
        known = page.index(before[-1]) + 1 if before[-1] in page else 0
        # Records that were put in front push more than one of the last page into this one.
        known *= page[:known] == before[-known:]
        if self.step_back and not known:
            raise self._moved()
        if self.step_back or (known and self._key):
            return known
        if not self._rechecks:
            return 0
        again = [mark for part in read_again() for mark in self._marks(part.records())]
        if again == before:
            return 0  # so records that are alike are not the same
        if not (known or _leads_up_to(page, before, again)):
            raise self._moved()
        return known

    def _moved(self) -> TransientError:
        overlap = "`overlap: false` and " * self._is_asked
        return TransientError(
            "its records moved between two pages, so one could be missed. If they differ each "
            f"time that they are asked for, give the table a `key`, or set {overlap}"
            "`recheck: false`."
        )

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
        names = sorted(self._key if has_key else records.columns)
        columns = {name: records.columns[name].values.to_pylist() for name in names}
        return [
            tuple(
                (name, str(cells[at])) for name, cells in columns.items() if cells[at] is not None
            )
            for at in range(len(records.numbers))
        ]


def _leads_up_to(page: list[_Mark], before: list[_Mark], again: list[_Mark]) -> bool:
    """Whether `page` has all the records that the one before it has since gained at its end."""
    if not page and again[: len(before)] == before:
        return True  # they came after the reading's end
    read = set(before)
    last = max((at for at, mark in enumerate(again) if mark in read), default=None)
    return last is not None and again[last + 1 :] == page[: len(again) - last - 1]
