"""What a user's column settings do to values. Most start from the source's text."""

import hashlib
import hmac
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Literal

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul import plugins
from tablehaul.errors import ConfigError, DataError
from tablehaul.frozen import frozen
from tablehaul.schema.types import BINARY, INSTANT, LOCAL_TIME, MAX_DIGITS, TEXT, ValueType, decimal
from tablehaul.schema.values import BadCell, first_failure
from tablehaul.spelling import strftime
from tablehaul.spelling.printing import as_json, as_text
from tablehaul.spelling.reading import UUID, Spelling, is_json, misread, read_values

Mask = Literal["hash", "redact", "null"]

REDACTED = "***"
HASHED = ValueType(pa.string(), length=64)

_NAMED_TYPES = {
    "text": TEXT,
    "binary": BINARY,
    "boolean": ValueType(pa.bool_()),
    "smallint": ValueType(pa.int16()),
    "integer": ValueType(pa.int32()),
    "bigint": ValueType(pa.int64()),
    "double": ValueType(pa.float64()),
    "date": ValueType(pa.date32()),
    "time": ValueType(pa.time64("us")),
    "timestamp": ValueType(LOCAL_TIME),
    "timestamptz": ValueType(INSTANT),
    "json": ValueType(pa.string(), "json"),
    "uuid": ValueType(pa.string(), "uuid"),
}
_DECIMAL = r"^[-+]?0*(?P<whole>\d*)\.?(?P<fraction>\d*)(?:[eE]\+?(?P<exponent>-?\d{1,3}))?$"
_ZERO_DATE = r"^0000-00-00( 00:00:00(\.0*)?(\+00:00)?)?$"


def named_type(name: str) -> ValueType:
    """Raises ValueError if it is not one of the names that every destination understands."""
    name = name.lower().replace(" ", "")
    if found := re.fullmatch(r"varchar\(([1-9][0-9]{0,6})\)", name):
        return ValueType(pa.string(), length=int(found[1]))
    found = re.fullmatch(r"(?:decimal|numeric)\(([0-9]+)(?:,([0-9]+))?\)", name)
    if found and int(found[2] or 0) <= int(found[1]) <= MAX_DIGITS:
        return decimal(int(found[1]), int(found[2] or 0))
    if name not in _NAMED_TYPES:
        known = ", ".join(
            [*_NAMED_TYPES, "varchar(n)", f"decimal(p,s) of up to {MAX_DIGITS} digits"]
        )
        raise ValueError(f"should be one of {known}; for any other, use `destination_type`")
    return _NAMED_TYPES[name]


def name_of(type: ValueType) -> str | None:
    if pa.types.is_decimal(type.arrow):
        return f"decimal({type.arrow.precision},{type.arrow.scale})"
    plain = ValueType(type.arrow, type.kind)
    return next((name for name, its in _NAMED_TYPES.items() if its == plain), None)


def can_be_parsed(type: ValueType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_timestamp)
    plain = (pa.string(), pa.binary(), pa.bool_(), pa.date32(), pa.time64("us"))
    return type.arrow in plain or any(test(type.arrow) for test in tests)


@frozen
class Shape:
    """The steps, in their order. With `constant`, the column is not read at all."""

    type: ValueType
    constant: bool = False
    value: str | None = None  # the constant
    is_load_time: bool = False
    is_row_hash: bool = False
    strip: str | None = None
    cut: int | None = None
    transform: str | None = None  # a plugin's name
    format: str | None = None
    timezone: str | None = None
    default_date: str | None = None
    if_zero_date: str | None = None
    write_zone: str | None = None
    write_format: str | None = None
    parses: bool = False  # the text has to become `type`
    if_null: str | None = None
    mask: Mask | None = None

    @property
    def is_derived(self) -> bool:
        """Its values say nothing of whether a row has changed."""
        return self.is_load_time or self.is_row_hash

    @property
    def needs_text(self) -> bool:
        """Otherwise it only fills NULLs, in whatever type the column has."""
        return self != Shape(self.type, if_null=self.if_null)

    @property
    def keeps_values_distinct(self) -> bool:
        lossy = (
            self.transform
            or self.strip
            or self.cut
            or self.if_null is not None
            or self.parses
            or self.constant
        )
        return not lossy and self.mask in (None, "hash")

    def describe(self, mask_key: bytes) -> object:
        """What has to stay the same for loaded values to stay right."""
        witness = hmac.digest(mask_key, b"tablehaul", "sha256") if self.mask == "hash" else None
        steps = replace(self, type=TEXT, value=None if self.is_load_time else self.value)
        return steps, str(self.type) if self.parses else None, witness


def edit_text(array: pa.Array, shape: Shape) -> pa.Array:
    """Text that is not valid UTF-8 stays as it is, to be found later."""
    if array.type == pa.string():
        if shape.strip:
            characters = "".join(f"\\x{{{ord(character):x}}}" for character in shape.strip)
            array = pc.replace_substring_regex(array, f"[{characters}]", "")
        if shape.cut:
            array = pc.utf8_slice_codeunits(array, 0, shape.cut)
        if shape.transform:
            array = _transformed(array, shape.transform, shows_errors=not shape.mask)
    return array


def _transformed(text: pa.Array, name: str, *, shows_errors: bool) -> pa.Array:
    transform = _transform_named(name)
    try:
        result = pa.array(transform(text)).cast(pa.string())
    except Exception as error:
        detail = f": {error}" * shows_errors
        raise DataError(f"the transform {name!r} raised {type(error).__name__}{detail}") from (
            error if shows_errors else None
        )
    if len(result) != len(text):
        raise DataError(f"the transform {name!r} gave {len(result):,} values for {len(text):,}")
    return result


@cache
def _transform_named(name: str) -> Callable[[pa.Array], pa.Array]:
    transform: Callable[[pa.Array], pa.Array] = plugins.load("transform", name)
    return transform


def masked(array: pa.Array, shape: Shape, key: bytes) -> pa.Array:
    """Cannot fail, so that no message ever has cause to show the value."""
    if shape.if_null is not None:
        array = array.cast(pa.binary()).fill_null(shape.if_null.encode())
    if shape.mask == "redact":
        return pc.if_else(array.is_valid(), REDACTED, pa.scalar(None, pa.string()))
    encoded = array.cast(pa.binary()).dictionary_encode()
    hashes = [hmac.digest(key, value, "sha256").hex() for value in encoded.dictionary.to_pylist()]
    return pa.array(hashes, pa.string()).take(encoded.indices)


def typed(array: pa.Array, shape: Shape, column: int) -> pa.Array | BadCell:
    """The column in the shape's type, or the first cell that would change by that."""
    try:
        if shape.parses:
            array = _parsed(array, shape)
    except pa.ArrowInvalid:
        row = first_failure(array, lambda part: _parsed(part, shape))
        return BadCell(row, column, f"the value is not exactly of the type {shape.type}", cure=None)
    if shape.if_null is None:
        return array
    return array.fill_null(literal(shape.if_null, ValueType(array.type)))


def _parsed(text: pa.Array, shape: Shape) -> pa.Array:
    if shape.write_zone or shape.write_format:
        plain = replace(shape, type=ValueType(INSTANT), write_zone=None, write_format=None)
        return rewritten(_parsed(text, plain), shape)
    if not (shape.format or shape.timezone):
        return parse(text, shape.type, shape.if_zero_date)
    text = _without_zero_dates(text.cast(pa.string()), shape.if_zero_date)
    values = read_values(
        text, shape.type, Spelling(shape.format, shape.timezone, shape.default_date)
    )
    _require(not misread(text, values, shape.type))
    return values


def _without_zero_dates(text: pa.Array, instead: str | None) -> pa.Array:
    is_zero = pc.match_substring_regex(text, _ZERO_DATE)
    return pc.if_else(is_zero, pa.scalar(instead, pa.string()), text)


def rewritten(instants: pa.Array, shape: Shape) -> pa.Array:
    if shape.write_format:
        return strftime.formatted(instants, shape.write_format, shape.write_zone or "UTC")
    return strftime.local_times(instants, shape.write_zone or "UTC")


def row_hashes(arrays: Sequence[pa.Array]) -> pa.Array:
    """Of a JSON array of the values' text, in which NULL differs from any other."""
    cells = (as_json(as_text(array)).fill_null("null") for array in arrays)
    rows = pc.binary_join_element_wise(*cells, ",").cast(pa.binary()).to_pylist()
    return pa.array([hashlib.sha256(b"[%s]" % row).hexdigest() for row in rows], pa.string())


def literal(text: str | None, type: ValueType) -> pa.Scalar:
    """A value that the user wrote."""
    try:
        return parse(pa.array([text], pa.string()), type)[0]
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise ConfigError(
            f"{text!r} is not a {type}; give the column a `type` that it is"
        ) from None


def parse(text: pa.Array, type: ValueType, if_zero_date: str | None = None) -> pa.Array:
    """Raises ArrowInvalid unless each value means exactly one of the type."""
    arrow = type.arrow
    if pa.types.is_binary(arrow):
        _require(type.length is None or pc.less_equal(pc.binary_length(text), type.length))
        return text.cast(arrow)
    text = (text.cast(pa.int8()) if pa.types.is_boolean(text.type) else text).cast(pa.string())
    if pa.types.is_temporal(arrow) or if_zero_date is not None:
        text = _without_zero_dates(text, if_zero_date)
    if type.is_text:
        _require(type.kind != "json" or all(map(is_json, text.drop_null().to_pylist())))
        _require(type.length is None or pc.less_equal(pc.utf8_length(text), type.length))
        _require(type.kind != "uuid" or pc.match_substring_regex(text, f"^{UUID}$"))
        return text
    if pa.types.is_time(arrow):
        _require((values := read_values(text, type, Spelling())).null_count == text.null_count)
        return values
    if not pa.types.is_floating(arrow):
        # Zeros that end a fraction say nothing.
        text = pc.replace_substring_regex(text, r"(\.\d*[1-9])0+($|[-+Z])|\.0*($|[-+Z])", r"\1\2\3")
    if pa.types.is_date32(arrow):
        text = pc.replace_substring_regex(text, "[ T]00:00:00$", "")
    elif pa.types.is_timestamp(arrow):
        _require(pc.invert(pc.match_substring_regex(text, rf"\.\d{{{type.fraction + 1}}}")))
        if arrow.tz:
            # A time with no zone is UTC.
            text = pc.replace_substring_regex(text, r"^(\d+-\d\d-\d\d)$", r"\1 00:00:00")
            text = pc.replace_substring_regex(text, r"^(.*[ T][\d:.]+)$", r"\1Z")
    elif pa.types.is_integer(arrow):
        _require(pc.match_substring_regex(text, r"^-?\d+$"))  # Arrow also reads hexadecimal
    elif pa.types.is_decimal(arrow):
        _require(_fits_decimal(text, arrow))
    values = text.cast(arrow)
    if pa.types.is_floating(arrow):
        _require(pc.equal(pc.is_inf(values), pc.match_substring(text, "inf", ignore_case=True)))
    return values


def _fits_decimal(text: pa.Array, arrow: pa.DataType) -> pa.Array:
    """Arrow's own check lets very long and very small numbers through as other numbers."""
    _require(pc.match_substring_regex(text, _DECIMAL))
    whole, fraction, exponent = pc.extract_regex(text, _DECIMAL).flatten()
    exponent = pc.if_else(pc.equal(exponent, ""), "0", exponent).cast(pa.int32())
    return pc.and_(
        pc.less_equal(pc.add(pc.binary_length(whole), exponent), arrow.precision - arrow.scale),
        pc.less_equal(pc.subtract(pc.binary_length(fraction), exponent), arrow.scale),
    )


def _require(condition: pa.Array | bool) -> None:
    if not (condition if isinstance(condition, bool) else pc.all(condition, min_count=0).as_py()):
        raise pa.ArrowInvalid("a value does not fit")
