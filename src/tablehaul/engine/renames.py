"""Telling a file that is back under another name from a second file with the same rows."""

import re
from collections.abc import Iterator, Sequence
from operator import itemgetter

from tablehaul.connectors.messages import LoadedFile, SourceFile
from tablehaul.connectors.protocols import FileSource
from tablehaul.engine.route import Route
from tablehaul.errors import DataError
from tablehaul.formats.compression import split_suffix
from tablehaul.storage.local import is_same_time, size_and_time_in

# Of the files that are gone, only the last to be written are likely to have grown.
_MOST_THAT_GREW = 200
_NUMBERED = re.compile(r"\.\d{1,3}(\.(gz|bz2|zst))?$")


def find_renamed(
    route: Route,
    source: FileSource,
    new: Sequence[tuple[SourceFile, str]],
    gone: Sequence[LoadedFile],
) -> list[LoadedFile]:
    """Those of the files that are gone whose rows a new one, given with its digest, has too."""
    choice = route.job.settings.renamed_files
    candidates = [file for file in gone if file.label and file.digest]
    renamed: dict[str, LoadedFile] = {}
    doubts = []
    for old, file, likeness in _lookalikes(source, new, candidates):
        if old.address in renamed or (source.is_there(old) and not _is_repacked(old, file)):
            continue
        if choice == "replace" or _kept_its_time(old, file) or _is_repacked(old, file):
            renamed[old.address] = old
        elif choice == "fail":
            doubts.append((old, file, likeness))
    for old, file, likeness in {doubt[0].address: doubt for doubt in doubts}.values():
        if old.address not in renamed and route.destination.has_rows_of(route.target, old.label):
            raise DataError(
                f"{file.name} {likeness} {old.name}, which was loaded and is gone. If it is that "
                "file again, set `renamed_files: replace`; if its rows are others, "
                "`renamed_files: add`."
            )
    return list(renamed.values())


def _kept_its_time(old: LoadedFile, file: SourceFile) -> bool:
    """As renaming does on a disk. An object store renames by copying."""
    before, now = size_and_time_in(old.stamp), size_and_time_in(file.stamp)
    return before is not None and now is not None and before[1] == now[1]


def _is_repacked(old: LoadedFile, file: SourceFile) -> bool:
    has_its_name = split_suffix(old.address)[0] == split_suffix(file.address)[0]
    return has_its_name and is_same_time(old.stamp, file.stamp)


def find_rotated_away(
    source: FileSource,
    new: Sequence[tuple[SourceFile, str]],
    loaded: Sequence[LoadedFile],
    files: Sequence[SourceFile],
) -> set[str]:
    """The addresses of logs that fell off the end, as the others each moved up a number.

    Numbered files with no plain one beside them are parts, and no logs.
    """
    stamps = {file.address: file.stamp for file in files}
    numbered = (file.address for file, _ in new if _NUMBERED.search(file.address))
    families = set(map(_family, numbered)) & {*stamps, *(old.address for old in loaded)}
    new = [pair for pair in new if _family(pair[0].address) in families]
    logs = [
        old
        for old in loaded
        if old.digest and size_and_time_in(old.stamp) and _family(old.address) in families
    ]
    changed = {file.address for file, _ in new} & {old.address for old in logs}
    if not changed:
        return set()
    untouched = {old.address for old in logs if stamps.get(old.address) == old.stamp}
    sought = [old for old in logs if old.address not in untouched]
    places = {(old.address, now.address) for old, now, _ in _with_the_content(source, new, sought)}
    # If the plain file has at most grown, and no content has moved, someone edited the others.
    rotated = families - untouched - {old for old, now in places if old == now}
    rotated |= {_family(old) for old, now in places if old != now}
    nowhere = changed - {old for old, _ in places}
    return {address for address in nowhere if _family(address) in rotated}


def _family(address: str) -> str:
    return _NUMBERED.sub("", address)


def _lookalikes(
    source: FileSource, new: Sequence[tuple[SourceFile, str]], gone: Sequence[LoadedFile]
) -> Iterator[tuple[LoadedFile, SourceFile, str]]:
    yield from _with_the_content(source, new, gone)
    by_stem: dict[str, list[LoadedFile]] = {}
    for old in gone:
        by_stem.setdefault(split_suffix(old.address)[0], []).append(old)
    for file, _ in new:
        for old in by_stem.get(split_suffix(file.address)[0], ()):
            yield old, file, "has, but for its packing, the name of"


def _with_the_content(
    source: FileSource, new: Sequence[tuple[SourceFile, str]], earlier: Sequence[LoadedFile]
) -> Iterator[tuple[LoadedFile, SourceFile, str]]:
    by_digest: dict[str, list[LoadedFile]] = {}
    for old in earlier:
        by_digest.setdefault(old.digest, []).append(old)
    stamps = sorted(
        filter(None, (size_and_time_in(old.stamp) for old in earlier)), key=itemgetter(1)
    )
    sizes = sorted({size for size, _ in stamps[-_MOST_THAT_GREW:] if size})
    for file, digest in new:
        for old in by_digest.get(digest, ()):
            yield old, file, "has the content of"
        is_packed = split_suffix(file.name)[1]
        for start in source.digests_of_starts(
            file, [n for n in sizes if n < file.size or is_packed]
        ):
            for old in by_digest.get(start, ()):
                yield old, file, "starts with the content of"
