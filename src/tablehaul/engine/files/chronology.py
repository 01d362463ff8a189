"""Which of several files that are all there came first, by their names and their times."""

import re
from collections.abc import Sequence

from tablehaul.connectors.messages import SourceFile
from tablehaul.engine.files.clocks import trusted_moments
from tablehaul.engine.files.dates import (
    ANY_YEAR,
    MONTH_NAME,
    Moment,
    datings,
    month_number,
    periods,
    whole_month,
)
from tablehaul.formats.registry import stem_of
from tablehaul.storage.patterns import natural_order

MAY_BE_A_DATE = re.compile(r"(?<!\d)\d\d?(\D)\d\d?\1\d\d(\d\d)?(?!\d)")
# What comes before a number that is no part of a random name.
_SERIES = re.compile(r"(\D*)\d{1,9}(?![\dA-Za-z])")
# Files that were copied or unpacked together are written within this of each other.
TOGETHER_SECONDS = 1


def as_they_came(files: Sequence[SourceFile]) -> list[SourceFile]:
    """By the dates in their names; else by their times or, if written together, their names."""
    spells: list[list[SourceFile]] = []
    for file in sorted(files, key=lambda file: file.modified):
        if not spells or file.modified - spells[-1][-1].modified > TOGETHER_SECONDS:
            spells.append([])
        spells[-1].append(file)
    ordered = [file for spell in spells for file in sorted(spell, key=by_name)]
    days = moments_of(files)
    dated = iter(sorted((f for f in ordered if f.address in days), key=lambda f: days[f.address]))
    return [next(dated) if file.address in days else file for file in ordered]


def doubt_about(ordered: Sequence[SourceFile]) -> tuple[SourceFile, SourceFile] | None:
    """Two whose names and times disagree. A copy has a new time, and week 1 follows week 52."""
    days = moments_of(ordered)
    last_of: dict[object, SourceFile] = {}
    for before, file in zip([None, *ordered], ordered, strict=False):
        day, series = days.get(file.address), _series(file)
        is_unread = not day and MAY_BE_A_DATE.search(file.name)
        earlier = last_of.get((day, series)) if series is not None else None
        last_of[day, series] = file
        if earlier and not is_unread and by_name(earlier) > by_name(file):
            return earlier, file
        if not before or (day and days.get(before.address, day) != day):
            continue
        is_told_by_numbers = earlier is before and not is_unread
        gap = file.modified - before.modified
        if not is_told_by_numbers and abs(gap) <= TOGETHER_SECONDS and (gap < 0 or is_unread):
            return before, file
    return None


def _series(file: SourceFile) -> str | None:
    found = _SERIES.match(file.name)
    return found[1] if found else None


def by_name(file: SourceFile) -> tuple[list[str], list[str | int]]:
    stem = stem_of(file.name)
    numbered = re.sub(f"(?i){MONTH_NAME}", lambda name: f" {month_number(name['m'])} ", stem)
    # A number by itself is as likely to be a count.
    years = ANY_YEAR.findall(stem) if len(re.findall(r"\d+", numbered)) > 1 else []
    return years[:1], natural_order(numbered)


def moments_of(files: Sequence[SourceFile]) -> dict[str, Moment]:
    """By address. Empty if reading the day or the month first gives two orders."""
    names = [file.name for file in files]
    if counted := periods(names):
        return {file.address: counted[file.name] for file in files if file.name in counted}
    written = [(file.name, file.modified) for file in files]
    both = [_timed_alike(trusted_moments(dated, written)) for dated in datings(names)]
    if len({tuple(sorted(moments, key=moments.__getitem__)) for moments in both}) != 1:
        return {}
    moments = both[0] or {name: month for name in names if (month := whole_month(name))}
    return {file.address: moments[file.name] for file in files if file.name in moments}


def _timed_alike(moments: dict[str, Moment]) -> dict[str, Moment]:
    """With the times of a day, if all its files have one."""
    untimed = {moment for moment in moments.values() if len(moment) == 3}
    return {name: at[:3] if at[:3] in untimed else at for name, at in moments.items()}
