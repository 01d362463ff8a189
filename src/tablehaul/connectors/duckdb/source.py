"""Reading a DuckDB file. Open read-only, it cannot change, so every reader sees one moment."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from tablehaul.config.urls import Address
from tablehaul.connectors.duckdb import types
from tablehaul.connectors.duckdb.creating import was_only_begun
from tablehaul.connectors.duckdb.dialect import DuckdbDialect
from tablehaul.connectors.duckdb.session import Database, DuckdbSession
from tablehaul.connectors.messages import Catalog, Chunk, Horizon, RawBlock, Selection, Watch
from tablehaul.connectors.protocols import Context, Reader, Snapshot
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Pool
from tablehaul.connectors.sql.snapshot import Select, SqlSnapshot, measure_numbers
from tablehaul.connectors.sql.source import SqlSource
from tablehaul.connectors.sql.splitting import even_bounds, range_chunks
from tablehaul.errors import ConnectorError
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import TableName
from tablehaul.schema.tables import Column, Listing
from tablehaul.schema.types import ValueType
from tablehaul.schema.values import BATCH_BYTES, Batch, pieces_of
from tablehaul.storage.paths import file_identity, require_file

# DuckDB's own unit: it holds this many rows at once in any case.
_FETCH_ROWS = 2048
_BYTES_PER_CELL = 8
# Values that DuckDB's export to Arrow changes without a word: by type, a test, and what they are.
_CHANGED_BY_ARROW = (
    (
        re.compile(r"\bINTERVAL\b"),
        r"list_max(regexp_extract_all({}::VARCHAR, '(\d+):\d\d:', 1)::HUGEINT[]) >= 2562047",
        "an interval of over 2,562,046 hours",
    ),
    (
        re.compile(r"^UNION\(.*\)$"),
        "json_extract(to_json({}), '$.*')[1]::VARCHAR = 'null'",
        "a union whose member is NULL",
    ),
)


class DuckdbSource(SqlSource[DuckdbSession]):
    has_schemas = True
    engine = types.ENGINE
    workers_see = "same"
    has_raw_form = True
    takes_changes = False  # a process cannot open a file both to read and to write

    def __init__(
        self, address: Address, context: Context, database: Database | None = None
    ) -> None:
        """A process can open a file only once, so a destination shares its `database`."""
        self._database = database or Database(
            address.file, address.options, context, read_only=True
        )
        self.quoting = self._dialect = DuckdbDialect(self._database)
        self._pool = Pool(self._connect)

    def _connect(self) -> DuckdbSession:
        if was_only_begun(require_file(self._database.path)):
            raise ConnectorError(
                f"{self._database.path} is empty or cut short, so it is no database"
            )
        session = self._database.connect(self._pool.interrupted)
        session.execute("SET TimeZone = 'UTC'")
        return session

    def close(self) -> None:
        super().close()
        self._database.close()

    def landmark(self, selection: Selection | None) -> str:
        status = path.stat() if (path := self._database.path).is_file() else None
        return f"{status.st_size}:{status.st_mtime_ns}" if status else ""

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

    def _settle(self, selection: Selection, watch: Watch, highest: str | None) -> Horizon:
        return Horizon(highest, "".join(file_identity(self._database.path)), safe=highest)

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
        self.readers = readers

    def _measure(self, columns: Sequence[Column], select: Select) -> list[Column]:
        probes = []
        for column in columns:
            digits = f"ltrim({self._dialect.quote(column.name)}::VARCHAR, '-')"
            probes += [f"arg_max({digits}, length({digits}))", "0"]
        return measure_numbers(columns, self._session.query(select(probes))[0])

    def split(self, count: int) -> list[Chunk]:
        hides_row_ids = any(column.name.lower() == "rowid" for column in self.table.columns)
        if max(self.readers, self.workers) == 1 or self.table.kind == "view" or hides_row_ids:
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
        declared = str(column.source.type)
        plain = "VARCHAR" if column.as_text else types.declare(ValueType(column.read.arrow))
        if raw and not column.as_text:
            plain = declared
        value = name if plain == declared else f"CAST({name} AS {plain})"
        for part, test, what in _CHANGED_BY_ARROW:
            if part.search(plain):
                message = f"column {column.source.name!r} holds {what}. Give it `type: text`."
                failure = f"error({self._dialect.literal(message)})"
                # In a filter of its own, since CASE cannot return every type.
                value = (
                    f"(SELECT {value} WHERE CASE WHEN {test.format(name)} THEN {failure} ELSE "
                    f"true END)"
                )
        return value


class DuckdbReader(Reader):
    def __init__(self, snapshot: DuckdbSnapshot, session: DuckdbSession) -> None:
        self._snapshot = snapshot
        self._session = session

    def read(self, columns: Sequence[ColumnPlan], chunk: Chunk) -> Iterator[Batch]:
        for batch in self._fetch(self._snapshot.select_columns(columns, chunk)):
            arrays = zip(batch.columns, columns, strict=True)
            yield Batch([array.cast(column.read.arrow) for array, column in arrays])

    def read_raw(self, columns: Sequence[ColumnPlan], chunk: Chunk) -> Iterator[RawBlock]:
        sql = self._snapshot.select_columns(columns, chunk, raw=True)
        for batch in self._fetch(sql):
            yield RawBlock(batch, batch.num_rows, batch.nbytes)

    def _fetch(self, sql: str) -> Iterator[pa.RecordBatch]:
        with self._session.translating():
            for batch in self._session.connection.sql(sql).to_arrow_reader(_FETCH_ROWS):
                step = max(1, batch.num_rows * BATCH_BYTES // max(batch.nbytes, 1))
                yield from pieces_of(batch, step)
