"""What an API's reply says beside its records: that it has failed, or that there are more."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from tablehaul.errors import DataError
from tablehaul.formats.batches import steps_of

_LARGEST_DOCUMENT = 64 << 20
_DEEPEST_SIGN = 3
# Keys, in lower case and with nothing but their letters.
_NAMES_MORE = re.compile(
    r"has(more|next)(page|results|items)?|more|(is)?truncated|continuation(token)?"
    r"|(odata)?next(page|records)?(cursor|ur[il]|link|offset|marker)?(token)?"
)
_NAMES_THE_END = re.compile(r"islast(page)?|last|done")
_COUNTS_RECORDS = re.compile(
    r"(odata)?count|total(count|size|results|records|items|elements|entries)?"
)
_COUNTS_PAGES = re.compile(r"totalpages|pagecount|lastpage|pages")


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
        if isinstance(content, list) and step.lstrip("-").isdecimal():
            content = content[int(step)] if -len(content) <= int(step) < len(content) else None
        else:
            content = content.get(step) if isinstance(content, dict) else None
    return content


def refuse_failure(document: Any, records: str | None) -> None:
    """`records` is where the user has said that they are, and they may well be errors."""
    if not isinstance(document, dict):
        return
    own = steps_of(records)[:1] if records else ()
    errors = [document[key] for key in ("error", "errors") if key not in own and document.get(key)]
    has_failed = (
        document.get("success") is False
        or document.get("ok") is False
        or document.get("status") in ("error", "fail", "failed")
    )
    if errors or has_failed:
        reason = next(iter(errors), document.get("message", "no reason is given"))
        raise DataError(f"it reports a failure: {str(reason)[:200]}")


def sign_of_more(document: Any, count: int | None) -> str | None:
    """`count` is the number of its records, if it is the first page."""
    for key, value in _entries(document, _DEEPEST_SIGN):
        name = re.sub("[^a-z]", "", key.lower())
        is_token = name == "offset" and isinstance(value, str) and value.strip("0")
        most = (
            count
            if _COUNTS_RECORDS.fullmatch(name)
            else 1
            if _COUNTS_PAGES.fullmatch(name)
            else None
        )
        if (
            (_NAMES_MORE.fullmatch(name) and _has_a_value(value))
            or (_NAMES_THE_END.fullmatch(name) and value is False)
            or (
                count is not None
                and (is_token or (most is not None and type(value) is int and value > most))
            )
        ):
            return f"its {key!r}"
    return None


def _entries(content: Any, levels: int) -> Iterator[tuple[str, Any]]:
    for key, value in content.items() if isinstance(content, dict) and levels else ():
        yield key, value
        yield from _entries(value, levels - 1)


def _has_a_value(content: Any) -> bool:
    return any(content.values()) if isinstance(content, dict) else bool(content)
