"""What a pipeline file can say, and what it is told when it says something else."""

import json

import pytest

import tablehaul
from tablehaul.testing.stores import DuckdbStore
from tests.forking import run_command
from tests.loads import Loads
from tests.stores import SqliteStore


@pytest.fixture
def shop(tmp_path):
    store = SqliteStore(tmp_path / "shop.db")
    for name in ("customers", "orders", "tmp_orders", "2024", "no"):
        store.sql(
            f'CREATE TABLE "{name}" (id INTEGER PRIMARY KEY, name TEXT, Password TEXT)',
            f"INSERT INTO \"{name}\" VALUES (1, '{name}', 'x'), (2, 'second', 'y')",
        )
    return store


@pytest.fixture
def warehouse(tmp_path):
    return DuckdbStore(tmp_path / "warehouse.duckdb")


@pytest.fixture
def load(shop, write_file):
    def load(entries, **options):
        file = write_file(
            f"destination: warehouse.duckdb\nsources:\n  shop:\n    url: shop.db\n"
            f"    tables: {entries}\n"
        )
        return tablehaul.run(file, **options)

    return load


def loaded(result):
    return {table.table: table.destination for table in result.raise_for_failure().tables}


def test_table_settings(load, warehouse):
    load(
        """{customers: {to: 'crm.{source}_{table}', select: [name, id], where: id > 1},
            orders: {exclude: password, columns: {id: {rename: order id, type: text}}}}"""
    ).raise_for_failure()
    assert warehouse.sql("FROM crm.shop_customers") == [("second", 2)]
    assert warehouse.read("orders") == (["order id", "name"], [("1", "orders"), ("2", "second")])


def test_names_that_look_like_other_things_stay_names(load):
    assert loaded(load("[2024, no]")) == {"2024": "main.2024", "no": "main.no"}


def test_wildcards(load, shop):
    tables = "{'*': {except: [no, '20*']}, 'tmp_*': {enabled: false}, orders: {to: sales}}"
    assert loaded(load(tables)) == {"customers": "main.customers", "orders": "main.sales"}
    shop.sql("CREATE TABLE fresh (id)", "CREATE VIEW a_view AS SELECT 1")
    assert loaded(load(tables)).keys() == {"customers", "orders", "fresh"}


def test_defaults_give_way_but_exclusions_add_up(shop, warehouse, write_file):
    file = write_file("""
        destination: {url: warehouse.duckdb, schema: raw}
        defaults: {exclude: [password, not_everywhere], where: id = 1, to: "all_{table}"}
        sources:
          shop:
            url: shop.db
            defaults: {to: "shop_{table}"}
            tables:
              customers:
              orders: {exclude: name, where: null}
          unused:
            enabled: false
            url: ${NOT_SET_ANYWHERE}
            tables: ["*"]
    """)
    tablehaul.run(file).raise_for_failure()
    assert warehouse.sql("FROM raw.shop_customers") == [(1, "customers")]
    assert warehouse.sql("FROM raw.shop_orders") == [(1,), (2,)]


def test_choosing_tables_for_one_run(load):
    assert loaded(load("['*']", tables=["orders", "shop.no"])).keys() == {"orders", "no"}
    assert loaded(load("[orders, missing, no]", tables="*rders")).keys() == {"orders"}
    with pytest.raises(tablehaul.ConfigError, match="no table 'ordrs'. Did you mean 'orders'"):
        load("[orders]", tables="ordrs")
    with pytest.raises(tablehaul.ConfigError, match="enabled: false"):
        load("{orders: {enabled: false}}", tables="orders")
    with pytest.raises(tablehaul.ConfigError, match="no source 'shp'. Did you mean 'shop'"):
        load("[orders]", sources="shp")


def test_includes(shop, write_file, monkeypatch):
    write_file("destination: {url: elsewhere.duckdb, schema: raw}", "parts/base.yml")
    write_file("sources: {shop: {url: shop.db, include: 'tables_*.yml'}}", "parts/shop.yml")
    write_file("tables: {orders: {to: a}}", "parts/tables_1.yml")
    write_file("tables: {customers: }", "parts/tables_2.yml")
    file = write_file("""
        include: [parts/base.yml, parts/shop.yml]
        destination: {url: warehouse.duckdb}
        sources: {shop: {tables: {orders: {to: b}}}}
    """)
    monkeypatch.chdir("/")
    assert loaded(tablehaul.run(file)) == {"orders": "raw.b", "customers": "raw.customers"}
    assert file.with_name("warehouse.duckdb").exists()
    for text, message in (
        ("tables:\n  customers: {wher: x}", r"tables_2.yml:2: unknown key 'wher'"),
        ("tables: {orders: {to: c}}", "orders.to is set differently"),
        ("include: shop.yml", "circle"),
        ("include: nothing.yml", "tables_2.yml:1: no file matches"),
    ):
        write_file(text, "parts/tables_2.yml")
        with pytest.raises(tablehaul.ConfigError, match=message):
            tablehaul.load_pipeline(file)


def test_anchors_and_merge_keys(load):
    result = load("{orders: &first {where: id = 1, to: a}, customers: {<<: *first, to: b}}")
    assert [(t.destination, t.rows) for t in result.tables] == [("main.a", 1), ("main.b", 1)]


def test_a_variable_cannot_change_the_files_structure(load, monkeypatch):
    monkeypatch.setenv("NAME", "x, mode: append} # ${OTHER")
    result = load("{orders: {to: '${NAME}'}, no: {to: '${UNSET:-fallback} $${kept'}}")
    assert loaded(result) == {
        "orders": "main.x, mode: append} # ${OTHER",
        "no": "main.fallback ${kept",
    }
    assert result.tables[0].mode == "replace"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(shop, tmp_path, encoding):
    text = (
        "destination: w.duckdb\r\nsources:\r\n  é:\r\n    url: shop.db\r\n    tables:\r\n      "
        "orders:\r\n"
    )
    (tmp_path / "p.yml").write_bytes(text.encode(encoding))
    assert tablehaul.run(tmp_path / "p.yml").tables[0].name == "é.orders"


START = "destination: w.duckdb\nsources:\n  shop:\n    url: shop.db\n    tables:\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            START + "      orders: {cursr: a}",
            "yml:6: unknown key 'cursr' in sources.shop.tables.orders. Did you mean 'cursor'?",
        ),
        (
            START.replace("url", "ulr") + "      orders:",
            "yml:4: unknown key 'ulr' in sources.shop. Did you mean 'url'?",
        ),
        (
            START + "      orders: {mode: upsert}",
            "yml:6: sources.shop.tables.orders.mode: should be 'replace', 'append' or 'merge'",
        ),
        (START + "      orders: {enabled: maybe}", "should be true or false"),
        (START + "      orders: {to: '{tabel}'}", "{tabel} is unknown"),
        (START + "      orders: {except: [a]}", "use `exclude`"),
        (
            START + "      orders: {where: '${UNSET_THING}'}",
            "yml:6: the environment variable UNSET_THING is not set",
        ),
        (
            START.replace("shop.db", "${UNSET_URL}") + "      orders:",
            "yml:4: the environment variable UNSET_URL is not set",
        ),
        (START + "      orders:\n      orders:", "yml:7: 'orders' is written twice"),
        (START + "      *:", 'needs quotes, as in "*"'),
        (START + "\torders:", "yml:6: not valid YAML: indent with spaces"),
        (START + "      orders:\n        to: {table}_raw", "yml:7: not valid YAML"),
        (START, "yml:5: sources.shop.tables"),
        (
            START.replace("shop.db", "postgress://u:hunter22@h/d") + "      t:",
            "Did you mean 'postgresql'?",
        ),
        (
            START.replace("shop.db", "postgresql://u:hunter22/d") + "      t:",
            "host or port is malformed",
        ),
        (
            START.replace("shop.db", "postgresql://u:hunter22@h/d: x") + "      t:",
            "yml:4: not valid YAML",
        ),
        (START.replace("w.duckdb", "out.xml") + "      t:", "can only be read"),
        (START.replace("w.duckdb", "shop.db") + "      t:", "both the source and the destination"),
        (
            START + "      orders:\n        where:",
            "yml:7: sources.shop.tables.orders.where: is empty",
        ),
        (START.replace("url: ", "url:\xa0") + "      orders:", "no-break spaces"),
        ("sources: {}", "`destination` is missing"),
        ("", "expected keys such as"),
        ("a: &a [*a]", "levels"),
        ("#" * 5_000_000, "over 4 MB"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_wrong_file_names_the_cause(write_file, text, message):
    done = run_command("check", "--offline", "--json", write_file(text))
    assert done.status == 2
    assert message in done.err and message in json.loads(done.out)["error"]
    assert "Traceback" not in done.err and "hunter22" not in done.out + done.err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("exclude: pasword", "`exclude` names 'pasword'.*Did you mean 'Password'"),
        ("select: [id, nme]", "`select` names 'nme'"),
        ("exclude: '*'", "no column is left"),
        ("columns: {id: {rename: name}}", "two columns would be named 'name'"),
        ("where: nonsense > 1", "no such column: nonsense"),
        ("cursor: nme", "`cursor` names 'nme'"),
        ("where: '\"nme\" <> 1'", "no such column: nme"),
        ("cursor: name, lookback: 5", "is a time, such as"),
        ("cursor: id, lookback: 5m", "a plain number"),
        ("mode: merge, exclude: id", "key column 'id'"),
    ],
)
def test_one_wrong_table_does_not_stop_the_others(load, settings, message):
    result = load(f"{{orders: {{{settings}}}, customers: }}")
    assert [table.status for table in result.tables] == ["failed", "ok"]
    with pytest.raises(tablehaul.TablehaulError, match=message):
        result.raise_for_failure()


def test_exclude_leaves_out_every_spelling(postgres, duckdb):
    postgres.sql('CREATE TABLE t AS SELECT 1 AS id, 2 AS ssn, 3 AS "SSN"')
    source = {"url": postgres.url, "tables": {"t": {"exclude": "ssn"}}}
    tablehaul.run({"destination": duckdb.url, "sources": {"s": source}})
    assert duckdb.rows("t") == [(1,)]


def test_a_copy_from_another_database_of_the_same_name(shop, warehouse, tmp_path):
    (tmp_path / "us").mkdir()
    other = SqliteStore(tmp_path / "us/shop.db")
    other.sql("CREATE TABLE orders AS SELECT 9 AS id")
    tablehaul.copy(shop.url, warehouse.url, tables="orders").raise_for_failure()
    assert "holds rows from" in tablehaul.copy(other.url, warehouse.url).tables[0].error
    assert not tablehaul.copy(shop.url, warehouse.url, tables="customers", to="orders").ok
    assert warehouse.rows("orders")[0][1] == "orders"
    with pytest.raises(tablehaul.ConfigError, match="`tables` is empty"):
        tablehaul.copy(shop.url, warehouse.url, tables=[])


def test_colliding_names_are_distinct_and_stable(postgres, duckdb):
    def run(*statements):
        postgres.sql(*statements)
        names = loaded(tablehaul.copy(postgres.url, duckdb.url, tables="*.*"))
        for table, target in names.items():
            assert duckdb.rows(target.removeprefix("main.")) == [(table,)]
        return names

    create = "CREATE TABLE {0} AS SELECT replace('{0}', '\"', '') AS v"
    first = run("CREATE SCHEMA a; CREATE SCHEMA b", create.format("b.users"))
    second = run(*map(create.format, ("a.users", "users", '"Users"')))
    third = run("DROP TABLE b.users")
    assert first == {"b.users": "main.users"}
    assert second["b.users"] == "main.users" and second["a.users"] == "main.a_users"
    assert len({name.lower() for name in second.values()}) == 4
    assert third.items() < second.items()


def test_two_sources_with_one_table_name(shop, warehouse, write_file):
    other = SqliteStore(shop.path.with_name("other.db"))
    other.sql("CREATE TABLE orders AS SELECT 'other' AS v")
    file = write_file(START + "      orders:\n  other: {url: other.db, tables: [orders]}")
    assert loaded(tablehaul.run(file, sources="other")) == {"orders": "main.orders"}
    assert loaded(tablehaul.run(file, sources="shop")) == {"orders": "main.shop_orders"}
    assert [t.destination for t in tablehaul.run(file).tables] == [
        "main.shop_orders",
        "main.orders",
    ]


def test_a_renamed_source_keeps_its_tables(shop, write_file):
    for name in ("shop", "store", "shop"):
        file = write_file(START.replace("  shop:", f"  {name}:") + "      orders:")
        assert loaded(tablehaul.run(file)) == {"orders": "main.orders"}


@pytest.mark.parametrize("engine", ["duckdb", "mysql", "sqlite"])
def test_columns_that_differ_only_in_case_stay_apart(postgres, new_store, engine):
    destination = new_store(engine)
    postgres.sql("""CREATE TABLE t AS SELECT 'lower' AS a, 'upper' AS "A" """)
    tablehaul.copy(postgres.url, destination.url, mode="append").raise_for_failure()
    postgres.sql("ALTER TABLE t DROP a")
    tablehaul.copy(postgres.url, destination.url, mode="append").raise_for_failure()
    assert destination.rows("t") == [("lower", "upper"), (None, "upper")]


def test_column_names_that_postgres_keeps_or_cuts(duckdb, postgres):
    long = "é" * 40
    duckdb.sql(f"CREATE TABLE t AS SELECT 1 AS xmin, 2 AS {long}a, 3 AS {long}b")
    for _ in range(2):
        tablehaul.copy(duckdb.url, postgres.url).raise_for_failure()
    assert postgres.rows("t") == [(1, 2, 3)]


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
def test_a_source_is_never_its_own_destination(new_store, engine):
    store = new_store(engine)
    store.sql("CREATE TABLE t AS SELECT 1 AS id")
    by_another_name = store.url.replace("127.0.0.1", "localhost")
    with pytest.raises(tablehaul.ConfigError, match="is a source table"):
        tablehaul.copy(store.url, by_another_name, mode="replace", where="id = 2")
    for _ in range(2):
        result = tablehaul.copy(store.url, by_another_name, to="copy_of_{table}")
        assert loaded(result).keys() == {"t"}
    assert store.rows("t") == store.rows("copy_of_t") == [(1,)]


def test_a_plan_for_a_duckdb_file_that_is_not_there_yet(sqlite, write_file, tmp_path):
    sqlite.sql("CREATE TABLE t AS SELECT 1 AS id")
    table = {"columns": {"mood": {"value": "\N{GRINNING FACE}"}}}
    job = {"destination": "new.ddb", "sources": {"s": {"url": sqlite.url, "tables": {"t": table}}}}
    file = write_file(json.dumps(job))
    assert '"new"."main"' in str(tablehaul.plan(file).raise_for_failure().tables[0].plan)
    tablehaul.run(file).raise_for_failure()
    assert DuckdbStore(tmp_path / "new.ddb").rows("t") == [(1, "\N{GRINNING FACE}")]


@pytest.mark.parametrize("engine", ["postgres", "duckdb"])
def test_a_copy_takes_the_tables_of_every_schema(new_store, engine):
    source, destination = new_store(engine), new_store("duckdb")
    source.sql("CREATE SCHEMA sales")
    for number, name in enumerate(["orders", "sales.orders", "sales.leads"]):
        source.sql(f"CREATE TABLE {name} AS SELECT {number} AS id")
    tablehaul.copy(source.url, destination.url).raise_for_failure()
    held = [destination.rows(name) for name in ("orders", "sales_orders", "leads")]
    assert held == [[(0,)], [(1,)], [(2,)]]


@pytest.mark.parametrize(
    "url",
    [
        "$WAREHOUSE_URL",
        "%WAREHOUSE_URL%",
        "$(WAREHOUSE_URL)/raw",
        "{{ env_var('WAREHOUSE_URL') }}",
        "Server=db;Database=dw;User Id=me;Password=hunter2secret",
        "DRIVER={ODBC Driver 18};SERVER=db;UID=me;PWD=hunter2secret",
        "Server=db;Database=dw;Trusted_Connection=True",
        "host=db dbname=dw",
    ],
)
def test_a_variable_or_a_connection_string_is_not_taken_for_a_path(sqlite, write_file, url):
    sqlite.sql("CREATE TABLE t AS SELECT 1 AS id")
    for source, destination in ((sqlite.url, url), (url, "w.duckdb")):
        sources = {"s": {"url": source, "tables": ["t"]}}
        file = write_file(json.dumps({"destination": destination, "sources": sources}))
        done = run_command("run", file)
        said = " ".join((done.out + done.err).split())
        assert "${WAREHOUSE_URL}" in said or "engine://user" in said
        assert "hunter2" not in said and not (file.parent / url).exists()


@pytest.mark.parametrize(
    "settings",
    [
        {"where": "region = '{{ vars.region }}'"},
        {"filter": "day = '{{ds}}'"},
        {"where": "{% if cursor.old %} id > 1 {% endif %}"},
        {"path": "{{ ds }}/*.csv"},
        {"columns": {"run": {"value": "{{ run.id }}"}}},
        {"http": {"params": {"since": "{{ cursor.old }}"}}},
    ],
    ids=str,
)
def test_a_template_is_refused_where_it_would_be_text(sqlite, duckdb, settings):
    sqlite.sql("CREATE TABLE t AS SELECT 1 AS id, 'EU' AS region, '' AS day")
    with pytest.raises(tablehaul.ConfigError, match="is no template"):
        Loads(sqlite, duckdb, **settings).attempt()


def test_other_braces_in_a_condition_are_text(sqlite, duckdb):
    sqlite.sql("CREATE TABLE t AS SELECT '{{a,b}}' AS v")
    assert Loads(sqlite, duckdb, where="v LIKE '{%' AND v = '{{a,b}}'").run().rows == 1


def test_a_start_needs_a_cursor(sqlite, duckdb):
    sqlite.sql("CREATE TABLE t AS SELECT 1 AS id")
    assert "needs a `cursor`" in Loads(sqlite, duckdb, start_at=5).attempt().error


@pytest.mark.parametrize("name", ["csv", "json", "parquet", "xlsx", "db", "a.csv", 'a"b'])
def test_a_duckdb_table_may_be_named_like_a_file(sqlite, duckdb, name):
    quoted = '"' + name.replace('"', '""') + '"'
    sqlite.sql(f"CREATE TABLE {quoted} AS SELECT 1 AS id")
    for _ in range(2):
        tablehaul.copy(sqlite.url, duckdb.url).raise_for_failure()
    assert duckdb.sql(f"FROM {quoted}") == [(1,)]
