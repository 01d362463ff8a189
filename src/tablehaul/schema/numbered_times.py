"""Times that are written as numbers: counted since 1970, or as digits such as 20250131."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

_TICKS_PER_SECOND = (1, 10**3, 10**6, 10**9)
_FORM, _LENGTHS = "%Y%m%d%H%M%S%f", (6, 8, 10, 12, 14, 17)
_FIRST_DIGITS, _DAY_LENGTH = "20000101000000000000", 8
_RECENT = timedelta(days=30)
# Twitter's kind of id has its milliseconds above 22 bits.
_LEAST_SNOWFLAKE, _SNOWFLAKES_PER_SECOND = 10**17, 1000 << 22


def spellings(utc: datetime, local: datetime) -> list[int]:
    """Of one moment, in each form, and always in the same order."""
    seconds = utc.replace(tzinfo=UTC).timestamp()
    counted = [int(seconds * ticks) for ticks in _TICKS_PER_SECOND]
    return counted + [int(local.strftime(_FORM)[:length]) for length in _LENGTHS]


def ticks_per_second(value: Decimal, now: float) -> int | None:
    """If it is a recent time since 1970."""
    recent = _RECENT.total_seconds()
    return next((n for n in _TICKS_PER_SECOND if abs(float(value) / n - now) < recent), None)


def span_below(value: Decimal, counted: timedelta, written: timedelta, now: float) -> Decimal:
    """One of the two spans as a difference of numbers, by the form that it seems to have."""
    if ticks := ticks_per_second(value, now):
        return Decimal(counted.seconds * ticks)
    if value >= _LEAST_SNOWFLAKE:
        return Decimal(counted.seconds * _SNOWFLAKES_PER_SECOND)
    if moment := from_digits(value):
        return value - int((moment - written).strftime(_FORM)[: len(str(int(value)))])
    return Decimal(0)


def from_digits(value: Decimal | int) -> datetime | None:
    digits = str(int(value))
    if len(digits) in _LENGTHS and digits.startswith("20"):
        digits += _FIRST_DIGITS[len(digits) :]
        with suppress(ValueError):
            return datetime.fromisoformat(f"{digits[:8]}T{digits[8:14]}.{digits[14:]}")
    return None


def shows_hours(value: Decimal) -> bool:
    """Such digits are a local time, which goes back an hour in autumn."""
    return len(str(int(value))) > _DAY_LENGTH and from_digits(value) is not None
