"""Text as a cursor, which may not sort in the order in which it comes."""

import pytest

import tablehaul
from tablehaul.testing.samples import INT32, TEXT
from tests.conftest import SQL_ENGINES
from tests.loads import Loads


@pytest.mark.parametrize(
    "highest",
    [
        *("9/30/2025 9:05", "31.01.2025", "30-JAN-25", "Wed, 29 Jan 2025 09:05:00", "12/31/25"),
        *("2025-9-30", "2025/01/9", "2025/01/31 9:05", "2025/01/31 11:05 AM"),
        *("2025-Mar-03", "2025年9月9日", "03032025", "1.9.0", "f81d4fae7dec41d0a76500a0c91e6bf6"),
        "2025-10-26T02:50:00+02:00",
        *("9", "99.5", "INV-9", "INV-2025-999", "f81d4fae-7dec-41d0-a765-00a0c91e6bf6"),
    ],
)
def test_text_that_sorts_badly_may_not_bound_a_read(new_store, duckdb, highest):
    source = new_store("duckdb")
    source.create("t", {"id": INT32, "c": TEXT}, [(1, highest)], key=["id"])
    loads = Loads(source, duckdb, cursor="c", lookback=0)
    assert "new rows can sort below" in loads.attempt().error
    loads.settings["columns"] = {"c": {"type": "text"}}
    assert loads.run().inserted == 1


@pytest.mark.parametrize(
    "highest",
    [
        *("2025/01/31 09:05:09.912", "2025-01-31 09:05 Europe/Amsterdam", "20250131090500"),
        *("INV-0009", "01JJY2M5Z9", "679c9184f1a2b3c4d5e6f7a9"),
        *("0194bb9e-7dec-71d0-a765-900123456789", "2025-10-26T00:50:00+00:00", "2025.01.31"),
    ],
)
def test_text_that_sorts_well_may_bound_a_read(new_store, duckdb, highest):
    source = new_store("duckdb")
    source.create("t", {"id": INT32, "c": TEXT}, [(1, highest)], key=["id"])
    assert Loads(source, duckdb, cursor="c", lookback=0).run().inserted == 1


@pytest.mark.parametrize("engine", SQL_ENGINES)
@pytest.mark.parametrize(
    ("mode", "values"),
    [
        ("append", ["ch_mQ2", "ch_Zz1", "ch_3aB", "ch_zz9"]),
        ("append", ["8", "9", "10"]),
        ("merge", ["9/29/2025", "9/30/2025", "10/1/2025"]),
        ("merge", ["2025-01-31T09:00", "2025-01-31 10:00", "2025-01-30T23:30-11:00"]),
        ("append", ["2025-01-31", "2999-12-31", "2025-02-01", "never", "2025-02-02"]),
        ("append", ["2025-01-31", "", "123", "12:30"]),
    ],
    ids=["random", "numbers", "dates", "spellings", "high", "low"],
)
def test_no_row_is_missed_that_sorts_below_a_cursor_of_text(
    new_store, duckdb, engine, mode, values
):
    source = new_store(engine)
    source.create("t", {"id": INT32, "c": TEXT}, [], key=["id"] * (mode == "merge"))
    loads = Loads(source, duckdb, cursor="c", mode=mode)
    for row in enumerate(values):
        source.insert("t", [row])
        assert loads.run().inserted == 1
    assert loads.run().inserted == 0
    assert duckdb.rows("t") == list(enumerate(values))


@pytest.mark.parametrize("engine", ["postgres", "mysql", "duckdb"])
@pytest.mark.parametrize(
    ("old", "new", "type"),
    [("8", "12", "bigint"), ("2025-01-31T08:00:00", "2025-01-31 17:00:00", "timestamp")],
)
def test_text_of_several_forms_does_not_rank_rows(new_store, duckdb, engine, old, new, type):
    source = new_store(engine)
    source.create("t", {"id": INT32, "c": TEXT, "v": TEXT}, [(1, old, "old")])
    loads = Loads(source, duckdb, cursor="c", key="id", columns={"c": {"type": type}})
    loads.run()
    source.sql(f"UPDATE t SET c = '{new}', v = 'new'")
    source.insert("t", [(2, old, "other")])
    assert "older row could outrank" in loads.attempt().error
    cast = {"bigint": "signed", "timestamp": "datetime"}[type] if engine == "mysql" else type
    loads.settings["query"] = f"SELECT id, CAST(c AS {cast}) AS c, v FROM t"
    loads.run()
    assert duckdb.sql("SELECT v FROM t ORDER BY id") == [("new",), ("other",)]


def test_times_as_text_may_have_any_fraction_but_a_query_may_not_lose_empty_ones(postgres, duckdb):
    times = ["2025-01-31T10:00:00+00:00", "2025-01-31T10:00:00.25+00:00"]
    postgres.create("t", {"id": INT32, "c": TEXT}, [(1, time) for time in times])
    query = "SELECT * FROM t WHERE c >= {{ cursor.old }} OR c IS NULL"
    (loads := Loads(postgres, duckdb, query=query, cursor="c", key="id")).run()
    postgres.insert("t", [(2, "")])
    assert "empty text" in loads.attempt().error
    loads.settings["query"] += " OR c = ''"
    loads.run()
    assert duckdb.rows("t") == [(1, times[1]), (2, "")]


def test_a_functions_cursor_of_text_takes_no_lookback(duckdb):
    settings = {"to": "t", "cursor": "c", "mode": "append", "lookback": "5m"}
    result = tablehaul.copy(lambda: [{"c": "a"}], duckdb.url, **settings)
    assert "takes no `lookback`" in result.tables[0].error


def test_a_start_in_text_needs_the_users_word_that_it_grows(sqlite, duckdb):
    sqlite.create("t", {"id": INT32, "c": TEXT}, [(1, "a1"), (2, "a3")], key=["id"])
    loads = Loads(sqlite, duckdb, cursor="c")
    assert (
        "`lookback: 0`" in tablehaul.set_position(loads.pipeline, "a2", tables="t").tables[0].error
    )
    loads.settings["start_at"] = "a2"
    assert "`lookback: 0`" in loads.attempt().error
    loads.settings["lookback"] = 0
    assert loads.run().inserted == 1


def test_dates_as_text_take_a_lookback_and_any_character_set(mysql, duckdb):
    mysql.sql("CREATE TABLE t (id int PRIMARY KEY, c varchar(30) CHARACTER SET latin1 NOT NULL)")
    query = "SELECT * FROM t WHERE c <= {{ cursor.new }}"
    loads = Loads(mysql, duckdb, query=query, key="id", cursor="c", lookback="7 days")
    for row in [(1, "2025-01-31"), (2, "2025-01-24")]:
        mysql.insert("t", [row])
        assert loads.run().inserted == 1


def test_a_copy_of_decimals_and_text_with_no_key_can_be_verified(sqlite, new_store):
    sqlite.sql(
        "CREATE TABLE t (id int, v decimal(10,2))", "INSERT INTO t VALUES (1, 1.5), (2, 'x')"
    )
    assert Loads(sqlite, new_store("sqlite"), cursor="id", mode="append").run(verify=True).rows == 2


@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_text_that_does_grow_is_not_sent_again(new_store, duckdb, engine):
    source = new_store(engine)
    source.create("t", {"id": TEXT}, [(f"a{id:03}",) for id in range(100)])
    loads = Loads(source, duckdb, cursor="id", mode="append")
    assert "`lookback: 0` spares that" in "".join(loads.run().notes)
    source.insert("t", [("a100",)])
    result = loads.run()
    assert result.rows <= 2 and (result.inserted, result.notes) == (1, ())
