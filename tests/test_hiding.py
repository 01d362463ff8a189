"""Masked and excluded values reach nothing, whatever happens to their columns."""

import hmac
import json

import pytest

import tablehaul
from tablehaul.engine.events import Notice
from tablehaul.testing.samples import INT32, TEXT
from tests.conftest import DESTINATIONS
from tests.forking import run_command
from tests.loads import Loads

SECRET = "ann@example.com"


def hashed(text, key="key"):
    return hmac.digest(key.encode(), text.encode(), "sha256").hex()


def everything_in(store):
    if hasattr(store, "sql"):
        return str([store.read(name) for name in store.tables()])
    records = [path.read_text() for path in store.path.rglob("*.json")]
    return str([store.read("t"), records])


@pytest.mark.parametrize("on_bad_row", ["fail", "reject"])
@pytest.mark.parametrize("engine", DESTINATIONS)
def test_a_masked_value_appears_nowhere(postgres, new_store, write_file, engine, on_bad_row):
    postgres.sql(
        'CREATE TABLE t ("Email" text PRIMARY KEY, phone text, n text)',
        f"INSERT INTO t VALUES ('{SECRET}', '{SECRET}', 'bad'), ('{SECRET}.', NULL, '1')",
    )
    loads = Loads(
        postgres,
        new_store(engine),
        columns={"phone": {"rename": "p"}, "n": {"type": "integer"}},
        on_bad_row=on_bad_row,
    )
    defaults = {
        "mask_key": "${MASK_KEY}",
        "columns": {"email": {"mask": "hash"}, "phone": {"mask": "redact"}},
    }
    file = write_file(json.dumps(loads.pipeline | {"defaults": defaults}))
    done = [
        run_command(name, file, "--debug", env={"MASK_KEY": "the key"}) for name in ("plan", "run")
    ]
    seen = str(done) + (everything_in(loads.destination) if on_bad_row == "reject" else "")
    assert SECRET not in seen and "the key" not in seen
    assert hashed(SECRET, "the key")[:50] in seen
    if on_bad_row == "reject":
        assert loads.destination.rows("t") == [(hashed(f"{SECRET}.", "the key"), None, 1)]


@pytest.mark.parametrize(
    ("later", "kept"),
    [
        (
            {"columns": {"email": {"mask": "hash"}, "pin": {"mask": "redact"}}},
            (hashed(SECRET), "***"),
        ),
        ({"columns": {"email": {"mask": "null"}, "pin": {"mask": "null"}}}, (None, None)),
        ({"exclude": ["email", "pin"]}, (None, None)),
        (
            {"columns": {"email": {"mask": "hash", "rename": "h"}}, "exclude": "pin"},
            (None, None, hashed(SECRET)),
        ),
    ],
    ids=["masks", "nulls", "excluded", "renamed"],
)
@pytest.mark.parametrize("mode", ["merge", "append"])
@pytest.mark.parametrize(
    "route",
    ["postgres-postgres", "mysql-duckdb", "sqlite-mysql", "duckdb-sqlite", "postgres-parquet"],
)
def test_hiding_a_column_later_clears_what_was_loaded(new_store, route, mode, later, kept):
    source, destination = map(new_store, route.split("-"))
    loads = Loads(source, destination)
    mode = mode if hasattr(destination, "sql") else "append"
    rows = [(1, "1", SECRET, 424242), (2, "2", SECRET, 424242), (3, "bad", SECRET, 424242)]
    columns = {"id": INT32, "n": TEXT, "email": TEXT, "pin": INT32}
    source.create("t", columns, rows, key=["id"] * (mode == "merge"))
    loads.settings = {
        "cursor": "id",
        "mode": mode,
        "lookback": 0,
        "mask_key": "key",
        "on_bad_row": "reject",
    }
    loads.settings["columns"] = {"n": {"type": "integer"}}
    assert loads.run().rejected == 1
    source.sql("DELETE FROM t WHERE id = 1")
    loads.settings |= later | {"columns": loads.settings["columns"] | later.get("columns", {})}
    assert "cleared" in loads.run().notes[-1]
    assert loads.run().notes == ()
    assert destination.rows("t") == [(1, 1, *[None] * len(kept)), (2, 2, *kept)]
    assert SECRET not in everything_in(destination) and "424242" not in everything_in(destination)


def test_a_new_mask_key_hashes_every_row_anew(postgres, duckdb):
    postgres.create("t", {"id": INT32, "v": TEXT}, [(1, "a"), (9000, "b")], key=["id"])
    loads = Loads(postgres, duckdb, cursor="id", columns={"v": {"mask": "hash"}})
    for key in ("old", "new"):
        loads.settings["mask_key"] = key
        loads.run()
        assert duckdb.rows("t") == [(1, hashed("a", key)), (9000, hashed("b", key))]


@pytest.fixture
def loaded(sqlite, duckdb):
    """Row 1 is only in the destination."""
    sqlite.create(
        "t", {"id": INT32, "e": TEXT, "n": TEXT}, [(1, SECRET, "a"), (2, SECRET, "b")], key=["id"]
    )
    loads = Loads(sqlite, duckdb, cursor="id", mask_key="key")
    loads.run()
    sqlite.sql("DELETE FROM t WHERE id = 1")
    return loads


REDACT = {"mask": "redact"}


@pytest.mark.parametrize(
    ("first", "change", "then"),
    [
        ({}, "ALTER TABLE t RENAME e TO E", {"columns": {"E": REDACT}}),
        ({"columns": {"e": {"rename": "z"}}}, "ALTER TABLE t DROP e", {"exclude": "e"}),
        ({}, "ALTER TABLE t DROP e", {"columns": {"e": REDACT}}),
        ({}, "", {"exclude": "e", "columns": {"e": {"value": "x"}}}),
        ({"cursor": "e"}, "", {"columns": {"e": REDACT}}),
        (
            {"columns": {"e": {"rename": "n"}, "n": {"rename": "e"}}},
            "",
            {"columns": {"e": {"rename": "n", **REDACT}, "n": {"rename": "e"}}},
        ),
    ],
    ids=["case", "renamed", "dropped", "constant", "cursor", "swapped"],
)
def test_earlier_values_are_found_wherever_they_went(loaded, first, change, then):
    tablehaul.run(
        loaded.pipeline
        | {"sources": {"s": {"url": loaded.url, "tables": {"t": loaded.settings | first}}}}
    ).raise_for_failure()
    loaded.source.sql(change)
    for cleared in (True, False):
        [table] = tablehaul.run(loaded.pipeline | {"defaults": then}).raise_for_failure().tables
        assert ("cleared" in str(table.notes)) == cleared
    assert SECRET not in everything_in(loaded.destination)


def test_renaming_a_hashed_column_clears_nothing(loaded):
    loaded.source.insert("t", [(3, "gone", "c")])
    loaded.settings["columns"] = {"e": {"mask": "hash"}}
    loaded.run()
    loaded.settings["columns"]["e"]["rename"] = "h"
    for _ in range(2):
        loaded.run()
    assert loaded.destination.sql("SELECT e FROM t WHERE id = 3") == [(hashed("gone"),)]


def test_an_update_rule_outlasts_a_change_of_shape(loaded):
    loaded.source.sql("UPDATE t SET n = 'later'")
    loaded.settings["columns"] = {"n": {"update": "never", "cut": 50}}
    loaded.run()
    assert [row[2] for row in loaded.destination.rows("t")] == ["a", "b"]


@pytest.mark.parametrize(
    "hiding", [{"exclude": ["email"]}, {"columns": {"email": {"mask": "redact"}}}]
)
@pytest.mark.parametrize("runs_between", [True, False])
def test_hiding_a_column_that_may_have_had_another_name(postgres, duckdb, runs_between, hiding):
    postgres.sql(
        "CREATE TABLE t (id int PRIMARY KEY, c int, fax text, mail text, unwanted text)",
        "INSERT INTO t VALUES (1, 1, 'kept', 'secret')",
    )
    loads = Loads(postgres, duckdb, cursor="c", exclude=["unwanted"], columns={})
    loads.run()
    postgres.sql("ALTER TABLE t RENAME mail TO email", "ALTER TABLE t DROP fax")
    if runs_between:
        loads.run()
    for key, more in hiding.items():
        loads.settings[key] = [*loads.settings[key], *more] if key == "exclude" else dict(more)
    assert "'fax' left the source as 'email' appeared" in loads.attempt().error
    loads.settings["columns"]["fax"] = {"keep": True}
    assert "'mail' left the source" in loads.attempt().error
    loads.settings["exclude"].append("mail")
    for _ in range(2):
        loads.run()
        [row] = duckdb.rows("t")
        assert "kept" in row and "secret" not in row


def test_a_masked_column_that_the_source_renames_stops_the_table(postgres, duckdb):
    postgres.sql("CREATE TABLE t AS SELECT 1 AS id, 'secret' AS mail")
    loads = Loads(postgres, duckdb, columns={"mail": {"mask": "redact"}})
    loads.run()
    postgres.sql("ALTER TABLE t RENAME mail TO email")
    assert "'email' may be it, renamed" in loads.attempt().error
    assert duckdb.rows("t") == [(1, "***")]


@pytest.mark.parametrize(
    "hiding", [{"exclude": "emial"}, {"columns": {"emal": {"mask": "redact"}}}]
)
def test_a_misspelt_name_in_the_defaults_leaks_nothing(sqlite, duckdb, hiding):
    sqlite.sql("CREATE TABLE t AS SELECT 1 AS id, 'a@example.com' AS email")
    [table] = tablehaul.copy(sqlite.url, duckdb.url, settings=hiding).tables
    assert "column 'email' may be meant" in table.error and "t" not in duckdb.tables()


@pytest.mark.parametrize(
    ("hidden", "column"),
    [
        ("email", "email_address"),
        ("email", "CustomerEMail"),
        ("email", "Email ID"),
        ("password", "userpassword"),
        ("ssn", "ssn2"),
        ("tax_id", "customer_tax_id"),
        ("email,phone", "phone"),
        ("email_*", "EmailAddress"),
        ("birth_date", "spouse birth date"),
    ],
)
def test_a_hidden_name_that_is_only_part_of_a_columns_leaks_nothing(sqlite, duckdb, hidden, column):
    sqlite.sql(f"CREATE TABLE t AS SELECT 1 AS id, 'secret' AS [{column}]")
    [table] = tablehaul.copy(sqlite.url, duckdb.url, settings={"exclude": hidden}).tables
    assert f"column {column!r} may be meant" in table.error and "t" not in duckdb.tables()
    kept = {"exclude": hidden, "columns": {column: {"keep": True}}}
    assert tablehaul.copy(sqlite.url, duckdb.url, settings=kept).ok


@pytest.mark.parametrize("mask", ["email", "email*", "*_email", "emial*"])
def test_columns_beside_a_masked_one_are_asked_about_at_once(sqlite, duckdb, mask):
    sqlite.sql("CREATE TABLE t AS SELECT 'a' AS email, 'b' AS backup_email, 'c' AS old_email")
    columns = {mask: {"mask": "redact"}}
    pipeline = {**Loads(sqlite, duckdb).pipeline, "defaults": {"columns": columns}}
    doubted = "'backup_email', 'old_email'" if mask.startswith("email") else "'email'"
    assert f"{doubted} may be meant" in tablehaul.run(pipeline).tables[0].error
    assert "t" not in duckdb.tables()
    columns["*email"] = {"mask": "redact"}
    tablehaul.run(pipeline).raise_for_failure()
    assert duckdb.rows("t") == [("***",) * 3]


def test_in_a_tables_own_entry_only_new_columns_are_asked_about(sqlite, duckdb):
    sqlite.sql("CREATE TABLE t AS SELECT 'a' AS email, 'b' AS email_subject")
    loads = Loads(sqlite, duckdb, columns={"email": {"mask": "redact"}})
    loads.run()
    sqlite.sql("ALTER TABLE t ADD email_status DEFAULT 'c'")
    assert "column 'email_status' may be meant" in loads.attempt().error
    loads.settings["columns"]["email*"] = {"keep": True}
    loads.run()
    assert duckdb.rows("t") == [("***", "b", "c")]


def test_a_column_that_is_kept_by_name_is_exempt_from_a_pattern(sqlite, duckdb):
    sqlite.sql("CREATE TABLE t AS SELECT 'a' AS email, 1 AS email_verified")
    columns = {"email*": {"mask": "redact"}, "email_verified": {"keep": True}, "*": {"keep": True}}
    Loads(sqlite, duckdb, columns=columns).run()
    assert duckdb.rows("t") == [("***", 1)]


def test_a_tables_own_mask_wins_over_an_inherited_keep(sqlite, duckdb):
    sqlite.sql("CREATE TABLE t AS SELECT 'Ann' AS name")
    pipeline = Loads(sqlite, duckdb, columns={"*name*": {"mask": "redact"}}).pipeline
    tablehaul.run(pipeline | {"defaults": {"columns": {"name": {"keep": True}}}})
    assert duckdb.rows("t") == [("***",)]


def test_a_mask_takes_a_pattern(sqlite, duckdb):
    sqlite.sql("CREATE TABLE t AS SELECT 1 AS id, 'a' AS email, 'b' AS EMail_2")
    loads = Loads(sqlite, duckdb, cursor="id", key="id")
    loads.run()
    loads.settings["columns"] = {"emial*": {"mask": "redact"}}
    assert "no such column" in loads.attempt().error
    loads.settings["columns"] = {"email*": {"mask": "redact"}}
    loads.run()
    assert duckdb.rows("t") == [(1, "***", "***")]
    sqlite.sql("ALTER TABLE t RENAME email TO contact")
    assert "'contact' may be it, renamed" in loads.attempt().error


@pytest.mark.parametrize("command", [tablehaul.check, tablehaul.run])
def test_a_hidden_name_that_no_table_has_is_pointed_out(postgres, duckdb, command):
    postgres.sql(
        "CREATE TABLE a (email text, social_no text)",
        "CREATE TABLE b (email_id int, email_verified bool, email_sent timestamp, shipping text)",
    )
    pipeline = {
        "destination": duckdb.url,
        "defaults": {"exclude": ["email", "ssn", "pin", "*_token"]},
        "sources": {"s": {"url": postgres.url, "tables": ["*"]}},
    }
    heard = []
    command(pipeline, listeners=[heard.append]).raise_for_failure()
    tablehaul.run(pipeline, tables="b", listeners=[heard.append]).raise_for_failure()
    assert [event.message for event in heard if isinstance(event, Notice)] == [
        f"{name!r} is to be masked or excluded, but no table has such a column"
        for name in ("pin", "ssn")
    ]


@pytest.mark.parametrize(
    "hiding", [{"exclude": "mail"}, {"exclude": "ma*"}, {"columns": {"mail": {"mask": "redact"}}}]
)
def test_a_renamed_column_that_the_defaults_hide_stops_the_table(sqlite, duckdb, hiding):
    sqlite.sql(
        "CREATE TABLE t AS SELECT 1 AS id, 'secret' AS mail", "CREATE TABLE other AS SELECT 1 AS id"
    )
    tablehaul.copy(sqlite.url, duckdb.url, settings=hiding).raise_for_failure()
    sqlite.sql("ALTER TABLE t RENAME mail TO contact", "ALTER TABLE other ADD contact text")
    tables = {t.table: t for t in tablehaul.copy(sqlite.url, duckdb.url, settings=hiding).tables}
    assert "'contact' may be it, renamed" in tables["t"].error and tables["other"].status == "ok"
    rebuilt = tablehaul.copy(sqlite.url, duckdb.url, tables="t*", settings=hiding, rebuild=True)
    assert "renamed" in rebuilt.tables[0].error and "secret" not in duckdb.rows("t")[0]


def test_a_table_keeps_what_a_wildcard_hides_unless_it_is_excepted(sqlite, duckdb):
    for name in ("own", "other", "excepted"):
        sqlite.sql(f"CREATE TABLE {name} AS SELECT 1 AS id, 'a' AS mail, 'b' AS pw")
    hiding = {"exclude": "pw", "columns": {"mail": {"mask": "redact"}}, "except": "excepted"}
    tables = {
        "*": hiding,
        "own": {"mode": "append"},
        "oth*": {},
        "excepted": {},
        "q": {"query": "SELECT * FROM own"},
    }
    pipeline = {"destination": duckdb.url, "sources": {"s": {"url": sqlite.url, "tables": tables}}}
    tablehaul.run(pipeline, verify=True).raise_for_failure()
    assert duckdb.rows("own") == duckdb.rows("other") == duckdb.rows("q") == [(1, "***")]
    assert duckdb.rows("excepted") == [(1, "a", "b")]


@pytest.mark.parametrize("engine", ["postgres", "duckdb"])
def test_a_hidden_value_is_not_quoted_by_a_failing_filter(new_store, sqlite, engine):
    source = new_store(engine)
    source.sql("CREATE TABLE t AS SELECT 1 AS id, 'o''secret\"secret' AS mail")
    loads = Loads(source, sqlite, exclude="mail", where="mail::int > 0")
    failed = loads.attempt()
    assert "***" in failed.error and "secret" not in f"{failed.error} {failed.exception.__cause__}"
    assert "secret" not in str(sqlite.rows("_tablehaul_runs"))
    loads.settings["where"] = "mial > 0"
    assert "mial" in loads.attempt().error


def test_a_renamed_table_does_not_bring_its_hidden_column(sqlite, duckdb):
    sqlite.sql(
        "CREATE TABLE accounts AS SELECT 1 AS id, 'secret' AS pw",
        "CREATE TABLE t AS SELECT 1 AS id",
    )
    source = {"url": sqlite.url, "tables": {"*": {}, "users": {"exclude": "pw"}}}
    result = tablehaul.run({"destination": duckdb.url, "sources": {"s": source}})
    errors = {table.table: table.error for table in result.tables}
    assert "may be the missing table 'users'" in errors["accounts"] and errors["t"] is None
    assert "accounts" not in duckdb.tables()


@pytest.mark.parametrize(
    "hiding", [{"exclude": "email"}, {"columns": {"email": {"mask": "redact"}}}]
)
@pytest.mark.parametrize("origin", ["file", "postgres", "struct"])
def test_a_hidden_name_within_another_column_stops_the_table(desk, new_store, origin, hiding):
    source, document = desk, json.dumps({"team": [{"EMail": SECRET}]})
    if origin == "file":
        desk.url, hiding = str(desk.folder), {**hiding, "path": "t.jsonl"}
        desk.write("t.jsonl", f'{{"email": "a", "boss": {document}}}')
    else:
        source = new_store("postgres" if origin == "postgres" else "duckdb")
        value = f"'{document}'::json" if origin == "postgres" else f"[{{'EMail': '{SECRET}'}}]"
        source.sql(f"CREATE TABLE t AS SELECT 'a'::text AS email, {value} AS boss")
    loads = Loads(source, new_store("postgres"), **hiding)
    error = loads.attempt().error
    assert "column 'boss' has the hidden" in error and SECRET not in error
    assert "t" not in loads.destination.tables()
    loads.settings["columns"] = {**hiding.get("columns", {}), "boss": {"keep": True}}
    assert loads.run().inserted == 1


def test_a_nested_name_that_is_empty_or_no_secret_stops_nothing(desk):
    text = '{"id": 1, "url": 1, "email": 1, "boss": {"url": 2, "email": null, "to_email": true}}'
    assert list(desk.load(text, "t.jsonl", exclude=["url", "email"]).types) == ["id", "boss"]


@pytest.mark.parametrize(
    ("engine", "type", "value"),
    [
        ("sqlite", "JSON", """'{"email": "a"}'"""),
        ("sqlite", "TEXT", """'[{"work_email": "a"}]'"""),
        ("duckdb", "STRUCT(b JSON[])", """{'b': ['{"email": "a"}']}"""),
        ("sqlite", "BLOB", """CAST('{"email": "a"}' AS BLOB)"""),
        ("duckdb", "MAP(TEXT, TEXT)", "MAP {'email': 'a'}"),
    ],
)
def test_a_masked_name_is_found_in_any_kind_of_document(new_store, engine, type, value):
    source = new_store(engine)
    source.sql(f"CREATE TABLE t (email text, boss {type})", f"INSERT INTO t VALUES ('a', {value})")
    loads = Loads(source, new_store(engine), columns={"email": {"mask": "redact"}})
    assert "column 'boss' has the hidden 'email'" in loads.attempt().error


@pytest.mark.parametrize(
    ("value", "is_secret"),
    [
        ('\n {"email" : "a"}', True),
        ('\ufeff{"userEmail": "a"}', True),
        (json.dumps('{"email_address": "a"}'), True),
        ('{"password_hash": "a"}', True),
        ('{"SSN": 1}', True),
        ('"email"=>"a@example.com"', True),
        ('{"lastName": "a"}', True),
        ('(1,"{""email"": ""a""}")', True),
        ('(1,"""email""=>""a""")', True),
        (json.dumps({"TÉLÉPHONE": "a"}), True),
        (json.dumps(json.dumps({"téléphone": "a"})), True),
        (json.dumps({"zweite_email_für_post": "a"}), True),
        ('{"email_id": 1, "emailedAt": "2025-01-31", "classname": "a"}', False),
        ('{"note": "ask for her email: soon"}', False),
    ],
)
def test_hidden_names_are_found_however_a_document_spells_them(sqlite, new_store, value, is_secret):
    masks = {name: {"mask": "redact"} for name in ("email", "ssn", "last_name", "téléphone")}
    sqlite.create("t", dict.fromkeys([*masks, "password", "notes"], TEXT), [(*"abcde", value)])
    error = Loads(sqlite, new_store("sqlite"), columns=masks, exclude="password").attempt().error
    assert "column 'notes' has the hidden" in error if is_secret else error is None


@pytest.mark.parametrize("type", ["person", "person[]", "team", "one_person", "consent"])
@pytest.mark.parametrize("settings", [{}, {"query": "SELECT * FROM t"}])
def test_hidden_names_are_found_in_composites_whose_text_names_no_fields(
    postgres, duckdb, type, settings
):
    postgres.sql(
        "CREATE TYPE person AS (name text, email text)",
        "CREATE TYPE team AS (members person[])",
        "CREATE DOMAIN one_person AS person",
        "CREATE TYPE consent AS (email boolean, email_id integer)",
        f"CREATE TABLE t (email text, boss {type})",
    )
    loads = Loads(postgres, duckdb, columns={"email": {"mask": "redact"}}, **settings)
    error = loads.attempt().error
    assert error is None if type == "consent" else "'boss' has the hidden 'email'" in error


def test_searching_for_hidden_names_changes_no_value_of_sqlites(sqlite, new_store):
    sqlite.sql("CREATE TABLE t (password text, at datetime, price decimal(10,2), anything)")
    rows = [("2020-01-01T10:00:00Z", 1.5, 42), (None, 2, "x"), (None, None, b"\xff")]
    sqlite.insert("t", [("a", *row) for row in rows])
    Loads(sqlite, copy := new_store("sqlite"), exclude="password").run()
    assert copy.sql("SELECT * FROM t") == rows


def test_hidden_names_are_found_among_flattened_fields(desk):
    text, masks = '{"email": "a", "boss": {"email": "b"}}', {"email": {"mask": "redact"}}
    assert "'boss_email' may be meant" in desk.error(
        text, "t.jsonl", columns=masks, nested="flatten"
    )


def test_documents_that_are_searched_may_be_rejected(desk):
    columns = {"email": {"mask": "redact"}, "q": {"type": "integer"}}
    text = '{"email": "a", "q": 1}\n{"email": "b", "q": []}'
    assert desk.load(text, "t.jsonl", columns=columns, on_bad_row="reject").rows == [("***", 1)]
    text = text.replace("[]", json.dumps({"email": SECRET}))
    error = desk.error(text, "t.jsonl", columns=columns)
    assert "column 'q' has the hidden 'email'" in error and SECRET not in error


@pytest.mark.parametrize(
    ("hiding", "email"), [({"exclude": ["E*"]}, {}), ({}, {"email": {"mask": "redact"}})], ids=str
)
def test_a_copy_of_a_hidden_column_has_to_be_meant(desk, hiding, email):
    rows, copy = "id,email\n1,ann@example.com\n", {"copy_of": "email"}
    assert "copy of the hidden" in desk.error(rows, **hiding, columns=email | {"login": copy})
    loaded = desk.load(rows, **hiding, columns=email | {"login": copy | {"keep": True, "cut": 3}})
    assert loaded.column("login") == ["ann"] and "example" not in str(loaded.rows)
