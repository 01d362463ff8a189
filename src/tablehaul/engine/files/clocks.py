"""The moments that files stand for, without the times of day that cannot be trusted."""

from collections.abc import Collection, Iterator, Mapping
from datetime import date
from itertools import pairwise

from tablehaul.engine.files.dates import Dating, Moment

# Files' names, and when they are known to have been written.
Writings = Collection[tuple[str, float]]

_HOUR = 3600
_MONTHS_WHEN_CLOCKS_GO_BACK = (4, 10, 11)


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


def is_a_round_later(seconds: float) -> bool:
    """Whether a clock of twelve hours, or one that was set back, shows the same time again."""
    return abs(seconds - 12 * _HOUR) < _HOUR or abs(seconds - _HOUR) < _HOUR / 4


def _steps_back(dated: Mapping[str, Dating], written: Writings) -> Iterator[tuple[Dating, int]]:
    """The files that were written on time, if the clock had just been set back by so many hours."""
    timed = sorted(
        (each.before, when, _seconds(each), name)
        for name, when in written
        if (each := dated.get(name)) and each.time and not each.hours_ahead
    )
    # By feed, hour and day, how long after its time a file was written.
    lags: dict[tuple[str, int], dict[Moment, float]] = {}
    for (feed, then, shown, one), (its_feed, now, shows, other) in pairwise(timed):
        day = dated[one].day
        lags.setdefault((feed, shown // _HOUR % 24), {})[day] = then - shown
        if (feed, day) != (its_feed, dated[other].day) or shows >= shown:
            continue
        earlier = [lag for at, lag in lags.get((feed, shows // _HOUR % 24), {}).items() if at < day]
        # A file that used to come in the morning is only late.
        is_late = bool(earlier) and abs(earlier[-1] - (then - shown)) < _HOUR
        for hours in (1,) if is_late else (1, 12):
            expected = shows - shown + hours * _HOUR
            if abs(now - then - expected) < min(_HOUR, expected / 2):
                yield dated[other], hours


def _day_number(each: Dating) -> int:
    year, month, day = each.day
    return date(year, month, 1).toordinal() + day - 1


def _seconds(each: Dating) -> int:
    hour, minute, second = each.time or ()
    return ((_day_number(each) * 24 + hour) * 60 + minute) * 60 + second


def _may_repeat(each: Dating) -> bool:
    is_sunday, hour = _day_number(each) % 7 == 0, (each.time or (0,))[0]
    return is_sunday and each.day[1] in _MONTHS_WHEN_CLOCKS_GO_BACK and hour <= 3
