"""A source that hands out its ids again loses no row in silence."""

import json
from datetime import datetime

import pytest

import tablehaul
from tablehaul.testing.samples import INT64, TEXT, TIMESTAMP
from tablehaul.testing.stores import staging_left
from tests.conftest import DESTINATIONS, GENERIC, LAKES, SQL_ENGINES, WAREHOUSES
from tests.loads import Loads

COLUMNS = {"id": INT64, "v": TEXT}


def rows(life, last, first=1):
    return [(number, f"{life} {number}") for number in range(first, last + 1)]


def loaded(source, destination, count, key=("id",), **settings):
    source.create("t", COLUMNS, rows("old", count), key=list(key))
    loads = Loads(source, destination, cursor="id", lookback=0, **{"mode": "append"} | settings)
    loads.run()
    return loads


def refill(source, new):
    source.sql("DELETE FROM t")
    source.insert("t", new)


def held(loads):
    return sorted(map(tuple, loads.destination.rows("t")))


def assert_stops(loads):
    before = held(loads)
    assert "`on_reused_cursor: add` keeps both" in str(loads.attempt().error)
    assert (held(loads), staging_left(loads.destination)) == (before, [])


@pytest.mark.parametrize("mode", ["append", "merge"])
@pytest.mark.parametrize(("deleted", "added"), [(1, 1), (1, 3), (2, 1), (2, 3)])
def test_sqlite_gives_its_highest_ids_again(sqlite, duckdb, mode, deleted, added):
    sqlite.sql("CREATE TABLE t (id integer PRIMARY KEY, v text)")
    sqlite.insert("t", rows("old", 50))
    loads = Loads(sqlite, duckdb, cursor="id", lookback=0, mode=mode)
    loads.run()
    sqlite.sql(f"DELETE FROM t WHERE id > {50 - deleted}")
    sqlite.sql(*["INSERT INTO t (v) VALUES ('new')"] * added)
    if mode == "append":
        assert_stops(loads)
        loads.settings["on_reused_cursor"] = "add"
    loads.run()
    assert [v for _, v in held(loads)].count("new") == added


def recycling(sqlite, duckdb, **settings):
    sqlite.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, v text)", "CREATE VIEW w AS SELECT * FROM t"
    )
    sqlite.insert("t", rows("old", 50))
    loads = Loads(sqlite, duckdb, cursor="id", key="id", lookback=0, **settings)
    loads.run()
    return loads


@pytest.mark.parametrize("mode", ["append", "merge"])
@pytest.mark.parametrize("kept", [0, 20, 45])
@pytest.mark.parametrize(
    "settings",
    [{}, {"table": "w"}, {"query": "SELECT * FROM t WHERE id >= {{ cursor.old }}"}],
    ids=["table", "view", "query"],
)
def test_sqlite_reuses_ids_below_others_that_are_gone_again(sqlite, duckdb, settings, kept, mode):
    loads = recycling(sqlite, duckdb, mode=mode, **settings)
    sqlite.sql(f"DELETE FROM t WHERE id > {kept}")
    sqlite.sql(*["INSERT INTO t (v) VALUES ('new')"] * (55 - kept))
    sqlite.sql("DELETE FROM t WHERE v = 'new' AND id <= 50 AND id NOT IN (46, 47)")
    if mode == "append":
        assert_stops(loads)
        loads.settings["on_reused_cursor"] = "add"
    loads.run()
    assert [id for id, v in held(loads) if v == "new"] == [46, 47, 51, 52, 53, 54, 55]


@pytest.mark.parametrize("gone", ["id = 50", "id <= 50"])
def test_a_highest_row_that_is_only_deleted_stops_nothing(sqlite, duckdb, gone):
    loads = recycling(sqlite, duckdb, mode="append")
    sqlite.sql("INSERT INTO t (v) VALUES ('new')", f"DELETE FROM t WHERE {gone}")
    assert loads.run().inserted == 1


def test_autoincrement_reuses_no_id(sqlite, duckdb):
    sqlite.sql("CREATE TABLE t (id integer PRIMARY KEY autoincrement, v text)")
    sqlite.insert("t", rows("old", 50))
    loads = Loads(sqlite, duckdb, cursor="id", mode="append")
    loads.run()
    sqlite.sql("UPDATE t SET v = 'edited' WHERE id = 50", "INSERT INTO t (v) VALUES ('new')")
    assert loads.run().inserted == 1


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
def test_an_edited_row_and_then_a_new_column_do_not_stop_an_append(new_store, engine):
    loads = loaded(new_store(engine), new_store("sqlite"), 5000)
    loads.source.sql("UPDATE t SET v = 'erased' WHERE id = 1234")
    loads.run()
    loads.source.sql("ALTER TABLE t ADD c int DEFAULT 7")
    loads.run()
    assert held(loads) == [(*row, 7) for row in rows("old", 5000)]


EVENTS = {"kind": TEXT, "id": INT64, "at": TIMESTAMP, "state": TEXT}
NOON = datetime(2024, 1, 1, 12)


def events(source, destination, at=NOON):
    source.create("t", EVENTS, [("click", 1, at, "new"), ("click", 2, at, "new")])
    loads = Loads(source, destination, cursor="at", mode="append")
    loads.run()
    return loads


@pytest.mark.parametrize("engine", [*DESTINATIONS, *LAKES, *WAREHOUSES, *GENERIC])
def test_an_edited_row_with_no_key_is_not_added_again(new_store, engine):
    loads = events(new_store("postgres"), new_store(engine))
    loads.source.sql("UPDATE t SET state = 'done' WHERE id = 2")
    assert_stops(loads)
    loads.settings["on_reused_cursor"] = "add"
    assert loads.run().inserted == 1


@pytest.mark.parametrize("at", [NOON, None])
@pytest.mark.parametrize("engine", [*SQL_ENGINES, *GENERIC])
def test_a_row_that_takes_the_place_of_another_is_no_edit(new_store, engine, at):
    loads = events(new_store(engine), new_store("sqlite"), at)
    loads.source.sql("DELETE FROM t WHERE id = 2")
    loads.source.insert("t", [("click", 3, at, "new"), ("click", 1, at, "again")])
    assert loads.run().inserted == 2
    loads.source.sql("UPDATE t SET state = 'done' WHERE id = 3")
    assert "would keep both forms" in loads.attempt().error
    loads.settings["key"] = ["id", "kind"]
    assert loads.attempt().error is None and len(loads.destination.rows("t")) == 4


def test_an_edited_record_with_no_key_is_not_added_again(duckdb):
    record = {"n": 1, "at": NOON, "views": 1}

    def t():
        yield record

    def attempt():
        return tablehaul.copy(t, duckdb.url, cursor="at", mode="append").tables[0]

    assert [attempt().inserted for _ in range(2)] == [1, 0]
    record["likes"] = 7
    assert [attempt().error for _ in range(2)] == [None, None]
    record["views"] = 2
    assert "would keep both forms" in attempt().error
    assert duckdb.rows("t") == [(1, NOON, 1, 7)]


@pytest.mark.parametrize("engine", ["sqlite", "parquet", "delta"])
@pytest.mark.parametrize(
    ("cursor", "change", "is_edit"),
    [
        *(("at", f"{name} = {name} + 1", True) for name in "abcd"),
        ("at", "b = 0, d = 0", True),
        ("a", "b = 0, c = 0, d = 0, at = NULL", True),
        ("at", "a = 0, b = 0, c = 0, d = 0", True),
    ],
)
def test_an_edit_is_known_with_no_id(new_store, engine, cursor, change, is_edit):
    source = new_store("postgres")
    columns = {**dict.fromkeys("abcd", INT64), "at": TIMESTAMP}
    source.create("t", columns, [(10, 20, 30, 40, NOON), (50, 60, 70, 80, NOON)])
    loads = Loads(source, new_store(engine), cursor=cursor, mode="append")
    loads.run()
    source.sql(f"UPDATE t SET {change} WHERE a = 50")
    assert bool(loads.attempt().error) == is_edit
    assert len(loads.destination.rows("t")) == 3 - is_edit


DAILY = {"at": TIMESTAMP, "views": INT64, "shop_id": INT64, "clicks": INT64, "top": TEXT}


@pytest.mark.parametrize(("shop", "is_edit"), [(1, True), (2, False)])
def test_a_row_that_keeps_only_its_ids_is_edited(new_store, shop, is_edit):
    (source := new_store("postgres")).create("t", DAILY, [(NOON, 10, 1, 5, "a")])
    (loads := Loads(source, new_store("sqlite"), cursor="at", mode="append")).run()
    source.sql(f"UPDATE t SET shop_id = {shop}, views = 20, clicks = 9, top = 'b'")
    assert bool(loads.attempt().error) == is_edit
    assert len(loads.destination.rows("t")) == 2 - is_edit


def test_any_change_in_a_functions_record_is_an_edit(duckdb):
    record = {"at": NOON, "top": "a", "views": 10, "clicks": 5}

    def t():
        yield record

    tablehaul.copy(t, duckdb.url, cursor="at", mode="append").raise_for_failure()
    record.update(top="b", views=20, clicks=9)
    assert "both forms" in tablehaul.copy(t, duckdb.url, cursor="at", mode="append").tables[0].error


@pytest.mark.parametrize("count", [3, 60], ids=["fewer", "more"])
@pytest.mark.parametrize("key", [["id"], []], ids=["key", "keyless"])
@pytest.mark.parametrize("engine", [*SQL_ENGINES, "mssql"])
def test_an_append_stops_at_a_table_that_was_emptied_and_filled_anew(new_store, engine, key, count):
    loads = loaded(new_store(engine), new_store("sqlite"), 40, key)
    refill(loads.source, rows("new", count))
    assert_stops(loads)
    loads.settings["on_reused_cursor"] = "add"
    assert [loads.run().inserted for _ in range(2)] == [count, 0]
    assert held(loads) == sorted(rows("old", 40) + rows("new", count))


@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_a_merge_reads_such_a_table_whole(new_store, engine):
    loads = loaded(new_store(engine), new_store("duckdb"), 40, mode="merge")
    refill(loads.source, rows("new", 60))
    loads.run()
    assert held(loads) == rows("new", 60) and loads.run().notes == ()


@pytest.mark.parametrize("engine", [*DESTINATIONS, *LAKES, *WAREHOUSES])
def test_an_append_stops_when_a_restored_source_uses_a_few_ids_again(sqlite, new_store, engine):
    loads = loaded(sqlite, new_store(engine), 40)
    sqlite.sql("DELETE FROM t WHERE id > 35")
    assert loads.run().inserted == 0
    sqlite.insert("t", rows("new", 37, 36))
    assert_stops(loads)
    loads.settings["on_reused_cursor"] = "add"
    loads.run()
    assert held(loads) == sorted(rows("old", 40) + rows("new", 37, 36))


@pytest.mark.parametrize("engine", [*SQL_ENGINES, "generic-sqlite"])
def test_ids_stay_in_doubt_while_the_table_is_empty(new_store, duckdb, engine):
    loads = loaded(new_store(engine), duckdb, 40)
    loads.source.sql("DELETE FROM t")
    assert [loads.run().inserted for _ in range(2)] == [0, 0]
    loads.source.insert("t", rows("new", 60))
    assert_stops(loads)


def test_a_new_column_does_not_hide_it(sqlite, duckdb):
    loads = loaded(sqlite, duckdb, 40)
    refill(sqlite, rows("new", 60))
    sqlite.sql("ALTER TABLE t ADD w int")
    assert_stops(loads)


@pytest.mark.parametrize("engine", [*DESTINATIONS, *LAKES, *WAREHOUSES])
def test_a_dropped_column_hides_no_reuse_in_a_table_with_no_key(sqlite, new_store, engine):
    sqlite.create("t", COLUMNS | {"w": INT64}, [(*row, 0) for row in rows("old", 40)])
    loads = Loads(sqlite, new_store(engine), cursor="id", lookback=0, mode="append")
    loads.run()
    sqlite.sql("ALTER TABLE t DROP w")
    refill(sqlite, rows("new", 60))
    assert_stops(loads)
    refill(sqlite, [*rows("old", 41), (40, "a tie")])
    assert loads.run().inserted == 2


@pytest.mark.parametrize("mode", ["append", "merge"])
@pytest.mark.parametrize(
    "settings",
    [{"table": "seen"}, {"query": "SELECT * FROM seen WHERE id >= {{ cursor.old }}"}],
    ids=["view", "query"],
)
@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_a_view_or_a_query_hides_no_reuse(new_store, duckdb, engine, settings, mode):
    source = new_store(engine)
    source.create("t", COLUMNS, rows("old", 40))
    source.sql("CREATE VIEW seen AS SELECT * FROM t")
    loads = Loads(source, duckdb, cursor="id", key="id", lookback=0, mode=mode, **settings)
    loads.run()
    refill(source, rows("new", 60))
    if mode == "append":
        assert_stops(loads)
    else:
        loads.run()
        assert held(loads) == rows("new", 60)


@pytest.mark.parametrize("added", ["clock_timestamp()", "current_date", "{{ run.id }}"])
def test_a_value_that_changes_by_itself_stops_nothing(postgres, duckdb, added):
    postgres.create("t", COLUMNS, rows("old", 40))
    query = f"SELECT *, {added} AS added FROM t"
    loads = Loads(postgres, duckdb, query=query, cursor="id", key="id", mode="append")
    assert [loads.run().inserted for _ in range(3)] == [40, 0, 0]


@pytest.mark.parametrize("ties", [20, 1500])
@pytest.mark.parametrize("key", [["id"], []], ids=["key", "keyless"])
def test_many_rows_at_each_value_hide_no_refill_and_may_be_purged(sqlite, duckdb, key, ties):
    def batches(life, count):
        return [(n, n // ties, f"{life} {n}") for n in range(count * ties)]

    sqlite.create("t", {"id": INT64, "batch": INT64, "v": TEXT}, batches("old", 4), key=key)
    loads = Loads(sqlite, duckdb, cursor="batch", lookback=0, mode="append")
    loads.run()
    sqlite.sql(f"DELETE FROM t WHERE id % {ties} < {ties - 1}")
    assert [loads.run().inserted for _ in range(2)] == [0, 0]
    refill(sqlite, batches("old", 4))
    assert loads.run().inserted == 0
    refill(sqlite, batches("new", 6))
    assert_stops(loads)


def test_a_migration_of_values_doubles_no_row_that_has_no_key(postgres, duckdb):
    postgres.sql("CREATE TABLE t AS SELECT id, id AS n FROM generate_series(1, 40) id")
    loads = Loads(postgres, duckdb, cursor="id", mode="append")
    loads.run()
    postgres.sql("ALTER TABLE t ALTER n TYPE bigint")
    assert loads.run().inserted == 0
    postgres.sql("ALTER TABLE t ALTER n TYPE numeric(30) USING n * 100")
    assert_stops(loads)


@pytest.mark.parametrize("key", ["id", None])
def test_another_database_with_ids_of_its_own_stops_a_query(new_store, duckdb, key):
    loads = loaded(new_store("sqlite"), duckdb, 40, query="SELECT * FROM t")
    loads.settings["key"] = key
    loads.run()
    other = new_store("sqlite")
    other.create("t", COLUMNS, rows("new", 60))
    loads.url = other.url
    assert_stops(loads)


@pytest.mark.parametrize(
    "changes",
    [
        ["VACUUM FULL t"],
        ["ALTER TABLE t ALTER v TYPE varchar(50)"],
        ["ALTER TABLE t ALTER id TYPE numeric(20,2)"],
        ["ALTER TABLE t ADD w int DEFAULT 7"],
        ["UPDATE t SET v = 'done' WHERE id % 3 = 1"],
        ["DELETE FROM t WHERE id < 38"],
        ["DELETE FROM t WHERE id = 40"],
        ["TRUNCATE t"],
    ],
    ids=str,
)
def test_the_upkeep_of_a_table_stops_nothing(postgres, duckdb, changes):
    loads = loaded(postgres, duckdb, 40)
    postgres.sql(*changes)
    loads.run()
    postgres.sql("INSERT INTO t (id, v) VALUES (41, 'old 41')")
    assert [loads.run().inserted for _ in range(2)] == [1, 0]
    assert [row[:2] for row in held(loads)] == rows("old", 41)


def test_more_rows_at_one_value_stop_nothing(sqlite, duckdb):
    loads = loaded(sqlite, duckdb, 1, key=())
    for version in "abcd":
        sqlite.insert("t", [(1, version)])
        assert loads.run().inserted == 1


def test_a_migration_is_accepted_by_one_run(sqlite, duckdb):
    loads = loaded(sqlite, duckdb, 40)
    sqlite.sql("UPDATE t SET v = upper(v)")
    assert_stops(loads)
    loads.settings["on_reused_cursor"] = "ignore"
    loads.run()
    del loads.settings["on_reused_cursor"]
    sqlite.insert("t", rows("old", 41, 41))
    loads.run()
    assert held(loads) == rows("old", 41)


def test_a_refresh_starts_over(sqlite, duckdb):
    loads = loaded(sqlite, duckdb, 40)
    refill(sqlite, rows("new", 30))
    loads.run(full_refresh=True)
    sqlite.insert("t", rows("new", 31, 31))
    loads.run()
    assert held(loads) == rows("new", 31)


@pytest.mark.parametrize("engine", ["duckdb", "mysql", "snowflake"])
def test_a_mask_leaves_no_sample_to_hold_guesses_against(sqlite, new_store, engine):
    loads = loaded(sqlite, new_store(engine), 5)
    sqlite.insert("t", rows("old", 6, 6))
    loads.run()
    loads.settings["columns"] = {"v": {"mask": "redact"}}
    loads.run()
    table = "_tablehaul_state" + "_history" * (engine != "snowflake")
    quote = loads.destination.quote
    stored = loads.destination.sql(f"SELECT {quote('state')} FROM {quote(table)}")
    samples = [json.loads(state)["position"]["sample"] for (state,) in stored]
    found = sorted((sample["columns"], bool(sample["salt"])) for sample in samples)
    assert found == [(["id"], True), (["id", "v"], False), (["id", "v"], False)]


@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_a_restore_is_noticed_after_the_source_has_caught_up(new_store, duckdb, engine):
    loads = loaded(new_store(engine), duckdb, 400)
    loads.source.sql("DELETE FROM t WHERE id > 395")
    loads.source.insert("t", rows("new", 410, 396))
    assert "as at id=400" in loads.attempt().error
    loads.settings["on_reused_cursor"] = "add"
    assert loads.run().inserted == 15


def test_a_merge_goes_back_only_as_far_as_a_restore_did(postgres, duckdb):
    loads = loaded(postgres, duckdb, 5000, mode="merge")
    postgres.sql("DELETE FROM t WHERE id > 4950")
    postgres.insert("t", rows("new", 5010, 4951))
    assert loads.run().rows == 111
    assert held(loads) == rows("old", 4950) + rows("new", 5010, 4951)


@pytest.mark.parametrize("value", ["1", None], ids=["set", "reset"])
def test_a_new_position_does_not_get_past_the_stop(sqlite, duckdb, value):
    loads = loaded(sqlite, duckdb, 40)
    refill(sqlite, rows("new", 60))
    tablehaul.set_position(loads.pipeline, value, tables=["t"]).raise_for_failure()
    assert_stops(loads)


@pytest.mark.parametrize(
    ("change", "settings"),
    [
        ("ALTER TABLE t ALTER v TYPE varchar(100)", {}),
        ("ALTER TABLE t DROP w", {}),
        ("SELECT 1", {"exclude": ["w"]}),
    ],
)
def test_a_migration_does_not_hide_it(postgres, duckdb, change, settings):
    postgres.create("t", COLUMNS | {"w": INT64}, [(*row, 0) for row in rows("old", 40)], key=["id"])
    loads = Loads(postgres, duckdb, cursor="id", lookback=0, mode="append")
    loads.run()
    postgres.sql(
        "DELETE FROM t", change, "INSERT INTO t SELECT n, 'new' FROM generate_series(1, 60) n"
    )
    loads.settings |= settings
    assert_stops(loads)
    loads.settings["on_reused_cursor"] = "add"
    assert loads.run().inserted == 60


def test_a_sequence_that_starts_again_below_the_rows_that_are_left(postgres, duckdb):
    loads = loaded(postgres, duckdb, 400)
    postgres.sql("DELETE FROM t WHERE id < 300")
    loads.run()
    postgres.insert("t", rows("new", 5))
    assert_stops(loads)
    loads.settings["on_reused_cursor"] = "add"
    assert [loads.run().inserted, loads.run().rows] == [5, 0]
    for last in (10, 15):
        postgres.insert("t", rows("new", last, last - 4))
        assert loads.run().inserted == 5


def test_an_update_stops_nothing_once_the_doubt_has_passed(postgres, duckdb):
    loads = loaded(postgres, duckdb, 40)
    postgres.sql("VACUUM FULL t")
    loads.run()
    postgres.sql("UPDATE t SET v = 'done' WHERE id = 40")
    assert loads.run().inserted == 0


@pytest.mark.parametrize("value", ["n * 1000003::bigint", "n + 0.25", "n / 2000"])
def test_values_that_are_sparse_fractional_or_shared(postgres, duckdb, value):
    made = f"SELECT n AS id, {value} AS c, '{{}}' AS v FROM generate_series(1, {{}}) n"
    postgres.sql(
        "CREATE TABLE t AS " + made.format("old", 5000), "ALTER TABLE t ADD PRIMARY KEY (id)"
    )
    loads = Loads(postgres, duckdb, cursor="c", lookback=0, mode="append")
    loads.run()
    postgres.sql("TRUNCATE t", "INSERT INTO t " + made.format("new", 7000))
    assert_stops(loads)


def test_a_queue_whose_last_row_is_marked_stops_nothing(sqlite, duckdb):
    loads = loaded(sqlite, duckdb, 200)
    sqlite.sql("DELETE FROM t WHERE id < 200", "UPDATE t SET v = 'running'")
    assert loads.run().inserted == 0


def test_purging_some_rows_of_each_value_stops_nothing(sqlite, duckdb):
    sqlite.create("t", COLUMNS, [(n // 5, str(n % 5)) for n in range(100)])
    loads = Loads(sqlite, duckdb, cursor="id", mode="append")
    loads.run()
    sqlite.sql("DELETE FROM t WHERE v <> '3'")
    assert loads.run().inserted == 0


@pytest.mark.parametrize(("type", "lookback"), [("integer", 5), ("datetime", "1h")])
def test_an_empty_sqlite_table_takes_a_lookback(sqlite, duckdb, type, lookback):
    sqlite.sql(f"CREATE TABLE t (c {type})")
    assert Loads(sqlite, duckdb, cursor="c", mode="append", lookback=lookback).run().rows == 0


@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_a_filter_that_few_rows_pass_does_not_hide_it(new_store, duckdb, engine):
    loads = loaded(new_store(engine), duckdb, 600, where="v LIKE '%77' OR v LIKE 'new %5'")
    loads.source.insert("t", [(-1, "no"), (-2, "no")])
    assert [loads.run().notes for _ in range(2)] == [(), ()]
    refill(loads.source, rows("new", 700))
    assert_stops(loads)


def test_low_ids_that_come_within_the_lookback_cost_no_whole_read(sqlite, duckdb):
    sqlite.create("t", COLUMNS, rows("old", 9, 3), key=["id"])
    loads = Loads(sqlite, duckdb, cursor="id", mode="append")
    loads.run()
    for number in (1, 2):
        sqlite.insert("t", rows("old", number, number))
        table = loads.run()
        assert (table.inserted, table.notes) == (1, ())
