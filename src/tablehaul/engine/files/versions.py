"""Stopping at a file that is another version of one beside it, and would double or undo rows."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from posixpath import basename
from re import Pattern

from tablehaul.config.tables import Mode
from tablehaul.connectors.messages import Selection, SourceFile
from tablehaul.connectors.protocols import FileSource
from tablehaul.errors import DataError
from tablehaul.formats.registry import are_in_other_formats, stem_of
from tablehaul.storage.kinship import BACKUP, COPY, originals_of, shorter_names, without_words

_Pair = tuple[SourceFile, SourceFile]  # a version, and what it may have been made from

# A live log changes on every run, and may have thousands of dated files beside it.
_MOST_READ_AGAIN = 8
_CURE = (
    "Take it away, or have `path` leave it out; if its rows are others, set `renamed_files: add`."
)


def refuse_versions(
    source: FileSource,
    selection: Selection,
    mode: Mode,
    files: Sequence[SourceFile],
    due: Sequence[SourceFile],
) -> None:
    """`due` are those of the files that are to be read, in that order."""
    turns = {file.address: turn for turn, file in enumerate(due)}
    pairs = [pair for pair in _kin(files) if any(file.address in turns for file in pair)]
    if mode == "merge":
        for backup, original in pairs:
            is_later = turns.get(backup.address, -1) > turns.get(original.address, -1)
            if is_later and _is_marked(backup, original, BACKUP):
                raise DataError(
                    f"{backup.name} looks like a backup of {original.name}, but came later, and "
                    f"would undo its rows. {_CURE}"
                )
        return
    for version, original in pairs:
        if likeness := _likeness_of_names(version, original):
            raise DataError(
                f"{version.name} {likeness} {original.name}, and their rows would be doubled. "
                f"{_CURE}"
            )
    pairs.sort(key=lambda pair: (pair[0].address in turns, pair[0].modified), reverse=True)
    most = sum(version.address in turns for version, _ in pairs) + _MOST_READ_AGAIN
    if pairs and (found := source.first_with_shared_rows(selection, pairs[:most])):
        raise DataError(
            f"{found[0].name} has rows of {found[1].name}, which would be doubled. {_CURE}"
        )


def _is_marked(version: SourceFile, original: SourceFile, *marks: Pattern[str]) -> bool:
    has_mark = any(mark.search(basename(version.name)) for mark in marks)
    return has_mark and without_words(stem_of(version.name)) == stem_of(original.name)


def _likeness_of_names(version: SourceFile, original: SourceFile) -> str:
    """Saving a file anew may respell every row, so these go by name alone."""
    stem = stem_of(version.name)
    if _is_marked(version, original, BACKUP, COPY):
        return "looks like a differing copy of"
    # Google Sheets adds the sheet's name.
    has_its_name = stem_of(original.name) in (stem, stem.rpartition(" - ")[0], *originals_of(stem))
    if has_its_name and are_in_other_formats(version.name, original.name):
        return "may have been saved from"
    return ""


def _kin(files: Sequence[SourceFile]) -> Iterator[_Pair]:
    by_stem: dict[str, list[SourceFile]] = {}
    by_original: dict[str, list[SourceFile]] = {}
    for file in sorted(files, key=lambda file: file.modified):
        by_stem.setdefault(stem := stem_of(file.name), []).append(file)
        for original in originals_of(stem):
            by_original.setdefault(original, []).append(file)
    for stem, namesakes in by_stem.items():
        originals = originals_of(stem)
        shorter = (name for each in (stem, *originals) for name in shorter_names(each))
        for other in dict.fromkeys([*originals, *shorter]):
            yield from ((file, each) for file in namesakes for each in by_stem.get(other, ()))
    for family in (*by_stem.values(), *by_original.values()):
        yield from ((later, earlier) for earlier, later in pairwise(family))
