"""fakesnow's server, made to behave more as Snowflake's documentation says. Run as a program.

It refuses DDL inside a transaction, which Snowflake would commit, and a COPY with defaults that
change values. Each login and statement is appended to a log.
"""

import gzip
import importlib
import json
import re
import sys
import threading
import time

import duckdb
import pyarrow as pa
import uvicorn
from fakesnow import arrow, copy_into, cursor, info_schema, transforms
from snowflake.connector.errors import ProgrammingError
from sqlglot import exp
from starlette.responses import JSONResponse
from starlette.routing import Route

server = importlib.import_module("fakesnow.server")  # the package has a function of that name

PASSWORD = "test-only-password"
_UNKNOWN_TO_FAKESNOW = re.compile(
    r" DEFAULT_DDL_COLLATION = ''| DATA_RETENTION_TIME_IN_DAYS = 0| COPY GRANTS$| TRANSIENT(?= "
    r"TABLE)"
    r"|(?<=BINARY)\(\d+\)| CLUSTER BY \(.*\)| NULL_IF = \(\)"
)
_NEEDED_BY_COPY = ("USE_LOGICAL_TYPE = TRUE", "BINARY_AS_TEXT = FALSE", "NULL_IF = ()")
_one_at_a_time = threading.RLock()
_policies = {}  # by a table's bare name


def _refuse(message, errno=1003):
    raise ProgrammingError(msg=message, errno=errno, sqlstate="42000")


def _log(entry):
    with open(sys.argv[2], "a") as log:
        log.write(json.dumps(entry) + "\n")


def _adapted(sql):
    if attached := re.match(r"ALTER TABLE (\S+) ADD (ROW ACCESS POLICY .*)", sql):
        _policies[attached[1].upper()] = f" WITH {attached[2]}"
        return "SELECT 1"
    if asked := re.match(r"SELECT GET_DDL\(.*\"(.*)\"'\)", sql):
        return f"SELECT 'create or replace TABLE T (ID NUMBER){_policies.get(asked[1], '')};'"
    if re.match("CREATE|COPY", sql):
        sql = _UNKNOWN_TO_FAKESNOW.sub("", sql)
    sql = re.sub("^DROP DATABASE.*", "SELECT 1", sql)
    if re.match("PUT|COPY", sql):
        sql = re.sub(r"'(@[^']*)'", r"\1", sql)
    sql = re.sub(r"SYSTEM\$CANCEL_ALL_QUERIES", "", sql)
    sql = re.sub(r"\bBITAND\(HASH\((.*?)\), \d+\)", r"(HASH(\1) % 1000000007)::BIGINT", sql)
    return sql.replace("DATE_PART(NANOSECOND, ", "1000 * DATE_PART(MICROSECOND, ")


def _execute(self, command, *arguments, original=cursor.FakeSnowflakeCursor.execute, **options):
    connection, word = self._conn, command.split()[0].upper()
    _log({"database": connection.database, "sql": command})
    if word in ("CREATE", "ALTER", "DROP", "COMMENT") and getattr(connection, "is_open", False):
        _refuse(f"{word} would commit the transaction")
    if word == "COPY" and not all(option in command for option in _NEEDED_BY_COPY):
        _refuse("with these defaults, COPY changes values")
    if word in ("BEGIN", "COMMIT", "ROLLBACK"):
        connection.is_open = word == "BEGIN"
    connection.last_seen = time.monotonic()
    try:
        with _one_at_a_time:
            _abort_idle_transactions()
            original(self, _adapted(command), *arguments, **options)
            self.described = _describe(self)
            return self
    except duckdb.Error as error:
        _refuse(str(error), 625 if "onflict" in str(error) else 1003)


def _abort_idle_transactions():
    """Snowflake does so after five minutes, to one that blocks another."""
    for token, other in list(server.sessions.items()):
        if getattr(other, "is_open", False) and other.last_seen < time.monotonic() - 4:
            del server.sessions[token]
            other._duck_conn.close()


def _integer_precision(expression, original=transforms.integer_precision):
    is_sized = isinstance(expression, exp.DataType) and expression.expressions
    return expression if is_sized else original(expression)


def _with_nulls(times, original=arrow.timestamp_to_sf_struct):
    parts = original(times)
    return pa.StructArray.from_arrays(
        parts.flatten(), fields=list(parts.type), mask=times.combine_chunks().is_null()
    )


def _record_lengths(catalog, schema, table, lengths, original=info_schema.insert_text_lengths_sql):
    return original(
        catalog,
        schema,
        table.replace("'", "''"),
        [(name.replace("'", "''"), size) for name, size in lengths],
    )


def _parse_one(sql, original=server.parse_one):
    return original(_adapted(sql))


async def _login(request):
    body = await request.body()
    data = json.loads(gzip.decompress(body) if request.headers.get("Content-Encoding") else body)[
        "data"
    ]
    _log(
        {
            "database": request.query_params.get("databaseName", "").upper(),
            "login": data,
            **request.query_params,
        }
    )
    if data.get("PASSWORD", PASSWORD) != PASSWORD and not data.get("TOKEN"):
        message = "Incorrect username or password was specified."
        return JSONResponse({"success": False, "code": "390100", "message": message, "data": {}})
    with _one_at_a_time:
        return await server.login_request(request)


_describe = cursor.FakeSnowflakeCursor._describe_last_sql
cursor.FakeSnowflakeCursor._describe_last_sql = lambda self: self.described
copy_into._source_urls = lambda stage, files: [stage + name for name in files]
copy_into._get_table_columns = lambda *place: [
    name for name, _ in copy_into._describe_table(*place)
]
arrow.timestamp_to_sf_struct = _with_nulls
cursor.SQL_CREATED_TABLE.template = cursor.SQL_DROPPED.template = cursor.SQL_SUCCESS
info_schema.insert_text_lengths_sql = _record_lengths
_DESCRIBE = transforms.transforms.SQL_DESCRIBE_TABLE
_DESCRIBE.template = _DESCRIBE.template.replace(
    "FROM _fs_info", "FROM _fs_global._fs_info"
).replace("'${table}'", "$$$$${table}$$$$")
cursor.FakeSnowflakeCursor.execute = _execute
transforms.integer_precision = _integer_precision
server.parse_one = _parse_one
server.app.router.routes.insert(0, Route("/session/v1/login-request", _login, methods=["POST"]))
# Snowflake lists views among the tables.
info_schema.SQL_CREATE_INFORMATION_SCHEMA_TABLES_VIEW.template += (
    " UNION ALL BY NAME SELECT schema_name AS TABLE_SCHEMA, view_name AS TABLE_NAME, 'VIEW' AS "
    "TABLE_TYPE "
    "FROM duckdb_views WHERE database_name = '${catalog}' AND schema_name != "
    "'_fs_information_schema'"
)

if __name__ == "__main__":
    uvicorn.run(server.app, port=int(sys.argv[1]), log_level="error")
