"""Microsoft's driver, with a process for each connection.

Its encrypted connections are not safe from each other: two that are read at once in one process
can garble rows, hang or crash.
"""

import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from io import BufferedRWPair
from typing import Any, Literal

import mssql_python

Action = Literal["connect", "execute", "query", "fetch"]

_PROGRAM = f"""
import sys
channel, parent, *sys.path = sys.argv[1:]
from {__name__} import serve
serve(int(channel), int(parent))
"""
_WATCH_SECONDS = 0.2


class DriverEndedError(RuntimeError):
    pass


class DriverProcess:
    def __init__(self) -> None:
        folders = [entry for entry in sys.path if entry and isinstance(entry, str)]
        ours, its = socket.socketpair()
        with ours, its:
            ours.settimeout(None)
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(its.fileno()), str(os.getpid()), *folders],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[its.fileno()],
                start_new_session=True,  # Ctrl-C is for the run to handle
            )
            self._channel = ours.makefile("rwb")

    def call(self, action: Action, argument: str | int) -> Any:
        try:
            _send(self._channel, (action, argument))
            reply = pickle.load(self._channel)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.kill()
            raise DriverEndedError(
                f"the driver's process ended, with status {self._process.wait()}"
            ) from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def kill(self) -> None:
        """The server ends the statement and the transaction of a connection that is gone."""
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        with suppress(OSError):
            self._channel.close()


class _Connection:
    def connect(self, connection_string: str) -> None:
        self._connection = mssql_python.connect(connection_string, autocommit=True)
        self._cursor: Any = self._connection.cursor()

    def execute(self, sql: str) -> int:
        return int(self._cursor.execute(sql).rowcount)

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return list(map(tuple, self._cursor.execute(sql).fetchall()))

    def fetch(self, rows: int) -> Any:
        return self._cursor.arrow_batch(rows)


def _send(channel: BufferedRWPair, message: object) -> None:
    channel.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    channel.flush()


def _end_with(parent: int) -> None:
    """So that a run that is killed leaves no statement running, and no lock held."""
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os._exit(0)


def serve(descriptor: int, parent: int) -> None:
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    ours = socket.socket(fileno=descriptor)
    ours.settimeout(None)
    channel, connection = ours.makefile("rwb"), _Connection()
    with suppress(EOFError, OSError):
        while True:
            action, argument = pickle.load(channel)
            try:
                reply = getattr(connection, action)(argument)
            except Exception as error:
                reply = error
            _send(channel, reply)
    os._exit(0)
