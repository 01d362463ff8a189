"""Finding the place of a new file that belongs before some that are loaded."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import pairwise

from tablehaul.connectors.state import LoadedFile
from tablehaul.engine.files.clocks import trusted_moments
from tablehaul.engine.files.dates import (
    MONTH_NAME,
    Dating,
    Moment,
    dating,
    datings,
    periods,
    whole_month,
)
from tablehaul.engine.files.sightings import Seen
from tablehaul.formats.registry import stem_of
from tablehaul.storage.kinship import is_archived
from tablehaul.storage.local import size_and_time_in

# Numbers, months and the ids of jobs differ between the files of one series.
_VARYING = re.compile(rf"[^\W_]*\d[^\W_]*|{MONTH_NAME}|(?<![a-z])[a-f]{{4,}}(?![a-z])")
_LAST_NUMBER = re.compile(r"(?<!\d)\d{1,13}(?=\D*$)")
# How far apart two loaded numbers may be for one between them to be a late one, not a random one.
_COUNTER_GAP = 10
_GAPS_BY_DIGITS = {10: 62 * 86_400, 13: 62 * 86_400_000}  # in times since 1970


class Succession:
    def __init__(
        self, in_turn: Sequence[LoadedFile], gone: Collection[str], seen: Sequence[Seen]
    ) -> None:
        """Files that are `gone` count only for their own feed."""
        self._in_turn, self._gone, self._seen = in_turn, gone, seen

    def successor(self, name: str) -> LoadedFile | None:
        """The first to be loaded of those that belong after the new file."""
        if not self._in_turn:
            return None
        if (next_in_count := self._next_by_number(name)) and not self.has_unsure_time(name):
            return next_in_count
        if not self.has_moment(name):
            return None
        later = (file for file in self._in_turn if self._is_later(file.name, name))
        rivals = (f for f in later if f.address not in self._gone or self.is_one_feed(name, f))
        return next(rivals, None)

    def has_moment(self, name: str) -> bool:
        return any(moments[name] for moments in self._readings)

    def has_unsure_time(self, name: str) -> bool:
        found = self._dating(name)
        return bool(found and found.time) and any(len(m[name]) == 3 for m in self._readings)

    def is_one_feed(self, name: str, loaded: LoadedFile) -> bool:
        """Another may lag behind, or be ahead with files that are gone."""
        if is_archived(name) or is_archived(loaded.name):
            return True
        feeds = [found.before if (found := self._dating(n)) else "" for n in (name, loaded.name)]
        # The number of a store comes again each day, and that of a job does not.
        is_another = feeds[0] != feeds[1] and all(self._days_of_feeds[feed] > 1 for feed in feeds)
        one, other = _words(name), _words(loaded.name)
        return not is_another and (one <= other or other <= one)

    def _is_later(self, name: str, than: str) -> bool:
        """However they are read. A whole day is neither before nor after one of its hours."""
        pairs = ((moments[name], moments[than]) for moments in self._readings)
        return all(one[: len(other)] > other[: len(one)] for one, other in pairs)

    def _dating(self, name: str) -> Dating | None:
        return dating(name) or next((each.get(name) for each in self._datings), None)

    @cached_property
    def _names(self) -> list[str]:
        new = (each.file.name for each in self._seen if each.is_news)
        return list(dict.fromkeys([*(file.name for file in self._in_turn), *new]))

    @cached_property
    def _datings(self) -> list[dict[str, Dating]]:
        return datings(self._names)

    @cached_property
    def _readings(self) -> list[dict[str, Moment]]:
        if counted := periods(self._names):
            return [{name: counted.get(name, ()) for name in self._names}]
        stamps = ((file.name, size_and_time_in(file.stamp)) for file in self._in_turn)
        written = [(name, stamp[1] / 1e9) for name, stamp in stamps if stamp]
        written += [(each.file.name, each.file.modified) for each in self._seen]
        return [
            {name: moments.get(name) or whole_month(name) for name in self._names}
            for moments in (trusted_moments(dated, written) for dated in self._datings)
        ]

    @cached_property
    def _days_of_feeds(self) -> Counter[str]:
        days = {(found.before, found.day) for found in map(self._dating, self._names) if found}
        return Counter(feed for feed, _ in days)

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


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", _VARYING.sub(" ", stem_of(name).lower())))
