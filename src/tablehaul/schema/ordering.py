"""Values that cursors and ranges are made of. They are stored and passed around as text."""

import re
from datetime import UTC, date, datetime, timedelta
from decimal import Context, Decimal
from typing import Literal

import pyarrow as pa

from tablehaul.errors import ConfigError
from tablehaul.schema.types import ValueType

OrderKind = Literal["instant", "local", "date", "number", "text"]
TIME_KINDS = ("instant", "local", "date")

# For a query that needs a bound where there is none.
_ENDS: dict[OrderKind, tuple[str, str]] = {
    "instant": ("0001-01-02 00:00:00+00:00", "9999-12-30 00:00:00+00:00"),
    "local": ("0001-01-02 00:00:00", "9999-12-30 00:00:00"),
    "date": ("0001-01-02", "9999-12-30"),
    "number": (str(-(10**37)), str(10**37)),
    "text": ("", "\U0010ffff"),
}
BELOW_ALL_DAYS = "1900"  # as text; empty text, zero dates and times since 1970 sort lower
NUMBERS_LOOKED_BACK = 1000  # by default
_EXACT = Context(prec=200)
# As the highest of a column's texts, each shows that later values can sort below it.
_OUT_OF_ORDER = {
    "dates": r"(\d\d?[-/. ]|[A-Z][a-z]{2,8},? ).*\b(19|20)\d\d\b.*"
    r"|\d\d?([/.]\d\d?[/.]|[- ]?[A-Za-z]{3}[- ]?)\d\d( .*)?"
    r"|\d{4}[-/.]\d\d?[-/.](\d\d?[ T]\d:.*|\d( .*)?|.*\d ?[AaPp][Mm]\b.*)"
    r"|\d{4}\D(\d|[A-Za-z]{3})\D\d.*|(0[1-9]|[12]\d|3[01]){2}(19|20)\d\d",
    "local times": r"\d{4}-\d\d-\d\d[ T][\d:.,]+ ?[-+](?!00:?0?0?$)\d\d(:?\d\d)?",
    "numbers": r"[A-Za-z]{0,10}#?9\d*(\.\d+)?|.*[-_/ #]9\d{0,8}|v?\d{1,3}(\.\d+){2}",
    "random ids": r"(?i)[\da-f]{8}-[\da-f]{4}-[1-5][\da-f]{3}-[\da-f]{4}-[\da-f]{12}"
    r"|[89a-f][\da-f]{31,}",
}


def sorts_otherwise(highest: str) -> str | None:
    """What a column of text holds, if their order is not that of the text."""
    forms = _OUT_OF_ORDER.items()
    return next((what for what, form in forms if re.fullmatch(form, highest[:100].strip())), None)


def day_in(text: str) -> date | None:
    """The ISO date that it is, or that its time follows."""
    if not re.match(r"(19|2\d)\d\d-\d\d-\d\d($|[ T])", text):
        return None
    try:
        return date.fromisoformat(text[:10])
    except ValueError:
        return None


def order_kind(type: ValueType) -> OrderKind | None:
    arrow = type.arrow
    if pa.types.is_timestamp(arrow):
        return "instant" if arrow.tz else "local"
    if pa.types.is_date32(arrow):
        return "date"
    if pa.types.is_integer(arrow) or pa.types.is_decimal(arrow) or type.kind == "number":
        return "number"
    return "text" if type.is_text and type.kind in (None, "padded") else None


def lowest(kind: OrderKind) -> str:
    return _ENDS[kind][0]


def first(kind: OrderKind) -> str:
    """With no room for a zone below it. Go and .NET write this time for "never"."""
    return lowest(kind).replace("0001-01-02", "0001-01-01")


def greatest(kind: OrderKind) -> str:
    return _ENDS[kind][1]


def present(kind: OrderKind, utc: datetime, local: datetime) -> str:
    """By a source's two clocks. A local time may be kept in either zone."""
    return spell(kind, str(utc if kind == "instant" else min(utc, local)))


def to_number(kind: OrderKind, text: str) -> Decimal:
    """A number as it is, and a time as seconds since the year 1."""
    if kind == "number":
        return Decimal(text)
    moment = datetime.fromisoformat(text)
    if moment.tzinfo:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return Decimal((moment - datetime.min) // timedelta(microseconds=1)).scaleb(-6)


def as_python(kind: OrderKind, text: str) -> date | int | Decimal | str:
    if kind == "number":
        return Decimal(text) if "." in text else int(text)
    if kind == "text":
        return text
    return date.fromisoformat(text) if kind == "date" else datetime.fromisoformat(text)


def from_number(kind: OrderKind, number: Decimal) -> str:
    """A time is rounded down to what its kind can say, and kept within the calendar."""
    if kind == "number":
        return f"{number:f}"
    number = min(max(number, to_number(kind, lowest(kind))), to_number(kind, greatest(kind)))
    moment = datetime.min + timedelta(microseconds=int(number.scaleb(6)))
    if kind == "date":
        return date.isoformat(moment)
    return moment.isoformat(" ") + "+00:00" * (kind == "instant")


def spell(kind: OrderKind, text: str) -> str:
    """A value from a database or a user, in its one spelling. A time with no zone is UTC."""
    if kind == "text":
        return text
    try:
        number = to_number(kind, text.strip())
        if number.is_finite() and abs(number.adjusted()) < 100:
            return from_number(kind, number)
    except (ValueError, ArithmeticError):
        pass
    example = "a number" if kind == "number" else "a date or time such as 2025-01-31 08:00:00"
    raise ConfigError(f"{text!r} should be {example}")


def spell_exactly(kind: OrderKind, text: str) -> str:
    """For a bound that a user gives, which must mean just what they wrote."""
    value = spell(kind, text)
    if kind in TIME_KINDS:
        number = to_number(kind, text.strip())
        if number % 1 or number != to_number(kind, value):
            unit = "a date" if kind == "date" else "in whole seconds"
            raise ConfigError(f"{text!r} should be {unit}")
    return value


def minus(kind: OrderKind, value: str, amount: timedelta | Decimal) -> str:
    if isinstance(amount, timedelta):
        amount = Decimal(amount // timedelta(microseconds=1)).scaleb(-6)
    return from_number(kind, _EXACT.subtract(to_number(kind, value), amount))


def just_above(kind: OrderKind, time: str) -> str:
    """Above any time that was rounded down to this one."""
    return minus(kind, time, timedelta(microseconds=-1))


def is_above(kind: OrderKind, one: str, other: str) -> bool:
    """Text sorts by the source's rules, so it is never known to be."""
    return kind != "text" and to_number(kind, one) > to_number(kind, other)


def later(kind: OrderKind, old: str | None, new: str) -> str:
    """The higher of the two; of text, the new one."""
    return old if old and is_above(kind, old, new) else new
