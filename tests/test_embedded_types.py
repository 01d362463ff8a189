"""Every built-in type of DuckDB, and SQLite's columns that hold anything."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import tablehaul
from tests.conftest import DESTINATIONS
from tests.loads import Loads
from tests.loads import verified_copy as copy

AS_TEXT = "SELECT COLUMNS(*)::VARCHAR FROM t ORDER BY ALL"


def all_types(store):
    store.sql("CREATE TABLE t AS FROM test_all_types()")


def test_between_two_duckdb_files_types_and_values_stay(new_store):
    source, destination = new_store("duckdb"), new_store("duckdb")
    all_types(source)
    for _ in range(2):
        copy(source, destination)
        assert destination.sql(AS_TEXT) == source.sql(AS_TEXT)
    assert destination.sql("DESCRIBE t") == source.sql("DESCRIBE t")


@pytest.mark.parametrize("engine", [e for e in DESTINATIONS if e != "duckdb"])
def test_duckdbs_extremes_arrive_or_are_named(duckdb, new_store, engine):
    """Each type is cast back from where it arrived, and compared with what it was."""
    destination, back = new_store(engine), new_store("duckdb")
    types = {name: type for name, type, *_ in duckdb.sql("DESCRIBE FROM test_all_types()")}
    duckdb.sql(*(f'CREATE TABLE "{n}" AS SELECT "{n}" AS v FROM test_all_types()' for n in types))
    result = tablehaul.copy(duckdb.url, destination.url)
    refused = {table.table: table.exception for table in result.tables if table.status != "ok"}
    assert all(isinstance(error, tablehaul.BadValueError) for error in refused.values()), refused
    assert all(name.startswith(("date", "time", "varchar")) for name in refused), refused
    if engine == "parquet":
        arrived = types.keys() - refused.keys()
        back.sql(
            *(f"CREATE TABLE \"{n}\" AS FROM '{destination.path}/{n}/*.parquet'" for n in arrived)
        )
    else:
        copy(destination, back)
    for name in types.keys() - refused.keys():
        # MySQL's TIME comes back as an interval, and a union's text does not name its member.
        type = "VARCHAR" if name in ("time", "time_ns", "union") else types[name]
        query = f'SELECT v::{type}::VARCHAR FROM "{name}" ORDER BY ALL'
        assert back.sql(query) == duckdb.sql(query), name


def test_huge_integers_are_sized_from_the_data(duckdb, parquet):
    duckdb.sql(
        "CREATE TABLE t AS SELECT sum(-5) AS small, "
        "'-170141183460469231731687303715884105728'::HUGEINT AS huge"
    )
    copy(duckdb, parquet)
    assert parquet.rows("t") == [(Decimal(-5), str(-(2**127)))]


def test_lists_keep_their_rows_in_postgres(duckdb, postgres):
    duckdb.sql(
        "CREATE TABLE t AS SELECT range AS id, "
        "CASE range % 4 WHEN 0 THEN [] WHEN 1 THEN [range, NULL] WHEN 2 THEN NULL ELSE [1, 2, "
        "range] END AS v, "
        "repeat('x', 5000) AS so_that_batches_are_sliced, [[1], [2, 3]] AS ragged FROM range(5000)"
    )
    copy(duckdb, postgres)
    assert postgres.rows("t") == [(*row[:3], "[[1], [2, 3]]") for row in duckdb.rows("t")]


def test_nanoseconds_are_never_rounded(duckdb, postgres):
    duckdb.sql("CREATE TABLE t AS SELECT 1 AS id, TIMESTAMP_NS '2024-01-01 00:00:00.000001' AS v")
    copy(duckdb, postgres)
    assert postgres.rows("t") == [(1, datetime(2024, 1, 1, microsecond=1))]
    duckdb.sql("INSERT INTO t VALUES (2, '2024-01-01 00:00:00.000000001')")
    with pytest.raises(tablehaul.BadValueError, match="'v', row 2"):
        copy(duckdb, postgres)


@pytest.mark.parametrize(
    ("declared", "given", "type", "expected"),
    [
        ("INTEGER", [1, "", 2.5], "VARCHAR", ["1", "", "2.5"]),
        ("INTEGER", [1, 2.5], "DOUBLE", None),
        ("INTEGER", [2**53 + 1, 0.1 + 0.2], "VARCHAR", ["9007199254740993", "0.30000000000000004"]),
        ("INTEGER", [None], "BIGINT", None),
        ("", [1, None], "BIGINT", None),
        ("", ["é", b"\xff", 1], "BLOB", ["é".encode(), b"\xff", b"1"]),
        ("BOOLEAN", [0, 1], "BOOLEAN", None),
        ("BOOLEAN", [0, 2], "BIGINT", None),
        ("DECIMAL(10,2)", [19.99, 5], "DECIMAL(10,2)", [Decimal("19.99"), Decimal(5)]),
        ("DECIMAL(10,2)", [19.999], "DOUBLE", None),
        ("DECIMAL(3,2)", [10], "BIGINT", None),
        ("NUMERIC", [0.1], "DOUBLE", None),
        ("DATE", ["2024-02-29"], "DATE", [date(2024, 2, 29)]),
        ("DATE", ["2023-02-30"], "VARCHAR", None),
        ("DATE", ["2024-01-01 10:00:00"], "VARCHAR", None),
        (
            "DATETIME",
            ["2024-01-01T10:00:00.5"],
            "TIMESTAMP",
            [datetime(2024, 1, 1, 10, 0, 0, 500_000)],
        ),
        ("DATETIME", ["2024-01-01 10:00:00.1234567"], "VARCHAR", None),
        ("DATETIME", ["2024-01-01 10:00:00Z", "2024-01-01 10:00:00"], "VARCHAR", None),
        (
            "DATETIME",
            ["2024-01-01 10:00:00-02:00", "2024-01-01T12:00:00Z"],
            "TIMESTAMP WITH TIME ZONE",
            [datetime(2024, 1, 1, 12, tzinfo=UTC)] * 2,
        ),
        ("DATETIME", [1704103200], "BIGINT", None),
        ("JSON", ['{"a": 1}'], "JSON", None),
        ("JSON", ["{broken"], "VARCHAR", None),
        ("VARCHAR(2)", ["longer"], "VARCHAR", None),
    ],
)
def test_a_sqlite_column_gets_a_type_that_holds_all_its_values(
    sqlite, duckdb, declared, given, type, expected
):
    sqlite.sql(f"CREATE TABLE t (id INTEGER PRIMARY KEY, v {declared})")
    sqlite.insert("t", list(enumerate(given)))
    copy(sqlite, duckdb)
    assert duckdb.sql("SELECT typeof(v) FROM t")[0] == (type,)
    assert [row[1] for row in duckdb.rows("t")] == (expected or given)


def test_between_two_sqlite_files_each_value_keeps_its_class(new_store):
    source, destination = new_store("sqlite"), new_store("sqlite")
    source.sql('CREATE TABLE t (a INTEGER, b, c "odd); --")', "CREATE TABLE s (v ANY) STRICT")
    source.insert("t", [(v, v, v) for v in (1, "", 2.5, b"1", "007", None)])
    source.insert("s", [("007",), (7,)])
    for _ in range(2):
        copy(source, destination)
        for query in ("SELECT quote(a), quote(b), quote(c) FROM t", "SELECT quote(v) FROM s"):
            assert destination.sql(query) == source.sql(query)


@pytest.mark.parametrize("engine", DESTINATIONS)
def test_a_sqlite_column_may_change_its_nature(sqlite, new_store, engine):
    destination = new_store(engine)
    sqlite.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER)")
    for number, value in enumerate([1, 2.5, "n/a"]):
        sqlite.insert("t", [(number, value)])
        copy(sqlite, destination)
    assert [str(row[1]) for row in destination.rows("t")] == ["1", "2.5", "n/a"]


def test_text_that_is_not_utf8_is_named_and_can_be_kept(sqlite, duckdb):
    sqlite.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT)",
        "INSERT INTO t VALUES (1, 'fine'), (2, CAST(x'e9' AS TEXT))",
    )
    with pytest.raises(tablehaul.BadValueError, match=r"row id=2: .*UTF-8.*type: binary"):
        copy(sqlite, duckdb)
    source = {"url": sqlite.url, "tables": {"t": {"columns": {"v": {"type": "binary"}}}}}
    tablehaul.run(tablehaul.build_pipeline({"destination": duckdb.url, "sources": {"s": source}}))
    assert duckdb.rows("t") == [(1, b"fine"), (2, b"\xe9")]


@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
@pytest.mark.parametrize("value", ["INTERVAL '2562048 hours'", "[-INTERVAL '3000000 hours']"])
def test_an_interval_too_long_for_arrow_is_named(new_store, engine, value):
    source = new_store("duckdb")
    source.sql(f"CREATE TABLE t AS SELECT {value} AS v")
    with pytest.raises(tablehaul.ConnectorError, match="column 'v' holds an interval.*type: text"):
        copy(source, new_store(engine))


def test_a_union_never_loses_its_tag(new_store):
    source = new_store("duckdb")
    source.sql("CREATE TABLE t AS SELECT union_value(s := NULL)::UNION(n INT, s VARCHAR) AS v")
    with pytest.raises(tablehaul.ConnectorError, match="column 'v' holds a union"):
        copy(source, new_store("duckdb"))


def test_a_list_of_huge_integers(duckdb, parquet, mysql):
    duckdb.sql("CREATE TABLE t AS SELECT [1::HUGEINT] AS v")
    copy(duckdb, parquet)
    copy(duckdb, mysql)
    assert (parquet.rows("t"), mysql.rows("t")) == ([(["1"],)], [("[1]",)])


def test_an_increment_reaches_columns_of_duckdbs_named_types(sqlite, duckdb):
    duckdb.sql(
        "CREATE TYPE mood AS ENUM ('low', 'high'); CREATE TYPE label AS VARCHAR",
        "CREATE TABLE t (id BIGINT PRIMARY KEY, m mood, l label)",
    )
    sqlite.sql("CREATE TABLE t (id integer PRIMARY KEY, m text, l text)")
    settings = {"columns": {"m": {"destination_type": "mood"}}}
    for id in (5000, 10_000, 15_000):
        sqlite.sql(f"INSERT INTO t VALUES ({id}, 'low', 'x')")
        tablehaul.copy(sqlite.url, duckdb.url, cursor=["id"], settings=settings).raise_for_failure()
    assert duckdb.rows("t") == sqlite.rows("t")


@pytest.mark.parametrize("type", ["NUMERIC", "JSON", "TIME", "REAL", "INT", "DATE"])
@pytest.mark.parametrize(
    "values", [(10, 20), (0.1 + 0.2, 20), ('"a"', '"b"'), ("", 4.95435087091941e-301)], ids=str
)
def test_sqlite_to_sqlite_under_any_declared_type(new_store, type, values):
    source = new_store("sqlite")
    source.sql(f"CREATE TABLE t (id int PRIMARY KEY, v {type})")
    source.insert("t", [*enumerate(values)])
    loads = Loads(source, new_store("sqlite"), cursor="id")
    loads.run(verify=True)
    source.sql("INSERT INTO t SELECT id + 2, v FROM t", "DELETE FROM t WHERE id = 0")
    loads.settings["deletes"] = "hard"
    loads.run(verify=True)
    query = "SELECT id, v, typeof(v) FROM t ORDER BY id"
    assert loads.destination.sql(query) == source.sql(query)
