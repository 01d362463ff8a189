"""Workbooks: xlsx, xls and ods in, and xlsx out."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, time
from itertools import chain, islice
from typing import IO, Any

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from tablehaul import compute as pc
from tablehaul.config.files import WriteSettings
from tablehaul.errors import DataError, did_you_mean
from tablehaul.formats.base import WRITTEN, Cells, Format, Input, Piece, Records, Writer
from tablehaul.formats.batches import text_of
from tablehaul.formats.compression import refuse_expansion
from tablehaul.formats.footers import without_footer
from tablehaul.formats.layout import SAMPLE_ROWS, Row, find_layout
from tablehaul.formats.types import TextTypes
from tablehaul.schema.types import ValueType
from tablehaul.schema.values import BATCH_CELLS
from tablehaul.spelling.arrays import only

# A sheet is held whole in memory, with its empty cells.
_MOST_CELLS = 100_000_000
_MOST_BYTES = 4 << 30
_CELL = re.compile(rb"""\br=["']([A-Z]{1,3})([0-9]{1,10})["'][^>/]*>""")

_UNSOLVED = re.compile(rb'<c r="(\w+)"(?: s="\d+")?><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')

NumberedRow = tuple[int, list[Any]]


class SheetTypes(TextTypes):
    def as_kept(self, array: pa.Array, type: ValueType) -> pa.Array:
        return only(array, pc.not_equal(array, "")) if array.type == pa.string() else array


class Excel(Format):
    extension = "xlsx"
    types = SheetTypes()
    reads_back = False
    most_rows = 1_048_575

    def parts(self, file: Input) -> list[str]:
        with _workbook(file) as (book, _):
            hidden = (s.name for s in book.sheets_metadata if s.visible != SheetVisibleEnum.Visible)
            file.notes.extend(
                f"its hidden sheet {name!r} is loaded only by name, with `sheet`" for name in hidden
            )
            return _sheets_with_cells(book)

    def read(self, file: Input) -> Iterator[Piece]:
        with _workbook(file) as (book, unsolved):
            name = _choose_sheet(book, file)
            if cell := unsolved.get(f"xl/worksheets/sheet{book.sheet_names.index(name) + 1}.xml"):
                raise DataError(
                    f"cell {cell} has a formula but no result; open and save it in a spreadsheet"
                )
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            cells = (
                sheet.iter_rows(preserve_errors=True, empty_as_none=True)
                if sheet.start
                else iter(())
            )
            rows = islice(enumerate(cells, 1), file.settings.skip_lines or 0, None)
            yield from without_footer(_records(file, rows), file.settings)

    def settings_to_read_back(self, written: WriteSettings) -> dict[str, Any]:
        return {"skip_lines": 0, "header": written.header, "empty_rows": "keep", "totals": "keep"}

    def writer(self, sink: pa.NativeFile, schema: pa.Schema, settings: WriteSettings) -> Writer:
        from tablehaul.formats.excel_writer import ExcelWriter

        return ExcelWriter(sink, schema, settings)


@contextmanager
def _workbook(file: Input) -> Iterator[tuple[CalamineWorkbook, dict[str, str]]]:
    if file.head().lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise DataError("it is HTML or XML under a workbook's name; open it, and save it as xlsx")
    with file.seekable() as stream:
        try:
            unsolved = (
                _look_over(stream, file.settings.max_expansion)
                if zipfile.is_zipfile(stream)
                else {}
            )
            stream.seek(0)
            with CalamineWorkbook.from_filelike(stream) as book:
                yield book, unsolved
        except PasswordError:
            raise DataError("it is protected by a password; save it without one") from None
        except (CalamineError, zipfile.BadZipFile) as error:
            raise DataError(f"it cannot be read as a workbook: {error}") from error


def _look_over(stream: IO[bytes], most_expansion: int) -> dict[str, str]:
    """Refuses a huge sheet, for which the library would end the process.

    Returns, by a sheet's file, a cell whose formula was never worked out, and so reads as empty.
    """
    unsolved = {}
    with zipfile.ZipFile(stream) as archive:
        members = archive.infolist()
        size = sum(member.file_size for member in members)
        refuse_expansion(size, sum(member.compress_size for member in members), most_expansion)
        if size > _MOST_BYTES:
            raise DataError(f"it unpacks to over {_MOST_BYTES >> 30} GB; save it as CSV")
        for member in (m for m in members if "worksheets/" in m.filename):
            width = height = 0
            with archive.open(member) as sheet:
                tail = b""
                while block := sheet.read(1 << 22):
                    found = _CELL.findall(tail + block)
                    widths = (
                        sum((c - 64) * 26**at for at, c in enumerate(name[::-1]))
                        for name in {name for name, _ in found}
                    )
                    width, height = (
                        max(width, *widths, 0),
                        max(height, *(int(row) for _, row in found), 0),
                    )
                    if b"</f>" in block and (cell := _UNSOLVED.search(tail + block)):
                        unsolved[member.filename] = cell[1].decode()
                    tail = block[-200:]
            if width * height > _MOST_CELLS:
                raise DataError(
                    f"a sheet spans {height:,} rows by {width:,} columns, over {_MOST_CELLS:,} "
                    f"cells; clear its stray cells"
                )
    return unsolved


def _sheets_with_cells(book: CalamineWorkbook) -> list[str]:
    names = [
        s.name
        for s in book.sheets_metadata
        if s.typ == SheetTypeEnum.WorkSheet and s.visible == SheetVisibleEnum.Visible
    ]
    return (
        names
        if len(names) == 1
        else [n for n in names if book.get_sheet_by_name(n, load_merged_cells=False).start]
        or names[:1]
    )


def _choose_sheet(book: CalamineWorkbook, file: Input) -> str:
    wanted = file.settings.sheet
    if wanted is None:
        names = _sheets_with_cells(book)
        if len(names) != 1:
            raise DataError(
                f"choose one of its sheets with `sheet`: {', '.join(names or book.sheet_names)}"
            )
        [wanted] = names
    elif wanted not in book.sheet_names:
        hint = did_you_mean(wanted, book.sheet_names) or f" It has: {', '.join(book.sheet_names)}."
        raise DataError(f"it has no sheet {wanted!r}.{hint}")
    file.found["sheet"] = wanted
    return wanted


def _text(value: Any) -> str | None:
    if isinstance(value, CellError):
        return value.value
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    return None if value is None else text_of(value)


def _is_blank(cells: list[Any]) -> bool:
    return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells)


def _records(file: Input, rows: Iterator[NumberedRow]) -> Iterator[Records]:
    first: list[NumberedRow] = []
    sample: list[Row] = []
    for number, cells in rows:
        if sample or not _is_blank(cells):
            first.append((number, cells))
        if not _is_blank(cells):
            sample.append(Row(number, [_text(cell) or "" for cell in cells]))
        if len(sample) == SAMPLE_ROWS:
            break
    if not sample:
        return
    layout, settings = find_layout(file, sample), file.settings
    width = len(sample[0].cells)
    if len(layout.names) != width:
        raise DataError(f"`names` lists {len(layout.names)} columns, but the sheet has {width}")
    above = sample[layout.rows_before_data - 1].line if layout.rows_before_data else 0
    keeps_blanks = settings.empty_rows == "keep" or width == 1
    data = (
        row
        for row in chain(first, rows)
        if row[0] > above and (keeps_blanks or not _is_blank(row[1]))
    )
    while True:
        some = list(islice(data, max(1, BATCH_CELLS // width)))
        columns = {
            name: _cells([cells[at] for _, cells in some], file)
            for at, name in enumerate(layout.names)
        }
        yield Records(
            columns,
            pa.array([number for number, _ in some], pa.int64()),
            "row",
            unnamed=layout.unnamed,
        )
        if not some:
            return


def _cells(values: list[Any], file: Input) -> Cells:
    if time() in values and any(isinstance(value, date) for value in values):
        raise DataError(
            "a column of dates has one before 1900, which a cell cannot hold; make those text"
        )
    texts = list(map(_text, values))
    if file.settings.trim:
        texts = [text and text.strip() for text in texts]
    array = pa.array(
        [None if text in file.settings.null_text else text for text in texts], pa.string()
    )
    # A cell's own number has a point, however the column's text is spelled.
    has_fractions = any(isinstance(value, float) and not value.is_integer() for value in values)
    if not has_fractions:
        return Cells(array)
    is_string = pa.array([not isinstance(value, float) for value in values])
    return Cells(array, WRITTEN | {"number"}, is_string=is_string)
