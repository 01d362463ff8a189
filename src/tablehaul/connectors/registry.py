"""Finds a connector by its engine's name. Each is imported only when it is used."""

from importlib import import_module
from typing import Any

from tablehaul.config.urls import Address
from tablehaul.connectors.protocols import Destination, Source
from tablehaul.errors import UnsupportedError, did_you_mean

_SOURCES = {
    "postgresql": "postgres.source:PostgresSource",
    "mysql": "mysql.source:MysqlSource",
    "sqlite": "sqlite.source:SqliteSource",
    "duckdb": "duckdb.source:DuckdbSource",
}
_DESTINATIONS = {
    "postgresql": "postgres.destination:PostgresDestination",
    "mysql": "mysql.destination:MysqlDestination",
    "sqlite": "sqlite.destination:SqliteDestination",
    "duckdb": "duckdb.destination:DuckdbDestination",
    "files": "parquet.destination:ParquetDestination",
}


def source_class(address: Address) -> type[Source]:
    if address.engine == "files":
        raise UnsupportedError(
            f"{address} is not a database. A source is a URL, or a file ending in "
            ".db, .sqlite or .duckdb; for other names write sqlite:///path or duckdb:///path."
        )
    found: type[Source] = _load(_SOURCES, address.engine, "source")
    return found


def destination_class(address: Address) -> type[Destination]:
    found: type[Destination] = _load(_DESTINATIONS, address.engine, "destination")
    return found


def _load(connectors: dict[str, str], engine: str, role: str) -> Any:
    if engine not in connectors:
        known = [name for name in connectors if name != "files"]
        hint = did_you_mean(engine, known) or f" Known: {', '.join(known)}."
        raise UnsupportedError(f"there is no {engine}:// {role}.{hint}")
    module, _, name = connectors[engine].partition(":")
    return getattr(import_module(f"tablehaul.connectors.{module}"), name)
