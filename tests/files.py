"""Loading files that a test writes."""

from dataclasses import dataclass
from pathlib import Path

import tablehaul
from tablehaul.testing import DuckdbStore
from tests.loads import Loads


@dataclass
class Loaded:
    result: tablehaul.TableResult
    types: dict
    rows: list

    @property
    def notes(self):
        return "\n".join(self.result.notes)

    def column(self, name):
        return [row[list(self.types).index(name)] for row in self.rows]


class Desk:
    """A folder of files, and a DuckDB file to load them into."""

    def __init__(self, folder: Path):
        self.folder = folder / "in"
        self.folder.mkdir()
        self.store = DuckdbStore(folder / "desk.duckdb")

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def attempt(self, content, name="t.csv", **settings):
        self.store.path.unlink(missing_ok=True)
        path = content if isinstance(content, Path) else self.write(name, content)
        [table] = tablehaul.copy(path, self.store.url, to="t", settings=settings).tables
        return table

    def load(self, content, name="t.csv", **settings):
        table = self.attempt(content, name, **settings)
        if table.exception:
            raise table.exception
        types = {row[0]: row[1] for row in self.store.sql("DESCRIBE t")}
        return Loaded(table, types, self.store.read("t")[1])

    def error(self, content, name="t.csv", **settings):
        table = self.attempt(content, name, **settings)
        assert isinstance(table.exception, tablehaul.TablehaulError), table
        return table.error


def arriving(desk, destination, **settings):
    desk.url = str(desk.folder)
    return Loads(desk, destination, **{"path": "*.csv", **settings})


def pairs(loads):
    return [row[:2] for row in loads.destination.rows("t")]
