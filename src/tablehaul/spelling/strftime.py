"""Instants as a zone's local times, or as text in a format."""

import re
from datetime import UTC, datetime

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.spelling.arrays import joined

_DIRECTIVE = re.compile(r"%([-_0^:]?)(\d?)(.?)")
_BY_ARROW = "aAbBCdDeFgGhHIjmMpRSTuUVwWyYzZ"
_SYNONYMS = {"k": "_H", "l": "_I", "P": "p"}
_FRACTION_DIGITS = {"N": 9, "L": 3, "f": 6}


def check_format(format: str) -> str:
    for found in _DIRECTIVE.finditer(format):
        if not found[3] or found[3] not in (*_BY_ARROW, *_SYNONYMS, *_FRACTION_DIGITS, *"sQ%"):
            raise ValueError(f"{found[0]} is not known")
    return format


def local_times(instants: pa.Array, zone: str) -> pa.Array:
    return pc.local_timestamp(instants.cast(pa.timestamp("us", zone)))


def formatted(instants: pa.Array, format: str, zone: str) -> pa.Array:
    """Arrow's own %S would bring the fraction along."""
    floored = pc.floor_temporal(instants, unit="second")
    seconds = floored.cast(pa.timestamp("s", zone))
    micros = pc.subtract(instants.cast(pa.int64()), floored.cast(pa.int64()))

    def part(flag: str, width: str, letter: str) -> pa.Array | str:
        if letter in _FRACTION_DIGITS:
            digits = int(width or _FRACTION_DIGITS[letter])
            text = pc.ascii_rpad(pc.ascii_lpad(micros.cast(pa.string()), 6, "0"), digits, "0")
            return pc.utf8_slice_codeunits(text, 0, digits)
        if letter in "sQ":
            since = (
                seconds
                if letter == "s"
                else pc.floor_temporal(instants, unit="millisecond").cast(pa.timestamp("ms", zone))
            )
            return since.cast(pa.int64()).cast(pa.string())
        if letter == "%":
            return letter
        *padding, plain = list(_SYNONYMS.get(letter, letter))
        text = pc.strftime(seconds, f"%{'E' * (flag == ':')}{plain}")
        if flag == "-" or "_" in (flag, *padding):
            text = pc.replace_substring_regex(text, r"^[0 ](.)", r"\1" if flag == "-" else r" \1")
        return (
            pc.ascii_lower(text) if letter == "P" else pc.ascii_upper(text) if flag == "^" else text
        )

    pieces = _DIRECTIVE.split(format)
    parts = [pc.if_else(instants.is_valid(), pieces[0], None)]
    for at in range(1, len(pieces), 4):
        parts += [part(*pieces[at : at + 3]), pieces[at + 3]]
    return joined(*parts)


def changes_its_clocks(zone: str) -> bool:
    year, type = datetime.now(UTC).year, pa.timestamp("s", zone)
    months = pa.array([datetime(year, month, 1, tzinfo=UTC) for month in range(1, 13)], type)
    return len({moment.utcoffset() for moment in months.to_pylist()}) > 1
