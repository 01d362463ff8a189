"""What every destination with a journal does: the warehouses, and any engine through SQLAlchemy."""

import json
import re
from datetime import datetime

import pytest

import tablehaul
from tablehaul.config.urls import Url
from tablehaul.connectors.registry import destination_class
from tablehaul.connectors.sql.journaled import JournaledDestination
from tablehaul.engine.events import Inline
from tablehaul.testing.samples import FLOAT64, INT32, TEXT, TIMESTAMP, Type
from tablehaul.testing.stores import copy, staging_left
from tests.conftest import GENERIC, WAREHOUSES
from tests.forking import Command
from tests.loads import Loads

COLUMNS = {"id": INT32, "at": TIMESTAMP, "v": TEXT}
DAYS = [datetime(2024, 1, day) for day in range(1, 9)]


@pytest.fixture(params=[*WAREHOUSES, *GENERIC])
def destination(request, new_store):
    return new_store(request.param)


@pytest.fixture(params=WAREHOUSES)
def warehouse(request, new_store):
    return new_store(request.param)


def values(store, *names, table="t"):
    found, rows = store.read(table)
    return sorted((tuple(row[found.index(name)] for name in names) for row in rows), key=str)


def verified(loads, **options):
    [table] = tablehaul.verify(loads.pipeline, **options).raise_for_failure().tables
    return table.verification


def test_a_merge_updates_inserts_and_deletes(duckdb, destination):
    duckdb.create("t", COLUMNS, [(n, DAYS[0], "old") for n in (1, 2, 3, 4)], key=["id"])
    loads = Loads(duckdb, destination, cursor="at", deletes="hard")
    loads.run()
    assert loads.run().rows == 0
    duckdb.sql(
        f"UPDATE t SET v = 'old ', \"at\" = '{DAYS[1]}' WHERE id = 1", "DELETE FROM t WHERE id = 2"
    )
    duckdb.insert("t", [(5, DAYS[1], None)])
    table = loads.run()
    assert (table.inserted, table.updated, table.deleted) == (1, 1, 1)
    assert values(destination, "id", "v") == [(1, "old "), (3, "old"), (4, "old"), (5, None)]
    assert (loads.state().rows, loads.state().highest) == (4, str(DAYS[1]))
    loads.settings["deletes"] = "soft"
    duckdb.sql("DELETE FROM t WHERE id = 3")
    assert loads.run().deleted == 1
    assert [id for id, at in values(destination, "id", "_tablehaul_deleted_at") if at] == [3]
    assert verified(loads).summary == ""
    assert len(tablehaul.show_state(loads.pipeline, history=True).tables[0].states) == 3
    assert staging_left(destination) == []


def test_keys_that_are_null_repeated_or_nearly_alike(duckdb, destination):
    keys = [None, "", "a", "A", "a "]
    rows = [(key, at, float(at.day)) for key in keys for at in (DAYS[1], DAYS[0])[: 1 + bool(key)]]
    duckdb.create("t", {"k": Type("varchar", 5), "at": TIMESTAMP, "v": FLOAT64}, rows)
    loads = Loads(duckdb, destination, cursor="at", key="k")
    loads.run()
    duckdb.sql("DELETE FROM t WHERE k IS NULL")
    duckdb.insert("t", [(None, DAYS[2], 2.0000000000000004), ("a", DAYS[2], 3.0)])
    assert loads.run().updated == 2
    latest = dict.fromkeys(keys, 2.0) | {None: 2.0000000000000004, "a": 3.0}
    assert values(destination, "k", "v") == sorted(latest.items(), key=str)


def test_an_append_with_no_key_gets_a_new_column(duckdb, destination):
    duckdb.create("t", COLUMNS, [(1, DAYS[0], "same")] * 2)
    loads = Loads(duckdb, destination, cursor="at", mode="append")
    loads.run()
    duckdb.insert("t", [(1, DAYS[0], "same"), (2, None, None)])
    assert loads.run().inserted == 2
    duckdb.sql("ALTER TABLE t ADD COLUMN n integer DEFAULT 9")
    assert loads.run().inserted == 0
    assert values(destination, "id", "n") == [(1, 9)] * 3 + [(2, 9)]
    assert staging_left(destination) == []


def test_shards_ranges_hooks_and_a_rebuild(new_store, destination):
    shards = {name: new_store("duckdb") for name in ("eu", "us")}
    for name, shard in shards.items():
        shard.create("t", COLUMNS, [(1, DAYS[0], name), (2, DAYS[1], name)], key=["id"])
    table = {"after": "UPDATE {{ target }} SET v = 'hook' WHERE id = 1 -- why"}
    source = {"shards": {name: shard.url for name, shard in shards.items()}, "tables": {"t": table}}
    pipeline = {"destination": destination.url, "sources": {"s": source}}
    tablehaul.run(pipeline).raise_for_failure()
    shards["eu"].sql(f"UPDATE t SET v = 'new', \"at\" = '{DAYS[3]}' WHERE id = 2")
    tablehaul.run(pipeline, since="2024-01-03", column="at").raise_for_failure()
    expected = [(1, "eu", "hook"), (1, "us", "hook"), (2, "eu", "new"), (2, "us", "us")]
    assert values(destination, "id", "_tablehaul_source", "v") == expected
    table["exclude"] = ["at"]
    tablehaul.run(pipeline, rebuild=True).raise_for_failure()
    assert destination.read("t")[0] == ["id", "v", "_tablehaul_source"]
    assert values(destination, "id", "_tablehaul_source", "v") == expected


def test_files_load_once_and_bad_rows_are_kept(tmp_path, destination):
    folder = tmp_path / "in"
    folder.mkdir()
    settings = {
        "path": "*.csv",
        "mode": "append",
        "on_bad_row": "reject",
        "columns": {"id": {"type": "integer"}},
    }
    pipeline = {
        "destination": destination.url,
        "sources": {"s": {"url": folder, "tables": {"t": settings}}},
    }
    bad = "".join(f"bad{n},it's \\ {'x' * 500}\n" for n in range(500))
    (folder / "a.csv").write_text(f"id,v\n1,a\n{bad}")
    for name, text in (("b", "2,b"), ("b", "3,b"), ("b", "3,b")):
        (folder / f"{name}.csv").write_text(f"id,v\n{text}\n")
        tablehaul.run(pipeline).raise_for_failure()
    assert values(destination, "id", "v") == [(1, "a"), (3, "b")]
    rejects = values(destination, "row_data", table="_tablehaul_rejects")
    assert len(rejects) == 500 and json.loads(rejects[0][0])["v"].startswith("it's \\ x")
    assert staging_left(destination) == []


def test_verify_finds_and_repairs(duckdb, destination):
    duckdb.create("t", COLUMNS, [(n, DAYS[0], "a") for n in (1, 2, 3)], key=["id"])
    loads = Loads(duckdb, destination)
    loads.run()
    destination.sql("UPDATE t SET v = 'A' WHERE id = 1", "DELETE FROM t WHERE id = 2")
    assert verified(loads, repair=True).summary == "1 missing, 1 changed"
    assert values(destination, "id", "v") == [(n, "a") for n in (1, 2, 3)]


def test_atomic_tables_and_a_failure_undo_everything(duckdb, destination):
    for name in "tu":
        duckdb.create(name, COLUMNS, [(1, DAYS[0], "old")])
    tables = {"t": {}, "u": {}}
    pipeline = {
        "destination": destination.url,
        "sources": {"s": {"url": duckdb.url, "tables": tables, "atomic": True}},
    }
    first = tablehaul.run(pipeline).raise_for_failure()
    duckdb.sql("UPDATE t SET v = 'new'")
    tables["u"]["after"] = "UPDATE {{ target }} SET nothing = 1 WHERE 1 = 1"
    assert {table.status for table in tablehaul.run(pipeline).tables} == {"failed"}
    assert values(destination, "v") == [("old",)]
    assert {t.states[0].run_id for t in tablehaul.show_state(pipeline).tables} == {first.run_id}


ROW_POLICIES = {
    "redshift": "ALTER TABLE guarded ENABLE ROW LEVEL SECURITY",
    "snowflake": "ALTER TABLE guarded ADD ROW ACCESS POLICY p ON (id)",
    "bigquery": "CREATE ROW ACCESS POLICY p ON {}.guarded GRANT TO ('allAuthenticatedUsers') "
    "FILTER USING (TRUE)",
}


def test_a_rebuild_that_would_lose_a_policy_is_refused(duckdb, warehouse):
    duckdb.create("t", {"id": INT32}, [(1,)])
    loads = Loads(duckdb, warehouse, to="guarded")
    loads.run()
    loads.run(rebuild=True)
    warehouse.sql(ROW_POLICIES[warehouse.parts.scheme].format(warehouse.database))
    assert "a rebuild would lose" in loads.attempt(rebuild=True).error


def test_a_rebuild_that_stops_is_loaded_whole_next_time(duckdb, destination):
    duckdb.create("t", COLUMNS, [(1, DAYS[0], "a"), (2, DAYS[7], "b")], key=["id"])
    loads = Loads(duckdb, destination, cursor="at", lookback="0s")
    loads.run()
    loads.settings["after"] = "UPDATE {{ target }} SET nothing = 1 WHERE 1 = 1"
    assert isinstance(loads.attempt(rebuild=True).exception, tablehaul.ConnectorError)
    del loads.settings["after"]
    loads.run()
    assert values(destination, "id") == [(1,), (2,)]


def test_plan_and_check_write_nothing(duckdb, destination):
    duckdb.create("t", COLUMNS, [(1, DAYS[0], "a")], key=["id"])
    loads = Loads(duckdb, destination, cursor="at")
    for _ in range(2):
        before = sorted(destination.tables())
        [table] = tablehaul.plan(loads.pipeline).raise_for_failure().tables
        assert "CREATE" in table.plan.steps[0] and "testing" not in str(table.plan.steps)
        tablehaul.check(loads.pipeline).raise_for_failure()
        assert sorted(destination.tables()) == before
        loads.run()
    tablehaul.set_position(loads.pipeline, "2024-01-05", tables="t").raise_for_failure()
    assert loads.state().reads_from == str(DAYS[4])


@pytest.mark.parametrize("engine", [*WAREHOUSES, "generic-postgres"])
def test_sixteen_processes_at_once(engine, new_store, sqlite):
    destination, names = new_store(engine), [f"t{n}" for n in range(16)]
    for name in names:
        sqlite.create(name, {"v": TEXT}, [(name,)])
    runs = [Command("copy", sqlite.url, destination.url, "-t", name) for name in names]
    finished = [run.finish() for run in runs]
    assert [done for done in finished if done.status or "Retry" in done.err] == []
    assert [destination.rows(name) for name in names] == [[(name,)] for name in names]


def test_files_go_up_while_rows_are_read_and_statements_do_not_grow(duckdb, warehouse, monkeypatch):
    kind, events = destination_class(Url.of(warehouse.url).resolve()), []
    upload = kind._upload
    monkeypatch.setattr(kind, "file_bytes", 1)
    monkeypatch.setattr("tablehaul.connectors.warehouse.destination._ROW_GROUP_BYTES", 1)
    monkeypatch.setattr(
        kind, "_upload", lambda *given: (events.append("upload"), upload(*given))[1]
    )
    counts = []
    for rows in (1, 1, 30_000):
        duckdb.sql(f"CREATE OR REPLACE TABLE t AS SELECT range AS id FROM range({rows})")
        before, _ = len(warehouse.statements()), events.clear()
        copy(
            duckdb, warehouse, listeners=[Inline(lambda event: events.append(type(event).__name__))]
        )
        counts.append(sum(not re.match("PUT|SET", sql) for sql in warehouse.statements()[before:]))
    assert counts[2] == counts[1]
    assert events.count("upload") > 10 and "RowsRead" in events[events.index("upload") :]


@pytest.mark.parametrize("engine", ["bigquery", "snowflake"])
def test_a_column_that_a_run_adds_just_before_it_dies(duckdb, new_store, engine, monkeypatch):
    def after_a_rival(self, session, publication, step, created):
        monkeypatch.undo()
        session.execute(step.sql)
        self._take_definition(session, publication, step, created)

    duckdb.create("t", {"id": INT32}, [(1,)], key=["id"])
    loads = Loads(duckdb, new_store(engine), cursor="id")
    loads.run()
    duckdb.sql("ALTER TABLE t ADD n integer DEFAULT 7")
    monkeypatch.setattr(JournaledDestination, "_take_definition", after_a_rival)
    tablehaul.run(loads.pipeline | {"retries": 1}, verify=True).raise_for_failure()
    assert values(loads.destination, "id", "n") == [(1, 7)]


@pytest.mark.parametrize("mode", ["merge", "append"])
def test_a_column_that_a_failed_mask_emptied_is_filled_again(duckdb, destination, mode):
    duckdb.create("t", {"id": INT32, "u": INT32, "e": INT32}, [(1, 1, 7), (2, 2, 8)], key=["id"])
    loads = Loads(duckdb, destination, cursor="u", lookback=0, mode=mode)
    loads.run()
    masked = {
        "columns": {"e": {"mask": "redact"}},
        "after": "UPDATE {{ target }} SET nothing = 1 WHERE 1 = 1",
    }
    assert (
        "nothing" in Loads(duckdb, destination, **loads.settings, **masked).attempt().error.lower()
    )
    loads.run(verify=True)
    assert [(id, int(e)) for id, e in values(destination, "id", "e")] == [(1, 7), (2, 8)]


@pytest.mark.parametrize("engine", ["duckdb", "snowflake"])
def test_a_decimal_that_outgrows_its_column_is_spelled_as_in_the_source(
    postgres, new_store, engine
):
    postgres.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n numeric)",
        "INSERT INTO t VALUES (1, 1.50), (2, 0.000001)",
    )
    loads = Loads(postgres, new_store(engine), cursor="id", lookback=0)
    loads.run()
    postgres.sql("INSERT INTO t VALUES (3, 1e60)")
    loads.run(verify=True)
    assert values(loads.destination, "id", "n")[0] == (1, "1.50")
