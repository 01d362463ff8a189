"""`embulk guess`: the config as it was written, with its parser filled in."""

import re
from collections.abc import Collection
from io import BufferedReader
from pathlib import Path
from typing import Any, cast

from tablehaul.compat.embulk.config import SECRET_KEY, flow, read_config, text_of
from tablehaul.compat.embulk.guessing import guess_parser
from tablehaul.compat.embulk.inputs import file_place
from tablehaul.compat.embulk.parsers import encoding
from tablehaul.compat.sections import Section, typed
from tablehaul.compat.translation import Keys, as_written
from tablehaul.config.files import ReadSettings
from tablehaul.config.references import expand
from tablehaul.config.urls import Url
from tablehaul.errors import ConfigError, ConnectorError
from tablehaul.formats.base import Input
from tablehaul.formats.compression import compression_of, decompressing
from tablehaul.formats.decoding import utf8_blocks
from tablehaul.formats.naming import ColumnNames
from tablehaul.storage import open_storage
from tablehaul.storage.base import within
from tablehaul.storage.patterns import find

_SAMPLE_CHARACTERS = 1 << 18
_SECRET_KEY = rf"(?:{SECRET_KEY}|content)"
_WRITTEN_SECRET = re.compile(
    rf"""(?mx) (\b{_SECRET_KEY}['"]?[ \t]*:[ \t]*+)
    (?!['"]?\{{\{{|$)
    (?: '(?:[^']|'')*' | "(?:[^"\\]|\\.)*" | [^\n]+?(?=,\s*['"]?\w+['"]?:|}}+\s*$|$) )"""
)
_SECRET_BLOCK = re.compile(
    rf"(?m)^(([ ]*){_SECRET_KEY}:)[ ]*(?:[|>].*)?(?!\s*\{{\{{)(?:\n(?:\2[ ].*|[ ]*$))+"
)
_SECRET_IN_URL = re.compile(
    rf"""([?&;]{SECRET_KEY}=)(?!\{{\{{)[^&;\s'"]+|(://[^:/\s]*:)(?!\{{\{{)[^\s'"]+(?=@)"""
)


def guessed_config(file: Path, *, plugins: Collection[str] = (), hides_secrets: bool) -> str:
    root, text = read_config(file, None), text_of(file).replace("\r\n", "\n")
    plugin = root.section("in")
    if plugin.text("type") in ("file", "s3"):
        plugins = [*plugins, *root.section("exec").names("guess_plugins")]
        decoder, parser = _guess(plugin, "csv_all_strings" in plugins)
        text = _inserted(text, decoder if not plugin.raw("decoders") else None, parser, file)
    if not hides_secrets:
        return text
    text = _SECRET_BLOCK.sub(r"\1 '***'", _SECRET_IN_URL.sub(r"\1\2***", text))
    return _WRITTEN_SECRET.sub(r"\1'***'", text)


def _guess(plugin: Section, all_strings: bool) -> tuple[str | None, Keys]:
    place = as_written(file_place(plugin, plugin.required("type"))[0])
    options = {key: expand(value, Path()) for key, value in place.get("options", {}).items()}
    storage, folder = open_storage(Url(place["url"], options=options).resolve())
    pattern = within(folder, expand(place["table"]["path"], Path()))
    wanted = plugin.text("path_match_pattern") or ""
    entries = [e for e in find(storage, pattern)[0] if e.size and re.search(wanted, e.path)]
    if not entries:
        raise ConnectorError(f"no file starts with {storage.address(pattern).rstrip('*')}")
    parser = plugin.section("parser")
    settings = ReadSettings(encoding=encoding(parser) if parser.raw("charset") else None)
    with storage.open(entries[0]) as stream:
        decoder = compression_of(cast(BufferedReader, stream).peek(16))
        content = decompressing(stream, decoder, settings.max_expansion) if decoder else stream
        sample = Input(entries[0].path, content, settings, ColumnNames())
        text = next(utf8_blocks(sample), b"").decode()
    given = {
        key: typed(v) if isinstance(v, str) and key != "null_string" else v
        for key, v in parser.data.items()
    }
    found = guess_parser(
        text[:_SAMPLE_CHARACTERS],
        given,
        is_whole=len(text) <= _SAMPLE_CHARACTERS,
        all_strings=all_strings,
    )
    charset = sample.found.get("encoding", "utf-8").upper().replace("CP1252", "windows-1252")
    return decoder, ({} if "charset" in given else {"charset": charset}) | found


def _lines(keys: Keys, indent: str) -> list[str]:
    def line(key: str, value: Any) -> list[str]:
        if key == "columns":
            return [f"{indent}columns:", *(f"{indent}- {flow(column)}" for column in value)]
        return [f"{indent}{key}: {flow(value)}"]

    return [text for key, value in keys.items() for text in line(key, value)]


def _inserted(text: str, decoder: str | None, parser: Keys, file: Path) -> str:
    """Into the text, so that its comments and Liquid tags stay as they are."""
    lines = text.rstrip("\n").split("\n")
    for at, line in enumerate(lines):
        if (found := re.fullmatch(r"in:\s*\{(?!\{)(.*)}\s*(#.*)?", line)) and "parser" not in line:
            keys: Keys = {"decoders": [{"type": decoder}]} if decoder else {}
            lines[at] = f"in: {{{found[1]}, {flow(keys | {'parser': parser})[1:]}"
            return "\n".join([*lines, ""])
    own = next((at for at, line in enumerate(lines) if re.match(r"\s+parser:", line)), None)
    start = next(
        (
            at
            for at, line in enumerate(lines)
            if re.match(r"in:\s*(#.*)?$|\s+path(_prefix)?:", line)
        ),
        own,
    )
    if start is None:
        raise ConfigError(
            f"{file}: to have it filled in, write `parser:` in this file, under `in:`"
        )
    at = start if own is None else own
    sibling = lines[at + 1] if lines[at].startswith("in:") else lines[at]
    indent = sibling[: len(sibling) - len(sibling.lstrip())] or "  "
    decoders = [f"{indent}decoders:", f"{indent}- {{type: {decoder}}}"] * bool(decoder)
    inline = re.fullmatch(r"\s+parser:\s*\{(?!\{)(.*)}\s*(#.*)?", lines[at])
    if own is None:
        end = next(
            (n for n in range(at + 1, len(lines)) if re.match(r"[^\s#]", lines[n])), len(lines)
        )
        lines[end:end] = [*decoders, f"{indent}parser:", *_lines(parser, indent * 2)]
    elif inline and inline[1].strip():
        more = "".join(f", {key}: {flow(value)}" for key, value in parser.items())
        lines[at : at + 1] = [*decoders, f"{indent}parser: {{{inline[1]}{more}}}"]
    else:
        inner = next(
            (
                found[0]
                for line in lines[at + 1 : at + 2]
                if (found := re.match(rf"{indent} +", line))
            ),
            indent * 2,
        )
        lines[at : at + 1] = [*decoders, f"{indent}parser:", *_lines(parser, inner)]
    return "\n".join([*lines, ""])
