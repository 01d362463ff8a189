"""The keys of a table, and of its columns."""

import re
from collections.abc import Callable
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    Field,
    PlainValidator,
    SecretStr,
    model_validator,
)

from tablehaul.config.base import Names, NoTemplate, Settings, SomeNames, Text, as_time
from tablehaul.config.files import Pattern, ReadSettings, WriteSettings, Zone
from tablehaul.config.http import HttpSettings
from tablehaul.config.monitoring import Duration
from tablehaul.config.takeover import TakeoverSettings
from tablehaul.config.wildcards import wildcard
from tablehaul.schema.names import split_name
from tablehaul.schema.shapes import Mask, named_type

Mode = Literal["replace", "append", "merge"]
UpdateRule = Literal["always", "never", "not_null", "max", "min"]

MOST_CHUNKS = 100_000
PLACEHOLDER = re.compile(r"\{(\w*)\}")


def _check_target(template: str) -> str:
    for name in PLACEHOLDER.findall(template):
        if name not in ("source", "schema", "table"):
            raise ValueError(f"{{{name}}} is unknown; use {{source}}, {{schema}} or {{table}}")
    if not 1 <= len(split_name(template)) <= 3:
        raise ValueError("should be table, schema.table or database.schema.table")
    return template


def _as_lookback(value: object) -> timedelta | Decimal:
    if re.fullmatch(r"[0-9]{1,30}(\.[0-9]+)?", str(value).strip()):
        return Decimal(str(value))
    if (time := as_time(value)) is not None:
        return time
    raise ValueError(
        "should be a time such as 10m, 2h or 3 days, or a number for a cursor of numbers"
    )


def _as_share(value: object) -> float:
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *%|0", str(value).strip())
    if found is None:
        raise ValueError("should be a percentage, such as 5%")
    return float(found[1] or 0) / 100


def _check_type(name: str) -> str:
    named_type(name)
    return name


def _check_format(format: str) -> str:
    from tablehaul.spelling.reading import family_of

    family_of(format)
    return format


def _check_declaration(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][\w. ]*(\([\w, ]*\))?[\w ]*(\[\])*", name):
        raise ValueError("should be the name of a type, such as numeric(12,2)")
    return name


def _check_time_format(format: str) -> str:
    from tablehaul.spelling.strftime import check_format

    return check_format(format)


def _as_tolerance(value: object) -> float | int:
    return int(str(value)) if str(value).strip().isdecimal() else _as_share(value)


TimeFormat = Annotated[Text, AfterValidator(_check_time_format)]
# A share if it is a float, and else a number of rows.
Tolerance = Annotated[float | int, PlainValidator(_as_tolerance, json_schema_input_type=str)]
TypeName = Annotated[str, AfterValidator(_check_type)]
Lookback = Annotated[timedelta | Decimal, PlainValidator(_as_lookback, json_schema_input_type=str)]
Share = Annotated[float, PlainValidator(_as_share, json_schema_input_type=str)]


class ColumnSettings(Settings):
    rename: Text | None = None
    """Its name in the destination."""
    type: TypeName | None = None
    """The [type](columns.md#types) to convert it to."""
    destination_type: Annotated[str, AfterValidator(_check_declaration)] | None = None
    """Its type in the destination's own words, such as `citext`."""
    format: Annotated[str, AfterValidator(_check_format)] | None = None
    """How its text is [spelled](files.md#types)."""
    timezone: Zone | None = None
    """The zone of times that name none."""
    default_date: date | None = None
    """For a `format` that has only a time of day; else 1970-01-01."""
    write_timezone: Zone | None = None
    """Its times are written as local times of this zone."""
    time_format: TimeFormat | None = None
    """Its times are written as text, in this `strftime` format."""
    definition: Text | None = None
    """SQL after its type in a table that is made, such as `NOT NULL`."""
    transform: Text | None = None
    """A [plugin](apis.md#plugins) that its text passes through."""
    file_name: bool = False
    """It is added, and holds the name of each row's file."""
    copy_of: Text | None = None
    """It is added, and holds the values of another column of the files. A copy of a hidden one
    needs a `mask` or `keep`."""
    row_hash: bool = False
    """It is added, and holds a SHA-256 of the row's values."""
    value: Annotated[str, NoTemplate] | None = None
    """It is added, and holds this constant."""
    load_time: bool = False
    """It is added, and holds the time at which each row was last written."""
    strip: Text | None = None
    """Characters to remove, wherever they are."""
    cut: int | None = Field(default=None, ge=1)
    """The most characters to keep."""
    if_null: str | None = None
    """The value for NULL."""
    if_zero_date: str | None = None
    """The value for MySQL's `0000-00-00`, in place of NULL."""
    # YAML reads `mask: null` as no value at all.
    mask: Annotated[Mask | None, BeforeValidator(lambda mask: "null" if mask is None else mask)] = (
        None
    )
    """How its values are [hidden](columns.md)."""
    update: UpdateRule = "always"
    """What a [merge](incremental.md#merging) does with it."""
    keep: bool = False
    """It is no hidden column under [another name](columns.md#masks), and no pattern masks it."""

    @property
    def adds_a_column(self) -> bool:
        return self.value is not None or self.load_time or self.row_hash


class CheckSettings(Settings):
    count_tolerance: Tolerance | None = None
    """By how much the rows read may differ from a count of the source: `1%`, or rows."""
    min_rows: int | None = Field(default=None, ge=0)
    """The fewest rows that the table may have."""
    max_shrink: Share | None = None
    """By how much a replace may make the table smaller, such as `20%`."""


class SplitSettings(Settings):
    column: Text
    """Whose ranges [make the chunks](loading.md#your-own-chunks)."""
    step: int | None = Field(default=None, ge=1)
    """The width of each range."""
    partitions: int | None = Field(default=None, ge=1, le=MOST_CHUNKS)
    """The number of ranges, in place of `step`."""
    lower: int | str | None = None
    """Where the ranges start. Rows below it are still read."""
    upper: int | str | None = None
    """Where they end. Rows above it are still read."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if (self.step is None) == (self.partitions is None):
            raise ValueError("needs one of `step` and `partitions`")
        return self


class TableSettings(ReadSettings, TakeoverSettings):
    enabled: bool = True
    """If `false`, it is not loaded, and keeps its name in the destination."""
    table: Text | None = None
    """The source table, if not the entry's name, so that one can be listed several times."""
    query: Text | None = None
    """[A query](sql.md) in place of a table."""
    query_file: Path | None = None
    """A file that holds the query."""
    path: Annotated[Text, NoTemplate] | None = None
    """The [files](files.md) to read, or an [API](apis.md)'s path."""
    pick: Literal["all", "latest", "last_written", "last_by_name", "last_export", "last_day"] = (
        "all"
    )
    """Which of the matching files to read."""
    path_pattern: Pattern | None = None
    """A regular expression that a file's whole address must have a match of."""
    all_files: bool = False
    """Read even the files whose names say that they are no data."""
    public_paths: bool = False
    """Allow a mask or an `exclude` on a column of `column=value` folders, whose values stay in the
    recorded paths."""
    max_files: int | None = Field(default=None, ge=1)
    """The most files that one run reads, unless `deletes` or a merge's order needs more."""
    changed_files: Literal["replace", "add", "all"] | None = None
    """In an append, whether a changed file's rows take the place of its earlier ones, as they do
    by default unless it looks like a rotated log. With `all`, each run reads every file."""
    renamed_files: Literal["fail", "replace", "add"] = "fail"
    """What becomes of a file that may be an earlier one [under another
    name](files.md#files-that-keep-arriving). `add` also loads what may be a
    [version](files.md#copies-and-versions) of another."""
    allow_empty: bool = False
    """In a replace, no file or an empty one empties the table."""
    function: Callable[..., Any] | Text | None = None
    """A [Python function](apis.md) that gives the rows."""
    account: Text | None = None
    """Any name for the account of an API or a function. Its login can then be
    [renewed](apis.md#cursors) without a whole read."""
    backfill: bool = True
    """When an API or a function gives a new field, its earlier records are read again."""
    http: HttpSettings = Field(default_factory=HttpSettings.model_construct)
    """How an API is [asked](#http)."""
    format: Text | None = None
    """Of the [files read](files.md), if the source has any; else of those [written](exports.md)."""
    partition_by: Names = []
    """Columns that become [folders](exports.md), or a [warehouse's](warehouses.md) partitions."""
    cluster_by: Names = []
    """For [Snowflake and BigQuery](warehouses.md)."""
    sort_keys: Names = []
    """For [Redshift](warehouses.md)."""
    dist_key: Text | None = None
    """For [Redshift](warehouses.md)."""
    dist_style: Literal["auto", "even", "key", "all"] | None = None
    """For [Redshift](warehouses.md)."""
    transient: bool = False
    """In [Snowflake](warehouses.md), a table with no Fail-safe."""
    write: WriteSettings = Field(default_factory=WriteSettings.model_construct)
    """How files are [written](#write)."""
    vars: dict[str, Any] = {}
    """Values for [templates](sql.md#templates)."""
    template_values: Literal["quoted", "raw"] = "quoted"
    """How [templates](sql.md#templates) print values that stand outside quotes."""
    order_by: Text | None = None
    """SQL by which the rows of a single file are sorted."""
    to: Annotated[str, AfterValidator(_check_target)] | None = None
    """`[[database.]schema.]table`, which may use `{source}`, `{schema}` and `{table}`."""
    mode: Mode | None = None
    """[What a run does](pipeline.md#modes); by default a merge if there is a `cursor`, else a
    replace."""
    key: SomeNames | None = None
    """The columns by which rows are matched. By default the primary key."""
    cursor: SomeNames | None = None
    """A column that grows as rows change, to [read only what is new](incremental.md)."""
    lookback: Lookback | None = None
    """How far below the position to [read again](incremental.md): a time, or a number."""
    cursor_query: Text | None = None
    """A query for the [highest cursor value](incremental.md) to load."""
    where: Annotated[Text, NoTemplate] | None = Field(
        default=None, validation_alias=AliasChoices("where", "filter")
    )
    """A SQL condition in the source's dialect, with times in UTC. Also spelled `filter`."""
    select: SomeNames | None = None
    """The columns to load, in this order; `*` is a wildcard."""
    exclude: Names = []
    """Columns to leave out; `*` is a wildcard, and case does not matter."""
    columns: dict[str, ColumnSettings] = {}
    """[Column keys](#a-column) by the source's column names."""
    rename_columns: Literal["lower", "upper", "snake_case"] | None = None
    """For columns with no `rename`."""
    types: dict[str, TypeName] = {}
    """A [`type`](columns.md#types) for each source type."""
    strip: Text | None = None
    """For every column of text, as the [column key](#a-column)."""
    if_zero_date: Text | None = None
    """For every date and timestamp, as the column key."""
    timezone: Zone | None = None
    """For every timestamp that names no zone, as the column key."""
    write_timezone: Zone | None = None
    """For every timestamp, as the column key."""
    time_format: TimeFormat | None = None
    """For every timestamp, as the column key."""
    comments: bool = True
    """Copy the source's comments."""
    mask_key: SecretStr | None = None
    """The secret for `mask: hash`."""
    except_: Names = Field(default=[], alias="except")
    """With a wildcard: tables to leave out."""
    split: SplitSettings | None = None
    """[Your own chunks](#split)."""
    deletes: Literal["ignore", "hard", "soft"] = "ignore"
    """What a merge does about [deleted rows](verify.md#deleted-rows)."""
    max_deletes: Share = 0.5
    """The largest share of its rows that one run may delete."""
    on_schema_change: Literal["evolve", "ignore", "fail"] = "evolve"
    """What happens [when columns change](loading.md#when-columns-change)."""
    on_bad_row: Literal["fail", "reject"] = "fail"
    """What happens to [bad rows](loading.md#bad-rows)."""
    on_reused_cursor: Literal["fail", "add", "ignore"] = "fail"
    """In an append, what happens when new rows have
    [the ids of loaded ones](incremental.md#ids-that-are-used-again), or look like
    [edited ones](incremental.md#appending). `ignore` also ends a merge's look for backfills."""
    on_future_cursor: Literal["fail", "lowest", "highest"] = "fail"
    """In a merge of files or [records](apis.md#cursors), how a row that is
    [dated in the future](files.md#in-a-merge) ranks among those of its key."""
    max_bad_rows: int = Field(default=1000, ge=0)
    """The most that one run may reject."""
    checks: CheckSettings = Field(default_factory=CheckSettings.model_construct)
    """[Conditions](#checks) for publishing."""
    freshness: Duration | None = None
    """How old its last load may be before it is [late](monitoring.md#status), such as `2h`."""
    create_sql: Names = []
    """[Statements](sql.md#in-the-destination) that make the table."""
    table_constraint: Text | None = None
    """SQL after the columns of a table that is made."""
    table_options: Text | None = None
    """SQL at the end of its CREATE TABLE."""
    backup_to: Text | None = None
    """A table beside it that gets its rows before each replace."""
    update_sql: Names = []
    """[Assignments](sql.md#in-the-destination) in place of a merge's own."""
    former_shards: Names = []
    """[Shards](incremental.md#several-sources-in-one-table) that are gone, and whose rows stay."""
    source_before: Names = []
    """[Statements](sql.md#in-the-source) in the source, before it is read."""
    source_after: Names = []
    """[Statements](sql.md#in-the-source) in the source, once the rows are published."""
    delete_sql: Text | None = None
    """A [statement](sql.md#in-the-destination) in place of a replace's DELETE."""
    before: Names = []
    """[Statements](sql.md#in-the-destination) before the rows are published."""
    after: Names = []
    """[Statements](sql.md#in-the-destination) after them, in the same transaction."""

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        origins = (self.table, self.query, self.query_file, self.path, self.function)
        if sum(value is not None for value in origins) > 1:
            raise ValueError(
                "takes only one of `table`, `query`, `query_file`, `path` and `function`"
            )
        return self

    @property
    def mask_secret(self) -> bytes:
        return self.mask_key.get_secret_value().encode() if self.mask_key else b""

    @property
    def has_query(self) -> bool:
        return self.query is not None or self.query_file is not None

    @property
    def is_unlisted(self) -> bool:
        """It says itself where its rows are, so that its name is in no catalog."""
        return self.has_query or self.path is not None or self.function is not None

    @property
    def hidden_names(self) -> list[str]:
        return [*(name for name, own in self.columns.items() if own.mask), *self.exclude]

    def _unkept(self, name: str, inherited: ColumnSettings) -> ColumnSettings:
        """An inherited `keep` exempts no column from these masks."""
        masks = (key.lower() for key, own in self.columns.items() if own.mask)
        is_masked = inherited.keep and any(wildcard(mask, name.lower()) for mask in masks)
        return inherited.model_copy(update={"keep": False}) if is_masked else inherited

    def without_secrets(self, *, is_stream: bool) -> Self:
        """What is left is enough to type and convert the records."""
        blank: dict[str, Any] = {
            "mask_key": None,
            "http": HttpSettings.model_construct(),
            "path": None,
            "vars": {},
        }
        return self.model_copy(
            update=blank | {"function": None, "options": {}} if is_stream else blank
        )

    def over(self, defaults: Self) -> Self:
        """Exclusions add up, and nested settings are merged key by key."""
        written = {name: getattr(self, name) for name in self.model_fields_set}
        written["exclude"] = [*defaults.exclude, *self.exclude]
        written["except_"] = [*defaults.except_, *self.except_]
        inherited = {name: self._unkept(name, each) for name, each in defaults.columns.items()}
        written["columns"] = inherited | {
            name: own.over(inherited.get(name, own)) for name, own in self.columns.items()
        }
        written["types"] = {**defaults.types, **self.types}
        written["vars"] = {**defaults.vars, **self.vars}
        written["write"] = self.write.over(defaults.write)
        mappings = {
            n: getattr(defaults.http, n) | getattr(self.http, n) for n in ("headers", "params")
        }
        written["http"] = self.http.over(defaults.http).model_copy(update=mappings)
        return defaults.model_copy(update=written)
