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
        "COLUMN > {{ cursor.old }}",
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


@pytest.fixture(params=["postgres", "mysql"])
def draining(request, new_store):
    source = new_store(request.param)
    source.create("t", COLUMNS, ROWS, key=["id"])
    if request.param == "postgres":
        return Loads(source, new_store("duckdb"), source_after="DELETE FROM t")
    limited = "DELETE FROM t WHERE id <= {{ cursor.new }}"
    return Loads(source, new_store("duckdb"), source_after=limited)


def test_draining_takes_no_unread_row_away(draining):
    draining.settings.update(cursor="id", mode="append")
    for new in (9, 8, 0):
        draining.source.insert("t", [(new, None, "new"), (new + 100, None, "new")])
        draining.run()
        assert draining.source.rows("t") == []
    assert draining.ids() == [0, 1, 2, 3, 8, 9, 100, 108, 109]


def test_a_harmless_statement_needs_no_settings(draining):
    draining.settings.clear()
    draining.source.sql("CREATE TABLE log (what varchar(9), n integer)")
    draining.settings["source_after"] = [
        "DELETE FROM log WHERE what = 't'",
        "INSERT INTO log SELECT 't', count(*) FROM t",
    ]
    draining.run()
    assert draining.source.rows("log") == [("t", 3)]


def test_draining_more_than_the_filter_read_is_undone(draining):
    draining.settings.update(cursor="id", mode="append", where="id > 1")
    for condition in ("id <= 3", "id = 1"):
        draining.settings["source_after"] = f"DELETE FROM t WHERE {condition}"
        assert "rows that were not read" in draining.attempt().error
        assert (draining.ids(), len(draining.source.rows("t"))) == ([2, 3], 3)


@pytest.mark.parametrize(
    "write", ["UPDATE t SET v = 'late' WHERE id = 2", "INSERT INTO t (id, v) VALUES (0, 'late')"]
)
def test_draining_some_rows_spares_one_that_is_written_meanwhile(draining, write):
    def write_once(event):
        if isinstance(event, Publishing) and writes:
            draining.source.sql(writes.pop())

    writes = [write]
    draining.settings.update(
        cursor="id",
        mode="append",
        source_after="DELETE FROM t -- some\nWHERE id < 3 AND ';' <> '';",
    )
    draining.attempt(listeners=[Inline(write_once)])
    draining.run()
    assert draining.source.sql("SELECT id FROM t") == [(3,)]
    assert [row[2] for row in draining.destination.rows("t")].count("late") == 1


def test_marking_the_rows_that_were_read(draining):
    marking = "UPDATE t SET v = 'sent where' WHERE id <= {{ cursor.new }} AND id > 1"
    draining.settings.update(cursor="id", where="id > 1", source_after=marking)
    draining.run()
    assert draining.source.sql("SELECT count(*) FROM t WHERE v = 'sent where'") == [(2,)]


def test_draining_keeps_a_row_whose_key_was_used_before(draining):
    draining.settings.update(cursor="id", mode="append")
    draining.run()
    draining.source.insert("t", [(1, None, "another")])
    draining.run()
    assert (draining.ids(), draining.source.rows("t")) == ([1, 1, 2, 3], [])


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        ("CREATE TABLE u AS SELECT * FROM t", {"table": "u", "mode": "append"}, "needs a `key`"),
        ("CREATE VIEW u AS SELECT * FROM t", {"table": "u", "cursor": None}, "could lose some"),
        ("SELECT 1", {"deletes": "hard"}, "`deletes: ignore`"),
        (
            "CREATE TABLE u (n integer, FOREIGN KEY (n) REFERENCES t (id) ON DELETE CASCADE)",
            {},
            "u refers to its rows",
        ),
    ],
)
def test_draining_that_would_cost_other_rows_is_refused(draining, change, keys, message):
    draining.source.sql(change)
    drained = "u" if "TABLE u AS" in change else "t"
    draining.settings.update({"cursor": "id", "source_after": f"DELETE FROM {drained}", **keys})
    assert message in draining.attempt().error
    assert len(draining.source.rows(drained)) == 3


def test_draining_spares_a_row_that_commits_late(draining):
    late = [(0, None, "late")]

    def commit_late(event):
        if isinstance(event, Publishing) and late:
            draining.source.insert("t", [late.pop()])

    draining.settings.update(cursor="id", mode="append")
    draining.attempt(listeners=[Inline(commit_late)])
    draining.run()
    assert (draining.ids(), draining.source.rows("t")) == ([0, 1, 2, 3], [])


def test_a_range_drains_nothing(draining):
    draining.settings.update(cursor="id", mode="append")
    draining.run(since="3")
    assert (draining.ids(), len(draining.source.rows("t"))) == ([3], 3)


def test_draining_up_to_the_cursor(draining):
    draining.settings.update(
        cursor="id", mode="append", cursor_query="SELECT 2", source_after="DELETE FROM t"
    )
    assert "Limit it with {{ cursor.new }}" in draining.attempt().error
    draining.settings["source_after"] = "DELETE FROM t WHERE id <= {{ cursor.new }}"
    draining.run()
    assert (draining.ids(), draining.source.sql("SELECT id FROM t")) == ([1, 2], [(3,)])


@pytest.mark.parametrize(
    ("engine", "keys", "message"),
    [
        ("mysql", {"source_after": "DELETE FROM t"}, "a replace could lose"),
        (
            "sqlite",
            {"source_after": "DELETE FROM t", "cursor": "id"},
            "only in PostgreSQL and MySQL",
        ),
        ("postgres", {"source_after": "DELETE FROM t", "mode": "append"}, "Give it a `cursor`"),
        (
            "mysql",
            {"source_after": "DELETE FROM t WHERE id < {{ cursor.old }}", "cursor": "id"},
            "commit after the read",
        ),
        ("postgres", {"source_after": "TRUNCATE t", "cursor": "id"}, "use DELETE"),
        ("sqlite", {"source_before": "SELECT {{ cursor.old }}"}, "before the cursor's values"),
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
