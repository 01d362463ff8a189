"""Moving COPY data between libpq and the codecs."""

import ctypes
import selectors
import sys
from collections.abc import Iterable, Iterator
from functools import cache

import psycopg
from psycopg import pq

from tablehaul.codecs.postgres_decoder import CopyDecoder, CopyGatherer
from tablehaul.connectors.postgres.session import PostgresSession

# libpq moves its unsent bytes down after every send, which is slow if there are many.
_SEND_BYTES = 256 << 10


@cache
def libpq_functions() -> tuple[int, int] | None:
    """The addresses of PQgetCopyData and PQfreemem in the very libpq that psycopg loaded."""
    try:
        library = ctypes.CDLL(sys.modules[pq.PGconn.__module__].__file__)
        get, free = (
            ctypes.cast(function, ctypes.c_void_p).value
            for function in (library.PQgetCopyData, library.PQfreemem)
        )
    except (OSError, AttributeError, KeyError):
        return None
    return (get, free) if get and free else None


def copy_out(
    session: PostgresSession, query: str, consumer: CopyDecoder | CopyGatherer
) -> Iterator[int | None]:
    """Yields None whenever `consumer` is full, and last the server's own count of the rows."""
    connection = session.connection.pgconn
    with session.translating():
        started = connection.exec_(f"COPY (\n{query}\n) TO STDOUT (FORMAT binary)".encode())
        _require(started, pq.ExecStatus.COPY_OUT)
        functions, pointer = libpq_functions(), connection.pgconn_ptr
        if functions and pointer:
            while consumer.pull((pointer, *functions)):
                yield None
        else:
            while (message := _next_message(connection)) is not None:
                if consumer.feed(message):
                    yield None
        if connection.status != pq.ConnStatus.OK:
            raise psycopg.OperationalError(connection.get_error_message())
        result = connection.get_result()
        _require(result, pq.ExecStatus.COMMAND_OK)
        while connection.get_result() is not None:
            pass
    assert result is not None
    yield result.command_tuples


def _next_message(connection: pq.abc.PGconn) -> memoryview | None:
    while True:
        size, message = connection.get_copy_data(1)
        if size:
            return message if size > 0 else None
        _wait(connection, selectors.EVENT_READ)


def _require(result: pq.abc.PGresult | None, status: pq.ExecStatus) -> None:
    if result is None:
        raise psycopg.OperationalError("the connection was lost")
    if result.status != status:
        raise psycopg.errors.error_from_result(result)


def _wait(connection: pq.abc.PGconn, events: int) -> None:
    with selectors.PollSelector() as selector:
        selector.register(connection.socket, events)
        [(_, ready)] = selector.select()
    if ready & selectors.EVENT_READ:
        connection.consume_input()


def copy_in(session: PostgresSession, table: str, blocks: Iterable[bytes]) -> int:
    """Returns the server's count of the rows."""
    connection = session.connection.pgconn
    with session.translating(), session.connection.cursor() as cursor:
        with cursor.copy(f"COPY {table} FROM STDIN (FORMAT binary)") as copy:
            for block in blocks:
                for start in range(0, len(block), _SEND_BYTES):
                    copy.write(memoryview(block)[start : start + _SEND_BYTES])
                    # Left to itself, libpq buffers all that a slow server has not taken.
                    while connection.flush():
                        _wait(connection, selectors.EVENT_READ | selectors.EVENT_WRITE)
        return cursor.rowcount
