"""Finding an API's next page, so that no record is missed."""

import re
from typing import Any

import httpx

from tablehaul.config.http import HttpSettings
from tablehaul.connectors.records.overlap import Overlap
from tablehaul.connectors.records.replies import (
    counts_further_pages,
    has_place,
    hint_of_more,
    own_count,
    possible_lead,
    says_there_is_more,
    size_of_page,
    value_at,
)
from tablehaul.errors import ConfigError, DataError, TransientError

_PAGE_NUMBER = re.compile(r"(?i)p|paged|page\W?_?(n|no|num|number|index)?\W?")
_PAGE_SIZE = re.compile(r"(?i).*(limit|size|per\W?_?page|count|top|max|first|rows|take).*")
_USUAL_SIZES = (20, 25, 30, 50, 100, 200, 250, 500, 1000, 2000, 5000, 10_000)


def is_scroll(url: httpx.URL) -> bool:
    """The server keeps the place, and each request moves it on."""
    return any("scroll" in name.lower() for name in url.params)


def first_url(http: HttpSettings, url: httpx.URL) -> httpx.URL:
    param = http.page_param or ""
    if (param or http.next) and "paging" not in http.model_fields_set:
        raise ConfigError(f"`{'page_param' if param else 'next'}` needs `paging`")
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


def doubted_page(http: HttpSettings, first: httpx.URL, *, is_empty: bool) -> httpx.URL | None:
    """The page that is missed if the API counts from 0 and the start is 1, or the reverse."""
    param = http.page_param or ""
    if http.paging != "page" or not http.recheck or is_scroll(first):
        return None
    start = int(first.params[param])
    if start == 1 and not http.total:
        return first.copy_set_param(param, 0)
    return first.copy_set_param(param, 1) if start == 0 and is_empty else None


class Pages:
    """Follows one reading from page to page, and holds it to what the replies say of the rest."""

    def __init__(self, http: HttpSettings, first: httpx.URL) -> None:
        self._http = http
        self._is_counted = http.paging in ("offset", "page")
        # Whether pages are found by a number. For links and tokens, the second page tells.
        self.counts_places = http.paging != "none"
        self._asked: set[httpx.URL] = set()
        start = int(first.params[str(http.page_param)]) if http.paging == "offset" else 0
        self._may_count_from_one = start == 1
        self._first_page = first.params[str(http.page_param)] if http.paging == "page" else None
        self._records = start if start > 1 else 0
        self._place = 0
        self._total: int | None = None
        self._least_total: int | None = None
        self._own_count = 0

    def after(
        self, url: httpx.URL, response: httpx.Response, document: Any, count: int, overlap: Overlap
    ) -> httpx.URL | None:
        """`count` records were in the page."""
        http, param = self._http, str(self._http.page_param)
        has_content = response.status_code != httpx.codes.NO_CONTENT
        if http.next and document is None and has_content:
            raise DataError("`next` needs a page that is one JSON document")
        self._asked.add(url)
        self._place = count + (int(url.params[param]) if http.paging == "offset" else self._place)
        self._records += overlap.fresh if self.counts_places else count
        if has_content:
            self._note_total(response, document)
        if len(self._asked) == 1:
            self._own_count = own_count(document, response.headers)
        elif overlap.was_pushed and http.recheck and not http.total:
            # What came in front may be an unread record. Else a guessed count is not trusted.
            self._least_total = self._own_count
        following = (
            self._numbered(url, count, overlap)
            if self._is_counted
            else self._named(url, response, document, count)
        )
        if following is None:
            self._refuse_early_end(url, response, document, count)
        elif following in self._asked and not is_scroll(following):
            raise DataError("it leads to itself, or to an earlier page; check `next`")
        elif not self._is_counted and len(self._asked) == 1:
            self.counts_places = self._holds_the_place(following, url)
        return following

    def _numbered(self, url: httpx.URL, count: int, overlap: Overlap) -> httpx.URL | None:
        param, total, least = str(self._http.page_param), self._total, self._least_total or 0
        is_by_page = self._http.paging == "page"
        # An API that counts from 1 may take 0 for that, and then repeats one record more.
        self._may_count_from_one |= overlap.was_pushed and not is_by_page
        passed = self._place - self._may_count_from_one
        # The reply's own count is larger if `total` points to something else.
        is_through = (
            total is not None and passed >= max(total, self._own_count) and self._records >= least
        )
        # A short page proves nothing, since a server may give fewer rows than were asked for.
        if not count or is_through:
            return None
        return url.copy_set_param(
            param, int(url.params[param]) + 1 if is_by_page else self._place - overlap.step_back
        )

    def _holds_the_place(self, second: httpx.URL, first: httpx.URL) -> bool:
        """A link or token may count the records or pages. Any other may be good for one use."""
        places = {"1", "2", str(self._place), str(self._place + 1)}
        in_path = places & set(second.path.split("/")) - set(first.path.split("/"))
        in_params = any(
            value in places or (value.isdecimal() and re.search("(?i)offset|skip", name))
            for name, value in second.params.items()
            if value != first.params.get(name) and not _PAGE_SIZE.fullmatch(name)
        )
        return bool(in_path or in_params) and not is_scroll(second)

    def _refuse_early_end(
        self, url: httpx.URL, response: httpx.Response, document: Any, count: int
    ) -> None:
        http, total, answer = self._http, self._least_total, says_there_is_more(document)
        if total is not None and (self._records < total or (self._is_counted and count > total)):
            finding = f"the records end at {self._records:,}, but"
            raise TransientError(
                f"{finding} `total` is {total}.{self._cure_for_total(total)}"
                if http.total
                else f"{finding} it counts {total}. If not of these, set `recheck: false`."
            )
        is_single = http.paging == "none" and "paging" in http.model_fields_set
        if is_single or (is_scroll(url) and not count):
            return
        sign = answer and answer[1] and answer[0]
        if not (answer or self._is_counted):
            is_all_counted = len(self._asked) == 1 and not http.total
            sign = hint_of_more(document, response.headers, count if is_all_counted else None)
        if http.paging == "page" and http.recheck and not (count or answer or total):
            page = max(1, int(url.params[str(http.page_param)]))
            if key := counts_further_pages(document, page):
                raise TransientError(
                    f"page {page} is empty, but its {key!r} counts more. If they are all empty, "
                    "set `recheck: false`."
                )
        is_in_doubt = len(self._asked) == 1 and count and not (answer or self._is_counted or total)
        is_in_doubt = is_in_doubt and not (http.next and has_place(document, http.next))
        if (http.paging == "none" or is_in_doubt) and "next" in response.links:
            sign = "Link"
        if sign:
            cure = (
                "check `total`"
                if self._is_counted
                else "set `paging` and `next`, or `paging: none`"
            )
            raise DataError(f"its {sign!r} says that there is another page; {cure}")
        # Beside links, a last page often has tokens.
        key = possible_lead(document, only_links=http.paging == "link" and bool(http.next))
        if is_in_doubt and key and http.recheck:
            raise DataError(
                f"its {key!r} may lead to another page; check `paging` and `next`. If there is "
                "no other, set `recheck: false`."
            )
        is_uncounted = is_in_doubt and not self._own_count
        if is_uncounted and http.recheck and (size := size_of_page(url.params, document, count)):
            raise DataError(
                f"its only page is full, by its {size!r}, so there may be more; check `paging`. "
                "If there are not, set `recheck: false`."
            )
        # An increment has such a size by chance, and a mistake shows in the first read.
        since = url.params.get(http.cursor_param or "")
        is_usual = count in _USUAL_SIZES and (http.paging == "none" or count >= 100)
        if is_uncounted and http.recheck and is_usual and since in (None, http.start):
            raise DataError(
                f"its only page has just {count:,} records, as a full one may; check `paging`. If "
                "there never are more, set `paging: none`."
            )

    def _cure_for_total(self, total: int) -> str:
        if self._records > total:
            return " It has to count the records, not the pages."
        if (other := {"0": 1, "1": 0}.get(self._first_page or "")) is None:
            return ""
        param = self._http.page_param
        return f" If the API counts from {other}, set `params: {{{param}: {other}}}`."

    def _note_total(self, response: httpx.Response, document: Any) -> None:
        """Records that come during the reading may belong to the next run, so the least counts."""
        http, before = self._http, self._total
        if not http.total:
            return
        text = str(response.headers.get(http.total) or value_at(document, http.total))
        if not text.isdecimal():
            # Some give it only with the first page.
            if before is None:
                raise DataError(f"it has no number of records at {http.total}; check `total`")
            return
        self._total = total = int(text)
        self._least_total = min(total, self._least_total or total)
        if before is not None and total < before and self.counts_places and not http.recheck:
            raise TransientError(f"`total` fell from {before:,} to {total:,} between two pages.")

    def _named(
        self, url: httpx.URL, response: httpx.Response, document: Any, count: int
    ) -> httpx.URL | None:
        http, answer = self._http, says_there_is_more(document)
        link = response.links.get("next", {}).get("url")
        named = value_at(document, http.next) if http.next else link
        if http.paging == "none" or named is None or named is False or named == "":
            return None
        if http.paging == "token":
            following = url.copy_set_param(str(http.page_param), named)
        else:
            following = response.url.join(str(named))
        is_spent = following == url and answer and not answer[1]
        return None if is_spent or (is_scroll(following) and not count) else following
