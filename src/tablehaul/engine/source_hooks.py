"""The user's own statements in a source, around a load."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from tablehaul.engine.job import Job
from tablehaul.engine.reading import scope_of
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.engine.templates import Scope, render
from tablehaul.errors import ConfigError, ConnectorError, UnsupportedError


def check_source_hooks(route: Route) -> str | None:
    """Refuses those that would cost rows, and gives the reason if all rows have to be read."""
    job, settings = route.job, route.job.settings
    if (settings.source_before or settings.source_after) and not route.database.takes_changes:
        raise UnsupportedError("`source_before` and `source_after` cannot write to this source")
    if any(_has_bound(sql, "old|new") for sql in settings.source_before):
        raise ConfigError("`source_before` runs before the cursor's values are known")
    touching = [sql for sql in settings.source_after if _may_change_rows(sql, job)]
    if not touching or settings.adopt:
        return None
    if not settings.cursor and settings.mode in (None, "append"):
        raise ConfigError(
            "`source_after` changes the table's rows, so a replace could lose some and an append "
            "double them. Give it a `cursor`, or write `mode: merge` or `mode: replace`."
        )
    if any(re.search(r"(?i)\btruncate\b", sql) for sql in touching):
        raise ConfigError(
            "in `source_after`, TRUNCATE would take rows that came after the read; use DELETE"
        )
    if not (route.database.hides_newer_rows or settings.cursor_query):
        raise ConfigError(
            "in this source, `source_after` would also reach rows that commit after the read. Give "
            "the table a `cursor_query` for the value up to which all is committed, and limit "
            "the statement with {{ cursor.new }}."
        )
    is_capped = settings.cursor_query or settings.first_until
    if is_capped and not all(_has_bound(sql, "new") for sql in touching):
        raise ConfigError(
            "`source_after` would also reach the rows that wait for a later run. "
            "Limit it with {{ cursor.new }}."
        )
    if settings.cursor and not all(_has_bound(sql, "old") for sql in touching):
        return "`source_after` may reach any of its rows, since it does not use `cursor.old`"
    return None


def _may_change_rows(sql: str, job: Job) -> bool:
    """A query may read any table."""
    bare = re.sub(r"'[^']*'", "", sql)
    names_it = job.query or re.search(
        rf"(?i)(?<!\w){re.escape(job.table.name)}(?!\w)|run\.table", bare
    )
    return bool(names_it and re.search(r"(?i)\b(update|delete|truncate|merge)\b", bare))


def _has_bound(sql: str, names: str) -> bool:
    return re.search(rf"\{{[{{%][^}}]*\bcursor\W+({names})\b", sql) is not None


@contextmanager
def source_hooks(run: Run, routes: Sequence[Route]) -> Iterator[Callable[[Sequence[Scope]], None]]:
    """Gives a function for when the rows are published, which takes each table's scope."""

    def statements(key: str, scopes: Sequence[Scope]) -> list[str]:
        return [
            render(key, sql, scope, route.database.quoting)
            for route, scope in zip(routes, scopes, strict=True)
            for sql in (getattr(route.job.settings, key) if not route.job.reads_records else ())
        ]

    def finish(scopes: Sequence[Scope]) -> None:
        try:
            if change_after:
                change_after(statements("source_after", scopes))
        except ConnectorError as error:
            raise ConnectorError(f"it was loaded, but `source_after` failed: {error}") from error

    for route in routes:
        if not route.job.reads_records:
            check_source_hooks(route)
    unbounded = [scope_of(run, route) for route in routes]
    # A range is only some of the rows that it is meant for.
    has_after = statements("source_after", unbounded) and not run.options.has_range
    if before := statements("source_before", unbounded):
        with routes[0].database.changing() as change:
            change(before)
    with routes[0].database.changing() if has_after else nullcontext() as change_after:
        yield finish
