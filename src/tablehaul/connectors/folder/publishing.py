"""Working out a table's files after a load: which stay, which are rewritten, and which are new."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.connectors.folder.comparing import IS_NEW, comparing, with_columns
from tablehaul.connectors.folder.log import CommitLog, Head
from tablehaul.connectors.folder.output import Output
from tablehaul.connectors.folder.parts import PartWriter
from tablehaul.connectors.messages import FILE_COLUMN, DataFile, Load, Overwrite, Removal, Staging
from tablehaul.errors import (
    CancelledError,
    DataError,
    TransientError,
    UnsupportedError,
    unmatched_removal,
)
from tablehaul.formats.types import to_schema
from tablehaul.schema.ordering import order_kind
from tablehaul.spelling.arrays import some
from tablehaul.spelling.reading import Spelling, read_values
from tablehaul.storage.base import Storage, within


def schema_of(load: Load) -> pa.Schema:
    earlier = load.existing.columns if load.existing and load.mode == "append" else ()
    columns = {column.name: column for column in earlier}
    for column in load.columns:
        columns[column.target.name] = replace(column.target, comment=column.source.comment)
    comment = load.comments.get("", load.existing.comment if load.existing else None)
    return to_schema(list(columns.values()), comment)


def rewrites(load: Load) -> bool:
    """Readers take a folder's columns from one file, so all files must agree."""
    changed = any(column.change != "keep" for column in load.columns)
    return load.mode == "append" and not load.is_new and bool(changed or load.fill or load.cleared)


class StagedTable:
    def __init__(
        self,
        storage: Storage,
        log: CommitLog,
        output: Output,
        staging: Staging,
        interrupted: threading.Event,
    ) -> None:
        self._storage, self._log, self._output = storage, log, output
        self._staging, self._load, self._interrupted = staging.name, staging.load, interrupted
        self.schema = schema_of(staging.load)
        self._head = Head()

    def write(
        self, part: str, batches: Iterable[pa.RecordBatch], *, at_least_one: bool = False
    ) -> list[DataFile]:
        load = self._load
        is_ordered = load.cursor and order_kind(load.column(load.cursor).target.type) not in (
            None,
            "text",
        )
        writer = PartWriter(
            self._output,
            self.schema,
            f"part-{self._staging.rpartition('-')[2]}-{part}",
            load.cursor if is_ordered else None,
            lambda: self._storage.draft(self._log.staging(self._staging)),
            lambda draft, name: self._storage.put(draft, self._log.staged(self._staging, name)),
        )
        try:
            return writer.write_all(batches, at_least_one=at_least_one)
        except pa.ArrowInvalid as error:
            raise DataError(f"some rows do not fit the table's types: {error}") from error

    def _read(self, file: DataFile) -> Iterator[pa.RecordBatch]:
        if not self._output.format.reads_back:
            raise UnsupportedError(
                f"{self._output.format_name} files cannot be rewritten; run with --full-refresh"
            )
        is_earlier = file.name in self._head.files
        path = (
            within(self._log.folder, file.name)
            if is_earlier
            else self._log.staged(self._staging, file.name)
        )
        if (entry := self._storage.entry(path)) is None:
            raise TransientError(f"{self._storage.address(path)} has gone.")
        with self._storage.open(entry) as stream:
            for batch in self._output.read_back(
                file.name, stream, self._head.schema if is_earlier else self.schema
            ):
                if self._interrupted.is_set():
                    raise CancelledError
                yield batch

    def files_after(
        self, head: Head, staged: list[DataFile]
    ) -> tuple[list[DataFile], list[DataFile]]:
        """Those with the earlier rows, and those with the new ones."""
        load, self._head = self._load, head
        if load.mode == "replace" or not head.files:
            # One empty file, so that readers still find the columns.
            return [], staged or self.write("empty", (), at_least_one=True)
        earlier = list(head.files.values())
        if load.overwrites:
            self._refuse_overwrites(load.overwrites, staged, earlier)
        stale = earlier if rewrites(load) else list(filter(self._has_displaced_rows, earlier))
        if stale:
            kept = (
                [file for file in earlier if file not in set(stale)]
                if len(stale) < len(earlier)
                else []
            )
            earlier = kept + self.write(
                "earlier",
                chain.from_iterable(map(self._lasting_rows, stale)),
                at_least_one=not kept and not staged,
            )
        if load.fill and staged:
            with comparing(load, map(self._read, staged), map(self._read, earlier)) as comparison:
                pairs = zip(earlier, comparison.new_values(), strict=True)
                earlier = self.write(
                    "filled",
                    (b for file, more in pairs for b in with_columns(self._read(file), more)),
                )
        if (twins := load.twins) and staged:
            count_new = partial(self._count_new, staged, earlier)
            if (new := count_new(twins.compared)) and any(new > count_new(i) for i in twins.ids):
                raise DataError(twins.complaint)
        if load.key and staged:
            return earlier, self._without_known_rows(staged, earlier)
        return earlier, staged

    def without(
        self, removal: Removal, keys: "StagedTable", files: list[DataFile]
    ) -> list[DataFile]:
        """The files, of which those with rows to remove are written anew."""
        load, lasting, removed = removal.staging.load, [], 0
        with comparing(
            load, map(keys._read, removal.receipt.files), map(self._read, files)
        ) as comparison:
            for at, (file, marks) in enumerate(
                zip(files, comparison.marks_of_other_rows(), strict=True)
            ):
                keep = list(marks)
                if count := sum(batch.num_rows - batch.column(0).true_count for batch in keep):
                    rows = (
                        batch.filter(batch.column(IS_NEW))
                        for batch in with_columns(self._read(file), keep)
                    )
                    lasting += self.write(f"rest-{keys._staging[-6:]}-{at}", rows)
                    removed += count
                else:
                    lasting.append(file)
        if removed != removal.rows:
            raise unmatched_removal(removal.rows, removed)
        return lasting

    def _refuse_overwrites(
        self, overwrites: Sequence[Overwrite], staged: list[DataFile], earlier: list[DataFile]
    ) -> None:
        def by_label(batches: Iterable[pa.RecordBatch]) -> Counter[str]:
            counts: Counter[str] = Counter()
            for batch in batches:
                for pair in batch.column(FILE_COLUMN).value_counts().to_pylist():
                    counts[pair["values"]] += pair["counts"]
            return counts

        load = replace(self._load, key=overwrites[0].compared)
        had, again = by_label(chain.from_iterable(map(self._read, earlier))), Counter[str]()
        if any(file.rows for file in staged):
            with comparing(load, map(self._read, staged), map(self._read, earlier)) as comparison:
                pairs = zip(staged, comparison.marks_of_new_rows(), strict=True)
                marked = (b for file, marks in pairs for b in with_columns(self._read(file), marks))
                again = by_label(batch.filter(pc.invert(batch.column(IS_NEW))) for batch in marked)
        got = by_label(chain.from_iterable(map(self._read, staged)))
        for overwrite in overwrites:
            for label in overwrite.labels:
                kept = (got if overwrite.only_if_halved else again)[label]
                if had[label] >= overwrite.fewest_rows and 2 * kept < had[label]:
                    raise DataError(overwrite.complaint.format(label))

    def _is_displaced(self, batch: pa.RecordBatch) -> pa.Array:
        return pc.is_in(batch.column(FILE_COLUMN), pa.array(self._load.displaced, pa.string()))

    def _has_displaced_rows(self, file: DataFile) -> bool:
        return bool(self._load.displaced) and any(
            map(some, map(self._is_displaced, self._read(file)))
        )

    def _lasting_rows(self, file: DataFile) -> Iterator[pa.RecordBatch]:
        for batch in self._read(file):
            if self._load.displaced:
                batch = batch.filter(pc.invert(self._is_displaced(batch)))
            yield batch.select(
                [name for name in batch.schema.names if name not in self._load.cleared]
            )

    def _without_known_rows(
        self, staged: list[DataFile], earlier: list[DataFile]
    ) -> list[DataFile]:
        with comparing(
            self._load, map(self._read, staged), self._overlapping(staged, earlier)
        ) as comparison:
            pairs = zip(staged, comparison.marks_of_new_rows(), strict=True)
            marked = (
                batch for file, marks in pairs for batch in with_columns(self._read(file), marks)
            )
            return self.write("new", (batch.filter(batch.column(IS_NEW)) for batch in marked))

    def _count_new(
        self, staged: list[DataFile], earlier: list[DataFile], compared: tuple[str, ...]
    ) -> int:
        load = replace(self._load, key=compared)
        with comparing(
            load, map(self._read, staged), self._overlapping(staged, earlier)
        ) as comparison:
            marks = chain.from_iterable(comparison.marks_of_new_rows())
            return sum(batch.column(0).true_count for batch in marks)

    def _overlapping(
        self, staged: Sequence[DataFile], earlier: Sequence[DataFile]
    ) -> Iterator[Iterable[pa.RecordBatch]]:
        """Equal rows have equal cursors, so those below all the staged ones need no look."""
        cursor = self._load.cursor
        if (
            cursor is None
            or order_kind(type := self._load.column(cursor).target.type) in (None, "text")
            or type.is_text
        ):
            yield from map(self._read, earlier)
            return
        least = [pc.min(batch.column(cursor)) for file in staged for batch in self._read(file)]
        lowest = pc.min(pa.array(least, type.arrow))

        def reaches(values: pa.Array) -> pa.Array:
            return pc.or_kleene(values.is_null(), pc.greater_equal(values, lowest))

        for file in earlier:
            top = file.highest[1] if file.highest and file.highest[0] == cursor else None
            if some(reaches(read_values(pa.array([top], pa.string()), type, Spelling()))):
                yield (batch.filter(reaches(batch.column(cursor))) for batch in self._read(file))
