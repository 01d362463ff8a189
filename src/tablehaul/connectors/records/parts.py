"""The pieces in which a source of records hands them over."""

from collections.abc import Callable, Generator
from dataclasses import replace

from tablehaul import compute as pc
from tablehaul.config.tables import TableSettings
from tablehaul.connectors.messages import Selection, SourceFile
from tablehaul.errors import DataError
from tablehaul.formats.base import Cells, Input, Piece, Records
from tablehaul.formats.naming import ColumnNames
from tablehaul.frozen import frozen
from tablehaul.spelling import numbers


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
        changed = {}
        for name, own in getattr(self.input.settings, "columns", {}).items():
            cells = records.columns.get(own.copy_of or name)
            if cells and (own.copy_of or own.format):
                changed[name] = _with_commas(cells) if numbers.has_a_comma(own.format) else cells
        return replace(records, columns={**records.columns, **changed}) if changed else records


def _with_commas(cells: Cells) -> Cells:
    """A `format` is that of text. What the file holds as a number has a point whatever it says."""
    if not cells.kinds & {"number", "float"}:
        return cells
    values = pc.replace_substring(cells.values, ".", ",")
    if cells.is_string is not None:
        values = pc.if_else(cells.is_string, cells.values, values)
    return replace(cells, values=values)


# Gives the same parts each time that it is called.
Parts = Callable[[Selection, ColumnNames], Generator[Part, None, None]]


def names_for(selection: Selection) -> ColumnNames:
    sought = selection.records
    assert sought is not None
    return ColumnNames(mentioned_columns(sought.settings), sought.order, is_fixed=sought.is_fixed)


def mentioned_columns(settings: TableSettings) -> list[str]:
    own = [name for name, c in settings.columns.items() if not (c.adds_a_column or c.file_name)]
    listed = [
        *(settings.key or ()),
        *(settings.cursor or ()),
        *(settings.select or ()),
        *settings.exclude,
        *(c.copy_of for c in settings.columns.values() if c.copy_of),
    ]
    return [*own, *(name for name in listed if "*" not in name)]
