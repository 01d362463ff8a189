"""What a look at records has shown of their columns and their files."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from tablehaul.config.tables import ColumnSettings, TableSettings
from tablehaul.connectors.records.columns import RecordColumn
from tablehaul.connectors.records.parts import Part, mentioned_columns
from tablehaul.formats.base import Input, Records
from tablehaul.formats.naming import refuse_width
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.tables import Column
from tablehaul.spelling import numbers
from tablehaul.spelling.survey import Habits

_EXAMPLES = 101  # of which the middle one is least likely to be odd
_MOST_FILE_NOTES = 5
_KEYS_FOR_ROWS = {"names", "expect_columns", "skip_last_rows"}


class Findings:
    def __init__(self, settings: TableSettings) -> None:
        self.settings = settings
        self.columns: dict[str, RecordColumn] = {}
        self.inputs: dict[str, Input] = {}
        self.names_by_file: dict[str, set[str]] = {}
        self._named: set[str] = set()
        self._examples: dict[str, str] = {}

    def add(self, part: Part, records: Records) -> None:
        self.inputs[part.input.name] = part.input
        self._named |= records.columns.keys() - records.unnamed
        if part.file:
            self.names_by_file.setdefault(part.input.name, set()).update(records.columns)
        for name, cells in records.columns.items():
            if name not in self.columns:
                own = self.settings.columns.get(name, ColumnSettings())
                is_key, zone = name in (self.settings.key or ()), self.settings.timezone
                self.columns[name] = RecordColumn(name, own, is_key=is_key, zone=zone)
            self.columns[name].add(cells)
            if name in (self.settings.cursor or ()) and name not in self._examples:
                self._take_example(name, cells.values)
        refuse_width(len(self.columns))

    def _take_example(self, name: str, values: pa.Array) -> None:
        if values.null_count < len(values) and not pa.types.is_temporal(values.type):
            some = sorted(map(str, values.drop_null()[:_EXAMPLES].to_pylist()))
            self._examples[name] = some[(len(some) - 1) // 2]

    def decide(self) -> None:
        """Gives each column its type, by its own values and the habits of the others."""
        proven = [c.survey.numbers.proven for c in self.columns.values() if c.speaks_for_its_file]
        marks = set().union(*proven)
        stated, order = numbers.stated(self.settings.decimal_mark), self.settings.date_order
        delimiters = {file.found.get("delimiter") for file in self.inputs.values()}
        likely = ";" in delimiters or (numbers.COMMA in marks and "," not in delimiters)
        divide = delimiters == {","} and numbers.POINT in marks
        others_mark = marks.pop() if len(marks) == 1 else None
        habits = Habits(stated, order, others_mark, likely, "," not in delimiters, divide)
        for column in self.columns.values():
            column.decide(habits)

    @property
    def unseen_columns(self) -> set[str]:
        """Of those that the settings name."""
        return set(mentioned_columns(self.settings)) - self.columns.keys()

    @property
    def are_in_doubt(self) -> bool:
        columns = self.columns.values()
        return bool(
            any(c.verdict.is_open and c.survey.has_values for c in columns)
            or self.unseen_columns
            or (self.settings.where and not all(c.has_values for c in columns))
        )

    def table_columns(self) -> Iterator[Column]:
        for name, column in self.columns.items():
            if name in self._named or not column.survey.is_blank:
                yield Column(
                    name,
                    column.type,
                    is_written=True,
                    is_respelled=column.is_respelled,
                    example=self._examples.get(name, ""),
                )

    def remarks(self, plans: Sequence[ColumnPlan]) -> list[str]:
        of_files = {
            note: name for name, file in reversed(self.inputs.items()) for note in file.notes
        }
        remarks = [f"{name}: {note}" for note, name in of_files.items()][:_MOST_FILE_NOTES]
        has_rows = any("header" in file.found for file in self.inputs.values())
        idle = self.settings.model_fields_set & ({"fields"} if has_rows else _KEYS_FOR_ROWS)
        remarks += [f"`{key}` has no effect on this format" for key in sorted(idle) if self.inputs]
        for plan in plans:
            column = self.columns.get(plan.source.name)
            if column is None or plan.shape:
                continue
            is_declared = self.settings.columns.get(column.name, ColumnSettings()).type
            if column.verdict.remark and column.type is column.verdict.type and not is_declared:
                remarks.append(f"column {column.name!r} is kept as text: {column.verdict.remark}")
            if column.has_borrowed_mark:
                remarks.append(
                    f"column {column.name!r} was read as {column.verdict.format}, like the "
                    f"others; `format` sets this"
                )
        return remarks

    def as_settings(self) -> dict[str, Any]:
        first, *others = [file.found for file in self.inputs.values()] or [{}]
        common = {
            key: value for key, value in first.items() if all(o.get(key) == value for o in others)
        }
        formats = {
            name: {"format": c.verdict.format}
            for name, c in self.columns.items()
            if c.verdict.format
        }
        return {**common, "columns": formats}
