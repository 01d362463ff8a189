"""A driver's Python values as Arrow, with none of the guesses that Arrow would make."""

import json
import zlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

from tablehaul.schema.types import INSTANT, LOCAL_TIME, TEXT, ValueType, decimal
from tablehaul.spelling.printing import duration_text

_ARROW = {
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "str": pa.string(),
    "bytes": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "datetime": LOCAL_TIME,
    "datetime with zone": INSTANT,
}


def _plain(value: Any) -> Any:
    if hasattr(value, "read"):
        value = value.read()  # a large object
    return bytes(value) if isinstance(value, memoryview | bytearray) else value


def _kind(value: Any) -> str:
    return type(value).__name__ + " with zone" * (getattr(value, "tzinfo", None) is not None)


def to_arrow(cells: Sequence[Any]) -> pa.Array:
    """Values of several types, or of one that Arrow lacks, become text; among bytes, its UTF-8."""
    classes = set(map(type, cells)) - {type(None)}
    if not classes <= {bool, int, float, str, bytes, date, Decimal}:
        cells = list(map(_plain, cells))
        kinds = {_kind(cell) for cell in cells if cell is not None}
    else:
        kinds = {each.__name__ for each in classes}
    if len(kinds) == 1 and (arrow := _ARROW.get(*kinds)) is not None:
        with suppress(OverflowError):
            return pa.array(cells, arrow)
    if "bytes" in kinds:
        return pa.array([c if c is None or type(c) is bytes else _text(c).encode() for c in cells])
    return pa.array([cell if cell is None else _text(cell) for cell in cells], pa.string())


def _text(value: Any) -> str:
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, timedelta):
        return duration_text(value)
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    return (
        json.dumps(value, ensure_ascii=False, default=_text)
        if isinstance(value, dict | list)
        else str(value)
    )


class Census:
    """What a column's values have been so far."""

    def __init__(self) -> None:
        self._kinds: set[str] = set()
        self._whole = self._scale = 0

    def add(self, cells: Sequence[Any]) -> None:
        for cell in (_plain(cell) for cell in cells if cell is not None):
            kind = _kind(cell)
            if kind == "Decimal" and cell.is_finite():
                _, digits, exponent = cell.as_tuple()
                self._whole, self._scale = (
                    max(self._whole, len(digits) + exponent),
                    max(self._scale, -exponent),
                )
            elif kind == "int":
                self._whole = max(self._whole, len(str(abs(cell))))
                kind = kind if -(2**63) <= cell < 2**63 else "Decimal"
            elif kind == "Decimal":
                kind = "str"
            self._kinds.add(kind)

    @property
    def is_blank(self) -> bool:
        return not self._kinds

    def type(self) -> ValueType:
        if "Decimal" in self._kinds and self._kinds <= {"Decimal", "int"}:
            return decimal(self._whole + self._scale, self._scale)
        if "bytes" in self._kinds:
            return ValueType(pa.binary())
        if self._kinds == {"int", "float"} and self._whole <= 15:
            return ValueType(pa.float64())
        return (
            ValueType(_ARROW.get(min(self._kinds), pa.string())) if len(self._kinds) == 1 else TEXT
        )


def weight(cell: object) -> float:
    """A number to add up. It ignores the order within text and lists, which may be any."""
    if cell is None:
        return 0
    if isinstance(cell, float):
        return abs(cell)
    if isinstance(cell, bytes | bytearray | memoryview):
        return sum(bytes(cell))
    # An engine may give a quotient more zeros at its end in one plan than in another.
    text = str(cell.normalize() if isinstance(cell, Decimal) else cell).encode(errors="replace")
    return zlib.crc32(text) if isinstance(cell, int | Decimal | date) else sum(text)
