"""A Redshift connection."""

import socket
import ssl
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from importlib.resources import files
from typing import Any

import redshift_connector

from tablehaul.config.urls import Address
from tablehaul.connectors.sql.session import Row, Session
from tablehaul.connectors.tunnel import LOOPBACK
from tablehaul.errors import (
    ConfigError,
    ConnectorError,
    TablehaulError,
    TransientError,
)

STAGING_OPTIONS = (
    "region",
    "endpoint",
    "profile",
    "access_key_id",
    "secret_access_key",
    "session_token",
    "role_arn",
    "external_id",
    "skip_signature",
)
_OPTIONS = ("sslmode", "sslrootcert", "connect_timeout", "staging", "iam_role", *STAGING_OPTIONS)
_TLS_MODES = ("verify-full", "verify-ca", "require", "disable")
_TLS_REQUEST = struct.pack("!ii", 8, 80877103)
_CANCEL_REQUEST = struct.pack("!ii", 16, 80877102)
_SETTINGS = (
    "timezone TO 'UTC'",
    "datestyle TO 'ISO, YMD'",
    "extra_float_digits TO 2",
    "enable_case_sensitive_identifier TO true",
    "query_group TO 'tablehaul'",
)
# Lost connections, rollbacks by the server, too many connections, shutdowns.
_TRANSIENT_STATES = ("08", "40", "53300", "57P")
_TRANSIENT_WORDS = (
    "Serializable isolation violation",
    "concurrent transaction",
    "could not open relation",
)


class _Connection(redshift_connector.Connection):  # type: ignore[misc]
    """Over a socket that is ready. The driver's own takes neither a CA file nor a tunnel."""

    def __init__(self, ready: socket.socket, **options: Any) -> None:
        self._ready = _Connected(ready)
        super().__init__(host=LOOPBACK, ssl=False, **options)

    @property
    def _usock(self) -> "_Connected":
        return self._ready

    @_usock.setter
    def _usock(self, unused: socket.socket) -> None:
        unused.close()


class _Connected:
    def __init__(self, ready: socket.socket) -> None:
        self._ready = ready

    def connect(self, place: object) -> None:
        """It is already."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ready, name)


class RedshiftSession(Session):
    # With a connection that has ended, the driver fails to unpack what it did not receive.
    driver_errors = (redshift_connector.Error, OSError, struct.error)

    def __init__(self, address: Address) -> None:
        super().__init__()
        self._address = address
        with _port(address) as (host, port):
            try:
                self._socket = _open(address, host, port)
                self.connection: Any = _Connection(
                    self._socket,
                    user=address.user or "",
                    password=address.password or "",
                    database=address.database,
                    application_name="tablehaul",
                    max_prepared_statements=0,
                    client_protocol_version=0,
                )
            except ssl.SSLError as error:
                reason = getattr(error, "verify_message", None) or error.reason
                raise ConnectorError(
                    f"cannot connect to {address}: TLS: {reason}. Check `sslrootcert` and "
                    f"`sslmode`."
                ) from None
            except self.driver_errors as error:
                raise _translate(error, f"cannot connect to {address}") from None
        self._socket.settimeout(None)
        self.connection.autocommit = True
        for setting in _SETTINGS:
            self.execute(f"SET {setting}")

    def _cursor(self, sql: str) -> Any:
        cursor = self.connection.cursor()
        cursor.execute(sql)
        self.connection._caches.clear()  # it would keep the text of every statement
        return cursor

    def _execute(self, sql: str) -> int:
        return int(self._cursor(sql).rowcount)

    def _query(self, sql: str) -> list[Row]:
        return list(map(tuple, self._cursor(sql).fetchall()))

    def result_types(self, sql: str) -> list[tuple[str, int, int]]:
        """Each column's name, type and modifier."""
        with self.translating():
            fields = self._cursor(sql).ps["row_desc"]
        return [(f["label"].decode(), f["type_oid"], f["type_modifier"]) for f in fields]

    def _interrupt(self) -> None:
        socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        with (
            suppress(TablehaulError),
            _port(self._address) as (host, port),
            _open(self._address, host, port, 1) as other,
        ):
            other.sendall(_CANCEL_REQUEST + self.connection._backend_key_data)

    def _close(self) -> None:
        with self._socket:
            self.connection.close()

    def translate(self, error: Exception) -> TablehaulError:
        return _translate(error, "Redshift")

    def identity(self) -> frozenset[str]:
        namespace = self.value("SELECT CAST(current_namespace AS varchar(64))")
        return frozenset({f"redshift:{namespace}:{self._address.database}"})


def check_url(address: Address) -> None:
    address.refuse_options_but(_OPTIONS)
    if len(address.hosts) != 1 or not address.database or not address.user:
        raise ConfigError("write it as redshift://user:password@host:5439/database")
    if address.options.get("sslmode", _TLS_MODES[0]) not in _TLS_MODES:
        raise ConfigError(f"{address}: sslmode is one of {', '.join(_TLS_MODES)}")


@contextmanager
def _port(address: Address) -> Iterator[tuple[str, int]]:
    host, port = address.hosts[0]
    with address.tunnel.port() if address.tunnel else nullcontext() as local:
        yield (LOOPBACK, local) if local else (host, port or 5439)


def _open(address: Address, host: str, port: int, seconds: float | None = None) -> socket.socket:
    mode = address.options.get("sslmode", _TLS_MODES[0])
    context = None if mode == "disable" else _tls(address, mode)
    with ExitStack() as on_failure:
        plain = on_failure.enter_context(
            socket.create_connection((host, port), seconds or address.number("connect_timeout", 10))
        )
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_KEEPIDLE"):
            # A long COPY sends nothing, and NAT gateways forget idle connections.
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
        if context:
            plain.sendall(_TLS_REQUEST)
            if (answer := plain.recv(1)) != b"S":
                if not answer:
                    raise ConnectionResetError("the connection was closed")
                raise ConnectorError(
                    f"{address} offers no TLS. To do without, add ?sslmode=disable."
                )
            plain = context.wrap_socket(plain, server_hostname=address.hosts[0][0])
        on_failure.pop_all()
    return plain


def _tls(address: Address, mode: str) -> ssl.SSLContext:
    if "sslrootcert" in address.options:
        path = address.file_option("sslrootcert")
        try:
            context = ssl.create_default_context(cafile=path)
        except OSError:
            raise ConfigError(
                f"`sslrootcert`: {path} is missing, or holds no certificate"
            ) from None
    else:
        context = ssl.create_default_context()
        context.load_verify_locations(
            str(files("redshift_connector") / "files/redshift-ca-bundle.crt")
        )
    context.check_hostname = mode == "verify-full"
    # As for libpq, a CA file is there to be used.
    if mode == "require" and "sslrootcert" not in address.options:
        context.verify_mode = ssl.CERT_NONE
    return context


def _translate(error: Exception, subject: str) -> TablehaulError:
    report = error.args[0] if error.args and isinstance(error.args[0], dict) else None
    if report is None:
        reason = getattr(error, "strerror", None) or "the connection was lost"
        return TransientError(f"{subject}: {reason}. Check the host and port.")
    # Details come as a table, ruled with dashes.
    parts = (
        " ".join(word for word in report.get(field, "").split() if word.strip("-"))
        for field in "MD"
    )
    text = f"{subject}: {'. '.join(part.rstrip('.') for part in parts if part)}."
    state = report.get("C", "")
    if state.startswith("28"):
        return ConnectorError(f"{text} Check the user and password in the URL.")
    is_passing = state.startswith(_TRANSIENT_STATES) or any(
        word in text for word in _TRANSIENT_WORDS
    )
    return TransientError(text) if is_passing else ConnectorError(text)
