"""Noticing records that move between an API's pages while they are read."""

from collections.abc import Callable, Iterator
from itertools import islice, takewhile

import pyarrow as pa

from tablehaul.config.tables import TableSettings
from tablehaul.connectors.records.parts import Part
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

    def __init__(self, settings: TableSettings, reread: Reread) -> None:
        self._reread = reread
        self._is_asked = settings.http.paging == "offset" and settings.http.overlap
        self._rechecks = settings.http.recheck
        # With the cursor, since a record that is updated may move to the end.
        versions = (settings.cursor or ()) if settings.mode != "replace" else ()
        self._key = [*settings.key, *versions] if settings.key else []
        self._pages: set[str] = set()
        self._given: set[int] = set()  # the hashes of the records so far
        self._latest: list[_Mark] = []
        self._awaited: set[_Mark] = set()  # seen to follow the latest page
        self._was_rechecked = False
        self.step_back = 0  # how many records of the latest page the next is to repeat
        self.fresh = 0  # how many were new with the latest page
        self.was_pushed = False  # it repeated more than it was asked to

    @property
    def is_empty(self) -> bool:
        return not self._given

    def rest_of(self, page: list[Part]) -> Iterator[Part]:
        """Its new records, and those that have slipped past into the page before."""
        marks, awaited, self._awaited = self._marks(page), self._awaited, set()
        self._refuse_repeated_page(marks)
        known, slipped = self._join(marks) if self._latest else (0, [])
        fresh = self._marks(slipped) + marks[known:]
        if awaited - set(fresh):
            raise self._moved()
        self._refuse_repeated_record(fresh)
        self._given.update(map(hash, fresh))
        self._latest, self.fresh, self.was_pushed = marks, len(fresh), known > self.step_back
        # After a page of one record, an overlap would never get further.
        can_overlap = len(marks) > 1 and not any(part.records().malformed for part in page)
        self.step_back = int(self._is_asked and can_overlap)
        yield from slipped
        yield from _only(page, (at >= known for at in range(len(marks))))

    def stragglers(self) -> list[Part]:
        """A record that slipped out of the last page, and is back in it."""
        return self._unread(self._reread(0), set(self._latest)) if self._was_rechecked else []

    def missed_in(self, page: list[Part]) -> set[int]:
        """Its unread records, if they are half of it. Fewer have only just come, or changed."""
        records = set(map(hash, self._marks(page)))
        unread = records - self._given
        return unread if 2 * len(unread) >= len(records) else set()

    def _join(self, page: list[_Mark]) -> tuple[int, list[Part]]:
        """How many of its first records end the page before, and the records that both lacked."""
        before, is_first = self._latest, len(self._pages) <= 2
        known = page.index(before[-1]) + 1 if before[-1] in page else 0
        # Records that were put in front push more than one of the last page into this one.
        known *= page[:known] == before[-known:]
        self._was_rechecked = False
        if (self.step_back and known) or not (page or self.fresh):
            return known, []
        if self.step_back and not (self._key and self._rechecks):
            raise self._moved()
        if not self._rechecks:
            return known if self._key else 0, []
        parts, self._was_rechecked = self._reread(1), True
        again = self._marks(parts)
        if again == before and not self.step_back:
            return 0, []  # so records that are alike are not the same
        if not page and again[: len(before)] == before:
            return 0, []  # the others came after the reading's end
        parts += self._reread(0)
        now, read = self._marks(parts), {*before, *page}
        if not set(before) & set(now):
            raise self._moved()
        if is_first:
            # What has come in front of all the others was not there to be missed.
            start = next(at for at, mark in enumerate(now) if mark in read)
            parts = list(_only(parts, (at >= start for at in range(len(now)))))
        slipped = self._unread(parts, set(page) - set(before))
        read.update(self._marks(slipped))
        self._awaited = set(takewhile(lambda mark: mark not in read, reversed(now)))
        return known, slipped

    def _unread(self, parts: list[Part], ends: set[_Mark]) -> list[Part]:
        """The records that have not been given, up to the first of `ends`."""
        marks = self._marks(parts)
        ahead = takewhile(lambda mark: mark not in ends, marks)
        # By their marks, since one may have moved from one of these pages to the other meanwhile.
        places = {mark: at for at, mark in enumerate(ahead) if hash(mark) not in self._given}
        # With no key, a record that was edited would be taken for another.
        if places and not self._key:
            raise self._moved()
        wanted = set(places.values())
        return list(_only(parts, (at in wanted for at in range(len(marks))))) if wanted else []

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
                else "start at 1 if it takes page 0 for that, or else set `total`"
            )
            raise TransientError(
                f"it repeats an earlier page. If that recurs, check `paging` and `page_param`, "
                f"or {cure}."
            )
        self._pages.add(digest(marks))

    def _refuse_repeated_record(self, marks: list[_Mark]) -> None:
        """In an order with ties, one that comes twice has taken the place of another."""
        repeats = (mark for mark in marks if hash(mark) in self._given)
        if self._rechecks and any(self._key or "id" in dict(mark) for mark in repeats):
            raise TransientError(
                "a record came on two pages, so another could be missed. If that recurs, have "
                "`params` sort by a unique field; if records do repeat, set `recheck: false`."
            )

    def _marks(self, page: list[Part]) -> list[_Mark]:
        return [mark for part in page for mark in self._marks_of(part.records())]

    def _marks_of(self, records: Records) -> list[_Mark]:
        has_key = self._key and all(name in records.columns for name in self._key)
        names = sorted(self._key if has_key else records.columns)
        columns = {name: records.columns[name].values.to_pylist() for name in names}
        return [
            tuple(
                (name, str(cells[at])) for name, cells in columns.items() if cells[at] is not None
            )
            for at in range(len(records.numbers))
        ]


def _only(page: list[Part], keeps: Iterator[bool]) -> Iterator[Part]:
    for part in page:
        records = part.records()
        keep = pa.array(islice(keeps, len(records.numbers)), pa.bool_())
        yield Part(records.filtered(keep), part.input)
