"""Reading Redshift in one transaction: through a cursor, or by UNLOAD if there is a bucket."""

import json
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

import pyarrow as pa
import pyarrow.parquet as pq

from tablehaul.config.tables import SplitSettings
from tablehaul.config.urls import Address
from tablehaul.connectors.messages import Catalog, Chunk, Selection
from tablehaul.connectors.protocols import Context, Snapshot, TakeSnapshot
from tablehaul.connectors.redshift import types
from tablehaul.connectors.redshift.bucket import Bucket
from tablehaul.connectors.redshift.dialect import RELATIONS, RedshiftDialect
from tablehaul.connectors.redshift.session import RedshiftSession, check_url
from tablehaul.connectors.sql.delivering import delivered
from tablehaul.connectors.sql.one_statement import StatementSnapshot
from tablehaul.connectors.sql.session import Pool
from tablehaul.connectors.sql.snapshot import SqlSnapshot
from tablehaul.connectors.warehouse.source import WarehouseSource
from tablehaul.errors import TablehaulError, TransientError
from tablehaul.formats.parquet import batches_of
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import OWN_PREFIX, TableName
from tablehaul.schema.tables import Listing
from tablehaul.schema.values import Batch

_FETCH_ROWS = 1000  # the most that a single node allows
_BYTES_PER_ROW = 100
_UNLOADED = f"{OWN_PREFIX}_unload"
_ABANDONED_SECONDS = 2 * 86_400
_AS_THEY_ARE = (pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating)


class RedshiftSource(WarehouseSource[RedshiftSession]):
    engine = types.ENGINE
    _dialect: RedshiftDialect

    def __init__(self, address: Address, context: Context, *, unloads: bool = True) -> None:
        check_url(address)
        self.quoting = self._dialect = RedshiftDialect()
        self._bucket = (
            Bucket(address)
            if unloads and address.options.get("staging", "none") != "none"
            else None
        )
        self._pool = Pool(lambda: RedshiftSession(address))

    def catalog(self) -> Catalog:
        with self._pool.session() as session:
            rows = session.query(
                f"SELECT nspname, relname, relkind = 'r', CAST(reltuples AS bigint) FROM "
                f"{RELATIONS} "
                "WHERE relkind IN ('r', 'v') AND nspname !~ "
                "'^pg_|^information_schema$|^catalog_history$' "
                "AND relname !~ '^mv_tbl__'"
            )
            tables = tuple(
                Listing(
                    TableName(name, schema),
                    "table" if is_table else "view",
                    max(count, 0) * _BYTES_PER_ROW,
                )
                for schema, name, is_table, count in rows
            )
            return Catalog(session.value("SELECT current_schema()"), tables, session.identity())

    @contextmanager
    def _reading(self) -> Iterator[RedshiftSession]:
        """READ ONLY would refuse queries for which Redshift makes temporary tables."""
        with self._pool.session() as session, session.transaction("BEGIN"):
            yield session

    @contextmanager
    def snapshot(self, selection: Selection, readers: int) -> Iterator[Snapshot]:
        with self.at_one_moment([selection]) as take, take(selection) as snapshot:
            yield snapshot

    @contextmanager
    def at_one_moment(self, selections: Sequence[Selection]) -> Iterator[TakeSnapshot]:
        with self._reading() as session:
            yield lambda one: nullcontext(
                RedshiftSnapshot(self._dialect, session, one, self._bucket)
            )


class RedshiftSnapshot(StatementSnapshot[RedshiftSession]):
    _dialect: RedshiftDialect

    def __init__(
        self,
        dialect: RedshiftDialect,
        session: RedshiftSession,
        selection: Selection,
        bucket: Bucket | None,
    ) -> None:
        super().__init__(dialect, session, selection)
        self._bucket = bucket

    def split_as_told(self, settings: SplitSettings) -> list[Chunk]:
        return SqlSnapshot.split_as_told(self, settings)

    def expression(self, column: ColumnPlan, *, raw: bool = False) -> str:
        """The rest go as text, which neither the driver nor UNLOAD can round or refuse."""
        name, type = self._dialect.quote(column.source.name), column.source.type
        return (
            name
            if any(test(type.arrow) for test in _AS_THEY_ARE)
            else self._dialect.text_of(name, type)
        )

    def read(self, columns: Sequence[ColumnPlan], chunk: Chunk) -> Iterator[Batch]:
        named = (f"{self.expression(column)} AS c{at}" for at, column in enumerate(columns))
        # Unloaded files would hold the values that are to be hidden.
        is_masked = any(column.shape and column.shape.mask for column in columns)
        fetch = self._stream if is_masked else self._fetch
        for arrays in fetch(self.select(named, chunk, in_order=True)):
            yield delivered(list(map(_natural, arrays, columns)), columns)

    def _fetch(self, sql: str) -> Iterator[Sequence[pa.Array]]:
        return self._unload(sql, self._bucket) if self._bucket else self._stream(sql)

    def _stream(self, sql: str) -> Iterator[Sequence[pa.Array]]:
        """The driver holds a whole result in memory, so it is asked for a part at a time."""
        self._session.execute(f"DECLARE {OWN_PREFIX} CURSOR FOR {sql}")
        while rows := self._session.query(f"FETCH FORWARD {_FETCH_ROWS} FROM {OWN_PREFIX}"):
            yield list(map(pa.array, zip(*rows, strict=True)))
        self._session.execute(f"CLOSE {OWN_PREFIX}")

    def _unload(self, sql: str, bucket: Bucket) -> Iterator[Sequence[pa.Array]]:
        storage, literal = bucket.storage, self._dialect.literal
        folder = bucket.path(_UNLOADED, secrets.token_hex(8))
        try:
            self._session.execute(
                f"UNLOAD ({literal(sql)}) TO {literal(storage.address(folder) + '/')} "
                f"{bucket.login(literal)} "
                f"FORMAT AS PARQUET MANIFEST VERBOSE MAXFILESIZE 256 "
                f"MB{' PARALLEL OFF' * self._selection.is_sorted}"
            )
            expected, rows = int(self._session.value("SELECT pg_last_unload_count()")), 0
            listed = json.loads(storage.read(f"{folder}/manifest"))["entries"] if expected else []
            for path in sorted(each["url"].removeprefix(storage.address("")) for each in listed):
                if (entry := storage.entry(path)) is None:
                    raise TransientError(f"{storage.address(path)} was removed before it was read.")
                with storage.open(entry) as file:
                    for batch in batches_of(pq.ParquetFile(file)):
                        rows += batch.num_rows
                        yield batch.columns
            if rows != expected:
                raise TransientError(f"Redshift unloaded {expected:,} rows but {rows:,} arrived")
        finally:
            with suppress(TablehaulError):
                storage.remove(
                    [
                        entry.path
                        for entry in storage.walk(bucket.path(_UNLOADED))
                        if entry.path.startswith(folder)
                        or entry.modified < time.time() - _ABANDONED_SECONDS
                    ]
                )


def _natural(array: pa.Array, column: ColumnPlan) -> pa.Array:
    arrow = column.source.type.arrow
    if arrow == pa.binary():
        return pa.array([v if v is None else bytes.fromhex(v) for v in array.to_pylist()], arrow)
    return array.cast(arrow) if arrow == pa.float32() else array
