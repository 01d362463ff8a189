"""Naming a file's columns, so that they meet those of other files and of the table."""

import re
import unicodedata
from collections.abc import Sequence

from tablehaul.errors import DataError
from tablehaul.schema.names import OWN_PREFIX, digest

MOST_COLUMNS = 10_000


def refuse_width(count: int) -> None:
    if count > MOST_COLUMNS:
        raise DataError(f"it has over {MOST_COLUMNS:,} columns")


def fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def words_of(text: str) -> list[str]:
    """In lower case, and without accents."""
    apart = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    plain = unicodedata.normalize("NFKD", apart.casefold())
    return re.findall(r"[^\W\d_]+", "".join(c for c in plain if not unicodedata.combining(c)))


class ColumnNames:
    """`named` are the columns that settings mention, and `table` those of the table, in order."""

    def __init__(
        self, named: Sequence[str] = (), table: Sequence[str] = (), *, is_fixed: bool = False
    ) -> None:
        self._known = dict.fromkeys([*table, *named])
        self._is_fixed = is_fixed
        self._named = set(map(fold, named))
        self._order = list(table)

    def is_known(self, cell: str) -> bool:
        return fold(cell) in map(fold, self._known)

    def of_header(self, cells: Sequence[str | None]) -> tuple[list[str], frozenset[str]]:
        """Also those of the names that stand for blank cells."""
        refuse_width(len(cells))
        written = [
            unicodedata.normalize("NFC", " ".join((c or "").replace("\ufeff", "").split()))
            for c in cells
        ]
        if any("\0" in name for name in written):
            raise DataError(
                "it is not text, or is UTF-16 with no byte-order mark; set `format` or `encoding`"
            )
        names: dict[str, None] = {}
        taken = set(written)
        for at, cell in enumerate(written):
            name, copy = cell or f"column{at + 1}", 1
            while name in names or (name != cell and name in taken):
                name = f"{cell or f'column{at + 1}'}_{(copy := copy + 1)}"
            if name != cell and fold(cell) in self._named and fold(name) not in self._named:
                raise DataError(
                    f"two columns are named {cell!r}; give the second, {name!r}, its own settings "
                    f"too"
                )
            names[name] = None
        matched = self._matched(list(names))
        if self._order and not set(matched) & set(self._order):
            raise DataError(
                "its first row names none of the table's columns. If it has no header, add one, "
                "or set `header: false` if none of the files has. To go by position despite "
                "their headers, also set `skip_lines: 1`."
            )
        self._learn(matched)
        return matched, frozenset(
            name for name, cell in zip(matched, written, strict=True) if not cell
        )

    def by_position(self, count: int) -> tuple[list[str], frozenset[str]]:
        refuse_width(count)
        if self._order and count != len(self._order):
            raise DataError(
                f"it has no header and {count} columns, but the table has {len(self._order)}. "
                f"List its columns with `names`."
            )
        self._learn(self._order or [f"column{at + 1}" for at in range(count)])
        return list(self._order), frozenset()

    def of_keys(self, keys: Sequence[str]) -> list[str]:
        """Keys mean just what they spell, except in someone else's table."""
        names = self._matched(keys) if self._is_fixed else list(map(_not_ours, keys))
        self._learn(names)
        return names

    def _learn(self, names: Sequence[str]) -> None:
        self._known |= dict.fromkeys(names)
        self._order = self._order or list(names)
        refuse_width(len(self._known))

    def _matched(self, names: Sequence[str]) -> list[str]:
        own = set(names)
        free = {fold(known): known for known in reversed(self._known) if known not in own}
        # A destination that ignores case has given such a column a mark; see `NameRules`.
        marks = {known[-6:] for known in self._known}
        return [
            name
            if name in self._known or digest(name, size=6) in marks
            else free.pop(fold(name), name)
            for name in map(_not_ours, names)
        ]


def _not_ours(name: str) -> str:
    return f"source{name}" if name.startswith(OWN_PREFIX) else name
