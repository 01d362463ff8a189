"""The ways in which programs write one number as a key: 001, 1, 1.0, '001 or ="001".

A form is a sample of such a way: `000` is padded to three digits, `111` has three and no padding,
`1.00` has a fraction of two digits that ends in a zero, and `1,5` any that does not.
A style, such as `date Y-n-n`, is a matter and one way of writing it.
"""

import re
from collections.abc import Collection

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.spelling.arrays import joined, some

# A spreadsheet keeps fifteen digits, and writes zeros for the rest.
CUT, UNCUT = "cut", "uncut"
NO_SECONDS = "time n:n"
_DIGITS_KEPT, _ZEROS_BEYOND_CHANCE = 15, 8
_MOST_DIGITS = 38
_DAY = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.](\d\d?|[A-Za-z]{3})[-/.]\d\d(\d\d)?"
_DATE = rf"^({_DAY})([ T]\d\d?:\d\d(:\d\d)?( ?[AP]M)?)?$"
_GROUPED = r"^[1-9]\d{0,2}((,\d{3})+|('\d{3})+)$"


def _pattern(*, is_label: bool) -> str:
    """In a label such as a version, 1.10 follows 1.9."""
    fraction = "0+" if is_label else rf"\d{{1,{_MOST_DIGITS}}}"
    return (
        rf"""^(?P<lead>[-+']|="|)(?P<whole>\d{{1,{_MOST_DIGITS}}})"""
        rf"""(?:(?P<mark>[.,])(?P<fraction>{fraction}))?"?$"""
    )


def forms_of(keys: pa.Array, *, is_label: bool) -> set[str]:
    is_digits = pc.ascii_is_decimal(keys)
    digits, others = keys.filter(is_digits), keys.filter(pc.invert(is_digits))
    is_padded = _is_padded(digits)
    forms = {
        digit * size
        for digit, mask in (("0", is_padded), ("1", pc.invert(is_padded)))
        for size in pc.unique(pc.binary_length(digits.filter(mask))).to_pylist()
        if size <= _MOST_DIGITS
    }
    if any(len(form) > _DIGITS_KEPT for form in forms):
        forms |= _forms_of_long_keys(digits.filter(pc.invert(is_padded)))
    floats = others.filter(pc.match_substring_regex(others, r"^[1-9]\d{15}\.0$"))
    forms |= _forms_of_long_keys(pc.utf8_slice_codeunits(floats, 0, -2))
    numbers = others.filter(pc.match_substring_regex(others, _pattern(is_label=is_label)))
    lead, whole, mark, fraction = pc.extract_regex(numbers, _pattern(is_label=is_label)).flatten()
    whole = pc.if_else(_is_padded(whole), _zeros_for(whole), "1")
    last = pc.replace_substring_regex(fraction, r".+", "5")
    fraction = pc.if_else(pc.ends_with(fraction, "0"), _zeros_for(fraction), last)
    return forms | set(pc.unique(joined(lead, whole, mark, fraction)).to_pylist())


def _is_padded(digits: pa.Array) -> pa.Array:
    return pc.and_(pc.starts_with(digits, "0"), pc.not_equal(digits, "0"))


def _zeros_for(digits: pa.Array) -> pa.Array:
    return pc.binary_repeat("0", pc.binary_length(digits))


def _forms_of_long_keys(digits: pa.Array) -> set[str]:
    if some(pc.not_equal(pc.ascii_rtrim(pc.utf8_slice_codeunits(digits, _DIGITS_KEPT), "0"), "")):
        return {UNCUT}
    ends = pc.utf8_slice_codeunits(pc.unique(digits), _DIGITS_KEPT)
    return {CUT} if (pc.sum(pc.binary_length(ends)).as_py() or 0) >= _ZEROS_BEYOND_CHANCE else set()


def styles_of(keys: pa.Array) -> set[str]:
    """The differences that a column's type evens out, and a mask does not."""
    dates = pc.unique(keys.filter(pc.match_substring_regex(keys, _DATE)))
    layouts = dates
    for part, sign in (("[A-Za-z]{3}", "M"), ("[AP]M", "P"), (r"\d{4}", "Y"), (r"\d+", "n")):
        layouts = pc.replace_substring_regex(layouts, part, sign)
    signs = {
        "first 01": (dates, r"^0\d[-/.]"),
        "first 1": (dates, r"^\d[-/.]"),
        "second 01": (dates, r"^\d+[-/.]0\d[-/.]"),
        "second 1": (dates, r"^\d+[-/.]\d[-/.]"),
        "digits 1,111": (keys, _GROUPED),
        "digits 1111": (keys, r"^[1-9]\d{3,}$"),
    }
    found = {style for style, sign in signs.items() if some(pc.match_substring_regex(*sign))}
    return found | {f"date {layout}" for layout in pc.unique(layouts).to_pylist()}


def are_dates(keys: pa.Array) -> bool:
    return not some(pc.invert(pc.match_substring_regex(keys, _DATE)))


def lack_seconds(times: pa.Array) -> bool:
    """As a spreadsheet saves them."""
    lacks = pc.match_substring_regex(times, r"\d[ T]\d\d?:\d\d( ?[AP]M)?$")
    return bool(pc.all(lacks, min_count=1).as_py())


def has_rival_style(before: Collection[str], now: Collection[str]) -> bool:
    """Whether a style has come that writes the same matter as another does."""
    matters = [form.partition(" ")[0] for form in now if " " in form]
    new = (form.partition(" ")[0] for form in now if " " in form and form not in before)
    return any(matters.count(matter) > 1 for matter in new)


def is_of_a_number(form: str) -> bool:
    return form not in (CUT, UNCUT) and " " not in form


def may_be_alike(one: str, other: str) -> bool:
    """Whether two forms can be of one number."""
    if not (is_of_a_number(one) and is_of_a_number(other)):
        return False
    if one.isdecimal() and other.isdecimal():
        return len(one) != len(other) and max(one, other, key=len).startswith("0")
    is_like_signed = one.startswith("-") == other.startswith("-")
    return is_like_signed and bool(_kinds(one) & _kinds(other))


def _kinds(form: str) -> set[str]:
    fraction = _parts(form)["fraction"] or ""
    if fraction == "5":
        return {"fractional"}
    return {"whole", "fractional"} if len(fraction) > 1 else {"whole"}


def _parts(form: str) -> re.Match[str]:
    parts = re.match(_pattern(is_label=False), form)
    assert parts is not None
    return parts


def as_numbers(keys: pa.Array, *, is_label: bool) -> pa.Array:
    """One spelling for each number. Other keys stay as they are."""
    parts = pc.extract_regex(pc.utf8_trim_whitespace(keys), _pattern(is_label=is_label))
    lead, whole, _, fraction = parts.flatten()
    sign = pc.if_else(pc.equal(lead, "-"), "-", "")
    whole = pc.ascii_lpad(pc.ascii_ltrim(whole, "0"), 1, "0")
    return pc.coalesce(
        pc.ascii_rtrim(joined(sign, whole, ".", pc.ascii_rtrim(fraction, "0")), "."), keys
    )


def in_form(keys: pa.Array, form: str, *, is_label: bool) -> pa.Array:
    """As that form writes them; NULL for those that are no numbers."""
    like, numbers = _parts(form), as_numbers(keys, is_label=is_label)
    sign, whole, _, fraction = pc.extract_regex(numbers, _pattern(is_label=is_label)).flatten()
    whole = pc.ascii_lpad(whole, like["whole"].count("0"), "0")
    fraction = pc.ascii_rpad(fraction, (like["fraction"] or "").count("0"), "0")
    mark = pc.if_else(pc.equal(fraction, ""), "", like["mark"] or ".")
    end = '"' * like["lead"].endswith('"')
    return joined(like["lead"].strip("-"), sign, whole, mark, fraction, end)
