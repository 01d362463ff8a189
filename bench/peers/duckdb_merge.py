"""A merge by hand, through DuckDB's postgres extension: SOURCE_URL DUCKDB_FILE."""

import sys
from pathlib import Path

import duckdb
import duckdb_extension_postgres_scanner

source, output = sys.argv[1:]
is_first = not Path(output).exists()
[extension] = Path(duckdb_extension_postgres_scanner.__file__).parent.rglob("*.duckdb_extension")
with duckdb.connect(output, config={"autoinstall_known_extensions": False}) as connection:
    connection.execute(f"LOAD '{extension}'")
    connection.execute(f"ATTACH '{source}' AS source (TYPE postgres, READ_ONLY)")
    if is_first:
        connection.execute("CREATE TABLE lineitem AS FROM source.lineitem")
    else:
        [(highest,)] = connection.execute("SELECT max(updated_at) FROM lineitem").fetchall()
        changed = f"SELECT * FROM lineitem WHERE updated_at > '{highest}'"
        connection.execute(
            f"CREATE TEMP TABLE changed AS FROM postgres_query('source', $${changed}$$); "
            "BEGIN; DELETE FROM lineitem USING changed WHERE lineitem.id = changed.id; "
            "INSERT INTO lineitem FROM changed; COMMIT"
        )
