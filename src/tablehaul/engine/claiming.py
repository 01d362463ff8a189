"""Which of a table's rows a load may take for its own, and how it marks those that it adds."""

from dataclasses import replace

from tablehaul.connectors.messages import TAG_COLUMN, Load
from tablehaul.connectors.state import Existing, State, Unmarked
from tablehaul.engine import adopting, ownership
from tablehaul.engine.loaded import LoadedColumns
from tablehaul.engine.ownership import OwnRows
from tablehaul.engine.reading import Reading
from tablehaul.engine.route import Route
from tablehaul.errors import ConfigError, DataError
from tablehaul.schema import ordering
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import OWN_PREFIX
from tablehaul.schema.tables import Column, Table


class Claim:
    def __init__(
        self, route: Route, reading: Reading, existing: Existing, *, reloads: bool
    ) -> None:
        self._route, self._settings = route, route.job.settings
        self._reading, self._existing, self._reloads = reading, existing, reloads
        self._mode = "replace" if reloads else reading.mode
        # The table, and the states, whose columns and rows carry on.
        self.old = None if route.rebuild else existing.table
        self.own = route.own_state(existing)
        self.earlier = self.own if self.old else None
        self.others = [
            s
            for s in existing.states
            if self.old and s is not self.own and s.key.id != route.state_key.id
        ]
        self.ours = self.old is None or route.has_made(existing)
        self.tag = ownership.choose_tag(route, self.own, self.others)
        self.unmarked = adopting.unmarked_rows(route, existing, reading)
        self.shared = ownership.is_shared(route, existing) or bool(
            self.unmarked and self.unmarked.is_marking
        )
        # In a table of several sources, nothing tells which of the rows are this one's.
        self.adopts = (
            self._settings.adopt and not existing.states and self._settings.mark_rows is None
        )

    def guard_other_rows(self) -> OwnRows | None:
        route, table, settings = self._route, self._existing.table, self._settings
        self._refuse_doubling_adopted_rows()
        self._refuse_doubling_a_moved_shard()
        told_to = settings.mode == "replace" or (settings.delete_sql and not route.rebuild)
        if table is None or self._mode != "replace" or told_to or self.adopts:
            return None
        rows = self._count_own_rows(table)
        own = self.own
        if (
            own
            and own.gathers
            and rows.most
            and not (self._reloads or route.has_lost_its_rows(own, table))
        ):
            raise DataError(
                f"{route.target} was merged or appended to, so it may hold rows that the source "
                "no longer has. To replace them, write `mode: replace` (--mode replace), or run "
                "once with --full-refresh."
            )
        return rows

    @property
    def watches_rows(self) -> bool:
        """Whether the next replace will have to tell others' rows from this one's, and can."""
        settings = self._settings
        is_unguarded = settings.mode == "replace" or settings.delete_sql
        was_watched = self.earlier is not None and self.earlier.witnesses is not None
        is_partial = self.shared or (self._reading.is_range and not was_watched)
        # The user's `after` may add or delete rows.
        return self._reading.mode == "replace" and not (
            is_unguarded or is_partial or settings.after
        )

    def users_columns(self, load: Load, loaded: LoadedColumns) -> tuple[Column, ...]:
        """Those that no load has filled and this one would erase, unless it was told to."""
        settings = self._settings
        is_told = settings.mode == "replace" or settings.delete_sql or settings.adopt
        if is_told or not (self.old and self.earlier):
            return ()
        names = {column.target.name for column in load.columns}
        replaces = self._mode == "replace" or (load.displaced and not settings.changed_files)
        erased = set(self.old.names) - names if replaces else set()
        erased |= self._gained(load, loaded)
        return tuple(
            column
            for column in self.old.columns
            if column.name in erased
            and not (column.generated or loaded.has_filled(column.name))
            and not column.name.startswith(OWN_PREFIX)
        )

    def _gained(self, load: Load, loaded: LoadedColumns) -> set[str]:
        """The columns that are new in the source, and that the rows already there will get."""
        # Another source may have filled them; and a file may be meant for its user's columns.
        if self.others or (self._reading.selection.records and not self.ours):
            return set()
        gained = {c.target.name for c in load.columns if c.source.name in loaded.appeared}
        return gained & set(load.fill) if self._mode == "append" else gained

    def _count_own_rows(self, table: Table) -> OwnRows:
        """Raises if a replace would take others along."""
        route = self._route
        own, tag = [self.own] if self.own else [], None
        if route.rebuild:
            own += [s for s in self._existing.states if s is not self.own and route.in_pipeline(s)]
        elif self.shared and self.tag_of_untagged() != self.tag:
            if TAG_COLUMN not in table.names:
                return OwnRows(0)
            tag = self.tag
        elif self.shared and TAG_COLUMN in table.names:
            return OwnRows(own[0].rows)
        return ownership.refuse_foreign_rows(route, self._existing, own, tag, by_flag=self._reloads)

    def _refuse_doubling_adopted_rows(self) -> None:
        """A load that goes by marks alone would add the source's unmarked rows once more."""
        route, unmarked = self._route, self.unmarked
        if not (route.is_adopted and self.shared and self.old) or self._settings.delete_sql:
            return
        if unmarked:
            is_at_risk = self._reloads and (unmarked.has_ours or self.earlier is None)
        elif self.earlier and self.earlier.tagged and not self.earlier.unmarked:
            return
        else:
            is_first = not self._existing.states and bool(route.destination.count(route.target, 1))
            matches = self._mode != "append" or self._reading.selection.window is not None
            is_at_risk = matches and (is_first or any(s.unmarked for s in self._existing.states))
        if is_at_risk:
            raise DataError(
                "several sources load it, and its older rows do not say whose they are. Give it "
                "a `delete_sql` for this source's rows, or `mark_rows: false` if no two sources "
                "have the same key; or empty the table, and run every source."
            )

    def _refuse_doubling_a_moved_shard(self) -> None:
        """With a new name and a new URL, nothing tells it from another."""
        route, job = self._route, self._route.job
        if self.own or self._settings.adopt or job.shard is None:
            return
        for state in self.others:
            was_unsharded = (state.key.source, state.key.source_table) == (job.group, job.label)
            is_gone = (
                was_unsharded or self.is_retired_shard(state)
            ) and state.origin not in route.origins
            former = state.key.source.removeprefix(f"{job.group}.")
            if is_gone and state.rows and former not in self._settings.former_shards:
                raise ConfigError(
                    f"it is new, and the table has rows of {former!r}, which is gone. If it is "
                    "that one, change its name and its URL in separate runs; if not, set "
                    f"`former_shards: [{former}]`."
                )

    def tag_of_untagged(self) -> str | None:
        untagged = [s for s in (self.earlier, *self.others) if s and not s.tagged and s.rows]
        if not self.shared or not untagged or self.unmarked:
            return None
        if len(untagged) > 1:
            raise DataError(
                "the table's rows come from several sources and are not marked. Run with --rebuild."
            )
        return self.tag if untagged[0] is self.earlier else untagged[0].tag

    def unmarked_to_match(self, columns: list[ColumnPlan]) -> Unmarked | None:
        """Its values say nothing of a cursor column that is shaped, or of another type."""
        unmarked = self.unmarked
        if unmarked is None or not unmarked.has_ours:
            return unmarked
        cursor = next((c for c in columns if c.source.name == unmarked.column), None)
        if cursor and not cursor.shape and ordering.order_kind(cursor.target.type) == unmarked.kind:
            return unmarked
        return replace(unmarked, by_key_to=None, highest=None) if unmarked.is_marking else None

    def unmarked_to_keep(self, load: Load) -> Unmarked | None:
        stored = self.earlier and self.earlier.unmarked
        unmarked = stored or self.unmarked
        if unmarked is None or not (self.shared and unmarked.is_marking):
            return None
        if self._reloads:
            return unmarked.with_none_of_ours()
        return replace(unmarked, lacks=tuple(dict.fromkeys([*unmarked.lacks, *load.fill])))

    def is_retired_shard(self, state: State) -> bool:
        job = self._route.job
        is_sibling = (
            state.key.source.startswith(f"{job.group}.") and state.key.source_table == job.label
        )
        return job.shard is not None and is_sibling and not self._route.in_pipeline(state)
