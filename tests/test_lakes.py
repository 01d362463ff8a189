"""Delta Lake and Iceberg, read back by their own libraries."""

import shutil
import tempfile
from datetime import UTC, date, datetime
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

import tablehaul
from tablehaul import testing
from tablehaul.connectors.lake.books import Books
from tablehaul.connectors.lake.destination import LakeDestination
from tablehaul.connectors.protocols import Destination
from tablehaul.engine.events import Inline, Publishing
from tablehaul.storage.scratch import ScratchFolder
from tablehaul.testing import samples
from tablehaul.testing.samples import INT32, TEXT
from tablehaul.testing.stores import staging_left
from tests.conftest import LAKES
from tests.files import arriving
from tests.forking import Command
from tests.lakes import rest_catalog
from tests.loads import Loads
from tests.test_verify import counts, live, repaired, stamp, verify


@pytest.fixture(params=LAKES)
def lake(request, new_store):
    return new_store(request.param)


class TestConformance(testing.ValueTests, testing.LoadingTests):
    @pytest.fixture
    def source(self, duckdb):
        return duckdb

    @pytest.fixture
    def destination(self, lake):
        return lake


def comparable_rows(store):
    names, rows = store.read("t")
    kept = [at for at, name in enumerate(names) if name != "_tablehaul_deleted_at"]
    flags = [row[names.index("_tablehaul_deleted_at")] for row in rows if len(kept) < len(names)]
    cells = [tuple(row[at] for at in kept) for row in rows]
    return sorted(map(repr, zip(cells, map(bool, flags), strict=True) if flags else cells))


@pytest.mark.parametrize(
    "settings",
    [
        {"cursor": "c", "key": "id", "deletes": "hard", "max_deletes": "100%"},
        {"cursor": "c", "key": "id", "deletes": "soft", "max_deletes": "100%"},
        {"cursor": "c", "key": ["id", "p"], "columns": {"n": {"update": "max"}}},
        {"cursor": "c", "key": "p", "where": "p IS NOT NULL OR id = 0"},
        {"cursor": "c", "mode": "append"},
        {"cursor": "c", "mode": "append", "key": "id"},
        {"mode": "merge", "key": "id"},
    ],
    ids=str,
)
def test_a_history_ends_as_it_does_in_a_database(new_store, lake, settings):
    random, source = Random(str(settings)), new_store("duckdb")
    source.create("t", {"id": INT32, "c": INT32, "p": TEXT, "n": INT32}, [])
    into_lake = Loads(source, lake, partition_by="p", **settings)
    into_database = Loads(source, new_store("duckdb"), **settings)
    changes = {2: "ALTER TABLE t ADD more text DEFAULT 'x'", 3: "ALTER TABLE t ALTER n TYPE bigint"}
    for step in range(5):
        for id in random.sample(range(12), 5):
            row = (id, step * 2000 + id, random.choice(["'a/b'", "'c d%'", "NULL"]))
            source.sql(f"DELETE FROM t WHERE id = {id}")
            if random.random() < 0.8:
                values = ", ".join(map(str, (*row, random.randrange(9))))
                source.sql(f"INSERT INTO t (id, c, p, n) VALUES ({values})")
        source.sql(changes.get(step, "SELECT 1"))
        one, other = into_lake.run(verify=step == 4), into_database.run()
        assert comparable_rows(lake) == comparable_rows(into_database.destination)
        assert (one.inserted, one.updated, one.deleted, into_lake.state().rows) == (
            other.inserted,
            other.updated,
            other.deleted,
            into_database.state().rows,
        )
    files = lake.live_files("t")
    assert into_lake.run().inserted == 0
    assert lake.live_files("t") == files and staging_left(lake) == []


def test_every_type_survives_a_merge(duckdb, lake):
    random = Random(1)
    types = {name: samples.Type(name, 20, 10) for name in duckdb.types if name != "varchar"}
    rows = [(n, *(samples.random_value(random, t) for t in types.values())) for n in range(60)]
    duckdb.create("t", {"id": INT32} | types, rows, key=["id"])
    duckdb.sql(
        "ALTER TABLE t ADD list utinyint[] DEFAULT [1, NULL]",
        "ALTER TABLE t ADD nested struct(a int, b text[]) DEFAULT {a: 1, b: ['x']}",
        "ALTER TABLE t ADD map map(text, int) DEFAULT MAP {'k': 1}",
        "ALTER TABLE t ADD big ubigint DEFAULT 18446744073709551615",
    )
    loads = Loads(duckdb, lake, mode="merge")
    loads.run(verify=True)
    duckdb.sql("UPDATE t SET int32 = id, float64 = '-0.0' WHERE id % 2 = 0")
    assert loads.run(verify=True).updated == 30
    first = lake.arrow("t").to_pylist()[0]
    assert (first["list"], first["nested"], first["map"], first["big"]) == (
        [1, None],
        {"a": 1, "b": ["x"]},
        [("k", 1)],
        2**64 - 1,
    )


def test_a_null_list_of_structs_stays_null_beside_a_changed_row(duckdb, lake):
    duckdb.sql(
        "CREATE TABLE t (id int PRIMARY KEY, l struct(z int)[], m map(text, struct(z int)))",
        "INSERT INTO t VALUES (1, NULL, NULL), (2, [], MAP {})",
    )
    loads = Loads(duckdb, lake, mode="merge")
    loads.run()
    duckdb.sql("UPDATE t SET l = [{z: 1}] WHERE id = 2")
    assert loads.run(verify=True).updated == 1
    [file] = lake.live_files("t")
    rows = pq.read_table(next(lake.folder("t").rglob(file))).to_pylist()
    assert {"id": 1, "l": None, "m": None} in rows


def test_iceberg_tables_that_are_copied_renamed_or_deleted(sqlite, new_store):
    lake, copied = new_store("iceberg"), new_store("iceberg")
    loads = live(sqlite, lake)
    shutil.copytree(lake.path, copied.path)
    assert "cannot be moved" in Loads(sqlite, copied, cursor="c").attempt().error
    lake.catalog().rename_table("default.t", "default.u")
    assert loads.run(verify=True).inserted == 20
    assert Loads(sqlite, lake, cursor="c", to="u").run(verify=True).inserted == 0
    shutil.rmtree(lake.folder("t-2"))
    assert loads.run(verify=True).inserted == 20


@pytest.mark.parametrize("was_entered", [False, True])
def test_a_run_that_dies_as_it_creates_an_iceberg_table(
    sqlite, new_store, monkeypatch, was_entered
):
    lake = new_store("iceberg")
    with monkeypatch.context() as dying:
        dying.setattr(Books, "tidy", lambda _: None)
        loads = live(sqlite, lake)
    if was_entered:
        lake.catalog().create_namespace("other.deep")
        lake.catalog().rename_table("default.t", "other.deep.u")
    else:
        lake.catalog().drop_table("default.t")
    assert loads.run(verify=True).inserted == 20
    if was_entered:
        assert lake.catalog().load_table("other.deep.u").scan().to_arrow().num_rows == 20
    else:
        assert lake.tables() == ["t"] and lake.stored_files("t") == lake.live_files("t")


def test_a_merge_clears_a_dead_run_s_temporary_folder(sqlite, lake, tmp_path, monkeypatch):
    loads = live(sqlite, lake)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with ScratchFolder() as in_use:
        dead = Path(f"{in_use}-dead")
        dead.mkdir()
        for folder in (Path(in_use), dead):
            (folder / "rows").touch()
        sqlite.sql(f"UPDATE t SET c = {stamp(31)} WHERE id = 1")
        loads.run()
        assert list(tmp_path.glob("tablehaul-*")) == [Path(in_use)]


def test_a_merge_rewrites_only_the_files_that_change(sqlite, lake):
    loads = live(sqlite, lake)
    first = lake.live_files("t")
    sqlite.sql(f"INSERT INTO t VALUES (21, {stamp(30)}, 'new')")
    loads.run()
    sqlite.sql(f"UPDATE t SET c = {stamp(31)} WHERE id = 21")
    assert loads.run().updated == 1
    assert first < lake.live_files("t") and len(lake.live_files("t")) == 2


def test_the_state_outlives_compaction_and_expiry(sqlite, lake):
    loads = live(sqlite, lake, lookback="0s")
    for id in (21, 22):
        sqlite.sql(f"INSERT INTO t VALUES ({id}, {stamp(id)}, 'new')")
        loads.run()
    lake.maintain("t")
    sqlite.sql(f"UPDATE t SET c = {stamp(40)}, v = 'new' WHERE id = 1")
    table = loads.run(verify=True)
    assert (table.rows, table.updated, table.notes) == (2, 1, ())
    assert len(tablehaul.show_state(loads.pipeline, history=True).tables[0].states) == 4


@pytest.mark.parametrize("has_expired", [False, True])
def test_a_table_that_was_rolled_back_misses_no_row(sqlite, lake, has_expired):
    loads = live(sqlite, lake, lookback="0s")
    sqlite.sql(f"INSERT INTO t VALUES (21, {stamp(21)}, ''), (22, {stamp(22)}, '')")
    loads.run()
    lake.roll_back("t")
    if has_expired:
        lake.maintain("t")
    assert "--full-refresh" in loads.attempt().error
    assert not tablehaul.set_position(loads.pipeline, stamp(22).strip("'"), tables=["t"]).ok
    loads.run(full_refresh=True)
    assert loads.run(verify=True).inserted == 0 and loads.ids() == list(range(1, 23))


def test_rows_that_a_restore_brings_back_are_no_strangers(sqlite, lake):
    loads = live(sqlite, lake, lookback="0s", deletes="hard")
    sqlite.sql("DELETE FROM t WHERE id = 20")
    loads.run()
    lake.roll_back("t")
    assert "--full-refresh" in loads.attempt().error
    loads.run(full_refresh=True, verify=True)
    assert loads.ids() == list(range(1, 20))


@pytest.mark.parametrize("keys", [{}, {"mode": "append"}], ids=str)
def test_a_strangers_row_after_a_restore_is_not_erased(desk, lake, keys):
    loads = arriving(desk, lake, **keys)
    for name, rows in (("a", "1,x\n"), ("b", "2,x\n3,x\n")):
        desk.write(f"{name}.csv", "id,v\n" + rows)
        loads.run()
    lake.roll_back("t")
    if keys:
        assert "--full-refresh" in loads.attempt().error
    own = lake.arrow("t")
    lake.overwrite("t", own.set_column(0, own.field(0), [[900]]))
    if lake.format == "delta":
        table = lake.open("t")
        table.delete()
        table.restore(table.version() - 1)
    assert "did not put there" in loads.attempt(full_refresh=bool(keys)).error
    assert loads.ids() == [900]


def test_a_restore_that_undoes_a_strangers_write_can_be_refreshed(sqlite, lake):
    loads = live(sqlite, lake)
    lake.overwrite("t", lake.arrow("t").slice(0, 3))
    lake.roll_back("t")
    loads.run(full_refresh=True, verify=True)
    assert loads.ids() == list(range(1, 21))


def test_a_restore_of_updated_rows_is_noticed_after_its_log_has_expired(sqlite, new_store):
    loads = live(sqlite, lake := new_store("delta"), lookback="0s")
    sqlite.sql(f"UPDATE t SET v = 'new', c = {stamp(30)}")
    loads.run()
    lake.roll_back("t")
    table = DeltaTable(lake.path / "t")
    table.alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
    table.create_checkpoint()
    table.cleanup_metadata()
    assert "may have been rolled back" in loads.attempt().error


@pytest.mark.parametrize("is_restored", [False, True])
@pytest.mark.parametrize("change", [f"c = {stamp(30)} WHERE id < 3", "c = c WHERE id = 20"])
def test_a_restore_of_updated_rows_is_told_from_a_mere_compaction(
    sqlite, lake, is_restored, change
):
    loads = live(sqlite, lake, lookback="0s")
    sqlite.sql(f"UPDATE t SET v = 'new', {change}")
    loads.run()
    if is_restored:
        lake.roll_back("t")
    lake.overwrite("t", lake.arrow("t"))
    lake.maintain("t")
    if is_restored:
        assert "may have been rolled back" in loads.attempt().error
    loads.run(full_refresh=is_restored, verify=True)


@pytest.mark.parametrize("is_restored", [False, True])
@pytest.mark.parametrize(
    "last", ["DELETE FROM t WHERE id = 3", "UPDATE t SET c = NULL WHERE id = 3"]
)
def test_a_restore_is_noticed_whatever_the_last_merge_did(sqlite, new_store, last, is_restored):
    loads = live(sqlite, lake := new_store("delta"), lookback="0s", deletes="hard")
    first = lake.arrow("t")
    for change in (f"UPDATE t SET v = 'new', c = {stamp(30)} WHERE id = 1", last):
        sqlite.sql(change)
        loads.run()
    lake.overwrite("t", first if is_restored else lake.arrow("t"))
    lake.maintain("t")
    assert ("may have been rolled back" in (loads.attempt().error or "")) == is_restored


def test_verify_and_repair(sqlite, lake):
    loads = live(sqlite, lake)
    lake.delete("t", "id = 3")
    sqlite.sql("UPDATE t SET v = 'new' WHERE id = 4")
    assert counts(verify(loads)) == {"missing": 1, "changed": 1}
    assert repaired(loads) == {}
    loads = Loads(sqlite, lake, mode="replace", select=["v"], to="u")
    loads.run()
    sqlite.sql("UPDATE t SET v = 'other' WHERE id = 5")
    assert repaired(loads) == {}
    assert lake.rows("u") == [("new",), *[("old",)] * 18, ("other",)]


def test_files_are_loaded_once_and_replaced_when_they_change(desk, lake):
    desk.url = str(desk.folder)
    loads = Loads(desk, lake, path="*.csv", mode="append")
    for name, ids in (("1", "1\n2"), ("2", "3"), ("1", "4"), ("1", "4")):
        desk.write(f"{name}.csv", f"id\n{ids}\n")
        loads.run()
    assert loads.ids() == [3, 4]


def on_publishing(action):
    waiting = [action]
    return [Inline(lambda event: isinstance(event, Publishing) and waiting and waiting.pop()())]


@pytest.mark.parametrize("is_first", [True, False])
def test_of_two_runs_with_no_lock_one_commits(sqlite, lake, monkeypatch, is_first):
    monkeypatch.setattr(LakeDestination, "lock", Destination.lock)
    sqlite.create("t", {"id": INT32}, [(1,)])
    loads = Loads(sqlite, lake, mode="append")
    is_first or loads.run()
    # The other run gets in after every check, just before this one's commit.
    commit, waiting = LakeDestination._commit, [loads.run]

    def overtaken(*arguments):
        waiting and waiting.pop()()
        commit(*arguments)

    monkeypatch.setattr(LakeDestination, "_commit", overtaken)
    assert isinstance(loads.attempt().exception, tablehaul.ConflictError)
    assert loads.ids() == [1] * (2 - is_first)
    assert lake.stored_files("t") == lake.live_files("t") and staging_left(lake) == []


def test_someone_elses_commit_during_a_merge_is_kept(sqlite, lake):
    loads = live(sqlite, lake, lookback="0s")
    sqlite.sql(f"UPDATE t SET c = {stamp(40)} WHERE id = 1")
    loads.run(listeners=on_publishing(lambda: lake.delete("t", "id = 2")))
    assert loads.ids() == [1, *range(3, 21)]


def test_rebuilding_and_partitioning_anew(duckdb, lake):
    duckdb.sql("CREATE TABLE t AS SELECT 1 AS id, true AS flag, 1 AS v, 0 AS old")
    loads = Loads(duckdb, lake, mode="merge", key="id", partition_by="flag")
    loads.run()
    duckdb.sql(
        "CREATE OR REPLACE TABLE t AS SELECT DATE '2025-01-31' AS v, 1 AS id, true AS flag, "
        "TIMESTAMP '2025-01-31' AS at"
    )
    loads.run(rebuild=True)
    loads.settings["partition_by"] = ["v", "id"]
    assert "partitioned by flag" in loads.attempt().error
    if lake.format == "iceberg":
        loads.run(full_refresh=True)
    else:
        assert "Delete the table" in loads.attempt(full_refresh=True).error
    del loads.settings["partition_by"]
    duckdb.sql("UPDATE t SET flag = false")
    loads.run(verify=True)
    row = (date(2025, 1, 31), 1, False, datetime(2025, 1, 31))
    assert lake.read("t") == (["v", "id", "flag", "at"], [row])


def test_iceberg_partitions_by_transforms(duckdb, new_store):
    lake = new_store("iceberg")
    duckdb.sql(
        "CREATE TABLE t AS SELECT range AS id, TIMESTAMPTZ '1969-12-30 23:00:00+00' + "
        "to_hours(12 * range) AS at, 0 AS v FROM range(8)"
    )
    loads = Loads(duckdb, lake, mode="merge", key="id", partition_by=["day(at)", "bucket(2, id)"])
    loads.run()
    duckdb.sql("UPDATE t SET v = 1 WHERE id = 2")
    loads.run(verify=True)
    moment = datetime(1969, 12, 31, 23, tzinfo=UTC)
    scan = lake.open("t").scan(f"at = '{moment.isoformat()}' and id = 2")
    assert len(scan.plan_files()) == 1
    assert scan.to_arrow().to_pylist() == [{"id": 2, "at": moment, "v": 1}]


def test_a_delta_table_that_someone_else_made(duckdb, new_store):
    from deltalake import write_deltalake

    lake = new_store("delta")
    theirs = pa.table({"id": [1, 2], "p": ["a b/c%", None], "theirs": ["x", "y"]})
    write_deltalake(lake.folder("t"), theirs, partition_by=["p"])
    duckdb.sql("CREATE TABLE t AS SELECT 1 AS id, 'new' AS p")
    assert "mode: replace" in Loads(duckdb, lake).attempt().error
    loads = Loads(duckdb, lake, mode="merge", key="id")
    loads.run()
    assert lake.rows("t") == [(1, "new", "x"), (2, None, "y")]
    duckdb.sql("UPDATE t SET p = ''")
    assert "into NULL" in loads.attempt().error
    duckdb.sql("UPDATE t SET p = 'newer'")
    lake.open("t").alter.set_table_properties({"delta.appendOnly": "true"})
    assert "appendOnly" in loads.attempt().error
    lake.open("t").alter.add_constraint({"positive": "id > 0"})
    assert "constraints.positive" in loads.attempt().error


def test_delta_readers_skip_no_file_that_they_need(duckdb, new_store):
    lake = new_store("delta")
    duckdb.sql("CREATE TABLE t AS SELECT 7 AS id, TIMESTAMP '2025-01-31 10:00:00.000999' AS at")
    Loads(duckdb, lake).run()
    for condition, count in (("at > '2025-01-31 10:00:00.0005'", 1), ("id > 7", 0)):
        assert pa.table(lake.open("t").scan(predicate=condition)).num_rows == count
    assert lake.open("t").file_uris(file_pruning_predicate="id > 7") == []


def test_sixteen_processes_load_one_destination(sqlite, lake):
    for number in range(16):
        sqlite.create(f"t{number}", {"id": INT32}, [(number,)])
    runs = [Command("copy", sqlite.url, lake.url, "-t", f"t{number}") for number in range(16)]
    assert [run.finish().status for run in runs] == [0] * 16
    assert [lake.rows(f"t{number}") for number in range(16)] == [[(n,)] for n in range(16)]


def merged_twice(sqlite, destination):
    sqlite.create("t", {"id": INT32, "v": TEXT}, [(1, "old"), (2, "old")], key=["id"])
    source = {"url": sqlite.url, "tables": {"t": {"mode": "merge"}}}
    for _ in range(2):
        pipeline = {"destination": destination, "sources": {"s": source}}
        tablehaul.run(pipeline, verify=True).raise_for_failure()
        sqlite.sql("UPDATE t SET v = 'new' WHERE id = 2")
    return [{"id": 1, "v": "old"}, {"id": 2, "v": "new"}]


def test_delta_on_s3(sqlite, new_store, aws_server):
    from deltalake import DeltaTable

    url = new_store("s3").url
    rows = merged_twice(sqlite, {"url": url, "format": "delta"})
    table = DeltaTable(f"{url}/t", storage_options={"allow_http": "true"})
    assert sorted(pa.table(table.scan()).to_pylist(), key=lambda row: row["id"]) == rows


@pytest.mark.parametrize("kind", ["glue", "sql", "rest"])
def test_iceberg_on_s3(sqlite, new_store, aws_server, tmp_path, kind):
    from pyiceberg.catalog import load_catalog

    url, login = new_store("s3").url, {"s3.endpoint": aws_server, "s3.region": "us-east-1"}
    with rest_catalog(tmp_path, login) as address:
        catalog = {
            "glue": {"type": "glue"},
            "sql": {"type": "sql", "uri": f"sqlite:///{tmp_path}/catalog.db"},
            "rest": {"type": "rest", "uri": address, "token": "test-only-token"},
        }[kind]
        place = {"url": url, "format": "iceberg", "schema": f"raw_{kind}", "catalog": catalog}
        rows = merged_twice(sqlite, place)
        table = load_catalog("default", **catalog, **login).load_table(f"raw_{kind}.t")
        assert table.scan().to_arrow().sort_by("id").to_pylist() == rows


def test_a_replace_keeps_from_erasing_a_column_of_the_users(sqlite, new_store):
    from deltalake import Field

    lake = new_store("delta")
    sqlite.sql("CREATE TABLE t (id INTEGER PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)")
    loads = Loads(sqlite, lake)
    loads.run()
    lake.open("t").alter.add_columns(Field("score", "long"))
    loads.run()
    lake.open("t").update(new_values={"score": 5}, predicate="id = 1")
    assert "would erase values in 'score'" in loads.attempt().error
    sqlite.sql("ALTER TABLE t ADD COLUMN score INTEGER")
    loads.settings["mode"] = "merge"
    assert "the source has gained a column 'score'" in loads.attempt().error
    assert lake.rows("t") == [(1, 5), (2, None)]
