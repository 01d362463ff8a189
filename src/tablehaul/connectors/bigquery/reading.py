"""Reading a loaded table back, to compare it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from tablehaul.config.urls import Address
from tablehaul.connectors.bigquery import types
from tablehaul.connectors.bigquery.dialect import BigqueryDialect
from tablehaul.connectors.bigquery.session import BigquerySession
from tablehaul.connectors.messages import Catalog, Selection
from tablehaul.connectors.protocols import Context, Snapshot, Source
from tablehaul.connectors.sql.one_statement import StatementSnapshot
from tablehaul.connectors.sql.session import Pool
from tablehaul.errors import UnsupportedError
from tablehaul.schema.fitting import ColumnPlan


class LoadedTables(Source):
    engine = types.ENGINE

    def __init__(self, address: Address, context: Context) -> None:
        self._pool = Pool(lambda: BigquerySession(address))

    def catalog(self) -> Catalog:
        raise UnsupportedError("BigQuery is only a destination")

    @contextmanager
    def snapshot(self, selection: Selection, readers: int) -> Iterator[Snapshot]:
        with self._pool.session() as session:
            yield BigquerySnapshot(BigqueryDialect(), session, selection)

    def interrupt(self) -> None:
        self._pool.interrupt()

    def close(self) -> None:
        self._pool.close()


class BigquerySnapshot(StatementSnapshot[BigquerySession]):
    def expression(self, column: ColumnPlan, *, raw: bool = False) -> str:
        name, type = self._dialect.quote(column.source.name), column.source.type
        if type.kind == "number" or pa.types.is_decimal(type.arrow):
            return f"{self._dialect.as_text(name)} AS {name}"
        return f"TO_JSON_STRING({name}) AS {name}" if type.kind == "opaque" else name

    def _fetch(self, sql: str) -> Iterable[Sequence[pa.Array]]:
        return self._session.stream(sql)
