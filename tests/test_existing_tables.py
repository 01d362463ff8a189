"""Loading tables that are already there, and that others have built on."""

import json
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pytest

import tablehaul
from tablehaul.engine.events import Inline, Publishing
from tablehaul.testing.samples import INT32, TEXT, TIMESTAMP, Type
from tablehaul.testing.stores import copy, staging_left
from tests.conftest import LAKES, SERVERS, SQL_ENGINES, WAREHOUSES
from tests.files import arriving
from tests.loads import Loads
from tests.stores import in_transaction

COLUMNS = {"id": INT32, "v": TEXT}
ROWS = [(1, "one"), (2, "two")]


@pytest.fixture(params=SQL_ENGINES)
def destination(request, new_store):
    return new_store(request.param)


@pytest.fixture
def source(new_store):
    store = new_store("duckdb")
    store.create("t", COLUMNS, ROWS, key=["id"])
    return store


def test_someone_elses_rows_need_an_explicit_replace(source, destination):
    destination.create("t", COLUMNS, [(9, "theirs")])
    with pytest.raises(tablehaul.DataError, match="did not put there.*mode: replace"):
        copy(source, destination)
    copy(source, destination, mode="append")
    with pytest.raises(tablehaul.DataError, match="did not put there"):
        copy(source, destination)
    assert len(destination.rows("t")) == 3
    copy(source, destination, mode="replace")
    assert destination.rows("t") == ROWS


def test_rows_added_by_hand_are_someone_elses(source, destination):
    copy(source, destination)
    destination.insert("t", [(9, "by hand")])
    with pytest.raises(tablehaul.DataError, match="did not put there"):
        copy(source, destination)


@pytest.mark.parametrize("engine", [*SERVERS, "sqlite"])
def test_rows_added_during_the_load_are_safe_too(source, new_store, engine):
    destination = new_store(engine)
    copy(source, destination)

    def add_row(event):
        if isinstance(event, Publishing):
            destination.insert("t", [(9, "by hand")])

    with pytest.raises(tablehaul.DataError, match="added rows"):
        copy(source, destination, listeners=[Inline(add_row)])
    assert destination.rows("t") == [*ROWS, (9, "by hand")]


@pytest.mark.parametrize("damage", ["DROP TABLE t", "DELETE FROM t", "DELETE FROM t WHERE id = 1"])
def test_a_table_damaged_by_hand_is_loaded_again(source, destination, damage):
    copy(source, destination)
    destination.sql(damage)
    copy(source, destination)
    assert destination.rows("t") == ROWS


@pytest.mark.parametrize(
    "theirs", [[(1, "theirs")], [(1, "their"), (2, "own")], [(1, "one"), (9, "for a deleted one")]]
)
@pytest.mark.parametrize("flag", [None, "full_refresh", "rebuild"])
def test_a_table_that_has_not_grown_may_be_someone_elses_too(source, destination, theirs, flag):
    (loads := Loads(source, destination)).run()
    destination.sql("DROP TABLE t")
    destination.create("t", COLUMNS, theirs)
    error = loads.attempt(**{flag: True} if flag else {}).error
    assert "did not put there" in error and ("empty" if flag else "mode: replace") in error
    assert destination.rows("t") == theirs and not staging_left(destination)
    loads.settings["mode"] = "replace"
    loads.run()
    assert destination.rows("t") == ROWS


@pytest.mark.parametrize("engine", [*LAKES, *WAREHOUSES, "generic-sqlite"])
def test_someone_elses_rows_are_noticed_in_other_destinations(source, new_store, engine):
    (loads := Loads(source, destination := new_store(engine))).run()
    if engine not in LAKES:
        loads.run(since=1, until=2, column="id")
    source.sql("DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (3, 'three')")
    loads.run()
    if engine in LAKES:
        destination.overwrite("t", pa.table({"id": pa.array([9], pa.int32()), "v": ["theirs"]}))
    else:
        destination.sql(f"DELETE FROM {destination.quote('t')} WHERE 1 = 1")
        destination.insert("t", [(9, "theirs")])
    with pytest.raises(tablehaul.DataError, match="did not put there"):
        loads.run()
    assert destination.rows("t") == [(9, "theirs")]


@pytest.mark.parametrize("key", [["id"], []])
def test_edits_by_hand_are_overwritten(new_store, destination, key):
    source, rows = new_store("duckdb"), [(n, str(n)) for n in range(40)]
    source.create("t", COLUMNS, rows, key=key)
    copy(source, destination)
    destination.sql("UPDATE t SET v = 'edited' WHERE id < 3", "DELETE FROM t WHERE id > 30")
    source.sql("UPDATE t SET v = 'new' WHERE id = 7")
    copy(source, destination)
    assert destination.rows("t") == source.rows("t")


@pytest.mark.parametrize(
    ("type", "value"),
    [
        ("decimal(8,2)", "1.5"),
        ("real", "0.1 + 0.2"),
        ("boolean", "1"),
        ("timestamp", "'2024-01-01T08:00'"),
        ("blob", "x'00ff'"),
        ("", "1.0"),
    ],
)
def test_edits_are_overwritten_between_sqlite_files(new_store, type, value):
    source, destination = new_store("sqlite"), new_store("sqlite")
    rows = ", ".join(f"({n}, {value})" for n in range(5))
    source.sql(f"CREATE TABLE t (id int, v {type})", f"INSERT INTO t VALUES {rows}")
    copy(source, destination)
    destination.sql("UPDATE t SET v = NULL WHERE id = 0")
    copy(source, destination)
    assert destination.sql("SELECT * FROM t ORDER BY id") == source.sql("SELECT * FROM t")


@pytest.mark.parametrize("type", [INT32, TEXT])
@pytest.mark.parametrize("step", ["run", "repair", "range", "after a range"])
def test_a_row_in_the_place_of_another_is_kept(new_store, destination, type, step):
    source, form = new_store("duckdb"), int if type is INT32 else str
    source.create("t", {"id": type, "v": INT32}, [(form(n), n) for n in range(40)], key=["id"])
    (loads := Loads(source, destination)).run()
    bounds = {"since": 30, "until": 50, "column": "v"}
    if step == "after a range":
        loads.run(**bounds)
    destination.sql("UPDATE t SET id = '99' WHERE v = 39")
    if step == "repair":
        error = tablehaul.verify(loads.pipeline, repair=True).tables[0].error
    else:
        error = loads.attempt(**bounds if step == "range" else {}).error
    assert "did not put there: the source lacks 1 of its keys" in error
    assert (form(99), 39) in destination.rows("t")


def test_a_table_that_shares_only_the_key_is_kept(source, destination):
    (loads := Loads(source, destination)).run()
    destination.sql("DROP TABLE t")
    destination.create("t", {"id": INT32, "note": TEXT}, theirs := [(1, "their"), (2, "own")])
    assert "would erase values in 'note'" in loads.attempt().error
    assert destination.rows("t") == theirs
    destination.sql("UPDATE t SET note = NULL")
    assert "columns have given way to others" in loads.attempt().error


@pytest.mark.parametrize(
    "change", ["UPDATE t SET v = 'edited' WHERE id = 0", "ALTER TABLE t DROP COLUMN w"]
)
def test_rows_that_left_the_source_are_no_strangers_beside_an_edit(new_store, destination, change):
    source = new_store("duckdb")
    source.create("t", COLUMNS | {"w": INT32}, [(n, str(n), n) for n in range(9)], key=["id"])
    copy(source, destination)
    destination.sql(change)
    source.sql("DELETE FROM t WHERE id > 2")
    copy(source, destination)
    assert destination.rows("t") == source.rows("t")


def test_a_table_with_no_key_that_was_filled_anew_is_kept(tmp_path, destination):
    (file := tmp_path / "t.csv").write_text("id,v\n1,one\n2,two\n")
    tablehaul.copy(str(file), destination.url).raise_for_failure()
    destination.sql("DELETE FROM t", "INSERT INTO t VALUES (1, 'their'), (2, 'own')")
    assert "did not put there" in tablehaul.copy(str(file), destination.url).tables[0].error


@pytest.mark.parametrize("step", ["none", "repair", "range", "after"])
def test_what_tablehaul_did_is_no_change_by_hand(source, destination, step):
    after = {"after": "DELETE FROM {{ target }} WHERE id = 2"} if step == "after" else {}
    (loads := Loads(source, destination, **after)).run()
    source.sql("UPDATE t SET v = 'other'")
    if step == "repair":
        tablehaul.verify(loads.pipeline, repair=True).raise_for_failure()
    elif step == "range":
        loads.run(since=1, until=2, column="id")
    source.sql("DELETE FROM t", "INSERT INTO t VALUES (5, 'five')")
    loads.run()
    assert destination.rows("t") == [(5, "five")]


def test_the_compaction_of_a_delta_table_is_no_change_by_hand(source, new_store):
    rows = [(n, str(n) * 99) for n in range(3, 3000)]
    source.insert("t", rows)
    loads = Loads(source, new_store("delta"), split={"column": "id", "step": 1000})
    loads.run()
    assert loads.destination.open("t").optimize.compact()["numFilesRemoved"] > 1
    source.sql("DELETE FROM t WHERE id < 3")
    loads.run()
    assert loads.destination.rows("t") == rows


@pytest.mark.parametrize("engine", ["duckdb", "mysql", "snowflake"])
def test_a_mask_leaves_no_hashes_to_hold_guesses_against(source, new_store, engine):
    (loads := Loads(source, new_store(engine))).run()
    loads.settings["columns"] = {"v": {"mask": "redact"}}
    loads.run()
    table, quote = (
        "_tablehaul_state" + "_history" * (engine != "snowflake"),
        loads.destination.quote,
    )
    stored = loads.destination.sql(f"SELECT {quote('state')} FROM {quote(table)}")
    assert sorted(len(json.loads(state)["witnesses"]) for (state,) in stored) == [0, 32]


def test_a_refresh_keeps_views_and_indexes(source, destination):
    copy(source, destination)
    destination.sql("CREATE VIEW ids AS SELECT id FROM t", "CREATE UNIQUE INDEX one_id ON t (id)")
    source.insert("t", [(3, "three")])
    copy(source, destination)
    assert destination.rows("ids") == [(1,), (2,), (3,)]
    with pytest.raises(Exception, match="(?i)unique|duplicate"):
        destination.insert("t", [(1, "again")])


def test_a_refresh_keeps_grants(source, postgres):
    copy(source, postgres)
    reader = type(postgres)(postgres.reader_url("password").format(password="password"))
    copy(source, postgres)
    assert reader.rows("t") == ROWS


@pytest.mark.parametrize("engine", SERVERS)
def test_an_older_snapshot_still_sees_the_old_rows(source, new_store, engine):
    destination = new_store(engine)
    copy(source, destination)
    destination.create("other", COLUMNS, [])
    source.sql("DELETE FROM t WHERE id = 1")
    level = ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"] * (engine == "postgres")
    with in_transaction(destination, *level, "SELECT * FROM other") as reader:
        copy(source, destination)
        reader.execute("SELECT count(*) FROM t")
        assert reader.fetchone() == (2,)


@pytest.mark.parametrize("engine", [*SERVERS, "sqlite"])
def test_a_refresh_never_cascades(source, new_store, engine):
    destination = new_store(engine)
    destination.create("t", COLUMNS, ROWS, key=["id"])
    destination.sql(
        "CREATE TABLE child (id int, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)",
        "INSERT INTO child VALUES (1)",
    )
    [table] = tablehaul.copy(source.url, destination.url, mode="replace").tables
    assert engine == "sqlite" or "mode: merge" in table.error
    copy(source, destination, mode="merge")
    assert destination.rows("child") == [(1,)]
    assert destination.rows("t") == ROWS


@pytest.mark.parametrize("engine", [*SERVERS, "duckdb"])
def test_a_narrower_column_is_widened_and_never_rounds(new_store, engine):
    source, destination = new_store("duckdb"), new_store(engine)
    row = (2**31 - 1, Decimal("1.2345"), datetime(2024, 1, 1, 0, 0, 0, 999_999), "abc   ")
    source.create("t", {"i": INT32, "d": Type("decimal", 6, 4), "ts": TIMESTAMP, "v": TEXT}, [row])
    seconds = {"postgres": "timestamp(0)", "mysql": "datetime", "duckdb": "timestamp_s"}[engine]
    destination.sql(
        f"CREATE TABLE t (i smallint NOT NULL, d decimal(9,2), ts {seconds}, v char(3), own int "
        f"DEFAULT 7)"
    )
    copy(source, destination)
    assert destination.rows("t") == [(*row, 7)]
    source.sql("UPDATE t SET i = NULL")
    with pytest.raises(tablehaul.BadValueError, match="'i', row 1: it is NULL"):
        copy(source, destination)


def test_a_column_of_another_kind_is_refused(source, destination):
    destination.sql("CREATE TABLE t (id float(7), v date)")
    with pytest.raises(tablehaul.DataError, match="cannot hold"):
        copy(source, destination)


def test_a_view_is_not_a_destination(source, destination):
    destination.sql("CREATE VIEW t AS SELECT 1 AS id")
    with pytest.raises(tablehaul.DataError, match="is a view"):
        copy(source, destination, mode="replace")


def test_a_table_without_transactions_is_refused(source, mysql):
    mysql.sql("CREATE TABLE t (id int, v text) ENGINE = MyISAM")
    with pytest.raises(tablehaul.DataError, match="ENGINE=InnoDB"):
        copy(source, mysql)


def test_zero_stays_zero_in_a_counting_column(source, mysql):
    source.insert("t", [(0, "zero")])
    mysql.sql("CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, v text)")
    copy(source, mysql)
    assert mysql.rows("t") == [(0, "zero"), *ROWS]


def test_a_trigger_that_drops_rows_fails_the_load(source, postgres):
    postgres.create("t", COLUMNS, [])
    postgres.sql(
        "CREATE FUNCTION odd() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN RETURN CASE WHEN NEW.id = 1 THEN NEW END; END'",
        "CREATE TRIGGER odd BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION odd()",
    )
    with pytest.raises(tablehaul.DataError, match="2 rows were staged but 1"):
        copy(source, postgres)
    assert postgres.rows("t") == []


def before(event, effect):
    """A PostgreSQL trigger on the table t."""
    return [
        f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {effect}; END'",
        f"CREATE TRIGGER f BEFORE {event} ON t FOR EACH ROW EXECUTE FUNCTION f()",
    ]


@pytest.mark.parametrize(
    ("engine", "statements", "mode", "message"),
    [
        ("postgres", before("UPDATE", "RETURN NULL"), "merge", "skips 1 of the updates"),
        ("postgres", ["CREATE RULE r AS ON UPDATE TO t DO INSTEAD NOTHING"], "merge", "skips 1"),
        (
            "sqlite",
            ["CREATE TRIGGER f BEFORE UPDATE ON t BEGIN SELECT RAISE(IGNORE); END"],
            "merge",
            "skips 1",
        ),
        ("postgres", before("INSERT", "NEW.id = -NEW.id; RETURN NEW"), "merge", "trigger"),
        ("postgres", before("INSERT", "NEW.id = -NEW.id; RETURN NEW"), "append", "cannot be found"),
        (
            "postgres",
            ["INSERT INTO t VALUES (2, 'two')", *before("INSERT", "RETURN NULL")],
            "merge",
            "trigger",
        ),
        (
            "mysql",
            ["CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW SET NEW.id = -NEW.id"],
            "merge",
            "cannot be found",
        ),
        (
            "sqlite",
            ["CREATE TRIGGER f AFTER INSERT ON t BEGIN DELETE FROM t WHERE id = 3; END"],
            "merge",
            "cannot be found",
        ),
    ],
)
def test_a_trigger_that_would_hide_or_double_a_row_fails_the_load(
    source, new_store, engine, statements, mode, message
):
    destination = new_store(engine)
    copy(source, destination, cursor="v", mode=mode)
    destination.sql(*statements)
    rows = destination.rows("t")
    source.sql("UPDATE t SET v = 'v' WHERE id = 2", "INSERT INTO t VALUES (3, 'w')")
    with pytest.raises(tablehaul.DataError, match=message):
        copy(source, destination, cursor="v", mode=mode)
    assert destination.rows("t") == rows


def test_a_trigger_may_fill_a_column_of_its_own(source, postgres):
    copy(source, postgres, cursor="v")
    postgres.sql(
        "ALTER TABLE t ADD own int", *before("INSERT OR UPDATE", "NEW.own = 7; RETURN NEW")
    )
    source.sql("UPDATE t SET v = 'v' WHERE id = 2", "INSERT INTO t VALUES (3, 'w')")
    copy(source, postgres, cursor="v")
    assert postgres.rows("t") == [(1, "one", None), (2, "v", 7), (3, "w", 7)]


def test_merge_updates_inserts_and_keeps(source, destination):
    copy(source, destination, cursor="v")
    destination.sql("ALTER TABLE t ADD COLUMN own int", "UPDATE t SET own = 7")
    source.sql(
        "DELETE FROM t WHERE id = 1", "UPDATE t SET v = 'new'", "INSERT INTO t VALUES (3, NULL)"
    )
    for _ in range(2):
        copy(source, destination, cursor="v")
        assert destination.rows("t") == [(1, "one", 7), (2, "new", 7), (3, None, None)]
    assert staging_left(destination) == []


def test_merge_on_a_key_of_text_and_null(source, destination):
    source.sql('ALTER TABLE t RENAME v TO "a?\'%s"')
    source.insert("t", [(3, None), (4, "ONE"), (5, "one ")])
    for key in (["a?'%s"], ["a?'%s"], ["a?'%s", "id"]):
        copy(source, destination, mode="merge", key=key)
        assert destination.rows("t") == source.rows("t")
    source.insert("t", [(6, "two")])
    with pytest.raises(tablehaul.DataError, match="several source rows have the key .*=two"):
        copy(source, destination, mode="merge", key="a?'%s")


def comments(store):
    kind = type(store).__name__
    if kind == "ParquetStore":
        schema = store.arrow("t").schema
        found = (part.metadata or {} for part in (schema, schema.field("v")))
        return tuple(metadata.get(b"comment", b"").decode() or None for metadata in found)
    mysql = "FROM information_schema.{} WHERE table_schema = DATABASE() AND table_name = 't'"
    queries = {
        "PostgresStore": "SELECT obj_description('t'::regclass), col_description('t'::regclass, 2)",
        "MysqlStore": f"SELECT (SELECT table_comment {mysql.format('tables')}), "
        f"(SELECT column_comment {mysql.format('columns')} AND column_name = 'v')",
        "DuckdbStore": "SELECT t.comment, c.comment FROM duckdb_tables() t "
        "JOIN duckdb_columns() c USING (table_oid) WHERE t.table_name = 't' AND column_name = 'v'",
    }
    return tuple(comment or None for comment in store.sql(queries[kind])[0])


def set_comments(store, of_table, of_column):
    of_table, of_column = (text.replace("'", "''") for text in (of_table, of_column))
    if type(store).__name__ == "MysqlStore":
        sql = f"ALTER TABLE t COMMENT '{of_table}', MODIFY v longtext COMMENT '{of_column}'"
        store.sql(sql.replace("\\", "\\\\"))
    else:
        store.sql(f"COMMENT ON TABLE t IS '{of_table}'", f"COMMENT ON COLUMN t.v IS '{of_column}'")


@pytest.mark.parametrize("start", [*SERVERS, "duckdb"])
@pytest.mark.parametrize("end", [*SERVERS, "duckdb", "parquet"])
def test_comments_follow_the_source(new_store, start, end):
    source, destination = new_store(start), new_store(end)
    source.create("t", COLUMNS, ROWS)
    for texts in (("It's 100%s; --", "back\\slash\né"), ("changed", "COMMENT 'too'"), ("", "")):
        set_comments(source, *texts)
        for _ in range(2):
            copy(source, destination)
            assert comments(destination) == tuple(text or None for text in texts)


@pytest.mark.parametrize("engine", [*SERVERS, "duckdb"])
def test_comments_written_in_the_destination_stay(source, new_store, engine):
    destination = new_store(engine)
    set_comments(source, "theirs", "theirs")
    copy(source, destination)
    set_comments(destination, "ours", "ours")
    set_comments(source, "changed", "changed")
    copy(source, destination)
    assert comments(destination) == ("ours", "ours")


def test_state_and_its_history_are_in_the_destination(source, destination):
    runs = [copy(source, destination).run_id for _ in range(2)]
    columns = "source, source_table, destination_table, format, version"
    [state] = destination.sql(f"SELECT {columns} FROM _tablehaul_state")
    assert state == (source.path.stem, "t", "t", 1, runs[1])
    assert destination.sql("SELECT count(*) FROM _tablehaul_chunks") == [(0,)]
    assert {
        row[0] for row in destination.sql("SELECT version FROM _tablehaul_state_history")
    } == set(runs)
    destination.sql("UPDATE _tablehaul_state SET format = 2")
    with pytest.raises(tablehaul.UnsupportedError, match="newer tablehaul"):
        copy(source, destination)


def test_a_type_that_rewrites_values_does_not_keep_its_place(new_store):
    source, destination = new_store("postgres"), new_store("postgres")
    source.sql("CREATE TABLE t (j jsonb, z timetz(0), n numeric(5,-1), id int)")
    for mode in ("replace", "append"):
        copy(source, destination, mode=mode, to=mode)
    destination.sql("ALTER TABLE replace ADD PRIMARY KEY (id)")
    source.sql(
        "ALTER TABLE t ALTER j TYPE json, ALTER z TYPE timetz, ALTER n TYPE int2, ALTER id TYPE "
        "int8",
        """INSERT INTO t VALUES ('{"b":1, "a":1,"a":2}', '10:00:00.55+02', 69, 1)""",
    )
    for mode in ("replace", "append"):
        copy(source, destination, mode=mode, to=mode)
        assert destination.sql(f"SELECT t::text FROM {mode} t") == source.sql(
            "SELECT t::text FROM t"
        )


def test_a_replaced_column_changes_type_under_its_constraints(source, postgres):
    copy(source, postgres)
    postgres.sql("ALTER TABLE t ADD PRIMARY KEY (v)")
    source.sql("ALTER TABLE t ALTER v TYPE DATE USING DATE '2024-01-01' + id")
    copy(source, postgres)
    assert postgres.column_types("t")["v"] == "date"


def test_a_domain_of_the_same_name_may_be_narrower(new_store):
    source, destination = new_store("postgres"), new_store("postgres")
    for store, scale in ((source, 3), (destination, 1)):
        store.sql(f"CREATE DOMAIN amount AS numeric(10,{scale})", "CREATE TABLE t (v amount)")
    source.sql("INSERT INTO t VALUES (1.255)")
    copy(source, destination)
    assert destination.rows("t") == [(Decimal("1.255"),)]


def test_a_column_of_whole_numbers_is_widened_for_a_fraction(postgres, duckdb):
    postgres.sql("CREATE TABLE t AS SELECT 1.255 AS v")
    duckdb.sql("CREATE TABLE t (v BIGNUM)")
    copy(postgres, duckdb)
    assert duckdb.rows("t") == [(Decimal("1.255"),)]


def test_floats_already_loaded_never_become_text(postgres, destination):
    postgres.sql("CREATE TABLE t AS SELECT 0.1::float8 + 0.2 AS v")
    copy(postgres, destination, mode="append")
    postgres.sql("ALTER TABLE t ALTER v TYPE text")
    with pytest.raises(tablehaul.DataError, match="--rebuild"):
        copy(postgres, destination, mode="append")
    assert destination.rows("t") == [(0.1 + 0.2,)]


def test_a_constraint_that_replaces_rows_fails_the_load(source, sqlite):
    source.insert("t", [(3, "ONE")])
    sqlite.sql("CREATE TABLE t (id INTEGER, v TEXT COLLATE NOCASE UNIQUE ON CONFLICT REPLACE)")
    with pytest.raises(tablehaul.ConnectorError, match="UNIQUE"):
        copy(source, sqlite)


def test_a_view_in_the_way_of_a_wider_type_is_named(source, postgres):
    copy(source, postgres, mode="append")
    postgres.sql("CREATE VIEW ids AS SELECT id FROM t")
    source.sql("DROP TABLE t", "CREATE TABLE t AS SELECT 1::BIGINT AS id")
    with pytest.raises(tablehaul.DataError, match="view ids.*Drop the view"):
        copy(source, postgres, mode="append")


def test_a_rebuild_does_not_take_away_row_level_security(sqlite, postgres):
    sqlite.sql("CREATE TABLE t AS SELECT 1 AS id")
    loads = Loads(sqlite, postgres)
    loads.run()
    postgres.sql("ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    assert "lose the table's row-level security" in loads.attempt(rebuild=True).error
    loads.run(full_refresh=True)
    assert postgres.sql("SELECT relrowsecurity FROM pg_class WHERE relname = 't'") == [(True,)]


@pytest.mark.parametrize("settings", [{}, {"mode": "merge"}], ids=["replace", "full refresh"])
@pytest.mark.parametrize("engine", [*SQL_ENGINES, *WAREHOUSES])
def test_a_replace_keeps_from_erasing_a_column_of_the_users(source, new_store, engine, settings):
    destination = new_store(engine)
    loads, options = Loads(source, destination, **settings), {"full_refresh": bool(settings)}
    loads.run()
    destination.sql("ALTER TABLE t ADD COLUMN score INTEGER")
    loads.run(**options)
    destination.sql("UPDATE t SET score = 5 WHERE id = 1")
    assert "would erase values in 'score'" in loads.attempt(**options).error.lower()
    assert destination.rows("t") == [(1, "one", 5), (2, "two", None)]
    assert staging_left(destination) == []
    destination.sql("UPDATE t SET v = 'damaged' WHERE id = 1")
    tablehaul.verify(loads.pipeline, repair=True).raise_for_failure()
    assert destination.rows("t") == [(1, "one", 5), (2, "two", None)]
    loads.settings["mode"] = "replace"
    loads.run()
    assert destination.rows("t") == [(1, "one", None), (2, "two", None)]


@pytest.mark.parametrize(
    "settings", [{}, {"cursor": "id"}, {"cursor": "id", "mode": "append"}], ids=str
)
def test_a_column_that_the_source_gains_does_not_overwrite_the_users(source, destination, settings):
    loads = Loads(source, destination, **settings)
    loads.run()
    destination.sql("ALTER TABLE t ADD COLUMN score INTEGER", "UPDATE t SET score = 5 WHERE id = 1")
    source.sql("ALTER TABLE t ADD COLUMN score INTEGER", "UPDATE t SET score = 7")
    assert "the source has gained a column 'score'" in loads.attempt().error
    assert destination.rows("t") == [(1, "one", 5), (2, "two", None)]
    destination.sql("UPDATE t SET score = NULL")
    loads.run()
    loads.run(verify=True)
    assert destination.rows("t") == [(1, "one", 7), (2, "two", 7)]


@pytest.mark.parametrize("engine", [*SQL_ENGINES, "redshift", "snowflake", "generic-sqlite"])
def test_a_column_with_a_default_stops_a_replace_only_once_it_is_edited(source, new_store, engine):
    destination = new_store(engine)
    columns = {
        "seen BOOLEAN DEFAULT FALSE": "TRUE",
        "price DECIMAL(8,2) DEFAULT 0": "1.5",
        "ratio FLOAT DEFAULT 0.1": "id",
        "due DATE DEFAULT '9999-12-31'": "'2025-01-31'",
        "phase VARCHAR(20) DEFAULT 'new (user)'": "'done'",
    }
    if engine in SQL_ENGINES:
        columns["tags JSON DEFAULT '{}'"] = "'[1]'"
    loads = Loads(source, destination)
    loads.run()
    destination.sql(*(f"ALTER TABLE t ADD COLUMN {column}" for column in columns))
    loads.run()
    edits = {column.split()[0]: value for column, value in columns.items()}
    destination.sql(f"UPDATE t SET {', '.join(map(' = '.join, edits.items()))}")
    edited = destination.rows("t")
    assert f"erase values in {', '.join(map(repr, edits))}," in loads.attempt().error.lower()
    assert "erase values" in tablehaul.plan(loads.pipeline).tables[0].error
    assert destination.rows("t") == edited


def test_columns_that_fill_themselves_stop_no_replace(source, destination):
    engine = destination.url.partition(":")[0]
    destination.sql(
        "CREATE TABLE t (id INTEGER, v TEXT, late TEXT, marked TEXT, "
        "loaded_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP)",
        *{
            "postgresql": [
                "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS "
                "$$BEGIN NEW.marked = 'x'; RETURN NEW; END$$",
                "CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()",
            ],
            "mysql": ["CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW SET NEW.marked = 'x'"],
            "sqlite": ["CREATE TRIGGER f AFTER INSERT ON t BEGIN UPDATE t SET marked = 'x'; END"],
        }.get(engine, []),
    )
    loads = Loads(source, destination, after="UPDATE t SET late = 'yes' WHERE id > 1")
    loads.run()
    source.sql("UPDATE t SET id = 0 WHERE id = 2")
    loads.run()
    assert [row[:3] for row in destination.rows("t")] == [(0, "two", None), (1, "one", None)]


_READERS = {
    "an audit": (
        "AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION f()",
        "INSERT INTO log (note) VALUES (NEW.note); UPDATE log SET note = NEW.note;",
    ),
    "a test": (
        "BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION f()",
        "IF NEW.note = 'x' OR NEW.note = 'y' THEN NEW.v := NEW.note; END IF;",
    ),
    "a search index": (
        "BEFORE INSERT ON t FOR EACH ROW "
        "EXECUTE FUNCTION tsvector_update_trigger(words, 'pg_catalog.simple', v, note)",
        "",
    ),
}


@pytest.mark.parametrize(("trigger", "body"), _READERS.values(), ids=_READERS)
def test_a_column_that_is_only_read_does_not_fill_itself(source, postgres, trigger, body):
    after = "UPDATE log SET note = 'loaded' -- UPDATE t SET note = 'old'"
    loads = Loads(source, postgres, after=after)
    postgres.sql("CREATE TABLE log (note text)")
    loads.run()
    postgres.sql(
        "ALTER TABLE t ADD note text, ADD words tsvector, ADD spare varchar(9) DEFAULT NULL",
        f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body} RETURN NEW; END$$",
        f"CREATE TRIGGER f {trigger}",
    )
    loads.run()
    postgres.sql("UPDATE t SET note = 'vip' WHERE id = 1")
    assert "would erase values in 'note'," in loads.attempt().error


def test_edits_of_columns_whose_defaults_are_fixed(source, destination):
    empty = "json_build_object()" if "postgres" in destination.url else "json_object()"
    loads = Loads(source, destination)
    destination.sql(
        f"CREATE TABLE t (id INTEGER, v TEXT, tags JSON DEFAULT ({empty}), ok INTEGER DEFAULT 1)"
    )
    for _ in range(2):
        loads.run()
    destination.sql("""UPDATE t SET tags = '{"a":1}', ok = NULL WHERE id = 1""")
    assert "would erase values in 'tags', 'ok'," in loads.attempt().error


@pytest.mark.parametrize("engine", [*SQL_ENGINES, "delta"])
def test_a_file_that_changes_erases_no_column_of_the_users(desk, new_store, engine):
    from deltalake import Field

    store = new_store(engine)
    loads = arriving(desk, store, mode="append")
    for name, id in (("a.csv", 1), ("b.csv", 2)):
        desk.write(name, f"id\n{id}\n")
    loads.run()
    if engine == "delta":
        store.open("t").alter.add_columns(Field("score", "long"))
        store.open("t").update(new_values={"score": 5}, predicate="id = 1")
    else:
        store.sql("ALTER TABLE t ADD COLUMN score INTEGER", "UPDATE t SET score = 5 WHERE id = 1")
    desk.write("b.csv", "id\n2\n3\n")
    loads.run()
    desk.write("a.csv", "id\n1\n4\n")
    assert "a file's rows would erase values in 'score'" in loads.attempt().error
    assert [(row[0], row[-1]) for row in store.rows("t")] == [(1, 5), (2, None), (3, None)]
    loads.settings["changed_files"] = "replace"
    loads.run()
    assert loads.ids() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("engine", "after"),
    [
        ("mysql", "UPDATE IGNORE (SELECT 1 AS n) l JOIN t ON l.n = t.id SET t.c = 'x'"),
        ("sqlite", "update [t] set [c] = 'x'"),
        ("duckdb", "UPDATE t SET v = replace(v, ';', ''), c = 'x'"),
        ("postgres", "DO $$BEGIN EXECUTE format('update %I set c = %L', 't', 'x'); END$$"),
    ],
)
def test_other_spellings_of_filling_a_column(source, new_store, engine, after):
    destination = new_store(engine)
    destination.sql("CREATE TABLE t (id INTEGER, v TEXT, c TEXT)")
    loads = Loads(source, destination, after=after)
    loads.run()
    loads.run()
    assert destination.rows("t")[0] == (1, "one", "x")
