"""Finding a format by its name, by a file's name, or by a file's first bytes."""

import re
from functools import cache

from tablehaul import plugins
from tablehaul.formats.base import Format
from tablehaul.formats.compression import split_suffix

_BUILT_IN = {
    "csv": "formats.csv:Csv",
    "tsv": "formats.csv:Tsv",
    "json": "formats.json:Json",
    "jsonl": "formats.json:JsonLines",
    "xml": "formats.xml:Xml",
    "parquet": "formats.parquet:Parquet",
    "avro": "formats.avro:Avro",
    "xlsx": "formats.excel:Excel",
}
WORKBOOK = "xlsx"
_SYNONYMS = {
    "txt": "csv",
    "psv": "csv",
    "dat": "csv",
    "tab": "tsv",
    "ndjson": "jsonl",
    "jsonlines": "jsonl",
    "pq": "parquet",
    **dict.fromkeys(("excel", "xls", "xlsm", "xlsb", "ods"), WORKBOOK),
}
_BY_CONTENT = {
    "parquet": rb"PAR1\x15",
    "avro": rb"Obj\x01",
    WORKBOOK: rb"\xd0\xcf\x11\xe0|PK\x03\x04",
}
_BY_TEXT = {"json": rb'\{\s*["}]|\[\s*[\[\]{]', "xml": rb"<[?!A-Za-z]"}


@cache
def format_named(name: str) -> Format:
    found: Format = plugins.load("format", _SYNONYMS.get(name.lower(), name.lower()), _BUILT_IN)()
    return found


def split_extension(name: str) -> tuple[str, str | None]:
    """A file's name without its extensions, and the format that they name."""
    name = split_suffix(name)[0]
    stem, dot, extension = name.rpartition(".")
    extension = _SYNONYMS.get(extension.lower(), extension.lower())
    is_known = dot and (extension in _BUILT_IN or extension == "zip" or extension in _plugins())
    return (stem, extension) if is_known else (name, None)


def stem_of(name: str) -> str:
    """The same for a.csv, a.csv.gz, a.csv.zip and a.zip."""
    return split_extension(name.removesuffix(".zip"))[0]


def are_in_other_formats(one: str, other: str) -> bool:
    formats = {split_extension(name.removesuffix(".zip"))[1] for name in (one, other)}
    return len(formats - {None}) == 2


@cache
def _plugins() -> frozenset[str]:
    return frozenset(plugins.installed("format"))


def format_of(name: str, head: bytes) -> str:
    """The content counts first, since exports are often misnamed."""
    named = split_extension(name)[1]
    if named is not None and named not in (*_BUILT_IN, "zip"):
        return named
    for format, magic in _BY_CONTENT.items():
        if re.match(magic, head):
            return format
    if named not in (None, WORKBOOK, "zip") and not split_suffix(name)[0].endswith(
        (".txt", ".dat")
    ):
        return str(named)
    text = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    found = next((format for format, start in _BY_TEXT.items() if re.match(start, text)), "csv")
    # A web page under a workbook's name is no table that can be trusted.
    return WORKBOOK if named == WORKBOOK and found == "xml" else found
