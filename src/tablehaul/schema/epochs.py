"""Numbers that may be times since 1970, in seconds or a fraction of them."""

import re
from collections.abc import Iterator
from decimal import Decimal

from tablehaul.frozen import frozen

_TICKS_PER_SECOND = (1, 10**3, 10**6, 10**9)
_SECONDS_IN_2001, _MONTH, _YEAR = 10**9, 30 * 86_400, 366 * 86_400
_SAYS_TIME = re.compile(
    r"(?i:time|date|stamp|epoch|creat|modif|chang|edit|last|seen|(^|_)(at|on|ts|ms|dt)(_|$))"
    r"|[a-z](At|On|Ts|Ms)$"
)
_SAYS_ID = re.compile(r"(?i:(^|_)id)$|[a-z]I[dD]$")


@frozen
class Past:
    """The numbers that are times gone by, in one unit."""

    start: int
    now: int
    is_near: bool  # the value that lies beyond it does so by under a year


def ticks_per_second(value: Decimal, now: float) -> int | None:
    """If it is a recent time."""
    return next((n for n in _TICKS_PER_SECOND if abs(float(value) / n - now) < _MONTH), None)


def may_be_time(column: str, value: Decimal) -> bool:
    return value >= _SECONDS_IN_2001 and not _SAYS_ID.search(column)


def pasts_below(column: str, value: Decimal, now: float) -> Iterator[Past]:
    """Those by whose unit it is in the future. Far out, only the name tells it from an id."""
    for ticks in _TICKS_PER_SECOND if may_be_time(column, value) else ():
        ahead = float(value) / ticks - now
        if ahead > 0 and (ahead < _YEAR or _SAYS_TIME.search(column)):
            yield Past(_SECONDS_IN_2001 * ticks, int(now * ticks), ahead < _YEAR)
