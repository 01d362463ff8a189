"""What each release has stored is opened, and carried on from.

`python -m tests.test_stored_state` stores a sample of the current format. Older ones stay.
"""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

import tablehaul
from tablehaul.connectors.state import STATE_FORMAT
from tablehaul.storage.paths import file_identity
from tests.lakes import DeltaStore
from tests.stores import ParquetStore, SqliteStore

STORED = Path(__file__).parent / "stored"
# One for each way of keeping the books. The warehouses keep a journal, and Iceberg's are Delta's.
KINDS = {
    "sql": SqliteStore,
    "journal": SqliteStore,
    "folder": ParquetStore,
    "lake": DeltaStore,
}


def pipeline(folder, kind):
    url = KINDS[kind](folder / kind).url
    orders = {"cursor": "id", "mode": "append" if kind == "folder" else "merge"}
    return {
        "destination": f"sqlalchemy+{url}" if kind == "journal" else url,
        "sources": {
            "shop": {"url": str(folder / "shop.db"), "tables": {"orders": orders, "items": {}}},
            "files": {"url": str(folder), "tables": {"days": {"path": "*.csv", "mode": "append"}}},
        },
    }


def make_sources(folder):
    """Returns what stands in a sample for the things that differ from one machine to another."""
    (shop := SqliteStore(folder / "shop.db")).sql(
        "CREATE TABLE orders (id integer PRIMARY KEY, item text)",
        "INSERT INTO orders VALUES (1, 'tea'), (5000, 'café')",
        "CREATE TABLE items (name text PRIMARY KEY, price real)",
        "INSERT INTO items VALUES ('tea', 2.5), ('café', NULL)",
    )
    (folder / "1.csv").write_text("day\n1\n")
    return {"@FOLDER@": str(folder), "@SHOP@": "".join(file_identity(shop.path))}


def substitute(place, values):
    for file in [place] if place.is_file() else list(place.rglob("*.json")):
        text = file.read_text()
        for old, new in values.items():
            text = text.replace(old, new)
        file.write_text(text)


@pytest.mark.parametrize("format", range(1, STATE_FORMAT + 1))
@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_sample_opens_and_is_carried_on(tmp_path, kind, format):
    shutil.copytree(STORED / f"format-{format}", tmp_path, dirs_exist_ok=True)
    dump, values = tmp_path / f"{kind}.sql", make_sources(tmp_path)
    substitute(dump if dump.exists() else tmp_path / kind, values)
    if dump.exists():
        with closing(sqlite3.connect(tmp_path / kind)) as database:
            database.executescript(dump.read_text())
    job = pipeline(tmp_path, kind)
    [table] = tablehaul.show_state(job, tables="orders").tables
    assert [(state.rows, state.highest) for state in table.states] == [(2, "5000")]
    assert [table.last_success is not None for table in tablehaul.status(job).tables] == [True] * 3

    SqliteStore(tmp_path / "shop.db").sql(
        "INSERT INTO orders VALUES (5001, 'new')",
        # Its row would pass for someone else's, if the replaced table seemed to have been changed.
        "DELETE FROM items WHERE name = 'tea'",
    )
    (tmp_path / "2.csv").write_text("day\n2\n")
    result = tablehaul.run(job, verify=True).raise_for_failure()
    assert {t.table: (t.rows, t.inserted) for t in result.tables} == {
        "orders": (2, 1),
        "items": (1, 1),
        "days": (1, 1),
    }
    copy = KINDS[kind](tmp_path / kind)
    assert copy.rows("orders") == [(1, "tea"), (5000, "café"), (5001, "new")]
    assert copy.rows("items") == [("café", None)]
    assert [row[0] for row in copy.rows("days")] == [1, 2]


def store_a_sample(folder, sample):
    sample.mkdir()
    values = {value: name for name, value in make_sources(folder).items()}
    for kind in KINDS:
        tablehaul.run(pipeline(folder, kind)).raise_for_failure()
        if (folder / kind).is_file():
            with closing(sqlite3.connect(folder / kind)) as database:
                (place := sample / f"{kind}.sql").write_text("\n".join(database.iterdump()))
        else:
            locks = shutil.ignore_patterns("*lock")
            place = shutil.copytree(folder / kind, sample / kind, ignore=locks)
        substitute(place, values)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        os.environ["XDG_STATE_HOME"] = name
        store_a_sample(Path(name), STORED / f"format-{STATE_FORMAT}")
