"""Noticing that a table's old rows have other values under the same times, as after a backfill."""

import secrets
from collections.abc import Sequence
from functools import cache

from tablehaul.connectors.messages import Cursor, OldRows, Selection
from tablehaul.connectors.protocols import DatabaseSource
from tablehaul.engine.cursors import Ends
from tablehaul.errors import ConnectorError, TransientError
from tablehaul.schema import ordering
from tablehaul.schema.names import digest
from tablehaul.schema.tables import Column, Table

REASON = (
    "old rows have changed, though their cursor has not. To leave such changes to `verify`, set "
    "`on_reused_cursor: ignore`"
)
_ROWS, _FEWEST_CHANGED, _DIGITS = 12, 2, 6


class BackfillWatch:
    """Compares the first and the last rows that lie below the window with the last run's."""

    def __init__(
        self,
        source: DatabaseSource,
        rows: Selection,
        table: Table,
        cursor: Cursor,
        key: Sequence[str],
        unmasked: Sequence[Column],
        old: Ends | None,
    ) -> None:
        self._source, self._rows, self._cursor, self._columns = source, rows, cursor, unmasked
        shows_its_key = table.key and {column.name for column in unmasked}.issuperset(table.key)
        names = dict.fromkeys([cursor.column, *(table.key if shows_its_key else key or table.key)])
        self._identity = [c for name in names for c in unmasked if c.name == name]
        self._is_usable = len(self._identity) == len(names)
        # A primary key has an index, and so should a cursor.
        self._order = table.key or tuple(c.name for c in self._identity if _can_be_sorted(c))
        self._form = digest([(c.name, str(c.type)) for c in unmasked], list(names), size=8)
        self._old = old if old and old["form"] == self._form else None
        self._salt = self._old["salt"] if self._old else secrets.token_hex(8)
        self._look = cache(self._ask)

    def has_seen_one(self) -> bool:
        """At either end, half of the rows that have kept their key and cursor are others."""
        if not self._old:
            return False
        for text, from_top in ((self._old["first"], False), (self._old["last"], True)):
            old, now = _by_identity(text), _by_identity(self._look(self._old["below"], from_top))
            changed = [not old[row] & now[row] for row in old.keys() & now.keys()]
            if changed and sum(changed) >= max(len(changed) / 2, min(len(old), _FEWEST_CHANGED)):
                return True
        return False

    def ends(self, below: str | None) -> Ends | None:
        if below is None:
            return None
        # The first rows seldom change with the bound, and so need no second query.
        first = self._look(self._old["below"], False) if self._old else ""
        if len(first.split()) < _ROWS:
            first = self._look(below, False)
        if not first:
            return None
        last = self._look(below, True)
        return Ends(form=self._form, salt=self._salt, below=below, first=first, last=last)

    def _ask(self, below: str, from_top: bool) -> str:
        if not self._is_usable:
            return ""
        wanted = OldRows(self._cursor, below, self._order, from_top, _ROWS)
        try:
            rows = self._source.hashes_of(self._rows, wanted, (self._identity, self._columns))
        except TransientError:
            raise
        except ConnectorError:
            return ""  # as where MySQL lacks the memory to sort wide rows; they can still be read
        hashes = ("".join(digest(self._salt, one, size=_DIGITS) for one in row) for row in rows)
        return " ".join(sorted(hashes))


def _can_be_sorted(column: Column) -> bool:
    return ordering.order_kind(column.type) is not None or column.type.kind == "uuid"


def _by_identity(text: str) -> dict[str, set[str]]:
    rows: dict[str, set[str]] = {}
    for row in text.split():
        rows.setdefault(row[:_DIGITS], set()).add(row[_DIGITS:])
    return rows
