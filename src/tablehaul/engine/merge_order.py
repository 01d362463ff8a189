"""Keeping an old file that comes again from undoing later ones, in a merge with no cursor."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from posixpath import basename

from tablehaul.connectors.messages import LoadedFile
from tablehaul.engine.logs import live_logs
from tablehaul.engine.renames import is_repacked, kept_its_time
from tablehaul.engine.sightings import Seen, turn_of
from tablehaul.formats.compression import split_suffix

_DATE = re.compile(r"(?<!\d)((19|20)\d\d\D?\d\d|\d\d?\D?\d\d?\D?(19|20)\d\d(?!\d))")


def in_merging_order(seen: Sequence[Seen], loaded: Sequence[LoadedFile]) -> list[Seen]:
    """First the files that are not due, then those that are replayed, then the others."""
    forerunners = _Forerunners(seen, loaded)
    settled, latest = [], []
    returning: list[tuple[LoadedFile, Seen]] = []
    for each in _with_whole_logs(seen):
        if not each.is_news:
            settled.append(each)
        elif not (old := forerunners.of(each)):
            latest.append(each)
        elif forerunners.hands_over(old, each):
            settled.append(replace(each, known=replace(old, digest=each.digest)))
        else:
            returning.append((old, each))
    if returning:
        first = min((old for old, _ in returning), key=turn_of)
        returning += [(e.known, e) for e in settled if e.known and _follows(e.known, first)]
        settled = [e for e in settled if not (e.known and _follows(e.known, first))]
    settled.sort(key=lambda each: each.known.run if each.known else "")
    returning.sort(key=lambda pair: turn_of(pair[0]))
    return [*settled, *(replace(each, is_replayed=True) for _, each in returning), *latest]


def _with_whole_logs(seen: Sequence[Seen]) -> Iterator[Seen]:
    """A log's files come oldest first. Once one is merged, the others have to be too."""
    live, begun = live_logs({each.file.address for each in seen}), set()
    for each in seen:
        log = live.get(each.file.address)
        yield replace(each, is_replayed=True) if log in begun else each
        if log and each.is_news:
            begun.add(log)


def _follows(file: LoadedFile, first: LoadedFile) -> bool:
    """Of two files of the same day, the one that changed last wins."""
    days = [re.findall(r"\d+", name) for name in (file.name, first.name)]
    is_same_day = _DATE.search(first.name) and days[0] == days[1]
    return turn_of(file) > turn_of(first) and not is_same_day


def _dated_name(name: str) -> str | None:
    """Without its packing and, if that is not where the date is, its folder."""
    unpacked = split_suffix(name)[0]
    return next((part for part in (basename(unpacked), unpacked) if _DATE.search(part)), None)


class _Forerunners:
    """The loaded files in whose place a new or changed one belongs."""

    def __init__(self, seen: Sequence[Seen], loaded: Sequence[LoadedFile]) -> None:
        present = {each.known.address for each in seen if each.known}
        self._gone = {file.address: file for file in loaded if file.address not in present}
        self._files_by_run = Counter(file.run for file in loaded)
        self._by_dated_name = {_dated_name(f.name): f for f in sorted(loaded, key=turn_of)}
        self._by_digest = {file.digest: file for file in self._gone.values()}
        self._by_stem = {split_suffix(address)[0]: file for address, file in self._gone.items()}

    def of(self, each: Seen) -> LoadedFile | None:
        file, dated = each.file, _dated_name(each.file.name)
        if each.known:
            # With no digest, it was left waiting by the step before.
            return each.known if dated or not each.known.digest else None
        twin = self._by_digest.get(each.digest)
        if twin and (kept_its_time(twin, file) or file.name.endswith(f"/{twin.name}")):
            return twin
        if (twin := self._by_stem.get(split_suffix(file.address)[0])) and is_repacked(twin, file):
            return twin
        return self._by_dated_name.get(dated) if dated else None

    def hands_over(self, old: LoadedFile, each: Seen) -> bool:
        """Whether its record can pass to the file, which then need not be read."""
        is_same = old.digest == each.digest or is_repacked(old, each.file)
        # Among the files of one run, it is the names that tell the order.
        is_alone = self._files_by_run[old.run] == 1
        return is_same and is_alone and self._gone.pop(old.address, None) is not None
