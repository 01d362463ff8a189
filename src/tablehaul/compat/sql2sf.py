"""sql2sf's `sql2sf_sources.yml`."""

import os
import re
from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path

from tablehaul.compat.sections import Findings, Ref, Section, read_section
from tablehaul.compat.translation import Asked, Keys, Translation, server_url
from tablehaul.config.references import escape
from tablehaul.errors import ConfigError, did_you_mean
from tablehaul.frozen import frozen
from tablehaul.schema.names import TableName

_SNOWFLAKE_OPTIONS = ("user", "password", "warehouse", "role", "private_key_file")


@frozen
class Flags:
    sync: str = "snapshot"
    hosts: Sequence[str] = ()
    schemas: Sequence[str] = ()
    tables: Sequence[str] = ()
    start_date: date | None = None
    end_date: date | None = None  # included
    database: str | None = None
    target_schema: str | None = None


def _as_reference(value: str) -> str:
    found = re.fullmatch(r"ENV\[(\w+)]", value.strip())
    return f"${{{found[1]}}}" if found else escape(value)


def translate(file: Path, asked: Asked, flags: Flags = Flags()) -> Translation:
    root = read_section(file, Findings(), _as_reference)
    is_snowflake = not asked.trial or asked.trial.resolve().engine == "snowflake"
    sources, names = {}, dict[str, list[str]](host=[], schema=[], table=[])
    for alias, host in root.by_name("db_hosts").items():
        engine = host.choice("db_type", {"mysql": "mysql", "redshift": "redshift"})
        names["host"].append(alias)
        for schema, own in host.by_name("schemas").items():
            tables, config = own.by_name("tables"), own.section("db_config")
            names["schema"].append(schema)
            names["table"] += tables
            own.refuse_others()
            if not (_is_in(alias, flags.hosts) and _is_in(schema, flags.schemas)):
                continue
            entries = {
                str(TableName(name, schema if engine == "redshift" else None)): keys
                | {"to": _target(schema, name, asked, flags, is_snowflake)}
                for name, table in tables.items()
                if _is_in(name, flags.tables) and (keys := _table(table, flags))
            }
            if entries:
                sources[f"{alias}_{schema}"] = _connection(config, engine, schema) | {
                    "tables": entries
                }
        host.refuse_others()
    root.refuse_others()
    for kind, given in (("host", flags.hosts), ("schema", flags.schemas), ("table", flags.tables)):
        for name in set(given) - set(names[kind]):
            raise ConfigError(f"{file} has no {kind} {name!r}.{did_you_mean(name, names[kind])}")
    if not sources:
        raise ConfigError(f"{file}: none of the chosen tables takes a {flags.sync} sync")
    destination = (
        {"url": asked.trial} if asked.trial else _snowflake(flags.database or names["schema"][0])
    )
    history = {"schema": flags.target_schema or "production"} if is_snowflake else None
    document = {"destination": destination, "history": history, "sources": sources}
    return Translation(
        file,
        document,
        root.findings,
        _range(flags),
        wording={
            "count_tolerance": "sanity_threshold",
            "--since": "--start-date",
            "--until": "--end-date",
        },
        before_converting=lambda: (
            ["This is the snapshot sync; for another, use `sql2sf --sync ... --convert`."]
            * (flags.sync == "snapshot")
        ),
    )


def _is_in(name: str, chosen: Sequence[str]) -> bool:
    return not chosen or name in chosen


def _target(schema: str, table: str, asked: Asked, flags: Flags, is_snowflake: bool) -> str:
    database = flags.database or schema
    if is_snowflake:
        return asked.target(database, flags.target_schema or "production", table)
    return asked.target(flags.target_schema or f"{database}_production", table)


def _connection(config: Section, engine: str, schema: str) -> Keys:
    database = config.reference("database", "dbname", "db")
    database = Ref(escape(schema)) if engine == "mysql" else database or Ref("dev")
    if (host := config.reference("host")) is None:
        raise config.missing("host")
    url = server_url(engine, host, config.reference("port"), database)
    # Any other key is an option of the URL, such as `sslmode` or `staging`.
    others = config.data.keys() - {"host", "port", "database", "dbname", "db"}
    return {"url": url, "options": {key: config.reference(key) for key in sorted(others)}}


def _table(table: Section, flags: Flags) -> Keys | None:
    """None if it does not take this kind of sync."""
    if (threshold := table.number("sanity_threshold")) is None:
        raise table.missing("sanity_threshold")
    key, step, column = (
        table.names("primary_key"),
        table.number("chunk_size"),
        table.text("date_col"),
    )
    is_chunked, is_incremental = (
        table.flag("unload_in_chunks"),
        table.flag("sync_incremental_support"),
    )
    if is_chunked and not (key and step):
        raise table.wrong("unload_in_chunks", "needs `primary_key` and `chunk_size`")
    keys: Keys = {
        "mode": "replace",
        "adopt": True,
        "checks": {"count_tolerance": threshold},
        "split": {"column": key[0], "step": step} if is_chunked else None,
        "strip": "\n\t\r" if table.flag("wrap_to_stripspecialchars") else None,
        "transient": table.flag("transient") or None,
    }
    table.refuse_others()
    if flags.sync == "snapshot" or (column and (is_incremental or flags.sync == "date_range")):
        return keys | {"cursor": column}
    if flags.tables:
        needed = "sync_incremental_support" if column else "date_col"
        raise table.wrong(needed, f"is needed for a {flags.sync} sync")
    return None


def _range(flags: Flags) -> Keys:
    if flags.sync != "date_range":
        if flags.start_date or flags.end_date:
            raise ConfigError("--start-date and --end-date go with --sync date_range")
        return {"since": "last"} if flags.sync == "incremental" else {}
    if not flags.start_date:
        raise ConfigError("--sync date_range needs --start-date")
    until = flags.end_date and str(flags.end_date + timedelta(days=1))
    return {"since": str(flags.start_date), "until": until}


def _snowflake(database: str) -> Keys:
    if "SNOWFLAKE_ACCOUNT" not in os.environ or "SNOWFLAKE_URL" in os.environ:
        return {"url": Ref("${SNOWFLAKE_URL}")}
    variables = {name: f"SNOWFLAKE_{name.upper()}" for name in _SNOWFLAKE_OPTIONS}
    return {
        "url": server_url("snowflake", Ref("${SNOWFLAKE_ACCOUNT}"), None, Ref(escape(database))),
        "options": {name: Ref(f"${{{v}}}") for name, v in variables.items() if v in os.environ},
    }
