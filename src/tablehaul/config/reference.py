"""The JSON Schema of a pipeline file, and its reference page, both made from the model."""

import ast
import inspect
import json
import re
from collections.abc import Iterator
from datetime import timedelta
from functools import cache
from itertools import pairwise
from typing import Any, get_args

from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from tablehaul.config import files, model, monitoring, tables
from tablehaul.config.base import Settings
from tablehaul.config.http import HttpSettings

SECTIONS: dict[type[Settings], str] = {
    model.Pipeline: "Top level",
    model.DestinationSettings: "destination",
    model.SourceSettings: "A source",
    tables.TableSettings: "A table",
    tables.ColumnSettings: "A column",
    tables.CheckSettings: "checks",
    tables.SplitSettings: "split",
    files.WriteSettings: "write",
    HttpSettings: "http",
    model.SshSettings: "ssh",
    monitoring.HistorySettings: "history",
    monitoring.SmtpSettings: "smtp",
}
_INCLUDE = "[Other files](pipeline.md#includes) to merge in: a path, a pattern or a list of them."
_MAY_INCLUDE = (model.Pipeline, model.SourceSettings)
_REFERENCE = {"type": "string", "pattern": r"\$\{"}
_NAMES = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}


@cache
def meanings(settings: type) -> dict[str, str]:
    """The string below each field. pydantic's own way to read them would slow every start."""
    found = {}
    for each in (base for base in settings.__mro__ if issubclass(base, Settings)):
        [definition] = ast.parse(inspect.getsource(each)).body
        assert isinstance(definition, ast.ClassDef)
        for field, text in pairwise(definition.body):
            if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                found[ast.unparse(field.target)] = " ".join(ast.literal_eval(text.value).split())
    return found


def _keys(settings: type[Settings]) -> Iterator[tuple[str, FieldInfo, str]]:
    """In the order in which they are explained."""
    for name, meaning in meanings(settings).items():
        field = settings.model_fields[name]
        if meaning:
            yield field.alias or name, field, meaning


class _Generator(GenerateJsonSchema):
    def callable_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": "string"}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    """It takes every form that a file may: one name for a list, `${NAME}` for any value."""
    schema = model.Pipeline.model_json_schema(schema_generator=_Generator)
    definitions = schema["$defs"]
    for settings in SECTIONS:
        own = definitions.get(settings.__name__, schema)
        given, own["properties"] = own["properties"], {}
        for key, _, meaning in _keys(settings):
            own["properties"][key] = _loosened(given[key]) | {"description": _plain(meaning)}
        if settings in _MAY_INCLUDE:
            # What is missing may be in an included file.
            own["properties"]["include"] = _NAMES | {"description": _plain(_INCLUDE)}
            own.pop("required")
    table, source = (
        definitions[name]["properties"] for name in ("TableSettings", "SourceSettings")
    )
    table["filter"] = table["where"]
    by_name = _loosened(
        {"type": "object", "additionalProperties": {"$ref": "#/$defs/TableSettings"}}
    )
    listed = {"type": "array", "items": {"anyOf": [_loosened({"type": "string"}), by_name]}}
    source["tables"] = {"anyOf": [by_name, listed], "description": source["tables"]["description"]}
    schema["properties"]["destination"]["anyOf"].append({"type": "string"})
    return {"$schema": _Generator.schema_dialect, **schema, "title": "tablehaul pipeline"}


def _loosened(schema: Any) -> Any:
    if not isinstance(schema, dict) or not schema:
        return schema
    if "anyOf" in schema:
        forms = [form for each in schema["anyOf"] for form in _loosened(each).get("anyOf", [each])]
        return {"anyOf": list({json.dumps(form): form for form in forms}.values())}
    kind = schema.get("type")
    schema = {k: v for k, v in schema.items() if k not in ("format", "writeOnly")}
    if kind == "array":
        item = _loosened(schema["items"])
        return {"anyOf": [schema | {"items": item}, *item["anyOf"]]}
    if kind == "object":
        schema["additionalProperties"] = _loosened(schema.get("additionalProperties", True))
    if kind == "string" and "enum" not in schema:
        # YAML types what is not quoted, and tablehaul reads it as text.
        schema["type"] = ["string", "number", "boolean"]
    is_scalar = kind not in (None, "object", "null")
    is_boolean = [{"enum": ["yes", "no", "on", "off"]}] * (kind == "boolean")
    return {"anyOf": [schema, *is_boolean, *[_REFERENCE] * is_scalar, {"type": "null"}]}


def _plain(markdown: str) -> str:
    return re.sub(r"\[([^]]*)]\([^)]*\)", r"\1", markdown)


def reference_page() -> str:
    lines = [
        "# Configuration reference",
        "",
        "Every key of a [pipeline file](pipeline.md). `make docs` writes this page from the model.",
    ]
    for settings, title in SECTIONS.items():
        lines += ["", f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        for key, field, meaning in _keys(settings):
            choices = ", ".join(f"`{choice}`" for choice in _choices(field.annotation))
            lines.append(
                f"| `{key}` | {_default(key, field)} | "
                f"{meaning}{f' One of {choices}.' * bool(choices)} |"
            )
        lines += [f"| `include` | | {_INCLUDE} |"] * (settings in _MAY_INCLUDE)
    return "\n".join([*lines, ""])


def _choices(annotation: Any) -> list[str]:
    parts = get_args(annotation)
    return [c for part in parts for c in ([part] if isinstance(part, str) else _choices(part))]


def _default(key: str, field: FieldInfo) -> str:
    value = field.default
    if field.is_required():
        return "required"
    if isinstance(value, timedelta):
        return f"`{value.days}d`"
    if key.endswith("_size"):
        return f"`{value >> 20}MB`"
    if key == "max_deletes":
        return f"`{value:.0%}`"
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    return f"`{value}`" if value and isinstance(value, int | float | str) else ""


if __name__ == "__main__":
    print(reference_page(), end="")
