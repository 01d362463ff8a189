"""Telling whether a task holds a secret itself, and not only a reference to one."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tablehaul.cluster.tasks import Fetch, Place, ReadChunk, Task, Writing
from tablehaul.config.references import without_references
from tablehaul.config.secrets import (
    has_known_password,
    is_like_a_key,
    logins_in,
    names_a_secret,
    shows_a_login,
)

_PLAIN_HEADERS = re.compile(r"(?i)accept.*|content-.*|user-agent|.*version")
_AUTHORIZATION_SCHEME = re.compile(r"(?i)^(bearer|basic|token) ")
_SHORTEST_SECRET = 8  # where only the name suggests one


def holds_a_secret(task: Task, pickled: bytes) -> bool:
    """A reference in SQL, or in a column's settings, has been filled in."""
    return has_known_password(pickled) or any(map(without_references, _secrets_of(task)))


def _secrets_of(task: Task) -> Iterator[str]:
    yield from _secrets_at(task.origin.source)
    if isinstance(task, Fetch):
        yield from _secrets_at(task.relay.storage)
        yield from _secrets_in_request(task.request)
        return
    for stage in [task.stage] if isinstance(task, ReadChunk) else (t.stage for t in task.tables):
        target = stage.target
        yield from _secrets_at(
            target.destination if isinstance(target, Writing) else target.storage
        )
        yield stage.mask_key


def _secrets_at(place: Place) -> Iterator[str]:
    yield from logins_in([place.keys.get("options"), place.keys.get("catalog")])
    url = place.keys["url"].text
    if shows_a_login(without_references(url)):
        yield url
    if url.startswith("http"):
        yield from _keys_in(url.partition("://")[2].partition("/")[2])
    # Else it is the name of a file.
    if "-----BEGIN" in (key := (place.keys.get("ssh") or {}).get("key", "")):
        yield key


def _secrets_in_request(request: Mapping[str, Any]) -> Iterator[str]:
    http = request["http"]
    # Some APIs take their key as the user.
    yield from filter(None, [http.get("token"), http.get("password") or http.get("user")])
    for name, value in http.get("headers", {}).items():
        if not _PLAIN_HEADERS.fullmatch(name):
            yield _AUTHORIZATION_SCHEME.sub("", value)
    yield from _keys_in([http.get("params"), request["options"], request["path"]])


def _keys_in(value: object, name: str = "") -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        pairs = value.items() if isinstance(value, Mapping) else ((name, each) for each in value)
        for own, each in pairs:
            yield from _keys_in(each, str(own))
    elif isinstance(value, str):
        text = without_references(value)
        is_named = names_a_secret(name) and (len(text) >= _SHORTEST_SECRET or "pass" in name)
        if is_named or shows_a_login(text) or any(map(is_like_a_key, re.split("[/?&=]", text))):
            yield value
