"""What a pipeline says. Files, the command line and the Python API all build this."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    model_validator,
)

from tablehaul.config.urls import Url
from tablehaul.schema.names import split_name

Mode = Literal["replace", "append", "merge"]

PLACEHOLDER = re.compile(r"\{(\w*)\}")


def _as_url(value: object) -> Url:
    if not isinstance(value, str | Path | Url):
        raise ValueError("should be a URL or a path")
    return Url.of(value)


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_table_mapping(value: object) -> object:
    """Allow a list of names, and names with nothing after the colon."""
    if isinstance(value, list):
        entries = [entry if isinstance(entry, dict) else {str(entry): None} for entry in value]
        value = {name: settings for entry in entries for name, settings in entry.items()}
    if isinstance(value, dict):
        return {name: {} if settings is None else settings for name, settings in value.items()}
    return value


def _check_target(template: str) -> str:
    for name in PLACEHOLDER.findall(template):
        if name not in ("source", "schema", "table"):
            raise ValueError(f"{{{name}}} is unknown; use {{source}}, {{schema}} or {{table}}")
    if not 1 <= len(split_name(template)) <= 3:
        raise ValueError("should be table, schema.table or database.schema.table")
    return template


Text = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Text], BeforeValidator(_as_list)]
SomeNames = Annotated[list[Text], Field(min_length=1), BeforeValidator(_as_list)]
Place = Annotated[Url, PlainValidator(_as_url, json_schema_input_type=str)]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, populate_by_name=True, hide_input_in_errors=True
    )


class ColumnSettings(Settings):
    rename: Text | None = None
    type: Literal["text", "binary"] | None = None


class TableSettings(Settings):
    enabled: bool = True
    to: Annotated[str, AfterValidator(_check_target)] | None = None
    mode: Mode | None = None
    key: SomeNames | None = None
    cursor: SomeNames | None = None
    where: Text | None = None
    select: SomeNames | None = None
    exclude: Names = []
    columns: dict[str, ColumnSettings] = {}
    except_: Names = Field(default=[], alias="except")

    def over(self, defaults: "TableSettings") -> "TableSettings":
        """These settings, with `defaults` for what they leave out. Exclusions add up."""
        written = {name: getattr(self, name) for name in self.model_fields_set}
        written["exclude"] = [*defaults.exclude, *self.exclude]
        written["except_"] = [*defaults.except_, *self.except_]
        written["columns"] = {**defaults.columns, **self.columns}
        return defaults.model_copy(update=written)


class SourceSettings(Settings):
    url: Place
    enabled: bool = True
    connections: int = Field(default=4, ge=1, le=256)
    defaults: TableSettings = TableSettings()
    tables: Annotated[
        dict[str, TableSettings], Field(min_length=1), BeforeValidator(_as_table_mapping)
    ]


class DestinationSettings(Settings):
    url: Place
    schema_: Text | None = Field(default=None, alias="schema")
    lock_timeout: float = Field(default=60, ge=0, le=86_400)

    @model_validator(mode="before")
    @classmethod
    def _allow_bare_url(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str | Path | Url) else value


class Pipeline(Settings):
    """Sources, their tables and one destination."""

    destination: DestinationSettings
    sources: dict[str, SourceSettings] = Field(min_length=1)
    defaults: TableSettings = TableSettings()
    workers: int | None = Field(default=None, ge=1, le=256)
    retries: int = Field(default=4, ge=0, le=100)

    @model_validator(mode="after")
    def _check_table_names(self) -> Self:
        for source, settings in self.sources.items():
            for name, table in settings.tables.items():
                if not split_name(name):
                    raise ValueError(f"source {source!r} has a table with no name")
                if table.except_ and "*" not in name:
                    raise ValueError(
                        f"`except` on {name!r} needs a wildcard; to drop columns, use `exclude`"
                    )
        return self
