"""The columns as they pass from an input through the filters to an output."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

from tablehaul.compat.sections import Section
from tablehaul.compat.translation import Keys
from tablehaul.errors import did_you_mean

TYPES = {
    "boolean": "boolean",
    "long": "bigint",
    "double": "double",
    "string": "text",
    "json": "json",
    "timestamp": "timestamptz",
}
_JAVA = {
    "yyyy": "%Y", "uuuu": "%Y", "yy": "%y", "uu": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m",
    "M": "%-m", "dd": "%d", "d": "%-d", "HH": "%H", "H": "%-H", "hh": "%I", "h": "%-I", "mm": "%M",
    "ss": "%S", "a": "%p", "EEEE": "%A", "EEE": "%a", "XXX": "%:z", "xxx": "%:z", "XX": "%z",
    "xx": "%z", "X": "%z", "Z": "%z", "z": "%Z",
}  # fmt: skip


@dataclass(eq=False)
class Field:
    origin: str  # its key under `columns`
    name: str
    keys: Keys = field(default_factory=dict)
    is_added: bool = False

    @property
    def column_keys(self) -> Keys:
        keys = self.keys | {"rename": None if self.name == self.origin else self.name}
        return {key: value for key, value in keys.items() if value is not None}


class Columns:
    """A database is asked for its columns only if a filter needs them."""

    def __init__(
        self, list_names: Callable[[], list[str]], quote: Callable[[str], str], engine: str
    ) -> None:
        self._list_names, self.quote, self.engine = list_names, quote, engine
        self._by_origin: dict[str, Field] = {}
        self.conditions: list[str] = []
        self.is_closed = False  # columns that the source gains are not wanted

    def of_source(self, name: str) -> Field:
        return self._by_origin.setdefault(name, Field(name, name))

    @cached_property
    def fields(self) -> list[Field]:
        return list(map(self.of_source, self._list_names()))

    def named(self, name: str, section: Section, key: str) -> Field:
        if "fields" not in vars(self):
            return self.of_source(name)
        names = [each.name for each in self.fields]
        if name not in names:
            raise section.wrong(
                key, f"names {name!r}, which is no column there.{did_you_mean(name, names)}"
            )
        return self.fields[names.index(name)]

    def add(self, name: str, keys: Keys) -> Field:
        origin = name
        while origin in self._by_origin:
            origin += "_"
        return self._by_origin.setdefault(origin, Field(origin, name, keys, is_added=True))

    def renamed(self, field: Field, name: str) -> Field:
        """A copy, so that the filter's other entries still find it by its old name."""
        self._by_origin[field.origin] = replace(field, name=name)
        return self._by_origin[field.origin]

    def table_keys(self) -> Keys:
        kept = vars(self).get("fields", list(self._by_origin.values()))
        columns = {each.origin: each.column_keys for each in kept if each.column_keys}
        keys: Keys = {"columns": columns or None}
        if self.is_closed:
            return keys | {
                "select": [f.origin for f in kept if not f.keys.keys() & {"value", "load_time"}]
            }
        gone = [name for name, f in self._by_origin.items() if f not in kept and not f.is_added]
        for name, own in columns.items():
            columns[name] = own | {"keep": True} if own.get("copy_of") in gone else own
        return keys | {"exclude": gone}


def time_format(section: Section, *keys: str) -> str | None:
    """Ruby's patterns are strptime's. Java's are translated."""
    format = section.text(*keys)
    if not (format and format.startswith("java:")):
        return format and format.removeprefix("ruby:")

    def translated(found: re.Match[str]) -> str:
        if found[1] is not None or not found[2]:
            return (found[0] if found[1] is None else found[1] or "'").replace("%", "%%")
        if found[2] != "S" and found[0] not in _JAVA:
            raise section.unsupported(keys[0], f"{found[0]} is not known")
        return _JAVA.get(found[0], f"%{len(found[0])}N")

    return re.sub(r"'([^']*)'|([A-Za-z])\2*|%", translated, format.removeprefix("java:"))


def zone(section: Section, key: str) -> str | None:
    """None for UTC."""
    name = re.sub(r"^([-+]\d\d)(\d\d)$", r"\1:\2", section.text(key) or "UTC")
    return None if name in ("UTC", "Z", "GMT", "Etc/UTC", "+00:00") else name
