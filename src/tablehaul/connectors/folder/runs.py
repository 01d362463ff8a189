"""The run history as a folder of Parquet files, which are joined into one now and then."""

import io
import secrets
from collections.abc import Callable, Collection, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from tablehaul import compute as pc
from tablehaul.connectors.runs import ERASED, RUNS, RunHistory, RunRecord, oldest_first
from tablehaul.errors import ConnectorError, DataError
from tablehaul.schema.names import OWN_PREFIX
from tablehaul.schema.types import INSTANT
from tablehaul.storage.base import Storage, within

_TYPES = {int: pa.int64(), int | None: pa.int64(), float: pa.float64()}
_SCHEMA = pa.schema(
    {name: _TYPES.get(type, pa.string()) for name, type in RunRecord.__annotations__.items()}
)
# Readers that search the whole destination for *.parquet must not find them.
_SUFFIX = ".runs"
_MOST_FILES = 16
_READ_ATTEMPTS = 5


class FolderRunHistory(RunHistory):
    def __init__(self, storage: Storage, root: str) -> None:
        self._storage = storage
        self._folder = within(root, OWN_PREFIX, RUNS)

    def _paths(self) -> list[str]:
        return [e.path for e in self._storage.children(self._folder)[0] if e.path.endswith(_SUFFIX)]

    def _read(self) -> tuple[list[str], pa.Table]:
        """Another run may be joining the files. It writes the new one before it removes any."""
        for attempts_left in reversed(range(_READ_ATTEMPTS)):
            paths = self._paths()
            try:
                return paths, pa.concat_tables([_SCHEMA.empty_table(), *map(self._file, paths)])
            except ConnectorError:
                if not attempts_left:
                    raise
        raise AssertionError

    def _file(self, path: str) -> pa.Table:
        try:
            return pq.ParquetFile(io.BytesIO(self._storage.read(path))).read(_SCHEMA.names)
        except pa.ArrowException:
            raise DataError(f"{self._storage.address(path)} is damaged; delete it") from None

    def _write(self, table: pa.Table) -> None:
        started = table["started_ms"].cast(pa.timestamp("ms", "UTC")).cast(INSTANT)
        pq.write_table(table.append_column("started_at", started), content := io.BytesIO())
        path = within(self._folder, secrets.token_hex(8) + _SUFFIX)
        self._storage.write(path, content.getvalue(), self._folder)

    def _rewrite(self, change: Callable[[pa.Table], pa.Table]) -> None:
        paths, table = self._read()
        if paths:
            numbered = table.select(["table_key", "run_id"]).append_column(
                "at", pa.arange(0, table.num_rows)
            )
            first = numbered.group_by(["table_key", "run_id"]).aggregate([("at", "min")])
            self._write(change(table.take(first["at_min"])))
            self._storage.remove(paths)

    def add(self, records: Sequence[RunRecord], *, may_be_there: bool) -> None:
        self._write(pa.table(list(map(list, zip(*records, strict=True))), schema=_SCHEMA))
        if may_be_there or len(self._paths()) > _MOST_FILES:
            self._rewrite(lambda table: table)

    def latest(self, keys: Collection[str] | None = None) -> list[RunRecord]:
        table = self._read()[1]
        if keys is not None:
            table = table.filter(_has_key(table, keys))
        table = table.sort_by("started_ms")
        kinds = zip(
            *(table[name].to_pylist() for name in ("table_key", "command", "status", "mode")),
            *(table[name].is_null().to_pylist() for name in ("verification", "column_types")),
            strict=True,
        )
        last = {kind: at for at, kind in enumerate(kinds)}
        return _records(table.take(pa.array(last.values(), pa.int64())))

    def newest(self, count: int) -> list[RunRecord]:
        return _records(self._read()[1].sort_by([("started_ms", "descending")]).slice(0, count))

    def prune(self, keys: Collection[str], before_ms: int, kept: Collection[RunRecord]) -> None:
        spared = pa.array(["".join(record.id) for record in kept], pa.string())

        def without_old(table: pa.Table) -> pa.Table:
            ids = pc.binary_join_element_wise(table["table_key"], table["run_id"], "")
            old = pc.and_(_has_key(table, keys), pc.less(table["started_ms"], before_ms))
            return table.filter(pc.or_(pc.invert(old), pc.is_in(ids, spared)))

        self._rewrite(without_old)

    def erase_values(self, keys: Collection[str]) -> None:
        def erased(table: pa.Table) -> pa.Table:
            for name, blank in {"error": ERASED, "cursor_from": None, "cursor_to": None}.items():
                goes = pc.and_(_has_key(table, keys), table[name].is_valid())
                values = pc.if_else(goes, pa.scalar(blank, pa.string()), table[name])
                table = table.set_column(_SCHEMA.get_field_index(name), name, values)
            return table

        self._rewrite(erased)


def _has_key(table: pa.Table, keys: Collection[str]) -> pa.ChunkedArray:
    return pc.is_in(table["table_key"], pa.array(keys, pa.string()))


def _records(table: pa.Table) -> list[RunRecord]:
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return oldest_first(map(RunRecord._make, rows))
