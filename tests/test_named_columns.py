"""Settings that name a column of files: a slip stops the table, also one that is loaded."""

import pytest

from tests.files import arriving

MODES = [{}, {"mode": "append"}, {"mode": "merge", "key": "id"}]
SLIPS = {
    "select": {"select": ["id", "emial"]},
    "exclude": {"exclude": ["emial"]},
    "columns": {"columns": {"emial": {"cut": 1}}},
    "copy_of": {"columns": {"copy": {"copy_of": "emial"}}},
    "key": {"mode": "merge", "key": "emial"},
    "cursor": {"mode": "merge", "key": "id", "cursor": "emial"},
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("setting", SLIPS)
def test_a_misspelled_name_leaves_the_loaded_values_alone(desk, duckdb, mode, setting):
    desk.write("1.csv", "id,email\n1,ann@example.com\n")
    loads = arriving(desk, duckdb, columns={"copy": {"copy_of": "email"}}, **mode)
    loads.run()
    before = duckdb.rows("t")
    loads.settings |= SLIPS[setting]
    error = loads.attempt().error
    assert setting in error and "'emial'" in error and "Did you mean 'email'" in error
    assert duckdb.rows("t") == before


def test_a_name_that_only_earlier_files_had_outlasts_a_change_of_settings(desk, duckdb):
    first = desk.write("1.csv", "id,Note\n1,first\n")
    columns = {"Note": {"rename": "remark"}}
    loads = arriving(desk, duckdb, mode="merge", key="id", select=["id", "Note"], columns=columns)
    loads.run()
    first.unlink()
    desk.write("2.csv", "id\n2\n")
    loads.settings["null_text"] = "NA"
    loads.run()
    assert duckdb.rows("t") == [(1, "first"), (2, None)]


def test_a_copy_finds_its_column_however_a_file_spells_it(desk, duckdb):
    columns = {"copy": {"copy_of": "order_note"}}
    loads = arriving(desk, duckdb, mode="merge", key="id", select=["id"], columns=columns)
    for id, header in enumerate(["order_note", "Order Note"]):
        desk.write(f"{id}.csv", f"id,{header}\n{id},note {id}\n")
        loads.run()
    assert duckdb.rows("t") == [(0, "note 0"), (1, "note 1")]
