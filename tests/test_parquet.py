"""A folder of Parquet files, which has no transactions of its own."""

import pathlib
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tablehaul
from tablehaul.testing.samples import INT32
from tablehaul.testing.stores import copy, staging_left


def files(parquet, table="t"):
    return sorted(path.name for path in (parquet.path / table).iterdir())


def test_only_its_own_files_are_removed(duckdb, parquet):
    duckdb.fill("t", 1_500_000, "x")
    copy(duckdb, parquet, workers=3)
    assert len(files(parquet)) == 3
    pq.write_table(pa.table({"id": [0]}), parquet.path / "t" / "part-theirs.parquet")
    copy(duckdb, parquet, where="id = 7")
    ours, theirs = files(parquet)
    assert theirs == "part-theirs.parquet"
    assert pq.read_table(parquet.path / "t" / ours)["id"].to_pylist() == [7]


@pytest.mark.parametrize("name", ["../escape", "a/b", "..", "/etc/x"])
def test_a_tables_name_stays_inside_the_folder(sqlite, parquet, tmp_path, name):
    sqlite.create(name, {"id": INT32}, [(1,)])
    [table] = copy(sqlite, parquet).tables
    [file] = tmp_path.rglob("*.parquet")
    assert file.parent.parent == parquet.path
    assert parquet.rows(table.destination.strip('"')) == [(1,)]


@pytest.mark.parametrize("mode", ["replace", "append"])
def test_the_next_run_finishes_an_interrupted_move(sqlite, parquet, monkeypatch, mode):
    sqlite.create("t", {"id": INT32}, [(1,)])
    copy(sqlite, parquet)
    sqlite.sql("UPDATE t SET id = 2")

    def fail(*_):
        raise OSError("stands in for a crash after the commit record was made")

    with monkeypatch.context() as patch:
        patch.setattr(pathlib.Path, "rename", fail)
        assert not tablehaul.copy(sqlite.url, parquet.url, mode=mode).ok
    sqlite.sql("UPDATE t SET id = 3")
    copy(sqlite, parquet, mode="append")
    assert parquet.rows("t") == [(1,)] * (mode == "append") + [(2,), (3,)]
    assert staging_left(parquet) == []


def test_a_folder_removed_by_hand_is_loaded_again(sqlite, parquet):
    sqlite.create("t", {"id": INT32}, [(1,)])
    copy(sqlite, parquet, mode="append")
    shutil.rmtree(parquet.path / "t")
    copy(sqlite, parquet, mode="append")
    assert parquet.rows("t") == [(1,)]
    shutil.rmtree(parquet.path / "t")
    copy(sqlite, parquet)
    assert parquet.rows("t") == [(1,)]


def test_appended_files_all_have_the_same_columns(sqlite, parquet):
    sqlite.sql("CREATE TABLE t AS SELECT 1 AS a, 2 AS b")
    copy(sqlite, parquet, mode="append")
    sqlite.sql("ALTER TABLE t RENAME b TO c")
    copy(sqlite, parquet, mode="append")
    assert parquet.rows("t") == [(1, 2, None), (1, None, 2)]
    assert len({pq.read_schema(parquet.path / "t" / name) for name in files(parquet)}) == 1


def test_a_folder_cannot_merge(sqlite, parquet):
    sqlite.create("t", {"id": INT32}, [(1,)], key=["id"])
    with pytest.raises(tablehaul.UnsupportedError, match="append or replace"):
        copy(sqlite, parquet, mode="merge")
