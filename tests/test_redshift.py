"""What is particular to Redshift."""

from datetime import datetime

import pytest

import tablehaul
from tablehaul.testing.samples import BINARY, INT32, TEXT, TIMESTAMP, Type
from tablehaul.testing.stores import copy
from tests import servers
from tests.forking import run_command
from tests.loads import Loads


@pytest.fixture
def redshift(new_store):
    return new_store("redshift")


def test_text_is_sized_in_bytes_and_never_cut(postgres, redshift):
    postgres.create(
        "t",
        {"id": INT32, "v": Type("varchar", 10), "long": TEXT},
        [(1, "😀" * 10, "a"), (2, "", "é" * 40_000)],
        key=["id"],
    )
    loads = Loads(postgres, redshift)
    assert (
        "'long', row id=2: it has 80,000 bytes, and the column holds 65,535"
        in loads.attempt().error
    )
    loads.settings["on_bad_row"] = "reject"
    assert loads.run().rejected == 1
    assert "row_data is cut" in redshift.sql("SELECT reason FROM _tablehaul_rejects")[0][0]
    postgres.sql("ALTER TABLE t ALTER v TYPE varchar(20)")
    loads.run()
    assert redshift.column_types("t")["v"] == "character varying(80)"
    loads.settings["columns"] = {"v": {"destination_type": "varchar(39)"}}
    assert loads.run().rejected == 2
    assert redshift.staged_files() == []


def test_a_masked_column_is_not_made_anew(duckdb, redshift):
    duckdb.create("t", {"n": INT32}, [(1,)])
    copy(duckdb, redshift)
    redshift.sql("""INSERT INTO svv_attached_masking_policy VALUES ('public', 't', '["n"]')""")
    duckdb.sql("ALTER TABLE t ALTER n TYPE bigint")
    for options, message in (({}, "its masking policy"), ({"rebuild": True}, "a rebuild would")):
        with pytest.raises(tablehaul.DataError, match=message):
            copy(duckdb, redshift, **options)


def test_layout_and_grants_outlast_a_rebuild(duckdb, redshift):
    duckdb.create("T", {"Id": INT32, "at": TIMESTAMP}, [(1, None)])
    settings = {"dist_key": "Id", "sort_keys": ["at", "Id"]}
    copy(duckdb, redshift, settings=settings)
    assert any(
        sql.endswith('DISTSTYLE KEY DISTKEY ("id") COMPOUND SORTKEY ("at", "id")')
        for sql in redshift.statements()
    )
    redshift.sql("GRANT SELECT ON t TO PUBLIC")
    copy(duckdb, redshift, settings={"dist_style": "all"}, rebuild=True)
    assert any(sql.endswith(") DISTSTYLE ALL") for sql in redshift.statements())
    assert redshift.sql(
        "SELECT identity_type FROM svv_relation_privileges WHERE relation_name = 't'"
    ) == [("public",)]
    with pytest.raises(tablehaul.ConfigError, match="Did you mean 'at'"):
        copy(duckdb, redshift, tables="T", settings={"sort_keys": "att"})


def test_layout_keys_do_no_harm_elsewhere(duckdb, sqlite):
    duckdb.create("t", {"id": INT32}, [(1,)])
    assert Loads(duckdb, sqlite, dist_key="id").run().notes == (
        "`dist_key` has no effect in this destination",
    )


def test_a_failed_copy_shows_the_load_error_and_no_key(duckdb, redshift, redshift_server):
    duckdb.create("t", {"id": INT32}, [(1,)])
    url = f"{redshift.url}&access_key_id=AKIATEST&secret_access_key=${{SECRET}}"
    redshift_server.next_load_error = "id", "Invalid digit"
    done = run_command("copy", duckdb.url, url, "--debug", env={"SECRET": "s3cr/et+key"})
    assert "in column 'id': Invalid digit" in done.err and "s3cr" not in done.out + done.err
    assert any("SECRET_ACCESS_KEY 's3cr/et+key'" in sql for sql in redshift.statements())
    assert redshift.staged_files() == [] and "t" not in redshift.tables()
    role = "arn:aws:iam::123456789012:role/loader"
    tablehaul.copy(duckdb.url, f"{redshift.url}&iam_role={role}").raise_for_failure()
    assert any(f"IAM_ROLE '{role}' FORMAT" in sql for sql in redshift.statements())


def test_tls_is_verified(duckdb, redshift, redshift_server, tmp_path):
    duckdb.create("t", {"id": INT32}, [(1,)])
    by_address = redshift.url.replace("sslmode=disable&", "")
    by_name, trusted = (
        by_address.replace("127.0.0.1", "localhost"),
        f"&sslrootcert={redshift_server.certificate}",
    )
    for url in (by_name, by_address + trusted):
        with pytest.raises(tablehaul.ConnectorError, match="TLS"):
            tablehaul.copy(duckdb.url, url)
    tablehaul.copy(duckdb.url, by_name + trusted).raise_for_failure()
    with servers.bastion(tmp_path) as ssh:
        destination = {"url": by_name + trusted, "ssh": ssh}
        tablehaul.run(
            Loads(duckdb, redshift, mode="append").pipeline | {"destination": destination}
        ).raise_for_failure()
    assert redshift.rows("t") == [(1,), (1,)]
    with pytest.raises(tablehaul.ConnectorError, match="Check the user and password"):
        tablehaul.copy(duckdb.url, redshift.url.replace(servers.PASSWORD, "wrong"))


@pytest.mark.parametrize("unloads", [False, True])
def test_as_a_source_with_a_key_that_is_not_enforced(redshift, duckdb, unloads):
    columns = {"id": INT32, "at": TIMESTAMP, "v": BINARY}
    rows = [(n, datetime(2024, 1, 1), b"\0'\\") for n in range(2500)]
    redshift.create("t", columns, rows, key=["id"])
    redshift.backend.sql("UPDATE pg_index SET indisunique = false WHERE indrelid = 't'::regclass")
    redshift.insert("t", [(0, datetime(2024, 1, 2), b"later")])
    loads = Loads(redshift, duckdb, cursor="at", where="v IS NOT NULL AND 'it''s \\\\' <> ''")
    loads.url = redshift.url if unloads else redshift.url.partition("&")[0]
    assert [loads.run().rows for _ in range(2)] == [2501, 0]
    assert duckdb.rows("t") == [(0, datetime(2024, 1, 2), b"later"), *rows[1:]]
    assert any(sql.startswith("UNLOAD") for sql in redshift.statements()) == unloads
    assert redshift.staged_files() == []


def test_values_that_are_to_be_masked_are_not_unloaded(redshift, duckdb):
    redshift.sql("CREATE TABLE t (id integer, v varchar(9))", "INSERT INTO t VALUES (1, 'secret')")
    Loads(redshift, duckdb, columns={"v": {"mask": "hash"}}, mask_key="k" * 20).run()
    assert len(duckdb.rows("t")[0][1]) == 64
    assert not any(sql.startswith("UNLOAD") for sql in redshift.statements())


def test_a_null_super_stays_null(redshift, duckdb):
    redshift.sql(
        "CREATE TABLE t (id integer, v super)",
        "INSERT INTO t VALUES (1, NULL), (2, JSON_PARSE('[1]'))",
    )
    Loads(redshift, duckdb).run()
    assert duckdb.rows("t") == [(1, None), (2, "[1]")]


def test_text_that_redshift_has_encoded_can_still_grow(postgres, redshift):
    postgres.create("t", {"v": Type("varchar", 1), "id": INT32}, [("a", 1)])
    loads = Loads(postgres, redshift, mode="append")
    loads.run()
    redshift.sql("INSERT INTO svv_redshift_columns VALUES ('public', 't', 'v', 'bytedict')")
    postgres.sql("ALTER TABLE t ALTER v TYPE varchar(2)", "UPDATE t SET v = 'bb'")
    loads.run()
    assert sorted(redshift.rows("t")) == [(1, "a"), (1, "bb")]
    assert not any("ALTER COLUMN" in sql for sql in redshift.statements())
