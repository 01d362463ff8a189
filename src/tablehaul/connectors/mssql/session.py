"""A SQL Server connection."""

import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

import mssql_python
import pyarrow as pa

from tablehaul.config.urls import Address
from tablehaul.connectors.mssql.driver import DriverEndedError, DriverProcess
from tablehaul.connectors.mssql.queries import hoisted
from tablehaul.connectors.sql.session import SOURCE_LOCK_SECONDS, Row, Session
from tablehaul.connectors.tunnel import LOOPBACK
from tablehaul.errors import ConfigError, ConnectorError, TablehaulError, TransientError
from tablehaul.schema.values import BATCH_BYTES, BATCH_ROWS

_SETTINGS = (
    f"SET NOCOUNT ON; SET TEXTSIZE 2147483647; SET DEADLOCK_PRIORITY LOW; SET LOCK_TIMEOUT "
    f"{SOURCE_LOCK_SECONDS * 1000}"
)
# The first is SQLAlchemy's name for an ODBC driver, and the second is tablehaul's.
_NOT_PASSED_ON = ("driver", "lock_tables")
_TRANSIENT = re.compile(
    r"(?i)communication link|connection (is broken|was|failure)|TCP Provider|timeout|time out|"
    r"deadlock|not currently available|snapshot isolation transaction failed|data movement|unable "
    r"to establish"
)
_FIRST_BATCH_ROWS = 8


class MssqlSession(Session):
    driver_errors = (mssql_python.Error, RuntimeError)

    def __init__(self, address: Address) -> None:
        super().__init__()
        self._driver = DriverProcess()
        try:
            self._connect(address)
            self.execute(_SETTINGS)
        except BaseException:
            self._driver.close()
            raise

    def _connect(self, address: Address) -> None:
        with address.tunnel.port() if address.tunnel else nullcontext() as local:
            try:
                self._driver.call("connect", _connection_string(address, local))
            except self.driver_errors as error:
                raise _translate(error, f"cannot connect to {address}") from None
            except ConfigError:
                raise
            except Exception as error:
                raise ConfigError(f"{address}: an option in the URL is wrong: {error}") from None

    def _execute(self, sql: str) -> int:
        return int(self._driver.call("execute", hoisted(sql)))

    def _query(self, sql: str) -> list[Row]:
        return list(self._driver.call("query", hoisted(sql)))

    def stream(self, sql: str) -> Iterator[Sequence[pa.Array]]:
        with self.translating():
            self._execute(sql)
            rows = _FIRST_BATCH_ROWS
            while (batch := self._driver.call("fetch", rows)).num_rows:
                rows = max(
                    1,
                    min(rows * 8, BATCH_ROWS, batch.num_rows * BATCH_BYTES // max(batch.nbytes, 1)),
                )
                yield batch.columns

    def _interrupt(self) -> None:
        self._driver.kill()

    def _close(self) -> None:
        self._driver.close()

    def translate(self, error: Exception) -> TablehaulError:
        return _translate(error, "SQL Server")


def _connection_string(address: Address, local_port: int | None) -> str:
    if len(address.hosts) != 1:
        raise ConfigError("name one host, as in mssql://user@host:1433/database")
    host, port = address.hosts[0]
    parts = {
        "Server": f"{LOOPBACK},{local_port}" if local_port else f"{host},{port}" if port else host,
        "HostnameInCertificate": host if local_port else None,
        "Database": address.database,
        "UID": address.user,
        "PWD": address.password,
        **{
            name: value
            for name, value in address.options.items()
            if name.lower() not in _NOT_PASSED_ON
        },
    }
    for name in parts:
        if not re.fullmatch(r"[\w ]+", name):
            raise ConfigError(f"{address}: unknown URL option {name!r}")
    return ";".join(
        f"{name}={{{value.replace('}', '}}')}}}" for name, value in parts.items() if value
    )


def _translate(error: Exception, subject: str) -> TablehaulError:
    said = getattr(error, "ddbc_error", None) or str(error)
    message = " ".join(re.sub(r"^(\[[^]]*\])+", "", said).split()).rstrip(".")
    if "Login failed" in message:
        return ConnectorError(f"{subject}: {message}. Check the user and password in the URL.")
    if "connection string attribute" in message:
        return ConfigError(f"{subject}: {message}.")
    if "certificate" in message:
        return ConnectorError(
            f"{subject}: {message}. Trust its CA, or add ?TrustServerCertificate=yes."
        )
    if subject.startswith("cannot connect") and "TCP Provider" in message:
        message += ". Check the host and port, and that the server is running"
    may_pass = isinstance(error, DriverEndedError) or _TRANSIENT.search(str(error))
    return (TransientError if may_pass else ConnectorError)(f"{subject}: {message}.")
