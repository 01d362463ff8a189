"""What PostgreSQL shows any user about transactions that have not committed yet."""

import time

from tablehaul.connectors.messages import Horizon, Selection, Watch
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Session

_LOOKS, _PAUSE_SECONDS = 4, 0.03
# Well within the 2^31 transactions over which ids can be compared.
_OLDEST_MARK = 2**30
_PREPARED = "prepared "
_FIRST_USER_OID = 16384

# tablehaul's own reads write nothing, so they are no reason to wait.
_OPEN = """
SELECT virtualxid FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
WHERE locktype = 'virtualxid' AND mode = 'ExclusiveLock' AND granted AND pid <> pg_backend_pid()
  AND coalesce(datname = current_database(), true)
  AND NOT coalesce(application_name = 'tablehaul' AND backend_xid IS NULL, false)
"""


def settle(
    dialect: Dialect, session: Session, selection: Selection, watch: Watch, highest: str | None
) -> Horizon:
    """A value is safe once every transaction that was open when it was noted has ended."""
    table = "NULL" if selection.query else dialect.literal(dialect.table(selection.table))
    identity, blind = _situation(
        session,
        f"{table}::regclass",
        dialect.literal(watch.cursor.column),
        watch.cursor.kind == "number",
    )
    if blind or highest is None:
        return Horizon(highest, identity, blind=blind)
    open_now = waiting = open_transactions(session)
    earlier = watch.pending and _still_open(set(watch.pending["open"]), open_now)
    for _ in range(_LOOKS):
        if waiting:
            time.sleep(_PAUSE_SECONDS)
            waiting = _still_open(waiting, open_transactions(session))
    if not waiting:
        return Horizon(highest, identity, safe=highest)
    # The older candidate stays while it waits, or steady traffic would keep any from settling.
    if watch.pending and earlier:
        return Horizon(highest, identity, pending={**watch.pending, "open": sorted(earlier)})
    safe = watch.pending["value"] if watch.pending else None
    return Horizon(highest, identity, safe, {"value": highest, "open": sorted(waiting)})


def writers_of(session: Session, query: str) -> set[str]:
    """Planning it locks its tables, also behind views. A writer holds `RowExclusiveLock`."""
    session.query(f"EXPLAIN {query}")
    rows = session.query(
        "SELECT other.virtualtransaction FROM pg_locks own JOIN pg_locks other "
        "USING (database, relation) WHERE own.pid = pg_backend_pid() "
        f"AND other.mode = 'RowExclusiveLock' AND relation >= {_FIRST_USER_OID}"
    )
    return {name for (name,) in rows}


def open_transactions(session: Session) -> set[str]:
    # In this order: preparing a transaction moves it from the first list to the second.
    running = session.query(_OPEN)
    prepared = session.query(
        f"SELECT '{_PREPARED}' || transaction FROM pg_prepared_xacts "
        "WHERE database = current_database()"
    )
    return {name for (name,) in running + prepared}


def _still_open(before: set[str], now: set[str]) -> set[str]:
    some_ended = any(not name.startswith(_PREPARED) for name in before - now)
    return {name for name in now if name in before or (some_ended and name.startswith(_PREPARED))}


def _situation(
    session: Session, table: str, column: str, is_number: bool
) -> tuple[str, str | None]:
    """What identifies the rows' history, and why open transactions tell nothing, if so."""
    [(identity, may_ask, standby, cached, is_materialized)] = session.query(
        f"SELECT concat_ws(':', (SELECT oid FROM pg_database WHERE datname = current_database()), "
        # Under other policies, or none, old rows may come into view.
        f"{table}::oid, (SELECT md5(string_agg("
        "pg_get_expr(polqual, polrelid), '' ORDER BY polname)) "
        f"FROM pg_policy WHERE polrelid = {table} AND row_security_active({table}) AND EXISTS ("
        "SELECT FROM unnest(polroles) r WHERE r = 0 OR pg_has_role(r, 'USAGE')))), "
        "has_function_privilege('pg_control_system()', 'execute') AND "
        "has_function_privilege('pg_control_checkpoint()', 'execute'), pg_is_in_recovery(), "
        "EXISTS (SELECT FROM pg_sequence WHERE seqcache > 1 AND "
        # Behind a view or a query, any sequence of the database may be the cursor's.
        f"(NOT EXISTS (SELECT FROM pg_class WHERE oid = {table} AND relkind IN ('r', 'p')) OR "
        "seqrelid IN (SELECT CASE WHEN d.classid = 'pg_class'::regclass THEN objid ELSE refobjid "
        "END "
        "FROM pg_attribute a LEFT JOIN pg_attrdef f ON (adrelid, adnum) = (attrelid, attnum) "
        "JOIN pg_depend d ON (refobjid, refobjsubid) = (attrelid, attnum) "
        "OR (classid, objid) = ('pg_attrdef'::regclass, f.oid) "
        f"WHERE attrelid = {table} AND attname = {column}))), "
        f"EXISTS (SELECT FROM pg_class WHERE oid = {table} AND relkind = 'm')"
    )
    if may_ask:
        # A restore to a point in time, or a failover, starts a new timeline.
        identity += session.value(
            "SELECT concat(':', system_identifier, ':', timeline_id) "
            "FROM pg_control_system(), pg_control_checkpoint()"
        )
    if standby:
        return identity, "a standby does not show open transactions"
    if is_materialized:
        return identity, "a refresh of a materialized view can change any row"
    return (
        identity,
        "a cached sequence hands out its values out of order" if cached and is_number else None,
    )


def take_mark(session: Session, partitions: str) -> str:
    """The oldest transaction that the session's snapshot does not see, and the server's start."""
    mark: str = session.value(
        "SELECT concat(txid_snapshot_xmin(txid_current_snapshot()), ' ', "
        "extract(epoch FROM pg_postmaster_start_time()))"
    )
    return f"{mark}/{partitions}"


def changed_since(earlier: str, current: str) -> str | None:
    """A condition that every row meets which the earlier snapshot lacked."""
    (old, started_then), (new, started) = earlier.split(), current.split()
    # After a restart, the files may have been restored, and the same ids used again. A
    # partition that is attached brings rows that were written long ago.
    if started_then != started or not 0 <= int(new) - int(old) < _OLDEST_MARK:
        return None
    return f"age(xmin) <= age('{int(old) % 2**32}'::xid)"


def partitions_since(session: Session, table: str, earlier: str, current: str) -> list[str]:
    """For each that has come since the earlier mark, a condition for its rows."""
    if earlier.partition("/")[2] == current.partition("/")[2]:
        return []
    is_recent = f"age(i.xmin) <= age('{int(earlier.split()[0]) % 2**32}'::xid)"
    rows = session.query(
        f"WITH RECURSIVE part(oid, is_new) AS (SELECT {table}::oid, false UNION SELECT inhrelid, "
        f"is_new OR {is_recent} FROM pg_inherits i JOIN part ON inhparent = part.oid) "
        # Its bounds let the planner leave the others out.
        "SELECT concat_ws(' AND ', 'tableoid = ' || oid, pg_get_partition_constraintdef(oid)) "
        "FROM part JOIN pg_class USING (oid) WHERE is_new AND relispartition AND relkind = 'r'"
    )
    return [condition for (condition,) in rows]
