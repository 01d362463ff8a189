"""Fitting a source's columns to a destination, and to the table already there."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Literal

import pyarrow as pa

from tablehaul.errors import DataError
from tablehaul.frozen import frozen
from tablehaul.schema.names import NameRules
from tablehaul.schema.shapes import Shape
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import (
    INSTANT,
    INTERVAL,
    LOCAL_TIME,
    TEXT,
    ValueType,
    decimal,
    differ_in_unit,
    digits_of,
    holds,
    is_plain_text,
    same_native,
    widened,
    with_headroom,
)
from tablehaul.schema.values import LARGEST_EXACT_FLOAT, Limits

# They came from text, and can go back to it.
_WRITTEN_TYPES = (pa.bool_(), LOCAL_TIME, INSTANT, pa.time64("us"))


class TypeMap(ABC):
    """A destination's types and names."""

    engine: ClassVar[str]
    limits: ClassVar[Limits] = Limits()
    has_lists: ClassVar[bool] = False
    has_dynamic_columns: ClassVar[bool] = False  # which take values of any type
    column_names: ClassVar[NameRules] = NameRules()

    @abstractmethod
    def fit(self, value: ValueType) -> ValueType:
        """The narrowest type here that holds every such value; text if there is no equal.

        In SQL, its `native` name is what a column is declared as.
        """

    def fit_all(self, values: Sequence[ValueType]) -> list[ValueType]:
        """The same for a whole row, for engines that limit a row's size."""
        return [self.fit(value) for value in values]

    def can_convert(self, old: ValueType, new: ValueType) -> bool:
        """Whether a column with rows in it can be given the wider type."""
        return True

    def as_kept(self, array: pa.Array, type: ValueType) -> pa.Array:
        """For comparing: with one value for any two that cannot be told apart once written."""
        return array

    def needs_measuring(self, value: ValueType) -> bool:
        """Whether a look at the data could find a better type here than text."""
        if value.kind == "dynamic":
            return True
        undecided = value.kind == "number" or (value.kind == "array" and self.has_lists)
        return undecided and value.is_text and self.fit(value).kind != value.kind


@frozen
class Wanted:
    """A source column, with what the user's settings make of it."""

    source: Column
    name: str
    type: ValueType
    shape: Shape | None = None
    declared: ValueType | None = None  # the destination's type, if the user names it


@frozen
class ColumnPlan:
    source: Column
    read: ValueType  # what the source is asked to deliver
    target: Column
    # `widen` keeps the column's values; `retype` is for a column whose rows are all replaced.
    change: Literal["keep", "add", "widen", "retype"]
    shape: Shape | None = None

    @property
    def is_read(self) -> bool:
        return not (self.shape and self.shape.constant)

    @property
    def may_be_null(self) -> bool:
        return self.source.nullable or self.source.has_zero_dates or self.shape is not None

    @property
    def as_text(self) -> bool:
        """Whether the source has to deliver its own text form of the values."""
        return self.read != self.source.type

    @property
    def staged(self) -> pa.DataType:
        """The Arrow type in which the destination gets the values."""
        # Arrow cannot cast a duration to an interval, but the engines that have intervals can.
        if self.shape and self.shape.needs_text:
            return self.target.type.arrow
        as_read = same_native(self.target.type, self.read) and not self.read.measured
        is_finer = self.target.type.is_fine and differ_in_unit(
            self.target.type.arrow, self.read.arrow
        )
        if as_read or is_finer or self.target.type.arrow == INTERVAL:
            return self.read.arrow
        return self.target.type.arrow


def fit_columns(
    wanted: Sequence[Wanted],
    types: TypeMap,
    existing: Table | None,
    *,
    ours: bool,
    emptied: bool,
    cleared: Collection[str] = (),
    adopted: bool = False,
    refilled: bool = False,
    unused: bool = False,
    is_within: Callable[[Column, int], bool | None] = lambda *_: None,
) -> list[ColumnPlan]:
    """`ours`: tablehaul made the table. `emptied`: its rows are gone when its columns change.

    `cleared`: columns whose values are gone by then. `adopted`: another tool made it.
    `refilled`: its rows are replaced, if only after its columns have changed.
    `unused`: it has no rows, as after a file with only a header.
    """
    rules = types.column_names
    present: Mapping[str, Column] = {
        rules.fold(column.name): column for column in (existing.columns if existing else ())
    }
    names = rules.distinct([w.name for w in wanted], {c.name for c in present.values()})
    fitted = types.fit_all([with_headroom(column.type) for column in wanted])
    plans = []
    for column, natural in zip(wanted, fitted, strict=True):
        own = column.declared or natural
        old = present.get(rules.fold(names[column.name]))
        change: Literal["keep", "add", "widen", "retype"]
        if old is None:
            change, target = "add", Column(names[column.name], own)
        elif old.generated:
            continue
        elif old.name in cleared and not _suits(old.type, column.type, own, ours):
            change, target = "retype", replace(old, type=own, nullable=True)
        elif (
            unused
            and column.source.is_written
            and is_plain_text(old.type)
            and not is_plain_text(own)
        ):
            change, target = "retype", replace(old, type=own)
        elif column.declared and not same_native(old.type, own):
            change, target = _redeclare(old, own, emptied), replace(old, type=own)
        elif types.has_dynamic_columns and _keeps_as_found(old.type, column.type):
            change, target = "keep", replace(old, type=replace(column.type, measured=False))
        elif _suits(old.type, column.type, own, ours) and not (
            # Text holds anything, but a table that is refilled can do better.
            ours and emptied and old.type.is_text and not own.is_text and not column.type.measured
        ):
            change, target = "keep", old
        elif ours and emptied:
            grows = holds(own, old.type) and own.is_text == old.type.is_text and own.kind is None
            change, target = "widen" if grows else "retype", replace(old, type=own)
        elif adopted and _has_rounded(old.type, own) and types.can_convert(old.type, own):
            change, target = "widen", replace(old, type=own)
        else:
            may_be_floats = ours and _gains_fractions(old.type, column.type, types)
            wider = (
                own
                if may_be_floats and is_within(old, LARGEST_EXACT_FLOAT)
                else _widen(old, column, types, ours, refilled, is_within)
            )
            change, target = "widen", replace(old, type=wider)
        read = _read_type(column, target.type)
        plans.append(ColumnPlan(column.source, read, target, change, column.shape))
    return plans


def _keeps_as_found(column: ValueType, value: ValueType) -> bool:
    """Being declared as the source's is, it makes the same of every number and text."""
    has_bytes = pa.binary() in (column.arrow, value.arrow)
    return value.measured and same_native(column, value) and not (has_bytes or holds(column, value))


def _gains_fractions(column: ValueType, value: ValueType, types: TypeMap) -> bool:
    is_so = pa.types.is_integer(column.arrow) and value.arrow == pa.float64() and value.measured
    return is_so and types.can_convert(column, types.fit(value))


def _has_rounded(column: ValueType, own: ValueType) -> bool:
    is_decimal = pa.types.is_decimal(own.arrow) or own.kind == "number"
    return bool(pa.types.is_floating(column.arrow) and is_decimal)


def _redeclare(old: Column, declared: ValueType, emptied: bool) -> Literal["widen", "retype"]:
    if emptied:
        return "retype"
    if holds(declared, old.type) and declared.is_text == old.type.is_text:
        return "widen"
    raise DataError(
        f"column {old.name!r} is {old.type} in the destination, and making it {declared} could "
        "change its values. Run with --rebuild, which keeps only what the source still has."
    )


def _suits(column: ValueType, value: ValueType, own: ValueType, ours: bool) -> bool:
    if not ours and column.kind == value.kind == "json" and column.arrow == value.arrow:
        return True  # its owner chose a type that keeps a document's meaning, if not its spacing
    if same_native(column, value) and value.kind == "dynamic":
        return True
    if same_native(column, own) or (same_native(column, value) and not value.measured):
        return True
    return holds(column, value) or (not own.is_text and holds(column, own))


def _widen(
    old: Column,
    column: Wanted,
    types: TypeMap,
    ours: bool,
    refilled: bool,
    is_within: Callable[[Column, int], bool | None],
) -> ValueType:
    value, is_written = column.type, column.source.is_written
    is_special = old.type.kind == "opaque" or old.type.lossy
    wider = widened(old.type, value) if ours or not is_special else None
    room, left = digits_of(old.type), wider and digits_of(wider)
    if room and left and left[0] < room[0] and is_within(old, 10 ** left[0] - 1) is False:
        wider = decimal(room[0] + left[1], left[1])
    was = old.type.arrow
    prints_plainly = digits_of(old.type) is not None or was in (
        pa.date32(),
        *_WRITTEN_TYPES * is_written,
    )
    prints_plainly |= is_written and old.type.kind == "number"
    prints_plainly |= refilled and was == pa.float64()
    if wider is None and ours and value.measured and prints_plainly:
        wider = value if is_written and (was, value.arrow) == (pa.date32(), LOCAL_TIME) else TEXT
    fitted = None if wider is None else types.fit(wider)
    if (
        fitted is None
        or not holds(fitted, value)
        or not (holds(fitted, old.type) or value.measured)
        or not types.can_convert(old.type, fitted)
    ):
        needed = f"values, which now need {types.fit(value)}" if value.measured else value
        raise DataError(
            f"column {old.name!r} is {old.type} in the destination, which cannot hold the source's "
            f"{needed}. Change that column's type yourself, `exclude` it, or run with --rebuild "
            "to make the table anew from what the source still has."
        )
    return fitted


def _read_type(column: Wanted, target: ValueType) -> ValueType:
    natural = column.source.type
    if pa.types.is_binary(natural.arrow):
        return natural
    if (
        pa.types.is_boolean(natural.arrow)
        and digits_of(column.type)
        and not column.source.is_written
    ):
        return natural
    if column.shape and column.shape.needs_text:
        return natural if natural.is_text else TEXT
    if column.type != natural:
        return column.type
    return TEXT if target.is_text and not natural.is_text else natural
