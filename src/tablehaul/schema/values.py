"""Batches of rows, and finding the cells that a destination cannot hold."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import field

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.codecs.ranges import are_within, may_hold_zero_byte
from tablehaul.frozen import frozen

# A reader closes a batch at whichever of these comes first.
BATCH_ROWS = 32_768
BATCH_BYTES = 4 << 20
BATCH_CELLS = 200_000  # of Python's objects, which take several times the room of Arrow's values

LARGEST_EXACT_FLOAT = 2**53
YEARS_0_TO_9999 = (-719_528, 2_932_896)
YEARS_1_TO_9999 = (-719_162, 2_932_896)

_TICKS_PER_DAY = {"us": 86_400 * 10**6, "ns": 86_400 * 10**9}


@frozen
class BadCell:
    row: int
    column: int
    reason: str
    value: str | None = None  # as the source sent it, if the batch has NULL in its place
    # The `type` setting that would carry the value, if any.
    cure: str | None = "text"


@frozen
class BadRow:
    """One that could not even be taken apart."""

    place: str
    reason: str
    text: str | None


@frozen
class Batch:
    """Rows as a source delivers them.

    Text that is not valid UTF-8 comes as bytes. Dates and timestamps spell infinity as their
    largest integer, and minus infinity as its negation. `counts` tallies what the summary should
    mention, such as zero dates.
    """

    columns: list[pa.Array]
    bad_cells: list[BadCell] = field(default_factory=list)
    counts: Mapping[str, int] = field(default_factory=dict)
    place: Callable[[int], str] | None = None  # of a row, in its file
    bad_rows: list[BadRow] = field(default_factory=list)


@frozen
class Limits:
    """Which values of its own types a destination holds."""

    days: tuple[int, int] | None = None  # the first and last date, in days since 1970
    infinite_dates: bool = True
    end_of_day: bool = True  # the time 24:00:00
    nan: bool = True
    infinite_floats: bool = True
    negative_zero: bool = True
    nul_in_text: bool = True
    empty_text: bool = True
    text_bytes: int | None = None
    binary_bytes: int | None = None


def cast_exactly(array: pa.Array, target: pa.DataType, column: int) -> pa.Array | BadCell:
    """The array in another type, or the first cell that would change."""
    if pa.types.is_time64(array.type) and pa.types.is_duration(target):
        array = array.view(pa.duration(array.type.unit))
    if pa.types.is_boolean(array.type) and pa.types.is_decimal(target):
        array = array.cast(pa.int8())
    try:
        return array.cast(target)
    except pa.ArrowInvalid:
        row = first_failure(array, lambda part: part.cast(target))
        if target == pa.string():
            return BadCell(row, column, "the text is not valid UTF-8", cure="binary")
        return BadCell(row, column, f"the value would change if stored as {target}")


def first_failure(array: pa.Array, attempt: Callable[[pa.Array], object]) -> int:
    low, high = 0, len(array)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            attempt(array.slice(low, middle - low))
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low


def decode_text(columns: list[pa.Array], types: list[pa.DataType]) -> list[pa.Array]:
    """Byte columns as text, where `types` wants that. One that is not UTF-8 stays bytes."""
    decoded = []
    for array, wanted in zip(columns, types, strict=True):
        try:
            decoded.append(array.cast(wanted) if wanted == pa.string() != array.type else array)
        except pa.ArrowInvalid:
            decoded.append(array)
    return decoded


def beyond_limits(array: pa.Array, limits: Limits, column: int) -> BadCell | None:
    for mask, reason, cure in _violations(array, limits):
        row = pc.index(mask, True).as_py()
        if row >= 0:
            return BadCell(row, column, f"the destination cannot hold {reason}", cure=cure)
    return None


def beyond_size(array: pa.Array, limits: Limits, size: int | None, column: int) -> BadCell | None:
    """`size` is the column's own limit in bytes."""
    most = {pa.string(): size or limits.text_bytes, pa.binary(): limits.binary_bytes}.get(
        array.type
    )
    if (
        most is None
        or (row := pc.index(pc.greater(pc.binary_length(array), most), True).as_py()) < 0
    ):
        return None
    found = pc.binary_length(array)[row].as_py()
    return BadCell(row, column, f"it has {found:,} bytes, and the column holds {most:,}", cure=None)


def _violations(array: pa.Array, limits: Limits) -> Iterator[tuple[pa.Array, str, str | None]]:
    kind = array.type
    if pa.types.is_floating(kind):
        if not limits.nan:
            yield pc.is_nan(array), "NaN", "text"
        if not limits.infinite_floats:
            yield pc.is_inf(array), "an infinite number", "text"
        if not limits.negative_zero:
            bits = array.view(pa.int64() if kind == pa.float64() else pa.int32())
            yield pc.equal(bits, -(2 ** (kind.bit_width - 1))), "the sign of -0.0", "text"
    elif pa.types.is_date32(kind) or pa.types.is_timestamp(kind):
        yield from _date_violations(array, limits)
    elif pa.types.is_time64(kind) and not limits.end_of_day:
        ticks = array.view(pa.int64())
        yield pc.greater_equal(ticks, _TICKS_PER_DAY[kind.unit]), "the time 24:00:00", "text"
    elif kind in (pa.string(), pa.binary()):
        if kind == pa.string() and not limits.nul_in_text and may_hold_zero_byte(array):
            yield pc.match_substring(array, "\0"), "a NUL character in text", "binary"
        if not limits.empty_text:
            yield pc.equal(pc.binary_length(array), 0), "an empty value apart from NULL", None
    elif pa.types.is_struct(kind):
        for child in array.flatten():
            yield from _violations(child, limits)
    elif pa.types.is_map(kind):
        entries = pa.list_(pa.struct([kind.key_field, kind.item_field]))
        yield from _violations(array.cast(entries), limits)
    elif pa.types.is_list(kind):
        for mask, reason, _ in _violations(array.flatten(), limits):
            if pc.any(mask).as_py():
                lengths = pc.fill_null(pc.list_value_length(array), 0)
                ends = pc.cumulative_sum(lengths)
                yield pc.greater(ends, pc.index(mask, True)), reason, "text"


def _date_violations(array: pa.Array, limits: Limits) -> Iterator[tuple[pa.Array, str, str]]:
    is_date = pa.types.is_date32(array.type)
    ticks = array.view(pa.int32() if is_date else pa.int64())
    infinity = 2 ** (array.type.bit_width - 1) - 1
    per_day = 1 if is_date else _TICKS_PER_DAY[array.type.unit]
    first, last = -infinity + 1, infinity - 1
    if limits.days:
        first = max(first, limits.days[0] * per_day)
        last = min(last, (limits.days[1] + 1) * per_day - 1)
    if are_within(ticks, first, last):
        return
    infinite = pc.equal(pc.abs(ticks), infinity)
    if not limits.infinite_dates:
        yield infinite, "an infinite date", "text"
    outside = pc.or_(pc.less(ticks, first), pc.greater(ticks, last))
    yield pc.and_not(outside, infinite), "a date so far from today", "text"


def pieces_of(batch: pa.RecordBatch, rows: int) -> Iterator[pa.RecordBatch]:
    """Copies, since a slice is pickled with all its parent, and keeps its large offsets."""
    if batch.num_rows <= rows and batch.get_total_buffer_size() <= 2 * batch.nbytes:
        yield batch
        return
    for start in range(0, max(batch.num_rows, 1), rows):
        yield pa.concat_batches([batch.slice(start, rows)])


def lie_within(numbers: pa.Array, limit: int) -> bool:
    ends = pc.min_max(numbers).as_py().values()
    return all(-limit <= (end or 0) <= limit for end in ends)
