"""A proxy that makes PostgreSQL act as Redshift's documentation says, for the real driver.

It performs COPY and UNLOAD against moto, and refuses the PostgreSQL that Redshift lacks.
"""

import hashlib
import io
import json
import re
import select
import socket
import socketserver
import ssl
import struct
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import boto3
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import scramp

_TLS_REQUEST, _CANCEL_REQUEST = 80877103, 80877102
_OPTIONS = (
    "-c standard_conforming_strings=off -c escape_string_warning=off "
    "-c default_transaction_isolation=serializable"
)
_FUNCTIONS = """
CREATE SCHEMA rs;
GRANT USAGE ON SCHEMA rs TO PUBLIC;
CREATE FUNCTION rs.fail(text) RETURNS int LANGUAGE plpgsql AS $$BEGIN RAISE '%', $1; END$$;
CREATE FUNCTION rs.format_type(oid, int) RETURNS text RETURN CASE format_type($1, $2)
  WHEN 'bytea' THEN 'binary varying(1024000)' ELSE format_type($1, $2) END;
CREATE FUNCTION rs.sha2(text, int) RETURNS text RETURN encode(sha256(convert_to($1, 'UTF8')), 'hex');
CREATE FUNCTION rs.strtol(text, int) RETURNS bigint RETURN ('x' || $1)::bit(60)::bigint;
CREATE FUNCTION rs.to_hex(bytea) RETURNS text RETURN encode($1, 'hex');
CREATE FUNCTION rs.from_hex(text) RETURNS bytea RETURN decode($1, 'hex');
CREATE TABLE rs.sys_load_error_detail (file_name text, column_name text, error_message text, start_time timestamptz);
CREATE TABLE rs.svv_redshift_columns (schema_name text, table_name text, column_name text, encoding text);
CREATE TABLE rs.svv_attached_masking_policy (schema_name text, table_name text, output_columns text);
CREATE VIEW rs.svv_rls_relation AS SELECT schemaname AS relschema, tablename AS relname,
  rowsecurity AS is_rls_on FROM pg_tables;
CREATE FUNCTION public.getdate() RETURNS timestamp RETURN date_trunc('second', now() AT TIME ZONE 'UTC');
CREATE DOMAIN public.super AS json;
CREATE FUNCTION rs.json_parse(text) RETURNS json RETURN $1::json;
CREATE FUNCTION rs.json_serialize(json) RETURNS text RETURN coalesce($1::text, 'null');
CREATE VIEW rs.svv_relation_privileges AS SELECT table_schema::text AS namespace_name,
  table_name::text AS relation_name, privilege_type::text, grantee::text AS identity_name,
  CASE grantee WHEN 'PUBLIC' THEN 'public' ELSE 'user' END AS identity_type, is_grantable = 'YES' AS admin_option
  FROM information_schema.table_privileges WHERE grantee <> grantor;
"""
_TEXT = r"""'(?:[^'\\]|\\.|'')*'"""
_QUOTED = re.compile(rf'(?s)({_TEXT}|"(?:[^"]|"")*"|--[^\n]*)')
_REFUSED = re.compile(
    r"(?i)\bTRUNCATE\b|ON CONFLICT|CREATE (UNIQUE )?INDEX|\bUNLOGGED\b|DROP NOT NULL|USING "
    r"CAST|IS (NOT )?DISTINCT FROM"
    r"|ARRAY\[|\bbytea\b|\bAS (text|varchar)\)|DELETE FROM \S+ AS|\bFILTER \(|OVERRIDING|SET "
    r"LOCAL|pg_advisory"
    r"|FETCH FORWARD (?!1000 )\d{4,}|ADD COLUMN.*ADD COLUMN|numeric\(38, ?38\)"
)
_REWRITTEN = {
    r"\b(format_type|SHA2|STRTOL|TO_HEX|FROM_HEX|JSON_PARSE|JSON_SERIALIZE)\(": r"rs.\1(",
    r"\b(sys_load_error_detail|svv_\w+)\b": r"rs.\1",
    r"binary varying\(\d+\)": "bytea",
    r"\bcurrent_namespace\b": "'stand-in'",
    r"^SET (enable_case_sensitive_identifier|query_group)": r"SET rs.\1",
    r"pg_last_unload_count\(\)": "current_setting('rs.unloaded')::bigint",
    r"FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace": r"\g<0> AND nspname <> 'rs'",
}
_LOGIN = (
    rf"(?P<login>IAM_ROLE (default|{_TEXT})|ACCESS_KEY_ID {_TEXT} SECRET_ACCESS_KEY {_TEXT}( "
    rf"SESSION_TOKEN {_TEXT})?)"
)
_COPY = re.compile(
    rf"COPY (?P<table>.*) FROM '(?P<manifest>s3://[^']*)' {_LOGIN} FORMAT AS PARQUET MANIFEST"
)
_UNLOAD = re.compile(
    rf"(?s)UNLOAD \((?P<query>{_TEXT})\) TO '(?P<prefix>s3://[^']*)' {_LOGIN} FORMAT AS PARQUET "
    r"MANIFEST VERBOSE MAXFILESIZE 256 MB( PARALLEL OFF)?"
)
# What Spectrum reads into each type.
_PARQUET_TYPES = {
    "boolean": "bool", "smallint": "int16", "integer": "int32", "bigint": "int64", "real": "float",
    "double precision": "double", "character varying": "string", "bytea": "binary",
    "date": "date32[day]", "timestamp without time zone": "timestamp[us]",
    "timestamp with time zone": "timestamp[us, tz=UTC]", "character": "string",
}  # fmt: skip


class Refused(Exception):
    pass


class StandIn(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, postgres_url, certificate, key):
        super().__init__(("127.0.0.1", 0), _Session)
        self.backend = urlsplit(postgres_url)
        self.certificate = certificate
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(certificate, key)
        self.s3 = boto3.client("s3")
        self.statements = []  # each with its database
        self.next_load_error = None

    def admin(self, database):
        url = self.backend._replace(path=f"/{database}").geturl()
        return psycopg.connect(
            url, autocommit=True, options="-c datestyle=ISO -c timezone=UTC -c extra_float_digits=2"
        )

    def object(self, url):
        bucket, _, key = url.removeprefix("s3://").partition("/")
        return {"Bucket": bucket, "Key": key}

    def read(self, url):
        try:
            return self.s3.get_object(**self.object(url))["Body"].read()
        except self.s3.exceptions.NoSuchKey:
            raise Refused(f"Mandatory url is not present: {url}") from None


@contextmanager
def serving(postgres_url, certificate, key):
    with StandIn(postgres_url, certificate, key) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def _receive(stream, size):
    if len(data := stream.read(size)) < size:
        raise ConnectionError
    return data


def _message(stream):
    kind, size = struct.unpack("!ci", _receive(stream, 5))
    return kind, _receive(stream, size - 4)


def _packed(kind, body):
    return kind + struct.pack("!i", len(body) + 4) + body


def _log_in(client, stream, upstream, user):
    """The driver's SCRAM is not PostgreSQL's, so it is asked for the password itself."""
    client.sendall(_packed(b"R", struct.pack("!i", 3)))
    scram = scramp.ScramClient(["SCRAM-SHA-256"], user, _message(stream)[1][:-1].decode())
    answers = upstream.makefile("rb", buffering=0)
    _message(answers)
    first = scram.get_client_first().encode()
    upstream.sendall(_packed(b"p", b"SCRAM-SHA-256\0" + struct.pack("!i", len(first)) + first))
    scram.set_server_first(_message(answers)[1][4:].decode())
    upstream.sendall(_packed(b"p", scram.get_client_final().encode()))
    if (answer := _message(answers))[0] == b"E":
        client.sendall(_packed(*answer))
    while answer[0] not in b"EZ":
        if (answer := _message(answers))[1].startswith(b"server_version\0"):
            answer = b"S", b"server_version\08.0.2\0"
        client.sendall(_packed(*answer))


def _short(name):
    """Names have 127 bytes there, and 63 here."""
    if len(name.encode()) > 127:
        raise Refused("the name is too long")
    return hashlib.md5(name.encode()).hexdigest() if len(name.encode()) > 63 else name


class _Session(socketserver.BaseRequestHandler):
    is_in_transaction = False

    def handle(self):
        backend = self.server.backend
        with (
            suppress(OSError),
            socket.create_connection((backend.hostname, backend.port)) as upstream,
        ):
            for each in (upstream, self.request):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client = self.request
            start = client.recv(8, socket.MSG_WAITALL | socket.MSG_PEEK)
            if start[4:] == struct.pack("!i", _TLS_REQUEST):
                client.recv(8)
                client.sendall(b"S")
                client = self._decrypted(self.server.tls.wrap_socket(client, server_side=True))
            stream = client.makefile("rb")
            size, code = struct.unpack("!ii", _receive(stream, 8))
            body = _receive(stream, size - 8)
            body = body if code == _CANCEL_REQUEST else self._startup(body)
            upstream.sendall(struct.pack("!ii", len(body) + 8, code) + body)
            if code == _CANCEL_REQUEST:
                return
            _log_in(client, stream, upstream, self.user)
            threading.Thread(target=_pump, args=(upstream, client), daemon=True).start()
            try:
                self._relay(stream, upstream)
            finally:
                upstream.shutdown(socket.SHUT_RDWR)

    def _decrypted(self, secure):
        """One thread does all with the TLS socket, which two may not share."""
        inner, outer = socket.socketpair()

        def carry():
            with suppress(OSError), secure, outer:
                while True:
                    [ready, *_] = (
                        [secure] if secure.pending() else select.select([secure, outer], [], [])[0]
                    )
                    if not (data := ready.recv(1 << 16)):
                        return
                    (outer if ready is secure else secure).sendall(data)

        threading.Thread(target=carry, daemon=True).start()
        return inner

    def _startup(self, body):
        words = body.decode().split("\0")
        given = dict(zip(words[::2], words[1::2], strict=False))
        self.database, self.user = given["database"], given["user"]
        kept = {"user": given["user"], "database": self.database, "options": _OPTIONS}
        with self.server.admin(self.database) as admin, admin.transaction():
            admin.execute("SELECT pg_advisory_xact_lock(1)")
            if not admin.execute("SELECT FROM pg_namespace WHERE nspname = 'rs'").rowcount:
                admin.execute(_FUNCTIONS)
        return "".join(f"{name}\0{value}\0" for name, value in kept.items()).encode() + b"\0"

    def _relay(self, stream, upstream):
        while True:
            kind, body = _message(stream)
            if kind == b"P":
                name, sql, rest = body.split(b"\0", 2)
                self.server.statements.append((self.database, sql.decode()))
                try:
                    sql = self._translated(sql.decode())
                except Refused as refusal:
                    sql = f"SELECT rs.fail($why${refusal}$why$)"
                body = b"\0".join([name, sql.encode(), rest])
            upstream.sendall(_packed(kind, body))

    def _translated(self, sql):
        if re.match("BEGIN|COMMIT|ROLLBACK", sql):
            self.is_in_transaction = sql.startswith("BEGIN")
        if sql.startswith("COPY"):
            return self._copy(sql)
        if sql.startswith("UNLOAD"):
            return self._unload(sql)
        bare = _QUOTED.sub("x", sql)
        if found := _REFUSED.search(bare):
            raise Refused(f"Redshift does not support {found[0]}")
        if " ALTER COLUMN " in bare and (
            self.is_in_transaction or "TYPE character varying" not in bare
        ):
            raise Refused("ALTER COLUMN only resizes VARCHAR, outside a transaction")
        if any(int(size) > 65535 for size in re.findall(r"character varying\((\d+)\)", bare)):
            raise Refused("a VARCHAR holds 65535 bytes at most")
        sql = (
            re.sub(r"(?s)\)\s(BACKUP NO|DISTSTYLE \w+.*|DISTKEY.*|COMPOUND SORTKEY.*)$", ")", sql)
            if "CREATE TABLE" in bare
            else sql
        )
        # After a colon, it is a value within JSON.
        long_name = r"""(?<=relname = ')[^']{64,}|(?<=")(?<!:")\w{64,}(?=")"""
        sql = re.sub(long_name, lambda found: _short(found[0]), sql)
        pieces = _QUOTED.split(sql)
        for pattern, replacement in _REWRITTEN.items():
            pieces[::2] = [re.sub(pattern, replacement, piece) for piece in pieces[::2]]
        return "".join(pieces)

    def _copy(self, sql):
        if not (found := _COPY.fullmatch(sql)):
            raise Refused("COPY from Parquet does not take these options")
        with self.server.admin(self.database) as admin:
            if self.server.next_load_error:
                error, self.server.next_load_error = self.server.next_load_error, None
                admin.execute(
                    "INSERT INTO rs.sys_load_error_detail VALUES (%s, %s, %s, now())",
                    [found["manifest"], *error],
                )
                raise Refused(
                    "Load into table failed. Check 'sys_load_error_detail' system table for "
                    "details."
                )
            try:
                declared = admin.execute(
                    "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = "
                    "%s::regclass AND attnum > 0 ORDER BY attnum",
                    [found["table"]],
                ).fetchall()
            except psycopg.Error as error:
                raise Refused(error) from None
            with admin.cursor().copy(f"COPY {found['table']} FROM STDIN") as copy:
                for entry in json.loads(self.server.read(found["manifest"]))["entries"]:
                    content = self.server.read(entry["url"])
                    if entry["meta"]["content_length"] != len(content):
                        raise Refused("Spectrum Scan Error: the file has an invalid version number")
                    for batch in pq.ParquetFile(io.BytesIO(content)).iter_batches(4096):
                        for (type,), array in zip(declared, batch.columns, strict=True):
                            _check_column(type, array)
                        for row in zip(
                            *(array.to_pylist() for array in batch.columns), strict=True
                        ):
                            copy.write_row(row)
        return "SET rs.copied = 1"

    def _unload(self, sql):
        if not (found := _UNLOAD.fullmatch(sql)):
            raise Refused("UNLOAD does not take these options")
        query = re.sub(r"(?s)''|\\(.)", lambda escape: escape[1] or "'", found["query"][1:-1])
        with self.server.admin(self.database) as admin:
            admin.execute("SET standard_conforming_strings = off")
            cursor = admin.execute(self._translated(query).encode(), binary=True)
            rows, names = cursor.fetchall(), [column.name for column in cursor.description]
        entries, size = [], max(40, len(rows) // 3)
        for at, start in enumerate(range(0, len(rows), size)):
            file = io.BytesIO()
            pq.write_table(
                pa.table(list(map(list, zip(*rows[start : start + size], strict=True))), names),
                file,
            )
            entries.append({"url": f"{found['prefix']}{at:04d}_part_00.parquet"})
            self.server.s3.put_object(
                **self.server.object(entries[-1]["url"]), Body=file.getvalue()
            )
        manifest = json.dumps({"entries": entries[::-1]})
        self.server.s3.put_object(**self.server.object(f"{found['prefix']}manifest"), Body=manifest)
        return f"SET rs.unloaded = {len(rows)}"


def _check_column(declared, array):
    name, _, size = declared.rstrip(")").partition("(")
    wanted = (
        f"decimal128({size.replace(',', ', ')})" if name == "numeric" else _PARQUET_TYPES.get(name)
    )
    if str(array.type) != wanted:
        raise Refused(f"Spectrum Scan Error: incompatible Parquet schema: {declared}, {array.type}")
    if wanted == "string" and (pc.max(pc.binary_length(array)).as_py() or 0) > int(size):
        raise Refused("Spectrum Scan Error: the length of the data is longer than the column's")


def _pump(source, sink):
    with suppress(OSError):
        try:
            while data := source.recv(1 << 16):
                sink.sendall(data)
        finally:
            sink.shutdown(socket.SHUT_RDWR)
