"""A merge follows changes that move no cursor."""

import json
from datetime import date, datetime

import pytest

import tablehaul
from tablehaul.testing import samples
from tablehaul.testing.samples import INT32, TIMESTAMP
from tests.cursors import COLUMNS, row
from tests.loads import Loads


@pytest.mark.parametrize(
    ("engine", "migration"),
    [
        ("postgres", ["ALTER TABLE t ALTER v TYPE numeric(12,2) USING v / 100.0"]),
        ("postgres", ["ALTER TABLE t ALTER v TYPE int USING v / 100"]),
        ("postgres", ["ALTER TABLE t DROP v", "ALTER TABLE t ADD v int DEFAULT 5"]),
        (
            "postgres",
            ["CREATE TEMP TABLE o AS TABLE t; TRUNCATE t; INSERT INTO t SELECT id, ts, 5 FROM o"],
        ),
        ("mysql", ["DO SLEEP(1)", "ALTER TABLE t DROP v", "ALTER TABLE t ADD v int DEFAULT 5"]),
        ("duckdb", ["ALTER TABLE t ALTER v TYPE smallint USING v / 100"]),
    ],
)
def test_a_merge_follows_a_migration_that_moves_no_cursor(new_store, engine, migration):
    source, destination = new_store(engine), new_store("duckdb")
    source.create("t", COLUMNS | {"v": INT32}, [row(n, v=500) for n in (1, 2)], key=["id"])
    loads = Loads(source, destination, cursor="ts")
    assert [loads.run().notes for _ in range(2)] == [(), ()]
    source.sql(*migration)
    assert "altered or rewritten" in loads.run().notes[0]
    assert destination.sql("SELECT v FROM t") == [(5,), (5,)] and loads.run().notes == ()


def spread_over_years(source, kind):
    type, value = (samples.DATE, date) if kind == "date" else (TIMESTAMP, datetime)
    rows = [(n, value(2000 + n, 1, 1), n) for n in range(1, 21)]
    source.create("t", {"id": INT32, "ts": type, "v": INT32}, rows, key=["id"])
    return source


@pytest.mark.parametrize("kind", ["timestamp", "date"])
@pytest.mark.parametrize("engine", ["postgres", "mysql", "sqlite", "duckdb"])
def test_a_merge_follows_a_backfill_that_moves_no_cursor(new_store, engine, kind):
    source = spread_over_years(new_store(engine), kind)
    loads = Loads(source, new_store("sqlite"), cursor="ts")
    loads.run()
    source.sql("UPDATE t SET v = 0, ts = '2024-01-01' WHERE id < 3", "DELETE FROM t WHERE id = 19")
    assert [loads.run().notes for _ in range(2)] == [(), ()]
    source.sql("UPDATE t SET v = v * 100")
    assert "old rows have changed" in loads.run().notes[0]
    assert loads.destination.sql("SELECT v FROM t WHERE id = 10") == [(1000,)]
    assert loads.run().notes == ()


@pytest.mark.parametrize("engine", ["postgres", "mysql", "duckdb"])
@pytest.mark.parametrize("key", [["id"], []], ids=str)
def test_only_a_backfill_has_a_table_of_crowded_days_read_whole(new_store, sqlite, engine, key):
    source, days = new_store(engine), [(n, date(2020, 1, 1 + n // 1500), n) for n in range(9000)]
    source.create("t", {"id": INT32, "ts": samples.DATE, "v": INT32}, days, key=key)
    loads = Loads(source, sqlite, cursor="ts", key="id")
    loads.run()
    source.sql("UPDATE t SET v = 0, ts = '2020-01-06' WHERE id % 5 > 0 AND id < 6000")
    assert loads.run().notes == ()
    source.sql("DELETE FROM t WHERE id < 700")
    assert loads.run().notes == ()
    source.sql("DELETE FROM t WHERE id < 3000", "UPDATE t SET v = v + 1")
    assert "old rows have changed" in loads.run().notes[0]
    assert sqlite.sql("SELECT v FROM t WHERE id = 4000") == [(4001,)]


@pytest.mark.parametrize("engine", ["sqlite", "duckdb"])
def test_a_column_that_is_filled_after_it_was_added(new_store, engine):
    source = spread_over_years(new_store(engine), "timestamp")
    loads = Loads(source, new_store("sqlite"), cursor="ts")
    for change in ("SELECT 1", "ALTER TABLE t ADD w int", "UPDATE t SET w = id"):
        source.sql(change)
        loads.run(verify=True)
    assert loads.destination.sql("SELECT sum(w) FROM t") == [(210,)]
    loads.settings["on_reused_cursor"] = "ignore"
    source.sql("UPDATE t SET w = 0")
    assert loads.run().updated == 1


def test_a_backfill_in_a_table_whose_primary_key_is_left_out(postgres, duckdb):
    spread_over_years(postgres, "timestamp").sql("ALTER TABLE t ADD w int")
    loads = Loads(postgres, duckdb, cursor="ts", key="v", exclude=["id"])
    loads.run()
    postgres.sql("UPDATE t SET w = 1")
    loads.run()
    assert duckdb.sql("SELECT sum(w) FROM t") == [(20,)]


def test_columns_that_are_not_followed_cause_no_whole_read(mysql, duckdb):
    spread_over_years(mysql, "timestamp").sql("ALTER TABLE t ADD seen datetime(6) AS (now(6))")
    loads = Loads(mysql, duckdb, cursor="ts", columns={"v": {"update": "never"}})
    loads.run()
    mysql.sql("UPDATE t SET v = v + 1")
    assert loads.run().notes == ()


def test_a_mask_leaves_no_hash_of_old_rows_to_hold_guesses_against(sqlite, duckdb):
    loads = Loads(spread_over_years(sqlite, "date"), duckdb, cursor="ts")
    loads.run()
    [(state,)] = duckdb.sql("SELECT state FROM _tablehaul_state")
    salt = json.loads(state)["position"]["ends"]["salt"]
    loads.settings["columns"] = {"v": {"mask": "redact"}}
    loads.run(rebuild=True)
    assert salt not in str(duckdb.sql("SELECT state FROM _tablehaul_state_history"))


def test_a_migration_of_partitions_is_followed_after_a_position_was_set(postgres, duckdb):
    postgres.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY RANGE (id)",
        "CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (9000)",
        "INSERT INTO t VALUES (1, 1), (5000, 1)",
    )
    loads = Loads(postgres, duckdb, cursor="id")
    loads.run()
    postgres.sql("CREATE TABLE t2 PARTITION OF t DEFAULT", "VACUUM FREEZE ANALYZE")
    assert loads.run().notes == ()
    tablehaul.set_position(loads.pipeline, "4000", tables=["t"]).raise_for_failure()
    postgres.sql("ALTER TABLE t ALTER v TYPE int USING v * 100")
    loads.run()
    assert duckdb.rows("t") == [(1, 100), (5000, 100)]


@pytest.mark.parametrize(("position", "first"), [("4000", 100), ("5000", 1)])
def test_only_going_forward_skips_the_read_after_a_migration(postgres, duckdb, position, first):
    postgres.sql("CREATE TABLE t (id int PRIMARY KEY, v int)")
    postgres.insert("t", [(1, 1), (5000, 1)])
    loads = Loads(postgres, duckdb, cursor="id", on_reused_cursor="ignore")
    loads.run()
    postgres.sql("ALTER TABLE t ALTER v TYPE int USING v * 100")
    tablehaul.set_position(loads.pipeline, position, tables=["t"]).raise_for_failure()
    loads.run()
    assert duckdb.rows("t") == [(1, first), (5000, 100)]


@pytest.mark.parametrize("how", ["", "CONCURRENTLY"])
def test_a_merge_follows_the_refresh_of_a_materialized_view(postgres, duckdb, how):
    postgres.sql(
        "CREATE TABLE names AS SELECT 'old' AS name",
        "CREATE MATERIALIZED VIEW t AS SELECT id, date '2020-01-01' + id * 9 AS day, name "
        "FROM generate_series(1, 3) id, names",
        "CREATE UNIQUE INDEX ON t (id)",
    )
    loads = Loads(postgres, duckdb, cursor="day", key="id")
    assert [loads.run().inserted for _ in range(2)] == [3, 0]
    postgres.sql("UPDATE names SET name = 'new'", f"REFRESH MATERIALIZED VIEW {how} t")
    assert loads.run(verify=True).updated == 3


def test_a_merge_follows_a_renamed_enum_value(postgres, duckdb):
    postgres.sql(
        "CREATE TYPE step AS ENUM ('new')",
        "CREATE TABLE t (id int PRIMARY KEY, v step)",
        "INSERT INTO t VALUES (1, 'new'), (5000, 'new')",
    )
    loads = Loads(postgres, duckdb, cursor="id")
    loads.run()
    postgres.sql("ALTER TYPE step RENAME VALUE 'new' TO 'open'")
    loads.run()
    assert duckdb.rows("t") == [(1, "open"), (5000, "open")]


def test_a_merge_follows_columns_that_have_swapped_their_names(postgres, duckdb):
    postgres.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, a text, b text, day date)",
        "INSERT INTO t VALUES (1, 'x', 'y', '2020-01-01'), (2, 'x', 'y', '2020-06-01')",
    )
    (loads := Loads(postgres, duckdb, cursor="day")).run()
    postgres.sql(*(f"ALTER TABLE t RENAME {pair}" for pair in ("a TO c", "b TO a", "c TO b")))
    assert "altered or rewritten" in loads.run().notes[0]
    assert duckdb.sql("SELECT a, b FROM t") == [("y", "x")] * 2


@pytest.mark.parametrize("mode", ["merge", "append"])
def test_a_partition_that_is_attached_brings_its_old_rows(postgres, duckdb, mode):
    postgres.sql(
        "CREATE TABLE t (id int PRIMARY KEY, day date) PARTITION BY RANGE (id)",
        "CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (10) TO (20)",
        "INSERT INTO t VALUES (10, '2020-01-01'), (11, '2020-06-01')",
        "CREATE TABLE old (LIKE t) PARTITION BY HASH (id)",
        "CREATE TABLE old0 PARTITION OF old FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
        "INSERT INTO old VALUES (1, '2019-01-01')",
    )
    (loads := Loads(postgres, duckdb, cursor="day", mode=mode)).run()
    postgres.sql(
        "CREATE TABLE t2 PARTITION OF t FOR VALUES FROM (20) TO (30)",
        "INSERT INTO t VALUES (20, '2020-07-01')",
    )
    assert loads.run().notes == ()
    postgres.sql("ALTER TABLE t ATTACH PARTITION old FOR VALUES FROM (0) TO (10)")
    assert "a new partition has rows below its window" in loads.run().notes[0]
    assert loads.run(verify=True).notes == () and loads.ids() == [1, 10, 11, 20]
