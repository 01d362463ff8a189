"""SQL that tells which of a key's staged rows, `s`, is its latest."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from tablehaul.connectors.messages import ORDER_COLUMN, TAG_COLUMN
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.futures import rank_kind, within
from tablehaul.schema.ordering import order_kind, spell

if TYPE_CHECKING:
    from tablehaul.connectors.sql.statements import Statements

# Unquoted, so they cannot start with an underscore.
RANK, _LAST = "tablehaul__rank", "tablehaul__last"


class Ranking:
    def __init__(self, statements: "Statements") -> None:
        self._sql, self._load, self._dialect = statements, statements.load, statements.dialect
        self._turn = self._dialect.quote(ORDER_COLUMN)

    def latest(self, *, with_last: bool = False) -> str:
        return f"(SELECT * FROM {self._ranked(with_last=with_last)} WHERE {RANK} = 1) s"

    def combined(self) -> str:
        """The latest, with what the `update` rules keep of the others."""
        load, quote = self._load, self._dialect.quote
        values = {column.target.name: self._kept_value(column) for column in load.columns}
        if not any(values.values()):
            return self.latest()
        listed = "".join(f"{v or f's.{quote(n)}'} AS {quote(n)}, " for n, v in values.items())
        return f"(SELECT * FROM {self._ranked(listed + f's.{self._turn}')} WHERE {RANK} = 1) s"

    def _kept_value(self, column: ColumnPlan) -> str | None:
        load, name = self._load, column.target.name
        rule = load.rules_among_repeats.get(name, "always")
        if rule == "always" or name in (*load.key, *load.ranked_by):
            return None
        value = f"s.{self._dialect.quote(name)}"
        nulls_last = f"CASE WHEN {value} IS NULL THEN 1 ELSE 0 END"
        order = {
            "never": self._order("ASC"),
            "not_null": f"{nulls_last}, {self._order('DESC')}",
            "max": f"{nulls_last}, {self._value('s', name)} DESC",
            "min": f"{nulls_last}, {self._value('s', name)} ASC",
        }[rule]
        frame = "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"
        return f"first_value({value}) OVER (PARTITION BY {self._key()} ORDER BY {order} {frame})"

    def count_superseded(self) -> str:
        return f"SELECT count(*) FROM {self._ranked()} WHERE {RANK} > 1"

    def _key(self) -> str:
        staged = self._sql.staged_value
        return ", ".join(
            self._dialect.exact(staged(c), c.target.type)
            if c.target.type.kind is None
            else staged(c)
            for c in map(self._load.column, self._load.key)
        )

    def _order(self, direction: str) -> str:
        """With DESC, the latest comes first."""
        load, terms = self._load, []
        if load.future and load.future.is_lowest:
            terms.append(f"1 - {self._demerit('s')}")
        for name in load.ranked_by:
            terms.append(f"CASE WHEN s.{self._dialect.quote(name)} IS NULL THEN 0 ELSE 1 END")
            terms.append(self._value("s", name))
        return ", ".join(f"{term} {direction}" for term in (*terms, f"s.{self._turn}"))

    def _ranked(self, listed: str = "s.*", *, with_last: bool = False) -> str:
        key, rows = self._key(), f"{self._sql.staging} s"
        if with_last:
            last = f"max({self._turn}) OVER (PARTITION BY {key})"
            rows = f"(SELECT s.*, {last} AS {_LAST} FROM {rows}) s"
        rank = f"row_number() OVER (PARTITION BY {key} ORDER BY {self._order('DESC')})"
        return f"(SELECT {listed}, {rank} AS {RANK} FROM {rows}) ranked"

    def is_no_older(self) -> str:
        """Than the loaded row, `t`. One with no cursor value ranks below the others."""
        load = self._load
        assert load.cursor is not None
        *firsts, (new, old) = (
            (self._value("s", name), self._value("t", name))
            for name in load.ranked_by or [load.cursor]
        )
        wins = f"{old} IS NULL OR {new} >= {old}"
        for new, old in reversed(firsts):
            is_above = f"{new} > {old} OR ({old} IS NULL AND {new} IS NOT NULL)"
            is_level = f"{new} = {old} OR ({old} IS NULL AND {new} IS NULL)"
            wins = f"{is_above} OR (({is_level}) AND ({wins}))"
        if load.future and load.future.is_lowest:
            new, old = map(self._demerit, "st")
            wins = f"{new} < {old} OR ({new} = {old} AND ({wins}))"
        elif load.future and load.future.is_current:
            wins += f" OR {self._is_future('t')}"
        if load.strays_above and (kind := order_kind(load.column(load.cursor).target.type)):
            highest = self._dialect.bound(kind, spell(kind, load.strays_above))
            wins += f" OR {self._value('t', load.cursor)} > {highest}"
        return f"({wins})"

    def _value(self, side: str, name: str) -> str:
        column = self._load.column(name)
        value = f"t.{self._dialect.quote(name)}" if side == "t" else self._sql.staged_value(column)
        return self._dialect.by_value(value, column.target.type)

    def _is_future(self, side: str) -> str:
        load, cursor = self._load, self._load.ranked_by[0]
        kind = rank_kind(load.column(cursor).target.type)
        assert load.future is not None and kind is not None
        return within(
            self._value(side, cursor), load.future.spans, partial(self._dialect.bound, kind)
        )

    def _demerit(self, side: str) -> str:
        return f"CASE WHEN {self._is_future(side)} THEN 1 ELSE 0 END"

    def futures_in_the_way(self, shown: Sequence[str], matches: Sequence[str]) -> list[str]:
        """Queries for these columns of such a row, staged or loaded, that outranks a later one."""
        staged, loaded = (
            ", ".join(f"{side}.{self._dialect.quote(name)}" for name in shown) for side in "st"
        )
        # Mostly there is none, and then nothing has to be sorted.
        some = f"(SELECT count(*) FROM {self._sql.staging} s WHERE {self._is_future('s')}) > 0"
        queries = [
            f"SELECT {staged} FROM {self.latest(with_last=True)} "
            f"WHERE {some} AND {self._is_future('s')} AND {self._turn} < {_LAST}"
        ]
        new, old = (self._value(side, self._load.ranked_by[0]) for side in "st")
        future = self._load.future
        queries += [
            f"SELECT {loaded} FROM {self.latest()} JOIN {self._sql.target} t ON {match} "
            f"WHERE {self._is_future('t')} AND ({new} < {old} OR {new} IS NULL)"
            for match in matches
            if self.can_compare_loaded(shown) and not (future and future.is_current)
        ]
        return [self._dialect.limited(query, 1) for query in queries]

    def can_compare_loaded(self, compared: Sequence[str]) -> bool:
        """Some engines ask what they refuse before they alter the table."""
        load, old = self._load, self._load.existing
        if not (old and load.mode == "merge" and load.may_be_older):
            return False
        pairs = [(each, load.column(each.name)) for each in old.columns if each.name in compared]
        return (
            not load.rebuild
            and {*compared, *[TAG_COLUMN] * bool(load.tag)} <= set(old.names)
            and all(
                new.change != "retype" and each.type.is_text == new.target.type.is_text
                for each, new in pairs
            )
        )
