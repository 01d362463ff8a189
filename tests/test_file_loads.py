"""Files that keep arriving, folders of tables, and tables that are already there."""

import os
import shutil
import subprocess
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pytest

import tablehaul
from tablehaul.engine.events import Inline, Notice, RowsRead
from tablehaul.testing.process import COMMAND
from tablehaul.testing.stores import staging_left
from tests.conftest import DESTINATIONS, LAKES, SERVERS, SQL_ENGINES
from tests.files import arriving, pairs
from tests.forking import run_command


@pytest.mark.parametrize("engine", DESTINATIONS)
def test_each_file_is_appended_once_and_a_changed_one_replaces_its_rows(desk, new_store, engine):
    loads = arriving(
        desk, new_store(engine), mode="append", columns={"origin": {"file_name": True}}
    )
    desk.write("m.csv", "id,v\n1,a\n1,a\n")
    assert [loads.run().inserted for _ in range(2)] == [2, 0]
    os.utime(desk.write("a'.csv", "V;ID\nb;2\nc;3\n"), (0, 0))
    os.utime(desk.folder / "m.csv")
    assert [loads.run().rows for _ in range(2)] == [2, 0]
    desk.write("a'.csv", "id,v\n2,B\n")
    (desk.folder / "m.csv").unlink()
    loads.run()
    assert [row[:3] for row in loads.destination.rows("t")] == [
        (1, "a", "m.csv"),
        (1, "a", "m.csv"),
        (2, "B", "a'.csv"),
    ]
    assert loads.state().rows == 3
    desk.write("a'.csv", "id,v\n")
    loads.run()
    assert loads.ids() == [1, 1] and staging_left(loads.destination) == []


@pytest.mark.parametrize("engine", DESTINATIONS)
def test_later_files_widen_and_add_columns(desk, new_store, engine):
    loads = arriving(desk, new_store(engine), mode="append")
    desk.write("1.csv", "id,n,code,day,ok\n1,5,7,2025-01-31,yes\n2,5,7,2025-01-31,no\n")
    loads.run()
    desk.write("2.csv", "id,n,code,day,ok\n3,,,,yes\n")
    assert loads.run().notes == ()
    desk.write("3.csv", "id,n,code,day,extra\n4,2.75,00420,2025-01-31 08:00,x\n")
    loads.run()
    names, rows = loads.destination.read("t")
    found = {
        name: [row[at] for row in sorted(rows, key=lambda row: row[0])]
        for at, name in enumerate(names)
    }
    assert [n and Decimal(n) for n in found["n"]] == [5, 5, None, Decimal("2.75")]
    assert (found["code"], found["extra"]) == (["7", "7", None, "00420"], [None, None, None, "x"])
    assert str(found["day"][3]) == "2025-01-31 08:00:00" and found["ok"] == [1, 0, 1, None]


@pytest.mark.parametrize("engine", ["mysql", "duckdb"])
@pytest.mark.parametrize("step", [1, -1])
def test_times_with_and_without_a_zone_in_two_runs_stay_text(desk, new_store, engine, step):
    loads = arriving(desk, new_store(engine), mode="append")
    first, last = ["2025-01-31 10:00:00", "2025-01-31 10:00:00+02:00"][::step]
    for id, time in enumerate([first, "", first, last]):
        desk.write(f"{id}.csv", f"id,v\n{id},{time}\n")
        assert bool(loads.run(verify=True).notes) == (time == last)
    assert pairs(loads) == [(0, first), (1, None), (2, first), (3, last)]


@pytest.mark.parametrize("engine", ["mysql", "duckdb"])
@pytest.mark.parametrize(
    ("column", "midnight"),
    [({"timezone": "Europe/Berlin"}, "01-30 23:00"), ({"format": "day_first"}, "01-31 00:00")],
    ids=["timezone", "format"],
)
def test_dates_among_times_are_read_alike_in_any_run(desk, new_store, engine, column, midnight):
    loads = arriving(desk, new_store(engine), mode="append", columns={"v": column})
    days = "".join(f"{n},2025-01-31,{'x' * 1000}\n" for n in range(11_000))
    for name, rows in (("a", days + "-1,2025-01-31 10:00:00,x\n"), ("b", "-2,2025-01-31,x\n")):
        desk.write(f"{name}.csv", "id,v,filler\n" + rows)
        loads.run(verify=True)
    found = {row[1] for row in loads.destination.read("t")[1] if row[0] != -1}
    assert [f"{moment:%m-%d %H:%M}" for moment in found] == [midnight]


@pytest.mark.parametrize("engine", [*DESTINATIONS, *LAKES])
def test_later_numbers_whose_digits_crowd_out_the_loaded_ones(desk, new_store, engine):
    loads = arriving(desk, new_store(engine), mode="append")
    files = [
        ["1", "5", "15000000.25", "1.2345678901234567e-07"],
        ["2", "1.2345678901234567e-07", "5.551115123125783e-17", "12345678901234567"],
    ]
    for row in files:
        desk.write(f"{row[0]}.csv", f"id,a,b,c\n{','.join(row)}\n")
        loads.run(verify=True)
    names, rows = loads.destination.read("t")
    found = sorted([Decimal(row[names.index(name)]) for name in ("id", *"abc")] for row in rows)
    assert found == [list(map(Decimal, row)) for row in files]


@pytest.mark.parametrize("keys", [{"mode": "append"}, {"mode": "merge", "key": "id"}], ids=str)
@pytest.mark.parametrize(
    ("written", "type"),
    [
        (("Y", "N"), "boolean"),
        (("31.01.2025", "28.02.2025"), "date"),
        (("1.234,5", "2,5"), None),
        (("True", "False"), None),
        (("1.5", "2.25"), None),
        (("2025-01-31T10:00:00+02:00", "2025-01-31T10:00:00Z"), None),
    ],
)
@pytest.mark.parametrize("engine", ["duckdb", "sqlite"])
def test_a_column_that_becomes_text_keeps_what_was_written(
    desk, new_store, engine, written, type, keys
):
    loads = arriving(desk, new_store(engine), **keys)
    first = desk.write("1.csv", "id;v\n1;{}\n2;{}\n".format(*written))
    loads.run()
    desk.write("2.csv", "id;v\n3;\n")
    loads.run()
    before, away = pairs(loads), first.rename(first.with_suffix(".done"))
    desk.write("3.csv", "id;v\n4;unknown\n")
    assert "`type: text` accepts" in loads.attempt().error and pairs(loads) == before
    if type:
        strict = arriving(desk, loads.destination, **keys, columns={"v": {"type": type}})
        assert "3.csv, line 2" in strict.attempt().error
    away.rename(first)
    loads.run()
    found = loads.destination.sql("SELECT v FROM t ORDER BY id")
    assert [v for (v,) in found] == [*written, None, "unknown"]


@pytest.mark.parametrize(
    ("first", "keys"), [("7", {}), ("2025-01-31", {}), ("Y", {"type": "text"})]
)
def test_a_column_becomes_text_over_rows_of_files_that_are_gone(desk, duckdb, first, keys):
    loads = arriving(desk, duckdb, mode="append")
    path = desk.write("1.csv", f"id,v\n1,{first}\n" + "2,N\n" * bool(keys))
    loads.run()
    path.unlink()
    desk.write("2.csv", "id,v\n3,unknown\n")
    loads.settings["columns"] = {"v": keys}
    loads.run()
    expected = [(1, "true"), (2, "false")] if keys else [(1, first)]
    assert pairs(loads) == [*expected, (3, "unknown")]


def test_a_later_file_whose_dates_are_in_doubt_stops_the_table(desk, duckdb):
    loads = arriving(desk, duckdb, mode="append")
    desk.write("1.csv", "id,day\n1,31/01/2025\n")
    loads.run()
    desk.write("2.csv", "id,day\n2,01/02/2025\n")
    assert "`format`" in loads.attempt().error
    loads.settings["date_order"] = "day_first"
    loads.run()
    assert pairs(loads) == [(1, date(2025, 1, 31)), (2, date(2025, 2, 1))]


@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_files_are_merged_in_order_and_again_when_changed(desk, new_store, engine):
    loads = arriving(desk, new_store(engine), mode="merge", key="id")
    desk.write("2.csv", "id,v\n1,old\n2,first\n2,second\n")
    desk.write("10.csv", "id,v\n1,new\n")
    loads.run()
    os.utime(desk.folder / "2.csv")
    assert loads.run().rows == 0
    assert pairs(loads) == [(1, "new"), (2, "second")]
    desk.write("10.csv", "id,v\n1,newer\n")
    assert loads.run().updated == 1
    assert pairs(loads) == [(1, "newer"), (2, "second")]


@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_the_highest_cursor_wins_whichever_file_comes_last(desk, new_store, engine):
    loads = arriving(desk, new_store(engine), key="id", cursor="c")
    desk.write("1.csv", "id,v,c\n1,newest,10.5\n1,old,9\n1,unknown,\n")
    loads.run()
    desk.write("2.csv", "id,v,c\n1,late,9.5\n")
    loads.run()
    assert pairs(loads) == [(1, "newest")]


def test_a_key_that_json_leaves_out_is_null_and_a_missing_csv_column_is_left_alone(desk, duckdb):
    loads = arriving(desk, duckdb, path="*", mode="merge", key="id")
    desk.write("1.csv", "id,v\n1,a\n2,b\n")
    loads.run()
    desk.write("2.jsonl", '{"id": 1}\n')
    loads.run()
    desk.write("3.csv", "id\n2\n")
    loads.run()
    assert pairs(loads) == [(1, None), (2, "b")]


def test_what_is_counted_in_a_later_commit_is_reported_too(desk, duckdb):
    desk.write("1.csv", "id,a\n1,a\n,\n")
    desk.write("2.csv", "id,b\n1,b\n,\n,\n")
    assert list(arriving(desk, duckdb, mode="merge", key="id").run().counts.values()) == [3]


def test_files_with_different_columns_merge_as_if_one_by_one(desk, duckdb):
    loads = arriving(desk, duckdb, mode="merge", key="id")
    desk.write("1.csv", "id,a,b\n1,a,b\n2,a,b\n")
    desk.write("2.csv", "id,a\n1,A\n")
    desk.write("3.csv", "id,b\n2,B\n")
    for settings in ({}, {"null_text": "NA"}):
        loads.settings |= settings
        assert loads.run().rows == 4
        assert duckdb.rows("t") == [(1, "A", "b"), (2, "a", "B")]
        assert tablehaul.verify(loads.pipeline).ok
    (desk.folder / "3.csv").unlink()
    loads.settings["null_text"] = "-"
    assert "could undo the rows of 3.csv" in loads.attempt().error
    loads.settings["changed_files"] = "replace"
    loads.run()
    assert duckdb.rows("t") == [(1, "A", "b"), (2, "a", "B")]


@pytest.mark.parametrize("engine", SERVERS)
def test_a_changed_file_cascades_into_no_other_table(desk, new_store, engine):
    store = new_store(engine)
    store.sql(*(sql.format(" ON DELETE CASCADE") for sql in FAMILY[:2]))
    loads = arriving(desk, store, mode="append", to="z_parent")
    desk.write("1.csv", "id\n1\n")
    loads.run()
    store.sql(FAMILY[3])
    desk.write("1.csv", "id\n1\n2\n")
    assert "foreign key" in loads.attempt().error
    assert store.rows("a_child") == [(1, 1)]


def test_appending_from_a_lake_whose_files_are_rewritten(sqlite, parquet, duckdb):
    sqlite.sql('CREATE TABLE "_x.csv" AS SELECT 1 AS id')
    for change in ('ALTER TABLE "_x.csv" ADD v', 'UPDATE "_x.csv" SET id = 2'):
        for source, destination in ((sqlite, parquet), (parquet, duckdb)):
            tablehaul.copy(source.url, destination.url, mode="append").raise_for_failure()
        sqlite.sql(change)
    assert duckdb.sql('SELECT count(*) FROM "_x.csv"') == [(2,)]


def test_a_failed_load_records_no_file(desk, postgres):
    loads = arriving(desk, postgres, mode="append", after="SELECT 1 / 0")
    desk.write("1.csv", "id\n1\n")
    assert "division" in loads.attempt().error
    del loads.settings["after"]
    assert loads.run().inserted == 1


@pytest.mark.parametrize(
    "change", ["emptied", "dropped", "moved", "renamed", "masked", "refreshed"]
)
def test_no_file_is_lost_or_doubled_when_things_change(desk, duckdb, change):
    loads = arriving(desk, duckdb, mode="append")
    desk.write("1.csv", "id,v\n1,a\n")
    loads.run()
    if change in ("emptied", "dropped"):
        duckdb.sql("DELETE FROM t" if change == "emptied" else "DROP TABLE t")
    elif change == "moved":
        desk.folder = desk.folder.rename(desk.folder.with_name("elsewhere"))
        loads.url = str(desk.folder)
    elif change == "renamed":
        loads.name = "other"
    elif change == "masked":
        loads.settings["columns"] = {"v": {"mask": "redact"}}
    loads.run(full_refresh=change == "refreshed")
    assert pairs(loads) == [(1, "***" if change == "masked" else "a")]
    desk.write("1.csv", "id,v\n2,a\n")
    loads.run()
    assert loads.ids() == [2]


@pytest.mark.parametrize("engine", LAKES)
def test_a_lake_is_refreshed_from_files_that_repeat_a_key(desk, new_store, engine):
    loads = arriving(desk, new_store(engine), mode="merge", key="id")
    desk.write("1.csv", "id,v\n1,a\n2,a\n")
    desk.write("2.csv", "id,v\n2,b\n")
    for flags in ({}, {"full_refresh": True}, {"rebuild": True}):
        loads.run(**flags)
        assert pairs(loads) == [(1, "a"), (2, "b")]


def test_one_file_after_another_by_copy(desk, duckdb):
    for name, value in (("jan/data.csv", "1"), ("feb/data.csv", "2.5"), ("march.csv", "3")) * 2:
        path = desk.folder / name
        if not path.exists():
            desk.write(name, f"n\n{value}\n")
        tablehaul.copy(path, duckdb.url, to="t", mode="append").raise_for_failure()
    assert [row[0] for row in duckdb.rows("t")] == [1, Decimal("2.5"), 3]


def test_rows_that_do_not_name_their_file_are_never_doubled(desk, duckdb):
    loads = arriving(desk, duckdb)
    desk.write("1.csv", "id\n1\n")
    loads.run()
    loads.settings["mode"] = "append"
    assert loads.run().rows == 0
    desk.write("1.csv", "id\n1\n2\n")
    assert "--full-refresh" in loads.attempt().error


def test_the_latest_snapshot(desk, duckdb):
    loads = arriving(desk, duckdb, path="days/**/*.csv", pick="latest")
    for moment, name in enumerate(["days/b/x.csv", "days/a/y.csv", "days/a/.hidden.csv"]):
        os.utime(desk.write(name, f"id\n{moment}\n"), (moment, moment))
    loads.run()
    assert loads.ids() == [1]
    shutil.rmtree(desk.folder / "days")
    assert "no file matches" in loads.attempt().error
    assert loads.ids() == [1]


def test_a_file_that_grows_while_it_is_read_is_not_published(desk, duckdb):
    path = desk.write("1.csv", "id\n" + "1\n" * 4_000_000)

    def grow(event):
        if isinstance(event, RowsRead):
            with path.open("a") as file:
                file.write("2")

    assert "changed while" in arriving(desk, duckdb).attempt(listeners=[Inline(grow)]).error


def test_a_folder_of_tables(desk, duckdb):
    desk.write("orders/2025/01/a.csv", "id\n1\n")
    desk.write("orders/0002", "id\n2\n")
    desk.write("orders/NOTES.md", "# hello")
    for stray in ("_SUCCESS", "README", "manifest.json", "a.csv.md5"):
        desk.write(f"orders/{stray}", "")
    desk.write("events/day=2025-01-31/x.jsonl", '{"id": 3}')
    desk.write("agents.tsv", "id\tv\n4\ta,b\n")
    for _ in range(2):
        result = tablehaul.copy(desk.folder, desk.folder / "lake").raise_for_failure()
        assert {table.table for table in result.tables} == {"orders", "events", "agents"}
    tablehaul.copy(desk.folder / "lake", duckdb.url).raise_for_failure()
    assert duckdb.rows("orders") == [(1,), (2,)]
    assert duckdb.rows("events") == [(3, date(2025, 1, 31))]
    assert duckdb.rows("agents") == [(4, "a,b")]


@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_values_are_cast_strictly_to_an_existing_tables_types(desk, new_store, engine):
    store = new_store(engine)
    moment = "datetime" if engine == "mysql" else "timestamp"
    store.sql(
        f"CREATE TABLE t (id integer NOT NULL, zip_code varchar(5), price decimal(6,2), seen "
        f"{moment}, ok boolean)"
    )
    loads = arriving(desk, store, mode="replace")
    desk.write("1.csv", 'OK,Zip Code,id,price,seen\nyes,00420,1,"1,5",2025-01-31\n')
    desk.write("2.csv", '2,10115,"2,25",2025-01-31T08:00:00Z,no\n')
    assert not any("becomes" in note or "is new" in note for note in loads.run().notes)
    expected = [
        (1, "00420", 1.5, datetime(2025, 1, 31), True),
        (2, "10115", 2.25, datetime(2025, 1, 31, 8), False),
    ]
    assert [
        (i, z, float(p), datetime.fromisoformat(str(s)), ok) for i, z, p, s, ok in store.rows("t")
    ] == expected
    for row, column in (
        ("2.75,,,,", "id"),
        (",x,1,,", "id"),
        ('3,,"1,255",,', "price"),
        ("3,,,noon,", "seen"),
    ):
        desk.write("2.csv", f"id,zip_code,price,seen,ok\n{row}\n")
        assert f"column {column!r}, 2.csv, line 2" in loads.attempt().error
    desk.write("2.csv", "a,b\nx,y\n")
    assert "`header: false`" in loads.attempt().error
    assert loads.ids() == [1, 2]


def test_postgresqls_own_types_from_text(desk, postgres):
    postgres.sql(
        "CREATE TYPE mood AS ENUM ('ok')",
        "CREATE TABLE t (id serial PRIMARY KEY, m mood, a int[], i interval, n numeric, j jsonb, "
        "u uuid, b bytea, c varchar(2), t time, r real)",
    )
    desk.write(
        "1.csv",
        'm,a,i,n,j,u,b,c,t,r\nok,"{1,2}",1 '
        "day,1.10,[1],00000000-0000-0000-0000-000000000005,\\x00,12,8:05,0.5\n",
    )
    loads = arriving(desk, postgres, mode="replace")
    assert loads.run().notes == ()
    assert postgres.sql("SELECT t::text FROM (SELECT m, a, i, n, j, b, c, t AS x, r FROM t) t") == [
        ('(ok,"{1,2}","1 day",1.10,[1],"\\\\x00",12,08:05:00,0.5)',)
    ]
    desk.write("1.csv", "c\nabc\n")
    assert "column 'c', 1.csv, line 2" in loads.attempt().error


FAMILY = (
    "CREATE TABLE z_parent (id integer PRIMARY KEY)",
    "CREATE TABLE a_child (id integer, parent integer, FOREIGN KEY (parent) REFERENCES z_parent "
    "(id){})",
    "INSERT INTO z_parent VALUES (1)",
    "INSERT INTO a_child VALUES (1, 1)",
)


@pytest.mark.parametrize("engine", ["postgres", "mysql", "sqlite"])
@pytest.mark.parametrize("action", ["", " ON DELETE CASCADE"])
def test_an_atomic_folder_follows_foreign_keys(desk, new_store, engine, action):
    store = new_store(engine)
    store.sql(*(sql.format(action) for sql in FAMILY))
    desk.write("z_parent/1.csv", "2\n")
    desk.write("a_child/1.csv", "5,2\n6,x\n")
    command = (
        "copy",
        desk.folder,
        store.url,
        "--mode",
        "replace",
        "--atomic",
        "--set",
        "header=false",
    )
    done = run_command(*command)
    assert done.status == 1 and "line 2" in done.err and "only together with in.a_child" in done.err
    assert (store.rows("z_parent"), staging_left(store)) == ([(1,)], [])
    desk.write("a_child/1.csv", "5,2\n")
    assert run_command(*command).status == 0
    assert (store.rows("z_parent"), store.rows("a_child")) == ([(2,)], [(5, 2)])


@pytest.mark.parametrize(
    ("origin", "target"),
    [*zip(SQL_ENGINES, ["mysql", "duckdb", "postgres", "sqlite"], strict=True)],
)
def test_an_atomic_database_is_read_at_one_moment_and_published_whole(new_store, origin, target):
    source, destination = new_store(origin), new_store(target)
    for name in "ab":
        source.fill(name, 3, "x")
    tables = {"a": {"cursor": "id"}, "b": {}}
    pipeline = {
        "destination": destination.url,
        "sources": {"s": {"url": source.url, "atomic": True, "tables": tables}},
    }
    written = []

    def write_meanwhile(event):
        if isinstance(event, RowsRead) and origin in SERVERS and not written:
            written.append(source.sql("INSERT INTO b VALUES (9, 0, '')"))

    tablehaul.run(pipeline, listeners=[Inline(write_meanwhile)]).raise_for_failure()
    assert len(destination.rows("b")) == 3
    source.sql("INSERT INTO a VALUES (4, 0, '')")
    tables["b"]["after"] = "DELETE FROM no_such_table"
    assert [table.status for table in tablehaul.run(pipeline).tables] == ["failed"] * 2
    assert len(destination.rows("a")) == 3 and staging_left(destination) == []


def test_standard_input_and_output(tmp_path):
    def piped(text, *arguments):
        return subprocess.run(
            [*COMMAND, "copy", *arguments], input=text, capture_output=True, check=True
        ).stdout

    lines = piped(
        b"id;price\n1;2,5\n2;0,25\n", "-", "-", "--format", "jsonl.gz", "--filter", "id = 1"
    )
    assert piped(lines, "-", "-", "--json") == b"id,price\n1,2.50\n"


def test_preview(desk, sqlite, write_file, tmp_path):
    path = desk.write("t.csv", "id;Mail\n" + "1;a@x\n" * 50)
    lines = run_command("preview", path, "-n", 2).out.splitlines()
    assert [line.split() for line in lines if line] == [
        ["id", "Mail"],
        ["BIGINT", "VARCHAR"],
        ["1", "a@x"],
        ["1", "a@x"],
    ]
    sqlite.fill("t", 100_000, "secret")
    pipeline = write_file(f"""
        destination: w.duckdb
        defaults: {{cursor: id, columns: {{filler: {{mask: redact, rename: v}}}}}}
        sources: {{s: {{url: "{sqlite.url}", tables: [t]}}}}
    """)
    for _ in range(2):
        [table] = tablehaul.preview(pipeline, rows=1).raise_for_failure().tables
        assert table.sample.table.to_pylist() == [{"id": 1, "amount": 0, "v": "***"}]
        tablehaul.run(pipeline).raise_for_failure()


def test_a_changed_file_counts_the_rows_that_went(duckdb, write_file):
    for text in ("id\n1\n2\n3\n", "id\n4\n"):
        [table] = tablehaul.copy(write_file(text, "t.csv"), duckdb.url, mode="append").tables
    assert (table.inserted, table.updated, table.deleted) == (0, 1, 2)


def test_a_column_that_becomes_text_gets_each_files_spelling(duckdb, write_file):
    for name, text in (("1", "1,yes\n2,no\n"), ("2", "3,maybe\n")):
        files = write_file(f"id,v\n{text}", f"t/{name}.csv").with_name("*.csv")
        tablehaul.copy(files, duckdb.url, to="t", mode="append", verify=True).raise_for_failure()
    assert [row[1] for row in duckdb.rows("t")] == ["yes", "no", "maybe"]


@pytest.mark.parametrize("name", ["python", "price"])
@pytest.mark.parametrize("later", ["3.10", "3.9 3.10"])
def test_versions_that_show_in_a_later_file(duckdb, write_file, name, later):
    for number, values in enumerate(("3.1 3.2", later)):
        text = f"id,{name}\n" + "".join(f"{number},{value}\n" for value in values.split())
        files = write_file(text, f"t/{number}.csv").with_name("*.csv")
        tablehaul.copy(files, duckdb.url, to="t", mode="append", verify=True).raise_for_failure()
    expected = map(str if name == "python" else Decimal, ["3.1", "3.2", *later.split()])
    assert sorted(row[1] for row in duckdb.rows("t")) == sorted(expected)


def test_keys_that_are_equal_as_numbers_stay_apart(duckdb, write_file):
    file = write_file("version,n\n1.1,1\n1.10,2\n", "t.csv")
    tablehaul.copy(file, duckdb.url, mode="merge", key="version").raise_for_failure()
    assert duckdb.rows("t") == [("1.1", 1), ("1.10", 2)]


@pytest.mark.parametrize("text", ["March report\nid\n1\n2\n", "Our list\n\nmail\na@b\nc@d\n"])
def test_a_title_over_one_column_is_not_taken_for_its_header(duckdb, write_file, text):
    [table] = tablehaul.copy(write_file(text, "t.csv"), duckdb.url).tables
    assert "could be a title or the header" in table.error


def test_a_mistyped_database_is_not_made_a_folder(desk):
    with pytest.raises(tablehaul.ConfigError, match=r"Did you mean \.duckdb"):
        tablehaul.copy(desk.write("a.csv", "id\n1\n"), desk.folder / "warehouse.ducdkb")


@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_a_key_of_plain_integers_becomes_text(desk, new_store, engine):
    loads = arriving(desk, new_store(engine), mode="merge", key="id")
    first = desk.write("1.csv", "id,v\n1,a\n2,a\n")
    loads.run()
    first.unlink()
    desk.write("2.csv", "id,v\n2,b\nA3,b\n")
    loads.run()
    assert loads.destination.sql("SELECT id, v FROM t ORDER BY id") == [
        ("1", "a"),
        ("2", "b"),
        ("A3", "b"),
    ]


def test_decimals_are_read_though_sqlite_keeps_them_as_text(desk, sqlite):
    loads = arriving(desk, sqlite, mode="append")
    desk.write("1.csv", "id;v\n1;1.234,5\n2;(2,75)\n")
    loads.run()
    desk.write("2.csv", "id;v\n3;\n")
    assert loads.run().notes == ()
    assert pairs(loads) == [(1, "1234.5"), (2, "-2.75"), (3, None)]


@pytest.mark.parametrize(
    ("type", "good", "bad", "stored"),
    [
        ("decimal(3,2)", "1.5", "n/a", "1.50"),
        ("decimal(3,2)", "1.5", "12.345", "1.50"),
        ("time", "14:05", "25:00", "14:05:00"),
    ],
)
def test_a_type_that_sqlite_lacks_is_checked(desk, sqlite, type, good, bad, stored):
    loads = arriving(desk, sqlite, columns={"v": {"type": type}}, on_bad_row="reject")
    desk.write("1.csv", f"id,v\n1,{good}\n2,{bad}\n")
    assert loads.run().rejected == 1 and pairs(loads) == [(1, stored)]


def test_data_that_is_left_out_for_being_hidden_is_pointed_out(desk, duckdb):
    for name in ("_steps.csv", "t/a.csv", "t/_other.csv", "t/_SUCCESS", "t/_log/0.json"):
        desk.write(name, "id\n1\n")
    workbook = openpyxl.Workbook()
    workbook.active.append(["id"])
    workbook.create_sheet("refunds").sheet_state = "hidden"
    workbook.save(book := desk.folder.parent / "book.xlsx")
    heard = []
    for source in (desk.folder, book):
        tablehaul.copy(source, duckdb.url, listeners=[heard.append]).raise_for_failure()
    assert [event.message for event in heard if isinstance(event, Notice)] == [
        "_steps.csv starts with _, and is left out unless `path` names it",
        "t/_other.csv starts with _, and is left out unless `path` names it",
        "book.xlsx: its hidden sheet 'refunds' is loaded only by name, with `sheet`",
    ]


@pytest.mark.parametrize("path", ["", "t", "t/*.parquet", "t/**/*.parquet", "**/*.parquet"])
@pytest.mark.parametrize("engine", LAKES)
def test_a_lakes_old_files_are_not_taken_for_its_rows(duckdb, new_store, desk, engine, path):
    lake = new_store(engine)
    duckdb.sql("CREATE TABLE t AS SELECT 1 AS id")
    for _ in range(2):
        tablehaul.copy(duckdb.url, lake.url).raise_for_failure()
    folder = next(found for found in lake.path.rglob("t") if any(found.rglob("*.parquet"))).parent
    path = path.replace("t/*.", "t/data/*.") if engine == "iceberg" else path
    tables = tablehaul.copy(f"{folder}/{path}", desk.store.url).tables
    assert tables and all("old and deleted rows" in table.error for table in tables)


@pytest.mark.parametrize("name", ["Copy of jan.csv", "jan_backup.csv", "jan - Kopie.csv"])
def test_more_names_of_a_copy(desk, name):
    for each in ("jan.csv", name):
        desk.write(each, "id,v\n1,a\n")
    loads = arriving(desk, desk.store)
    assert "is a copy of jan.csv" in loads.run().notes[0] and pairs(loads) == [(1, "a")]


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["id,v\n1,25/01/2025", "id,v\n2,02/14/2025"], [date(2025, 1, 25), date(2025, 2, 14)]),
        (["id;v\n1;1.250,50", "id,v\n2,3.75"], [Decimal("1250.5"), Decimal("3.75")]),
        (["id;v\n1;1.250,50", "id,v\n2,1.250"], [Decimal("1250.5"), Decimal("1.25")]),
    ],
)
def test_files_from_two_countries(desk, texts, values, at_once):
    loads = arriving(desk, desk.store, mode="append")
    for number, text in enumerate(texts):
        desk.write(f"{number}.csv", text)
        if not at_once:
            loads.run()
    loads.run()
    assert pairs(loads) == list(enumerate(values, 1))
    assert tablehaul.verify(loads.pipeline).ok


@pytest.mark.parametrize("at_once", [False, True])
def test_no_file_borrows_an_order_of_dates_that_others_lack(desk, at_once):
    loads = arriving(desk, desk.store, mode="append")
    desk.write("uk_jan.csv", "id,v\n1,25/01/2025")
    if not at_once:
        loads.run()
    desk.write("uk_feb.csv", "id,v\n2,03/02/2025")
    desk.write("us_feb.csv", "id,v\n3,02/14/2025")
    assert "uk_feb.csv can be read either way" in loads.attempt().error
    loads.settings["date_order"] = "day_first"
    loads.run()
    assert [day.isoformat()[5:] for _, day in pairs(loads)] == ["01-25", "02-03", "02-14"]


def test_a_file_borrows_an_order_only_from_those_with_its_delimiter(desk):
    loads = arriving(desk, desk.store, mode="append")
    desk.write("de_1.csv", "id;v\n1;25/01/2025")
    desk.write("us_1.csv", "id,v\n2,02/03/2025")
    assert "us_1.csv can be read either way" in loads.attempt().error
    desk.write("us_2.csv", "id,v\n3,02/14/2025")
    loads.run()
    desk.write("de_2.csv", "id;v\n4;02/03/2025")
    loads.run(verify=True)
    assert [day.isoformat()[5:] for _, day in pairs(loads)] == ["01-25", "02-03", "02-14", "03-02"]


def test_large_files_from_two_countries_and_a_column_that_stays_as_written(desk):
    for name, head, line in (
        ("de.csv", "d;a;b;x", "25/01/2025;0,25;1.234,5;"),
        ("us.csv", "d,a,b,x", "01/25/2025,0.25,1234.50,"),
    ):
        desk.write(name, f"{head}\n" + f"{line}{'x' * 200}\n" * 15_000)
    columns = {"a": {"rename": "total"}, "b": {"type": "text"}}
    arriving(desk, desk.store, mode="append", columns=columns).run(verify=True)
    assert desk.store.sql("SELECT DISTINCT d, total, b FROM t ORDER BY b") == [
        (date(2025, 1, 25), Decimal("0.25"), text) for text in ("1.234,5", "1234.50")
    ]


def test_booleans_in_other_words_verify(desk):
    loads = arriving(desk, desk.store, mode="append")
    for number, text in enumerate(["id,v\n1,true\n2,false", "id,v\n3,Y\n4,N"]):
        desk.write(f"{number}.csv", text)
        loads.run()
    assert [value for _, value in pairs(loads)] == [True, False] * 2
    assert tablehaul.verify(loads.pipeline).ok


def test_thousands_with_a_point_are_not_taken_for_fractions(desk):
    loaded = desk.load("item\tcount\nscrew\t1.250\nnut\t980\nnail\t12.000\n", "t.tsv")
    assert loaded.column("count") == ["1.250", "980", "12.000"] and "decimal comma" in loaded.notes


@pytest.mark.parametrize("name", ["license_sales.csv", "changelog.csv", "manifest_2025-01-31.csv"])
def test_data_that_is_named_like_a_note(desk, name):
    for each in (name, f"t/{name}", "t/LICENSE-MIT", "t/manifest.json"):
        desk.write(each, "id\n1\n")
    tables = tablehaul.copy(desk.folder, desk.store.url).raise_for_failure().tables
    assert [table.rows for table in tables] == [1, 1]
