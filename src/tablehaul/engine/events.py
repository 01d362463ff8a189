"""What a run tells its listeners."""

from collections.abc import Callable
from typing import Literal

from tablehaul.engine.results import Result, TableResult
from tablehaul.frozen import frozen

Level = Literal["debug", "info", "warning", "error"]


@frozen
class RunStarted:
    """Always the first."""

    run_id: str
    command: str


@frozen
class TablesFound:
    count: int


@frozen
class TableStarted:
    """Sent again when a table is retried, since its rows are then read anew."""

    name: str
    estimated_rows: int | None


@frozen
class RowsRead:
    name: str
    rows: int


@frozen
class Publishing:
    name: str


@frozen
class TableFinished:
    result: TableResult


@frozen
class Notice:
    message: str
    level: Level = "info"
    gist: str = ""  # of a warning, with no value from any row
    error: Exception | None = None
    retried: str = ""  # the table or source that is about to be tried again


@frozen
class KilledRunFound:
    """An earlier run on this machine ended without a word while it loaded these tables."""

    run_id: str
    tables: tuple[TableResult, ...]


@frozen
class RunFinished:
    """Always the last, but for notices about listeners."""

    result: Result
    recovered: tuple[str, ...] = ()  # tables whose last load had failed
    error: Exception | None = None  # that stopped the whole run


Event = (
    RunStarted
    | TablesFound
    | TableStarted
    | RowsRead
    | Publishing
    | TableFinished
    | Notice
    | KilledRunFound
    | RunFinished
)
Listener = Callable[[Event], object]


@frozen
class Inline:
    """A listener that the load waits for, so that it can act at an exact point."""

    listener: Listener

    def __call__(self, event: Event) -> None:
        self.listener(event)
