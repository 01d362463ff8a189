"""A load's change to a lake table: the files that it adds, and those that it replaces."""

import secrets
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tablehaul import compute as pc
from tablehaul.connectors.folder.output import Output
from tablehaul.connectors.folder.parts import PartWriter
from tablehaul.connectors.lake.books import Books, file_stem, is_own_file
from tablehaul.connectors.lake.tables import Change, LakeTable, Layout
from tablehaul.connectors.lake.witness import WitnessChoice
from tablehaul.connectors.messages import (
    FILE_COLUMN,
    ORDER_COLUMN,
    Commit,
    DataFile,
    Load,
    Published,
    Removal,
)
from tablehaul.connectors.protocols import Context
from tablehaul.errors import CancelledError, DataError, TransientError, erased_values
from tablehaul.formats.hive import values_in
from tablehaul.formats.parquet import batches_of
from tablehaul.formats.types import to_schema
from tablehaul.storage.base import Storage, within


def schema_after(load: Load, old: pa.Schema | None) -> pa.Schema:
    own = to_schema([replace(c.target, comment=c.source.comment) for c in load.columns], None)
    fields = {field.name: field for field in (() if old is None or load.is_new else old)}
    for column, field in zip(load.columns, own, strict=True):
        if column.change != "keep" or field.name not in fields:
            fields[field.name] = field
    return pa.schema(fields.values())


def needs_deciding(load: Load) -> bool:
    """Otherwise its rows are written straight into the table's files."""
    meets_rows = load.mode != "replace" and not load.is_new and bool(load.key or load.displaced)
    return meets_rows or load.repeats != "impossible"


class LakeLoad:
    def __init__(
        self,
        storage: Storage,
        table: LakeTable,
        output: Output,
        load: Load,
        mark: int,
        interrupted: threading.Event,
    ) -> None:
        self._storage, self._table, self._load, self._mark = storage, table, load, mark
        self._output, self._interrupted = replace(output, partition_by=()), interrupted
        self._staging = Books(storage, table, load.target).staging(mark)
        self._starts_over = load.mode == "replace" or load.is_new
        self.folder = table.folder
        self.schema = schema_after(load, table.schema)
        self._partition_by = output.partition_by

    @cached_property
    def layout(self) -> Layout:
        return self._table.layout(self.schema, self._partition_by)

    def stage(self, part: str, batches: Iterable[pa.RecordBatch]) -> list[DataFile]:
        load = self._load
        if not needs_deciding(load):
            return self._write(part, batches)
        fields = [(column.target.name, column.target.type.arrow) for column in load.columns]
        writer = PartWriter(
            self._output,
            pa.schema(fields + [(ORDER_COLUMN, pa.int64())] * (load.repeats == "last")),
            part,
            None,
            lambda: self._storage.draft(self._staging),
            lambda draft, name: self._storage.put(draft, within(self._staging, name)),
        )
        return [replace(f, name=within(self._staging, f.name)) for f in writer.write_all(batches)]

    def _write(self, part: str, batches: Iterable[pa.RecordBatch]) -> list[DataFile]:
        layout, files = self.layout, []

        def keep(draft: Path, name: str) -> None:
            path = within(self._table.data_folder, name.rpartition("/")[2])
            footer = pq.read_metadata(draft)
            entry = layout.entry(path, draft.stat().st_size, footer, values_in(name))
            self._storage.put(draft, path)
            files.append(DataFile(path, footer.num_rows, entry=entry))

        writer = PartWriter(
            replace(self._output, partition_by=layout.partition_columns),
            layout.schema,
            file_stem(self._mark) + part,
            None,
            lambda: self._storage.draft(self._staging),
            keep,
        )
        writer.write_all(layout.completed(self._whole(batch)) for batch in batches)
        return files

    def _conformed(self, batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        if self._interrupted.is_set():
            raise CancelledError
        try:
            return self._output.conformed(batch, schema)
        except pa.ArrowInvalid as error:
            raise DataError(f"some rows do not fit the table's types: {error}") from error

    def _whole(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        batch = self._conformed(batch, self.schema)
        for field, array in zip(self.schema, batch.columns, strict=True):
            if array.null_count and not field.nullable:
                raise DataError(f"column {field.name!r} allows no NULL in the table, and has one")
        return batch

    def _staged(self, files: Iterable[DataFile]) -> Iterator[pa.RecordBatch]:
        for file in files:
            with self._table.parquet(file.name) as content:
                yield from batches_of(content)

    def _earlier(self, file: DataFile, names: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """In the types that the table is about to have."""
        assert self._table.schema is not None
        schema = pa.schema(map(self.schema.field, names)) if names else self.schema
        kept = set(self._table.schema.names) - set(self._load.cleared)
        for batch in self._table.read(file, [name for name in schema.names if name in kept]):
            yield self._conformed(batch, schema)

    def change(self, commit: Commit, context: Context) -> tuple[Change, Published, int]:
        """Also by how many rows the table grows, leaving removals aside."""
        load, files = self._load, self._table.files()
        books = Books(self._storage, self._table, load.target)
        self._witness = WitnessChoice(load, None if self._starts_over else books.witness)
        self._refuse_erasing(files, [column.name for column in load.users_columns])
        staged = [file for receipt in commit.receipts for file in receipt.files]
        earlier = [] if self._starts_over else files
        direct = [] if needs_deciding(load) else staged
        rewrites = load.cleared or any(c.change in ("widen", "retype") for c in load.columns)
        stale = set(range(len(earlier))) if rewrites else set()
        published, growth = Published(commit.rows), commit.rows
        if commit.removals or load.displaced or (staged and not direct):
            published, growth, stale, added = self._decide(commit, context, earlier, stale)
            if direct:
                published = replace(published, inserted=commit.rows)
                growth += commit.rows
        else:
            rows = chain.from_iterable(self._earlier(earlier[at]) for at in sorted(stale))
            added = self._rewrite(rows)
        removed = files if self._starts_over else [earlier[at] for at in stale]
        witness = self._witness.chosen(self._table, removed)
        change = Change(self.schema, self._partition_by, direct + added, removed, witness)
        return change, published, growth

    def _rewrite(
        self, lasting: Iterable[pa.RecordBatch], changed: Iterable[pa.RecordBatch] = ()
    ) -> list[DataFile]:
        conform, witness = partial(self._conformed, schema=self.schema), self._witness
        rows = chain(
            map(witness.among_lasting, map(conform, lasting)),
            map(witness.among_changed, map(conform, changed)),
        )
        return self._write(secrets.token_hex(3), rows)

    def _refuse_erasing(self, files: Sequence[DataFile], names: Sequence[str]) -> None:
        load = self._load
        for file in files if names else ():
            for batch in self._earlier(file, [*names, *[FILE_COLUMN] * bool(load.displaced)]):
                if load.displaced:
                    batch = batch.filter(pc.is_in(batch[FILE_COLUMN], pa.array(load.displaced)))
                if filled := [n for n in names if batch.column(n).null_count < batch.num_rows]:
                    raise erased_values(filled, [c.target.name for c in load.columns], load.mode)

    def _decide(
        self, commit: Commit, context: Context, earlier: list[DataFile], stale: set[int]
    ) -> tuple[Published, int, set[int], list[DataFile]]:
        from tablehaul.connectors.lake.scratch import open_scratch  # it needs DuckDB

        load = self._load
        staged = [f for receipt in commit.receipts for f in receipt.files if needs_deciding(load)]
        with open_scratch(self.schema, context) as scratch:
            own = replace(load, key=()) if self._starts_over and load.mode == "append" else load
            staging, receipt = scratch.stage(own, self._staged(staged))
            if receipt.rows != sum(file.rows for file in staged):
                raise TransientError("the staged files have changed.")
            removals = []
            for removal in commit.removals:
                keys = self._staged(removal.receipt.files)
                both = scratch.stage(removal.staging.load, keys, is_removal=True)
                removals.append(Removal(*both, removal.rows, removal.marked_at))
            # Rows with no key are filled by pairing all of them.
            takes_all = load.mode == "append" and bool(load.fill)
            if takes_all:
                scratch.take_all(chain.from_iterable(map(self._earlier, earlier)))
            elif names := scratch.sought_columns:
                spans = {} if removals or load.displaced or stale else self._spans(staged)
                for at, file in enumerate(earlier):
                    if self._may_reach(file, spans):
                        scratch.look_through(at, self._earlier(file, names))
            for at in scratch.find_concerned():
                scratch.take_concerned(at, earlier[at].rows, self._earlier(earlier[at]))
            published, growth, shrinking = scratch.decide(staging, receipt, removals)
            stale = stale | shrinking
            lasting = (
                batch
                for at in ([] if takes_all else sorted(stale))
                for batch in scratch.lasting_rows(at, earlier[at].rows, self._earlier(earlier[at]))
            )
            added = self._rewrite(lasting, scratch.new_rows())
        return published, growth, set(range(len(earlier))) if takes_all else stale, added

    def _spans(self, staged: Sequence[DataFile]) -> dict[str, tuple[Any, Any]]:
        """The lowest and highest staged values of the key's columns of integers and times."""
        load, spans = self._load, {}
        for name in load.sought_by[:1] + tuple(n for n in load.sought_by[1:] if n == load.cursor):
            type = self.schema.field(name).type
            if not (pa.types.is_integer(type) or pa.types.is_temporal(type)):
                continue
            ends, nulls = [], 0
            for batch in self._staged(staged):
                nulls += batch.column(name).null_count
                ends += pc.min_max(batch.column(name)).as_py().values()
            if ends and not nulls:
                spans[name] = (min(ends), max(ends))
        return spans

    def _may_reach(self, file: DataFile, spans: dict[str, tuple[Any, Any]]) -> bool:
        """By its footer, so that a run with only recent keys reads only recent files."""
        if not (spans and is_own_file(file.name)):
            return True
        with self._table.parquet(file.name) as content:
            footer = content.metadata
        paths = [footer.schema.column(at).path for at in range(footer.num_columns)]
        for name, (low, high) in spans.items():
            if paths.count(stored := self._table.stored_name(footer, name)) != 1:
                continue
            groups = map(footer.row_group, range(footer.num_row_groups))
            stated = [group.column(paths.index(stored)).statistics for group in groups]
            if all(
                s and s.has_min_max and type(s.min) is type(low) and (s.max < low or s.min > high)
                for s in stated
            ):
                return False
        return True
