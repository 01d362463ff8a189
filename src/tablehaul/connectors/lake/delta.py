"""Delta Lake, through `deltalake`."""

import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta
from itertools import dropwhile
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable, Schema, TableFeatures, Transaction
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from tablehaul.connectors.lake.destination import LakeDestination
from tablehaul.connectors.lake.tables import (
    Change,
    CommitRefused,
    LakeTable,
    Layout,
    require_columns,
    translating,
)
from tablehaul.connectors.lake.types import DeltaTypes
from tablehaul.connectors.messages import DataFile
from tablehaul.errors import ConfigError, DataError, UnsupportedError
from tablehaul.formats.types import of_arrow
from tablehaul.schema.names import OWN_PREFIX, TableName
from tablehaul.storage.base import Storage, within

_APPLICATION = "tablehaul"
_READABLE_FEATURES = {"timestampNtz", "vacuumProtocolCheck", "v2Checkpoint"}
# Rules that only a writer who evaluates Spark's SQL can keep.
_COLUMN_RULES = ("delta.invariants", "delta.generationExpression", "delta.identity.start")
_WRITES = re.compile("WRITE|MERGE|(STREAMING )?UPDATE|COPY INTO|.*REPLACE TABLE.*")
_PARTITION_TYPES = (pa.types.is_string, pa.types.is_integer, pa.types.is_boolean, pa.types.is_date)


class DeltaDestination(LakeDestination):
    engine = "delta"
    title = "Delta Lake"
    types = DeltaTypes()

    def _open(self, target: TableName) -> LakeTable:
        return _Table(self._storage, within(self._root, target.name))

    def _names(self, schema: str | None) -> list[TableName]:
        folders = self._storage.children(self._root)[1]
        return [
            TableName(name)
            for name in folders
            if OWN_PREFIX in self._storage.children(within(self._root, name))[1]
        ]


class _Table(LakeTable):
    def __init__(self, storage: Storage, folder: str) -> None:
        super().__init__(storage)
        self.folder = self.data_folder = folder
        self._address, self._login = storage.address(folder), storage.login()
        if self._login.get("endpoint", "").startswith("http:"):
            self._login["allow_http"] = "true"
        self._log: DeltaTable | None = None
        if "_delta_log" not in storage.children(folder)[1]:
            return
        with translating(self._address):
            try:
                self._log = log = self._load()
            except TableNotFoundError:
                return
            self.mark = log.transaction_version(_APPLICATION) or 0
            self.partition_by = tuple(log.metadata().partition_columns)
            fields = pa.schema(log.schema().to_arrow())
        self.schema = pa.schema(field.with_type(of_arrow(field.type).arrow) for field in fields)

    def _load(self, version: int | None = None) -> DeltaTable:
        return DeltaTable(self._address, version, self._login)

    def refuse_unsupported(self) -> None:
        if self._log is None or self.schema is None:
            if "commits" in self._storage.children(self._parent_books)[1]:
                raise DataError("it is a folder of plain files. Choose another table with `to`.")
            return
        settings = self._log.metadata().configuration
        found = [
            *set(self._log.protocol().reader_features or ()) - _READABLE_FEATURES,
            *["columnMapping"] * (settings.get("delta.columnMapping.mode", "none") != "none"),
            *(name for name in settings if name.startswith("delta.constraints.")),
            *(n for n in _COLUMN_RULES for f in self.schema if n.encode() in (f.metadata or {})),
        ]
        if found:
            raise UnsupportedError(f"the table uses {found[0]}, so tablehaul cannot write to it")

    @property
    def _parent_books(self) -> str:
        root, _, name = self.folder.rpartition("/")
        return within(root, OWN_PREFIX, name)

    def files(self) -> list[DataFile]:
        if self._log is None:
            return []
        with translating(self._address):
            actions = pa.table(self._log.get_add_actions())
        wanted = {"path", "size_bytes", "num_records", "partition"} & set(actions.column_names)
        files = []
        for action in actions.select(list(wanted)).to_pylist():
            action["path"] = unquote(action["path"])
            if ":/" in action["path"] or ".." in action["path"].split("/"):
                raise UnsupportedError("the table has files outside its own folder")
            path, rows = within(self.folder, action["path"]), action.get("num_records")
            if rows is None:
                with self.parquet(path) as content:
                    rows = content.metadata.num_rows
            files.append(DataFile(path, rows, entry=action))
        return files

    def _operations(self) -> Iterator[str]:
        """The latest first, and back to tablehaul's last commit if the log still has that."""
        with translating(self._address):
            for commit in self._log.history() if self._log and self.mark else ():
                if _APPLICATION in commit:
                    yield _APPLICATION
                    return
                yield commit.get("operation", "")

    def was_rolled_back(self) -> bool | None:
        operations = set(self._operations())
        return "RESTORE" in operations or (False if _APPLICATION in operations else None)

    def was_written_to(self) -> bool:
        return any(map(_WRITES.fullmatch, self._operations()))

    def was_written_since_rollback(self) -> bool:
        in_turn = reversed(list(self._operations()))
        return any(map(_WRITES.fullmatch, dropwhile("RESTORE".__ne__, in_turn)))

    def layout(self, schema: pa.Schema, partition_by: tuple[str, ...]) -> Layout:
        require_columns(partition_by, schema.names)
        for name in partition_by:
            if not any(test(schema.field(name).type) for test in _PARTITION_TYPES):
                raise ConfigError(
                    f"column {name!r} is {schema.field(name).type}; `partition_by` takes text, "
                    "integers, booleans and dates"
                )
        if set(schema.names) <= set(partition_by):
            raise ConfigError("`partition_by` must leave a column for the files")
        return _Layout(schema, partition_by)

    def stored_name(self, footer: pq.FileMetaData, name: str) -> str | None:
        names = () if name in self.partition_by else footer.schema.to_arrow_schema().names
        return next((stored for stored in names if stored.lower() == name.lower()), None)

    def read(self, file: DataFile, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        assert self.schema is not None
        constants = {
            name: pa.scalar(file.entry["partition"][name], self.schema.field(name).type)
            for name in names
            if name in self.partition_by
        }
        for batch in self.read_parquet(file.name, names):
            for name, value in constants.items():
                batch = batch.append_column(name, pa.repeat(value, batch.num_rows))
            yield batch

    def commit(self, change: Change, mark: int) -> None:
        schema = Schema.from_arrow(change.schema)
        added: list[Any] = [file.entry for file in change.added]
        marked = CommitProperties({_APPLICATION: f"{mark:x}"}, 0, [Transaction(_APPLICATION, mark)])
        with translating(self._address):
            try:
                if self._log is None:
                    create_table_with_add_actions(
                        self._address,
                        schema,
                        added,
                        partition_by=list(change.partition_by),
                        storage_options=self._login,
                        commit_properties=marked,
                    )
                else:
                    self._write(self._log, change, schema, added, marked)
            except DeltaError as error:
                if isinstance(error, CommitFailedError) or "already exists" in str(error):
                    raise CommitRefused from error
                raise

    def _write(
        self,
        log: DeltaTable,
        change: Change,
        schema: Schema,
        added: list[Any],
        marked: CommitProperties,
    ) -> None:
        assert self.schema is not None
        if change.removed and log.metadata().configuration.get("delta.appendOnly") == "true":
            raise DataError("the table has `delta.appendOnly`, so no row may change or go")
        once, partition_by = CommitProperties(max_commit_retries=0), list(change.partition_by)
        features, version = log.protocol().reader_features or (), log.version()
        if '"timestamp_ntz"' in schema.to_json() and "timestampNtz" not in features:
            log.alter.add_feature(
                TableFeatures.TimestampWithoutTimezone,
                allow_protocol_versions_increase=True,
                commit_properties=once,
            )
            _expect(log, version := version + 1)
        is_reshaped = change.schema != self.schema or change.partition_by != self.partition_by
        if is_reshaped and len(change.removed) == len(self.files()):
            log.create_write_transaction(
                added, "overwrite", schema, partition_by, commit_properties=marked
            )
            return
        # An append cannot add columns. They come first, empty, which is safe to repeat.
        if new := [field for field in schema.fields if field.name not in self.schema.names]:
            log.alter.add_columns(new, commit_properties=once)
            _expect(log, version + 1)
        now = time.time_ns() // 10**6
        removed = [
            RemoveAction(file.entry["path"], True, now, file.entry["size_bytes"], _partition(file))
            for file in change.removed
        ]
        log.create_write_transaction(
            added + removed, "append", log.schema(), partition_by, commit_properties=marked
        )


def _expect(log: DeltaTable, version: int) -> None:
    """The library brings its handle up to date after a change, maybe past another's commit."""
    if log.version() != version:
        raise CommitRefused


def _partition(file: DataFile) -> dict[str, str | None]:
    return {
        name: None
        if value is None
        else json.dumps(value)
        if isinstance(value, bool)
        else str(value)
        for name, value in (file.entry.get("partition") or {}).items()
    }


class _Layout(Layout):
    def __init__(self, schema: pa.Schema, partition_by: tuple[str, ...]) -> None:
        self.schema, self.partition_columns = schema, partition_by

    def completed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch

    def entry(
        self, path: str, size: int, footer: pq.FileMetaData, values: Mapping[str, str | None]
    ) -> AddAction:
        for name in (name for name, value in values.items() if value == ""):
            raise DataError(
                f"column {name!r} has empty text, which a Delta partition would turn into NULL. "
                "Use another `partition_by`."
            )
        name, now = path.rpartition("/")[2], time.time_ns() // 10**6
        return AddAction(name, size, values, now, True, json.dumps(_statistics(footer)))


def _statistics(footer: pq.FileMetaData) -> dict[str, Any]:
    """For readers to skip files by; only of the types that JSON holds exactly."""
    found: dict[str, Any] = {"minValues": {}, "maxValues": {}, "nullCount": {}}
    fields = {field.name: field.type for field in footer.schema.to_arrow_schema()}
    for at in range(footer.num_columns):
        column = footer.schema.column(at)
        stated = [footer.row_group(n).column(at).statistics for n in range(footer.num_row_groups)]
        if column.path != column.name or not all(s and s.has_null_count for s in stated):
            continue
        found["nullCount"][column.name] = sum(s.null_count for s in stated)
        type, filled = fields[column.name], [s for s in stated if s.num_values]
        is_ordered = pa.types.is_integer(type) or pa.types.is_temporal(type)
        if is_ordered and filled and all(s.has_min_max for s in filled):
            low, high = min(s.min for s in filled), max(s.max for s in filled)
            if isinstance(high, datetime):
                if high.year == date.max.year:
                    continue
                high += timedelta(microseconds=999)
            found["minValues"][column.name] = _spelled(low)
            found["maxValues"][column.name] = _spelled(high)
    return {"numRecords": footer.num_rows, **found}


def _spelled(value: int | date) -> int | str:
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return value if isinstance(value, int) else value.isoformat()
