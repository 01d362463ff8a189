"""Finding an API's next page, so that no record is missed."""

import re
from typing import Any

import httpx

from tablehaul.config.http import HttpSettings
from tablehaul.connectors.records.replies import hint_of_more, says_there_is_more, value_at
from tablehaul.errors import ConfigError, DataError, TransientError

_PAGE_NUMBER = re.compile(r"(?i)p|paged|page\W?_?(n|no|num|number|index)?\W?")
_OFFSET = re.compile(r"(?i).*(offset|skip)\W?|from|start\W?_?(at|index|row)?")


def counts_places(http: HttpSettings, url: httpx.URL) -> bool:
    """A link or token may be a number too. Any other may be good for one use only."""
    return (
        http.paging in ("offset", "page")
        or re.search(r"(?i)/page/\d+(/|$)", url.path) is not None
        or any(
            value.isdecimal() and (_PAGE_NUMBER.fullmatch(name) or _OFFSET.fullmatch(name))
            for name, value in url.params.items()
        )
    )


def first_url(http: HttpSettings, url: httpx.URL) -> httpx.URL:
    param = http.page_param or ""
    if http.paging in ("offset", "page", "token") and not param:
        raise ConfigError(f"`paging: {http.paging}` needs a `page_param`")
    if http.paging == "token" and not http.next:
        raise ConfigError("`paging: token` needs `next`, where each page has the token")
    if http.paging == "offset" and _PAGE_NUMBER.fullmatch(param):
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
        self._is_counted = http.paging in ("offset", "page")
        self._records = 0
        self._total: int | None = None

    def after(
        self, url: httpx.URL, response: httpx.Response, document: Any, count: int, step_back: int
    ) -> httpx.URL | None:
        """`count` records were in the page, of which the next is to repeat `step_back`."""
        http, param = self._http, str(self._http.page_param)
        if http.next and document is None:
            raise DataError("`next` needs a page that is one JSON document")
        before = int(url.params[param]) if http.paging == "offset" else self._records
        self._records = before + count
        total = self._note_total(response, document, is_overlapped=bool(step_back))
        answer = says_there_is_more(document)
        if not self._is_counted:
            following = self._named(url, response, document)
            following = None if following == url and answer and not answer[1] else following
        # A short page proves nothing, since a server may give fewer rows than were asked for.
        elif not count or (total is not None and self._records >= total):
            following = None
        else:
            number = (
                int(url.params[param]) + 1 if http.paging == "page" else self._records - step_back
            )
            following = url.copy_set_param(param, number)
        if following is not None:
            return following
        if total is not None and (self._records < total or (self._is_counted and count > total)):
            raise DataError(f"the records end at {self._records:,}, but `total` is {total}")
        if http.paging == "none" and "paging" in http.model_fields_set:
            return None
        sign = answer and answer[1] and answer[0]
        if not (answer or self._is_counted):
            sign = hint_of_more(document, response.headers, None if before or http.total else count)
        if http.paging == "none" and "next" in response.links:
            sign = "Link"
        if sign:
            cure = (
                "check `total`"
                if self._is_counted
                else "set `paging` and `next`, or `paging: none`"
            )
            raise DataError(f"its {sign!r} says that there is another page; {cure}")
        return None

    def _note_total(
        self, response: httpx.Response, document: Any, *, is_overlapped: bool
    ) -> int | None:
        """Where pages do not overlap, its fall is the only sign that records have moved."""
        http, before = self._http, self._total
        if not http.total:
            return None
        text = str(response.headers.get(http.total) or value_at(document, http.total))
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

    def _named(self, url: httpx.URL, response: httpx.Response, document: Any) -> httpx.URL | None:
        http = self._http
        link = response.links.get("next", {}).get("url")
        named = value_at(document, http.next) if http.next else link
        if http.paging == "none" or named is None or named is False or named == "":
            return None
        if http.paging == "token":
            return url.copy_set_param(str(http.page_param), named)
        return response.url.join(str(named))
