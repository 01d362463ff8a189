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
    query = f"SELECT * FROM t WHERE v >= {old}"
    reading.settings = {"query": query, "cursor": "v", "key": "id", "lookback": 0}
    reading.run()
    reading.source.insert("t", [(5, None, HOSTILE + "!")])
    assert reading.run().rows <= 2
    assert reading.ids() == [1, 2, 3, 4, 5]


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
def test_a_source_is_not_loaded_into_through_a_view_or_a_partition(postgres, duckdb, changed):
    postgres.sql(
        "CREATE TABLE t (id int) PARTITION BY LIST (id)",
        "CREATE TABLE part PARTITION OF t DEFAULT",
        "CREATE VIEW all_rows AS SELECT * FROM t",
        "INSERT INTO t VALUES (1), (2)",
    )
    loads = Loads(postgres, duckdb, where="id < 2", source_after=f"DELETE FROM {changed}")
    assert "never loaded" in loads.attempt().error and len(postgres.rows("t")) == 2


def test_vars_in_yaml_have_their_types(sqlite, duckdb, write_file, monkeypatch):
    monkeypatch.setenv("LEAST", "5")
    file = write_file(f"""
        destination: {duckdb.url}
        sources:
          s:
            url: {sqlite.url}
            vars:
              least: ${{LEAST}}
              others: [010, no, '7', 1.10]
            tables:
              vars:
                vars: {{strict: false, days: 7}}
                query: >-
                  SELECT {{{{ vars.days * 2 }}}} AS days, 10 > {{{{ vars.least }}}} AS above,
                  {{% if vars.strict %}} 1 {{% else %}} 0 {{% endif %}} AS strict,
                  '{{{{ vars.others | join(" ") }}}}' AS others,
                  typeof({{{{ vars.others[2] }}}}) AS quoted
    """)
    sqlite.sql("CREATE TABLE t (id integer)")
    tablehaul.run(file).raise_for_failure()
    assert duckdb.rows("vars") == [(14, 1, 0, "010 no 7 1.10", "text")]


@pytest.mark.parametrize(
    ("value", "condition", "expected"),
    [
        ("no", "vars.x", None),
        ("False", "not vars.x", None),
        ({"on": "0"}, "vars.x.on", None),
        ("yes", "vars.x == true", None),
        ("off", "vars.x != false", None),
        ("yes", "vars.x", 1),
        ("NO", "vars.x == 'NO' and vars.x in ['NO', 'SE']", 1),
        ("NO", "vars.x != 'NO'", 0),
    ],
    ids=str,
)
def test_text_is_not_mistaken_for_a_condition(sqlite, duckdb, value, condition, expected):
    sqlite.sql("CREATE TABLE other (id integer)")
    query = (
        f"SELECT {{% if {condition} %}} 1 {{% else %}} 0 {{% endif %}} AS n, {{{{ vars.x }}}} AS x"
    )
    loads = Loads(sqlite, duckdb, query=query, vars={"x": value})
    if expected is None:
        assert "give it `true` or `false`" in loads.attempt().error
    else:
        loads.run()
        assert duckdb.rows("t") == [(expected, value)]
