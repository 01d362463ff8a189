"""A cursor's values that lie in the future, or are placeholders, as ranges that SQL can test."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, time, timedelta

import pyarrow as pa

from tablehaul.schema.numbered_times import from_digits, spellings
from tablehaul.schema.ordering import OrderKind, day_in, order_kind, spell
from tablehaul.schema.strays import LARGEST, says_count, says_time
from tablehaul.schema.tables import Column
from tablehaul.schema.types import ValueType

# The values above the first, and up to the second.
Span = tuple[str, str | None]

_EARLIEST, _LATEST = datetime(2001, 1, 1), datetime(9999, 12, 31, 23, 59, 59)
_PLACEHOLDERS = {99991231, *(10**digits - 1 for digits in range(6, 19)), *LARGEST}
_LEAST_PLACEHOLDER = 999_999


def rank_kind(type: ValueType) -> OrderKind | None:
    return "number" if pa.types.is_floating(type.arrow) else order_kind(type)


def future_spans(source: Column, type: ValueType) -> tuple[Span, ...]:
    """In a column of that type. They start after tomorrow, which leaves room for any zone."""
    end, kind = _tomorrow(), rank_kind(type)
    if kind == "number":
        spans = _of_numbered_times(source, end)
        spans += [(n - 1, n) for n in sorted(_PLACEHOLDERS) if n >= _LEAST_PLACEHOLDER]
        most = _largest_in(type.arrow)
        return tuple((str(low), str(min(high, most))) for low, high in spans if low < most)
    if kind == "text":
        has_days = day_in(source.example) or (says_time(source.name) and source.type.is_text)
        return ((f"{end.date()}Z", "9999Z"),) if has_days else ()
    return ((spell(kind, str(end)), None),) if kind else ()


def has_numbered_times(source: Column) -> bool:
    return bool(_of_numbered_times(source, _tomorrow()))


def _tomorrow() -> datetime:
    return datetime.combine(datetime.now(UTC).date() + timedelta(days=1), time(23, 59, 59))


def within(value: str, spans: Sequence[Span], bound: Callable[[str], str]) -> str:
    """As a condition in SQL."""
    tests = (
        f"{value} > {bound(low)}" + (f" AND {value} <= {bound(high)}" if high else "")
        for low, high in spans
    )
    return f"({' OR '.join(tests)})"


def _of_numbered_times(source: Column, now: datetime) -> list[tuple[int, int]]:
    """An example shows their form. Else, under a time's name, they may have any."""
    firsts, presents, lasts = (spellings(each, each) for each in (_EARLIEST, now, _LATEST))
    digits = re.match(r"\d{8,19}\b", source.example)
    if digits and not says_count(source.name):
        example = int(digits[0])
        for first, present in zip(firsts, presents, strict=True):
            if first <= example <= present and (from_digits(example) or not from_digits(first)):
                return [(present, 2**63)]
    # One form's future is another's past, which goes first.
    return [
        (present, min([last, *(first - 1 for first in firsts if first > present)]))
        for present, last in zip(presents, lasts, strict=True)
        if says_time(source.name)
    ]


def _largest_in(type: pa.DataType) -> int:
    """A database may cast a bound to its column's type."""
    digits = type.precision - type.scale if pa.types.is_decimal(type) else 19
    return int(min(10**digits, 2**63) - 1)
