"""Dates and times, in their usual spellings or by a strptime format."""

import re
from datetime import datetime
from functools import cache, reduce
from zoneinfo import ZoneInfo

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.schema.types import INSTANT, LOCAL_TIME, ValueType
from tablehaul.spelling import numbers
from tablehaul.spelling.arrays import joined, matching, only, some

# Each of these takes every usual spelling, and says what 03/04/2025 means.
DAY_FIRST, MONTH_FIRST = "day_first", "month_first"
ZONE = r"(Z|[-+]\d\d(:?\d\d)?)$"

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NAMES = pa.array([*_MONTHS.split(), *(m[:3] for m in _MONTHS.split()), *[""] * 8, "sept"])
_FIRST_DAY = (datetime.min - datetime(1970, 1, 1)).days
_EPOCH_DIGITS = {"%s": 6, "%Q": 3}
_PARTS = {
    "Y": r"(?P<year>\d{4})",
    "y": r"(?P<short_year>\d\d)",
    "m": r"(?P<month>\d\d?)",
    "b": r"(?P<month_name>[A-Za-z]{3,9})\.?",
    "d": r" ?(?P<day>\d\d?)",
    "H": r" ?(?P<hour>\d\d?)",
    "M": r"(?P<minute>\d\d)",
    "S": r"(?P<second>\d\d)",
    "f": r"(?P<fraction>\d{1,9})",
    "p": r"(?P<half>[AaPp])\.?[Mm]\.?",
    "z": r"(?P<zone>Z|UTC|GMT|[-+](?:[01]\d|2[0-3])(?::?[0-5]\d)?)",
    "Z": r"(?P<zone>Z|UTC|GMT|[ECMP][SD]T|[CE]ES?T|[JK]ST|[-+](?:[01]\d|2[0-3])(?::?[0-5]\d)?)",
    "a": r"(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*",
    "%": "%",
}
_SYNONYMS = {
    "B": "b",
    "h": "b",
    "e": "d",
    "I": "H",
    "k": "H",
    "l": "H",
    "P": "p",
    "A": "a",
    "N": "f",
    "L": "f",
}
_SHORTHANDS = {
    "%F": "%Y-%m-%d",
    "%T": "%H:%M:%S",
    "%R": "%H:%M",
    "%D": "%m/%d/%y",
    "%x": "%m/%d/%y",
    "%X": "%H:%M:%S",
    "%r": "%I:%M:%S %p",
    "%v": "%e-%b-%Y",
    "%c": "%a %b %e %H:%M:%S %Y",
    "%+": "%a %b %e %H:%M:%S %Z %Y",
    "%C%y": "%Y",
    "%n": " ",
    "%t": " ",
}
# Taken only for a column that is known to hold times.
_RARE = ("%c", "%d %b %y %H:%M %z")
# Those that stand for one offset, as mail and most languages take them.
_ZONE_NAMES = {
    "UTC": "Z", "GMT": "Z", "EST": "-05", "EDT": "-04", "CST": "-06", "CDT": "-05", "MST": "-07",
    "MDT": "-06", "PST": "-08", "PDT": "-07", "CET": "+01", "CEST": "+02", "EET": "+02",
    "EEST": "+03", "JST": "+09", "KST": "+09",
}  # fmt: skip

_CLOCK = r"{H}:{M}(?::{S}(?:[.,]{f})?)?(?:[ \x{{202f}}]?{p})?"
_THEN_CLOCK = rf"(?:(?:T|,? +| at ){_CLOCK}(?: ?{{z}})?)?"
_UNAMBIGUOUS = (
    r"{Y}[-/.]{m}[-/.]{d}",
    r"(?:{a},? )?{d}(?:st|nd|rd|th|\.)?[- /]{b}[-, /]+{Y}",
    r"(?:{a},? )?{b}[- ]{d}(?:st|nd|rd|th)?[-, ]+{Y}",
    r"{d}\. ?{m}\. ?{Y}",
)
_USUAL = {
    DAY_FIRST: (*_UNAMBIGUOUS, "{d}[-/]{m}[-/]{Y}"),
    MONTH_FIRST: (*_UNAMBIGUOUS, "{m}[-/]{d}[-/]{Y}"),
}


@cache
def patterns_of(format: str) -> tuple[str, ...]:
    """Raises ValueError for a format that cannot be read."""
    if format in _USUAL:
        return tuple((date + _THEN_CLOCK).format(**_PARTS) for date in _USUAL[format])
    for short, long in _SHORTHANDS.items():
        format = format.replace(short, long)

    def translate(found: re.Match[str]) -> str:
        if found[1] is None:
            return "".join(r"\s+" if c == " " else f"\\x{{{ord(c):x}}}" for c in found[0])
        if (letter := _SYNONYMS.get(found[1], found[1])) not in _PARTS:
            raise ValueError(f"{found[0]} is not known")
        return _PARTS[letter]

    pattern = (
        re.sub(r"%[-:_0^]?\d?(.?)|[^%]+", translate, format) if format not in _EPOCH_DIGITS else ""
    )
    names = re.findall(r"\(\?P<(\w+)>", pattern)
    if len(set(names)) < len(names):
        raise ValueError("names one part twice")
    if (
        "year" not in pattern
        and ("month" in pattern or "day" in names or "hour" not in names)
        and pattern
    ):
        raise ValueError("needs a year")
    return (pattern,)


def type_of(format: str) -> ValueType | None:
    """None if only the values can tell."""
    [pattern, *others] = patterns_of(format)
    if others:
        return None
    if "<zone>" in pattern or format in _EPOCH_DIGITS:
        return ValueType(INSTANT)
    if "year" not in pattern:
        return ValueType(pa.time64("us"))
    return ValueType(LOCAL_TIME if "<hour>" in pattern else pa.date32())


def to_plain(text: pa.Array, format: str) -> pa.Array:
    """As in 2025-01-31, with 08:00:00.5 and a zone if they were written; else NULL."""
    if format in _EPOCH_DIGITS:
        ticks = numbers.read(text, pa.decimal128(17, _EPOCH_DIGITS[format]), numbers.POINT)
        micros = ticks.view(pa.decimal128(17, 0)).cast(pa.int64())
        return joined(micros.cast(LOCAL_TIME).cast(pa.string()), "Z")
    plain = pa.nulls(len(text), pa.string())
    for pattern in patterns_of(format):
        if plain.null_count > text.null_count:
            plain = pc.coalesce(plain, _assembled(text, pattern))
    return plain


def clock_to_plain(text: pa.Array) -> pa.Array:
    """A time of day, on the first day of 1970."""
    return _assembled(text, _CLOCK.format(**_PARTS))


def _assembled(text: pa.Array, pattern: str) -> pa.Array:
    found = pc.extract_regex(text, f"^{pattern}$")
    if found.null_count == len(found):
        return pa.nulls(len(text), pa.string())
    empty = pa.repeat("", len(text))
    parts = dict(zip(found.type.names, found.flatten(), strict=True))

    def number(name: str, default: int) -> pa.Array:
        digits = parts.get(name, empty)
        return only(digits, pc.not_equal(digits, "")).cast(pa.int64()).fill_null(default)

    year, month, day = number("year", 1970), number("month", 1), number("day", 1)
    if "short_year" in parts:
        year = number("short_year", 0)
        year = pc.add(year, pc.if_else(pc.less(year, 69), 2000, 1900))
    if "month_name" in parts:
        place = pc.index_in(pc.ascii_lower(parts["month_name"]), _MONTH_NAMES)
        month = pc.add(_remainder(place, 12), 1)
    hour, minute, second = number("hour", 0), number("minute", 0), number("second", 0)
    half = pc.ascii_lower(parts.get("half", empty))
    has_half = pc.not_equal(half, "")
    conditions = [
        found.is_valid(),
        pc.greater(year, 0),
        pc.greater(day, 0),
        pc.less_equal(day, _days_in(year, month)),
        pc.less(hour, pc.if_else(has_half, 13, 24)),
        pc.less(minute, 60),
        pc.less(second, 60),
    ]
    afternoon = pc.if_else(pc.equal(half, "p"), 12, 0)
    hour = pc.if_else(has_half, pc.add(_remainder(hour, 12), afternoon), hour)

    fraction = pc.ascii_rtrim(joined(".", parts.get("fraction", empty)), ".0")
    zone = parts.get("zone", empty)
    named = pc.index_in(zone, pa.array(list(_ZONE_NAMES)))
    zone = pc.coalesce(pa.array(list(_ZONE_NAMES.values())).take(named), zone)
    clock = joined(" ", _padded(hour), ":", _padded(minute), ":", _padded(second), fraction, zone)
    clock = pc.if_else(pc.equal(parts.get("hour", empty), ""), "", clock)
    plain = joined(_padded(year, 4), "-", _padded(month), "-", _padded(day), clock)
    return only(plain, reduce(pc.and_, conditions))


def _remainder(values: pa.Array, divisor: int) -> pa.Array:
    return pc.subtract(values, pc.multiply(pc.divide(values, divisor), divisor))


def _padded(values: pa.Array, width: int = 2) -> pa.Array:
    return pc.ascii_lpad(values.cast(pa.string()), width, "0")


def _days_in(year: pa.Array, month: pa.Array) -> pa.Array:
    """Arrow's own `strptime` would take 30 February for a day in March."""
    days = pa.array([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, *[0] * 87]).take(month)
    by_4, by_100, by_400 = (pc.equal(_remainder(year, n), 0) for n in (4, 100, 400))
    is_leap_month = pc.and_(pc.equal(month, 2), pc.or_(pc.and_not(by_4, by_100), by_400))
    return pc.add(days, is_leap_month.cast(pa.int64()))


def read(
    text: pa.Array,
    type: ValueType,
    format: str,
    zone: str | None,
    day: str | None = None,
    *,
    is_presumed: bool = False,
) -> pa.Array:
    arrow = type.arrow
    is_clock = pa.types.is_time(arrow)
    plain = clock_to_plain(text) if is_clock and format in _USUAL else to_plain(text, format)
    if is_presumed and format in _USUAL:
        plain = _of_its_form(plain, arrow, zone)
    elif format in _USUAL and not is_clock and plain.null_count > text.null_count:
        plain = pc.coalesce(plain, *(to_plain(text, rare) for rare in _RARE))
    if day and "year" not in "".join(patterns_of(format)):
        plain = pc.replace_substring_regex(plain, "^1970-01-01", day)
    digits = min(type.fraction, 9 if getattr(arrow, "unit", "") == "ns" else 6)
    plain = pc.replace_substring_regex(plain, r"\.0+Z$", "Z")
    plain = only(plain, pc.invert(pc.match_substring_regex(plain, rf"\.\d{{{digits}}}0*[1-9]")))
    if pa.types.is_date32(arrow):
        return matching(pc.replace_substring_regex(plain, " 00:00:00Z?$", ""), ".{10}").cast(arrow)
    if arrow.unit == "ns":
        plain = only(plain, pc.and_(pc.greater(plain, "1678"), pc.less(plain, "2262")))
    is_zoned = pc.match_substring_regex(plain, f" .*{ZONE}")
    if is_clock or not arrow.tz:
        # Where no zone is kept, only UTC loses nothing.
        plain = pc.replace_substring_regex(plain, r"( .*)(Z|[-+]00(:?00)?)$", r"\1")
        plain = only(plain, pc.invert(pc.match_substring_regex(plain, f" .*{ZONE}")))
        return plain.cast(pa.timestamp(arrow.unit)).cast(arrow)
    local = only(plain, pc.invert(is_zoned)).cast(pa.timestamp(arrow.unit))
    if zone:
        early, late = (
            pc.assume_timezone(local, zone, ambiguous=end, nonexistent=end)
            for end in ("earliest", "latest")
        )
        # Arrow knows no change of the clocks after 2037.
        is_late = (
            pc.greater(plain, "2037").fill_null(False)
            if zone[0] not in "+-"
            else pa.repeat(False, len(plain))
        )
        far = [
            value and _in_zone(value, zone)
            for value in local.filter(is_late).cast(LOCAL_TIME, safe=False).to_pylist()
        ]
        local = pc.replace_with_mask(
            only(early, pc.equal(early, late)).cast(arrow), is_late, pa.array(far, arrow)
        )
    return pc.coalesce(only(plain, is_zoned).cast(arrow), local.cast(arrow))


def _of_its_form(plain: pa.Array, arrow: pa.DataType, zone: str | None) -> pa.Array:
    if pa.types.is_date32(arrow):
        return only(plain, pc.equal(pc.binary_length(plain), len("2025-01-31")))
    if pa.types.is_time(arrow) or zone:
        return plain
    is_zoned = pc.match_substring_regex(plain, f" .*{ZONE}")
    return only(plain, is_zoned if arrow.tz else pc.invert(is_zoned))


def _in_zone(moment: datetime, zone: str) -> datetime | None:
    early, late = (moment.replace(tzinfo=ZoneInfo(zone), fold=fold) for fold in (0, 1))
    return early if early.utcoffset() == late.utcoffset() else None


def read_if_plain(text: pa.Array, type: ValueType) -> pa.Array | None:
    """The quick way, for ISO 8601."""
    if pa.types.is_time(type.arrow) or type.fraction < 6:
        return None
    try:
        # Arrow takes long to find that many values fail.
        text.slice(0, 8).cast(type.arrow)
        values = text.cast(type.arrow)
    except pa.ArrowInvalid:
        return None
    # Arrow also takes the year 0, which stands for no date.
    first = pc.min(values).cast(pa.date32(), safe=False)
    is_odd = (first.is_valid and first.value < _FIRST_DAY) or _lacks_minutes(text, type.arrow)
    return None if is_odd else values


def _lacks_minutes(text: pa.Array, arrow: pa.DataType) -> bool:
    """Arrow takes an hour alone. The lengths spare most columns the search."""
    if not pa.types.is_timestamp(arrow):
        return False
    longest = len("2025-01-31T14+01:00" if arrow.tz else "2025-01-31T14")
    is_short = (pc.min(pc.binary_length(text)).as_py() or 0) <= longest
    return is_short and some(pc.match_substring_regex(text, r"^.{11}\d\d($|[^:])"))
