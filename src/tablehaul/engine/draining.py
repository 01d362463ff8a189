"""The rules for a `source_after` that changes the table's own rows, and so could lose some."""

import re

from tablehaul.connectors.messages import Selection, SourceChange
from tablehaul.engine.job import Job
from tablehaul.engine.route import Route
from tablehaul.errors import ConfigError, UnsupportedError

_DELETE = r"delete\s+(?:\w+\s+)?from"
_ANY_CHANGE = rf"update|{_DELETE}|merge\s+into|truncate(?:\s+table)?"
_PLAIN = re.compile(
    r"(?is)\s*(?:delete\s+from\s+(?P<emptied>[^;]+?)|update\s+(?P<updated>[^;]+?)\s+set\s[^;]+?)"
    r"(?P<condition>\s+where\s[^;]+?)?\s*;?\s*"
)


def check_draining(route: Route) -> str | None:
    """Refuses what would cost rows, and gives the reason if all rows have to be read."""
    job, settings, source = route.job, route.job.settings, route.database
    draining = [sql for sql in settings.source_after if _reaches_the_table(sql, job)]
    if not draining:
        return None
    if not source.spares_newer_rows:
        raise UnsupportedError(
            "`source_after` may change the table's own rows only in PostgreSQL and MySQL; here it "
            "could take away some that were not read"
        )
    if not settings.cursor and settings.mode in (None, "append"):
        raise ConfigError(
            "`source_after` changes the table's rows, so a replace could lose some and an append "
            "double them. Give it a `cursor`, or write `mode: merge` or `mode: replace`."
        )
    if any(re.search(r"(?i)\btruncate\b", sql) for sql in draining):
        raise ConfigError(
            "in `source_after`, TRUNCATE would take rows that came after the read; use DELETE"
        )
    if source.spares_newer_rows == "checked" and not all(_is_checked(s, job) for s in draining):
        raise ConfigError(
            "in this source, `source_after` could reach rows that commit after the read. Write "
            "each as a plain DELETE or UPDATE of a table with no `query`, without `cursor.old`."
        )
    is_capped = settings.cursor_query or settings.first_until
    if is_capped and not all(has_bound(sql, "new") for sql in draining):
        raise ConfigError(
            "`source_after` would also reach the rows that wait for a later run. "
            "Limit it with {{ cursor.new }}."
        )
    if deletes_its_rows(job):
        _check_deleting(route)
    if settings.cursor and not all(has_bound(sql, "old") for sql in draining):
        return "`source_after` may reach any of its rows, since it does not use `cursor.old`"
    return None


def _check_deleting(route: Route) -> None:
    job, source = route.job, route.database
    if job.settings.deletes != "ignore":
        raise ConfigError(
            "`deletes` would remove from the copy the rows that `source_after` has deleted; "
            "give the table `deletes: ignore`"
        )
    can_be_together = source.spares_newer_rows == "hidden"
    for child in () if route.is_atomic and can_be_together else source.referrers(job.table):
        raise ConfigError(
            f"{child} refers to its rows, so `source_after` could take rows of that table away "
            f"unread.{' Load both, with `atomic: true`.' * can_be_together}"
        )


def deletes_its_rows(job: Job) -> bool:
    return any(_reaches_the_table(sql, job, _DELETE) for sql in job.settings.source_after)


def guarded(job: Job, template: str, sql: str, rows_read: int) -> SourceChange:
    """`sql` is the rendered template."""
    if not _is_checked(template, job):
        return SourceChange(sql)
    if not (parts := _PLAIN.fullmatch(_without_text(sql))):
        raise ConfigError("once rendered, `source_after` is no longer one DELETE or UPDATE")
    names = ("emptied", "updated", "condition")
    return SourceChange(
        sql,
        Selection(job.table, job.settings.where),
        rows_read,
        "".join(sql[slice(*parts.span(name))] for name in names),
        is_delete=bool(parts["emptied"]),
    )


def _reaches_the_table(sql: str, job: Job, verbs: str = _ANY_CHANGE) -> bool:
    """A query or a view may read any table."""
    named = rf"(\S*(?<!\w){re.escape(job.table.name)}(?!\w)|\{{\{{)"
    pattern = rf"(?i)\b(?:{verbs})\s+(?:only\s+)?{'' if job.query or job.is_view else named}"
    # Another tool's job does what it did there.
    return not job.settings.adopt and re.search(pattern, _without_text(sql)) is not None


def _is_checked(sql: str, job: Job) -> bool:
    """Whether the rows that it reaches can be compared with those read."""
    is_plain = _PLAIN.fullmatch(_without_text(sql)) and _reaches_the_table(sql, job)
    return bool(is_plain) and not (job.query or job.is_view or has_bound(sql, "old"))


def _without_text(sql: str) -> str:
    """As long as it was, so that a place in it is one in the statement."""

    def blanked(found: re.Match[str]) -> str:
        return ("'" if found[0][0] == "'" else " ") * len(found[0])

    return re.sub(r"'[^']*'|--.*", blanked, sql)


def has_bound(sql: str, names: str) -> bool:
    return re.search(rf"\{{[{{%][^}}]*\bcursor\W+({names})\b", sql) is not None
