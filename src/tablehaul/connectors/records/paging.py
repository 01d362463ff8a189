"""Finding an API's next page, so that no record is missed."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import httpx
import pyarrow as pa

from tablehaul.config.http import HttpSettings
from tablehaul.connectors.records.replies import sign_of_more, value_at
from tablehaul.connectors.records.snapshot import Part
from tablehaul.errors import ConfigError, DataError, TransientError
from tablehaul.formats.base import Records

_Mark = dict[str, str]  # what a record is known by


def first_url(http: HttpSettings, url: httpx.URL) -> httpx.URL:
    param = http.page_param or ""
    if http.paging in ("offset", "page", "token") and not param:
        raise ConfigError(f"`paging: {http.paging}` needs a `page_param`")
    if http.paging == "token" and not http.next:
        raise ConfigError("`paging: token` needs `next`, where each page has the token")
    if http.paging == "offset" and re.fullmatch(
        r"(?i)p|page\W?_?(n|no|num|number|index)?\W?", param
    ):
        raise ConfigError(f"{param!r} counts pages, and an offset records; use `paging: page`")
    if http.paging == "page" and not url.params.get(param, "").isdecimal():
        raise ConfigError(
            f"APIs count pages from 0 or from 1; say which, as in `params: {{{param}: 1}}`"
        )
    return url.copy_set_param(param, url.params.get(param, "0")) if http.paging == "offset" else url


class Pages:
    """Follows one reading from page to page, and holds it to what the replies say of the rest."""

    def __init__(self, http: HttpSettings) -> None:
        self._http = http
        self._records = 0
        self._total: int | None = None

    def after(
        self, url: httpx.URL, response: httpx.Response, document: Any, count: int, step_back: int
    ) -> httpx.URL | None:
        """`count` records were in the page, of which the next is to repeat `step_back`."""
        http, param = self._http, str(self._http.page_param)
        if (http.next or http.total) and document is None:
            raise DataError("`next` and `total` need a page that is one JSON document")
        self._records = count + (
            int(url.params[param]) if http.paging == "offset" else self._records
        )
        total = self._note_total(document, is_overlapped=bool(step_back))
        if http.paging in ("offset", "page"):
            # A short page proves nothing, since a server may give fewer rows than were asked for.
            is_last = not count or (total is not None and self._records >= total)
            number = (
                int(url.params[param]) + 1 if http.paging == "page" else self._records - step_back
            )
            following = None if is_last else url.copy_set_param(param, number)
        else:
            following = self._named(url, response, document, count)
        if following is None and total is not None and self._records < total:
            raise DataError(f"the records end at {self._records:,}, but `total` is {total}")
        return following

    def _note_total(self, document: Any, *, is_overlapped: bool) -> int | None:
        """Where pages do not overlap, its fall is the only sign that records have moved."""
        http, before = self._http, self._total
        if not http.total:
            return None
        text = str(value_at(document, http.total))
        if not text.isdecimal():
            # Some give it only with the first page.
            if before is None:
                raise DataError(f"it has no number of records at {http.total}; check `total`")
            return before
        total = int(text)
        if http.paging == "token":
            # A token keeps its place, and records that come behind it belong to the next run.
            self._total = total if before is None else min(before, total)
            return self._total
        if before is not None and total < before:
            raise TransientError(f"`total` fell from {before:,} to {total:,} between two pages.")
        self._total = None if is_overlapped else total
        return total

    def _named(
        self, url: httpx.URL, response: httpx.Response, document: Any, count: int
    ) -> httpx.URL | None:
        http = self._http
        named = (
            value_at(document, http.next)
            if http.next
            else response.links.get("next", {}).get("url")
        )
        if http.paging != "none" and named is not None and named is not False and named != "":
            if http.paging == "token":
                return url.copy_set_param(str(http.page_param), named)
            return response.url.join(str(named))
        if http.paging == "none" and "paging" in http.model_fields_set:
            return None
        is_only_page = self._records == count and not http.total
        sign = (
            "its Link header" if named else sign_of_more(document, count if is_only_page else None)
        )
        if sign:
            raise DataError(
                f"{sign} says that there is another page; set `paging` and `next`, "
                "or `paging: none`"
            )
        return None


class Overlap:
    """Offsets count places, which shift when records come and go between two pages.

    So each page is asked to start with the last record of the one before, and is read after it.
    """

    def __init__(self, key: Sequence[str], cursor: Sequence[str]) -> None:
        # With the cursor, since a record that is updated may move to the end.
        self._key = [*key, *cursor] if key else []
        self._before: list[_Mark] = []  # the last page, if the next one overlaps it

    @property
    def step_back(self) -> int:
        return int(bool(self._before))

    def rest_of(self, page: list[Part]) -> Iterator[Part]:
        marks = [self._marks(part.records()) for part in page]
        everything = list(chain.from_iterable(marks))
        last = self._before[-1] if self._before else None
        known = everything.index(last) + 1 if last is not None and last in everything else 0
        # Records that were put in front push more than one of the last page into this one.
        if self._before and not (known and everything[:known] == self._before[-known:]):
            raise TransientError(
                "its records moved between two pages, so one could be missed. If they differ each "
                "time that they are asked for, give the table a `key`, or set `overlap: false`."
            )
        # After a page of one record, an overlap would never get further.
        can_overlap = len(everything) > 1 and not any(part.records().malformed for part in page)
        self._before = everything if can_overlap else []
        for part, own in zip(page, marks, strict=True):
            keep = pa.array([at >= known for at in range(len(own))], pa.bool_())
            yield Part(part.records().filtered(keep), part.input)
            known -= len(own)

    def _marks(self, records: Records) -> list[_Mark]:
        has_key = self._key and all(name in records.columns for name in self._key)
        names = self._key if has_key else list(records.columns)
        columns = {name: records.columns[name].values.to_pylist() for name in names}
        return [
            {name: str(values[at]) for name, values in columns.items() if values[at] is not None}
            for at in range(len(records.numbers))
        ]
