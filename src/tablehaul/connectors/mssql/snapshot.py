"""Reading one SQL Server table as Arrow, by ranges of its key."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Literal

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.config.tables import SplitSettings
from tablehaul.connectors.messages import Chunk, Selection
from tablehaul.connectors.mssql import types
from tablehaul.connectors.mssql.dialect import MssqlDialect
from tablehaul.connectors.mssql.queries import hoisted
from tablehaul.connectors.mssql.session import MssqlSession
from tablehaul.connectors.protocols import Reader
from tablehaul.connectors.sql.one_statement import StatementSnapshot
from tablehaul.connectors.sql.snapshot import SqlSnapshot
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.values import BadCell, Batch

_REAL_MARK = "\ufffd\uffff"  # see `types.is_utf16`

# One moment for a transaction, for each statement, for as long as writers wait, or for none.
Isolation = Literal["snapshot", "statement", "locked", "committed"]


class MssqlSnapshot(StatementSnapshot[MssqlSession]):
    def __init__(
        self,
        dialect: MssqlDialect,
        sessions: list[MssqlSession],
        selection: Selection,
        isolation: Isolation,
    ) -> None:
        super().__init__(dialect, sessions[0], selection)
        self._sessions, self._isolation = sessions, isolation
        self.readers = len(sessions)
        self._hint = ""
        if isolation == "committed" and self.table.kind == "table":
            # In any other index, a row that is updated can move past the scan, or ahead of it.
            index = dialect.steady_index(self._session, self.table.name)
            self._hint = "" if index is None else f" WITH (INDEX({index}))"

    def _sql(self, expressions: Iterable[str], conditions: Sequence[str]) -> str:
        sql, window = super()._sql(expressions, conditions), self._selection.window
        if window and window.low is not None and not window.exact:
            return sql  # what changes meanwhile is in the next window
        relation = f"\nFROM {self._dialect.relation(self._selection)}"
        return sql.replace(relation, relation + self._hint, 1)

    def remarks(self, columns: Sequence[ColumnPlan]) -> list[str]:
        remark = "its rows are not of one moment, as the database has ALLOW_SNAPSHOT_ISOLATION off"
        return [remark] * (self._isolation == "committed" and self._selection.window is None)

    def explain(self, columns: Sequence[ColumnPlan]) -> str:
        return hoisted(super().explain(columns))

    def _has_nanoseconds(self, name: str) -> str:
        return f"DATEPART(NANOSECOND, {name}) % 1000 <> 0"

    def split(self, count: int) -> list[Chunk]:
        return (self.readers > 1 and self.split_by_key(count)) or [Chunk()]

    def split_by_key(self, count: int) -> list[Chunk] | None:
        return SqlSnapshot.split_by_key(self, count)

    def split_as_told(self, settings: SplitSettings) -> list[Chunk]:
        if self._isolation in ("snapshot", "locked"):
            return SqlSnapshot.split_as_told(self, settings)
        return super().split_as_told(settings)

    @contextmanager
    def reader(self, index: int) -> Iterator[Reader]:
        twin = copy(self)
        twin._session = self._sessions[index]
        yield twin if index else self

    def expression(self, column: ColumnPlan, *, raw: bool = False) -> str:
        name = column.source.name
        quoted, declared = self._dialect.quote(name), self._declared[name].type
        if types.is_utf16(declared) and column.read.arrow == pa.binary():
            return types.as_bytes(quoted, declared)
        return types.selected(quoted, declared)

    def read(self, columns: Sequence[ColumnPlan], chunk: Chunk) -> Iterator[Batch]:
        marked = [
            at
            for at, c in enumerate(columns)
            if c.read.is_text and types.is_utf16(self._declared[c.source.name].type)
        ]
        for batch in super().read(columns, chunk):
            for at in marked:
                if pc.any(pc.match_substring(text := batch.columns[at], "\ufffd")).as_py():
                    halves = pc.match_substring(
                        pc.replace_substring(text, _REAL_MARK, ""), "\ufffd"
                    )
                    batch.columns[at] = text = pc.replace_substring(text, _REAL_MARK, "\ufffd")
                    batch.bad_cells.extend(
                        BadCell(
                            row,
                            at,
                            "the text holds half of a character",
                            text[row].as_py(),
                            "binary",
                        )
                        for row in pc.indices_nonzero(halves).to_pylist()
                    )
            yield batch

    def _fetch(self, sql: str) -> Iterable[Sequence[pa.Array]]:
        return self._session.stream(sql)
