"""Druzhba's monitoring events, made from the engine's, and its StatsD names."""

import os
from collections.abc import Mapping
from enum import Enum
from typing import Any

from tablehaul.engine import events
from tablehaul.engine.results import Result, TableResult
from tablehaul.observe.statsd import Statsd, source_seconds


class EventState(Enum):
    START = "start"
    COMPLETE = "complete"
    ERROR = "error"


class MonitoringProvider:
    def on_event(self, event: str, state: EventState, **details: Any) -> None:
        """`details` may have `db_alias`, `table`, `et` (seconds), `ex` and `rows`."""


class StatsdProvider(MonitoringProvider):
    def __init__(self) -> None:
        self._statsd = Statsd({"STATSD_PREFIX": "", **os.environ})

    def on_event(self, event: str, state: EventState, **details: Any) -> None:
        alias, table = details.get("db_alias", ""), details.get("table", "")
        if event.endswith("run-time") and state is not EventState.START:
            # Seconds, though the field is for milliseconds: dashboards are built on that.
            self._statsd.send([(["druzhba", "db", event, alias], f"{details['et']:f}|ms")])
        elif state is EventState.COMPLETE:
            name = [alias] if event == "create-redshift-table" else [alias, table]
            metrics = [(["druzhba", "db", event, *name], "1|c")]
            if event == "load-table":
                metrics.append((["druzhba", "db", "rows", *name], f"{details['rows']}|c"))
            self._statsd.send(metrics)


class Monitor:
    """A listener that tells a provider."""

    title = "the MonitoringProvider"

    def __init__(self, provider: MonitoringProvider, tables: Mapping[str, tuple[str, str]]) -> None:
        """`tables` has each one's alias and source name, by its name in the run."""
        self._tell, self._tables = provider.on_event, tables
        self._steps: dict[str, str] = {}
        self._begun: set[str] = set()

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                self._tell("full-run-time", EventState.START)
            case events.TableStarted(name):
                self._begin(name, "extract-table")
            case events.Publishing(name) if self._steps.get(name) == "extract-table":
                self._tell("extract-table", EventState.COMPLETE, **self._whose(name))
                self._begin(name, "load-table")
            case events.Notice(retried=subject, error=error) if subject:
                alias = self._whose(subject)["db_alias"]
                self._tell("disconnect-error", EventState.COMPLETE, db_alias=alias, ex=error)
            case events.TableFinished(table):
                self._finish(table)
            case events.RunFinished(result, error=error):
                self._end(result, error)

    def _whose(self, name: str) -> dict[str, str]:
        alias, table = self._tables.get(name, (name, ""))
        return {"db_alias": alias, "table": table}

    def _begin(self, name: str, step: str) -> None:
        whose = self._whose(name)
        if whose["db_alias"] not in self._begun:
            self._begun.add(whose["db_alias"])
            self._tell("run-time", EventState.START, db_alias=whose["db_alias"])
        self._steps[name] = step
        self._tell(step, EventState.START, **whose)

    def _finish(self, table: TableResult) -> None:
        whose, step = self._whose(table.name), self._steps.pop(table.name, "extract-table")
        if table.status != "ok":
            self._tell(step, EventState.ERROR, **whose, et=table.seconds, ex=table.exception)
            return
        if table.columns and all(column.change == "add" for column in table.columns):
            self._tell("create-redshift-table", EventState.COMPLETE, **whose)
        rows = table.inserted + table.updated
        self._tell("load-table", EventState.COMPLETE, **whose, et=table.seconds, rows=rows)

    def _end(self, result: Result, error: Exception | None) -> None:
        for alias, seconds in source_seconds(result).items():
            errors = [t.exception for t in result.tables if t.source == alias and t.exception]
            state = EventState.ERROR if errors else EventState.COMPLETE
            self._tell("run-time", state, db_alias=alias, et=seconds, ex=next(iter(errors), None))
        state = EventState.COMPLETE if result.ok and not error else EventState.ERROR
        self._tell("full-run-time", state, et=result.seconds, ex=error)
