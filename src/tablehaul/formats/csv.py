"""CSV, and its likes with other delimiters."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.codecs.csv_splitter import FieldSplitter
from tablehaul.codecs.text_scanner import Oddity
from tablehaul.config.files import ReadSettings, WriteSettings
from tablehaul.errors import DataError
from tablehaul.formats.base import Cells, Format, Input, Malformed, Piece, Records, Writer
from tablehaul.formats.csv_dialect import (
    UNIT_SEPARATOR,
    Dialect,
    SampleRow,
    find_dialect,
    may_keep_escapes,
)
from tablehaul.formats.csv_writer import CsvWriter, escape_of
from tablehaul.formats.decoding import BLOCK_BYTES, utf8_blocks
from tablehaul.formats.footers import without_footer
from tablehaul.formats.layout import find_layout
from tablehaul.formats.naming import fold
from tablehaul.formats.types import TextTypes
from tablehaul.frozen import frozen

_LINE = re.compile(rb"[^\r\n]*(\r\n?|\n|\Z)")
_STATED_DELIMITER = re.compile(rb'"?sep=(.)"?(\r\n?|\n)')
_UNCLOSED = "; a quote may be left open"


class Csv(Format):
    extension = "csv"
    types = TextTypes()
    is_text = True
    delimiter: ClassVar[str] = ","

    def read(self, file: Input) -> Iterator[Piece]:
        return without_footer(self._pieces(file), file.settings)

    def _pieces(self, file: Input) -> Iterator[Piece]:
        text, settings = _Text(file), file.settings
        skipped = text.skip_lines(settings.skip_lines or 0)
        quote = (settings.quote or '"') if settings.stray_quotes else ""
        settings = settings.model_copy(update={"quote": ""}) if quote else settings
        if stated := _STATED_DELIMITER.match(text.waiting):
            settings = settings.model_copy(
                update={"delimiter": settings.delimiter or stated[1].decode()}
            )
            text.skip_lines(1)
        while True:
            dialect = find_dialect(text.waiting, settings, self.delimiter, is_whole=text.is_whole)
            rows = dialect.sample(text.waiting, text.line, is_whole=text.is_whole)
            if len(rows) > 2 or text.is_whole:
                break
            text.extend()
        if settings.header is False and settings.names:
            file = _with_names_as_in(skipped, file, dialect)
        if not rows and not (settings.header is False and settings.names):
            return
        parser = replace(_Parser.of(file, dialect, rows, text), loose_quote=quote)
        while True:
            ends, lines, widths, line_count = dialect.framer.frame(text.waiting, text.is_whole)
            if len(ends) or text.is_whole:
                numbers = pc.add(lines.cast(pa.int64()), text.line)
                content = text.take(ends[-1].as_py() if len(ends) else 0, line_count)
                yield partial(parser.parse, content, ends, numbers, widths)
            if text.is_whole:
                return
            text.extend()

    def _written(self, settings: WriteSettings) -> WriteSettings:
        return settings.over(WriteSettings.model_construct(delimiter=self.delimiter))

    def settings_to_read_back(self, written: WriteSettings) -> dict[str, Any]:
        written = self._written(written)
        return {
            "encoding": written.encoding,
            "delimiter": written.delimiter,
            "quote": "" if written.quoting == "none" else written.quote,
            "escape": escape_of(written),
            "trim": False,
            "skip_lines": 0,
            "header": written.header,
            "null_text": [written.null_text],
            "empty_rows": "keep",
            "totals": "keep",
        }

    def writer(self, sink: pa.NativeFile, schema: pa.Schema, settings: WriteSettings) -> Writer:
        return CsvWriter(sink, schema, self._written(settings))


def _with_names_as_in(skipped: bytes, file: Input, dialect: Dialect) -> Input:
    """A skipped header that has the given names in another order says where the columns are."""
    given = {fold(name): name for name in file.settings.names or ()}
    rows = dialect.sample(skipped, 1, is_whole=True)
    found = [fold(cell) for row in rows for cell in row.cells]
    if found == list(given) or sorted(found) != sorted(given):
        return file
    file.notes.append("its header has the columns in another order than `names`, and was followed")
    names = [given[name] for name in found]
    return replace(file, settings=file.settings.model_copy(update={"names": names}))


def _without_quotes(text: pa.Array, quote: str) -> pa.Array:
    is_quoted = pc.match_substring_regex(text, f"(?s)^\\x{ord(quote):02x}.*\\x{ord(quote):02x}$")
    inner = pc.replace_substring(pc.utf8_slice_codeunits(text, 1, -1), quote * 2, quote)
    return pc.if_else(is_quoted, inner, text)


class Tsv(Csv):
    extension = "tsv"
    delimiter = "\t"


class _Text:
    """What has been read of the file, and not yet taken."""

    def __init__(self, file: Input) -> None:
        self._file, self._blocks = file, utf8_blocks(file)
        self.waiting, self.line, self.is_whole = b"", 1, False
        self.extend()

    def extend(self) -> None:
        """At least doubles it, so that a long record is not scanned too often."""
        parts, size, most = [self.waiting], len(self.waiting), self._file.settings.max_record_size
        if size > most:
            raise self._file.too_large(self.line, _UNCLOSED)
        while size <= min(max(2 * len(self.waiting), BLOCK_BYTES // 2), most) and not self.is_whole:
            parts.append(block := next(self._blocks, None) or b"")
            size, self.is_whole = size + len(block), not block
        self.waiting = b"".join(parts)
        if self.is_whole:
            self.waiting = self.waiting.removesuffix(b"\x1a")  # how DOS ended a file

    def take(self, size: int, lines: int) -> memoryview:
        taken, self.waiting = memoryview(self.waiting)[:size], self.waiting[size:]
        self.line += lines
        return taken

    def skip_lines(self, count: int) -> bytes:
        """Gives the last of them."""
        line = b""
        while count and (self.waiting or not self.is_whole):
            found = _LINE.match(self.waiting)
            assert found is not None
            if found.end() == len(self.waiting) and not self.is_whole:
                self.extend()
            else:
                line = bytes(self.take(found.end(), 1))
                count -= 1
        return line


@frozen
class _Parser:
    dialect: Dialect
    settings: ReadSettings
    names: list[str]
    unnamed: frozenset[str]
    # The counts of fields that a sound record may have. Those beyond the names must be empty.
    widths: frozenset[int]
    header: list[str] | None
    loose_quote: str = ""  # taken off after the fields are split

    @classmethod
    def of(cls, file: Input, dialect: Dialect, rows: list[SampleRow], text: _Text) -> "_Parser":
        """Takes the header, and all above it, from the text."""
        settings = file.settings
        if not rows:
            return cls(
                dialect, settings, list(settings.names or ()), frozenset(), frozenset({1}), None
            )
        layout = find_layout(file, rows)
        names, data = layout.names, rows[layout.rows_before_data :]
        delimiter = "none" if dialect.delimiter == UNIT_SEPARATOR else dialect.delimiter
        file.found.update(
            delimiter=delimiter,
            quote=dialect.quote or "none",
            escape=dialect.escape or "none",
            trim=dialect.trim,
        )
        if not dialect.escapes_outside:
            file.found["escape_outside_quotes"] = False
        if (
            dialect.delimiter == "\t"
            and settings.quote is None
            and dialect.may_join_lines(text.waiting[: rows[-1].end], rows)
        ):
            file.notes.append(
                "quotes join some of its lines into one row; if they are only text, set `quote: "
                "none`"
            )
        if settings.escape is None and may_keep_escapes(dialect, text.waiting):
            file.notes.append(
                "backslashes outside quotes are kept as text; if they are escapes, set `escape`"
            )
        header = None
        if layout.rows_before_data:
            last = rows[layout.rows_before_data - 1]
            if file.found["header"] and last.is_misquoted:
                raise DataError(
                    f"line {last.line}, the header, has a quote out of place; set `quote` or "
                    f"`escape`"
                )
            header = (
                list(last.cells)
                if file.found["header"] and settings.empty_rows == "skip" and len(names) > 1
                else None
            )
            text.take(last.end, dialect.framer.frame(text.waiting[: last.end], True)[3])
        # A delimiter at the end of the header alone, or of every other row, adds no column.
        named = max(
            (at + 1 for at, name in enumerate(names) if name not in layout.unnamed), default=0
        )
        widths = {len(names)}
        if data and len(usual := {len(row.cells) for row in data}) == 1:
            [width] = usual
            if width >= named and not any("".join(row.cells[len(names) :]).strip() for row in data):
                widths = {width}
        return cls(dialect, settings, names, layout.unnamed, frozenset(widths), header)

    @property
    def _respells(self) -> bool:
        """Whether the splitter cannot take the records as they are."""
        return self.dialect.trim or len(self.dialect.delimiter.encode()) > 1

    def parse(
        self, content: memoryview, ends: pa.Array, numbers: pa.Array, widths: pa.Array
    ) -> Records:
        malformed: list[Malformed] = []
        counts: Counter[str] = Counter()
        is_regular = not self._respells and self.widths == {len(self.names)}
        odd = (
            pc.indices_nonzero(pc.not_equal(widths, len(self.names)))
            if is_regular
            else pa.arange(0, len(ends))
        )
        if len(odd):
            parts: list[bytes | memoryview] = []
            bounds, dropped, done = [0, *ends.to_pylist()], [], 0
            for at, width in zip(odd.to_pylist(), widths.take(odd).to_pylist(), strict=True):
                mended = self._mended(
                    record := bytes(content[bounds[at] : bounds[at + 1]]), width, counts
                )
                if isinstance(mended, str):
                    malformed.append(
                        Malformed(numbers[at].as_py(), mended, record.decode().rstrip("\r\n"))
                    )
                is_kept = isinstance(mended, bytes)
                dropped += [at] * (not is_kept)
                parts += [content[done : bounds[at]], mended if isinstance(mended, bytes) else b""]
                done = bounds[at + 1]
            content = memoryview(b"".join([*parts, content[done:]]))
            numbers = numbers.filter(
                pc.invert(pc.is_in(pa.arange(0, len(ends)), pa.array(dropped, pa.int64())))
            )
        arrays = self._fields(content, len(numbers))
        if quote := self.loose_quote:
            arrays = [_without_quotes(array, quote) for array in arrays]
        if self.header and (is_header := self._is_header_again(arrays)) is not None:
            counts["repeated headers skipped"] += pc.sum(is_header).as_py()
            *arrays, numbers = (array.filter(pc.invert(is_header)) for array in (*arrays, numbers))
        columns = dict(zip(self.names, map(Cells, arrays), strict=True))
        return Records(columns, numbers, "line", malformed, self.unnamed, counts)

    def _mended(self, record: bytes, width: int, counts: Counter[str]) -> bytes | str | None:
        """With one field for each name; or why it cannot be; or None if it is no row."""
        settings, wanted = self.settings, len(self.names)
        if width == Oddity.MISQUOTED:
            return "a quote is not closed, or text follows it; see `quote` and `escape`"
        if width == Oddity.BARE_ESCAPE:
            return (
                'it has \\" outside quotes, unlike the first rows; set `escape` to a backslash, '
                "and `escape_outside_quotes: false` if it is text there"
            )
        if width == Oddity.COMMENT or (
            wanted > 1 and width in (Oddity.BLANK, 1) and not record.strip()
        ):
            return None
        fields = list(self.dialect.fields(record))
        if width == Oddity.ONLY_DELIMITERS and settings.empty_rows == "skip":
            counts["empty rows skipped"] += 1
            return None
        is_sound = len(fields) in self.widths and not any(f.strip() for f in fields[wanted:])
        if len(fields) > wanted and not is_sound and settings.extra_fields == "fail":
            may_be_escaped = f"\\{self.dialect.delimiter}".encode() in record
            cure = "escape" if may_be_escaped and settings.escape is None else "extra_fields"
            return f"it has {len(fields)} fields, not {wanted}; see `{cure}`"
        if len(fields) < wanted and not is_sound and settings.missing_fields == "fail":
            cure = (
                "`comment` would skip it"
                if record.startswith(b"#")
                else "`missing_fields: allow` would make the rest NULL"
            )
            return f"it has {len(fields)} of {wanted} fields; {cure}"
        fields = fields[:wanted] + [self._null] * (wanted - len(fields))
        # After an escape, a line end is part of the value.
        is_escaped = self.dialect.escape and fields[-1].endswith(self.dialect.escape)
        ending = record[len(record.rstrip(b"\r\n")) :] if is_escaped else b"\r\n"
        return self._delimiter.join(fields).encode() + ending

    @property
    def _null(self) -> str:
        """How a mended record spells it. A noncharacter, if an empty field is text."""
        return "" if self.settings.empty_is_null else "\uffff"

    @property
    def _delimiter(self) -> str:
        return (
            UNIT_SEPARATOR if len(self.dialect.delimiter.encode()) > 1 else self.dialect.delimiter
        )

    def _fields(self, content: memoryview, count: int) -> list[pa.Array]:
        dialect, settings = self.dialect, self.settings
        ends_a_field = dialect.delimiter[0] + "\r\n" if dialect.escapes_outside else ""
        splitter = FieldSplitter(
            len(self.names),
            self._delimiter.encode(),
            dialect.quote.encode(),
            dialect.escape.encode(),
            (dialect.escape + dialect.quote + ends_a_field).encode(),
            bool(dialect.escapes_outside),
            [text.encode() for text in (self._null, *settings.null_text)],
            settings.quoted_null_text,
        )
        with suppress(ValueError):
            arrays = splitter.split(content)
            if all(len(array) == count for array in arrays):
                return arrays
        raise DataError(
            "its records cannot be told apart for sure; set `delimiter`, `quote` and `escape`"
        )

    def _is_header_again(self, arrays: list[pa.Array]) -> pa.Array | None:
        """As in files that were joined end to end."""
        same = None
        for array, name in zip(arrays, self.header or (), strict=False):
            is_name = pc.equal(
                array if same is not None else pc.utf8_ltrim(array, "\ufeff"), name
            ).fill_null(not name)
            same = is_name if same is None else pc.and_(same, is_name)
            if not pc.any(same).as_py():
                return None
        return same
