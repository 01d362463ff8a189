"""The moments that files stand for, without the times of day that cannot be trusted."""

from collections.abc import Collection, Iterator, Mapping
from datetime import date
from itertools import pairwise

from tablehaul.engine.files.dates import Dating, Moment

Writings = Collection[
    tuple[str, float]
]  # files' names, and when they are known to have been written

_HOUR = 3600
_MONTHS_WHEN_CLOCKS_GO_BACK, _SUNDAY = (4, 10, 11), 7


def trusted_moments(dated: Mapping[str, Dating], written: Writings) -> dict[str, Moment]:
    # One number that is no time shows that the others of its day are ids too.
    untimed = {each.day for each in dated.values() if each.time is None}
    has_twelve_hours = all(1 <= each.time[0] <= 12 for each in dated.values() if each.time)
    for each, hours in _steps_back(dated, written):
        if hours == 12 and has_twelve_hours:
            return {name: each.day for name, each in dated.items()}
        if hours == 1 and _may_repeat(each):
            untimed.add(each.day)
    return {name: e.day if e.day in untimed else e.moment for name, e in dated.items()}


def _steps_back(dated: Mapping[str, Dating], written: Writings) -> Iterator[tuple[Dating, int]]:
    """The files that were written on time, if the clock had just been set back by so many hours."""
    timed = sorted(
        (each.before, when, _seconds(each.time), name)
        for name, when in written
        if (each := dated.get(name)) and each.time and not each.hours_ahead
    )
    for (feed, then, shown, one), (its_feed, now, shows, other) in pairwise(timed):
        if (feed, dated[one].day) == (its_feed, dated[other].day) and shows < shown:
            for hours in (1, 12):
                expected = shows - shown + hours * _HOUR
                if abs(now - then - expected) < min(_HOUR, expected / 2):
                    yield dated[other], hours


def _seconds(time: Moment) -> int:
    return time[0] * _HOUR + time[1] * 60 + time[2]


def _may_repeat(each: Dating) -> bool:
    (year, month, day), hour = each.day, (each.time or (0,))[0]
    weekday = (date(year, month, 1).weekday() + day - 1) % 7 + 1
    return month in _MONTHS_WHEN_CLOCKS_GO_BACK and weekday == _SUNDAY and hour <= 3
