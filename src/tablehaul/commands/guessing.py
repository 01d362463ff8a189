"""`guess`: a pipeline file that states all that was found out about some files."""

from dataclasses import replace
from typing import Any

from tablehaul.commands.previewing import looking
from tablehaul.commands.scaffold import scalar
from tablehaul.config.references import escape
from tablehaul.config.urls import Url
from tablehaul.connectors.protocols import Snapshot
from tablehaul.connectors.state import Existing
from tablehaul.engine.planning import Plan
from tablehaul.engine.reading import Reading, Rereading
from tablehaul.engine.results import Result, TableResult
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.schema.shapes import name_of


def guess_table(run: Run, route: Route) -> TableResult:
    def look(existing: Existing, reading: Reading, snapshot: Snapshot, plan: Plan) -> TableResult:
        found = snapshot.found_settings()
        given = route.job.settings.model_dump(
            exclude_unset=True, exclude_defaults=True, by_alias=True
        )
        columns = {
            column.name: ({"type": name} if (name := name_of(column.type)) else {})
            | found["columns"].get(column.name, {})
            | given.get("columns", {}).get(column.name, {})
            for column in snapshot.table.columns
        }
        columns |= {n: own for n, own in given.get("columns", {}).items() if n not in columns}
        return replace(
            route.succeeded(plan.load.mode, ()), settings={**found, **given, "columns": columns}
        )

    return looking(run, route, look, Rereading(is_thorough=True))


def as_pipeline(result: Result, source: Url) -> str:
    lines = [
        "destination: warehouse.duckdb",
        "sources:",
        f"  {scalar(result.tables[0].source)}:",
        f"    url: {scalar(source.with_password_as('SOURCE_PASSWORD'))}",
        "    tables:",
    ]
    for table in result.tables:
        lines += [
            f"      # {' '.join(''.join(c if c.isprintable() else ' ' for c in note).split())}"
            for note in table.notes
        ]
        lines.append(f"      {scalar(table.table)}:")
        settings = dict(table.settings or {})
        columns = settings.pop("columns", {})
        lines += [f"        {key}: {_value(value)}" for key, value in settings.items()]
        lines += ["        columns:"] * bool(columns)
        lines += [f"          {scalar(name)}: {_value(own)}" for name, own in columns.items()]
    return "\n".join(lines) + "\n"


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{scalar(key)}: {_value(item)}" for key, item in value.items()) + "}"
        )
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return (
        str(value).lower() if isinstance(value, int) else scalar(escape(str(value)), in_list=True)
    )
