"""Pachyderm's SQL egress: a spec, and a folder with a directory of files for each table."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from tablehaul.compat.sections import Findings, Ref, Section, read_section
from tablehaul.compat.translation import Asked, Keys, Translation, in_destination
from tablehaul.config.document import read_limited
from tablehaul.connectors.protocols import Destination
from tablehaul.connectors.sql.base_destination import BaseSqlDestination
from tablehaul.errors import ConfigError, DataError, file_errors
from tablehaul.formats.naming import fold
from tablehaul.schema.names import OWN_PREFIX, TableName
from tablehaul.schema.tables import Table

_PASSWORD = "PACHYDERM_SQL_PASSWORD"
_USUAL_FOLDER = Path("/pfs/out")
_STRICT_CSV = {"delimiter": ",", "quote": '"', "escape": "none", "trim": False, "skip_lines": 0}
# Of Go's MySQL driver.
_MYSQL_TLS = {"true": "VERIFY_IDENTITY", "skip-verify": "REQUIRED", "false": "DISABLED"}
_MYSQL_TUNING = (
    "parseTime",
    "loc",
    "charset",
    "collation",
    "timeout",
    "readTimeout",
    "writeTimeout",
    "multiStatements",
    "interpolateParams",
)


@dataclass
class _Target:
    name: TableName
    table: Table | None
    directories: list[str]


def translate(spec: Path, folder: Path | None, asked: Asked) -> Translation:
    content = read_limited(spec)
    is_json = content.lstrip(b"\xef\xbb\xbf \r\n\t").startswith(b"{")
    root = read_section(
        spec, Findings(), content=content.replace(b"\t", b" ") if is_json else content
    )
    egress = root.section("egress")
    for key in egress.data.keys() & {"URL", "url", "objectStorage", "object_storage"}:
        raise egress.unsupported(
            key, "it copies files as they are; only `sqlDatabase` loads tables"
        )
    if egress.raw("sqlDatabase", "sql_database") is None:
        raise egress.missing("sqlDatabase")
    sql = egress.section("sqlDatabase", "sql_database")
    format = sql.section("fileFormat", "file_format")
    kind, columns = (
        format.choice("type", {"CSV": "csv", "JSON": "json", "PARQUET": "parquet"}, "CSV"),
        format.names("columns"),
    )
    destination = _destination(sql)
    destination = {"url": asked.trial} if asked.trial else destination
    for section in (egress, sql, format):
        section.refuse_others()

    folder, source = (
        (folder or _USUAL_FOLDER).absolute(),
        root.section("pipeline").text("name") or "egress",
    )
    directories = _directories(folder) if folder.exists() or asked.looks else []
    targets = in_destination(destination, spec, lambda d: _targets(d, directories, source, asked))
    tables = {
        str(target.name): _files(target, folder)
        | _reading(kind, columns, target, format)
        | {"to": str(target.name), "create": bool(asked.trial)}
        for target in targets
    }
    url = asked.trial and asked.trial.resolve()
    runs_sql = not url or url.engine not in ("files", "delta", "iceberg")
    defaults = {"format": kind, "mode": "replace", "all_files": True, "allow_empty": True}
    keys = {"url": folder, "atomic": runs_sql, "defaults": defaults, "tables": tables}

    def before_converting() -> list[str]:
        if not directories:
            raise ConfigError(f"{folder} has no files to take the tables from; give --dir")
        del defaults["allow_empty"]
        for target in (target for target in targets if not target.directories):
            del tables[str(target.name)]
        return ["It loads just these directories, and fails if one has no rows."]

    return Translation(
        spec,
        {"destination": destination, "sources": {source: keys}},
        root.findings,
        before_converting=before_converting,
        wording={
            " To set such rows aside, `on_bad_row: reject`.": "",
            "`missing_fields: allow`": "the missing fields",
        },
        idle_because=None if directories else f"{folder} has no files, so no table was changed.",
    )


def _destination(sql: Section) -> Keys:
    secret = sql.section("secret")
    secret.required("name")
    key = secret.required("key")
    secret.no_effect("name")
    secret.refuse_others()
    variable = (
        key
        if key.isidentifier() and (key in os.environ or _PASSWORD not in os.environ)
        else _PASSWORD
    )
    parts = urlsplit(sql.required("url"))
    host, engine = parts.netloc.rpartition("@")[2], parts.scheme
    if engine not in ("postgres", "postgresql", "redshift", "mysql", "snowflake"):
        raise sql.unsupported("url", "its scheme should be postgres, mysql or snowflake")
    options: Keys = dict(parse_qsl(parts.query))
    if engine != "snowflake" and "/" in parts.path.strip("/"):
        raise sql.wrong("url", "cannot name a schema; name directories as schema.table")
    if engine.startswith("postgres") and re.search(
        r"\.redshift(-serverless)?\.amazonaws\.|:5439$", host
    ):
        engine = "redshift"
    if engine == "redshift":
        options = {"staging": "none", "sslmode": "require"} | options
    if engine == "mysql":
        options["ssl_mode"] = _MYSQL_TLS.get(options.pop("tls", ""), options.get("ssl_mode"))
        sql.findings.unheeded += [key for key in _MYSQL_TUNING if options.pop(key, None)]
    if engine == "snowflake" and ":" not in host:
        host = host.removesuffix(".snowflakecomputing.com")
    options |= {"user": unquote(parts.username or "") or None, "password": Ref(f"${{{variable}}}")}
    return {"url": f"{engine}://{host}{parts.path}", "options": options}


def _directories(folder: Path) -> list[str]:
    """Those that have a file."""
    with file_errors(folder):
        children = sorted(folder.iterdir())
        for file in (child for child in children if not child.is_dir()):
            raise DataError(
                f"{file} is in the root, and so belongs to no table. Nothing was changed."
            )
        return [
            c.name for c in children if any(files for _, _, files in os.walk(c, followlinks=True))
        ]


def _targets(
    destination: Destination, directories: list[str], source: str, asked: Asked
) -> list[_Target]:
    """With those that this pipeline has filled before, whose directories are gone."""
    targets: dict[TableName, _Target] = {}
    for directory in directories:
        name, table = _look_up(destination, directory)
        if table is None and not asked.trial:
            raise DataError(
                f"the destination has no table {name} for the directory {directory!r}. Nothing "
                f"was changed."
            )
        targets.setdefault(name, _Target(name, table, [])).directories.append(directory)
    homes = {destination.locate(TableName("any")).home, *(name.home for name in targets)}
    if isinstance(destination, BaseSqlDestination):
        for home in list(homes):
            with suppress(ConfigError):
                records = destination.run_history(home).latest()
                homes |= {
                    destination.locate(
                        TableName("any", *reversed(r.source_table.split(".")[:-1]))
                    ).home
                    for r in records
                    if r.source == source
                }
    for state in (s for home in homes for s in destination.states(home) if s.key.source == source):
        name = state.key.target
        if name not in targets and state.rows and (table := destination.inspect(name).table):
            targets[name] = _Target(name, table, [])
    return list(targets.values())


def _look_up(destination: Destination, directory: str) -> tuple[TableName, Table | None]:
    """Whatever the case, as a name with no quotes is found."""
    schema, _, name = directory.rpartition(".")
    exact = destination.locate(TableName(name, schema or None))
    candidates = [exact, destination.locate(TableName(name.lower(), schema.lower() or None))]
    if isinstance(destination, BaseSqlDestination):
        with destination.session() as session:
            for home in dict.fromkeys(each.home for each in candidates):
                listed = destination.types.table_names(session, home)
                candidates += [home.beside(n) for n in listed if n.lower() == name.lower()]
    for candidate in () if name.startswith(OWN_PREFIX) else dict.fromkeys(candidates):
        if table := destination.inspect(candidate).table:
            return candidate, table
    return exact, None


def _files(target: _Target, folder: Path) -> Keys:
    first, *others = target.directories or [target.name.name]
    if not others and "*" not in first:
        return {"path": first}
    names = "|".join(map(re.escape, target.directories))
    return {"path": "**", "path_pattern": f"^{re.escape(str(folder))}/({names})/"}


def _reading(kind: str, listed: list[str], target: _Target, format: Section) -> Keys:
    keys: Keys = {"on_schema_change": "fail"} if target.table else {}
    if kind == "csv":
        keys |= _STRICT_CSV | {
            "empty_rows": "keep",
            "totals": "keep",
            "header": bool(listed),
            "expect_columns": listed,
        }
    elif kind == "json":
        keys |= {
            "records": "/",
            "fields": {name: "/" + name.replace("~", "~0").replace("/", "~1") for name in listed},
        }
    if target.table is None or not target.directories:
        return keys
    own = [column.name for column in target.table.columns if not column.generated]
    if not listed:
        return keys | ({"names": own} if kind == "csv" else {})
    if len(listed) != len(own):
        raise format.wrong(
            "columns", f"has {len(listed)} names, but {target.name} has {len(own)} columns"
        )
    if sorted(map(fold, listed)) == sorted(map(fold, own)):
        return keys
    # By position, as long as no name says otherwise.
    for name, column in zip(listed, own, strict=True):
        if fold(name) != fold(column) and fold(name) in map(fold, own):
            raise format.wrong(
                "columns",
                f"would put {name!r} into {column!r}, though {target.name} has a column of that "
                f"name",
            )
    renames = {
        name: {"rename": column} for name, column in zip(listed, own, strict=True) if name != column
    }
    return keys | {"columns": renames}
