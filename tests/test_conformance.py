"""The conformance suite, over every built-in connector."""

import pytest

from tablehaul import testing
from tests.conftest import DESTINATIONS, SERVERS, SQL_ENGINES


def stores(engines):
    return pytest.fixture(params=engines)(lambda self, request, new_store: new_store(request.param))


class TestValues(testing.ValueTests):
    source = stores(SQL_ENGINES)
    destination = stores(DESTINATIONS)


class TestReading(testing.ReadingTests):
    source = stores(SQL_ENGINES)
    destination = stores(["duckdb"])


class TestServerReading(testing.ServerReadingTests):
    source = stores(SERVERS)
    destination = stores(["duckdb"])


class TestLoading(testing.LoadingTests):
    source = stores(["duckdb"])
    destination = stores(DESTINATIONS)
