"""Writing CSV that keeps NULL, empty text and every other value apart."""

import codecs

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.config.files import WriteSettings
from tablehaul.errors import DataError
from tablehaul.formats.base import Writer
from tablehaul.spelling.arrays import joined, some
from tablehaul.spelling.printing import as_text

_NEWLINES = {"LF": "\n", "CRLF": "\r\n", "CR": "\r"}
_STARTS_A_FORMULA = r"^\s*[=+\-@]|^[\t\r]"


def write_lines(sink: pa.NativeFile, lines: pa.Array) -> None:
    sink.write(_as_one(lines, "\n").as_buffer())


def _as_one(lines: pa.Array, newline: str) -> pa.Scalar:
    everything = pa.ListArray.from_arrays([0, len(lines)], joined(lines, newline))
    return pc.binary_join(everything, "")[0]


def escape_of(settings: WriteSettings) -> str:
    """Empty if quotes are doubled."""
    escape = "" if settings.escape == settings.quote else settings.escape or ""
    return escape or "\\" * (settings.quoting == "none")


def _one_of(characters: str) -> str:
    return "[" + "".join(f"\\x{{{ord(character):x}}}" for character in characters) + "]"


class CsvWriter(Writer):
    def __init__(self, sink: pa.NativeFile, schema: pa.Schema, settings: WriteSettings) -> None:
        self._sink, self._settings, self._escape = sink, settings, escape_of(settings)
        self._encoder = codecs.getincrementalencoder(settings.encoding)()
        self._is_text = [
            field.type == pa.string() or isinstance(field.type, pa.JsonType) for field in schema
        ]
        # Other delimiters too, so that no reader has to wonder which one is meant.
        marks = _one_of("\r\n,;\t|" + settings.quote + self._escape + settings.delimiter)
        self._needs_quotes = rf"{marks}|^$|^[ \x{{feff}}]|[ \x1a]$"
        self._quotes_only_text = settings.delimiter in ",;\t|" and not settings.null_text
        if settings.header:
            self._write([pa.array([name]) for name in schema.names], [True] * len(schema))

    def write(self, batch: pa.RecordBatch) -> None:
        self._write(batch.columns, self._is_text)

    def _write(self, arrays: list[pa.Array], are_text: list[bool]) -> None:
        settings = self._settings
        fields = map(self._field, map(as_text, arrays), are_text)
        lines = pc.binary_join_element_wise(*fields, settings.delimiter)
        text = _as_one(lines, _NEWLINES[settings.newline])
        try:
            is_utf8 = settings.encoding == "utf-8"
            self._sink.write(text.as_buffer() if is_utf8 else self._encoder.encode(text.as_py()))
        except UnicodeError:
            raise DataError(f"some text cannot be written in {settings.encoding}") from None

    def _field(self, text: pa.Array, is_text: bool) -> pa.Array:
        settings = self._settings
        if is_text and settings.escape_formulas:
            text = pc.if_else(
                pc.match_substring_regex(text, _STARTS_A_FORMULA), joined("'", text), text
            )
        if settings.quoting == "none":
            text = self._escaped(text, "\r\n" + settings.delimiter[0])
        elif settings.quoting == "all":
            text = self._quoted(text)
        elif is_text or not self._quotes_only_text:
            needs = pc.match_substring_regex(text, self._needs_quotes)
            if some(needs := pc.or_(needs, pc.equal(text, settings.null_text))):
                text = pc.if_else(needs, self._quoted(text), text)
        return text.fill_null(settings.null_text)

    def _quoted(self, text: pa.Array) -> pa.Array:
        quote = self._settings.quote
        inner = (
            self._escaped(text, quote)
            if self._escape
            else pc.replace_substring(text, quote, quote * 2)
        )
        return joined(quote, inner, quote)

    def _escaped(self, text: pa.Array, characters: str) -> pa.Array:
        mark = self._escape.replace("\\", "\\\\")
        return pc.replace_substring_regex(text, _one_of(characters + self._escape), mark + r"\0")
