"""Reading a pipeline's history, which takes its destination and none of its sources."""

from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from tablehaul.config.urls import Address
from tablehaul.config.wildcards import wildcard
from tablehaul.connectors.runs import RunRecord, oldest_first
from tablehaul.engine.run import Run
from tablehaul.errors import ConfigError, ConflictError, UnsupportedError, did_you_mean
from tablehaul.history import pending
from tablehaul.history.health import Status, TableStatus, assess
from tablehaul.history.identity import Entries
from tablehaul.schema.names import TableName


class HistoryReader:
    """Each table gets the records that tell its health, and its share of the `earlier_runs`."""

    def __init__(self, earlier_runs: int = 0) -> None:
        self._earlier_runs = earlier_runs
        self._stored: list[RunRecord] | None = None
        self._stamp: object = None

    def status(self, run: Run) -> Status:
        entries = Entries(run.pipeline)
        run.audience.start()
        with closing(run.audience), closing(run):
            places, address = run.places(), run.locate_destination()
            # These first: a run that ends meanwhile moves them to the destination.
            folders = [pending.folder_for(str(address), home) for home in entries.homes]
            records = [r for folder in folders for r in pending.waiting_records(folder)]
            is_running = any(record.status == pending.RUNNING for record in records)
            known = (
                pending.remembered(folders[0]) if is_running and not self._earlier_runs else None
            )
            records += self._read(run, address, entries) if known is None else known
        assessed = assess(entries, oldest_first(records), datetime.now(UTC))
        tables = [table for table in assessed if table.source in places]
        for pattern in run.options.tables:
            if not any(_is_called(table, pattern, entries) for table in tables):
                hint = did_you_mean(pattern, (table.table for table in assessed))
                raise ConfigError(f"the pipeline has no table {pattern!r} that has run.{hint}")
        patterns = run.options.tables or ["*"]
        return Status(tuple(t for t in tables if any(_is_called(t, p, entries) for p in patterns)))

    def _read(self, run: Run, address: Address, entries: Entries) -> list[RunRecord]:
        """A database in a file is opened again only if it has changed, since that locks it."""
        is_embedded = address.engine in ("duckdb", "sqlite")
        stamp = (entries.homes, _stamp(address.file)) if is_embedded else None
        if self._stored is not None and is_embedded and stamp == self._stamp:
            return self._stored
        run.open_destination(address)
        try:
            self._stored = [r for home in entries.homes for r in self._records_in(run, home)]
            self._stamp = stamp
        except ConflictError:
            # The run that has the file keeps its records on this machine too.
            if self._stored is None:
                raise
        return self._stored

    def _records_in(self, run: Run, home: TableName) -> list[RunRecord]:
        if (history := run.destination.run_history(home)) is None:
            raise UnsupportedError("this destination keeps no run history")
        newest = history.newest(self._earlier_runs) if self._earlier_runs else []
        return newest if len(newest) < self._earlier_runs else [*history.latest(), *newest]


def _stamp(file: Path) -> object:
    paths = (Path(f"{file}{suffix}") for suffix in ("", ".wal", "-wal"))
    return [(path, (s := path.stat()).st_mtime_ns, s.st_size) for path in paths if path.exists()]


def _is_called(table: TableStatus, pattern: str, entries: Entries) -> bool:
    names = (table.table, table.name, f"{entries.groups[table.source]}.{table.table}")
    return any(wildcard(pattern, name) for name in names)
