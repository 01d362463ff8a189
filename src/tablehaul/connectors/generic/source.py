"""Reading any database with one plain SELECT."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from tablehaul.config.urls import Address
from tablehaul.connectors.generic import types
from tablehaul.connectors.generic.dialect import GenericDialect
from tablehaul.connectors.generic.session import GenericSession, new_engine
from tablehaul.connectors.generic.values import Census, to_arrow, weight
from tablehaul.connectors.messages import Catalog, Cursor, Horizon, Selection, Watch
from tablehaul.connectors.protocols import Context, Snapshot
from tablehaul.connectors.sql.one_statement import StatementSnapshot
from tablehaul.connectors.sql.selecting import select_sql
from tablehaul.connectors.sql.session import Pool
from tablehaul.connectors.sql.snapshot import Select
from tablehaul.connectors.sql.source import SqlSource
from tablehaul.errors import ConnectorError, TransientError
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import TableName
from tablehaul.schema.ordering import OrderKind
from tablehaul.schema.tables import Column, Listing

_SYSTEM_SCHEMAS = (
    "information_schema",
    "sys",
    "mysql",
    "performance_schema",
    "v_catalog",
    "v_monitor",
    "v_internal",
)


class GenericSource(SqlSource[GenericSession]):
    engine = types.ENGINE
    _dialect: GenericDialect

    def __init__(self, address: Address, context: Context) -> None:
        self.workers_see = "later" if address.hosts else None
        self._engine = engine = new_engine(address)
        self.quoting = self._dialect = GenericDialect(engine.dialect)
        self.max_workers = self._dialect.max_workers
        self._pool = Pool(lambda: GenericSession(engine, address, writes=False))

    def catalog(self) -> Catalog:
        with self._pool.session() as session:
            with self._dialect.inspecting(session) as inspector:
                default = inspector.default_schema_name
                others = inspector.get_schema_names() if default else []
            tables = self._listings(session, default)
            for schema in (s for s in others if s != default and s.lower() not in _SYSTEM_SCHEMAS):
                try:
                    tables += self._listings(session, schema)
                except ConnectorError as error:
                    # One that this user may not look into.
                    if isinstance(error, TransientError):
                        raise
        return Catalog(default, tuple(tables), self._dialect.identity(self._engine.url))

    def _listings(self, session: GenericSession, schema: str | None) -> list[Listing]:
        with self._dialect.inspecting(session) as inspector:
            return [
                *(
                    Listing(TableName(str(name), schema), "table", 0)
                    for name in inspector.get_table_names(schema)
                ),
                *(
                    Listing(TableName(str(name), schema), "view", 0)
                    for name in inspector.get_view_names(schema)
                ),
            ]

    def indexed_columns(self, table: TableName) -> None:
        return None

    def cursor(self, selection: Selection, column: Column, usual: OrderKind = "text") -> Cursor:
        if column.type.kind == "dynamic":
            census, highest = Census(), f"max({self._dialect.quote(column.name)})"
            with self._pool.session() as session:
                census.add(
                    [found := session.value(select_sql(self._dialect, selection, [highest], []))]
                )
            if found is None:
                return Cursor(column.name, usual, self._dialect.ordered(column, usual))
            column = replace(column, type=census.type())
        return replace(super().cursor(selection, column), is_integer=False)

    def observe(self, selection: Selection, watch: Watch) -> Horizon:
        """A query's column with no values is taken for text, which it may not compare with."""
        if selection.query and watch.cursor.kind == "text":
            highest = select_sql(self._dialect, selection, [f"max({watch.cursor.expression})"], [])
            with self._pool.session() as session:
                if session.value(highest) is None:
                    return self._settle(selection, watch, None)
        return super().observe(selection, watch)

    def totals(
        self, selection: Selection, columns: Sequence[Column], by_length: Sequence[Column] = ()
    ) -> list[Any]:
        """Added up here, since engines have no function in common for a hash or a length."""
        names = [self._dialect.quote(column.name) for column in (*columns, *by_length)]
        if not names:
            return super().totals(selection, ())
        totals: list[float] = [0] * (1 + len(names))
        with self._pool.session() as session:
            for batch in session.stream(self._select(selection, names)):
                found = [len(batch[0]), *(sum(map(weight, cells)) for cells in batch)]
                totals = [so_far + more for so_far, more in zip(totals, found, strict=True)]
        return totals

    def _clocks(self, session: GenericSession) -> tuple[datetime, datetime]:
        utc, local = super()._clocks(session)
        return utc.replace(microsecond=0), local.replace(microsecond=0)

    def _settle(self, selection: Selection, watch: Watch, highest: str | None) -> Horizon:
        return Horizon(
            highest, self._dialect.name, blind="SQLAlchemy does not show open transactions"
        )

    @contextmanager
    def snapshot(self, selection: Selection, readers: int) -> Iterator[Snapshot]:
        with self._pool.session() as session:
            yield GenericSnapshot(self._dialect, session, selection)


class GenericSnapshot(StatementSnapshot[GenericSession]):
    _dialect: GenericDialect

    def explain(self, columns: Sequence[ColumnPlan]) -> str:
        self._session.query(self._sql(map(self.expression, columns), ["1 = 0"]))
        return self.select_columns(columns)

    def _measure(self, columns: Sequence[Column], select: Select) -> list[Column]:
        found = [Census() for _ in columns]
        for batch in self._session.stream(select(self._dialect.quote(c.name) for c in columns)):
            for census, cells in zip(found, batch, strict=True):
                census.add(cells)
        return [
            replace(
                column,
                type=replace(census.type(), measured=True, native=column.type.native),
                is_blank=census.is_blank,
            )
            for column, census in zip(columns, found, strict=True)
        ]

    def expression(self, column: ColumnPlan, *, raw: bool = False) -> str:
        """A driver may round a short float to what it prints, or the numbers in a document."""
        name, declared = (
            self._dialect.quote(column.source.name),
            self._declared[column.source.name].type,
        )
        if declared.kind == "opaque":
            return self._dialect.cast(name, sa.Text().with_variant(sa.String(4000), "oracle"))
        is_short = declared.arrow == pa.float64() and not str(declared).endswith(
            ("DOUBLE", "DOUBLE PRECISION")
        )
        return (
            self._dialect.cast(name, types.declare(declared, self._dialect.dialect))
            if is_short
            else name
        )

    def _fetch(self, sql: str) -> Iterator[Sequence[pa.Array]]:
        return (list(map(to_arrow, batch)) for batch in self._session.stream(sql))
