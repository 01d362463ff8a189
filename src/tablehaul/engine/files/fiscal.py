"""The period that a name stands for as accountants write it: FY24_Q4, 4Q24, 2024H2."""

import re
from collections.abc import Sequence

from tablehaul.formats.registry import stem_of

# Of a year that spans two, as FY24-25 does, the first.
_FISCAL = r"fy[-_ ']?(?:20)?(?P<year>[1-3]\d)(?:[-_]?\d\d)??"
_SHORT, _GAP = r"(?P<year>[23]\d)", r"[-_ /']?"
_PART = r"(?P<unit>[qhp])(?P<number>\d\d?)"
_QUARTER_OR_HALF = r"(?P<unit>[qh])(?P<number>[1-4])"
# Without "FY", p2 is likelier a part than a period, and H3 a hall.
_PLAIN_PART = rf"(?=q[1-4](?!\d)|h[12](?!\d)|p0[1-9]|p1[0-3]){_PART}"
_FORMS = [
    re.compile(rf"(?i)(?<![\da-z]){form}(?![\da-z])")
    for form in (
        _FISCAL + _GAP + _PART,
        _PART + _GAP + _FISCAL,
        rf"(?P<number>[1-4])(?P<unit>[qh]){_GAP}(?:fy)?{_SHORT}",
        rf"(?:20)?{_SHORT}{_QUARTER_OR_HALF}",
        rf"(?P<unit>q)(?P<number>[1-4]){_GAP}{_SHORT}",
        rf"20{_SHORT}{_GAP}{_PLAIN_PART}",
        rf"{_PLAIN_PART}{_GAP}20{_SHORT}",
        rf"20{_SHORT}{_GAP}p\d(?P<unit>)(?P<number>)",
        rf"{_FISCAL}(?P<unit>)(?P<number>)",
    )
]
_MONTHS = {"p": 1, "q": 3, "h": 6}


def fiscal_periods(names: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """By name, the year and the place in it, within a series whose names differ in nothing else."""
    series: dict[str, dict[str, tuple[int, ...]]] = {}
    for name in names:
        stem = re.sub(r"(?i)period[-_ ]?(?=\d)", "p", stem_of(name))
        if found := next(filter(None, (form.search(stem) for form in _FORMS)), None):
            place = (_place(found["unit"], int(found["number"])),) if found["unit"] else ()
            rest = f"{stem[: found.start()]}#{stem[found.end() :]}"
            series.setdefault(rest, {})[name] = (int(found["year"]), *place)
    several = (dated for dated in series.values() if len(dated) > 1)
    return {name: moment for dated in several for name, moment in dated.items()}


def _place(unit: str, number: int) -> int:
    """By its last month; a half follows the quarter that it ends with."""
    months = _MONTHS[unit.lower()]
    return 10 * number * months + months
