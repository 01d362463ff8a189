"""What SQL sources share outside a snapshot: describing, counting, watching a cursor."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache, partial
from typing import Any, ClassVar, Generic

import pyarrow as pa

from tablehaul.connectors.messages import Chunk, Cursor, Horizon, OldRows, Selection, Watch, Window
from tablehaul.connectors.protocols import DatabaseSource, Snapshot, WorkersSee
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.selecting import between, describe_selection, select_sql, with_kin
from tablehaul.connectors.sql.session import Pool, S
from tablehaul.errors import ConfigError, UnsupportedError
from tablehaul.schema import ordering
from tablehaul.schema.names import OWN_PREFIX, TableName
from tablehaul.schema.ordering import OrderKind
from tablehaul.schema.strays import Strays
from tablehaul.schema.tables import Column, Table


class SqlSource(DatabaseSource, Generic[S]):
    _dialect: Dialect
    _pool: Pool[S]
    begin_changes: ClassVar[str] = "BEGIN"
    workers_see: WorkersSee = "later"

    @property
    def gives_row_hashes(self) -> bool:
        return self._dialect.has_row_hash

    def _reading(self) -> AbstractContextManager[S]:
        """A session that cannot write, and that spells values as a snapshot's does."""
        return self._pool.session()

    def _changing_session(self) -> AbstractContextManager[S]:
        return self._pool.session()

    def clocks(self) -> tuple[datetime, datetime]:
        with self._reading() as session:
            return self._clocks(session)

    def _clocks(self, session: S) -> tuple[datetime, datetime]:
        return super().clocks()

    @abstractmethod
    def _settle(self, selection: Selection, watch: Watch, highest: str | None) -> Horizon:
        """`highest` has just been noted. Find out what is safe from transactions still open."""

    def describe(self, selection: Selection) -> Table:
        with self._reading() as session:
            session.query(f"SELECT 1 FROM {self._dialect.relation(selection)} WHERE 1 = 0")
            return describe_selection(self._dialect, session, selection)

    def definition(self, view: TableName) -> str | None:
        if (sql := self._dialect.definition_query(view)) is None:
            return None
        with self._reading() as session:
            return "".join(str(text or "") for (text,) in session.query(sql))

    def cursor(self, selection: Selection, column: Column, usual: OrderKind = "text") -> Cursor:
        kind = ordering.order_kind(column.type)
        if kind is None:
            raise ConfigError(
                f"column {column.name!r} is {column.type}; a cursor is a timestamp, a date, "
                "an integer, a decimal or text"
            )
        expression = self._dialect.ordered(column, kind)
        return Cursor(
            column.name,
            kind,
            expression,
            pa.types.is_integer(column.type.arrow),
            column.type.is_fine or getattr(column.type.arrow, "unit", None) == "ns",
        )

    def observe(self, selection: Selection, watch: Watch) -> Horizon:
        cursor, kind = watch.cursor, watch.cursor.kind
        with self._reading() as session:
            limit = self._limit(session, kind, watch.limit)
            if limit is not None and kind != "text":
                limit = ordering.later(kind, watch.highest, limit)
            low = ordering.lowest(kind) if watch.highest is None else watch.highest
            highest = ordinary = top = self._highest(session, selection, cursor, low, limit)
            if kind == "number" and top is not None:
                highest, ordinary = self._below_strays(session, selection, watch, top)
        horizon = self._settle(selection, watch, ordinary)
        if ordinary is None and highest is not None:
            horizon = replace(horizon, blind=None)  # else a `lookback` would start at a stray
        return replace(horizon, highest=highest, ordinary=ordinary, has_strays=highest != top)

    def _highest(
        self, session: S, selection: Selection, cursor: Cursor, low: str, limit: str | None
    ) -> str | None:
        conditions = between(self._dialect, cursor, low, limit)
        top = self._dialect.bound_text(f"max({cursor.expression})", cursor.kind)
        found = session.value(select_sql(self._dialect, selection, [top], conditions))
        return None if found is None else ordering.spell(cursor.kind, str(found))

    def _below_strays(
        self, session: S, selection: Selection, watch: Watch, top: str
    ) -> tuple[str | None, str | None]:
        """The highest value that may be no stray, and the highest that is none."""
        cursor, clocks = watch.cursor, cache(partial(self._clocks, session))

        def strays(start: str | None) -> Strays:
            low = start or ordering.lowest("number")

            def up_to(limit: Decimal) -> Decimal | None:
                found = self._highest(session, selection, cursor, low, f"{limit:f}")
                return None if found is None else Decimal(found)

            return Strays(cursor.column, Decimal(low), up_to, clocks)

        if (highest := strays(watch.highest).below_sure_ones(Decimal(top))) is None:
            return None, None
        was_stray = watch.was_stray and f"{highest:f}" == watch.highest
        ordinary = strays(watch.low).below_all(highest, was_stray=was_stray)
        return f"{highest:f}", watch.low if ordinary is None else f"{ordinary:f}"

    def _limit(self, session: S, kind: OrderKind, given: str | None) -> str | None:
        """A row dated in the future must not move the position past rows still to come."""
        if kind == "text":
            return given
        limit = ordering.greatest(kind)  # below NaN and infinity
        if kind in ordering.TIME_KINDS:
            limit = ordering.present(kind, *self._clocks(session))
        return min(limit, given or limit, key=lambda value: ordering.to_number(kind, value))

    def query_bounds(
        self, kind: OrderKind, old: str | None, new: str | None
    ) -> tuple[str | None, str | None]:
        """As text, a time may be a bare date, or have a T or another zone."""
        if kind not in ordering.TIME_KINDS or not self._dialect.compares_times_as_text:
            return old, new
        margin = timedelta(days=2)
        return old and ordering.minus(kind, old, margin), new and ordering.minus(kind, new, -margin)

    def first_values(
        self, selection: Selection, within: Window, count: int, *, from_top: bool = False
    ) -> list[str]:
        if not self.gives_row_hashes:
            return []
        dialect, cursor = self._dialect, within.cursor
        text = dialect.bound_text(cursor.expression, cursor.kind)
        bounds = between(dialect, cursor, within.low or ordering.lowest(cursor.kind), within.high)
        # Named, or ORDER BY would take the text for the column.
        sql = select_sql(dialect, selection, [f"{text} AS {dialect.quote(OWN_PREFIX)}"], bounds)
        sql += f"\nORDER BY {cursor.expression}{' DESC' * from_top}"
        with self._reading() as session:
            return [str(found) for (found,) in session.query(dialect.limited(sql, count))]

    def row_hashes(
        self,
        selection: Selection,
        cursor: Cursor,
        values: Sequence[str],
        columns: Sequence[Column],
        most: int,
    ) -> list[tuple[str, int]]:
        if not (values and self.gives_row_hashes):
            return []
        dialect = self._dialect
        listed = ", ".join(dialect.bound(cursor.kind, value) for value in values)
        parts = [dialect.bound_text(cursor.expression, cursor.kind), dialect.row_hash(columns)]
        sql = select_sql(dialect, selection, parts, [f"{cursor.expression} IN ({listed})"])
        with self._reading() as session:
            rows = session.query(dialect.limited(sql, most))
        return [(str(value), int(row)) for value, row in rows]

    def hashes_of(
        self, selection: Selection, rows: OldRows, groups: Sequence[Sequence[Column]]
    ) -> list[tuple[int, ...]]:
        if not self.gives_row_hashes:
            return []
        dialect, cursor = self._dialect, rows.cursor
        names = dict.fromkeys(dialect.quote(column.name) for group in groups for column in group)
        is_old = f"{cursor.expression} < {dialect.bound(cursor.kind, rows.below)}"
        order = ", ".join(dialect.quote(name) + " DESC" * rows.from_top for name in rows.order)
        found = f"{select_sql(dialect, selection, names, [is_old])}\nORDER BY {order}"
        hashes = ", ".join(map(dialect.row_hash, groups))
        with self._reading() as session:
            sql = f"SELECT {hashes} FROM ({dialect.limited(found, rows.count)}) old_rows"
            return [tuple(map(int, row)) for row in session.query(sql)]

    def count(self, selection: Selection) -> int:
        return int(self.totals(selection, ())[0])

    def may_repeat_key_of(self, selection: Selection, key: Sequence[str], condition: str) -> bool:
        dialect, names = self._dialect, list(map(self._dialect.quote, key))
        repeated = (
            f"{select_sql(dialect, selection, names, [])}\nGROUP BY {', '.join(names)} "
            f"HAVING count(*) > 1 AND max(CASE WHEN {condition} THEN 1 ELSE 0 END) = 1"
        )
        with self._reading() as session:
            return bool(session.query(dialect.limited(repeated, 1)))

    def totals(
        self, selection: Selection, columns: Sequence[Column], by_length: Sequence[Column] = ()
    ) -> list[Any]:
        dialect, totals = self._dialect, [self._dialect.count_all]
        with suppress(UnsupportedError):
            totals += [
                f"avg(abs({dialect.quote(column.name)}))"
                if pa.types.is_floating(column.type.arrow)
                else dialect.exact_sum(dialect.row_hash([column]))
                for column in columns
            ]
            texts = (dialect.as_text(dialect.quote(column.name)) for column in by_length)
            totals += [dialect.exact_sum(f"{dialect.length}({text})") for text in texts]
        with self._reading() as session:
            return list(session.query(self._select(selection, totals))[0])

    def _select(self, selection: Selection, expressions: Sequence[str]) -> str:
        window = selection.window and self._dialect.in_window(selection.window)
        conditions = with_kin(self._dialect, selection, [window] if window else [])
        return select_sql(self._dialect, selection, expressions, conditions)

    def value(self, query: str) -> str | None:
        relation = self._dialect.relation(Selection(TableName("query"), query=query))
        with self._reading() as session:
            columns = self._dialect.describe_query(session, relation)
            name = self._dialect.quote(columns[0].name)
            text = self._dialect.bound_text(name, ordering.order_kind(columns[0].type))
            values = f"SELECT {text} FROM {relation} WHERE {name} IS NOT NULL"
            rows = session.query(self._dialect.limited(values, 2))
        if len(columns) > 1 or len(rows) > 1:
            raise ConfigError("`cursor_query` should give one value")
        return str(rows[0][0]) if rows else None

    @contextmanager
    def changing(self) -> Iterator[Callable[[Sequence[str]], None]]:
        def change(statements: Sequence[str]) -> None:
            with self._changing_session() as session, session.transaction(self.begin_changes):
                for sql in statements:
                    session.run(sql)

        yield change

    def join(self, shared: Any, chunk: Chunk) -> AbstractContextManager[Snapshot]:
        return self.snapshot(shared, 1)

    def close_idle(self) -> None:
        self._pool.close()

    def interrupt(self) -> None:
        self._pool.interrupt()

    def close(self) -> None:
        self._pool.close()
