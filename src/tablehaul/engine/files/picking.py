"""`pick`: which of a folder's snapshots is the latest."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta

from tablehaul.connectors.messages import SourceFile
from tablehaul.connectors.state import LoadedFile
from tablehaul.engine.files.chronology import MAY_BE_A_DATE, TOGETHER_SECONDS, by_name
from tablehaul.engine.files.dates import MONTH_NAME, day_of
from tablehaul.engine.files.exports import (
    days_of,
    last_day,
    last_export,
    refuse_parts,
)
from tablehaul.engine.files.sightings import Seen, turn_of
from tablehaul.errors import DataError
from tablehaul.formats.registry import stem_of
from tablehaul.storage.kinship import is_archived, is_spare, originals_of
from tablehaul.storage.patterns import natural_order

_CURE = (
    "Say which counts, with `pick: last_written` or `pick: last_by_name`, or leave the other out "
    "of `path`."
)


def pick(rule: str, files: Sequence[SourceFile]) -> list[SourceFile]:
    originals = [file for file in files if not file.copy_of]
    names = {file.name for file in originals}
    current = [f for f in originals if not _is_aside(f) or names.isdisjoint(originals_of(f.name))]
    if rule == "last_export":
        return last_export(current, _last_written(current))
    if rule == "last_day":
        return last_day(current)
    choose = {"latest": _latest, "last_written": _last_written, "last_by_name": _last_by_name}
    return [choose[rule](current)]


def with_returned(rule: str, seen: Sequence[Seen], loaded: Sequence[LoadedFile]) -> list[Seen]:
    """In a merge: a file that is the latest once more, with the content that it had before."""
    last = max((file for file in loaded if file.digest), key=turn_of, default=None)
    if not last or any(each.is_news or each.file.address == last.address for each in seen):
        return list(seen)
    again = [each for each in seen if each.known and each.known.stamp != each.file.stamp]
    if again and rule == "latest":
        raise DataError(
            f"{again[0].file.name} was written again just as it was before {last.name} came, so "
            f"either may be the latest. {_CURE}"
        )
    return [
        replace(e, known=replace(e.known, digest="")) if e.known and e in again else e for e in seen
    ]


def _is_aside(file: SourceFile) -> bool:
    return is_spare(file.name) or is_archived(file.name)


def _last_written(files: Sequence[SourceFile]) -> SourceFile:
    """Of those that were written together, the one with the highest number."""
    last = max(files, key=lambda file: (file.modified, natural_order(file.name)))
    return max((f for f in _alike(last, files) if _are_together(f, last)), key=by_name)


def _last_by_name(files: Sequence[SourceFile]) -> SourceFile:
    """Of those with a date or a running number, if there are any."""
    days = days_of(files)
    named = [file for file in files if file.address in days] or _longest_series(files) or files
    return max(named, key=lambda file: (days.get(file.address, ()), by_name(file), file.name))


def _latest(files: Sequence[SourceFile]) -> SourceFile:
    """A copy is newer than its original, so dates count first, and numbers have to agree."""
    days = days_of(files)
    top = max(days.values(), default=None)
    chosen = _last_written([file for file in files if days.get(file.address, top) == top])
    peers = [file for file in files if days.get(file.address) == top]
    if not days or chosen.address in days:
        refuse_parts(chosen, files, days)
    alike = _alike(chosen, peers)
    if _is_aside(chosen) and not all(map(_is_aside, files)):
        rivals = [file for file in files if not _is_aside(file)]
    elif days and chosen.address not in days:
        rivals = peers
    elif (day_of(chosen.name) or ()) > (date.today() + timedelta(2)).timetuple()[:3]:
        rivals = [_last_written(files)]  # its date may be mistyped
    elif not _count_up(together := [f for f in peers if _are_together(f, chosen)]):
        rivals = [file for file in together if file is not chosen]
    else:
        rivals = alike if len(alike) > 1 else _longest_series(peers)
    if (rival := max(rivals, key=by_name, default=chosen)) is not chosen:
        raise DataError(
            f"by their names and times, either {chosen.name} or {rival.name} may be the latest "
            f"file. {_CURE}"
        )
    return chosen


def _are_together(one: SourceFile, other: SourceFile) -> bool:
    return abs(one.modified - other.modified) < TOGETHER_SECONDS


def _count_up(files: Sequence[SourceFile]) -> bool:
    """By one number, with no gap at which weeks or days could have started again."""
    if len(set(map(_series, files))) > 1:
        return False
    numbers = zip(*(re.findall(r"\d+", file.name) for file in files), strict=False)
    varied = [sorted(set(map(int, each))) for each in numbers if len(set(each)) > 1]
    if len(varied) != 1:
        return len(files) == 1
    return varied[0][-1] - varied[0][0] < len(files)


def _series(file: SourceFile) -> str:
    """The same for names that differ only in numbers or months, unless those may be any date."""
    name = stem_of(file.name).lower()
    if MAY_BE_A_DATE.search(name) and not day_of(name):
        return file.address
    return re.sub(rf"(?i)\d+|{MONTH_NAME}", "0", name)


def _alike(one: SourceFile, files: Sequence[SourceFile]) -> list[SourceFile]:
    series = _series(one)
    return [file for file in files if _series(file) == series]


def _longest_series(files: Sequence[SourceFile]) -> list[SourceFile]:
    """Random names can be alike too, so it has to be half of the files."""
    [(series, count)] = Counter(map(_series, files)).most_common(1)
    is_one = count > 1 and count * 2 >= len(files)
    return [file for file in files if is_one and _series(file) == series]
