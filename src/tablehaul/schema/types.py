"""Value types: an Arrow type, plus what Arrow cannot say about it."""

from dataclasses import replace
from typing import Literal

import pyarrow as pa

from tablehaul.frozen import frozen

Kind = Literal[
    "json",
    "uuid",
    "timetz",  # a time of day with its offset
    "padded",  # CHAR(n), whose trailing blanks mean nothing
    "opaque",  # an engine's own type, which holds less than its Arrow type could
    # These three are read as text unless a look at the data finds something better:
    "number",  # a decimal with no declared size, or with more than 38 digits
    "array",  # an array with no declared dimensions
    "dynamic",  # a column in which each value has a type of its own
]

MAX_DIGITS = 38
INSTANT = pa.timestamp("us", "UTC")
LOCAL_TIME = pa.timestamp("us")
INTERVAL = pa.month_day_nano_interval()

_INTEGER_DIGITS = {8: 3, 16: 5, 32: 10, 64: 19}
_SIGNED_INTEGERS = (pa.int16(), pa.int32(), pa.int64())


@frozen
class Native:
    """A type as one engine spells it."""

    engine: str
    name: str
    # What stands in for it in another database of that engine: a domain's base, say.
    builtin: str


@frozen
class ValueType:
    """For a list, every attribute but `arrow` and `native` describes the items."""

    arrow: pa.DataType
    kind: Kind | None = None
    length: int | None = None  # the most characters, or bytes
    size: int | None = None  # the most bytes of text, where the engine counts those
    digits: tuple[int, int] | None = None  # a number's precision and scale, if bounded
    # Digits of a second. Above 6 in a type of microseconds, it has their range and finer values.
    fraction: int = 6
    lossy: bool = False  # it rounds or rewrites some values of its kind
    measured: bool = False  # found from the data, so the next run may find another
    fits_in_floats: bool = False  # of measured integers or decimals
    native: Native | None = None

    @property
    def is_text(self) -> bool:
        return bool(self.arrow == pa.string())

    @property
    def is_fine(self) -> bool:
        """No one Arrow type holds all of its values."""
        return self.fraction > 6 and getattr(self.arrow, "unit", None) == "us"

    @property
    def most_bytes(self) -> int | None:
        """Of text, in UTF-8."""
        return self.size or (36 if self.kind == "uuid" else self.length and 4 * self.length)

    @property
    def item(self) -> "ValueType":
        return replace(self, arrow=self.arrow.value_type, native=None)

    def __str__(self) -> str:
        return self.native.name if self.native else str(self.arrow)


TEXT = ValueType(pa.string())
BINARY = ValueType(pa.binary())


def decimal(precision: int, scale: int, *, measured: bool = False) -> ValueType:
    precision = max(precision, scale, 1)
    if precision > MAX_DIGITS:
        return ValueType(pa.string(), "number", digits=(precision, scale), measured=measured)
    return ValueType(pa.decimal128(precision, scale), measured=measured)


def list_of(item: ValueType) -> ValueType:
    return replace(item, arrow=pa.list_(item.arrow), native=None)


def is_plain_text(type: ValueType) -> bool:
    """And no decimal that is only carried as text."""
    return type.is_text and type.kind != "number"


def digits_of(value: ValueType) -> tuple[int, int] | None:
    """An exact number's digits before and after the point."""
    if pa.types.is_integer(value.arrow):
        return _INTEGER_DIGITS[value.arrow.bit_width] + (value.arrow == pa.uint64()), 0
    if pa.types.is_decimal(value.arrow):
        return value.arrow.precision - value.arrow.scale, value.arrow.scale
    if value.digits:
        return value.digits[0] - value.digits[1], value.digits[1]
    return None


def with_headroom(value: ValueType) -> ValueType:
    """Round a measured decimal up, so that its column need not grow with every run."""
    if pa.types.is_list(value.arrow):
        return replace(value, arrow=pa.list_(with_headroom(value.item).arrow))
    if value.measured and pa.types.is_decimal(value.arrow):
        precision = 18 if value.arrow.precision <= 18 else MAX_DIGITS
        return replace(value, arrow=pa.decimal128(precision, value.arrow.scale))
    return value


def same_native(one: ValueType, other: ValueType) -> bool:
    """Whether `one` is the very type that `other` has in its engine."""
    return (
        one.native is not None
        and other.native is not None
        and one.native.engine == other.native.engine
        and one.native.builtin == other.native.builtin
        and one.native.name in (other.native.name, other.native.builtin)
    )


def holds(column: ValueType, value: ValueType) -> bool:
    """Whether a column of one type keeps every value of the other unchanged."""
    outer, inner = column.arrow, value.arrow
    if column.lossy:
        return False
    if pa.types.is_list(outer):
        return pa.types.is_list(inner) and holds(column.item, value.item)
    if column.kind == "number" or pa.types.is_decimal(outer):
        return _holds_number(column, value)
    if column.kind in ("opaque", "array", "dynamic"):
        return False
    if column.is_text or pa.types.is_binary(outer):
        # Text takes any value's text form. Only bytes have none.
        if pa.types.is_binary(outer) != pa.types.is_binary(inner):
            return False
        length = 36 if value.kind == "uuid" else value.length if outer == inner else None
        long_enough = column.length is None or (length is not None and length <= column.length)
        if column.size:
            long_enough = long_enough and (value.most_bytes or 0) <= column.size
        is_filled = (column.kind, value.kind, column.length) == ("padded", "uuid", 36)
        return is_filled or (long_enough and column.kind in (None, value.kind))
    if pa.types.is_integer(outer) and pa.types.is_integer(inner):
        signed, inner_signed = map(pa.types.is_signed_integer, (outer, inner))
        if signed == inner_signed:
            return bool(outer.bit_width >= inner.bit_width)
        return bool(signed and outer.bit_width > inner.bit_width)
    if pa.types.is_integer(outer):
        return bool(pa.types.is_boolean(inner))
    if outer == pa.float64() and (pa.types.is_floating(inner) or pa.types.is_integer(inner)):
        return bool(inner == outer or inner.bit_width <= 32 or value.fits_in_floats)
    if pa.types.is_temporal(outer):
        alike = outer == inner or (outer == INTERVAL and pa.types.is_duration(inner))
        if differ_in_unit(outer, inner):
            return column.is_fine or (outer.unit == "ns" and value.measured)
        return alike and column.fraction >= value.fraction
    return bool(outer == inner)


def differ_in_unit(one: pa.DataType, other: pa.DataType) -> bool:
    """Whether they are the same kind of time, in microseconds and in nanoseconds."""
    return bool(one != other and str(one).replace("[ns", "[us") == str(other).replace("[ns", "[us"))


def _holds_number(column: ValueType, value: ValueType) -> bool:
    room, needed = digits_of(column), digits_of(value)
    if room is None:
        return needed is not None or value.kind == "number"
    return needed is not None and room[0] >= needed[0] and room[1] >= needed[1]


def widened(column: ValueType, value: ValueType) -> ValueType | None:
    """A type of the column's own family that holds both, if there is one."""
    old, new = column.arrow, value.arrow
    if pa.types.is_list(old) and pa.types.is_list(new):
        item = widened(column.item, value.item)
        return None if item is None else list_of(item)
    if pa.types.is_integer(old) and pa.types.is_integer(new):
        for candidate in map(ValueType, (new, *_SIGNED_INTEGERS)):
            if holds(candidate, column) and holds(candidate, value):
                return candidate
    room, needed = digits_of(column), digits_of(value)
    if room and needed:
        whole, scale = max(room[0], needed[0]), max(room[1], needed[1])
        if value.measured and needed[0] + scale <= MAX_DIGITS:
            # The column's headroom gives way, if the rows already there allow it.
            whole = min(whole, MAX_DIGITS - scale)
        return decimal(whole + scale, scale)
    if (room or column.kind == "number") and (needed or value.kind == "number"):
        return ValueType(pa.string(), "number")
    if old == new and (column.is_text or pa.types.is_binary(old)):
        if column.kind in ("json", "uuid", "timetz", "number", "array"):
            return ValueType(old, column.kind) if column.kind == value.kind else None
        longest = max(column.length, value.length) if column.length and value.length else None
        size = max(column.size, value.most_bytes or 0) if column.size and longest else None
        return ValueType(old, length=longest, size=size)
    if differ_in_unit(old, new) and value.measured:
        return ValueType(old if old.unit == "ns" else new, fraction=9)
    if old == new and pa.types.is_temporal(old):
        return ValueType(old, fraction=max(column.fraction, value.fraction))
    double = ValueType(pa.float64())
    return double if holds(double, column) and holds(double, value) else None
