"""Comparing staged files with a table's earlier ones. DuckDB does it, and can spill to disk."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pyarrow as pa

from tablehaul.connectors.messages import Load
from tablehaul.errors import ConnectorError
from tablehaul.schema.names import OWN_PREFIX
from tablehaul.spelling.printing import as_json, as_text, json_objects
from tablehaul.storage.scratch import ScratchFolder

if TYPE_CHECKING:
    import duckdb

IS_NEW = f"{OWN_PREFIX}_is_new"
_MEMORY_LIMIT = "1GB"

Files = Iterable[Iterable[pa.RecordBatch]]


@contextmanager
def comparing(load: Load, staged: Files, earlier: Files) -> Iterator["Comparison"]:
    import duckdb  # only an append with a cursor needs it

    try:
        with ScratchFolder() as spill:
            settings = {"memory_limit": _MEMORY_LIMIT, "temp_directory": spill}
            with duckdb.connect(
                config={"autoinstall_known_extensions": False, **settings}
            ) as connection:
                yield Comparison(connection, load, staged, earlier)
    except duckdb.Error as error:
        raise ConnectorError(f"cannot compare with the earlier files: {error}") from error


class Comparison:
    """Pairs rows one to one by the load's key. Results come by file, in its rows' order."""

    def __init__(
        self, connection: "duckdb.DuckDBPyConnection", load: Load, staged: Files, earlier: Files
    ) -> None:
        self._connection = connection
        self._load = load
        self._counts: dict[str, int] = {}
        self._has_tables = False
        self._number("staged", staged)
        self._number("earlier", earlier)

    def _number(self, table: str, files: Files) -> None:
        load, execute = self._load, self._connection.execute
        # By position, since DuckDB would take two names that differ in case for one.
        names = ["file", "line", "identity", *(f"c{at}" for at in range(len(load.fill)))]
        self._counts[table] = 0
        for file, batches in enumerate(files):
            line, self._counts[table] = 0, file + 1
            for batch in batches:
                identity = json_objects(
                    [""] * len(load.key), [as_json(as_text(batch.column(n))) for n in load.key]
                )
                places = (
                    pa.repeat(file, batch.num_rows),
                    pa.arange(line, line := line + batch.num_rows),
                )
                self._connection.register(
                    "part",
                    pa.record_batch([*places, identity, *map(batch.column, load.fill)], names),
                )
                rows = "SELECT * REPLACE (sha256(identity) AS identity) FROM part"
                for each in () if self._has_tables else ("staged", "earlier"):
                    execute(f"CREATE TABLE {each}_rows AS {rows} LIMIT 0")
                self._has_tables = True
                execute(f"INSERT INTO {table}_rows {rows}")
        twin = "row_number() OVER (PARTITION BY identity ORDER BY file, line)"
        execute(f"CREATE VIEW {table} AS SELECT *, {twin} AS twin FROM {table}_rows")

    def _by_file(self, own: str, other: str, values: str) -> Iterator[Iterable[pa.RecordBatch]]:
        self._connection.execute(
            f"CREATE TABLE result AS SELECT own.file AS _file, own.line AS _line, {values} "
            f"FROM {own} AS own LEFT JOIN {other} AS other USING (identity, twin) ORDER BY 1, 2"
        )
        for file in range(self._counts[own]):
            sql = f"SELECT * EXCLUDE (_file, _line) FROM result WHERE _file = {file} ORDER BY _line"
            with self._connection.cursor() as cursor:
                yield cursor.sql(sql).to_arrow_reader(8192)

    def marks_of_new_rows(self) -> Iterator[Iterable[pa.RecordBatch]]:
        """For each staged file, the column IS_NEW."""
        return self._by_file("staged", "earlier", f"other.line IS NULL AS {IS_NEW}")

    def marks_of_other_rows(self) -> Iterator[Iterable[pa.RecordBatch]]:
        """For each earlier file, IS_NEW: whether no staged row has its key."""
        values = f"own.identity NOT IN (SELECT identity FROM staged) AS {IS_NEW}"
        return self._by_file("earlier", "staged", values)

    def new_values(self) -> Iterator[Iterable[pa.RecordBatch]]:
        """For each earlier file, the columns that are to be filled."""
        values = ", ".join(
            f"CASE WHEN other.line IS NULL THEN own.c{at} ELSE other.c{at} END"
            for at in range(len(self._load.fill))
        )
        for batches in self._by_file("earlier", "staged", values):
            yield (batch.rename_columns(self._load.fill) for batch in batches)


def with_columns(
    batches: Iterable[pa.RecordBatch], more: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """The rows of both side by side. A column of `more` replaces one of the same name."""
    others = iter(more)
    other = None
    for batch in batches:
        while batch.num_rows:
            if other is None or not other.num_rows:
                other = next(others)
            size = min(batch.num_rows, other.num_rows)
            parts = (batch.slice(0, size), other.slice(0, size))
            yield pa.record_batch(
                {n: c for p in parts for n, c in zip(p.schema.names, p.columns, strict=True)}
            )
            batch, other = batch.slice(size), other.slice(size)
