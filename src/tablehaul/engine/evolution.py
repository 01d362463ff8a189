"""Fitting a snapshot's columns to the destination table, as both change over time."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from tablehaul.config.tables import TableSettings
from tablehaul.connectors.messages import Load
from tablehaul.connectors.protocols import Snapshot
from tablehaul.engine.columns import settings_of
from tablehaul.engine.loaded import LoadedColumns
from tablehaul.engine.route import Route
from tablehaul.errors import ConfigError, DataError
from tablehaul.frozen import frozen
from tablehaul.schema.fitting import ColumnPlan, TypeMap, Wanted, fit_columns
from tablehaul.schema.shapes import named_type
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import (
    INSTANT,
    LOCAL_TIME,
    TEXT,
    ValueType,
    holds,
    is_plain_text,
    same_native,
)
from tablehaul.spelling.strftime import changes_its_clocks
from tablehaul.spelling.survey import MEASURED_TEXT


@frozen
class Fitting:
    route: Route
    snapshot: Snapshot
    old: Table | None
    ours: bool
    loaded: LoadedColumns
    emptied: bool
    refilled: bool
    unused: bool
    may_be_raw: bool
    windowed: bool
    cleared: Collection[str]

    def fit(self, wanted: list[Wanted]) -> tuple[list[ColumnPlan], bool]:
        """The columns, and whether they can be copied raw."""
        types = self.route.destination.types
        policy = self.route.job.settings.on_schema_change
        if policy == "ignore" and self.old is not None:
            rules = types.column_names
            present = set(map(rules.fold, self.old.names))
            names = rules.distinct([column.name for column in wanted], self.old.names)
            wanted = [column for column in wanted if rules.fold(names[column.name]) in present]
        wanted = self._aimed(wanted)
        undecided = [
            w
            for w in wanted
            if not (w.shape and w.shape.needs_text) and types.needs_measuring(w.type)
        ]
        # A window's values alone may suggest a type that the table's do not have.
        attempts = [False, True] if undecided and self.windowed and self.old else [self.windowed]
        raw = self._raw(wanted, raises=not undecided)
        columns = raw or []
        for beyond_window in () if raw else attempts:
            try:
                columns = self._fitted(self._measured(wanted, undecided, beyond_window))
            except DataError:
                if beyond_window == attempts[-1]:
                    raise
                continue
            if all(column.change == "keep" for column in columns):
                break
        changed = [column for column in columns if column.change != "keep"]
        if not columns:
            raise DataError("the table and the source have no column in common")
        if changed and self.old is not None and policy != "evolve":
            raise DataError(
                f"column {changed[0].target.name!r} has changed or is new, and `on_schema_change` "
                f"is {policy}. Change the table yourself, or run with --rebuild."
            )
        return columns, raw is not None

    def _aimed(self, wanted: list[Wanted]) -> list[Wanted]:
        """Written columns are read as the type that is declared, or that the table has."""
        if not any(column.source.is_written for column in wanted):
            return wanted
        present = self._present_types(wanted)
        return [self._aim(w, present[w.name]) for w in wanted]

    def _present_types(self, wanted: list[Wanted]) -> dict[str, ValueType | None]:
        rules = self.route.destination.types.column_names
        present = {
            rules.fold(c.name): self._held(c) for c in (self.old.columns if self.old else ())
        }
        names = rules.distinct(
            [column.name for column in wanted], self.old.names if self.old else ()
        )
        return {w.name: present.get(rules.fold(names[w.name])) for w in wanted}

    def _held(self, column: Column) -> ValueType:
        is_in_utc = column.type.arrow == LOCAL_TIME and self.loaded.has_instants(column.name)
        return replace(column.type, arrow=INSTANT) if is_in_utc and self.ours else column.type

    def _refuse_new_zone(self, name: str, source: Column, present: ValueType) -> None:
        settings = self.route.job.settings
        has_zone = settings_of(source.name, settings).timezone or settings.timezone
        was_local = self.ours and not self.refilled and present.arrow in (LOCAL_TIME, pa.date32())
        is_own = self.loaded.has_filled(name)
        if has_zone and was_local and is_own and source.type.arrow == INSTANT:
            raise DataError(
                f"column {source.name!r} has a `timezone` now, but was loaded without one. Run "
                "with --rebuild, which keeps only what the source still has."
            )

    def _would_mix_zones(self, name: str, present: ValueType, found: ValueType) -> bool:
        """An engine with one type for both would take them without a word."""
        is_kept = self.ours and not self.refilled and self.loaded.has_filled(name)
        return is_kept and {present.arrow, found.arrow} == {INSTANT, LOCAL_TIME} and found.measured

    def _aim(self, wanted: Wanted, present: ValueType | None) -> Wanted:
        source = wanted.source
        if not source.is_written or (wanted.shape and wanted.shape.needs_text):
            return wanted
        if wanted.type != source.type:
            if wanted.type == TEXT:
                # Values that need text widen the table's column, as if no type were declared.
                widens = present and not is_plain_text(present) and source.type == MEASURED_TEXT
                return replace(wanted, type=source.type) if widens else wanted
            source = self.snapshot.read_as(source, wanted.type, strictly=True)
        elif present and (self.ours or not holds(present, source.type)):
            source = self.snapshot.read_as(source, present, strictly=not self.ours)
            self._refuse_new_zone(wanted.name, source, present)
            if self._would_mix_zones(wanted.name, present, source.type):
                source = self.snapshot.read_as(source, MEASURED_TEXT, strictly=True)
        return replace(wanted, source=source, type=source.type)

    def _fitted(self, wanted: list[Wanted]) -> list[ColumnPlan]:
        types = self.route.destination.types
        return fit_columns(
            wanted,
            types,
            self.old,
            ours=self.ours,
            emptied=self.emptied,
            refilled=self.refilled,
            unused=self.unused,
            cleared=self.cleared,
            adopted=self.route.job.settings.adopt,
            is_within=partial(self.route.destination.is_within, self.route.target),
        )

    def _raw(self, wanted: list[Wanted], *, raises: bool) -> list[ColumnPlan] | None:
        source, destination = self.route.source, self.route.destination
        alike = source.engine == destination.engine
        if not (self.may_be_raw and alike and source.has_raw_form and destination.has_raw_form):
            return None
        try:
            columns = self._fitted(wanted)
        except DataError:
            if raises:
                raise
            return None
        fits = all(
            not c.shape and (c.as_text or same_native(c.target.type, c.read)) for c in columns
        )
        return columns if fits else None

    def _measured(
        self, wanted: list[Wanted], undecided: list[Wanted], beyond_window: bool
    ) -> list[Wanted]:
        if not undecided:
            return wanted
        found = self.snapshot.measure([w.source for w in undecided], beyond_window=beyond_window)
        measured, present = {column.name: column for column in found}, self._present_types(wanted)
        for w in undecided:
            each, type = measured[w.source.name], present[w.name]
            if type and (each.is_blank or self._has_outgrown(each.type, type)):
                measured[each.name] = replace(each, type=replace(type, measured=True))
        return [
            replace(w, source=column, type=column.type)
            if (column := measured.get(w.source.name))
            else w
            for w in wanted
        ]

    def _has_outgrown(self, found: ValueType, present: ValueType) -> bool:
        """A value that was no decimal has gone, and the rest go on being read as they were."""
        if not (pa.types.is_decimal(found.arrow) and found.fits_in_floats):
            return False
        is_text_anyway = is_plain_text(self.route.destination.types.fit(found))
        is_wider = present.arrow == pa.float64() or (is_plain_text(present) and not is_text_anyway)
        return is_wider and self.ours and not self.emptied


def refuse_changed_key(
    columns: Sequence[ColumnPlan], key: Collection[str], loaded: LoadedColumns, old: Table
) -> None:
    """Rows that no longer match their earlier copies would land twice."""
    was = {column.name: column.type for column in old.columns}
    for column in columns:
        name = column.target.name
        before = was.get(name, column.target.type)
        # Integers that were written plainly read the same as text.
        is_plain = column.source.is_written and pa.types.is_integer(before.arrow)
        keeps_its_text = before.is_text or (is_plain and not loaded.is_respelled(name))
        becomes_text = column.target.type.is_text and column.change != "keep" and not keeps_its_text
        if name in key and (loaded.lacks(column) or loaded.changes_form(column) or becomes_text):
            raise DataError(
                f"rows are matched by column {name!r}, which has changed so that those already "
                "loaded would not match. Run with --rebuild, which keeps only what the source "
                "still has." + " Or, if they would, make the column text yourself." * becomes_text
            )


def refuse_mixed_spellings(
    becoming_text: Sequence[ColumnPlan], settings: TableSettings, loaded: LoadedColumns
) -> None:
    """Rows that cannot be read again would have `true` where the others have `Y`."""
    for column in becoming_text:
        name = column.target.name
        if loaded.is_respelled(name) and not settings_of(column.source.name, settings).type:
            raise DataError(
                f"column {name!r} now has values that only text can hold. The rows that cannot be "
                "read again would then be spelled as their type is, such as true for Y, and the "
                "others as they were written. Give the column its present `type`, so that such "
                "values are bad rows, or list them in `null_text`. `type: text` accepts both."
            )


def describe_names(columns: Sequence[ColumnPlan], wanted: Sequence[Wanted]) -> list[str]:
    asked = {column.source.name: column.name for column in wanted}
    names = ((asked[c.source.name], c.target.name) for c in columns if c.change == "add")
    return [
        f"column {name!r} is named {given!r} in the destination"
        for name, given in names
        if given not in (name, name.lower())
    ]


def describe_changes(columns: Sequence[ColumnPlan], old: Table | None) -> list[str]:
    return [
        f"column {c.target.name!r} {'is new' if c.change == 'add' else f'becomes {c.target.type}'}"
        for c in columns
        if old is not None and c.change != "keep"
    ]


def refuse_rank_by_local_time(load: Load, settings: TableSettings) -> None:
    """Another tool's job keeps that tool's ways."""
    is_ranked = load.repeats == "last" and not settings.adopt
    for column in map(load.column, load.ranked_by if is_ranked else ()):
        zone = column.shape and column.shape.write_zone
        if zone and changes_its_clocks(zone):
            raise ConfigError(
                f"the cursor {column.source.name!r} would run backwards when the clocks of {zone} "
                "do, and an older row would win. Give that column `write_timezone: UTC`."
            )


def refuse_rank_as_text(load: Load, found: Table, types: TypeMap, settings: TableSettings) -> None:
    """As where the first file had no value for the cursor."""
    for column in map(load.column, load.ranked_by if load.mode == "merge" else ()):
        source, target = column.source, column.target.type
        if source.type.is_text:  # perhaps only because the table's column is
            source = next((c for c in found.columns if c.name == source.name), source)
        has_its_type = not (source.type.is_text or is_plain_text(types.fit(source.type)))
        is_iso_date = pa.types.is_date32(source.type.arrow) and not source.is_respelled
        is_at_risk = source.is_written and has_its_type and not is_iso_date
        declared = settings_of(source.name, settings).type
        is_wanted = declared and named_type(declared).is_text
        if is_at_risk and target.is_text and target.kind in (None, "padded") and not is_wanted:
            raise DataError(
                f"the cursor {source.name!r} is text in the table, where its values could sort "
                "otherwise. If they do sort as text, give it `type: text`. Else give it its "
                "`type`, and change the table's column or run with --rebuild, which keeps only "
                "what the source still has."
            )
