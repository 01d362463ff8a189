"""Iceberg, through `pyiceberg` and a REST, Glue or SQL catalog."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import exceptions
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io.pyarrow import ArrowScan, schema_to_pyarrow
from pyiceberg.manifest import FileFormat
from pyiceberg.table import Table, Transaction
from pyiceberg.table.snapshots import Operation, ancestors_of
from pyiceberg.table.update.snapshot import _OverwriteFiles

from tablehaul.config.urls import Address
from tablehaul.connectors.lake.books import follows, staged_marks
from tablehaul.connectors.lake.destination import LakeDestination
from tablehaul.connectors.lake.iceberg_catalog import LazyCatalog
from tablehaul.connectors.lake.iceberg_layout import (
    IcebergLayout,
    evolve,
    id_of,
    new_schema,
    new_spec,
    outline,
    partitions_of,
)
from tablehaul.connectors.lake.tables import Change, CommitRefused, LakeTable, Layout, translating
from tablehaul.connectors.lake.types import IcebergTypes
from tablehaul.connectors.messages import DataFile
from tablehaul.connectors.protocols import Context
from tablehaul.errors import DataError, UnsupportedError
from tablehaul.formats.types import of_arrow
from tablehaul.schema.names import TableName
from tablehaul.storage.base import Storage, within

_MARK, _SNAPSHOT = "tablehaul.commit", "tablehaul.snapshot"
_WRITES = (Operation.APPEND, Operation.OVERWRITE)


class IcebergDestination(LakeDestination):
    engine = "iceberg"
    title = "Iceberg"
    types = IcebergTypes()
    can_repartition = True

    def __init__(self, address: Address, context: Context) -> None:
        super().__init__(address, context)
        self._catalog = LazyCatalog(self._storage, self._root, context, self._interrupted)

    def close(self) -> None:
        self._catalog.close()

    def locate(self, name: TableName) -> TableName:
        namespace = ".".join(part for part in (name.database, name.schema) if part)
        return TableName(name.name, namespace or "default")

    def _open(self, target: TableName) -> LakeTable:
        return _Table(self._storage, self._root, self._catalog, target)

    def _names(self, schema: str | None) -> list[TableName]:
        with translating("the Iceberg catalog"), suppress(exceptions.NoSuchNamespaceError):
            names = self._catalog.open().list_tables(schema or "default")
            return [TableName(name[-1], schema or "default") for name in names]
        return []


class _Overwrite(_OverwriteFiles):
    def _build_delete_files_partition_predicate(self) -> None:
        """pyiceberg's own takes each partition field for a column, which a transform is not."""
        self.delete_by_predicate(AlwaysTrue())


class _Table(LakeTable):
    def __init__(self, storage: Storage, root: str, catalog: LazyCatalog, name: TableName) -> None:
        super().__init__(storage)
        self._catalog, self._subject = catalog.open(), str(name)
        self._identifier = (*str(name.schema).split("."), name.name)
        usual = within(root, str(name.schema), name.name)
        self._table: Table | None = None
        self._was_deleted = False
        moved = DataError("the catalog has it in another folder; Iceberg tables cannot be moved")
        with translating(self._subject), suppress(exceptions.NoSuchTableError):
            self._catalog.properties.update(catalog.login())
            try:
                self._table = self._catalog.load_table(self._identifier)
            except FileNotFoundError as error:
                if not catalog.own_file:
                    raise DataError("its files are gone; drop it from the catalog") from error
                if f"{root}/" not in str(error):
                    raise moved from error
                self._was_deleted = True
        if table := self._table:
            self.folder = self._path(table.location()).rstrip("/")
            if catalog.own_file and not Path(self.folder).resolve().is_relative_to(
                Path(root).resolve()
            ):
                raise moved
            self.mark = int(table.properties.get(_MARK, "0"), 16)
            self.partition_by = partitions_of(table.metadata)
            self._ids = {field.name: field.field_id for field in table.schema().fields}
            self.schema = pa.schema(
                pa.field(field.name, of_arrow(field.type).arrow, field.nullable)
                for field in schema_to_pyarrow(table.schema())
            )
        else:
            # A table that was renamed, or dropped but not purged, keeps its folder.
            folders = chain([usual], (f"{usual}-{number}" for number in count(2)))
            self.folder = next(f for f in folders if not self._holds_a_table(f, catalog))
        self.data_folder = within(self.folder, "data")

    def _holds_a_table(self, folder: str, catalog: LazyCatalog) -> bool:
        files = self._storage.children(within(folder, "metadata"))[0]
        versions = [f.path.rpartition("/")[2] for f in files if f.path.endswith(".metadata.json")]
        if not versions:
            return False
        # A run may die between writing the first version and entering it in the catalog.
        may_be_unentered = all(name.startswith("00000-") for name in versions) and any(
            follows(mark, 0) for mark in staged_marks(self._storage, folder)
        )
        return not may_be_unentered or catalog.may_have_a_table_in(folder)

    def _url(self, path: str) -> str:
        address = self._storage.address(path)
        return address if "://" in address else f"file://{address}"

    def _path(self, url: str) -> str:
        if url.startswith(("/", "file:/")):
            url = "file:///" + url.removeprefix("file:").lstrip("/")
        url, start = url.replace("s3a://", "s3://", 1), self._url("")
        if not url.startswith(start):
            raise DataError(f"the table has files at {url}, outside the destination's storage")
        return url.removeprefix(start)

    def refuse_unsupported(self) -> None:
        for field in schema_to_pyarrow(self._table.schema()) if self._table else ():
            if any(kind in str(field.type) for kind in ("uuid", "fixed_size", "[ns")):
                raise UnsupportedError(f"tablehaul cannot write column {field.name!r} of the table")

    def files(self) -> list[DataFile]:
        with translating(self._subject):
            tasks = list(self._table.scan().plan_files()) if self._table else []
        files = [
            DataFile(self._path(task.file.file_path), task.file.record_count, entry=task)
            for task in tasks
        ]
        return sorted(files, key=lambda file: file.name)

    def was_rolled_back(self) -> bool | None:
        if self._table is None or _SNAPSHOT not in self._table.properties:
            return False
        metadata, own = self._table.metadata, int(self._table.properties[_SNAPSHOT])
        # A commit on top of tablehaul's has a higher number, even once that one has expired.
        line = list(ancestors_of(metadata.current_snapshot(), metadata))
        numbers = [snapshot.sequence_number or 0 for snapshot in line]
        if metadata.format_version == 1 or min(numbers, default=0) > own:
            return None
        return own not in numbers

    def was_written_to(self) -> bool:
        if self._table is None or _SNAPSHOT not in self._table.properties:
            return False
        metadata, own = self._table.metadata, int(self._table.properties[_SNAPSHOT])
        return any(
            snapshot.summary and snapshot.summary.operation in _WRITES
            for snapshot in ancestors_of(metadata.current_snapshot(), metadata)
            if (snapshot.sequence_number or 0) > own
        )

    def _transaction(self, schema: pa.Schema, partition_by: tuple[str, ...]) -> Transaction:
        """With the table's new columns and partitions, and nothing sent yet."""
        assert self._table is not None
        # pyiceberg would try again on top of another's commit. This changes only our copy.
        self._table.metadata.properties["commit.retry.num-retries"] = "0"
        transaction = self._table.transaction()
        assert self.schema is not None
        evolve(transaction, self.schema, schema, partition_by)
        return transaction

    def layout(self, schema: pa.Schema, partition_by: tuple[str, ...]) -> Layout:
        from pyiceberg.table.metadata import new_table_metadata
        from pyiceberg.table.sorting import UNSORTED_SORT_ORDER

        with translating(self._subject):
            metadata: Any
            if self._table is None:
                columns = new_schema(schema)
                spec = new_spec(columns, partition_by)
                metadata = new_table_metadata(columns, spec, UNSORTED_SORT_ORDER, "file:///")
            else:
                metadata = self._transaction(schema, partition_by).table_metadata
            return IcebergLayout(metadata, schema, self._url(""))

    def stored_name(self, footer: pq.FileMetaData, name: str) -> str | None:
        fields = footer.schema.to_arrow_schema()
        return next((f.name for f in fields if id_of(f) == self._ids[name]), None)

    def _is_plain(self, file: DataFile, names: Sequence[str]) -> bool:
        """Whether it holds just what the table shows, in fields that are still named so."""
        if file.entry.delete_files or file.entry.file.file_format != FileFormat.PARQUET:
            return False
        with self.parquet(file.name) as content:
            stored = {id_of(field): outline(field.type) for field in content.schema_arrow}
        assert self._table is not None
        own = schema_to_pyarrow(self._table.schema())
        # In someone else's file, a column that is not there may be in the partition.
        return None not in stored and all(
            stored[id_of(field)] == outline(field.type)
            if id_of(field) in stored
            else name not in self.partition_by
            for name, field in zip(names, map(own.field, names), strict=True)
        )

    def read(self, file: DataFile, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        assert self._table is not None and self.schema is not None
        if self._is_plain(file, names):
            yield from self.read_parquet(file.name, names)
            return
        # The library follows deletes and renamed fields, but holds a whole file in memory.
        for name in names:
            if re.search("(list|map)<.*struct<", str(self.schema.field(name).type)):
                raise UnsupportedError(
                    f"pyiceberg would turn NULLs in column {name!r} into empty lists as it reads "
                    f"{file.name}. Compact the table with another engine first."
                )
        schema = self._table.schema()
        wanted = type(schema)(*(f for f in schema.fields if f.name in names or not names))
        with translating(self._subject):
            scan = ArrowScan(self._table.metadata, self._table.io, wanted, AlwaysTrue())
            for batch in scan.to_record_batches([file.entry]):
                yield batch.select(names)

    def _create(self, change: Change) -> Transaction:
        namespace, columns = self._identifier[:-1], new_schema(change.schema)
        if self._was_deleted:
            self._catalog.drop_table(self._identifier)
        try:
            self._catalog.create_namespace_if_not_exists(namespace)
        except Exception:
            # A SQL catalog fails in its database's own way when another run gets there first.
            if not self._catalog.namespace_exists(namespace):
                raise
        spec = new_spec(columns, change.partition_by)
        transaction = self._catalog.create_table_transaction(
            self._identifier, columns, self._url(self.folder), spec
        )
        written = self.layout(change.schema, change.partition_by).schema
        made = IcebergLayout(transaction.table_metadata, change.schema, "").schema
        location = transaction.table_metadata.location
        if self._path(location).rstrip("/") != self.folder or not made.equals(written, True):
            raise UnsupportedError(
                f"the catalog chose another place or layout for the table, {location}. Create "
                "the table there first."
            )
        return transaction

    def commit(self, change: Change, mark: int) -> None:
        with translating(self._subject):
            try:
                if self._table is None:
                    transaction = self._create(change)
                else:
                    transaction = self._transaction(change.schema, change.partition_by)
                self._add_snapshot(transaction, change)
                number = str(transaction.table_metadata.next_sequence_number() - 1)
                transaction.set_properties({_MARK: f"{mark:x}", _SNAPSHOT: number})
                transaction.commit_transaction()
            except (exceptions.CommitFailedException, exceptions.TableAlreadyExistsError) as error:
                raise CommitRefused from error

    def _add_snapshot(self, transaction: Transaction, change: Change) -> None:
        """Even an empty one, since only a new snapshot conflicts with another's."""
        update = transaction.update_snapshot()
        snapshot: Any = update.merge_append()
        if change.removed:
            snapshot = _Overwrite(Operation.OVERWRITE, transaction, transaction._table.io)
        with snapshot:
            for file in change.removed:
                snapshot.delete_data_file(file.entry.file)
            for file in change.added:
                snapshot.append_data_file(file.entry)
