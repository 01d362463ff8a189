"""The pieces in which a source of records hands them over."""

from collections.abc import Callable, Generator
from dataclasses import replace

from tablehaul.config.tables import TableSettings
from tablehaul.connectors.messages import Selection, SourceFile
from tablehaul.errors import DataError
from tablehaul.formats.base import Input, Piece, Records
from tablehaul.formats.naming import ColumnNames
from tablehaul.frozen import frozen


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
    ]
    return [*own, *(name for name in listed if "*" not in name)]
