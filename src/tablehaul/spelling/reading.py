"""Reading text as values of a type. A value that is not exactly one of that type becomes NULL."""

import json

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.frozen import frozen
from tablehaul.schema.types import ValueType
from tablehaul.spelling import moments, numbers
from tablehaul.spelling.arrays import matching, only, redone, some, trimmed

BOOLEAN_WORDS = (
    ("true", "false"), ("yes", "no"), ("t", "f"), ("y", "n"), ("on", "off"),
    ("wahr", "falsch"), ("vrai", "faux"), ("verdadero", "falso"), ("1", "0"),
)  # fmt: skip
UUID = "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"


@frozen
class Spelling:
    """With no format, numbers are as in -1234.5, and dates do not depend on an order."""

    format: str | None = None
    zone: str | None = None  # of times that name none; else UTC
    day: str | None = None  # of times that name none; else 1970-01-01
    # The type is a sample's, so a time with more or less to it than the type has does not fit.
    is_presumed: bool = False


def is_number(arrow: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_decimal, pa.types.is_floating)
    return any(test(arrow) for test in tests)


def is_moment(arrow: pa.DataType) -> bool:
    return any(
        test(arrow) for test in (pa.types.is_date32, pa.types.is_timestamp, pa.types.is_time64)
    )


def can_be_read(arrow: pa.DataType) -> bool:
    return is_number(arrow) or is_moment(arrow) or arrow in (pa.string(), pa.binary(), pa.bool_())


def family_of(format: str) -> str:
    """Raises ValueError if it is no format."""
    if format in numbers.FORMATS:
        return "number"
    if "%" in format or format in (moments.DAY_FIRST, moments.MONTH_FIRST):
        moments.patterns_of(format)
        return "moment"
    if format.count("/") == 1 and all(format.split("/")):
        return "boolean"
    raise ValueError(
        "should be like %d/%m/%Y, day_first or month_first for a date, "
        f'"{numbers.POINT}" or "{numbers.COMMA}" for a number, or yes/no for a boolean'
    )


def suits(format: str, arrow: pa.DataType) -> bool:
    tests = {"number": is_number, "moment": is_moment, "boolean": pa.types.is_boolean}
    return bool(tests[family_of(format)](arrow))


def read_values(text: pa.Array, type: ValueType, spelling: Spelling) -> pa.Array:
    arrow, format = type.arrow, spelling.format
    if type.kind == "number":
        return numbers.to_plain(trimmed(text), format or numbers.POINT)
    if type.is_text or pa.types.is_binary(arrow):
        return _strings(text, type)
    quick = None
    if is_number(arrow) and format in (None, numbers.POINT):
        quick = numbers.read_if_plain(text, arrow)
    elif is_moment(arrow) and "%" not in (format or "") and not spelling.zone:
        quick = moments.read_if_plain(text, type)
    if quick is not None:
        return quick
    text = trimmed(text)
    if pa.types.is_boolean(arrow):
        return _booleans(text, format)
    if is_number(arrow):
        values = numbers.read(
            text if format else matching(text, "[^,]*"), arrow, format or numbers.POINT
        )
        # MySQL's boolean is such an integer.
        return (
            pc.coalesce(values, _booleans(text, None).cast(arrow)) if arrow == pa.int8() else values
        )
    if format is None:
        needs_order = pc.match_substring_regex(text, r"^\d\d?[-/]\d\d?[-/]")
        if some(needs_order):
            one, other = (
                moments.to_plain(text, f) for f in (moments.DAY_FIRST, moments.MONTH_FIRST)
            )
            text = only(text, pc.or_kleene(pc.invert(needs_order), pc.equal(one, other)))
    return moments.read(
        text,
        type,
        format or moments.DAY_FIRST,
        spelling.zone,
        spelling.day,
        is_presumed=spelling.is_presumed,
    )


def misread(text: pa.Array, values: pa.Array, type: ValueType) -> list[int]:
    """The rows whose text was not read. A blank stands for NULL in any type but plain text."""
    if values.null_count == text.null_count:
        return []
    written = text if type.length is not None else trimmed(text)
    rows: list[int] = pc.indices_nonzero(pc.and_(values.is_null(), written.is_valid())).to_pylist()
    return rows


def _booleans(text: pa.Array, format: str | None) -> pa.Array:
    pairs = [format.lower().split("/")] if format else BOOLEAN_WORDS
    place = pc.index_in(pc.utf8_lower(text), pa.array([word for pair in pairs for word in pair]))
    return pc.equal(pc.bit_wise_and(place, 1), 0)


def _strings(text: pa.Array, type: ValueType) -> pa.Array:
    if type.kind == "json":
        text = only(
            text, pa.array([v and is_json(v) for v in trimmed(text).to_pylist()], pa.bool_())
        )
    elif type.kind == "uuid":
        text = matching(text, UUID)
    elif not type.is_text:
        is_hex = pc.match_substring_regex(text, r"^\\x([0-9a-fA-F]{2})*$")
        text = redone(
            text.cast(pa.binary()), is_hex, lambda value: bytes.fromhex(value[2:].decode())
        )
    if type.length is None:
        return text
    sizes = pc.utf8_length(text) if type.is_text else pc.binary_length(text)
    return only(text, pc.less_equal(sizes, type.length))


def is_json(text: str) -> bool:
    try:
        # `int` refuses NaN and Infinity, which Python would accept.
        json.loads(text, parse_constant=int, parse_int=str)
    except (ValueError, RecursionError):
        return False
    return True
