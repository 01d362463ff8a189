"""Loads by the real worker processes of Dask and Spark."""

import json
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

import tablehaul
from tablehaul.cluster.dask import Dask
from tablehaul.engine import events
from tablehaul.testing.process import run_command
from tablehaul.testing.samples import INT32, TEXT
from tests import clusters, servers
from tests.apis import serving
from tests.jobs import succeeding
from tests.servers import wait_until

SPLIT = {"split": {"column": "id", "partitions": 4}}
ROWS = [(n, f"é{n}") for n in range(1, 201)]


@pytest.fixture(scope="module")
def dask(aws_server):
    with clusters.dask(env={"SECRET": servers.PASSWORD, "MASK": "k" * 20}) as client:
        yield client


@pytest.fixture(scope="module")
def spark(aws_server):
    with clusters.spark() as context:
        yield context


@pytest.fixture
def source(postgres):
    postgres.create("t", {"id": INT32, "v": TEXT}, ROWS, key=["id"])
    return postgres


def pipeline(source, target, table=SPLIT, **keys):
    own = {"url": source.url, "tables": {"t": table}, **keys}
    return {"destination": target.url, "retries": 0, "sources": {"s": own}}


def load(cluster, *arguments, verify=False, listeners=(), **keys):
    result = tablehaul.run(
        pipeline(*arguments, **keys), executor=cluster.executor, verify=verify, listeners=listeners
    )
    result.raise_for_failure()
    assert not any("by the driver" in note for note in result.tables[0].notes)
    return result.tables[0]


class Gate:
    """A query that stops at one row, for as long as the gate is shut."""

    def __init__(self, source, rows="t", at=120):
        self.source, self._holder = source, source.connect()
        self._holder.execute("SELECT pg_advisory_lock(7)")
        source.sql(
            "CREATE FUNCTION gate(n int) RETURNS int STABLE LANGUAGE plpgsql SET lock_timeout = 0 "
            "AS "
            f"'BEGIN IF n = {at} THEN PERFORM pg_advisory_xact_lock_shared(7); END IF; RETURN n; "
            f"END'"
        )
        bounds = {"column": "id", "partitions": 4, "lower": 1, "upper": 200}
        self.table = {"query": f"SELECT id, v, gate(id) AS n FROM {rows}", "split": bounds}

    def waiting_process(self):
        sql = (
            "SELECT client_port FROM pg_stat_activity WHERE wait_event = 'advisory' "
            "AND datname = current_database()"
        )
        [(port,), *_] = wait_until(lambda: self.source.sql(sql))
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                is_python = "python" in process.name()
                if is_python and any(c.laddr.port == port for c in process.net_connections("tcp")):
                    return process.pid
        raise AssertionError("it is not a worker that reads")

    def open(self):
        self._holder.close()


@pytest.mark.parametrize(
    "engine",
    [
        *("postgres", "mysql", "sqlite", "duckdb", "parquet", "s3", "delta", "iceberg"),
        *("redshift", "snowflake", "generic-postgres"),
    ],
)
def test_every_destination(dask, source, new_store, tmp_path, engine):
    target, heard = new_store(engine), []
    done = load(dask, source, target, listeners=[heard.append])
    assert tablehaul.verify(pipeline(source, target)).ok
    assert target.rows("t") == ROWS and done.bytes_read
    assert sum(e.rows for e in heard if isinstance(e, events.RowsRead)) == len(ROWS)
    assert not [*tmp_path.rglob("*relay*"), *tmp_path.rglob("invitation")]


@pytest.mark.parametrize("engine", ["mysql", "mssql", "redshift-source", "generic-postgres"])
def test_other_sources(dask, new_store, duckdb, engine):
    source = new_store(engine)
    source.create("t", {"id": INT32, "v": TEXT}, ROWS, key=["id"])
    load(dask, source, duckdb)
    assert duckdb.rows("t") == ROWS


def test_files_are_shared_out_and_typed_alike(dask, postgres, tmp_path):
    (folder := tmp_path / "t").mkdir()
    for number in range(3):
        lines = (f"{number * 10**6 + n},{'x' * 60}\n" for n in range(10**5))
        (folder / f"{number}.csv").write_text("id,v\n" + "".join(lines))
    (folder / "3.csv").write_text("v,id\nlast,0.5\n")
    result = tablehaul.copy(folder / "*.csv", postgres.url, to="t", executor=dask.executor)
    result.raise_for_failure()
    assert postgres.sql(
        "SELECT count(*), count(DISTINCT id), min(id) FILTER (WHERE v = 'last') FROM t"
    ) == [(300_001, 300_001, 0.5)]


def test_a_respelled_key_that_only_a_worker_reads_stops_the_table(dask, postgres, tmp_path):
    lines = "".join(f"{n:07},{'x' * 60}\n" for n in range(10**5))
    (tmp_path / "1.csv").write_text(f"id,v\n{lines}")
    (tmp_path / "2.csv").write_text("id,v\n7,again\n")
    settings = {"mode": "merge", "key": "id"}
    [table] = tablehaul.copy(
        tmp_path / "*.csv", postgres.url, to="t", settings=settings, executor=dask.executor
    ).tables
    assert "2.csv has the key 7, and an earlier file 0000007" in table.error


@pytest.mark.parametrize("engine", ["postgres", "delta"])
def test_a_merge_with_deletes_and_rejects(dask, source, new_store, engine):
    source.sql("ALTER TABLE t ADD n int, ADD odd text", "UPDATE t SET n = id")
    table = {"cursor": "n", "deletes": "hard", "columns": {"odd": {"type": "integer"}}, **SPLIT}
    load(dask, source, target := new_store(engine), table)
    source.sql("DELETE FROM t WHERE id = 1", "UPDATE t SET n = 900, odd = 7 WHERE id = 2")
    done = load(dask, source, target, table, verify=True)
    assert (done.updated, done.deleted, target.rows("t")[0]) == (1, 1, (2, "é2", 900, 7))
    source.sql("UPDATE t SET n = 901, odd = 'x' WHERE id IN (3, 199)")
    with pytest.raises(tablehaul.BadValueError, match="row id=3"):
        load(dask, source, target, table)
    assert load(dask, source, target, table | {"on_bad_row": "reject"}).rejected == 2


@pytest.mark.parametrize("name", ["dask", "spark"])
def test_a_killed_worker_and_writers_change_nothing(request, name, source, new_store):
    cluster = request.getfixturevalue(name)
    with closing((gate := Gate(source))._holder), ThreadPoolExecutor() as pool:
        target = new_store("postgres" if name == "dask" else "parquet")
        loading = pool.submit(load, cluster, source, target, gate.table, connections=2)
        worker = gate.waiting_process()
        others = "datname = current_database() AND application_name LIKE 'tablehaul%'"
        assert source.sql(f"SELECT count(*) FROM pg_stat_activity WHERE {others}") == [(2,)]
        source.sql("UPDATE t SET id = -id, v = 'later'")
        os.kill(worker, signal.SIGKILL)
        gate.open()
        assert loading.result().rows == len(ROWS)
    assert target.rows("t") == [(n, v, n) for n, v in ROWS]


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("engine", ["postgres", "mysql", "duckdb", "parquet", "delta", "redshift"])
def test_a_task_that_runs_twice_lands_once(dask, source, new_store, monkeypatch, engine, at_once):
    run = Dask.run

    def twice(*arguments):
        with ThreadPoolExecutor(1 + at_once) as pool:
            answers = [job.result() for job in [pool.submit(run, *arguments) for _ in range(2)]]
        assert not any(isinstance(pickle.loads(answer), Exception) for answer in answers)
        return answers[1]

    monkeypatch.setattr(Dask, "run", twice)
    load(dask, source, target := new_store(engine), connections=2)
    assert target.rows("t") == ROWS
    if engine == "delta":
        assert len(target.stored_files("t")) == len(target.live_files("t")) == 4


@pytest.mark.parametrize("name", ["dask", "spark"])
def test_stopping_publishes_nothing(request, name, source, parquet):
    cluster, cancel = request.getfixturevalue(name), threading.Event()
    with closing((gate := Gate(source))._holder), ThreadPoolExecutor() as pool:
        job = pipeline(source, parquet, gate.table)
        loading = pool.submit(tablehaul.run, job, executor=cluster.executor, cancel=cancel)
        gate.waiting_process()
        cancel.set()
        assert loading.result().cancelled and not parquet.files("t")
    assert load(cluster, source, parquet, gate.table).rows == len(parquet.rows("t")) == len(ROWS)


@pytest.fixture
def driver_reads_nothing(monkeypatch):
    def move(*_):
        raise AssertionError("the driver has read a chunk")

    monkeypatch.setattr("tablehaul.engine.moving.Mover.move", move)


def before_tasks(monkeypatch, action):
    run = Dask.run
    monkeypatch.setattr(Dask, "run", lambda *arguments: (action(), run(*arguments))[1])


def pair_of_tables(store):
    for name in "tu":
        store.create(name, {"id": INT32, "v": TEXT}, ROWS, key=["id"])
    return store


@pytest.mark.parametrize("engine", ["postgres", "mysql", "sqlite", "duckdb"])
@pytest.mark.parametrize("into", ["sqlite", "duckdb", "postgres"])
@pytest.mark.parametrize("keys", [{}, {"connections": 1}, {"atomic": True}], ids=str)
def test_workers_read_every_database(dask, new_store, driver_reads_nothing, engine, into, keys):
    source, target = pair_of_tables(new_store(engine)), new_store(into)
    job = pipeline(source, target, tables={"t": SPLIT, "u": {"cursor": "id"}}, **keys)
    for rows in (ROWS, [*ROWS, (201, "new")]):
        source.insert("u", rows[200:])
        result = tablehaul.run(job, executor=dask.executor)
        result.raise_for_failure()
        assert (target.rows("t"), target.rows("u")) == (ROWS, rows)
        assert result.tables[0].rows == len(ROWS)


def test_one_connection_is_one_over_the_cluster(dask, source, parquet):
    with closing((gate := Gate(source))._holder), ThreadPoolExecutor() as pool:
        loading = pool.submit(load, dask, source, parquet, gate.table, connections=1)
        gate.waiting_process()
        others = "datname = current_database() AND application_name LIKE 'tablehaul%'"
        wait_until(
            lambda: source.sql(f"SELECT count(*) FROM pg_stat_activity WHERE {others}") == [(1,)]
        )
        gate.open()
        assert loading.result().rows == len(ROWS)


def test_atomic_tables_are_of_the_workers_moment(dask, mysql, postgres, monkeypatch):
    tables = {name: {"cursor": "id", "lookback": 500} for name in "tu"}
    job = pipeline(pair_of_tables(mysql), postgres, atomic=True, tables=tables)
    tablehaul.run(job, executor=dask.executor).raise_for_failure()
    mysql.sql("UPDATE t SET v = 'first' WHERE id = 200")
    before_tasks(monkeypatch, lambda: mysql.sql(*(f"UPDATE {n} SET v = 'then'" for n in "tu")))
    tablehaul.run(job, executor=dask.executor).raise_for_failure()
    assert postgres.rows("t") == postgres.rows("u") == mysql.rows("t")


def test_a_second_attempt_does_not_mix_moments(dask, mysql, postgres, monkeypatch):
    job = pipeline(pair_of_tables(mysql), postgres, atomic=True, tables=["t", "u"])
    run, lost = Dask.run, []

    def lose_the_first_answer(*arguments):
        if not lost:
            lost.append(run(*arguments))
            mysql.sql(*(f"UPDATE {name} SET v = 'then'" for name in "tu"))
        return run(*arguments)

    monkeypatch.setattr(Dask, "run", lose_the_first_answer)
    tablehaul.run(job | {"retries": 1}, executor=dask.executor).raise_for_failure()
    assert postgres.rows("t") == postgres.rows("u") == mysql.rows("t")


def test_a_value_that_the_plan_did_not_see(dask, sqlite, duckdb, monkeypatch):
    sqlite.sql("CREATE TABLE t (n decimal(5, 2))", "INSERT INTO t VALUES (1.5)")
    before_tasks(monkeypatch, lambda: sqlite.sql("INSERT INTO t VALUES (0.125)"))
    [table] = tablehaul.run(pipeline(sqlite, duckdb, {}), executor=dask.executor).tables
    assert sorted(float(n) for (n,) in duckdb.rows("t")) == [0.125, 1.5]
    assert "its columns changed" in table.notes[-1]


def test_what_only_the_driver_has(dask, sqlite, duckdb, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "another-machine")
    job = pipeline(pair_of_tables(sqlite), duckdb, {})
    job["sources"]["own"] = {"tables": {"f": {"function": lambda: [{"id": 1}]}}}
    in_file, by_function = sorted(
        tablehaul.run(job, executor=dask.executor).tables, key=lambda t: t.table == "f"
    )
    assert "does not have its file" in in_file.notes[-1] and "an object of" in by_function.notes[-1]
    assert (duckdb.rows("t"), duckdb.rows("f")) == (ROWS, [(1,)])


FEED = """
import os

def rows(since, tag):
    for n in range(since or 1, int(open(__file__ + ".top").read()) + 1):
        yield {"id": n, "pid": os.getpid(), "tag": tag, "name": "very private"}
"""


@pytest.mark.parametrize(("name", "engine"), [("dask", "postgres"), ("spark", "duckdb")])
def test_a_function_runs_on_a_worker(
    request, name, engine, new_store, write_file, tmp_path, monkeypatch, driver_reads_nothing
):
    cluster, target, seen = request.getfixturevalue(name), new_store(engine), []
    write_file(FEED, "feed.py")
    table = {"function": "feed.py:rows", "cursor": "id", "key": "id", "options": {"tag": "x"}}
    table |= {"columns": {"name": {"mask": "redact"}}, "lookback": 0}
    job = {
        "destination": target.url,
        "staging": "stage",
        "sources": {"s": {"tables": {"t": table}}},
    }

    def look(event):
        if isinstance(event, events.TableStarted):
            seen.extend(file.read_bytes() for file in tmp_path.rglob("*.arrows"))

    for top, read in ((3, 3), (5, 3)):
        write_file(str(top), "feed.py.top")
        file = write_file(json.dumps(job))
        result = tablehaul.run(file, executor=cluster.executor, listeners=[events.Inline(look)])
        result.raise_for_failure()
        assert (result.tables[0].rows, result.tables[0].position) == (read, str(top))
    assert [row[0] for row in target.rows("t")] == [1, 2, 3, 4, 5]
    assert os.getpid() not in {row[1] for row in target.rows("t")}
    assert seen and b"private" not in b"".join(seen) and not list(tmp_path.rglob("*relay*"))


def test_a_worker_runs_the_code_as_it_is_now(dask, duckdb, write_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file("def rows():\n    import client\n    yield {'v': 6 // client.N}", "feed.py")
    job = {
        "destination": duckdb.url,
        "sources": {"s": {"tables": {"t": {"function": "feed.py:rows"}}}},
    }
    for divisor in ("1", "+2", "++3"):
        write_file(f"N = {divisor}", "client.py")
        [table] = tablehaul.run(job, executor=dask.executor).raise_for_failure().tables
        assert duckdb.rows("t") == [(6 // int(divisor[-1]),)] and not table.notes
    write_file("N = 0", "client.py")
    [table] = tablehaul.run(job, executor=dask.executor).tables
    assert 'feed.py", line 3' in table.exception.__notes__[0]


def test_an_api_is_asked_once_by_a_worker_with_its_own_login(dask, duckdb, write_file, monkeypatch):
    records, logins, travelled = [{"id": n, "at": n} for n in range(9)], [], []
    run = Dask.run

    def noting(*arguments):
        travelled.extend([arguments[1].content, run(*arguments)])
        return travelled[-1]

    def answer(path, params, headers):
        logins.append(headers["Authorization"])
        return records

    monkeypatch.setattr(Dask, "run", noting)
    monkeypatch.setenv("SECRET", "only the driver's")
    monkeypatch.setenv("MASK", "k" * 20)
    http = {"token": "${SECRET}", "params": {"key": ["${MASK}"]}}
    table = {"path": "t", "cursor": "at", "key": "id", "deletes": "hard", "http": http}
    with serving(answer) as api:
        file = write_file(json.dumps(pipeline(api, duckdb, table, url=f"{api.url}/v2?team=7")))
        for _ in range(2):
            records.pop()
            tablehaul.run(file, executor=dask.executor).raise_for_failure()
        monkeypatch.setenv("MASK", "other")
        assert "give another" in tablehaul.run(file, executor=dask.executor).tables[0].error
    assert duckdb.rows("t") == [(n, n) for n in range(7)]
    assert logins == [f"Bearer {servers.PASSWORD}"] * 2
    for secret in (servers.PASSWORD, "k" * 20, "only the driver's"):
        assert secret.encode() not in b"".join(travelled)


def test_secrets_travel_as_references(dask, source, duckdb, write_file, monkeypatch):
    sent, run = [], Dask.run
    monkeypatch.setattr(Dask, "run", lambda *all: sent.append(all[1].content) or run(*all))
    monkeypatch.setenv("SECRET", servers.PASSWORD)
    monkeypatch.setenv("MASK", "k" * 20)
    job = pipeline(source, duckdb, {"mask_key": "${MASK}", "columns": {"v": {"mask": "hash"}}})
    job["sources"]["s"] |= {
        "url": source.url.replace(f":{servers.PASSWORD}", ""),
        "options": {"password": "${SECRET}"},
    }

    def attempt(**variables):
        text = json.dumps(job)
        for old, (name, value) in variables.items():
            monkeypatch.setenv(name, value)
            text = text.replace(old, name)
        return tablehaul.run(write_file(text), executor=dask.executor, verify=True).tables[0]

    assert attempt().status == "ok"
    assert sent and not any(s in b"".join(sent) for s in (servers.PASSWORD.encode(), b"k" * 20))
    error = attempt(SECRET=("ONLY_HERE", servers.PASSWORD)).error
    assert error.startswith("the worker on") and "variable ONLY_HERE is not set" in error
    assert "`mask_key` is not the driver's" in attempt(MASK=("MASK", "j" * 20)).error


KEY = "Zq81xKpL0aVb77TtYw3m"
REQUESTS = {
    "token": {"http": {"token": "k" * 20}},
    "user": {"http": {"user": "key", "password": ""}},
    "header": {"http": {"headers": {"X-Team": "seven"}}},
    "parameter": {"http": {"params": {"appid": KEY}}},
    "path": {"path": "${MASK}?api_key=seven"},
}


@pytest.mark.parametrize(
    "written", [None, "password", "default", "sql", "mask_key", "destination", *REQUESTS]
)
def test_no_secret_crosses_a_plain_network(
    dask, source, new_store, write_file, monkeypatch, written
):
    sent, run = [], Dask.run
    monkeypatch.setattr(Dask, "run", lambda *all: sent.append(all[1].content) or run(*all))
    monkeypatch.setattr("tablehaul.cluster.dask.is_loopback", lambda address: False)
    monkeypatch.setenv("SECRET", servers.PASSWORD)
    monkeypatch.setenv("MASK", "k" * 20)
    target = new_store("postgres")
    masks = {"mask_key": "${MASK}", "columns": {"v": {"mask": "hash"}}}
    with serving(lambda *_: [{"id": 1}]) as api:
        text = json.dumps(pipeline(source, target, masks)).replace(servers.PASSWORD, "${SECRET}")
        job = json.loads(text)
        own = job["sources"]["s"]
        if written == "password":
            own["url"] = source.url
        elif written == "destination":
            job["destination"] = target.url
        elif written == "mask_key":
            own["tables"]["t"]["mask_key"] = "k" * 20
        elif written == "default":
            own["url"] = f"${{UNSET:-{source.url}}}"
        elif written == "sql":
            own["tables"]["t"]["where"] = "v <> '${SECRET}'"
        elif written:
            own |= {"url": api.url, "tables": {"t": {"path": "t"} | REQUESTS[written]}}
        file = write_file(json.dumps(job))
        [table] = tablehaul.run(file, executor=dask.executor).raise_for_failure().tables
    assert len(target.rows("t")) == (1 if written in REQUESTS else len(ROWS))
    assert ("unencrypted" in str(table.notes), bool(sent)) == (bool(written), not written)


@pytest.mark.parametrize("engine", ["parquet", "delta", "duckdb"])
def test_a_worker_that_cannot_see_the_staging(
    dask, source, new_store, tmp_path, monkeypatch, engine
):
    run = Dask.run

    def elsewhere(*arguments):
        """One machine has one disk, so the driver's folder is made to vanish."""
        for sign in list(tmp_path.rglob("invitation")):
            shutil.rmtree(sign.parent)
        return run(*arguments)

    monkeypatch.setattr(Dask, "run", elsewhere)
    with pytest.raises(tablehaul.ConfigError, match="cannot see the staging location"):
        load(dask, source, new_store(engine), {})


def test_a_worker_with_another_version(source, duckdb, tmp_path):
    package = shutil.copytree(Path(tablehaul.__file__).parent, tmp_path / "other/tablehaul")
    with (package / "errors.py").open("a") as file:
        file.write("# changed\n")
    with clusters.dask(1, {"PYTHONPATH": str(package.parent)}) as other:
        done = run_command("copy", source.url, duckdb.url, "--executor", other.executor)
    assert done.status == 2 and "Install the same tablehaul on every worker" in done.err


@pytest.mark.parametrize("executor", ["dask", "spark"])
def test_local_clusters_from_the_command_line(source, duckdb, new_store, executor):
    flags = ("--executor", executor, "--staging", new_store("s3").url, "--json", "--verify")
    done = succeeding("copy", source.url, duckdb.url, *flags)
    assert json.loads(done.out)["rows"] == len(ROWS) and duckdb.rows("t") == ROWS


def test_a_standalone_spark_master(source, duckdb):
    impatient = "import tablehaul.cluster as c; c.PATIENCE_SECONDS = 1; import tablehaul.__main__"
    with clusters.spark_master() as (address, start_worker):
        arguments = "copy", source.url, duckdb.url, "--executor", address
        done = subprocess.run([sys.executable, "-c", impatient, *arguments], capture_output=True)
        assert done.returncode == 1 and b"had no worker" in done.stderr
        start_worker()
        assert "by the driver" not in succeeding(*arguments).out
    assert duckdb.rows("t") == ROWS


@pytest.mark.parametrize("name", ["dask", "spark"])
def test_progress_comes_while_a_chunk_is_read(request, name, postgres, parquet):
    postgres.fill("t", 300_000, "x" * 200)
    slow = {"where": "id % 50000 <> 0 OR pg_sleep(0.4) IS NOT NULL"}
    heard = []
    load(
        request.getfixturevalue(name),
        postgres,
        parquet,
        slow,
        listeners=[heard.append],
        connections=2,
    )
    counts = [event.rows for event in heard if isinstance(event, events.RowsRead) and event.rows]
    assert len(counts) > 1 and sum(counts) == 300_000


def test_a_wrong_executor(source, duckdb):
    done = run_command("copy", source.url, duckdb.url, "--executor", "ray")
    assert done.status == 2 and "should be threads, dask" in done.err


def test_a_cluster_with_no_worker(source, duckdb, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr("tablehaul.cluster.PATIENCE_SECONDS", 1)
    heard, local = [], {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **local) as empty:
        executor = empty.scheduler_address.replace("tcp", "dask")
        result = tablehaul.run(
            pipeline(source, duckdb), executor=executor, listeners=[heard.append]
        )
    assert "had no worker" in result.tables[0].error and "has no workers yet" in str(heard)
