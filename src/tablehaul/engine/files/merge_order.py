"""Keeping an old file that comes again, or late, from undoing later ones in a merge."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from posixpath import basename

from tablehaul.connectors.protocols import FileSource
from tablehaul.connectors.state import LoadedFile
from tablehaul.engine.files.clocks import is_a_round_later
from tablehaul.engine.files.dates import is_of_a_time
from tablehaul.engine.files.lateness import Succession
from tablehaul.engine.files.renames import has_content_of, kept_its_time
from tablehaul.engine.files.rotation import live_logs
from tablehaul.engine.files.sightings import Seen, dated_name, plainer_names, turn_of
from tablehaul.formats.registry import stem_of
from tablehaul.storage.local import size_and_time_in


def in_merging_order(
    source: FileSource,
    seen: Sequence[Seen],
    loaded: Sequence[LoadedFile],
    *,
    may_undo: bool,
    has_cursor: bool = False,
) -> tuple[list[Seen], str]:
    """First the files that are not due, then those that are replayed, then the others.

    Also, in words, whether one could undo a file that is gone.
    """
    history = _History(source, seen, loaded, doubts_all_feeds=has_cursor and not may_undo)
    settled, latest = [], []
    # Each with the loaded file whose place it takes, or which it goes before.
    replayed: list[tuple[LoadedFile, bool, Seen]] = []
    for each in _with_whole_logs(seen):
        if not each.is_news:
            settled.append(each)
        elif moved := history.take_over(each):
            settled.append(replace(each, known=replace(moved, digest=each.digest)))
        elif old := history.forerunner(each):
            replayed.append((old, True, each))
        elif next_day := history.successor(each):
            replayed.append((next_day, False, each))
        else:
            latest.append(each)
    undoings = (
        f"{each.file.name} could undo the rows of {later.name}, which belongs after it and is gone"
        for old, is_back, each in (() if may_undo else replayed)
        if old.digest
        for later in history.lost()
        if _follows(later, old, is_back)
    )
    undoing = next(undoings, "")
    if replayed:
        first, is_back, _ = min(replayed, key=_place)
        follows = partial(_follows, first=first, is_back=is_back)
        replayed += [(e.known, True, e) for e in settled if e.known and follows(e.known)]
        settled = [e for e in settled if not (e.known and follows(e.known))]
    settled.sort(key=lambda each: each.known.run if each.known else "")
    replayed.sort(key=_place)
    return [*settled, *(replace(e, is_replayed=True) for *_, e in replayed), *latest], undoing


def as_merged_before(
    source: FileSource, seen: Sequence[Seen], former: Sequence[LoadedFile]
) -> list[Seen]:
    """For a load that starts over: in the order that any other would have left them in."""
    by_name = {file.name: file for file in sorted(former, key=turn_of)}
    known = [replace(each, known=by_name.get(each.file.name)) for each in seen]
    return in_merging_order(source, known, former, may_undo=True)[0]


def _place(entry: tuple[LoadedFile, bool, Seen]) -> tuple[tuple[str, list[str | int]], bool]:
    return turn_of(entry[0]), entry[1]


def _with_whole_logs(seen: Sequence[Seen]) -> Iterator[Seen]:
    """A log's files come oldest first. Once one is merged, the others have to be too."""
    live, begun = live_logs({each.file.address for each in seen}), set()
    for each in seen:
        log = live.get(each.file.address)
        yield replace(each, is_replayed=True) if log in begun else each
        if log and each.is_news:
            begun.add(log)


def _follows(file: LoadedFile, first: LoadedFile, is_back: bool) -> bool:
    """Whether it belongs after one that `is_back` in the place of `first`, or goes before that."""
    if not is_back:
        return turn_of(file) >= turn_of(first)
    # Of two files of the same day, the one that changed last wins.
    days = [re.findall(r"\d+", name) for name in (file.name, first.name)]
    is_same_day = dated_name(first.name) and days[0] == days[1]
    return turn_of(file) > turn_of(first) and not is_same_day


class _History:
    def __init__(
        self,
        source: FileSource,
        seen: Sequence[Seen],
        loaded: Sequence[LoadedFile],
        *,
        doubts_all_feeds: bool,
    ) -> None:
        self._source = source
        present = {each.known.address for each in seen if each.known}
        in_turn = sorted(loaded, key=turn_of)
        self._gone = {
            file.address: file for file in in_turn if file.digest and file.address not in present
        }
        self._days_present = {dated_name(each.file.name) for each in seen} - {""}
        self._namesakes: dict[str, list[LoadedFile]] = {}
        for file in in_turn:
            self._namesakes.setdefault(dated_name(file.name), []).append(file)
        self._last = in_turn[-1] if in_turn else None
        self.succession = Succession(in_turn, () if doubts_all_feeds else self._gone, seen)
        self._gone_by_sign: dict[str, list[LoadedFile]] = {}
        for file in self._gone.values():
            for sign in (file.digest, basename(stem_of(file.name))):
                self._gone_by_sign.setdefault(sign, []).append(file)

    def take_over(self, each: Seen) -> LoadedFile | None:
        """The record of the file that it was, before it was only moved or packed."""
        file, stem = each.file, stem_of(each.file.name)
        for sign in () if each.known else (each.digest, basename(stem)):
            for old in self._gone_by_sign.get(sign, ()):
                has_its_name = f"/{stem}".endswith(f"/{stem_of(old.name)}")
                if (
                    old.address in self._gone
                    and (has_its_name or kept_its_time(old, file))
                    and has_content_of(self._source, file, each.digest, old)
                ):
                    return self._gone.pop(old.address)
        return None

    def successor(self, each: Seen) -> LoadedFile | None:
        is_new = not each.known or self._has_a_used_name(each)
        return self.succession.successor(each.file.name) if is_new else None

    def _has_a_used_name(self, each: Seen) -> bool:
        """A twelve-hour clock gives the afternoon's files the names of the morning's."""
        before = size_and_time_in(each.known.stamp) if each.known else None
        may_be_so = not before or is_a_round_later(each.file.modified - before[1] / 1e9)
        return (
            may_be_so and each.has_new_content and self.succession.has_unsure_time(each.file.name)
        )

    def forerunner(self, each: Seen) -> LoadedFile | None:
        name, dated = each.file.name, dated_name(each.file.name)
        if each.known:
            # With no digest, it was left waiting by the step before.
            if not each.known.digest:
                return each.known
            has_a_place = dated or is_of_a_time(name) or self.succession.has_moment(name)
            return each.known if has_a_place and not self._has_a_used_name(each) else None
        if not dated:
            return None
        namesakes = reversed(self._namesakes.get(dated, ()))
        of_its_feed = (f for f in namesakes if self.succession.is_one_feed(name, f))
        return next(of_its_feed, None) or self._last_version(dated)

    def _last_version(self, dated: str) -> LoadedFile | None:
        """Of the day's file that this name adds to, if others were loaded after that."""
        base = next((name for name in plainer_names(dated) if name in self._namesakes), None)
        if base is None:
            return None
        versions = (
            files[-1]
            for name, files in self._namesakes.items()
            if base in (name, *plainer_names(name))
        )
        last = max(versions, key=turn_of)
        return None if last is self._last else last

    def lost(self) -> Iterator[LoadedFile]:
        return (f for f in self._gone.values() if dated_name(f.name) not in self._days_present)
