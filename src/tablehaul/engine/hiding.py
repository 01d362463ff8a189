"""Keeping masked and excluded values out of a table while its source's columns change."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import combinations, product

import pyarrow as pa

from tablehaul.config.tables import TableSettings
from tablehaul.config.wildcards import matches_in_any_case
from tablehaul.connectors.messages import SourceFile
from tablehaul.engine.columns import is_kept, settings_of, snake_case
from tablehaul.engine.job import Job
from tablehaul.engine.loaded import LoadedColumns
from tablehaul.engine.route import Route
from tablehaul.errors import ConfigError, ConnectorError
from tablehaul.formats.hive import values_in
from tablehaul.schema.fitting import Wanted
from tablehaul.schema.tables import Column, Table

# Shorter names, such as `pin` and `age`, are within too many other words.
SHORTEST_PART_OF_A_WORD = 5
_SHORTEST_NAME = 3
_EACH_QUOTED = re.compile(r"""(?s)(?<!\w)(["'])(.*?)\1(?!\w)""")
# From the first quote to the last, since a value may hold some.
_ALL_QUOTED = re.compile(r"""(?s)(?<!\w)["'].*["'](?!\w)""")


def exposed_columns(
    job: Job,
    source: Table,
    old: Table | None,
    wanted: list[Wanted],
    loaded: LoadedColumns,
    *,
    emptied: bool,
) -> tuple[str, ...]:
    """Columns that hold values which are no longer meant to be in the destination."""
    settings, names = job.settings, old.names if old else []
    read = [c.source.name for c in wanted if not (c.shape and c.shape.value is not None)]
    loaded.note_changes(names, source.names, read)
    # The source may have dropped the column, so any name that could have been its counts.
    hidden = {
        name.lower()
        for name in (*source.names, *names, *settings.columns, *settings.exclude)
        if name in source.names
        or matches_in_any_case(name, settings.exclude)
        or settings_of(name, settings).mask
    } - set(map(str.lower, read))
    masked = [column for column in wanted if column.shape and column.shape.mask]
    absent = {
        name: mask
        for name in hidden - set(map(str.lower, source.names))
        if (mask := settings_of(name, settings).mask)
        and not matches_in_any_case(name, settings.exclude)
    }
    exposed = tuple(loaded.exposed(names, hidden, masked, absent))

    secret = [n for n in source.names if n.lower() in hidden] + [c.source.name for c in masked]
    _refuse_lost_secret(
        job, loaded, source, [name for name in loaded.appeared if name not in secret]
    )
    for name in () if emptied else secret:
        for former in loaded.former_names(names, name):
            if former not in exposed and _letters(former) == _letters(name):
                exposed += (former,)
            if former not in exposed and not is_kept(former, settings):
                raise ConfigError(
                    f"column {former!r} left the source as {name!r} appeared, so it may hold the "
                    f"values that are to be hidden. To clear it, add it to `exclude`; if it is "
                    f"unrelated, give it `keep: true` under `columns`."
                )
    plain = [name for name in read if name not in secret]
    _refuse_secret_by_another_name(job, source, plain, loaded.appeared)
    if old is None:
        _refuse_renamed_table(job, plain)
    return exposed


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _refuse_secret_by_another_name(
    job: Job, source: Table, plain: list[str], new: Sequence[str]
) -> None:
    """Whoever names a column in a table's own entry has seen those that were beside it."""
    settings = job.settings
    own = {name for name in (job.own.hidden_names if job.own else ()) if "*" not in name}
    seen = set() if settings.nested == "flatten" else own - _lacking(settings, source.names)
    doubted = {
        column.name: meant
        for column, meant in product(source.columns, settings.hidden_names)
        if column.name in plain
        and (meant not in seen or column.name in new)
        and _may_mean(meant, column, is_mask=meant not in settings.exclude)
        and not is_kept(column.name, settings)
    }
    if doubted:
        meant, names = (", ".join(map(repr, dict.fromkeys(n))) for n in (doubted.values(), doubted))
        raise ConfigError(
            f"by the hidden {meant}, the table's column{'s' * (len(doubted) > 1)} {names} "
            "may be meant. Mask or `exclude` each that is; give the others `keep: true` under "
            "`columns`."
        )


def _lacking(settings: TableSettings, columns: Iterable[str]) -> set[str]:
    present = set(map(str.lower, columns))
    return {n for n in settings.hidden_names if "*" not in n and n.lower() not in present}


def _may_mean(meant: str, column: Column, *, is_mask: bool) -> bool:
    if "*" in meant and matches_in_any_case(snake_case(column.name), [meant]):
        return True
    # A pattern in `exclude`, such as `*_at`, is seldom about secrets.
    if "*" in meant and not (is_mask and len(_letters(meant)) >= _SHORTEST_NAME):
        return False
    listed = meant.split(",")  # as one text, by mistake
    return any(_is_near(name, column.name) or _may_hold(column, name) for name in listed)


def _is_near(meant: str, name: str) -> bool:
    one, other = _letters(meant), _letters(name)
    return abs(len(one) - len(other)) <= 1 and bool(get_close_matches(one, [other], 1, 0.8))


def _may_hold(column: Column, meant: str) -> bool:
    """As `customer_email` may hold an `email`, but not a number `email_id`, nor a flag."""
    arrow, words = column.type.arrow, re.findall(r"[^\W_\d]+|\d+", snake_case(column.name))
    sought = _letters(meant)
    is_key = pa.types.is_integer(arrow) or column.type.kind == "uuid"
    is_reference = is_key and words[-1:] == ["id"] and not sought.endswith("id")
    if pa.types.is_boolean(arrow) or pa.types.is_timestamp(arrow) or is_reference:
        return False
    runs = ("".join(words[start:end]) for start, end in combinations(range(len(words) + 1), 2))
    if len(sought) >= SHORTEST_PART_OF_A_WORD:
        return any(run.startswith(sought) or run.endswith(sought) for run in runs)
    return sought in runs


def unmet_hidden_names(tables: Sequence[tuple[Job, Sequence[str]]]) -> list[str]:
    """Those in `defaults` that none of the tables, given with their columns, has."""
    columns = {name for _, names in tables for name in names}
    own = {name for job, _ in tables if job.own for name in job.own.hidden_names}
    return sorted({name for job, _ in tables for name in _lacking(job.settings, columns)} - own)


def _refuse_lost_secret(
    job: Job, loaded: LoadedColumns, source: Table, new_and_plain: list[str]
) -> None:
    settings, in_source = job.settings, set(map(str.lower, source.names))
    # An inherited name counts only if this table had such a column.
    named = [
        *filter(loaded.has_gone, settings.hidden_names),
        *(job.own.hidden_names if job.own else ()),
    ]
    gone = [repr(name) for name in named if "*" not in name and name.lower() not in in_source]
    if loaded.has_lost_an_unread_column:
        gone += [f"like {pattern!r}" for pattern in settings.exclude if "*" in pattern]
    if loaded.has_lost_a_masked_column:
        masks = set(settings.hidden_names) - set(settings.exclude)
        gone += [f"like {pattern!r}" for pattern in sorted(masks) if "*" in pattern]
    for hidden, name in product(gone, new_and_plain):
        if not is_kept(name, settings):
            raise ConfigError(
                f"the hidden column {hidden} is not in the source, and the new column "
                f"{name!r} may be it, renamed. Mask or `exclude` that one too; if it is "
                f"unrelated, give it `keep: true` under `columns`."
            )


def refuse_secret_renamed_between_files(
    settings: TableSettings, wanted: list[Wanted], files: Sequence[set[str]]
) -> None:
    """`files` are the columns of each."""
    kinds = set(map(frozenset, files))
    names = sorted(set().union(*kinds))
    secret = [
        n
        for n in names
        if matches_in_any_case(n, settings.exclude) or settings_of(n, settings).mask
    ]
    plain = [
        c.source.name for c in wanted if c.source.name in names and c.source.name not in secret
    ]
    for hidden, name in product(secret, plain):
        is_apart = not any({hidden, name} <= columns for columns in kinds)
        if is_apart and not is_kept(name, settings):
            raise ConfigError(
                f"some files have the hidden column {hidden!r}, and others {name!r}, which may be "
                f"it, renamed. Mask or `exclude` that one too; if it is unrelated, give it "
                f"`keep: true` under `columns`."
            )


def refuse_hidden_folders(settings: TableSettings, files: Sequence[SourceFile]) -> None:
    names = set() if settings.public_paths else {n for f in files for n in values_in(f.address)}
    hidden = set(map(_letters, settings.hidden_names))
    for name in sorted(names):
        if _letters(name) in hidden or matches_in_any_case(name, settings.hidden_names):
            raise ConfigError(
                f"column {name!r} is masked or excluded, but its values are in the names of "
                "folders, and the files' paths are recorded and logged. If they are no secret, "
                "set `public_paths: true`."
            )


def _refuse_renamed_table(job: Job, plain: list[str]) -> None:
    for (entry, hidden), name in product(job.missing, plain):
        if matches_in_any_case(name, hidden):
            raise ConfigError(
                f"it is new, and may be the missing table {entry!r}, whose column {name!r} is "
                "hidden. Rename that entry, or remove it."
            )


def refuse_redacted_key(key: Sequence[str], settings: TableSettings) -> None:
    if any(settings_of(name, settings).mask == "redact" for name in key):
        raise ConfigError("rows cannot be matched by a redacted column; use `mask: hash`")


def refuse_masked_cursor(name: str, settings: TableSettings) -> None:
    if settings_of(name, settings).mask:
        raise ConfigError(f"column {name!r} is masked, but a cursor's values are kept in the state")


def without_hidden_values(route: Route, error: Exception) -> Exception:
    """A database quotes the value on which the user's own SQL fails, and it may be a hidden one."""
    settings = route.job.settings
    has_own_sql = settings.where or settings.query or settings.query_file
    if type(error) is not ConnectorError or not (has_own_sql and settings.hidden_names):
        return error
    known = f"{settings.where} {route.job.query} {route.job.table} {route.origin} {route.target}"
    if all(text in known for _, text in _EACH_QUOTED.findall(str(error))):
        return error
    return ConnectorError(_ALL_QUOTED.sub("***", str(error)))
