"""The keys of files: written anew by another program, or repeated."""

import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import tablehaul
from tests.conftest import LAKES, SQL_ENGINES, WAREHOUSES
from tests.files import arriving, pairs

MASKED = {"columns": {"id": {"mask": "hash"}}, "mask_key": "k" * 32}


def arrive(desk, loads, days, head="id;v"):
    """The error of the last file's run."""
    for day, ids in enumerate(days):
        desk.write(f"o_{day}.csv", f"{head}\n" + "".join(f"{id};x\n" for id in ids.split()))
        if day < len(days) - 1:
            loads.run()
    return loads.attempt().error


@pytest.mark.parametrize("one_by_one", [True, False])
@pytest.mark.parametrize("ends", [("", ".0"), (".0", ""), ("", ",0")], ids=str)
@pytest.mark.parametrize(("key", "last"), [("id", 1234567890123456), ("product_code", 20)])
def test_keys_as_pandas_writes_them_are_the_same_keys(desk, key, last, ends, one_by_one):
    loads = arriving(desk, desk.store, mode="merge", key=key)
    for day, end in enumerate(ends, 1):
        desk.write(f"o_2025-02-0{day}.csv", f"{key};v\n1{end};day {day}\n{last}{end};day {day}")
        if one_by_one or day == 2:
            loads.run(verify=True)
    assert pairs(loads) == [(1, "day 2"), (last, "day 2")]


@pytest.mark.parametrize("one_by_one", [True, False])
@pytest.mark.parametrize(
    ("format", "keys"),
    [
        ("csv", ("007 120 1000", "7 120")),
        ("csv", ("7 120", "007 120")),
        ("csv", ("007 A1", "0007")),
        ("csv", ("7 A1", "7.00")),
        ("csv", ("02134 10001 0", "2134 10001 0")),
        ("csv", ("001 002", "001 2")),
        ("csv", ("00123 789", "123 789")),
        ("csv", ("+14155550100", "14155550100")),
        ("csv", ("-007 A1", "-7")),
        ("csv", ("-7 A1", "-7.0")),
        ("csv", ("1.50 2.25", "1.5 2.25")),
        ("csv", ("'007 '120", "007 120")),
        ("csv", ('="007" ="120"', "7 120")),
        ("jsonl", ("7 8", "7.0 8.0")),
    ],
    ids=str,
)
def test_keys_that_a_program_has_written_anew_do_not_land_twice(desk, format, keys, one_by_one):
    loads = arriving(desk, desk.store, path="o_*", mode="merge", key="id")
    head, row = ("id,v\n", "%s,%s\n") if format == "csv" else ("", '{"id":"%s","v":"%s"}\n')
    for day, ids in enumerate(keys, 1):
        rows = "".join(row % (id, f"day {day}") for id in ids.split())
        file = desk.write(f"o_2025-02-0{day}.{format}", head + rows)
        if one_by_one and day == 1:
            loads.run()
            file.unlink()
    assert "one row could land twice" in loads.attempt().error
    stated = {"columns": {"id": {"type": "text"}}, "changed_files": "replace"}
    (loads := arriving(desk, desk.store, path="o_*", mode="merge", key="id", **stated)).run()
    assert set(loads.ids()) == set(" ".join(keys).split())


def test_keys_that_lost_their_zeros_can_be_read_as_numbers(desk):
    desk.write("o_1.csv", "id,v\n007,old\n120,old\n")
    arriving(desk, desk.store, mode="merge", key="id").run()
    desk.write("o_2.csv", "id,v\n7,new\n")
    loads = arriving(desk, desk.store, mode="merge", key="id", columns={"id": {"format": "0.0"}})
    loads.run(rebuild=True)
    assert pairs(loads) == [(7, "new"), (120, "old")]


@pytest.mark.parametrize("engine", [*SQL_ENGINES, "delta", "snowflake"])
def test_a_key_that_lost_its_zeros_is_found_in_the_table(desk, new_store, engine):
    loads = arriving(desk, new_store(engine), mode="merge", key="id")
    for day, id in enumerate(["00123", "456", "123"]):
        desk.write(f"o_{day}.csv", f"id,v\n{id},x\n")
        error = loads.attempt().error
    assert "o_2.csv has the key 123, and an earlier file 00123" in error
    assert sorted(loads.ids()) == ["00123", "456"]


@pytest.mark.parametrize(
    "keys",
    [
        ("007 7", "7", "007"),
        ("007", "120", "1000 A1"),
        ("250.0 250.1", "486"),
        ("0123", "777"),
        ("007 -008", "-7 8"),
    ],
    ids=str,
)
def test_keys_with_zeros_that_raise_no_doubt(desk, keys):
    loads = arriving(desk, desk.store, mode="merge", key="id")
    for day, ids in enumerate(keys, 1):
        desk.write(f"o_{day}.csv", "id,v\n" + "".join(f"{id},x\n" for id in ids.split()))
        loads.run(verify=True)
    assert set(loads.ids()) == set(" ".join(keys).split())


def test_keys_with_a_point_are_text_once_one_has_a_fraction(desk):
    loads = arriving(desk, desk.store, mode="merge", key="id")
    desk.write("a.csv", "id,v\n" + "".join(f"{n}.0,{'x' * 200}\n" for n in range(1, 60_001)))
    loads.run()
    with (desk.folder / "a.csv").open("a") as file:
        file.write("1.1,x\n1.10,x\n")
    assert "--rebuild" in loads.attempt().error
    assert loads.run(rebuild=True).inserted == 60_002
    assert {"1.0", "1.1", "1.10"} <= set(loads.ids())


@pytest.mark.parametrize(("other", "power"), [("7", "E+14"), ("A1", "E+14"), ("7", "e+014")])
@pytest.mark.parametrize("is_first", [False, True])
def test_long_keys_that_a_spreadsheet_has_rounded(desk, other, power, is_first):
    loads = arriving(desk, desk.store, mode="merge", key="id")
    if not is_first:
        desk.write("o_1.csv", f"id,v\n400638133393101,x\n{other},x\n")
        loads.run()
    desk.write("o_2.csv", f"id,v\n4.00638{power},x\n4.00638{power},y\n{other},x\n")
    assert "a spreadsheet has rounded" in loads.attempt().error


@pytest.mark.parametrize("column", [{}, {"format": "0.0"}], ids=str)
def test_a_masked_key_that_lost_its_zeros_stops_unseen(desk, column):
    masks = {"columns": {"id": {"mask": "hash", **column}}, "mask_key": "k" * 32}
    loads = arriving(desk, desk.store, mode="merge", key="id", **masks)
    for day, id in enumerate(["0081736", "81736"]):
        desk.write(f"o_{day}.csv", f"id,v\n{id},x\n")
    error = loads.attempt().error
    assert "one row could land twice" in error and "81736" not in error


def test_decimal_keys_of_another_country_do_not_land_twice(desk):
    loads = arriving(desk, desk.store, mode="merge", key="id")
    desk.write("o_1.csv", "id;v\n1.5;x\n2.25;x\n")
    loads.run()
    desk.write("o_2.csv", "id;v\n1,5;y\n2,25;y\n")
    assert "one row could land twice" in loads.attempt().error


def test_a_masked_decimal_key_may_end_in_a_zero(desk):
    masks = {"columns": {"id": {"mask": "hash"}}, "mask_key": "k" * 32}
    loads = arriving(desk, desk.store, mode="merge", key="id", **masks)
    for day, id in enumerate(["1.25", "3.50"]):
        desk.write(f"o_{day}.csv", f"id,v\n{id},x\n2.75,x\n")
        loads.run()
    assert len(loads.ids()) == 3


def test_versions_in_later_files_are_other_keys(desk):
    loads = arriving(desk, desk.store, mode="merge", key="version")
    for day, version in enumerate(["1.1", "1.10"]):
        desk.write(f"o_{day}.csv", f"version,v\n{version},x\n")
        loads.run()
    assert pairs(loads) == [("1.1", "x"), ("1.10", "x")]


@pytest.mark.parametrize(
    "days",
    [
        ("0081736 5", "81736"),
        ("81736 005", "0081736"),
        ("81736.50 2.25", "81736.5"),
        ("81736,500 2,125", "81736.5"),
        ("'0081736 5", "81736"),
        ('="81736" 5', "81736"),
        ("-0081736 -5", "-81736"),
        ("81736.0 5", "81736"),
    ],
    ids=str,
)
def test_a_masked_key_is_sought_in_every_form_that_was_loaded(desk, days):
    loads = arriving(desk, desk.store, mode="merge", key="id", **MASKED)
    error = arrive(desk, loads, days)
    assert "one row could land twice" in error and "81736" not in error
    assert len(loads.ids()) == 2


def test_masked_keys_of_a_new_form_that_are_no_earlier_ones(desk):
    loads = arriving(desk, desk.store, mode="merge", key="id", **MASKED)
    assert arrive(desk, loads, ["007 008 A1", "9 10.0", "007 9"]) is None
    assert len(loads.ids()) == 5


@pytest.mark.parametrize("masks", [{}, MASKED], ids=["plain", "masked"])
@pytest.mark.parametrize(
    ("days", "is_twin"),
    [
        (("001;7;2025-01-31", "1;8;2025-01-31"), False),
        (("001;7;2025-01-31", "1;7;2025-02-01"), False),
        (("001;7;2025-01-31", "1;7;2025-01-31"), True),
        (("001;007;2025-01-31", "1;7;2025-01-31"), True),
        (("001;;2025-01-31 2;A;2025-01-31", "1;;2025-01-31"), True),
    ],
    ids=str,
)
def test_a_key_of_several_columns_is_compared_whole(desk, days, is_twin, masks):
    loads = arriving(desk, desk.store, mode="merge", key=["id", "shop", "day"], **masks)
    error = arrive(desk, loads, days, head="id;shop;day;v")
    assert "one row could land twice" in error if is_twin else len(loads.ids()) == 2


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("masks", [{}, MASKED], ids=["plain", "masked"])
def test_long_keys_that_a_spreadsheet_has_cut_to_fifteen_digits(desk, order, masks):
    days = ["1234567890123456789 1334567890123456781", "1234567890123450000 1334567890123450000"]
    loads = arriving(desk, desk.store, mode="merge", key="id", **masks)
    assert "only zeros after the fifteenth digit" in arrive(desk, loads, days[::order])
    assert len(loads.ids()) == 2


def test_long_keys_may_end_in_zeros(desk):
    days = ["1234567890123451 1234567890123452", "1234567890123460", "1234567890123470"]
    loads = arriving(desk, desk.store, mode="merge", key="id")
    assert arrive(desk, loads, days) is None
    assert len(loads.ids()) == 4


def test_keys_from_standard_input_are_compared_too(duckdb):
    def piped(key):
        command = ["copy", "-", duckdb.url, "--to", "t", "--mode", "merge", "--key", "id"]
        return subprocess.run(
            [sys.executable, "-m", "tablehaul", *command],
            input=f"id,v\n{key},x\n",
            capture_output=True,
            text=True,
        )

    assert piped("007").returncode == piped("8").returncode == 0
    for key, cause in (("7", "could land twice"), ("4.00638E+12", "has rounded")):
        ended = piped(key)
        assert ended.returncode and cause in " ".join((ended.stdout + ended.stderr).split())
    assert duckdb.rows("t") == [("007", "x"), ("8", "x")]


@pytest.mark.parametrize("engine", [*SQL_ENGINES, "parquet", "delta"])
@pytest.mark.parametrize(
    "settings", [{"key": "id"}, {"key": "id", "cursor": "v"}, {"cursor": "v"}], ids=str
)
def test_an_append_with_a_key_or_a_cursor_adds_no_row_again(desk, new_store, engine, settings):
    loads = arriving(desk, new_store(engine), mode="append", **settings)
    desk.write("a.csv", "id,v\n1,1\n2,2\n2,2\n")
    loads.run()
    desk.write("a.csv", "id,v\n1,1\n2,2\n3,3\n")
    desk.write("b.csv", "id,v\n4,4\n")
    loads.run()
    desk.write("c.csv", "id,v\n3,3\n5,5\n")
    assert "c.csv repeats 1 of the earlier files' rows" in loads.attempt().error
    assert "c.csv repeats 1" in loads.attempt(full_refresh=True).error
    assert loads.ids() == [1, 2, 3, 4]


@pytest.mark.parametrize("engine", [*SQL_ENGINES, "parquet", "delta"])
@pytest.mark.parametrize("days", [("001 002", "2 3"), ("1 2", "002 003"), ("A1 2", "2.0")], ids=str)
@pytest.mark.parametrize("settings", [{"key": "id"}, {"cursor": "v"}], ids=str)
def test_an_append_knows_a_row_whose_number_is_written_anew(
    desk, new_store, engine, days, settings
):
    loads = arriving(desk, new_store(engine), mode="append", **settings)
    for day, ids in enumerate(days):
        desk.write(f"o_{day}.csv", "id,v\n" + "".join(f"{id},1\n" for id in ids.split()))
        error = loads.attempt().error
    assert "o_1.csv" in error and "`type: text`" in error
    assert len(loads.ids()) == 2
    loads.settings["columns"] = {"id": {"type": "text"}}
    loads.run()
    names, rows = loads.destination.read("t")
    assert sorted(row[names.index("id")] for row in rows) == sorted(" ".join(days).split())


@pytest.mark.parametrize(
    ("days", "settings", "cause"),
    [
        (["4006381333931", "4.00638E+12"], {}, "has rounded"),
        (["2234567890123456781 3234567890123456782", "2234567890123450000 3234567890123450000"],
         {}, "fifteenth"),
        (["007", "7"], MASKED, "in a second way"),
    ],
    ids=["rounded", "cut", "masked"],
)  # fmt: skip
def test_an_append_stops_at_the_keys_that_a_merge_stops_at(desk, days, settings, cause):
    loads = arriving(desk, desk.store, mode="append", key="id", **settings)
    assert cause in arrive(desk, loads, days)
    assert len(loads.ids()) == len(days[0].split())


@pytest.mark.parametrize("one_by_one", [True, False])
def test_an_append_knows_a_row_that_comes_again_with_a_new_column(desk, one_by_one):
    loads = arriving(desk, desk.store, mode="append", cursor="d")
    desk.write("a.csv", "d,v\n2025-01-01,x\n2025-01-02,y\n")
    if one_by_one:
        loads.run()
    desk.write("b.csv", "d,v,n\n2025-01-02,y,1\n2025-01-03,z,1\n")
    assert "b.csv repeats 1" in loads.attempt().error
    desk.write("b.csv", "d,v,n\n2025-01-03,z,1\n")
    loads.run()
    assert len(loads.ids()) == 3


def test_an_appended_file_that_is_saved_anew_replaces_its_rows(desk):
    loads = arriving(desk, desk.store, mode="append", key="id")
    for ids in (["001", "002"], ["1", "2"]):
        desk.write("a.csv", "id,v\n" + "".join(f"{id},x\n" for id in ids))
        loads.run()
        assert loads.ids() == ids


def test_files_that_overlap_can_be_merged_instead(desk):
    loads = arriving(desk, desk.store, mode="append", key="id")
    assert "`mode: merge`" in arrive(desk, loads, ["1 2 3 4", "3 5"])
    loads.settings["mode"] = "merge"
    loads.run()
    assert loads.ids() == [1, 2, 3, 4, 5]


def test_an_append_of_files_keeps_each_version_of_a_key(desk):
    loads = arriving(desk, desk.store, mode="append", key="id", cursor="v")
    for version in (1, 2):
        desk.write(f"{version}.csv", f"id,v\n1,{version}\n")
        loads.run()
    assert pairs(loads) == [(1, 1), (1, 2)]


@pytest.mark.parametrize("engine", [*SQL_ENGINES, *LAKES, *WAREHOUSES])
def test_rows_that_a_short_key_merges_are_counted(desk, new_store, engine):
    loads = arriving(desk, new_store(engine), mode="merge", key="id")
    note = "source rows that give way to a later one with the same `key`: {}"
    for id, lines in ((1, 3), (2, 2)):
        desk.write(f"{id}.csv", "id,line\n" + "".join(f"{id},{n}\n" for n in range(lines)))
        assert note.format(lines - 1) in loads.run().notes
    assert note.format(3) in tablehaul.verify(loads.pipeline).tables[0].notes


LONG_IDS = [int(f"{n}34567890123457") for n in range(11, 31)]


@pytest.mark.parametrize("mode", ["append", "merge"])
@pytest.mark.parametrize("tail", ["", "77"], ids=["16 digits", "18 digits"])
@pytest.mark.parametrize("kind", ["xlsx", "csv", "parquet"])
def test_long_keys_that_went_through_floats_stop_the_table(desk, mode, tail, kind):
    ids = [f"{id}{tail}" for id in LONG_IDS]
    loads = arriving(desk, desk.store, path="o_*", mode=mode, key="id")
    desk.write("o_1.csv", "id\n" + "\n".join(ids) + "\n")
    loads.run()
    cut = [float(id[:15].ljust(len(id), "0")) for id in ids]
    if kind == "csv":
        desk.write("o_2.csv", "id\n" + "".join(f"{id:.14E}\n" for id in cut))
    elif kind == "parquet":
        pq.write_table(pa.table({"id": cut}), desk.folder / "o_2.parquet")
    else:
        with xlsxwriter.Workbook(desk.folder / "o_2.xlsx") as book:
            book.add_worksheet().write_column(0, 0, ["id", *cut])
    # Floats that are small enough to be exact are of another type than the column.
    cause = "cannot hold" if kind == "parquet" and not tail else "spreadsheet"
    assert cause in loads.attempt().error
    assert list(map(str, loads.ids())) == ids


@pytest.mark.parametrize("mode", ["append", "merge"])
@pytest.mark.parametrize(
    "days",
    [("1980-01-13", "1/13/1980"), ("01/13/1980", "1/13/1980"), ("1234567", "1,234,567")],
    ids=str,
)
def test_a_masked_key_that_is_written_in_another_style_stops_the_table(desk, mode, days):
    loads = arriving(desk, desk.store, mode=mode, key="id", **MASKED)
    assert "in two ways" in arrive(desk, loads, days)
    assert len(loads.ids()) == 1


@pytest.mark.parametrize(
    "days", [("1/13/1980", "11/2/1981", "12/12/1982"), ("1980-01-13 1/14/1980", "1/15/1980")]
)
def test_masked_dates_in_the_styles_of_the_first_file_go_on(desk, days):
    loads = arriving(desk, desk.store, mode="merge", key="id", **MASKED)
    assert arrive(desk, loads, days) is None
    assert len(loads.ids()) == 3


@pytest.mark.parametrize(
    ("rows", "settings", "cause"),
    [
        (["4006381333931,x,1", "4.00638E+12,x,1"], {}, "has rounded"),
        (["1,x,008", "1,x,8"], {"columns": {"pin": {"mask": "hash"}}}, "a second way"),
        (["1,0420,008", "1,420,8"], {"columns": {"p*": {"mask": "hash"}}}, "land twice"),
        (['1,"",8', "1,,8"], {}, "repeats 1"),
    ],
    ids=["rounded", "masked", "masked and plain", "empty"],
)
def test_an_append_with_only_a_cursor_knows_a_row_that_was_saved_anew(desk, rows, settings, cause):
    loads = arriving(desk, desk.store, mode="append", cursor="day", mask_key="k" * 32, **settings)
    for day, row in enumerate(rows):
        desk.write(f"o_{day}.csv", f"id,v,pin,day\n{row},2025-01-01\n")
        error = loads.attempt().error
    assert cause in error
    assert len(loads.ids()) == 1


@pytest.mark.parametrize(
    ("settings", "header"),
    [
        ({"exclude": ["id"]}, "id,v,day"),
        ({"columns": {"id": {"mask": "null"}}}, "id,v,day"),
        ({"cursor": "day", "exclude": ["day"]}, "id,v,day"),
        ({}, "order_id,v,day"),
    ],
    ids=["excluded", "null", "cursor excluded", "renamed"],
)
def test_an_append_whose_key_is_not_loaded_compares_the_rest(desk, settings, header):
    loads = arriving(desk, desk.store, mode="append", key="id", **settings)
    desk.write("a.csv", "id,v,day\n1,x,2025-01-01\n")
    loads.run()
    desk.write("b.csv", f"{header}\n1,x,2025-01-01\n2,y,2025-01-02\n")
    assert "b.csv repeats 1" in loads.attempt().error


@pytest.mark.parametrize("setting", ["key", "cursor"])
def test_an_append_stops_at_a_key_that_no_file_has(desk, setting):
    loads = arriving(desk, desk.store, mode="append", **{setting: "idd"})
    assert f"`{setting}` names 'idd'" in arrive(desk, loads, ["1"])


@pytest.mark.parametrize("loaded", [0, 1, 2])
def test_two_files_are_compared_by_all_that_both_have(desk, loaded):
    loads = arriving(desk, desk.store, mode="append", cursor="day")
    files = ["day,event\n1,login\n", "day,event,user\n2,login,ann\n", "day\n"]
    for at, content in enumerate([*files, "user,day,event\nbob,2,login\n"]):
        if at == loaded > 0:
            loads.run()
        desk.write(f"{at}.csv", content)
    last = desk.write("4.csv", "day,event,user\n2,login,bob\n")
    assert "4.csv repeats 1 of the earlier files' rows (by day, " in loads.attempt().error
    last.unlink()
    loads.run()
    assert len(loads.ids()) == 3


WITH_SECONDS = [f"{id},2025-01-14 10:1{id}:12" for id in range(3)]
WITHOUT_SECONDS = [f"{id},1/14/2025 10:1{id}" for id in range(2, 5)]


@pytest.mark.parametrize("engine", [*SQL_ENGINES, "parquet"])
@pytest.mark.parametrize("key", [{}, {"key": "id"}], ids=str)
@pytest.mark.parametrize("order", [1, -1])
def test_an_append_knows_a_row_whose_seconds_were_dropped(desk, new_store, engine, key, order):
    loads = arriving(desk, new_store(engine), mode="append", cursor="at", **key)
    for day, rows in enumerate([WITH_SECONDS, WITHOUT_SECONDS][::order]):
        desk.write(f"o_{day}.csv", "\n".join(["id,at", *rows, ""]))
        error = loads.attempt().error
    assert "o_1.csv repeats 1" in error
    assert len(loads.ids()) == 3


def test_times_of_one_minute_differ_where_both_files_have_seconds(desk):
    loads = arriving(desk, desk.store, mode="append", key="id", cursor="at")
    later = [row.replace(":12", ":30") for row in WITH_SECONDS[:2]]
    for day, rows in enumerate([WITH_SECONDS, later, [*WITHOUT_SECONDS[1:], "9,1/15/2025 8:00"]]):
        desk.write(f"o_{day}.csv", "\n".join(["id,at", *rows, ""]))
    desk.write("o_3.csv", "id,at\n0,2025-01-14 10:10:00\n")
    loads.run()
    assert len(loads.ids()) == 9


@pytest.mark.parametrize(
    ("added", "settings", "is_repeat"),
    [
        ({"file_name": True}, {"key": ["added", "id"]}, False),
        ({"file_name": True}, {"key": "id", "cursor": "added"}, False),
        ({"file_name": True}, {"cursor": "id"}, True),
        ({"load_time": True}, {"key": "id", "cursor": "added"}, False),
        ({"value": "north"}, {"key": ["added", "id"]}, True),
    ],
    ids=str,
)
def test_an_appends_key_may_have_an_added_column(desk, added, settings, is_repeat):
    loads = arriving(desk, desk.store, mode="append", columns={"added": added}, **settings)
    error = arrive(desk, loads, ["1", "1 2"])
    assert "repeats 1" in error if is_repeat else error is None
    assert len(loads.ids()) == (1 if is_repeat else 3)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("secret", ["2024-12-24|call back", "12/24/2024|no answer"]),
        ("secret", ["612345678", "699.111.222"]),
        ("secret", ["1/05/1980", "2/06/1981|10/07/1982"]),
        ("particle_number", ["6.022e23", "6.022E+23"]),
        ("in_reply_to_id", ["1.2e+18", "1.3e+18"]),
    ],
    ids=str,
)
def test_an_append_with_only_a_cursor_takes_odd_values_in_other_columns(desk, column, values):
    masks = {"columns": {column: {"mask": "hash"}}} if column == "secret" else {}
    loads = arriving(desk, desk.store, mode="append", cursor="day", mask_key="k" * 32, **masks)
    for day, own in enumerate(values):
        rows = "".join(f"{day};{value}\n" for value in own.split("|"))
        desk.write(f"o_{day}.csv", f"day;{column}\n{rows}")
        assert loads.run().rows == len(own.split("|"))


def test_whole_minutes_whose_seconds_are_written_out_have_lost_none(desk):
    loads = arriving(desk, desk.store, mode="append", key="sensor", cursor="at")
    for day, times in enumerate([["00:00", "01:00", "02:00"], ["02:30"]]):
        desk.write(f"o_{day}.csv", "sensor,at\n" + "".join(f"1,2025-01-14 10:{t}\n" for t in times))
        loads.run()
    assert len(loads.ids()) == 4
