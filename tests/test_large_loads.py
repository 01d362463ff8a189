"""Rejected rows, checks, the user's own chunks, and resuming."""

import json
import threading
from datetime import datetime

import pytest

import tablehaul
from tablehaul.engine.events import Inline, Publishing, RowsRead
from tablehaul.testing.samples import INT32, TIMESTAMP
from tablehaul.testing.stores import staging_left
from tests.conftest import DESTINATIONS, SQL_ENGINES
from tests.loads import Loads


def rejects(destination):
    if hasattr(destination, "sql"):
        found = destination.sql("SELECT column_name, reason, row_data FROM _tablehaul_rejects")
    else:
        record = json.loads(min(destination.path.glob("_tablehaul/t/commits/*")).read_text())
        found = [(row["column"], row["reason"], row["row"]) for row in record["rejected"]]
    return {
        json.loads(row)["id"]: (column, reason, json.loads(row)) for column, reason, row in found
    }


@pytest.mark.parametrize("engine", DESTINATIONS)
def test_bad_rows_are_set_aside_with_their_reason(mysql, new_store, engine):
    loads = Loads(mysql, new_store(engine), on_bad_row="reject", max_bad_rows=4)
    mysql.sql(
        "CREATE TABLE t (id int PRIMARY KEY, d date, v varchar(9) CHARACTER SET cp1250)",
        "INSERT INTO t SELECT seq, IF(seq IN (1, 4, 9), '2019-00-00', '2019-01-01'), "
        "IF(seq IN (4, 5), _cp1250 x'81', 'fine') FROM seq_1_to_9",
    )
    for _ in range(2):
        assert loads.run().rejected == 4
    assert loads.ids() == [2, 3, 6, 7, 8]
    found = rejects(loads.destination)
    assert found.keys() == {1, 4, 5, 9} and found[5][0] == "v"
    assert found[1] == (
        "d",
        "the date is not in the calendar",
        {"id": 1, "d": "2019-00-00", "v": "fine"},
    )
    loads.settings["max_bad_rows"] = 3
    assert "`max_bad_rows`" in loads.attempt().error
    assert len(loads.ids()) == 5


def test_bad_cells_in_several_columns_of_one_batch(postgres, mysql):
    loads = Loads(postgres, mysql, on_bad_row="reject")
    postgres.sql(
        "CREATE TABLE t AS SELECT n AS id, CASE WHEN n % 7 = 0 THEN 'NaN' ELSE 1.0 END::float8 "
        "AS f, "
        "CASE WHEN n % 5 = 0 THEN 'infinity' ELSE now() END AS ts, "
        "CASE WHEN n % 11 = 0 THEN 'NaN' ELSE 1.0 END::numeric(3) AS d FROM generate_series(1, "
        "100) n"
    )
    loads.run()
    assert loads.ids() == [n for n in range(1, 101) if n % 7 and n % 5 and n % 11]
    found = rejects(mysql)
    assert sorted([*found, *loads.ids()]) == list(range(1, 101))
    assert (found[5][2]["ts"], found[7][2]["f"], found[11][2]["d"]) == ("infinity", "nan", "NaN")


@pytest.mark.parametrize("engine", DESTINATIONS)
@pytest.mark.parametrize(
    ("check", "passing", "failing"),
    [("min_rows", 6, 7), ("max_shrink", "40%", "39%"), ("count_tolerance", "20%", "19%")],
)
def test_a_failed_check_publishes_nothing(postgres, new_store, engine, check, passing, failing):
    loads = Loads(postgres, new_store(engine))
    postgres.fill("t", 10, "x")
    loads.run()

    def shrink_further(event):
        if isinstance(event, Publishing):
            postgres.sql("DELETE FROM t WHERE id = 6")

    for limit, rows in ((failing, 10), (passing, 6)):
        postgres.sql("DELETE FROM t WHERE id > 5; INSERT INTO t VALUES (6, 0, '')")
        loads.settings["checks"] = {check: limit}
        table = loads.attempt(listeners=[Inline(shrink_further)])
        assert len(loads.ids()) == rows
        assert table.error is None if limit == passing else f"`{check}` failed" in table.error
    assert staging_left(loads.destination) == []


def test_min_rows_holds_since_the_last_value_but_not_for_a_fixed_range(postgres, duckdb):
    postgres.fill("t", 10, "x")
    loads = Loads(postgres, duckdb, cursor="id", checks={"min_rows": 100})
    assert "`min_rows` failed" in loads.attempt(since="last").error
    assert loads.run(since="3", until="5").inserted == 2


def test_checks_pass_on_a_quiet_incremental_run(postgres, duckdb):
    loads = Loads(
        postgres, duckdb, cursor="id", lookback=0, checks={"min_rows": 10, "count_tolerance": 0}
    )
    postgres.fill("t", 10, "x")
    assert [loads.run().inserted for _ in range(2)] == [10, 0]


@pytest.mark.parametrize("engine", SQL_ENGINES)
@pytest.mark.parametrize(
    ("split", "chunks"),
    [
        ({"column": "n", "step": 10, "lower": 20, "upper": 55}, 4),
        ({"column": "n", "partitions": 5}, 5),
        ({"column": "n", "partitions": 3, "lower": 900, "upper": 999}, 3),
        ({"column": "ts", "step": 30}, 4),
        ({"column": "ts", "partitions": 2, "lower": "2024-02-01", "upper": "2024-02-02"}, 2),
    ],
)
def test_bounds_shape_chunks_and_never_filter(new_store, duckdb, engine, split, chunks):
    source = new_store(engine)
    rows = [(n, n, datetime.fromordinal(738886 + n)) for n in range(100)] + [(100, None, None)]
    source.create("t", {"id": INT32, "n": INT32, "ts": TIMESTAMP}, rows, key=["id"])
    loads = Loads(source, duckdb, split=split)
    assert tablehaul.plan(loads.pipeline).tables[0].plan.chunks == chunks
    loads.run()
    assert loads.ids() == list(range(101))


@pytest.mark.parametrize(
    ("cursor", "settings"),
    [
        ("n", {"key": "id"}),
        ("n / 7.0", {"mode": "append"}),
        ("date '1900-01-01' + n / 9", {"key": "id"}),
        ("timestamptz '2020-01-01' + n * interval '3.5 ms'", {"mode": "append"}),
    ],
)
def test_many_new_rows_are_shared_among_readers_if_an_index_finds_them(
    postgres, duckdb, cursor, settings
):
    def rows(first, last):
        return f"SELECT n AS id, {cursor} AS c FROM generate_series({first}, {last}) n"

    postgres.sql(
        "CREATE TABLE t (id, c, v) WITH (fillfactor = 10) AS "
        f"SELECT *, 'old' FROM ({rows(1, 60_000)}) r",
        "ALTER TABLE t ADD PRIMARY KEY (id)",
    )
    loads = Loads(postgres, duckdb, cursor="c", **settings)
    loads.run()
    postgres.sql(
        f"INSERT INTO t SELECT * FROM ({rows(60_001, 85_000)}) r",
        f"INSERT INTO t SELECT -id, c FROM ({rows(59_999, 60_000)}) late",
        "INSERT INTO t VALUES (0, NULL)",
        "ANALYZE t",
    )
    assert tablehaul.plan(loads.pipeline, workers=2).tables[0].plan.chunks == 1
    postgres.sql("CREATE INDEX ON t (c)")
    assert tablehaul.plan(loads.pipeline, workers=2).tables[0].plan.chunks == 3  # one is for NULL
    assert loads.run(workers=2).inserted == 25_003
    assert duckdb.sql("SELECT count(DISTINCT id), count(*) FROM t") == [(85_003, 85_003)]


def interrupt(loads, after_batches):
    cancel, seen = threading.Event(), []

    def count(event):
        seen.extend([event] * isinstance(event, RowsRead))
        if sum(each.rows > 0 for each in seen) > after_batches:
            cancel.set()

    assert loads.attempt(cancel=cancel, listeners=[Inline(count)], workers=1).status == "cancelled"


@pytest.fixture(
    params=[*zip(SQL_ENGINES, ["postgres", "duckdb", "mysql", "sqlite"], strict=True)], ids="-".join
)
def interrupted(request, new_store):
    source, destination = map(new_store, request.param)
    source.fill("t", 1000, "old")
    source.sql("UPDATE t SET amount = id * 10000")
    loads = Loads(source, destination, cursor="amount", split={"column": "id", "partitions": 10})
    interrupt(loads, after_batches=4)
    assert "t" not in destination.tables()
    return loads


def test_an_interrupted_merge_resumes_and_catches_up(interrupted):
    source, destination = interrupted.source, interrupted.destination
    source.sql("UPDATE t SET amount = 20000000 + id, filler = 'new' WHERE id IN (1, 999)")
    source.insert("t", [(0, 30_000_000, "new")])
    table = interrupted.run()
    # The fifth was under way when the run was stopped.
    assert table.notes[0] in [f"resumed: {n} of 10 chunks were staged before" for n in (4, 5)]
    assert float(table.position) == 30_000_000
    assert destination.rows("t") == source.rows("t")
    assert staging_left(destination) == []
    assert destination.sql("SELECT count(*) FROM _tablehaul_resume") == [(0,)]


@pytest.mark.parametrize("change", ["filter", "staging", "source"])
def test_it_starts_over_when_the_result_would_not_be_exact(interrupted, change):
    source, destination = interrupted.source, interrupted.destination
    if change == "filter":
        interrupted.settings["where"] = "id > 0"
    elif change == "staging":
        destination.sql(f"DELETE FROM {staging_left(destination)[0]} WHERE id = 7")
    else:
        source.sql("UPDATE t SET amount = id")
    assert "starts over" in interrupted.run().notes[0]
    assert destination.rows("t") == source.rows("t")
    assert staging_left(destination) == []


def test_a_replace_is_never_resumed(postgres, duckdb):
    postgres.fill("t", 1000, "x")
    loads = Loads(postgres, duckdb, split={"column": "id", "partitions": 10})
    interrupt(loads, after_batches=4)
    assert staging_left(duckdb) == []


def row_groups(duckdb):
    return duckdb.sql("SELECT count(DISTINCT row_group_id) FROM pragma_storage_info('t')")[0][0]


def test_duckdb_is_compacted_after_some_small_runs_and_every_large_change(postgres, duckdb):
    postgres.sql("CREATE TABLE t (id serial PRIMARY KEY, v text)")
    loads = Loads(postgres, duckdb, cursor="id")

    def groups_after(rows):
        postgres.sql(f"INSERT INTO t (v) SELECT 'x' FROM generate_series(1, {rows})")
        assert loads.run().inserted == rows
        return row_groups(duckdb)

    # A small run compacts with a chance of 1 in 16.
    assert any(groups_after(1) > 2 for _ in range(20))
    assert any(groups_after(1) == 1 for _ in range(400))
    assert any(groups_after(1) > 2 for _ in range(20))
    groups_after(130_000)
    postgres.sql("DELETE FROM t WHERE id BETWEEN 1000 AND 129000")
    loads.settings |= {"deletes": "hard", "max_deletes": "100%"}
    assert (loads.run().deleted, row_groups(duckdb)) == (128_001, 1)
    assert duckdb.rows("t") == postgres.rows("t")


def test_a_commit_that_fills_duckdbs_log_does_not_compact(sqlite, duckdb):
    sqlite.sql("CREATE TABLE t (id integer PRIMARY KEY)")

    def groups_after_a_row():
        sqlite.sql("INSERT INTO t DEFAULT VALUES")
        url = f"{duckdb.url}?checkpoint_threshold=1B"
        tablehaul.copy(sqlite.url, url, cursor=["id"]).raise_for_failure()
        return row_groups(duckdb)

    assert any(groups_after_a_row() > 2 for _ in range(20))


def test_rows_that_a_small_run_replaces_leave_the_duckdb_file_at_once(postgres, duckdb):
    postgres.fill("t", 1000, "x")
    for _ in range(4):
        Loads(postgres, duckdb).run()
        assert row_groups(duckdb) == 1
