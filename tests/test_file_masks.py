"""Masked and excluded columns of files that keep arriving."""

import pytest

import tablehaul
from tablehaul.testing import DuckdbStore
from tests.files import arriving, pairs
from tests.forking import run_command


def test_a_mask_clears_the_rows_of_files_that_are_gone(desk, duckdb):
    loads = arriving(desk, duckdb, mode="append")
    path = desk.write("1.csv", "id,v\n1,secret\n")
    loads.run()
    path.unlink()
    loads.settings["columns"] = {"v": {"mask": "redact"}}
    loads.run()
    assert pairs(loads) == [(1, None)]


@pytest.mark.parametrize("mode", ["append", "merge"])
@pytest.mark.parametrize("at_once", [False, True])
def test_a_file_may_lack_a_hidden_column(desk, duckdb, mode, at_once):
    hiding = {"columns": {"email": {"mask": "redact"}}, "exclude": ["ssn"]}
    loads = arriving(desk, duckdb, mode=mode, key="id", max_files=1, **hiding)
    texts = ["id\n0\n"] * at_once + ["id,email,ssn\n1,a@example.com,7\n", "id\n2\n"]
    for number, text in enumerate(texts):
        desk.write(f"{number}.csv", text)
    for _ in texts:
        loads.run()
    assert duckdb.sql("SELECT id, email FROM t WHERE id > 0 ORDER BY 1") == [(1, "***"), (2, None)]


def test_a_column_that_a_later_file_shows_to_be_hidden_is_not_merged(desk, duckdb):
    loads = arriving(desk, duckdb, mode="merge", key="id", columns={"email": {"mask": "redact"}})
    desk.write("1.csv", "id,contact\n1,a@example.com\n")
    desk.write("2.csv", "id,email\n2,b@example.com\n")
    assert "'contact', which may be it" in loads.attempt().error
    assert "t" not in duckdb.tables()


@pytest.mark.parametrize(
    "texts", [["id,HomeEMailAddress"], ["id,home_e_mail_address", "id", "id,contact"]]
)
def test_an_inherited_mask_misses_no_column_that_may_be_meant(desk, duckdb, texts):
    pipeline = arriving(desk, duckdb, mode="append").pipeline
    pipeline["defaults"] = {"columns": {"home_e_mail_address": {"mask": "redact"}}}
    errors = []
    for number, header in enumerate(texts):
        desk.write(f"{number}.csv", f"{header}\n1{',secret' * header.count(',')}\n")
        errors.append(tablehaul.run(pipeline).tables[0].error)
    assert "`keep: true`" in errors.pop() and not any(errors)


def test_a_loaded_column_is_masked_by_the_name_that_it_got(desk, duckdb):
    loads = arriving(desk, duckdb, mode="append", rename_columns="snake_case")
    desk.write("1.csv", "id,Home Town\n1,Rome\n")
    loads.run()
    loads.settings["columns"] = {"home_town": {"mask": "redact"}}
    loads.run()
    assert pairs(loads) == [(1, "***")]


@pytest.mark.parametrize("keys", [{"columns": {"email": {"mask": "redact"}}}, {"exclude": ["em*"]}])
@pytest.mark.parametrize("padding", [0, 300_000])
def test_a_hidden_column_that_another_file_calls_otherwise(desk, duckdb, keys, padding):
    loads = arriving(desk, duckdb, **keys)
    desk.write("1.csv", "id,email\n1,a@example.com\n" + "1,a@example.com\n" * padding)
    desk.write("2.csv", "id,contact\n2,b@example.com\n")
    assert "'contact', which may be it" in loads.attempt().error
    assert "t" not in duckdb.tables()
    loads.settings["columns"] = {**keys.get("columns", {}), "contact": {"keep": True}}
    assert loads.run().rows == 2 + padding


def test_a_mask_empties_no_column_whose_file_cannot_be_merged_again(desk, duckdb):
    loads = arriving(desk, duckdb, mode="merge", key="id")
    desk.write("base.csv", "id,v\n1,a\n2,b\n")
    loads.run()
    later = desk.write("delta.csv", "id,v\n1,c\n")
    loads.run()
    later.unlink()
    loads.settings["columns"] = {"v": {"mask": "redact"}}
    assert "could undo the rows of delta.csv" in loads.attempt().error
    assert pairs(loads) == [(1, "c"), (2, "b")]
    loads.settings["changed_files"] = "replace"
    notes = "\n".join(loads.run().notes)
    assert "base.csv is not read again" in notes and "'v' are cleared" in notes
    assert pairs(loads) == [(1, None), (2, None)]


@pytest.mark.parametrize("mode", ["replace", "append"])
@pytest.mark.parametrize(
    "hiding", [{"columns": {"Email": {"mask": "null"}}}, {"exclude": ["e*"]}], ids=str
)
def test_a_column_in_the_names_of_folders_is_hidden_only_if_paths_are_public(
    desk, duckdb, mode, hiding
):
    desk.write("Email=ann%40example.com/1.csv", "id\n1\n")
    loads = arriving(desk, duckdb, path="**/*.csv", mode=mode, **hiding)
    assert "in the names of folders" in loads.attempt().error
    assert "ann" not in str(duckdb.sql("FROM _tablehaul_runs"))
    loads.settings["public_paths"] = True
    loads.run()
    assert "ann@" not in str(duckdb.rows("t")) and loads.ids() == [1]


def test_a_guessed_pipeline_keeps_a_mask_that_is_a_pattern(desk):
    desk.write("t.csv", "id,email_1\n1,secret\n")
    guessed = run_command("guess", desk.folder / "t.csv", "--set", "columns.email*.mask=redact")
    tablehaul.run(desk.write("pipeline.yml", guessed.out)).raise_for_failure()
    assert DuckdbStore(desk.folder / "warehouse.duckdb").rows("t") == [(1, "***")]
