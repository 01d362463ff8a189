"""Reading from an engine whose driver gives whole columns, in types of its own choosing."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.config.tables import SplitSettings
from tablehaul.connectors.messages import Chunk, Selection
from tablehaul.connectors.protocols import Reader
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import S
from tablehaul.connectors.sql.snapshot import Select, SqlSnapshot
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.tables import Column
from tablehaul.schema.types import MAX_DIGITS, TEXT, ValueType
from tablehaul.schema.values import BadCell, Batch
from tablehaul.spelling.printing import as_text
from tablehaul.spelling.reading import Spelling, read_values

# The years that nanoseconds reach, whatever the zone.
_FIRST_FINE_YEAR, _END_OF_FINE_YEARS = "1679", "2261"
_FAMILIES = (
    lambda arrow: pa.types.is_integer(arrow) or pa.types.is_decimal(arrow),
    lambda arrow: pa.types.is_timestamp(arrow) and arrow.tz is None,
    lambda arrow: pa.types.is_timestamp(arrow) and arrow.tz is not None,
    pa.types.is_time,
)


class StatementSnapshot(SqlSnapshot[S], Reader):
    """Its rows are of one moment because one statement reads them all."""

    def __init__(self, dialect: Dialect, session: S, selection: Selection) -> None:
        super().__init__(dialect, session, selection)
        columns = (
            replace(c, type=ValueType(pa.string(), "dynamic", native=c.type.native))
            if c.type.is_fine
            else c
            for c in self.table.columns
        )
        self.table = replace(self.table, columns=tuple(columns))

    @abstractmethod
    def _fetch(self, sql: str) -> Iterable[Sequence[pa.Array]]: ...

    def _has_nanoseconds(self, name: str) -> str:
        """A condition for a time with digits below the microsecond."""
        return f"DATE_PART(NANOSECOND, {name}) % 1000 <> 0"

    def _measure(self, columns: Sequence[Column], select: Select) -> list[Column]:
        probes = []
        for name in (self._dialect.quote(column.name) for column in columns):
            probes.append(f"max(CASE WHEN {self._has_nanoseconds(name)} THEN 1 ELSE 0 END)")
            probes += (self._dialect.as_text(f"{end}({name})") for end in ("min", "max"))
        [found] = self._session.query(select(probes))
        return [
            replace(
                column,
                type=_fine_time(self._declared[column.name].type, *found[at * 3 : at * 3 + 3]),
            )
            for at, column in enumerate(columns)
        ]

    def split_by_key(self, count: int) -> list[Chunk] | None:
        return None

    def split_as_told(self, settings: SplitSettings) -> list[Chunk]:
        """Chunks are of different moments, so only a column that never changes can split them."""
        return super().split_as_told(settings) if settings.column in self.table.key else [Chunk()]

    @contextmanager
    def reader(self, index: int) -> Iterator[Reader]:
        yield self

    def read(self, columns: Sequence[ColumnPlan], chunk: Chunk) -> Iterator[Batch]:
        for arrays in self._fetch(self.select_columns(columns, chunk)):
            yield delivered(arrays, columns)


def _fine_time(
    declared: ValueType, has_nanoseconds: int | None, least: str, most: str
) -> ValueType:
    arrow, found = declared.arrow, TEXT
    if not has_nanoseconds:
        found = ValueType(arrow)
    elif pa.types.is_time(arrow):
        found = ValueType(pa.time64("ns"), fraction=9)
    elif least >= _FIRST_FINE_YEAR and most < _END_OF_FINE_YEARS:
        found = ValueType(pa.timestamp("ns", arrow.tz), fraction=9)
    return replace(found, measured=True, native=declared.native)


def delivered(arrays: Sequence[pa.Array], columns: Sequence[ColumnPlan]) -> Batch:
    """In the columns' `read` types. A value that is not exactly of its type is a bad cell."""
    converted, bad_cells = [], []
    for at, (array, column) in enumerate(zip(arrays, columns, strict=True)):
        values = exactly_as(array, column.read.arrow)
        converted.append(values)
        if values.null_count > array.null_count:
            rows = pc.indices_nonzero(pc.and_(values.is_null(), array.is_valid()))
            reason = f"the value is no {column.read.arrow}"
            texts = as_text(array.take(rows)).to_pylist()
            bad_cells += [
                BadCell(row, at, reason, text)
                for row, text in zip(rows.to_pylist(), texts, strict=True)
            ]
    return Batch(converted, bad_cells)


def exactly_as(array: pa.Array, wanted: pa.DataType) -> pa.Array:
    """With NULL for any value that would change."""
    given = array.type
    if given in (pa.large_string(), pa.large_binary()):
        array = array.cast(given := pa.string() if given == pa.large_string() else pa.binary())
    if given == wanted:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), wanted)
    if pa.types.is_floating(given) and wanted == pa.float64():
        return array.cast(wanted)
    if any(is_in(given) and is_in(wanted) for is_in in _FAMILIES):
        try:
            # Arrow refuses a decimal with fewer digits than the integer's type has.
            wide = pa.types.is_integer(given) and pa.types.is_decimal(wanted)
            return (array.cast(pa.decimal128(MAX_DIGITS, 0)) if wide else array).cast(wanted)
        except pa.ArrowInvalid:
            pass
    text = as_text(array)
    if wanted in (pa.string(), pa.binary()):
        return text.cast(wanted)
    if pa.types.is_temporal(wanted):
        text = pc.replace_substring_regex(text, r"(\.\d{6})0{1,3}\b", r"\1")
    return read_values(text, ValueType(wanted, fraction=9), Spelling())
