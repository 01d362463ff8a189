"""Reading from an engine that cannot hold a snapshot across statements."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from tablehaul.config.tables import SplitSettings
from tablehaul.connectors.messages import Chunk, Selection
from tablehaul.connectors.protocols import Reader
from tablehaul.connectors.sql.delivering import delivered
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import S
from tablehaul.connectors.sql.snapshot import Select, SqlSnapshot
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.tables import Column
from tablehaul.schema.types import TEXT, ValueType
from tablehaul.schema.values import Batch

# The years that nanoseconds reach, whatever the zone.
_FIRST_FINE_YEAR, _END_OF_FINE_YEARS = "1679", "2261"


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
