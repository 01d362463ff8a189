"""Which of several files that are all there came first, by their names and their times."""

import re
from collections.abc import Sequence
from posixpath import basename

from tablehaul.connectors.messages import SourceFile
from tablehaul.connectors.state import LoadedFile
from tablehaul.formats.registry import stem_of
from tablehaul.storage.patterns import natural_order

_YEAR = r"(?P<y>(?:19|20)\d\d)"
_MONTH, _DAY = r"(?P<m>0[1-9]|1[0-2])", r"(?P<d>0[1-9]|[12]\d|3[01])"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NAME = rf"(?P<m>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|t?ember|ober)?"
MONTH_NAME = rf"(?<![a-z]){_NAME}(?![a-z])"
# With the year first, so that the order is beyond doubt.
YEAR_FIRST = re.compile(rf"(?<!\d){_YEAR}\D?{_MONTH}\D?{_DAY}")
_DAY_FIRST, _MONTH_FIRST, *_WITH_A_NAME = (
    re.compile(rf"(?i)(?<!\d){first}\D?{second}\D{{0,2}}{_YEAR}(?!\d)")
    for first, second in ((_DAY, _MONTH), (_MONTH, _DAY), (_DAY, _NAME), (_NAME, _DAY))
)
_TIME_OF_DAY = re.compile(
    r"[T_ /-]?([01]\d|2[0-3])(?:[-:.h_]?([0-5]\d))?(?:[-:._]?([0-5]\d))?(?!\d)"
)
_FOLDER_KEYS = re.compile(r"(?i)(?<=/)(month|day|hour|hr)=")
_WHOLE_MONTHS = (
    re.compile(rf"(?<!\d){_YEAR}\D?{_MONTH}(?!\d)"),
    re.compile(rf"(?i){MONTH_NAME}\D?{_YEAR}(?!\d)"),
)
_ANY_YEAR = re.compile(rf"(?<!\d){_YEAR}(?!\d)")
_MAY_BE_A_DATE = re.compile(r"(?<!\d)\d\d?(\D)\d\d?\1\d\d(\d\d)?(?!\d)")
# What comes before a number that is no part of a random name.
_SERIES = re.compile(r"(\D*)\d{1,9}(?![\dA-Za-z])")
# Files that were copied or unpacked together are written within this of each other.
_TOGETHER_SECONDS = 1


def as_they_came(files: Sequence[SourceFile]) -> list[SourceFile]:
    """By the dates in their names; else by their times or, if written together, their names."""
    spells: list[list[SourceFile]] = []
    for file in sorted(files, key=lambda file: file.modified):
        if not spells or file.modified - spells[-1][-1].modified > _TOGETHER_SECONDS:
            spells.append([])
        spells[-1].append(file)
    ordered = [file for spell in spells for file in sorted(spell, key=_by_name)]
    days = _moments(files)
    dated = iter(sorted((f for f in ordered if f.address in days), key=lambda f: days[f.address]))
    return [next(dated) if file.address in days else file for file in ordered]


def doubt_about(ordered: Sequence[SourceFile]) -> tuple[SourceFile, SourceFile] | None:
    """Two whose names and times disagree. A copy has a new time, and week 1 follows week 52."""
    days = _moments(ordered)
    last_of: dict[object, SourceFile] = {}
    for before, file in zip([None, *ordered], ordered, strict=False):
        day, series = days.get(file.address), _series(file)
        is_unread = not day and _MAY_BE_A_DATE.search(file.name)
        earlier = last_of.get((day, series)) if series is not None else None
        last_of[day, series] = file
        if earlier and not is_unread and _by_name(earlier) > _by_name(file):
            return earlier, file
        if not before or (day and days.get(before.address, day) != day):
            continue
        is_told_by_numbers = earlier is before and not is_unread
        gap = file.modified - before.modified
        if not is_told_by_numbers and abs(gap) <= _TOGETHER_SECONDS and (gap < 0 or is_unread):
            return before, file
    return None


def _series(file: SourceFile) -> str | None:
    found = _SERIES.match(file.name)
    return found[1] if found else None


def _by_name(file: SourceFile) -> tuple[list[str], list[str | int]]:
    stem = stem_of(file.name)
    numbered = re.sub(f"(?i){MONTH_NAME}", lambda name: f" {_month(name['m'])} ", stem)
    return _ANY_YEAR.findall(stem)[:1], natural_order(numbered)


def _month(text: str) -> int:
    return int(text) if text.isdecimal() else _MONTHS.index(text.lower()) + 1


def time_of_day(name: str) -> tuple[str, ...]:
    """If one follows a date such as 2025-01-31."""
    day = YEAR_FIRST.search(name := _FOLDER_KEYS.sub("", name))
    time = day and _TIME_OF_DAY.match(name, day.end())
    return time.groups("00") if time else ()


def _moments(files: Sequence[SourceFile]) -> dict[str, tuple[object, ...]]:
    """By address. With the times of a day, if all its files have one."""
    days, times = _days(files), {file.address: time_of_day(file.name) for file in files}
    untimed = {day for address, day in days.items() if not times[address]}
    return {at: day if day in untimed else (*day, *times[at]) for at, day in days.items()}


def _days(files: Sequence[SourceFile]) -> dict[str, tuple[int, int, int]]:
    """By address. Empty if reading the day or the month first gives two orders."""
    whole = _readings([file.name for file in files])
    orders = {tuple(sorted(days, key=days.__getitem__)) for days in whole}
    days = whole[0] if len(orders) == 1 else {}
    return {file.address: days[file.name] for file in files if file.name in days}


def _readings(names: Sequence[str]) -> list[dict[str, tuple[int, int, int]]]:
    """The days by name, with the day first and with the month first, if all can be read so."""
    readings = [
        {name: day for name in names if (day := _day(name, form))}
        for form in (_DAY_FIRST, _MONTH_FIRST)
    ]
    return [days for days in readings if len(days) == len(readings[0] | readings[1])]


class Timeline:
    """The months, days and times that some names stand for."""

    def __init__(self, names: Sequence[str]) -> None:
        times = {name: tuple(map(int, time_of_day(name))) for name in names}
        self._readings = [
            {
                name: days[name] + times[name] if name in days else _whole_month(name)
                for name in names
            }
            for days in _readings(names)
        ]

    def is_dated(self, name: str) -> bool:
        return any(moments[name] for moments in self._readings)

    def is_later(self, name: str, than: str) -> bool:
        """However they are read. A whole day is neither before nor after one of its hours."""
        pairs = [(moments[name], moments[than]) for moments in self._readings]
        return bool(pairs) and all(one[: len(other)] > other[: len(one)] for one, other in pairs)


def _whole_month(name: str) -> tuple[int, ...]:
    for form in _WHOLE_MONTHS:
        if found := form.search(_FOLDER_KEYS.sub("", stem_of(name))):
            return int(found["y"]), _month(found["m"])
    return ()


def day_of(file: SourceFile | LoadedFile) -> tuple[int, int, int] | None:
    """The same for the names of one day, though the day and the month may be swapped."""
    return _day(file.name, _DAY_FIRST) or _day(file.name, _MONTH_FIRST)


def _day(name: str, year_last: re.Pattern[str]) -> tuple[int, int, int] | None:
    stem = _FOLDER_KEYS.sub("", stem_of(name))
    for part in (basename(stem), stem):
        padded = re.sub(r"(?<!\d)(\d)(?!\d)", r"0\1", part)
        for form in (YEAR_FIRST, *_WITH_A_NAME, year_last):
            if found := form.search(padded):
                return int(found["y"]), _month(found["m"]), int(found["d"])
    return None
