"""Comparing staged files with a table's earlier ones. DuckDB does it, and can spill to disk."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from tablehaul.connectors.messages import Load
from tablehaul.errors import ConnectorError
from tablehaul.schema.names import OWN_PREFIX

if TYPE_CHECKING:
    import duckdb

IS_NEW = f"{OWN_PREFIX}_is_new"
_MEMORY_LIMIT = "1GB"


@contextmanager
def comparing(load: Load, staged: list[Path], earlier: list[Path]) -> Iterator["Comparison"]:
    import duckdb  # only an append with a cursor needs it

    settings = {"memory_limit": _MEMORY_LIMIT, "temp_directory": str(staged[0].parent / "spill")}
    try:
        with duckdb.connect(
            config={"autoinstall_known_extensions": False, **settings}
        ) as connection:
            yield Comparison(connection, load, staged, earlier)
    except duckdb.Error as error:
        raise ConnectorError(f"cannot compare with the earlier files: {error}") from error


class Comparison:
    """Pairs rows one to one by the load's key. Results come by file, in its rows' order."""

    def __init__(
        self,
        connection: "duckdb.DuckDBPyConnection",
        load: Load,
        staged: list[Path],
        earlier: list[Path],
    ) -> None:
        self._connection = connection
        self._load = load
        self._counts = {"staged": len(staged), "earlier": len(earlier)}
        # By position, since DuckDB would take two names that differ in case for one.
        self._schema = pq.read_schema(staged[0])
        self._number("staged", staged, "true")
        condition = "true"
        if load.cursor and not load.fill:
            cursor = self._column(load.cursor)
            condition = f"{cursor} >= (SELECT min(cursor) FROM staged) OR {cursor} IS NULL"
        self._number("earlier", earlier, condition)

    def _column(self, name: str) -> str:
        return f"c{self._schema.get_field_index(name)}"

    def _number(self, table: str, files: list[Path], condition: str) -> None:
        load, names = self._load, ", ".join(f"c{at}" for at in range(len(self._schema)))
        key = ", ".join(f"CAST({self._column(name)} AS VARCHAR)" for name in load.key)
        kept = "".join(f", {self._column(name)}" for name in load.fill)
        self._connection.execute(
            f"CREATE TABLE {table} AS SELECT *, "
            "row_number() OVER (PARTITION BY identity ORDER BY file, line) AS twin FROM ("
            f"SELECT file_index AS file, file_row_number AS line, sha256(to_json([{key}])) AS "
            f"identity, "
            f"{self._column(load.cursor) if load.cursor else 'NULL'} AS cursor{kept} "
            f"FROM read_parquet(?, hive_partitioning = false) AS f({names}) WHERE {condition})",
            # DuckDB reads a path as a pattern.
            [["".join(f"[{c}]" if c in "*?[" else c for c in str(file)) for file in files]],
        )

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

    def new_values(self) -> Iterator[Iterable[pa.RecordBatch]]:
        """For each earlier file, the columns that are to be filled."""
        values = ", ".join(
            f"CASE WHEN other.line IS NULL THEN own.{column} ELSE other.{column} END"
            for column in map(self._column, self._load.fill)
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
