"""Every built-in type of PostgreSQL, and what users make of them."""

from datetime import timedelta
from decimal import Decimal

import pytest

import tablehaul
from tablehaul.connectors.postgres import copying
from tests.conftest import DESTINATIONS
from tests.loads import verified_copy as copy

# Values in the server's own spelling, for types that other engines get as text.
AS_TEXT = {
    '"char"': "x",
    "name": "a name",
    "bit(5)": "00101",
    "bit varying": "0000000001",
    "inet": "10.1.2.3",
    "cidr": "10.1.0.0/16",
    "macaddr": "08:00:2b:01:02:03",
    "macaddr8": "08:00:2b:01:02:03:04:05",
    "point": "(0.1,1e+100)",
    "line": "{1,2,3}",
    "lseg": "[(0,0),(1,1)]",
    "box": "(1,1),(0,0)",
    "path": "[(0,0),(1,1)]",
    "polygon": "((0,0),(1,1),(1,0))",
    "circle": "<(0,0),0.30000000000000004>",
    "tsvector": "'a':1 'b':2",
    "tsquery": "'a' & !'b'",
    "xml": '<?xml version="1.0" encoding="UTF-8"?><a>é</a>',
    "jsonpath": '$."a"[*]',
    "pg_lsn": "16/B374D848",
    "pg_snapshot": "10:20:10,14",
    "txid_snapshot": "10:20:10,14",
    "xid": "4294967295",
    "xid8": "12345678901",
    "cid": "7",
    "tid": "(1,2)",
    "int2vector": "1 2",
    "oidvector": "1 2",
    "refcursor": "a cursor",
    "int4range": "[1,5)",
    "int8range": "empty",
    "numrange": "(,1.50]",
    "daterange": "[2024-01-01,infinity)",
    "tsrange": '["2024-01-01 00:00:00.5",)',
    "tstzrange": '["2024-01-01 00:00:00+00",)',
    "int4multirange": "{[1,2),[4,6)}",
    "int8multirange": "{}",
    "nummultirange": "{[1.0,2.0]}",
    "datemultirange": "{[2024-01-01,2024-02-01)}",
    "tsmultirange": "{}",
    "tstzmultirange": "{}",
    "character(5)": "ab   ",
    "regclass": "pg_class",
    "regtype": "integer",
    "aclitem": "admin=r/admin",
}
OTHERS = {
    "boolean": "true",
    "smallint": "-32768",
    "integer": "2147483647",
    "bigint": "-9223372036854775808",
    "oid": "4294967295",
    "real": "3.4028235e+38",
    "double precision": "5e-324",
    "numeric": "1.50",
    "numeric(10,2)": "NaN",
    "numeric(5,-2)": "1234500",
    "numeric(3,5)": "0.00123",
    "money": "$1,234.56",
    "text": "é",
    "character varying(3)": "abc",
    "bytea": "\\x00ff",
    "date": "4713-01-01 BC",
    "time(3) without time zone": "24:00:00",
    "time with time zone": "10:00:00+05:30",
    "timestamp(0) without time zone": "-infinity",
    "timestamp with time zone": "294276-12-31 23:59:59.999999+00",
    "interval": "1 year -2 days +2562047788:00:00",
    "interval day to second(3)": "1 day 00:00:00.123",
    "uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
    "json": '{"a":  1, "a": 2}',
    "jsonb": '{"a": 1.50}',
}
OF_ONE_DATABASE = ("regclass", "regtype", "aclitem")


def one_value(store, type, *values):
    store.sql(f"CREATE TABLE t (id serial PRIMARY KEY, v {type})")
    store.insert("t", list(enumerate(values, 1)))


def values(store):
    return [row[1] for row in store.rows("t")]


def test_the_lists_above_have_every_built_in_type(postgres):
    names = postgres.sql(
        "SELECT format_type(oid, -1) FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace "
        "AND typtype IN ('b', 'r', 'm') AND typname !~ '^_|^reg|^pg_node|^gts' AND typcategory "
        "<> 'Z'"
        " OR typname = 'char'"
    )
    listed = postgres.sql(
        "SELECT " + ", ".join(f"format_type('{t}'::regtype, -1)" for t in AS_TEXT | OTHERS)
    )
    assert {name for (name,) in names} <= set(listed[0])


def test_between_two_servers_types_and_values_stay(new_store):
    source, destination = new_store("postgres"), new_store("postgres")
    cells = [
        (type, f"'{v.replace(chr(39), chr(39) * 2)}'::{type}")
        for type, v in (AS_TEXT | OTHERS).items()
    ]
    cells += [(f"{t}[]", f"ARRAY[{v}, NULL]") for t, v in cells if not t.endswith("vector")]
    source.sql(
        f"CREATE TABLE t ({', '.join(f'c{at} {type}' for at, (type, _) in enumerate(cells))})",
        f"INSERT INTO t VALUES ({', '.join(value for _, value in cells)}), "
        f"({', '.join(['NULL'] * len(cells))})",
    )
    for _ in range(2):
        copy(source, destination)
        as_text = "SELECT t::text FROM t ORDER BY 1"
        assert destination.sql(as_text) == source.sql(as_text)
    expected = {
        name: type.replace(type.removesuffix("[]"), "text")
        if type.startswith(OF_ONE_DATABASE)
        else type
        for name, type in source.column_types("t").items()
    }
    assert destination.column_types("t") == expected


@pytest.mark.parametrize("engine", DESTINATIONS[1:])
def test_types_with_no_equal_arrive_as_their_own_text(postgres, new_store, engine):
    destination = new_store(engine)
    postgres.sql(
        f"CREATE TABLE t ({', '.join(f'c{at} {type}' for at, type in enumerate(AS_TEXT))})"
    )
    rows = [tuple(AS_TEXT.values()), (None,) * len(AS_TEXT)]
    postgres.insert("t", rows)
    copy(postgres, destination)
    assert destination.rows("t") == rows


@pytest.mark.parametrize("engine", ["postgres", "duckdb"])
def test_types_that_users_define(postgres, new_store, engine):
    destination = new_store(engine)
    postgres.sql(
        "CREATE TYPE mood AS ENUM ('sad', 'so so')",
        "CREATE TYPE pair AS (a int, b text)",
        "CREATE DOMAIN price AS numeric(6,2)",
        "CREATE DOMAIN sale AS price",
        "CREATE TABLE t (m mood, ms mood[], p pair, s sale, ss sale[])",
        """INSERT INTO t VALUES ('sad', '{sad,"so so"}', (NULL, NULL), 1.5, '{2.25}')""",
    )
    copy(postgres, destination)
    assert destination.rows("t") == [
        ("sad", ["sad", "so so"], "(,)", Decimal("1.50"), [Decimal("2.25")])
    ]


def test_into_a_table_that_has_the_same_user_types(new_store):
    source, destination = new_store("postgres"), new_store("postgres")
    for store, size in ((source, "int"), (destination, "bigint")):
        store.sql(
            "CREATE TYPE mood AS ENUM ('sad', 'ok')",
            f"CREATE TABLE t (id {size} GENERATED ALWAYS AS IDENTITY, m mood, ms mood[], a inet, "
            "n numeric, grid int[], cash money, j jsonb, twice bigint GENERATED ALWAYS AS (id * "
            "2) STORED)",
        )
    source.sql(
        "INSERT INTO t (m, ms, a, n, grid, cash, j) "
        """VALUES ('ok', '{sad}', '::1', 'NaN', '[0:1]={1,2}', 1.25, '{"a": 1}')"""
    )
    copy(source, destination)
    assert destination.sql("SELECT t::text FROM t") == source.sql("SELECT t::text FROM t")


@pytest.mark.parametrize(
    ("given", "type"),
    [
        (["1", "0.0625", "-12345.5", None], "DECIMAL(18,4)"),
        (["1e-20", "3000000000.25"], "DECIMAL(38,20)"),
        (["9" * 38], "DECIMAL(38,0)"),
        (["9" * 40, "0.5"], "VARCHAR"),
        (["NaN", "1.50"], "VARCHAR"),
        (["-Infinity"], "VARCHAR"),
        ([None], "DECIMAL(18,0)"),
    ],
)
def test_numeric_without_a_size_is_sized_from_the_data(postgres, duckdb, given, type):
    one_value(postgres, "numeric", *given)
    copy(postgres, duckdb)
    assert duckdb.sql("SELECT typeof(v) FROM t")[0] == (type,)
    assert values(duckdb) == [v if type == "VARCHAR" else v and Decimal(v) for v in given]


@pytest.mark.parametrize("mode", ["replace", "append"])
@pytest.mark.parametrize("engine", DESTINATIONS)
def test_a_measured_numeric_grows_with_its_data(postgres, new_store, engine, mode):
    destination = new_store(engine)
    one_value(postgres, "numeric")
    expected = []
    for number, value in enumerate(["7", "0.0625", "1" * 25 + ".5", "0.000001", "9" * 70, "2"]):
        postgres.sql(f"DELETE FROM t; INSERT INTO t VALUES ({number}, {value})")
        copy(postgres, destination, mode=mode)
        expected = [*expected * (mode == "append"), Decimal(value)]
        assert [Decimal(found) for found in values(destination)] == expected


def test_numbers_of_unusual_sizes(postgres, duckdb, mysql):
    row = (
        Decimal("1234500"),
        Decimal("0.00123"),
        Decimal("1" * 40 + ".0000000001"),
        Decimal("12.34"),
    )
    postgres.sql("CREATE TABLE t (a numeric(5,-2), b numeric(3,5), c numeric(50,10), d money)")
    postgres.insert("t", [row])
    copy(postgres, duckdb)
    copy(postgres, mysql)
    assert duckdb.rows("t") == [(*row[:2], str(row[2]), row[3])]
    assert mysql.rows("t") == [row]
    assert mysql.column_types("t")["c"] == "decimal(50,10)"


@pytest.mark.parametrize("scale", [0, 1, 2, 3, 4, 5, 18, 19, 20, 38])
def test_decimals_of_every_length_and_size(postgres, duckdb, scale):
    values = [
        Decimal(f"{sign}{digits[:length]}e{zeros - scale}")
        for sign, digits in (("", "9" * 38), ("-", "1234567891" * 4))
        for length in range(1, 39)
        for zeros in range(39 - length)
    ]
    postgres.sql(f"CREATE TABLE t (v numeric(38,{scale}))")
    postgres.insert("t", [(value,) for value in values])
    copy(postgres, duckdb)
    assert sorted(value for (value,) in duckdb.rows("t")) == sorted(values)


@pytest.mark.parametrize(
    ("type", "value", "engine", "reason"),
    [
        ("numeric(10,2)", "NaN", "duckdb", "NaN"),
        ("numeric(10,2)[]", "{1.00,NaN}", "duckdb", "NaN"),
        ("timestamp", "294276-12-31 00:00:00", "duckdb", "range"),
        ("interval", "2562047788:00:00", "duckdb", "range"),
        ("timestamptz", "-infinity", "parquet", "infinite"),
        ("date[]", "{2024-01-01,infinity}", "parquet", "infinite"),
        ("float8", "-0", "sqlite", "sign"),
        ("float4", "-0", "mysql", "sign"),
        ("time", "24:00:00", "parquet", "24:00"),
        ("date", "0044-03-15 BC", "mysql", "so far"),
        ("date", "10000-01-01", "sqlite", "so far"),
    ],
)
def test_a_value_that_cannot_arrive_is_named_and_the_cure_works(
    postgres, new_store, type, value, engine, reason
):
    destination = new_store(engine)
    one_value(postgres, type, None, value)
    with pytest.raises(
        tablehaul.BadValueError, match=rf"'v', row id=2: .*{reason}.*v: {{type: text}}"
    ):
        copy(postgres, destination)
    source = {"url": postgres.url, "tables": {"t": {"columns": {"v": {"type": "text"}}}}}
    pipeline = tablehaul.build_pipeline({"destination": destination.url, "sources": {"s": source}})
    tablehaul.run(pipeline).raise_for_failure()
    assert values(destination) == [None, value]


@pytest.mark.parametrize("engine", ["duckdb", "parquet"])
@pytest.mark.parametrize(
    ("type", "given", "expected"),
    [
        ("int[]", ["{}", "{1,NULL}", None, "{3}"], [[], [1, None], None, [3]]),
        ("int[]", ["{{1,2},{3,NULL}}", "{}", "{{5}}"], [[[1, 2], [3, None]], [], [[5]]]),
        ("int[]", ["{}", "{{1,2},{3,4}}", "{1,NULL}"], None),
        ("int[]", ["[0:1]={1,2}"], None),
        ("int[]", ["[1:1][2:2]={{1}}"], None),
        ("text[]", ['{"",NULL,"NULL","a,b"}'], [["", None, "NULL", "a,b"]]),
        ("boolean[]", ["{t,f,NULL}"], [[True, False, None]]),
        ("numeric[]", ["{1,0.25}"], [[Decimal(1), Decimal("0.25")]]),
        ("numeric[]", ["{1,NaN}"], [["1", "NaN"]]),
        ("money[]", ["{1.25}"], [[Decimal("1.25")]]),
        ("jsonb[]", ['{"[1]"}'], [["[1]"]]),
        ("int4range[]", ['{"[1,2)"}'], [["[1,2)"]]),
    ],
)
def test_arrays(postgres, new_store, engine, type, given, expected):
    destination = new_store(engine)
    one_value(postgres, type, *given)
    copy(postgres, destination)
    assert values(destination) == (expected or given)


def test_intervals_and_zoned_times(postgres, duckdb, parquet, new_store):
    postgres.sql(
        "CREATE TABLE t AS SELECT interval '14 mons -3 days 100:00:00.000001' AS i, "
        "ARRAY[interval '1 day'] AS list, timetz '10:00:00+05:30' AS z, 4294967295::oid AS o"
    )
    back = new_store("postgres")
    copy(postgres, duckdb)
    copy(duckdb, back)
    copy(postgres, parquet)
    assert duckdb.sql("SELECT list, typeof(z) FROM t") == [([timedelta(1)], "TIME WITH TIME ZONE")]
    assert back.sql("SELECT t::text FROM t") == postgres.sql("SELECT t::text FROM t")
    assert parquet.rows("t") == [
        ("1 year 2 mons -3 days +100:00:00.000001", '{"1 day"}', "10:00:00+05:30", 4294967295)
    ]


@pytest.mark.parametrize("engine", ["postgres", "duckdb"])
def test_without_libpqs_address_rows_come_through_psycopg(postgres, new_store, engine, monkeypatch):
    assert copying.libpq_functions() is not None
    monkeypatch.setattr(copying, "libpq_functions", lambda: None)
    destination = new_store(engine)
    postgres.fill("t", 50_000, "x" * 100)
    copy(postgres, destination)
    assert destination.rows("t") == postgres.rows("t")


def test_a_database_in_another_encoding(postgres, duckdb):
    name = f"{postgres.database}_latin"
    postgres.sql(f"CREATE DATABASE {name} ENCODING LATIN1 TEMPLATE template0")
    latin = type(postgres)(postgres.url.replace(postgres.database, name))
    one_value(latin, "text", "naïve café")
    copy(latin, duckdb)
    assert values(duckdb) == ["naïve café"]


def test_a_database_that_does_not_check_its_text(postgres, duckdb):
    name = f"{postgres.database}_bytes"
    postgres.sql(f"CREATE DATABASE {name} ENCODING SQL_ASCII TEMPLATE template0")
    unchecked = type(postgres)(postgres.url.replace(postgres.database, name))
    unchecked.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v text)",
        r"INSERT INTO t VALUES (1, 'a'), (2, E'\xe9')",
    )
    with pytest.raises(tablehaul.BadValueError, match="row id=2.*type: binary"):
        copy(unchecked, duckdb)
    source = {"url": unchecked.url, "tables": {"t": {"columns": {"v": {"type": "binary"}}}}}
    tablehaul.run({"destination": duckdb.url, "sources": {"s": source}}).raise_for_failure()
    assert values(duckdb) == [b"a", b"\xe9"]
