"""YAML files as plain data, with their includes merged in and the line of every key."""

import glob
import re
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from tablehaul.config.references import expand
from tablehaul.errors import ConfigError

KeyPath = tuple[str | int, ...]

MAX_FILE_BYTES = 4 << 20
MAX_VALUES = 500_000
MAX_DEPTH = 20

# Left blank, these are a slip that would load too much. `null` clears them on purpose.
_FILTERS = ("where", "filter", "select", "query", "delete_sql")


@dataclass
class Document:
    """Every scalar is text or None: the model decides what `no` or `010` means."""

    data: Any = None
    places: dict[KeyPath, str] = field(default_factory=dict)

    def place(self, path: KeyPath) -> str:
        """`file:line` of a key, or of the nearest one above it."""
        while path not in self.places:
            path = path[:-1]
        return self.places[path]


class Plain(str):
    """A scalar with no quotes, which a template or another tool takes for a number or a boolean."""


def _is_a_var(path: KeyPath) -> bool:
    names = ("sources", "tables", "columns", "shards", "params", "headers", "options", "fields")
    return any(key == "vars" and before not in names for before, key in pairwise(path))


def as_var(text: str) -> object:
    """`no` may be a country and `010` a code, so they stay text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    number = re.fullmatch(r"-?(0|[1-9][0-9]{0,37})(\.[0-9]+)?", text)
    if number and str(Decimal(text)) == text:
        return Decimal(text) if number[2] else int(text)
    return text


def read_foreign(name: str, content: bytes) -> Document:
    """Another tool's file: nothing is included, and of two equal keys the last one counts."""
    reader, file = _Reader(is_foreign=True), Path(name)
    reader.places[()] = name
    root = _parse(file, content)
    return Document(None if root is None else reader.value(root, (), (file,)), reader.places)


def read_document(file: Path) -> Document:
    reader = _Reader()
    return Document(reader.read_file(file, (), ()), reader.places)


class _Reader:
    def __init__(self, *, is_foreign: bool = False) -> None:
        self._is_foreign = is_foreign
        self.places: dict[KeyPath, str] = {}
        self._values = 0

    def read_file(self, file: Path, path: KeyPath, including: tuple[Path, ...]) -> dict[str, Any]:
        if file.resolve() in (outer.resolve() for outer in including):
            raise ConfigError(f"{including[-1]}: including {file} makes a circle")
        root = _parse(file, read_limited(file))
        self.places.setdefault(path, str(file))
        if not isinstance(root, MappingNode):
            raise ConfigError(f"{file}: expected keys such as `destination:` and `sources:`")
        return self._mapping(root, path, (*including, file))

    def value(self, node: Node, path: KeyPath, files: tuple[Path, ...]) -> Any:
        # Aliases can nest or multiply without end.
        self._values += 1
        if self._values > MAX_VALUES or len(path) > MAX_DEPTH:
            raise ConfigError(f"{files[-1]}: over {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if isinstance(node, ScalarNode):
            if str(node.tag).startswith("!"):
                place = f"{files[-1]}:{node.start_mark.line + 1}"
                raise ConfigError(f"{place}: YAML tags are not read; quote a value starting with !")
            if node.style == '"':
                # JSON writes a character beyond U+FFFF as two escapes.
                node.value = node.value.encode("utf-16", "surrogatepass").decode(
                    "utf-16", "replace"
                )
            if self._is_foreign and node.tag != "tag:yaml.org,2002:null":
                return node.value if node.style else Plain(node.value)
            if self._is_foreign:
                return None
            if not node.value and path[-1] in _FILTERS and path[-2:-1] != ("tables",):
                return ""
            if "null_text" in path[-2:] and "columns" not in path[-3:]:
                return node.value
            if node.tag == "tag:yaml.org,2002:null":
                return None
            return Plain(node.value) if _is_a_var(path) and not node.style else node.value
        if isinstance(node, MappingNode):
            return self._mapping(node, path, files)
        return [self.value(item, (*path, at), files) for at, item in enumerate(node.value)]

    def _mapping(self, node: MappingNode, path: KeyPath, files: tuple[Path, ...]) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            place = f"{files[-1]}:{key.start_mark.line + 1}"
            if not isinstance(key, ScalarNode):
                raise ConfigError(f"{place}: a value that starts with {{ or [ needs quotes")
            if key.tag == "tag:yaml.org,2002:merge":
                for part in [value] if isinstance(value, MappingNode) else value.value:
                    if not isinstance(part, MappingNode) or part is node:
                        raise ConfigError(f"{place}: `<<` takes an alias of another mapping")
                    merged = {**self._mapping(part, path, files), **merged}
                continue
            if key.value in own and not self._is_foreign:
                raise ConfigError(f"{place}: {key.value!r} is written twice; keep one")
            self.places.setdefault((*path, key.value), place)
            own[key.value] = self.value(value, (*path, key.value), files)
        own = {**merged, **own}
        may_include = not path or (len(path) == 2 and path[0] == "sources")
        if may_include and "include" in own and not self._is_foreign:
            included = self._included(own.pop("include"), path, files)
            own = _overlay(included, own, path, conflict=None)
        return own

    def _included(self, patterns: Any, path: KeyPath, files: tuple[Path, ...]) -> dict[str, Any]:
        place = self.places.pop((*path, "include"))
        result: dict[str, Any] = {}
        for pattern in patterns if isinstance(patterns, list) else [patterns]:
            if not isinstance(pattern, str):
                raise ConfigError(f"{place}: `include` takes a path, or a list of paths")
            try:
                names = sorted(
                    glob.glob(expand(pattern, files[0].parent), root_dir=files[-1].parent)
                )
            except ConfigError as error:
                raise ConfigError(f"{place}: {error}") from None
            if not names:
                raise ConfigError(f"{place}: no file matches {pattern!r}")
            for file in (files[-1].parent / name for name in names):
                result = _overlay(result, self.read_file(file, path, files), path, conflict=file)
        return result


def _overlay(under: Any, over: Any, path: KeyPath, conflict: Path | None) -> Any:
    """Merge mappings. `over` wins elsewhere, unless it comes from the equal file `conflict`."""
    if isinstance(under, dict) and isinstance(over, dict):
        both = {
            key: _overlay(under[key], over[key], (*path, key), conflict)
            for key in under.keys() & over.keys()
        }
        return {**under, **over, **both}
    if over is None and isinstance(under, dict):
        return under
    if conflict and under is not None and under != over:
        key = ".".join(map(str, path))
        raise ConfigError(f"{conflict}: {key} is set differently in another included file")
    return over


def read_limited(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError(f"{file}: over {MAX_FILE_BYTES >> 20} MB; is it a pipeline file?")
    return content


def _parse(file: Path, content: bytes) -> Node | None:
    try:
        root: Node | None = YAML(typ="safe", pure=True).compose(content)
    except MarkedYAMLError as error:
        # The parser's own message quotes the line, which may hold a password.
        line = error.problem_mark.line + 1
        raise ConfigError(f"{file}:{line}: not valid YAML: {_explain(error)}") from None
    except YAMLError:
        raise ConfigError(f"{file}: not readable as text; save it as UTF-8") from None
    except RecursionError:
        raise ConfigError(f"{file}: over {MAX_DEPTH} levels") from None
    return root


def _explain(error: MarkedYAMLError) -> str:
    problem, context = str(error.problem), str(error.context)
    if "'\\t'" in problem:
        return "indent with spaces, not tabs"
    if "\xa0" in (error.problem_mark.buffer or ""):
        return f"{problem}. The file has no-break spaces; use ordinary ones."
    if "alias" in context or "undefined alias" in problem:
        return 'a name or value that starts with * needs quotes, as in "*"'
    if "flow" in context and "'{'" in problem:
        return "inside { } or [ ], a value with ${NAME} or {table} needs quotes"
    return f"{problem}. Check the indentation, and quote values that hold `: `."
