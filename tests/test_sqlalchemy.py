"""Any engine through its SQLAlchemy dialect. Firebird has no other connector."""

from datetime import date, datetime
from decimal import Decimal

import pytest
import sqlalchemy as sa

import tablehaul
from tablehaul.testing.samples import DATE, INT32, TEXT, TIMESTAMP, Type
from tests.conftest import GENERIC
from tests.loads import Loads

COLUMNS = {
    "id": INT32,
    "stamp": TIMESTAMP,
    "price": Type("decimal", 9, 2),
    "v": Type("varchar", 9),
    "note": TEXT,
}
ROWS = [(n, datetime(2024, 1, n), Decimal("0.10") * n, "é😀", "x" * 40_000) for n in (1, 2, 3)]


class Firebird:
    def __init__(self, path):
        from firebird.driver import create_database

        create_database(str(path), user="sysdba", charset="UTF8").close()
        self.url = f"firebird://sysdba@/{path}?charset=UTF8"

    def sql(self, statement):
        with sa.create_engine(self.url, poolclass=sa.NullPool).begin() as connection:
            return list(map(tuple, connection.exec_driver_sql(statement)))


@pytest.fixture
def firebird(tmp_path, monkeypatch):
    monkeypatch.setenv("FIREBIRD_LOCK", str(tmp_path))
    return Firebird(tmp_path / "shop.fdb")


def test_into_firebird_and_out_again(postgres, firebird, duckdb):
    postgres.create("t", COLUMNS, ROWS, key=["id"])
    into = Loads(postgres, firebird, cursor="stamp", deletes="hard")
    out = Loads(firebird, duckdb, cursor="stamp", key="id", lookback="0s")
    into.run()
    out.run()
    postgres.sql(
        "UPDATE t SET v = 'new', stamp = '2024-02-01' WHERE id = 1",
        "ALTER TABLE t ADD n int DEFAULT 9",
        "DELETE FROM t WHERE id = 2",
    )
    into.run(verify=True)
    out.run()
    assert firebird.sql("SELECT id, v, n FROM t ORDER BY id") == [(1, "new", 9), (3, "é😀", 9)]
    assert [row for row in duckdb.rows("t") if row[0] != 2] == postgres.rows("t")
    assert out.run().rows == 1


def test_a_value_that_the_engine_changes_is_not_published(duckdb, firebird):
    """Firebird keeps four digits of a second."""
    duckdb.create("t", {"stamp": TIMESTAMP}, [(datetime(2024, 1, 1, microsecond=123456),)])
    assert (
        "column 'stamp': the database changed some values"
        in Loads(duckdb, firebird).attempt().error
    )
    Loads(duckdb, firebird, columns={"stamp": {"type": "text"}}).run()
    assert firebird.sql("SELECT stamp FROM t") == [("2024-01-01 00:00:00.123456",)]


@pytest.mark.parametrize("engine", GENERIC)
def test_a_query_is_typed_from_all_its_rows(new_store, duckdb, engine):
    source = new_store(engine)
    source.create("t", {"id": INT32, "v": TEXT}, [(1, None), (2, "100%")])
    loads = Loads(
        source,
        duckdb,
        query="SELECT id, v FROM t WHERE id >= {{ cursor.old }} AND 'a%' LIKE 'a%'",
        cursor="id",
        key="id",
        lookback=0,
    )
    loads.run()
    source.insert("t", [(3, "c")])
    assert loads.run().inserted == 1
    assert duckdb.rows("t") == [(1, None), (2, "100%"), (3, "c")]


@pytest.mark.parametrize("engine", GENERIC)
@pytest.mark.parametrize("keys", [{}, {"cursor": "id", "key": "id", "lookback": 0}])
def test_a_query_that_finds_nothing_changes_no_type(new_store, duckdb, engine, keys):
    source = new_store(engine)
    source.create("t", {"id": INT32, "n": INT32}, [(1, 7)])
    loads = Loads(source, duckdb, query="SELECT * FROM t", **keys)
    for change in ("UPDATE t SET n = 7", "DELETE FROM t", "INSERT INTO t VALUES (2, NULL)"):
        source.sql(change)
        loads.run()
        assert [row[1] for row in duckdb.sql("DESCRIBE t")] == ["BIGINT"] * 2


@pytest.mark.parametrize(
    ("engine", "type", "value", "expected"),
    [
        ("generic-postgres", "interval", "'1 month'", "0-1"),
        ("generic-postgres", "json", "'[1.10000000000000000001]'", "[1.10000000000000000001]"),
        ("generic-postgres", "real", "1234568.875", 1234568.875),
        ("generic-mysql", "float", "1234568.875", 1234568.875),
    ],
)
def test_a_query_gives_the_values_of_its_table(new_store, duckdb, engine, type, value, expected):
    source = new_store(engine)
    source.sql(f"CREATE TABLE t (v {type})", f"INSERT INTO t VALUES ({value})")
    Loads(source, duckdb, to="whole").run()
    Loads(source, duckdb, query="SELECT * FROM t").run()
    assert duckdb.rows("t") == duckdb.rows("whole") == [(expected,)]


def test_a_value_of_another_type_than_declared_is_named(new_store, duckdb):
    source = new_store("generic-sqlite")
    source.create(
        "t",
        {"id": INT32, "n": INT32, "day": DATE},
        [(1, 1, "2024-01-01"), (2, 2.5, None), (3, 3, "2024-01-01 08:00:00")],
        key=["id"],
    )
    loads = Loads(source, duckdb, on_bad_row="reject")
    assert loads.run().rejected == 2
    assert duckdb.rows("t") == [(1, 1, date(2024, 1, 1))]


def test_a_missing_driver_is_named(duckdb):
    with pytest.raises(tablehaul.ConfigError, match="pip install oracledb"):
        tablehaul.copy("oracle+oracledb://scott:tiger@127.0.0.1:1/?service_name=x", duckdb.url)


def test_values_that_a_cast_or_a_driver_would_change(new_store, duckdb):
    mysql, postgres, sqlite = (
        new_store(f"generic-{name}") for name in ("mysql", "postgres", "sqlite")
    )
    mysql.sql("CREATE TABLE t (v bit(8))", "INSERT INTO t VALUES (200)")
    Loads(mysql, duckdb, to="bits").run(verify=True)
    assert duckdb.rows("bits") == [(b"\xc8",)]

    documents = ['"s"', "[1.10, 0.12345678901234567890123]", "null"]
    postgres.sql("CREATE TABLE t (id int GENERATED BY DEFAULT AS IDENTITY, j jsonb)")
    postgres.insert("t", list(enumerate(documents)))
    Loads(postgres, duckdb, to="whole").run()
    Loads(postgres, duckdb, to="queried", query="SELECT id, j FROM t").run()
    assert duckdb.rows("queried") == duckdb.rows("whole") == list(enumerate(documents))

    sqlite.sql(
        "CREATE TABLE t (f, b blob)", "INSERT INTO t VALUES (0.1 + 0.2, 'abc'), (0.5, x'ff')"
    )
    Loads(sqlite, duckdb, to="loose").run()
    assert duckdb.rows("loose") == [(0.1 + 0.2, b"abc"), (0.5, b"\xff")]


def test_cursors_over_dates_as_text_and_over_no_rows(new_store, duckdb):
    sqlite, postgres = new_store("generic-sqlite"), new_store("generic-postgres")
    for source, query in ((sqlite, None), (postgres, "SELECT * FROM t")):
        source.sql(f"CREATE TABLE t (id int, at {'timestamp' if query else 'datetime'})")
        loads = Loads(
            source, new_store("duckdb"), cursor="at", lookback="0s", key="id", query=query
        )
        assert loads.run().rows == 0
        for number in range(2):
            source.sql(f"INSERT INTO t VALUES ({number}, '2024-01-02')")
            assert loads.run().inserted == 1


def test_a_wider_column_keeps_its_default_and_comment(new_store, duckdb):
    mysql = new_store("generic-mysql")
    mysql.sql("CREATE TABLE t (v decimal(10,1) NOT NULL DEFAULT 7 COMMENT 'mine')")
    duckdb.create("t", {"v": Type("decimal", 5, 2)}, [(Decimal("1.25"),)])
    Loads(duckdb, mysql, mode="append").run()
    assert (
        "decimal(11,2) NOT NULL DEFAULT 7.00 COMMENT 'mine'"
        in mysql.sql("SHOW CREATE TABLE t")[0][1]
    )


def test_a_mistyped_file_or_option(tmp_path, duckdb):
    [table] = tablehaul.copy(f"sqlalchemy+sqlite:///{tmp_path}/typo.db", duckdb.url).tables
    assert "there is no file" in table.error and not (tmp_path / "typo.db").exists()
    for option in ("bogus=1", "connect_timeout=x"):
        with pytest.raises(tablehaul.ConfigError, match="an option in the URL is wrong"):
            tablehaul.copy(duckdb.url, f"sqlalchemy+mysql+pymysql://u:p@127.0.0.1:1/db?{option}")
