"""An Embulk job: an input, filters and an output."""

import os
import re
from pathlib import Path

from tablehaul.compat.embulk.config import read_config, write_diff
from tablehaul.compat.embulk.connections import DATABASES
from tablehaul.compat.embulk.filters import apply_filter
from tablehaul.compat.embulk.inputs import Input, database_input, file_input
from tablehaul.compat.embulk.outputs import database_output, file_output
from tablehaul.compat.sections import Section
from tablehaul.compat.translation import (
    Asked,
    Keys,
    Translation,
    in_destination,
    origin_of,
    verbatim,
)
from tablehaul.connectors.protocols import Destination
from tablehaul.connectors.state import Existing
from tablehaul.engine.results import Result
from tablehaul.errors import ConfigError
from tablehaul.schema.names import TableName, digest, split_name

_FILES = ("file", "s3")
_WORDING = {
    "`on_bad_row: reject`": "`stop_on_invalid_record: false`",
    "`missing_fields: allow`": "`allow_optional_columns: true`",
    "`extra_fields`": "`allow_extra_columns`",
    "`key`": "`merge_keys`",
    "`mode: append`": "`mode: insert`",
    "`encoding`": "`charset`",
}


def translate(file: Path, asked: Asked, diff: Path | None) -> Translation:
    """A trial neither reads nor writes the diff file."""
    root = read_config(file, None if asked.trial else diff)
    source, target, execution = root.section("in"), root.section("out"), root.section("exec")
    kind = source.choice("type", {name: name for name in (*_FILES, *DATABASES)})
    given = (
        file_input(source, kind, remembers=diff is not None)
        if kind in _FILES
        else database_input(source, kind, file, asked)
    )
    filters = root.sections("filters")
    for filter in filters if asked.looks else ():
        apply_filter(filter, given.columns)
    out_kind = target.choice(
        "type", {name: name for name in (*_FILES, "stdout", "bigquery", *DATABASES)}
    )
    if out_kind in (*_FILES, "stdout"):
        output = file_output(target, out_kind, given.columns)
    else:
        output = database_output(
            target, out_kind, given.columns, asked, has_cursor=given.is_incremental and asked.looks
        )
    destination = {"url": asked.trial} if asked.trial else output.destination
    table = given.table | {
        k: v for k, v in output.table.items() if not (asked.trial and k == "write")
    }
    if output.is_file:
        table = _into_one_file(given, table, asked)
    else:
        _heed_hooks(given, table, target, asked, remembers=diff is not None)
        _into_a_table(given, table, source, destination, file, asked)
    _finish_columns(given, table)
    name = _source_name(file)
    # One config may load one table after another, by a variable.
    label = source.text("table") if given.relation and not output.is_file else None
    label = label or output.name
    if table.get("cursor") and asked.looks:
        name = _apart(
            name, str(label), origin_of(given.source, file), destination, table["to"], file
        )
    document = {
        "destination": destination,
        "workers": min(execution.number("max_threads") or 0, 256) or None,
        "executor": None if asked.trial else _executor(execution),
        "retries": min(target.number("retry_limit") or 0, 100) or None,
        "sources": {name: given.source | {"tables": {str(TableName(label)): table}}},
    }
    execution.no_effect(*execution.data.keys() - {"max_threads", "type"})
    for section in (root, source, target):
        section.warn_of_others()

    def after_run(result: Result) -> None:
        if (
            diff
            and not asked.trial
            and result.tables
            and result.tables[0].status in ("ok", "differs")
        ):
            write_diff(diff, given.position(result.tables[0]))

    def before_converting() -> list[str]:
        if given.is_incremental and output.is_file:
            raise ConfigError(
                "an incremental job into one file cannot be converted, since only its diff file "
                "has its position. Keep to `embulk run`, or append to a folder with a `cursor`."
            )
        is_frozen = table["mode"] == "replace" and table.get("start_at")
        return ["Each run replaces the table with all the files after `start_at`."] * bool(
            is_frozen
        )

    options = {"follows_start": bool(diff) and not asked.trial}
    return Translation(
        file,
        document,
        root.findings,
        options,
        before_run=given.before_run if diff and not asked.trial else lambda: None,
        after_run=after_run,
        wording=_WORDING,
        before_converting=before_converting,
    )


def _executor(execution: Section) -> str | None:
    has_yarn = os.environ.keys() & {"HADOOP_CONF_DIR", "YARN_CONF_DIR"}
    kinds = {"local": None, "mapreduce": "spark:yarn" if has_yarn else "spark"}
    executor: str | None = execution.choice("type", kinds, "local")
    return executor


def _source_name(file: Path) -> str:
    """Jobs that load one table keep their states apart by it."""
    return re.sub(r"(\.ya?ml)?(\.liquid)?$", "", file.name).replace(".", "_") or "embulk"


def _apart(name: str, label: str, origin: str, destination: Keys, to: str, file: Path) -> str:
    """One config, or several of one name, may load a table from one database after another."""
    states = in_destination(destination, file, lambda opened: _inspect(opened, to)).states
    holders = (s.origin for s in states if (s.key.source, s.key.source_table) == (name, label))
    return name if next(holders, origin) == origin else f"{name}_{digest(origin, size=6)}"


def _heed_hooks(
    given: Input, table: Keys, target: Section, asked: Asked, *, remembers: bool
) -> None:
    """Hooks may count on each run bringing just the rows that Embulk would read."""
    if table["mode"] == "replace":
        if given.is_incremental and remembers and table["after"]:
            raise target.unsupported(
                "after_load",
                "with `incremental` and a replacing mode it would see all rows each time. Use "
                "`mode: insert`, and delete the rows at the end of `after_load`",
            )
    elif table["before"] and not remembers:
        relation = given.relation
        if relation is None:
            table["changed_files"] = "all"
        elif given.is_incremental and asked.looks:
            given.is_incremental = False
            given.columns.conditions.append(relation.between([]))
            if relation.has_placeholders:
                table["query"] = verbatim(relation.whole_query())


def _into_a_table(
    given: Input,
    table: Keys,
    source: Section,
    destination: Keys,
    file: Path,
    asked: Asked,
) -> None:
    relation = given.relation
    if table.pop("order_by", None):
        source.findings.unheeded.append("order_by")
    if table["mode"] == "replace":
        table["changed_files"] = None
        source.findings.unheeded += ["incremental"] * given.is_incremental
        if relation and relation.has_placeholders:
            table["query"] = verbatim(relation.whole_query())
        return
    if relation and table["mode"] == "merge" and not table["key"] and asked.looks:
        names = in_destination(destination, file, lambda opened: _primary_key(opened, table["to"]))
        by_name = {
            field.name.lower(): field.origin for field in (given.columns.fields if names else ())
        }
        table["key"] = [by_name.get(name.lower(), name) for name in names]
    if relation and given.is_incremental and relation.cursors:
        start = next(iter(relation.last), None)
        table |= {
            "cursor": relation.cursors,
            "start_at": start,
            "start_is_done": bool(start) or None,
            "start_ties": relation.last[1:],
        }
        given.before_run = relation.note_last_row
        given.position = lambda result: (
            {"last_record": relation.record_at(result.position)} if result.position else {}
        )


def _inspect(destination: Destination, to: str) -> Existing:
    return destination.inspect(destination.locate(TableName(*reversed(split_name(to)))))


def _primary_key(destination: Destination, to: str) -> tuple[str, ...]:
    table = _inspect(destination, to).table
    return table.key if table else ()


def _into_one_file(given: Input, table: Keys, asked: Asked) -> Keys:
    """A file keeps no state, so an incremental job reads just what lies after its `last_record`."""
    table |= {"mode": "replace", "changed_files": None}
    relation = given.relation
    if relation and relation.has_placeholders:
        table["query"] = verbatim(relation.whole_query())
    if relation and given.is_incremental and asked.looks:
        highest = relation.highest()
        given.columns.conditions.append(relation.between(highest))
        table["order_by"] = ", ".join(map(given.columns.quote, relation.cursors))
        given.position = lambda result: {"last_record": highest} if highest else {}
    return table


def _finish_columns(given: Input, table: Keys) -> None:
    columns, relation = given.columns, given.relation
    table |= columns.table_keys()
    conditions = list(filter(None, [table.get("where"), *columns.conditions]))
    table["where"] = (
        conditions[0]
        if len(conditions) == 1
        else " AND ".join(f"({c}\n)" for c in conditions) or None
    )
    copies = {
        name: keys.pop("copy_of")
        for name, keys in (table["columns"] or {}).items()
        if relation and "copy_of" in keys
    }
    if relation and copies:
        quote = columns.quote
        rows = (
            f"(\n{table['query']}\n)"
            if table["query"]
            else ".".join(map(quote, split_name(table["table"])))
        )
        added = ", ".join(f"q.{quote(origin)} AS {quote(name)}" for name, origin in copies.items())
        table |= {"table": None, "query": f"SELECT q.*, {added} FROM {rows} q"}
        table["key"] = table.get("key") or relation.primary_key()
