"""Loading BigQuery by Parquet load jobs."""

import random
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import IO

import pyarrow as pa

from tablehaul.config.urls import Address
from tablehaul.connectors.bigquery import types
from tablehaul.connectors.bigquery.dialect import BigqueryDialect
from tablehaul.connectors.bigquery.reading import LoadedTables
from tablehaul.connectors.bigquery.script import Script
from tablehaul.connectors.bigquery.session import BigquerySession, check_url
from tablehaul.connectors.bigquery.statements import BigqueryStatements
from tablehaul.connectors.messages import ORDER_COLUMN, Receipt, Staging
from tablehaul.connectors.protocols import Context, Source
from tablehaul.connectors.sql.journal import Journal, guard_of
from tablehaul.connectors.sql.journaled_statements import PART_COLUMN
from tablehaul.connectors.sql.publication import Publication
from tablehaul.connectors.sql.rows import Rows
from tablehaul.connectors.warehouse.destination import WarehouseDestination
from tablehaul.errors import CancelledError, ConfigError, TransientError
from tablehaul.schema.names import NameRules, TableName

_DATASET_NAMES = NameRules(max_characters=1024, forbidden="[^A-Za-z0-9_]")
_LOAD_ATTEMPTS = 8


class BigqueryJournal(Journal):
    def create_guard(self, target: TableName) -> list[str]:
        return [f"CREATE TABLE {self._dialect.table(guard_of(target))} AS SELECT 0 AS turn"]


class BigqueryDestination(WarehouseDestination[BigquerySession]):
    engine = types.ENGINE
    # Each file is a load job, of which a table takes 1,500 a day.
    file_bytes = 512 << 20
    journal = BigqueryJournal
    layout_keys = frozenset({"partition_by", "cluster_by"})
    # A transaction changes up to 100 tables, and a load up to three besides the shared books.
    max_together = 32
    statements = BigqueryStatements
    table_names = NameRules(max_bytes=1024, forbidden=r"[^\w -]")

    def __init__(self, address: Address, context: Context) -> None:
        check_url(address)
        self._address, self._project = address, address.hosts[0][0]
        super().__init__(BigqueryDialect(), lambda: BigquerySession(address), context)

    def _new_reader(self) -> Source:
        return LoadedTables(self._address, self._context)

    def identity(self) -> frozenset[str]:
        return frozenset({f"bigquery:{self._project}"})

    def locate(self, name: TableName) -> TableName:
        dataset = name.schema or self._address.database
        if dataset is None:
            raise ConfigError("name a dataset in the destination's URL, or set its `schema`")
        return TableName(
            name.name,
            _DATASET_NAMES.legal(dataset),
            None if name.database == self._project else name.database,
        )

    def _has_schema(self, session: BigquerySession, home: TableName) -> bool:
        return session.has_dataset(home)

    def _create_schema(self, session: BigquerySession, home: TableName) -> None:
        session.create_dataset(home)

    def _has_policies(self, session: BigquerySession, target: TableName) -> bool:
        return session.has_policies(target)

    def _for_file(self, staging: Staging, batch: pa.RecordBatch, part: int) -> pa.RecordBatch:
        return batch.append_column(
            PART_COLUMN, pa.repeat(pa.scalar(part, pa.int64()), batch.num_rows)
        )

    def _upload(self, staging: Staging, name: str, file: IO[bytes]) -> None:
        load, statements = staging.load, self._statements(staging.load, staging.name)
        columns = [(c.target.name, statements.staged_type(c)) for c in load.columns]
        columns += [
            (own, "INT64") for own in (*[ORDER_COLUMN] * (load.repeats == "last"), PART_COLUMN)
        ]
        for attempt in range(1, _LOAD_ATTEMPTS + 1):
            try:
                with self._pool.session() as session:
                    session.load(file, load.target.beside(staging.name), columns)
                return
            except TransientError as error:
                # Only a job that is known to have loaded nothing may be repeated.
                if "rate limit" not in str(error).lower() or attempt == _LOAD_ATTEMPTS:
                    raise
            if self._pool.interrupted.wait(random.uniform(1, 2**attempt)):
                raise CancelledError

    def _complete(self, staging: Staging, receipts: Sequence[Receipt]) -> None:
        self._drop_other_parts(staging, receipts)

    def _transact(self, publications: list[Publication]) -> None:
        for publication in publications:
            assert isinstance(publication.books, Journal)
            publication.books.prepare(publication.commit)
        with self._pool.session() as session, ExitStack() as cleanup:

            def insert(rows: Rows) -> str:
                """A script is limited to a megabyte, so many rows wait in a table of their own."""
                first, *more = rows.inserts()
                if not more and len(first) < 100_000 // len(publications):
                    return first
                aside = rows.table.beside(
                    self._new_staging_name(publications[0].commit.staging.load)
                )
                cleanup.callback(self._drop, aside)
                session.execute(self._books(aside.home).create_table(aside, rows.columns))
                session.insert(replace(rows, table=aside))
                return f"{rows.insert_into} SELECT * FROM {self.types.table(aside)}"

            script = Script(self.types, publications, insert)
            home = publications[0].commit.state.key.target.home
            script.conclude(session.commit(script.text(), home))
