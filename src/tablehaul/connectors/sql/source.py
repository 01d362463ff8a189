"""What SQL sources share: the pool, the SELECT, and cutting a table into ranges."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Generic

from tablehaul.connectors.messages import Chunk, Selection
from tablehaul.connectors.protocols import Snapshot, Source
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Pool, Row, S, Session
from tablehaul.errors import ConnectorError
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import TableName
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import decimal


class SqlSource(Source, Generic[S]):
    _dialect: Dialect
    _pool: Pool[S]

    def describe(self, table: TableName) -> Table:
        with self._pool.session() as session:
            session.query(f"SELECT 1 FROM {self._dialect.table(table)} LIMIT 0")
            return _describe(self._dialect, session, table)

    def interrupt(self) -> None:
        self._pool.interrupt()

    def close(self) -> None:
        self._pool.close()


class SqlSnapshot(Snapshot, Generic[S]):
    """`session` is in the transaction that holds the snapshot."""

    def __init__(self, dialect: Dialect, session: S, selection: Selection) -> None:
        self._dialect = dialect
        self._session = session
        self._selection = selection
        self.table = _describe(dialect, session, selection.table)

    @abstractmethod
    def expression(self, column: ColumnPlan, *, raw: bool = False) -> str:
        """How the column is selected so that it arrives in its `read` type, or raw."""

    def select(self, expressions: Iterable[str], chunk: Chunk | None = None) -> str:
        sql = f"SELECT {', '.join(expressions)}\nFROM {self._dialect.table(self.table.name)}"
        conditions = [chunk.condition] if chunk and chunk.condition else []
        if self._selection.where:
            # On lines of its own, so that a `--` comment in it hides nothing of ours.
            conditions.insert(0, f"(\n{self._selection.where}\n)")
        return f"{sql}\nWHERE {' AND '.join(conditions)}" if conditions else sql

    def select_columns(
        self, columns: Sequence[ColumnPlan], chunk: Chunk | None = None, *, raw: bool = False
    ) -> str:
        return self.select((self.expression(column, raw=raw) for column in columns), chunk)

    def explain(self, columns: Sequence[ColumnPlan]) -> str:
        sql = self.select_columns(columns)
        self._session.query(f"{sql}\nLIMIT 0")
        return sql


def _describe(dialect: Dialect, session: Session, name: TableName) -> Table:
    table = dialect.describe(session, name)
    if table is None:
        raise ConnectorError(f"table {name} is gone from the source")
    return table


def range_chunks(expression: str, bounds: Sequence[str]) -> list[Chunk]:
    """Chunks between rising bounds of an expression that is never NULL. The ends are open."""
    if not bounds:
        return [Chunk()]
    conditions = [
        f"{expression} < {bounds[0]}",
        *(f"{expression} >= {low} AND {expression} < {high}" for low, high in pairwise(bounds)),
        f"{expression} >= {bounds[-1]}",
    ]
    return [Chunk(index, condition) for index, condition in enumerate(conditions)]


def even_bounds(lowest: int, highest: int, count: int) -> list[int]:
    span = highest - lowest + 1
    return sorted({lowest + span * step // count for step in range(1, count)} - {lowest})


def measure_numbers(columns: Sequence[Column], found: Row) -> list[Column]:
    """`found` has two values a column: the digits of its largest whole part, and its scale."""
    measured = []
    for column, whole, scale in zip(columns, found[::2], found[1::2], strict=True):
        sized = decimal(len((whole or "").lstrip("0")) + (scale or 0), scale or 0, measured=True)
        measured.append(replace(column, type=replace(sized, native=column.type.native)))
    return measured
