"""Finding an API's next page, and telling a reply that is no page of records."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import IO, Any

import httpx
import pyarrow as pa

from tablehaul.config.http import HttpSettings
from tablehaul.connectors.records.snapshot import Part
from tablehaul.errors import DataError, TransientError
from tablehaul.formats.base import Records
from tablehaul.formats.batches import steps_of

_Mark = dict[str, str]  # what a record is known by

_LARGEST_DOCUMENT = 64 << 20
_SAYS_THERE_IS_MORE = re.compile(
    r"(?i)has_?(more|next)(_?page)?|next_?(page|cursor|url|link)?(_?token)?"
)


def document_in(body: IO[bytes]) -> Any:
    """None unless it is one JSON object."""
    body.seek(0)
    content = body.read(_LARGEST_DOCUMENT)
    try:
        return (
            json.loads(content, parse_float=str) if content.lstrip()[:1] in (b"{", b"[") else None
        )
    except (ValueError, RecursionError):
        return None


def _at(content: Any, pointer: str) -> Any:
    for step in steps_of(pointer):
        if isinstance(content, list) and step.lstrip("-").isdecimal():
            content = content[int(step)] if -len(content) <= int(step) < len(content) else None
        else:
            content = content.get(step) if isinstance(content, dict) else None
    return content


def refuse_error(document: Any, count: int) -> None:
    error = isinstance(document, dict) and (document.get("error") or document.get("errors"))
    if error and not count:
        raise DataError(f"it has no records, but an error: {str(error)[:200]}")


def next_url(
    http: HttpSettings,
    url: httpx.URL,
    response: httpx.Response,
    document: Any,
    count: int,
    step_back: int,
) -> httpx.URL | None:
    param = str(http.page_param)
    if (http.next or http.total) and document is None:
        raise DataError("`next` and `total` need a page that is one JSON document")
    if http.paging == "offset":
        offset, total = (
            int(url.params[param]) + count,
            str(_at(document, http.total)) if http.total else "",
        )
        if http.total and not (total.isdecimal() and (count or offset >= int(total))):
            raise DataError(f"the records end at {offset:,}, but `total` is {total}")
        # A short page proves nothing, since a server may give fewer rows than were asked for.
        is_last = offset >= int(total) if http.total else not count
        return None if is_last else url.copy_set_param(param, offset - step_back)
    following = _at(document, http.next) if http.next else response.links.get("next", {}).get("url")
    if http.paging == "none" or following is None or following is False or following == "":
        is_told = http.paging == "none" and "paging" in http.model_fields_set
        if not is_told and (sign := "its Link header" if following else _sign_of_more(document, 2)):
            raise DataError(
                f"{sign} says that there is another page; set `paging` and `next`, or `paging: "
                f"none`"
            )
        return None
    return (
        url.copy_set_param(param, following)
        if http.paging == "token"
        else response.url.join(str(following))
    )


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


def steady_total(http: HttpSettings, document: Any, before: int | None) -> int | None:
    """Where pages do not overlap, it is the only sign that records have moved."""
    if http.paging != "offset" or not http.total:
        return None
    total = int(str(_at(document, http.total)))
    if before is not None and total < before:
        raise TransientError(f"`total` fell from {before:,} to {total:,} between two pages.")
    return total


def _sign_of_more(content: Any, levels: int) -> str | None:
    for key, value in content.items() if isinstance(content, dict) and levels else ():
        if value and _SAYS_THERE_IS_MORE.fullmatch(key) and not isinstance(value, dict):
            return f"its {key!r}"
        if sign := _sign_of_more(value, levels - 1):
            return sign
    return None
