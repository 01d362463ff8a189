"""bqemulator, with what it lacks of BigQuery's scripts and DDL.

Run as a program, in its own Python. Each statement is appended to a log.
"""

import json
import os
import re
import sys

os.environ["BQEMU_ENABLE_FORMAT_EXTENSIONS"] = "false"

from duckdb_extensions import import_extension

import_extension("spatial")

from bqemulator import cli
from bqemulator.api.routes import jobs, tables
from bqemulator.catalog import ddl_sync
from bqemulator.domain import ids
from bqemulator.scripting.interpreter import ScriptInterpreter
from bqemulator.storage import sql_identifiers

_LOG = sys.argv[2]
_ALTER = re.compile(r"ALTER TABLE (`\w+`\.`[^`]+`|\w+\.\w+) (.*)", re.DOTALL)


def _log(sql):
    with open(_LOG, "a") as log:
        log.write(json.dumps({"sql": sql}) + "\n")


def _null_as_json(sql):
    """TO_JSON_STRING gives 'null' for NULL."""
    start = sql.rfind("TO_JSON_STRING(")
    if start < 0:
        return sql
    end = next(
        at
        for at in range(start + 15, len(sql) + 1)
        if sql.count("(", start, at) == sql.count(")", start, at)
    )
    return _null_as_json(
        f"{sql[:start]}IFNULL(to_json_string{sql[start + 14 : end]}, 'null'){sql[end:]}"
    )


async def _run_query(self, sql, original=ScriptInterpreter._run_query):
    table = await original(self, sql.replace("@@row_count", str(getattr(self, "row_count", 0))))
    if re.match("INSERT|UPDATE|DELETE", sql):
        self.row_count = table.column(0)[0].as_py()
    return table


async def _execute_query_job(
    project, job, sql, *arguments, original=jobs.execute_query_job, **options
):
    _log(sql)
    sql = re.sub(r"(SET |, )t\.(`[^`]+` = )", r"\1\2", _null_as_json(sql))
    if re.match(r"(UPDATE|DELETE) ", sql) and " WHERE " not in sql:
        sql = "SELECT ERROR('UPDATE and DELETE must have a WHERE clause')"
    if re.match("CREATE TABLE|ALTER TABLE", sql):
        sql = re.sub(r"\bBIGNUMERIC\(", "NUMERIC(", re.sub(r" OPTIONS \(expiration.*", "", sql))
    altered = _ALTER.match(sql)
    for statement in (
        [f"ALTER TABLE {altered[1]} {part}" for part in re.split(", (?=ADD COLUMN)", altered[2])]
        if altered
        else [sql]
    ):
        result = await original(project, job, statement, *arguments, **options)
    if altered:
        context = options.get("ctx") or arguments[1]
        ddl_sync.sync_created_table(f"CREATE TABLE {altered[1]} (x INT64)", project, context)
    return result


def _table_field(field, *arguments, original=ddl_sync._arrow_field_to_table_field, **options):
    found = original(field, *arguments, **options)
    if not hasattr(field.type, "precision"):
        return found
    precision, scale = field.type.precision, field.type.scale
    name = "NUMERIC" if scale <= 9 and precision - scale <= 29 else "BIGNUMERIC"
    return found.model_copy(update={"type": name, "precision": precision, "scale": scale})


def _field_to_rest(field, original=tables._field_to_rest):
    sizes = {"precision": str(field.precision), "scale": str(field.scale)}
    return original(field) | (sizes if field.precision else {})


ids._TABLE_RE = sql_identifiers._SQL_SAFE_ID_RE = re.compile(r"^[\w -]{1,1024}$")
ddl_sync._arrow_field_to_table_field = _table_field
tables._field_to_rest = _field_to_rest
ScriptInterpreter._run_query = _run_query
jobs.execute_query_job = _execute_query_job

if __name__ == "__main__":
    cli.main(["start", "--rest-port", sys.argv[1], "--grpc-port", "0", "--log-level", "error"])
