"""A Snowflake connection."""

import logging
import threading
from collections.abc import Iterator, Sequence
from typing import IO, Any

import pyarrow as pa
import snowflake.connector
from snowflake.connector import errors
from snowflake.connector.backoff_policies import exponential_backoff
from snowflake.connector.constants import FIELD_ID_TO_NAME

from tablehaul.config.urls import Address
from tablehaul.connectors.snowflake import types
from tablehaul.connectors.sql.session import Row, Session
from tablehaul.errors import (
    ConfigError,
    ConnectorError,
    TablehaulError,
    TransientError,
)
from tablehaul.schema.tables import Column
from tablehaul.schema.values import BATCH_BYTES

_TIME = "YYYY-MM-DD HH24:MI:SS.FF9"
# Nothing may depend on how the account, the user or the role is set up.
_SETTINGS = {
    "AUTOCOMMIT": True,
    "ABORT_DETACHED_QUERY": True,
    "TRANSACTION_ABORT_ON_ERROR": True,
    "QUOTED_IDENTIFIERS_IGNORE_CASE": False,
    "ROWS_PER_RESULTSET": 0,
    "CLIENT_TELEMETRY_ENABLED": False,
    "PYTHON_CONNECTOR_QUERY_RESULT_FORMAT": "ARROW",
    "QUERY_TAG": "tablehaul",
    "TIMEZONE": "UTC",
    "DATE_INPUT_FORMAT": "AUTO",
    "TIMESTAMP_INPUT_FORMAT": "AUTO",
    "DATE_OUTPUT_FORMAT": "YYYY-MM-DD",
    "TIME_OUTPUT_FORMAT": "HH24:MI:SS.FF9",
    "TIMESTAMP_NTZ_OUTPUT_FORMAT": _TIME,
    "TIMESTAMP_LTZ_OUTPUT_FORMAT": f"{_TIME}TZH:TZM",
    "TIMESTAMP_TZ_OUTPUT_FORMAT": f"{_TIME}TZH:TZM",
}
_PASSED_ON = (
    "account",
    "warehouse",
    "role",
    "authenticator",
    "token",
    "protocol",
    "proxy_host",
    "proxy_port",
    "proxy_user",
    "proxy_password",
)
_OPTIONS = (
    *_PASSED_ON,
    "private_key",
    "private_key_file",
    "private_key_password",
    "login_timeout",
    "remember_login",
)
# A wait for a lock, an internal error, a session that has ended, a warehouse that is restarting.
_TRANSIENT_CODES = frozenset({603, 625, 627, 390111, 390112, 390114, 250002, 250003})
_WRITES = ("INSERT", "UPDATE", "DELETE", "MERGE")
_CURES = {
    606: "Name one in the URL: ?warehouse=NAME.",
    625: "Another session holds a lock on the table.",
    2003: "Check the name, and the role's rights.",
    3001: "Grant that right, or name another `role` in the URL.",
}
# So that a browser opens once, and later connections can use what it brought back.
_logging_in = threading.Lock()

# The driver warns of each failed request, and logs statements.
logging.getLogger("snowflake.connector").addHandler(logging.NullHandler())


def database_and_schema(address: Address) -> tuple[str, str | None]:
    database, _, schema = (address.database or "").partition("/")
    if not database or len(address.hosts) != 1:
        raise ConfigError("write it as snowflake://user@account/database/schema?warehouse=name")
    return database, schema or None


class SnowflakeSession(Session):
    driver_errors = (errors.Error, OSError)

    def __init__(self, address: Address, lock_timeout: float) -> None:
        super().__init__()
        self._is_writing = False
        arguments = _arguments(address)
        settings = _SETTINGS | {"LOCK_TIMEOUT": max(1, round(lock_timeout))}
        try:
            with _logging_in:
                self.connection: Any = snowflake.connector.connect(
                    **arguments, session_parameters=settings, backoff_policy=self._pauses
                )
        except (errors.Error, OSError) as error:
            raise _translate(error, f"cannot connect to {address}") from None
        self._is_in_transaction = False

    def _cursor(self, sql: str, **options: Any) -> Any:
        if sql in ("BEGIN", "COMMIT"):
            self._is_in_transaction = sql == "BEGIN"
        return self.connection.cursor().execute(sql, **options)

    def _execute(self, sql: str) -> int:
        self._is_writing = sql.lstrip().upper().startswith(_WRITES)
        try:
            return int(self._cursor(sql).rowcount or 0)
        finally:
            self._is_writing = False

    def _pauses(self) -> Iterator[int]:
        """The driver sends a request again if its reply is lost. A write must not run twice."""
        for pause in exponential_backoff()():
            yield pause
            if self._is_writing:
                raise ConnectionError("the reply to a write was lost")

    def _query(self, sql: str) -> list[Row]:
        return list(self._cursor(sql).fetchall())

    def put(self, sql: str, file: IO[bytes]) -> None:
        with self.translating():
            self._cursor(sql, file_stream=file)

    def describe(self, sql: str) -> list[Column]:
        with self.translating():
            found = self.connection.cursor().describe(sql)
        return [
            Column(
                c.name,
                types.of_result(
                    FIELD_ID_TO_NAME[c.type_code], c.precision, c.scale, c.internal_size
                ),
            )
            for c in found
        ]

    def stream(self, sql: str) -> Iterator[Sequence[pa.Array]]:
        with self.translating():
            cursor, rows = self._cursor(sql), 0
            # Only columns with no finer digits are selected as timestamps.
            for table in cursor.fetch_arrow_batches(force_microsecond_precision=True):
                rows += table.num_rows
                step = max(1, table.num_rows * BATCH_BYTES // max(table.nbytes, 1))
                for batch in table.to_batches(step):
                    yield batch.columns
        if rows != cursor.rowcount:
            raise TransientError(f"Snowflake sent {cursor.rowcount:,} rows but {rows:,} arrived")

    def _interrupt(self) -> None:
        sql = f"SELECT SYSTEM$CANCEL_ALL_QUERIES({int(self.connection.session_id or 0)})"
        self.connection.cursor().execute(sql, timeout=2)

    def _close(self) -> None:
        try:
            if self._is_in_transaction:
                self.connection.cursor().execute("ROLLBACK", timeout=10)
        finally:
            self.connection.close(retry=False)

    def translate(self, error: Exception) -> TablehaulError:
        return _translate(error, "Snowflake")

    def identity(self, address: Address) -> frozenset[str]:
        return frozenset(
            {f"snowflake:{str(address.hosts[0]).lower()}:{self.value('SELECT current_database()')}"}
        )


def _translate(error: Exception, subject: str) -> TablehaulError:
    code = getattr(error, "errno", None) or 0
    message = " ".join(str(getattr(error, "raw_msg", None) or error).split()).rstrip(".")
    text = f"{subject}: {message}. {_CURES.get(code, '')}".rstrip()
    passing = (
        OSError,
        errors.OperationalError,
        errors.ServiceUnavailableError,
        errors.GatewayTimeoutError,
        errors.BadGatewayError,
    )
    return (
        TransientError(text)
        if code in _TRANSIENT_CODES or isinstance(error, passing)
        else ConnectorError(text)
    )


def _arguments(address: Address) -> dict[str, Any]:
    options = address.options
    address.refuse_options_but(_OPTIONS)
    database, schema = database_and_schema(address)
    host, port = address.hosts[0]
    arguments: dict[str, Any] = {
        "account": host.removesuffix(".snowflakecomputing.com"),
        "user": address.user,
        "password": address.password,
        "database": database,
        "schema": schema or "public",
        "application": "tablehaul",
        "login_timeout": address.number("login_timeout", 30),
        "client_session_keep_alive": True,
        "arrow_number_to_decimal": True,
        # It would ask cloud metadata services where it runs.
        "platform_detection_timeout_seconds": 0.0,
    }
    if "account" in options:
        arguments |= {"host": host, "port": port or 443}
    if "token" in options:
        arguments["authenticator"] = "PROGRAMMATIC_ACCESS_TOKEN"
    if options.get("remember_login") == "true":
        arguments |= {"client_store_temporary_credential": True, "client_request_mfa_token": True}
    if options.keys() & {"private_key", "private_key_file"}:
        arguments["private_key"] = _private_key(address)
    return arguments | {name: options[name] for name in _PASSED_ON if name in options}


def _private_key(address: Address) -> Any:
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    options = address.options
    try:
        text = (
            options.get("private_key", "").encode()
            or address.file_option("private_key_file").read_bytes()
        )
        return load_pem_private_key(text, options.get("private_key_password", "").encode() or None)
    except OSError as error:
        raise ConfigError(f"{error.filename}: {error.strerror}") from None
    except (ValueError, TypeError):
        raise ConfigError(
            f"{address}: the private key cannot be read. It should be PEM, with "
            f"`private_key_password` only if it is encrypted."
        ) from None
