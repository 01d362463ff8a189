"""How a load meets the rows that are there: by which key, and what values it has to give them."""

from collections.abc import Sequence

import pyarrow as pa

from tablehaul.config.tables import TableSettings
from tablehaul.connectors.messages import DELETED_COLUMN
from tablehaul.engine.claiming import Claim
from tablehaul.engine.evolution import refuse_changed_key, refuse_mixed_spellings
from tablehaul.engine.loaded import LoadedColumns
from tablehaul.engine.reading import Reading
from tablehaul.errors import ConfigError, ReadAgain, did_you_mean
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.types import is_plain_text


class NeedsAllRows(ReadAgain):
    """A window will not do. Its text is the reason."""


class EarlierRows:
    def __init__(
        self,
        settings: TableSettings,
        reading: Reading,
        claim: Claim,
        loaded: LoadedColumns,
        reloads: bool,
    ) -> None:
        self._settings, self._reading, self._reloads = settings, reading, reloads
        self._claim, self._old, self._loaded = claim, claim.old, loaded
        self._mode = "replace" if reloads else reading.mode

    def is_new(self, column: ColumnPlan) -> bool:
        return self._loaded.is_new(column) or column.target.name in self._reading.backfilled

    def to_backfill(self, columns: Sequence[ColumnPlan]) -> tuple[str, ...]:
        """Unlike earlier files, an API's earlier records may have got a new field too."""
        reading = self._reading
        if not (reading.selection.records and reading.continues) or reading.is_whole:
            return ()
        return tuple(c.target.name for c in columns if c.is_read and self._loaded.is_new(c))

    def lacking(self, columns: list[ColumnPlan]) -> tuple[str, ...]:
        """The columns in which they do not have today's values."""
        return tuple(
            c.target.name
            for c in (columns if self._old else ())
            if (self._loaded.lacks(c) or self.is_new(c) or self._keeps_old_digits(c))
            and c.target.name != DELETED_COLUMN
        )

    def key(
        self, columns: list[ColumnPlan], lacking: tuple[str, ...], primary: tuple[str, ...]
    ) -> tuple[str, ...]:
        reading = self._reading
        names = {column.source.name: column.target.name for column in columns}
        cursor = reading.cursor if reading.selection.records else None
        needed = (*reading.key, *reading.ranked_by, cursor)
        if name := next((name for name in needed if name and name not in names), None):
            role = "key" if name in reading.key else "cursor"
            raise ConfigError(
                f"the {role} column {name!r} must be among those that are "
                f"loaded.{did_you_mean(name, names)}"
            )
        key = tuple(names[name] for name in reading.key)
        if reading.mode == "replace":
            # A row may have moved into the range from outside it.
            distinct = {
                c.source.name for c in columns if not c.shape or c.shape.keeps_values_distinct
            }
            key = (
                tuple(map(names.__getitem__, primary))
                if reading.is_range and set(primary) <= distinct
                else ()
            )
            if self._old:
                refuse_changed_key(columns, key, self._loaded, self._old)
            return key
        if reading.mode == "append":
            if (reading.selection.window is None and not reading.repeats_rows) or self._reloads:
                return ()
            read = tuple(column.target.name for column in columns if column.is_read)
            changed = [c.target.name for c in columns if self._loaded.is_reshaped(c)]
            is_of_files = reading.selection.records and not reading.selection.window
            unknown = changed if is_of_files else lacking
            key = key or tuple(name for name in read if name not in unknown) or read
        earlier = self._claim.earlier
        has_rows = earlier.rows > 0 if earlier else not self._claim.shared
        if self._old and has_rows and self._mode != "replace":
            # Records have a new column only in new rows.
            given = [
                c
                for c in columns
                if reading.key or not reading.selection.records or not self._loaded.lacks(c)
            ]
            refuse_changed_key(given, key, self._loaded, self._old)
        return key

    def to_fill(
        self, columns: list[ColumnPlan], lacking: tuple[str, ...], key: tuple[str, ...]
    ) -> tuple[str, ...]:
        reading = self._reading
        if self._mode == "replace" or reading.is_range:
            return ()
        if reading.selection.records:
            reshaped = [c.target.name for c in columns if self._loaded.is_reshaped(c)]
            is_whole = reading.has_all_files and (reading.is_whole or reading.is_partial)
            becoming_text = self._becoming_text(columns)
            if reading.has_lost_files or reading.continues:
                refuse_mixed_spellings(becoming_text, self._settings, self._loaded)
            if becoming_text and reading.selection.files and not is_whole:
                # Earlier rows would have the type's spelling, such as `true`, and not their file's.
                raise NeedsAllRows(f"column {becoming_text[0].target.name!r} becomes text")
            if reshaped and not is_whole:
                raise NeedsAllRows(f"column {reshaped[0]!r} is shaped anew")
            if self._mode == "append" and reading.selection.window and not reading.key:
                return lacking if key else ()  # or a record that comes again would differ
            new = (c.target.name for c in columns if is_whole and self._old and self.is_new(c))
            return (*reshaped, *new) if key and reading.selection.window else ()
        if lacking and key and not reading.is_whole:
            raise NeedsAllRows(f"column {lacking[0]!r} is new, or shaped anew")
        return lacking if key else ()

    def _keeps_old_digits(self, column: ColumnPlan) -> bool:
        """Rows would keep the zeros that a decimal column gave them, or the errors of a float."""
        if self._reading.selection.records or column.change != "widen" or not self._old:
            return False
        [was] = [c.type.arrow for c in self._old.columns if c.name == column.target.name]
        new = column.target.type
        if pa.types.is_floating(was):
            return not pa.types.is_floating(new.arrow)
        return new.is_text and bool(pa.types.is_decimal(was))

    def _becoming_text(self, columns: list[ColumnPlan]) -> list[ColumnPlan]:
        old = self._old.columns if self._old else ()
        typed = {column.name for column in old if not is_plain_text(column.type)}
        widened = (column for column in columns if column.change == "widen")
        return [c for c in widened if is_plain_text(c.target.type) and c.target.name in typed]
