"""What is known of a table's load so far, which a failure is reported with too."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal

from tablehaul.engine.results import ColumnMapping, TableResult

Phase = Literal["wait", "plan", "transfer", "publish", "verify"]


@dataclass
class Progress:
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    rows_read: int = 0
    bytes_read: int = 0
    read_from: str | None = None
    table_rows: int | None = None
    schema_changes: tuple[str, ...] = ()
    checks: dict[str, bool] = field(default_factory=dict)
    columns: tuple[ColumnMapping, ...] = ()
    source_columns: Sequence[str] = ()
    erases_traces: bool = False  # see `Commit`
    _phase: Phase = "wait"
    _since: float = field(default_factory=time.monotonic)
    _seconds: dict[str, float] = field(default_factory=dict)

    def enter(self, phase: Phase) -> None:
        now = time.monotonic()
        self._seconds[self._phase] = self._seconds.get(self._phase, 0) + now - self._since
        self._phase, self._since = phase, now

    def added_to(self, result: TableResult) -> TableResult:
        self.enter(self._phase)
        is_loaded = result.status in ("ok", "differs")
        return replace(
            result,
            started_at=self.started_at.isoformat(),
            seconds=round(sum(self._seconds.values()), 3),
            phases={phase: round(seconds, 3) for phase, seconds in self._seconds.items()},
            failed_in=None if is_loaded else self._phase,
            rows_read=result.rows + result.rejected or self.rows_read,
            bytes_read=self.bytes_read,
            read_from=self.read_from,
            table_rows=self.table_rows,
            schema_changes=self.schema_changes,
            checks=self.checks,
            columns=self.columns,
        )
