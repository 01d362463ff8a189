"""Reading a DuckDB file. Open read-only, it cannot change, so every reader sees one moment."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from tablehaul.config.urls import Address
from tablehaul.connectors.duckdb import types
from tablehaul.connectors.duckdb.dialect import DuckdbDialect
from tablehaul.connectors.duckdb.session import Database, DuckdbSession
from tablehaul.connectors.files import file_identity, require_file
from tablehaul.connectors.messages import Catalog, Chunk, RawBlock, Selection
from tablehaul.connectors.protocols import Context, Reader, Snapshot
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Pool
from tablehaul.connectors.sql.source import (
    SqlSnapshot,
    SqlSource,
    even_bounds,
    measure_numbers,
    range_chunks,
)
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import TableName
from tablehaul.schema.tables import Column, Listing
from tablehaul.schema.types import ValueType
from tablehaul.schema.values import BATCH_BYTES, Batch

# DuckDB's own unit: it holds this many rows at once in any case.
_FETCH_ROWS = 2048
_BYTES_PER_CELL = 8


class DuckdbSource(SqlSource[DuckdbSession]):
    engine = types.ENGINE
    has_raw_form = True

    def __init__(self, address: Address, context: Context) -> None:
        settings = {"arrow_lossless_conversion": "true", "arrow_large_buffer_size": "true"}
        self._database = Database(
            address.file, {**settings, **address.options}, context, read_only=True
        )
        self._dialect = DuckdbDialect(self._database)
        self._pool = Pool(self._connect)

    def _connect(self) -> DuckdbSession:
        require_file(self._database.path)
        session = self._database.connect(self._pool.interrupted)
        session.execute("SET TimeZone = 'UTC'")
        return session

    def close(self) -> None:
        super().close()
        self._database.close()

    def catalog(self) -> Catalog:
        with self._pool.session() as session:
            rows = session.query(
                "SELECT schema_name, table_name, 'table', estimated_size * column_count "
                "FROM duckdb_tables() WHERE database_name = current_database() UNION ALL "
                "SELECT schema_name, view_name, 'view', 0 "
                "FROM duckdb_views() WHERE database_name = current_database() AND NOT internal"
            )
        tables = tuple(
            Listing(TableName(name, schema), kind, cells * _BYTES_PER_CELL)
            for schema, name, kind, cells in rows
        )
        return Catalog("main", tables, file_identity(self._database.path))

    def indexed_columns(self, table: TableName) -> None:
        return None

    @contextmanager
    def snapshot(self, selection: Selection, readers: int) -> Iterator[Snapshot]:
        with self._pool.session() as session:
            yield DuckdbSnapshot(self._dialect, session, selection, self._pool, readers)


class DuckdbSnapshot(SqlSnapshot[DuckdbSession]):
    def __init__(
        self,
        dialect: Dialect,
        session: DuckdbSession,
        selection: Selection,
        pool: Pool[DuckdbSession],
        readers: int,
    ) -> None:
        super().__init__(dialect, session, selection)
        self._pool = pool
        hides_row_ids = any(column.name.lower() == "rowid" for column in self.table.columns)
        if self.table.kind == "table" and not hides_row_ids:
            self.readers = readers

    def measure(self, columns: Sequence[Column]) -> list[Column]:
        probes = []
        for column in columns:
            digits = f"ltrim({self._dialect.quote(column.name)}::VARCHAR, '-')"
            probes += [f"arg_max({digits}, length({digits}))", "0"]
        return measure_numbers(columns, self._session.query(self.select(probes))[0])

    def split(self, count: int) -> list[Chunk]:
        if self.readers == 1:
            return [Chunk()]
        bounds = even_bounds(0, self.table.estimated_rows or 0, count)
        return range_chunks("rowid", list(map(str, bounds)))

    @contextmanager
    def reader(self, index: int) -> Iterator[Reader]:
        if index == 0:
            yield DuckdbReader(self, self._session)
        else:
            with self._pool.session() as session:
                yield DuckdbReader(self, session)

    def expression(self, column: ColumnPlan, *, raw: bool = False) -> str:
        name = self._dialect.quote(column.source.name)
        if raw and not column.as_text:
            return name
        plain = "VARCHAR" if column.as_text else types.declare(ValueType(column.read.arrow))
        return name if plain == str(column.source.type) else f"CAST({name} AS {plain})"


class DuckdbReader(Reader):
    def __init__(self, snapshot: DuckdbSnapshot, session: DuckdbSession) -> None:
        self._snapshot = snapshot
        self._session = session

    def read(self, columns: Sequence[ColumnPlan], chunk: Chunk) -> Iterator[Batch]:
        for batch in self._fetch(self._snapshot.select_columns(columns, chunk)):
            arrays = zip(batch.columns, columns, strict=True)
            yield Batch([_narrowed(array, column.read.arrow) for array, column in arrays])

    def read_raw(self, columns: Sequence[ColumnPlan], chunk: Chunk) -> Iterator[RawBlock]:
        sql = self._snapshot.select_columns(columns, chunk, raw=True)
        for batch in self._fetch(sql):
            yield RawBlock(batch, batch.num_rows)

    def _fetch(self, sql: str) -> Iterator[pa.RecordBatch]:
        with self._session.translating():
            for batch in self._session.connection.sql(sql).to_arrow_reader(_FETCH_ROWS):
                step = max(1, batch.num_rows * BATCH_BYTES // max(batch.nbytes, 1))
                for start in range(0, batch.num_rows, step):
                    yield batch.slice(start, step)


def _narrowed(array: pa.Array, wanted: pa.DataType) -> pa.Array:
    # A slice keeps its parent's offsets, which may not fit the narrower type.
    return (pa.concat_arrays([array]) if array.offset else array).cast(wanted)
