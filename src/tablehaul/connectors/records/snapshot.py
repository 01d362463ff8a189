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
from tablehaul.config.tables import ColumnSettings, TableSettings
from tablehaul.connectors.messages import (
    FILE_COLUMN,
    Chunk,
    DateOrders,
    Selection,
    SourceFile,
    Window,
)
from tablehaul.connectors.protocols import Reader, Snapshot
from tablehaul.connectors.records.columns import RecordColumn
from tablehaul.connectors.records.ranking import refuse_cursor_of_text, rows_without_key
from tablehaul.connectors.records.respelling import Respelling
from tablehaul.errors import ConfigError, DataError, FilesDiffer, SampleMisled, missing_keys
from tablehaul.formats.base import Cells, Input, Piece, Records
from tablehaul.formats.naming import ColumnNames, refuse_width
from tablehaul.frozen import frozen
from tablehaul.schema import ordering
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.shapes import name_of
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import TEXT, ValueType
from tablehaul.schema.values import BadCell, BadRow, Batch
from tablehaul.spelling import numbers
from tablehaul.spelling.printing import as_text
from tablehaul.spelling.reading import Spelling, read_values
from tablehaul.spelling.survey import Habits

if TYPE_CHECKING:
    from tablehaul.connectors.records.filtering import Filter

_SAMPLE_BYTES = 1 << 20
_CHUNK_BYTES = 256 << 20
_MOST_FILE_NOTES = 5
_LONGEST_VALUE_SHOWN = 40


@frozen
class Part:
    piece: Piece
    input: Input
    file: SourceFile | None = None

    def records(self) -> Records:
        try:
            records = self.piece() if callable(self.piece) else self.piece
        except DataError as error:
            raise DataError(f"{self.input.name}: {error}") from error
        copies = {
            name: records.columns[own.copy_of]
            for name, own in getattr(self.input.settings, "columns", {}).items()
            if own.copy_of in records.columns
        }
        return replace(records, columns={**records.columns, **copies}) if copies else records


# Gives the same parts each time that it is called.
Parts = Callable[[Selection, ColumnNames], Generator[Part, None, None]]


class RecordSnapshot(Snapshot, Reader):
    def __init__(
        self, selection: Selection, parts: Parts, readers: int, *, is_thorough: bool
    ) -> None:
        assert selection.records is not None
        self._selection, self._sought = selection, selection.records
        self._settings = settings = self._sought.settings
        self.readers = readers
        self._columns: dict[str, RecordColumn] = {}
        self._named: set[str] = set()
        self._inputs: dict[str, Input] = {}
        # None for a file whose records each name their own.
        self._columns_by_file: dict[str, set[str] | None] = {}
        self._surveyed: dict[str, set[str]] = {}
        self._lock = threading.Lock()
        self._highest: Any = None
        self._filter: Filter | None = None
        self.has_records = False

        self._respelling = Respelling(settings, self._sought.date_orders)
        self._keyless: list[str] = []  # where rows with no key were seen

        self._names = ColumnNames(
            _mentioned(settings), self._sought.order, is_fixed=self._sought.is_fixed
        )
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

    def _look_at(self, is_thorough: bool) -> None:
        sample = self._survey(is_thorough)
        self._is_sample = sample is not None and self._has_more
        self._decide()
        if self._is_sample and (self._is_in_doubt() or self._torn()):
            self._is_sample, sample = False, self._survey(True)
            self._decide()
        if torn := self._torn():
            self._parts.close()
            self._respelling.study(((p.input, p.records()) for p in self._new_parts()), torn)
            self._parts, self._columns = self._new_parts(), {}
            sample = self._survey(True)
            self._decide()
        is_ranked = self._selection.order or self._selection.window
        for name in self._columns.keys() & (self._settings.cursor or ()) if is_ranked else ():
            refuse_cursor_of_text(self._columns[name], self._settings)
        if sample is None:
            self._parts = self._new_parts()
        self._waiting: Iterator[Part] = chain(sample or (), self._parts)
        self.table = Table(self._selection.table, tuple(self._table_columns()))

    def _torn(self) -> list[str]:
        may_differ = len(self._inputs) > 1 or self._sought.date_orders
        return (
            self._respelling.torn(self._columns.values(), self._inputs.values())
            if may_differ
            else []
        )

    def date_orders(self) -> DateOrders:
        return self._respelling.date_orders(self._columns.values(), self._inputs.values())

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
        missing = set(_mentioned(self._settings)) - self._columns.keys()
        for file in self._sought.later_files:
            if not missing:
                return
            one = replace(self._selection, records=replace(self._sought, files=(file,)))
            with closing(parts(one, ColumnNames(_mentioned(self._settings)))) as its_parts:
                for part in islice(its_parts, 1):
                    self._surveyed[part.input.name] = names = set(part.records().columns)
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
            self._note_columns(part, records)
            self.absent_is_null |= records.are_keyed
            self._inputs[part.input.name] = part.input
            self._named |= records.columns.keys() - records.unnamed
            if part.file:
                self._surveyed.setdefault(part.input.name, set()).update(records.columns)
            for name, cells in records.columns.items():
                if name not in self._columns:
                    self._columns[name] = RecordColumn(
                        name,
                        self._settings.columns.get(name, ColumnSettings()),
                        is_key=name in (self._settings.key or ()),
                    )
                self._columns[name].add(cells)
            refuse_width(len(self._columns))
            size += records.size
            if sample is not None:
                sample.append(replace(part, piece=records))
            if size > 2 * _SAMPLE_BYTES and not is_thorough:
                self._has_more = True
                break
            sample = sample if size < 32 * _SAMPLE_BYTES else None
        return sample

    def _note_columns(self, part: Part, records: Records) -> None:
        if part.file is None or part.file.address in self._columns_by_file:
            return
        names = None if records.are_keyed else records.columns.keys() - records.unnamed
        if self._sought.needs_like_files and any(
            other != names for other in self._columns_by_file.values()
        ):
            raise FilesDiffer(self._selection.files.index(part.file))
        self._columns_by_file[part.file.address] = names

    def _decide(self) -> None:
        settings = self._settings
        proven = [c.survey.numbers.proven for c in self._columns.values() if c.speaks_for_its_file]
        marks = set().union(*proven)
        stated = numbers.stated(settings.decimal_mark)
        delimiters = {file.found.get("delimiter") for file in self._inputs.values()}
        likely = ";" in delimiters or (numbers.COMMA in marks and "," not in delimiters)
        others_mark = marks.pop() if len(marks) == 1 else None
        habits = Habits(stated, settings.date_order, others_mark, likely, "," not in delimiters)
        for column in self._columns.values():
            column.decide(habits)

    def _is_in_doubt(self) -> bool:
        is_open = any(c.verdict.is_open and c.survey.has_values for c in self._columns.values())
        return (
            is_open
            or bool(set(_mentioned(self._settings)) - self._columns.keys())
            or bool(self._settings.where and not all(c.has_values for c in self._columns.values()))
        )

    def _table_columns(self) -> Iterator[Column]:
        for name, column in self._columns.items():
            if name in self._named or not column.survey.is_blank:
                yield Column(name, column.type, is_written=True, is_respelled=column.is_respelled)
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
        of_files = {
            note: name for name, file in reversed(self._inputs.items()) for note in file.notes
        }
        remarks = [f"{name}: {note}" for note, name in of_files.items()][:_MOST_FILE_NOTES]
        for plan in columns:
            column = self._columns.get(plan.source.name)
            if (
                column
                and column.verdict.remark
                and not plan.shape
                and column.type is column.verdict.type
                and not self._settings.columns.get(column.name, ColumnSettings()).type
            ):
                remarks.append(f"column {column.name!r} is kept as text: {column.verdict.remark}")
            if column and column.has_borrowed_mark and not plan.shape:
                remarks.append(
                    f"column {column.name!r} was read as {column.verdict.format}, like the "
                    f"others; `format` sets this"
                )
        return remarks

    def partial_columns(self) -> set[str]:
        sets = [names for names in self._columns_by_file.values() if names is not None]
        return {name for name in self._columns if any(name not in names for names in sets)}

    def columns_by_file(self) -> list[set[str]]:
        return list(self._surveyed.values())

    def found_settings(self) -> dict[str, Any]:
        first, *others = [file.found for file in self._inputs.values()] or [{}]
        common = {
            key: value for key, value in first.items() if all(o.get(key) == value for o in others)
        }
        formats = {
            name: {"format": c.verdict.format}
            for name, c in self._columns.items()
            if c.verdict.format
        }
        return {**common, "columns": formats}

    def highest(self) -> tuple[ordering.OrderKind, str] | None:
        if self._highest is None:
            return None
        assert self._selection.window is not None
        type = self._columns[self._selection.window.cursor.column].type
        kind = ordering.order_kind(type)
        if kind is None:
            raise ConfigError(
                f"the cursor is {type}, but should be a timestamp, a date, a number or text"
            )
        return kind, ordering.spell(kind, as_text(self._highest)[0].as_py())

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
        shared._inputs, shared._surveyed, shared._filter, shared.workers = {}, {}, None, 0
        del shared._parts, shared._new_parts, shared._waiting
        return shared

    def open_for(self, chunk: Chunk, parts: Parts) -> None:
        """Of one that was shared."""
        start, end = map(int, chunk.condition.split(":")) if chunk.condition else (0, None)
        sought = replace(self._sought, files=self._selection.files[start:end])
        self._new_parts = lambda: self._parts_of(parts, replace(self._selection, records=sought))
        self._waiting = self._parts = self._new_parts()

    def all_parts(self) -> Iterator[Part]:
        return self._waiting

    def explain(self, columns: Sequence[ColumnPlan]) -> str:
        self._passes(Records({}, pa.array([], pa.int64())))
        names = list(self._inputs)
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
                self._inputs[part.input.name] = part.input
            records = part.records()
            self._note_columns(part, records)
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
        passes = self._filter.passes(
            {name: values for name, (values, _) in converted.items()}, len(records.numbers)
        )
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
            if self._sought.has_other_files:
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
                top = pc.max(
                    values if self._highest is None else pa.concat_arrays([values, self._highest])
                )
                self._highest = pa.array([top]) if top.is_valid else None


def _bad_cell(row: int, at: int, text: str, type: ValueType, spelling: Spelling) -> BadCell:
    format, zone = spelling.format, spelling.zone
    shown = text if len(text) <= _LONGEST_VALUE_SHOWN else text[:_LONGEST_VALUE_SHOWN] + "..."
    what = f"{type.native.name if type.native else name_of(type) or type}"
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


def _mentioned(settings: TableSettings) -> list[str]:
    own = [name for name, c in settings.columns.items() if not (c.adds_a_column or c.file_name)]
    listed = [
        *(settings.key or ()),
        *(settings.cursor or ()),
        *(settings.select or ()),
        *settings.exclude,
    ]
    return [*own, *(name for name in listed if "*" not in name)]
