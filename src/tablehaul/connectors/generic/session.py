"""A connection through SQLAlchemy."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import sqlalchemy as sa

from tablehaul.config.urls import Address
from tablehaul.connectors.generic import types
from tablehaul.connectors.sql.rows import Columns, Rows
from tablehaul.connectors.sql.session import Row, Session
from tablehaul.connectors.tunnel import LOOPBACK
from tablehaul.errors import ConfigError, ConnectorError, TablehaulError, TransientError
from tablehaul.schema.names import TableName
from tablehaul.schema.values import BATCH_BYTES, BATCH_CELLS

T = TypeVar("T")

_TRANSIENT_WORDS = (
    "deadlock",
    "timeout",
    "timed out",
    "refused",
    "is locked",
    "serialize",
    "too many connections",
)
# A server's defaults could cut a result short, hide rows, round floats or shift times.
_SETTINGS = {
    "postgresql": "SELECT set_config('extra_float_digits', '2', false), "
    "set_config('row_security', 'off', false)",
    **dict.fromkeys(
        ("mysql", "mariadb"), f"SET sql_select_limit = {2**64 - 1}, time_zone = '+00:00'"
    ),
}
_is_reading_rows = ContextVar("is_reading_rows", default=False)


def _json(text: str | bytes) -> Any:
    """A table's documents stay text. SQLAlchemy needs its own parsed."""
    text = text if isinstance(text, str) else bytes(text).decode()
    return text if _is_reading_rows.get() else json.loads(text)


def _reading_rows(fetch: Callable[..., T], *arguments: Any, **options: Any) -> T:
    context = copy_context()
    context.run(_is_reading_rows.set, True)
    return context.run(fetch, *arguments, **options)


def _url(address: Address, local_port: int | None = None) -> sa.URL:
    host, port = (
        (LOOPBACK, local_port)
        if local_port
        else address.hosts[0]
        if address.hosts
        else (None, None)
    )
    name = address.scheme.removeprefix(f"{types.ENGINE}+")
    return sa.URL.create(
        name, address.user, address.password, host, port, address.database, dict(address.options)
    )


def new_engine(address: Address) -> sa.Engine:
    try:
        with address.tunnel.port() if address.tunnel else nullcontext() as local:
            # Errors would otherwise quote the rows that were being written.
            url = _url(address, local)
            more = {"json_deserializer": _json} if url.get_backend_name() == "postgresql" else {}
            return sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True, **more)
    except ImportError as error:
        raise ConfigError(f"{address} needs its driver: pip install {error.name}") from None
    except ValueError as error:
        raise ConfigError(f"{address}: an option in the URL is wrong: {error}") from None
    except sa.exc.ArgumentError as error:
        raise ConfigError(f"{address}: {error}. Is its SQLAlchemy dialect installed?") from None


class GenericSession(Session):
    """SQLAlchemy has no common autocommit, so each statement's transaction is ended here."""

    def __init__(self, engine: sa.Engine, address: Address, *, writes: bool) -> None:
        super().__init__()
        self.driver_errors = (sa.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error)  # type: ignore[misc]
        self._writes, self._is_in_transaction = writes, False
        path = engine.url.database
        if engine.name == "sqlite" and not (writes or os.path.exists(path or "")):
            raise ConnectorError(f"there is no file {path}")  # which connecting would make
        with address.tunnel.port() if address.tunnel else nullcontext():
            try:
                self.connection = engine.connect()
                if engine.name in _SETTINGS:
                    self._run(_SETTINGS[engine.name])
                    self.connection.commit()
            except TypeError as error:
                raise ConfigError(f"{address}: an option in the URL is wrong: {error}") from None
            except self.driver_errors as error:
                raise _translate(error, f"cannot connect to {address}") from None

    @contextmanager
    def statement(self) -> Iterator[sa.Connection]:
        with self.translating():
            try:
                yield self.connection
                if self._writes and not self._is_in_transaction:
                    self.connection.commit()
            finally:
                if not self._is_in_transaction and not self.connection.invalidated:
                    self.connection.rollback()

    def _run(self, sql: str, **options: Any) -> sa.CursorResult[Any]:
        return self.connection.exec_driver_sql(
            sql, execution_options={"no_parameters": True, **options}
        )

    def _execute(self, sql: str) -> int:
        with self.statement():
            if sql.startswith(("CREATE ", "ALTER ", "DROP ")):
                # SQLAlchemy would ask how many rows that changed, on which some drivers fail.
                if not self.connection.in_transaction():
                    self.connection.begin()
                with closing(self.connection.connection.cursor()) as cursor:
                    cursor.execute(sql)
                return 0
            return self._run(sql).rowcount

    def _query(self, sql: str) -> list[Row]:
        with self.statement():
            return [
                tuple(v.read() if hasattr(v, "read") else v for v in row) for row in self._run(sql)
            ]

    def type_codes(self, sql: str) -> list[tuple[str, object]]:
        """Each column's name, and whatever the driver calls its type."""
        with self.statement(), self._run(sql) as result:
            codes = [column[1] for column in result.cursor.description]
            return list(zip(result.keys(), codes, strict=True))

    def stream(self, sql: str) -> Iterator[list[Sequence[Any]]]:
        """Batches, as columns."""
        with (
            self.statement(),
            _reading_rows(self._run, sql, stream_results=True, max_row_buffer=64) as result,
        ):
            count = 8
            while rows := _reading_rows(result.fetchmany, count):
                columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
                size = sum(
                    sum(map(len, filter(None, c)))
                    for c in columns
                    if set(map(type, c)) - {type(None)} in ({str}, {bytes})
                )
                count = max(
                    1,
                    min(
                        count * 8,
                        BATCH_CELLS // len(columns),
                        len(rows) * BATCH_BYTES // max(size, 1),
                    ),
                )
                yield columns

    def insert(self, rows: Rows) -> None:
        self.insert_values(rows.table, rows.columns, rows.values)

    def insert_values(self, table: TableName, columns: Columns, values: Sequence[Row]) -> None:
        dialect, keys = self.connection.dialect, [f"c{at}" for at in range(len(columns))]
        declared = (
            sa.Column(name, types.declare(type, dialect), key=key)
            for key, (name, type) in zip(keys, columns.items(), strict=True)
        )
        insert = sa.Table(table.name, sa.MetaData(), *declared, schema=table.schema).insert()
        with self.statement() as connection:
            connection.execute(insert, [dict(zip(keys, row, strict=True)) for row in values])

    @contextmanager
    def transaction(self, begin: str) -> Iterator[None]:
        self._is_in_transaction = True
        yield
        with self._shield, self.translating():
            self.connection.commit()
        self._is_in_transaction = False

    def _interrupt(self) -> None:
        driver = self.connection.connection.dbapi_connection
        if stop := getattr(driver, "cancel", None) or getattr(driver, "interrupt", None):
            stop()

    def _close(self) -> None:
        self.connection.close()

    def translate(self, error: Exception) -> TablehaulError:
        return _translate(error, self.connection.dialect.name)


def _translate(error: Exception, subject: str) -> TablehaulError:
    message = " ".join(str(getattr(error, "orig", None) or error).split())[:500].rstrip(".")
    is_passing = getattr(error, "connection_invalidated", False) or any(
        word in message.lower() for word in _TRANSIENT_WORDS
    )
    return (TransientError if is_passing else ConnectorError)(f"{subject}: {message}.")
