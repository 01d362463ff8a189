"""The month, day or time that a file's name stands for."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import product, takewhile

from tablehaul.engine.files.fiscal import fiscal_periods
from tablehaul.formats.registry import stem_of
from tablehaul.frozen import frozen

Moment = tuple[int, ...]  # a year and a month, then as many smaller units as are known

_YEAR = r"(?P<y>(?:19|20)\d\d)"
_MONTH, _DAY = r"(?P<m>0[1-9]|1[0-2])", r"(?P<d>0[1-9]|[12]\d|3[01])"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NAME = rf"(?P<m>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|t?ember|ober)?"
MONTH_NAME = rf"(?<![a-z]){_NAME}(?![a-z])"
ANY_YEAR = re.compile(rf"(?<!\d){_YEAR}(?!\d)")
_YEAR_FIRST = re.compile(rf"(?<!\d){_YEAR}\D?{_MONTH}\D?{_DAY}")
_DAY_FIRST, _MONTH_FIRST, *_WITH_A_NAME = (
    re.compile(rf"(?i)(?<!\d){first}\D?{second}\D{{0,2}}{_YEAR}(?!\d)")
    for first, second in ((_DAY, _MONTH), (_MONTH, _DAY), (_DAY, _NAME), (_NAME, _DAY))
)
_EVENLY_SPACED = re.compile(rf"(?i)(?<!\d)[0-3]\d(\D?)([0-3]\d|[a-z]{{3,9}})\1{_YEAR}(?!\d)")
# From 2020 on, since most such numbers are ids or versions.
_SHORT_YEAR = r"(?P<y>[2-9]\d)"
_SHORT_YEARS = [
    re.compile(
        rf"(?i)(?<!\d)(?<![^a-z]v)(?<!^v)(?=\d\d([-_./ ]?))"
        rf"{first}\1{second}\1{third}(?=(\d{{4}}|\d{{6}})?(?!\d))"
    )
    for first, second, third in (
        (_SHORT_YEAR, _MONTH, _DAY),
        (_DAY, _MONTH, _SHORT_YEAR),
        (_MONTH, _DAY, _SHORT_YEAR),
        (_DAY, _NAME, _SHORT_YEAR),
    )
]
_MOST_MONTHS_APART = 3  # on average
_MAY_HAVE_A_SHORT_YEAR = re.compile(
    rf"(?i)(?<!\d)\d\d([-_./ ]?)(\d\d|{MONTH_NAME})\1\d\d(\d{{4}}|\d{{6}})?(?!\d)"
)
_WHOLE_MONTHS = [
    re.compile(rf"(?i)(?<!\d){first}\D?{second}(?!\d)")
    for first, second in ((_YEAR, _MONTH), (_YEAR, MONTH_NAME), (MONTH_NAME, _YEAR))
] + [re.compile(rf"(?<!\d){_MONTH}\D{_YEAR}(?!\d)")]
# Its January may follow its December.
_IN_A_FISCAL_YEAR = re.compile(rf"(?i)(?<![a-z])fy\D?{_YEAR}\D?{MONTH_NAME}")
_WEEK_OR_EPOCH = re.compile(
    rf"(?i)(?<!\d)(?:{_YEAR}\D?w(?:eek|k)?[-_ =]?(\d\d?)|(1[4-9]\d{{8}})(?:\d{{3}})?)(?!\d)"
)
_QUARTER = re.compile(r"(?i)(?<![a-z])q([1-4])(?!\d)|(?<![\da-z])([1-4])q(?![a-z])")
_NUMBERED_THING = re.compile(
    r"(?i)(?<![a-z])(store|shop|branch|site|unit|account|customer|tenant|device|job|batch|run|part"
    r"|id|no|nr)[^\da-z]?20\d\d"
)
# Now and then one has a date's digits.
RANDOM_ID = re.compile(r"(?i)(tid-\d+-)?[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}(-\d+-\d+(?=-c\d))?")
_FOLDER_KEYS = re.compile(r"(?i)(?<=/)(month|day|hour|hr|minute)=")
_LONE_DIGIT = re.compile(r"(?<!\d)(?=\d(?!\d))")
# The first number after a date, unless it belongs to a word or counts downloads.
_NEXT_NUMBER = re.compile(r"(?:\D*[^\dA-Za-z(])?T?(?=\d)")
_TIME = re.compile(
    r"(?i)([01]\d|2[0-3])(?:[-:.h_/]?([0-5]\d)(?:[-:._]?([0-5]\d)(?:\.?\d{3}|\.?\d{6})?)?)?"
    r"(?:[ _-]?(?P<half>[ap])m(?![a-z])|(?P<offset>\+\d\d:?\d\d)|(?![\da-f]))"
)
_WESTERN_OFFSET = re.compile(r"T\d\d\D?\d\d\D?\d\d(-(?:0\d|1[0-2]):?[03]0)(?!\d)")


@frozen
class Dating:
    day: Moment
    time: Moment | None  # empty if no number follows the day; None if one that is no time does
    before: str  # the path up to its first year, which tells one feed from another
    hours_ahead: float = 0  # of UTC

    @property
    def moment(self) -> Moment:
        if not (self.time and self.hours_ahead):
            return self.day + (self.time or ())
        (year, month, day), (hour, minute, second) = self.day, self.time
        since = timedelta(day - 1, second, minutes=minute, hours=hour - self.hours_ahead)
        return (datetime(year, month, 1) + since).timetuple()[:6]


def dating(name: str) -> Dating | None:
    """The same day for the names of one day, though the day and the month may be swapped."""
    return _dating(name, _DAY_FIRST) or _dating(name, _MONTH_FIRST)


def day_of(name: str) -> Moment | None:
    return found.day if (found := dating(name)) else None


def is_of_a_time(name: str) -> bool:
    return bool(dating(name) or whole_month(name) or week_or_epoch(name))


def datings(names: Sequence[str]) -> list[dict[str, Dating]]:
    """By name, with the day first and with the month first, if all can be read so."""
    both = [
        {name: found for name in names if (found := _dating(name, form))}
        for form in (_DAY_FIRST, _MONTH_FIRST)
    ]
    dated = both[0] | both[1]
    others = _with_short_years([name for name in names if name not in dated])
    return [each | other for each in both if len(each) == len(dated) for other in others]


def _with_short_years(names: Sequence[str]) -> list[dict[str, Dating]]:
    """One 260131 may be any number. Several show, by lying close together, where the year is."""
    names = [name for name in names if _MAY_HAVE_A_SHORT_YEAR.search(_plain_path(name))]
    spans = []
    # An id before or after the date may look like one too.
    for form, which in product(_SHORT_YEARS, (0, -1)) if len(names) > 1 else ():
        found = [*takewhile(bool, (_with_short_year(name, form, which) for name in names))]
        read = {name: each for name, each in zip(names, found, strict=False) if each}
        if len(read) == len(names) and len({each.moment for each in read.values()}) > 1:
            months = [12 * each.day[0] + each.day[1] for each in read.values()]
            spans.append((max(months) - min(months), read))
    least = min((span for span, _ in spans), default=0)
    if not spans or least > _MOST_MONTHS_APART * (len(names) - 1):
        return [{}]
    return [read for span, read in spans if span <= least + 12]


def _with_short_year(name: str, form: re.Pattern[str], which: int) -> Dating | None:
    path, next_year = _plain_path(name), datetime.now().year + 1
    dates = [found for found in form.finditer(path) if 2000 + int(found["y"]) <= next_year]
    if not dates:
        return None
    date = dates[which]
    in_full = f"20{date['y']}-{month_number(date['m']):02}-{date['d']}"
    return dating(f"{path[: date.start()]}{in_full}_{path[date.end() :]}.csv")


def _plain_path(name: str) -> str:
    return _LONE_DIGIT.sub("0", _FOLDER_KEYS.sub("", RANDOM_ID.sub("x", stem_of(name))))


def whole_month(name: str) -> Moment:
    if _IN_A_FISCAL_YEAR.search(name):
        return ()
    for form in _WHOLE_MONTHS:
        if found := form.search(_FOLDER_KEYS.sub("", stem_of(name))):
            return int(found["y"]), month_number(found["m"])
    return ()


def week_or_epoch(name: str) -> tuple[int, ...]:
    """Comparable only with its like."""
    found = _WEEK_OR_EPOCH.search(name)
    return tuple(int(number) for number in found.groups() if number) if found else ()


def _week(name: str) -> Moment:
    return moment if len(moment := week_or_epoch(name)) == 2 else ()


def _quarter(name: str) -> Moment:
    year, quarter = ANY_YEAR.search(name), _QUARTER.search(name)
    return (int(year[0]), int(quarter[1] or quarter[2])) if year and quarter else ()


def _years(names: Sequence[str]) -> dict[str, Moment]:
    """Of a series whose names differ in nothing else."""
    series: dict[str, dict[str, Moment]] = {}
    for name in names:
        years = ANY_YEAR.findall(name)
        is_likely = len(set(years)) == 1 and 2010 <= int(years[0]) <= datetime.now().year + 1
        if is_likely and not _NUMBERED_THING.search(name):
            series.setdefault(ANY_YEAR.sub("#", stem_of(name)), {})[name] = (int(years[0]),)
    several = [dated for dated in series.values() if len(dated) > 1]
    return several[0] if len(several) == 1 else {}


def periods(names: Sequence[str]) -> dict[str, Moment]:
    """By name, where none has a day or a month."""
    if any(map(day_of, names)):
        return {}
    # A random id can look like a time since 1970, but hardly all of them.
    if all(map(week_or_epoch, names)):
        return {name: week_or_epoch(name) for name in names}
    fiscal = fiscal_periods([name for name in names if not _NUMBERED_THING.search(name)])
    if any(whole_month(name) and not _week(name) for name in names if name not in fiscal):
        return {}
    weeks, quarters = (
        {name: moment for name in names if (moment := read(name))} for read in (_week, _quarter)
    )
    return weeks or max(quarters or _years(names), fiscal, key=len)


def month_number(text: str) -> int:
    return int(text) if text.isdecimal() else _MONTHS.index(text.lower()) + 1


@lru_cache(maxsize=50_000)
def _dating(name: str, year_last: re.Pattern[str]) -> Dating | None:
    path = _plain_path(name)
    for start in (path.rfind("/") + 1, 0):
        year_first = [] if _has_its_year_last(path, start) else [_YEAR_FIRST]
        for form in (*year_first, *_WITH_A_NAME, year_last):
            if found := form.search(path, start):
                year = ANY_YEAR.search(path, 0, found.start())
                before = path[: (year or found).start()]
                first, end = _dated_at(found, before), form.search(path, found.end())
                last = _dated_at(end, before) if end else first
                # A range counts by its end; a day with the time of its export, by that day.
                is_export = last.day != first.day and last.time and not first.time
                return first if is_export or last.day < first.day else last
    return None


def _has_its_year_last(path: str, start: int) -> bool:
    """In 31-01-2026_1102, the year and the time could pass for a date."""
    one, other = _EVENLY_SPACED.search(path, start), _YEAR_FIRST.search(path, start)
    return bool(one and other and one.start("y") == other.start())


def _dated_at(date: re.Match[str], before: str) -> Dating:
    path, day = date.string, (int(date["y"]), month_number(date["m"]), int(date["d"]))
    number = _NEXT_NUMBER.match(path, date.end())
    if not number or date.re.match(path, number.end()):
        return Dating(day, (), before)
    if not (time := _TIME.match(path, number.end())):
        return Dating(day, None, before)
    hour, minute, second = (int(part or 0) for part in time.groups()[:3])
    if time["half"]:
        hour = hour % 12 + 12 * (time["half"] in "pP")
    western = _WESTERN_OFFSET.match(path, date.end())
    offset = time["offset"] or (western[1] if western else "+0000")
    ahead = int(offset[:3]) + int(offset[0] + offset[-2:]) / 60
    return Dating(day, (hour, minute, second), before, ahead)
