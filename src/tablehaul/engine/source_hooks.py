"""The user's own statements in a source, around a load."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from tablehaul.connectors.messages import SourceChange
from tablehaul.engine.job import Job
from tablehaul.engine.reading import scope_of
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.engine.templates import Scope, render
from tablehaul.errors import ConfigError, ConnectorError, UnsupportedError

_CHANGES = (
    r"(?i)\b(?:update|delete\s+(?:\w+\s+)?from|merge\s+into|truncate(?:\s+table)?)\s+(?:only\s+)?"
)

# Takes each table's scope, and the number of rows that were read from it.
Finish = Callable[[Sequence[Scope], Sequence[int]], None]


def check_source_hooks(route: Route) -> str | None:
    """Refuses those that would cost rows, and gives the reason if all rows have to be read."""
    job, settings = route.job, route.job.settings
    if (settings.source_before or settings.source_after) and not route.database.takes_changes:
        raise UnsupportedError("`source_before` and `source_after` cannot write to this source")
    if any(_has_bound(sql, "old|new") for sql in settings.source_before):
        raise ConfigError("`source_before` runs before the cursor's values are known")
    draining = [sql for sql in settings.source_after if _drains(sql, job)]
    if not draining:
        return None
    if not settings.cursor and settings.mode in (None, "append"):
        raise ConfigError(
            "`source_after` changes the table's rows, so a replace could lose some and an append "
            "double them. Give it a `cursor`, or write `mode: merge` or `mode: replace`."
        )
    if any(re.search(r"(?i)\btruncate\b", sql) for sql in draining):
        raise ConfigError(
            "in `source_after`, TRUNCATE would take rows that came after the read; use DELETE"
        )
    if not (route.database.hides_newer_rows or all(_is_counted(sql, job) for sql in draining)):
        raise ConfigError(
            "in this source, `source_after` could reach rows that commit after the read. Write "
            "each statement by itself, on a table with no `query`, and without `cursor.old`."
        )
    is_capped = settings.cursor_query or settings.first_until
    if is_capped and not all(_has_bound(sql, "new") for sql in draining):
        raise ConfigError(
            "`source_after` would also reach the rows that wait for a later run. "
            "Limit it with {{ cursor.new }}."
        )
    if settings.cursor and not all(_has_bound(sql, "old") for sql in draining):
        return "`source_after` may reach any of its rows, since it does not use `cursor.old`"
    return None


def _drains(sql: str, job: Job) -> bool:
    """Whether it changes the table's rows. A query may read any table."""
    name = "" if job.query else rf"(\S*(?<!\w){re.escape(job.table.name)}(?!\w)|\{{\{{)"
    # Another tool's job does what it did there.
    return not job.settings.adopt and re.search(_CHANGES + name, _without_text(sql)) is not None


def _is_counted(sql: str, job: Job) -> bool:
    """Whether the rows that it reaches can be compared with those read."""
    is_plain = re.fullmatch(r"(?i)\s*(update|delete)\s[^;]*;?\s*", _without_text(sql))
    return bool(is_plain) and _drains(sql, job) and not (job.query or _has_bound(sql, "old"))


def _without_text(sql: str) -> str:
    return re.sub(r"'[^']*'|--.*", "", sql)


def _has_bound(sql: str, names: str) -> bool:
    return re.search(rf"\{{[{{%][^}}]*\bcursor\W+({names})\b", sql) is not None


@contextmanager
def source_hooks(run: Run, routes: Sequence[Route]) -> Iterator[Finish]:
    """Gives a function for when the rows are published."""

    def changes(key: str, scopes: Sequence[Scope], read: Sequence[int] = ()) -> list[SourceChange]:
        return [
            SourceChange(
                render(key, sql, scopes[at], route.database.quoting),
                read[at] if read and _is_counted(sql, route.job) else None,
            )
            for at, route in enumerate(routes)
            for sql in (getattr(route.job.settings, key) if not route.job.reads_records else ())
        ]

    def finish(scopes: Sequence[Scope], read: Sequence[int]) -> None:
        try:
            if change_after:
                change_after(changes("source_after", scopes, read))
        except ConnectorError as error:
            raise ConnectorError(f"it was loaded, but `source_after` failed: {error}") from error

    for route in routes:
        if not route.job.reads_records:
            check_source_hooks(route)
    unbounded = [scope_of(run, route) for route in routes]
    # A range is only some of the rows that it is meant for.
    has_after = changes("source_after", unbounded) and not run.options.has_range
    if before := changes("source_before", unbounded):
        with routes[0].database.changing() as change:
            change(before)
    with routes[0].database.changing() if has_after else nullcontext() as change_after:
        yield finish
