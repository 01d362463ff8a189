"""Rows that commit after later ones were read, seen by a user who may only SELECT."""

import threading
import time
from contextlib import ExitStack

import pytest

from tablehaul.testing.samples import INT64, TIMESTAMP
from tests import servers
from tests.conftest import SERVERS
from tests.loads import Loads
from tests.stores import MysqlStore, PostgresStore, in_transaction

OLD_ROWS = 500


def apart(number):
    """By more than the lookback, but by too little for a stray."""
    return 10**7 + number * 10**4


def insert(number, kind="number"):
    """Far apart, so that no default lookback could be what saves a row."""
    stamp = (
        apart(number)
        if kind == "number"
        else f"'{2000 + number // 25}-01-{number % 25 + 1:02} 00:00:00'"
    )
    return f"INSERT INTO t VALUES ({number}, {stamp})"


@pytest.mark.parametrize("engine", SERVERS)
def test_another_tools_watermark_waits_for_a_late_commit(new_store, duckdb, monkeypatch, engine):
    monkeypatch.setattr("tablehaul.engine.watermarks._WAIT_SECONDS", 0.3)
    source = new_store(engine)
    for name in ("t", "other"):
        source.create(name, {"id": INT64, "c": INT64}, [(1, 1)])
    source.sql("CREATE VIEW v AS SELECT * FROM t")
    query = "SELECT * FROM v WHERE c > {{ cursor.old }} AND c <= {{ cursor.new }}"
    loads = as_reader(source, duckdb, query=query, mode="append", adopt=True)
    loads.settings |= {"cursor": None, "cursor_query": "SELECT max(c) FROM t"}
    with in_transaction(source, "INSERT INTO other VALUES (9, 9)"):
        loads.run()
    with in_transaction(source, insert(2)) as late:
        source.sql(insert(3))
        assert "is still open" in loads.attempt().error
        late.execute("COMMIT")
    loads.run()
    assert loads.ids() == [1, 2, 3]


def test_another_tools_watermark_waits_for_a_row_that_is_not_written_yet(postgres, duckdb):
    postgres.create("t", {"id": INT64, "c": INT64}, [(1, 1), (3, 3)])
    query = "SELECT * FROM t WHERE c > {{ cursor.old }} AND c <= {{ cursor.new }}"
    loads = Loads(postgres, duckdb, query=query, mode="append", adopt=True)
    loads.settings["cursor_query"] = "SELECT max(c) FROM t"
    with in_transaction(postgres, "SELECT 2") as late:
        writer = threading.Timer(1, late.execute, ["INSERT INTO t VALUES (2, 2); COMMIT"])
        writer.start()
        loads.run()
        writer.join()
    assert loads.ids() == [1, 2, 3]


def as_reader(source, destination, **settings):
    loads = Loads(source, destination, cursor="c", **settings)
    loads.url = source.reader_url("password").format(password="password")
    return loads


@pytest.mark.parametrize("shape", ["table", "keyless", "query", "computed"])
@pytest.mark.parametrize("first_run", ["before", "during"])
@pytest.mark.parametrize("kind", ["number", "time"])
@pytest.mark.parametrize("engine", SERVERS)
def test_a_transaction_held_open_across_runs(new_store, duckdb, engine, kind, first_run, shape):
    source = new_store(engine)
    columns = {"id": INT64, "c": INT64 if kind == "number" else TIMESTAMP}
    source.create("t", columns, [], key=["id"] * (shape != "keyless"))
    source.sql("BEGIN", *(insert(n, kind) for n in range(OLD_ROWS)), "COMMIT")
    settings = {
        "keyless": {"mode": "append"},
        "query": {"query": "SELECT * FROM t", "key": "id"},
        "computed": {"query": "SELECT id, greatest(c, c) AS c FROM t", "key": "id"},
    }
    loads = as_reader(source, duckdb, **settings.get(shape, {}))
    if first_run == "before":
        loads.run()
    with in_transaction(source, insert(OLD_ROWS, kind)) as late:
        transferred = []
        for number in range(OLD_ROWS + 1, OLD_ROWS + 5):
            source.sql(insert(number, kind))
            transferred.append(loads.run().rows)
        late.execute("COMMIT")
    last = loads.run()
    assert last.inserted == 1 and last.rows < OLD_ROWS / 5
    assert loads.ids() == list(range(OLD_ROWS + 5))
    assert max(transferred[1:]) < 10


@pytest.mark.parametrize("through", ["view", "where", "policy"])
def test_a_late_commit_in_another_table_that_decides_on_the_rows(postgres, duckdb, through):
    rows = "base" if through == "view" else "t"
    postgres.sql(
        f"CREATE TABLE {rows} AS SELECT n AS id, n * 1e6 AS c FROM generate_series(1, 500) n",
        f"CREATE TABLE shown AS SELECT id FROM {rows} WHERE id <> 498",
    )
    condition = "id IN (SELECT id FROM shown)"
    if through == "view":
        postgres.sql(f"CREATE VIEW t AS SELECT * FROM base WHERE {condition}")
    elif through == "policy":
        postgres.sql(
            "ALTER TABLE t ENABLE ROW LEVEL SECURITY", f"CREATE POLICY p ON t USING ({condition})"
        )
    settings = {"where": condition} if through == "where" else {}
    loads = as_reader(postgres, duckdb, key="id", checks={"min_rows": 499}, **settings)
    if through == "policy":
        for extra in (
            {},
            {"query": "SELECT * FROM t"},
            {
                "table": "shown",
                "key": "id",
                "cursor": "id",
                "cursor_query": "SELECT max(id) FROM t",
            },
        ):
            hindered = Loads(postgres, duckdb, **extra)
            hindered.url = loads.url
            assert "add ?row_security=on" in hindered.attempt().error
        loads.url += f"{'&' if '?' in loads.url else '?'}row_security=on"
    with in_transaction(postgres, "INSERT INTO shown VALUES (498)") as late:
        assert [loads.run().rows for _ in range(2)] == [499, 0]
        late.execute("COMMIT")
    assert loads.run().rows < 10
    assert loads.ids() == list(range(1, 501))


def test_a_policy_hides_no_rows_from_sqlalchemy(postgres, duckdb):
    postgres.sql("CREATE TABLE t AS SELECT generate_series(1, 3) AS id")
    loads = Loads(postgres, duckdb)
    url = postgres.reader_url("password").format(password="password")
    loads.url = f"sqlalchemy+postgresql+psycopg://{url.partition('://')[2]}"
    loads.run()
    postgres.sql("ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    assert "row-level security" in loads.attempt().error
    assert loads.ids() == [1, 2, 3]


def test_rows_that_a_new_policy_shows_are_loaded(postgres, duckdb):
    postgres.sql(
        "CREATE TABLE t AS SELECT n AS id, n * 1e6 AS c FROM generate_series(1, 9) n",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY p ON t USING (id % 4 = 1)",
    )
    loads = as_reader(postgres, duckdb, key="id")
    loads.url += f"{'&' if '?' in loads.url else '?'}row_security=on"
    assert [loads.run().rows for _ in range(2)] == [3, 0]
    postgres.sql("ALTER POLICY p ON t USING (id % 2 = 1)")
    assert loads.run().inserted == 2
    postgres.sql("CREATE POLICY q ON t TO pg_monitor USING (id = 2)")
    assert loads.run().rows == 0
    postgres.sql(f"GRANT pg_monitor TO reader_{postgres.database}")
    assert loads.run().inserted == 1
    postgres.sql("ALTER TABLE t DISABLE ROW LEVEL SECURITY")
    assert loads.run().inserted == 3


@pytest.mark.parametrize("engine", SERVERS)
def test_an_open_update_of_an_old_row(new_store, duckdb, engine):
    source = new_store(engine)
    source.create(
        "t", {"id": INT64, "c": INT64}, [(n, apart(n)) for n in range(OLD_ROWS)], key=["id"]
    )
    loads = as_reader(source, duckdb)
    update = f"UPDATE t SET c = {apart(OLD_ROWS)} WHERE id = 3"
    with in_transaction(source, "SAVEPOINT inner_work", update) as late:
        source.sql(insert(OLD_ROWS + 1))
        loads.run()
        source.sql(insert(OLD_ROWS + 2))
        assert loads.run().rows < 10
        late.execute("COMMIT")
    assert loads.run().updated == 1


def test_steady_overlapping_transactions_still_let_values_settle(postgres, duckdb):
    postgres.create("t", {"id": INT64, "c": INT64}, [], key=["id"])
    loads = as_reader(postgres, duckdb)
    with ExitStack() as stack:
        earlier = None
        for number in range(1, 12, 2):
            current = stack.enter_context(in_transaction(postgres, insert(number)))
            postgres.sql(insert(number + 1))
            if earlier:
                earlier.execute("COMMIT")
            loads.run()
            earlier = current
    assert int(loads.state().reads_from) > apart(8)
    assert loads.ids() == [*range(1, 11), 12]


@pytest.mark.parametrize("column", ["serial", "bigint GENERATED BY DEFAULT AS IDENTITY"])
def test_a_cached_sequence(postgres, duckdb, column):
    postgres.sql(f"CREATE TABLE t (c {column} PRIMARY KEY)", "ALTER SEQUENCE t_c_seq CACHE 20000")
    loads = as_reader(postgres, duckdb)
    with postgres.connect() as early, postgres.connect() as late:
        for _ in range(3):
            for session in (early, late):
                session.execute("INSERT INTO t DEFAULT VALUES")
                assert loads.run().inserted == 1


@pytest.fixture(scope="module")
def own_postgres():
    with servers.postgres(max_prepared_transactions=5, fsync="off") as url:
        yield url


@pytest.mark.parametrize("prepared", ["before the first run", "after it"])
def test_a_prepared_transaction(own_postgres, duckdb, prepared):
    with PostgresStore.on(own_postgres) as source:
        source.create("t", {"id": INT64, "c": INT64}, [], key=["id"])
        loads = as_reader(source, duckdb)
        with in_transaction(source, insert(1)) as late:
            source.sql(insert(2))
            if prepared == "after it":
                loads.run()
            late.execute("PREPARE TRANSACTION 'late'")
        for number in (3, 4):
            loads.run()
            source.sql(insert(number))
        source.sql("COMMIT PREPARED 'late'")
        loads.run()
    assert loads.ids() == [1, 2, 3, 4]


def test_a_standby(own_postgres, duckdb):
    with PostgresStore.on(own_postgres) as primary:
        primary.create(
            "t", {"id": INT64, "c": INT64}, [(n, n) for n in range(100, 200)], key=["id"]
        )
        with servers.postgres_standby(own_postgres, max_prepared_transactions=5) as url:
            standby = PostgresStore(url.removesuffix("postgres") + primary.database)
            loads = Loads(standby, duckdb, cursor="c")

            def run_once_replayed():
                while standby.rows("t") != primary.rows("t"):
                    time.sleep(0.05)
                return loads.run()

            with in_transaction(primary, insert(1)) as late:
                for number in (2, 3):
                    primary.sql(insert(number))
                    table = run_once_replayed()
                late.execute("COMMIT")
            assert table.rows < 10
            assert run_once_replayed().inserted == 1


def test_a_mysql_replica_is_read_whole_unless_a_lookback_is_written(duckdb):
    with servers.mariadb(read_only=1) as url, MysqlStore.on(url) as source:
        source.create("t", {"id": INT64, "c": INT64}, [(5, apart(5))], key=["id"])
        loads = as_reader(source, duckdb)
        loads.run()
        source.sql(insert(1))
        table = loads.run()
        assert table.inserted == 1 and "a replica does not show" in table.notes[0]
        loads.settings["lookback"] = 10
        loads.run()
        assert loads.state().reads_from == str(apart(5) - 10)


def test_a_zero_date_is_a_missing_cursor(mysql, duckdb):
    mysql.sql("CREATE TABLE t (id int PRIMARY KEY, c datetime)", insert(1, "time"))
    loads = Loads(mysql, duckdb, cursor="c")
    loads.run()
    mysql.sql("INSERT INTO t VALUES (2, '0000-00-00')")
    assert loads.run().inserted == 1
