"""Which of a key's rows in files is the latest."""

import gzip
import itertools
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tablehaul
from tests.conftest import GENERIC, LAKES, SQL_ENGINES, WAREHOUSES
from tests.files import arriving, pairs
from tests.loads import Loads

DAY = 86_400


def merging(desk, names, step):
    for at, name in enumerate(names):
        time = 100 * DAY + at * step
        os.utime(desk.write(name, f"id,v\n1,{name}\n"), (time, time))
    return arriving(desk, desk.store, mode="merge", key="id")


def assert_the_last_wins(desk, names, step):
    loads = merging(desk, names, step)
    for options in ({}, {"full_refresh": True}):
        loads.run(**options)
        assert pairs(loads) == [(1, names[-1])]


@pytest.mark.parametrize("step", [DAY, 0, -DAY], ids=["in turn", "together", "backwards"])
@pytest.mark.parametrize(
    "names",
    [
        ["p_12-31-2024.csv", "p_01-02-2025.csv"],
        ["p_31.01.2025.csv", "p_1.2.2025.csv"],
        ["p_20250131090000.csv", "p_20250131100000.csv"],
        ["z_2025-01-31T09-30.csv", "a_2025-01-31T10-00.csv"],
        ["full_2025-01-01.csv", "delta_2025-01-02.csv"],
        ["p_31-Jan-2026.csv", "p_02-Feb-2026.csv"],
        ["R 2026-01-05 9.30 AM.csv", "R 2026-01-05 12.15 PM.csv", "R 2026-01-05 2.15 PM.csv"],
        ["o_2025-10-26T025000+0200.csv", "o_2025-10-26T021500+0100.csv"],
        ["o_2025-11-02T015000-0400.csv", "o_2025-11-02T011500-0500.csv"],
        ["o_2025-03-08_2025-03-14.csv", "o_2025-03-01_2025-03-31.csv"],
        ["o_20250301_20250309093000.csv", "o_20250302_20250303093000.csv"],
        ["o_30-01-2026_1102.csv", "o_31-01-2026_0105.csv", "o_31-01-2026_1402.csv"],
        ["o_01_30_2026_11_02_00.csv", "o_01_31_2026_01_05_00.csv"],
        ["o_30Jan2026_1102.csv", "o_31Jan2026_0105.csv"],
        ["s_1204_2026-01-30.csv", "s_1101_2026-01-31.csv"],
        ["o_2026-01-30_since_2020-01-01.csv", "o_2026-01-31_since_2020-01-01.csv"],
        ["o_251231.csv", "o_260101.csv"],
        ["o_311225.csv", "o_010126.csv"],
        ["o_24.01.26.csv", "o_1.2.26.csv"],
        ["o_12-31-25.csv", "o_01-02-26.csv"],
        ["o_31Dec25.csv", "o_01Jan26.csv"],
        ["o_2025W52.csv", "o_2026W01.csv"],
        ["o_1770781000.csv", "o_1770782000.csv"],
        ["o_2025-12.csv", "o_2026-01.csv"],
        ["P January 28 2026.csv", "P 3 February 2026.csv"],
    ],
    ids=" ".join,
)
def test_dates_in_names_tell_the_order(desk, names, step):
    assert_the_last_wins(desk, names, step)


@pytest.mark.parametrize("step", [DAY, 0], ids=["in turn", "together"])
@pytest.mark.parametrize(
    "names",
    [
        ["export.csv", "export (1).csv", "export (2).csv"],
        ["prices.csv", "prices-2.csv"],
        ["Jan.csv", "February.csv", "Mar.csv", "Apr.csv"],
        ["Dec 2024.csv", "Jan 2025.csv"],
        ["part2.csv", "part10.csv"],
        ["9_start.csv", "10_fix.csv"],
        ["Q4 2024.csv", "Q1 2025.csv"],
        ["12-2024.csv", "01-2025.csv"],
    ],
    ids=" ".join,
)
def test_names_that_suggest_their_order(desk, names, step):
    assert_the_last_wins(desk, names, step)


@pytest.mark.parametrize(
    "names",
    [
        ["prices_old.csv", "prices.csv"],
        ["export (1).csv", "export.csv"],
        ["Dec.csv", "Jan.csv"],
        ["p_02-01-2025.csv", "p_01-02-2025.csv"],
        ["p_31.01.26.csv", "p_02.02.26.csv"],
        ["part-9f3a.csv", "part-1b2c.csv"],
    ],
    ids=" ".join,
)
def test_other_files_go_by_their_times(desk, names):
    assert_the_last_wins(desk, names, DAY)


@pytest.mark.parametrize(
    ("names", "step"),
    [
        (["week52.csv", "week01.csv"], DAY),
        (["part2.csv", "part10.csv"], -DAY),
        (["p_09-01-2026.csv", "p_03-02-2026.csv"], 0),
        (["north.csv", "east.csv"], 0.1),
    ],
    ids=str,
)
def test_an_order_that_is_in_doubt_stops_a_merge_only_if_it_matters(desk, names, step):
    loads = merging(desk, names, step)
    assert "leave their order in doubt" in loads.attempt().error
    loads.settings["key"] = "v"
    assert loads.run(verify=True).inserted == 2


@pytest.mark.parametrize(
    "form",
    [
        "o_2026-01-31_0{}",
        "o_2026-01-31T0{}-30-00",
        "202601310{}",
        "2026-01-31/0{}",
        "2026/01/31/0{}/o",
        "year=2026/month=01/day=31/hour=0{}/o",
        "o_2026-01-0{}_{job}",
        "dt=2026-01-0{}/part-00000-{job}-c000",
        "o_2026-0{}",
        "o_1{}.03.2026",
        "o_0{}-03-2026",
        "o_03-1{}-2026",
        "o_1{}Mar2026",
        "o_177078{}000",
        "o_000{}",
        "2026/01/31/o_20260131T0{}0000",
        "2026-01-31/orders_0{}00",
        "year=2026/month=1/day=31/hour={}/o",
        "o_31-01-2026_0{}00",
        "o_202601310{}0000123",
        "2026/03/orders_1{}",
        "o_0{}-2026",
        "o_260{}28",
        "o_2{}0326",
        "o_0{}.01.26",
        "o_01-2{}-26",
        "o_2{}-Jan-26",
        "o_260131_0{}00",
        "o_2601310{}0000",
        "s_483920_26-0{}-15",
        "o_26031{}_100234",
        "s100224_26031{}",
    ],
)
def test_a_file_that_comes_late_takes_its_place(desk, form):
    loads = arriving(desk, desk.store, mode="merge", key="id", path="**/*.csv")
    paths = {}
    for turn, job in ((1, "ab3f"), (4, "77de"), (3, "cafe"), (2, "c91e")):
        name = form.format(turn, job=job)
        paths[turn] = desk.write(f"{name}.csv", f"id,v\n0,at {turn}\n{turn},new\n")
        if turn == 2:
            content = paths[4].read_bytes()
            paths[4].unlink()
            assert "could undo the rows of" in loads.attempt().error
            paths[4].write_bytes(content)
        loads.run(verify=True)
    assert pairs(loads) == [(0, "at 4"), *((turn, "new") for turn in (1, 2, 3, 4))]


@pytest.mark.parametrize(
    "form", ["year=2026/month=1/day={}/o", "o_2026-W0{}", "o_177078{}000", "o_26010{}"]
)
def test_a_file_of_a_certain_time_keeps_its_place_when_it_changes(desk, form):
    loads = arriving(desk, desk.store, mode="merge", key="id", path="**/*.csv")
    for day, value in ((1, "first"), (2, "second"), (1, "first again")):
        desk.write(f"{form.format(day)}.csv", f"id,v\n1,{value}\n")
        loads.run()
    assert pairs(loads) == [(1, "second")]


@pytest.mark.parametrize(
    "names",
    [
        ["week51.csv", "week52.csv", "week01.csv"],
        ["store_2021.csv", "store_2014.csv"],
        ["s_2024.csv", "s_2025.csv", "corrections_2024.csv"],
        ["job_310522.csv", "job_441107.csv", "job_221130.csv"],
        ["job_260105.csv", "job_268830.csv", "job_260103.csv"],
        ["o_30.01.26.csv", "o_31.01.26.csv", "o_01.02.26.csv"],
        ["p_v1.2.20.csv", "p_v1.2.21.csv", "p_v1.3.20.csv"],
        ["p_1.2.21.csv", "p_1.3.20.csv"],
        ["o_26.03.25.csv", "o_26.01.26.csv"],
        ["export_10322.csv", "export_98100.csv", "export_48213.csv"],
        ["p_11-01-2026.csv", "p_12-01-2026.csv", "p_01-02-2026.csv"],
        ["o_2026-01-31_4821.csv", "o_2026-01-31_2210.csv", "o_2026-01-31_0937.csv"],
        ["o_2026-01-31_07AM.csv", "o_2026-01-31_12PM.csv", "o_2026-01-31_05PM.csv"],
        ["delta_2026-01-02.csv", "delta_2026-01-03.csv", "full_2026-01.csv"],
    ],
    ids=" ".join,
)
def test_a_file_whose_name_only_sorts_earlier_is_the_latest(desk, names):
    for name in names:
        (loads := merging(desk, [name], 0)).run()
    assert pairs(loads) == [(1, names[-1])]


@pytest.mark.parametrize(
    ("day", "times", "minutes"),
    [
        ("20260131", ["0900", "1200", "0300", "0600"], 180),
        ("20260131", ["0200", "0800", "0200", "0800"], 360),
        ("20260131", ["1200", "0600", "1200"], 360),
        ("20261025", ["0225", "0245", "0205"], 20),
    ],
    ids=["no AM or PM", "names twice", "noon", "the clocks go back"],
)
def test_times_that_go_round_the_clock(desk, day, times, minutes):
    loads = arriving(desk, desk.store, mode="merge", key="id")
    for turn, time in enumerate(times):
        written = 100 * DAY + turn * minutes * 60 + turn % 2 * 90
        os.utime(desk.write(f"o_{day}_{time}.csv", f"id,v\n1,{turn}\n"), (written, written))
        loads.run()
        assert pairs(loads) == [(1, turn)]
    loads.run(full_refresh=True)
    assert pairs(loads) == [(1, turn)]


@pytest.mark.parametrize(
    "sent",
    [
        [("30_0200", 2), ("30_1000", 10), ("31_1000", 34), ("31_0200", 38)],
        [("31_0900", 9), ("31_1100", 11), ("31_0100", 13), ("31_0900", 16)],
    ],
    ids=["twelve hours late", "corrected after noon"],
)
def test_a_mornings_file_that_comes_in_the_afternoon_keeps_its_place(desk, sent):
    loads = arriving(desk, desk.store, mode="merge", key="id")
    for turn, (name, hour) in enumerate(sent):
        os.utime(desk.write(f"o_202601{name}.csv", f"id,v\n1,{turn}\n"), (hour * 3600,) * 2)
        loads.run()
    assert pairs(loads) == [(1, 2)]


def test_a_key_that_is_withdrawn_from_a_file_is_a_deleted_row(desk):
    loads = arriving(desk, desk.store, mode="merge", key="id", deletes="hard")
    desk.write("o_2026-01-30.csv", "id,v\n1,right\n")
    for rows in ("1,wrong\n2,wrong\n3,right\n", "3,right\n"):
        desk.write("o_2026-01-31.csv", f"id,v\n{rows}")
        loads.run(verify=True)
    assert pairs(loads) == [(1, "right"), (3, "right")]


def test_a_late_file_of_another_series(desk):
    merging(desk, ["delta_2026-01-03.csv"], 0).run()
    (loads := merging(desk, ["full_2026-01-01.csv"], 0)).run()
    assert pairs(loads) == [(1, "delta_2026-01-03.csv")]
    (desk.folder / "delta_2026-01-03.csv").unlink()
    desk.write("west_2026-01-02.csv", "id,v\n2,lagging\n")
    assert loads.run().inserted == 1


@pytest.mark.parametrize(
    "form", ["{}/s_2026-01-0{}", "store={}/dt=2026-01-0{}/s", "s{}_2026010{}", "s{}_26010{}"]
)
def test_a_store_may_lag_behind_one_whose_files_are_gone(desk, form):
    loads = arriving(desk, desk.store, mode="merge", key="id", path="**/*.csv")

    def send(store, day):
        path = desk.write(f"{form.format(store, day)}.csv", f"id,v\n{store},of day {day}\n")
        result = loads.attempt()
        path.unlink()
        return result.error

    days = [(1, 1), (2, 1), (1, 2), (1, 3), (1, 4), (2, 2), (2, 4)]
    assert [send(*each) for each in days] == [None] * len(days)
    assert "could undo the rows of" in send(2, 3)
    assert pairs(loads) == [(1, "of day 4"), (2, "of day 4")]


def test_a_download_that_equals_an_earlier_one_undoes_those_between(desk):
    loads = merging(desk, ["a.csv", "a (1).csv"], DAY)
    desk.write("a (2).csv", "id,v\n1,a.csv\n")
    loads.run()
    assert pairs(loads) == [(1, "a.csv")]


@pytest.mark.parametrize(
    ("values", "format"),
    [
        (["9/28/24 9:00", "10/15/24 10:00"], {"format": "%m/%d/%y %H:%M"}),
        (["10/01/2025", "03/02/2025"], {"format": "day_first"}),
        (["9", "10", "NULL"], None),
        (["12/31/2025 10:00 AM EST", "01/02/2026 09:00 AM EST"], None),
        (["v9", "v10"], None),
        (["12/2025", "01/2026"], None),
        (["Dec 2025", "Apr 2026"], None),
        (["28/01/2025", "02/14/2025"], None),
    ],
)
def test_a_cursor_is_never_sorted_as_text_by_accident(desk, values, format):
    text = "id,n,changed\n" + "".join(f"1,{n},{v}\n" for n, v in enumerate(values))
    assert "the cursor 'changed'" in desk.error(text, key="id", cursor="changed")
    if format:
        loaded = desk.load(text, key="id", cursor="changed", columns={"changed": format})
        assert loaded.column("n") == [1]


def test_a_cursor_of_text_that_sorts_well(desk):
    text = "id,at\n1,2025-01-02 00:00:00.123456789\n1,2025-01-01 00:00:00.123456789\n"
    assert desk.load(text, key="id", cursor="at").rows == [(1, "2025-01-02 00:00:00.123456789")]


@pytest.mark.parametrize("blank", ["", '""', " "])
def test_rows_with_no_key_are_not_merged_into_one(desk, blank):
    text = f"email,name\na@example.com,Ann\n{blank},Bob\n"
    assert len(desk.load(text, mode="merge", key="email").rows) == 2
    text += f"{blank},Cy\n"
    assert "line 3 and t.csv, line 4 have no" in desk.error(text, mode="merge", key="email")
    assert len(desk.load(text, mode="merge", key="email", where="trim(email) <> ''").rows) == 1
    assert len(desk.load(text, mode="merge", key=["email", "name"]).rows) == 3


def test_keyless_rows_of_different_runs_are_not_merged_into_one(desk):
    loads = arriving(desk, desk.store, mode="merge", key="id")
    desk.write("1.csv", "id,v\n1,a\n,b\n")
    loads.run()
    desk.write("2.csv", "id,v\n,c\n")
    assert "no value in the key id" in loads.attempt().error


@pytest.mark.parametrize("blank", ["NULL", "''"])
@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_keyless_rows_of_a_database_are_not_merged_into_one(new_store, duckdb, engine, blank):
    source = new_store(engine)
    source.sql("CREATE TABLE t (email varchar(9), n int)", f"INSERT INTO t VALUES ({blank}, 1)")
    loads = Loads(source, duckdb, key="email", cursor="n", lookback=0)
    loads.run()
    source.sql(f"INSERT INTO t VALUES ({blank}, 5000)")
    assert "2 rows have no value in the key email" in loads.attempt().error
    assert [n for _, n in duckdb.rows("t")] == [1]


@pytest.mark.parametrize(
    "names", [["initial.csv", "corrections.csv"], ["week52.csv", "week01.csv"]], ids=" ".join
)
def test_a_refresh_keeps_the_order_in_which_files_were_merged(desk, names):
    for name in ["gone.csv", *names]:
        (loads := merging(desk, [name], 0)).run()
    (desk.folder / "gone.csv").unlink()
    (desk.folder / names[0]).touch()
    assert "such as gone.csv, are left out" in "".join(loads.run(full_refresh=True).notes)
    assert pairs(loads) == [(1, names[1])]
    desk.write("another.csv", "id,v\n1,new\n")
    loads.run(full_refresh=True, verify=True)
    assert pairs(loads) == [(1, "new")]


@pytest.mark.parametrize(
    ("names", "step"),
    [
        (["s_2025-05-01.csv", "s_2025-06-01.csv"], -DAY),
        (["s_31.05.25.csv", "s_01.06.25.csv"], -DAY),
        (["s_2024Q4.csv", "s_2025Q1.csv"], -DAY),
        (["s_9.csv", "s_10.csv"], -0.01),
        (["s_2025-06-01.csv", "s_2025-06-01_again.csv"], DAY),
        (["monday.csv", "friday.csv"], DAY),
        (["e_2099.csv", "e_2100.csv"], -0.01),
        (["s_2025_01_31_00_00_00.csv", "s_2025_01_31_01_00_00.csv"], 3600),
        (["s_2025-06-01_9c1e.csv", "s_2025-06-01_1ab3.csv"], DAY),
        (["s_old.csv", "archive/s.csv", "s.csv"], -DAY),
        (["9f3c.csv", "a71b.csv", "c52e.csv", "b07d.csv"], DAY),
    ],
    ids=str,
)
def test_the_latest_snapshot_is_told_by_its_name_before_its_time(desk, names, step):
    merging(desk, names, step)
    loads = arriving(desk, desk.store, path="**/*.csv", pick="latest")
    assert f"the latest is {names[-1]}" in loads.run().notes
    assert pairs(loads) == [(1, names[-1])]


@pytest.mark.parametrize(
    ("names", "by_name"),
    [
        (["week52.csv", "week01.csv"], "week52.csv"),
        (["s_0002.csv", "s_0003.csv", "s_0001.csv"], "s_0003.csv"),
        (["b2b_3.csv", "B2B_1.csv"], "b2b_3.csv"),
        (["s_2.csv", "s_3.csv", "Copy of s_1.csv"], "s_3.csv"),
        (["s_1772400000.csv", "s_1772500000.csv", "test.csv"], "s_1772500000.csv"),
        (["s_0001.csv", "s_0002.csv", "s_by_hand.csv"], "s_0002.csv"),
        (["s_31.05.2025.csv", "s_01.06.2025.csv", "s_by_hand.csv"], "s_01.06.2025.csv"),
    ],
    ids=str,
)
def test_where_names_and_times_leave_the_latest_open_the_user_says(desk, names, by_name):
    merging(desk, names, DAY)
    loads = arriving(desk, desk.store, pick="latest")
    assert f"either {names[-1]} or {by_name} may be" in loads.attempt().error
    for pick, name in (("last_written", names[-1]), ("last_by_name", by_name)):
        loads.settings["pick"] = pick
        loads.run()
        assert pairs(loads) == [(1, name)]


@pytest.mark.parametrize(
    ("names", "step"),
    [
        (["thu.csv", "wed.csv"], 0),
        (["week01.csv", "week51.csv", "week52.csv"], 0),
        (["s_dec.csv", "s_jan.csv"], 0),
        (["s_2062-03-01.csv", "s_2026-03-02.csv"], DAY),
    ],
    ids=str,
)
def test_a_copied_folder_or_a_mistyped_date_does_not_tell_the_latest(desk, names, step):
    merging(desk, names, step)
    assert "may be the latest" in arriving(desk, desk.store, pick="latest").attempt().error


def test_a_name_that_comes_round_with_its_earlier_content(desk):
    loads = arriving(desk, desk.store, mode="merge", key="id", pick="latest")
    for day, (name, value) in enumerate([("mon", "open"), ("tue", "shut"), ("mon", "open")]):
        os.utime(desk.write(f"{name}.csv", f"id,v\n1,{value}\n"), (day * DAY, day * DAY))
        error = loads.attempt().error
    assert "mon.csv was written again" in error
    loads.settings["pick"] = "last_written"
    loads.run(verify=True)
    assert (pairs(loads), loads.run().rows) == ([(1, "open")], 0)


@pytest.mark.parametrize("at_once", ["full_refresh", "rebuild", "deletes"])
def test_files_that_are_merged_at_once_lose_no_columns_values(desk, at_once):
    desk.write("2025-01-01.csv", "id,v,price\n1,apple,10\n")
    desk.write("2025-01-02.csv", "id,price\n1,11\n")
    (loads := arriving(desk, desk.store, mode="merge", key="id")).run()
    options = {at_once: True}
    if options.pop("deletes", False):
        loads.settings["deletes"] = "hard"
        desk.write("2025-01-03.csv", "id,price\n2,5\n")
    assert "2025-01-02.csv lacks the column 'v'" in loads.attempt(**options).error
    assert pairs(loads) == [(1, "apple")]
    loads.settings["missing_fields"] = "allow"
    loads.run(**options)
    assert pairs(loads)[0] == (1, None)


@pytest.mark.parametrize("change", ["moved", "packed", "late"])
def test_a_refresh_places_files_as_another_run_would(desk, change):
    names = ["o_0001.csv", "o_0003.csv"] if change == "late" else ["zeta.csv", "alpha.csv"]
    for name in names:
        (loads := merging(desk, [name], 0)).run()
    first, loads.settings["path"] = desk.folder / names[0], "**/*"
    if change == "late":
        desk.write("o_0002.csv", "id,v\n1,late\n")
    else:
        content = first.read_bytes()
        first.unlink()
        desk.write(
            *(
                ("done/zeta.csv", content)
                if change == "moved"
                else ("zeta.csv.gz", gzip.compress(content))
            )
        )
    [note] = loads.run(full_refresh=True, verify=True).notes
    assert note.startswith("source rows that give way")
    assert pairs(loads) == [(1, names[1])]


DATED = {
    "date": ("2025-01-01", "2205-01-02", "2025-01-03"),
    "time": ("2025-01-01 08:00:00", "9999-12-31 23:59:59", "2025-01-03 08:00:00"),
    "instant": ("2025-01-01T08:00:00Z", "2205-01-02T08:00:00Z", "2025-01-03T08:00:00Z"),
    "digits": (20250101, 22050102, 20250103),
    "seconds": (1735718400, 7415999999, 1735891200),
    "milliseconds": (1735718400000, 253402300799000, 1735891200000),
    "another unit": (1735718400, 1735804800000, 1735891200),
    "placeholder": (1, 2147483647, 3),
}


def correcting_a_future_row(desk, destination, form, one_by_one):
    first, future, correction = DATED[form]
    cursor = {"placeholder": "version", "digits": "as_of"}.get(form, "updated_at")
    loads = arriving(desk, destination, key="id", cursor=cursor)
    for day, rows in enumerate([f"1,first,{first}\n2,first,{first}", f"1,wrong,{future}"], 1):
        desk.write(f"p_2025-01-0{day}.csv", f"id,v,{cursor}\n{rows}\n")
        if one_by_one:
            loads.run()
    desk.write("p_2025-01-03.csv", f"id,v,{cursor}\n1,right,{correction}\n")
    return loads


def assert_the_user_decides(loads):
    error = loads.attempt().error
    assert "the row with id=1, " in error and "on_future_cursor" in error
    loads.settings["on_future_cursor"] = "lowest"
    for options in ({}, {"full_refresh": True}):
        loads.run(verify=True, **options)
        assert pairs(loads) == [(1, "right"), (2, "first")]


@pytest.mark.parametrize("one_by_one", [True, False])
@pytest.mark.parametrize("form", DATED)
def test_a_row_dated_in_the_future_does_not_hide_its_correction(desk, form, one_by_one):
    assert_the_user_decides(correcting_a_future_row(desk, desk.store, form, one_by_one))


@pytest.mark.parametrize("form, one_by_one", [("time", True), ("digits", False)])
@pytest.mark.parametrize("engine", [*SQL_ENGINES, *LAKES, *WAREHOUSES, *GENERIC])
def test_a_future_row_is_corrected_in_any_destination(desk, new_store, engine, form, one_by_one):
    assert_the_user_decides(correcting_a_future_row(desk, new_store(engine), form, one_by_one))


@pytest.mark.parametrize("one_by_one", [True, False])
def test_future_dates_can_be_made_to_count(desk, one_by_one):
    loads = correcting_a_future_row(desk, desk.store, "date", one_by_one)
    loads.settings["on_future_cursor"] = "highest"
    loads.run(verify=True)
    assert pairs(loads) == [(1, "wrong"), (2, "first")]


@pytest.mark.parametrize("form", DATED)
def test_a_late_row_and_a_future_one_that_nothing_follows_stop_nothing(desk, form):
    first, future, later = DATED[form]
    loads = arriving(desk, desk.store, key="id", cursor="updated_at")
    desk.write("a.csv", f"id,v,updated_at\n1,new,{later}\n2,old,{first}\n2,new,{future}\n")
    loads.run()
    desk.write("b.csv", f"id,v,updated_at\n1,old,{first}\n2,again,{future}\n")
    loads.run(verify=True)
    assert pairs(loads) == [(1, "new"), (2, "again")]


def test_with_future_rows_lowest_the_order_of_files_does_not_matter(desk):
    loads = arriving(desk, desk.store, key="id", cursor="at", on_future_cursor="highest")
    for name, row in enumerate(["best,2025-01-03", "wrong,2205-01-01", "late,2025-01-02"]):
        desk.write(f"{name}.csv", f"id,v,at\n1,{row}\n")
        loads.run(verify=True)
    loads.settings["on_future_cursor"] = "lowest"
    loads.run(verify=True)
    assert pairs(loads) == [(1, "best")]
    desk.write("1.csv", "id,v,at\n1,wrong,2205-01-01\n2,alone,2205-01-01\n")
    loads.run(verify=True)
    assert pairs(loads) == [(1, "best"), (2, "alone")]


def test_a_future_time_in_floats_is_noticed(desk):
    loads = arriving(desk, desk.store, path="*.parquet", key="id", cursor="ts")
    for name, (v, ts) in enumerate([("wrong", 7415999999.5), ("right", 1735891200.5)]):
        table = pa.table({"id": [1, 2], "v": [v, "first"], "ts": [ts, 1735718400.25]})
        pq.write_table(table, desk.folder / f"p_2025-01-0{name + 1}.parquet")
    assert_the_user_decides(loads)


@pytest.mark.parametrize("engine", [*SQL_ENGINES, "delta", *WAREHOUSES])
def test_all_columns_of_a_cursor_rank_a_late_row_against_the_loaded_one(desk, new_store, engine):
    loads = arriving(desk, new_store(engine), key="id", cursor=["day", "seq"])
    ranks = ["2025-01-02,5", "2025-01-02,1", "2025-01-02,", "2025-01-01,9", ",9", ",1", ","]
    pairings = list(itertools.product(enumerate(ranks), repeat=2))
    for turn, name in enumerate(["loaded", "late"]):
        rows = (f"{id},{name},{pair[turn][1]}\n" for id, pair in enumerate(pairings))
        desk.write(f"{name}.csv", "id,v,day,seq\n" + "".join(rows))
        loads.run(verify=True)
    winners = ["late" if late <= loaded else "loaded" for (loaded, _), (late, _) in pairings]
    assert sorted(pairs(loads)) == list(enumerate(winners))


@pytest.mark.parametrize("wrong", ["2025-12-01", "2205-01-12"])
def test_with_deletes_a_cursor_that_is_corrected_downwards_is_applied(desk, wrong):
    loads = arriving(desk, desk.store, key="id", cursor="at", deletes="hard")
    for v, at in [("wrong", wrong), ("right", "2025-01-12")]:
        desk.write("orders.csv", f"id,v,at\n1,{v},{at}\n")
        loads.run(verify=True)
    assert pairs(loads) == [(1, "right")]


def with_a_date_cursor(desk, destination):
    loads = arriving(desk, destination, key="id", cursor="day")
    later = desk.write("o_2025-02-02.csv", "id,v,day\n1,new,2025-01-31\n")
    loads.run()
    return loads, later


def test_among_equal_cursors_a_late_file_takes_its_place(desk):
    loads, _ = with_a_date_cursor(desk, desk.store)
    for more in ("", "2,added,2025-01-31\n"):
        desk.write("o_2025-02-01.csv", f"id,v,day\n1,old,2025-01-31\n{more}")
        loads.run(verify=True)
        assert pairs(loads)[0] == (1, "new")
    loads.run(full_refresh=True)
    assert pairs(loads) == [(1, "new"), (2, "added")]


@pytest.mark.parametrize("engine", [*SQL_ENGINES, "delta", *WAREHOUSES])
def test_a_late_file_undoes_no_row_of_one_that_is_gone(desk, new_store, engine):
    loads, later = with_a_date_cursor(desk, new_store(engine))
    later.unlink()
    desk.write("o_2025-02-01.csv", "id,v,day\n1,old,2025-01-31\n")
    assert "could undo the rows of o_2025-02-02.csv" in loads.attempt().error
    desk.write("o_2025-02-01.csv", "id,v,day\n1,old,2025-01-30\n2,added,2025-01-30\n")
    loads.run()
    assert pairs(loads) == [(1, "new"), (2, "added")]


def test_a_repair_keeps_the_newer_row_of_a_file_that_is_gone(desk):
    loads, later = with_a_date_cursor(desk, desk.store)
    later.unlink()
    desk.write("resent.csv", "id,v,day\n1,old,2025-01-30\n2,right,2025-01-30\n")
    loads.run(verify=True)
    desk.store.sql("UPDATE t SET v = 'damaged' WHERE id = 2")
    tablehaul.verify(loads.pipeline, repair=True)
    assert pairs(loads) == [(1, "new"), (2, "right")]


@pytest.mark.parametrize(
    "names",
    [
        ["o_2026-W11", "o_2026-W10"],
        ["initial", "o_2026_week1", "o_2025_week52"],
        ["o_1772409600", "o_1772323200"],
        ["o_Q1_2026", "o_Q4_2025"],
        ["o_1Q2026", "o_4Q2025"],
        ["o_FY25_Q1", "o_FY24_Q4"],
        ["o_Q1FY25", "o_Q4FY24"],
        ["o_FY24-25_Q2", "o_FY24-25_Q1"],
        ["o_1Q25", "o_4Q24"],
        ["o_25Q1", "o_24Q4"],
        ["o_Q1-25", "o_Q4-24"],
        ["o_2025H1", "o_2024H2"],
        ["o_FY25_P01", "o_FY24_P12"],
        ["o_2025_P01", "o_2024_P12"],
        ["o_2024_P12", "o_2025_P12", "o_2025_P11"],
        ["o_2025_P1", "o_2024_P9"],
        ["o_2025_Period01", "o_2024_Period12"],
        ["o_P01-2025", "o_P13-2024"],
        ["o_2025_H2", "o_2025_H1"],
        ["o_H1 2025", "o_H2 2024"],
        ["o_2024H2", "o_2024Q1"],
        ["o_2024H2", "o_2024Q4"],
        ["o_2024_H2", "o_2024_Q1"],
        ["o_FY25", "o_FY24"],
        ["o_FY25", "o_FY24_Q4"],
        ["o_1QFY25", "o_4QFY24"],
        ["o_FY2425_Q1", "o_FY2324_Q4"],
        ["Q1_o_2025-03", "Q1_o_2025-02"],
        ["history", "b2b_2026", "b2b_2025"],
    ],
    ids=" ".join,
)
def test_a_late_period_or_epoch_time_needs_no_earlier_file(desk, names):
    for name in names:
        (loads := merging(desk, [f"{name}.csv"], 0)).run()
    assert pairs(loads) == [(1, f"{names[-2]}.csv")]


@pytest.mark.parametrize(
    "names",
    [
        ["FY25_s_Q4_2024", "FY25_s_Q1_2025"],
        ["FY25_s_4Q24", "FY25_s_1Q25"],
        ["FY25_s_2024H2", "FY25_s_2025H1"],
        ["s_FY25_Q1_M3", "s_FY25_Q2_M1"],
        ["FY25_export_p2", "FY25_reexport_p1"],
        ["stock_2026_H3", "stock_2026_H1"],
        ["stock_2026_p2", "stock_2026_p1"],
        ["store_2031_P01", "store_2024_P02"],
        ["budget_FY26_v1", "actuals_FY25_final"],
        ["s_FY99", "s_FY00"],
        ["s_FY2025_Oct", "s_FY2025_Dec", "s_FY2025_Jan"],
    ],
    ids=" ".join,
)
def test_fiscal_names_that_come_in_their_order_keep_it(desk, names):
    for name in names:
        (loads := merging(desk, [f"{name}.csv"], 0)).run()
    assert pairs(loads) == [(1, f"{names[-1]}.csv")]


@pytest.mark.parametrize("prefixes", [("delta", "full"), ("9f1c2ab4-o", "c07e55d1-o")], ids=str)
def test_a_late_file_undoes_no_row_of_what_looks_like_another_feed(desk, prefixes):
    loads = arriving(desk, desk.store, key="id", cursor="day")
    later = desk.write(f"{prefixes[0]}-2025-02-02.csv", "id,v,day\n1,new,2025-01-31\n")
    loads.run()
    later.unlink()
    desk.write(f"{prefixes[1]}-2025-02-01.csv", "id,v,day\n1,old,2025-01-31\n")
    assert "could undo the rows of" in loads.attempt().error
    assert pairs(loads) == [(1, "new")]


@pytest.mark.parametrize("engine", [*SQL_ENGINES, "delta", *WAREHOUSES])
def test_an_order_in_doubt_stops_a_merge_where_cursors_tie(desk, new_store, engine):
    def write(number, rows):
        path = desk.write(f"o_000{number}.csv", f"id,v,day\n3,same,2025-01-31\n{rows}")
        os.utime(path, ((100 - number) * DAY,) * 2)

    origin = {"origin": {"file_name": True}}
    loads = arriving(desk, new_store(engine), key="id", cursor="day", columns=origin)
    write(1, "1,old,2025-01-31\n")
    write(2, "1,new,2025-01-31\n")
    error = loads.attempt().error.lower()
    assert "id=1 and the same cursor" in error and "leave their order in doubt" in error
    write(2, "1,new,2025-02-01\n")
    loads.run()
    assert pairs(loads) == [(1, "new"), (3, "same")]


@pytest.mark.parametrize("engine", [*SQL_ENGINES, *LAKES, *WAREHOUSES, *GENERIC])
def test_a_first_file_with_only_a_header_settles_no_type(desk, new_store, engine):
    loads = arriving(desk, new_store(engine), mode="merge", key="id", cursor="v")
    for day, rows in enumerate(["", "1,9\n", "1,12\n"]):
        desk.write(f"o_{day}.csv", "id,v\n" + rows)
        loads.run(verify=True)
    assert pairs(loads) == [(1, 12)]


def test_a_cursor_that_was_blank_at_first_is_not_ranked_as_text(desk):
    loads = arriving(desk, desk.store, mode="merge", key="id", cursor="v")
    desk.write("o_0.csv", "id,v\n1,\n")
    loads.run()
    desk.write("o_1.csv", "id,v\n1,12\n1,9\n")
    assert "--rebuild" in loads.attempt().error
    loads.run(rebuild=True)
    assert pairs(loads) == [(1, 12)]


@pytest.mark.parametrize("column", [{}, {"if_null": 0}, {"strip": " "}], ids=str)
@pytest.mark.parametrize("type", ["text", "varchar(40)"])
def test_numbers_are_not_ranked_in_a_users_column_of_text(desk, postgres, type, column):
    postgres.sql(f"CREATE TABLE t (id int, v {type})")
    desk.write("o_1.csv", "id,v\n1,100\n1,25\n")
    loads = arriving(desk, postgres, mode="merge", key="id", cursor="v", columns={"v": column})
    assert "is text in the table" in loads.attempt().error


@pytest.mark.parametrize(("time", "column"), [("", {}), (" 08:00", {"type": "text"})], ids=str)
def test_a_cursor_that_sorts_as_text_may_be_text_in_the_table(desk, postgres, time, column):
    postgres.sql("CREATE TABLE t (id int, v text)")
    loads = arriving(desk, postgres, mode="merge", key="id", cursor="v", columns={"v": column})
    for day, month in enumerate("132"):
        desk.write(f"o_{day}.csv", f"id,v\n1,2025-0{month}-01{time}\n")
        loads.run()
    assert pairs(loads) == [(1, f"2025-03-01{time}")]


@pytest.mark.parametrize("engine", ["mysql", "duckdb"])
@pytest.mark.parametrize("is_the_tables", [False, True])
def test_a_timezone_for_a_loaded_column_is_not_dropped(desk, new_store, engine, is_the_tables):
    desk.write("o_1.csv", "id,v\n1,2025-01-01 12:00:00\n")
    (loads := arriving(desk, new_store(engine), mode="merge", key="id")).run()
    zone = {"timezone": "Europe/Berlin"}
    loads.settings |= zone if is_the_tables else {"columns": {"v": zone}}
    assert "has a `timezone` now" in loads.attempt().error
    loads.run(rebuild=True)
    assert pairs(loads)[0][1].hour == 11


def test_an_empty_file_in_a_replace_changes_no_type_under_a_view(desk, postgres):
    loads = arriving(desk, postgres)
    for rows in ("1,A1\n", "", "1,12\n"):
        desk.write("o.csv", "id,v\n" + rows)
        loads.run()
        postgres.sql("CREATE OR REPLACE VIEW above AS SELECT * FROM t")
    assert pairs(loads) == [(1, "12")]


@pytest.mark.parametrize("is_first_load", [True, False])
@pytest.mark.parametrize("engine", [*SQL_ENGINES, *LAKES, *WAREHOUSES, *GENERIC])
def test_update_rules_hold_among_the_files_of_one_run(desk, new_store, engine, is_first_load):
    rules = ["always", "never", "not_null", "max", "min"]
    columns = {f"c_{rule}": {"update": rule} for rule in rules}
    loads = arriving(desk, new_store(engine), key="id", cursor="n", columns=columns)
    for n, value in enumerate([9, 10, 2, 5, ""]):
        desk.write(f"{n}.csv", f"id,n,{','.join(columns)}\n1,{n}{f',{value}' * 5}\n")
        if n == 0 and not is_first_load:
            loads.run()
    loads.run(verify=True)
    assert loads.destination.rows("t") == [(1, 4, None, 9, 5, 10, 2)]


def test_a_cursor_is_not_ranked_by_a_clock_that_goes_back(desk):
    rows = "id,u,v\n1,2025-10-26T01:15:00Z,new\n1,2025-10-26T00:45:00Z,old\n"
    merge = {"key": "id", "cursor": "u", "write_timezone": "Europe/Berlin"}
    assert "would run backwards" in desk.error(rows, **merge)
    for zone in ("UTC", "Asia/Tokyo", "+01:00"):
        loaded = desk.load(rows, **merge, columns={"u": {"write_timezone": zone}})
        assert loaded.column("v") == ["new"]


def test_a_new_convention_reaches_the_loaded_files(desk):
    loads = arriving(desk, desk.store, mode="merge", key="id")
    desk.write("a.csv", "id,v\n1,a-b\n")
    loads.run()
    loads.settings["strip"] = "-"
    loads.run()
    assert pairs(loads) == [(1, "ab")]
