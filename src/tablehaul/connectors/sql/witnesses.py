"""What a replace records of its table, to tell later whether someone has written to it.

That is a digest of the key's name, a sum over all the keys, and short hashes of the first rows.
"""

from collections.abc import Sequence

from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Row, Session
from tablehaul.connectors.state import Writing
from tablehaul.schema.names import OWN_PREFIX, TableName, digest
from tablehaul.schema.tables import Column

_ROWS, _DIGITS = 16, 8
_SUM, _COUNT = f"{OWN_PREFIX}_sum", f"{OWN_PREFIX}_count"


def _short_hash(dialect: Dialect, columns: Sequence[Column]) -> str:
    in_order = sorted(columns, key=lambda column: column.name)
    return f"{dialect.lasting_hash(in_order)} % {16**_DIGITS}"


def _name_of(key: Sequence[Column]) -> int:
    return int(digest(*(column.name for column in key), size=_DIGITS), 16)


def _sum_of(dialect: Dialect, key: Sequence[Column]) -> str:
    sums = (f"COALESCE(SUM({dialect.small_hash(column)}), 0)" for column in key)
    return f"({' + '.join(sums)}) % {16**_DIGITS}"


def _first_rows(dialect: Dialect, table: TableName, columns: Sequence[Column]) -> str:
    names = dialect.quote_all(column.name for column in columns)
    rows = dialect.as_stored(f"SELECT {names} FROM {dialect.table(table)}")
    return f"({dialect.limited(rows, _ROWS)}) first_rows"


def taking(
    dialect: Dialect, table: TableName, key: Sequence[Column], columns: Sequence[Column]
) -> str:
    """The first rows cost nothing to get, and little to find again. With a key, it also counts."""
    numbers, first = _short_hash(dialect, columns), _first_rows(dialect, table, columns)
    if not key:
        return f"SELECT {_name_of(key)}, 0, {numbers} FROM {first}"
    totals = f"SELECT {_sum_of(dialect, key)} AS {_SUM}, count(*) AS {_COUNT}"
    return (
        f"SELECT {_name_of(key)}, {_SUM}, {numbers}, {_COUNT} FROM {first} "
        f"CROSS JOIN ({totals} FROM {dialect.table(table)}) totals"
    )


def counted(rows: Sequence[Row]) -> int:
    return int(rows[0][3]) if rows else 0


def spelled(rows: Sequence[Row]) -> str:
    numbers = [*rows[0][:2], *sorted(row[2] for row in rows)] if rows else []
    return "".join(f"{int(number):0{_DIGITS}x}" for number in numbers)


def writing_since(
    witnesses: str,
    dialect: Dialect,
    session: Session,
    table: TableName,
    key: Sequence[Column],
    columns: Sequence[Column],
) -> Writing:
    starts = range(0, len(witnesses), _DIGITS)
    name, total, *hashes = (int(witnesses[at : at + _DIGITS], 16) for at in starts)
    knows_keys = bool(key) and name == _name_of(key)
    summing = f"SELECT {_sum_of(dialect, key)} FROM {dialect.table(table)}"
    if knows_keys and int(session.value(summing)) != total:
        return "rows"
    is_one = f"{_short_hash(dialect, columns)} IN ({', '.join(map(str, hashes))})"
    # A scan by several threads would hash all rows, whatever the limit.
    for rows in (_first_rows(dialect, table, columns), dialect.table(table)):
        found = dialect.limited(f"SELECT 1 AS n FROM {rows} WHERE {is_one}", len(hashes))
        if len(session.query(found)) == len(hashes):
            return "none"
    return "values" if knows_keys else "rows"
