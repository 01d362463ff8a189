"""Reading another tool's settings, so that none is passed over in silence."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tablehaul.config import references
from tablehaul.config.document import Document, KeyPath, Plain, read_foreign, read_limited
from tablehaul.config.references import escape, expand
from tablehaul.errors import ConfigError, UnsupportedError, did_you_mean
from tablehaul.frozen import frozen

_TRUE, _FALSE = ("true", "yes", "on", "y", "1"), ("false", "no", "off", "n", "0", "")


class Ref(str):
    """Text as a pipeline file has it, whose `${...}` is still to be filled in."""


@dataclass
class Findings:
    """What users should know of their settings."""

    unheeded: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def has_reference(text: str) -> bool:
    return isinstance(text, Ref) and references.has_reference(text)


def read_section(
    file: Path,
    findings: Findings,
    as_reference: Callable[[str], str] = escape,
    content: bytes | None = None,
) -> "Section":
    """`as_reference` respells the tool's variables in a value as `${NAME}`."""
    document = read_foreign(str(file), read_limited(file) if content is None else content)
    return Section(
        document.data, (), _Origin(document, file.absolute().parent, findings, as_reference)
    )


@frozen
class _Origin:
    document: Document
    base: Path
    findings: Findings
    as_reference: Callable[[str], str]


class Section:
    """A key that is asked for under several names may have any of them."""

    def __init__(self, data: Any, path: KeyPath, origin: _Origin) -> None:
        self._path, self._origin = path, origin
        self._asked: set[str] = set()
        self.findings = origin.findings
        if not isinstance(data, dict | None):
            raise ConfigError(f"{self.place()} should hold keys, as in {{key: value}}")
        self.data: dict[str, Any] = data or {}

    def place(self, *keys: str) -> str:
        path = (*self._path, *keys)
        return self._origin.document.place(path) + f": `{'.'.join(map(str, path))}`" * bool(path)

    def wrong(self, key: str, what: str) -> ConfigError:
        return ConfigError(f"{self.place(key)} {what}")

    def unsupported(self, key: str, why: str) -> UnsupportedError:
        return UnsupportedError(f"{self.place(key)} cannot be honoured: {why}")

    def over(self, defaults: Mapping[str, Any]) -> "Section":
        given = {key: value for key, value in self.data.items() if value not in (None, "")}
        return Section({**defaults, **given}, self._path, self._origin)

    def raw(self, *keys: str) -> Any:
        self._asked.update(keys)
        return next((self.data[key] for key in keys if self.data.get(key) is not None), None)

    def as_reference(self, value: str) -> Ref:
        return Ref(self._origin.as_reference(value))

    def reference(self, *keys: str) -> Ref | None:
        if not isinstance(value := self.raw(*keys), str | None):
            raise self.wrong(keys[0], "should be one value")
        return None if value is None else self.as_reference(value)

    def resolved(self, text: Ref) -> str:
        return expand(text, self._origin.base)

    def text(self, *keys: str) -> str | None:
        return None if (found := self.reference(*keys)) is None else self.resolved(found)

    def required(self, *keys: str) -> str:
        if not (found := self.text(*keys)):
            raise self.missing(keys[0])
        return found

    def missing(self, key: str) -> ConfigError:
        near = did_you_mean(key, self.data.keys() - {key}).replace("Did you mean", "Is it")
        return self.wrong(key, f"is missing.{near}")

    def choice(self, key: str, choices: Mapping[str, Any], default: str | None = None) -> Any:
        given = self.text(key) or default or self.required(key)
        by_lower_case = {name.lower(): value for name, value in choices.items()}
        if given.lower() not in by_lower_case:
            raise self.unsupported(key, f"{given!r} is not one of {', '.join(choices)}")
        return by_lower_case[given.lower()]

    def flag(self, *keys: str, default: bool = False) -> bool:
        if (text := self.text(*keys)) is not None and text.lower() not in (*_TRUE, *_FALSE):
            raise self.wrong(keys[0], "should be true or false")
        return default if text is None else text.lower() in _TRUE

    def number(self, *keys: str) -> int | None:
        if (text := self.text(*keys)) and not re.fullmatch(r"-?[0-9][0-9_]{0,30}", text):
            raise self.wrong(keys[0], "should be a whole number")
        return int(text.replace("_", "")) if text else None

    def names(self, *keys: str) -> list[str]:
        values = self.raw(*keys)
        values = values if isinstance(values, list) else [values] * (values is not None)
        if not all(isinstance(value, str) for value in values):
            raise self.wrong(keys[0], "should be a name or a list of names")
        return [self.resolved(self.as_reference(value)) for value in values]

    def section(self, *keys: str) -> "Section":
        key = next((key for key in keys if key in self.data), keys[0])
        return Section(self.raw(*keys), (*self._path, key), self._origin)

    def sections(self, key: str) -> list["Section"]:
        if not isinstance(items := self.raw(key) or [], list):
            raise self.wrong(key, "should be a list")
        return [
            Section(item, (*self._path, key, at), self._origin) for at, item in enumerate(items)
        ]

    def by_name(self, key: str) -> dict[str, "Section"]:
        outer = self.section(key)
        return {name: outer.section(name) for name in outer.data}

    def no_effect(self, *keys: str) -> None:
        self._asked.update(keys)
        self.findings.unheeded += [key for key in keys if self.data.get(key) is not None]

    def _unknown(self) -> Iterator[str]:
        for key in (key for key in self.data if key not in self._asked):
            yield f"{self.place(key)} is not known.{did_you_mean(key, self._asked)}"

    def refuse_others(self) -> None:
        if unknown := list(self._unknown()):
            raise ConfigError("\n".join(unknown))

    def warn_of_others(self) -> None:
        """For a tool that passes over them too."""
        self.findings.warnings += [f"{each} It is ignored." for each in self._unknown()]


def typed(value: str) -> Any:
    """What YAML 1.1 makes of a scalar, as far as a template can tell."""
    if not isinstance(value, Plain):
        return value
    if value.lower() in ("true", "yes", "on", "false", "no", "off"):
        return value.lower() in _TRUE
    if re.fullmatch(r"-?(0|[1-9][0-9]*)", value):
        return int(value)
    is_float = re.fullmatch(r"-?[0-9]+\.[0-9]+", value) and repr(float(value)) == value
    return float(value) if is_float else str(value)
