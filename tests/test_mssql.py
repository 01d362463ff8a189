"""What is particular to SQL Server."""

import signal
import subprocess
import sys
from contextlib import closing
from datetime import datetime
from decimal import Decimal

import psutil
import pytest

import tablehaul
from tablehaul.config.urls import Url
from tablehaul.connectors.protocols import Context
from tablehaul.connectors.registry import destination_class, source_class
from tablehaul.testing.process import COMMAND, run_command
from tablehaul.testing.stores import copy
from tests.loads import Loads
from tests.servers import wait_until


@pytest.fixture
def mssql(new_store):
    return new_store("mssql")


def test_types_come_from_the_catalog(mssql, postgres):
    mssql.sql(
        "CREATE TABLE t (a tinyint, b money, c varchar(5), d nvarchar(7), e xml, f rowversion, g "
        "datetime2(7))",
        "INSERT INTO t VALUES (255, 922337203685477.5807, 'é', '表', '<a/>', 9, '9999-12-31 "
        "23:59:59.9999990')",
    )
    copy(mssql, postgres, verify=True)
    assert list(postgres.column_types("t").values()) == [
        "smallint",
        "numeric(19,4)",
        "character varying(5)",
        "character varying(7)",
        "text",
        "bigint",
        "timestamp without time zone",
    ]
    assert postgres.rows("t") == [
        (255, Decimal("922337203685477.5807"), "é", "表", "<a/>", 9, datetime.max)
    ]


def test_seven_digits_are_kept_or_refused(mssql, duckdb, postgres):
    mssql.sql(
        "CREATE TABLE t (id int, at datetime2(7), PRIMARY KEY (id))",
        "INSERT INTO t VALUES (1, '2024-01-01 00:00:00.0000010')",
    )
    loads = Loads(mssql, duckdb, cursor="at")
    loads.run()
    mssql.sql("INSERT INTO t VALUES (2, '2024-01-01 00:00:00.0000019')")
    assert [loads.run().inserted for _ in range(2)] == [1, 0]
    assert duckdb.sql('SELECT epoch_ns("at") % 10000 FROM t ORDER BY id') == [(1000,), (1900,)]
    assert "'at', row id=2" in Loads(mssql, postgres).attempt().error
    Loads(mssql, postgres, columns={"at": {"cut": 26, "type": "timestamp"}}).run()
    assert {row[1].microsecond for row in postgres.rows("t")} == {1}
    mssql.sql("INSERT INTO t VALUES (3, '9999-12-31 23:59:59.9999999')")
    Loads(mssql, duckdb, to="whole").run()
    assert duckdb.rows("whole")[2] == (3, "9999-12-31 23:59:59.9999999")


@pytest.mark.parametrize(
    ("type", "stamps"),
    [("datetime", (".003333", ".996667")), ("datetime2(7)", (".1234567", ".9999999"))],
)
@pytest.mark.parametrize(
    "query", [None, "SELECT * FROM t WHERE at >= {{ cursor.old }} AND at <= {{ cursor.new }}"]
)
def test_a_time_cursor_misses_no_tie(mssql, duckdb, type, stamps, query):
    mssql.sql(f"CREATE TABLE t (id int, at {type}, PRIMARY KEY (id))")
    loads = Loads(mssql, duckdb, cursor="at", key="id", lookback="0s", query=query)
    for number, stamp in enumerate([stamps[0], stamps[0], stamps[1], stamps[1]]):
        mssql.sql(f"INSERT INTO t VALUES ({number}, '2024-01-01 00:00:00{stamp}')")
        table = loads.run()
        assert (table.inserted, table.notes) == (1, ())


@pytest.mark.parametrize("type", ["rowversion", "bigint"])
def test_a_row_that_commits_late_arrives(mssql, duckdb, type):
    for name in ("t", "t_uncommitted"):
        mssql.sql(f"CREATE TABLE {name} (id int, n {type}, PRIMARY KEY (id))")
    mssql.sql("INSERT INTO t VALUES (1, 10), (3, 30)")
    is_open = (
        "UPDATE sys.databases SET min_active_rowversion = 20"
        if type == "rowversion"
        else "INSERT INTO t_uncommitted VALUES (2, 20)"
    )
    mssql.sql(is_open)
    loads = Loads(mssql, duckdb, cursor="n", lookback=0)
    loads.run()
    assert loads.state().reads_from == "20"
    mssql.sql(
        "INSERT INTO t VALUES (2, 20)",
        "DELETE FROM t_uncommitted",
        "UPDATE sys.databases SET min_active_rowversion = 31",
    )
    loads.run()
    assert (loads.ids(), loads.state().reads_from) == ([1, 2, 3], "30")


@pytest.mark.parametrize(
    "query",
    [
        "-- with care\nWITH a AS (SELECT id FROM t), b AS (SELECT id + 1 AS id FROM a) SELECT id "
        "FROM b",
        ";WITH a AS (SELECT id + 1 AS id, ') SELECT' AS [(] FROM t) SELECT id FROM a ORDER BY id;",
        "SELECT id + 1 AS id FROM t ORDER BY id -- why",
    ],
)
def test_queries_with_ctes_and_an_order(mssql, duckdb, query):
    mssql.sql("CREATE TABLE t (id int)", "INSERT INTO t VALUES (1)")
    loads = Loads(mssql, duckdb, query=query, cursor="id", key="id")
    tablehaul.plan(loads.pipeline).raise_for_failure()
    assert [loads.run().inserted for _ in range(2)] == [1, 0]
    assert loads.ids() == [2]


@pytest.mark.parametrize(
    ("snapshots", "statements", "options", "readers", "hint"),
    [
        (1, "false", "", 2, False),
        (0, "true", "", 1, False),
        (0, "false", "", 2, True),
        (0, "false", "&lock_tables=true", 2, False),
    ],
)
def test_each_isolation(mssql, duckdb, snapshots, statements, options, readers, hint):
    mssql.fill("t", 60_000, "x" * 300)
    mssql.sql(
        f"UPDATE sys.databases SET snapshot_isolation_state = {snapshots}, "
        f"is_read_committed_snapshot_on = {statements}"
    )
    loads = Loads(mssql, duckdb)
    loads.url += options
    [table] = tablehaul.plan(loads.pipeline, workers=2).raise_for_failure().tables
    assert (table.plan.readers, "WITH (INDEX(1))" in table.plan.read, bool(table.notes)) == (
        readers,
        hint,
        hint,
    )
    loads.run(workers=2)
    assert duckdb.sql("SELECT count(DISTINCT id), count(*) FROM t") == [(60_000, 60_000)]


def test_half_a_character_is_a_bad_value(mssql, duckdb):
    mssql.sql(
        "CREATE TABLE t (id int, v nvarchar(9), PRIMARY KEY (id))",
        "INSERT INTO t VALUES (1, '\ufffd'), (7, 'a\ue000')",
    )
    assert "'v', row id=7" in Loads(mssql, duckdb).attempt().error


def test_a_replica_is_read_by_one_reader(mssql, duckdb):
    mssql.fill("t", 60_000, "x" * 300)
    mssql.sql("UPDATE sys.databases SET updateability = 'READ_ONLY'")
    [table] = tablehaul.plan(Loads(mssql, duckdb).pipeline, workers=2).raise_for_failure().tables
    assert table.plan.readers == 1


@pytest.mark.parametrize(
    ("type", "values"),
    [
        ("datetimeoffset(3)", ("2024-01-01 10:00:00.123 -05:00", "2024-01-01 15:00:01 +00:00")),
        ("varchar(9)", ("a", "b")),
    ],
)
def test_cursors_that_need_a_cast(mssql, duckdb, type, values):
    mssql.sql(f"CREATE TABLE t (id int, v {type}, PRIMARY KEY (id))")
    loads = Loads(mssql, duckdb, cursor="v")
    for number, value in enumerate(values):
        mssql.sql(f"INSERT INTO t VALUES ({number}, '{value}')")
        assert loads.run().inserted == 1


@pytest.fixture
def waiting_run(mssql, duckdb):
    """A run whose one statement waits for `gate`, and the processes that hold its connections."""
    mssql.fill("t", 100, "")
    where = "pg_advisory_xact_lock_shared(1) IS NOT NULL"
    waiting = "SELECT FROM pg_locks JOIN pg_database d ON d.oid = database AND NOT granted"
    with closing(mssql.connect()) as connection:
        gate = connection.cursor().execute("SELECT pg_advisory_lock(1)")
        arguments = ["copy", mssql.url, duckdb.url, "--where", where]
        with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as run:
            wait_until(
                lambda: mssql.sql(f"SELECT 1 WHERE EXISTS ({waiting} AND datname = DB_NAME())")
            )
            drivers = psutil.Process(run.pid).children()
            assert drivers
            yield run, drivers, gate
            run.kill()


def test_a_crash_of_the_driver_is_tried_again(waiting_run, duckdb):
    run, drivers, gate = waiting_run
    for driver in drivers:
        driver.kill()
    gate.execute("SELECT pg_advisory_unlock(1)")
    assert "the driver's process ended" in run.communicate()[1]
    assert run.returncode == 0
    assert duckdb.rows("t") == [(number, 0, "") for number in range(1, 101)]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_connection_outlives_its_run(waiting_run, stop):
    run, _, _ = waiting_run
    run.send_signal(stop)
    # The drivers share its error stream, which ends only when they all have.
    assert "Traceback" not in run.communicate(timeout=4)[1]
    assert run.returncode != 0


@pytest.mark.parametrize("find_class", [source_class, destination_class])
def test_through_sqlalchemy_the_driver_gets_one_worker(find_class):
    address = Url.of("sqlalchemy+mssql+mssqlpython://loader@127.0.0.1/shop").resolve()
    with closing(find_class(address)(address, Context(print))) as connector:
        assert connector.max_workers == 1


def test_the_drivers_process_is_not_upset_by_its_surroundings(mssql, duckdb, tmp_path, monkeypatch):
    mssql.fill("t", 3, "")
    (tmp_path / "sitecustomize.py").write_text("print('Loading settings')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (tmp_path / "work").mkdir()
    (tmp_path / "work/pickle.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr("sys.path", ["", *sys.path, tmp_path])
    assert Loads(mssql, duckdb).run().inserted == 3


@pytest.mark.parametrize("option", ["lock_tables=maybe", "Encrypt=maybe"])
def test_a_wrong_option_is_not_tried_again(mssql, duckdb, option):
    done = run_command("copy", f"{mssql.url}&{option}", duckdb.url)
    assert done.status == 2 and option.partition("=")[0] in done.err
