"""Druzhba's index table and monitor tables, in the destination."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa

from tablehaul.connectors.protocols import Destination
from tablehaul.connectors.sql.base_destination import BaseSqlDestination
from tablehaul.connectors.sql.rows import Columns, Rows, definition
from tablehaul.engine.results import TableResult
from tablehaul.errors import ConfigError
from tablehaul.frozen import frozen
from tablehaul.schema import ordering
from tablehaul.schema.names import TableName
from tablehaul.schema.types import LOCAL_TIME, TEXT, ValueType

_TIME, _FLAG = ValueType(LOCAL_TIME), ValueType(pa.bool_())
_COUNT, _SIZE = ValueType(pa.int32()), ValueType(pa.int64())
_INDEX = dict.fromkeys(
    ("datastore_name", "database_name", "table_name", "index_value"),
    ValueType(pa.string(), length=256),
) | {"created_ts": _TIME}
_TASK = dict.fromkeys(("task_id", "class_name", "task_date_params", "task_other_params"), TEXT)
_TIMES = {"start_dt": _TIME, "end_dt": _TIME, "run_time_sec": _COUNT}
_END = {"exception": TEXT, "created_at": _TIME}
_EXTRACTS = (
    _TASK
    | _TIMES
    | {
        "manifest_path": TEXT,
        "data_path": TEXT,
        "output_exists": _FLAG,
        "row_count": _COUNT,
        "upload_size": _SIZE,
    }
    | _END
)
_LOADS = (
    _TASK
    | {"target_table": TEXT}
    | _TIMES
    | {
        "extract_task_update_id": TEXT,
        "s3_load_path": TEXT,
        "manifest_cleaned": _FLAG,
        "rows_inserted": _COUNT,
        "rows_deleted": _COUNT,
        "load_size": _SIZE,
    }
    | _END
)
_CLASSES = {
    "postgresql": "PostgreSQLTableConfig",
    "mysql": "MySQLTableConfig",
    "mssql": "MSSQLTableConfig",
}
_NOW = {"redshift": "getdate()", "postgresql": "now()", "duckdb": "now()"}
_MOST_ROWS = 2**31 - 1


@frozen
class Tracked:
    key: tuple[str, str, str]  # alias, database and table
    engine: str
    target: TableName
    is_indexed: bool
    lookback: int
    is_append: bool
    is_managed: bool
    column: str | None  # the index column, unless other sources load the table too


@frozen
class Places:
    index: TableName
    extracts: TableName | None
    loads: TableName | None


def read_index(
    destination: Destination, index: TableName, tables: Mapping[str, Tracked]
) -> dict[str, list[str]]:
    """Each table's latest values, the newest first."""
    index = destination.locate(index)
    if not isinstance(destination, BaseSqlDestination) or not destination.inspect(index).table:
        return {}
    quote, most = destination.types.quote_all, max(t.lookback for t in tables.values()) + 1
    key, value, time = (
        quote(names) for names in (list(_INDEX)[:3], ["index_value"], ["created_ts"])
    )
    rank = f"row_number() OVER (PARTITION BY {key} ORDER BY {time} DESC) AS n"
    ranked = f"SELECT {key}, {value}, {rank} FROM {destination.types.table(index)}"
    values: dict[tuple[str, ...], list[str]] = {}
    with destination.session() as session:
        for *found, text, _ in session.query(
            f"SELECT * FROM ({ranked}) r WHERE n <= {most} ORDER BY n"
        ):
            values.setdefault(tuple(found), []).append(text)
    return {name: values.get(table.key, []) for name, table in tables.items()}


def starting_keys(destination: Destination, table: Tracked, values: list[str]) -> dict[str, Any]:
    """No start for a table that has lost its rows, whatever the index says."""
    existing = destination.inspect(target := destination.locate(table.target))
    if not (existing.table and destination.count(target, 1)):
        return {}
    is_taken_over = any(state.key.source == table.key[0] for state in existing.states)
    looks_back = not (is_taken_over or table.is_append or len(values) <= table.lookback)
    start = values[table.lookback * looks_back] if values else None
    column = next((c for c in existing.table.columns if c.name == table.column), None)
    if is_taken_over or not table.is_append or column is None:
        return {"start_at": start}
    # Druzhba saves the index after the rows, and for some types never.
    if table.is_managed:
        return {"start_at": "last"}
    kind, top = ordering.order_kind(column.type), destination.highest(target, column)
    with suppress(ConfigError):
        if kind and top and start and ordering.is_above(kind, top, ordering.spell(kind, start)):
            return {"start_at": start, "first_overlaps": True}
    return {"start_at": start}


def _as_index_value(position: str) -> str:
    if not re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:[\d:.]+(\+00:00)?", position):
        return position
    return datetime.fromisoformat(position).replace(tzinfo=None).isoformat(" ", "microseconds")


def write_state(
    destination: Destination,
    places: Places,
    loaded: Sequence[tuple[Tracked, TableResult, list[str]]],
) -> None:
    if not isinstance(destination, BaseSqlDestination):
        return
    now = datetime.now(UTC).replace(tzinfo=None)
    moves = [
        (*table.key, value, str(now))
        for table, result, values in loaded
        if table.is_indexed
        and result.position
        and [value := _as_index_value(result.position)] != values[:1]
    ]
    _add(destination, places.index, _INDEX, moves)
    extracts, loads = [], []
    for table, result, _ in loaded:
        kind = _CLASSES[table.engine]
        task = "{}(alias={}, database={}, table={})".format(kind, *table.key)
        start = datetime.fromisoformat(str(result.started_at)).replace(tzinfo=None)
        end = start + timedelta(seconds=result.seconds)
        read = end - timedelta(seconds=result.phases.get("publish", 0))
        head, tail, size = (task, kind, None, None), (None, str(now)), result.bytes_read
        written = min(result.inserted + result.updated, _MOST_ROWS)
        extracts.append(
            (*head, *_span(start, read), None, None, bool(written), written, size, *tail)
        )
        counts = written, min(result.updated + result.deleted, _MOST_ROWS)
        loads += [
            (*head, str(table.target), *_span(read, end), task, None, False, *counts, size, *tail)
        ] * bool(written)
    for name, columns, rows in (
        (places.extracts, _EXTRACTS, extracts),
        (places.loads, _LOADS, loads),
    ):
        if name:
            _add(destination, name, columns, rows)


def _span(start: datetime, end: datetime) -> tuple[str, str, int]:
    return (
        start.isoformat(" ", "seconds"),
        end.isoformat(" ", "seconds"),
        round((end - start).total_seconds()),
    )


def _add(
    destination: BaseSqlDestination[Any],
    name: TableName,
    columns: Columns,
    rows: Sequence[tuple[Any, ...]],
) -> None:
    """Each of the tables ends with a time that Druzhba leaves to its default."""
    name, dialect = destination.locate(name), destination.types
    if not destination.inspect(name).table:
        default = f" DEFAULT {_NOW[dialect.engine]}" if dialect.engine in _NOW else ""
        layout = f" DISTSTYLE EVEN SORTKEY ({list(columns)[-1]})" * (dialect.engine == "redshift")
        create = f"CREATE TABLE {dialect.table(name)} ({definition(dialect, columns)}{default})"
        destination.create(name, [create + layout])
    with destination.session() as session:
        for sql in Rows(dialect, name, columns, rows).inserts():
            session.execute(sql)
