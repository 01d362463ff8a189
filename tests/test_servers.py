"""What is particular to servers: poolers, replicas, TLS, rights, locks and lost connections."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tablehaul
from tablehaul.engine.events import Inline, Notice
from tablehaul.testing.proxy import Proxy, cut_after
from tablehaul.testing.samples import INT32
from tablehaul.testing.stores import DuckdbStore, copy, staging_left
from tests import servers
from tests.conftest import SERVERS
from tests.forking import Command
from tests.stores import MysqlStore, PostgresStore, in_transaction

ROWS, FILLER = 40_000, "x" * 700


def pipeline(source_url, destination_url, tables=("*",), lock_timeout=60, **settings):
    return tablehaul.build_pipeline(
        {
            "destination": {"url": destination_url, "lock_timeout": lock_timeout},
            "sources": {"s": {"url": source_url, "tables": list(tables)}},
            "workers": 3,
            **settings,
        }
    )


def keys(store, table="t"):
    return store.sql(f"SELECT count(*), count(DISTINCT id) FROM {table}")[0]


@pytest.fixture(scope="module")
def own_postgres():
    """A server that the tests may attach others to, with TLS on offer."""
    with servers.server_folder() as folder:
        certificate, key = servers.make_certificate(folder)
        with servers.postgres(
            ssl="on", ssl_cert_file=certificate, ssl_key_file=key, fsync="off"
        ) as url:
            yield url, certificate


@pytest.mark.parametrize("pool_size", [1, 8])
def test_pgbouncer_in_transaction_mode(own_postgres, pool_size):
    with PostgresStore.on(own_postgres[0]) as source, PostgresStore.on(own_postgres[0]) as end:
        source.fill("t", ROWS, FILLER)
        port = source.parts.port
        with servers.pgbouncer(port, pool_size) as reading, servers.pgbouncer(port, 8) as writing:
            urls = (
                url.removesuffix("postgres") + store.database
                for url, store in ((reading, source), (writing, end))
            )
            through_poolers = pipeline(*urls, retries=0)
            for _ in range(2):
                tablehaul.run(through_poolers).raise_for_failure()
        assert keys(end) == (ROWS, ROWS)


def test_a_read_replica(own_postgres, duckdb):
    with PostgresStore.on(own_postgres[0]) as primary:
        primary.fill("t", ROWS, FILLER)
        with servers.postgres_standby(own_postgres[0]) as standby:
            url = standby.removesuffix("postgres") + primary.database
            assert tablehaul.plan(pipeline(url, duckdb.url)).tables[0].plan.readers == 3
            tablehaul.run(pipeline(url, duckdb.url)).raise_for_failure()
            with pytest.raises(tablehaul.ConfigError, match="is a source table"):
                tablehaul.copy(url, primary.url, mode="replace")
    assert keys(duckdb) == (ROWS, ROWS)


def test_postgres_tls(own_postgres, duckdb):
    url, certificate = own_postgres
    with PostgresStore.on(url) as source:
        source.sql("CREATE VIEW t AS SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
        verified = f"{source.url}?sslmode=verify-full&sslrootcert={certificate}"
        for given, encrypted in (
            (verified.replace("127.0.0.1", "localhost"), True),
            (f"{source.url}?sslmode=disable", False),
        ):
            tablehaul.copy(given, duckdb.url, tables="t", mode="replace").raise_for_failure()
            assert duckdb.rows("t") == [(encrypted,)]
        assert "does not match host name" in tablehaul.copy(verified, duckdb.url).tables[0].error


def test_mysql_tls(duckdb, mysql):
    with servers.server_folder() as folder, servers.server_folder() as elsewhere:
        certificate, key = servers.make_certificate(folder)
        stranger, _ = servers.make_certificate(elsewhere)
        with servers.mariadb(ssl_cert=certificate, ssl_key=key) as url:
            MysqlStore(url).sql("CREATE DATABASE shop")
            source = MysqlStore(url.removesuffix("mysql") + "shop")
            source.fill("t", ROWS, FILLER)
            source.sql("ALTER USER admin REQUIRE SSL")
            by_name = source.url.replace("127.0.0.1", "localhost")
            for given, error in (
                (source.url, None),
                (f"{by_name}?ssl_ca={certificate}", None),
                (f"{source.url}?ssl_ca={certificate}&ssl-mode=VERIFY_CA", None),
                (f"{source.url}?ssl_ca={certificate}&ssl_check_hostname=false", None),
                (f"{source.url}?ssl_ca={certificate}", "mismatch"),
                (f"{by_name}?ssl_ca={stranger}", "verify failed"),
                (f"{by_name}?ssl_verify_cert=true", "verify failed"),
                (f"{source.url}?ssl_disabled=true", "Access denied"),
                (f"{mysql.url}?ssl_mode=REQUIRED", "SSL"),
            ):
                [table] = tablehaul.copy(given, duckdb.url, mode="replace").tables
                assert table.rows == ROWS if error is None else error in table.error, given
            tablehaul.copy(duckdb.url, source.url, to="back").raise_for_failure()
            tablehaul.copy(source.url, duckdb.url, tables="back").raise_for_failure()
    assert keys(duckdb, "back") == (ROWS, ROWS)


def test_a_partitioned_table_is_read_once_through_its_parent(postgres, duckdb):
    postgres.fill("plain", ROWS, FILLER)
    postgres.sql(
        "CREATE TABLE t (LIKE plain) PARTITION BY RANGE (id)",
        "CREATE TABLE t_low PARTITION OF t FOR VALUES FROM (0) TO (5000)",
        "CREATE TABLE t_high PARTITION OF t DEFAULT PARTITION BY HASH (id)",
        *(
            f"CREATE TABLE t_{n} PARTITION OF t_high FOR VALUES WITH (MODULUS 2, REMAINDER {n})"
            for n in (0, 1)
        ),
        "INSERT INTO t SELECT * FROM plain; DROP TABLE plain",
    )
    [planned] = tablehaul.plan(pipeline(postgres.url, duckdb.url)).tables
    assert planned.plan.readers == 3
    result = tablehaul.run(pipeline(postgres.url, duckdb.url)).raise_for_failure()
    assert [table.table for table in result.tables] == ["t"]
    assert keys(duckdb) == (ROWS, ROWS)
    assert copy(postgres, duckdb, tables="t_low").rows == 4999


def test_a_child_that_adds_no_column_is_a_partition(postgres, duckdb):
    postgres.sql(
        "CREATE TABLE m (id int); CREATE TABLE m_2020 () INHERITS (m)",
        "CREATE TABLE special (more int) INHERITS (m); INSERT INTO m_2020 VALUES (1)",
    )
    assert {t.table: t.rows for t in copy(postgres, duckdb).tables} == {"m": 1, "special": 0}


def test_a_partitioned_mysql_table(mysql, duckdb):
    mysql.fill("t", ROWS, FILLER)
    mysql.sql("ALTER TABLE t PARTITION BY HASH (id) PARTITIONS 3", "ANALYZE TABLE t")
    tablehaul.run(pipeline(mysql.url, duckdb.url)).raise_for_failure()
    assert keys(duckdb) == (ROWS, ROWS)


@pytest.mark.parametrize(("engine", "readers"), [("postgres", 3), ("mysql", 1)])
def test_a_user_who_may_only_select(new_store, duckdb, engine, readers):
    source = new_store(engine)
    source.fill("t", ROWS, FILLER)
    as_reader = pipeline(source.reader_url("password").format(password="password"), duckdb.url)
    assert tablehaul.plan(as_reader).tables[0].plan.readers == readers
    tablehaul.run(as_reader).raise_for_failure()
    assert keys(duckdb) == (ROWS, ROWS)


def test_a_grant_on_some_columns_and_a_materialized_view(postgres, duckdb):
    url = postgres.reader_url("password").format(password="password")
    postgres.fill("t", ROWS, FILLER)
    postgres.sql(
        "CREATE MATERIALIZED VIEW m AS SELECT id FROM t",
        f"GRANT SELECT (id) ON t, m TO reader_{postgres.database}",
    )
    tablehaul.run(
        pipeline(url, duckdb.url, ["t", "m"], defaults={"select": "id"})
    ).raise_for_failure()
    assert keys(duckdb) == keys(duckdb, "m") == (ROWS, ROWS)


@pytest.mark.parametrize("granted", ["a, b", "b, c"])
@pytest.mark.parametrize("table", ["t", "v"])
def test_columns_that_mysql_hides_are_not_left_out_unasked(mysql, duckdb, granted, table):
    user = f"partial_{mysql.database}"
    mysql.sql(
        "CREATE TABLE t (a int, b int, c int)",
        "INSERT INTO t VALUES (1, 1, 1)",
        "CREATE VIEW v AS SELECT * FROM t",
        f"CREATE USER {user} IDENTIFIED BY 'password'",
        f"GRANT SELECT ({granted}) ON {table} TO {user}",
    )
    url = mysql.url_as(user).format(password="password")
    [result] = tablehaul.run(pipeline(url, duckdb.url, [table])).tables
    assert "may not read all of its columns" in result.error
    for select in (granted.split(", "), "*"):
        chosen = pipeline(url, duckdb.url, [table], defaults={"select": select})
        tablehaul.run(chosen).raise_for_failure()
        assert duckdb.rows(table) == [(1, 1)]


def test_init_selects_the_columns_that_mysql_shows(mysql, duckdb, tmp_path, monkeypatch):
    user = f"init_{mysql.database}"
    mysql.sql(
        "CREATE TABLE t (a int PRIMARY KEY, b int, c int)",
        "INSERT INTO t VALUES (1, 2, 3)",
        f"CREATE USER {user} IDENTIFIED BY 'password'",
        f"GRANT SELECT (a, c) ON t TO {user}",
    )
    url = mysql.url_as(user).format(password="password")
    draft = tablehaul.init(url, duckdb.url, output=tmp_path / "p.yml")
    assert draft.warnings == ("t: the user may read only some of its columns",)
    monkeypatch.setenv(*draft.variables, "password")
    tablehaul.run(tmp_path / "p.yml").raise_for_failure()
    assert duckdb.rows("t") == [(1, 3)]


@pytest.mark.parametrize("engine", SERVERS)
def test_check_finds_missing_rights(new_store, engine):
    source, destination = new_store("duckdb"), new_store(engine)
    source.create("t", {"id": INT32}, [(1,)])
    assert tablehaul.check(pipeline(source.url, destination.url)).ok
    assert destination.tables() == []
    as_reader = destination.reader_url("password").format(password="password")
    [table] = tablehaul.check(pipeline(source.url, as_reader)).tables
    assert "denied" in table.error and "Grant" in table.error


@pytest.mark.parametrize("engine", SERVERS)
def test_the_source_is_read_only(new_store, duckdb, engine):
    source = new_store(engine)
    source.create("t", {"id": INT32}, [(1,)])
    source.sql("CREATE SEQUENCE counter")
    counter = "'counter'" if engine == "postgres" else "counter"
    [table] = tablehaul.copy(source.url, duckdb.url, where=f"nextval({counter}) > 0").tables
    assert "read only" in table.error.lower().replace("-", " ")


@pytest.mark.parametrize("engine", SERVERS)
def test_a_locked_source_table_times_out_and_spares_the_others(new_store, duckdb, engine):
    source = new_store(engine)
    for name in ("t", "free"):
        source.create(name, {"id": INT32}, [(1,)])
    with in_transaction(source, "LOCK TABLE t" + " WRITE" * (engine == "mysql")):
        free, locked = tablehaul.run(pipeline(source.url, duckdb.url, retries=0)).tables
    assert free.rows == 1
    assert "holds a lock" in locked.error


def test_a_rewrite_that_commits_while_the_read_waits(postgres, duckdb):
    postgres.fill("t", 1000, "x")
    with in_transaction(postgres, "ALTER TABLE t ALTER amount TYPE int") as altering:
        threading.Timer(1, altering.execute, ["COMMIT"]).start()
        copy(postgres, duckdb)
    assert keys(duckdb) == (1000, 1000)


def test_an_error_in_the_middle_of_a_mysql_result(mysql, duckdb):
    mysql.fill("t", 20_000, "x" * 100)
    with pytest.raises(tablehaul.ConnectorError, match="more than 1 row"):
        copy(mysql, duckdb, where="id < 15000 OR (SELECT id FROM t AS o WHERE o.id < t.id) > 0")
    assert "t" not in duckdb.tables()


@pytest.mark.parametrize("engine", SERVERS)
def test_a_cut_destination_connection_is_retried(duckdb, new_store, engine):
    destination = new_store(engine)
    duckdb.fill("t", ROWS, FILLER)
    with Proxy(destination.url, cut_after(3_000_000, times=1, from_server=False)) as proxy:
        tablehaul.copy(duckdb.url, proxy.url, mode="append").raise_for_failure()
    assert proxy.cuts == 1
    assert keys(destination) == (ROWS, ROWS)
    assert staging_left(destination) == []


@pytest.mark.parametrize("lost", ["request", "reply"])
@pytest.mark.parametrize("engine", SERVERS)
def test_a_lost_commit_lands_exactly_once(duckdb, new_store, engine, lost):
    destination = new_store(engine)
    duckdb.create("t", {"id": INT32}, [(1,)])
    cuts = []

    def for_connection():
        seen = set()

        def rule(data, from_server):
            if b"UPDATE" in data and b"SET version" in data:
                seen.add("publishing")
            if "publishing" in seen and b"COMMIT" in data:
                seen.add("commit")
            if "commit" in seen and from_server == (lost == "reply") and not cuts:
                cuts.append(data)
                return True
            return False

        return rule

    with Proxy(destination.url, for_connection) as proxy:
        result = tablehaul.copy(duckdb.url, proxy.url, mode="append").raise_for_failure()
    assert len(cuts) == 1
    assert result.rows == 1
    assert destination.rows("t") == [(1,)]
    assert staging_left(destination) == []


@pytest.mark.parametrize("statement", [b"RENAME TO", b"RENAME TABLE"])
def test_a_first_load_into_mysql_that_is_cut_off_at_a_rename(duckdb, mysql, statement):
    duckdb.create("t", {"id": INT32}, [(1,)], key=["id"])
    is_cutting = [True]
    with Proxy(mysql.url, lambda: lambda data, _: statement in data and is_cutting[0]) as proxy:
        job = pipeline(duckdb.url, proxy.url, retries=0, defaults={"cursor": "id"})
        assert not tablehaul.run(job).ok and "t" not in mysql.tables()
        is_cutting[0] = False
        [table] = tablehaul.run(job).raise_for_failure().tables
    assert table.inserted == (statement == b"RENAME TO")
    assert mysql.rows("t") == [(1,)] and staging_left(mysql) == []


def test_a_mysql_user_who_may_not_alter(duckdb, mysql):
    duckdb.create("t", {"id": INT32}, [(1,)])
    rights = f"SELECT, INSERT, UPDATE, DELETE, CREATE, DROP ON {mysql.database}.*"
    mysql.sql(f"GRANT {rights} TO {mysql.database} IDENTIFIED BY 'secret'")
    tablehaul.copy(duckdb.url, mysql.url_as(mysql.database).format(password="secret"))
    assert mysql.rows("t") == [(1,)] and staging_left(mysql) == []


def test_retries_back_off_and_then_give_up(duckdb):
    moments = []

    def note(event):
        if isinstance(event, Notice):
            moments.append((time.monotonic(), event.message))

    nobody = f"postgresql://user@127.0.0.1:{servers.free_port()}/db"
    [table] = tablehaul.run(
        pipeline(nobody, duckdb.url, retries=2), listeners=[Inline(note)]
    ).tables
    assert "Check the host and port" in table.error
    pauses = [float(message.split()[-2]) for _, message in moments]
    assert len(pauses) == 2 and 0.5 <= pauses[0] <= 1 <= pauses[1] <= 2
    assert moments[1][0] - moments[0][0] >= 0.5


@pytest.mark.parametrize("engine", [*SERVERS, "sqlite", "duckdb", "parquet"])
def test_many_first_runs_at_once(sqlite, new_store, engine):
    destination = new_store(engine)
    sqlite.create("t", {"id": INT32}, [(1,)])
    names = [f"t{number}" for number in range(4)] + ["same"] * 3
    prefix = "" if engine in ("sqlite", "parquet", "mysql") else "fresh."
    runs = [Command("copy", sqlite.url, destination.url, "--to", prefix + name) for name in names]
    for name, done in zip(names, [run.finish() for run in runs], strict=True):
        assert done.status == 0 or (name == "same" and "another run" in done.err), done.err
    for name in names:
        rows = (
            destination.sql(f"SELECT * FROM {prefix}{name}") if prefix else destination.rows(name)
        )
        assert rows == [(1,)]


@pytest.mark.parametrize("size", [0, 4096, 8192])
def test_a_duckdb_file_whose_maker_was_killed_is_made_again(sqlite, tmp_path, size):
    sqlite.create("t", {"id": INT32}, [(1,)])
    whole, begun = DuckdbStore(tmp_path / "whole.duckdb"), DuckdbStore(tmp_path / "begun.duckdb")
    whole.sql("SELECT 1")
    Path(begun.path).write_bytes(Path(whole.path).read_bytes()[:size])
    assert "empty or cut short" in Command("copy", begun.url, whole.url).finish().err
    assert tablehaul.plan(pipeline(sqlite.url, begun.url)).ok
    assert Path(begun.path).stat().st_size == size
    runs = [Command("copy", sqlite.url, begun.url, "--to", name) for name in "abc"]
    assert [run.finish().status for run in runs] == [0, 0, 0]
    assert [begun.rows(name) for name in "abc"] == [[(1,)]] * 3
    assert list(tmp_path.glob("begun*")) == [begun.path]


def test_a_short_file_that_is_not_duckdbs_is_left_alone(sqlite, tmp_path):
    sqlite.create("t", {"id": INT32}, [(1,)])
    notes = tmp_path / "notes.duckdb"
    notes.write_text("to do: everything")
    assert "not a valid DuckDB" in Command("copy", sqlite.url, str(notes)).finish().err
    assert notes.read_text() == "to do: everything"


def test_runs_in_one_process_take_turns_at_a_duckdb_table(sqlite, duckdb):
    names = [f"t{number}" for number in range(12)]
    sqlite.sql(*(f"CREATE TABLE {name} AS SELECT 1 AS id" for name in names))
    with ThreadPoolExecutor(3) as threads:
        runs = [threads.submit(tablehaul.copy, sqlite.url, duckdb.url) for _ in range(3)]
    assert all(run.result().ok for run in runs)
    assert [duckdb.rows(name) for name in names] == [[(1,)]] * 12
