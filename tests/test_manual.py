"""The examples in the README and the manual, run against a shop that has what they name."""

import json
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

import tablehaul
from tablehaul import plugins
from tests.forking import run_command
from tests.stores import SqliteStore

ROOT = Path(__file__).parent.parent
SHOP = """
CREATE SCHEMA audit; CREATE SCHEMA catalog;
CREATE TABLE customers (id int PRIMARY KEY, "EMail" text, notes text, balance numeric,
    password_hash text, country text, updated_at timestamp);
CREATE TABLE orders (id int PRIMARY KEY, total int, region text, country text, placed_on date,
    created_at timestamp, updated_at timestamp);
CREATE TABLE events (id int PRIMARY KEY, batch_id int);
CREATE TABLE audit.events (id int PRIMARY KEY);
CREATE TABLE batches AS SELECT 1 AS id, true AS finished;
CREATE TABLE catalog.items AS SELECT 1 AS id;
CREATE TABLE log_2025 AS SELECT 1 AS id;
CREATE TABLE export_log AS SELECT 0 AS last_id;
INSERT INTO customers VALUES (1, 'a@example.com', 'note', NULL, 'x', 'DE', '2025-07-01');
INSERT INTO orders VALUES (101, 2000, 'EU', 'DE', '2025-07-01', '2025-07-01', '2025-07-01');
INSERT INTO events VALUES (1, 1); INSERT INTO audit.events VALUES (1);
"""
# These need a service, or a file of the reader's own. Their kinds have their own tests.
ELSEWHERE = r"example\.com|example-bucket|snowflake:|\.py|include:|mysql|curl |--executor|version:"


def blocks(language, *pages):
    for page in pages:
        found = re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())
        yield from (pytest.param(text, id=f"{page}:{at}") for at, text in enumerate(found))


def manual(names):
    return ["README.md", *(f"docs/{name}.md" for name in names.split())]


@pytest.fixture
def shop(postgres, new_store, tmp_path, monkeypatch):
    postgres.sql(SHOP)
    monkeypatch.chdir(tmp_path)
    (other := new_store("postgres")).sql(SHOP)
    for name, store in (("SHOP_URL", postgres), ("EU_URL", postgres), ("US_URL", other)):
        monkeypatch.setenv(name, store.url)
    monkeypatch.setenv("WAREHOUSE_URL", "warehouse.duckdb")
    monkeypatch.setenv("MASK_KEY", "k" * 20)
    Path("sql").mkdir()
    [revenue] = blocks("sql", "docs/sql.md")
    Path("sql/revenue.sql").write_text(revenue.values[0].replace("{{ vars.regions }}", "'EU'"))
    SqliteStore(tmp_path / "shop.db").sql(
        "CREATE TABLE orders (id integer PRIMARY KEY, country text, updated_at datetime)",
        "INSERT INTO orders VALUES (101, 'DE', '2025-07-01 00:00:00')",
        "CREATE TABLE customers AS SELECT 1 AS id, 'DE' AS country",
    )
    return postgres


@pytest.mark.parametrize(
    "text", list(blocks("sh", *manual("exports files incremental lakes verify aws")))[1:]
)
def test_commands(shop, new_store, text):
    Path("exports").mkdir()
    for name in ("agents.csv", "exports/agents.csv"):
        Path(name).write_text("id,name\n1,Ann\n")
    tablehaul.copy("agents.csv", "agents.xlsx").raise_for_failure()
    if " init " not in text:
        source = {"url": "${SHOP_URL}", "tables": {"orders": {"cursor": "updated_at"}}}
        if " deploy " in text:
            source["url"] = "postgresql://loader:${aws:shop#password}@db/shop"
        place = "s3://lake/raw" if " deploy " in text else "warehouse.duckdb"
        Path("pipeline.yml").write_text(
            json.dumps({"destination": place, "sources": {"s": source}})
        )
        assert " deploy " in text or tablehaul.run("pipeline.yml").ok
    places = {
        "postgresql://me@db/shop": shop.url,
        "postgresql://me@db/dw": new_store("postgres").url,
        "s3://lake/raw": new_store("s3").url,
    }
    lines = [line for line in text.splitlines() if line.startswith("tablehaul ")]
    assert lines
    for line in lines:
        words = shlex.split(re.split(r" [|>] ", line)[0], comments=True)[1:]
        password = {f"{shop.database.upper()}_PASSWORD": shop.parts.password}
        done = run_command(*(places.get(word, word) for word in words), env=password)
        assert done.status == 0, line + done.err


def pipelines():
    for block in blocks("yaml", *manual("pipeline columns sql incremental verify takeover")):
        if not re.search(ELSEWHERE, block.values[0]):
            yield block


@pytest.mark.parametrize("text", list(pipelines()))
def test_pipelines(shop, duckdb, text):
    """An example may be a part of a file: a source's keys, or its tables."""
    data = YAML(typ="safe").load(re.sub(r"postgresql://\S+", shop.url, text))
    if "sources" not in data:
        source = data if "tables" in data else {"tables": data}
        data = {"sources": {"shop": {"url": shop.url} | source}}
    duckdb.sql("CREATE TABLE load_log (run text, name text)")
    Path("pipeline.yml").write_text(json.dumps({"destination": duckdb.url} | data))
    result = tablehaul.run("pipeline.yml", verify=True).raise_for_failure()
    assert all(table.rows for table in result.tables)


@pytest.mark.parametrize("text", [*blocks("python", "docs/commands.md", "docs/apis.md")])
def test_python(shop, text):
    class Client:
        def orders(self, updated_from):
            return [{"id": 1, "updated_at": "2025-07-01 00:00:00"}]

    exec(text, {"tablehaul": tablehaul, "client": Client()})
    assert tablehaul.preview("warehouse.duckdb").tables[0].sample.table.num_rows == 1


def test_the_connector(duckdb, monkeypatch):
    example, names = next(blocks("python", "docs/writing-a-connector.md")), {}
    exec(example.values[0], names)
    point = SimpleNamespace(load=lambda: names["Squares"])
    monkeypatch.setattr(plugins, "installed", lambda role: {"squares": point})
    for last in (3, 4):
        tablehaul.copy(f"squares://?to={last}", duckdb.url, cursor="n", key="n").raise_for_failure()
    assert duckdb.rows("squares") == [(n, n * n) for n in range(1, 5)]


def test_every_link_leads_somewhere():
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, (page.name, anchor)
