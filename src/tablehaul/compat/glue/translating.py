"""A Glue-extract config, and the payload of one execution."""

import json
import os
from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Any

from tablehaul.compat.glue.aws import Extract, Topic, Tracking
from tablehaul.compat.sections import Findings, Ref, Section, read_section
from tablehaul.compat.translation import Asked, Keys, Translation, server_url
from tablehaul.config.document import read_limited
from tablehaul.config.references import escape
from tablehaul.errors import ConfigError, did_you_mean
from tablehaul.frozen import frozen
from tablehaul.schema.names import split_name

TIME_COLUMN = "jdbc_extract_time"
TABLE_KEYS = (
    "partition_column", "lower_bound", "upper_bound", "extract_type", "hwm_col_name",
    "hwm_column_type", "lwm_value", "hwm_value", "repartition_dataframe", "extract_s3_partitions",
    "num_partitions", "fetchsize", "worker_no", "worker_type",
)  # fmt: skip
_ENGINES = {"postgres": "postgresql", "postgresql": "postgresql", "mysql": "mysql"}
_ADDED = {
    "hash": {"row_hash": True},
    TIME_COLUMN: {"load_time": True, "time_format": "%Y-%m-%d_%H-%M-%S"},
}


@frozen
class Flags:
    payload: str | None = None  # JSON, or a file that holds it
    extract_table: str | None = None
    bounds: str = "split"
    extract_s3_uri: str | None = None
    tracking_table: str | None = None
    topic: str | None = None
    reingest: bool = False
    overrides: Mapping[str, str] = field(default_factory=dict)  # of every table's keys


def _payload(given: str | None) -> dict[str, Any]:
    if given is None:
        return {}
    try:
        payload = json.loads(given if given.lstrip().startswith("{") else read_limited(Path(given)))
    except ValueError as error:
        raise ConfigError(f"--payload is not JSON: {error}") from None
    known = ("extract_tables", "source_name", "reingest")
    for key in payload if isinstance(payload, dict) else ["a list"]:
        if key not in known:
            raise ConfigError(f"--payload has {key!r}, and takes {', '.join(known)}")
    return dict(payload)


def translate(config: Path, asked: Asked, flags: Flags = Flags()) -> Translation:
    """`config` may be a folder, in which the payload's `source_name` finds the file."""
    payload = _payload(flags.payload)
    payload |= {"extract_tables": flags.extract_table} if flags.extract_table else {}
    file = config / f"{payload.get('source_name')}.yml" if config.is_dir() else config
    root = read_section(file, Findings())
    name, extract = root.required("source_name"), root.section("extract")
    if payload.get("source_name") not in (None, name, file.stem):
        raise ConfigError(
            f"the payload is for {payload['source_name']!r}, but {file} is for {name!r}"
        )
    defaults = extract.section("default_arguments")
    database = extract.over({k: v for k, v in defaults.data.items() if k.startswith("db_")})
    _check_the_rest(root, extract, defaults)
    db_name, listed = (
        database.required("db_name"),
        (extract if extract.raw("tables") else root).by_name("tables"),
    )
    inherited = {key: value for key, value in defaults.data.items() if key in TABLE_KEYS}
    tables = {key: listed[key].over(inherited) for key in _chosen(payload, listed, file)}
    for table in tables.values():
        table.data.update(flags.overrides)
    extracts = {key: _extract(db_name, key, table) for key, table in tables.items()}

    is_live = not asked.trial
    tracking = (
        Tracking(flags.tracking_table or _tracking_table(), name)
        if is_live
        else Tracking(None, name)
    )
    resumed = tracking.positions(extracts) if asked.looks else {}
    place = asked.trial.resolve() if asked.trial else None
    is_folder = place is None or place.engine == "files"
    entries = {
        key: _table(table, extracts[key], resumed, flags, is_folder=is_folder)
        | {"to": asked.target(*split_name(key))}
        for key, table in tables.items()
    }
    topic = Topic(flags.topic, name, root.names("source_owners") if is_live else [])
    source = _connection(database) | {
        "owners": topic.arn() if asked.looks else None,
        "notify": "always" if is_live else None,
        "defaults": {
            "adopt": True,
            "columns": _ADDED,
            "write": {"schema_folders": True} if is_folder else None,
        },
        "tables": entries,
    }
    bucket = Ref(
        (asked.destination or "") if place else flags.extract_s3_uri or "s3://${extract_s3_bucket}"
    )
    if place and place.path:
        bucket = Ref(escape(str(place.path)))
    start, mark, options = bucket.partition("?")
    url = (
        Ref(f"{start.rstrip('/')}/{escape(name)}/{escape(db_name)}{mark}{options}")
        if is_folder
        else asked.trial
    )
    reingests = flags.reingest or str(payload.get("reingest")).lower() in ("true", "y", "1")

    def before_run() -> None:
        topic.set_up(root.findings)
        tracking.begin(extracts.values())

    return Translation(
        file,
        {"destination": {"url": url}, "sources": {name: source}},
        root.findings,
        {
            "full_refresh": reingests,
            "follows_start": bool(resumed)
            and len(resumed) == sum(e.is_partial for e in extracts.values()),
        },
        before_run=before_run,
        has_other_destination=not is_live,
        after_run=lambda result: tracking.end(extracts, result),
    )


def _check_the_rest(root: Section, extract: Section, defaults: Section) -> None:
    """Where the job runs is for `deploy`."""
    connection = ("db_engine", "db_secret", "db_port", "db_name")
    for section in (root, extract):
        section.choice("source_type", {"jdbc": None}, "jdbc")
        section.raw("tables", "source_owners")
    extract.choice("job_type", dict.fromkeys(("glue", "emr", "ecs")), "glue")
    extract.no_effect("job_type", "script_name", "arguments")
    root.no_effect("transform", "load")
    extract.raw(*connection)
    defaults.raw(*TABLE_KEYS, *connection)
    for section in (root, extract, defaults):
        section.refuse_others()


def _chosen(payload: Mapping[str, Any], listed: Mapping[str, Section], file: Path) -> list[str]:
    asked = payload.get("extract_tables", "*")
    names = [str(n).strip() for n in (asked if isinstance(asked, list) else str(asked).split(","))]
    if not names:
        raise ConfigError('`extract_tables` is empty; "*" means all')
    for name in names:
        if name not in (*listed, "*"):
            raise ConfigError(f"{file} has no table {name!r}.{did_you_mean(name, listed)}")
    return [key for key in listed if key in names or "*" in names]


def _tracking_table() -> str | None:
    project, stage = os.environ.get("project_name"), os.environ.get("sdlc_stage")
    by_project = f"{project}_{stage}_extract_tracking_table" if project and stage else None
    return os.environ.get("extract_tracking_table") or by_project


def _connection(database: Section) -> Keys:
    secret = escape(database.required("db_secret"))
    host, user, password = (
        Ref(f"${{aws:{secret}#db_{field}}}") for field in ("host", "user", "password")
    )
    engine = database.choice("db_engine", _ENGINES)
    url = server_url(engine, host, database.reference("db_port"), database.reference("db_name"))
    return {"url": url, "options": {"user": user, "password": password}}


def _extract(db_name: str, key: str, table: Section) -> Extract:
    return Extract(
        f"{db_name}.{key}",
        table.choice("extract_type", {"FE": "FE", "PE": "PE"}, "FE"),
        table.text("hwm_col_name"),
        table.text("hwm_column_type"),
        table.text("partition_column"),
        table.text("lwm_value"),
        table.text("hwm_value"),
    )


def _table(
    table: Section,
    extract: Extract,
    resumed: Mapping[str, str | None],
    flags: Flags,
    *,
    is_folder: bool,
) -> Keys:
    column, lower, upper = (
        extract.partition_column,
        table.text("lower_bound"),
        table.text("upper_bound"),
    )
    partitions = table.number("num_partitions") or 1
    folders = [
        name.strip() for text in table.names("extract_s3_partitions") for name in text.split(",")
    ]
    table.no_effect(
        "hwm_column_type", "repartition_dataframe", "fetchsize", "worker_no", "worker_type"
    )
    table.refuse_others()
    keys: Keys = {
        "mode": "replace",
        "partition_by": [TIME_COLUMN, *filter(None, folders)] if is_folder else None,
    }
    if column and partitions > 1:
        keys["split"] = {"column": column, "partitions": partitions, "lower": lower, "upper": upper}
    if extract.type == "FE":
        return keys
    if not (extract.column or column):
        raise table.wrong("extract_type", "is PE, which needs `hwm_col_name` or `partition_column`")
    keys |= {"mode": "append", "cursor": extract.column or column}
    if not extract.column or flags.bounds == "filter":
        keys["where"] = _between(table, column, lower, upper)
    if extract.key in resumed:
        return keys | {"start_at": resumed[extract.key]}
    if not extract.column:
        return keys
    return keys | {
        "start_at": extract.lowest,
        "first_until": None if extract.highest == "-1" else extract.highest,
    }


def _between(table: Section, column: str | None, lower: str | None, upper: str | None) -> str:
    """With no quotes, as the framework has it; so the name has to be a plain one."""
    if not (column and lower and upper):
        raise table.wrong("extract_type", "is PE, and `partition_column` or a bound is missing")
    if not column.isidentifier():
        raise table.wrong("partition_column", "should be a plain name")
    for key, bound in (("lower_bound", lower), ("upper_bound", upper)):
        if bound.strip("0123456789-+:. T"):
            raise table.wrong(key, "should be a number or a time")
    low, high = (
        b if b.lstrip("-").replace(".", "", 1).isdecimal() else f"'{b}'" for b in (lower, upper)
    )
    return f"{column} BETWEEN {low} AND {high}"
