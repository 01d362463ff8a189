"""A cursor's values that lie in the future, told without a look at any other row."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, time, timedelta

import pyarrow as pa

from tablehaul.schema.numbered_times import spellings
from tablehaul.schema.ordering import order_kind, spell
from tablehaul.schema.strays import LARGEST, says_time
from tablehaul.schema.types import ValueType

# The values above the first, and up to the second.
Span = tuple[str, str | None]

_EARLIEST, _LATEST = datetime(2001, 1, 1), datetime(9999, 12, 31, 23, 59, 59)
_PLACEHOLDERS = {99991231, *(10**digits - 1 for digits in range(6, 19)), *LARGEST}
_LEAST_PLACEHOLDER = 999_999


def future_spans(column: str, type: ValueType) -> tuple[Span, ...]:
    """They start after tomorrow, which leaves room for any zone."""
    end = datetime.combine(datetime.now(UTC).date() + timedelta(days=1), time(23, 59, 59))
    kind = order_kind(type)
    if kind == "number":
        spans = _of_numbered_times(end) if says_time(column) else []
        spans += [(n - 1, n) for n in sorted(_PLACEHOLDERS) if n >= _LEAST_PLACEHOLDER]
        most = _largest_in(type.arrow)
        return tuple((str(low), str(min(high, most))) for low, high in spans if low < most)
    if kind == "text":
        return ((f"{end.date()}Z", "9999Z"),) if says_time(column) else ()
    return ((spell(kind, str(end)), None),) if kind else ()


def within(value: str, spans: Sequence[Span], bound: Callable[[str], str]) -> str:
    """As a condition in SQL."""
    tests = (
        f"{value} > {bound(low)}" + (f" AND {value} <= {bound(high)}" if high else "")
        for low, high in spans
    )
    return f"({' OR '.join(tests)})"


def _of_numbered_times(now: datetime) -> list[tuple[int, int]]:
    """One form's future is another's past, which goes first."""
    firsts, presents, lasts = (spellings(each, each) for each in (_EARLIEST, now, _LATEST))
    spans = []
    for present, last in zip(presents, lasts, strict=True):
        next_form = min((first for first in firsts if first > present), default=last + 1)
        spans.append((present, min(last, next_form - 1)))
    return spans


def _largest_in(type: pa.DataType) -> int:
    """A database may cast a bound to its column's type."""
    digits = type.precision - type.scale if pa.types.is_decimal(type) else 19
    return int(min(10**digits, 2**63) - 1)
