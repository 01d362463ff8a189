"""A job with the connectors at its two ends, and which of a table's states is its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from tablehaul.connectors.messages import TAG_COLUMN, Catalog
from tablehaul.connectors.protocols import DatabaseSource, Destination, Source
from tablehaul.connectors.state import Existing, State, StateKey
from tablehaul.engine.job import Job
from tablehaul.engine.results import TableResult
from tablehaul.errors import ConfigError, ReadAgain, TablehaulError
from tablehaul.frozen import frozen
from tablehaul.schema.names import TableName
from tablehaul.schema.tables import Table


@frozen
class Route:
    job: Job
    source: Source
    catalog: Catalog
    origin: str  # the source's address, without login
    destination: Destination
    target: TableName
    # Whether a state belongs to a job of this pipeline, in this run or not.
    in_pipeline: Callable[[State], bool]
    shared: bool = False  # the pipeline loads other tables into the same target
    rebuild: bool = False
    # The source's name was made from its URL, so another database may have the same one.
    ad_hoc: bool = False
    alongside: frozenset[TableName] = frozenset()  # see `Load`
    is_atomic: bool = False
    origins: frozenset[str] = frozenset()  # of all the run's sources

    @property
    def state_key(self) -> StateKey:
        return StateKey(self.job.source, self.job.label, self.target)

    @property
    def database(self) -> DatabaseSource:
        assert isinstance(self.source, DatabaseSource)
        return self.source

    @contextmanager
    def at_fault(self) -> Iterator[None]:
        """Among tables that are loaded together, marks which one an error is about."""
        try:
            yield
        except (TablehaulError, ReadAgain) as error:
            error.table = self.job.name
            raise

    def succeeded(self, mode: str | None, notes: tuple[str, ...]) -> TableResult:
        job = self.job
        return TableResult(job.source, job.label, "ok", str(self.target), mode, notes=notes)

    def has_lost_its_rows(self, state: State, table: Table | None) -> bool:
        """Someone has dropped or emptied the table since the state was committed."""
        has_unmarked = self.is_adopted and (state.unmarked or not state.tagged)
        tag = state.tag if table and TAG_COLUMN in table.names and not has_unmarked else None
        return state.rows > 0 and not (table and self.destination.count(self.target, 1, tag))

    def has_made(self, existing: Existing) -> bool:
        """Whether the table is this pipeline's own. One file after another may be copied to it."""
        own, is_database = self.own_state(existing), isinstance(self.source, DatabaseSource)
        return any(
            s.created for s in existing.states if s is own or self.in_pipeline(s) or not is_database
        )

    @property
    def is_adopted(self) -> bool:
        """Then any of its rows may be another job's, even with a key that this source has too."""
        return self.job.settings.adopt and self.destination.quoting is not None

    def has_unmarked_rows(self, existing: Existing) -> bool:
        """It counts all the table's rows, so it is for rare occasions."""
        if existing.table is None:
            return False
        tags = {state.tag for state in existing.states if TAG_COLUMN in existing.table.names}
        count = partial(self.destination.count, self.target, None)
        return count() > sum(map(count, tags))

    def own_state(self, existing: Existing) -> State | None:
        """Perhaps from before the source or the table was renamed in the pipeline."""
        job, current = self.job, existing.state_of(self.state_key)
        for twin in existing.states if self.shared else ():
            alike = (twin.origin, twin.selection) == (self.origin, job.selection)
            is_unclaimed = current is None or current.origin != self.origin
            is_other = twin.key.source != job.source and (current or self.in_pipeline(twin))
            if alike and is_unclaimed and is_other and not self.rebuild:
                raise ConfigError(
                    f"its rows are in the table already, as those of {twin.key.source}. "
                    "Give each shard or source the name that it had, or run with --rebuild."
                )
        if current is not None:
            return None if self.ad_hoc and current.origin != self.origin else current
        named_outright = job.has_literal_target and not self.ad_hoc
        earlier = [
            state
            for state in existing.states
            if not self.in_pipeline(state)
            and (
                (
                    state.key.source_table == job.label
                    and state.origin == self.origin
                    # Other tools' jobs are apart from each other, yet may load one table.
                    and (state.selection == job.selection or not job.settings.adopt)
                )
                or (
                    state.key.source == job.source
                    and named_outright
                    and (
                        state.selection == job.selection or not (state.tagged or job.settings.adopt)
                    )
                )
            )
        ]
        return min(earlier, key=lambda state: state.selection != job.selection, default=None)
