"""Files that are backups, revisions or conversions of others."""

import gzip
import os

import openpyxl
import pytest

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


def test_a_backup_that_is_made_just_before_an_edit(desk):
    loads = arriving(desk, desk.store, mode="append")
    desk.write("a.csv", rows(range(9)))
    loads.run()
    backup = desk.write("a_backup.csv", rows(range(9)))
    desk.write("a.csv", rows(range(10)))
    assert "a_backup.csv looks like" in loads.attempt().error
    backup.unlink()
    loads.run(verify=True)
    assert loads.ids() == list(range(10))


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
    for name in ("day_01.csv", "day_02.csv"):
        desk.write(name, rows(range(9)))
    assert arriving(desk, desk.store, mode="append", path="*.csv*").run().rows == 63


def test_a_backup_does_not_undo_a_merge(desk):
    loads = arriving(desk, desk.store, mode="merge", key="id")
    os.utime(desk.write("a.csv", rows([1], "right")), (DAY, DAY))
    desk.write("a_old.csv", rows([1], "wrong"))
    assert "would undo its rows" in loads.attempt().error
    (desk.folder / "a_old.csv").unlink()
    loads.run()
    desk.write("a_old.csv", rows([1], "wrong"))
    assert "would undo its rows" in loads.attempt().error
    assert pairs(loads) == [(1, "right")]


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


@pytest.mark.parametrize("names", [("a.csv", "a_corrected.csv"), ("a_v1.csv", "a_v2.csv")])
def test_a_revision_that_takes_the_place_of_a_loaded_file(desk, names):
    loads = arriving(desk, desk.store, mode="append")
    os.utime(first := desk.write(names[0], rows([1], "wrong")), (DAY, DAY))
    loads.run()
    first.unlink()
    os.utime(desk.write(names[1], rows([1], "right")), (DAY, DAY))
    assert "is named like a version of" in loads.attempt().error
    loads.settings["renamed_files"] = "replace"
    loads.run(verify=True)
    assert pairs(loads) == [(1, "right")]
