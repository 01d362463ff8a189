"""`verify` reports exactly the differences that were planted, and `--repair` mends them."""

import json
from datetime import datetime, timedelta
from itertools import product
from random import Random

import pytest

import tablehaul
from tablehaul.testing import samples
from tablehaul.testing.process import peak_megabytes
from tablehaul.testing.proxy import Proxy
from tablehaul.testing.samples import INT32, INT64, TEXT, TIMESTAMP, UUID, Type
from tablehaul.testing.stores import staging_left
from tests.conftest import DESTINATIONS, SERVERS, SQL_ENGINES
from tests.forking import run_command
from tests.loads import Loads
from tests.stores import in_transaction

START = datetime(2024, 1, 1)
KEYS = {
    "integer": ({"id": INT64}, lambda n: (n,)),
    "text": ({"id": Type("varchar", 20)}, lambda n: (f"{'aB-_Z'[n % 5]}{'-' * (n % 3)}k{n}",)),
    "uuid": ({"id": UUID}, lambda n: (f"{n * 7919 % 65536:08x}-0000-4000-8000-{n:012x}",)),
    "composite": (
        {"id": TIMESTAMP, "part": INT32},
        lambda n: (START + timedelta(microseconds=n // 2), n % 2),
    ),
    "none": ({"id": INT64}, lambda n: (n,)),
}


def counts(found):
    names = ("missing", "extra", "changed", "pending", "kept", "rejected", "of_other_sources")
    return {name: getattr(found, name) for name in names if getattr(found, name)}


def verify(loads, **options):
    [table] = tablehaul.verify(loads.pipeline, **options).tables
    assert table.status != "failed", table.exception
    assert (table.status == "differs") == bool(
        table.verification.summary and not options.get("repair")
    )
    return table.verification


def repaired(loads, **options):
    before = loads.state()
    verify(loads, repair=True, **options)
    after = loads.state()
    assert (before.highest, before.reads_from) == (after.highest, after.reads_from)
    assert staging_left(loads.destination) == []
    return counts(verify(loads))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("origin", "target"), list(product(SQL_ENGINES, DESTINATIONS)))
def test_exactly_the_planted_differences_are_found(new_store, origin, target, seed):
    random = Random(f"{origin} {target} {seed}")
    source, destination = new_store(origin), new_store(target)
    kind = random.choice(list(KEYS))
    key, make_key = KEYS[kind]
    types = {f"c{at}": samples.random_type(random) for at in range(random.randint(2, 7))}
    columns = key | types

    def new_row(number):
        return (*make_key(number), *(samples.random_value(random, type) for type in types.values()))

    def other_value(value, type):
        while (other := samples.random_value(random, type)) == value or type.name == "json":
            if type.name == "json":
                return json.dumps([random.random()])
        return other

    rows = {number: new_row(number) for number in range(40)}
    source.create("t", columns, list(rows.values()), key=[] if kind == "none" else list(key))
    loads = Loads(source, destination)
    loads.run()
    assert counts(verify(loads)) == {}

    gone, changed, new = random.randint(0, 3), random.randint(1, 4), random.randint(0, 3)
    differing = {}
    for number in range(changed):
        at = random.randrange(len(key), len(columns))
        name, row = list(columns)[at], rows[number]
        rows[number] = (*row[:at], other_value(row[at], columns[name]), *row[at + 1 :])
        differing[name] = differing.get(name, 0) + 1
    rows = {n: row for n, row in rows.items() if n < 40 - gone} | {
        n: new_row(n) for n in range(50, 50 + new)
    }
    source.sql("DELETE FROM t")
    source.insert("t", list(rows.values()))
    expected = {"missing": new, "extra": gone, "changed": changed}
    if kind == "none":
        expected, differing = {"missing": new + changed, "extra": gone + changed}, {}
    for method in ["stream", "checksums"] if origin == target else [None]:
        found = verify(loads, method=method)
        assert (counts(found), found.columns) == (
            {k: v for k, v in expected.items() if v},
            differing,
        )
        assert (found.source_rows, found.copy_rows) == (len(rows), 40)
    verify(loads, repair=True, method=method)
    assert counts(verify(loads)) == {}
    names, copied = destination.read("t")
    assert (names, len(copied)) == (list(columns), len(rows))
    assert set(samples.canonical_rows(copied, list(columns.values()))) == set(rows.values())


@pytest.mark.parametrize("method", ["stream", "checksums"])
@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_differences_that_weak_checksums_miss(new_store, engine, method):
    loads = Loads(new_store(engine), new_store(engine), mode="replace")
    rows = [
        (1, "x", "p"),
        (2, "y", "p"),
        (3, None, "p"),
        (4, "ab", "c"),
        (5, "a", "p"),
        (6, "a", "p"),
    ]
    loads.source.create("t", {"id": INT32, "a": TEXT, "b": TEXT}, rows, key=["id"])
    loads.run()
    loads.destination.sql("DELETE FROM t")
    loads.destination.insert(
        "t",
        [
            (1, "y", "p"),
            (2, "x", "p"),
            (3, "", "p"),
            (4, "a", "bc"),
            (5, "A", "p"),
            (6, "a ", "p"),
            (6, "a", "p"),
        ],
    )
    found = verify(loads, method=method)
    assert (counts(found), found.columns) == ({"extra": 1, "changed": 5}, {"a": 5, "b": 1})
    assert [(s.kind, s.key, s.columns) for s in found.samples[:2]] == [
        ("extra", {"id": "6"}, ()),
        ("changed", {"id": "1"}, ("a",)),
    ]
    assert repaired(loads, method=method) == {}
    assert loads.destination.rows("t") == rows


@pytest.mark.parametrize("engine", DESTINATIONS)
def test_a_table_with_no_key_is_a_multiset(duckdb, new_store, engine):
    loads = Loads(duckdb, new_store(engine))
    duckdb.create("t", {"id": INT32, "v": TEXT}, [(1, None)] * 3 + [(2, "a")])
    loads.run()
    duckdb.sql("DELETE FROM t WHERE rowid = 0", "INSERT INTO t VALUES (2, 'a')")
    assert counts(verify(loads)) == {"missing": 1, "extra": 1}
    assert counts(verify(loads, counts=True)) == {}
    assert repaired(loads) == {}
    assert loads.destination.rows("t") == [(1, None)] * 2 + [(2, "a")] * 2


def live(source, destination, **settings):
    """A minute apart, so that the default lookback covers them all."""
    rows = [(n, START + timedelta(minutes=n), "old") for n in range(1, 21)]
    source.create("t", {"id": INT32, "c": TIMESTAMP, "v": TEXT}, rows, key=["id"])
    loads = Loads(source, destination, cursor="c", **settings)
    loads.run()
    return loads


def stamp(minute):
    return f"'{START + timedelta(minutes=minute)}'"


PAIRS = [
    *zip(SQL_ENGINES, ["duckdb", "postgres", "mysql", "sqlite"], strict=True),
    ("postgres", "postgres"),
]


@pytest.mark.parametrize(("origin", "target"), PAIRS)
def test_a_live_source_raises_no_false_alarm_and_hides_no_damage(new_store, origin, target):
    loads = live(new_store(origin), new_store(target))
    source, destination = loads.source, loads.destination
    source.sql(
        f"INSERT INTO t VALUES (21, {stamp(30)}, 'new'), (22, {stamp(20)}, 'a tie'), (23, "
        f"{stamp(5)}, 'late')",
        f"UPDATE t SET c = {stamp(31)}, v = 'new' WHERE id = 1",
        "DELETE FROM t WHERE id = 2",
    )
    assert counts(verify(loads)) == {"pending": 4, "kept": 1}
    assert counts(verify(loads, counts=True)) == {"pending": 3, "kept": 1}
    loads.run()
    source.sql(
        "UPDATE t SET v = 'without its cursor' WHERE id = 3",
        f"INSERT INTO t VALUES (24, {stamp(-999)}, 'back-dated')",
    )
    destination.sql(
        "UPDATE t SET v = 'damaged' WHERE id = 4",
        "DELETE FROM t WHERE id = 5",
        "ALTER TABLE t ADD theirs integer",
        "UPDATE t SET theirs = 7",
    )
    assert counts(verify(loads)) == {"missing": 2, "changed": 2, "kept": 1}
    assert repaired(loads) == {"kept": 1}
    assert destination.sql("SELECT v, theirs FROM t WHERE id = 4") == [("old", 7)]
    loads.run()
    destination.sql("UPDATE t SET v = 'damaged at the top' WHERE id = 1")
    assert counts(verify(loads)) == {"changed": 1, "kept": 1}


@pytest.mark.parametrize("engine", SERVERS)
def test_a_late_commit_is_pending(new_store, duckdb, engine):
    loads = live(new_store(engine), duckdb, lookback="0s")
    with in_transaction(loads.source, f"UPDATE t SET c = {stamp(100)} WHERE id = 1") as late:
        loads.source.sql(f"INSERT INTO t VALUES (21, {stamp(900)}, '')")
        loads.run()
        late.execute("COMMIT")
    assert counts(verify(loads)) == {"pending": 1}


@pytest.mark.parametrize("engine", ["duckdb", "parquet"])
def test_an_append_keeps_its_versions_and_loses_no_row_to_a_repair(sqlite, new_store, engine):
    loads = live(sqlite, new_store(engine), mode="append")
    sqlite.sql(f"UPDATE t SET c = {stamp(500)} WHERE id = 1", "DELETE FROM t WHERE id = 2")
    assert counts(verify(loads)) == {"pending": 1, "kept": 2}
    loads.run()
    sqlite.sql("UPDATE t SET v = 'new' WHERE id = 3")
    assert counts(verify(loads)) == {"changed": 1, "kept": 2}
    assert repaired(loads) == {"kept": 2}
    assert loads.run().inserted == 0 and loads.ids() == [1, *range(1, 21)]


def test_through_filters_renames_casts_masks_rules_and_rejects(postgres, mysql):
    postgres.sql(
        "CREATE TABLE t AS SELECT n AS id, n::text AS \"Code\", n || '@x' AS mail, n AS best, "
        "'a' AS first, "
        "CASE n WHEN 2 THEN 'NaN' ELSE 1.5 END::float8 AS f FROM generate_series(1, 9) n"
    )
    columns = {
        "id": {"mask": "hash"},
        "Code": {"rename": "code", "type": "integer"},
        "mail": {"mask": "redact"},
        "best": {"update": "max"},
        "first": {"update": "never"},
        "loaded": {"load_time": True},
        "region": {"value": "EU"},
    }
    loads = Loads(
        postgres,
        mysql,
        mode="merge",
        key="id",
        where="id < 8",
        columns=columns,
        mask_key="k",
        on_bad_row="reject",
    )
    loads.run()
    postgres.sql("UPDATE t SET best = 0, first = 'b', mail = 'other' WHERE id = 1")
    assert counts(verify(loads)) == {"kept": 1, "rejected": 1}
    postgres.sql("UPDATE t SET best = 99 WHERE id = 3")
    mysql.sql("UPDATE t SET region = 'US' WHERE code = 4")
    assert verify(loads).columns == {"best": 1, "region": 1}
    with pytest.raises(tablehaul.ConfigError, match="not the same SQL engine"):
        tablehaul.verify(loads.pipeline, method="checksums").raise_for_failure()
    assert repaired(loads) == {"kept": 1, "rejected": 1}


def test_shards_are_compared_and_repaired_apart(new_store, duckdb):
    shards = {name: new_store("sqlite") for name in ("eu", "us")}
    for name, shard in shards.items():
        shard.fill("t", 3, name)
    source = {"shards": {name: shard.url for name, shard in shards.items()}, "tables": ["t"]}
    pipeline = {"destination": duckdb.url, "sources": {"s": source}}
    tablehaul.run(pipeline, verify=True).raise_for_failure()
    shards["eu"].sql("DELETE FROM t WHERE id = 1")
    found = [counts(table.verification) for table in tablehaul.verify(pipeline, repair=True).tables]
    assert found == [{"extra": 1, "of_other_sources": 3}, {"of_other_sources": 2}]
    assert duckdb.sql("SELECT filler FROM t WHERE id = 1") == [("us",)]


@pytest.mark.parametrize("engine", DESTINATIONS)
def test_a_range(sqlite, new_store, engine):
    loads = live(sqlite, new_store(engine), mode="replace")
    sqlite.sql(
        "UPDATE t SET v = 'new' WHERE id IN (1, 5, 10)",
        f"UPDATE t SET c = {stamp(99)} WHERE id = 6",
        f"UPDATE t SET c = {stamp(7)} WHERE id = 15",
    )
    within = {"since": stamp(5).strip("'"), "until": stamp(10).strip("'")}
    assert counts(verify(loads, **within)) == {"changed": 3}
    assert repaired(loads, **within) == {"changed": 2}
    assert loads.ids() == list(range(1, 21))


def test_a_query_with_its_own_bounds_and_repeated_keys(sqlite, duckdb):
    query = "SELECT id % 5 AS k, c, v FROM t WHERE c >= {{ cursor.old }}"
    loads = live(sqlite, duckdb, query=query, key="k", lookback="0s")
    assert counts(verify(loads)) == {}
    duckdb.sql("DELETE FROM t WHERE k = 1")
    assert counts(verify(loads)) == {"missing": 1}


def test_new_rows_are_pending_before_a_whole_read(sqlite, duckdb):
    loads = live(sqlite, duckdb, where="id > 2")
    del loads.settings["where"]
    assert counts(verify(loads)) == {"pending": 2}
    del loads.settings["cursor"]
    loads.settings["mode"] = "merge"
    assert counts(verify(loads)) == {"pending": 2}
    duckdb.sql("DELETE FROM t WHERE id = 9")
    assert counts(verify(loads)) == {"missing": 3}


def test_a_range_knows_a_keys_latest_row_outside_it(sqlite, duckdb):
    loads = live(sqlite, duckdb, query="SELECT id % 5 AS k, c, id FROM t", key="k")
    assert counts(verify(loads, until=stamp(9).strip("'"))) == {}


def test_a_repair_leaves_what_is_someone_elses(sqlite, duckdb):
    def refusal(**options):
        return tablehaul.verify(loads.pipeline, repair=True, **options).tables[0].error

    loads = live(sqlite, duckdb, mode="append", key="id")
    duckdb.sql(
        "ALTER TABLE t ADD note text DEFAULT 'kept'", "ALTER TABLE t ALTER note DROP DEFAULT"
    )
    duckdb.sql("INSERT INTO t (id) VALUES (99)", "UPDATE t SET v = 'damaged' WHERE id = 1")
    verify(loads, repair=True)
    assert duckdb.rows("t")[0][2:] == ("old", "kept")
    assert "did not put there" in loads.attempt(full_refresh=True).error
    duckdb.sql("INSERT INTO t FROM t WHERE id = 2")
    assert "lose column 'note'" in refusal()
    loads = Loads(sqlite, duckdb, to="u", select=["c", "v"])
    loads.run()
    duckdb.sql(f"INSERT INTO u VALUES ({stamp(3)}, 'theirs')")
    assert "did not put there" in refusal()
    loads.settings["mode"] = "replace"
    assert "with no key" in refusal(column="c", since="2024-01-01")
    assert len(duckdb.rows("u")) == 21


def test_a_sample_shows_no_value_that_is_to_be_masked(sqlite, duckdb):
    sqlite.create("t", {"id": INT32, "v": TEXT}, [(1, "secret")])
    loads = Loads(sqlite, duckdb)
    loads.run()
    loads.settings["columns"] = {"v": {"mask": "redact"}}
    assert "secret" not in str(verify(loads))


def test_files_keep_their_order_whatever_their_runs_ids(desk, duckdb, monkeypatch):
    desk.url = str(desk.folder)
    loads = Loads(desk, duckdb, path="*.csv", mode="merge", key="id", deletes="hard")
    for number in (3, 2, 1):
        monkeypatch.setattr("secrets.token_hex", lambda size, n=number: f"{n}" * size * 2)
        desk.write(f"{number}.csv", f"id,v\n{min(number, 2)},{number}\n")
        loads.run(verify=True)
    assert duckdb.rows("t") == [(1, 1), (2, 2)]


def test_a_lost_row_is_not_excused_by_its_like_in_a_new_file(desk, duckdb):
    desk.url = str(desk.folder)
    loads = Loads(desk, duckdb, path="*.csv", mode="append")
    desk.write("1.csv", "id\n1\n2\n")
    loads.run()
    desk.write("2.csv", "id\n2\n")
    duckdb.sql("DELETE FROM t WHERE id = 2")
    assert counts(verify(loads)) == {"missing": 1, "pending": 1}
    assert repaired(loads) == {"pending": 1}


@pytest.mark.parametrize("settings", [{}, {"mode": "append"}, {"mode": "merge", "key": "id"}])
def test_files_as_the_source(desk, duckdb, settings):
    desk.url = str(desk.folder)
    loads = Loads(desk, duckdb, path="*.csv", **settings)
    desk.write("1.csv", "id;price\n1;1,5\n2;2\n")
    loads.run()
    duckdb.sql("DELETE FROM t WHERE id = 2")
    desk.write("2.csv", "id;price\n3;3\n")
    assert counts(verify(loads)) == ({"missing": 1, "pending": 1} if settings else {"missing": 2})
    assert repaired(loads) == ({"pending": 1} if settings else {})
    loads.run(verify=True)
    assert loads.ids() == [1, 2, 3]


def test_a_function_as_the_source(duckdb):
    rows = [{"id": n, "c": n} for n in range(5)]
    table = {
        "function": lambda since: [r for r in rows if since is None or r["c"] >= since],
        "cursor": "c",
        "key": "id",
    }
    pipeline = {"destination": duckdb.url, "sources": {"s": {"tables": {"t": table}}}}
    tablehaul.run(pipeline).raise_for_failure()
    rows += [{"id": 9, "c": 9}, {"id": 8, "c": -1}]
    assert counts(tablehaul.verify(pipeline).tables[0].verification) == {"missing": 1, "pending": 1}


@pytest.mark.parametrize("format", ["csv", "jsonl", "avro", "xlsx", "parquet"])
def test_files_of_any_format_as_the_copy(duckdb, tmp_path, format):
    random = Random(format)
    types = {name: Type(name, 20, 10) for name in duckdb.types if name != "varchar"}
    rows = [
        (n, *(samples.random_value(random, type) for type in types.values())) for n in range(50)
    ]
    duckdb.create("t", {"id": INT32} | types, rows, key=["id"])
    duckdb.sql("ALTER TABLE t ADD list integer[] DEFAULT [1, NULL]")
    for place in (tmp_path / "lake", tmp_path / f"t.{format}"):
        pipeline = {
            "destination": {"url": place, "format": format},
            "sources": {"s": {"url": duckdb.url, "tables": ["t"]}},
        }
        tablehaul.run(pipeline, verify=True).raise_for_failure()
        duckdb.sql(f"UPDATE t SET text = '{place}' WHERE id = 7")
        assert tablehaul.verify(pipeline).tables[0].verification.columns == {"text": 1}


def test_values_that_could_never_have_been_written(postgres, sqlite, new_store):
    postgres.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n numeric(5, 2))",
        "INSERT INTO t VALUES (1, NULL), (2, 1)",
    )
    for store, damage in ((sqlite, "'junk'"), (new_store("postgres"), "'NaN'")):
        loads = Loads(postgres, store, mode="replace")
        loads.run()
        store.sql(f"UPDATE t SET n = {damage}")
        assert counts(verify(loads)) == {"changed": 2}
        assert repaired(loads) == {}


def test_sqlite_columns_that_hold_what_they_do_not_declare(new_store):
    loads = Loads(new_store("sqlite"), new_store("sqlite"))
    loads.source.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, untyped, n INTEGER, at time)",
        "INSERT INTO t VALUES (1, 5, 'n/a', '10:00'), (2, 6, 7, NULL)",
    )
    loads.run(verify=True)
    loads.destination.sql("DELETE FROM t")
    assert repaired(loads) == {} and loads.destination.rows("t") == loads.source.rows("t")


def test_the_command_and_the_run_history(sqlite, duckdb, write_file):
    sqlite.fill("t", 5, "x")
    file = write_file(
        f"destination: {duckdb.url}\nsources: {{s: {{url: '{sqlite.url}', tables: [t]}}}}"
    )
    done = run_command("verify", file)
    assert done.status == 1 and "5 missing" in done.out
    assert run_command("run", file, "--verify").status == 0
    duckdb.sql("UPDATE t SET amount = 1 WHERE id = 2")
    done = run_command("verify", file)
    assert done.status == 1 and "changed  id=2: amount" in done.out
    done = run_command("verify", file, "--repair", "--json")
    [table] = json.loads(done.out)["tables"]
    assert (done.status, table["updated"], table["verification"]["samples"][0]["key"]) == (
        0,
        1,
        {"id": "2"},
    )
    history = duckdb.sql(
        "SELECT status, verification::JSON ->> 'changed' FROM _tablehaul_runs WHERE verification "
        "IS NOT NULL ORDER BY started_at"
    )
    assert history == [("differs", "0"), ("ok", "0"), ("differs", "1"), ("ok", "1")]


@pytest.mark.parametrize("key", ["id", "filler"])
@pytest.mark.parametrize("engine", SERVERS)
def test_checksums_fetch_only_what_differs(new_store, engine, key):
    source, destination = new_store(engine), new_store(engine)
    source.fill("t", 100_000, "")
    source.sql(
        "UPDATE t SET filler = concat(md5(concat(id)), repeat('x', 100))", *source.analyze("t")
    )
    loads = Loads(source, destination, key=key)
    loads.run()
    destination.sql("UPDATE t SET amount = 1 WHERE id = 500", "DELETE FROM t WHERE id = 99999")
    with Proxy(source.url) as proxy:
        loads.url = proxy.url
        found = verify(loads)
    assert (found.method, counts(found), found.source_rows) == (
        "checksums",
        {"missing": 1, "changed": 1},
        100_000,
    )
    assert proxy.received < 100_000 * 140 / 50


def test_memory_is_flat(duckdb, parquet, write_file):
    file = write_file(
        f"destination: {parquet.url}\nsources: {{s: {{url: '{duckdb.url}', tables: [t]}}}}"
    )
    duckdb.sql(
        "CREATE TABLE t AS SELECT range AS id, repeat('ab', 500) || range AS v FROM range(1000000)"
    )
    assert peak_megabytes("run", file, "--verify", "--workers", 2) < 900


def test_a_repair_that_a_trigger_undoes_is_not_called_one(sqlite, postgres):
    sqlite.create("t", {"id": INT32, "v": TEXT}, [(1, "a")], key=["id"])
    loads = Loads(sqlite, postgres, cursor="id")
    loads.run()
    postgres.sql(
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN NEW.v = random(); RETURN NEW; END'",
        "CREATE TRIGGER f BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION f()",
        "UPDATE t SET v = 'b'",
    )
    assert "it still differs" in tablehaul.verify(loads.pipeline, repair=True).tables[0].error


@pytest.mark.parametrize("id", [1, 3], ids=["below the window", "in it"])
def test_a_repair_appends_no_edited_row_beside_its_earlier_form(sqlite, duckdb, id):
    sqlite.sql("CREATE TABLE t (id integer, v text)", "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    sqlite.sql("INSERT INTO t VALUES (3, 'c')")
    loads = Loads(sqlite, duckdb, mode="append", cursor="id")
    loads.run()
    sqlite.sql("DELETE FROM t WHERE id = 2", "INSERT INTO t VALUES (4, 'd')")
    [table] = tablehaul.verify(loads.pipeline, repair=True).tables
    assert "pending rows were written too: 1" in table.notes[-1] and loads.ids() == [1, 2, 3, 4]
    sqlite.sql(f"UPDATE t SET v = 'edited' WHERE id = {id}")
    [table] = tablehaul.verify(loads.pipeline, repair=True).tables
    assert "would keep both forms" in table.error and loads.ids() == [1, 2, 3, 4]
