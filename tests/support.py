"""The manual's table of connectors. `python -m tests.support` prints it."""

from tablehaul import plugins
from tablehaul.connectors.protocols import DatabaseSource
from tablehaul.connectors.registry import DESTINATIONS, SOURCES

# Each engine's title, and what the tests run it against.
_TESTED_ON = {
    "postgresql": ("PostgreSQL", "the real one: 15, a standby, PgBouncer"),
    "mysql": ("MySQL, MariaDB", "the real MariaDB 10.11; not on Oracle's MySQL"),
    "sqlite": ("SQLite", "the real one: 3.40; it needs 3.37"),
    "duckdb": ("DuckDB", "the real one: 2.0"),
    "mssql": ("SQL Server", "a stand-in: its real driver, against PostgreSQL behind pysqlbridge"),
    "redshift": (
        "Redshift",
        "a stand-in: its real driver, against PostgreSQL and moto behind a proxy",
    ),
    "snowflake": ("Snowflake", "a stand-in: its real driver, against fakesnow"),
    "bigquery": ("BigQuery", "a stand-in: its real client, against bqemulator"),
    "sqlalchemy": (
        "Others, by SQLAlchemy",
        "the real PostgreSQL, MariaDB, SQLite and Firebird; not on Oracle or Vertica",
    ),
    "files": ("Files", "a real disk; S3 on moto, a stand-in; not on Google Cloud or Azure"),
    "delta": ("Delta Lake", "`deltalake`, on disk and on moto; not read by Spark"),
    "iceberg": (
        "Iceberg",
        "`pyiceberg` with a real SQL catalog; S3 and Glue on moto; REST on a mock; not read by "
        "Spark",
    ),
    "https": ("HTTP", "loopback mocks"),
    "python": ("Python functions", "real ones"),
}


def support_table() -> str:
    lines = ["| Connector | Reads | Writes | Tested on |", "|---|---|---|---|"]
    for engine in dict.fromkeys([*DESTINATIONS, *SOURCES]):
        if engine == "http":
            continue
        reads = writes = ""
        if engine in SOURCES:
            is_database = issubclass(plugins.load("source", engine, SOURCES), DatabaseSource)
            reads = "tables, queries" if is_database else "records"
        if engine in DESTINATIONS:
            writes = ", ".join(sorted(plugins.load("destination", engine, DESTINATIONS).modes))
        title, tested = _TESTED_ON[engine]
        lines.append(f"| {title} | {reads} | {writes} | {tested} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(support_table())
