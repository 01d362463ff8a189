import itertools
import os
import re
import shutil
import textwrap
from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest

from tablehaul.testing import DuckdbStore
from tests import servers, warehouses
from tests.files import Desk
from tests.lakes import DeltaStore, IcebergStore
from tests.stores import MysqlStore, ParquetStore, PostgresStore, S3Store, SqliteStore

SQL_ENGINES = ["postgres", "mysql", "sqlite", "duckdb"]
DESTINATIONS = [*SQL_ENGINES, "parquet"]
LAKES = ["delta", "iceberg"]
WAREHOUSES = ["redshift", "snowflake", "bigquery"]
GENERIC = [f"generic-{engine}" for engine in warehouses.GENERIC]
SERVERS = ["postgres", "mysql"]
# Tests that need a stand-in for a warehouse, a cluster, Airflow, a compiler or gigabytes,
# and those of Iceberg, SQLAlchemy and most other tools' jobs.
LONG = (
    "redshift|snowflake|bigquery|mssql|warehouses|druzhba|sql2sf|glue_extract|clusters|deploy"
    "|embulk|delta|iceberg|sqlalchemy|generic|airflow|builds|flat_memory|memory_is_flat"
    "|test_report|test_plugins|test_model|test_paging|test_large_loads|test_file_merges|test_file_versions"
    r"|test_file_moves|test_file_keys|test_query_bounds|test_egress|\bs3\b|IntoS3"
)

# No client may look for a real account, or reach beyond this machine.
os.environ.pop("AWS_PROFILE", None)
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:1",
    AWS_EC2_METADATA_DISABLED="true",
    SNOWFLAKE_DISABLE_PLATFORM_DETECTION="true",
    NO_GCE_CHECK="true",
    NO_PROXY="127.0.0.1,localhost",
)


for name in ("STATSD_HOST", "SENTRY_DSN", "LOG_LEVEL", "TABLEHAUL_LOG_FORMAT"):
    os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def local_state(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.getbasetemp() / "state"
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def postgres_server():
    # Unusual defaults, which must make no difference.
    settings = {"datestyle": "German", "extra_float_digits": -3, "intervalstyle": "sql_standard"}
    settings |= {"timezone": "America/Sao_Paulo", "bytea_output": "escape", "fsync": "off"}
    if url := os.environ.get("TABLEHAUL_TEST_POSTGRESQL_URL"):
        yield url
    else:
        with servers.postgres(**settings) as url:
            yield url


@pytest.fixture(scope="session")
def mysql_server():
    settings = {"sql_mode": "ANSI,NO_BACKSLASH_ESCAPES", "innodb_flush_log_at_trx_commit": 2}
    settings |= {"innodb_doublewrite": 0, "innodb_flush_method": "nosync"}
    if url := os.environ.get("TABLEHAUL_TEST_MYSQL_URL"):
        yield url
    else:
        with servers.mariadb(**settings) as url:
            MysqlStore(url).sql("SET GLOBAL sql_select_limit = 1000")
            yield url


@pytest.fixture(scope="session")
def aws_server():
    with servers.moto() as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", url)
        yield url


@pytest.fixture(scope="session")
def service_log(tmp_path_factory):
    return tmp_path_factory.mktemp("services") / "log"


@pytest.fixture(scope="session")
def snowflake_server(service_log):
    with warehouses.stand_in("snowflake", service_log) as port:
        yield (
            f"snowflake://loader:{servers.PASSWORD}@127.0.0.1:{port}/first?account=test&protocol=http"
        )


@pytest.fixture(scope="session")
def bigquery_server(service_log):
    with warehouses.stand_in(
        "bigquery", service_log, warehouses.ROOT / ".venv/bigquery/bin/python"
    ) as port:
        yield f"bigquery://test-project?endpoint=http://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def mssql_server(postgres_server):
    with warehouses.stand_in("mssql", postgres_server) as port:
        yield f"mssql://sa:{servers.PASSWORD}@127.0.0.1:{port}/master?TrustServerCertificate=yes"


@pytest.fixture(scope="session")
def redshift_server(postgres_server, aws_server):
    from tests.standins import redshift

    with (
        servers.server_folder() as folder,
        redshift.serving(postgres_server, *servers.make_certificate(folder)) as server,
    ):
        server.s3.create_bucket(Bucket="staging")
        yield server


@contextmanager
def _service_store(request, engine):
    """On the real service, if TABLEHAUL_TEST_<ENGINE>_URL names one."""
    name = engine.removesuffix("-source")
    kind = getattr(
        warehouses,
        f"{engine.title().replace('-', '') if name == 'snowflake' else name.title()}Store",
    )
    real = os.environ.get(f"TABLEHAUL_TEST_{name.upper()}_URL")
    server = real or request.getfixturevalue(f"{name}_server")
    if real or name in ("snowflake", "bigquery"):
        with kind.on(server) as store:
            store.log = request.getfixturevalue("service_log")
            yield store
        return
    with PostgresStore.on(request.getfixturevalue("postgres_server")) as backend:
        if name == "mssql":
            store = kind(server.replace("/master", f"/{backend.database}"))
        else:
            login = f"admin:{servers.PASSWORD}@127.0.0.1:{server.server_address[1]}"
            store = kind(
                f"redshift://{login}/{backend.database}?sslmode=disable&staging=s3://staging/{backend.database}"
            )
            store.log = server.statements
        store.backend = backend
        yield store


@pytest.fixture
def new_store(request, tmp_path):
    """Makes an empty database or folder of the named engine."""
    numbers = itertools.count(1)
    with ExitStack() as stack:
        # Some tests write gigabytes.
        stack.callback(shutil.rmtree, tmp_path, ignore_errors=True)

        def new(engine):
            if engine in SERVERS:
                kind = PostgresStore if engine == "postgres" else MysqlStore
                return stack.enter_context(kind.on(request.getfixturevalue(f"{engine}_server")))
            if engine in GENERIC:
                engine = engine.removeprefix("generic-")
                return warehouses.GENERIC[engine].of(new(engine))
            if engine.removesuffix("-source") in (*WAREHOUSES, "mssql"):
                return stack.enter_context(_service_store(request, engine))
            if engine == "s3":
                request.getfixturevalue("aws_server")
            kind, suffix = {
                "delta": (DeltaStore, ""),
                "iceberg": (IcebergStore, ""),
                "s3": (S3Store, ""),
                "sqlite": (SqliteStore, ".db"),
                "duckdb": (DuckdbStore, ".duckdb"),
                "parquet": (ParquetStore, ""),
            }[engine]
            return kind(tmp_path / f"{engine}{next(numbers)}{suffix}")

        yield new


def _store_fixture(engine):
    return pytest.fixture(name=engine)(lambda new_store: new_store(engine))


postgres, mysql, sqlite, duckdb, parquet = map(_store_fixture, DESTINATIONS)


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def write_file(tmp_path):
    def write(text, name="pipeline.yml"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    return write


def pytest_make_parametrize_id(val):
    """Some values are whole files."""
    return ascii(val[:60])[1:-1] if isinstance(val, str | bytes) and len(val) > 200 else None


def pytest_collection_modifyitems(items):
    for item in items:
        if re.search(LONG, item.nodeid, re.IGNORECASE):
            item.add_marker("long")


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("passed", [])
    faults = sum((Counter(dict(r.user_properties).get("faults")) for r in reports), Counter())
    if faults:
        terminalreporter.write_line(f"{faults['kills']} kills, {faults['cuts']} cut connections")
