"""Embulk's config: Liquid first, then YAML, then the diff file over it."""

import json
import os
import re
from pathlib import Path
from typing import Any

from tablehaul.compat.sections import Findings, Section, read_section, typed
from tablehaul.config.document import read_foreign, read_limited
from tablehaul.config.references import escape
from tablehaul.errors import ConfigError, file_errors

SECRET_KEY = r"(?i:\w*(?:password|secret|token|passphrase|access_key|private_?key)\w*)"
# Their variables stay references, so that `convert` prints none and YAML trips over none.
_KEPT_LINE = re.compile(
    rf"(?m)^[ \t]*(?:{SECRET_KEY}|host|port|user|database|s3_bucket|s3_key_prefix)[ \t]*:.*"
)
_VARIABLE = re.compile(r"\{\{-?\s*env\.(\w+)\s*(?:\|\s*default:[^|}]*)?-?}}")
_MARKED = re.compile("\ue000(\\w+)\ue001")
_ENDINGS = (".yml.liquid", ".yaml.liquid", ".liquid", "")


def text_of(file: Path) -> str:
    try:
        return read_limited(file).decode("utf-8-sig")
    except UnicodeError:
        raise ConfigError(f"{file}: not readable as text; save it as UTF-8") from None


def _with_marks(template: str) -> str:
    def marked(found: re.Match[str]) -> str:
        return f"\ue000{found[1]}\ue001" if os.environ.get(found[1]) else found[0]

    return _KEPT_LINE.sub(lambda line: _VARIABLE.sub(marked, line[0]), template)


def _rendered(file: Path) -> str:
    from liquid import Environment
    from liquid.exceptions import LiquidError
    from liquid.loader import BaseLoader, TemplateSource

    class Partials(BaseLoader):
        def get_source(self, env: Environment, template_name: str, **more: Any) -> TemplateSource:
            path = file.parent / template_name
            names = (f"{mark}{path.name}{ending}" for ending in _ENDINGS for mark in ("_", ""))
            for candidate in filter(Path.is_file, map(path.with_name, names)):
                return TemplateSource(_with_marks(text_of(candidate)), template_name, None)
            raise ConfigError(
                f"{file}: there is no {path.with_name(f'_{path.name}.yml.liquid')} to include"
            )

    try:
        template = Environment(loader=Partials()).from_string(_with_marks(text_of(file)))
        return template.render(env=dict(os.environ))
    except LiquidError as error:
        # Its full text quotes the line, which may hold a password.
        raise ConfigError(f"{file}: not valid Liquid: {error.message}") from None


def read_config(file: Path, diff: Path | None) -> Section:
    content = _rendered(file).encode() if file.suffix == ".liquid" else None
    root = read_section(
        file, Findings(), lambda value: _MARKED.sub(r"${\1}", escape(value)), content
    )
    _merge(root.data, read_diff(diff))
    return root


def read_diff(diff: Path | None) -> dict[str, Any]:
    data = read_foreign(str(diff), read_limited(diff)).data if diff and diff.exists() else None
    sections = data.values() if isinstance(data, dict) else [data]
    if not all(isinstance(section, dict | None) for section in sections if section != []):
        raise ConfigError(f"{diff} should hold `in:` and `out:`")
    return data or {}


def _merge(under: dict[str, Any], over: dict[str, Any]) -> None:
    for key, value in over.items():
        if isinstance(value, dict) and isinstance(under.get(key), dict):
            _merge(under[key], value)
        elif value is not None:
            under[key] = value


def write_diff(diff: Path, position: dict[str, Any]) -> None:
    """Whole or not at all."""
    data = read_diff(diff)
    own = (data.pop("in", None) or {}) | position
    lines = ["in:" if own else "in: {}", *(f"  {key}: {flow(value)}" for key, value in own.items())]
    lines += [f"{key}: {flow(value or {})}" for key, value in {"out": None, **data}.items()]
    target = diff.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    with file_errors(diff):
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text("\n".join([*lines, ""]), "utf-8")
        draft.replace(target)


def flow(value: Any) -> str:
    """As YAML on one line, with text quoted as Embulk quotes it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(flow, value))}]"
    value = typed(value) if isinstance(value, str) else value
    if not isinstance(value, str) or not value.isprintable():
        return json.dumps(value)
    is_plain = re.fullmatch(r"[A-Za-z_][\w-]*", value) and value.lower() not in (
        "null",
        "true",
        "false",
        "yes",
        "no",
        "on",
        "off",
        "y",
        "n",
    )
    return value if is_plain else "'" + value.replace("'", "''") + "'"
