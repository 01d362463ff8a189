"""A file, a pattern, a folder of tables, or standard input, as a source."""

import re
import sys
import threading
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import field
from functools import cached_property, lru_cache, partial
from posixpath import dirname
from typing import IO

import pyarrow as pa

from tablehaul.config.files import ReadSettings
from tablehaul.config.tables import TableSettings
from tablehaul.config.urls import Address
from tablehaul.connectors.messages import Catalog, Chunk, Selection, SourceFile
from tablehaul.connectors.protocols import Context, FileSource, Snapshot
from tablehaul.connectors.records.endings import Endings
from tablehaul.connectors.records.likeness import leading_rows, share_rows
from tablehaul.connectors.records.parts import Part, names_for
from tablehaul.connectors.records.sifting import (
    ABOUT_THE_DATA,
    but_for_reversions,
    find_copies,
    find_strangers,
    may_be_hidden_data,
    refuse_lake_table,
    without_links,
)
from tablehaul.connectors.records.snapshot import RecordSnapshot
from tablehaul.connectors.records.unpacking import blaming, contents, tables_in, unpacked
from tablehaul.connectors.state import LoadedFile
from tablehaul.errors import CancelledError, ConfigError, ConnectorError, did_you_mean, file_errors
from tablehaul.formats.base import Input, spooled
from tablehaul.formats.compression import split_suffix
from tablehaul.formats.hive import with_partitions
from tablehaul.formats.naming import ColumnNames
from tablehaul.formats.registry import split_extension
from tablehaul.frozen import frozen
from tablehaul.schema.names import OWN_PREFIX, TableName
from tablehaul.schema.tables import Listing
from tablehaul.storage import open_storage
from tablehaul.storage.base import Entry, within
from tablehaul.storage.local import LocalStorage, digests_of_starts
from tablehaul.storage.patterns import PACKED, find, fixed_folder, is_hidden

_SCHEMA = "main"
_MOST_NOTICES = 5
_NO_COINCIDENCE = 5  # rows


@frozen
class _Place:
    pattern: str
    part: dict[str, str] = field(default_factory=dict)


class Files(FileSource):
    engine = "files"

    def __init__(self, address: Address, context: Context) -> None:
        self._address, self._context = address, context
        self._is_stream = address.store == "-" or bool(
            address.path and (address.path.is_fifo() or address.path.is_char_device())
        )
        self._storage, self._path = (
            (LocalStorage(), "") if self._is_stream else open_storage(address)
        )
        self.workers_see = None if self._is_stream else "same"
        self._places: dict[str, _Place] = {}
        self._interrupted = threading.Event()
        self._stack = ExitStack()
        self._stream_lock = threading.Lock()

    def interrupt(self) -> None:
        self._interrupted.set()

    def close(self) -> None:
        self._stack.close()

    @cached_property
    def _spool(self) -> IO[bytes]:
        """A pipe can be read only once."""
        with file_errors(self._address):
            path = self._address.path
            pipe = self._stack.enter_context(path.open("rb")) if path else sys.stdin.buffer
        return self._stack.enter_context(spooled(pipe))

    @cached_property
    def _folder(self) -> str:
        """Where the names of files start."""
        if self._storage.entry(self._path):
            return self._path.rpartition("/")[0] or "/" * self._path.startswith("/")
        return fixed_folder(self._path) if "*" in self._path else self._path

    def catalog(self) -> Catalog:
        label = self._address.label
        if self._is_stream or self._folder != self._path:
            entry = None if self._is_stream else self._storage.entry(self._path)
            if entry:
                label = split_extension(entry.path.rpartition("/")[2])[0]
            parts = self._parts_of(entry) if entry else {}
            self._places = {label: _Place(self._path)} | {
                n: _Place(self._path, p) for n, p in parts.items() if len(parts) > 1 or n != label
            }
            tables = set(parts) if len(parts) > 1 else {label}
            listings = (
                Listing(TableName(n, _SCHEMA), "table" if n in tables else "view", 0)
                for n in self._places
            )
            return Catalog(
                _SCHEMA, tuple(listings), frozenset(), only_table=label if len(parts) <= 1 else None
            )
        return Catalog(_SCHEMA, tuple(self._folder_tables()), frozenset())

    def _parts_of(self, entry: Entry) -> dict[str, dict[str, str]]:
        if split_extension(entry.path)[1] not in ("zip", "xlsx"):
            return {}
        with self._storage.open(entry) as stream:
            file = Input(self._name(entry), stream, ReadSettings.model_construct(), ColumnNames())
            parts = tables_in(file)
        for note in file.notes[:_MOST_NOTICES]:
            self._context.notify(f"{file.name}: {note}")
        return parts

    def _folder_tables(self) -> Iterator[Listing]:
        entries, folders = self._storage.children(self._path)
        if self._address.path and not self._address.path.exists():
            self._refuse_missing(self._path)
        self._point_out(entries)
        files = [
            name
            for name in map(self._name, entries)
            if not is_hidden(name) and split_extension(name)[1]
        ]
        files = [name for name in files if not ABOUT_THE_DATA.fullmatch(name)]
        written = (
            self._storage.children(within(self._path, OWN_PREFIX))[1]
            if OWN_PREFIX in folders
            else ()
        )
        folders = [name for name in folders if not is_hidden(name) or name in written]
        if folders and all("=" in name for name in folders):
            # The folder is itself one table, in partitions.
            self._places = {self._address.label: _Place(self._path)}
        else:
            paths = {name: within(self._path, name) for name in (*folders, *files)}
            stems = {
                name: split_extension(name)[0] if name in files else name
                for name, path in paths.items()
                if not self._is_output(path)
            }
            counts = Counter(stems.values())
            self._places = {
                stem if counts[stem] == 1 else name.replace(".", "_"): _Place(paths[name])
                for name, stem in stems.items()
            }
        return (Listing(TableName(name, _SCHEMA), "table", 0) for name in self._places)

    def _point_out(self, entries: Sequence[Entry]) -> None:
        for name in list(filter(may_be_hidden_data, map(self._name, entries)))[:_MOST_NOTICES]:
            self._context.notify(f"{name} starts with _, and is left out unless `path` names it")

    def _point_out_packed(
        self, left_out: Sequence[Entry], found: Sequence[Entry], settings: TableSettings
    ) -> None:
        """Older ones are likely to have been packed once loaded, which only a replace forgets."""
        needs_all = settings.pick == "all" and (
            settings.mode == "replace" or not (settings.mode or settings.cursor)
        )
        paths = {entry.path for entry in found}
        first = 0 if needs_all else min((entry.modified for entry in found), default=0)
        names = [
            self._name(entry)
            for entry in left_out
            if (packed := PACKED.fullmatch(entry.path)) and not is_hidden(self._name(entry))
            if packed[1] not in paths and entry.modified >= first
        ]
        for name in names[-_MOST_NOTICES:]:
            self._context.notify(f"{name} is packed, and is left out unless `path` ends in a *")

    def _is_output(self, path: str) -> bool:
        """A source is never its own destination."""
        output = self._context.destination
        is_inside = output.startswith(within(self._storage.address(self._folder), ""))
        return is_inside and f"{self._storage.address(path)}/".startswith(f"{output}/")

    def _refuse_missing(self, path: str) -> None:
        folder, _, name = path.rpartition("/")
        files, folders = self._storage.children(folder)
        if "*" in path or name in folders:
            raise ConnectorError(
                f"no file {'matches' if '*' in path else 'is in'} {self._storage.address(path)}"
            )
        beside = [*folders, *(entry.path.rpartition("/")[2] for entry in files)]
        raise ConnectorError(
            f"there is no file {self._storage.address(path)}.{did_you_mean(name, beside)}"
        )

    def _name(self, entry: Entry) -> str:
        return entry.path.removeprefix(self._folder).lstrip("/")

    def files(
        self, table: TableName, settings: TableSettings, *, required: bool
    ) -> list[SourceFile] | None:
        if self._is_stream:
            return None
        if settings.path:
            if ".." in settings.path.split("/") or settings.path.startswith("/"):
                raise ConfigError("`path` should lie within the source's `url`")
            place = _Place(
                within(self._folder, settings.path.removeprefix("./"))
                .removesuffix("/.")
                .rstrip("/")
            )
        else:
            place = self._places.get(table.name) or next(iter(self._places.values()))
        found, hidden = find(self._storage, place.pattern, with_hidden=settings.all_files)
        self._point_out(hidden)
        self._point_out_packed(hidden, found, settings)
        entries = [
            entry
            for entry in found
            if not self._is_output(entry.path)
            and re.search(settings.path_pattern or "", self._storage.address(entry.path))
        ]
        is_named = [e.path for e in entries] == [place.pattern] and (
            settings.path or place.pattern == self._path
        )
        if not (is_named or settings.all_files):
            refuse_lake_table(self._storage, entries, hidden)
        entries = self._sifted(entries, settings, place.pattern)
        if not entries and (required or not (settings.path or "*" in self._path)):
            self._refuse_missing(place.pattern)
        part = {
            key: value for key in ("sheet", "member") if (value := getattr(settings, key))
        } | place.part
        inside = "".join(f"#{value}" for value in part.values())
        candidates = [] if settings.all_files else entries
        # Objects would be fetched on every run.
        starts = self._unpacked_digests if self._address.path else lambda entry, sizes: []
        copies = find_copies(candidates, self._storage.content_digest, starts)
        is_merged = settings.mode == "merge" or (settings.cursor and not settings.mode)
        if is_merged or settings.pick != "all":
            copies = but_for_reversions(copies, candidates)
        root = fixed_folder(place.pattern) if "*" in place.pattern else place.pattern
        endings = Endings(self._storage, root, candidates, hidden if candidates else ())
        return [
            SourceFile(
                self._storage.address(e.path) + inside,
                self._name(e),
                e.path,
                e.size,
                e.modified,
                e.stamp,
                part,
                copy_of=self._storage.address(copies[e].path) + inside if e in copies else "",
                unfinished=endings.doubt_about(e),
                marked_folder=endings.marked_folder(e),
                awaits=endings.awaited_beside(e),
                empty_successor=endings.empty_successor_of(e),
            )
            for e in entries
        ]

    def _sifted(self, entries: list[Entry], settings: TableSettings, pattern: str) -> list[Entry]:
        is_exact = settings.all_files or re.search(r"\*[^/]*\.\w+$", pattern)
        if not is_exact and [entry.path for entry in entries] != [pattern]:
            strangers = set(find_strangers(entries, settings.format, pattern))
            for name in sorted(map(self._name, strangers))[:_MOST_NOTICES]:
                self._context.notify(
                    f"{name} does not look like data, and is left out unless `path` names its kind"
                )
            entries = [entry for entry in entries if entry not in strangers]
        return without_links(entries) if self._address.path else entries

    def is_there(self, file: LoadedFile) -> bool:
        path = (
            file.address.rpartition(file.name)[0].removeprefix(self._storage.address(""))
            + file.name
        )
        return "://" not in path and self._storage.entry(path) is not None

    def addresses_beside(self, file: SourceFile) -> list[str]:
        entries = self._storage.children(dirname(file.path))[0]
        return [self._storage.address(entry.path) for entry in entries]

    def content_digest(self, file: SourceFile) -> str:
        return self._storage.content_digest(_entry(file))

    def digests_of_starts(self, file: SourceFile, sizes: Sequence[int]) -> list[str]:
        return self._unpacked_digests(_entry(file), sizes)

    def _unpacked_digests(self, entry: Entry, sizes: Sequence[int]) -> list[str]:
        if not sizes:
            return []
        name = self._name(entry)
        with self._storage.open(entry) as stream, blaming(name), file_errors(name):
            file = Input(name, stream, ReadSettings.model_construct(), ColumnNames())
            starts = partial(digests_of_starts, sizes=sizes, as_objects=not self._address.path)
            return [found for each in unpacked(file) for found in starts(each)]

    def ends_its_last_line(self, file: SourceFile) -> bool | None:
        if split_suffix(file.name)[1] or split_extension(file.name)[1] not in ("csv", "tsv"):
            return None
        with self._storage.open(_entry(file)) as stream, file_errors(file.name):
            stream.seek(max(file.size - 4, 0))
            end = stream.read().rstrip(b"\0")
        return end.endswith((b"\n", b"\r")) if file.size else None

    def has_rows(self, selection: Selection, file: SourceFile) -> bool | None:
        has_header = False
        with closing(self._parts(selection.of_files([file]), names_for(selection))) as parts:
            for records in map(Part.records, parts):
                if len(records.numbers) or records.malformed:
                    return True
                has_header |= bool(records.columns)
        return False if has_header else None

    def first_with_shared_rows(
        self,
        selection: Selection,
        pairs: Sequence[tuple[SourceFile, SourceFile]],
        *,
        needs_half: bool = False,
    ) -> tuple[SourceFile, SourceFile] | None:
        names = names_for(selection)
        by_address = {file.address: file for pair in pairs for file in pair}

        @lru_cache(maxsize=20)
        def rows_of(address: str) -> pa.Table:
            return leading_rows(self._parts(selection.of_files([by_address[address]]), names))

        for version, original in pairs:
            # The original is read first, since only it may have a header.
            rows = rows_of(original.address), rows_of(version.address)
            # Downloads may overlap, but the lists of two stores may have some rows in common.
            is_beside = dirname(version.name) == dirname(original.name)
            if share_rows(*rows, _NO_COINCIDENCE if is_beside and not needs_half else None):
                return version, original
        return None

    @contextmanager
    def snapshot(self, selection: Selection, readers: int) -> Iterator[Snapshot]:
        assert selection.records is not None
        is_thorough = selection.records.is_thorough
        with ExitStack() as stack:
            if self._is_stream:
                stack.enter_context(self._stream_lock)
            yield stack.enter_context(
                closing(RecordSnapshot(selection, self._parts, readers, is_thorough=is_thorough))
            )

    def join(self, shared: RecordSnapshot, chunk: Chunk) -> AbstractContextManager[Snapshot]:
        shared.open_for(chunk, self._parts)
        return closing(shared)

    def _parts(self, selection: Selection, names: ColumnNames) -> Generator[Part, None, None]:
        assert selection.records is not None
        settings = selection.records.settings
        if self._is_stream:
            self._spool.seek(0)
            yield from self._read(
                Input(self._address.label, self._spool, settings, names), settings.format, None
            )
        for file in selection.records.files or ():
            with self._storage.open(_entry(file)) as stream:
                own = settings.model_copy(update=file.part)
                yield from self._read(Input(file.name, stream, own, names), settings.format, file)

    def _read(self, outer: Input, format: str | None, file: SourceFile | None) -> Iterator[Part]:
        with blaming(outer.name), file_errors(outer.name):
            for content, reader in contents(outer, format):
                with blaming(content.name):
                    for piece in reader.read(content):
                        if self._interrupted.is_set():
                            raise CancelledError
                        yield Part(with_partitions(piece, outer.name, content), content, file)


def _entry(file: SourceFile) -> Entry:
    return Entry(file.path, file.size, file.modified, file.stamp)
