"""Druzhba's folder of YAML files."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from tablehaul.compat.druzhba import state
from tablehaul.compat.druzhba.tables import Database, Names, table_keys
from tablehaul.compat.sections import Findings, Ref, Section, read_section
from tablehaul.compat.translation import Asked, Keys, Translation, in_destination, server_url
from tablehaul.config.references import escape
from tablehaul.config.urls import Url
from tablehaul.connectors.protocols import Destination
from tablehaul.engine.results import Result
from tablehaul.errors import ConfigError, did_you_mean
from tablehaul.frozen import frozen
from tablehaul.schema.names import TableName, split_name

_ON_REPLACING = (
    "To replace them, empty the table first; to keep them, choose another table with `to` (--to)."
)
_ENGINES = {"postgres": "postgresql", "mysql": "mysql", "mssql": "mssql"}


@frozen
class Flags:
    database: str | None = None
    tables: Sequence[str] = ()
    is_dry: bool = False  # a variable that is not set is empty
    rebuild: bool = False


@frozen
class _Source:
    alias: str
    entry: Section
    file: Section
    tables: list[tuple[Names, Section]]


def translate(folder: Path, asked: Asked, flags: Flags = Flags()) -> Translation:
    def as_reference(value: str) -> str:
        return re.sub(r"\$\$\{(\w+)}", r"${\1:-}" if flags.is_dry else r"${\1}", escape(value))

    root = read_section(folder / "_pipeline.yaml", Findings(), as_reference)
    listed = [_read_source(entry, folder, as_reference) for entry in root.sections("sources")]
    feeds = Counter((n.schema, n.table) for source in listed for n, _ in source.tables)
    aliases = [source.alias for source in listed]
    if flags.database and flags.database not in aliases:
        raise ConfigError(
            f"there is no source {flags.database!r}.{did_you_mean(flags.database, aliases)}"
        )
    sources, tracked = Keys(), dict[str, state.Tracked]()
    for source in listed:
        if source.alias == flags.database or (
            source.entry.flag("enabled", default=True) and not flags.database
        ):
            keys = _source_keys(source, folder, asked, flags, feeds, tracked)
            sources |= {source.alias: keys} if keys["tables"] else {}
    if not sources:
        raise ConfigError(f"{folder}: no table is enabled")
    destination, places = _destination(root, asked), _places(root, asked)
    root.refuse_others()

    indexed = {name: table for name, table in tracked.items() if table.is_indexed}
    values: dict[str, list[str]] = {}

    def set_starts(opened: Destination) -> None:
        values.update(state.read_index(opened, places.index, indexed))
        for alias, source in sources.items():
            for entry, keys in source["tables"].items():
                if (name := f"{alias}.{entry}") in indexed:
                    keys |= state.starting_keys(opened, indexed[name], values.get(name, []))

    def after_run(result: Result) -> None:
        loaded = [
            (tracked[name], table, values.get(name, []))
            for table in result.tables
            if table.status in ("ok", "differs") and (name := f"{table.source}.{table.entry}")
        ]
        if loaded:
            in_destination(
                destination, folder, lambda d: state.write_state(d, places, loaded), writes=True
            )

    if indexed and asked.looks:
        in_destination(destination, folder, set_starts)
    defaults = {"adopt": True, "template_values": "raw"}
    document = {"destination": destination, "defaults": defaults, "sources": sources}
    return Translation(
        folder,
        document,
        root.findings,
        {"follows_start": bool(values)},
        after_run=after_run,
        wording={
            "`key`": "`primary_key`",
            _ON_REPLACING: "To refresh one source's rows, give it a `truncate_file`.",
        },
    )


def _read_source(entry: Section, folder: Path, as_reference: Callable[[str], str]) -> _Source:
    alias = entry.required("alias")
    path = folder / f"{entry.text('config_name') or alias}.yaml"
    if not path.exists() and not entry.flag("enabled", default=True):
        return _Source(alias, entry, entry.section("config"), [])
    file = read_section(path, entry.findings, as_reference)
    return _Source(
        alias, entry, file, [(Names.of(table), table) for table in file.sections("tables")]
    )


def _source_keys(
    source: _Source,
    folder: Path,
    asked: Asked,
    flags: Flags,
    feeds: Counter[tuple[str, str]],
    tracked: dict[str, state.Tracked],
) -> Keys:
    entry, file, own = source.entry, source.file, source.entry.section("config")
    engine = entry.choice("type", _ENGINES)
    urls = (_url(section) for section in (own, file))
    url = next(filter(None, list(urls)), Ref(f"${{{source.alias.upper()}_DATABASE_URL}}"))
    data = file.section("data").data | own.section("data").data
    schema = own.section("data").text("object_schema_name") or file.section("data").text(
        "object_schema_name"
    )
    name = own.text("override_db_name") or schema or ""
    # If it cannot be, the run says why.
    with suppress(ConfigError):
        name = name or (Url(url, folder).resolve().database or "" if asked.looks else "")
    entry.raw("enabled")
    for section in (entry, file, own):
        section.refuse_others()
    database = Database(source.alias, engine, folder, data, name, bool(asked.trial))
    known = [names.source for names, _ in source.tables]
    for wanted in set(flags.tables) - set(known):
        raise ConfigError(f"{source.alias} has no table {wanted!r}.{did_you_mean(wanted, known)}")
    tables = {}
    for names, table in source.tables:
        if not (
            names.source in flags.tables if flags.tables else table.flag("enabled", default=True)
        ):
            continue
        is_shared = feeds[names.schema, names.table] > 1
        if is_shared and flags.rebuild:
            raise ConfigError(
                f"--rebuild would drop the other sources' rows of {names.schema}.{names.table}. "
                "Drop that table yourself and run every source, or leave it out with --tables."
            )
        keys = table_keys(table, names, database, is_shared=is_shared)
        is_first = names == next(n for n, _ in source.tables if n.source == names.source)
        label = names.source if is_first else f"{names.source}_{names.schema}_{names.table}"
        to = asked.target(names.schema, names.table)
        tables[label] = {"to": to, "table": None if keys["query"] else names.source} | keys
        # A table that is listed twice has a position for each, and Druzhba's key is the first's.
        key = (source.alias, table.text("override_db_name") or name, label)
        tracked[f"{source.alias}.{label}"] = state.Tracked(
            key,
            engine,
            TableName(*reversed(split_name(to))),
            keys["mode"] != "replace",
            keys.get("lookback_runs") or 0,
            keys["mode"] == "append",
            "cursor" in keys,
            None if is_shared else (table.text("index_column") or "").lower(),
        )
    return {
        "url": url,
        "engine": engine,
        "options": {"database": schema} if schema else None,
        "folder": folder.absolute(),
        "tables": tables,
    }


def _url(section: Section) -> Ref | None:
    given, variable = section.reference("connection_string"), section.text("connection_string_env")
    return given or (Ref(f"${{{variable}}}") if variable else None)


def _destination(root: Section, asked: Asked) -> Keys:
    connection, s3 = root.section("connection"), root.section("s3")
    host, port, database, user, password = (
        connection.reference(key) for key in ("host", "port", "database", "user", "password")
    )
    url, bucket, prefix = (
        connection.reference("url"),
        s3.reference("bucket"),
        s3.reference("prefix"),
    )
    role, certificate = root.reference("iam_copy_role"), root.reference("redshift_cert_path")
    for section in (connection, s3):
        section.refuse_others()
    if asked.trial:
        return {"url": asked.trial}
    if not (url or host):
        raise connection.missing("url")
    if asked.looks and not connection.resolved(url or host or Ref("")):
        raise connection.wrong("url" if url else "host", "is empty; is its variable set?")
    options: Keys = {} if url else {"user": user, "password": password}
    url = url or server_url("redshift", host or Ref(""), port, database)
    if not bucket:
        return {"url": url, "options": options}
    has_scheme = s3.resolved(bucket).startswith("s3://")
    options |= {
        "staging": Ref(f"{'s3://' * (not has_scheme)}{bucket}/{prefix or ''}"),
        "iam_role": role,
    }
    if certificate and root.resolved(certificate):
        options |= {
            "sslmode": "verify-ca",
            "sslrootcert": Path(root.resolved(certificate)).absolute(),
        }
    elif "sslmode=" not in connection.resolved(url):
        options["sslmode"] = "require"
    return {"url": url, "engine": "redshift", "options": options}


def _places(root: Section, asked: Asked) -> state.Places:
    def named(schema: str | None, table: str | None) -> TableName | None:
        return TableName(*reversed(split_name(asked.target(schema, table)))) if table else None

    index, monitors = root.section("index"), root.section("monitor_tables")
    schema = monitors.text("schema")
    places = state.Places(
        named(index.text("schema") or "public", index.text("table") or "pipeline_table_index")
        or TableName(""),
        named(schema, monitors.text("extract_monitor_table")),
        named(schema, monitors.text("load_monitor_table")),
    )
    for section in (index, monitors):
        section.refuse_others()
    return places
