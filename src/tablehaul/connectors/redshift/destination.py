"""Loading Redshift by COPY from Parquet files in S3."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import IO

import pyarrow as pa

from tablehaul.config.urls import Address
from tablehaul.connectors.messages import Load, Receipt, Staging
from tablehaul.connectors.protocols import Context, Source
from tablehaul.connectors.redshift import types
from tablehaul.connectors.redshift.bucket import Bucket
from tablehaul.connectors.redshift.dialect import RedshiftDialect
from tablehaul.connectors.redshift.inserting import insert_chunk
from tablehaul.connectors.redshift.session import RedshiftSession, check_url
from tablehaul.connectors.redshift.source import RedshiftSource
from tablehaul.connectors.redshift.statements import RedshiftStatements
from tablehaul.connectors.sql.journal import Journal, guard_of
from tablehaul.connectors.sql.session import Session
from tablehaul.connectors.warehouse.destination import WarehouseDestination
from tablehaul.errors import ConfigError, ConnectorError, DataError, TablehaulError, TransientError
from tablehaul.schema.names import NameRules, TableName


class RedshiftJournal(Journal):
    def take_guard(self, session: Session, target: TableName) -> None:
        """Unlike an UPDATE, this comes before the transaction's snapshot is taken."""
        session.execute(f"LOCK {self._dialect.table(guard_of(target))}")


class RedshiftDestination(WarehouseDestination[RedshiftSession]):
    engine = types.ENGINE
    has_transactional_ddl = True
    journal = RedshiftJournal
    layout_keys = frozenset({"dist_key", "dist_style", "sort_keys"})
    table_names = NameRules(
        max_bytes=127, ignores_case=True, lowered="(?s).*", reserved="(?s)(#|padb_harvest|pg_).*"
    )

    def __init__(self, address: Address, context: Context) -> None:
        check_url(address)
        if "staging" not in address.options:
            raise ConfigError(
                f"{address} is loaded through S3. Add ?staging=s3://bucket/prefix to its URL."
            )
        self._address, self._dialect = address, RedshiftDialect()
        self._inserts = address.options["staging"] == "none"
        if not self._inserts:
            self._bucket = Bucket(address)
        super().__init__(self._dialect, lambda: RedshiftSession(address), context)

    def _new_reader(self) -> Source:
        """Without UNLOAD, for which the role may lack the right to write."""
        return RedshiftSource(self._address, self._context, unloads=False)

    def identity(self) -> frozenset[str]:
        with self._pool.session() as session:
            return session.identity()

    @cached_property
    def _schema(self) -> str:
        with self._pool.session() as session:
            return session.value("SELECT current_schema()") or "public"

    def locate(self, name: TableName) -> TableName:
        if name.database not in (None, self._address.database):
            raise ConfigError(
                f"{name}: Redshift can only load its URL's database, {self._address.database}"
            )
        return TableName(*map(self.table_names.legal, (name.name, name.schema or self._schema)))

    def _has_schema(self, session: RedshiftSession, home: TableName) -> bool:
        return self._dialect.has_schema(session, home)

    def _has_policies(self, session: RedshiftSession, target: TableName) -> bool:
        schema, name = map(self.types.literal, (target.schema, target.name))
        protected = session.query(
            f"SELECT 1 FROM svv_rls_relation WHERE is_rls_on AND relschema = {schema} "
            f"AND relname = {name}"
        )
        return bool(protected or self._masked_columns(session, target))

    def _masked_columns(self, session: RedshiftSession, target: TableName) -> set[str]:
        schema, name = map(self.types.literal, (target.schema, target.name))
        rows = session.query(
            "SELECT output_columns FROM svv_attached_masking_policy "
            f"WHERE schema_name = {schema} AND table_name = {name}"
        )
        return {name for (listed,) in rows for name in re.findall(r'(?<=")[^",][^"]*|\w+', listed)}

    def _guard_target(self, session: RedshiftSession, load: Load) -> None:
        super()._guard_target(session, load)
        changed = {c.target.name for c in load.columns if c.change in ("widen", "retype")}
        changed |= {column.name for column in load.relaxed}
        for name in changed and changed & self._masked_columns(session, load.target):
            raise DataError(
                f"column {name!r} has to be made anew, and would lose its masking policy. "
                f"Change it yourself."
            )

    def _statements(self, load: Load, staging: str) -> RedshiftStatements:
        statements = RedshiftStatements(self.types, load, staging)
        statements.marks_parts = self._inserts
        if load.rebuild and load.existing:
            statements.grants = self._grants(load.target)
        if any(column.change == "widen" for column in load.columns):
            with self._pool.session() as session:
                statements.fixed_in_size = self._dialect.fixed_in_size(session, load.target)
        return statements

    def _grants(self, target: TableName) -> list[str]:
        literal, quote = self.types.literal, self.types.quote
        with self._pool.session() as session:
            rows = session.query(
                "SELECT privilege_type, identity_type, identity_name, admin_option FROM "
                "svv_relation_privileges "
                f"WHERE namespace_name = {literal(target.schema)} AND relation_name = "
                f"{literal(target.name)}"
            )
        grantees = {"public": "PUBLIC", "user": "{}", "group": "GROUP {}", "role": "ROLE {}"}
        return [
            f"GRANT {right} ON {self.types.table(target)} TO "
            f"{grantees[kind].format(quote(name))}{' WITH GRANT OPTION' * may_pass}"
            for right, kind, name, may_pass in rows
        ]

    def check(self, load: Load) -> None:
        if not self._inserts:
            self._bucket.storage.require_writable(self._bucket.path())
        super().check(load)

    def write(self, staging: Staging, chunk: int, batches: Iterator[pa.RecordBatch]) -> Receipt:
        if not self._inserts:
            return super().write(staging, chunk, batches)
        with self._pool.session() as session:
            return insert_chunk(session, self.types, self._staging_table(staging), chunk, batches)

    def _for_file(self, staging: Staging, batch: pa.RecordBatch, part: int) -> pa.RecordBatch:
        """COPY goes by position, so names that it might refuse are left out."""
        arrays = [a.cast(pa.string()) if pa.types.is_time(a.type) else a for a in batch.columns]
        return pa.record_batch(arrays, [f"c{at}" for at in range(len(arrays))])

    def _upload(self, staging: Staging, name: str, file: IO[bytes]) -> None:
        self._bucket.storage.upload(file, self._bucket.path(staging.name, name))

    def _copy(self, staging: TableName, *, is_shown: bool = False) -> str:
        manifest = self._bucket.storage.address(self._bucket.path(staging.name, "manifest"))
        login = self._bucket.login(self.types.literal, is_shown=is_shown)
        return (
            f"COPY {self.types.table(staging)} FROM {self.types.literal(manifest)} {login} FORMAT "
            f"AS PARQUET MANIFEST"
        )

    def _loading(self, load: Load, staging: str) -> list[str]:
        return [] if self._inserts else [self._copy(load.target.beside(staging), is_shown=True)]

    def _complete(self, staging: Staging, receipts: Sequence[Receipt]) -> None:
        if self._inserts:
            self._drop_other_parts(staging, receipts)
            return
        storage, folder = self._bucket.storage, self._bucket.path(staging.name)
        entries = [
            {
                "url": storage.address(f"{folder}/{file.name}"),
                "mandatory": True,
                "meta": {"content_length": file.entry},
            }
            for receipt in receipts
            for file in receipt.files
        ]
        if not entries:
            return
        storage.write(f"{folder}/manifest", json.dumps({"entries": entries}).encode(), folder)
        with self._pool.session() as session:
            try:
                session.execute(self._copy(staging.load.target.beside(staging.name)))
            except ConnectorError as error:
                if isinstance(error, TransientError):
                    raise
                raise ConnectorError(f"{error}{self._load_error(session, staging.name)}") from None
        # Now, since a table that is renamed into place leaves nothing that would point at them.
        storage.remove_folder(folder)

    def _load_error(self, session: RedshiftSession, staging: str) -> str:
        with suppress(TablehaulError):
            for column, message in session.query(
                "SELECT trim(column_name), trim(error_message) FROM sys_load_error_detail "
                f"WHERE file_name LIKE '%{staging}%' ORDER BY start_time DESC LIMIT 1"
            ):
                return (
                    f" Its load error{f', in column {column!r}' * bool(column)}: "
                    f"{message.rstrip('.')}."
                )
        return ""

    def _drop_staging(self, session: RedshiftSession, staging: TableName) -> None:
        """The files first: the table is what tells the next run that some are left."""
        if not self._inserts:
            self._bucket.storage.remove_folder(self._bucket.path(staging.name))
        super()._drop_staging(session, staging)
