"""The user's own statements in a source, around a load."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from tablehaul.engine.reading import scope_of
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.engine.templates import Scope, render
from tablehaul.errors import ConfigError, ConnectorError, UnsupportedError

# What follows, up to the end of the clause, names the tables.
_CHANGE = (
    r"(?is)\b(?:(?<!key )(?<!do )(?<!for )update|(?<!on )delete|merge|truncate)\b"
    r"(.*?)(?=\b(?:set|where|using|returning)\b|;|$)"
)
_READ = r"(?i)(?:\b(?:from|join)\b|,)[\s(]*(?:[^\s(,]*\.)?[\"`\[]?(\w+)"
_MAY_LOSE = (
    "and could take away some that were never loaded. A `cursor` needs no marks in the source; "
    "purge old rows in a job of your own once `verify` has passed."
)


def check_source_hooks(route: Route, scope: Scope) -> None:
    settings = route.job.settings
    if (settings.source_before or settings.source_after) and not route.database.takes_changes:
        raise UnsupportedError("`source_before` and `source_after` cannot write to this source")
    if any(re.search(r"\{[{%][^}]*\bcursor\W+(old|new)\b", sql) for sql in settings.source_before):
        raise ConfigError("`source_before` runs before the cursor's values are known")
    # Another tool's job does what it did there.
    if not settings.adopt:
        _refuse_changes_to_what_is_read(route, scope)


def _refuse_changes_to_what_is_read(route: Route, scope: Scope) -> None:
    job, quoting = route.job, route.database.quoting

    def without_text(sql: str) -> str:
        return " ".join(re.sub(f"(?s){quoting.comment_pattern}|'[^']*'", " ", sql).split())

    def bare(setting: str, template: str) -> str:
        return without_text(render(setting, template, scope, quoting))

    statements = ";".join(bare("source_after", sql) for sql in job.settings.source_after)
    if not (changes := ",".join(re.findall(_CHANGE, statements))):
        return

    def is_changed(name: str) -> bool:
        return bool(re.search(rf"(?i)(?<!\w){re.escape(name)}(?![\w.])", changes))

    read = re.findall(_READ, bare("query", job.query)) if job.query else [job.table.name]
    if job.settings.where:
        read += re.findall(_READ, without_text(job.settings.where))
    if any(map(is_changed, read)):
        raise ConfigError(f"`source_after` would change the rows that are read, {_MAY_LOSE}")
    for table in route.source.catalog().tables:
        name = table.name.name
        if table.kind != "table" and (is_changed(name) or name.lower() in map(str.lower, read)):
            raise ConfigError(
                f"through the {table.kind} {name!r}, `source_after` may change the rows that are "
                f"read, {_MAY_LOSE} It may insert, as into a log."
            )


class SourceHooks:
    """For tables of one source. `stack` holds the connection that `source_after` runs on."""

    def __init__(self, run: Run, routes: Sequence[Route], stack: ExitStack) -> None:
        self._stack = stack
        self._routes = [route for route in routes if not route.job.reads_records]
        self._change_after: Callable[[Sequence[str]], None] | None = None
        self._unbounded = [scope_of(run, route) for route in self._routes]
        for route, scope in zip(self._routes, self._unbounded, strict=True):
            check_source_hooks(route, scope)
        # Rendered now, so that a slip in it shows before anything is loaded.
        after = self._rendered("source_after", self._unbounded)
        # A range is only some of the rows that it is meant for.
        self._has_after = bool(after) and not run.options.has_range

    def _rendered(self, key: str, scopes: Sequence[Scope]) -> list[str]:
        return [
            render(key, sql, scope, route.database.quoting)
            for route, scope in zip(self._routes, scopes, strict=True)
            for sql in getattr(route.job.settings, key)
        ]

    def before_planning(self) -> None:
        if changes := self._rendered("source_before", self._unbounded):
            with self._routes[0].database.changing() as change:
                change(changes)

    def before_reading(self) -> None:
        """The last moment whose rows are all certain to be read."""
        if self._has_after and self._change_after is None:
            self._change_after = self._stack.enter_context(self._routes[0].database.changing())

    def after_publishing(self, scopes: Sequence[Scope]) -> None:
        if self._change_after is None:
            return
        try:
            self._change_after(
                self._rendered("source_after", [scope.for_recording() for scope in scopes])
            )
        except ConnectorError as error:
            raise ConnectorError(f"it was loaded, but `source_after` failed: {error}") from error
