"""A pipeline: its destination and its sources. Tables are in `config.tables`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    PrivateAttr,
    SecretStr,
    field_validator,
    model_validator,
)

from tablehaul.config.base import Names, Settings, Text
from tablehaul.config.monitoring import HistorySettings, Owners, SmtpSettings, channel_of
from tablehaul.config.outline import as_table_mapping
from tablehaul.config.references import escape
from tablehaul.config.secrets import names_a_secret, remember_password
from tablehaul.config.tables import TableSettings
from tablehaul.config.urls import TABLE_FORMATS, Address, Url
from tablehaul.errors import ConfigError
from tablehaul.schema.names import split_name

EXECUTOR = r"threads|dask|dask(\+tls)?://\S+|spark(:\S+)?"
EXECUTOR_HINT = (
    "should be threads, dask, dask://host:port, spark, spark://host:port or spark:MASTER"
)


def _as_url(value: object) -> Url:
    if not isinstance(value, str | Path | Url):
        raise ValueError("should be a URL or a path")
    return Url.of(value)


Place = Annotated[Url, PlainValidator(_as_url, json_schema_input_type=str)]


class SshSettings(Settings):
    host: str = Field(pattern=r"^[\w:][\w.:-]*$")
    """The [bastion](connectors.md#through-a-bastion)."""
    port: int | None = Field(default=None, ge=1, le=65_535)
    """By default as `ssh` is set up."""
    user: str | None = Field(default=None, pattern=r"^\w[\w.@-]*$")
    """By default as `ssh` is set up."""
    key: SecretStr | None = None
    """A private key's path, or the key itself."""
    known_hosts: Path | None = None
    """A file that holds the bastion's key."""


class ConnectionSettings(Settings):
    engine: Text | None = None
    """In place of the URL's scheme, for a URL that is kept elsewhere."""
    options: dict[str, str] = Field(default={}, repr=False)
    """Options to add to the URL's own; also `user`, `password` and `database`."""

    def completed(self, url: Url) -> Url:
        return replace(url, engine=self.engine, options=self.options)


class SourceSettings(ConnectionSettings):
    url: Place | None = None
    """A [URL or path](connectors.md)."""
    ssh: SshSettings | None = None
    """A [bastion](#ssh) to connect through."""
    shards: dict[str, Place] = {}
    """In place of `url`: URLs by name, loaded into [shared
    tables](incremental.md#several-sources-in-one-table)."""
    enabled: bool = True
    """If `false`, its URL and its variables are not looked at."""
    vars: dict[str, Any] = {}
    """Values for [templates](sql.md#templates)."""
    atomic: bool = False
    """Publish all its tables in [one transaction](loading.md#several-tables-at-once)."""
    owners: Owners = []
    """Who is [told](monitoring.md#notices) of its failures, recoveries and schema changes."""
    notify: Literal["trouble", "always"] = "trouble"
    """With `always`, its owners hear of successes too."""
    folder: Path = Path()
    """Of a `function`'s file, and of a template's includes. By default the pipeline file's."""
    connections: int = Field(default=4, ge=1, le=256)
    """The most connections that a run opens to it, or to each shard."""
    defaults: TableSettings = Field(default_factory=TableSettings.model_construct)
    """[Table keys](#a-table) for this source, over the top-level ones."""
    tables: Annotated[
        dict[str, TableSettings], Field(min_length=1), BeforeValidator(as_table_mapping)
    ]
    """[Tables](#a-table) by name or wildcard, or a plain list of names."""

    @model_validator(mode="after")
    def _check_place(self) -> Self:
        has_functions = all(table.function for table in self.tables.values())
        if (self.url is not None) + bool(self.shards) + has_functions != 1:
            raise ValueError("needs one of `url`, `shards`, and a `function` for every table")
        return self

    def defaults_over(self, pipelines: TableSettings) -> TableSettings:
        return self.defaults.over(TableSettings.model_construct(vars=self.vars).over(pipelines))

    def places(self, name: str) -> dict[str, Url]:
        """By the names that they go by in a run: `source`, or `source.shard`."""
        shards = {f"{name}.{shard}": self.completed(url) for shard, url in self.shards.items()}
        return shards or {
            name: self.completed(self.url or Url("python://", self.folder.absolute()))
        }


class DestinationSettings(ConnectionSettings):
    url: Place
    """A [URL or path](connectors.md)."""
    ssh: SshSettings | None = None
    """A [bastion](#ssh) to connect through."""
    schema_: Text | None = Field(default=None, alias="schema")
    """Created if missing; in MySQL, a database. By default the engine's own."""
    format: Text | None = None
    """Of [files](exports.md), by default `parquet`; or [`delta`, `iceberg`](lakes.md)."""
    one_file: bool = False
    """The path is that of [one file](exports.md#one-file), whatever its extension."""
    catalog: dict[str, str] = Field(default={}, repr=False)
    """Options of an [Iceberg](lakes.md) or [Glue](exports.md#the-glue-catalog) catalog."""
    lock_timeout: float = Field(default=60, ge=0, le=86_400)
    """Seconds to wait for a locked file or table, or for another run."""

    def address(self) -> Address:
        address = replace(self.completed(self.url).resolve(), is_one_file=self.one_file)
        for name, value in self.catalog.items():
            if names_a_secret(name):
                remember_password(value)
        if address.engine == "files" and self.format in TABLE_FORMATS and address.store != "-":
            address = replace(address, engine=self.format)
        if self.catalog and address.engine not in ("iceberg", "files"):
            raise ConfigError("`catalog` is for Iceberg, or for a folder of Parquet files")
        return address

    @model_validator(mode="before")
    @classmethod
    def _allow_bare_url(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str | Path | Url) else value


class Pipeline(Settings):
    """Sources, their tables and one destination."""

    destination: DestinationSettings
    """A [URL or path](connectors.md), or [these keys](#destination)."""
    sources: dict[str, SourceSettings] = Field(min_length=1)
    """[Sources](#a-source) by name."""
    defaults: TableSettings = Field(default_factory=TableSettings.model_construct)
    """[Table keys](#a-table) for every table."""
    workers: int | None = Field(default=None, ge=1, le=256)
    """Chunks moved at once, over all tables. By default one a core, from 2 to 8."""
    executor: str = "threads"
    """What reads and stages the chunks: `threads`, or a [Dask or Spark cluster](clusters.md)."""
    staging: Place | None = None
    """A folder in which [workers](clusters.md) leave rows for the driver, or for each other."""
    listeners: Names = []
    """[Plugins](monitoring.md#listeners) that hear of each event."""
    retries: int = Field(default=4, ge=0, le=100)
    """Further attempts at a table after a [transient error](loading.md#retries)."""
    history: HistorySettings = Field(default_factory=HistorySettings.model_construct)
    """Where the run history is kept, and [for how long](#history)."""
    owners: Owners = []
    """Who is [told](monitoring.md#notices) about every source."""
    smtp: SmtpSettings | None = None
    """The [server](#smtp) for notices by e-mail."""

    _unheard: list[str] = []
    _written: dict[str, str] = {}
    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    def note_origin(self, folder: Path, written: dict[str, str]) -> None:
        """`written` has the values that references were filled into, and their text before."""
        self._folder, self._written = folder, written

    @property
    def folder(self) -> Path:
        return self._folder

    def source_of_places(self) -> dict[str, str]:
        """For each source or shard, the name that it has under `sources`."""
        return {place: name for name, s in self.sources.items() for place in s.places(name)}

    def as_written(self, value: str) -> str:
        return self._written.get(value) or escape(value)

    @field_validator("executor")
    @classmethod
    def _check_executor(cls, value: str) -> str:
        if not re.fullmatch(EXECUTOR, value):
            raise ValueError(EXECUTOR_HINT)
        return value

    @property
    def unheard(self) -> list[str]:
        """Why some owners cannot be told. That is no reason to load nothing."""
        return self._unheard

    @model_validator(mode="after")
    def _check_mail(self) -> Self:
        owners = [*self.owners, *(owner for s in self.sources.values() for owner in s.owners)]
        if self.smtp is None and "mail" in map(channel_of, owners):
            raise ValueError("`owners` has e-mail addresses, so `smtp` has to name a server")
        if self.smtp and self.smtp.password:
            remember_password(self.smtp.password.get_secret_value())
        return self

    @model_validator(mode="after")
    def _check_table_names(self) -> Self:
        for source, settings in self.sources.items():
            for name, table in settings.tables.items():
                if "*" in name and (table.table or table.is_unlisted):
                    raise ValueError(
                        f"the wildcard {name!r} cannot have a `table`, a `path` or a query"
                    )
                if not split_name(name):
                    raise ValueError(f"source {source!r} has a table with no name")
                if table.except_ and "*" not in name:
                    raise ValueError(
                        f"`except` on {name!r} needs a wildcard; to drop columns, use `exclude`"
                    )
        return self
