"""Short hashes of a few rows of a replaced table. If one goes, someone has written to the table."""

from collections.abc import Iterable, Sequence

from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Row, Session
from tablehaul.connectors.sql.steps import Step
from tablehaul.schema.names import TableName
from tablehaul.schema.tables import Column

_ROWS, _DIGITS = 16, 8


def _short_hash(dialect: Dialect, columns: Sequence[Column]) -> str:
    in_order = sorted(columns, key=lambda column: column.name)
    return f"{dialect.lasting_hash(in_order)} % {16**_DIGITS}"


def taking(dialect: Dialect, table: TableName, columns: Sequence[Column]) -> list[Step]:
    """Of the first rows, since those cost nothing to get, and little to find again."""
    if not dialect.has_row_hash:
        return []
    names = dialect.quote_all(column.name for column in columns)
    rows = dialect.limited(f"SELECT {names} FROM {dialect.table(table)}", _ROWS)
    return [Step(f"SELECT {_short_hash(dialect, columns)} FROM ({rows}) first_rows", "witness")]


def spelled(rows: Iterable[Row]) -> str:
    return "".join(sorted(f"{int(number):0{_DIGITS}x}" for (number,) in rows))


def are_there(
    dialect: Dialect, session: Session, table: TableName, columns: Sequence[Column], witnesses: str
) -> bool:
    numbers = [int(witnesses[at : at + _DIGITS], 16) for at in range(0, len(witnesses), _DIGITS)]
    is_one = f"{_short_hash(dialect, columns)} IN ({', '.join(map(str, numbers))})"
    rows = f"SELECT 1 AS n FROM {dialect.table(table)} WHERE {is_one}"
    return len(session.query(dialect.limited(rows, len(numbers)))) == len(numbers)
