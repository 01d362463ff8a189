"""Events as log entries: plain lines, JSON lines, or records of Python's `logging`."""

import json
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TextIO, get_args

from tablehaul.engine import events
from tablehaul.engine.events import Level
from tablehaul.observe.wording import counted, outcome, printable, progress

LEVELS: tuple[Level, ...] = get_args(Level)
_REPORT_SECONDS = 10


@dataclass
class Tally:
    """A table that is being loaded."""

    estimated: int | None
    started: float
    reported: float
    rows: int = 0
    publishing: bool = False

    def __str__(self) -> str:
        if self.publishing:
            return f"publishing {self.rows:,} rows"
        return progress(self.rows, self.estimated, time.monotonic() - self.started)


class Log(ABC):
    def __init__(self, level: Level = "debug") -> None:
        self._shown = LEVELS[LEVELS.index(level) :]
        self._tables: dict[str, Tally] = {}
        self._run_id: str | None = None

    @abstractmethod
    def _write(self, level: Level, message: str, fields: dict[str, Any]) -> None: ...

    def entry(self, level: Level, event: str, message: str, **fields: Any) -> None:
        if level in self._shown:
            self._write(level, message, {"event": event, "run_id": self._run_id, **fields})

    def __call__(self, event: events.Event) -> None:
        now = time.monotonic()
        match event:
            case events.RunStarted(run_id, command):
                self._run_id = run_id
                self.entry("debug", "run_started", f"{command} {run_id}", command=command)
            case events.TablesFound(count):
                self.entry("debug", "tables_found", f"found {counted(count, 'table')}", count=count)
            case events.TableStarted(name, estimated):
                self._tables[name] = Tally(estimated, now, now)
                self.entry("debug", "table_started", f"{name}: reading", table=name)
            case events.RowsRead(name, rows):
                tally = self._tables[name]
                tally.rows += rows
                if now - tally.reported >= _REPORT_SECONDS:
                    tally.reported = now
                    self.entry("info", "progress", f"{name}: {tally}", table=name, rows=tally.rows)
            case events.Publishing(name) if name in self._tables:
                self._tables[name].publishing = True
                self.entry("debug", "publishing", f"{name}: publishing", table=name)
            case events.TableFinished(table):
                self._tables.pop(table.name, None)
                is_notable = table.rejected or table.schema_changes or table.status != "ok"
                level: Level = "warning" if is_notable else "info"
                level = "error" if table.status in ("failed", "differs") else level
                self.entry(
                    level,
                    "table_finished",
                    outcome(table),
                    result=table.to_json(),
                    table=table.name,
                )
            case events.Notice(message, level):
                self.entry(level, "notice", message)
            case events.KilledRunFound(run_id, tables):
                names = ", ".join(table.name for table in tables)
                self.entry(
                    "warning", "run_killed", f"run {run_id} was killed while it loaded {names}"
                )
            case events.RunFinished(result, recovered, error):
                is_ok = result.ok and error is None
                summary = {"ok": is_ok, "rows": result.rows, "seconds": result.seconds}
                message = f"the run {'succeeded' if is_ok else 'failed'}"
                self.entry("info", "run_finished", message, recovered=recovered, **summary)

    def close(self) -> None:  # noqa: B027
        """Lines need no clearing up."""


class TextLog(Log):
    """The command prints its own summary, with each error, at the end."""

    def __init__(self, stream: TextIO, level: Level) -> None:
        super().__init__(level)
        self._stream = stream

    def _write(self, level: Level, message: str, fields: dict[str, Any]) -> None:
        if fields["event"] == "notice" and level == "warning":
            message = f"warning: {message}"
        if fields["event"] != "run_finished":
            print(printable(message), file=self._stream, flush=True)


class JsonLog(TextLog):
    def _write(self, level: Level, message: str, fields: dict[str, Any]) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        entry = {"time": now, "level": level, "message": _with_error(message, fields), **fields}
        print(json.dumps(entry), file=self._stream, flush=True)


class PythonLog(Log):
    def _write(self, level: Level, message: str, fields: dict[str, Any]) -> None:
        import logging

        write = getattr(logging.getLogger("tablehaul"), level)
        write("%s", printable(_with_error(message, fields)), extra={"tablehaul": fields})


def _with_error(message: str, fields: dict[str, Any]) -> str:
    error = fields.get("result", {}).get("error")
    return f"{message}: {error}" if error else message
