"""Stopping at a file that is another version of one beside it, and would double or undo rows."""

import re
from collections.abc import Iterator, Sequence
from posixpath import basename, dirname, join

from tablehaul.connectors.messages import Selection, SourceFile
from tablehaul.connectors.protocols import FileSource
from tablehaul.engine.files.dates import MONTH_NAME, dating, day_of
from tablehaul.engine.files.sightings import Seen, dated_name
from tablehaul.errors import DataError
from tablehaul.formats.compression import split_suffix
from tablehaul.formats.registry import are_in_other_formats, stem_of
from tablehaul.storage import kinship

_Pair = tuple[SourceFile, SourceFile]  # a version, and what it may have been made from

# A file may have thousands of kin, as a log has. It is compared with the nearest in time.
_NEAREST = 8
# Smaller files may well be equal by chance.
_LEAST_TELLING_BYTES = 500
_A_FEW_BYTES = 100
_TIME_STAMP = re.compile(r"(?<![\da-f])\d{10,}(?![\da-f])")


def refuse_late_backups(files: Sequence[SourceFile], due: Sequence[Seen]) -> None:
    """In a merge, which reads the `due` files in this order."""
    turns = {each.file.address: turn for turn, each in enumerate(due)}
    new = {each.file.address for each in due if each.has_new_content}
    for backup, original in _kin(files) if new else ():
        is_later = backup.address in new and turns[backup.address] > turns.get(original.address, -1)
        if is_later and (_is_spare_of(backup, original) or _is_archived_from(backup, original)):
            raise _refusal(backup, "looks like a backup of", original, "and would undo its rows")


def refuse_doubles(
    source: FileSource, selection: Selection, files: Sequence[SourceFile], due: Sequence[Seen]
) -> None:
    new = {each.file.address for each in due if each.is_news}
    pairs = [(a, b) for a, b in (_kin(files) if new else ()) if {a.address, b.address} & new]
    for version, original in pairs:
        if likeness := _likeness_of_names(version, original):
            raise _refusal(version, likeness, original, "and their rows would be doubled")
    pairs.sort(key=lambda pair: (pair[0].address in new, pair[0].modified), reverse=True)
    most = sum(version.address in new for version, _ in pairs) + _NEAREST
    if pairs and (found := source.first_with_shared_rows(selection, pairs[:most])):
        raise _refusal(found[0], "has rows of", found[1], "which would be doubled")


def refuse_resent(source: FileSource, selection: Selection, seen: Sequence[Seen]) -> None:
    """As when a name has the time of sending. Equal files of two days may be snapshots."""
    if not any(each.is_news for each in seen):
        return
    pairs = [*_equal_in_a_day(seen), *_exported_twice(seen)]
    if pairs and (found := source.first_with_shared_rows(selection, pairs, needs_half=True)):
        raise _refusal(found[0], "has the day and the rows of", found[1], "which would be doubled")


def _equal_in_a_day(seen: Sequence[Seen]) -> Iterator[_Pair]:
    def sign_of(each: Seen) -> object:
        """Packing adds a name and a time."""
        return each.file.size if split_suffix(each.file.name)[1] else each.digest

    new = {sign_of(each) for each in seen if each.is_news} - {""}
    first: dict[object, SourceFile] = {}
    for each in seen:
        file, sign = each.file, sign_of(each)
        if sign in new and file.size >= _LEAST_TELLING_BYTES and (day := day_of(file.name)):
            original = first.setdefault((sign, dirname(file.name), day), file)
            if each.is_news and original is not file:
                yield file, original


def _exported_twice(seen: Sequence[Seen]) -> Iterator[_Pair]:
    """Named alike up to their day. To compare all of a first load would double its time."""
    in_order = sorted(seen, key=lambda each: (each.is_news, each.file.modified))
    days: dict[object, list[SourceFile]] = {}
    for place_from_end, each in zip(range(len(seen), 0, -1), in_order, strict=True):
        file = each.file
        if file.size < _LEAST_TELLING_BYTES or not (date := dating(file.name)):
            continue
        earlier = days.setdefault((dirname(file.name), date.before, date.day), [])
        nearest = earlier[-_NEAREST:] if each.is_news else []
        if place_from_end > _NEAREST:
            nearest = [one for one in nearest if abs(one.size - file.size) <= _A_FEW_BYTES][-1:]
        yield from ((file, original) for original in nearest)
        if date.time or _TIME_STAMP.search(basename(file.name)):
            earlier.append(file)


def _refusal(version: SourceFile, likeness: str, original: SourceFile, harm: str) -> DataError:
    return DataError(
        f"{version.name} {likeness} {original.name}, {harm}. Take it out of `path`; if it is a "
        "correction, save it over the other. If its rows are others, set `renamed_files: add`."
    )


def _plain_name(file: SourceFile) -> str:
    return kinship.without_marks(basename(stem_of(file.name)))


def _is_spare_of(version: SourceFile, original: SourceFile) -> bool:
    has_its_name = _plain_name(version) == basename(stem_of(original.name))
    return has_its_name and kinship.is_spare(version.name)


def _is_archived_from(version: SourceFile, original: SourceFile) -> bool:
    is_put_away = kinship.is_archived(version.name) and not kinship.is_archived(original.name)
    is_below = f"{dirname(version.name)}/".startswith(join(dirname(original.name), ""))
    return is_put_away and is_below and _plain_name(version) == _plain_name(original)


def _likeness_of_names(version: SourceFile, original: SourceFile) -> str:
    if _is_spare_of(version, original):
        return "looks like a differing copy of"
    stem = stem_of(version.name)
    # Google Sheets adds the sheet's name.
    stems = stem, stem.rpartition(" - ")[0], *kinship.originals_of(stem)
    if stem_of(original.name) in stems and are_in_other_formats(version.name, original.name):
        return "may have been saved from"
    return ""


def _kin(files: Sequence[SourceFile]) -> list[_Pair]:
    by_time = sorted(files, key=lambda file: file.modified)
    found = (*_named_after(by_time), *_namesakes(by_time), *_zips_and_others(by_time))
    return list({(a.address, b.address): (a, b) for a, b in found}.values())


def _named_after(files: Sequence[SourceFile]) -> Iterator[_Pair]:
    by_stem: dict[str, list[SourceFile]] = {}
    for file in files:
        by_stem.setdefault(stem_of(file.name), []).append(file)
    for stem, versions in by_stem.items():
        originals = kinship.originals_of(stem)
        shorter = (name for each in (stem, *originals) for name in kinship.shorter_names(each))
        for other in (*originals, *shorter):
            yield from ((file, each) for file in versions for each in by_stem.get(other, ()))


def _namesakes(files: Sequence[SourceFile]) -> Iterator[_Pair]:
    """In any folder. Those of one size may be the same download, however far apart."""
    families: dict[tuple[str, int | None], list[tuple[SourceFile, str, str]]] = {}
    for file in files:
        name, folder, series = _plain_name(file), dirname(file.name), _series_of_folders(file)
        for size in (None, file.size):
            family = families.setdefault((name, size), [])
            for earlier, its_folder, its_series in family[-_NEAREST:]:
                if its_folder == folder or its_series != series:
                    is_original = _marks_of(file) < _marks_of(earlier)
                    yield (earlier, file) if is_original else (file, earlier)
            family.append((file, folder, series))


def _marks_of(file: SourceFile) -> tuple[bool, bool]:
    return kinship.is_archived(file.name), _plain_name(file) != basename(stem_of(file.name))


def _series_of_folders(file: SourceFile) -> str:
    """The same for `day=1` and `day=2`, or `store_1` and `store_2`, whose rows may be alike."""
    may_be_kept_twice = kinship.is_archived(file.name) and dated_name(basename(file.name))
    varying = "=[^/]*" if may_be_kept_twice else rf"=[^/]*|\d+|{MONTH_NAME}"
    return re.sub(varying, "", dirname(file.name).lower())


def _zips_and_others(files: Sequence[SourceFile]) -> Iterator[_Pair]:
    """A zip's name says little of what it holds."""
    zips = [file for file in files if file.name.lower().endswith(".zip")]
    others = [file for file in files if not file.name.lower().endswith(".zip")]
    return ((packed, other) for packed in zips[-_NEAREST:] for other in others[-_NEAREST:])
