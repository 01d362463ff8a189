"""A source that hands out its ids again loses no row in silence."""

import json

import pytest

from tablehaul.testing.samples import INT64, TEXT
from tablehaul.testing.stores import staging_left
from tests.conftest import DESTINATIONS, LAKES, SQL_ENGINES, WAREHOUSES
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


def test_ids_stay_in_doubt_while_the_table_is_empty(postgres, duckdb):
    loads = loaded(postgres, duckdb, 40)
    postgres.sql("TRUNCATE t")
    assert [loads.run().inserted for _ in range(2)] == [0, 0]
    postgres.insert("t", rows("new", 60))
    assert_stops(loads)


def test_a_new_column_does_not_hide_it(sqlite, duckdb):
    loads = loaded(sqlite, duckdb, 40)
    refill(sqlite, rows("new", 60))
    sqlite.sql("ALTER TABLE t ADD w int")
    assert_stops(loads)


def test_another_database_with_ids_of_its_own_stops_a_query(new_store, duckdb):
    loads = loaded(new_store("sqlite"), duckdb, 40, query="SELECT * FROM t")
    loads.settings["key"] = "id"
    loads.run()
    other = new_store("sqlite")
    other.create("t", COLUMNS, rows("new", 60))
    loads.url = other.url
    assert_stops(loads)


@pytest.mark.parametrize(
    "changes",
    [
        ["VACUUM FULL t"],
        ["ALTER TABLE t ALTER id TYPE numeric(20,2)"],
        ["ALTER TABLE t ADD w int DEFAULT 7"],
        ["UPDATE t SET v = 'done' WHERE id > 30"],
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


def test_the_sample_says_nothing_of_masked_values(new_store):
    def sample(life):
        source, destination = new_store("sqlite"), new_store("duckdb")
        source.create("t", COLUMNS, rows(life, 5))
        Loads(
            source, destination, cursor="id", mode="append", columns={"v": {"mask": "redact"}}
        ).run()
        [(state,)] = destination.sql("SELECT state FROM _tablehaul_state")
        return json.loads(state)["position"]["sample"]

    assert sample("one") == sample("other") is not None
