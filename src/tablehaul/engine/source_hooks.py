"""The user's own statements in a source, around a load."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from tablehaul.connectors.messages import SourceChange
from tablehaul.engine.draining import check_draining, guarded, has_bound
from tablehaul.engine.reading import scope_of
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.engine.templates import Scope, render
from tablehaul.errors import ConfigError, ConnectorError, UnsupportedError


def check_source_hooks(route: Route) -> str | None:
    """Gives the reason if all rows have to be read."""
    settings = route.job.settings
    if (settings.source_before or settings.source_after) and not route.database.takes_changes:
        raise UnsupportedError("`source_before` and `source_after` cannot write to this source")
    if any(has_bound(sql, "old|new") for sql in settings.source_before):
        raise ConfigError("`source_before` runs before the cursor's values are known")
    return check_draining(route)


class SourceHooks:
    """For tables of one source. `stack` holds the connection that `source_after` runs on."""

    def __init__(self, run: Run, routes: Sequence[Route], stack: ExitStack) -> None:
        self._run, self._stack = run, stack
        self._routes = [route for route in routes if not route.job.reads_records]
        self._change_after: Callable[[Sequence[SourceChange]], None] | None = None
        for route in self._routes:
            check_source_hooks(route)
        # Rendered now, so that a slip in it shows before anything is loaded. A range is only some
        # of the rows that it is meant for.
        self._has_after = bool(self._rendered("source_after")) and not run.options.has_range

    def _rendered(self, key: str) -> list[SourceChange]:
        return [
            SourceChange(render(key, sql, scope_of(self._run, route), route.database.quoting))
            for route in self._routes
            for sql in getattr(route.job.settings, key)
        ]

    def before_planning(self) -> None:
        if changes := self._rendered("source_before"):
            with self._routes[0].database.changing() as change:
                change(changes)

    def before_reading(self) -> None:
        """The last moment whose rows are all certain to be read."""
        if self._has_after and self._change_after is None:
            self._change_after = self._stack.enter_context(self._routes[0].database.changing())

    def after_publishing(self, scopes: Sequence[Scope], rows_read: Sequence[int]) -> None:
        if self._change_after is None:
            return
        changes = [
            guarded(r.job, sql, render("source_after", sql, scope, r.database.quoting), rows)
            for r, scope, rows in zip(self._routes, scopes, rows_read, strict=True)
            for sql in r.job.settings.source_after
        ]
        try:
            self._change_after(changes)
        except ConnectorError as error:
            raise ConnectorError(f"it was loaded, but `source_after` failed: {error}") from error
