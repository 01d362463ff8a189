"""Finding the place of a new file that belongs before some that are loaded."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import pairwise

from tablehaul.connectors.state import LoadedFile
from tablehaul.engine.files.chronology import MONTH_NAME, Timeline
from tablehaul.formats.registry import stem_of

# Numbers, months and the ids of jobs differ between the files of one series.
_VARYING = re.compile(rf"[^\W_]*\d[^\W_]*|{MONTH_NAME}|(?<![a-z])[a-f]{{4,}}(?![a-z])")
_LAST_NUMBER = re.compile(r"(?<!\d)\d{1,13}(?=\D*$)")
# How far apart two loaded numbers may be for one between them to be a late one, not a random one.
_COUNTER_GAP = 10
_GAPS_BY_DIGITS = {10: 62 * 86_400, 13: 62 * 86_400_000}  # in times since 1970


class Succession:
    def __init__(
        self, in_turn: Sequence[LoadedFile], gone: Collection[str], new_names: Sequence[str]
    ) -> None:
        self._in_turn, self._gone, self._new_names = in_turn, gone, new_names

    def successor(self, name: str) -> LoadedFile | None:
        """The first to be loaded of those that belong after the new file."""
        if not self._in_turn:
            return None
        if not self._timeline.is_dated(name):
            return self._next_by_number(name)
        later = (file for file in self._in_turn if self._timeline.is_later(file.name, name))
        # One feed may lag behind another, whose files are gone by then.
        rivals = (f for f in later if f.address not in self._gone or _are_akin(f.name, name))
        return next(rivals, None)

    @cached_property
    def _timeline(self) -> Timeline:
        return Timeline([*(file.name for file in self._in_turn), *self._new_names])

    @cached_property
    def _counted(self) -> dict[str, list[tuple[int, LoadedFile]]]:
        series: dict[str, list[tuple[int, LoadedFile]]] = {}
        for file in self._in_turn:
            if found := _numbered(file.name):
                series.setdefault(found[0], []).append((found[1], file))
        return series

    def _next_by_number(self, name: str) -> LoadedFile | None:
        """If it fills a gap between two that were loaded one after the other."""
        series, number = _numbered(name) or ("", 0)
        widest = _GAPS_BY_DIGITS.get(len(str(number)), _COUNTER_GAP)
        for (lower, _), (higher, file) in pairwise(self._counted.get(series, ())):
            if lower < number < higher <= lower + widest:
                return file
        return None


def _numbered(name: str) -> tuple[str, int] | None:
    found = _LAST_NUMBER.search(stem := stem_of(name))
    return (f"{stem[: found.start()]}#{stem[found.end() :]}", int(found[0])) if found else None


def _are_akin(*names: str) -> bool:
    one, other = (
        set(re.findall(r"[^\W_]+", _VARYING.sub(" ", stem_of(name).lower()))) for name in names
    )
    return one <= other or other <= one
