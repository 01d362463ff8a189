"""Telling which files are the parts of one export."""

import math
import re
from calendar import timegm
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from posixpath import basename, dirname

from tablehaul.connectors.messages import SourceFile
from tablehaul.engine.files.chronology import MAY_BE_A_DATE, moments_of
from tablehaul.engine.files.dates import RANDOM_ID, Moment, day_of
from tablehaul.errors import DataError

_PART = re.compile(
    r"(?i)(?<![a-z])part[-_ ]?([rm]-)?\d|\d[-_ ]?of[-_ ]?\d|^data(_[^_]+)?(_\d+){3}\b|^\d{6}_\d+\b"
)
# Those that could be read as a time of day.
_PART_NUMBERS = re.compile(
    r"(?i)0[01]\d\d_part_\d\d|part\D{0,3}\d+|(_(0|[1-9]\d?)){3}(?=\.)|[_-]\d(?=[./])"
    r"|(?<=/)\d{6}_\d+\b|(?<!hour)(?<!hr)(?<!minute)=\d{1,4}(?=/)"
    r"|(?<!\d)\d{1,5}[-_ ]?of[-_ ]?\d+"
)
_RUN = r"(?:(?:re)?run|retry|batch|job|load|export|snapshot|version|attempt)"
_RUN_FOLDER = re.compile(rf"(?i)(?<![a-z]){_RUN}[^/]*(?=/)")
_PARTITIONS = re.compile(rf"(?i)((^|/)(?![^/=]*{_RUN})[^/=]*=[^/]*)*(^|/)[^/]*$")
# Such as order_date=2025-01-31, but not dt=, load_date= or snapshot_day=.
_DATE_OF_ROWS = re.compile(
    rf"(?i)(^|/)(?![^/=]*({_RUN}|extract|ingest|dump|backup|as_?of|partition))"
    r"(?!(date|day|month|year|time|timestamp|datetime|hour)=)[^/=]{4,}=(19|20)\d\d-?[01]\d"
)
_PLAIN_TIME = re.compile(r"\dT\d\d|\d\d[:h]\d\d")
_YEAR = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)")
_PARTS_WITHIN_SECONDS = 600
_SHORTEST_PAUSE_SECONDS = 120  # between two exports
_LONGEST_PAUSE_SECONDS = 3600  # within one
_CURE = (
    "Have `path` leave the one out, or give each export a folder such as 2025-01-31T08-00. If all "
    "files with the latest date belong together, set `pick: last_day`."
)


def days_of(files: Sequence[SourceFile]) -> dict[str, Moment]:
    """By address; with their times, if they have them."""
    years = {file.address: _YEAR.search(file.name) for file in files}
    known = {address: (int(year[0]),) for address, year in years.items() if year}
    are_years = len(known) == len(files) and not any(MAY_BE_A_DATE.search(f.name) for f in files)
    return moments_of(list(map(_without_part, files))) or (dict(known) if are_years else {})


def _without_part(file: SourceFile) -> SourceFile:
    name = _PART_NUMBERS.sub("", file.name)
    return replace(file, name=name) if day_of(name) == day_of(file.name) else file


def _folder(file: SourceFile) -> str:
    """Above those of its partitions."""
    return _PARTITIONS.sub("", file.name)


def last_day(files: Sequence[SourceFile]) -> list[SourceFile]:
    if not (days := {address: _day(at) for address, at in days_of(files).items()}):
        raise DataError("`pick: last_day` needs dates in the files' paths, and all in one form")
    top = max(days.values())
    return [file for file in files if days.get(file.address) == top]


def _day(moment: Moment) -> Moment:
    return moment[:3]


def last_export(files: Sequence[SourceFile], last_written: SourceFile) -> list[SourceFile]:
    days = days_of(files)
    folder_of = _folder
    if _are_dates_of_rows(files, days):
        days, folder_of = {}, _folder_above_date
    top = max(days.values(), default=())
    if days:
        parts = [file for file in files if days.get(file.address) == top]
    else:
        parts = [file for file in files if folder_of(file) == folder_of(last_written)]
    parts_in_turn = sorted(parts, key=lambda file: file.modified)
    _refuse_earlier_parts(parts_in_turn)
    chosen, first = {file.address for file in parts}, parts_in_turn[0]
    lowest = min(parts, key=_part_number)
    for file in (file for file in files if file.address not in chosen):
        least = _shortest_pause(file, days.get(file.address, ()), first, top)
        if (least and first.modified - file.modified < least) or _leads_up_to(file, lowest):
            raise DataError(
                f"{file.name} may or may not be a part of the export that {first.name} is of. "
                + _CURE
            )
    before = max((at for at in days.values() if at != top), default=())
    _refuse_fewer_kinds(parts, [file for file in files if days.get(file.address) == before])
    return parts


def _folder_above_date(file: SourceFile) -> str:
    names = file.name.split("/")
    dated = (at for at, name in enumerate(names) if _has_year(RANDOM_ID.sub("", name)))
    return _PARTITIONS.sub("", "/".join(names[: next(dated, len(names)) + 1]))


def _has_year(name: str) -> bool:
    return bool(_YEAR.search(name) or day_of(name))


def _are_dates_of_rows(files: Sequence[SourceFile], days: dict[str, Moment]) -> bool:
    """As in run_7/order_date=2025-01-31, where they do not say which export a file is of."""
    groups: dict[str, list[SourceFile]] = {}
    for file in sorted(files, key=lambda file: -file.modified):
        groups.setdefault(_folder_above_date(file), []).append(file)
    for folder, group in groups.items():
        job = RANDOM_ID.search(basename(group[0].name))
        is_one_job = job is not None and all(job[0] in file.name for file in group)
        is_at_once = group[0].modified - group[-1].modified < _LONGEST_PAUSE_SECONDS
        dates = {_day(days[file.address]) for file in group if file.address in days}
        if len(dates) < 2 or not (is_one_job or is_at_once):
            continue
        marks = {file.marked_folder for file in group}
        is_whole = is_one_job or (len(marks) == 1 and "" not in marks)
        is_run = any(re.search(r"\d", name) for name in _RUN_FOLDER.findall(f"{folder}/"))
        has_rivals = len(groups) > 1 and re.search(r"\d", folder) is not None
        if is_whole + is_run + has_rivals > 1:
            return True
        is_apart = any(abs(f.modified - group[0].modified) > _LONGEST_PAUSE_SECONDS for f in files)
        if is_whole or is_run or (has_rivals and is_apart) or _DATE_OF_ROWS.search(group[0].name):
            raise DataError(
                f"the dates in {group[0].name} and the files beside it may be those of one "
                "export's rows. If so, put a `_SUCCESS` in a folder such as run_1 around them; "
                "to read only the last date, set `pick: last_day`."
            )
    return False


def _refuse_fewer_kinds(parts: Sequence[SourceFile], earlier: Sequence[SourceFile]) -> None:
    """As where eu.csv has come, and us.csv has not yet."""
    now, before = (
        {re.sub(r"\d+|=[^/]*", "", RANDOM_ID.sub("", file.name)): file.name for file in each}
        for each in (parts, earlier)
    )
    if now.keys() < before.keys():
        raise DataError(
            f"the latest export has no file like {before[min(before.keys() - now.keys())]} yet. "
            "If it is whole without one, set `pick: last_day`."
        )


def _part_number(file: SourceFile) -> float:
    found = re.search(r"(?i)(?<![a-z])part[-_ ]?(\d{1,9})", basename(file.name))
    return int(found[1]) if found else math.inf


def _leads_up_to(other: SourceFile, part: SourceFile) -> bool:
    """As where each part has its own time in its name."""
    is_recent = abs(part.modified - other.modified) < _LONGEST_PAUSE_SECONDS
    return is_recent and _part_number(other) < _part_number(part) < math.inf


def _shortest_pause(other: SourceFile, its: Moment, part: SourceFile, top: Moment) -> float:
    """After a file of another export; 0 if its name says as much."""
    if len(its) == len(top) == 6:
        apart = timegm(top) - timegm(its)
    elif its and _day(its) != _day(top):
        return 0
    else:
        return _SHORTEST_PAUSE_SECONDS
    is_another_day = _day(its) != _day(top) and apart > _PARTS_WITHIN_SECONDS
    if is_another_day or _PLAIN_TIME.search(dirname(other.name)):
        return 0
    # Parts 01 and 02 read as an hour apart; 0001 and 0002, or 1001 and 1002, as a minute.
    if apart <= 60 or not _differing_numbers(other, part):
        return _LONGEST_PAUSE_SECONDS
    return min(max(apart / 2, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)


def _refuse_earlier_parts(parts_in_turn: Sequence[SourceFile]) -> None:
    for one, other in pairwise(parts_in_turn):
        if other.modified - one.modified > _LONGEST_PAUSE_SECONDS:
            raise DataError(
                f"{one.name} was written long before {other.name}, so it may be left from an "
                f"earlier export. {_CURE}"
            )
    runs = {tuple(_RUN_FOLDER.findall(file.name)): file.name for file in parts_in_turn}
    if len(runs) > 1:
        raise DataError(f"{' and '.join([*runs.values()][:2])} may be of two exports. {_CURE}")
    numbered = (file.name for file in parts_in_turn if _PART.search(basename(file.name)))
    for name, count in Counter(RANDOM_ID.sub("*", name) for name in numbered).most_common(1):
        if count > 1:
            raise DataError(f"{count} files are named {name}, as if of several exports. {_CURE}")


def refuse_parts(last: SourceFile, files: Sequence[SourceFile], days: dict[str, Moment]) -> None:
    """If that file may be only a part of the latest export."""
    its = days.get(last.address)
    for file in files:
        at = days.get(file.address)
        is_beside = _day(at or ()) == _day(its) if its else _folder(file) == _folder(last)
        pause = abs(last.modified - file.modified)
        is_close, steps = pause < _PARTS_WITHIN_SECONDS, _differing_numbers(file, last)
        if at != its:
            are_parts = is_close and [abs(int(a) - int(b)) for a, b in steps] == [1]
        else:
            are_parts = (
                all(_PART.search(basename(each.name)) for each in (file, last))
                or (is_close and (bool(its) or basename(file.name) == basename(last.name)))
                or (pause < _LONGEST_PAUSE_SECONDS and _is_either_zero(steps))
            )
        if (is_beside and are_parts and file is not last) or _leads_up_to(file, last):
            raise DataError(
                f"{file.name} and {last.name} may be parts of one export. To read all of it, set "
                "`pick: last_export`; for one file, `pick: last_written` or `pick: last_by_name`."
            )


def _differing_numbers(one: SourceFile, other: SourceFile) -> list[tuple[str, str]]:
    """None if their names differ in more."""
    ones, others = (re.split(r"(\d{1,30})", RANDOM_ID.sub("", f.name)) for f in (one, other))
    if ones[::2] != others[::2]:
        return []
    return [pair for pair in zip(ones[1::2], others[1::2], strict=True) if pair[0] != pair[1]]


def _is_either_zero(numbers: Sequence[tuple[str, str]]) -> bool:
    """And so the first of their series."""
    return any(
        all(number.endswith("0" * min(len(number), 9)) for number in side)
        for side in zip(*numbers, strict=True)
    )
