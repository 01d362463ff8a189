"""From a pipeline file, or plain data, to the model, with errors that name the line."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from tablehaul.config import model, tables
from tablehaul.config.base import Settings, as_list
from tablehaul.config.files import WriteSettings
from tablehaul.config.http import HttpSettings
from tablehaul.config.monitoring import HistorySettings, SmtpSettings
from tablehaul.config.references import expand
from tablehaul.config.urls import Url
from tablehaul.errors import ConfigError, did_you_mean

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

    from tablehaul.config.document import Document, KeyPath

_MOST_ERRORS_SHOWN = 10
_URLS = (("destination",), ("destination", "url"), ("staging",))
_NESTED: dict[str, type[Settings]] = {
    "checks": tables.CheckSettings,
    "split": tables.SplitSettings,
    "write": WriteSettings,
    "http": HttpSettings,
}
_PLAIN_WORDS = {
    "model_type": "should hold keys, as in {key: value}",
    "dict_type": "should hold keys, as in {key: value}",
    "list_type": "should be a name or a list of names",
    "string_type": "should be text; quote it if it starts with { or [",
    "string_too_short": "is empty",
    "string_pattern_mismatch": "should be a plain name",
    "too_short": "is empty",
    "bool_parsing": "should be true or false",
    "bool_type": "should be true or false",
    "int_parsing": "should be a whole number",
    "float_parsing": "should be a number of seconds",
}


def load_pipeline(file: str | Path) -> model.Pipeline:
    """Read and check a pipeline file. Variables in URLs are looked up when a run starts."""
    from tablehaul.config.document import read_document  # `copy` starts faster without YAML

    if "://" in str(file):
        raise ConfigError("that is a URL, not a pipeline file. To copy with no file, use `copy`.")
    document = read_document(Path(file))
    return pipeline_of(document, Path(file).absolute().parent)


def pipeline_of(document: "Document", base: Path) -> model.Pipeline:
    unheard = _drop_unreachable_owners(document, base)
    filled = _fill_in(document.data, (), document, base)
    pipeline = build_pipeline(filled, document)
    pipeline.unheard.extend(unheard)
    pipeline.note_origin(base, dict(_references(document.data, filled)))
    return pipeline


def _references(written: Any, filled: Any) -> Iterator[tuple[str, str]]:
    if isinstance(written, dict):
        for key in written.keys() & filled.keys():
            yield from _references(written[key], filled[key])
    elif isinstance(written, list):
        for pair in zip(written, filled, strict=True):
            yield from _references(*pair)
    elif isinstance(filled, str | int | Decimal) and filled != "" and "${" in str(written):
        yield str(filled), written


def destination_of(keys: Mapping[str, Any], base: Path) -> model.DestinationSettings:
    """From keys whose references are still to be filled in."""
    from tablehaul.config.document import Document

    filled = _fill_in(dict(keys), ("place",), Document({}, {(): "the pipeline"}), base)
    return model.DestinationSettings.model_validate(filled)


def _drop_unreachable_owners(document: "Document", base: Path) -> list[str]:
    data, reasons = document.data, []

    def is_there(value: Any, path: "KeyPath") -> bool:
        try:
            if _fill_in(value, path, document, base) != "":
                return True
            reasons.append(f"{document.place(path)}: an owner is empty")
        except ConfigError as error:
            reasons.append(str(error))
        return False

    has_lost_mail = not is_there(data.get("smtp"), ("smtp",)) and data.pop("smtp")
    sources = data.get("sources") if isinstance(data.get("sources"), dict) else {}
    for path, holder in [((), data), *((("sources", name), s) for name, s in sources.items())]:
        if isinstance(holder, dict) and isinstance(owners := as_list(holder.get("owners")), list):
            holder["owners"] = [
                owner
                for owner in owners
                if is_there(owner, (*path, "owners"))
                and not (has_lost_mail and ":" not in expand(str(owner), base))
            ]
    return reasons


def build_pipeline(data: Mapping[str, Any], document: "Document | None" = None) -> model.Pipeline:
    try:
        return model.Pipeline.model_validate(data)
    except ValidationError as invalid:
        errors = invalid.errors()
    # A mistyped key also makes the right one missing, which would only distract.
    mistyped = {error["loc"][:-1] for error in errors if error["type"] == "extra_forbidden"}
    lines = [
        (f"{document.place(error['loc'])}: " if document else "")
        + _describe(error, in_file=document is not None)
        for error in errors
        if not (error["type"] == "missing" and error["loc"][:-1] in mistyped)
    ]
    raise ConfigError("\n".join(lines[:_MOST_ERRORS_SHOWN]))


def _fill_in(value: Any, path: "KeyPath", document: "Document", base: Path) -> Any:
    from tablehaul.config.document import Plain, as_var

    if isinstance(value, dict):
        if len(path) == 2 and path[0] == "sources":
            value = {"folder": ".", **value}
        return {
            key: _fill_in(item, (*path, key), document, base)
            for key, item in value.items()
            if not (item is None and key in ("defaults", "columns", "exclude", "except", "vars"))
            or path[-1:] == ("tables",)
        }
    if isinstance(value, list):
        return [_fill_in(item, (*path, at), document, base) for at, item in enumerate(value)]
    if not isinstance(value, str):
        return value
    is_source_url = len(path) == 3 and path[0] == "sources" and path[2] == "url"
    is_shard_url = len(path) == 4 and path[0] == "sources" and path[2] == "shards"
    if is_source_url or is_shard_url or path in _URLS:
        return Url(value, base, document.place(path))
    is_path = path[-1] == "query_file" or path[::2] == ("sources", "folder")
    try:
        text = expand(value, base)
        if isinstance(value, Plain):
            return as_var(text)
        if path[-2:] in (("ssh", "key"), ("ssh", "known_hosts")) and "-----BEGIN" not in text:
            return str(base / Path(text).expanduser())
        return base / text if is_path else text
    except ConfigError as error:
        raise ConfigError(f"{document.place(path)}: {error}") from None


def _describe(error: "ErrorDetails", *, in_file: bool) -> str:
    path = error["loc"]
    inside = f" in {'.'.join(map(str, path[:-1]))}" if len(path) > 1 else ""
    if error["type"] == "missing":
        return f"`{path[-1]}` is missing{inside}"
    if error["type"] == "extra_forbidden":
        known = _known_keys(path[:-1])
        listed = (
            f"Known keys: {', '.join(known)}" if len(known) < 25 else "docs/reference.md has all"
        )
        hint = did_you_mean(str(path[-1]), known) or f" {listed}."
        if len(path) > 1 and path[-1] in model.Pipeline.model_fields:
            hint = " It is a key of the top level."
        return f"unknown key {path[-1]!r}{inside}.{hint}"
    message = _PLAIN_WORDS.get(error["type"]) or error["msg"]
    message = message.removeprefix("Value error, ").removeprefix("Input ")
    shown = path if in_file else path[-1:]
    return f"{'.'.join(map(str, shown))}: {message}" if path else message


def _known_keys(path: tuple[str | int, ...]) -> list[str]:
    settings: type[Settings]
    if not path:
        settings = model.Pipeline
    elif path == ("destination",):
        settings = model.DestinationSettings
    elif path in (("history",), ("smtp",)):
        settings = HistorySettings if path == ("history",) else SmtpSettings
    elif len(path) == 2 and path[0] == "sources":
        settings = model.SourceSettings
    elif path[-1] == "ssh" and path[-2] not in ("tables", "columns"):
        settings = model.SshSettings
    elif len(path) > 2 and path[-2] == "columns":
        settings = tables.ColumnSettings
    elif path[-1] in _NESTED and path[-2] != "tables":
        settings = _NESTED[str(path[-1])]
    else:
        settings = tables.TableSettings
    keys = [field.alias or name for name, field in settings.model_fields.items()]
    keys += ["filter"] * (settings is tables.TableSettings)
    return [*keys, "include"] if settings in (model.Pipeline, model.SourceSettings) else keys
