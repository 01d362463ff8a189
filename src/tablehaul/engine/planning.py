"""Deciding what one table's load will do, from its snapshot and what the destination has."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal

from tablehaul.connectors.messages import (
    DELETED_COLUMN,
    FILE_COLUMN,
    Load,
    Overwrite,
    Twins,
    Window,
)
from tablehaul.connectors.protocols import Snapshot
from tablehaul.connectors.state import Existing, State, StateKey, Writing
from tablehaul.engine import adopting, own_sql, ownership
from tablehaul.engine.claiming import Claim
from tablehaul.engine.column_shapes import describe_idle_types
from tablehaul.engine.columns import choose_columns, settings_of
from tablehaul.engine.comments import comment_changes, comment_digests
from tablehaul.engine.corrections import future_of, strays_above
from tablehaul.engine.earlier_rows import EarlierRows
from tablehaul.engine.evolution import (
    Fitting,
    describe_changes,
    describe_names,
    refuse_rank_as_text,
    refuse_rank_by_local_time,
)
from tablehaul.engine.hiding import (
    exposed_columns,
    refuse_hidden_folders,
    refuse_secret_renamed_between_files,
)
from tablehaul.engine.layout import choose_layout, unheeded_keys
from tablehaul.engine.loaded import LoadedColumns
from tablehaul.engine.nested_secrets import names_to_seek
from tablehaul.engine.reading import NothingToLoad, Reading
from tablehaul.engine.route import Route
from tablehaul.engine.twins import twins_to_refuse
from tablehaul.errors import ConfigError, DataError, reused_ids
from tablehaul.frozen import frozen
from tablehaul.schema import ordering
from tablehaul.schema.fitting import ColumnPlan, Wanted
from tablehaul.schema.names import digest
from tablehaul.schema.shapes import Shape
from tablehaul.schema.tables import Column
from tablehaul.schema.types import INSTANT, TEXT, ValueType

_BUT_NOT_THE_PAST = "but not from free space, old files or backups"


@frozen
class Plan:
    load: Load
    notes: tuple[str, ...]
    own_state: State | None
    # As it will be committed, but for the version, the time, the position and this load's rows.
    next_state: State
    expected_version: str | None
    own_rows: int | None  # the most that it may replace, unless it may replace anyone's
    writing: Writing  # by someone else, though the table has not grown
    superseded: tuple[StateKey, ...]
    changes: tuple[str, ...]  # to the columns, in words
    interim: State | None  # see `Commit`
    to_backfill: tuple[str, ...]  # columns, for which a whole read follows the commit


def plan_load(
    route: Route, reading: Reading, snapshot: Snapshot, existing: Existing, *, reloads: bool
) -> Plan:
    """`reloads`: the run replaces the rows, whatever the table's mode."""
    if existing.table is not None and existing.table.kind == "view":
        raise DataError(f"{route.target} is a view in the destination. Choose a table with `to`.")
    settings = route.job.settings
    if existing.table is None and not settings.create:
        raise DataError(f"the destination has no table {route.target}, and `create` is false")
    if not (snapshot.has_records or settings.allow_empty) and (
        reading.mode == "replace" or reloads
    ):
        names = ", ".join(file.name for file in reading.selection.files[:3]) or "the input"
        raise DataError(
            f"{names} is empty, without even a header, so the table was left as it is. "
            "With `allow_empty: true`, it would be emptied."
        )
    if reading.reused and reading.mode == "append" and settings.on_reused_cursor == "fail":
        raise DataError(reused_ids(f"as at {reading.reused}"))
    if reading.selection.records and not snapshot.table.columns:
        raise NothingToLoad("" if existing.table else "it has no records yet, so no table was made")
    return _Planner(route, reading, snapshot, existing, reloads).plan()


def plan_comparison(route: Route, reading: Reading, snapshot: Snapshot, existing: Existing) -> Plan:
    """A load of all rows that is never published as it is, and so harms no one's rows."""
    if reading.selection.records and not snapshot.table.columns:
        raise NothingToLoad
    reading = replace(reading, unordered="")
    return _Planner(route, reading, snapshot, existing, False).plan(is_comparison=True)


class _Planner:
    def __init__(
        self, route: Route, reading: Reading, snapshot: Snapshot, existing: Existing, reloads: bool
    ) -> None:
        self._route = route
        self._settings = route.job.settings
        self._reading = reading
        self._snapshot = snapshot
        self._existing = existing
        self._reloads = reloads
        self._mode = "replace" if reloads else reading.mode
        self._claim = claim = Claim(route, reading, existing, reloads=reloads)
        self._old, self._earlier = claim.old, claim.earlier
        self._loaded = LoadedColumns(
            self._earlier.loaded if self._earlier else "", self._settings.mask_secret
        )
        self._rows = EarlierRows(self._settings, reading, claim, self._loaded, reloads)
        scoped = self._claim.shared or reading.is_range or self._settings.delete_sql is not None
        self._starts_over = self._mode == "replace" and not scoped

    def plan(self, *, is_comparison: bool = False) -> Plan:
        route, reading, old = self._route, self._reading, self._old
        own_rows = None if is_comparison else self._claim.guard_other_rows()
        refuse_hidden_folders(self._settings, reading.selection.files)
        by_file, now = self._snapshot.columns_by_file(), datetime.now(UTC)
        wanted = choose_columns(
            route, self._snapshot.table, self._existing, now, set().union(*by_file)
        )
        wanted += self._deletion_mark()
        cleared = exposed_columns(
            route.job, self._snapshot.table, old, wanted, self._loaded, emptied=self._starts_over
        )
        refuse_secret_renamed_between_files(self._settings, wanted, by_file)
        if route.rebuild and (own := self._claim.own):
            # The old table goes, but it still tells which hidden columns the source has had.
            before = LoadedColumns(own.loaded, self._settings.mask_secret)
            exposed_columns(
                route.job, self._snapshot.table, self._existing.table, wanted, before, emptied=True
            )
        secret_keys = names_to_seek(self._settings, wanted)
        is_compared = is_comparison or self._settings.deletes != "ignore"
        has_mixed_values = any(column.type.kind == "dynamic" for column in wanted)
        fitting = Fitting(
            route,
            self._snapshot,
            old,
            self._claim.ours,
            self._loaded,
            emptied=self._starts_over and route.destination.has_transactional_ddl,
            refilled=self._starts_over,
            unused=self._is_unused(),
            may_be_raw=not reading.selection.order
            # Only SQLite's raw rows are searched, since its values would change on the other way.
            and (has_mixed_values or not secret_keys)
            and self._settings.on_bad_row == "fail"
            and not (is_compared and has_mixed_values),
            windowed=reading.selection.window is not None and not reading.is_whole,
            # A new type empties the column, which other sources' rows may not be meant for.
            cleared=cleared if route.job.shard or not self._claim.shared else (),
        )
        load = replace(self._load(*fitting.fit(wanted), cleared), secret_keys=secret_keys)
        if not is_comparison:
            self._refuse_other_records(load)
            refuse_rank_as_text(load, self._snapshot.table, route.destination.types, self._settings)
            refuse_rank_by_local_time(load, self._settings)
            load = replace(load, users_columns=self._claim.users_columns(load, self._loaded))
        ended = [
            s
            for s in self._existing.states
            if self._starts_over or old is None or s is self._claim.own
        ]
        return Plan(
            load,
            (
                *reading.notes,
                *describe_names(load.columns, wanted),
                *describe_changes(load.columns, old),
                *self._describe_exchanged(load),
                *(() if old else describe_idle_types(route.job, self._snapshot.table)),
                *(
                    f"the values already in column {name!r} are cleared, {_BUT_NOT_THE_PAST}"
                    for name in cleared
                ),
                *(
                    f"`{key}` has no effect in this destination"
                    for key in unheeded_keys(route)
                    if old is None
                ),
            ),
            self._earlier,
            self._next_state(load),
            self._existing.version_of(route.state_key),
            own_rows.most if own_rows else None,
            ownership.writing_since(
                route, self._claim.own, load, own_rows.found if own_rows else 0
            ),
            tuple(state.key for state in ended if state.key.id != route.state_key.id),
            (*describe_changes(load.columns, old), *self._describe_dropped(load)),
            self._interim_state(load),
            self._rows.to_backfill(load.columns),
        )

    def _refuse_other_records(self, load: Load) -> None:
        """As where an error's text was saved in place of an export."""
        is_asked = (
            self._reloads or self._settings.adopt or not (self._earlier and self._earlier.rows)
        )
        read = [column for column in load.read_columns if column.source.is_written]
        is_other = read and all(column.change == "add" for column in read)
        if is_other and load.mode == "replace" and not is_asked:
            raise DataError(
                "the source has none of the table's columns, so the table was left as it is. If "
                "it is really to have only others, run with --rebuild."
            )

    def _describe_exchanged(self, load: Load) -> list[str]:
        """Files may leave a column out, but one that goes as another comes may be renamed."""
        gains = any(column.change == "add" for column in load.read_columns)
        is_left_alone = self._reading.selection.files and load.mode == "merge" and not load.absent
        return [
            f"column {column.name!r} is not in these files, and keeps its earlier values"
            for column in (self._dropped(load.columns) if gains and is_left_alone else ())
        ]

    def _is_unused(self) -> bool:
        route, claim = self._route, self._claim
        is_own = claim.ours and not claim.shared and route.job.settings.on_schema_change == "evolve"
        gathers = self._reading.selection.records and self._mode != "replace"
        was_empty = gathers and self._earlier and not self._earlier.rows
        return bool(is_own and was_empty and not route.destination.count(route.target, 1))

    def _interim_state(self, load: Load) -> State | None:
        retyped = [column.target.name for column in load.columns if column.change == "retype"]
        if not (retyped and self._earlier):
            return None
        loaded = self._loaded.without_values(retyped)
        return replace(self._earlier, key=self._route.state_key, loaded=loaded, witnesses=None)

    def _describe_dropped(self, load: Load) -> list[str]:
        """A field that some files or pages lack has not been dropped."""
        dropped = [] if self._reading.selection.records else self._dropped(load.columns)
        return [f"column {column.name!r} is no longer loaded" for column in dropped]

    def _dropped(self, columns: Sequence[ColumnPlan]) -> list[Column]:
        """Columns that this source used to fill."""
        loading = {column.target.name for column in columns}
        return [
            column
            for column in (self._old.columns if self._old else ())
            if column.name not in loading and self._loaded.was_filling(column.name)
        ]

    def _deletion_mark(self) -> list[Wanted]:
        """NULL in every row that is written, so that one which comes back loses its mark."""
        own = self._route.job.own
        if self._reading.mode != "merge" and own and own.deletes != "ignore":
            raise ConfigError(
                "`deletes` is for a merge; give the table a `cursor`, or `mode: merge`"
            )
        deletes = self._settings.deletes if self._reading.mode == "merge" else None
        strangers = [state for state in self._claim.others if state.rows and not self._claim.shared]
        if strangers and deletes in ("hard", "soft") and not self._reloads:
            raise DataError(
                f"it also holds rows from {strangers[0].origin}, which `deletes` would take for "
                "deleted. List both sources in one pipeline, with the same `to`."
            )
        was_soft = deletes == "ignore" and self._old and DELETED_COLUMN in self._old.names
        if deletes != "soft" and not was_soft:
            return []
        type = ValueType(INSTANT)
        return [
            Wanted(Column(DELETED_COLUMN, TEXT), DELETED_COLUMN, type, Shape(type, constant=True))
        ]

    def _load(self, columns: list[ColumnPlan], raw: bool, cleared: tuple[str, ...]) -> Load:
        route, reading, old = self._route, self._reading, self._old
        names = {column.source.name: column.target.name for column in columns}
        lacking = self._rows.lacking(columns)
        key = self._rows.key(columns, lacking, self._snapshot.table.key)
        fill = self._rows.to_fill(columns, lacking, key)
        cursor = names.get(reading.cursor or "")
        indexed = self._indexed(key, cursor)
        comments = self._comments(columns)
        rules = {c.target.name: settings_of(c.source.name, self._settings).update for c in columns}
        watched = self._settings.key or self._snapshot.table.key
        return Load(
            route.state_key,
            self._mode,
            tuple(columns),
            self._existing.table,
            rebuild=route.rebuild,
            raw=raw,
            is_increment=reading.continues and not reading.is_large,
            key=key,
            cursor=cursor,
            repeats=self._repeats(),
            rules_among_repeats=rules,
            rules={
                column.target.name: rules[column.target.name]
                for column in columns
                # A rule guards earlier values, and these columns have none.
                if not (self._rows.is_new(column) or column.target.name in cleared)
            },
            fill=fill,
            by_whole_rows=reading.mode == "append" and not reading.key,
            unmarked=self._claim.unmarked_to_match(columns),
            twins=self._twins(columns, key, (*lacking, *cleared)),
            doubts_text=self._settings.text_may_differ
            and not (reading.key or self._claim.shared or self._settings.mark_rows is False)
            and adopting.has_changed_place(self._claim.own, reading),
            cleared=cleared,
            retired=tuple(
                filter(self._claim.is_retired_shard, self._claim.others if cleared else ())
            ),
            may_be_older=reading.is_range
            or bool(reading.ranked_by and not (reading.starts_over or reading.forgets_files)),
            strays_above=strays_above(reading, self._settings, columns),
            future=future_of(reading, self._settings, columns),
            ranked_by=tuple(names[name] for name in reading.ranked_by),
            absent=self._absent(columns),
            displaced=reading.displaced,
            overwrites=self._overwrites(columns, (*lacking, *cleared)),
            unordered=reading.unordered,
            file_names=tuple(
                target
                for source, target in names.items()
                if settings_of(source, self._settings).file_name
            ),
            undoing=reading.undoing,
            may_replace_others=self._settings.mode == "replace",
            takes_witnesses=self._claim.watches_rows,
            watched_key=tuple(map(names.__getitem__, watched)) if {*watched} <= {*names} else (),
            alongside=route.alongside,
            window=self._window_to_delete(columns),
            tag=self._claim.tag if self._claim.shared else None,
            tag_of_untagged=self._claim.tag_of_untagged(),
            relaxed=self._relaxed(columns, cleared),
            index=indexed if self._needs_index(indexed, columns) else (),
            comments=comment_changes(comments, old, self._earlier) if self._claim.ours else {},
            hooks=own_sql.hooks(route, reading, self._mode),
            assignments=own_sql.merge_assignments(route, reading, self._mode, old, columns),
            backup=own_sql.backup(route, self._mode),
            adopts=self._settings.adopt,
            layout=choose_layout(route, columns, key or self._snapshot.table.key),
        )

    def _twins(
        self, columns: list[ColumnPlan], key: tuple[str, ...], unknown: tuple[str, ...]
    ) -> Twins | None:
        # Another tool may have changed the values of its rows.
        if self._claim.unmarked_to_match(columns) or self._claim.tag_of_untagged():
            return None
        return twins_to_refuse(self._reading, self._settings, columns, key, unknown)

    def _overwrites(
        self, columns: list[ColumnPlan], unknown: tuple[str, ...]
    ) -> tuple[Overwrite, ...]:
        comparable = (c.target.name for c in columns if c.is_read and c.change == "keep")
        compared = tuple(name for name in comparable if name not in unknown)
        doubted = dict(self._reading.doubted_files if FILE_COLUMN in compared else ())
        return tuple(
            Overwrite(labels, compared, if_halved)
            for if_halved in (False, True)
            if (labels := tuple(n for n in self._reading.displaced if doubted.get(n) is if_halved))
        )

    def _absent(self, columns: list[ColumnPlan]) -> tuple[str, ...]:
        if not (self._old and self._snapshot.absent_is_null and self._mode == "merge"):
            return ()
        loading = {column.target.name for column in columns}
        return tuple(
            column.name
            for column in self._old.columns
            if column.name not in loading
            and column.nullable
            and self._loaded.has_filled(column.name)
            and settings_of(column.name, self._settings).update == "always"
        )

    def _next_state(self, load: Load) -> State:
        route, earlier, is_range = self._route, self._earlier, self._reading.is_range
        lost = is_range and earlier is not None and route.has_lost_its_rows(earlier, self._old)
        keeps_rows = load.mode != "replace" or is_range or load.hooks.delete is not None
        names = [*(self._old.names if self._old else ()), *(c.target.name for c in load.columns)]
        indexed = self._indexed(load.key, load.cursor)
        rows = earlier.rows if earlier and not lost else 0
        if self._claim.adopts and self._old and keeps_rows and not load.hooks.delete:
            rows = route.destination.count(route.target, None)
        state = State(
            route.state_key,
            version="",
            published_at="",
            origin=route.origin,
            rows=rows if keeps_rows else 0,
            created=self._claim.ours,
            columns=ownership.signature(names),
            selection=route.job.selection,
            comments=comment_digests(self._comments(load.columns)),
            loaded=self._loaded.stored(load.columns, load.cleared, names if keeps_rows else ()),
            indexed=digest(*indexed, size=8) if indexed else earlier.indexed if earlier else "",
            tag=self._claim.tag,
            tagged=self._claim.shared,
            unmarked=self._claim.unmarked_to_keep(load),
            gathers=self._reading.mode != "replace",
            date_orders=self._snapshot.date_orders(),
            witnesses="" if load.takes_witnesses else None,
        )
        if not is_range or earlier is None or lost:
            return state
        # A range leaves the position, and all that it depends on, as it is.
        return replace(
            state,
            origin=earlier.origin,
            selection=earlier.selection,
            loaded=self._loaded.stored(
                load.columns,
                load.cleared,
                names,
                stale=[c for c in load.columns if self._loaded.lacks(c)],
            ),
            position=earlier.position,
            gathers=earlier.gathers,
        )

    def _comments(self, columns: Sequence[ColumnPlan]) -> dict[str, str | None]:
        of_columns = {column.target.name: column.source.comment for column in columns}
        comments = of_columns | {"": self._snapshot.table.comment}
        return comments if self._settings.comments else dict.fromkeys(comments)

    def _indexed(self, key: tuple[str, ...], cursor: str | None) -> tuple[str, ...]:
        """The columns by which the mode looks rows up."""
        if self._reading.mode == "merge":
            return key
        return (cursor,) if cursor and self._reading.after else ()

    def _repeats(self) -> Literal["impossible", "refuse", "last"]:
        if self._reading.mode != "merge" or self._reading.key_is_unique:
            return "impossible"
        reading = self._reading
        is_ordered = reading.selection.order and (reading.ranked_by or not reading.unordered)
        return "last" if is_ordered else "refuse"

    def _needs_index(self, indexed: tuple[str, ...], columns: list[ColumnPlan]) -> bool:
        if not self._claim.ours or (self._old and set(self._old.key) == set(indexed)):
            return False
        made = {state.indexed for state in (self._earlier, *self._claim.others) if state}
        changes = any(c.change != "keep" for c in columns if c.target.name in indexed)
        return digest(*indexed, size=8) not in made or (
            changes and self._route.destination.index_blocks_changes
        )

    def _window_to_delete(self, columns: list[ColumnPlan]) -> Window | None:
        window = self._reading.selection.window
        if self._mode != "replace" or window is None or not window.exact:
            return None
        own_sql.require_sql(self._route, "replacing a range of rows")
        [column] = [c for c in columns if c.source.name == window.cursor.column]
        if column.shape:
            raise ConfigError("to replace a range of rows, --column must not be shaped")
        # Text sorts by each engine's own rules, so the two ends would disagree on the range.
        if ordering.order_kind(column.target.type) in (None, "text"):
            raise ConfigError("to replace a range of rows, --column must hold numbers or times")
        return replace(window, cursor=replace(window.cursor, column=column.target.name))

    def _relaxed(self, columns: list[ColumnPlan], cleared: tuple[str, ...]) -> tuple[Column, ...]:
        dropped = [column for column in self._dropped(columns) if column.name not in cleared]
        if self._reading.selection.records and not self._claim.ours:
            dropped = []
        if dropped and self._settings.on_schema_change == "fail":
            raise DataError(
                f"column {dropped[0].name!r} is gone from the source, and `on_schema_change` is "
                "fail. Drop it from the table, or run with --rebuild."
            )
        emptied = [c for c in (self._old.columns if self._old else ()) if c.name in cleared]
        return tuple(column for column in dropped + emptied if not column.nullable)
