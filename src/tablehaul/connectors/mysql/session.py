"""A MySQL or MariaDB connection."""

import socket
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pymysql
from pymysql.constants import CLIENT, COMMAND
from pymysql.protocol import OKPacketWrapper

from tablehaul.codecs.mysql_decoder import RowDecoder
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
from tablehaul.schema.values import BATCH_BYTES, BATCH_ROWS

if TYPE_CHECKING:
    from ssl import SSLContext

_RECEIVE_BYTES = 256 << 10
_SEND_BYTES = 256 << 10
_SETTINGS = {
    "time_zone": "'+00:00'",
    # A server-wide limit would cut every result short without a word.
    "sql_select_limit": str(2**64 - 1),
    "sql_quote_show_create": "1",
    "net_write_timeout": "86400",
    "wait_timeout": "604800",
}

# Too many connections, shutdown, network errors, lock waits, a table changed under its snapshot.
_TRANSIENT_CODES = frozenset(
    {0, 1040, 1053, 1158, 1159, 1160, 1161, 1203, 1205, 1213, 1226, 1412, 1927, 2003, 2006, 2013,
     4031}
)  # fmt: skip
_DENIED_CODES = (1142, 1143)  # a table; a column
_CURES = {
    1265: BAD_VALUE_CURE,
    1366: BAD_VALUE_CURE,
    4025: BAD_VALUE_CURE,
    1021: DISK_FULL_CURE,
    1114: DISK_FULL_CURE,
    1044: "Grant that right, or use another user.",
    1142: "Grant that right, or use another user.",
    1045: "Check the user and password in the URL.",
    1049: "Check the database in the URL.",
    1205: "Another session holds a lock on the table.",
    2003: "Check the host and port.",
}
_TLS_FILES = ("ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_key_password", "ssl_cipher")
_TLS_FLAGS = ("ssl", "ssl_disabled", "ssl_verify_cert", "ssl_verify_identity", "ssl_check_hostname")
_TLS_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_SECONDS = ("connect_timeout", "read_timeout", "write_timeout")
_OPTIONS = (*_TLS_FILES, *_TLS_FLAGS, *_SECONDS, "ssl_mode", "unix_socket", "charset")


class _Connection(pymysql.Connection):
    def _create_ssl_ctx(self, options: Any) -> "SSLContext":
        if options:
            return super()._create_ssl_ctx(options)  # type: ignore[misc,no-any-return]
        return _unverified_context()


@cache
def _unverified_context() -> "SSLContext":
    """PyMySQL's own loads every CA certificate for each connection, and then checks none."""
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


class MysqlSession(Session):
    driver_errors = (pymysql.MySQLError, OSError)

    def __init__(self, address: Address, settings: Mapping[str, str]) -> None:
        super().__init__()
        self._address = address
        self.connection: Any = _connect(address)
        self.is_mariadb = "MariaDB" in self.connection.get_server_info()
        self._socket: socket.socket = self.connection._sock
        if self._socket.family != socket.AF_UNIX and hasattr(socket, "TCP_KEEPIDLE"):
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
        time_limit = "max_statement_time" if self.is_mariadb else "max_execution_time"
        assignments = {**_SETTINGS, time_limit: "0", **settings}.items()
        self.execute("SET SESSION " + ", ".join(f"{name} = {value}" for name, value in assignments))

    def _execute(self, sql: str | bytes) -> int:
        return int(self.connection.query(sql))

    def _query(self, sql: str) -> list[Row]:
        with self.connection.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall())

    def may_run(self, sql: str) -> bool:
        with self.translating():
            try:
                self._query(sql)
            except pymysql.OperationalError as error:
                if error.args[0] not in _DENIED_CODES:
                    raise
                return False
        return True

    def write(self, sql: bytes) -> int:
        """Run an INSERT, and refuse even the changes that strict mode only remarks on."""
        with self.translating():
            rows = self._execute(sql)
            self._refuse_warnings(self.connection._result.warning_count)
        return rows

    def load(self, table: str, lines: Iterable[bytes]) -> int:
        """LOAD DATA LOCAL, which turns every error into a warning, and so is refused for any."""
        connection = self.connection
        with self.translating():
            connection._execute_command(
                COMMAND.COM_QUERY,
                f"LOAD DATA LOCAL INFILE 'tablehaul' INTO TABLE {table} CHARACTER SET utf8mb4",
            )
            if not connection._read_packet().is_load_local_packet():
                raise pymysql.NotSupportedError(1148, "LOAD DATA was not passed on")
            for block in lines:
                for start in range(0, len(block), _SEND_BYTES):
                    connection.write_packet(block[start : start + _SEND_BYTES])
            connection.write_packet(b"")
            reply: Any = OKPacketWrapper(connection._read_packet())
            self._refuse_warnings(reply.warning_count)
        return int(reply.affected_rows)

    def _refuse_warnings(self, count: int) -> None:
        if count:
            for _, code, message in sorted(
                self._query("SHOW WARNINGS"), key=lambda w: w[1] not in _CURES
            ):
                raise pymysql.DataError(code, message)
            raise pymysql.DataError(1265, "a value was changed")

    def stream(self, sql: str, types: list[pa.DataType]) -> Iterator[RowDecoder]:
        """Run a query, and yield the decoder whenever it holds a batch."""
        connection = self.connection
        with self.translating():
            connection._execute_command(COMMAND.COM_QUERY, sql)
            # The count of columns, their definitions, and a packet that ends them.
            for _ in range(connection._read_packet().read_length_encoded_integer() + 1):
                connection._read_packet()
            decoder = RowDecoder(types, connection._next_seq_id)
            while not decoder.finished:
                received = connection._rfile.read1(_RECEIVE_BYTES)
                if not received:
                    raise pymysql.OperationalError(2013, "the connection was lost")
                decoder.feed(received)
                if decoder.error:
                    pymysql.err.raise_mysql_exception(decoder.error)
                full = decoder.rows >= BATCH_ROWS or decoder.size >= BATCH_BYTES
                if full or (decoder.finished and decoder.rows):
                    yield decoder

    def _interrupt(self) -> None:
        socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        # The server would finish a statement that sends nothing, holding its locks meanwhile.
        try:
            with _connect(self._address, connect_timeout=1, read_timeout=1) as other:
                other.query(f"KILL {int(self.connection.thread_id())}")
        except TablehaulError:
            pass

    def _close(self) -> None:
        self.connection.close()

    def translate(self, error: Exception) -> TablehaulError:
        if isinstance(error, OSError):
            return TransientError(f"MySQL: the connection was lost ({error}).")
        return _translate(error, "MySQL")

    def identity(self) -> frozenset[str]:
        rows = self.query(
            "SHOW VARIABLES WHERE Variable_name IN "
            "('server_uuid', 'server_uid', 'hostname', 'port', 'datadir')"
        )
        return frozenset({f"mysql:{sorted(rows)}"})


def _translate(error: Exception, subject: str) -> TablehaulError:
    code, message = (error.args if len(error.args) == 2 else (0, error))[:2]
    if "[SSL" in str(message):
        return ConnectorError(f"{subject}: {message}. Check the URL's ssl_ options.")
    cure = DISK_FULL_CURE if "No space left" in str(message) else _CURES.get(code, "")
    text = f"{subject}: {str(message).rstrip('.') or 'the connection was lost'}. {cure}".rstrip()
    return TransientError(text) if code in _TRANSIENT_CODES else ConnectorError(text)


def _connect(address: Address, **overrides: int) -> Any:
    if address.tunnel is None:
        return _connect_by(None, address, overrides)
    with address.tunnel.port() as port:
        return _connect_by(socket.create_connection((LOOPBACK, port)), address, overrides)


def _connect_by(way: socket.socket | None, address: Address, overrides: Mapping[str, int]) -> Any:
    options = {name.replace("-", "_"): value for name, value in address.options.items()}
    replace(address, options=options).refuse_options_but(_OPTIONS)
    host, port = address.hosts[0] if address.hosts else (None, None)
    try:
        seconds = {name: float(options[name]) for name in _SECONDS if name in options}
        arguments: dict[str, Any] = {**_tls_arguments(options), **seconds, **overrides}
        connection = _Connection(
            host=host,
            port=port or 3306,
            user=address.user,
            password=(address.password or "").encode(),
            database=address.database,
            unix_socket=options.get("unix_socket"),
            # Whatever the URL's `charset` says: any other would lose characters.
            charset="utf8mb4",
            autocommit=True,
            # With no `local_infile`, PyMySQL still opens no file that a server asks for.
            client_flag=CLIENT.FOUND_ROWS | CLIENT.LOCAL_FILES,
            program_name="tablehaul",
            defer_connect=True,
            **arguments,
        )
        connection.connect(way)
        return connection
    except pymysql.MySQLError as error:
        raise _translate(error, f"cannot connect to {address}") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"{address}: an option in the URL is wrong: {error}") from None


def _tls_arguments(options: Mapping[str, str]) -> dict[str, Any]:
    """A CA file means that the certificate and its name are checked, unless the URL opts out."""
    flags = {
        name: options[name].lower() in ("1", "true", "yes", "on")
        for name in _TLS_FLAGS
        if name in options
    }
    mode = options.get("ssl_mode", "PREFERRED").upper()
    if mode not in _TLS_MODES:
        raise ValueError(f"ssl_mode is one of {', '.join(_TLS_MODES)}")
    if mode == "DISABLED" or flags.get("ssl_disabled"):
        return {"ssl_disabled": True}
    files = {name.removeprefix("ssl_"): options[name] for name in _TLS_FILES if name in options}
    if not files and not any(flags.values()) and mode == "PREFERRED":
        return {}
    import ssl

    name_flag = flags.get("ssl_check_hostname", flags.get("ssl_verify_identity"))
    verify_by_default = "ca" in files or "capath" in files or mode.startswith("VERIFY")
    verify = bool(name_flag) or flags.get("ssl_verify_cert", verify_by_default)
    context = ssl.create_default_context(cafile=files.get("ca"), capath=files.get("capath"))
    # The certificates that MySQL makes for itself fail the strict checks.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = verify and (mode != "VERIFY_CA" if name_flag is None else name_flag)
    context.verify_mode = ssl.CERT_REQUIRED if verify else ssl.CERT_NONE
    if "cert" in files:
        context.load_cert_chain(files["cert"], files.get("key"), files.get("key_password"))
    if "cipher" in files:
        context.set_ciphers(files["cipher"])
    return {"ssl": context}
