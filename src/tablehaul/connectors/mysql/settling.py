"""Finding rows that are not committed yet, by a dirty read. Nothing is loaded from it."""

from collections.abc import Iterator
from itertools import zip_longest

import pyarrow as pa
import pyarrow.compute as pc

from tablehaul.connectors.messages import Horizon, Selection, Watch
from tablehaul.connectors.mysql.session import MysqlSession
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.selecting import between, select_sql
from tablehaul.connectors.sql.session import Pool
from tablehaul.schema import ordering

_ROWS = pa.schema({"value": pa.string(), "hash": pa.uint64()})


def settle(
    dialect: Dialect,
    pool: Pool[MysqlSession],
    selection: Selection,
    watch: Watch,
    highest: str | None,
) -> Horizon:
    """Safe is the lowest value of a row that a dirty read sees and a snapshot does not."""
    with pool.session() as clean:
        identity = str(clean.identity())
        if clean.value("SELECT @@read_only OR @@innodb_read_only"):
            return Horizon(highest, identity, blind="a replica does not show open transactions")
        if watch.connections < 2:
            return Horizon(
                highest, identity, blind="seeing open transactions takes 2 `connections`"
            )
        if highest is None:
            return Horizon(None, identity)
        with pool.session() as dirty:
            clean.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
            dirty.execute("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
            dirty.execute("START TRANSACTION READ ONLY")
            unseen = _lowest_unseen(dialect, clean, dirty, selection, watch, highest)
            for session in (clean, dirty):
                session.execute("ROLLBACK")
    safe = highest if unseen is None else ordering.spell(watch.cursor.kind, unseen)
    return Horizon(highest, identity, safe)


def _lowest_unseen(
    dialect: Dialect,
    clean: MysqlSession,
    dirty: MysqlSession,
    selection: Selection,
    watch: Watch,
    highest: str,
) -> str | None:
    value = watch.cursor.expression
    low = ordering.lowest(watch.cursor.kind) if watch.low is None else watch.low
    conditions = between(dialect, watch.cursor, low, highest)
    # Over a whole table, the key will do: a change that keeps its cursor value is near the top,
    # which the next window covers.
    identifying = (*watch.key, watch.cursor.column)
    row = dialect.row_hash(
        [c for c in watch.columns if watch.low is not None or c.name in identifying]
    )
    summary = select_sql(dialect, selection, ["COUNT(*)", f"SUM({row})"], conditions)
    if clean.query(summary) == dirty.query(summary):
        return None
    listing = select_sql(dialect, selection, [f"{value} AS value", f"{row} AS hash"], conditions)
    # With its count, so that one more of several identical rows shows.
    listing = (
        f"SELECT value, hash + COUNT(*) FROM ({listing}) AS r GROUP BY value, hash ORDER BY "
        f"value, hash"
    )
    # Both come in one order, so what is unmatched at any time is little more than the difference.
    only_clean = only_dirty = _ROWS.empty_table()
    for seen, found in zip_longest(_batches(clean, listing), _batches(dirty, listing)):
        only_clean, only_dirty = _extended(only_clean, seen), _extended(only_dirty, found)
        only_clean, only_dirty = _without(only_clean, only_dirty), _without(only_dirty, only_clean)
    return str(only_dirty["value"][0]) if only_dirty.num_rows else None


def _batches(session: MysqlSession, sql: str) -> Iterator[pa.Table]:
    for decoder in session.stream(sql, _ROWS.types):
        yield pa.Table.from_arrays(decoder.take()[0], schema=_ROWS)


def _extended(rows: pa.Table, more: pa.Table | None) -> pa.Table:
    return rows if more is None else pa.concat_tables([rows, more]).combine_chunks()


def _without(rows: pa.Table, others: pa.Table) -> pa.Table:
    return rows.filter(pc.invert(pc.is_in(rows["hash"], others["hash"].combine_chunks())))
