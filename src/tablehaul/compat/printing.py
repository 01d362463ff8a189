"""`convert`: a translation as a pipeline file, with no secret written out."""

import re
from collections.abc import Iterator
from typing import Any

from tablehaul.commands.scaffold import scalar
from tablehaul.compat.translation import Translation, as_written
from tablehaul.config.secrets import names_a_secret
from tablehaul.config.urls import Url
from tablehaul.observe.wording import printable

_LONGEST_LINE = 100


def as_pipeline_file(translation: Translation) -> str:
    variables: list[str] = []
    differences = translation.before_converting()
    document = _without_secrets(as_written(translation.document), (), variables)
    options = translation.options
    flags = [f"--{key} {options[key]}" for key in ("since", "until") if options.get(key)]
    comments = [
        *differences,
        *translation.notes,
        *translation.findings.warnings,
        *[f"Set {', '.join(variables)} in the environment."] * bool(variables),
        *[f"Run it with {' '.join(flags)}."] * bool(flags),
    ]
    lines = [f"# {' '.join(printable(comment).split())}" for comment in comments]
    return "\n".join([*lines, *_lines(document, ""), ""])


def _without_secrets(value: Any, path: tuple[str, ...], variables: list[str]) -> Any:
    if isinstance(value, dict):
        return {k: _without_secrets(v, (*path, k), variables) for k, v in value.items()}
    text = value.text if isinstance(value, Url) else value
    if not (isinstance(text, str) and text) or "tables" in path:
        return text
    name = "password" if path[-1] == "url" else path[-1]
    variable = re.sub(
        r"\W", "_", f"{path[1] if path[0] == 'sources' else path[0]}_{name}", flags=re.A
    ).upper()
    if path[-1] == "url":
        hidden = Url(text).with_password_as(variable)
    else:
        is_secret = "options" in path and (names_a_secret(name) or name == "access_key_id")
        hidden = (
            f"${{{variable}}}" if is_secret and not re.fullmatch(r"\$\{[^}]+\}", text) else text
        )
    variables += [variable] * (hidden != text)
    return hidden


def _lines(mapping: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in mapping.items():
        start = f"{indent}{scalar(key)}:"
        is_short = len(line := f"{start} {_inline(value, False)}") <= _LONGEST_LINE
        if isinstance(value, dict) and value and not (is_short and len(indent) > 4):
            yield start
            yield from _lines(value, indent + "  ")
        elif (
            isinstance(value, str)
            and re.fullmatch(r"\S.*(\n.*)+", value)
            and value.replace("\n", "").isprintable()
        ):
            yield f"{start} |{'+' if value.endswith(chr(10)) else '-'}"
            yield from (f"{indent}  {text}" for text in value.removesuffix("\n").split("\n"))
        else:
            yield line


def _inline(value: Any, is_nested: bool = True) -> str:
    if isinstance(value, dict):
        pairs = (f"{scalar(key, in_list=True)}: {_inline(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return scalar(value, in_list=is_nested) if isinstance(value, str) else str(value).lower()
