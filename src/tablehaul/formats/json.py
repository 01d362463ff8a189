"""JSON: an array, one value after another, or records somewhere inside a document."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.config.files import WriteSettings
from tablehaul.errors import DataError
from tablehaul.formats.base import MOST_LEVELS, Format, Input, Malformed, Piece, Writer
from tablehaul.formats.batches import Number, of_objects, steps_of
from tablehaul.formats.csv_writer import write_lines
from tablehaul.formats.decoding import BLOCK_BYTES, utf8_blocks
from tablehaul.formats.types import TextTypes
from tablehaul.schema.types import ValueType
from tablehaul.spelling.arrays import joined, only
from tablehaul.spelling.printing import as_json, json_objects

_SPACE = re.compile(r"[ \t\r\n\x1e]*")
_LINE_END = re.compile(r"[\r\n]")
_ESCAPE = re.compile(r'(?s)\\(?:(["\\/bfnrt]|u[0-9a-fA-F]{4})|(.))')
_LONGEST_ESCAPE = 6
_USUAL_WRAPPERS = ("data", "results", "records", "rows")
_TOO_DEEP = f"it is nested over {MOST_LEVELS} levels deep"

Found = tuple[int, Any, int] | Malformed


class _RepeatedKey(ValueError):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs) and any(content[key] != value for key, value in pairs):
        raise _RepeatedKey("an object has one key twice, with different values")
    return content


# Numbers stay as they were written.
DECODER = json.JSONDecoder(
    parse_float=Number,
    parse_int=Number,
    parse_constant=Number,
    object_pairs_hook=_object,
    strict=False,
)


def _with_escapes_mended(blocks: Iterator[bytes], *, drops: bool) -> Iterator[bytes]:
    """An escape that a block cuts in two is held back for the next."""

    def mended(found: re.Match[str]) -> str:
        return found[0] if found[1] else "" if drops else found[2]

    held = ""
    for block in blocks:
        text = held + block.decode()
        cut = max(len(text) - _LONGEST_ESCAPE, 0)
        starts = (found.start() for found in _ESCAPE.finditer(text) if found.end() > cut)
        cut = min(next(starts, cut), cut)
        text, held = text[:cut], text[cut:]
        if text := _ESCAPE.sub(mended, text):
            yield text.encode()
    yield _ESCAPE.sub(mended, held).encode()


class JsonTypes(TextTypes):
    has_lists = True
    limits = replace(TextTypes.limits, nan=False, infinite_floats=False)

    def as_kept(self, array: pa.Array, type: ValueType) -> pa.Array:
        if type.kind != "json":
            return array
        return only(array, pc.not_equal(pc.ascii_trim_whitespace(array), "null"))


class Json(Format):
    extension = "json"
    types = JsonTypes()
    is_text = True
    is_lines: ClassVar[bool] = False

    def read(self, file: Input) -> Iterator[Piece]:
        document = _Document(file)
        if document.peek():
            yield from of_objects(file, document.records(self.is_lines), "line")

    def settings_to_read_back(self, written: WriteSettings) -> dict[str, Any]:
        return {"encoding": "utf-8", "records": ""}

    def writer(self, sink: pa.NativeFile, schema: pa.Schema, settings: WriteSettings) -> Writer:
        return _JsonWriter(sink, schema, is_array=not self.is_lines)


class JsonLines(Json):
    extension = "jsonl"
    is_lines = True


class _Document:
    """Walks the outer brackets. The library decodes each value inside them."""

    def __init__(self, file: Input) -> None:
        self._file, self._blocks = file, utf8_blocks(file)
        if (rule := file.settings.bad_escapes) != "fail":
            self._blocks = _with_escapes_mended(self._blocks, drops=rule == "drop")
        self._text, self._at, self._line, self._is_whole = "", 0, 1, False

    def _extend(self) -> bool:
        rest, most = self._text[self._at :], self._file.settings.max_record_size
        if len(rest) > most:
            raise self._file.too_large(self._line, "; if the records are inside it, set `records`")
        parts, size = [rest], len(rest)
        while size <= min(max(2 * len(rest), BLOCK_BYTES // 2), most) and not self._is_whole:
            parts.append(next(self._blocks, b"").decode())
            size, self._is_whole = size + len(parts[-1]), not parts[-1]
        self._text, self._at = "".join(parts), 0
        return size > len(rest)

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def peek(self) -> str:
        while True:
            space = _SPACE.match(self._text, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._text) or not self._extend():
                return self._text[self._at : self._at + 1]

    def _take(self, *marks: str) -> str:
        if (mark := self.peek()) not in marks:
            cut = "" if mark else ", so the file is cut short"
            raise DataError(
                f"line {self._line:,} is not valid JSON: expected {' or '.join(marks)}{cut}"
            )
        self._at += 1
        return mark

    def _decode(self) -> tuple[Any, int]:
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self._at)
                # A number may go on in the next block.
                if end + 2 < len(self._text) or self._is_whole:
                    return value, end
            except json.JSONDecodeError as error:
                is_cut = error.pos + 10 > len(self._text) or error.msg.startswith("Unterminated")
                if self._is_whole or not is_cut:
                    raise
            except RecursionError:
                raise DataError(f"line {self._line:,}: {_TOO_DEEP}") from None
            self._extend()

    def _value(self) -> tuple[int, Any, int]:
        try:
            value, end = self._decode()
        except json.JSONDecodeError as error:
            line = self._line + self._text.count("\n", self._at, error.pos)
            raise DataError(f"line {line:,} is not valid JSON: {error.msg}") from None
        except _RepeatedKey as error:
            raise DataError(f"line {self._line:,}: {error}") from None
        found = self._line, value, end - self._at
        self._advance(end)
        return found

    def _members(self) -> Iterator[str]:
        """Stops before each value, with its key or its position."""
        closing = {"{": "}", "[": "]"}[self._take("{", "[")]
        count = 0
        while self.peek() != closing:
            key = str(count)
            if closing == "}":
                key = self._value()[1]
                self._take(":")
            yield key
            count += 1
            if self.peek() != closing:
                self._take(",", closing)
        self._take(closing)

    def _skip(self) -> None:
        if self.peek() == "[":
            for _ in self._members():
                self._value()
        else:
            self._value()

    def _at_steps(self, steps: list[str]) -> Iterator[Found]:
        mark = self.peek()
        if not steps and mark == "[":
            yield from (self._value() for _ in self._members())
        elif not steps:
            found = self._value()
            yield from [found] * (found[1] is not None)
        else:
            keys = []
            for key in self._members() if mark in ("{", "[") else ():
                keys.append(key)
                if key == steps[0]:
                    yield from self._at_steps(steps[1:])
                else:
                    self._skip()
            if steps[0] not in keys:
                raise DataError(
                    f"`records` leads to {steps[0]!r}, but there is no such key. There are: "
                    f"{', '.join(map(str, keys[:10]))}"
                )

    def _line_record(self) -> Found:
        """One bad line does not spoil the next."""
        while not (end := _LINE_END.search(self._text, self._at)) and self._extend():
            pass
        line, stop = self._line, end.start() if end else len(self._text)
        text, self._at = self._text[self._at : stop], stop
        try:
            return line, DECODER.decode(text.rstrip(", \t")), len(text)
        except ValueError as error:
            return Malformed(line, f"it is not valid JSON: {getattr(error, 'msg', error)}", text)
        except RecursionError:
            return Malformed(line, _TOO_DEEP, text)

    def _is_one_a_line(self) -> bool:
        """Whether the first or the second line is a whole value."""
        for line in self._text[self._at : self._at + 4 * BLOCK_BYTES].split("\n", 2)[:2]:
            try:
                return isinstance(DECODER.decode(line.rstrip(", \t\r")), dict | list)
            except (ValueError, RecursionError):
                continue
        return False

    def _wrapper(self) -> str | None:
        """The key of a lone object that holds its records, where that is beyond doubt."""
        try:
            content, end = DECODER.raw_decode(self._text, self._at)
        except (ValueError, RecursionError):
            # It is too large to be looked at whole, which a single row hardly is.
            found = re.search(r'"([^"\\]+)"\s*:\s*\[\s*\{', self._text)
            if (
                found
                and not self._is_whole
                and (found[1] in _USUAL_WRAPPERS or self._text.find('"') == found.start())
            ):
                return found[1]
            return None
        if self._text[end:].strip():
            return None
        lists = [
            k
            for k, v in content.items()
            if isinstance(v, list) and all(isinstance(i, dict) for i in v)
        ]
        is_alone = sum(not key.startswith("@odata.") for key in content) == 1
        usual = [key for key in lists if key in _USUAL_WRAPPERS or is_alone]
        if len(usual) != 1 and any(content[key] for key in lists):
            self._file.notes.append(
                f"it is one object, and so one row; for the rows in it, set `records: /{lists[0]}`"
            )
        self._file.found["records"] = "/"
        return str(usual[0]) if len(usual) == 1 else None

    def records(self, is_lines: bool) -> Iterator[Found]:
        pointer, mark = self._file.settings.records, self.peek()
        if pointer is None and mark == "{" and not is_lines:
            self._extend()
            if key := self._wrapper():
                pointer = self._file.found["records"] = "/" + key.replace("~", "~0").replace(
                    "/", "~1"
                )
                self._file.notes.append(f"its rows are those under {pointer}; `records` sets this")
        by_lines = (
            not pointer
            and mark == "{"
            and self._is_one_a_line()
            and (is_lines or self._text[self._at + 1 : self._at + 2] not in "\r\n")
        )
        while self.peek():
            if by_lines:
                yield self._line_record()
            else:
                yield from self._at_steps(steps_of(pointer or ""))


@dataclass
class _JsonWriter(Writer):
    sink: pa.NativeFile
    schema: pa.Schema
    is_array: bool
    has_rows: bool = False

    def write(self, batch: pa.RecordBatch) -> None:
        lines = json_objects(
            self.schema.names, list(map(as_json, batch.columns, self.schema.types))
        )
        if self.is_array and len(lines):
            marks = pa.array(["," if self.has_rows else "[", *[","] * (len(lines) - 1)])
            lines, self.has_rows = joined(marks, lines), True
        write_lines(self.sink, lines)

    def close(self) -> None:
        if self.is_array:
            self.sink.write(b"]\n" if self.has_rows else b"[]\n")
