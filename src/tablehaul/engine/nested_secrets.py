"""Keeping a hidden name's values from arriving within another column's documents."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.config.tables import TableSettings
from tablehaul.engine.columns import is_excluded, is_kept
from tablehaul.errors import ConfigError
from tablehaul.schema.fitting import Wanted

# Most columns are excluded for other reasons, and keys such as `id` and `url` are everywhere.
_PRIVATE = re.compile(r"(?i)passw|secret|token|ssn|mail|phone|birth|iban|card|salary|address")


def names_to_seek(settings: TableSettings, wanted: Sequence[Wanted]) -> dict[str, list[str]]:
    """By JSON column. Structs name their fields beforehand, and so are refused here."""
    secret = [n for n in settings.hidden_names if n not in settings.exclude or _PRIVATE.search(n)]
    sought = {}
    for column in wanted if secret and not settings.adopt else ():
        name, type, shape = column.source.name, column.source.type, column.shape
        if is_kept(name, settings) or (shape and (shape.mask or shape.constant)):
            continue
        if field := next((n for n in _field_names(type.arrow) if is_excluded(n, secret)), None):
            raise _refusal(name, field)
        if type.kind == "json":
            sought[name] = secret
    return sought


def refuse_keys(column: str, documents: pa.Array, names: Sequence[str]) -> None:
    for name in names:
        key = '[^"]*'.join(map(re.escape, name.split("*")))
        with_a_value = rf'(?i)"{key}\\*"\s*:\s*[^n\s]'
        if pc.any(pc.match_substring_regex(documents, with_a_value)).as_py():
            raise _refusal(column, name)


def _field_names(type: pa.DataType) -> Iterator[str]:
    for field in map(type.field, range(type.num_fields)):
        if pa.types.is_struct(type):
            yield field.name
        yield from _field_names(field.type)


def _refusal(column: str, name: str) -> ConfigError:
    return ConfigError(
        f"column {column!r} has the hidden {name!r} within its values. Mask or `exclude` that "
        "column; if it is no secret there, give it `keep: true` under `columns`."
    )
