"""Which of several files that are all there came first, by their names and their times."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from tablehaul.connectors.messages import SourceFile
from tablehaul.engine.files.sightings import dated_name
from tablehaul.formats.registry import stem_of
from tablehaul.storage.patterns import natural_order

_YEAR = r"(?P<y>(?:19|20)\d\d)"
_MONTH, _DAY = r"(?P<m>0[1-9]|1[0-2])", r"(?P<d>0[1-9]|[12]\d|3[01])"
# With the year first, so that the order is beyond doubt.
YEAR_FIRST = re.compile(rf"(?<!\d){_YEAR}\D?{_MONTH}\D?{_DAY}")
_YEAR_LAST = [
    re.compile(rf"(?<!\d){first}\D?{second}\D?{_YEAR}(?!\d)")
    for first, second in ((_DAY, _MONTH), (_MONTH, _DAY))
]
_ANY_YEAR = re.compile(rf"(?<!\d){_YEAR}(?!\d)")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH_NAME = re.compile(
    rf"(?i)(?<![a-z])({'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|t?ember|ober)?(?![a-z])"
)
# What comes before a number that is no part of a random name.
_SERIES = re.compile(r"(\D*)\d{1,9}(?![\dA-Za-z])")
# Files that were copied or unpacked together are written within this of each other.
_TOGETHER_SECONDS = 1


def as_they_came(files: Sequence[SourceFile]) -> list[SourceFile]:
    """By their times; but among dated files, or the numbered ones of a series, by their names."""
    spells: list[list[SourceFile]] = []
    for file in sorted(files, key=lambda file: file.modified):
        if not spells or file.modified - spells[-1][-1].modified > _TOGETHER_SECONDS:
            spells.append([])
        spells[-1].append(file)
    ordered = [file for spell in spells for file in sorted(spell, key=_by_name)]
    for ranks in _ranks_by_name(files):
        places = [at for at, file in enumerate(ordered) if file.address in ranks]
        in_turn = sorted((ordered[at] for at in places), key=lambda file: ranks[file.address])
        for at, file in zip(places, in_turn, strict=True):
            ordered[at] = file
    return ordered


def _by_name(file: SourceFile) -> tuple[object, ...]:
    stem = stem_of(file.name)
    numbered = _MONTH_NAME.sub(lambda name: f" {_MONTHS.index(name[1].lower()) + 1} ", stem)
    return _ANY_YEAR.findall(stem)[:1], natural_order(numbered)


def _ranks_by_name(files: Sequence[SourceFile]) -> list[Mapping[str, Any]]:
    """For each set of files whose names tell their order, what to sort them by."""
    readings = [{file.address: _day(file, form) for file in files} for form in _YEAR_LAST]
    dated = [file for file in files if any(days[file.address] for days in readings)]
    series: dict[str, dict[str, object]] = defaultdict(dict)
    for file in files:
        is_dated = any(days[file.address] for days in readings)
        if (
            not is_dated
            and (found := _SERIES.match(file.name))
            and not _MONTH_NAME.search(found[1])
        ):
            series[found[1]][file.address] = _by_name(file)
    rankings = [
        {file.address: (days[file.address], _by_name(file)) for file in dated}
        for days in readings
        if all(days[file.address] for file in dated)
    ]
    orders = {tuple(sorted(ranks, key=ranks.__getitem__)) for ranks in rankings}
    return [*series.values(), *rankings[: len(orders) == 1]]


def _day(file: SourceFile, year_last: re.Pattern[str]) -> tuple[str, ...]:
    padded = re.sub(r"(?<!\d)(\d)(?!\d)", r"0\1", dated_name(file.name))
    found = YEAR_FIRST.search(padded) or year_last.search(padded)
    return found.group("y", "m", "d") if found else ()
