"""A cursor loses no row and repeats none, from every source into every destination."""

import json
import subprocess
import sys
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

import tablehaul
from tablehaul.testing import samples
from tablehaul.testing.samples import INT32, INT64, TEXT, TIMESTAMP, Type
from tablehaul.testing.stores import assert_holds, staging_left
from tests.conftest import DESTINATIONS, LAKES, SQL_ENGINES
from tests.cursors import COLUMNS, ROUTES, assert_equal, day, row
from tests.forking import run_command
from tests.loads import Loads


@pytest.fixture(params=ROUTES, ids="-".join)
def ends(request, new_store):
    return tuple(map(new_store, request.param))


@pytest.fixture
def merge(ends):
    ends[0].create("t", COLUMNS, [row(n) for n in range(1, 6)], key=["id"])
    return Loads(*ends, cursor="ts")


@pytest.fixture(params=[*ROUTES, ("postgres", "parquet"), ("mysql", "parquet")], ids="-".join)
def append(request, new_store):
    source, destination = map(new_store, request.param)
    source.create("t", COLUMNS, [row(1), row(2), row(2)])
    return Loads(source, destination, cursor="ts", mode="append")


@pytest.mark.parametrize(
    ("type", "values"),
    [
        (TIMESTAMP, [datetime(2024, 1, n, microsecond=999_999) for n in (1, 2, 3)]),
        (samples.INSTANT, [datetime(2024, 1, n, microsecond=1, tzinfo=UTC) for n in (1, 2, 3)]),
        (samples.DATE, [date(2024, n, 1) for n in (1, 2, 3)]),
        (INT64, [-(2**63), 2**53 + 1, 2**63 - 1]),
        (Type("decimal", 30, 10), [Decimal(n * 9000) + Decimal("1e-10") for n in (1, 2, 30)]),
        (Type("varchar", 20), ["a", "it's \\", "z%"]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
@pytest.mark.parametrize("mode", ["merge", "append"])
def test_each_kind_of_cursor_with_ties_and_nulls(ends, type, values, mode):
    source, destination = ends
    columns, (low, middle, high) = {"id": INT32, "c": type}, values
    source.create("t", columns, [(1, low), (2, middle), (3, middle)], key=["id"])
    loads = Loads(source, destination, cursor=["c", "id"], mode=mode)
    assert loads.run().inserted == 3
    again = loads.run()
    assert (again.inserted, again.updated) == (0, 0) and again.rows <= 2 and again.notes == ()
    source.insert("t", [(0, middle), (4, None), (5, high)])
    assert [loads.run().inserted for _ in range(2)] == [3, 0]
    assert_equal(loads, columns)


def test_an_update_within_one_cursor_value_arrives(merge):
    merge.settings["cursor"] = ["ts", "id"]
    merge.source.insert("t", [row(7, at=9), row(50, at=9)])
    merge.run()
    merge.source.sql("UPDATE t SET v = 'A' WHERE id = 7")
    assert merge.run().updated == 1
    assert_equal(merge)


def test_a_row_from_next_year_hides_nothing(merge):
    merge.source.insert("t", [(6, datetime.now() + timedelta(days=365), "a")])
    merge.run()
    merge.source.insert("t", [row(7)])
    merge.run()
    assert_equal(merge)


def test_a_run_that_finds_nothing_changes_nothing(merge):
    merge.run()
    before = merge.state()
    assert merge.run().rows <= 1
    after = merge.state()
    assert (after.highest, after.reads_from, after.rows) == (before.highest, before.reads_from, 5)
    assert before.highest == "2024-01-06 00:00:00"


def test_the_default_lookback_ends_and_a_written_one_does_not(merge, monkeypatch):
    merge.run()
    merge.source.insert("t", [(6, day(5) - timedelta(minutes=64), "late")])
    later = time.time() + 7200
    monkeypatch.setattr(time, "time", lambda: later)
    assert merge.run().inserted == 1
    assert merge.state().reads_from == "2024-01-06 00:00:00"
    merge.settings["lookback"] = "2 days"
    merge.run()
    later += 10**6
    merge.run()
    merge.source.insert("t", [row(7, at=3)])
    assert merge.run().inserted == 1


@pytest.mark.parametrize("damage", ["DROP TABLE t", "DELETE FROM t"])
def test_a_destination_emptied_by_hand_is_loaded_whole(merge, damage):
    merge.run()
    merge.destination.sql(damage)
    assert "gone from the destination" in merge.run().notes[0]
    assert_equal(merge)


def test_a_restored_source_is_noticed(merge):
    merge.run()
    merge.source.sql("DELETE FROM t WHERE id > 2")
    merge.source.insert("t", [row(9, at=3)])
    assert "may have been restored" in merge.run().notes[0]
    assert merge.ids() == [1, 2, 3, 4, 5, 9]


def test_a_changed_filter_is_noticed(merge):
    merge.settings["where"] = "id > 3"
    merge.run()
    merge.settings["where"] = "id > 1"
    assert "has changed" in merge.run().notes[0]
    assert merge.ids() == [2, 3, 4, 5]


def test_append_repeats_nothing_and_keeps_identical_rows(append):
    for _ in range(3):
        append.run()
        assert append.ids() == [1, 2, 2]
    append.source.insert(
        "t", [row(2), row(2, v="A"), row(2, v="a "), (3, None, None), (3, None, None)]
    )
    assert [append.run().inserted for _ in range(2)] == [5, 0]
    assert_equal(append)


def test_a_renamed_or_moved_source_doubles_nothing(append, new_store):
    append.run()
    append.name = "renamed"
    assert append.run().notes == ()
    other = new_store("duckdb")
    other.create("t", COLUMNS, [row(0), row(2), row(2), row(9)])
    append.url = other.url
    assert "URL has changed" in append.run().notes[0]
    assert append.ids() == [0, 1, 2, 2, 9]


def test_append_keeps_each_version_of_a_keyed_row(merge):
    merge.settings["mode"] = "append"
    merge.run()
    merge.source.sql("UPDATE t SET v = 'b', ts = '2024-02-01 00:00:00' WHERE id = 1")
    for _ in range(2):
        merge.run()
    assert merge.ids() == [1, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("fixture", ["merge", "append"])
def test_a_new_column_is_filled_for_old_rows(ends, fixture):
    source, destination = ends
    source.create("t", COLUMNS, [row(1), row(2)], key=["id"] * (fixture == "merge"))
    loads = Loads(source, destination, cursor="ts", mode=fixture)
    loads.run()
    source.sql("ALTER TABLE t ADD COLUMN n integer DEFAULT 9")
    source.insert("t", [(*row(3), 1)])
    loads.run()
    assert_equal(loads, COLUMNS | {"n": INT32})


def test_identical_rows_each_get_their_own_new_value(append):
    append.run()
    append.source.sql(
        "DELETE FROM t", "ALTER TABLE t DROP COLUMN v", "ALTER TABLE t ADD COLUMN n integer"
    )
    append.source.insert("t", [(2, day(2), 7), (2, day(2), 8), (3, day(3), 9)])
    for _ in range(2):
        append.run()
    found = [(r[0], *r[2:]) for r in append.destination.rows("t")]
    assert found == [(1, "a", None), (2, "a", 7), (2, "a", 8), (3, None, 9)]


def test_a_column_that_is_selected_again_is_caught_up(merge):
    merge.run()
    merge.settings["exclude"] = "v"
    merge.source.insert("t", [row(6), row(9)])
    merge.run()
    del merge.settings["exclude"]
    merge.run()
    assert_equal(merge)


@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_types_are_widened_in_place(postgres, new_store, engine):
    loads = Loads(postgres, new_store(engine), cursor="id")
    postgres.sql("CREATE TABLE t (id int PRIMARY KEY, v varchar(5), n numeric(6,2))")
    postgres.sql("INSERT INTO t VALUES (1, 'short', 1.25)")
    loads.run()
    postgres.sql(
        "ALTER TABLE t ALTER id TYPE bigint, ALTER v TYPE varchar(50), ALTER n TYPE numeric(8,4)",
        "INSERT INTO t VALUES (5000000000, 'much longer', 0.0625)",
    )
    loads.run()
    columns = {"id": INT64, "v": TEXT, "n": Type("decimal", 8, 4)}
    assert_holds(loads.destination, "t", columns, postgres.rows("t"))


def test_a_dropped_column_stays_and_allows_null(merge):
    timestamp = merge.destination.types["timestamp"]
    merge.destination.sql(f"CREATE TABLE t (id integer, ts {timestamp}, v text NOT NULL)")
    merge.run()
    merge.source.sql("ALTER TABLE t DROP COLUMN v")
    merge.source.insert("t", [row(6)[:2]])
    merge.run()
    assert merge.destination.sql("SELECT id, v FROM t WHERE id > 4 ORDER BY id") == [
        (5, "a"),
        (6, None),
    ]


@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_a_change_that_would_lose_data_names_rebuild(postgres, new_store, engine):
    loads = Loads(postgres, new_store(engine), cursor="id")
    postgres.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v float8, old int); INSERT INTO t VALUES (1, 1.5, 1)"
    )
    loads.run()
    postgres.sql("ALTER TABLE t DROP old, ALTER v TYPE date USING '2024-01-01'")
    assert "--rebuild" in loads.attempt().error
    assert loads.destination.rows("t") == [(1, 1.5, 1)]
    loads.run(rebuild=True)
    assert_holds(loads.destination, "t", {"id": INT32, "v": samples.DATE}, postgres.rows("t"))
    assert loads.run().notes == ()


@pytest.mark.parametrize(
    ("type", "engine", "change"),
    [
        ("numeric(5,0)", "sqlite", "ALTER TABLE t ALTER id TYPE numeric(7,2)"),
        ("numeric", "duckdb", "INSERT INTO t VALUES (1e40)"),
    ],
)
def test_a_key_whose_text_form_changes_never_doubles_rows(
    postgres, new_store, type, engine, change
):
    loads = Loads(postgres, new_store(engine), mode="merge")
    postgres.sql(f"CREATE TABLE t (id {type} PRIMARY KEY); INSERT INTO t VALUES (1), (1.5)")
    loads.run()
    postgres.sql(change)
    assert "--rebuild" in loads.attempt().error
    assert len(loads.ids()) == 2


@pytest.mark.parametrize("policy", ["ignore", "fail"])
def test_schema_changes_can_be_ignored_or_refused(merge, policy):
    merge.settings["on_schema_change"] = policy
    merge.run()
    merge.source.sql("ALTER TABLE t ADD COLUMN n integer")
    merge.source.insert("t", [(*row(6), 1)])
    table = merge.attempt()
    assert table.inserted == 1 if policy == "ignore" else "column 'n'" in table.error
    assert merge.destination.read("t")[0] == list(COLUMNS)


def test_a_cursor_that_is_set_to_null_where_keys_may_repeat(ends):
    source, _ = ends
    source.create("t", COLUMNS, [row(1), row(2, 1), row(2, 2)])
    (loads := Loads(*ends, cursor="ts", key="id")).run()
    source.sql("UPDATE t SET ts = NULL, v = 'b' WHERE id = 1")
    assert loads.run(verify=True).updated == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"key": "id"},
        {"key": ["id", "k"], "checks": {"count_tolerance": 0}},
        {"key": "k", "columns": {"k": {"strip": " "}}},
        {"key": "k", "query": "SELECT * FROM t WHERE ts >= {{ cursor.old }} OR ts IS NULL"},
    ],
)
def test_rows_with_no_cursor_value_are_outranked(ends, settings):
    source, destination = ends
    rows = [(*row(n), f"k{n}") for n in (1, 2, 3, 9)] + [(None, day(2), "a", None)]
    rows += [(2, None, "undated", "k2" + " " * ("columns" in settings)), (4, None, "a", "k4")]
    source.create("t", COLUMNS | {"k": TEXT}, rows)
    (loads := Loads(*ends, cursor="ts", lookback=0, **settings)).run()
    assert loads.run().updated == 0
    source.sql("UPDATE t SET ts = NULL, v = 'b' WHERE id = 1", "UPDATE t SET v = 'b' WHERE id = 4")
    found = tablehaul.verify(loads.pipeline).tables[0].verification
    assert (found.changed, found.pending) == (0, 2)
    assert loads.run(verify=True).updated == 2
    found = {id: (ts is None, v) for id, ts, v, _ in destination.rows("t") if id in (1, 2, 4)}
    assert found == {1: (True, "b"), 2: (False, "a"), 4: (True, "b")}


def test_a_row_that_is_outranked_by_one_with_a_null_in_its_key(ends):
    source, destination = ends
    rows = [(1, day(1), None, "dated"), (1, None, None, "undated"), (2, day(9), "a", "top")]
    source.create("t", COLUMNS | {"note": TEXT}, rows)
    (loads := Loads(*ends, cursor="ts", key=["id", "v"], lookback=0)).run()
    source.insert("t", [(3, day(10), "a", "new")])
    loads.run(verify=True)
    assert [r[3] for r in destination.rows("t")] == ["dated", "top", "new"]


def test_only_the_keys_of_the_window_are_read_beside_it(ends):
    source, _ = ends
    source.create("t", COLUMNS, [*map(row, range(1, 10)), (2, None, "undated")])
    (loads := Loads(*ends, cursor="ts", key="id", lookback=0)).run()
    source.insert("t", [row(10)])
    assert loads.run(verify=True).rows <= 4


def test_of_a_repeated_key_the_highest_cursor_wins_and_then_the_last(ends):
    source, destination = ends
    rows = [row(1, 3, "first"), row(1, 1, "old"), row(1, 3, "last"), (1, None, "undated")]
    rows += [(None, day(9), "no key")]
    source.create("t", COLUMNS, rows)
    loads = Loads(source, destination, cursor="ts", key="id")
    for _ in range(3):
        loads.run()
        assert [r[2] for r in destination.rows("t")] == ["last", "no key"]
    source.insert("t", [row(1, 12, "newest"), row(1, 11, "newer")])
    assert loads.run().updated == 1
    assert destination.rows("t")[0][2] == "newest"


def test_a_key_that_lacks_a_part_of_the_primary_key_is_pointed_out(sqlite, duckdb):
    sqlite.create("t", COLUMNS, [row(1, v="a"), row(1, v="b")], key=["id", "v"])
    loads = Loads(sqlite, duckdb, cursor="ts", key="id")
    for result in (tablehaul.plan(loads.pipeline).tables[0], loads.run()):
        assert "`key` lacks the primary key's v" in " ".join(result.notes)


def test_update_rules(ends):
    source, destination = ends
    rules = ["always", "never", "not_null", "max", "min"]
    columns = {"id": INT32} | {f"c_{rule}": Type("decimal", 5, 0) for rule in rules}
    loads = Loads(
        source, destination, mode="merge", columns={f"c_{r}": {"update": r} for r in rules}
    )
    source.create("t", columns, [], key=["id"])
    for value in (Decimal(9), Decimal(10), Decimal(2), None):
        source.sql("DELETE FROM t")
        source.insert("t", [(1, *[value] * 5)])
        loads.run()
    assert_holds(destination, "t", columns, [(1, None, 9, 2, 10, 2)])


def test_a_table_without_the_default_cursor_is_replaced(sqlite, duckdb, write_file):
    sqlite.sql("CREATE TABLE plain AS SELECT 1 AS id", "CREATE TABLE dated AS SELECT 1 AS ts")
    file = write_file(f"""
        destination: {duckdb.url}
        defaults: {{cursor: ts, mode: append}}
        sources: {{s: {{url: '{sqlite.url}', tables: ['*']}}}}
    """)
    assert (
        "s.plain: it has no column 'ts', so it is replaced whole" in run_command("plan", file).out
    )
    for _ in range(2):
        assert [table.mode for table in tablehaul.run(file).tables] == ["append", "replace"]
    assert duckdb.rows("plain") == duckdb.rows("dated") == [(1,)]


def test_sqlite_times_in_mixed_spellings(sqlite, duckdb):
    sqlite.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, ts TEXT)")
    loads = Loads(sqlite, duckdb, cursor="ts", lookback="0s")
    for number, at in enumerate(
        [
            "2024-01-01T10:00:00",
            "2024-01-01 11:00:00.9999",
            "2024-01-01 08:00:00-05:00",
            "",
            "2024-01-02",
        ]
    ):
        sqlite.insert("t", [(number, at)])
        assert loads.run().inserted == 1


def test_full_refresh_keeps_the_table_and_drops_deleted_rows(merge):
    merge.run()
    merge.destination.sql("CREATE VIEW ids AS SELECT id FROM t")
    merge.source.sql("DELETE FROM t WHERE id = 1", "UPDATE t SET v = 'unstamped' WHERE id = 2")
    merge.run(full_refresh=True)
    assert_equal(merge)
    assert len(merge.destination.rows("ids")) == 4
    assert merge.run().rows <= 1


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
def test_rebuild_keeps_grants(duckdb, new_store, engine):
    loads = Loads(duckdb, new_store(engine), cursor="ts")
    duckdb.create("t", COLUMNS, [row(1)], key=["id"])
    loads.run()
    url = loads.destination.reader_url("password").format(password="password")
    duckdb.sql("ALTER TABLE t DROP v")
    loads.run(rebuild=True)
    assert type(loads.destination)(url).rows("t") == [row(1)[:2]]
    assert sorted(
        name for name in loads.destination.tables() if "stage" in name or name == "t"
    ) == ["t"]


@pytest.mark.parametrize(("mode", "options"), [("merge", ["fillfactor=90"]), ("append", None)])
def test_a_merged_postgres_table_has_room_for_updates(duckdb, postgres, mode, options):
    loads = Loads(duckdb, postgres, cursor="ts", mode=mode)
    duckdb.create("t", COLUMNS, [row(1)], key=["id"])
    for rebuild in (False, True):
        loads.run(rebuild=rebuild)
        assert postgres.sql("SELECT reloptions FROM pg_class WHERE relname = 't'") == [(options,)]


@pytest.mark.parametrize("mode", ["merge", "append", "replace"])
def test_a_range_is_reloaded_and_the_position_stays(merge, mode):
    merge.settings["mode"] = mode
    merge.run()
    before = merge.state()
    merge.source.insert("t", [row(11, at=1), row(12, at=2), row(14, at=4), (15, None, "a")])
    for _ in range(2):
        assert merge.run(since="2024-01-03", until="2024-01-05").rows == 3
        assert merge.ids() == [1, 2, 3, 4, 5, 12]
    merge.run(column="id", since="14", until="15")
    assert merge.ids() == [1, 2, 3, 4, 5, 12, 14]
    assert (merge.state().highest, merge.state().reads_from) == (before.highest, before.reads_from)
    assert "should be a date or time" in merge.attempt(since="'; DROP TABLE t").error


@pytest.mark.parametrize("engine", DESTINATIONS)
def test_state_commands(postgres, new_store, write_file, engine):
    postgres.create("t", COLUMNS, [row(n) for n in range(1, 6)], key=["id"])
    loads = Loads(postgres, new_store(engine), cursor="ts", mode="append")
    file = write_file(json.dumps(loads.pipeline))
    assert "never" in run_command("state", "show", file).out
    assert run_command("state", "set", file, "2024-01-04").status == 2
    assert run_command("state", "set", file, "-t", "t", "2024-01-04").status == 0
    assert "ts >= 2024-01-04 00:00:00" in run_command("plan", file).out
    loads.run()
    assert loads.ids() == [3, 4, 5]
    assert "2024-01-06 00:00:00" in run_command("state", "show", file).out
    assert "the start" not in run_command("state", "show", file).out
    assert run_command("state", "reset", file, "-t", "t").status == 0
    loads.run()
    assert loads.ids() == [1, 2, 3, 4, 5]
    [table] = json.loads(run_command("state", "history", file, "--json").out)["tables"]
    assert [state["rows"] for state in table["states"]] == [0, 3, 3, 5]


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
def test_a_window_that_has_not_changed_is_not_sent_again(new_store, duckdb, engine):
    source = new_store(engine)
    source.fill("t", 20_000, "x")
    loads = Loads(source, duckdb, cursor="amount", key="id", query="SELECT * FROM t")
    loads.run()
    assert [loads.run().rows for _ in range(2)] == [0, 0]
    source.sql("UPDATE t SET filler = 'X' WHERE id = 7")
    assert loads.run().updated == 1
    assert duckdb.sql("SELECT max(length(state)) < 1000 FROM _tablehaul_state_history") == [(True,)]


def test_a_range_does_not_hide_that_the_table_was_emptied(merge):
    merge.run()
    merge.destination.sql("DELETE FROM t")
    merge.run(since="2024-01-06")
    merge.run()
    assert_equal(merge)


def test_rows_that_differ_only_in_a_new_column(append):
    append.run()
    append.source.sql("ALTER TABLE t ADD COLUMN x varchar(9) DEFAULT 'old'")
    append.source.insert("t", [(*row(2), "new")])
    for _ in range(2):
        append.run()
        assert_equal(append, COLUMNS | {"x": TEXT})


def test_a_row_that_comes_to_pass_the_filter_arrives(merge):
    merge.source.create("ready", {"id": INT32}, [(1,)])
    merge.settings["where"] = "id IN (SELECT id FROM ready)"
    for number in (2, 3):
        merge.run()
        merge.source.insert("ready", [(number,)])
    merge.run()
    assert merge.ids() == [1, 2, 3]


def test_an_attached_partition_arrives(postgres, duckdb):
    postgres.sql(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id)",
        "CREATE TABLE odd (LIKE t); INSERT INTO odd VALUES (5)",
        "CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (1), (9)",
    )
    loads = Loads(postgres, duckdb, cursor="id")
    loads.run()
    postgres.sql("ALTER TABLE t ATTACH PARTITION odd FOR VALUES FROM (5) TO (6)")
    loads.run()
    assert loads.ids() == [1, 5, 9]


def test_another_table_does_not_inherit_the_position(merge):
    merge.settings["to"] = "x"
    merge.run()
    merge.source.create("w", COLUMNS, [row(11, at=1), row(19, at=9)], key=["id"])
    pipeline = merge.pipeline
    pipeline["sources"]["s"]["tables"] = {"w": merge.settings}
    assert tablehaul.run(pipeline).tables[0].inserted == 2


def test_a_range_does_not_bring_back_an_older_version(ends):
    ends[0].create("t", COLUMNS, [row(1, 1, "old"), row(1, 9, "new")])
    loads = Loads(*ends, cursor="ts", key="id")
    loads.run()
    loads.run(until="2024-01-05")
    assert [found[2] for found in ends[1].rows("t")] == ["new"]


def test_a_row_that_moved_into_a_replaced_range_is_there_once(merge):
    merge.settings = {}
    merge.run()
    merge.source.sql("UPDATE t SET ts = '2024-02-01 00:00:00' WHERE id = 1")
    merge.run(column="ts", since="2024-01-06")
    assert_equal(merge)
    merge.settings["delete_sql"] = "DELETE FROM {{ target }}"
    assert "must keep to cursor.old" in merge.attempt(column="ts", since="2024-01-06").error


@pytest.mark.parametrize(
    ("defaults", "own"),
    [({"mode": "append"}, {}), ({}, {"mode": "append"}), ({"deletes": "soft"}, {})],
)
def test_an_inherited_cursor_that_is_renamed_stops_the_table(sqlite, duckdb, defaults, own):
    sqlite.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, u integer)", "INSERT INTO t VALUES (1, 1), (2, 2)"
    )
    pipeline = Loads(sqlite, duckdb, **own).pipeline | {"defaults": {"cursor": "u", **defaults}}
    tablehaul.run(pipeline).raise_for_failure()
    sqlite.sql("DELETE FROM t WHERE id = 1", "ALTER TABLE t RENAME u TO modified")
    assert "no column 'u', but was loaded by a cursor" in tablehaul.run(pipeline).tables[0].error
    assert [row[0] for row in duckdb.rows("t")] == [1, 2]


@pytest.mark.parametrize("keys", [{"cursor": "id"}, {"mode": "append"}])
@pytest.mark.parametrize("told", [{"mode": "replace"}, {"full_refresh": True}])
def test_gathered_rows_are_replaced_only_when_told(sqlite, duckdb, keys, told):
    sqlite.sql("CREATE TABLE t (id integer PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)")
    Loads(sqlite, duckdb, **keys).run()
    sqlite.sql("DELETE FROM t WHERE id = 1")
    assert "write `mode: replace`" in tablehaul.copy(sqlite.url, duckdb.url).tables[0].error
    assert duckdb.rows("t") == [(1,), (2,)]
    for options in (told, {}):
        tablehaul.copy(sqlite.url, duckdb.url, **options).raise_for_failure()
        assert duckdb.rows("t") == [(2,)]


KILLED_WHEN_STAGED = """
import json, os, sys, tablehaul
from tablehaul.engine.events import Inline, Publishing
die = Inline(lambda event: isinstance(event, Publishing) and os._exit(9))
tablehaul.run(json.loads(sys.argv[1]), full_refresh=True, listeners=[die])
"""


@pytest.mark.parametrize("engine", [*DESTINATIONS, *LAKES, "s3", "generic-postgres"])
def test_a_run_with_nothing_new_clears_a_dead_run_s_staging(duckdb, new_store, engine):
    duckdb.sql("CREATE TABLE t (id integer PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    loads = Loads(duckdb, new_store(engine), cursor="id", mode="append")
    for _ in range(3):
        loads.run()
    command = [sys.executable, "-c", KILLED_WHEN_STAGED, json.dumps(loads.pipeline)]
    assert subprocess.run(command).returncode == 9 and staging_left(loads.destination)
    loads.run()
    assert (loads.ids(), staging_left(loads.destination)) == ([1], [])


@pytest.mark.parametrize(
    "keys", [{"mode": "merge"}, {"cursor": "v"}, {"cursor": "v", "mode": "append"}], ids=str
)
@pytest.mark.parametrize("engine", [*SQL_ENGINES, "delta"])
def test_a_zero_date_in_the_key_doubles_no_row(mysql, new_store, engine, keys):
    mysql.sql(
        "CREATE TABLE t (id int, until date, v int, PRIMARY KEY (id, until))",
        "INSERT INTO t VALUES (1, '0000-00-00', 1)",
    )
    loads = Loads(mysql, new_store(engine), **keys)
    loads.run()
    mysql.sql("INSERT INTO t VALUES (2, '0000-00-00', 2)")
    loads.run()
    assert loads.destination.rows("t") == [(1, None, 1), (2, None, 2)]
    assert tablehaul.verify(loads.pipeline).ok


@pytest.mark.parametrize("engine", [*DESTINATIONS, *LAKES])
@pytest.mark.parametrize("first", [10, -(2**53) - 1])
def test_integers_that_gain_fractions_stay_numbers_if_that_is_exact(
    sqlite, new_store, engine, first
):
    sqlite.sql("CREATE TABLE t (id int PRIMARY KEY, price numeric)")
    sqlite.insert("t", [(1, first), (2, 20)])
    loads = Loads(sqlite, new_store(engine), cursor="id", mode="append", lookback=0)
    loads.run()
    sqlite.sql("DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (3, 9.5)")
    loads.run()
    sqlite.sql("DELETE FROM t WHERE id = 3", "INSERT INTO t VALUES (4, 7)")
    loads.run(verify=True)
    prices = [price for _, price in loads.destination.rows("t")]
    if first == 10 or engine == "sqlite":
        assert prices == [first, 20, 9.5, 7]
    else:
        assert prices == [str(first), "20", "9.5", "7"]


@pytest.mark.parametrize(
    ("engine", "mode", "odd"),
    [
        *((engine, "append", "1.0 / 3") for engine in [*DESTINATIONS, *LAKES]),
        *(("duckdb", mode, "'n/a'") for mode in ("merge", "append")),
    ],
)
def test_decimals_keep_their_form_when_a_value_that_was_none_has_gone(
    sqlite, new_store, engine, mode, odd
):
    sqlite.sql(f"CREATE TABLE t (id int {'PRIMARY KEY' * (mode == 'merge')}, price decimal(10,2))")
    sqlite.sql(f"INSERT INTO t VALUES (1, 10), (2, 2.5), (3, {odd}), (4, 7)")
    loads = Loads(sqlite, new_store(engine), cursor="id", mode=mode)
    loads.run()
    sqlite.sql("DELETE FROM t WHERE id = 3", "INSERT INTO t VALUES (5, 40)")
    assert loads.run().inserted == 1
    prices = [price for _, price in loads.destination.rows("t")]
    is_text = "n/a" in odd
    assert prices == (["10", "2.5", "n/a", "7", "40"] if is_text else [10, 2.5, 1 / 3, 7, 40])


@pytest.mark.parametrize("mode", ["merge", "append"])
@pytest.mark.parametrize("query", [None, "SELECT * FROM t WHERE u::TIMESTAMP <= {{ cursor.new }}"])
def test_a_cursor_of_nanoseconds(new_store, mode, query):
    source, destination = new_store("duckdb"), new_store("duckdb")
    source.sql("CREATE TABLE t (id int PRIMARY KEY, u TIMESTAMP_NS)")
    settings = {"cursor": "u", "key": "id", "lookback": "0s", "mode": mode, "query": query}
    loads = Loads(source, destination, **settings)
    for id, digits in enumerate(["0000004", "9999996", "9999997"]):
        source.sql(f"INSERT INTO t VALUES ({id}, '2025-01-01 00:00:00.{digits}')")
        assert loads.run(verify=True).inserted == 1
    assert loads.run(until="2025-01-01 00:00:01").rows == 3


@pytest.mark.parametrize("value", ["{'id': 1}", "'{\"id\": 1}'::JSON", "{'other': 1}"])
def test_a_nested_column_may_be_named_like_an_alias(new_store, duckdb, value):
    source = new_store("duckdb")
    source.sql(f"CREATE TABLE t AS SELECT 1 AS id, {value} AS s, {value} AS t")
    loads = Loads(source, duckdb, mode="merge", key="id")
    loads.run()
    source.sql(f"INSERT INTO t VALUES (2, {value}, {value})")
    assert [loads.run(verify=True).inserted for _ in range(2)] == [1, 0]
