"""What an API's reply says beside its records: that it has failed, or that there are more."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from itertools import chain
from operator import itemgetter
from typing import IO, Any

from tablehaul.errors import DataError
from tablehaul.formats.batches import steps_of

_LARGEST_DOCUMENT = 64 << 20
_LARGEST_EMPTY_PAGE = 4096
_DEEPEST_SIGN = 3
# Keys and headers, in lower case and with nothing but their letters.
_SAYS_MORE = re.compile(
    r"has(more|next)(page|results|items)?|more(records|results|items.*)?|(is)?truncated"
)
_SAYS_THE_END = re.compile(r"islast(page)?|last|done|endofstream")
_NAMES_MORE = re.compile(
    r"(odata|x)?next(page|records)?(cursor|ur[il]|link|offset|start|marker|key)?(token)?"
    r"|(x|xms)?continuation(token)?|lastevaluatedkey"
)
_LIKE_A_TOKEN = re.compile(r"cursor|token|marker|bookmark|continu|scroll|pagingstate|after$")
_LIKE_A_LINK = re.compile(r"(?i)[^?\s]*\?\S*(page|offset|skip|cursor|token|after|from)\w*=")
_NOT_FOR_THE_NEXT = re.compile(
    r"prev|before|start(?!ingafter)|first|current|sync|delta|retry|csrf|auth|access|refresh|request"
)
_COUNTS_RECORDS = re.compile(
    r"(odata)?count|numfound|(x|xwp)?total(count|size|results|records|rows|items|elements|entries)?"
)
_COUNTS_PAGES = re.compile(r"(x|xwp)?totalpages|pagecount|lastpage|pages")
_SIZES_A_PAGE = re.compile(
    r"(page)?(limit|size|length)|(\w*per|maxper)page|max(results|items)|top|take"
)
_ERRORS = re.compile(r"errors?(messages?)?")


def document_in(body: IO[bytes]) -> Any:
    """None unless it is one JSON object or list."""
    body.seek(0)
    content = body.read(_LARGEST_DOCUMENT)
    try:
        return (
            json.loads(content, parse_float=str) if content.lstrip()[:1] in (b"{", b"[") else None
        )
    except (ValueError, RecursionError):
        return None


def value_at(content: Any, pointer: str) -> Any:
    for step in steps_of(pointer):
        content = _child(content, step)
    return content


def _child(content: Any, step: str) -> Any:
    if isinstance(content, list) and step.lstrip("-").isdecimal():
        return content[int(step)] if -len(content) <= int(step) < len(content) else None
    return content.get(step) if isinstance(content, dict) else None


def has_left_out_records(body: IO[bytes], records: str | None) -> bool:
    """Google's APIs omit an empty list. Any other text in such a reply may tell of a failure."""
    is_small = records and body.seek(0, os.SEEK_END) < _LARGEST_EMPTY_PAGE
    document = document_in(body) if is_small else None
    body.seek(0)
    return (
        isinstance(document, dict)
        and value_at(document, str(records)) is None
        and all(
            value in (0, None)
            or isinstance(value, dict)
            or re.fullmatch("kind|etag|.*(page|sync)token", name)
            for _, name, value in _entries(document, _LARGEST_EMPTY_PAGE)
        )
    )


def refuse_failure(document: Any, records: str | None) -> None:
    """`records` is where the user has said that they are, and they may well be errors."""
    own = steps_of(records)[:1] if records else ()
    for key, name, value in _entries(document, 1):
        if key not in own and (
            (_ERRORS.fullmatch(name) and _has_a_value(value) and value not in ("false", "0"))
            or (name in ("success", "ok") and value is False)
            or (
                name in ("status", "code")
                and re.fullmatch(r"(?i)error|fail(ed)?|[45]\d\d", str(value))
            )
        ):
            reason = f"{key}: {value}. {document.get('message', '')}"
            raise DataError(f"it reports a failure, with {reason[:200].rstrip('. ')}")


def says_there_is_more(document: Any) -> tuple[str, bool] | None:
    """The key that says in so many words whether it does, and its answer."""
    answers = [
        (key, value == bool(_SAYS_MORE.fullmatch(name)))
        for key, name, value in _entries(document, _DEEPEST_SIGN)
        if isinstance(value, bool) and (_SAYS_MORE.fullmatch(name) or _SAYS_THE_END.fullmatch(name))
    ]
    return max(answers, key=itemgetter(1), default=None)


def hint_of_more(document: Any, headers: Mapping[str, str], count: int | None) -> str | None:
    """A key or header that points to one. `count` is its records, if it is the first page."""
    for key, name, value in chain(_entries(document, _DEEPEST_SIGN), _entries(dict(headers), 1)):
        if (_NAMES_MORE.fullmatch(name) or _SAYS_MORE.fullmatch(name)) and _has_a_value(value):
            return key
        span = name == "contentrange" and re.search(r"\d-(\d{1,19})/(\d{1,19})$", str(value))
        if span and int(span[1]) + 1 < int(span[2]):
            return key
        if count is None:
            continue
        if name in ("offset", "cursor") and isinstance(value, str) and value.strip("0"):
            return key
        number = _number(value)
        if (_COUNTS_RECORDS.fullmatch(name) and number > count) or (
            _COUNTS_PAGES.fullmatch(name) and number > 1
        ):
            return key
    return None


def possible_lead(document: Any, *, only_links: bool) -> str | None:
    """A key whose value may lead to the next page, though a last page can have such a one too."""
    for key, name, value in _entries(document, _DEEPEST_SIGN):
        text = str(value).strip("0") if type(value) in (str, int) else ""
        is_token = text and not only_links and _LIKE_A_TOKEN.search(name)
        is_link = _LIKE_A_LINK.match(text) and not re.search("^(href|ur[il])$|self|last", name)
        if (is_token or is_link) and not _NOT_FOR_THE_NEXT.search(name):
            return key
    return None


def has_place(content: Any, pointer: str) -> bool:
    """Even if it holds null. Raises if a key there looks like the one that was meant."""
    for step in steps_of(pointer):
        if isinstance(content, dict) and step not in content:
            by_letters = {
                _letters(key): key
                for key, value in content.items()
                if value
                and abs(len(_letters(key)) - len(_letters(step))) <= 2
                and not _NOT_FOR_THE_NEXT.search(_letters(key))
            }
            for near in get_close_matches(_letters(step), by_letters, 1, 0.8):
                raise DataError(f"it has nothing at {pointer}. Is {by_letters[near]!r} meant?")
            return False
        if not isinstance(content, dict | list):
            return content is None
        if isinstance(content, list) and not step.lstrip("-").isdecimal():
            return False
        content = _child(content, step)
    return True


def own_count(document: Any, headers: Mapping[str, str]) -> int:
    """What it seems to give as the number of all records, or 0."""
    entries = chain(_entries(document, _DEEPEST_SIGN), _entries(dict(headers), 1))
    return max((_number(v) for _, name, v in entries if _COUNTS_RECORDS.fullmatch(name)), default=0)


def counts_further_pages(document: Any, page: int) -> str | None:
    """The key that does."""
    entries = _entries(document, _DEEPEST_SIGN)
    return next(
        (k for k, n, v in entries if _COUNTS_PAGES.fullmatch(n) and _number(v) > page), None
    )


def size_of_page(params: Mapping[str, str], document: Any, count: int) -> str | None:
    """The parameter or key by which a page of so many records is full."""
    asked = _entries(dict(params), 1)
    # In a reply, `size` and `length` may just count its records.
    told = (
        entry for entry in _entries(document, _DEEPEST_SIGN) if entry[1] not in ("size", "length")
    )
    sizes = (entry for entry in chain(asked, told) if _SIZES_A_PAGE.fullmatch(entry[1]))
    return next((key for key, _, value in sizes if _number(value) == count), None)


def _number(value: Any) -> int:
    is_number = isinstance(value, int | str) and re.fullmatch(r"[0-9]{1,19}", str(value))
    return int(value) if is_number else 0


def _entries(content: Any, levels: int) -> Iterator[tuple[str, str, Any]]:
    """Each key, its letters, and its value."""
    for key, value in content.items() if isinstance(content, dict) and levels else ():
        yield key, _letters(key), value
        yield from _entries(value, levels - 1)
        if key.lower().strip("_") in ("link", "links") and isinstance(value, list):
            for link in value:
                if "next" in (_child(link, "rel"), _child(link, "relation")):
                    yield key, "next", link


def _letters(key: str) -> str:
    return re.sub("[^a-z]", "", key.lower())


def _has_a_value(content: Any) -> bool:
    return any(content.values()) if isinstance(content, dict) else bool(content)
