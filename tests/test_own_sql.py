"""Queries, templates, and the user's own statements in the destination."""

from datetime import date
from decimal import Decimal

import pytest

import tablehaul
from tablehaul.engine.events import Inline, Publishing
from tablehaul.testing.samples import DATE, INT32, TEXT, Type
from tablehaul.testing.stores import assert_holds
from tests.conftest import SQL_ENGINES
from tests.loads import Loads

COLUMNS = {"id": INT32, "day": DATE, "v": TEXT}
ROWS = [(n, date(2024, n, 1), "a") for n in (1, 2, 3)]
HOSTILE = "x'; DROP TABLE t; -- \\' \" <b> {{ 7 * 7 }} %s"


@pytest.fixture(params=SQL_ENGINES)
def reading(request, new_store):
    source = new_store(request.param)
    source.create("t", COLUMNS, ROWS, key=["id"])
    return Loads(source, new_store("duckdb"))


@pytest.fixture(params=SQL_ENGINES)
def writing(request, new_store):
    source = new_store("duckdb")
    source.create("t", COLUMNS, ROWS, key=["id"])
    return Loads(source, new_store(request.param))


def test_a_query_file_with_variables(reading, write_file):
    reading.source.create(
        "prices", {"id": INT32, "price": Type("decimal", 8, 3)}, [(2, Decimal("1.005"))]
    )
    write_file(
        "\ufeffSELECT day, price, {{ run.table }} AS name -- {{ vars.note }}\n"
        "FROM t JOIN {{ vars.other | identifier }} USING (id) WHERE id IN ({{ vars.ids }}); -- "
        "end\n",
        "sql/q.sql",
    )
    file = write_file(f"""
        destination: {reading.destination.url}
        sources:
          s:
            url: {reading.url}
            vars: {{other: prices, ids: [7], note: "a\\nb"}}
            tables:
              report: {{query_file: sql/q.sql, vars: {{ids: [1, 2]}}}}
    """)
    tablehaul.run(file).raise_for_failure()
    assert reading.destination.rows("report") == [(date(2024, 2, 1), Decimal("1.005"), "report")]


@pytest.mark.parametrize("use", ["{{ vars.text }}", "'{{ vars.text }}'", "{{ '' ~ vars.text }}"])
def test_a_value_stays_a_value(reading, use):
    reading.settings = {"query": f"SELECT {use} AS v", "vars": {"text": HOSTILE}}
    reading.run()
    assert reading.destination.rows("t") == [(HOSTILE,)]


@pytest.mark.parametrize(
    "old", ["{{ cursor.old }}", "'{{ cursor.old }}'", "{{ cursor.old | sql }}"]
)
def test_a_cursor_value_from_the_data_stays_a_value(reading, old):
    reading.source.insert("t", [(4, None, HOSTILE)])
    reading.settings = {"query": f"SELECT * FROM t WHERE v >= {old}", "cursor": "v", "key": "id"}
    reading.run()
    reading.source.insert("t", [(5, None, HOSTILE + "!")])
    assert reading.run().rows <= 2
    assert reading.ids() == [1, 2, 3, 4, 5]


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
    reading.settings = {"query": query, "cursor": "day", "key": "v"}
    error = reading.attempt().error
    assert "changes the values of 'n'" in error if is_refused else error is None


@pytest.mark.parametrize(
    "value", ["sum(id)", "sum(id * 1.5)", "sum(id * 10000000000)", "sum(sqrt(id))", "min(day)"]
)
def test_a_value_that_a_bound_changes_is_noticed_in_any_type(reading, value):
    query = f"SELECT v, max(day) AS day, {value} AS x, CURRENT_TIMESTAMP AS seen FROM t "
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
    monkeypatch.setattr("tablehaul.engine.rows.SLOW_SECONDS", 0)
    monkeypatch.setattr("tablehaul.engine.rows.PAUSE_FACTOR", pause)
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
    query = "SELECT * FROM t WHERE day >= {{ cursor.old }} ORDER BY day LIMIT 2"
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
    monkeypatch.setattr("tablehaul.engine.rows.SLOW_SECONDS", 0 if is_slow else 600)
    monkeypatch.setattr("tablehaul.engine.rows.PAUSE_FACTOR", 10**6)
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
    monkeypatch.setattr("tablehaul.engine.rows.SLOW_SECONDS", 0)
    postgres.create("t", COLUMNS, [*ROWS, (4, None, "b"), (5, date(2023, 1, 1), "b")], key=["id"])
    query = "SELECT v, max(day) AS day FROM t WHERE day >= {{ cursor.old }} GROUP BY v"
    loads = Loads(postgres, duckdb, query=query, cursor="day", key="v")
    assert (loads.run().rows, loads.attempt().error) == (2, None)


def test_numbers_that_change_by_themselves_are_no_fault_of_a_bound(postgres, duckdb):
    postgres.create("t", COLUMNS, ROWS, key=["id"])
    query = "SELECT *, (random() * 1e9)::int AS lot FROM t WHERE day >= {{ cursor.old }}"
    assert Loads(postgres, duckdb, query=query, cursor="day", key="id").run().rows == 3


@pytest.mark.parametrize("mode", ["append", "merge"])
def test_a_cursor_query_needs_a_cursor(sqlite, duckdb, mode):
    sqlite.create("t", COLUMNS, ROWS, key=["id"])
    loads = Loads(sqlite, duckdb, cursor_query="SELECT max(id) FROM t", mode=mode)
    assert "needs a `cursor`" in loads.attempt().error


@pytest.mark.parametrize("column", ["id", "v"])
def test_another_tools_watermark_that_steps_back_doubles_no_row(sqlite, duckdb, column):
    sqlite.create("t", COLUMNS, [(n, None, f"v{n}") for n in range(1, 6)], key=["id"])
    query = "SELECT * FROM t WHERE C > {{ cursor.old }} AND C <= {{ cursor.new }}"
    loads = Loads(sqlite, duckdb, query=query.replace(" C ", f" {column} "), adopt=True)
    for upto, loaded in [(3, 3), (1, 3), (2, 3), (4, 4), (5, 5)]:
        watermark = f"SELECT {column} FROM t WHERE id = {upto}"
        loads.settings |= {"mode": "append", "cursor_query": watermark}
        loads.run()
        assert loads.ids() == list(range(1, loaded + 1))


def test_another_tools_rising_watermark_of_text_keeps_equal_rows(sqlite, duckdb):
    sqlite.create("t", COLUMNS, [], key=["id"])
    query = "SELECT 7 AS id FROM t WHERE v > {{ cursor.old }} AND v <= {{ cursor.new }}"
    watermark = "SELECT max(v) FROM t"
    loads = Loads(sqlite, duckdb, query=query, cursor_query=watermark, mode="append", adopt=True)
    for number in (1, 2, 3):
        sqlite.insert("t", [(number, None, f"v{number}")])
        loads.run()
    assert loads.ids() == [7, 7, 7]


def test_no_stand_in_for_a_position_is_recorded(postgres, duckdb):
    postgres.create("t", COLUMNS, [], key=["id"])
    logging = "INSERT INTO log VALUES ({{ cursor.new }})"
    for store in (postgres, duckdb):
        store.sql("CREATE TABLE log (day date)")
    loads = Loads(postgres, duckdb, cursor="day", source_after=logging, after=logging)
    loads.run()
    postgres.insert("t", ROWS)
    loads.run()
    for store in (postgres, duckdb):
        assert set(store.sql("SELECT * FROM log")) == {(None,), (date(2024, 3, 1),)}


@pytest.mark.parametrize(
    "at", ["2024-03-01", "2024-03-01T09:00:00.5Z", "2024-03-01 23:00:00-08:00"]
)
def test_a_querys_bounds_hold_however_sqlite_spells_a_time(sqlite, duckdb, at):
    sqlite.sql("CREATE TABLE t (id int, at text)", f"INSERT INTO t VALUES (1, '{at}')")
    query = "SELECT * FROM t WHERE at BETWEEN {{ cursor.old }} AND {{ cursor.new }}"
    loads = Loads(sqlite, duckdb, query=query, cursor="at", key="id", lookback="0s")
    loads.run()
    sqlite.sql(f"INSERT INTO t VALUES (2, '{at}')")
    loads.run()
    assert loads.ids() == [1, 2]


@pytest.mark.parametrize("start", ["id > {{ cursor.old }}", "1 = 1"])
def test_a_cursor_query_that_has_no_value_yet(reading, start):
    reading.source.create("done", {"upto": INT32}, [])
    reading.settings = {
        "query": f"SELECT * FROM t WHERE {start} AND id <= {{{{ cursor.new }}}}",
        "cursor_query": "SELECT max(upto) FROM done",
    }
    assert "the table is read whole" in reading.attempt().error
    reading.settings |= {"mode": "append", "adopt": True}
    for upto in range(4):
        reading.source.insert("done", [(upto,)] if upto else [])
        reading.run()
        assert reading.ids() == list(range(1, upto + 1))


def test_cursor_query_holds_rows_back_until_it_passes_them(reading):
    reading.source.create("done", {"upto": DATE}, [])
    reading.settings = {"cursor": "day", "cursor_query": "SELECT max(upto) FROM done;"}
    for month in range(4):
        reading.source.insert("done", [(date(2024, month, 15),)] if month else [])
        reading.run()
        assert reading.ids() == list(range(1, month + 1))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT {{ vars.missing }}", "`query`: there is no 'missing'"),
        ("SELECT {{ ''.__class__.__mro__ }}", "unsafe"),
        ("SELECT 1\n{% if %}", "`query`, line 2"),
        ("SELECT {% include '/etc/hostname' %}", "`query`"),
        ("SELECT 1 AS a, 2 AS a", "two columns named 'a'"),
        ("SELECT E'{{ run.id }}'", "outside these quotes"),
    ],
)
def test_a_wrong_query_names_the_cause(postgres, duckdb, query, message):
    with pytest.raises(tablehaul.ConfigError, match=message):
        Loads(postgres, duckdb, query=query).run()


def test_create_sql(writing):
    ddl = "CREATE TABLE {{ target }} (id bigint PRIMARY KEY, day date, v text, own int DEFAULT 7)"
    writing.settings = {"create_sql": ddl, "cursor": "day"}
    assert "own int" in tablehaul.plan(writing.pipeline).tables[0].plan.steps[0]
    for _ in range(2):
        writing.run()
    assert_holds(writing.destination, "t", COLUMNS | {"own": INT32}, [(*row, 7) for row in ROWS])
    assert "drop it" in writing.attempt(rebuild=True).error


def test_delete_sql_scopes_a_refresh(writing):
    writing.run()
    writing.source.sql("UPDATE t SET v = 'b'")
    writing.settings = {"where": "id >= 2", "vars": {"least": 2}}
    writing.settings["delete_sql"] = "DELETE FROM {{ target }} WHERE id >= {{ vars.least }}"
    for _ in range(2):
        writing.run()
    assert [row[2] for row in writing.destination.rows("t")] == ["a", "b", "b"]


def test_hooks_commit_with_the_rows_or_not_at_all(writing):
    writing.destination.create("log", {"step": TEXT, "seen": INT32}, [])
    log = "INSERT INTO log SELECT '%s ' || {{ run.source }}, count(*) FROM {{ target }}"
    if type(writing.destination).__name__ == "MysqlStore":
        log = log.replace("'%s ' || {{ run.source }}", "'%s {{ run.source }}'")
    writing.settings = {"cursor": "day", "before": log % "before", "after": [log % "after"]}
    writing.run()
    assert writing.destination.rows("log") == [("after s", 3), ("before s", 0)]
    writing.source.insert("t", [(4, date(2024, 4, 1), "a")])
    for statement, message in (
        ("SELECT * FROM missing", "missing"),
        ("SELECT 1; COMMIT", "would end"),
    ):
        writing.settings["after"] = [statement]
        assert message in writing.attempt().error
        assert (len(writing.ids()), len(writing.destination.rows("log"))) == (3, 2)
    writing.settings["after"] = []
    assert writing.run().inserted == 1


@pytest.mark.parametrize(
    ("engine", "start"),
    [
        ("mysql", "SELECT 1 AS a, # don't\n"),
        ("mysql", "SELECT 'it\\'s' AS a,"),
        ("mysql", 'SELECT "it\'s" AS a,'),
        ("sqlite", "SELECT 1 AS [it's],"),
        ("postgres", "SELECT E'it\\'s' AS a,"),
        ("postgres", "SELECT $q$it's$q$ AS a, '\\' AS b,"),
        ("duckdb", "SELECT 1 AS \"it's\", /* it's */"),
    ],
)
def test_a_stray_apostrophe_does_not_unquote_a_value(new_store, duckdb, engine, start):
    source = new_store(engine)
    source.create("t", COLUMNS, [])
    Loads(source, duckdb, query=start + " {{ vars.n }} AS v, 'x' AS z", vars={"n": "6*7"}).run()
    assert duckdb.rows("t")[0][-2] == "6*7"


@pytest.mark.parametrize("engine", ["postgres", "mysql", "sqlite"])
@pytest.mark.parametrize("keys", [{}, {"query": "SELECT * FROM t"}])
def test_a_source_keeps_a_log_of_its_loads(new_store, engine, keys):
    source = new_store(engine)
    source.create("t", COLUMNS, ROWS, key=["id"])
    source.sql("CREATE TABLE t_log (what varchar(9), n integer)")
    logging = [
        "DELETE FROM t_log WHERE what = 't'",
        "INSERT INTO t_log SELECT 't', {{ cursor.new }}",
    ]
    loads = Loads(source, new_store("duckdb"), cursor="id", key="id", source_after=logging, **keys)
    loads.run(since="3")
    assert source.rows("t_log") == []
    loads.run()
    assert source.rows("t_log") == [("t", 3)]


def test_in_postgres_a_routine_sees_no_row_that_came_after_the_read(postgres, duckdb):
    def commit_late(event):
        if isinstance(event, Publishing):
            postgres.insert("t", [(0, None, "late")])

    postgres.create("t", COLUMNS, ROWS, key=["id"])
    postgres.sql("CREATE FUNCTION purge() RETURNS void AS 'DELETE FROM t' LANGUAGE sql")
    loads = Loads(postgres, duckdb, mode="merge", source_after="SELECT purge()")
    loads.run(listeners=[Inline(commit_late)])
    assert (loads.ids(), postgres.sql("SELECT id FROM t")) == ([1, 2, 3], [(0,)])


@pytest.mark.parametrize(
    ("engine", "keys", "message"),
    [
        *(
            ("sqlite", {"source_after": sql}, "never loaded")
            for sql in (
                "DELETE FROM t",
                '/* purge */ delete x from main."t" x',
                "WITH moved AS (DELETE FROM ONLY t RETURNING *) SELECT 1",
                "UPDATE IGNORE `T` SET v = 'sent'",
                "TRUNCATE TABLE log, t",
                "DELETE /* purge */ FROM {{ 't' | identifier }}",
                "UPDATE log JOIN t USING (id) SET v = 'sent'",
            )
        ),
        (
            "sqlite",
            {"query": 'SELECT t.* FROM (SELECT 1) x, main."t"', "source_after": "DELETE FROM t"},
            "never loaded",
        ),
        (
            "sqlite",
            {"query": "SELECT id FROM (t JOIN (SELECT 1) x)", "source_after": "DELETE FROM t"},
            "never loaded",
        ),
        ("sqlite", {"source_before": "SELECT {{ cursor.old }}"}, "before the cursor's values"),
        (
            "sqlite",
            {"where": "id > (SELECT n FROM log)", "source_after": "UPDATE log SET n = 1"},
            "never loaded",
        ),
        ("duckdb", {"source_after": "SELECT 1"}, "cannot write to this source"),
    ],
)
def test_statements_in_a_source_that_are_refused(new_store, engine, keys, message):
    source = new_store(engine)
    source.create("t", COLUMNS, ROWS, key=["id"])
    loads = Loads(source, new_store("duckdb"), **keys)
    assert message in tablehaul.check(loads.pipeline).tables[0].error
    assert message in loads.attempt().error
    assert (len(source.rows("t")), "t" in loads.destination.tables()) == (3, False)


@pytest.mark.parametrize("keys", [{"table": "some_rows"}, {"query": "SELECT id FROM some_rows s"}])
@pytest.mark.parametrize("engine", ["sqlite", "postgres", "mysql"])
def test_rows_behind_a_view_are_not_deleted_unread(new_store, duckdb, engine, keys):
    source = new_store(engine)
    source.create("t", COLUMNS, ROWS, key=["id"])
    source.sql("CREATE VIEW some_rows AS SELECT * FROM t WHERE id < 3", "CREATE TABLE log (n int)")
    loads = Loads(source, duckdb, source_after="DELETE FROM t", **keys)
    assert "through the view 'some_rows'" in loads.attempt().error
    loads.settings["source_after"] = "INSERT INTO log VALUES (1)"
    assert (loads.run().rows, len(source.rows("t")), len(source.rows("log"))) == (2, 3, 1)


@pytest.mark.parametrize("changed", ["all_rows", "part"])
def test_nor_through_a_view_or_a_partition(postgres, duckdb, changed):
    postgres.sql(
        "CREATE TABLE t (id int) PARTITION BY LIST (id)",
        "CREATE TABLE part PARTITION OF t DEFAULT",
        "CREATE VIEW all_rows AS SELECT * FROM t",
        "INSERT INTO t VALUES (1), (2)",
    )
    loads = Loads(postgres, duckdb, where="id < 2", source_after=f"DELETE FROM {changed}")
    assert "never loaded" in loads.attempt().error and len(postgres.rows("t")) == 2
