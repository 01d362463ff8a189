"""A source table as one run finds it: its columns, cursors, and rows between two values."""

from dataclasses import replace
from datetime import timedelta

from tablehaul.connectors.messages import Cursor, Selection
from tablehaul.connectors.protocols import DatabaseSource
from tablehaul.connectors.state import Existing
from tablehaul.engine.columns import choose_columns
from tablehaul.engine.cursors import Position
from tablehaul.engine.hiding import refuse_masked_cursor
from tablehaul.engine.job import Job
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.engine.templates import Bound, Scope, render
from tablehaul.errors import ConnectorError, TransientError
from tablehaul.schema import ordering


def selection_of(job: Job, source: DatabaseSource, scope: Scope) -> Selection:
    query = job.query and render("query", job.query, scope, source.quoting)
    return Selection(job.table, job.settings.where, query, order_sql=job.settings.order_by)


class Subject:
    def __init__(self, run: Run, route: Route, existing: Existing, scope: Scope) -> None:
        self._route, self._existing = route, existing
        self._job, self._source = route.job, route.database
        self.scope = scope
        self.table = self._source.describe(selection_of(self._job, self._source, scope))
        wanted = choose_columns(route, self.table, existing, run.started_at)
        self._shapes = {column.source.name: column.shape for column in wanted if column.shape}
        constants = {name for name, shape in self._shapes.items() if shape.constant}
        self.loaded = tuple(c.source.name for c in wanted if c.source.name not in constants)

    def keeping_values_distinct(self, names: tuple[str, ...]) -> tuple[str, ...]:
        shapes = self._shapes
        return tuple(n for n in names if n not in shapes or shapes[n].keeps_values_distinct)

    def cursor(self, name: str) -> Cursor:
        refuse_masked_cursor(name, self._job.settings)
        column = next(column for column in self.table.columns if column.name == name)

        def if_it_is(kind: ordering.OrderKind) -> Cursor:
            # A query's own bounds must not hide its rows from a source that goes by their values.
            return self._source.cursor(
                self.between(kind, None, None), column, self._usual_kind(name)
            )

        if column.type.kind != "dynamic":
            return if_it_is(ordering.order_kind(column.type) or "text")
        # Only bounds of the right kind give values; with none, a source takes them for text.
        accepted: list[tuple[ordering.OrderKind, Cursor]] = []
        for kind in ("number", "local", "text"):
            try:
                accepted.append((kind, cursor := if_it_is(kind)))
            except ConnectorError as error:
                if isinstance(error, TransientError) or (kind == "text" and not accepted):
                    raise
                continue
            if cursor.kind != "text":
                return cursor
        return replace(accepted[-1][1], kind=accepted[-1][0])

    def _usual_kind(self, name: str) -> ordering.OrderKind:
        """So that a table which is empty for a while keeps its position, and its `lookback`."""
        state, lookback = self._route.own_state(self._existing), self._job.settings.lookback
        if (stored := Position.of(state)) and stored.column == name:
            return stored.kind
        return "local" if isinstance(lookback, timedelta) else "number" if lookback else "text"

    def bounded(self, kind: ordering.OrderKind, old: str | None, new: str | None) -> Scope:
        return replace(
            self.scope,
            old=Bound(kind, old, ordering.first(kind)),
            new=Bound(kind, new, ordering.greatest(kind)),
        )

    def between(self, kind: ordering.OrderKind, old: str | None, new: str | None) -> Selection:
        scope = self.bounded(kind, *self._source.query_bounds(kind, old, new))
        return selection_of(self._job, self._source, scope)
