"""Files that are backups, revisions or conversions of others."""

import gzip
import os
import zipfile
from uuid import uuid4

import openpyxl
import pytest

import tablehaul
from tests.files import arriving, pairs

DAY = 86_400


def rows(ids, value="a"):
    return "id,v\n" + "".join(f"{id},{value}\n" for id in ids)


def save_workbook(path):
    book = openpyxl.Workbook()
    for row in (["id", "v"], [1, "a"]):
        book.active.append(row)
    book.save(path)


@pytest.mark.parametrize("mode", ["append", "replace"])
@pytest.mark.parametrize(
    "name",
    [
        "sales_backup.csv",
        "sales.old.csv",
        "sales_bak_20260131.csv",
        "sales - Copy.csv",
        "Copy of sales.csv",
        "sales (Ann's conflicted copy 2026-01-31).csv",
    ],
)
def test_a_copy_that_differs_in_every_row_stops_the_table(desk, mode, name):
    desk.write("sales.csv", rows(range(9), "new"))
    desk.write(name, rows(range(9), "old"))
    loads = arriving(desk, desk.store, mode=mode)
    assert f"{name} looks like a differing copy of sales.csv" in loads.attempt().error
    loads.settings["renamed_files"] = "add"
    assert loads.run().rows == 18


@pytest.mark.parametrize("mode", ["append", "replace"])
@pytest.mark.parametrize("first", [5, 10], ids=["overlapping", "apart"])
@pytest.mark.parametrize(
    "names",
    [
        ("sales.csv", "sales (1).csv"),
        ("sales (1).csv", "sales (2).csv"),
        ("sales.csv", "sales_final.csv"),
        ("sales_v1.csv", "sales_v2.csv"),
        ("sales.csv", "sales2.csv"),
        ("sales.csv", "sales_2026-01-31.csv"),
        ("sales.csv", "new sales.csv"),
        ("sales.csv", "sales.csv.gz"),
        ("archive/sales.csv", "sales.csv"),
        ("backup/sales_2026-01-31.csv", "sales.csv"),
        ("incoming/sales.csv", "checked/sales.csv"),
        ("2025/sales.csv", "2025 - Copy/sales.csv"),
    ],
    ids=" ".join,
)
def test_files_with_kindred_names_load_unless_they_share_rows(desk, mode, first, names):
    loads = arriving(desk, desk.store, mode=mode, path="**")
    desk.write(names[0], rows(range(10)))
    loads.run()
    text = rows(range(first, 20))
    desk.write(names[1], gzip.compress(text.encode()) if names[1].endswith("gz") else text)
    assert ("which would be doubled" in (loads.attempt().error or "")) == (first < 10)
    assert loads.ids() == list(range(10 if first < 10 else 20))


@pytest.mark.parametrize("settings", [{"mode": "append"}, {"mode": "merge", "deletes": "hard"}])
def test_a_backup_that_is_made_just_before_an_edit_is_left_out(desk, settings):
    loads = arriving(desk, desk.store, key="id", **settings)
    desk.write("a.csv", rows(range(9)))
    loads.run()
    desk.write("a_backup.csv", rows(range(9)))
    desk.write("a.csv", rows(range(1, 10)))
    for _ in range(2):
        loads.run(verify=True)
        assert loads.ids() == list(range(1, 10))


@pytest.mark.parametrize("name", ["a_backup.csv", "a (1).csv", "archive/a.csv"])
def test_a_full_refresh_does_not_load_the_copy_of_a_file_that_was_edited(desk, name):
    loads = arriving(desk, desk.store, mode="append", path="**")
    for each in ("a.csv", name):
        desk.write(each, rows(range(9)))
    loads.run()
    desk.write("a.csv", rows(range(10)))
    loads.run()
    assert "would be doubled" in loads.attempt(full_refresh=True).error
    assert loads.ids() == list(range(10))


def test_a_version_with_one_more_column(desk):
    desk.write("a.csv", rows(range(9)))
    desk.write("a_v2.csv", "V;Note;ID\n" + "".join(f"a;x;{id}\n" for id in range(9)))
    assert "a_v2.csv has rows of a.csv" in arriving(desk, desk.store).attempt().error


def test_logs_and_unrelated_files_may_repeat_rows(desk):
    for name, count in (("app.csv", 2), ("app.csv.1", 3)):
        desk.write(name, rows(list(range(9)) * count))
    for name in ("day_01.csv", "day_02.csv", "store_1/a.csv", "store_2/a.csv"):
        desk.write(name, rows(range(9)))
    assert arriving(desk, desk.store, mode="append", path="**/*.csv*").run().rows == 81


@pytest.mark.parametrize(
    "name", ["a_old.csv", "a - Copy.csv", "backup_a.csv", "old/a.csv", "Archive 2024/a.csv"]
)
def test_a_backup_does_not_undo_a_merge(desk, name):
    loads = arriving(desk, desk.store, mode="merge", key="id", path="**")
    os.utime(desk.write("a.csv", rows([1], "right")), (DAY, DAY))
    for _ in range(2):
        backup = desk.write(name, rows([1], "wrong"))
        assert "would undo its rows" in loads.attempt().error
        backup.unlink()
        loads.run()
    assert pairs(loads) == [(1, "right")]


def test_a_merge_knows_old_content_that_is_put_away(desk):
    loads = arriving(desk, desk.store, mode="merge", key="id", path="**")
    for name in ("a.csv", "a - Copy.csv"):
        copy = desk.write(name, rows([1], "first"))
    loads.run()
    os.utime(desk.write("a.csv", rows([1], "second")), (DAY, DAY))
    loads.run()
    desk.write("archive/a - Copy.csv", copy.read_bytes())
    copy.unlink()
    desk.write("archive/a.csv", rows([1], "second"))
    os.utime(desk.write("a.csv", rows([1], "third")), (2 * DAY, 2 * DAY))
    loads.run(verify=True)
    assert pairs(loads) == [(1, "third")]


@pytest.mark.parametrize("settings", [{"pick": "latest"}, {"mode": "merge", "key": "id"}], ids=str)
@pytest.mark.parametrize("pattern", ["a ({}).csv", "a_v{}.csv"])
def test_the_latest_version_may_go_back_to_the_first(desk, settings, pattern):
    loads = arriving(desk, desk.store, **settings)
    for day, value in enumerate(["first", "second", "first"]):
        file = desk.write(pattern.format(day) if day else "a.csv", rows([1], value))
        os.utime(file, (day * DAY, day * DAY))
        loads.run()
        assert pairs(loads) == [(1, value)]


def test_a_version_that_a_spreadsheet_has_respelled(desk):
    def sales(day, amount):
        return "id,name,day,amount\n" + "".join(f"{n},n{n},{day},{amount}\n" for n in range(9))

    desk.write("a.csv", sales("2025-01-31 14:05:09", "10.50"))
    desk.write("a_v2.csv", sales("1/31/2025 14:05", "10.5"))
    assert "a_v2.csv has rows of a.csv" in arriving(desk, desk.store).attempt().error


def test_the_same_list_for_each_region_is_no_version(desk):
    for region in ("east", "west"):
        lines = "".join(f"{region},{sku},1.5\n" for sku in range(9))
        desk.write(f"{region}/prices_2025-01-31.csv", f"region,sku,price\n{lines}")
    assert arriving(desk, desk.store, path="**").run().rows == 18


def test_a_download_that_is_repeated_much_later(desk):
    for number, month in enumerate([*range(12), 0], 1):
        file = desk.write(f"export ({number}).csv", rows(range(9), "m" * (month + 1)))
        os.utime(file, (number * DAY, number * DAY))
    loaded = arriving(desk, desk.store, renamed_files="add").run()
    assert loaded.rows == 12 * 9 and "(13).csv is a copy of export (1).csv" in loaded.notes[0]


def test_downloads_that_differ_only_in_their_dates(desk):
    for name, month in (("rent.csv", 1), ("rent (1).csv", 2)):
        desk.write(name, "id,due,v\n" + "".join(f"{n},2025-0{month}-01,5\n" for n in range(9)))
    assert arriving(desk, desk.store).run().rows == 18


def test_stores_and_months_may_have_rows_in_common(desk):
    for name, first in (("berlin", 0), ("paris", 14), ("2025/Jan", 50), ("2025/Feb", 51)):
        desk.write(f"{name}/stock.csv", rows(range(first, first + 20)))
    assert arriving(desk, desk.store, path="**").run().rows == 80


@pytest.mark.parametrize("place", ["archive/2025-01-0{}/a.csv", "archive/2025-01-0{}_a.csv"])
def test_each_day_s_file_is_archived_as_the_next_comes(desk, place):
    loads = arriving(desk, desk.store, mode="append", path="**")
    for day in (1, 2, 3):
        file = desk.write("a.csv", rows(range(10 * day, 10 * day + 10)))
        loads.run(verify=True)
        file.replace(desk.write(place.format(day), ""))
    assert loads.ids() == list(range(10, 40))


def test_an_export_that_is_kept_as_the_old_one_keeps_its_rows(desk):
    loads = arriving(desk, desk.store, mode="append")
    file = desk.write("a.csv", rows([1]))
    loads.run()
    file.rename(file.with_name("a_old.csv"))
    desk.write("a.csv", rows([2]))
    assert "`renamed_files: add`" in loads.attempt().error
    loads.settings["renamed_files"] = "add"
    loads.run()
    assert loads.ids() == [1, 2]


@pytest.mark.parametrize(
    ("names", "cursor"), [(("open/t.csv", "done/t.csv"), None), (("t.csv", "old/t.csv"), "v")]
)
def test_a_merge_needs_no_stop_for_a_folder_beside_or_with_a_cursor(desk, names, cursor):
    loads = arriving(desk, desk.store, mode="merge", key="id", cursor=cursor, path="**")
    for value, name in enumerate(names):
        desk.write(name, rows([1], value))
        loads.run()
    assert pairs(loads) == [(1, 1)]


def test_a_partition_that_spark_has_overwritten(desk):
    loads = arriving(desk, desk.store, mode="append", path="**")
    first = desk.write(f"day=1/part-00000-{uuid4()}-c000.csv", rows([1]))
    loads.run()
    first.unlink()
    desk.write(f"day=1/part-00000-{uuid4()}-c000.csv", rows([1, 2]))
    assert "`renamed_files: replace`" in loads.attempt().error
    loads.settings["renamed_files"] = "replace"
    loads.run(verify=True)
    assert loads.ids() == [1, 2]


def test_a_zip_with_one_more_file_is_no_copy(desk):
    file = desk.write("a.csv", rows(range(9)))
    with zipfile.ZipFile(desk.folder / "a.zip", "w") as archive:
        archive.write(file, file.name)
        archive.writestr("late.csv", rows([9]))
    loads = arriving(desk, desk.store, path="*", member="*.csv")
    assert "would be doubled" in loads.attempt().error


def test_a_zip_that_was_unpacked_in_place(desk):
    file = desk.write("export/sales.csv", rows(range(9)))
    with zipfile.ZipFile(desk.folder / "Archive.zip", "w") as archive:
        archive.write(file, file.name)
    assert "would be doubled" in arriving(desk, desk.store, path="**").attempt().error


@pytest.mark.parametrize("name", ["jan.csv", "jan - Sheet1.csv", "jan (1).csv", "jan.json"])
def test_a_workbook_beside_what_was_saved_from_it(desk, name):
    save_workbook(desk.folder / "jan.xlsx")
    desk.write(name, '[{"id": 1, "v": "a"}]' if name.endswith("json") else rows([1]))
    assert "would be doubled" in arriving(desk, desk.store, path="*", key="id").attempt().error
    assert arriving(desk, desk.store, path="*.xlsx").run().rows == 1


@pytest.mark.parametrize("is_removed", [False, True], ids=["left", "removed"])
@pytest.mark.parametrize("name", ["jan.csv", "jan - Sheet1.csv"])
def test_a_table_that_moves_from_workbooks_to_their_exports(desk, name, is_removed):
    save_workbook(book := desk.folder / "jan.xlsx")
    os.utime(book, (DAY, DAY))
    loads = arriving(desk, desk.store, mode="append", path="*.xlsx")
    loads.run()
    desk.write(name, rows([1]))
    if is_removed:
        book.unlink()
    loads.settings["path"] = "*.csv"
    assert "`renamed_files: replace`" in loads.attempt().error
    loads.settings["renamed_files"] = "replace"
    loads.run(verify=True)
    assert desk.store.rows("t") == [(1, "a", name)]


@pytest.mark.parametrize("renamed_files", ["fail", "replace"])
@pytest.mark.parametrize(
    "names", [("a.csv", "a_updated.csv"), ("a.csv", "a (1).csv"), ("a_v1.csv", "a_v2.csv")]
)
def test_a_revision_that_takes_the_place_of_a_loaded_file(desk, names, renamed_files):
    loads = arriving(desk, desk.store, mode="append", renamed_files=renamed_files)
    os.utime(first := desk.write(names[0], rows([1], "wrong")), (DAY, DAY))
    loads.run()
    first.unlink()
    os.utime(second := desk.write(names[1], rows([1], "right")), (DAY, DAY))
    assert "give it that name" in loads.attempt().error
    os.utime(second.rename(first))
    loads.run(verify=True)
    assert pairs(loads) == [(1, "right")]


@pytest.mark.parametrize("mode", ["append", "replace"])
@pytest.mark.parametrize("usual", ["csv", "csv.gz"])
@pytest.mark.parametrize("again", ["csv", "csv.gz"])
@pytest.mark.parametrize("added", ["", "9000,forgotten\n"], ids=["equal", "corrected"])
def test_a_days_file_that_is_sent_twice_stops_the_table(desk, mode, usual, again, added):
    def send(day, time, text, ending=usual):
        content = text.encode()
        packed = gzip.compress(content, mtime=time) if ending == "csv.gz" else content
        desk.write(f"s_{day}_{time}.{ending}", packed)

    loads = arriving(desk, desk.store, mode=mode, path="*")
    for day in (20260130, 20260131):
        send(day, 1000, rows(range(500)))
        loads.run()
    for quiet_hour in (1100, 1200):
        send(20260131, quiet_hour, f"id,v,{'w' * 600}\n")
        loads.run()
    send(20260131, 1230, rows(range(490, 890)), again)
    loads.run()
    send(20260131, 1315, rows(range(500)) + added, again)
    assert "has the day and the rows of s_20260131_1000" in loads.attempt().error
    assert len(pairs(loads)) == 1400


@pytest.mark.parametrize(
    ("name", "pack", "left"),
    [("s.csv", bytes, b""), ("s.csv.gz", gzip.compress, b""), ("2026-01-31.csv", bytes, b"id,v\n")],
)
def test_a_file_that_is_emptied_keeps_its_rows(desk, name, pack, left):
    loads = arriving(desk, desk.store, mode="append", path="*")
    desk.write(name, pack(rows([1, 2]).encode()))
    loads.run()
    desk.write(name, pack(left))
    assert f"{name} has no rows any more" in loads.attempt().error and len(pairs(loads)) == 2
    loads.settings["changed_files"] = "replace"
    loads.run()
    assert pairs(loads) == []


@pytest.mark.parametrize(
    "form",
    [
        "o_31-01-2026_1{}02",
        "2026-01-31/o_1{}02",
        "o_20260131_202602011{}3000",
        "o 2026-01-31 at 1{}.02.11",
        "o_20260131_177078{}000",
    ],
)
def test_a_day_that_is_exported_again_stops_an_append(desk, form):
    loads = arriving(desk, desk.store, mode="append", path="**/*.csv")
    desk.write(f"{form.format(1)}.csv", rows(range(200)))
    loads.run()
    desk.write(f"{form.format(4)}.csv", rows(range(220)))
    assert "has the day and the rows of" in loads.attempt().error


@pytest.mark.parametrize("name", ["s_2026-01-31_again.csv", "s_2026-01-31-2.csv.gz"])
def test_a_day_that_is_gone_and_comes_under_a_longer_name_stops_an_append(desk, name):
    loads = arriving(desk, desk.store, mode="append", path="*")
    first = desk.write("s_2026-01-31.csv", rows([1, 2]))
    loads.run()
    first.unlink()
    content = rows([1, 2, 3]).replace("1,a", "1,b").encode()
    desk.write(name, gzip.compress(content) if name.endswith("gz") else content)
    assert "is named like a version of s_2026-01-31.csv" in loads.attempt().error
    loads.settings["renamed_files"] = "add"
    assert loads.run().inserted == 3


@pytest.mark.parametrize("engine", ["duckdb", "parquet", "postgres", "mysql", "sqlite"])
@pytest.mark.parametrize("storage", ["disk", "s3"])
def test_a_days_file_that_is_cut_short_keeps_its_rows(desk, new_store, storage, engine):
    loads, put = arriving(desk, new_store(engine), mode="append"), desk.write
    if storage == "s3":
        bucket = new_store("s3")
        loads.url, put = bucket.url, bucket.put

    def send(text):
        put("s_2026-01-31.csv", text.encode())
        return loads.attempt().error

    whole = rows(range(50), "corrected")
    assert [send(rows(range(60), "at first a long one")), send(whole)] == [None, None]
    assert "most of its earlier rows" in send(rows(range(3), "corrected"))
    assert pairs(loads) == [(id, "corrected") for id in range(50)]
    assert send(rows(range(40), "corrected")) is None and len(pairs(loads)) == 40


@pytest.mark.parametrize("mode", ["append", "merge", "replace"])
@pytest.mark.parametrize(("storage", "encoding"), [("disk", "utf-16"), ("s3", "utf-8")])
def test_a_file_that_is_cut_within_a_line_changes_no_value(
    desk, new_store, storage, encoding, mode
):
    loads, put = arriving(desk, desk.store, mode=mode, key="id"), desk.write
    if storage == "s3":
        bucket = new_store("s3")
        loads.url, put = bucket.url, bucket.put

    def send(text):
        put("s.csv", text.encode(encoding))
        return loads.attempt().error

    whole = rows(range(9), "250000")
    assert send(whole) is None
    for cut in (whole[:-4], whole.replace("1,250000", "1,260000")[:-13]):
        assert "now ends within a line" in send(cut)
    assert "now ends within a line" in loads.attempt(full_refresh=True).error
    assert pairs(loads) == [(id, 250000) for id in range(9)]
    # Some programs never end their last line.
    assert [send(whole[:-1]), send(whole[:-4])] == [None, None]
    assert pairs(loads)[-1] == (8, 250)


def test_a_cut_file_changes_no_value_in_a_destination_that_is_one_file(desk, tmp_path):
    whole, copy = rows(range(9), "250000"), tmp_path / "copy.csv"
    tablehaul.copy(desk.write("s.csv", whole), copy).raise_for_failure()
    [table] = tablehaul.copy(desk.write("s.csv", whole[:-4]), copy).tables
    assert "now ends within a line" in table.error and copy.read_text() == whole


def test_a_months_file_that_each_day_overwrites_stops_the_table(desk):
    loads = arriving(desk, desk.store, mode="append")
    for ids in (range(9), range(12)):
        desk.write("s_2026-01.csv", rows(ids))
        loads.run()
    desk.write("s_2026-01.csv", rows(range(20, 30)))
    assert "most of its earlier rows" in loads.attempt().error and len(pairs(loads)) == 12


@pytest.mark.parametrize("later_is_gone", [False, True])
@pytest.mark.parametrize("days", [("2026-01-30", "2026-01-31"), ("30.01.2026", "31.01.2026")])
@pytest.mark.parametrize("form", ["s_{}_resent", "s_{}_v2", "s_{} (1)", "fixed_s_{}"])
def test_an_earlier_day_under_a_longer_name_undoes_no_merge(desk, form, days, later_is_gone):
    loads = arriving(desk, desk.store, mode="merge", key="id")
    for day, ids in zip(days, ([1, 2], [2, 3]), strict=True):
        later = desk.write(f"s_{day}.csv", rows(ids, f"of {day}"))
        loads.run()
    desk.write(f"{form.format(days[0])}.csv", rows([1, 2], "again"))
    if later_is_gone:
        later.unlink()
        assert "could undo the rows of" in loads.attempt().error
        return
    loads.run()
    assert pairs(loads) == [(1, "again"), (2, f"of {days[1]}"), (3, f"of {days[1]}")]
    desk.write(f"s_{days[0]}_v3.csv", rows([1, 2], "last"))
    loads.run()
    assert pairs(loads)[:2] == [(1, "last"), (2, f"of {days[1]}")]


@pytest.mark.parametrize(
    ("settings", "earlier"),
    [
        ({"pick": "latest"}, 1),
        ({"pick": "latest", "mode": "merge", "key": "id", "deletes": "hard"}, 1),
        ({"mode": "merge", "key": "id"}, 3),
        ({"mode": "append"}, 3),
    ],
    ids=str,
)
def test_a_new_file_that_is_cut_within_a_line_is_not_loaded(desk, settings, earlier):
    loads = arriving(desk, desk.store, **settings)
    for day in range(1, earlier + 1):
        desk.write(f"s_2025-01-0{day}.csv", rows(range(9), f"{day}0000"))
        loads.run()
    whole, before = rows(range(9), "90000"), desk.store.rows("t")
    desk.write("s_2025-01-09.csv", whole[:-12])
    assert "within a line" in loads.attempt().error and desk.store.rows("t") == before
    desk.write("s_2025-01-09.csv", whole)
    assert loads.run().rows == 9


def test_a_feed_that_does_not_always_end_its_last_line(desk):
    loads = arriving(desk, desk.store, mode="append")
    for day, end in enumerate(["\n", "", "\n", "\n", ""], 1):
        desk.write(f"s_2025-01-0{day}.csv", f"id,v\n{day},1{end}")
        loads.run()
    assert loads.ids() == [1, 2, 3, 4, 5]


def test_an_error_that_was_saved_as_the_latest_file_replaces_nothing(desk):
    loads = arriving(desk, desk.store, pick="latest")
    desk.write("s_2025-01-01.csv", "id,v\n1,1\n")
    loads.run()
    desk.write("s_2025-01-02.csv", "error,message\n401,token expired\n")
    assert "none of the table's columns" in loads.attempt().error and loads.ids() == [1]
    loads.run(rebuild=True)
    assert desk.store.rows("t") == [(401, "token expired")]


def test_a_column_that_goes_as_another_comes_is_pointed_out(desk):
    loads = arriving(desk, desk.store, mode="merge", key="id")
    desk.write("1.csv", "id,price\n1,1\n")
    loads.run()
    desk.write("2.csv", "id,unit_price\n1,9\n")
    assert "column 'price' is not in these files" in " ".join(loads.run().notes)


def test_a_replace_points_out_a_file_that_was_packed_long_ago(desk):
    loads, heard = arriving(desk, desk.store), []
    os.utime(desk.write("a.csv.gz", gzip.compress(b"id,v\n1,1\n")), (1e9, 1e9))
    desk.write("b.csv", "id,v\n2,1\n")
    loads.run(listeners=[heard.append])
    assert "a.csv.gz is packed" in str(heard)


def test_an_extension_matches_in_any_case_and_a_packed_file_is_pointed_out(desk):
    loads, heard = arriving(desk, desk.store, mode="append"), []
    desk.write("a.csv", "id,v\n1,1\n")
    desk.write("b.CSV", "id,v\n2,1\n")
    desk.write("c.csv.gz", gzip.compress(b"id,v\n3,1\n"))
    loads.run(listeners=[heard.append])
    assert loads.ids() == [1, 2] and "c.csv.gz is packed" in str(heard)
    loads.settings["path"] = "*.csv*"
    loads.run()
    assert loads.ids() == [1, 2, 3]
    desk.write("b.csv", "id,v\n2,1\n")
    loads.attempt()
    assert loads.ids() == [1, 2, 3]
