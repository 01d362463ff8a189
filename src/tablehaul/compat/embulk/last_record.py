"""What a database input reads, and its `last_record`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path

from tablehaul.compat.translation import Keys, in_source, verbatim
from tablehaul.connectors.messages import Cursor, Selection
from tablehaul.connectors.protocols import DatabaseSource
from tablehaul.engine.jobs import look_up
from tablehaul.engine.starting import rows_after
from tablehaul.errors import ConfigError, ConnectorError
from tablehaul.schema import ordering
from tablehaul.schema.names import TableName
from tablehaul.schema.tables import Table

_QUOTED = r"""'(?:[^']|'')*'|"[^"]*"|--[^\n]*|::\w+"""


@dataclass
class Relation:
    source: Keys
    origin: Path
    table: TableName
    query: str | None
    where: str | None
    cursors: list[str] = field(default_factory=list)
    last: list[str] = field(default_factory=list)
    has_placeholders: bool = False
    _last_row: list[int | str] = field(default_factory=list)

    def _filled(self, first: str) -> str:
        """Only the first column bounds the read, and ties are read again."""
        query = self.query or ""
        if not self.has_placeholders:
            return query
        values = dict(
            zip(self.cursors, map(_lowest, self.last or [""] * len(self.cursors)), strict=True)
        )

        def filled(found: re.Match[str]) -> str:
            if found["name"] not in values:
                return found[0]
            if found["name"] == self.cursors[0]:
                return (">= " if found["above"] else "") + (first or values[found["name"]])
            return (found["above"] or "") + values[found["name"]]

        return re.sub(rf"{_QUOTED}|(?P<above>(?<![<-])>\s*)?:(?P<name>\w+)", filled, query)

    def template(self) -> str | None:
        parts = self._filled("\0").split("\0")
        return "{{ cursor.old }}".join(verbatim(part) or "" for part in parts) or None

    def whole_query(self) -> str:
        return self._filled("").rstrip("; \t\r\n")

    def _selection(self, source: DatabaseSource) -> Selection:
        if self.query:
            return Selection(self.table, self.where, self.whole_query())
        return Selection(self._found(source), self.where)

    def _found(self, source: DatabaseSource) -> TableName:
        if (listing := look_up(str(self.table), source.catalog(), in_any_case=True)) is None:
            raise ConnectorError(f"the source has no table {str(self.table)!r}")
        return listing.name

    @cached_property
    def described(self) -> Table:
        return in_source(
            self.source, self.origin, lambda source: source.describe(self._selection(source))
        )

    def names(self) -> list[str]:
        return list(self.described.names)

    def primary_key(self) -> list[str]:
        if self.table.name == "query" and self.query:
            return []
        return list(
            in_source(self.source, self.origin, lambda s: s.describe(Selection(self._found(s)))).key
        )

    def _cursors(self, source: DatabaseSource, selection: Selection) -> list[Cursor]:
        columns = {column.name: column for column in source.describe(selection).columns}
        for name in set(self.cursors) - columns.keys():
            raise ConfigError(f"`incremental_columns` names {name!r}, which is not selected")
        return [source.cursor(selection, columns[name]) for name in self.cursors]

    def highest(self) -> list[int | str]:
        """The last row's values. Empty if there is no row."""

        def find(source: DatabaseSource) -> list[int | str]:
            selection, quoting = self._selection(source), source.quoting
            rows = (
                f"(\n{selection.query}\n) q" if selection.query else quoting.table(selection.table)
            )
            conditions, record = [f"(\n{selection.where or '1 = 1'}\n)"], list[int | str]()
            for cursor in self._cursors(source, selection):
                top = f"SELECT max({cursor.expression}) AS v FROM {rows}"
                value = source.value(f"{top} WHERE {' AND '.join(conditions)}")
                if value is None and not record:
                    return []
                value = ordering.spell(cursor.kind, value or _below_all(cursor))
                conditions.append(f"{cursor.expression} = {quoting.bound(cursor.kind, value)}")
                record.append(_as_embulk(cursor, value))
            return record

        return in_source(self.source, self.origin, find)

    def note_last_row(self) -> None:
        """Before the load, since a row that comes after it must not count as loaded."""
        with suppress(ConnectorError):  # the load reports it
            self._last_row = self.highest() if len(self.cursors) > 1 else []

    def record_at(self, position: str) -> list[int | str]:
        """If rows came during the load, low further values only have some read again."""
        first, *others = in_source(
            self.source, self.origin, lambda source: self._cursors(source, self._selection(source))
        )
        value = _as_embulk(first, ordering.spell(first.kind, position))
        if self._last_row[:1] == [value]:
            return self._last_row
        return [value, *(_as_embulk(cursor, _below_all(cursor)) for cursor in others)]

    def between(self, highest: Sequence[int | str]) -> str:
        """The rows after `last`, up to `highest`."""

        def condition(source: DatabaseSource) -> str:
            cursors = self._cursors(source, self._selection(source))
            after = partial(rows_after, source.quoting, cursors, with_nulls=False)
            first_time = f"{cursors[0].expression} IS NULL OR "
            below = f"({first_time * (not self.last)}NOT {after(highest)})" if highest else "1 = 1"
            return f"{after(self.last)} AND {below}" if self.last else below

        return in_source(self.source, self.origin, condition)


def _lowest(value: str) -> str:
    """Of the same kind."""
    if re.fullmatch(r"-?\d+", value) or not value:
        return str(-(2**63) + 1)
    return "'0001-01-02'" if re.match(r"\d{4}-\d\d-\d\d", value) else "''"


def _below_all(cursor: Cursor) -> str:
    return _lowest("") if cursor.kind == "number" else ordering.lowest(cursor.kind)


def _as_embulk(cursor: Cursor, value: str) -> int | str:
    if cursor.kind in ("local", "instant"):
        moment = datetime.fromisoformat(value).replace(tzinfo=None)
        return moment.isoformat("T", "microseconds") + "Z" * (cursor.kind == "instant")
    return int(value) if cursor.kind == "number" and "." not in value else value
