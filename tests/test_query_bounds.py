"""A query's own conditions on `cursor.old` and `cursor.new` may spare it work, and no more."""

import re
from datetime import date, timedelta

import pytest

import tablehaul
from tablehaul.testing.samples import DATE, INT32, TEXT
from tests.conftest import GENERIC, SQL_ENGINES
from tests.loads import Loads

COLUMNS = {"id": INT32, "day": DATE, "v": TEXT}
ROWS = [(n, date(2024, n, 1), "a") for n in (1, 2, 3)]


@pytest.fixture(params=[*SQL_ENGINES, *GENERIC, "redshift", "snowflake-source", "mssql"])
def reading(request, new_store):
    source = new_store(request.param)
    source.create("t", COLUMNS, ROWS, key=["id"])
    return Loads(source, new_store("duckdb"))


def in_lower_case(loads, query):
    """Snowflake makes capitals of a name that is not quoted."""
    is_snowflake = loads.source.url.startswith("snowflake")
    return re.sub(r"AS (\w+)", r'AS "\1"', query) if is_snowflake else query


@pytest.mark.parametrize("column", ["id", "day"])
@pytest.mark.parametrize(
    "condition",
    [
        "COLUMN >= {{ cursor.old }} AND COLUMN <= {{ cursor.new }}",
        "COLUMN > {{ cursor.old }} OR COLUMN = {{ cursor.old }}",
        "{% if cursor.old %} COLUMN >= {{ cursor.old }} {% else %} 1 = 1 {% endif %}",
    ],
)
def test_a_query_with_its_own_bounds(reading, column, condition):
    query = f"SELECT * FROM t WHERE {condition.replace('COLUMN', column)}"
    reading.settings = {"query": query, "cursor": column, "key": "id", "lookback": 0}
    assert reading.run().rows == 3
    assert reading.run().notes == ()
    reading.source.insert("t", [(4, date(2024, 4, 1), "a")])
    assert reading.run().rows <= 2
    assert reading.ids() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "condition",
    [
        "id > {{ cursor.old }}",
        "{% set since = cursor['old'] %} CAST({{ since }} AS real) < id",
        "id > {% if cursor.old %}{{ cursor.old }}{% else %}0{% endif %}",
        "id >= {{ cursor.old }} AND id < (SELECT {{ cursor.new }})",
    ],
)
def test_a_bound_that_leaves_out_ties_is_refused(sqlite, duckdb, condition):
    sqlite.create("t", COLUMNS, [], key=["id"])
    loads = Loads(sqlite, duckdb, query=f"SELECT * FROM t WHERE {condition}", cursor="id", key="id")
    loads.run()
    sqlite.insert("t", ROWS)
    assert "leaves out rows" in tablehaul.check(loads.pipeline).tables[0].error
    assert "leaves out rows" in loads.attempt().error and loads.ids() == []


@pytest.mark.parametrize(
    ("total", "bound", "is_refused"),
    [
        ("v, max(day) AS day", "WHERE day >= {{ cursor.old }} GROUP BY v", True),
        ("v, max(day) AS day", "GROUP BY v HAVING max(day) >= {{ cursor.old }}", False),
        ("v, day", "WHERE day >= {{ cursor.old }} GROUP BY v, day", False),
    ],
)
def test_a_total_of_only_the_recent_rows_is_refused(reading, total, bound, is_refused):
    query = f"SELECT {total}, count(*) AS n FROM t {bound}"
    query = in_lower_case(reading, query)
    reading.settings = {"query": query, "cursor": "day", "key": "v"}
    error = reading.attempt().error
    assert "changes the values of 'n'" in error if is_refused else error is None


@pytest.mark.parametrize(
    "value", ["sum(id)", "sum(id * 1.5)", "sum(id * 10000000000)", "sum(sqrt(id))", "min(day)"]
)
def test_a_value_that_a_bound_changes_is_noticed_in_any_type(reading, value):
    query = f"SELECT v, max(day) AS day, {value} AS x, CURRENT_TIMESTAMP AS seen FROM t "
    query = in_lower_case(reading, query)
    reading.settings = {"cursor": "day", "key": "v"}
    reading.settings["query"] = query + "WHERE day >= {{ cursor.old }} GROUP BY v"
    assert "changes the values of 'x'" in reading.attempt().error
    reading.settings["query"] = query + "GROUP BY v HAVING max(day) >= {{ cursor.old }}"
    assert reading.run().rows == 1


@pytest.mark.parametrize(
    "value",
    [
        "CASE WHEN count(*) > 2 THEN 'gold' ELSE 'iron' END",
        "bool_or(id = 1)",
        "string_agg(id::text, ',')",
        "array_agg(id)",
        "json_agg(id)",
    ],
)
def test_text_that_a_bound_changes_is_noticed(postgres, duckdb, value):
    postgres.create("t", COLUMNS, ROWS, key=["id"])
    query = f"SELECT v, max(day) AS day, {value} AS x, clock_timestamp()::text AS seen FROM t "
    loads = Loads(postgres, duckdb, cursor="day", key="v")
    loads.settings["query"] = query + "WHERE day >= {{ cursor.old }} GROUP BY v"
    assert "changes the values of 'x'" in loads.attempt().error
    loads.settings["query"] = query + "GROUP BY v HAVING max(day) >= {{ cursor.old }}"
    assert loads.run().rows == 1


@pytest.mark.parametrize(("pause", "is_noticed"), [(0, True), (10**6, False)])
def test_a_slow_query_is_tried_again_after_a_pause(
    postgres, duckdb, monkeypatch, pause, is_noticed
):
    monkeypatch.setattr("tablehaul.engine.windows.SLOW_SECONDS", 0)
    monkeypatch.setattr("tablehaul.engine.windows.PAUSE_FACTOR", pause)
    postgres.create("t", COLUMNS, ROWS[:1], key=["id"])
    query = (
        "SELECT v, max(day) AS day, sum(id) AS n FROM t WHERE day >= {{ cursor.old }} GROUP BY v"
    )
    loads = Loads(postgres, duckdb, query=query, cursor="day", key="v")
    loads.run()
    postgres.insert("t", ROWS[1:])
    assert bool(loads.attempt().error) == is_noticed
    assert not tablehaul.verify(loads.pipeline).ok


def test_batches_by_limit_are_refused(reading):
    is_mssql = reading.source.url.startswith("mssql")
    two = "OFFSET 0 ROWS FETCH NEXT 2 ROWS ONLY" if is_mssql else "LIMIT 2"
    query = "SELECT * FROM t WHERE day >= {{ cursor.old }} ORDER BY day " + two
    reading.settings = {"query": query, "cursor": "day", "key": "id"}
    assert "as under a LIMIT" in reading.attempt().error


@pytest.mark.parametrize(
    ("engine", "cursor", "bound", "condition"),
    [
        ("mysql", "day", "old", "day >= {{ cursor.old }} - INTERVAL 3 DAY"),
        ("mysql", "day", "new", "day <= {{ cursor.new }} + INTERVAL 7 DAY"),
        ("mysql", "day", "old", "unix_timestamp(day) >= unix_timestamp({{ cursor.old }})"),
        ("mysql", "id", "old", "from_unixtime(id + 1e4) >= from_unixtime({{ cursor.old }} + 1e4)"),
        ("sqlite", "day", "new", "day <= date({{ cursor.new }}, '+7 days')"),
    ],
)
def test_arithmetic_that_overflows_on_a_missing_bound(new_store, engine, cursor, bound, condition):
    source = new_store(engine)
    source.create("t", COLUMNS, ROWS, key=["id"])
    query = f"SELECT * FROM t WHERE {condition}"
    loads = Loads(source, new_store("duckdb"), query=query, cursor=cursor, key="id")
    assert "arithmetic overflows" in loads.attempt().error
    guarded = f"{{% if cursor.{bound} %}} WHERE {condition} {{% endif %}}"
    loads.settings["query"] = f"SELECT * FROM t {guarded}"
    loads.run()
    source.insert("t", [(4, date(2024, 4, 1), "a")])
    loads.run()
    assert loads.ids() == [1, 2, 3, 4]


def test_arithmetic_on_times_that_sqlite_declares_as_text(sqlite, duckdb):
    sqlite.sql("CREATE TABLE t (id int, at text)", "INSERT INTO t VALUES (1, '2024-03-01')")
    query = "SELECT * FROM t WHERE at >= date({{ cursor.old }}, '-3 days')"
    loads = Loads(sqlite, duckdb, query=query, cursor="at", key="id")
    assert "`{% if cursor.old %}`" in loads.attempt().error


@pytest.mark.parametrize("type", ["date", "timestamp", "timestamptz"])
def test_a_missing_bound_lets_the_zero_time_of_go_pass(postgres, duckdb, type):
    postgres.sql(
        f"CREATE TABLE t (id int, at {type})",
        "INSERT INTO t VALUES (1, '0001-01-01 00:00:00+00'), (2, '2024-01-01')",
    )
    query = "SELECT * FROM t WHERE at >= {{ cursor.old }}"
    assert Loads(postgres, duckdb, query=query, cursor="at", key="id").run().rows == 2


def test_a_bound_that_seemed_right_at_first_is_tried_again(postgres, duckdb):
    postgres.create("t", COLUMNS, ROWS, key=["id"])
    postgres.create("other", COLUMNS, ROWS, key=["id"])
    query = (
        "SELECT id, other.v, greatest(t.day, other.day) AS day FROM t JOIN other USING (id) "
        "WHERE t.day >= {{ cursor.old }}"
    )
    loads = Loads(postgres, duckdb, query=query, cursor="day", key="id")
    loads.run()
    tablehaul.verify(loads.pipeline).raise_for_failure()
    postgres.sql("UPDATE other SET day = '2024-06-01', v = 'b' WHERE id = 1")
    assert not tablehaul.verify(loads.pipeline).ok
    assert "leaves out rows" in loads.attempt().error


NULL_PROOF = "SELECT * FROM t WHERE (day >= {{ cursor.old }} OR day IS NULL)"


def test_a_row_with_no_cursor_is_not_lost_to_a_bound(reading):
    query = "SELECT * FROM t WHERE day >= {{ cursor.old }}"
    reading.settings = {"query": query, "cursor": "day", "key": "id"}
    reading.run()
    reading.source.insert("t", [(4, None, "a")])
    assert "whose 'day' is NULL" in reading.attempt().error
    reading.settings["query"] = query + " AND day IS NOT NULL"
    reading.run()
    assert reading.ids() == [1, 2, 3]
    reading.settings["query"] = NULL_PROOF
    reading.run()
    assert reading.ids() == [1, 2, 3, 4]


@pytest.mark.parametrize("is_slow", [False, True])
@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM t WHERE OLD <= day -- or >= OLD",
        "SELECT * FROM t WHERE v <> '>' AND t.day BETWEEN OLD AND {{ cursor.new }} ORDER BY 1",
        "SELECT * FROM t WHERE day >= OLD AND day <= {{ cursor.new }} AND left(v, 1) = 'a'",
        "SELECT * FROM t WHERE (day >= OLD OR day IS NULL) AND day <= {{ cursor.new }}",
        "SELECT * FROM t WHERE NOT (day < OLD)",
        "SELECT * FROM t WHERE NOT day < OLD",
        "SELECT * FROM t WHERE (day, id) >= (OLD, 0)",
        "SELECT * FROM t WHERE day::timestamp >= (SELECT CAST(OLD AS date) - 1) - interval '1 day'",
        "SELECT * FROM t WHERE day >= CASE WHEN OLD IS NULL THEN '2000-01-01' ELSE OLD::date END",
        "SELECT * FROM t {% if cursor.old %} WHERE day >= OLD {% endif %}",
        "SELECT t.* FROM t JOIN t u ON u.id = t.id AND u.day >= OLD LEFT JOIN t w ON false",
        "SELECT id, max(day) AS day FROM t GROUP BY id HAVING max(day) >= OLD",
        "WITH b AS (SELECT CAST(OLD AS date) AS start) SELECT t.* FROM t, b WHERE day >= b.start",
        "WITH b AS (SELECT OLD::date - 1 lo) SELECT * FROM t WHERE day >= (SELECT lo FROM b)",
    ],
)
def test_lost_nulls_are_noticed_however_a_bound_is_spelled(
    postgres, duckdb, monkeypatch, query, is_slow
):
    monkeypatch.setattr("tablehaul.engine.windows.SLOW_SECONDS", 0 if is_slow else 600)
    monkeypatch.setattr("tablehaul.engine.windows.PAUSE_FACTOR", 10**6)
    postgres.create("t", COLUMNS, ROWS, key=["id"])
    query = query.replace("OLD", "{{ cursor.old }}")
    loads = Loads(postgres, duckdb, query=query, cursor="day", key="id")
    loads.run()
    loads.run()
    postgres.insert("t", [(4, None, "a")])
    assert "whose 'day' is NULL" in loads.attempt().error


@pytest.mark.parametrize("low", [-5, 1, 5000])
def test_lost_nulls_are_noticed_in_a_cursor_of_numbers(sqlite, duckdb, low):
    sqlite.sql("CREATE TABLE t (id int, n int)", f"INSERT INTO t VALUES (1, {low}), (2, NULL)")
    query = "SELECT * FROM t WHERE n >= {{ cursor.old }}"
    assert "'n' is NULL" in Loads(sqlite, duckdb, query=query, cursor="n", key="id").attempt().error


def test_nulls_may_come_by_a_union(reading):
    reading.source.insert("t", [(4, None, "a")])
    union = (
        "SELECT * FROM t WHERE day >= {{ cursor.old }} UNION ALL SELECT * FROM t WHERE day IS NULL"
    )
    reading.settings = {"query": union, "cursor": "day", "key": "id"}
    reading.run()
    assert reading.ids() == [1, 2, 3, 4]
    reading.source.insert("t", [(5, None, "b")])
    reading.settings["query"] += " AND v = 'a'"
    assert "whose 'day' is NULL" in reading.attempt().error


def test_a_zero_date_is_not_lost_to_a_bound(mysql, duckdb):
    mysql.create("t", COLUMNS, ROWS, key=["id"])
    mysql.sql("SET sql_mode = ''", "INSERT INTO t VALUES (4, '0000-00-00', 'a')")
    loads = Loads(mysql, duckdb, query=NULL_PROOF, cursor="day", key="id")
    assert "whose 'day' is NULL" in loads.attempt().error


def test_nulls_that_the_result_would_not_have_are_no_fault(postgres, duckdb, monkeypatch):
    monkeypatch.setattr("tablehaul.engine.windows.SLOW_SECONDS", 0)
    postgres.create("t", COLUMNS, [*ROWS, (4, None, "b"), (5, date(2023, 1, 1), "b")], key=["id"])
    query = "SELECT v, max(day) AS day FROM t WHERE day >= {{ cursor.old }} GROUP BY v"
    loads = Loads(postgres, duckdb, query=query, cursor="day", key="v")
    assert (loads.run().rows, loads.attempt().error) == (2, None)


def test_numbers_that_change_by_themselves_are_no_fault_of_a_bound(postgres, duckdb):
    postgres.create("t", COLUMNS, ROWS, key=["id"])
    query = "SELECT *, (random() * 1e9)::int AS lot FROM t WHERE day >= {{ cursor.old }}"
    assert Loads(postgres, duckdb, query=query, cursor="day", key="id").run().rows == 3


def test_rows_in_the_future_pass_a_querys_upper_bound(reading):
    query = "SELECT * FROM t WHERE day BETWEEN {{ cursor.old }} AND {{ cursor.new }}"
    reading.settings = {"query": query, "cursor": "day", "key": "id", "lookback": "1 day"}
    for number in (4, 5):
        reading.source.insert("t", [(number, date.today() + timedelta(days=10 * number), "a")])
        reading.run()
        assert reading.ids() == list(range(1, number + 1))
