"""Connections, and a pool that reuses them and can interrupt them."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from tablehaul.errors import CancelledError, TablehaulError, TransientError

if TYPE_CHECKING:
    from tablehaul.connectors.sql.rows import Rows

Row = tuple[Any, ...]

# How long a read waits for a lock in the source, so that it never stalls production.
SOURCE_LOCK_SECONDS = 5


class Session(ABC):
    """One connection, in autocommit mode outside `transaction`.

    Statements take no parameters: drivers treat `%` and `?` in names as placeholders.
    """

    driver_errors: ClassVar[tuple[type[Exception], ...]]

    def __init__(self) -> None:
        # Held while the connection must not be interrupted.
        self._shield = threading.Lock()
        self._interrupted = False

    @abstractmethod
    def _execute(self, sql: str) -> int: ...

    @abstractmethod
    def _query(self, sql: str) -> list[Row]: ...

    @abstractmethod
    def _interrupt(self) -> None: ...

    @abstractmethod
    def _close(self) -> None: ...

    @abstractmethod
    def translate(self, error: Exception) -> TablehaulError: ...

    @contextmanager
    def translating(self) -> Iterator[None]:
        if self._interrupted:
            raise CancelledError
        try:
            yield
        except self.driver_errors as error:
            raise CancelledError() if self._interrupted else self.translate(error) from error

    def execute(self, sql: str) -> int:
        """The number of rows that the statement matched."""
        with self.translating():
            return self._execute(sql)

    def run(self, sql: str) -> None:
        """The user's own statement, whose result could be anything."""
        self.execute(sql)

    def insert(self, rows: "Rows") -> None:
        for sql in rows.inserts():
            self.execute(sql)

    def query(self, sql: str) -> list[Row]:
        with self.translating():
            return self._query(sql)

    def value(self, sql: str) -> Any:
        rows = self.query(sql)
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self, begin: str) -> Iterator[None]:
        """On an error the pool closes the connection, which rolls back."""
        self.execute(begin)
        yield
        with self._shield:
            self.execute("COMMIT")

    def interrupt(self) -> None:
        if self._shield.acquire(blocking=False):
            try:
                self._interrupted = True
                with suppress(OSError, *self.driver_errors):
                    self._interrupt()
            finally:
                self._shield.release()

    def close(self) -> None:
        # Never released: nothing may touch the connection afterwards.
        self._shield.acquire()
        with suppress(OSError, *self.driver_errors):
            self._close()


S = TypeVar("S", bound=Session)


class Pool(Generic[S]):
    """Opens a connection only when none is idle, so its users' count bounds the total."""

    def __init__(self, connect: Callable[[], S]) -> None:
        self._connect = connect
        self._lock = threading.Lock()
        self._idle: list[S] = []
        self._busy: set[S] = set()
        self.interrupted = threading.Event()

    @contextmanager
    def session(self, *, for_cleanup: bool = False, is_kept: bool = True) -> Iterator[S]:
        """A clean-up session is never interrupted."""
        if self.interrupted.is_set() and not for_cleanup:
            raise CancelledError
        with self._lock:
            idle = self._idle.pop() if self._idle else None
        session = idle or self._connect()
        if not for_cleanup:
            with self._lock:
                self._busy.add(session)
        reusable = False
        try:
            yield session
            reusable = is_kept
        except TransientError:
            self.close()  # whatever broke this connection may have broken the idle ones
            raise
        finally:
            with self._lock:
                self._busy.discard(session)
                reusable = reusable and not self.interrupted.is_set()
                if reusable:
                    self._idle.append(session)
            if not reusable:
                session.close()

    def interrupt(self) -> None:
        with self._lock:
            self.interrupted.set()
            busy, self._busy = self._busy, set()
        for session in busy:
            session.interrupt()

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for session in idle:
            session.close()
