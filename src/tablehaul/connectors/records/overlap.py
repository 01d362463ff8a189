"""Noticing records that move between an API's pages while they are read."""

from collections.abc import Callable, Iterator
from itertools import chain, dropwhile, takewhile

import pyarrow as pa

from tablehaul.config.tables import TableSettings
from tablehaul.connectors.records.snapshot import Part
from tablehaul.errors import TransientError
from tablehaul.formats.base import Records
from tablehaul.schema.names import digest

_Mark = tuple[tuple[str, str], ...]  # what a record is known by
# Gives the latest page, or with 1 the one before it, as it is now.
Reread = Callable[[int], list[Part]]


class Overlap:
    """Offsets and page numbers count places, which shift when records come and go.

    So each page is asked to start with the last record of the one before, and is read after it.
    Where that cannot be asked, the page before is read again, to see that none slipped into it.
    """

    def __init__(self, settings: TableSettings) -> None:
        self._is_asked = settings.http.paging == "offset" and settings.http.overlap
        self._rechecks = settings.http.recheck
        # With the cursor, since a record that is updated may move to the end.
        self._key = [*settings.key, *(settings.cursor or ())] if settings.key else []
        self._pages: set[str] = set()
        self._hashes: set[int] = set()  # of the records that have to be unique
        self._before: list[_Mark] = []
        self.step_back = 0  # how many records of the latest page the next is to repeat
        self.known = 0  # how many the latest has repeated
        self.was_pushed = False  # more than were asked for

    def rest_of(self, page: list[Part], read_again: Reread) -> Iterator[Part]:
        marks = [self._marks(part.records()) for part in page]
        everything = list(chain.from_iterable(marks))
        self._refuse_repeated_page(everything)
        known = self.known = self._count_known(everything, read_again) if self._before else 0
        self.was_pushed = known > self.step_back
        self._refuse_repeated_record(everything[known:])
        self._before = everything
        # After a page of one record, an overlap would never get further.
        can_overlap = len(everything) > 1 and not any(part.records().malformed for part in page)
        self.step_back = int(self._is_asked and can_overlap)
        for part, own in zip(page, marks, strict=True):
            keep = pa.array([at >= known for at in range(len(own))], pa.bool_())
            yield Part(part.records().filtered(keep), part.input)
            known -= len(own)

    def _count_known(self, page: list[_Mark], read_again: Reread) -> int:
        """How many of its first records are the last of the page before."""
        before = self._before
        known = page.index(before[-1]) + 1 if before[-1] in page else 0
        # Records that were put in front push more than one of the last page into this one.
        known *= page[:known] == before[-known:]
        if self.step_back:
            if not known:
                raise self._moved()
            return known
        if not self._rechecks:
            return known if self._key else 0
        again = self._all_marks(read_again(1))
        if again == before:
            return 0  # so records that are alike are not the same
        has_only_grown = not page and again[: len(before)] == before
        if not (has_only_grown or _adjoin(before, page, again + self._all_marks(read_again(0)))):
            raise self._moved()
        return known

    def _moved(self) -> TransientError:
        overlap = "`overlap: false` and " * self._is_asked
        return TransientError(
            "its records moved between two pages, so one could be missed. If they differ each "
            f"time that they are asked for, give the table a `key`, or set {overlap}"
            "`recheck: false`."
        )

    def _refuse_repeated_page(self, marks: list[_Mark]) -> None:
        if marks and digest(marks) in self._pages:
            cure = (
                "set `overlap: false` if it takes only whole pages"
                if self._is_asked
                else "set `total`"
            )
            raise TransientError(
                f"it repeats an earlier page. If that recurs, check `paging` and `page_param`, "
                f"or {cure}."
            )
        self._pages.add(digest(marks))

    def _refuse_repeated_record(self, marks: list[_Mark]) -> None:
        """In an order with ties, one that comes twice has taken the place of another."""
        hashes = {hash(m) for m in marks if self._rechecks and (self._key or "id" in dict(m))}
        if hashes & self._hashes:
            raise TransientError(
                "a record came on two pages, so another could be missed. If that recurs, have "
                "`params` sort by a unique field; if records do repeat, set `recheck: false`."
            )
        self._hashes |= hashes

    def _all_marks(self, page: list[Part]) -> list[_Mark]:
        return [mark for part in page for mark in self._marks(part.records())]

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


def _adjoin(first: list[_Mark], second: list[_Mark], now: list[_Mark]) -> bool:
    """Whether no other record lies between two pages, in the list as it is `now`."""
    earlier, later = set(first), set(second) - set(first)
    from_first = dropwhile(lambda mark: mark not in earlier, now)
    between = set(takewhile(lambda mark: mark not in later, from_first))
    return bool(between) and between <= earlier
