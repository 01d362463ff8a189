"""Deciding what one table's load will do, from its snapshot and what the destination has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from tablehaul.config.model import Mode
from tablehaul.connectors.messages import Existing, Load, State, StateKey
from tablehaul.connectors.protocols import Destination, Snapshot, Source
from tablehaul.engine.columns import choose_columns, require_columns
from tablehaul.engine.jobs import Job
from tablehaul.errors import ConfigError, DataError, UnsupportedError
from tablehaul.schema.fitting import ColumnPlan, Wanted, fit_columns
from tablehaul.schema.names import TableName, digest
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import same_native


@dataclass(frozen=True)
class Route:
    """A job, with the connectors at its two ends."""

    job: Job
    source: Source
    origin: str  # the source's address, without login
    destination: Destination
    target: TableName

    @property
    def state_key(self) -> StateKey:
        return StateKey(self.job.source, self.job.label, self.target)


@dataclass(frozen=True)
class Plan:
    load: Load
    notes: tuple[str, ...]
    expected_version: str | None
    max_deleted: int | None
    # As it will be committed, but for the version, the time and this load's rows.
    next_state: State

    def state_after(self, version: str, rows: int) -> State:
        now = datetime.now(UTC).isoformat()
        total = self.next_state.rows + rows
        return replace(self.next_state, version=version, published_at=now, rows=total)


def plan_load(route: Route, snapshot: Snapshot, existing: Existing) -> Plan:
    job, table, old = route.job, snapshot.table, existing.table
    if old is not None and old.kind == "view":
        raise DataError(f"{route.target} is a view in the destination. Choose a table with `to`.")
    notes: list[str] = []
    mode = _choose_mode(route, table, notes)
    own_states = [state for state in existing.states if _is_own(state, route)] if old else []
    ours = old is None or any(state.created for state in own_states)
    rows_before = sum(state.rows for state in own_states)
    max_deleted = None
    if old is not None and mode == "replace" and job.settings.mode is None:
        _refuse_foreign_rows(route, old, existing, own_states)
        max_deleted = rows_before

    wanted = choose_columns(job, table)
    emptied = mode == "replace" and route.destination.has_transactional_ddl
    columns, raw = _fit(route, snapshot, wanted, old, ours=ours, emptied=emptied)
    notes += _describe_columns(columns, wanted, old)
    current = existing.state_of(route.state_key)
    selection = digest(job.settings.where, job.settings.cursor)
    if current and old and current.selection != selection and mode != "replace":
        notes.append("`where` or `cursor` has changed; the rows loaded before stay")

    comments = {c.target.name: c.source.comment for c in columns} | {"": table.comment}
    load = Load(
        route.state_key,
        mode,
        tuple(columns),
        old,
        key=_merge_key(job, table, columns) if mode == "merge" else (),
        comments=_comment_changes(comments, old, own_states) if ours else {},
        raw=raw,
    )
    after = {c.name: c for c in (old.columns if old else ())} | {
        c.target.name: c.target for c in columns
    }
    next_state = State(
        route.state_key,
        version="",
        published_at="",
        origin=route.origin,
        rows=current.rows if current and old and mode != "replace" else 0,
        created=ours,
        columns=_signature(list(after.values())),
        selection=selection,
        comments={name: digest(text, size=8) for name, text in comments.items() if text},
    )
    return Plan(load, tuple(notes), existing.version_of(route.state_key), max_deleted, next_state)


def _choose_mode(route: Route, table: Table, notes: list[str]) -> Mode:
    job = route.job
    mode, cursor = job.settings.mode, job.settings.cursor
    if cursor and job.own and job.own.cursor:
        require_columns("cursor", cursor, table)
    elif cursor and not set(cursor) <= {column.name for column in table.columns}:
        notes.append(f"it has no cursor column {', '.join(cursor)}, so it is read whole")
        cursor = None
    if cursor and mode == "append":
        raise UnsupportedError("`mode: append` does not take a `cursor`; use `mode: merge`")
    mode = mode or ("merge" if cursor else "replace")
    if mode not in route.destination.modes:
        known = " or ".join(sorted(route.destination.modes))
        raise UnsupportedError(f"this destination cannot {mode}; set `mode` to {known}")
    return mode


def _is_own(state: State, route: Route) -> bool:
    """Whether it is this job's, if perhaps under an earlier name of the source or the table."""
    job = route.job
    if state.key.source_table == job.label:
        return state.key.source == job.source or state.origin == route.origin
    named_outright = job.settings.to is not None and "{table}" not in job.settings.to
    return named_outright and state.key.source == job.source


def _signature(columns: Sequence[Column]) -> str:
    return digest(*sorted(column.name for column in columns), size=8)


def _refuse_foreign_rows(route: Route, old: Table, existing: Existing, own: list[State]) -> None:
    recorded = sum(state.rows for state in own)
    found = route.destination.count(route.target, recorded + 1)
    same_table = any(state.columns == _signature(old.columns) for state in own)
    if found in (0, recorded) or (found < recorded and same_table):
        return
    others = [f"{s.key.source}.{s.key.source_table}" for s in existing.states if s not in own]
    whose = f"from {others[0]}" if others else "that tablehaul did not put there"
    raise DataError(
        f"{route.target} holds rows {whose}. To replace them, write `mode: replace` "
        "(--mode replace); to keep them, choose another table with `to` (--to)."
    )


def _fit(
    route: Route,
    snapshot: Snapshot,
    wanted: list[Wanted],
    old: Table | None,
    *,
    ours: bool,
    emptied: bool,
) -> tuple[list[ColumnPlan], bool]:
    """The columns, and whether they can be copied raw."""
    source, destination = route.source, route.destination

    def fitted(columns: list[Wanted]) -> list[ColumnPlan]:
        return fit_columns(columns, destination.types, old, ours=ours, emptied=emptied)

    undecided = [w.source for w in wanted if destination.types.needs_measuring(w.type)]
    if source.engine == destination.engine and source.has_raw_form and destination.has_raw_form:
        try:
            columns = fitted(wanted)
            if all(c.as_text or same_native(c.target.type, c.read) for c in columns):
                return columns, True
        except DataError:
            if not undecided:
                raise
    if undecided:
        measured = {column.name: column for column in snapshot.measure(undecided)}
        wanted = [
            Wanted(found, w.name, found.type) if (found := measured.get(w.source.name)) else w
            for w in wanted
        ]
    return fitted(wanted), False


def _describe_columns(
    columns: list[ColumnPlan], wanted: list[Wanted], old: Table | None
) -> list[str]:
    asked = {column.source.name: column.name for column in wanted}
    notes = []
    for column in columns:
        name, target = asked[column.source.name], column.target
        if column.change == "add" and target.name != name:
            notes.append(f"column {name!r} is named {target.name!r} in the destination")
        if old is not None and column.change == "add":
            notes.append(f"column {target.name!r} is new")
        elif old is not None and column.change != "keep":
            notes.append(f"column {target.name!r} becomes {target.type}")
    return notes


def _merge_key(job: Job, table: Table, columns: list[ColumnPlan]) -> tuple[str, ...]:
    key = job.settings.key or table.key
    if not key:
        raise ConfigError("a merge needs a `key`, and the table has no primary key")
    require_columns("key", key, table)
    names = {column.source.name: column.target.name for column in columns}
    for name in set(key) - names.keys():
        raise ConfigError(f"the key column {name!r} must be among the columns that are loaded")
    return tuple(names[name] for name in key)


def _comment_changes(
    comments: dict[str, str | None], old: Table | None, own: list[State]
) -> dict[str, str | None]:
    """A comment that someone wrote in the destination stays."""
    present = {c.name: c.comment for c in old.columns} | {"": old.comment} if old else {}
    written = {entry for state in own for entry in state.comments.items()}
    return {
        name: comment
        for name, comment in comments.items()
        if comment != present.get(name)
        and (not present.get(name) or (name, digest(present[name], size=8)) in written)
    }
