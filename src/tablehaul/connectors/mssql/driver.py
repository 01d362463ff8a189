"""Microsoft's driver, with a process for each connection.

Its encrypted connections are not safe from each other: two that are read at once in one process
can garble rows, hang or crash.
"""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any, Literal, cast

import mssql_python

Action = Literal["connect", "execute", "query", "fetch"]


class DriverEndedError(RuntimeError):
    pass


class DriverProcess:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the run to handle
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)

    def call(self, action: Action, argument: str | int) -> Any:
        try:
            _send(self._requests, (action, argument))
            reply = pickle.load(self._replies)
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
        self._replies.close()
        with suppress(OSError):
            self._requests.close()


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


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def _listen(requests: "SimpleQueue[tuple[Action, object]]") -> None:
    """Apart from the statements, so that a run that is killed leaves none of them running."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a login prints is not a reply
    requests: SimpleQueue[tuple[Action, object]] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    connection = _Connection()
    with suppress(BrokenPipeError):
        while True:
            action, argument = requests.get()
            try:
                reply = getattr(connection, action)(argument)
            except Exception as error:
                reply = error
            _send(replies, reply)


if __name__ == "__main__":
    try:
        _serve()
    finally:
        os._exit(1)
