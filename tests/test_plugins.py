"""The example package, installed, and held to the conformance suite."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

import tablehaul
from tablehaul import testing
from tablehaul.testing.process import run_command
from tests.stores import ParquetStore


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    shutil.copytree(Path(__file__).parent.parent / "examples/plugin", folder / "source")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", folder / "site", folder / "source"], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder / "site")
        patch.setenv("PYTHONPATH", str(folder / "site"), prepend=os.pathsep)
        yield


class ArrowStore(ParquetStore):
    def __init__(self, path):
        super().__init__(path)
        self.url = f"arrow://{path}"

    def arrow(self, table):
        return pa.concat_tables(
            pa.ipc.open_stream(path).read_all() for path in (self.path / table).iterdir()
        )


class TestIntoThePlugin(testing.ValueTests, testing.LoadingTests):
    source = pytest.fixture(lambda self, new_store: new_store("duckdb"))

    @pytest.fixture
    def destination(self, tmp_path):
        return ArrowStore(tmp_path / "folder")


def test_each_kind_in_one_pipeline(write_file, tmp_path, duckdb):
    write_file("mail\nAnn@Example.COM\n", "people.csv")
    pipeline = write_file("""
        destination: {url: lake, format: arrows.gz}
        listeners: [bell]
        sources:
          calendar:
            url: calendar://?from=2025-01-01&to=${LAST}
            tables: {days: {cursor: day, mode: append}}
          people:
            url: people.csv
            tables: {people: {columns: {mail: {transform: domain}}}}
    """)
    for last in ("2025-01-05", "2025-01-10"):
        done = run_command("run", pipeline, env={"LAST": last})
        assert done.status == 0 and "ding: calendar.days is ok" in done.err
    assert run_command("copy", tmp_path / "lake", duckdb.url).status == 0
    assert [row[0].day for row in duckdb.rows("days")] == list(range(1, 11))
    assert duckdb.rows("people") == [("example.com",)]


def test_other_options_are_another_source(duckdb):
    for year in (2025, 2024):
        url = f"calendar://?from={year}-06-01&to={year}-06-05"
        tablehaul.copy(url, duckdb.url, cursor="day", key="day").raise_for_failure()
    assert len(duckdb.rows("days")) == 10


def test_a_scheme_may_have_a_hyphen(duckdb):
    with pytest.raises(tablehaul.ConfigError, match="Did you mean 'calendar'"):
        tablehaul.copy("calen-dar://", duckdb.url)


def test_a_missing_plugin_names_the_nearest(duckdb):
    with pytest.raises(tablehaul.UnsupportedError, match="Did you mean 'calendar'"):
        tablehaul.copy("calender://x", duckdb.url)
