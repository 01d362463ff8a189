"""Noticing records that move between an API's pages while they are read."""

from collections.abc import Callable, Iterator
from itertools import dropwhile, islice, takewhile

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
    Where that cannot be asked, the page before is read again, for any that slipped into it.
    """

    def __init__(self, settings: TableSettings) -> None:
        self._is_asked = settings.http.paging == "offset" and settings.http.overlap
        self._rechecks = settings.http.recheck
        # With the cursor, since a record that is updated may move to the end.
        versions = (settings.cursor or ()) if settings.mode != "replace" else ()
        self._key = [*settings.key, *versions] if settings.key else []
        self._pages: set[str] = set()
        self._hashes: set[int] = set()  # of the records that have to be unique
        self._before: list[_Mark] = []
        self._awaited: set[_Mark] = set()  # seen to follow the latest page
        self.step_back = 0  # how many records of the latest page the next is to repeat
        self.fresh = 0  # how many were new with the latest page
        self.was_pushed = False  # it repeated more than it was asked to

    def rest_of(self, page: list[Part], reread: Reread) -> Iterator[Part]:
        """Its new records, and those that have slipped past into the page before."""
        marks, awaited, self._awaited = self._all_marks(page), self._awaited, set()
        self._refuse_repeated_page(marks)
        known, slipped = self._join(marks, reread) if self._before else (0, [])
        fresh = self._all_marks(slipped) + marks[known:]
        if awaited - set(fresh):
            raise self._moved()
        self._refuse_repeated_record(fresh)
        self._before, self.fresh, self.was_pushed = marks, len(fresh), known > self.step_back
        # After a page of one record, an overlap would never get further.
        can_overlap = len(marks) > 1 and not any(part.records().malformed for part in page)
        self.step_back = int(self._is_asked and can_overlap)
        yield from slipped
        yield from _only(page, (at >= known for at in range(len(marks))))

    def _join(self, page: list[_Mark], reread: Reread) -> tuple[int, list[Part]]:
        """How many of its first records end the page before, and the records between the two."""
        before = self._before
        known = page.index(before[-1]) + 1 if before[-1] in page else 0
        # Records that were put in front push more than one of the last page into this one.
        known *= page[:known] == before[-known:]
        if (self.step_back and known) or not (page or self.fresh):
            return known, []
        if self.step_back and not (self._key and self._rechecks):
            raise self._moved()
        if not self._rechecks:
            return known if self._key else 0, []
        parts = reread(1)
        again = self._all_marks(parts)
        if again == before and not self.step_back:
            return 0, []  # so records that are alike are not the same
        if not page and again[: len(before)] == before:
            return 0, []  # the others came after the reading's end
        parts += reread(0)
        now = self._all_marks(parts)
        between = _between(before, page, now)
        # With no key, a record that was edited would be taken for another.
        if between is None or (between and not self._key):
            raise self._moved()
        read = {*before, *page, *between}
        self._awaited = set(takewhile(lambda mark: mark not in read, reversed(now)))
        # One may have moved from the second of these pages to the first meanwhile.
        places = {mark: at for at, mark in enumerate(now) if mark in between}
        wanted = {at for mark, at in places.items() if hash(mark) not in self._hashes}
        return known, list(_only(parts, (at in wanted for at in range(len(now))))) if wanted else []

    def _moved(self) -> TransientError:
        problem = "its records moved between two pages, so one could be missed."
        if self._key:
            return TransientError(f"{problem} If that recurs, have `params` sort by the `key`.")
        overlap = "`overlap: false` and " * self._is_asked
        return TransientError(
            f"{problem} Give the table a `key`. If there is none, and they differ each time that "
            f"they are asked for, set {overlap}`recheck: false`."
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


def _between(first: list[_Mark], second: list[_Mark], now: list[_Mark]) -> set[_Mark] | None:
    """The other records between two pages, in the list as it is `now`. None if it cannot tell."""
    earlier, later = set(first), set(second) - set(first)
    from_first = dropwhile(lambda mark: mark not in earlier, now)
    found = set(takewhile(lambda mark: mark not in later, from_first))
    return found - earlier if found else None


def _only(page: list[Part], keeps: Iterator[bool]) -> Iterator[Part]:
    for part in page:
        records = part.records()
        keep = pa.array(islice(keeps, len(records.numbers)), pa.bool_())
        yield Part(records.filtered(keep), part.input)
