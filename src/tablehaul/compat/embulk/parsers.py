"""Embulk's parsers, as the keys by which files are read."""

import re

from tablehaul.compat.embulk.columns import TYPES, Columns, time_format, zone
from tablehaul.compat.sections import Section
from tablehaul.compat.translation import Keys

_DEFAULT_TIME_FORMAT = "%Y-%m-%d %H:%M:%S.%N %z"
_ENCODINGS = {"ms932": "cp932", "windows-31j": "cp932"}
_STRICT_QUOTES = "ACCEPT_ONLY_RFC4180_ESCAPED"
_STRAY_QUOTES = "ACCEPT_STRAY_QUOTES_ASSUMING_NO_DELIMITERS_IN_FIELDS"
_ANY_NUMBER = 10**9


def encoding(section: Section) -> str:
    name = section.text("charset") or "utf-8"
    return _ENCODINGS.get(name.lower(), name)


def parser_keys(parser: Section, names: list[str], columns: Columns) -> Keys:
    """Fills in `names`, and the types in `columns`."""
    kinds = {
        "csv": _csv,
        "json": _json,
        "jsonl": _json,
        "avro": _avro,
        "poi_excel": _excel,
        "excel": _excel,
        "xml": _xml,
        "xml2": _xml,
    }
    if not parser.data:
        raise parser.wrong("type", "is missing. `tablehaul embulk guess` fills the parser in.")
    read = parser.choice("type", kinds)
    listed = parser.sections("columns") or parser.sections("schema")
    names += [column.required("name") for column in listed]
    keys: Keys = read(parser, listed)
    default_format = time_format(parser, "default_timestamp_format")
    default_format = default_format or (_DEFAULT_TIME_FORMAT if read is _csv else None)
    default_zone, default_date = zone(parser, "default_timezone"), parser.text("default_date")
    for column in listed:
        own = columns.of_source(column.required("name")).keys
        own["type"] = column.choice("type", TYPES)
        format, day = (
            time_format(column, "format") or default_format,
            column.text("date") or default_date,
        )
        place = zone(column, "timezone") if column.raw("timezone") else default_zone
        if own["type"] == "timestamptz":
            is_instant = place or re.search(r"%[-:]*[zZsQ+]", format or "")
            own |= {
                "type": "timestamptz" if is_instant else "timestamp",
                "format": format,
                "timezone": place,
                "default_date": day,
            }
        column.no_effect("value_type", "formula_handling", "on_evaluate_error", "on_convert_error")
        column.warn_of_others()
    if not parser.flag("stop_on_invalid_record", default=True):
        keys |= {"on_bad_row": "reject", "max_bad_rows": _ANY_NUMBER}
    parser.no_effect(
        "newline",
        "line_delimiter_recognized",
        "max_quoted_size_limit",
        "charset" * (read in (_avro, _excel)),
    )
    parser.warn_of_others()
    names += [] if names or not keys.get("fields") else list(keys["fields"])
    columns.is_closed = bool(listed) and read in (_avro, _excel)
    return keys


def _csv(parser: Section, listed: list[Section]) -> Keys:
    if not listed:
        raise parser.missing("columns")
    quote = parser.text("quote") or ("none" if "quote" in parser.data else '"')
    escape, null = parser.text("escape"), parser.text("null_string")
    skipped = parser.number("skip_header_lines")
    has_stray_quotes = parser.choice(
        "quotes_in_quoted_fields", {_STRICT_QUOTES: False, _STRAY_QUOTES: True}, _STRICT_QUOTES
    )
    is_escaped = escape not in (None, quote) or "escape" not in parser.data
    keys = {
        "format": "csv",
        "encoding": encoding(parser),
        "delimiter": parser.text("delimiter") or ",",
        "quote": quote,
        # Left out, it is a backslash only in a file that needs that.
        "escape": escape if is_escaped and quote != "none" and not has_stray_quotes else "none",
        "escape_outside_quotes": False if is_escaped else None,
        "stray_quotes": has_stray_quotes or None,
        "skip_lines": int(parser.flag("header_line")) if skipped is None else skipped,
        "header": False,
        "names": [column.required("name") for column in listed],
        "trim": parser.flag("trim_if_not_quoted"),
        "comment": parser.text("comment_line_marker"),
        "empty_rows": "keep",
        "totals": "keep",
        "missing_fields": "allow" if parser.flag("allow_optional_columns") else None,
        "extra_fields": "ignore" if parser.flag("allow_extra_columns") else None,
    }
    parser.raw("header_line")
    if null is None:
        return keys
    return keys | {"null_text": [null], "quoted_null_text": True, "empty_is_null": not null}


def _pointer(name: str) -> str:
    return "/" + name.replace("~", "~0").replace("/", "~1")


def _json(parser: Section, listed: list[Section]) -> Keys:
    fields = {
        c.required("name"): c.text("element_at") or _pointer(c.required("name")) for c in listed
    }
    rules = {"PASSTHROUGH": None, "SKIP": "drop", "UNESCAPE": "unescape"}
    parser.raw("flatten_json_array")  # an array always stands for its items
    return {
        "format": parser.required("type").lower(),
        "encoding": encoding(parser),
        "records": parser.text("root", "__experimental__json_pointer_to_root") or "/",
        "fields": fields or {"record": "/"},
        "bad_escapes": parser.choice("invalid_string_escapes", rules, "PASSTHROUGH"),
    }


def _avro(parser: Section, listed: list[Section]) -> Keys:
    parser.no_effect("avsc")
    return {"format": "avro"}


def _xml(parser: Section, listed: list[Section]) -> Keys:
    names = (column.required("name") for column in listed)
    return {
        "format": "xml",
        "encoding": encoding(parser) if parser.raw("charset") else None,
        "records": "/" + parser.required("root").lstrip("/"),
        "fields": {name: "/" + name.replace("@", "") for name in names},
    }


def _excel(parser: Section, listed: list[Section]) -> Keys:
    sheets = parser.names("sheet", "sheets")
    if len(sheets) > 1:
        raise parser.unsupported("sheets", "give each sheet a job of its own")
    places: dict[int, str] = {}
    at = -1
    for column in listed:
        at = _column_number(column, at)
        if places.setdefault(at, column.required("name")) != column.required("name"):
            raise column.unsupported("column_number", "copy the column with the `column` filter")
    parser.no_effect("flush_count")
    return {
        "format": "xlsx",
        "sheet": next(iter(sheets), None),
        "skip_lines": parser.number("skip_header_lines") or 0,
        "header": not listed,
        "names": [places.get(n, f"unused{n + 1}") for n in range(max(places, default=-1) + 1)],
        "missing_fields": "allow",
        "extra_fields": "ignore",
    }


def _column_number(column: Section, previous: int) -> int:
    text = (column.text("column_number", "cell_column") or "+").upper()
    if re.fullmatch(r"\+\d{0,4}", text):
        return previous + int(text[1:] or 1)
    if re.fullmatch(r"[1-9]\d{0,3}", text):
        return int(text) - 1
    if not re.fullmatch(r"[A-Z]{1,3}", text):
        raise column.unsupported("column_number", "write a number, letters or +N")
    return sum((ord(letter) - 64) * 26**at for at, letter in enumerate(reversed(text))) - 1
