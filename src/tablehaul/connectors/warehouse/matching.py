"""Matching by joins on equality alone, since warehouses refuse most correlated subqueries."""

from tablehaul.connectors.sql.journaled_statements import PlainMatching
from tablehaul.schema.fitting import ColumnPlan


class WarehouseMatching(PlainMatching):
    def _equal(self, column: ColumnPlan, old: str, new: str) -> str:
        """Text is compared exactly, whatever the collation makes of case or trailing blanks."""
        exact = self._exact(column, old), self._exact(column, new)
        if column.may_be_null:
            return self._dialect.hashably_same(*exact)
        return " = ".join(exact)

    def _is_staged(self, target: str = "t") -> str:
        pairs = ((c, f"{target}.{self._name(c)}", self._sql.staged_value(c)) for c in self._key)
        same = (
            self._dialect.hashably_same(self._exact(c, old), self._exact(c, new))
            for c, old, new in pairs
        )
        return " AND ".join([*same, *self._sql.own_rows(f"{target}.")])

    def delete_staged(self) -> str:
        target = self._sql.target
        return f"DELETE FROM {target} USING {self._sql.staging} s WHERE {self._is_staged(target)}"

    def _on_key(self) -> list[str]:
        return [self._equal(c, f"t.{self._name(c)}", self._sql.staged_value(c)) for c in self._key]

    def matches(self) -> list[str]:
        return [" AND ".join([*self._on_key(), *self._sql.own_rows("t.")])]

    def unmatched(self) -> str:
        key = ", ".join(map(self._name, self._key))
        own = " AND ".join(self._sql.own_rows()) or "1 = 1"
        present = f"SELECT {key}, 1 AS tablehaul__found FROM {self._sql.scanned} WHERE {own}"
        return (
            f"{self.staged()} LEFT JOIN ({present}) t ON {' AND '.join(self._on_key())} WHERE "
            f"tablehaul__found IS NULL"
        )
