"""dlt, incremental, with its ConnectorX backend: SOURCE_URL DESTINATION STATE_FOLDER."""

import sys
from pathlib import Path

import dlt
from dlt.sources.sql_database import sql_table

source, output, state = sys.argv[1:]
to_duckdb = output.endswith(".duckdb")
is_first = not Path(state).exists()
table = sql_table(
    source.replace("postgresql", "postgresql+psycopg2", 1),
    "lineitem",
    backend="connectorx",
    backend_kwargs={"conn": source},
    incremental=dlt.sources.incremental("updated_at"),
    primary_key="id",
)
kind = dlt.destinations.duckdb if to_duckdb else dlt.destinations.postgres
pipeline = dlt.pipeline(
    "bench",
    pipelines_dir=state,
    destination=kind(output),
    dataset_name="main" if to_duckdb else "public",
)
pipeline.run(
    table,
    # The first load is not timed, and is much quicker this way.
    write_disposition="append" if is_first else "merge",
    loader_file_format="parquet" if to_duckdb else "csv",
)
