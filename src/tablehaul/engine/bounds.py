"""Trying a query's own conditions on `cursor.old` and `cursor.new`, however they are spelled.

They may only spare it work: within a window, it has to give what it would give without them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

import pyarrow as pa

from tablehaul.connectors.messages import Cursor, Selection, Window
from tablehaul.connectors.protocols import DatabaseSource
from tablehaul.errors import ConfigError
from tablehaul.schema import ordering
from tablehaul.schema.tables import Column

Between = Callable[[str | None, str | None], Selection]  # the query, from `old` to `new`

_RECENT: dict[str, Decimal | timedelta] = {
    "number": Decimal(1000),
    **dict.fromkeys(ordering.TIME_KINDS, timedelta(days=1)),
}
_LOSES_ROWS = (
    "the query's condition on `cursor.old` or `cursor.new` leaves out rows of the window. Write "
    "`(COLUMN >= {{ cursor.old }} OR COLUMN IS NULL)` for the very value that is the cursor, and "
    "leave `cursor.new` out: a row that is read twice is loaded once."
)
_CHANGES_VALUES = (
    "the query's condition on `cursor.old` changes the numbers that it gives, as when a total is "
    "taken of only the recent rows. Take it out, since tablehaul applies the window to the result."
)


def try_bounds(
    source: DatabaseSource, between: Between, cursor: Cursor, columns: Sequence[Column], top: str
) -> None:
    """`top` is a value that some row has."""
    if between(top, top) == between(None, None):
        return
    # The oldest rows are the least likely to change meanwhile.
    found = source.first_values(between(None, None), Window(cursor, high=top), 1)
    oldest = ordering.spell(cursor.kind, found[0]) if found else top
    recent = (
        top if cursor.kind == "text" else ordering.minus(cursor.kind, top, _RECENT[cursor.kind])
    )
    numbers = list(filter(_is_exact_number, columns))
    for low, high in dict.fromkeys([(oldest, oldest), (top, top), (recent, None)]):
        end = ordering.just_above(cursor.kind, high) if high and cursor.is_fine else high
        window = Window(cursor, low, end)
        tight, wide = (
            replace(between(*ends), window=window) for ends in ((low, end), (None, None))
        )
        if all(complaint := _compare(source, tight, wide, numbers) for _ in range(2)):
            raise ConfigError(complaint)


def _is_exact_number(column: Column) -> bool:
    """Other values may depend on the order in which rows are read, as a sum of floats does."""
    type = column.type
    is_untyped = type.native is not None and not type.native.name  # as is all that SQLite computes
    return is_untyped or pa.types.is_integer(type.arrow) or pa.types.is_decimal(type.arrow)


def _compare(
    source: DatabaseSource, tight: Selection, wide: Selection, columns: Sequence[Column]
) -> str:
    """A difference counts only if the source stood still meanwhile."""
    expected, found = (source.checksum(each, columns) for each in (wide, tight))
    if found == expected or found[0] > expected[0]:  # a LIMIT may keep rows from the wide one
        return ""
    again = source.checksum(wide, columns)
    if found[0] < expected[0]:
        return _LOSES_ROWS * (again[0] == expected[0])
    return _CHANGES_VALUES * (again == expected)
