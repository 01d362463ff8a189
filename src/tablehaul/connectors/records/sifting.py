"""Leaving out of a table's files those that hold no data, or the data of another."""

import os
import re
from collections.abc import Callable, Sequence

from tablehaul.formats.compression import split_suffix
from tablehaul.formats.registry import split_extension
from tablehaul.storage.base import Entry
from tablehaul.storage.local import is_same_time

ABOUT_THE_DATA = re.compile(
    r"(?i)(readme|license|notice|changelog|manifest)([-_.].*)?|.*\.(md5|sha\d+|crc)"
)
_ROTATED = re.compile(r"[.-]\d[\d-]*$")
_COPY_MARK = re.compile(r"(?i)( ?\(\d{1,2}\)|( -)? copy( \d+| \(\d+\))?)(?=(\.\w+)+$)")
_ARCHIVE = re.compile(r"(?i)archive[ds]?|backups?|bak|done|old|processed|loaded")

Digest = Callable[[Entry], str]


def find_strangers(entries: Sequence[Entry], format: str | None, pattern: str) -> list[Entry]:
    """Such as a README.md among the data. A name with no extension is taken for a part."""
    has_named = not format and any(split_extension(entry.path)[1] for entry in entries)
    takes_rotated = pattern.endswith("*") and split_extension(pattern[:-1])[1]
    return [
        entry
        for entry in entries
        if ABOUT_THE_DATA.fullmatch(name := entry.path.rpartition("/")[2])
        or (has_named and "." in split_suffix(name)[0] and not split_extension(name)[1])
        if not (takes_rotated and _ROTATED.search(split_suffix(name)[0]))
    ]


def without_links(entries: Sequence[Entry]) -> list[Entry]:
    """Such as latest.csv, beside the file that it leads to."""
    links_first = sorted(entries, key=lambda entry: not os.path.islink(entry.path))
    originals = {os.path.realpath(entry.path): entry for entry in links_first}
    return [entry for entry in entries if originals[os.path.realpath(entry.path)] is entry]


def without_packed_copies(
    entries: Sequence[Entry],
    digest: Digest,
    digests_of_starts: Callable[[Entry, Sequence[int]], list[str]],
) -> list[Entry]:
    """As `gzip -k` leaves one beside its original."""
    by_path = {entry.path: entry for entry in entries}

    def is_copy(entry: Entry) -> bool:
        plain = by_path.get(split_suffix(entry.path)[0], entry)
        if plain is entry or not is_same_time(plain.stamp, entry.stamp):
            return False
        return digests_of_starts(entry, [plain.size, plain.size + 1]) == [digest(plain)]

    return [entry for entry in entries if not is_copy(entry)]


def find_copies(entries: Sequence[Entry], digest: Digest) -> dict[Entry, Entry]:
    """Those that have the content of another, and a name that says so; each with that other."""
    by_path = {entry.path: entry for entry in entries}
    return {
        entry: other
        for entry in entries
        for other in map(by_path.get, _originals_of(entry.path))
        if other and other.size == entry.size and digest(other) == digest(entry)
    }


def _originals_of(path: str) -> list[str]:
    *folders, name = path.split("/")
    originals = [[*folders[:at], name] for at, f in enumerate(folders) if _ARCHIVE.fullmatch(f)]
    if (plain := _COPY_MARK.sub("", name)) != name:
        originals.append([*folders, plain])
    return list(map("/".join, originals))
