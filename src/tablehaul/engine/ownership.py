"""Whose the rows of a destination table are."""

from collections.abc import Iterable, Sequence

from tablehaul.connectors.messages import TAG_COLUMN, Load
from tablehaul.connectors.state import Existing, State, Writing
from tablehaul.engine.loaded import LoadedColumns
from tablehaul.engine.route import Route
from tablehaul.errors import DataError, UnsupportedError
from tablehaul.frozen import frozen
from tablehaul.schema.names import digest


def signature(names: Iterable[str]) -> str:
    return digest(*sorted(set(names) - {TAG_COLUMN}), size=8)


def choose_tag(route: Route, own: State | None, others: Sequence[State]) -> str:
    """Every state has one, so that its rows can be marked if the table is shared later."""
    job, taken = route.job, {state.tag for state in others}
    if own and own.tag and own.tag not in taken:
        return own.tag
    short_enough = (name for name in (job.shard, job.source, job.name) if name and len(name) < 250)
    return next((name for name in short_enough if name not in taken), digest(job.name))


def is_shared(route: Route, existing: Existing) -> bool:
    table = None if route.rebuild else existing.table
    # Marks beside adopted rows are for the appends that make them; see `engine.adopting`.
    heeds_marks = not route.is_adopted or any(s.tagged and not s.unmarked for s in existing.states)
    shared = route.shared or (table is not None and TAG_COLUMN in table.names and heeds_marks)
    if shared and route.destination.quoting is None:
        raise UnsupportedError(
            "in this destination, each table has one source. Give each its own `to`."
        )
    return shared


@frozen
class OwnRows:
    most: int
    found: int = 0  # if one state speaks for the whole table


def refuse_foreign_rows(
    route: Route, existing: Existing, own: Sequence[State], tag: str | None, *, by_flag: bool
) -> OwnRows:
    """The rows that `own` accounts for, if the table, or its part `tag`, has no more."""
    assert existing.table is not None
    recorded = sum(state.rows for state in own)
    found = route.destination.count(route.target, recorded + 1, tag)
    same_table = any(state.columns == signature(existing.table.names) for state in own)
    if found in (0, recorded) or (found < recorded and same_table):
        return OwnRows(recorded, found if len(own) == 1 and tag is None else 0)
    others = [f"{s.key.source_table} in {s.origin}" for s in existing.states if s not in own]
    whose = f"from {others[0]}" if others and tag is None else "that tablehaul did not put there"
    raise _refusal(f"{route.target} holds rows {whose}", by_flag)


def writing_since(route: Route, state: State | None, load: Load, rows: int) -> Writing:
    """By someone else, since the replace of `state`. The table now has this many rows."""
    if not (state and state.witnesses is not None and load.existing and rows):
        return "none"
    loaded = LoadedColumns(state.loaded, route.job.settings.mask_secret)
    columns = {c.name: c for c in load.existing.columns if loaded.was_filling(c.name)}
    key = [columns[name] for name in load.watched_key if name in columns]
    return route.destination.writing_since(state, key, list(columns.values()), rows)


def strangers_error(route: Route, sign: str, *, by_flag: bool = False) -> DataError:
    return _refusal(
        f"someone has changed {route.target} since it was loaded, and it may hold rows that "
        f"tablehaul did not put there: {sign}",
        by_flag,
    )


def _refusal(reason: str, by_flag: bool) -> DataError:
    cure = "empty the table first" if by_flag else "write `mode: replace` (--mode replace)"
    return DataError(
        f"{reason}. To replace them, {cure}; to keep them, choose another table with `to` (--to)."
    )
