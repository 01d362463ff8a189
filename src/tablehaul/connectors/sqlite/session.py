"""A connection to a SQLite file."""

import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from tablehaul.connectors.protocols import Context
from tablehaul.connectors.sql.session import Row, Session
from tablehaul.connectors.waiting import wait_for
from tablehaul.errors import (
    BAD_VALUE_CURE,
    DISK_FULL_CURE,
    ConnectorError,
    TablehaulError,
    TransientError,
)
from tablehaul.schema.names import digest

T = TypeVar("T")


class SqliteSession(Session):
    driver_errors = (sqlite3.Error,)

    def __init__(self, path: Path | None, context: Context, *, read_only: bool) -> None:
        """With no path, an empty database: what a file that is not there yet would show."""
        super().__init__()
        self._path = path
        self._context = context
        self._stop_waiting = threading.Event()
        uri = f"{path.as_uri()}?mode={'ro' if read_only else 'rwc'}" if path else ":memory:"
        with self.translating():
            # SQLite's own wait for a lock cannot be interrupted, so it is kept short.
            self.connection = sqlite3.connect(
                uri, uri=True, timeout=0.5, isolation_level=None, check_same_thread=False
            )
            self.connection.create_function(
                "text_hash", 1, lambda text: int(digest(text, size=15), 16), deterministic=True
            )
        # Otherwise a rename fails while any view refers to a missing table.
        self.execute("PRAGMA legacy_alter_table = ON")

    def columns_read_by(self, sql: str) -> set[tuple[str, str]]:
        """Each after its table, also through views."""
        found = set()

        def note(action: int, table: str | None, column: str | None, *_: str | None) -> int:
            if action == sqlite3.SQLITE_READ and table and column:
                found.add((table, column))
            return sqlite3.SQLITE_OK

        self.connection.set_authorizer(note)
        try:
            self.query(f"EXPLAIN {sql}")
        finally:
            self.connection.set_authorizer(None)
        return found

    def _when_free(self, action: Callable[[], T]) -> T:
        results = []

        def attempt() -> str | None:
            try:
                results.append(action())
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
                return f"{self._path} is locked by another process"
            return None

        wait_for(attempt, self._context, self._stop_waiting)
        return results[0]

    def _execute(self, sql: str) -> int:
        return self._when_free(lambda: self.connection.execute(sql).rowcount)

    def _query(self, sql: str) -> list[Row]:
        return self._when_free(lambda: self.connection.execute(sql).fetchall())

    def _interrupt(self) -> None:
        self._stop_waiting.set()
        self.connection.interrupt()

    def _close(self) -> None:
        self.connection.close()

    def translate(self, error: Exception) -> TablehaulError:
        code = getattr(error, "sqlite_errorcode", None)
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE):
            return ConnectorError(f"cannot write {self._path}; is the disk full? {DISK_FULL_CURE}")
        if code == sqlite3.SQLITE_READONLY_ROLLBACK:
            return TransientError(
                f"a writer died within a transaction in {self._path}, which the next one will undo."
            )
        if code == sqlite3.SQLITE_NOTADB:
            return ConnectorError(
                f"{self._path} is not a SQLite database. If it is DuckDB's, write duckdb:///path."
            )
        cure = f". {BAD_VALUE_CURE}" if "Could not decode" in str(error) else ""
        return ConnectorError(f"SQLite, {self._path}: {error}{cure}")
