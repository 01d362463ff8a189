"""Finding rows that are not committed yet, by a dirty read. Nothing is loaded from it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.connectors.messages import Selection, Watch
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.selecting import between, select_sql
from tablehaul.connectors.sql.session import S
from tablehaul.schema import ordering

VALUE_AND_HASH = pa.schema({"value": pa.string(), "hash": pa.uint64()})


def lowest_unseen(
    dialect: Dialect,
    clean: S,
    dirty: S,
    selection: Selection,
    watch: Watch,
    highest: str,
    stream: Callable[[S, str], Iterator[Sequence[pa.Array]]],
) -> str | None:
    """The lowest cursor value of a row that the dirty session sees and the clean one does not."""
    value, kind = watch.cursor.expression, watch.cursor.kind
    low = ordering.lowest(kind) if watch.low is None else watch.low
    conditions = between(dialect, watch.cursor, low, highest)
    # Over a whole table, the key will do: a change that keeps its cursor value is near the top,
    # which the next window covers.
    identifying = (*watch.key, watch.cursor.column)
    row = dialect.row_hash(
        [c for c in watch.columns if watch.low is not None or c.name in identifying]
    )
    summary = select_sql(
        dialect, selection, [dialect.count_all, dialect.exact_sum(row)], conditions
    )
    if clean.query(summary) == dirty.query(summary):
        return None
    listing = select_sql(dialect, selection, [f"{value} AS value", f"{row} AS hash"], conditions)
    # With its count, so that one more of several identical rows shows.
    listing = (
        f"SELECT {dialect.bound_text('r.value', kind)}, hash + {dialect.count_all} FROM "
        f"({listing}) r "
        "GROUP BY r.value, hash ORDER BY r.value, hash"
    )
    # Both come in one order, so what is unmatched at any time is little more than the difference.
    only_clean = only_dirty = VALUE_AND_HASH.empty_table()
    for seen, found in zip_longest(stream(clean, listing), stream(dirty, listing)):
        only_clean, only_dirty = _extended(only_clean, seen), _extended(only_dirty, found)
        only_clean, only_dirty = _without(only_clean, only_dirty), _without(only_dirty, only_clean)
    return str(only_dirty["value"][0]) if only_dirty.num_rows else None


def _extended(rows: pa.Table, more: Sequence[pa.Array] | None) -> pa.Table:
    if more is None:
        return rows
    return pa.concat_tables(
        [rows, pa.table(list(more), VALUE_AND_HASH.names).cast(VALUE_AND_HASH)]
    ).combine_chunks()


def _without(rows: pa.Table, others: pa.Table) -> pa.Table:
    return rows.filter(pc.invert(pc.is_in(rows["hash"], others["hash"].combine_chunks())))
