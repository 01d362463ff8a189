"""A temporary DuckDB, which decides a load as any SQL destination does, on the rows concerned."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.config.urls import Address
from tablehaul.connectors.duckdb.destination import DuckdbDestination
from tablehaul.connectors.messages import (
    FILE_COLUMN,
    ORDER_COLUMN,
    Commit,
    Load,
    Published,
    Receipt,
    Removal,
    Staging,
)
from tablehaul.connectors.protocols import Context
from tablehaul.connectors.state import State, StateKey
from tablehaul.errors import TransientError, file_errors
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import OWN_PREFIX, TableName
from tablehaul.schema.shapes import Shape
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import ValueType
from tablehaul.schema.values import BATCH_BYTES, BATCH_ROWS
from tablehaul.storage.scratch import ScratchFolder

T = TypeVar("T")

# Which row of which file a row is, for as long as it is unchanged.
PLACE = f"{OWN_PREFIX}_place"
_ROW_BITS = 40
_KEY = StateKey("", "", TableName("lake", "main"))
_NUMBER = ValueType(pa.int64())


@contextmanager
def open_scratch(schema: pa.Schema, context: Context) -> Iterator["Scratch"]:
    with file_errors(tempfile.gettempdir()):
        folder = ScratchFolder()
    with folder, closing(Scratch(Path(folder.name), schema, context)) as scratch:
        yield scratch


class Scratch(DuckdbDestination):
    def __init__(self, folder: Path, schema: pa.Schema, context: Context) -> None:
        super().__init__(Address("duckdb", folder / "scratch.duckdb"), context)
        self._schema = schema
        columns = [Column(f.name, self.types.fit(ValueType(f.type))) for f in schema]
        self._columns = {c.name: c for c in (*columns, Column(PLACE, self.types.fit(_NUMBER)))}
        self._lookups: list[tuple[Sequence[str], str, bool]] = []
        self._row_bytes = 1
        definitions = (f"{self.types.quote(c.name)} {c.type}" for c in self._columns.values())
        self._run(f"CREATE TABLE lake ({', '.join(definitions)})")
        self._run("CREATE TABLE earlier (place BIGINT, lookup INTEGER, digest UBIGINT)")

    def _run(self, sql: str, part: pa.RecordBatch | None = None) -> None:
        def run() -> None:
            with self._pool.session() as session, session.translating():
                if part is not None:
                    self._make_room(part)
                    session.connection.register("part", part)
                session.execute(sql)
                session.connection.unregister("part")

        _with_enough_memory(run)

    def _make_room(self, batch: pa.RecordBatch) -> None:
        self._row_bytes = max(self._row_bytes, batch.nbytes // max(batch.num_rows, 4))
        self._database.memory.allow_rows(batch.num_columns, self._row_bytes)

    def _plan(self, column: ColumnPlan) -> ColumnPlan:
        return replace(column, target=self._columns[column.target.name], change="keep")

    def stage(
        self, load: Load, batches: Iterable[pa.RecordBatch], *, is_removal: bool = False
    ) -> tuple[Staging, Receipt]:
        """The table's rows that have a staged key, or a displaced label, are then concerned."""
        # Like a load time, it is set when a row is updated, and is no reason to update one.
        place = self._columns[PLACE]
        cleared = ColumnPlan(place, _NUMBER, place, "keep", Shape(_NUMBER, is_load_time=True))
        own = replace(
            load,
            state_key=_KEY,
            mode="append" if load.mode == "append" else "merge",
            columns=(*map(self._plan, load.columns), cleared),
            existing=Table(_KEY.target, tuple(self._columns.values())),
            rebuild=False,
            takes_witnesses=False,
            cleared=(),
            relaxed=(),
            index=(),
            comments={},
        )
        staging = self.prepare(own)
        receipt = self.write(staging, 0, map(self._with_no_place, batches))
        if names := load.sought_by:
            rows = f"SELECT {self._hash(names)} FROM {self._staging_table(staging)}"
            self._lookups += [(names, rows, is_removal)] * bool(receipt.rows)
        if load.displaced:
            labels = ", ".join(map(self.types.literal, load.displaced))
            self._lookups.append(([FILE_COLUMN], f"SELECT hash(unnest([{labels}]))", True))
        return staging, receipt

    def _with_no_place(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        self._make_room(batch)
        at = batch.num_columns - (ORDER_COLUMN in batch.schema.names)
        return batch.add_column(at, PLACE, pa.nulls(batch.num_rows, pa.int64()))

    def _hash(self, names: Sequence[str]) -> str:
        return f"hash({self.types.quote_all(names)})"

    @property
    def sought_columns(self) -> list[str]:
        return list(dict.fromkeys(name for names, _, _ in self._lookups for name in names))

    def look_through(self, file: int, batches: Iterable[pa.RecordBatch]) -> None:
        """Given the `sought_columns` of one of the table's files."""
        for batch in _placed(file, batches):
            for at, (names, _, _) in enumerate(self._lookups):
                values = f"{PLACE}, {at}, {self._hash(names)}"
                self._run(f"INSERT INTO earlier SELECT {values} FROM part", batch)

    def find_concerned(self) -> set[int]:
        """The files that have such rows. Equal hashes of other keys only add a few rows."""
        found = " UNION ALL ".join(
            f"SELECT place, {changes} AS changes FROM earlier "
            f"WHERE lookup = {at} AND digest IN ({rows})"
            for at, (_, rows, changes) in enumerate(self._lookups)
        )
        nothing = "SELECT 0::BIGINT AS place, false AS changes WHERE false"
        self._run(
            "CREATE TABLE concerned AS SELECT place, bool_or(changes) AS changes "
            f"FROM ({found or nothing}) GROUP BY place"
        )
        return self._files_in("concerned")

    def _files_in(self, table: str) -> set[int]:
        with self._pool.session() as session:
            rows = session.query(f"SELECT DISTINCT place >> {_ROW_BITS} FROM {table}")
        return {file for (file,) in rows}

    def _marks(self, rows: str, file: int, count: int) -> pa.Array:
        """For each row of the file, whether it is among these."""
        low = file << _ROW_BITS
        sql = f"SELECT place FROM ({rows}) WHERE place BETWEEN {low} AND {low + count}"
        with self._pool.session() as session, session.translating():
            places = session.connection.sql(sql).to_arrow_table().column(0).combine_chunks()
        return pc.is_in(pa.arange(low, low + count), places)

    def take_concerned(self, file: int, count: int, batches: Iterable[pa.RecordBatch]) -> None:
        wanted = self._marks("FROM concerned", file, count)
        changing = self._marks("FROM concerned WHERE changes", file, count)
        start = 0
        for batch in _placed(file, batches):
            size = batch.num_rows
            places = pc.if_else(changing.slice(start, size), None, batch.column(PLACE))
            batch = batch.set_column(batch.num_columns - 1, PLACE, places)
            if (some := batch.filter(wanted.slice(start, size))).num_rows:
                self._run("INSERT INTO lake FROM part", some)
            start += size

    def take_all(self, batches: Iterable[pa.RecordBatch]) -> None:
        for batch in batches:
            self._run("INSERT INTO lake SELECT *, NULL FROM part", batch)

    def decide(
        self, staging: Staging, receipt: Receipt, removals: Sequence[Removal]
    ) -> tuple[Published, int, set[int]]:
        """Also by how many rows the table grows before removals, and the files that lose rows."""
        before = self.count(_KEY.target, None)
        state = State(_KEY, "scratch", "", "", 0, True, "", "")
        commit = Commit(staging, (receipt,), None, state, removals=tuple(removals))
        published = _with_enough_memory(lambda: self.publish(commit))
        deleted = sum(removal.rows for removal in removals if removal.marked_at is None)
        unchanged = f"SELECT {PLACE} AS place FROM lake WHERE {PLACE} IS NOT NULL"
        self._run(f"CREATE TABLE gone AS FROM concerned ANTI JOIN ({unchanged}) USING (place)")
        growth = self.count(_KEY.target, None) - before + deleted
        return published, growth, self._files_in("gone")

    def lasting_rows(
        self, file: int, count: int, batches: Iterable[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        stays, start = pc.invert(self._marks("FROM gone", file, count)), 0
        for batch in batches:
            yield batch.filter(stays.slice(start, batch.num_rows))
            start += batch.num_rows

    def new_rows(self) -> Iterator[pa.RecordBatch]:
        """Those that were inserted or changed."""
        sql = f"SELECT {self.types.quote_all(self._schema.names)} FROM lake WHERE {PLACE} IS NULL"
        size = min(max(BATCH_BYTES // self._row_bytes, 1), BATCH_ROWS)
        with self._pool.session() as session, session.translating():
            for batch in session.connection.sql(sql).to_arrow_reader(size):
                yield batch.rename_columns(self._schema.names)


def _with_enough_memory(action: Callable[[], T]) -> T:
    """Running out raises the limit, which a later attempt at the table would not inherit."""
    while True:
        with suppress(TransientError):
            return action()


def _placed(file: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    start = file << _ROW_BITS
    for batch in batches:
        yield batch.append_column(PLACE, pa.arange(start, start := start + batch.num_rows))
