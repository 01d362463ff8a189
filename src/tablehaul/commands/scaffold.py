"""`init`: a commented pipeline file from a source's catalog."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import pyarrow as pa

from tablehaul.config.model import SourceSettings
from tablehaul.config.references import escape
from tablehaul.config.tables import TableSettings
from tablehaul.config.urls import Url
from tablehaul.connectors.messages import Selection
from tablehaul.connectors.protocols import Context, DatabaseSource
from tablehaul.connectors.registry import destination_class, source_class
from tablehaul.engine.job import Job
from tablehaul.engine.jobs import find_jobs
from tablehaul.errors import ConfigError, ConnectorError
from tablehaul.frozen import frozen
from tablehaul.schema.tables import Column, Table

_UPDATE_TIME = re.compile(
    r"(date|time|row|sys)?(last)?(update|modifie|modify|modification|change|edite?)d?"
    r"(at|on|time|date|datetime|timestamp|ts|dt)?(utc)?"
)
_CREATION_TIME = re.compile(
    r"(date)?(create|creation|insert|adde)d?(at|on|time|date|timestamp|ts)?"
)
_YAML_WORDS = ("null", "true", "false")


@frozen
class Scaffold:
    text: str
    tables: int
    # The environment variables that took the place of passwords.
    variables: tuple[str, ...]
    warnings: tuple[str, ...]


def scaffold(source: Url, destination: Url, folder: Path) -> Scaffold:
    """`folder` is where the file will be, which is where its relative paths start."""
    address = source.resolve()
    can_merge = "merge" in destination_class(destination.resolve()).modes
    name = address.label
    prefix = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII).upper()
    variables: list[str] = []
    warnings: list[str] = []

    def written(url: Url, variable: str) -> str:
        text = url.with_password_as(variable)
        if text != url.text:
            variables.append(variable)
        return scalar(_moved(text, url, folder))

    lines = [
        "# `tablehaul plan` shows what this file will do, and `tablehaul run` does it.",
        "destination:",
        f"  url: {written(destination, 'DESTINATION_PASSWORD')}",
        "  # schema: raw",
        "",
        "sources:",
        f"  {scalar(name)}:",
        f"    url: {written(source, f'{prefix}_PASSWORD'.replace('DESTINATION', 'SOURCE'))}",
        "    tables:",
        "      # A table with no settings is replaced whole on each run.",
    ]
    with closing(source_class(address)(address, Context(warnings.append))) as connector:
        if not isinstance(connector, DatabaseSource):
            raise ConfigError(
                f"{address} is no database. For files, use `tablehaul guess`; for an API, write a "
                "pipeline."
            )
        catalog = connector.catalog()
        # Where a schema is a database, the URL has chosen one.
        everywhere = address.database is None or address.database != catalog.default_schema
        settings = SourceSettings(
            url=source, tables={"*.*" if everywhere else "*": TableSettings()}
        )
        jobs, _ = find_jobs(name, None, settings, TableSettings(), catalog, lambda _: None)
        if not jobs:
            raise ConnectorError(f"{address} has no table that this user can see")
        for job in jobs:
            lines += [f"      {line}" for line in _entry(connector, job, can_merge, warnings)]
    return Scaffold("\n".join(lines) + "\n", len(jobs), tuple(variables), tuple(warnings))


def _moved(text: str, url: Url, folder: Path) -> str:
    """A relative path, rewritten to start at `folder`."""
    found = re.fullmatch(r"((?:sqlite|duckdb):///)?([^/~$][^?]*)(\?.*)?", text)
    if found is None or url.resolve().path is None or "://" in found[2]:
        return text
    return (found[1] or "") + os.path.relpath(url.base / found[2], folder) + (found[3] or "")


def _entry(connector: DatabaseSource, job: Job, can_merge: bool, warnings: list[str]) -> list[str]:
    try:
        table = connector.describe(Selection(job.table))
    except ConnectorError as error:
        warnings.append(f"{job.label} is left out: {error}")
        return [f"# {scalar(job.label)}:  # cannot be read"]
    lines = [f"{scalar(job.label)}:"]
    if table.comment:
        lines.insert(0, "# " + " ".join("".join(filter(_is_printable, table.comment)).split()))
    if table.has_unseen_columns:
        warnings.append(f"{job.label}: the user may read only some of its columns")
        lines.append(f"  select: {_names(table.names)}  # warning: the user may not read the rest")
    if table.key:
        lines.append(f"  key: {_names(table.key)}")
    cursor = _find_time(table, _UPDATE_TIME)
    if cursor and table.key and can_merge:
        line = f"  cursor: {_names([cursor.name])}"
        indexed = connector.indexed_columns(job.table)
        if indexed is not None and cursor.name not in indexed:
            warnings.append(f"{job.label}: the cursor {cursor.name} has no index")
            line += "  # warning: it has no index, so finding changes scans the whole table"
        lines.append(line)
    elif cursor:
        obstacle = "needs a unique `key`" if can_merge else "this destination cannot merge"
        lines.append(f"  # cursor: {_names([cursor.name])}  # {obstacle}")
    else:
        lines += [
            f"  # cursor: {_names([column.name])}  # finds new rows, but misses updates"
            for column in (_find_time(table, _CREATION_TIME), _find_serial(table))
            if column
        ]
    return lines


def _is_printable(character: str) -> bool:
    return character.isprintable() or character.isspace()


def _find_time(table: Table, pattern: re.Pattern[str]) -> Column | None:
    for column in table.columns:
        arrow = column.type.arrow
        letters = re.sub(r"[\W_]", "", column.name.lower())
        # Where a time is kept as text or a number, only its name says that it is one.
        is_time = pa.types.is_timestamp(arrow) or pa.types.is_date(arrow) or letters.endswith("at")
        if is_time and pattern.fullmatch(letters):
            return column
    return None


def _find_serial(table: Table) -> Column | None:
    for column in table.columns:
        is_id = table.key == (column.name,) or column.name.lower() == "id"
        if is_id and pa.types.is_integer(column.type.arrow):
            return column
    return None


def _names(names: Sequence[str]) -> str:
    spelled = [scalar(escape(name), in_list=True) for name in names]
    return spelled[0] if len(names) == 1 else f"[{', '.join(spelled)}]"


def scalar(text: str, *, in_list: bool = False) -> str:
    plain = r"[A-Za-z_][\w.]*" if in_list else r"[A-Za-z_./$][\w./:@${}?=&%+-]*(?<!:)"
    if re.fullmatch(plain, text) and text.lower() not in _YAML_WORDS:
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)
