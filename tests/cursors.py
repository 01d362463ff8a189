"""A small table with a cursor."""

from datetime import datetime, timedelta

from tablehaul.testing import samples
from tablehaul.testing.samples import INT32, TEXT, TIMESTAMP
from tests.conftest import SQL_ENGINES

COLUMNS = {"id": INT32, "ts": TIMESTAMP, "v": TEXT}
# Every source and every destination once, with unlike engines at the two ends.
ROUTES = [*zip(SQL_ENGINES, ["duckdb", "postgres", "mysql", "sqlite"], strict=True)]
ROUTES += [("postgres", "postgres")]


def day(number):
    return datetime(2024, 1, 1) + timedelta(days=number)


def row(number, at=None, v="a"):
    return number, day(number if at is None else at), v


def assert_equal(loads, columns=COLUMNS):
    types = list(columns.values())
    found, expected = (
        sorted(samples.canonical_rows(store.read("t")[1], types), key=str)
        for store in (loads.destination, loads.source)
    )
    assert found == expected
