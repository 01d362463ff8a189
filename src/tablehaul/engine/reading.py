"""What a run has decided to read of a table, from a database or from records."""

from tablehaul.config.tables import Mode
from tablehaul.connectors.messages import Selection
from tablehaul.connectors.state import Existing, LoadedFile
from tablehaul.engine.cursors import Position
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.engine.templates import Scope
from tablehaul.errors import UnsupportedError
from tablehaul.frozen import frozen
from tablehaul.schema import ordering

EMPTIED = "its rows are gone from the destination"


class NothingToLoad(Exception):
    """Its text is the reason, if that is worth a note."""


@frozen
class Rereading:
    """What an earlier attempt has found to be needed."""

    whole_because: str | None = None
    is_thorough: bool = False
    most_files: int | None = None
    is_follow_up: bool = False  # of a commit of this run
    is_next_run: bool = False  # as a run with no flags would read


@frozen
class Reading:
    selection: Selection
    scope: Scope
    mode: Mode  # as the pipeline has it, whatever this run's flags do
    key: tuple[str, ...] = ()  # source columns
    key_is_unique: bool = False
    cursor: str | None = None
    before: Position | None = None
    after: Position | None = None  # but for what the snapshot adds
    notes: tuple[str, ...] = ()
    ranked_by: tuple[str, ...] = ()  # if the source does not sort a key's rows itself
    files: tuple[LoadedFile, ...] = ()  # to record
    displaced: tuple[str, ...] = ()  # see `Load`
    doubted_files: tuple[tuple[str, bool], ...] = ()  # an `Overwrite`'s labels and `only_if_halved`
    unordered: str = ""  # see `Load`
    undoing: str = ""  # see `Load`
    forgets_files: bool = False
    is_partial: bool = False  # the table has rows of other files
    has_lost_later_files: bool = False  # than one that is still there
    has_lost_files: bool = False  # so some of the table's rows cannot be read again
    everything: Selection | None = None  # all the table's rows, if `selection` is only some
    continues: bool = False  # from a stored position
    left_off: Position | None = None  # where an API is read from again, after this whole read
    has_more: bool = False  # for another commit
    backfilled: tuple[str, ...] = ()  # columns that an API's earlier records get now
    is_reshaping: bool = False  # worth a commit even with no file
    has_all_files: bool = True  # of those that are still there
    last_file: str | None = None  # the position, by `position_by`
    reused: str | None = None  # a cursor value that now has other rows than were loaded
    doubts_keys: bool = False  # a row that has the key of a loaded one may be another
    repeats_rows: bool = False  # that an append has loaded before, though it has no window

    def stop_if_nothing_to_load(self) -> None:
        if self.selection.records and self.selection.records.files == () and not self.is_reshaping:
            raise NothingToLoad

    @property
    def is_large(self) -> bool:
        """Whether it may be worth several readers."""
        return self.is_whole or self.is_range or self.is_partial

    @property
    def is_range(self) -> bool:
        """It was asked for with --since or --until."""
        return self.selection.window is not None and self.selection.window.exact

    @property
    def starts_over(self) -> bool:
        """A window that leaves out no earlier row, not even as unchanged."""
        window = self.selection.window
        is_open = window is not None and window.low is None and not window.exact
        return is_open and not self.continues

    @property
    def is_whole(self) -> bool:
        window = self.selection.window
        if window is None:
            return not self.is_partial
        floor = self.before.floor if self.before else None
        return not (window.exact or window.low != floor or window.mark)


def scope_of(run: Run, route: Route) -> Scope:
    job = route.job
    names = {"id": run.id, "source": job.group, "shard": job.shard or "", "table": job.label}
    return Scope(
        job.settings.vars,
        names | {"destination": route.target.name},
        route.target,
        folder=run.pipeline.sources[job.group].folder,
        is_raw=job.settings.template_values == "raw",
    )


def stored_position(
    route: Route, existing: Existing, kind: ordering.OrderKind | None = None
) -> Position | str | None:
    """The position to go on from, or why there is none any more."""
    state = route.own_state(existing)
    if state is None or (position := Position.of(state)) is None:
        return None
    if position.highest is None and kind not in (None, position.kind):
        return None  # the table had no values to tell the kind by
    if state.selection != route.job.selection or kind not in (None, position.kind):
        return "its cursor, key, filter, query or request has changed"
    if state.origin != route.origin:
        return "its source's URL has changed"
    if route.has_lost_its_rows(state, existing.table):
        return EMPTIED
    return position


def supported(route: Route, mode: Mode) -> Mode:
    if mode not in route.destination.modes:
        known = " or ".join(sorted(route.destination.modes))
        raise UnsupportedError(f"this destination cannot {mode}; set `mode` to {known}")
    return mode
