"""Applying `select`, `exclude` and `columns` to a table."""

from collections.abc import Iterable

from tablehaul.config.model import ColumnSettings
from tablehaul.connectors.messages import ORDER_COLUMN, TAG_COLUMN
from tablehaul.engine.jobs import Job, wildcard
from tablehaul.errors import ConfigError, DataError, did_you_mean
from tablehaul.schema.fitting import Wanted
from tablehaul.schema.tables import Table
from tablehaul.schema.types import BINARY, TEXT

_TYPES = {"text": TEXT, "binary": BINARY}


def require_columns(setting: str, names: Iterable[str], table: Table) -> None:
    known = table.names
    for name in names:
        if name not in known:
            raise _unknown(setting, name, known)


def _unknown(setting: str, name: str, known: list[str]) -> ConfigError:
    hint = did_you_mean(name, known)
    return ConfigError(f"`{setting}` names {name!r}, but the table has no such column.{hint}")


def choose_columns(job: Job, table: Table) -> list[Wanted]:
    settings = job.settings
    by_name = {column.name: column for column in table.columns}
    known = list(by_name)

    def excluded_by(pattern: str) -> list[str]:
        # A column that is meant to stay out does, however its name is capitalised.
        return [name for name in known if wildcard(pattern.lower(), name.lower())]

    if job.own:
        require_columns("select", (n for n in job.own.select or () if "*" not in n), table)
        require_columns("columns", job.own.columns, table)
        for pattern in job.own.exclude:
            if "*" not in pattern and not excluded_by(pattern):
                raise _unknown("exclude", pattern, known)
    selected = [n for pattern in settings.select or ["*"] for n in known if wildcard(pattern, n)]
    excluded = {name for pattern in settings.exclude for name in excluded_by(pattern)}

    wanted: dict[str, Wanted] = {}
    for name in dict.fromkeys(selected):
        if name not in excluded:
            column, own = by_name[name], settings.columns.get(name, ColumnSettings())
            new_name = own.rename or name
            if new_name in (TAG_COLUMN, ORDER_COLUMN):
                new_name = f"source{new_name}"  # the source was itself loaded by tablehaul
            if new_name in wanted:
                raise ConfigError(f"two columns would be named {new_name!r}; change the `rename`")
            wanted[new_name] = Wanted(
                column, new_name, _TYPES[own.type] if own.type else column.type
            )
    if not known:
        raise DataError("the table has no columns. Leave it out with `enabled: false`.")
    if not wanted:
        raise ConfigError("no column is left to load; check `select` and `exclude`")
    return list(wanted.values())
