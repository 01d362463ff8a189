"""Numbers, with a decimal point or a decimal comma."""

from decimal import Decimal

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.codecs.plain_numbers import read_numbers
from tablehaul.codecs.text_scanner import measure_numbers
from tablehaul.spelling.arrays import matching, only, redone

POINT, COMMA = "1,234.5", "1.234,5"
# These also take zeros in front, which otherwise mark a code such as 00420.
_PADDED = {"0.0": POINT, "0,0": COMMA}
FORMATS = (POINT, COMMA, *_PADDED)

_SPECIAL = r"(?i)[-+]?(nan|inf|infinity)"
_OTHER_MARKS = " \xa0\u202f\u2009'’"
_MOST_EXPONENT = 400
_SAFE_DIGITS = {8: 2, 16: 4, 32: 9, 64: 18}


def _pattern(point: str, group: str, *, padded: bool) -> str:
    grouped = "|".join(rf"[1-9]\d{{0,2}}([{mark}]\d{{3}})+" for mark in group + _OTHER_MARKS)
    indian = rf"[1-9]\d?([{group}]\d\d)+[{group}]\d{{3}}"
    bare = r"\d+" if padded else r"0|[1-9]\d*"
    fraction = rf"[{point}]\d+"
    return rf"[-+−]?(({bare}|{grouped}|{indian})({fraction})?|{fraction})([eE][-+]?\d{{1,3}})?"


def stated(decimal_mark: str | None) -> str | None:
    return {".": POINT, ",": COMMA, None: None}[decimal_mark]


def has_a_comma(format: str | None) -> bool:
    return _PADDED.get(format or "", format) == COMMA


def to_plain(text: pa.Array, format: str) -> pa.Array:
    """As in -1234.5; NULL for what is no number in that format."""
    point, group = ",." if has_a_comma(format) else ".,"
    # How accountants write what is negative.
    text = pc.replace_substring_regex(text, r"^\((.*)\)$|^(.*\d)-$", r"-\1\2")
    text = matching(text, _pattern(point, group, padded=format in _PADDED))
    text = pc.replace_substring_regex(text, f"[{group}{_OTHER_MARKS}+]", "")
    text = pc.replace_substring(pc.replace_substring(text, point, "."), "−", "-")
    is_odd = pc.match_substring_regex(text, r"[eE]|^-?(\.|0\d)")
    return redone(text, is_odd, _written_out)


def without_last_zeros(plain: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(plain, r"(\.\d*[1-9])0+$|\.0+$", r"\1")


def _written_out(text: str) -> str | None:
    number = Decimal(text)
    return f"{number:f}" if abs(number.adjusted()) < _MOST_EXPONENT else None


def read(text: pa.Array, arrow: pa.DataType, format: str) -> pa.Array:
    plain = to_plain(text, format)
    if pa.types.is_floating(arrow):
        values = plain.cast(arrow)
        is_lost = pc.and_(pc.equal(values, 0), pc.match_substring_regex(plain, "[1-9]"))
        values = only(values, pc.and_not(pc.is_finite(values), is_lost))
        return pc.coalesce(values, matching(text, _SPECIAL).cast(arrow))
    plain = without_last_zeros(plain)
    exact = arrow if pa.types.is_decimal(arrow) else pa.decimal128(20, 0)
    whole, scale = exact.precision - exact.scale, exact.scale
    values = matching(plain, rf"-?(0|\d{{0,{whole}}})(\.\d{{0,{scale}}})?").cast(exact)
    if pa.types.is_integer(arrow):
        bits = arrow.bit_width - pa.types.is_signed_integer(arrow)
        lowest = -(2**bits) * pa.types.is_signed_integer(arrow)
        ends = pc.greater_equal(values, Decimal(lowest)), pc.less(values, Decimal(2**bits))
        values = only(values, pc.and_(*ends))
    return values.cast(arrow)


def read_if_plain(text: pa.Array, arrow: pa.DataType) -> pa.Array | None:
    """The quick way. Arrow's cast is exact for what has been measured first."""
    is_usual = arrow == pa.int64() or pa.types.is_decimal128(arrow)
    if is_usual and (values := read_numbers(text, arrow)) is not None:
        return values
    found = measure_numbers(text)
    if found is None or not has_room(arrow, *found):
        return None
    return text.cast(arrow)


def is_exact(arrow: pa.DataType) -> bool:
    return bool(pa.types.is_integer(arrow) or pa.types.is_decimal(arrow))


def has_room(arrow: pa.DataType, whole: int, scale: int) -> bool:
    if pa.types.is_decimal(arrow):
        return bool(whole <= arrow.precision - arrow.scale and scale <= arrow.scale)
    is_signed = pa.types.is_signed_integer(arrow)
    return is_signed and not scale and whole <= _SAFE_DIGITS[arrow.bit_width]
