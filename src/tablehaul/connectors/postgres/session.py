"""A PostgreSQL connection. It keeps no session state, so it works through PgBouncer."""

import os
import socket
from collections.abc import Mapping

import psycopg

from tablehaul.config.urls import Address
from tablehaul.connectors.sql.session import Row, Session
from tablehaul.connectors.tunnel import LOOPBACK
from tablehaul.errors import (
    BAD_VALUE_CURE,
    DISK_FULL_CURE,
    ConfigError,
    ConnectorError,
    TablehaulError,
    TransientError,
)

ROW_SECURITY = "row_security"  # the one option of a URL that is not libpq's
_CONNECT_DEFAULTS = {
    "application_name": "tablehaul",
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "6",
}
_ENVIRONMENT_DEFAULTS = {"application_name": "PGAPPNAME", "connect_timeout": "PGCONNECT_TIMEOUT"}

# Text forms must not depend on how the server or role is set up, nor a copy on its time limits.
_TRANSACTION_SETTINGS = {
    "TimeZone": "UTC",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "jit": "off",
    "standard_conforming_strings": "on",
}

# Lost connections, rollbacks by the server, too many connections, lock timeouts, shutdowns.
_TRANSIENT_STATES = ("08", "40", "53300", "55P03", "57P01", "57P02", "57P03", "57P05")
# libpq gives a failed connection no SQLSTATE.
_TRANSIENT_WORDS = (
    "refused", "timeout", "timed out", "closed the connection", "starting up", "shutting down",
    "recovery", "too many", "connection slots", "reset by peer", "Temporary failure", "EOF",
    "not yet accepting", "unreachable", "No route", "no more connections",
)  # fmt: skip
_BAD_VALUE_STATES = ("22021", "22P02", "22P05")
_CURES = {
    "53100": DISK_FULL_CURE,
    "42501": "Grant that right, or use another user.",
    "23503": "Load this table with `mode: merge`, or drop that foreign key.",
    "55P03": "Another session holds a lock on the table.",
}


def _cure(state: str, function: str | None) -> str:
    if function == "check_enable_rls":
        return (
            "Use a user with BYPASSRLS. If this is the source, and only the rows that this user "
            f"may see are wanted, add ?{ROW_SECURITY}=on to its URL."
        )
    return _CURES.get(state, BAD_VALUE_CURE if state in _BAD_VALUE_STATES else "")


def begin(mode: str, settings: Mapping[str, str]) -> str:
    assignments = {**_TRANSACTION_SETTINGS, **settings}.items()
    return f"BEGIN {mode}" + "".join(f"; SET LOCAL {k} = '{v}'" for k, v in assignments)


class PostgresSession(Session):
    driver_errors = (psycopg.Error,)

    def __init__(self, address: Address) -> None:
        super().__init__()
        self.connection = _connect(address)
        # A copy of the descriptor, which stays valid when libpq closes its own.
        self._socket = socket.socket(fileno=os.dup(self.connection.fileno()))

    def _execute(self, sql: str) -> int:
        return self.connection.execute(sql).rowcount

    def _query(self, sql: str) -> list[Row]:
        return self.connection.execute(sql).fetchall()

    def _interrupt(self) -> None:
        try:
            self.connection.cancel_safe(timeout=1)
        finally:
            self._socket.shutdown(socket.SHUT_RDWR)

    def _close(self) -> None:
        self.connection.close()
        self._socket.close()

    def translate(self, error: Exception) -> TablehaulError:
        assert isinstance(error, psycopg.Error)
        state, report = error.sqlstate, error.diag
        parts = [report.message_primary or " ".join(str(error).split()), report.message_detail]
        if report.context and report.context.startswith("COPY"):
            parts.append("At " + report.context.partition(", ")[2].partition(":")[0])
        message = ". ".join(part.rstrip(".") for part in parts if part)
        message = f"PostgreSQL: {message}. {_cure(state or '', report.source_function)}".rstrip()
        lost = state is None and (
            self.connection.broken or isinstance(error, psycopg.OperationalError)
        )
        if lost or (state or "").startswith(_TRANSIENT_STATES):
            return TransientError(message)
        return ConnectorError(message)

    def identity(self, *, as_primary_too: bool) -> frozenset[str]:
        """A standby also answers to its cluster's name, so its primary is seen to be the same."""
        [(database, started, standby, may_ask)] = self.query(
            "SELECT current_database(), extract(epoch FROM pg_postmaster_start_time())::text, "
            "pg_is_in_recovery(), has_function_privilege('pg_control_system()', 'execute')"
        )
        servers = [started]
        if may_ask and (standby or as_primary_too):
            servers.append(self.value("SELECT system_identifier FROM pg_control_system()"))
        return frozenset(f"postgresql:{server}:{database}" for server in servers)


def _connect(address: Address) -> psycopg.Connection[Row]:
    if address.tunnel is None:
        return _connect_with(address, {})
    with address.tunnel.port() as port:
        # `host` stays, since a certificate is checked against it.
        return _connect_with(address, {"hostaddr": LOOPBACK, "port": str(port)})


def _connect_with(address: Address, overrides: Mapping[str, str]) -> psycopg.Connection[Row]:
    defaults = {
        name: value
        for name, value in _CONNECT_DEFAULTS.items()
        if _ENVIRONMENT_DEFAULTS.get(name, "") not in os.environ
    }
    given = {
        "user": address.user,
        "password": address.password,
        "dbname": address.database,
        "host": ",".join(host for host, _ in address.hosts),
        "port": ",".join(str(port or "") for _, port in address.hosts),
    }
    options = {**defaults, **{k: v for k, v in given.items() if v}, **address.options, **overrides}
    options.pop(ROW_SECURITY, None)
    try:
        conninfo = psycopg.conninfo.make_conninfo("", **{**options, "client_encoding": "UTF8"})
        return psycopg.connect(conninfo, autocommit=True, prepare_threshold=None)
    except psycopg.ProgrammingError as error:
        raise ConfigError(f"{address}: {str(error).strip()}") from None
    except psycopg.Error as error:
        reason = str(error).splitlines()[0].rpartition("failed: ")[2].removeprefix("FATAL:  ")
        if "password authentication failed" in str(error):
            reason = f"password authentication failed for user {address.user!r}"
        message = f"cannot connect to {address}: {reason}."
        if "password" in reason or "SASL" in reason:
            raise ConnectorError(f"{message} Check the user and password in the URL.") from None
        if any(word in reason for word in _TRANSIENT_WORDS):
            raise TransientError(f"{message} Check the host and port.") from None
        raise ConnectorError(f"{message} Check the URL.") from None
