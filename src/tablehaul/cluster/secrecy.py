"""Telling whether a task holds a secret itself, and not only a reference to one."""

from collections.abc import Iterator

from tablehaul.cluster.tasks import Fetch, Place, ReadChunk, Task, Writing
from tablehaul.config.references import has_reference
from tablehaul.config.secrets import logins_in, redact


def holds_a_secret(task: Task) -> bool:
    return any(text and not has_reference(text) for text in _secrets_of(task))


def _secrets_of(task: Task) -> Iterator[str]:
    yield from _secrets_at(task.origin.source)
    if isinstance(task, Fetch):
        yield from _secrets_at(task.relay.storage)
        yield from logins_in(task.request)
        if (path := task.request["path"]) and redact(path) != path:
            yield path
        return
    for stage in [task.stage] if isinstance(task, ReadChunk) else (t.stage for t in task.tables):
        target = stage.target
        yield from _secrets_at(
            target.destination if isinstance(target, Writing) else target.storage
        )
        yield stage.mask_key


def _secrets_at(place: Place) -> Iterator[str]:
    yield from place.keys["url"].secrets_as_written()
    yield from logins_in([place.keys.get("options"), place.keys.get("catalog")])
    # Else it is the name of a file.
    if "-----BEGIN" in (key := (place.keys.get("ssh") or {}).get("key", "")):
        yield key
