"""A cursor's highest numbers, where new rows will come below them: placeholders, future times."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache

from tablehaul.schema.numbered_times import from_digits, spellings
from tablehaul.schema.ordering import NUMBERS_LOOKED_BACK, lowest

# The highest value that is at most this, and not below the position.
HighestUpTo = Callable[[Decimal], Decimal | None]

_LAST_SECOND = 253_402_300_799  # of the year 9999
LARGEST = {
    *(2**bits - 1 for bits in (15, 16, 31, 32, 53, 63, 64)),
    *((_LAST_SECOND + 1) * 10**digits - less for digits in (0, 3, 6) for less in (1, 10**digits)),
    3_155_378_975_999_999_999,  # .NET's
}
_LEAST_STRAY, _MOST_STRAYS = 9999, 5
_LEAP = Decimal("0.01")  # as a share of the value
_MONTH, _YEAR, _EARLIEST = timedelta(days=30), timedelta(days=366), datetime(2001, 1, 1)
_SAYS_TIME = re.compile(
    r"(?i:time|(?<!up)date|stamp|epoch|creat|modif|updated|changed|edited|last|seen|month|period"
    r"|(^|_)(at|on|ts|ms|ds|dt|day)(_|$))"
    r"|[a-z](At|On|Ts|Ms)$"
)
_SAYS_COUNT = re.compile(
    r"(?i:(^|_)(id|no|nr)|seq|sequence|num|number|version|count|counter|scn|lsn"
    r"|offset|position|revision)$|[a-z]I[dD]$"
)


def says_time(column: str) -> bool:
    return bool(_SAYS_TIME.search(column)) and not says_count(column)


def says_count(column: str) -> bool:
    return bool(_SAYS_COUNT.search(column))


class Strays:
    def __init__(
        self,
        column: str,
        low: Decimal,
        highest_up_to: HighestUpTo,
        clocks: Callable[[], tuple[datetime, datetime]],
        known_from: Decimal | None = None,
    ) -> None:
        """`low` is the position. `clocks` gives the source's time, in UTC and in its own zone.

        Below `known_from`, `highest_up_to` may miss values, but for the highest up to the clocks.
        """
        self._known_from = known_from
        self._low, self._up_to, self._clocks = low, cache(highest_up_to), cache(clocks)
        self._says_time = says_time(column)

    def below_sure_ones(self, top: Decimal) -> Decimal | None:
        """Those that no sequence would give."""
        rules = [self._below_lone_placeholder, *[self._below_future] * self._says_time]
        return self._below(top, rules)

    def below_all(self, top: Decimal, *, was_stray: bool = False) -> Decimal | None:
        """This may pass over ordinary ids, so it is only for making a window wider."""
        rules = [self._below_placeholder, self._below_future, self._below_leap]
        below = self._below(top, rules)
        if was_stray and below == top:
            # However narrow its gap has become, the ids have yet to reach it.
            below = self._up_to(top - 1)
            return top if below == top - 1 else below
        return below

    def _below(self, top: Decimal, rules: Sequence[HighestUpTo]) -> Decimal | None:
        for _ in range(_MOST_STRAYS):
            if top <= self._low or top < _LEAST_STRAY:
                break
            below = next((found for rule in rules if (found := rule(top)) != top), top)
            if below in (None, top):
                return below
            top = below
        return top

    def _below_lone_placeholder(self, top: Decimal) -> Decimal | None:
        below = self._below_placeholder(top)
        gap = _first_like(top) - (self._low if below is None else below)
        return below if gap > NUMBERS_LOOKED_BACK else top

    def _below_placeholder(self, top: Decimal) -> Decimal | None:
        first = _first_like(top)
        is_one = first != top or top == _LEAST_STRAY or top in LARGEST
        return self._up_to(first - 1) if is_one and first > self._low else top

    def _below_leap(self, top: Decimal) -> Decimal:
        """Rows that were given ids by hand stand alone, or close together, above all others."""
        near, gap = top - NUMBERS_LOOKED_BACK, max(top * _LEAP, Decimal(NUMBERS_LOOKED_BACK))
        if near - self._low <= gap or (self._known_from and near < self._known_from):
            return top
        below = self._up_to(near)
        if below is None:  # the row at the position may have been deleted
            return top if self._low == Decimal(lowest("number")) else self._low
        return below if near - below > gap else top

    def _below_future(self, top: Decimal) -> Decimal | None:
        """The other rows show which form the times have, if they are times."""
        if top < min(spellings(_EARLIEST, _EARLIEST)):
            return top
        utc, local = self._clocks()[0], min(self._clocks())
        later = (spellings(utc + ahead, local + ahead) for ahead in (timedelta(0), _MONTH, _YEAR))
        forms = zip(*later, spellings(_EARLIEST, _EARLIEST), strict=True)
        below: Decimal | None = top
        for now, in_a_month, in_a_year, earliest in sorted(forms, reverse=True):
            if not self._low <= now < top or self._counts_past(now, top):
                continue
            below = self._up_to(Decimal(now)) if below and below > now else below
            is_time = below is not None and below >= earliest
            if below and from_digits(earliest):
                is_time = is_time and from_digits(below) is not None
            if top < in_a_year and (is_time or self._says_time):
                return below
            if is_time and from_digits(earliest) and from_digits(top):
                return below
            # Unlike times, ids would go on just beyond the clock.
            if is_time and (self._says_time or self._up_to(Decimal(in_a_month)) == below):
                return below
        return top

    def _counts_past(self, now: int, top: Decimal) -> bool:
        """A counter goes on to digits that are no time, or leaves out no value."""
        if from_digits(now):
            last = self._up_to(min(top, Decimal(str(now)[:4].ljust(len(str(now)), "9"))))
            return last is not None and last > now and not from_digits(last)
        return not self._says_time and all(self._up_to(n) == n for n in (Decimal(now + 1), top - 1))


def _first_like(top: Decimal) -> Decimal:
    """The lowest that starts with as many nines as a placeholder, if this one does."""
    digits = str(int(top))
    return Decimal("9999".ljust(len(digits), "0")) if digits.startswith("9999") else top
