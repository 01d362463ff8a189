"""SQL that compares staged rows, `s`, with the target's, `t`, so that none lands twice."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from tablehaul.connectors.messages import (
    DELETED_COLUMN,
    FILE_COLUMN,
    TAG_COLUMN,
    Overwrite,
    Twins,
)
from tablehaul.connectors.sql.ranking import RANK, Ranking
from tablehaul.connectors.sql.steps import Step
from tablehaul.connectors.state import Unmarked
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import OWN_PREFIX

if TYPE_CHECKING:
    from tablehaul.connectors.sql.statements import Statements

_SIGN, _SURPLUS = "tablehaul__sign", "tablehaul__surplus"
_RULES = {
    "always": "{new}",
    "not_null": "COALESCE({new}, {old})",
    "max": "CASE WHEN {old} IS NULL OR {new_order} > {old_order} THEN {new} ELSE {old} END",
    "min": "CASE WHEN {old} IS NULL OR {new_order} < {old_order} THEN {new} ELSE {old} END",
}


class Matching:
    update_table: ClassVar[str] = "UPDATE"
    drop_temporary: ClassVar[str] = "DROP TABLE"

    def __init__(self, statements: "Statements") -> None:
        self._sql = statements
        self._load = statements.load
        self._dialect = statements.dialect
        self.ranking = Ranking(statements)
        self._key = [self._load.column(name) for name in self._load.key]

    def _name(self, column: ColumnPlan) -> str:
        return self._dialect.quote(column.target.name)

    def _exact(self, column: ColumnPlan, expression: str) -> str:
        return self._dialect.exact(expression, column.target.type)

    def _exactly(self, columns: list[ColumnPlan], prefix: str = "") -> str:
        return ", ".join(self._exact(column, prefix + self._name(column)) for column in columns)

    def delete_staged_keys(self) -> str:
        names, values = (
            ", ".join(map(spell, self._key)) for spell in (self._name, self._sql.staged_value)
        )
        staged = f"({names}) IN (SELECT {values} FROM {self._sql.staging} s)"
        return (
            f"DELETE FROM {self._sql.target} WHERE {' AND '.join([staged, *self._sql.own_rows()])}"
        )

    def _is_staged(self, target: str = "t") -> str:
        """Exactly, so that no collation takes another row along."""
        conditions = self._sql.own_rows(f"{target}.")
        for column in self._key:
            old, new = f"{target}.{self._name(column)}", self._sql.staged_value(column)
            if column.target.type.is_text and column.target.type.kind is None:
                conditions.append(self._dialect.hashably_same(old, new))  # for an index
            conditions.append(
                self._dialect.hashably_same(self._exact(column, old), self._exact(column, new))
            )
        return _joined(conditions, "AND")

    def remove(self, marked_at: str | None) -> str:
        if marked_at is None:
            return self.delete_staged()
        mark = self._dialect.quote(DELETED_COLUMN)
        moment = {mark: self._dialect.instant(marked_at)}
        return self.update(self.staged(), self._is_staged(), moment, f"t.{mark} IS NULL")

    def delete_staged(self) -> str:
        return (
            f"DELETE FROM {self._sql.target} AS t USING {self.staged()} WHERE {self._is_staged()}"
        )

    def repeated_key(self) -> str:
        key = ", ".join(map(self._name, self._key))
        return self._dialect.limited(
            f"SELECT {key} FROM {self._sql.staging} GROUP BY {self._grouped_key()} HAVING "
            f"count(*) > 1",
            1,
        )

    def _grouped_key(self) -> str:
        return ", ".join(map(self._name, self._key))

    def staged(self) -> str:
        return self.ranking.combined() if self._load.repeats == "last" else f"{self._sql.staging} s"

    def matches(self) -> list[str]:
        """Conditions of which a matching pair meets one. Planners join quickly only on `=`."""
        own = self._sql.own_rows("t.")
        pairs = [(f"t.{self._name(c)}", self._sql.staged_value(c)) for c in self._key]
        plain = (
            self._same_key(column, *pair) for column, pair in zip(self._key, pairs, strict=True)
        )
        matches = [" AND ".join([*plain, *own])]
        nullable = [self._name(column) for column in self._key if column.may_be_null]
        if nullable:
            some_null = [
                " OR ".join(f"{side}.{name} IS NULL" for name in nullable) for side in "st"
            ]
            equal = (
                self._same_or_null(column, *pair)
                for column, pair in zip(self._key, pairs, strict=True)
            )
            matches.append(" AND ".join([*(f"({test})" for test in some_null), *equal, *own]))
        return matches

    def _same_key(self, column: ColumnPlan, old: str, new: str) -> str:
        return f"{old} = {new}"

    def _same_or_null(self, column: ColumnPlan, old: str, new: str) -> str:
        return self._dialect.same(old, new)

    def count_matched(self) -> list[str]:
        return [
            f"SELECT count(*) FROM {self.staged()} JOIN {self._sql.target} t ON {match}"
            for match in self.matches()
        ]

    def unmatched(self) -> str:
        absent = (
            f"NOT EXISTS (SELECT 1 FROM {self._sql.target} t WHERE {match})"
            for match in self.matches()
        )
        return f"{self.staged()} WHERE {' AND '.join(absent)}"

    def update_changed(self) -> list[str]:
        assignments, condition = self._changes()
        return [
            self.update(self.staged(), match, assignments, condition)
            for match in self.matches()
            if condition
        ]

    def count_changed(self) -> list[str]:
        condition = self._changes()[1]
        return [f"{count} WHERE {condition}" for count in self.count_matched() if condition]

    def _changes(self) -> tuple[dict[str, str], str]:
        """What an update sets, and where. A row that would stay as it is, is not written."""
        load = self._load
        if load.assignments:
            own = {self._dialect.quote(name): sql for name, sql in load.assignments.items()}
            return own, "1 = 1"
        assignments, differences = {}, []
        for column in load.columns:
            name = column.target.name
            rule = load.rules.get(name, "always")
            if name in load.key or rule == "never":
                continue
            old, new = f"t.{self._name(column)}", self._sql.staged_value(column)
            old_order, new_order = (
                self._dialect.by_value(v, column.target.type) for v in (old, new)
            )
            new = _RULES[rule].format(old=old, new=new, old_order=old_order, new_order=new_order)
            assignments[self._name(column)] = new
            if column.shape and column.shape.is_derived and name not in load.fill:
                continue
            differences.append(self._differs(column, old, new))
        for name in map(self._dialect.quote, load.absent):
            assignments[name] = "NULL"
            differences.append(f"t.{name} IS NOT NULL")
        if not differences:
            return {}, ""
        condition = _joined(differences, "OR")
        if load.repeats == "last" and load.cursor and load.may_be_older:
            condition += f" AND {self.ranking.is_no_older()}"
        return assignments, condition

    def changed_at_one_rank(self) -> list[str]:
        """Queries for a key whose staged row has the loaded one's cursor, but other values."""
        load = self._load
        kept = [
            c
            for c in load.read_columns
            if c.change == "keep" and load.rules.get(c.target.name, "always") == "always"
        ]
        can_compare = self.ranking.can_compare_loaded([*load.key, *load.ranked_by])
        return self._unlike_at_one_rank(self._sql.target, kept) if can_compare else []

    def tied(self) -> list[str]:
        """Likewise, for a key whose latest staged row ties with another."""
        tag = self._load.tag
        own = f", {self._dialect.literal(tag)} AS {self._dialect.quote(TAG_COLUMN)}" if tag else ""
        rows = f"(SELECT {self._staged_as_target()}{own} FROM {self._sql.staging} s)"
        return self._unlike_at_one_rank(rows, self._load.read_columns)

    def _unlike_at_one_rank(self, others: str, columns: Sequence[ColumnPlan]) -> list[str]:
        values = {
            c.target.name: self._differs(c, f"t.{self._name(c)}", self._sql.staged_value(c))
            for c in columns
            if c.target.name not in set(self._load.file_names) - set(self._load.ranked_by)
        }
        if not {*self._load.ranked_by} <= {*values}:
            return []
        is_level = " AND ".join(f"NOT ({values[name]})" for name in self._load.ranked_by)
        key = ", ".join(f"s.{self._name(column)}" for column in self._key)
        return [
            self._dialect.limited(
                f"SELECT {key} FROM {self.ranking.latest()} JOIN {others} t ON {match} "
                f"WHERE {is_level} AND {_joined(list(values.values()), 'OR')}",
                1,
            )
            for match in self.matches()
        ]

    def _differs(self, column: ColumnPlan, old: str, new: str) -> str:
        return f"NOT ({self._dialect.same(self._exact(column, old), self._exact(column, new))})"

    def update(self, source: str, match: str, assignments: dict[str, str], condition: str) -> str:
        changes = ", ".join(f"{name} = {value}" for name, value in assignments.items())
        return (
            f"{self.update_table} {self._sql.target} AS t SET {changes} FROM {source} "
            f"WHERE {match} AND {condition}"
        )

    def _staged_as_target(self) -> str:
        return ", ".join(
            f"{self._sql.staged_value(c)} AS {self._name(c)}" for c in self._load.columns
        )

    def not_there_yet(self) -> str:
        """The staged rows EXCEPT ALL the target's, compared by the key."""
        load, unmarked = self._load, self._load.unmarked
        rows = f"SELECT {self._staged_as_target()} FROM {self._sql.staging} s"
        # Earlier rows have been filled by now, so those columns tell whole rows apart too.
        filled = [c for c in map(load.column, load.fill) if c.is_read and load.by_whole_rows]
        if unmarked and not load.tag:
            return self._surplus(rows, [], self._adopted_alike(unmarked, self._key + filled))
        rest = self._surplus(rows, self._sql.own_rows(), self._exactly(self._key + filled, "u."))
        if not (unmarked and unmarked.has_ours):
            return rest
        conditions = [f"{self._dialect.quote(TAG_COLUMN)} IS NULL"]
        if unmarked.highest:
            conditions.append(
                f"CASE WHEN {self._is_above(unmarked, unmarked.highest)} THEN 1 ELSE 0 END = 0"
            )
        key = [column for column in self._key if column.target.name not in unmarked.lacks]
        rows = f"SELECT s.* FROM {rest}"
        return self._surplus(rows, conditions, self._adopted_alike(unmarked, key))

    def _adopted_alike(self, unmarked: Unmarked, key: list[ColumnPlan]) -> str:
        unknown = (*self._load.key, *self._load.fill, *unmarked.lacks)
        others = [
            self._exactly([c], "u.")
            for c in self._load.read_columns
            if c.target.name not in unknown
        ]
        if unmarked.by_key_to:
            is_above = self._is_above(unmarked, unmarked.by_key_to)
            others = [f"CASE WHEN {is_above} THEN {value} END" for value in others]
        return ", ".join([self._exactly(key, "u."), *others])

    def _is_above(self, unmarked: Unmarked, value: str) -> str:
        [column] = (c.target for c in self._load.columns if c.source.name == unmarked.column)
        cursor = self._dialect.ordered(column, unmarked.kind)
        return f"{cursor} > {self._dialect.bound(unmarked.kind, value)}"

    def _signed(self, rows: str, conditions: list[str], columns: Sequence[ColumnPlan]) -> str:
        """These rows with a plus, and the target's that meet the conditions with a minus."""
        load, sql = self._load, self._sql
        if load.cursor:
            # Equal rows have equal cursors, so this only spares the comparison some rows.
            column = load.column(load.cursor)
            name = self._name(column)
            least = f"(SELECT min({sql.staged_value(column)}) FROM {sql.staging} s)"
            conditions = [*conditions, f"({name} >= {least} OR {name} IS NULL)"]
        names, given = (", ".join(at + self._name(c) for c in columns) for at in ("", "r."))
        return (
            f"(SELECT {given}, 1 AS {_SIGN} FROM ({rows}) r UNION ALL SELECT {names}, -1 "
            f"FROM {sql.scanned} WHERE {' AND '.join(conditions) or '1 = 1'}) u"
        )

    def _surplus(self, rows: str, conditions: list[str], alike: str) -> str:
        counted = (
            f"SELECT u.*, sum({_SIGN}) OVER (PARTITION BY {alike}) AS {_SURPLUS}, "
            f"row_number() OVER (PARTITION BY {alike} ORDER BY {_SIGN} DESC) AS {RANK} "
            f"FROM {self._signed(rows, conditions, self._load.columns)}"
        )
        return f"({counted}) s WHERE {RANK} <= {_SURPLUS}"

    def alike_but_for_text(self) -> str:
        """Finds where each side has a row that the other lacks, and only text tells them apart."""
        plain = [column for column in self._key if not column.target.type.is_text]
        return self._alike_only_in(plain, self._key, [])

    def other_rows_with_ids(self, twins: Twins) -> list[str]:
        compared, *ids = ([*map(self._load.column, each)] for each in (twins.compared, *twins.ids))
        return [self._alike_only_in(each, compared, self._sql.own_rows()) for each in ids]

    def overwritten(self, overwrite: Overwrite, labels: Sequence[str]) -> str:
        compared, file = (
            [*map(self._load.column, overwrite.compared)],
            self._dialect.quote(FILE_COLUMN),
        )
        rows = f"SELECT {self._staged_as_target()} FROM {self._sql.staging} s"
        own = [
            f"{file} IN ({', '.join(map(self._dialect.literal, labels))})",
            *self._sql.own_rows(),
        ]
        groups = (
            f"SELECT min(u.{file}) AS label, sum(CASE WHEN {_SIGN} < 0 THEN 1 ELSE 0 END) AS had, "
            f"sum(CASE WHEN {_SIGN} > 0 THEN 1 ELSE 0 END) AS got "
            f"FROM {self._signed(rows, own, compared)} GROUP BY {self._exactly(compared, 'u.')}"
        )
        return self._dialect.limited(
            f"SELECT label FROM ({groups}) g GROUP BY label "
            f"HAVING sum(had) >= {overwrite.fewest_rows} "
            "AND 2 * sum(CASE WHEN got = 0 THEN had ELSE 0 END) > sum(had)"
            + " AND 2 * sum(got) < sum(had)"
            * overwrite.only_if_halved,
            1,
        )

    def _alike_only_in(
        self, alike: list[ColumnPlan], compared: list[ColumnPlan], conditions: list[str]
    ) -> str:
        named = [f"{self._exactly([c], 'u.')} AS c{at}" for at, c in enumerate(alike)]
        rows = f"SELECT {self._staged_as_target()} FROM {self._sql.staging} s"
        sums = (
            f"SELECT {', '.join([*named, f'sum({_SIGN}) AS n'])} "
            f"FROM {self._signed(rows, conditions, compared)} "
            f"GROUP BY {self._exactly(compared, 'u.')}"
        )
        groups = " GROUP BY " * bool(alike) + ", ".join(f"c{at}" for at in range(len(alike)))
        found = f"SELECT count(*) FROM ({sums}) g{groups} HAVING max(n) > 0 AND min(n) < 0"
        return self._dialect.limited(found, 1)

    def fill_earlier_rows(self) -> list[Step]:
        """Give appended rows their values of new columns, pairing identical rows one to one."""
        load, sql, quote = self._load, self._sql, self._dialect.quote
        if not load.fill:
            return []
        assert load.existing is not None
        names = [c.name for c in load.existing.columns if not c.generated]
        names = list(dict.fromkeys([*names, *load.fill, *[TAG_COLUMN] * bool(load.tag)]))
        own = " AND ".join(sql.own_rows()) or "1 = 1"
        pairing = self._key
        if load.unmarked and not load.tag:
            # Another job's row may have the same key.
            pairing = [c for c in load.read_columns if c.target.name not in load.fill]
        key, first = self._exactly(pairing, "u."), self._exactly(pairing[:1], "u.")
        alike = f"PARTITION BY {key} ORDER BY {first}"
        rank = f"row_number() OVER ({alike}) AS {RANK}"
        earlier = f"SELECT u.*, {rank} FROM {sql.target} u WHERE {own}"
        staged = (
            f"SELECT u.*, {rank} FROM (SELECT {self._staged_as_target()} FROM {sql.staging} s) u"
        )
        same = " AND ".join(
            self._dialect.hashably_same(
                *(self._exact(c, f"{side}.{self._name(c)}") for side in "ts")
            )
            for c in pairing
        )
        values = ", ".join(
            f"CASE WHEN s.{RANK} IS NULL THEN t.{quote(name)} ELSE s.{quote(name)} END AS "
            f"{quote(name)}"
            if name in load.fill
            else f"t.{quote(name)}"
            for name in names
        )
        filled = (
            f"SELECT {values} FROM ({earlier}) t LEFT JOIN ({staged}) s ON t.{RANK} = s.{RANK} "
            f"AND {same}"
        )
        keep, table, end = self.set_aside(filled, names)
        listed = self._dialect.quote_all(names)
        refill = (
            f"{sql.insert_into} {sql.target} ({listed}){sql.insert_options} SELECT * FROM {table}"
        )
        return [*keep, *(Step(step.sql) for step in sql.delete()), Step(refill), *end]

    def set_aside(self, rows: str, names: Sequence[str]) -> tuple[list[Step], str, list[Step]]:
        """Steps that keep the rows for a while, the table that has them, and steps that end it."""
        table = f"{OWN_PREFIX}_filled"
        keep = Step(f"CREATE TEMPORARY TABLE {table} AS {rows}")
        return [keep], table, [Step(f"{self.drop_temporary} {table}")]


def _joined(conditions: list[str], word: str) -> str:
    """In halves, since engines limit the depth of an expression."""
    if len(conditions) == 1:
        return conditions[0]
    middle = len(conditions) // 2
    return f"({_joined(conditions[:middle], word)} {word} {_joined(conditions[middle:], word)})"
