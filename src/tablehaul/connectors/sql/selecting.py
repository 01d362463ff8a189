"""The SELECT for a selection, and its columns."""

from collections import Counter
from collections.abc import Iterable, Sequence

from tablehaul.connectors.messages import Cursor, Selection, Window
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Session
from tablehaul.errors import ConfigError, ConnectorError
from tablehaul.schema import ordering
from tablehaul.schema.tables import Table


def select_sql(
    dialect: Dialect, selection: Selection, expressions: Iterable[str], conditions: Sequence[str]
) -> str:
    """Applies the selection's `where`, but not its window."""
    sql = f"SELECT {', '.join(expressions)}\nFROM {dialect.relation(selection)}"
    if selection.where:
        # On lines of its own, so that a `--` comment in it hides nothing of ours.
        conditions = [f"(\n{dialect.users_sql(selection.where)}\n)", *conditions]
    return f"{sql}\nWHERE {' AND '.join(conditions)}" if conditions else sql


def with_kin(dialect: Dialect, selection: Selection, conditions: list[str]) -> list[str]:
    """From the conditions for a window's own rows, those for all that it brings."""
    window = selection.window
    if window is None or window.kin_by is None or not conditions:
        return conditions
    limit = dialect.in_window(Window(window.cursor, high=window.high))
    found = [limit] if limit else []
    for column in window.kin_by:
        name = dialect.quote(column.name)
        value = dialect.joinable(name, column)
        is_among = f"{value} IN ({select_sql(dialect, selection, [value], conditions)})"
        misses_nulls = column.nullable and not dialect.joins_nulls
        found.append(f"({is_among} OR {name} IS NULL)" if misses_nulls else is_among)
    return found


def between(dialect: Dialect, cursor: Cursor, low: str | None, high: str | None) -> list[str]:
    """Conditions for the values from `low` to `high`, both included."""
    ends = {">=": ordering.lowest(cursor.kind), "<=": ordering.greatest(cursor.kind)}
    return [
        f"{cursor.expression} {sign} {dialect.bound(cursor.kind, value)}"
        for sign, value in ((">=", low), ("<=", high))
        if value is not None and not (cursor.is_integer and value == ends[sign])
    ]


def describe_selection(dialect: Dialect, session: Session, selection: Selection) -> Table:
    if selection.query is not None:
        columns = dialect.describe_query(session, dialect.relation(selection))
        for name, count in Counter(column.name for column in columns).items():
            if count > 1:
                raise ConfigError(f"the query has two columns named {name!r}; name them with AS")
        return Table(selection.table, tuple(columns), kind="view")
    table = dialect.describe(session, selection.table)
    if table is None:
        raise ConnectorError(f"table {selection.table} is gone from the source")
    return table
