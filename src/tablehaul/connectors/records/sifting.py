"""Finding among a table's files those that hold no data, or the data of another."""

import os
import re
from collections.abc import Callable, Sequence

from tablehaul.errors import DataError
from tablehaul.formats.compression import split_suffix
from tablehaul.formats.registry import split_extension, stem_of
from tablehaul.storage.base import Entry, Storage, within
from tablehaul.storage.kinship import is_sequel, originals_of, without_marks
from tablehaul.storage.patterns import is_hidden

ABOUT_THE_DATA = re.compile(
    r"(?i)(readme|license|notice|changelog|manifest)([-_][^.]*)?(\.(txt|md|rst|html|pdf))?"
    r"|readme\..*|manifest\.\w+|manifest[-_.].*json|.*\.(md5|sha\d+|crc)"
)
_ROTATED = re.compile(r"[.-]\d[\d-]*$")
_LAKE_LOG = re.compile(r"/(_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json$)")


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


def may_be_hidden_data(path: str) -> bool:
    """Such as _other.csv, but not _SUCCESS, nor what lies in _delta_log."""
    folder, _, name = path.rpartition("/")
    return (
        name[0] == "_"
        and is_hidden(name)
        and not is_hidden(folder)
        and bool(split_extension(name)[1])
    )


def refuse_lake_table(storage: Storage, entries: Sequence[Entry], hidden: Sequence[Entry]) -> None:
    """Its folder keeps the files of earlier versions, and only its log says which are current."""
    paths = [entry.path for entry in (*entries, *hidden)]
    parquet = [entry.path for entry in entries if entry.path.endswith(".parquet")]
    # A pattern may leave the log out.
    for root in {
        re.sub(r"(/data)?(/[^/]*=[^/]*)*/[^/]*$", "", p) for p in parquet[:1] + parquet[-1:]
    }:
        for name in {"_delta_log", "metadata"}.intersection(storage.children(root)[1]):
            paths += [entry.path for entry in storage.children(within(root, name))[0]]
    if log := next(filter(None, map(_LAKE_LOG.search, paths)), None):
        raise DataError(
            f"{storage.address(log.string[: log.start()])} is a table of Delta Lake, Iceberg or "
            "Hudi, whose files include old and deleted rows. Read it with a `function` that "
            "returns its Arrow table."
        )


def without_links(entries: Sequence[Entry]) -> list[Entry]:
    """Such as latest.csv, beside the file that it leads to."""
    links_first = sorted(entries, key=lambda entry: not os.path.islink(entry.path))
    originals = {os.path.realpath(entry.path): entry for entry in links_first}
    return [entry for entry in entries if originals[os.path.realpath(entry.path)] is entry]


def find_copies(
    entries: Sequence[Entry],
    digest: Callable[[Entry], str],
    digests_of_starts: Callable[[Entry, Sequence[int]], list[str]],
) -> dict[Entry, Entry]:
    """Those that have the content of another, and a name that says so; each with that other."""
    by_stem: dict[str, list[Entry]] = {}
    for entry in entries:
        by_stem.setdefault(stem_of(entry.path), []).append(entry)

    def is_copy(entry: Entry, other: Entry) -> bool:
        if _is_packed(entry) and not _is_packed(other):
            # The first byte shows any further file in a zip.
            found = digests_of_starts(entry, [1, other.size, other.size + 1])
            return len(found) == 2 and found[1] == digest(other)
        is_alike = stem_of(entry.path) != stem_of(other.path) and entry.size == other.size
        return is_alike and digest(entry) == digest(other)

    return _repeated_downloads(entries, digest) | {
        entry: other
        for entry in entries
        for path in (entry.path, *originals_of(entry.path))
        for other in by_stem.get(stem_of(path), ())
        if is_copy(entry, other)
    }


def _repeated_downloads(
    entries: Sequence[Entry], digest: Callable[[Entry], str]
) -> dict[Entry, Entry]:
    """Such as an `a (3)` that equals `a (1)`."""
    alike: dict[tuple[str, int], list[Entry]] = {}
    for entry in filter(lambda entry: is_sequel(entry.path), entries):
        alike.setdefault((without_marks(entry.path), entry.size), []).append(entry)
    copies = {}
    for family in (family for family in alike.values() if len(family) > 1):
        firsts: dict[str, Entry] = {}
        for entry in family:
            if (first := firsts.setdefault(digest(entry), entry)) is not entry:
                copies[entry] = first
    return copies


def but_for_reversions(copies: dict[Entry, Entry], entries: Sequence[Entry]) -> dict[Entry, Entry]:
    """Where the latest wins, `a (2)` that equals `a` has to undo an `a (1)` that does not."""
    changed = {without_marks(e.path) for e in entries if e not in copies and is_sequel(e.path)}
    return {
        copy: original
        for copy, original in copies.items()
        if not (is_sequel(copy.path) and without_marks(copy.path) in changed)
    }


def _is_packed(entry: Entry) -> bool:
    return bool(split_suffix(entry.path)[1]) or entry.path.endswith(".zip")
