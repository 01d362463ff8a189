"""What is run, and the targets that the results are held to."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Literal

from bench import data, environments

PEERS = Path(__file__).parent / "peers"

Source = Literal["PostgreSQL", "MySQL", "CSV"]
Output = Literal["Parquet", "DuckDB", "PostgreSQL", "MySQL", "Delta", "Iceberg", "nowhere"]
Tables = Literal["lineitem", "wide", "small_*", "tenfold"]


@dataclass(frozen=True)
class Case:
    source: Source
    output: Output
    tool: str
    # From the source's URL and the output's path or URL.
    command: Callable[[str, str], Sequence[object]]
    tables: Tables = "lineitem"
    select_only: bool = False
    refresh: bool = False

    @property
    def name(self) -> str:
        return f"{self.source} to {self.output}{' (wide)' * (self.tables == 'wide')}, {self.tool}"


@dataclass(frozen=True)
class Target:
    """`case`'s figure, divided by `against`'s if there is one, is at most `limit`."""

    case: str
    against: str | None
    limit: float | None
    figure: Literal["wall", "peak_mb"] = "wall"


def _tablehaul(
    source: Source,
    output: Output,
    variant: str = "",
    tables: Tables = "lineitem",
    **options: bool,
) -> Case:
    return Case(
        source,
        output,
        f"tablehaul {variant}".strip(),
        lambda url, place: [environments.tablehaul(), "copy", url, place, "-t", tables],
        tables,
        **options,
    )


def _peer(
    tool: str, environment: str, script: str, source: Source, output: Output, table: Tables
) -> Case:
    return Case(
        source,
        output,
        tool,
        lambda url, place: [environments.program(environment), PEERS / script, url, place, table],
        table,
    )


def _pipes(source: Source, output: Output, table: Tables = "lineitem") -> Case:
    """The engines' own clients, each with half of the table."""
    columns = data.mysql_definition() if output == "MySQL" else data.definition(table)
    script = [sys.executable, PEERS / "pipes.py"]
    tool = "two clients" if output == "nowhere" else "two pipes"
    return Case(source, output, tool, lambda url, to: [*script, url, to, table, columns], table)


def cases() -> list[Case]:
    extension = partial(_peer, "DuckDB extension", "duckdb", "duckdb_extension.py", "PostgreSQL")
    dlt = partial(_peer, "dlt", "dlt", "dlt_connectorx.py")

    def read_csv(path: str, place: str) -> Sequence[object]:
        return [sys.executable, PEERS / "duckdb_read_csv.py", path, place]

    def psql_copy(path: str, place: str) -> Sequence[object]:
        create, copy = (
            f"CREATE TABLE lineitem ({data.definition()})",
            f"\\copy lineitem FROM '{path}' CSV HEADER",
        )
        return ["psql", place, "-v", "ON_ERROR_STOP=1", "-c", create, "-c", copy]

    outputs: tuple[Output, ...] = ("Parquet", "DuckDB", "PostgreSQL")
    lakes: tuple[Output, ...] = ("Delta", "Iceberg")
    return [
        *(_tablehaul("PostgreSQL", output) for output in outputs),
        *(extension(output, "lineitem") for output in outputs[:2]),
        *(dlt("PostgreSQL", output, "lineitem") for output in outputs[:2]),
        _pipes("PostgreSQL", "PostgreSQL"),
        _peer("Sling", "sling", "sling_copy.py", "PostgreSQL", "PostgreSQL", "lineitem"),
        _pipes("PostgreSQL", "nowhere"),
        *(_tablehaul("PostgreSQL", output, tables="wide") for output in outputs),
        *(extension(output, "wide") for output in outputs[:2]),
        _pipes("PostgreSQL", "PostgreSQL", "wide"),
        _tablehaul("PostgreSQL", "MySQL"),
        _pipes("PostgreSQL", "MySQL"),
        *(_tablehaul("PostgreSQL", output, "(refresh)", refresh=True) for output in outputs[1:]),
        *(_tablehaul("PostgreSQL", output, "(200 tables)", "small_*") for output in outputs),
        *(_tablehaul("PostgreSQL", output) for output in lakes),
        *(_tablehaul("MySQL", output) for output in outputs),
        *(_tablehaul("MySQL", output, "(SELECT only)", select_only=True) for output in outputs[:2]),
        _peer("ConnectorX", "dlt", "connectorx_parquet.py", "MySQL", "Parquet", "lineitem"),
        dlt("MySQL", "DuckDB", "lineitem"),
        _pipes("MySQL", "PostgreSQL"),
        _pipes("MySQL", "nowhere"),
        *(_tablehaul("CSV", output) for output in outputs),
        Case("CSV", "DuckDB", "read_csv", read_csv),
        Case("CSV", "PostgreSQL", "psql \\copy", psql_copy),
        _tablehaul("CSV", "Parquet", "(ten times the rows)", "tenfold"),
        *(
            _tablehaul("PostgreSQL", output, "(ten times the rows)", "tenfold")
            for output in outputs + lakes
        ),
    ]


def targets() -> list[Target]:
    found = []
    for output, most_mb in (("Parquet", 400), ("DuckDB", 900), ("PostgreSQL", 400)):
        route = f"PostgreSQL to {output}"
        own = f"{route}, tablehaul"
        if output == "PostgreSQL":
            found.append(Target(own, f"{route}, two pipes", 1.3))
            found.append(Target(f"{own} (refresh)", f"{route}, two pipes", None))
        else:
            found.append(Target(own, f"{route}, DuckDB extension", 1.15))
            found.append(Target(own, f"{route}, dlt", 1 / 2.5))
        found.append(Target(f"{own} (200 tables)", own, 1.0))
        found.append(Target(own, None, most_mb, "peak_mb"))
        found.append(Target(f"{own} (ten times the rows)", own, 1.3, "peak_mb"))
    for route, peer in (
        ("PostgreSQL to PostgreSQL", "Sling"),
        ("PostgreSQL to Parquet (wide)", "DuckDB extension"),
        ("PostgreSQL to DuckDB (wide)", "DuckDB extension"),
        ("PostgreSQL to PostgreSQL (wide)", "two pipes"),
        ("PostgreSQL to MySQL", "two pipes"),
        ("MySQL to PostgreSQL", "two pipes"),
    ):
        found.append(Target(f"{route}, tablehaul", f"{route}, {peer}", None))
    for source, output in product(("PostgreSQL", "MySQL"), ("Parquet", "DuckDB")):
        floor = f"{source} to nowhere, two clients"
        found.append(Target(f"{source} to {output}, tablehaul", floor, None))
    for output in ("Delta", "Iceberg"):
        own = f"PostgreSQL to {output}, tablehaul"
        found.append(Target(own, "PostgreSQL to Parquet, tablehaul", 2))
        found.append(Target(f"{own} (ten times the rows)", own, 1.3, "peak_mb"))
    for output, peer, limit, most_mb in (
        ("Parquet", "ConnectorX", 0.9, 400),
        ("DuckDB", "dlt", 0.5, 900),
    ):
        route = f"MySQL to {output}"
        found.append(Target(f"{route}, tablehaul", f"{route}, {peer}", limit))
        found.append(Target(f"{route}, tablehaul (SELECT only)", f"{route}, {peer}", None))
        found.append(Target(f"{route}, tablehaul", None, most_mb, "peak_mb"))
    for output, peer, limit in (("DuckDB", "read_csv", 1.3), ("PostgreSQL", "psql \\copy", 1.2)):
        found.append(Target(f"CSV to {output}, tablehaul", f"CSV to {output}, {peer}", limit))
    own = "CSV to Parquet, tablehaul"
    found.append(Target(f"{own} (ten times the rows)", own, 1.3, "peak_mb"))
    for output in ("DuckDB", "PostgreSQL"):
        route = f"Merge into {output}"
        found.append(Target(f"{route}, tablehaul", f"{route}, dlt", 1 / 3))
        quiet = f"{route}, tablehaul (nothing new"
        found.append(Target(f"{quiet})", f"{quiet}, one-row table)", 1.5))
    route = "Merge into DuckDB"
    found.append(Target(f"{route}, tablehaul", f"{route}, DuckDB extension", None))
    found.append(Target(f"{route}, DuckDB extension", f"{route}, dlt", None))
    own, peer = "Verify PostgreSQL, tablehaul", "Verify PostgreSQL, reladiff"
    found += [Target(own, peer, 0.7), Target(f"{own} (streamed)", peer, None)]
    for engine in ("Dask", "Spark"):
        found.append(Target(f"Cluster, tablehaul ({engine})", "Cluster, tablehaul (threads)", 1.4))
    found.append(Target("Cluster with 10,000 chunks, tablehaul (Dask)", None, 300, "peak_mb"))
    return found
