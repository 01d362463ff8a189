"""Which of a key's rows in files is the latest."""

import os

import pytest

from tests.files import arriving, pairs
from tests.loads import Loads

DAY = 86_400


def winner(desk, names, times):
    for name, time in zip(names, times, strict=True):
        os.utime(desk.write(name, f"id,v\n1,{name}\n"), (time, time))
    loads = arriving(desk, desk.store, mode="merge", key="id")
    loads.run()
    [(_, first)] = pairs(loads)
    loads.run(full_refresh=True)
    assert pairs(loads) == [(1, first)]
    return first


@pytest.mark.parametrize("step", [DAY, 0, -DAY], ids=["in turn", "together", "backwards"])
@pytest.mark.parametrize(
    "names",
    [
        ["p_12-31-2024.csv", "p_01-02-2025.csv"],
        ["p_31.01.2025.csv", "p_1.2.2025.csv"],
        ["full_2025-01-01.csv", "delta_2025-01-02.csv"],
        ["part2.csv", "part10.csv"],
        ["9_start.csv", "10_fix.csv"],
        ["Q4 2024.csv", "Q1 2025.csv"],
        ["12-2024.csv", "01-2025.csv"],
    ],
    ids=" ".join,
)
def test_names_that_tell_their_order(desk, names, step):
    assert winner(desk, names, [10 * DAY, 10 * DAY + step]) == names[-1]


@pytest.mark.parametrize("step", [DAY, 0], ids=["in turn", "together"])
@pytest.mark.parametrize(
    "names",
    [
        ["export.csv", "export (1).csv", "export (2).csv"],
        ["prices.csv", "prices-2.csv"],
        ["Jan.csv", "February.csv", "Mar.csv", "Apr.csv"],
        ["Dec 2024.csv", "Jan 2025.csv"],
    ],
    ids=" ".join,
)
def test_names_that_suggest_their_order(desk, names, step):
    assert winner(desk, names, [step * at for at in range(len(names))]) == names[-1]


@pytest.mark.parametrize(
    "names",
    [
        ["prices_old.csv", "prices.csv"],
        ["export (1).csv", "export.csv"],
        ["Dec.csv", "Jan.csv"],
        ["p_02-01-2025.csv", "p_01-02-2025.csv"],
        ["part-9f3a.csv", "part-1b2c.csv"],
    ],
    ids=" ".join,
)
def test_other_files_go_by_their_times(desk, names):
    assert winner(desk, names, [DAY, 2 * DAY]) == names[-1]


@pytest.mark.parametrize(
    ("values", "format"),
    [
        (["9/28/24 9:00", "10/15/24 10:00"], {"format": "%m/%d/%y %H:%M"}),
        (["10/01/2025", "03/02/2025"], {"format": "day_first"}),
        (["9", "10", "NULL"], None),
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


@pytest.mark.parametrize("blank", ["", '""'])
def test_rows_with_no_key_are_not_merged_into_one(desk, blank):
    text = f"email,name\na@example.com,Ann\n{blank},Bob\n"
    assert len(desk.load(text, mode="merge", key="email").rows) == 2
    text += f"{blank},Cy\n"
    assert "line 3 and t.csv, line 4 have no" in desk.error(text, mode="merge", key="email")
    assert len(desk.load(text, mode="merge", key="email", where="email <> ''").rows) == 1
    assert len(desk.load(text, mode="merge", key=["email", "name"]).rows) == 3


def test_nor_those_of_a_database_that_come_in_different_runs(postgres, duckdb):
    postgres.sql("CREATE TABLE t (email text UNIQUE, n int)", "INSERT INTO t VALUES (NULL, 1)")
    loads = Loads(postgres, duckdb, key="email", cursor="n", lookback=0)
    loads.run()
    postgres.sql("INSERT INTO t VALUES (NULL, 5000)")
    assert "2 rows have no value in the key email" in loads.attempt().error
    assert duckdb.rows("t") == [(None, 1)]
