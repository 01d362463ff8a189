"""SQL Server's protocol, by pysqlbridge, in front of PostgreSQL. Run as a program.

The real driver decodes real wire types, and transactions are PostgreSQL's. The T-SQL is rewritten
piece by piece, so its syntax is checked only by sqlglot. What a dirty read would add to a table `t`
is whatever is in a table `t_uncommitted`.
"""

import datetime
import gc
import re
import struct
import sys
from decimal import Context
from urllib.parse import urlsplit

import psycopg
import sqlglot
from pysqlbridge import server
from pysqlbridge.tds import connection, result
from pysqlbridge.tds.result import Column, ColumnType, QueryError, QueryResult

_CATALOG = r"""
CREATE SCHEMA sys;
CREATE TABLE sys.databases AS SELECT current_database()::text AS name, 1 AS snapshot_isolation_state,
  false AS is_read_committed_snapshot_on, 9223372036854775807 AS min_active_rowversion,
  'READ_WRITE' AS updateability;
CREATE TABLE sys.declared (object_id int, column_id int, type text, max_length int, precision int, scale int);
CREATE TABLE sys.extended_properties (class int, name text, major_id int, minor_id int, value text);
CREATE VIEW sys.objects AS SELECT oid::int AS object_id, relname::text AS name, 1 AS schema_id, 0 AS is_ms_shipped,
  CASE relkind WHEN 'r' THEN 'U' ELSE 'V' END::char(2) AS type FROM pg_class
  WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'v');
CREATE VIEW sys.columns AS SELECT attrelid::int AS object_id, attnum::int AS column_id, attname::text AS name,
  NOT attnotnull AS is_nullable, type AS system_type_id, type AS user_type_id, max_length, precision, scale
  FROM pg_attribute JOIN sys.declared ON (object_id, column_id) = (attrelid::int, attnum);
CREATE VIEW sys.partitions AS SELECT oid::int AS object_id, 1 AS index_id, greatest(reltuples, 0)::int AS rows, oid AS partition_id FROM pg_class;
CREATE VIEW sys.allocation_units AS SELECT oid AS container_id, relpages AS used_pages FROM pg_class;
CREATE VIEW sys.indexes AS SELECT indrelid::int AS object_id, CASE WHEN indisprimary THEN 1 ELSE indexrelid::int END
  AS index_id, indisprimary::int AS is_primary_key, indkey FROM pg_index;
CREATE VIEW sys.index_columns AS SELECT object_id, index_id, column_id::int, key_ordinal
  FROM sys.indexes, unnest(indkey) WITH ORDINALITY AS k(column_id, key_ordinal);
CREATE FUNCTION sys.object_id(text) RETURNS int RETURN to_regclass($1)::oid::int;
CREATE FUNCTION sys.object_definition(int) RETURNS text RETURN pg_get_viewdef($1::oid);
CREATE FUNCTION sys.type_name(text) RETURNS text RETURN $1;
CREATE FUNCTION sys.schema_name(int = 1) RETURNS text RETURN 'dbo';
CREATE FUNCTION sys.db_name() RETURNS text RETURN current_database();
CREATE FUNCTION sys.databasepropertyex(text, text) RETURNS text RETURN (SELECT updateability FROM sys.databases);
CREATE FUNCTION sys.col_name(int, int) RETURNS text RETURN (SELECT attname FROM pg_attribute WHERE (attrelid::int, attnum) = ($1, $2));
CREATE FUNCTION sys.getutcdate() RETURNS timestamp RETURN now() AT TIME ZONE 'UTC';
CREATE FUNCTION sys.getdate() RETURNS timestamp RETURN now() AT TIME ZONE 'UTC';
CREATE FUNCTION sys.min_active_rowversion() RETURNS bigint RETURN (SELECT min_active_rowversion FROM sys.databases);
CREATE FUNCTION sys.switchoffset(timestamptz, text) RETURNS timestamp RETURN $1 AT TIME ZONE 'UTC';
CREATE FUNCTION sys.hashbytes(text, text) RETURNS text RETURN md5($2);
CREATE FUNCTION sys.printed(anyelement, int) RETURNS text LANGUAGE sql AS 'SELECT $1::text';
CREATE FUNCTION sys.nanosecond(text) RETURNS int RETURN substr($1, 21)::int * 100;
CREATE FUNCTION sys.nanosecond(timestamptz) RETURNS int RETURN 0;
CREATE FUNCTION sys.nanosecond(time) RETURNS int RETURN 0;
"""
# datetime2(7) is kept as its text, since PostgreSQL has only six digits.
_STORED_AS = {
    "bit": "boolean", "tinyint": "smallint", "float": "float8", "money": "numeric(19,4)",
    "rowversion": "bigint", "datetime": "timestamp", "datetime2(7)": 'text COLLATE "C"',
    "datetime2": "timestamp", "time": "time", "datetimeoffset": "timestamptz",
    "uniqueidentifier": "uuid", "varbinary": "bytea", "xml": "text", "nvarchar": "text",
    "varchar": "text",
}  # fmt: skip
_OF_RESULT = {
    16: "bit",
    17: "varbinary",
    20: "bigint",
    21: "smallint",
    23: "int",
    701: "float",
    1082: "date",
    1114: "datetime2",
}
_TOKEN = re.compile(r"(?s)(N?'[^']*(?:''[^']*)*'|\[(?:[^]]|]])*]|--[^\n]*)")
_REWRITTEN = {
    r"(?s)^SELECT TOP (\d+) (.*)": r"SELECT \2\nLIMIT \1",
    r" WITH \((INDEX\(\d\)|TABLOCK(, HOLDLOCK)?)\)": "",
    r"CONVERT\(n?varchar\(\w+\), ": "sys.printed(",
    r"(?s)CAST\(CAST\((HASHBYTES.*?) AS binary\(7\)\) AS bigint\)": r"('x' || \1)::bit(56)::bigint",
    r" COLLATE Latin1_General_BIN2": "",
    r"NCHAR\(65533\) \+ NCHAR": "NCHAR(65533) || NCHAR",
    r"NCHAR\(": "chr(",
    r"ISNULL\(": "coalesce(",
    r", 0x00\)( \+)?": lambda found: ", '0')" + " ||" * bool(found[1]),
    r"AS (nvarchar|varbinary)\(\w+\)": "AS text",
    r"CAST\((\0\d+\0) AS datetime2\(7\)\)(?!, 121)": r"\1",
    r"CAST\(((?:(?!CAST).)*?) AS datetime2\(7\)\)": r"(\1)",
    r"AS datetimeoffset\(7\)": "AS timestamptz",
    r", 121\) \+ ": ", 121) || ",
    r"DATEPART\(NANOSECOND, ": "sys.nanosecond(",
    r"count_big": "count",
    r"@@SERVERNAME": "'stand-in'",
}


class _Decimal(ColumnType):
    def __init__(self, precision, scale):
        self.precision, self.scale = precision, scale

    def type_info(self):
        return bytes([0x6A, 17, self.precision, self.scale])

    def encode(self, value):
        if value is None:
            return b"\0"
        units = int(value.scaleb(self.scale, Context(prec=99)))
        return bytes([17, units >= 0]) + abs(units).to_bytes(16, "little")


class _Date(ColumnType):
    def type_info(self):
        return b"\x28"

    def encode(self, value):
        return b"\0" if value is None else b"\3" + (value.toordinal() - 1).to_bytes(3, "little")


class _Datetime2(ColumnType):
    def type_info(self):
        return b"\x2a\x06"

    def encode(self, value):
        if value is None:
            return b"\0"
        ticks = (
            value - value.replace(hour=0, minute=0, second=0, microsecond=0)
        ) // datetime.timedelta.resolution
        return b"\x08" + ticks.to_bytes(5, "little") + _Date().encode(value)[1:]


class _Long(ColumnType):
    """varbinary(max), or nvarchar(max)."""

    def __init__(self, is_text):
        self.is_text = is_text

    def type_info(self):
        return result.NVarChar(None).type_info() if self.is_text else b"\xa5\xff\xff"

    def encode(self, value):
        if value is None:
            return b"\xff" * 8
        # U+E000 stands for half of a surrogate pair, which PostgreSQL cannot hold.
        data = result.as_utf16(str(value).replace("\ue000", "\ud800")) if self.is_text else value
        return (
            struct.pack("<Q", len(data))
            + (struct.pack("<I", len(data)) + data) * bool(data)
            + bytes(4)
        )


def _wire_type(field, declared):
    if field.type_code == 1700:
        return _Decimal(field.precision or 38, field.scale or 0)
    if declared and declared[0] == "datetime":
        return result.DateTime()
    return {
        16: result.Bit(), 17: _Long(False), 20: result.Integer(8), 21: result.Integer(2), 23: result.Integer(4),
        700: result.Float(4), 701: result.Float(8), 1082: _Date(), 1114: _Datetime2(),
    }.get(field.type_code, _Long(True))  # fmt: skip


def _to_postgres(sql):
    pieces = []

    def set_aside(found):
        piece = found[0]
        if piece[0] == "[":
            piece = (
                '"'
                + {"[dbo]": "public"}.get(piece, piece[1:-1]).replace("]]", "]").replace('"', '""')
                + '"'
            )
        elif piece.startswith("N'[dbo]."):
            piece = "'" + _to_postgres(piece[2:-1].replace("''", "'")).replace("'", "''") + "'"
        elif sql[found.end() :].startswith(" AS datetime2(7))") and piece[0] == "N":
            piece = piece[1:-1] + "." * ("." not in piece)
            piece = piece.ljust(28, "0") + "'"
        pieces.append(re.sub(r"\\\\(\r?\n)\1", r"\\\1", piece.removeprefix("N")))
        return f"\0{len(pieces) - 1}\0"

    bare = _TOKEN.sub(set_aside, sql)
    with_clause, bare = re.fullmatch(r"(?s)((?:\0\d+\0\n)?WITH .*?\n(?=SELECT))?(.*)", bare).groups(
        ""
    )
    for pattern, replacement in _REWRITTEN.items():
        bare = re.sub(pattern, replacement, bare)
    return re.sub(r"\0(\d+)\0", lambda found: pieces[int(found[1])], with_clause + bare)


class _Session:
    def __init__(self, database):
        url = urlsplit(sys.argv[2])._replace(path=f"/{database}").geturl()
        options = (
            "-c search_path=public,sys -c datestyle=ISO -c timezone=UTC -c extra_float_digits=2"
        )
        self.postgres = psycopg.connect(url, autocommit=True, options=options)
        self.level = "READ COMMITTED"
        if not self.postgres.execute("SELECT FROM pg_namespace WHERE nspname = 'sys'").rowcount:
            self.postgres.execute(_CATALOG)

    def run(self, sql):
        if re.match("SET|BEGIN|ROLLBACK|COMMIT", sql):
            return self._control(sql)
        if sql.startswith("EXEC sp_describe_first_result_set"):
            return self._describe(_to_postgres(sql.partition("N'")[2][:-1].replace("''", "'")))
        if re.match("SELECT|WITH", sql):
            _check_syntax(sql)
        if found := re.fullmatch(r"(?s)CREATE TABLE (\[(?:[^]]|]])*]|\w+) \((.*)\)", sql):
            return self._create(*found.groups())
        if locked := re.search(r"FROM (.*) WITH \(TABLOCK", sql):
            self.postgres.execute(f"LOCK {_to_postgres(locked[1])} IN SHARE MODE".encode())
        if self.level == "READ COMMITTED" and "FROM [dbo].[t]" in sql:
            self._wait_for_writers()
        sql = _to_postgres(sql)
        if (
            self.level == "READ UNCOMMITTED"
            and self.postgres.execute("SELECT to_regclass('t_uncommitted')").fetchone()[0]
        ):
            sql = sql.replace('"public"."t"', "(TABLE t UNION ALL TABLE t_uncommitted) t")
        cursor = self.postgres.execute(sql.encode())
        if view := re.match(r"CREATE VIEW (\w+) AS (.*)", sql):
            self._declare(view[1], self._types(self.postgres.execute(view[2])))
        if cursor.description is None:
            return QueryResult([], [])
        fields = zip(cursor.description, self._declared(cursor), strict=True)
        return QueryResult(
            [Column(f.name, _wire_type(f, declared)) for f, declared in fields], cursor.fetchall()
        )

    def _wait_for_writers(self):
        [(waits,)] = self.postgres.execute(
            "SELECT to_regclass('t_uncommitted') IS NOT NULL AND snapshot_isolation_state = 1 "
            "AND NOT is_read_committed_snapshot_on FROM sys.databases"
        )
        if waits:
            raise QueryError("Lock request time out period exceeded", number=1222)

    def _control(self, sql):
        for statement in sql.split("; "):
            if level := re.match("SET TRANSACTION ISOLATION LEVEL (.*)", statement):
                self.level = level[1]
            elif wait := re.match(r"SET LOCK_TIMEOUT (\d+)", statement):
                self.postgres.execute(f"SET lock_timeout = {wait[1]}")
            elif not statement.startswith("SET"):
                is_snapshot = statement.startswith("BEGIN") and self.level == "SNAPSHOT"
                self.postgres.execute(statement + " ISOLATION LEVEL REPEATABLE READ" * is_snapshot)
        return QueryResult([], [])

    def _declared(self, cursor):
        sql = (
            "SELECT type, max_length, precision, scale FROM sys.declared WHERE (object_id, "
            "column_id) = (%s, %s)"
        )
        found = cursor.pgresult
        return [
            self.postgres.execute(sql, [found.ftable(at), found.ftablecol(at)]).fetchone()
            for at in range(found.nfields)
        ]

    def _types(self, cursor):
        return [
            declared or (_OF_RESULT.get(field.type_code, "nvarchar"), -1, 0, 6)
            for field, declared in zip(cursor.description, self._declared(cursor), strict=True)
        ]

    def _describe(self, sql):
        cursor = self.postgres.execute(f"SELECT * FROM ({sql}) described LIMIT 0".encode())
        types = [
            result.Bit(),
            result.Integer(4),
            _Long(True),
            result.Bit(),
            result.Integer(4),
            _Long(True),
            *[result.Integer(4)] * 3,
        ]
        rows = [
            [False, at, field.name, True, 0, *type]
            for at, (field, type) in enumerate(
                zip(cursor.description, self._types(cursor), strict=True)
            )
        ]
        return QueryResult([Column(f"c{at}", type) for at, type in enumerate(types)], rows)

    def _create(self, table, body):
        parts, types = [], []
        for name, base, sizes, rest in re.findall(
            r"(\[(?:[^]]|]])*]|\w+) (\w+) ?(\(.*?\))?([^,]*)(?:, |$)",
            body.partition(", PRIMARY KEY")[0],
        ):
            numbers = [int(size) for size in re.findall(r"\d+", sizes)]
            length = numbers[0] * (2 if base == "nvarchar" else 1) if numbers else -1
            types.append(
                ("timestamp" if base == "rowversion" else base, length, *([0, 0, *numbers][-2:]))
            )
            parts.append(
                f"{_to_postgres(name)} "
                f"{_STORED_AS.get(base + sizes) or _STORED_AS.get(base, base + sizes)}{rest}"
            )
        key = _to_postgres("".join(body.partition(", PRIMARY KEY")[1:]))
        self.postgres.execute(
            f"CREATE TABLE {_to_postgres(table)} ({', '.join(parts)}{key})".encode()
        )
        self._declare(_to_postgres(table), types)
        return QueryResult([], [])

    def _declare(self, table, types):
        for at, type in enumerate(types, 1):
            self.postgres.execute(
                "INSERT INTO sys.declared VALUES (%s::regclass::oid::int, %s, %s, %s, %s, %s)",
                [table, at, *type],
            )


def _check_syntax(sql):
    bare = _TOKEN.sub("x", sql)
    if re.search(
        r"\bLIMIT\b|NULLS FIRST|GROUP BY \d|\(\s*WITH\b|ORDER BY[^()]*(?<!ROWS)(?<!ROWS ONLY)\n\) query",
        bare,
    ):
        raise QueryError("Incorrect syntax", number=102)
    sqlglot.parse_one(sql, "tsql")


def _answer(query):
    try:
        if "session" not in query.session:
            query.session["session"] = _Session(query.session["database"])
        return query.session["session"].run(query.sql.strip())
    except (psycopg.Error, sqlglot.errors.ParseError) as error:
        message = str(error).replace(
            "canceling statement due to lock timeout", "Lock request time out period exceeded"
        )
        raise QueryError(message[:2000]) from None


class _Logins:
    configured = True

    def admits(self, user, password):
        return not password.endswith("wrong")


def _about(self, original=connection.Connection._about):
    session = original(self)
    session["database"] = self._login.database
    return session


def _handle(self, original=server._Handler.handle):
    """A transaction ends with its connection."""
    original(self)
    gc.collect()


def _reassemble(stream, original=connection.reassemble):
    """Its own way takes minutes for a long statement."""
    if len(stream) < 1 << 16:
        return original(stream)
    size = int.from_bytes(stream[2:4], "big")
    last = (len(stream) - 1) // size * size
    header = stream[last : last + 4].ljust(4, b"\0")
    if not header[1] & 1 or last + int.from_bytes(header[2:], "big") != len(stream):
        return None
    end = original(stream[last:])
    payload = b"".join(stream[at + 8 : at + size] for at in range(0, len(stream), size))
    return end._replace(payload=payload, consumed=len(stream))


if __name__ == "__main__":
    connection.reassemble = _reassemble
    connection.Connection._about = _about
    server._Handler.handle = _handle
    server.BridgeServer.request_queue_size = 128
    server.serve("127.0.0.1", int(sys.argv[1]), query_handler=_answer, logins=_Logins())
