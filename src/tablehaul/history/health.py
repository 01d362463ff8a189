"""Each table's health, from the pipeline and the latest records."""

from collections.abc import Iterable, Sequence
from dataclasses import field
from datetime import datetime, timedelta
from typing import Any, Literal

from tablehaul.config.wildcards import wildcard
from tablehaul.connectors.runs import RunRecord, oldest_first
from tablehaul.frozen import frozen
from tablehaul.history.identity import Entries
from tablehaul.history.pending import RUNNING

Health = Literal["failed", "late", "differs", "never", "ok"]
WORST_FIRST: tuple[Health, ...] = ("failed", "late", "differs", "never", "ok")
LOADED = ("ok", "differs")


@frozen
class TableStatus:
    source: str
    table: str
    health: Health
    is_late: bool = False
    is_running: bool = False
    destination: str | None = None
    last_success: str | None = None  # when that load began, which is how old its rows are
    age_seconds: float | None = None
    freshness_seconds: float | None = None
    rows: int | None = None  # in the table
    rows_read: int | None = None  # by the last success
    position: str | None = None
    last_error: str | None = None
    last_error_at: str | None = None
    records: Sequence[RunRecord] = field(default=(), repr=False, compare=False)  # oldest first

    @property
    def name(self) -> str:
        return f"{self.source}.{self.table}"

    @property
    def is_in_trouble(self) -> bool:
        return self.health not in ("ok", "never")

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "records"}


@frozen
class Status:
    tables: tuple[TableStatus, ...]  # those in trouble first

    @property
    def ok(self) -> bool:
        return not any(table.is_in_trouble for table in self.tables)

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "tables": [table.to_json() for table in self.tables]}


def assess(entries: Entries, records: Iterable[RunRecord], now: datetime) -> list[TableStatus]:
    tables = [
        _assess(source, table, own, entries.of(source)[entry].freshness, now)
        for (source, table, entry), own in _by_table(entries, records).items()
    ]
    return sorted(tables, key=lambda table: (WORST_FIRST.index(table.health), table.name))


def _by_table(
    entries: Entries, records: Iterable[RunRecord]
) -> dict[tuple[str, str, str], list[RunRecord]]:
    """A failure of a whole entry, as when the source is down, is one of each of its tables."""
    by_key: dict[str, list[RunRecord]] = {}
    for record in records:
        by_key.setdefault(record.table_key, []).append(record)
    tables, unlisted = {}, []
    for key, own in by_key.items():
        source, table = own[-1].source, own[-1].source_table
        entry = entries.entry(source, table, own[-1].entry)
        if entry and key == entries.key(source, table, entry):
            if any(record.destination_table for record in own):
                tables[source, table, entry] = own
            else:
                unlisted.append(((source, table, entry), own))
    covering = {(source, entry) for source, _, entry in tables}
    for (source, pattern, entry), failures in unlisted:
        under = [(name[1], own) for name, own in tables.items() if name[::2] == (source, entry)]
        reached = max(
            (r.started_ms for _, own in under for r in own if r.destination_table), default=0
        )
        for table, own in under:
            if pattern == entry or wildcard(pattern, table):
                # Once the source has been reached again, one that was not run has left it.
                last = max(record.started_ms for record in own if record.destination_table)
                standing = (r for r in failures if not last < r.started_ms < reached)
                own[:] = oldest_first([*own, *standing])
        # Under a wildcard, a name that was asked for but never found may be a slip.
        if pattern == entry and (source, entry) not in covering:
            tables[source, entry, entry] = failures
    for source in entries.groups:
        for entry in entries.of(source):
            if (source, entry) not in covering and entries.entry(source, entry):
                tables.setdefault((source, entry, entry), [])
    return tables


def last_outcome(records: Iterable[RunRecord]) -> RunRecord | None:
    """Of the table's regular loads. A reload of a range brings it no nearer to its source."""
    ended = (r for r in records if r.command == "run" and r.status != RUNNING)
    return max(ended, key=lambda record: record.started_ms + record.seconds * 1000, default=None)


def trouble(records: Sequence[RunRecord]) -> Health | None:
    """A difference stands until the whole table is found equal, or is replaced."""
    if (last := last_outcome(records)) and last.status not in LOADED:
        return "failed"
    for record in reversed(records):
        is_whole = record.command in ("run", "verify")
        is_replaced = (record.command, record.mode) == ("run", "replace")
        if record.status == "differs":
            return "differs"
        if record.status == "ok" and ((record.verification and is_whole) or is_replaced):
            break
    return None


def _assess(
    source: str, table: str, records: list[RunRecord], freshness: timedelta | None, now: datetime
) -> TableStatus:
    newest_first = records[::-1]
    loads = [r for r in newest_first if r.command in ("run", "reload") and r.status in LOADED]
    success = next((r for r in loads if r.command == "run"), None)
    age = success and now - success.started_at
    is_late = freshness is not None and (age is None or age > freshness)
    found = trouble(records)
    conditions: dict[Health, object] = {
        "failed": found == "failed",
        "late": is_late,
        "differs": found == "differs",
        "never": success is None,
        "ok": True,
    }
    error = next((r for r in newest_first if r.error), None)
    return TableStatus(
        source,
        table,
        next(health for health, holds in conditions.items() if holds),
        is_late,
        any(record.status == RUNNING for record in records),
        next((r.destination_table for r in newest_first if r.destination_table), None),
        success.started_at.isoformat() if success else None,
        None if age is None else round(age.total_seconds(), 3),
        freshness.total_seconds() if freshness else None,
        loads[0].table_rows if loads else None,
        success.rows_read if success else None,
        success.cursor_to if success else None,
        error.error if error else None,
        error.started_at.isoformat() if error else None,
        records,
    )
