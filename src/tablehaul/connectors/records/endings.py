"""The signs that writers such as Spark leave of whether an export has ended."""

import re
from collections.abc import Iterator, Sequence
from operator import attrgetter
from posixpath import basename, dirname

from tablehaul.storage.base import Entry, Storage, within
from tablehaul.storage.patterns import ARRIVING

_MARK = "_SUCCESS"
_TOGETHER_SECONDS = 3600
_written = attrgetter("modified")


class Endings:
    def __init__(
        self, storage: Storage, root: str, entries: Sequence[Entry], hidden: Sequence[Entry]
    ) -> None:
        """Nothing above `root` is listed, since there may be no right to."""
        self._signs = {entry.path for entry in hidden}
        marks = sorted((entry for entry in hidden if basename(entry.path) == _MARK), key=_written)
        self._last_marks = {_series(dirname(mark.path)): mark for mark in marks}
        self._root = root
        self._arriving = {
            _series(found[1]): entry
            for entry in sorted(hidden, key=_written)
            if (found := re.fullmatch(f"(?s)(.*){ARRIVING}", entry.path))
        }
        parts = list(filter(_is_part, entries))
        self._drafting = _with_drafts(storage, root, parts, hidden)
        self._filled = {folder for entry in entries if marks for folder in _folders_of(entry)}

    def doubt_about(self, entry: Entry) -> str:
        """Why its export may not have ended, if so."""
        for folder in (folder for folder in self._drafting if entry.path.startswith(f"{folder}/")):
            return f"{basename(folder)} has more parts in `_temporary`, and no `{_MARK}` after them"
        if not (self._signs and _is_part(entry)):
            return ""
        folders = list(_folders_of(entry))
        if job := re.search(r"-tid-(\d+)-", basename(entry.path)):
            started, ended = (
                within(folders[0], f"_{s}_{job[1]}") for s in ("started", "committed")
            )
            if started in self._signs and ended not in self._signs:
                return f"{basename(folders[0])} has {basename(started)}, but no {basename(ended)}"
        if self.marked_folder(entry):
            return ""
        for folder in folders:
            if (mark := self._last_marks.get(_series(folder))) and mark.modified <= entry.modified:
                name = folder.removeprefix(self._root).lstrip("/")
                return f"{name} has no `{_MARK}`, though an earlier export has"
        return ""

    def marked_folder(self, entry: Entry) -> str:
        folders = _folders_of(entry) if self._last_marks else ()
        return next((folder for folder in folders if within(folder, _MARK) in self._signs), "")

    def awaited_beside(self, entry: Entry) -> str:
        """A file like it that is still being written."""
        other = self._arriving.get(_series(entry.path)) if self._arriving else None
        is_near = other and 0 <= other.modified - entry.modified < _TOGETHER_SECONDS
        return basename(other.path) if other and is_near else ""

    def empty_successor_of(self, entry: Entry) -> str:
        """The folder of a later export, which has ended with no files."""
        for folder in _folders_of(entry) if self._last_marks else ():
            mark = self._last_marks.get(_series(folder))
            if mark and mark.modified > entry.modified and dirname(mark.path) not in self._filled:
                return basename(dirname(mark.path))
        return ""


def _is_part(entry: Entry) -> bool:
    return basename(entry.path).startswith("part-")


def _series(path: str) -> str:
    return re.sub(r"\d+", "0", path)


def _folders_of(entry: Entry) -> Iterator[str]:
    """The nearest first."""
    folder = entry.path
    while "/" in folder:
        yield (folder := folder.rpartition("/")[0])


def _with_drafts(
    storage: Storage, root: str, parts: Sequence[Entry], hidden: Sequence[Entry]
) -> list[str]:
    drafts = [entry for entry in hidden if "/_temporary/" in entry.path]
    # A pattern may leave them out, so they are sought beside the last part, and its partitions.
    for folder in _folders_of(max(parts, key=_written)) if parts else ():
        if not (folder and folder.startswith(root)):
            break
        drafts += storage.walk(within(folder, "_temporary"))
        if "=" not in basename(folder):
            break
    in_turn = sorted(drafts, key=_written)
    last = {entry.path.partition("/_temporary/")[0]: entry.modified for entry in in_turn}
    return [
        folder
        for folder, written in last.items()
        if not (mark := storage.entry(within(folder, _MARK))) or mark.modified < written
    ]
