"""Reading a source and its copy into a ledger: all their rows, or only where checksums differ."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Literal, TypeVar

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.comparing.forms import as_staged
from tablehaul.comparing.ledger import Ledger
from tablehaul.connectors.messages import Chunk, Selection
from tablehaul.connectors.protocols import Snapshot
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.engine.transfer import Scan
from tablehaul.errors import CancelledError, ConfigError
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.types import TEXT, same_native

T = TypeVar("T")
Method = Literal["checksums", "stream"]
Arrays = Mapping[str, pa.Array]
Take = Callable[[Arrays], None]

_ROWS_PER_BUCKET, _MOST_BUCKETS = 512, 65_536
# Below this, fetching the rows costs less than the extra queries.
_LEAST_BYTES_FOR_CHECKSUMS = 1 << 20
_BYTES_PER_ROW = 100


class Sides:
    def __init__(
        self, run: Run, route: Route, source: Snapshot, copy: Snapshot | None, ledger: Ledger
    ) -> None:
        """`copy` is None if there is no table."""
        self._run, self._route, self._source, self._copy = run, route, source, copy
        self._ledger, self._basis = ledger, ledger.basis
        self.source_rows = self.copy_rows = self.rejected = 0

    def compare(self, method: Method | None, *, shows_progress: bool = False) -> Method:
        """With no method, the cheaper one. Returns the one that was used."""
        obstacle = self._obstacle_to_checksums()
        if method == "checksums" and obstacle:
            raise ConfigError(f"it cannot be compared by checksums: {obstacle}")
        is_large = self._route.job.size >= _LEAST_BYTES_FOR_CHECKSUMS
        used: Method = method or ("checksums" if is_large and not obstacle else "stream")
        equal_rows, source_chunks, copy_chunk = 0, None, Chunk()
        if used == "checksums":
            equal_rows, source_chunks, copy_chunk = self._differing_buckets()
        if source_chunks != []:
            self.rejected, _ = _side_by_side(
                partial(
                    self.read_source,
                    partial(self._ledger.add, "source"),
                    chunks=source_chunks,
                    shows_progress=shows_progress,
                ),
                partial(self.read_copy, copy_chunk),
            )
        self.source_rows = equal_rows + self._ledger.rows["source"] + self.rejected
        self.copy_rows = equal_rows + self._ledger.rows["copy"]
        self._ledger.compare()
        return used

    def _obstacle_to_checksums(self) -> str | None:
        if self._copy is None:
            return "the table is not there"
        if (
            self._route.source.engine != self._route.destination.engine
            or not self._source.has_checksums
        ):
            return "its two ends are not the same SQL engine"
        for column in self._basis.columns:
            if (
                column.shape
                or column.change != "keep"
                or not same_native(column.target.type, column.source.type)
            ):
                return f"column {column.source.name!r} is shaped, or has another type"
        return None

    def _differing_buckets(self) -> tuple[int, list[Chunk] | None, Chunk]:
        """The number of rows in the others, and each side's chunks for these."""
        source, copy, basis = self._source, self._copy, self._basis
        assert copy is not None
        rows = (
            max(source.table.estimated_rows or 0, copy.table.estimated_rows or 0)
            or self._route.job.size // _BYTES_PER_ROW
        )
        buckets = source.buckets(
            [c.source for c in basis.identifying], min(rows // _ROWS_PER_BUCKET + 1, _MOST_BUCKETS)
        )
        theirs = replace(buckets, key=tuple(column.target for column in basis.identifying))
        one, other = _side_by_side(
            partial(source.checksums, [column.source for column in basis.columns], buckets),
            partial(copy.checksums, [column.target for column in basis.columns], theirs),
        )
        differing = sorted(at for at in one.keys() | other.keys() if one.get(at) != other.get(at))
        if len(differing) > max(buckets.count // 2, 1):
            return 0, None, Chunk()
        equal_rows = sum(count for at, (count, _) in one.items() if one[at] == other.get(at))
        if not differing:
            return equal_rows, [], Chunk()
        return equal_rows, [source.chunk_of(buckets, differing)], copy.chunk_of(theirs, differing)

    def read_source(
        self,
        take: Take,
        columns: Sequence[ColumnPlan] = (),
        *,
        chunks: list[Chunk] | None = None,
        shows_progress: bool = False,
    ) -> int:
        """As a load would shape it. Returns the number of rows that it would set aside."""
        load = self._basis.load
        is_ordered = not columns and load.repeats == "last"
        if chunks is None:
            chunks = [Chunk()] if is_ordered else self._source.split(self._source.readers)
        some = replace(
            load, columns=tuple(columns) or load.columns, repeats="impossible", raw=False
        )
        scan = Scan(self._run, self._route, self._source, some, take, shows_progress=shows_progress)
        scan.run(chunks)
        return scan.bad_rows

    def note_keys(self, name: str, selection: Selection | None) -> None:
        """Make a set of the keys of the source's rows in this selection."""
        self._ledger.new_key_set(name)
        if selection is not None:
            self._source.select_anew(replace(selection, order=()))
            self.read_source(
                partial(self._ledger.add_keys, name), self._basis.identifying, chunks=[Chunk()]
            )

    def read_copy(self, chunk: Chunk, only_keys_in: str | None = None) -> None:
        for arrays, foreign in self.copy_batches(chunk):
            self._ledger.add("copy", arrays, foreign, only_keys_in=only_keys_in)

    def copy_batches(
        self, chunk: Chunk, columns: Sequence[ColumnPlan] = ()
    ) -> Iterator[tuple[Arrays, Arrays]]:
        """The values as they were staged, and marks on those that cannot have been."""
        if self._copy is None:
            return
        columns = columns or self._basis.columns
        with self._copy.reader(0) as reader:
            for batch in reader.read(_plans_to_read_back(self._copy, columns), chunk):
                if self._run.cancel.is_set():
                    raise CancelledError
                arrays, foreign = {}, {}
                for at, (array, column) in enumerate(zip(batch.columns, columns, strict=True)):
                    arrays[column.target.name], marks = as_staged(array, column)
                    if bad := [cell.row for cell in batch.bad_cells if cell.column == at]:
                        more = pc.is_in(pa.arange(0, len(array)), pa.array(bad))
                        marks = more if marks is None else pc.or_(marks, more)
                    if marks is not None:
                        foreign[column.target.name] = marks
                yield arrays, foreign


def _plans_to_read_back(copy: Snapshot, columns: Sequence[ColumnPlan]) -> list[ColumnPlan]:
    present = {column.name: column for column in copy.table.columns}
    own = [present[column.target.name] for column in columns]
    undecided = [
        stored
        for stored, column in zip(own, columns, strict=True)
        if stored.type.kind == "dynamic"
        or (stored.type.kind == "array" and pa.types.is_list(column.staged))
    ]
    measured = {column.name: column for column in (copy.measure(undecided) if undecided else ())}
    plans = []
    for stored, column in zip(own, columns, strict=True):
        stored = measured.get(stored.name, stored)
        wants_text = column.staged == pa.string() and stored.type.arrow not in (
            pa.string(),
            pa.binary(),
        )
        plans.append(ColumnPlan(stored, TEXT if wants_text else stored.type, stored, "keep"))
    return plans


def _side_by_side(one: Callable[[], T], other: Callable[[], object]) -> tuple[T, T]:
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(other)
        return one(), future.result()  # type: ignore[return-value]
