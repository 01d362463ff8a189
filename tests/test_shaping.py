"""Renaming, converting, editing and adding columns."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import tablehaul
from tablehaul.testing import samples
from tablehaul.testing.samples import INT32, INT64, TEXT, Type
from tablehaul.testing.stores import assert_holds
from tests.conftest import SQL_ENGINES
from tests.loads import Loads


@pytest.fixture(
    params=[
        *zip(
            [*SQL_ENGINES, "postgres"],
            ["postgres", "duckdb", "mysql", "sqlite", "parquet"],
            strict=True,
        )
    ],
    ids="-".join,
)
def loads(request, new_store):
    return Loads(*map(new_store, request.param))


def test_names_types_constants_and_edits(loads):
    columns = {
        "ID": INT32,
        "firstName": TEXT,
        "HTTP code": TEXT,
        "n": Type("decimal", 8, 3),
        "gone": TEXT,
    }
    loads.source.create(
        "t",
        columns,
        [(1, "a\tb\r\n😀cde", "200", Decimal("1.500"), "x"), (2, None, None, None, "y")],
    )
    loads.settings = {
        "rename_columns": "snake_case",
        "columns": {
            "firstName": {"strip": "\t\r\n]", "cut": 4, "if_null": "none"},
            "HTTP code": {"type": "integer"},
            "n": {"rename": "Price", "type": "decimal(4,1)", "if_null": 0},
            "gone": {"mask": None},
            "region": {"value": "it's EU"},
            "since": {"value": "2024-01-31", "type": "date"},
        },
    }
    expected = {"id": INT32, "first_name": TEXT, "http_code": INT32, "Price": Type("decimal", 4, 1)}
    expected |= {"gone": TEXT, "region": TEXT, "since": samples.DATE}
    constants = (None, "it's EU", date(2024, 1, 31))
    for _ in range(2):
        assert loads.run().notes == ()
        rows = [
            (1, "ab😀c", 200, Decimal("1.5"), *constants),
            (2, "none", None, Decimal(0), *constants),
        ]
        assert_holds(loads.destination, "t", expected, rows)


@pytest.mark.parametrize(
    ("type", "good", "value", "bad"),
    [
        ("boolean", "1", True, "2"),
        ("smallint", "-7.00", -7, "40000"),
        ("integer", "100", 100, "0x10"),
        ("bigint", "10", 10, "1.5"),
        ("decimal(10,2)", "1.25" + "0" * 50, Decimal("1.25"), "1.255"),
        ("decimal(38,0)", "1e3", Decimal(1000), str(2**128 + 5)),
        ("decimal(38,30)", "0.5", Decimal("0.5"), "9e30"),
        ("decimal(10,2)", "1e-02", Decimal("0.01"), "7e-41"),
        ("decimal(2,2)", "-0.50", Decimal("-0.5"), "1e+00"),
        ("double", "0.1", 0.1, "one"),
        ("double", "-Infinity", float("-inf"), "1e400"),
        ("json", "[1e999]", "[1e999]", "[NaN]"),
        ("varchar(3)", "😀😀😀", "😀😀😀", "four"),
        ("date", "2024-01-31 00:00:00.000", date(2024, 1, 31), "2024-01-31 12:00:00"),
        (
            "timestamp",
            "2024-01-31T10:00:00.50",
            datetime(2024, 1, 31, 10, 0, 0, 500_000),
            "2024-01-31 10:00:00+02",
        ),
        (
            "timestamptz",
            "2024-01-31 10:00:00",
            datetime(2024, 1, 31, 10, tzinfo=UTC),
            "2024-01-31 10:00:00.0000001",
        ),
        ("uuid", None, None, "not one"),
    ],
)
def test_a_conversion_never_changes_a_value(sqlite, duckdb, type, good, value, bad):
    sqlite.create("t", {"id": INT32, "v": TEXT}, [(1, good), (2, bad)], key=["id"])
    loads = Loads(sqlite, duckdb, columns={"v": {"type": type}})
    assert "column 'v', row id=2: the value is not exactly" in loads.attempt().error
    loads.settings["on_bad_row"] = "reject"
    loads.run()
    assert duckdb.rows("t") == [(1, value)]


def test_types_go_by_their_short_names_too(postgres, duckdb, desk):
    postgres.sql("CREATE TABLE t (a timestamp(3), b varchar(5), c numeric(5,2), d timestamptz)")
    types = {"timestamp": "date", "varchar": "bigint", "decimal": "double", "timestamptz": "text"}
    Loads(postgres, duckdb, types=types).run()
    assert [row[1] for row in duckdb.sql("DESCRIBE t")] == ["DATE", "BIGINT", "DOUBLE", "VARCHAR"]
    loaded = desk.load("a,b\n1,1.5\n", types={"bigint": "text", "decimal": "double"})
    assert loaded.rows == [("1", 1.5)] and loaded.types["b"] == "DOUBLE"


def test_types_that_suit_no_column_are_pointed_out(postgres, duckdb):
    postgres.sql("CREATE TABLE t (a integer)")
    assert "types are: integer" in " ".join(
        Loads(postgres, duckdb, types={"int": "text"}).run().notes
    )


@pytest.mark.parametrize("kind", ["db", "csv", "jsonl", "parquet"])
@pytest.mark.parametrize(
    ("settings", "row"),
    [
        ({"timezone": "+01:00"}, (datetime(2025, 1, 1, 11, tzinfo=UTC), date(2025, 1, 1))),
        (
            {"timezone": "+01:00", "write_timezone": "Asia/Tokyo"},
            (datetime(2025, 1, 1, 20), date(2025, 1, 1)),
        ),
        (
            {"columns": {"t": {"timezone": "+01:00"}, "d": {"timezone": "-01:00"}}},
            (datetime(2025, 1, 1, 11, tzinfo=UTC), datetime(2025, 1, 1, 1, tzinfo=UTC)),
        ),
    ],
    ids=["table", "rewritten", "columns"],
)
def test_a_timezone_holds_for_every_source(desk, sqlite, kind, settings, row):
    sqlite.sql(
        "CREATE TABLE t (t datetime, d date)",
        "INSERT INTO t VALUES ('2025-01-01 12:00:00', '2025-01-01')",
    )
    path = sqlite.path if kind == "db" else desk.folder / f"t.{kind}"
    if kind != "db":
        tablehaul.copy(sqlite.url, path).raise_for_failure()
    assert desk.load(path, **settings).rows == [row]


def test_types_by_source_type_and_zero_dates(mysql, duckdb):
    mysql.sql(
        "CREATE TABLE t (flag tinyint(1), small tinyint, price decimal(9,2), d date, ts "
        "timestamp NULL, dt datetime)",
        "INSERT INTO t VALUES (1, 2, 1.5, 0, 0, 0), (0, 0, 0, NULL, '2024-01-01', NULL)",
    )
    zero = {"if_zero_date": "1970-01-01"}
    columns = {"d": zero, "ts": zero, "dt": {"if_null": "2000-01-01"}}
    Loads(
        mysql, duckdb, types={"TINYINT(1)": "boolean", "decimal": "double"}, columns=columns
    ).run()
    assert duckdb.rows("t") == [
        (False, 0, 0.0, None, datetime(2024, 1, 1, tzinfo=UTC), datetime(2000, 1, 1)),
        (True, 2, 1.5, date(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC), datetime(2000, 1, 1)),
    ]
    assert duckdb.sql("SELECT typeof(flag), typeof(small) FROM t")[0] == ("BOOLEAN", "TINYINT")


@pytest.mark.parametrize(
    ("engine", "declared", "shown"),
    [
        ("postgres", "int2", "smallint"),
        ("mysql", "mediumint", "mediumint"),
        ("duckdb", "utinyint", "UTINYINT"),
    ],
)
def test_a_type_in_the_destinations_own_words(sqlite, new_store, engine, declared, shown):
    sqlite.create("t", {"id": INT32, "v": INT64}, [(1, 200)], key=["id"])
    loads = Loads(sqlite, new_store(engine), columns={"v": {"destination_type": declared}})
    for _ in range(2):
        assert loads.run().notes == ()
    assert loads.destination.rows("t") == [(1, 200)]
    assert (
        tablehaul.plan(loads.pipeline).tables[0].plan.columns[1].destination_type.startswith(shown)
    )
    sqlite.insert("t", [(2, 2**40)])
    assert "row id=2" in loads.attempt().error


def test_types_that_only_postgres_has(mysql, postgres):
    mysql.sql("CREATE TABLE t (a text, j json)", """INSERT INTO t VALUES ('10.0.0.1', '{"a":1}')""")
    columns = {"a": {"destination_type": "inet"}, "j": {"destination_type": "jsonb"}}
    for _ in range(2):
        Loads(mysql, postgres, columns=columns).run()
    assert postgres.sql("SELECT family(a), j ->> 'a' FROM t") == [(4, "1")]


@pytest.mark.parametrize("mode", ["merge", "append"])
@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_the_load_time_does_not_make_rows_differ(duckdb, new_store, engine, mode):
    duckdb.create(
        "t", {"id": INT32, "v": TEXT}, [(1, "a"), (2, "a")], key=["id"] * (mode == "merge")
    )
    loads = Loads(
        duckdb, new_store(engine), cursor="id", mode=mode, columns={"at": {"load_time": True}}
    )
    loads.settings["on_reused_cursor"] = "add"
    before = datetime.now(UTC)
    loads.run()
    duckdb.sql("UPDATE t SET v = 'b' WHERE id = 2")
    table = loads.run()
    assert table.inserted + table.updated == 1
    first, *_, last = (
        samples.canonical(r[2], samples.INSTANT) for r in loads.destination.rows("t")
    )
    assert before <= first < last <= datetime.now(UTC)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": {"v": {"mask": "hash"}}}, "needs a `mask_key`"),
        ({"columns": {"v": {"mask": "redact"}}, "cursor": "v"}, "kept in the state"),
        ({"columns": {"id": {"mask": "redact"}}, "mode": "merge"}, "use `mask: hash`"),
        ({"columns": {"id": {"if_null": "none"}}}, "'none' is not a"),
        ({"columns": {"v": {"value": "x"}}}, "has a column 'v' already"),
        ({"columns": {"v": {"type": "int4"}}}, "use `destination_type`"),
        ({"columns": {"v": {"destination_type": "int); DROP TABLE t; --"}}}, "the name of a type"),
    ],
)
def test_wrong_shaping_names_the_cause(postgres, duckdb, settings, message):
    postgres.create("t", {"id": INT32, "v": TEXT}, [(1, "a")], key=["id"])
    with pytest.raises(tablehaul.ConfigError, match=message):
        Loads(postgres, duckdb, **settings).run()


def test_a_value_for_null_keeps_the_columns_type(sqlite, postgres, duckdb):
    sqlite.sql("CREATE TABLE t AS SELECT 1 AS v UNION ALL SELECT NULL")
    Loads(sqlite, duckdb, columns={"v": {"if_null": 0}}).run()
    assert duckdb.rows("t") == [(0,), (1,)]
    postgres.sql(
        "CREATE TABLE t (n numeric, d date); INSERT INTO t VALUES (0.5, 'infinity'), (NULL, NULL)"
    )
    Loads(
        postgres, duckdb, to="u", columns={"n": {"if_null": -100}, "d": {"if_null": "2000-01-01"}}
    ).run()
    assert duckdb.sql("SELECT n, d::text FROM u ORDER BY n") == [
        (-100, "2000-01-01"),
        (0.5, "infinity"),
    ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [({"u": {"if_null": 0}}, "must not be shaped"), ({"id": {"mask": "hash"}}, "--rebuild")],
)
def test_a_range_is_not_replaced_by_values_that_the_two_ends_spell_differently(
    postgres, duckdb, columns, message
):
    postgres.create("t", {"id": INT32, "u": INT32}, [(1, None), (2, 5)], key=["id"])
    loads = Loads(postgres, duckdb, mask_key="key")
    loads.run()
    loads.settings["columns"] = columns
    assert message in loads.attempt(since="0", column="u").error


def test_a_boolean_becomes_an_integer(postgres, duckdb):
    postgres.sql("CREATE TABLE t AS VALUES (true), (false)")
    Loads(postgres, duckdb, columns={"column1": {"type": "integer"}}).run()
    assert duckdb.rows("t") == [(0,), (1,)]


def test_a_copy_is_added_to_what_is_selected(desk):
    assert desk.load("id,v\n1,a\n", select=["id"], columns={"w": {"copy_of": "v"}}).rows == [
        (1, "a")
    ]


def test_strip_holds_for_sqlites_text(sqlite, duckdb):
    sqlite.sql("CREATE TABLE t (v varchar(9), n integer)", "INSERT INTO t VALUES ('a-b', -1)")
    Loads(sqlite, duckdb, strip="-").run()
    assert duckdb.rows("t") == [("ab", -1)]


def test_a_filter_sees_times_before_their_zone(desk):
    rows = "id,t\n1,2024-12-31 23:30\n2,2025-01-01 00:30\n"
    loaded = desk.load(rows, timezone="Europe/Berlin", filter="t >= '2025-01-01'")
    assert loaded.rows == [(2, datetime(2024, 12, 31, 23, 30, tzinfo=UTC))]


def test_keys_for_another_format_are_pointed_out(desk):
    notes = desk.load('{"id": 1}\n', "t.jsonl", expect_columns=["v"]).result.notes
    assert notes == ("`expect_columns` has no effect on this format",)
