"""One open DuckDB file, and connections to it."""

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from tablehaul.connectors.duckdb.creating import lacks_headers, turn_to_create, was_only_begun
from tablehaul.connectors.duckdb.memory import MemoryLimit
from tablehaul.connectors.protocols import Context
from tablehaul.connectors.sql.session import Row, Session
from tablehaul.connectors.waiting import wait_for
from tablehaul.errors import (
    DISK_FULL_CURE,
    ConnectorError,
    TablehaulError,
    TransientError,
    file_errors,
)

_SETTINGS = {
    # No downloads at run time, and no Python variable standing in for a missing table.
    "autoinstall_known_extensions": "false",
    "python_enable_replacements": "false",
    "arrow_lossless_conversion": "true",
    "arrow_large_buffer_size": "true",
}
_HELD_AHEAD_SECONDS = 1
_MOST_LOGGED = "2MB"  # less is logged in less time than one more checkpoint takes


class Database:
    """Opens the file at first use, waiting while another process has it."""

    memory: MemoryLimit

    def __init__(
        self, path: Path, settings: Mapping[str, str], context: Context, *, read_only: bool
    ) -> None:
        self.path = path
        self._settings: dict[str, Any] = {**_SETTINGS, **settings}
        self._context = context
        self._read_only = read_only
        self._lock = threading.Lock()
        self._is_claimed = threading.Event()
        self._root: duckdb.DuckDBPyConnection | None = None
        # DuckDB names a database after its file; it has the last word once that is open.
        self.name = path.stem

    def open_ahead(self) -> None:
        """While the sources' drivers are imported. A slow source must not keep others out."""

        def hold() -> None:
            with self._lock, suppress(TablehaulError):
                if self._root is None and not self._is_claimed.is_set():
                    self._try_open()
            self._is_claimed.wait(_HELD_AHEAD_SECONDS)
            with self._lock:
                if not self._is_claimed.is_set():
                    self._let_go()

        if not lacks_headers(self.path):
            threading.Thread(target=hold, daemon=True).start()

    def connect(self, interrupted: threading.Event) -> "DuckdbSession":
        with self._lock:
            self._is_claimed.set()
            if self._root is None:
                wait_for(self._try_open, self._context, interrupted)
            assert self._root is not None
            try:
                return DuckdbSession(self._root.cursor(), self)
            except duckdb.Error as error:
                raise _translate(error, self.path) from error

    def _try_open(self) -> str | None:
        try:
            with nullcontext(True) if self._read_only else turn_to_create(self.path) as is_free:
                if not is_free:
                    return f"{self.path} is being made by another process"
                root = self._open()
            [(self.name,)] = root.execute("SELECT current_database()").fetchall()
            self.memory = MemoryLimit(root, set(self._settings))
        except duckdb.Error as error:
            if "Could not set lock" not in str(error):
                raise _translate(error, self.path) from error
            holder = re.search(r"held in (.*?PID \d+\)?)", str(error))
            return f"{self.path} is locked by {holder[1] if holder else 'another process'}"
        self._root = root
        return None

    def _open(self) -> duckdb.DuckDBPyConnection:
        if self._read_only and (not self.path.exists() or was_only_begun(self.path)):
            root = duckdb.connect(config=self._settings)
            # So that a plan has the name that the file will have, unless that is reserved.
            name = '"' + self.name.replace('"', '""') + '"'
            with suppress(duckdb.Error):
                root.execute(f"ATTACH ':memory:' AS {name}; USE {name}")
            return root
        if not self._read_only and was_only_begun(self.path):
            with file_errors(self.path):
                self.path.resolve().unlink()
        return duckdb.connect(self.path, self._read_only, self._settings)

    def set_compaction(self, *, is_on: bool) -> None:
        self._tune(None if is_on else "0", "max_vacuum_tasks")

    @contextmanager
    def bypassing_log(self) -> Iterator[None]:
        """A sizeable commit goes straight into the file, where closing would copy it anyway."""
        names = "checkpoint_threshold", "wal_autocheckpoint"
        self._tune(_MOST_LOGGED, *names)
        try:
            yield
        finally:
            self._tune(None, *names)

    def _tune(self, value: str | None, name: str, *aliases: str) -> None:
        """Unless the URL has that setting. None is DuckDB's default."""
        with self._lock, suppress(duckdb.Error):
            if self._root is not None and not self._settings.keys() & {name, *aliases}:
                self._root.execute(f"SET {name} = '{value}'" if value else f"RESET {name}")

    def close(self) -> None:
        with self._lock:
            self._is_claimed.set()
            self._let_go()

    def _let_go(self) -> None:
        if self._root is not None:
            self._root.close()
            self._root = None


class DuckdbSession(Session):
    # While it streams, DuckDB's errors come through Arrow.
    driver_errors = (duckdb.Error, pa.ArrowException, OSError)

    def __init__(self, connection: duckdb.DuckDBPyConnection, database: Database) -> None:
        super().__init__()
        self.connection = connection
        self.database = database

    def _execute(self, sql: str) -> int:
        rows = self._query(sql)
        return int(rows[0][0]) if rows else 0

    def run(self, sql: str) -> None:
        self.query(sql)

    def _query(self, sql: str) -> list[Row]:
        return self.connection.execute(sql).fetchall()

    def has_relation(self, name: str) -> bool:
        """Several times quicker than the catalog's views. DESCRIBE would take x.csv for a file."""
        with self.translating():
            try:
                self.connection.execute("FROM pragma_table_info(?)", [name]).fetchall()
            except duckdb.CatalogException:
                return False
        return True

    def _interrupt(self) -> None:
        self.connection.interrupt()

    def _close(self) -> None:
        self.connection.close()

    def translate(self, error: Exception) -> TablehaulError:
        if "Out of Memory Error" in str(error) and self.database.memory.allow_more():
            return TransientError("DuckDB needs more memory than it was first given.")
        return _translate(error, self.database.path)


def _translate(error: Exception, path: Path) -> TablehaulError:
    message = str(error).partition("\n")[0]
    if re.search("No space left|File too large|quota exceeded", str(error)):
        return ConnectorError(f"the disk that holds {path} is full. {DISK_FULL_CURE}")
    if "different configuration" in message:
        return ConnectorError(f"{path} is already open in this process. Close it first.")
    if isinstance(error, duckdb.TransactionException) and "onflict" in message:
        return TransientError(f"DuckDB: {message}")
    return ConnectorError(f"DuckDB: {message}")
