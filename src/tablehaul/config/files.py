"""How files are read and written."""

import codecs
import re
import zoneinfo
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from tablehaul.config.base import Settings, SomeNames, Text, as_list

Compression = Literal["gzip", "bzip2", "zstd", "none"]

_NAMED_CHARACTERS = {"tab": "\t", "\\t": "\t", "space": " ", "none": ""}
_UNITS = {"": 0, "k": 10, "m": 20, "g": 30}


def _as_delimiter(text: str) -> str:
    text = _NAMED_CHARACTERS.get(text, text)
    if "\n" in text or "\r" in text:
        raise ValueError("cannot be a line end")
    return text


def _as_character(text: str) -> str:
    text = _as_delimiter(text)
    if len(text.encode()) > 1:
        raise ValueError("should be one ASCII character, or none")
    return text


def _as_size(value: object) -> int:
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) *([kmg]?)i?b?", str(value).strip().lower())
    if found is None or not float(found[1]):
        raise ValueError("should be a size, such as 128MB")
    return max(1, int(float(found[1]) * 2 ** _UNITS[found[2]]))


def _check_encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("should be an encoding such as utf-8, cp1250 or shift_jis") from None


def _check_zone(name: str) -> str:
    try:
        if not re.fullmatch(r"[-+]([01]\d|2[0-3]):[0-5]\d", name):
            zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("should be a time zone such as Europe/Berlin or +02:00") from None
    return name


def _check_pattern(pattern: str) -> str:
    try:
        return re.compile(pattern).pattern
    except re.error as error:
        raise ValueError(f"should be a regular expression: {error}") from None


Pattern = Annotated[str, AfterValidator(_check_pattern)]
Encoding = Annotated[str, AfterValidator(_check_encoding)]
Delimiter = Annotated[str, AfterValidator(_as_delimiter)]
Character = Annotated[str, AfterValidator(_as_character)]
Size = Annotated[int, BeforeValidator(_as_size, json_schema_input_type=str)]
Zone = Annotated[str, AfterValidator(_check_zone)]


class ReadSettings(Settings):
    """What is None here is found from each file."""

    encoding: Encoding | None = None
    """Of [files](files.md). This and the keys below are found from each file, unless set."""
    delimiter: Delimiter | None = None
    """Any text, `tab`, or `none` for one column."""
    quote: Character | None = None
    """A character, or `none`."""
    escape: Character | None = None
    """A character, or `none`."""
    escape_outside_quotes: bool = True
    """If `false`, the escape is an ordinary character there."""
    stray_quotes: bool = False
    """No field holds a delimiter or a line end, so a quote within one is text."""
    comment: Text | None = None
    """How comment lines start."""
    trim: bool | None = None
    """Strip spaces outside quotes."""
    null_text: Annotated[list[str], BeforeValidator(as_list)] = []
    """More texts that mean NULL when unquoted."""
    quoted_null_text: bool = False
    """They mean NULL when quoted too."""
    empty_is_null: bool = True
    """If `false`, a bare empty field is empty text, and only `null_text` is NULL."""
    skip_lines: int | None = Field(default=None, ge=0)
    """Lines above the table."""
    skip_last_rows: int = Field(default=0, ge=0, le=100)
    """Rows below the table."""
    totals: Literal["fail", "skip", "keep"] = "fail"
    """What becomes of a [footer](files.md#footers), such as a total."""
    header: bool | None = None
    """Whether the first row names the columns."""
    names: SomeNames | None = None
    """The columns' names."""
    expect_columns: SomeNames | None = None
    """The names that every header must have, in any order, and no others."""
    missing_fields: Literal["fail", "allow"] = "fail"
    """Whether a short row is bad, or is padded with NULL."""
    extra_fields: Literal["fail", "ignore"] = "fail"
    """Whether a long row is bad, or is cut."""
    empty_rows: Literal["skip", "keep"] = "skip"
    """Whether a row with no values is loaded."""
    decimal_mark: Literal[".", ","] | None = None
    """In numbers."""
    date_order: Literal["day_first", "month_first"] | None = None
    """In dates such as 01/02/2025."""
    sheet: Text | None = None
    """Of a workbook."""
    member: Text | None = None
    """A name or pattern in a zip."""
    records: str | None = None
    """Where they are in JSON or XML, such as `/data/items`."""
    fields: dict[str, str] = {}
    """Columns by their places in a JSON or XML record, such as `/user/id`; `/` is all of it."""
    bad_escapes: Literal["fail", "drop", "unescape"] = "fail"
    """What becomes of a backslash in JSON that starts no escape, and the character after it."""
    namespaces: Literal["ignore", "prefix"] = "ignore"
    """With `prefix`, XML's `media:title` is the column `media_title`, and not `title`."""
    nested: Literal["json", "flatten"] = "json"
    """Whether an object becomes one JSON column, or one for each field."""
    max_record_size: Annotated[Size, Field(le=1 << 29)] = 64 << 20
    """A larger record is refused."""
    max_expansion: int = Field(default=500, ge=1)
    """How many times its own size a compressed file may unpack to."""
    options: dict[str, Any] = {}
    """For a [plugin](apis.md#plugins) or a `function`."""


class WriteSettings(Settings):
    compression: Compression | None = None
    """By default the [format's own](exports.md)."""
    file_size: Size = 512 << 20
    """A file is closed once it has reached this."""
    delimiter: Annotated[Delimiter, Field(min_length=1)] = ","
    """For CSV."""
    header: bool = True
    """For CSV."""
    null_text: str = ""
    """For CSV."""
    quoting: Literal["minimal", "all", "none"] = "minimal"
    """For CSV. With `none`, special characters are escaped."""
    quote: Annotated[Character, Field(min_length=1)] = '"'
    """For CSV."""
    escape: Character | None = None
    """For CSV. By default quotes are doubled; with `quoting: none`, a backslash."""
    newline: Literal["LF", "CRLF", "CR"] = "LF"
    """For CSV."""
    encoding: Encoding = "utf-8"
    """For CSV."""
    schema_folders: bool = False
    """A table's folder is `schema/table`, not `schema.table`."""
    escape_formulas: bool = False
    """Put `'` before text that a spreadsheet would run."""
