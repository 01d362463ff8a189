"""Records as a table. Types come from a sample, and every later value is held to them."""

import copy
import re
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import accumulate, chain, islice, pairwise
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.config.tables import ColumnSettings
from tablehaul.connectors.messages import FILE_COLUMN, Chunk, Reach, Selection, SourceFile, Window
from tablehaul.connectors.protocols import Reader, Snapshot
from tablehaul.connectors.records.columns import RecordColumn
from tablehaul.connectors.records.findings import Findings
from tablehaul.connectors.records.key_forms import KeyWriting
from tablehaul.connectors.records.parts import Part, Parts, mentioned_columns, names_for
from tablehaul.connectors.records.ranking import (
    refuse_cursor_of_text,
    refuse_lost_column,
    rows_without_key,
)
from tablehaul.connectors.records.reach import Reaching
from tablehaul.connectors.records.respelling import Respelling
from tablehaul.connectors.state import DateOrders, KeyForms
from tablehaul.errors import (
    ConfigError,
    DataError,
    FilesDiffer,
    ReadAgain,
    SampleMisled,
    missing_keys,
)
from tablehaul.formats.base import Cells, Records
from tablehaul.formats.naming import ColumnNames
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.shapes import name_of
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import TEXT, ValueType
from tablehaul.schema.values import BadCell, BadRow, Batch
from tablehaul.spelling.printing import as_text
from tablehaul.spelling.reading import Spelling, read_values

if TYPE_CHECKING:
    from tablehaul.connectors.records.filtering import Filter

_SAMPLE_BYTES = 1 << 20
_CHUNK_BYTES = 256 << 20
_LONGEST_VALUE_SHOWN = 40


class RecordSnapshot(Snapshot, Reader):
    def __init__(
        self, selection: Selection, parts: Parts, readers: int, *, is_thorough: bool
    ) -> None:
        assert selection.records is not None
        self._selection, self._sought = selection, selection.records
        self._settings = settings = self._sought.settings
        self.readers = readers
        self._found = Findings(settings)
        # None for a file whose records each name their own.
        self._columns_by_file: dict[str, set[str] | None] = {}
        self._lock = threading.Lock()
        self._reaching = Reaching()
        self._filter: Filter | None = None
        self.has_records = False

        self._respelling = Respelling(settings, self._sought.date_orders)
        self._key_writing = KeyWriting(self._sought)
        self._keyless: list[str] = []  # where rows with no key were seen

        self._names = names_for(selection)
        self._new_parts: Callable[[], Generator[Part, None, None]] = lambda: self._parts_of(
            parts, self._selection
        )
        self._parts = self._new_parts()
        self._lowest: Window | None = None
        try:
            self._look_at(is_thorough)
            self._glance_at_later_files(parts)
        except BaseException:
            self.close()
            raise

    @property
    def _columns(self) -> dict[str, RecordColumn]:
        return self._found.columns

    def _look_at(self, is_thorough: bool) -> None:
        sample = self._survey(is_thorough)
        self._is_sample = sample is not None and self._has_more
        self._found.decide()
        if self._is_sample and (self._found.are_in_doubt or self._torn()):
            self._is_sample, sample = False, self._survey(True)
            self._found.decide()
        if torn := self._torn():
            self._parts.close()
            self._respelling.study(((p.input, p.records()) for p in self._new_parts()), torn)
            self._parts, self._found.columns = self._new_parts(), {}
            sample = self._survey(True)
            self._found.decide()
        is_ranked = self._selection.order or self._selection.window
        for name in self._columns.keys() & (self._settings.cursor or ()) if is_ranked else ():
            refuse_cursor_of_text(self._columns[name], self._settings)
        if sample is None:
            self._parts = self._new_parts()
        self._waiting: Iterator[Part] = chain(sample or (), self._parts)
        self.table = Table(self._selection.table, tuple(self._table_columns()))

    def _torn(self) -> list[str]:
        may_differ = len(self._found.inputs) > 1 or self._sought.date_orders
        return (
            self._respelling.torn(self._columns.values(), self._found.inputs.values())
            if may_differ
            else []
        )

    def date_orders(self) -> DateOrders:
        return self._respelling.date_orders(self._columns.values(), self._found.inputs.values())

    def key_forms(self) -> KeyForms:
        return self._key_writing.forms

    def _parts_of(self, parts: Parts, selection: Selection) -> Generator[Part, None, None]:
        with closing(parts(selection, self._names)) as found:
            for part in found:
                if self._respelling.concerns(part.input):
                    yield replace(
                        part, piece=self._respelling.respelled(part.input, part.records())
                    )
                else:
                    yield part

    def _glance_at_later_files(self, parts: Parts) -> None:
        """Until each column that the settings name has been seen."""
        missing = self._found.unseen_columns
        for file in self._sought.later_files:
            if not missing:
                return
            alone = ColumnNames(mentioned_columns(self._settings))
            with closing(parts(self._selection.of_files([file]), alone)) as its_parts:
                for part in islice(its_parts, 1):
                    self._found.names_by_file[part.input.name] = names = set(part.records().columns)
                    missing -= names

    def close(self) -> None:
        if self._filter:
            self._filter.close()
        self._parts.close()

    def _survey(self, is_thorough: bool) -> list[Part] | None:
        """The parts that were looked at, unless they were too many to keep."""
        sample: list[Part] | None = None if self.has_records else []
        size, self._has_more = 0, False
        for part in self._parts:
            records = part.records()
            self.has_records = True
            self._note_file(part, records)
            self.absent_is_null |= records.are_keyed
            self._found.add(part, records)
            size += records.size
            if sample is not None:
                sample.append(replace(part, piece=records))
            if size > 2 * _SAMPLE_BYTES and not is_thorough:
                self._has_more = True
                break
            sample = sample if size < 32 * _SAMPLE_BYTES else None
        return sample

    def _note_file(self, part: Part, records: Records) -> None:
        self._key_writing.add(part.input.name, records)
        if part.file is None or part.file.address in self._columns_by_file:
            return
        names = None if records.are_keyed else records.columns.keys() - records.unnamed
        is_fussy = self._sought.needs_like_files or not self._sought.may_lose_columns
        is_unlike = is_fussy and any(other != names for other in self._columns_by_file.values())
        self._columns_by_file[part.file.address] = names
        if is_unlike and self._sought.needs_like_files:
            raise FilesDiffer(self._selection.files.index(part.file))
        if is_unlike and not self._sought.may_lose_columns:
            refuse_lost_column(self._selection.files, self._columns_by_file, self._settings)

    def _table_columns(self) -> Iterator[Column]:
        yield from self._found.table_columns()
        if not self._columns:
            for name in self._sought.columns:
                self._columns[name] = RecordColumn(name, ColumnSettings())
                yield Column(name, self._columns[name].type, is_written=True)
        for name in self._file_columns() if self._columns else ():
            if name in self._columns:
                raise ConfigError(
                    f"the table has a column {name!r} already; use another name for `file_name`"
                )
            yield Column(name, TEXT)

    def _file_columns(self) -> list[str]:
        named = [name for name, own in self._settings.columns.items() if own.file_name]
        return [*named, FILE_COLUMN] if self._sought.has_labels else named

    def select_anew(self, selection: Selection) -> None:
        self._parts.close()
        self._selection, self._lowest, self._keyless = selection, selection.window, []
        self._waiting = self._parts = self._new_parts()

    def read_as(self, column: Column, goal: ValueType, *, strictly: bool) -> Column:
        own = self._columns[column.name]
        own.aim_at(goal, strictly=strictly, is_sample=self._is_sample)
        return replace(column, type=own.type, is_respelled=own.is_respelled)

    def remarks(self, columns: Sequence[ColumnPlan]) -> list[str]:
        return self._found.remarks(columns)

    def partial_columns(self, files: Sequence[SourceFile] = ()) -> set[str]:
        known = self._columns_by_file
        found = [known.get(file.address) for file in files] or known.values()
        sets = [names for names in found if names is not None]
        return {name for name in self._columns if any(name not in names for names in sets)}

    def columns_by_file(self) -> list[set[str]]:
        return list(self._found.names_by_file.values())

    def found_settings(self) -> dict[str, Any]:
        return self._found.as_settings()

    def highest(self) -> Reach | None:
        window = self._selection.window
        column = window and self._columns.get(window.cursor.column)
        return self._reaching.reach(column.type) if column else None

    def split(self, count: int) -> list[Chunk]:
        """Whichever reader is free takes the next part. A worker takes a run of whole files."""
        if not self.workers:
            return [Chunk(index) for index in range(self.readers)]
        files = self._selection.files
        step = min(_CHUNK_BYTES, sum(file.size for file in files) // self.workers + 1)
        runs = [before // step for before in accumulate((f.size for f in files[:-1]), initial=0)]
        starts = [at for at, run in enumerate(runs) if not at or run != runs[at - 1]]
        return [Chunk(at, f"{a}:{b}") for at, (a, b) in enumerate(pairwise([*starts, len(files)]))]

    def share(self) -> "RecordSnapshot":
        """With all that the sample decided, and nothing that is open."""
        shared = copy.copy(self)
        shared._settings = self._settings.without_secrets(is_stream=not self._sought.files)
        shared._sought = replace(self._sought, settings=shared._settings)
        shared._selection = replace(self._selection, records=shared._sought)
        shared._found = Findings(shared._settings)
        shared._found.columns = self._columns
        shared._filter, shared.workers = None, 0
        del shared._parts, shared._new_parts, shared._waiting
        return shared

    def open_for(self, chunk: Chunk, parts: Parts) -> None:
        """Of one that was shared."""
        start, end = map(int, chunk.condition.split(":")) if chunk.condition else (0, None)
        own = self._selection.of_files(self._selection.files[start:end])
        self._new_parts = lambda: self._parts_of(parts, own)
        self._waiting = self._parts = self._new_parts()

    def all_parts(self) -> Iterator[Part]:
        return self._waiting

    def explain(self, columns: Sequence[ColumnPlan]) -> str:
        self._passes(Records({}, pa.array([], pa.int64())))
        names = list(self._found.inputs)
        found = ", ".join(
            f"{key}: {value!r}" for key, value in self.found_settings().items() if key != "columns"
        )
        return (
            ", ".join(names[:5])
            + f" and {len(names) - 5:,} more" * (len(names) > 5)
            + f"\n{found}" * bool(found)
        )

    @contextmanager
    def reader(self, index: int) -> Iterator[Reader]:
        yield self

    def read(self, columns: Sequence[ColumnPlan], chunk: Chunk) -> Iterator[Batch]:
        while True:
            with self._lock:
                part = next(self._waiting, None)
                if part is None:
                    return
                self._found.inputs[part.input.name] = part.input
            records = part.records()
            self._note_file(part, records)
            yield self._batch(part, records, columns)

    def _cells(self, records: Records, name: str) -> Cells:
        return records.columns.get(name) or Cells(
            pa.nulls(len(records.numbers), pa.string()), frozenset()
        )

    def _converted(self, records: Records, name: str) -> tuple[pa.Array, list[int]]:
        column, cells = self._columns[name], self._cells(records, name)
        if self._is_sample and not column.is_like_sample(cells):
            raise SampleMisled
        values, bad_rows = column.convert(cells, is_sample=self._is_sample)
        if bad_rows and self._is_sample:
            raise SampleMisled
        return values, bad_rows

    def _passes(self, records: Records) -> pa.Array | None:
        if not self._settings.where:
            return None
        with self._lock:
            if self._filter is None:
                from tablehaul.connectors.records.filtering import Filter

                has_secrets = self._settings.exclude or any(
                    c.mask for c in self._settings.columns.values()
                )
                self._filter = Filter(
                    self._settings.where, self._columns, may_show_values=not has_secrets
                )
        converted = {name: self._converted(records, name) for name in self._filter.names}
        shown = {n: self._columns[n].as_its_clock_showed(v) for n, (v, _) in converted.items()}
        passes = self._filter.passes(shown, len(records.numbers))
        # A row that cannot be judged goes on, to be reported.
        doubtful = pa.array([row for _, rows in converted.values() for row in rows], pa.int64())
        return (
            pc.or_(passes, pc.is_in(pa.arange(0, len(passes)), doubtful))
            if len(doubtful)
            else passes
        )

    def _batch(self, part: Part, records: Records, columns: Sequence[ColumnPlan]) -> Batch:
        if self._is_sample:
            for name in records.columns.keys() - self.table.names:
                values = records.columns[name].values
                if name not in records.unnamed or values.null_count < len(values):
                    raise SampleMisled
        self._note_highest(records)
        if self._lowest and self._lowest.low is not None:
            name = self._lowest.cursor.column
            values = self._converted(records, name)[0]
            low = read_values(pa.array([self._lowest.low]), self._columns[name].type, Spelling())[0]
            records = records.filtered(pc.greater_equal(values, low).fill_null(True))
        if (passes := self._passes(records)) is not None:
            records = records.filtered(passes)
        arrays, bad_cells = [], []
        for at, plan in enumerate(columns):
            name = plan.source.name
            if name not in self._columns:
                text = part.file.label if part.file and name == FILE_COLUMN else part.input.name
                arrays.append(pa.repeat(text, len(records.numbers)))
                continue
            values, found = self._column(records, plan, at)
            arrays.append(values)
            bad_cells += found

        def place(number: int) -> str:
            return f"{part.input.name}, {records.unit} {number:,}"

        if (key := self._sought.merged_by) and (keyless := rows_without_key(records, list(key))):
            with self._lock:
                self._keyless += map(place, keyless)
            if len(self._keyless) > 1:
                raise DataError(missing_keys(key, f"{self._keyless[0]} and {self._keyless[1]}"))
            if self._sought.has_other_rows and not part.file:
                raise ReadAgain("a record has no key, and could replace another that has none")
            if self._sought.has_other_rows:
                raise DataError(
                    missing_keys(key, f"{self._keyless[0]}, and perhaps earlier files' rows,")
                )

        # A row that cannot be taken apart may hold any column's value.
        may_be_kept = len(columns) >= len(self.table.columns) and not any(
            c.shape and c.shape.mask for c in columns
        )
        bad = [
            BadRow(place(row.number), row.reason, row.text if may_be_kept else None)
            for row in records.malformed
        ]
        return Batch(
            arrays, bad_cells, records.counts, lambda row: place(records.numbers[row].as_py()), bad
        )

    def _column(
        self, records: Records, plan: ColumnPlan, at: int
    ) -> tuple[pa.Array, list[BadCell]]:
        name = plan.source.name
        column, cells = self._columns[name], self._cells(records, name)
        is_for_a_shape = plan.shape and plan.shape.needs_text
        is_verbatim = plan.read != TEXT or column.stays_as_written(plan.target.type)
        if is_for_a_shape or (plan.as_text and is_verbatim):
            return column.text(cells, plan.read), []
        values, bad_rows = self._converted(records, name)
        texts = as_text(cells.values.take(bad_rows)).to_pylist() if bad_rows else []
        if plan.as_text:
            # An append finds the records of an overlap again by their values.
            is_matched = self._selection.window is not None and self._settings.mode == "append"
            values = column.carried_as_text(cells, values, is_matched=is_matched)
        return values, [
            _bad_cell(row, at, text, column.type, column.spelling)
            for row, text in zip(bad_rows, texts, strict=True)
        ]

    def _note_highest(self, records: Records) -> None:
        window = self._selection.window
        if window and window.cursor.column in records.columns:
            values = self._converted(records, window.cursor.column)[0]
            with self._lock:
                self._reaching.add(values)


def _bad_cell(row: int, at: int, text: str, type: ValueType, spelling: Spelling) -> BadCell:
    format, zone = spelling.format, spelling.zone
    shown = text if len(text) <= _LONGEST_VALUE_SHOWN else text[:_LONGEST_VALUE_SHOWN] + "..."
    what = f"{type.native.name if type.native else name_of(type) or type}"
    what = f"varchar({type.length})" if what == "text" and type.length else what
    what += f" in the format {format}" * bool(format)
    if pa.types.is_timestamp(type.arrow) and re.search(r":\d\d[.,]\d{6}0*[1-9]", text):
        what += ", which holds only microseconds"
    elif pa.types.is_timestamp(type.arrow) and zone:
        what += f", or is a time that {zone} has twice or not at all"
    return BadCell(
        row,
        at,
        f"{shown!r} is not exactly {'an' if what[0] in 'aeioAEIO' else 'a'} {what}",
        text,
        cure=None,
    )
