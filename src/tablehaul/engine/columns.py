"""Applying `select`, `exclude`, `columns` and the rules for names and types to a table."""

import re
from collections.abc import Callable, Iterable, Set
from datetime import datetime

from tablehaul.config.tables import ColumnSettings, TableSettings
from tablehaul.config.wildcards import matches_in_any_case, wildcard
from tablehaul.connectors.messages import DELETED_COLUMN, FILE_COLUMN, ORDER_COLUMN, TAG_COLUMN
from tablehaul.connectors.state import Existing
from tablehaul.engine.column_shapes import shaped
from tablehaul.engine.conventions import completed
from tablehaul.engine.route import Route
from tablehaul.errors import ConfigError, DataError, did_you_mean
from tablehaul.schema.fitting import Wanted
from tablehaul.schema.names import OWN_PREFIX
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import TEXT

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|\W+")
_NO_SETTINGS = ColumnSettings.model_construct()


def snake_case(name: str) -> str:
    return _WORD_BREAK.sub("_", name.strip()).lower()


_RENAMING_RULES: dict[str, Callable[[str], str]] = {
    "lower": str.lower,
    "upper": str.upper,
    "snake_case": snake_case,
}


def require_columns(setting: str, names: Iterable[str], table: Table) -> None:
    for name in names:
        if name not in table.names:
            raise _unknown(setting, name, table.names)


def _unknown(setting: str, name: str, known: list[str]) -> ConfigError:
    hint = did_you_mean(name, known)
    return ConfigError(f"`{setting}` names {name!r}, but the table has no such column.{hint}")


def settings_of(name: str, settings: TableSettings) -> ColumnSettings:
    """Like an exclusion, a mask applies however the name is capitalised, and by patterns."""
    own = settings.columns.get(name) or _NO_SETTINGS
    keys = (key for key in settings.columns if matches_in_any_case(name, [key]))
    # Only a column that is kept by its own name is exempt from a pattern.
    masks = (settings.columns[key].mask for key in keys if not (own.keep and "*" in key))
    mask = own.mask or next(filter(None, masks), None)
    return own if mask == own.mask else own.model_copy(update={"mask": mask})


def _is_hidden(name: str, settings: TableSettings) -> bool:
    return matches_in_any_case(name, settings.exclude) or bool(settings_of(name, settings).mask)


def is_kept(name: str, settings: TableSettings) -> bool:
    """The user has said that it is no hidden column under another name."""
    return matches_in_any_case(name, (key for key, own in settings.columns.items() if own.keep))


def choose_columns(
    route: Route,
    table: Table,
    existing: Existing,
    load_time: datetime,
    elsewhere: Set[str] = frozenset(),
) -> list[Wanted]:
    """Columns `elsewhere` are in files that are still to come."""
    job, settings = route.job, route.job.settings
    added = {name: own for name, own in settings.columns.items() if own.adds_a_column}
    state = route.own_state(existing)
    # Later records may lack any column. These names were checked when they were written.
    if not (job.reads_records and existing.table and state and state.selection == job.selection):
        _require_named(route, table, existing, set(added), elsewhere)
    selected = _selected(settings, table, set(added))
    is_adopted = settings.adopt and not (route.rebuild or route.has_made(existing))
    wanted: dict[str, Wanted] = {}
    for column in [*selected.values(), *(Column(name, TEXT) for name in added)]:
        own = settings_of(column.name, settings)
        name = own.rename or _by_rule(column.name, settings)
        if name in wanted:
            raise ConfigError(f"two columns would be named {name!r}; `rename` one of them")
        if own.copy_of and not job.reads_records:
            raise ConfigError("`copy_of` is for files; in a database, use a `query`")
        if own.copy_of and _is_hidden(own.copy_of, settings) and not (own.mask or own.keep):
            raise ConfigError(
                f"column {column.name!r} is a copy of the hidden {own.copy_of!r}. Give it a "
                "`mask`, or `keep: true` if it may show those values."
            )
        present = _named(route, existing, name) if is_adopted else None
        own = completed(own, column, settings, present.type if present else None)
        try:
            wanted[name] = shaped(route, column, name, own, load_time)
        except ConfigError as error:
            raise ConfigError(f"column {column.name!r}: {error}") from None
    return list(wanted.values())


def _require_named(
    route: Route, table: Table, existing: Existing, added: set[str], elsewhere: Set[str]
) -> None:
    """The columns that are named for this one table have to exist, or to have existed."""
    job = route.job
    if job.own is None:
        return
    former = [*_former_columns(table, existing, job.settings), *elsewhere]

    def still_to_find(names: Iterable[str]) -> list[str]:
        """Later records may lack a column that the first ones had."""
        return [
            name
            for name in names
            if name not in elsewhere
            and not (job.reads_records and destination_column(route, existing, name))
        ]

    copies = {name: own.copy_of for name, own in job.own.columns.items() if own.copy_of}
    origins = (origin for name, origin in copies.items() if name not in table.names)
    require_columns("copy_of", still_to_find(origins), table)
    require_columns("select", still_to_find(n for n in job.own.select or () if "*" not in n), table)
    if job.reads_records and job.settings.mode == "append":
        for setting, names in (("key", job.own.key), ("cursor", job.own.cursor)):
            require_columns(setting, still_to_find(n for n in names or () if n not in added), table)
    known = (*table.names, *former)
    masks = (name for name, own in job.own.columns.items() if own.mask and "*" in name)
    matching = {mask for mask in masks if any(matches_in_any_case(name, [mask]) for name in known)}
    matching |= {name for name, own in job.own.columns.items() if own.keep and "*" in name}
    accounted_for = {*added, *matching, *copies, *former}
    require_columns(
        "columns", (n for n in still_to_find(job.own.columns) if n not in accounted_for), table
    )
    for pattern in job.own.exclude:
        if "*" not in pattern and not any(matches_in_any_case(name, [pattern]) for name in known):
            raise _unknown("exclude", pattern, table.names)


def _selected(settings: TableSettings, table: Table, added: set[str]) -> dict[str, Column]:
    if not table.columns:
        raise DataError("the table has no columns. Leave it out with `enabled: false`.")
    if table.has_unseen_columns and not (settings.select or settings.adopt):
        raise ConfigError(
            "the user may not read all of its columns, so the copy would lack some. Grant SELECT "
            'on the table, or name the columns in `select`; `select: "*"` takes those it is shown.'
        )
    selected = {
        column.name: column
        for pattern in settings.select or ["*"]
        for column in table.columns
        if wildcard(pattern, column.name) and not matches_in_any_case(column.name, settings.exclude)
    }
    if not selected:
        raise ConfigError("no column is left to load; check `select` and `exclude`")
    if any(column.is_written for column in table.columns):
        selected |= {
            column.name: column
            for column in table.columns
            if not column.is_written or settings_of(column.name, settings).copy_of
        }
    for name in added & selected.keys():
        raise ConfigError(
            f"the table has a column {name!r} already; `exclude` it, or use another name"
        )
    if all(settings_of(name, settings).mask == "null" for name in selected):
        raise ConfigError("every column has `mask: null`, so there is nothing to load")
    return selected


def destination_column(route: Route, existing: Existing, name: str) -> Column | None:
    """The one that a source column goes to."""
    settings = route.job.settings
    return _named(route, existing, settings_of(name, settings).rename or _by_rule(name, settings))


def _named(route: Route, existing: Existing, name: str) -> Column | None:
    fold = route.destination.types.column_names.fold
    columns = existing.table.columns if existing.table else ()
    return next((column for column in columns if fold(column.name) == fold(name)), None)


def _former_columns(table: Table, existing: Existing, settings: TableSettings) -> list[str]:
    """Those that the source has dropped, whose loaded values may still be cleared or kept."""
    current = {
        settings_of(name, settings).rename or _by_rule(name, settings) for name in table.names
    }
    folded = set(map(str.lower, current))
    return [n for n in (existing.table.names if existing.table else ()) if n.lower() not in folded]


def source_names(table: Table | None, settings: TableSettings) -> dict[str, str]:
    """The destination's columns that a file could fill, each with the name that it has there."""
    renamed = {own.rename: name for name, own in settings.columns.items() if own.rename}
    made = {
        own.rename or name
        for name, own in settings.columns.items()
        if own.adds_a_column or own.file_name
    }
    return {
        column.name: renamed.get(column.name, column.name)
        for column in (table.columns if table else ())
        if not (column.generated or column.name in made or column.name.startswith(OWN_PREFIX))
    }


def _by_rule(name: str, settings: TableSettings) -> str:
    if name == FILE_COLUMN:
        return name
    if name.lower() in (TAG_COLUMN, ORDER_COLUMN, DELETED_COLUMN):
        return f"source{name}"  # the source was itself loaded by tablehaul
    return _RENAMING_RULES[settings.rename_columns](name) if settings.rename_columns else name
