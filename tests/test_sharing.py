"""Many sources into one table, and one source table into many."""

import pytest

import tablehaul
from tablehaul.testing.samples import INT32, INT64, TEXT
from tests.conftest import SQL_ENGINES, WAREHOUSES

COLUMNS = {"id": INT32, "v": TEXT}


@pytest.fixture(params=SQL_ENGINES)
def destination(request, new_store):
    return new_store(request.param)


@pytest.fixture
def shards(new_store):
    stores = {"eu": new_store("postgres"), "us": new_store("sqlite")}
    for name, store in stores.items():
        store.create("t", COLUMNS, [(1, name), (2, name)], key=["id"])
    return stores


def run(destination, listed, **options):
    pipeline = {"destination": destination.url, "sources": listed}
    return tablehaul.run(pipeline, **options).raise_for_failure()


@pytest.mark.parametrize("settings", [{}, {"cursor": "id"}, {"cursor": "id", "mode": "append"}])
def test_shards_keep_their_own_rows(shards, destination, settings):
    urls = {name: store.url for name, store in shards.items()}
    sources = {"shop": {"shards": urls, "tables": {"*": settings}}}
    for _ in range(2):
        run(destination, sources)
    assert destination.read("t")[0] == ["id", "v", "_tablehaul_source"]
    assert destination.rows("t") == [(n, name, name) for n in (1, 2) for name in shards]
    for store in shards.values():
        store.sql("DELETE FROM t WHERE id = 1")
    run(destination, sources, sources="shop.eu", full_refresh=True)
    assert destination.rows("t") == [(1, "us", "us"), (2, "eu", "eu"), (2, "us", "us")]
    with pytest.raises(tablehaul.ConfigError, match="must cover all its sources"):
        run(destination, sources, sources="shop.eu", rebuild=True)
    run(destination, sources, rebuild=True)
    assert destination.rows("t") == [(2, "eu", "eu"), (2, "us", "us")]


@pytest.mark.parametrize("mode", ["merge", "append"])
def test_a_column_reaches_the_shards_one_after_another(shards, destination, mode):
    urls = {name: store.url for name, store in shards.items()}
    sources = {
        "shop": {"shards": urls, "tables": {"t": {"cursor": "id", "mode": mode, "lookback": 0}}}
    }
    run(destination, sources)
    for store in shards.values():
        store.sql("ALTER TABLE t ADD COLUMN n bigint DEFAULT 9")
        run(destination, sources)
    assert destination.sql("SELECT n FROM t") == [(9,)] * 4


@pytest.mark.parametrize("first", ["eu", "us"])
@pytest.mark.parametrize("mode", ["replace", "merge"])
def test_a_table_becomes_shared(shards, destination, mode, first):
    sources = {
        name: {
            "url": store.url,
            "tables": {"t": {"to": "both", "mode": mode if mode == "merge" else None}},
        }
        for name, store in shards.items()
    }
    run(destination, {first: sources[first]})
    assert destination.read("both")[0] == ["id", "v"]
    for renamed in (sources, sources, {"europe": sources["eu"], "us": sources["us"]}):
        run(destination, renamed)
        assert destination.rows("both") == [(n, name, name) for n in (1, 2) for name in shards]


def test_sources_that_run_apart_still_share(shards, destination):
    sources = {
        n: {"url": s.url, "tables": {"t": {"to": "both", "mode": "replace"}}}
        for n, s in shards.items()
    }
    for name in (*shards, *shards):
        run(destination, sources, sources=name)
    assert len(destination.rows("both")) == 4


def test_one_table_into_many_and_into_one_again(shards, destination):
    tables = {
        "t": {},
        "odd": {"table": "t", "where": "id = 1", "cursor": "id"},
        "first": {"table": "t", "where": "id = 1", "to": "halves"},
        "second": {"table": "t", "where": "id = 2", "to": "halves"},
    }
    for _ in range(2):
        run(destination, {"s": {"url": shards["eu"].url, "tables": tables}})
    assert [len(destination.rows(name)) for name in ("t", "odd", "halves")] == [2, 1, 2]


def test_a_folder_is_not_shared(shards, parquet):
    sources = {"shop": {"shards": {n: s.url for n, s in shards.items()}, "tables": ["t"]}}
    with pytest.raises(tablehaul.UnsupportedError, match="its own `to`"):
        run(parquet, sources)


def test_shards_that_swap_names_double_nothing(shards, duckdb):
    eu, us = (store.url for store in shards.values())
    run(duckdb, {"shop": {"shards": {"eu": eu, "us": us}, "tables": {"t": {"cursor": "id"}}}})
    swapped = {"shop": {"shards": {"us": eu, "zz": us}, "tables": {"t": {"cursor": "id"}}}}
    with pytest.raises(tablehaul.ConfigError, match="in the table already"):
        run(duckdb, swapped)
    assert len(duckdb.rows("t")) == 4


def test_a_mask_also_clears_the_rows_of_a_shard_that_is_gone(shards, destination):
    urls = {name: store.url for name, store in shards.items()}
    run(destination, {"shop": {"shards": urls, "tables": ["t"]}})
    tables = {"t": {"columns": {"v": {"mask": "redact"}}}}
    run(destination, {"shop": {"shards": {"eu": urls["eu"]}, "tables": tables}})
    assert {row[1:] for row in destination.rows("t")} == {("***", "eu"), (None, "us")}


@pytest.mark.parametrize("engine", [*SQL_ENGINES, *WAREHOUSES])
def test_shards_take_over_a_table_that_they_append_to(shards, new_store, engine):
    destination = new_store(engine)
    old = [(1, "eu"), (1, "us"), (2, "changed")]
    destination.create("t", COLUMNS | {"id": INT64}, old)
    table = {"cursor": "id", "mode": "append", "adopt": True}
    listed = {
        name: {"url": store.url, "tables": {"t": table | {"to": "t", "start_at": start}}}
        for (name, store), start in zip(shards.items(), (2, 1), strict=True)
    }
    for added in ({"eu": 4, "us": 3}, {"eu": 3, "us": 4}):
        for name, id in added.items():
            shards[name].insert("t", [(id, "new")])
        run(destination, listed)
    expected = sorted([*old, (2, "us"), *[(3, "new"), (4, "new")] * 2])
    assert sorted(row[:2] for row in destination.rows("t")) == expected
    assert tablehaul.verify({"destination": destination.url, "sources": listed}).ok
    with pytest.raises(tablehaul.TablehaulError, match="do not say whose they are"):
        run(destination, listed, full_refresh=True)


@pytest.mark.parametrize("settings", [{"cursor": "id"}, {"mode": "replace"}])
def test_shards_do_not_double_adopted_rows(shards, duckdb, settings):
    duckdb.create("t", COLUMNS, [(1, "eu")])
    urls = {name: store.url for name, store in shards.items()}
    with pytest.raises(tablehaul.TablehaulError, match="do not say whose they are"):
        run(duckdb, {"s": {"shards": urls, "tables": {"t": settings | {"adopt": True}}}})
    assert duckdb.rows("t") == [(1, "eu")]


def test_a_shard_that_is_moved_and_renamed_is_not_doubled(new_store, duckdb):
    def run(name, **keys):
        store = new_store("sqlite")
        store.sql("CREATE TABLE t AS SELECT 1 AS id")
        source = {"shards": {name: store.url}, "tables": {"t": keys}}
        return tablehaul.run({"destination": duckdb.url, "sources": {"s": source}}).tables[0]

    assert run("us").status == "ok"
    assert "`former_shards: [us]`" in run("usa").error
    assert run("us").status == "ok" and duckdb.rows("t") == [(1, "us")]
    assert run("eu", former_shards="us").status == "ok"
    assert duckdb.rows("t") == [(1, "eu"), (1, "us")]


def test_a_source_that_becomes_shards(new_store, duckdb):
    def run(**place):
        source = {**place, "tables": {"t": {"cursor": "id", "key": "id"}}}
        return tablehaul.run({"destination": duckdb.url, "sources": {"s": source}})

    first, moved, other = stores = [new_store("sqlite") for _ in range(3)]
    for store in stores:
        store.sql("CREATE TABLE t (id integer)", "INSERT INTO t VALUES (1)")
    assert run(url=first.url).ok
    assert "rows of 's', which is gone" in run(shards={"a": moved.url}).tables[0].error
    assert run(shards={"b": other.url, "a": first.url}).ok
    assert len(duckdb.rows("t")) == 2
