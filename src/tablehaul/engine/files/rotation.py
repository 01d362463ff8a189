"""Rotated logs: app.csv, with its earlier content in app.csv.1, app.csv.2.gz and so on."""

import re
from collections.abc import Collection, Iterable, Sequence
from posixpath import basename, dirname, join, splitext

from tablehaul.connectors.messages import SourceFile
from tablehaul.connectors.protocols import FileSource
from tablehaul.connectors.state import LoadedFile
from tablehaul.engine.files.renames import with_the_content
from tablehaul.errors import DataError
from tablehaul.formats.compression import split_suffix
from tablehaul.storage.local import size_and_time_in

_NUMBERED = re.compile(r"(?s)(?P<start>.+)\.(?P<number>\d{1,3})(?P<end>\.[A-Za-z]+|)")
_DATED = re.compile(r"(?s)(?P<start>.+?)[._-]\d{4}-?\d\d[\d._-]*?(?P<end>\.[A-Za-z]+|)")


def _parts(address: str) -> dict[str, str]:
    unpacked = split_suffix(address)[0]
    found = _NUMBERED.fullmatch(unpacked) or _DATED.fullmatch(unpacked)
    return found.groupdict() if found else {}


def live_logs(addresses: Collection[str]) -> dict[str, str]:
    """For each file of a log, the one that is written to. It may lie one folder up.

    Numbered files with no plain one are parts, and no log.
    """
    found = {}
    for address in addresses:
        if parts := _parts(address):
            plain = parts["start"] + parts["end"]
            for live in (join(dirname(dirname(plain)), basename(plain)), plain):
                if live in addresses:
                    found[address] = live
    return found | {live: live for live in found.values()}


def oldest_first(files: Sequence[SourceFile]) -> list[SourceFile]:
    """The others stay in their order."""
    places = {file.address: at for at, file in enumerate(files)}
    live = live_logs(places)

    def place(file: SourceFile) -> tuple[int, bool, int]:
        own = live.get(file.address, file.address)
        return places[own], own == file.address, -int(_parts(file.address).get("number", 0))

    return sorted(files, key=place) if live else list(files)


def find_rotated_away(
    source: FileSource,
    new: Sequence[tuple[SourceFile, str]],
    loaded: Sequence[LoadedFile],
    files: Sequence[SourceFile],
) -> set[str]:
    """The addresses of logs that fell off the end, as the others each moved up a number."""
    stamps = {file.address: file.stamp for file in files}
    live = live_logs({*stamps, *(old.address for old in loaded)})
    numbered = [file.address for file, _ in new if file.address in live]
    numbered = [address for address in numbered if "number" in _parts(address)]
    families = {live[address] for address in numbered}
    new = [pair for pair in new if live.get(pair[0].address) in families]
    logs = [
        old
        for old in loaded
        if old.digest and size_and_time_in(old.stamp) and live.get(old.address) in families
    ]
    changed = {file.address for file, _ in new} & {old.address for old in logs}
    if not changed:
        return set()
    untouched = {old.address for old in logs if stamps.get(old.address) == old.stamp}
    sought = [old for old in logs if old.address not in untouched]
    places = {(old.address, now.address) for old, now, _ in with_the_content(source, new, sought)}
    # Unless content has moved, app.1.csv may be the second part of an export. And if the live
    # file has at most grown, someone edited the others.
    rotated = {live[address] for address in numbered if not _parts(address)["end"]}
    rotated -= untouched | {old for old, now in places if old == now}
    rotated |= {live[old] for old, now in places if old != now}
    nowhere = changed - {old for old, _ in places}
    return {address for address in nowhere if live[address] in rotated}


def refuse_unfollowed(
    source: FileSource,
    new: Sequence[tuple[SourceFile, str]],
    replaced: Iterable[LoadedFile],
    files: Sequence[SourceFile],
) -> None:
    """A log whose earlier content has gone where it is not read would lose those rows."""
    now = {file.address: file for file, _ in new}
    changed = [old for old in replaced if old.digest and old.address in now]
    read = {file.address for file in files}
    neighbours = {dirname(old.address): now[old.address] for old in changed}
    live = live_logs({a for file in neighbours.values() for a in source.addresses_beside(file)})
    for old in changed:
        others = [a for a, its in live.items() if its == live.get(old.address) and a != old.address]
        # In an object store, a log that has grown and moved cannot be recognised.
        is_local = size_and_time_in(old.stamp) is not None
        is_live = live.get(old.address) == old.address
        doubtful = [a for a in others if not is_local or (is_live and a not in read)]
        if doubtful and not any(with_the_content(source, new, [old])):
            pattern = "*".join(splitext(old.name)) + "*"
            cure = f"a `path` that takes them all, such as `{pattern}`" if is_local else ""
            cure = cure or "a `path` that takes only files whose names stay, such as dated ones"
            raise DataError(
                f"{old.name} has changed, and by {basename(min(doubtful))} it may be a log that "
                f"was rotated, whose earlier rows would be lost. Give the table {cure}. If it is "
                "no log, write out `changed_files: replace`."
            )
