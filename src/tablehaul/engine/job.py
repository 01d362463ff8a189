"""One source table, and all that the pipeline says about it."""

import hmac
from functools import cached_property, partial

from tablehaul.config.files import ReadSettings
from tablehaul.config.secrets import names_a_login
from tablehaul.config.tables import TableSettings
from tablehaul.config.wildcards import covers, wildcard
from tablehaul.engine.templates import read_query
from tablehaul.frozen import frozen
from tablehaul.schema.names import TableName, digest

_READING_KEYS = ReadSettings.model_fields.keys() - {"max_record_size", "max_expansion"}
_CONVENTIONS = ("timezone", "write_timezone", "time_format", "strip")


def _name_of(function: object) -> object:
    if isinstance(function, partial):
        given = [*function.args, *(v for n, v in function.keywords.items() if not names_a_login(n))]
        return _name_of(function.func), [each for each in given if isinstance(each, str | int)]
    if callable(function):
        return getattr(function, "__qualname__", type(function).__qualname__)
    return function


@frozen
class Job:
    group: str  # the source's name in the pipeline
    shard: str | None
    table: TableName  # for a query, only its name
    stem: str  # what {table} stands for
    label: str  # the name without the source's default schema
    size: int
    settings: TableSettings
    # The settings written for this table by name. Inherited ones may name columns that it lacks.
    own: TableSettings | None
    reads_records: bool = False  # its source is no database
    entry: str = ""  # its name or wildcard under `tables`
    # Tables that are named but missing, and what they hide. A new table may be one, renamed.
    missing: tuple[tuple[str, list[str]], ...] = ()

    @property
    def source(self) -> str:
        return self.group if self.shard is None else f"{self.group}.{self.shard}"

    @property
    def name(self) -> str:
        return f"{self.source}.{self.label}"

    @property
    def has_literal_target(self) -> bool:
        return self.settings.to is not None and "{table}" not in self.settings.to

    @cached_property
    def query(self) -> str | None:
        return read_query(self.settings.query, self.settings.query_file)

    @property
    def selection(self) -> str:
        """A digest of the settings that a cursor's position is only good for."""
        s = self.settings
        if self.reads_records:
            of_columns = {
                name: c.model_dump(exclude_defaults=True) for name, c in s.columns.items()
            }
            shaping = (
                of_columns,
                s.rename_columns,
                s.types,
                hmac.digest(s.mask_secret, b"tablehaul", "sha256"),
            )
            reading = {
                name: getattr(s, name) for name in sorted(s.model_fields_set & _READING_KEYS)
            }
            if s.on_future_cursor != "fail":
                reading["on_future_cursor"] = s.on_future_cursor
            reading |= {name: getattr(s, name) for name in _CONVENTIONS if getattr(s, name)}
            if "options" in reading:
                reading["options"] = {n: v for n, v in s.options.items() if not names_a_login(n)}
            asked = (s.path, *s.http.question, *filter(None, (_name_of(s.function), s.lookback)))
            return digest(
                s.table or self.label,
                s.where,
                s.cursor,
                s.key,
                s.select,
                s.exclude,
                shaping,
                reading,
                asked,
            )
        query = self.query and (" ".join(self.query.split()), s.vars)
        return digest(
            query or s.table or self.label, s.where, s.cursor, s.key, s.lookback, s.mode == "append"
        )

    def is_called(self, pattern: str) -> bool:
        if pattern in (self.label, self.name, f"{self.group}.{self.label}"):
            return True
        if self.settings.table or self.settings.is_unlisted:
            return wildcard(pattern, self.label)
        in_default_schema = self.label == str(TableName(self.table.name))
        return covers(pattern, self.table, self.table.schema if in_default_schema else None)
