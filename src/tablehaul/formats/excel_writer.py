"""Writing xlsx. A value that a cell's number would change is written as text."""

import shutil
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import pyarrow as pa
import xlsxwriter

from tablehaul.config.files import WriteSettings
from tablehaul.errors import DataError
from tablehaul.formats.base import Writer
from tablehaul.spelling.printing import as_text
from tablehaul.storage.scratch import ScratchFolder

_MOST_COLUMNS, _MOST_CHARACTERS, _DIGITS = 16_384, 32_767, 15
# Before it, Excel's calendar has a day too many.
_FIRST_DAY = date(1900, 3, 1).toordinal()
_FORMATS = {datetime: "yyyy-mm-dd hh:mm:ss", date: "yyyy-mm-dd", time: "hh:mm:ss"}


class ExcelWriter(Writer):
    def __init__(self, sink: pa.NativeFile, schema: pa.Schema, settings: WriteSettings) -> None:
        if len(schema) > _MOST_COLUMNS:
            raise DataError(f"a sheet has at most {_MOST_COLUMNS:,} columns")
        self._sink, self._names = sink, schema.names
        self._folder = ScratchFolder()
        self._path = f"{self._folder.name}/book.xlsx"
        options = {"constant_memory": True, "tmpdir": self._folder.name, "use_zip64": True}
        self._book = xlsxwriter.Workbook(self._path, options)
        self._sheet = self._book.add_worksheet()
        self._formats = {
            kind: self._book.add_format({"num_format": f}) for kind, f in _FORMATS.items()
        }
        self._row = int(settings.header)
        for at, field in enumerate(schema):
            self._sheet.set_column(at, at, 20 if pa.types.is_timestamp(field.type) else 12)
            if settings.header:
                self._write_text(0, at, field.name)

    def write(self, batch: pa.RecordBatch) -> None:
        texts = [as_text(array).to_pylist() for array in batch.columns]
        values = [
            text if "[ns" in str(array.type) or array.type == pa.float32() else array.to_pylist()
            for array, text in zip(batch.columns, texts, strict=True)
        ]
        for row in range(batch.num_rows):
            for at, column in enumerate(values):
                if (value := column[row]) is not None:
                    is_single = (
                        batch.schema.types[at] == pa.float32() if isinstance(value, str) else False
                    )
                    self._write(
                        self._row + row, at, float(value) if is_single else value, texts[at][row]
                    )
        self._row += batch.num_rows

    def _write(self, row: int, at: int, value: Any, text: str) -> None:
        if isinstance(value, bool):
            self._sheet.write_boolean(row, at, value)
        elif isinstance(value, int | float | Decimal) and _fits_a_number(Decimal(text)):
            self._sheet.write_number(row, at, float(value))
        elif isinstance(value, date | time) and _fits_a_date(value):
            self._sheet.write_datetime(row, at, value, self._formats[type(value)])
        else:
            self._write_text(row, at, text)

    def _write_text(self, row: int, at: int, text: str) -> None:
        """Never a formula, a link or a number, whatever it looks like."""
        if len(text.encode("utf-16-le")) > 2 * _MOST_CHARACTERS:
            raise DataError(
                f"column {self._names[at]!r}, row {row + 1:,}: a cell holds at most "
                f"{_MOST_CHARACTERS:,} characters. Use `cut`, or another format."
            )
        if text.startswith("<r>") and text.endswith("</r>"):
            # The library would take it for its own markup.
            self._sheet.write_rich_string(row, at, text[:1], text[1:2], text[2:])
        else:
            self._sheet.write_string(row, at, text)

    def close(self) -> None:
        with self._folder:
            self._book.close()
            with open(self._path, "rb") as file:
                shutil.copyfileobj(file, self._sink)


def _fits_a_number(number: Decimal) -> bool:
    if not number.is_finite() or (number.is_zero() and number.is_signed()):
        return False
    digits = "".join(map(str, number.as_tuple().digits)).strip("0")
    return len(digits) <= _DIGITS and -300 < number.adjusted() < 300


def _fits_a_date(value: date | time) -> bool:
    is_plain = not getattr(value, "tzinfo", None) and not getattr(value, "microsecond", 0)
    return is_plain and (isinstance(value, time) or value.toordinal() >= _FIRST_DAY)
