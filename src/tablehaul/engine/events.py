"""What a run tells its listeners. They are called from its threads, one at a time."""

from collections.abc import Callable
from dataclasses import dataclass

from tablehaul.engine.results import TableResult


@dataclass(frozen=True)
class RunStarted:
    tables: int


@dataclass(frozen=True)
class TableStarted:
    """Sent again when a table is retried, since its rows are then read anew."""

    name: str
    estimated_rows: int | None


@dataclass(frozen=True)
class RowsRead:
    name: str
    rows: int


@dataclass(frozen=True)
class Publishing:
    name: str


@dataclass(frozen=True)
class TableFinished:
    result: TableResult


@dataclass(frozen=True)
class Notice:
    message: str


Event = RunStarted | TableStarted | RowsRead | Publishing | TableFinished | Notice
Listener = Callable[[Event], None]
