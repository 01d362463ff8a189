"""A cursor on a view or a query, when what lies beneath it changes."""

from datetime import date

import pytest

from tablehaul.testing.samples import DATE, INT32
from tests.conftest import SQL_ENGINES
from tests.loads import Loads

COLUMNS = {"id": INT32, "day": DATE, "v": INT32}
ROWS = [(n, date(2024, n, 1), n) for n in (1, 2, 3)]


@pytest.mark.parametrize("engine", [*SQL_ENGINES, "mssql"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"mode": "append"}, {"query": "SELECT * FROM inner_view"}],
    ids=["merge", "append", "query"],
)
def test_a_view_that_is_redefined_is_read_whole(new_store, duckdb, engine, settings):
    source = new_store(engine)
    source.create("base", COLUMNS, ROWS, key=["id"])

    def define(lowest):
        create = "CREATE OR REPLACE"
        if engine == "sqlite":
            source.sql("DROP VIEW IF EXISTS inner_view")
            create = "CREATE"
        source.sql(f"{create} VIEW inner_view AS SELECT * FROM base WHERE id >= {lowest}")

    define(2)
    source.sql("CREATE VIEW t AS SELECT * FROM inner_view")
    loads = Loads(source, duckdb, cursor="day", key="id", lookback="1 day", **settings)
    for _ in range(2):
        define(2)
        assert not loads.run().notes
    define(1)
    assert "a view or policy has changed" in loads.run(verify=True).notes[0]
    assert loads.ids() == [1, 2, 3]


@pytest.mark.parametrize(
    "settings", [{}, {"query": "SELECT base.* FROM base JOIN small USING (id)"}], ids=str
)
def test_a_merge_follows_a_migration_of_the_largest_table_beneath_it(postgres, duckdb, settings):
    postgres.sql(
        "CREATE TABLE base AS SELECT id, DATE '2020-01-01' + id AS day, id AS v "
        "FROM generate_series(1, 1000) id",
        "CREATE TABLE small AS SELECT generate_series(1, 9) AS id",
        "CREATE VIEW t AS SELECT id, day FROM base",
    )
    loads = Loads(postgres, duckdb, cursor="day", key="id", **settings)
    loads.run()
    postgres.sql("TRUNCATE small", "INSERT INTO small SELECT generate_series(1, 9)")
    assert not loads.run().notes
    postgres.sql("ALTER TABLE base ALTER v TYPE int USING v * 100")
    assert "altered or rewritten" in loads.run(verify=True).notes[0]


def test_a_view_that_is_redefined_doubles_no_row_that_has_no_key(postgres, duckdb):
    postgres.create("base", COLUMNS, ROWS)
    postgres.sql("CREATE VIEW t AS SELECT day, v FROM base")
    loads = Loads(postgres, duckdb, cursor="day", mode="append")
    loads.run()
    postgres.sql("CREATE OR REPLACE VIEW t AS SELECT day, v * 100 AS v FROM base")
    assert "would keep both forms" in loads.attempt().error


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
def test_a_user_who_may_only_select_from_the_view(new_store, duckdb, engine):
    source = new_store(engine)
    source.create("base", COLUMNS, ROWS)
    source.sql("CREATE VIEW hidden AS SELECT * FROM base", "CREATE VIEW t AS SELECT * FROM hidden")
    if engine == "postgres":
        source.sql("CREATE SCHEMA private")
        source.sql(*(f"ALTER TABLE {name} SET SCHEMA private" for name in ("base", "hidden")))
    loads = Loads(source, duckdb, cursor="day", key="id")
    loads.url = source.reader_url("password").format(password="password")
    assert ("may not see how the view" in str(loads.run().notes)) == (engine == "mysql")
    assert not loads.run().notes and loads.ids() == [1, 2, 3]
