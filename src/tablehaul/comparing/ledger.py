"""A digest of every row of both sides, in a DuckDB that spills to disk, and how they differ."""

import json
import pickle
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import duckdb
import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.comparing.forms import comparable
from tablehaul.connectors.messages import Load
from tablehaul.errors import DISK_FULL_CURE, ConnectorError, file_errors
from tablehaul.frozen import frozen
from tablehaul.schema.fitting import ColumnPlan, TypeMap
from tablehaul.schema.futures import rank_kind, within
from tablehaul.spelling.printing import as_text, quoted
from tablehaul.storage.scratch import ScratchFolder

Side = Literal["source", "copy"]

_MEMORY_MB, _MEMORY_MB_PER_COLUMN = 384, 1
_LABEL_COLUMNS, _LABEL_LENGTH = 4, 40
# When a column with this rule is not as a merge would leave it.
_BROKEN_RULE = {
    "not_null": "s.r{0} IS NOT NULL AND s.c{0} <> d.c{0}",
    "max": "s.r{0} IS NOT NULL AND (s.r{0} <= d.r{0}) IS NOT TRUE",
    "min": "s.r{0} IS NOT NULL AND (s.r{0} >= d.r{0}) IS NOT TRUE",
}


@frozen
class Basis:
    """What two rows are compared by."""

    load: Load
    types: TypeMap
    columns: tuple[ColumnPlan, ...]
    key: tuple[str, ...]  # with none, all columns are

    @property
    def names(self) -> list[str]:
        return [column.target.name for column in self.columns]

    @property
    def identifying(self) -> tuple[ColumnPlan, ...]:
        return tuple(map(self.load.column, self.key)) or self.columns


def key_basis(load: Load, types: TypeMap) -> Basis:
    """For reading only the keys of a load."""
    columns = tuple(map(load.column, load.key))
    keys = Load(
        load.state_key, "append", columns, load.existing, tag=load.tag, alongside=load.alongside
    )
    return Basis(keys, types, columns, load.key)


@contextmanager
def open_ledger(basis: Basis, keeps: Sequence[Side] = ()) -> Iterator["Ledger"]:
    """Of the sides that it `keeps`, the rows themselves can be had again."""
    memory = _MEMORY_MB + _MEMORY_MB_PER_COLUMN * len(basis.columns)
    with ExitStack() as stack:
        with file_errors(tempfile.gettempdir()):
            spill = stack.enter_context(ScratchFolder())
            spools = {side: stack.enter_context(tempfile.TemporaryFile()) for side in keeps}
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "preserve_insertion_order": False,
            "memory_limit": f"{memory}MB",
            "temp_directory": spill,
            "threads": 2,
        }
        try:
            yield Ledger(stack.enter_context(duckdb.connect(config=settings)), basis, spools)
        except duckdb.Error as error:
            reason = str(error).partition("\n")[0]
            raise ConnectorError(
                f"cannot compare in {tempfile.gettempdir()}: {reason}. {DISK_FULL_CURE}"
            ) from error


class Ledger:
    """Each side's table has a row's number `n`, key `k`, digest `h`, and a digest `c…` a column.

    `findings` has a row for each that the other side does not have just so: its `k` and `label`,
    its numbers `source_n` and `copy_n`, the `columns` that differ, and its `kind`.
    """

    def __init__(
        self, database: duckdb.DuckDBPyConnection, basis: Basis, spools: Mapping[Side, Any]
    ) -> None:
        self.basis, self._database, self._spools = basis, database, spools
        self.rows: dict[Side, int] = {"source": 0, "copy": 0}
        self.superseded = 0  # of the source's, by others of their key
        self._lock = threading.Lock()
        self._batches: dict[Side, int] = {"source": 0, "copy": 0}
        load, names = basis.load, basis.names
        self._rules = {
            at: rule
            for at, name in enumerate(names)
            if (rule := load.rules.get(name)) in _BROKEN_RULE and load.mode == "merge"
        }
        self._ranks = [names.index(name) for name in load.ranked_by if name in names]
        empty = {column.target.name: pa.array([], column.staged) for column in basis.columns}
        for side in ("source", "copy"):
            self._insert(f"CREATE TABLE {side}_rows AS", empty, {}, 0)

    def run(self, sql: str) -> list[Any]:
        return self._database.execute(sql).fetchall()

    def count(self, condition: str) -> int:
        return int(self.run(f"SELECT count(*) FROM findings WHERE {condition}")[0][0])

    def add(
        self,
        side: Side,
        arrays: Mapping[str, pa.Array],
        foreign: Mapping[str, pa.Array] = {},
        *,
        only_keys_in: str | None = None,
    ) -> None:
        """`foreign` marks, by column, values that equal none that could have been written."""
        with self._lock:
            first = self.rows[side]
            self.rows[side] += len(next(iter(arrays.values())))
            if side in self._spools:
                with file_errors(tempfile.gettempdir()):
                    pickle.dump(
                        pa.record_batch({n: pa.concat_arrays([a]) for n, a in arrays.items()}),
                        self._spools[side],
                    )
                self._batches[side] += 1
        condition = f" WHERE k IN (SELECT k FROM {only_keys_in})" if only_keys_in else ""
        self._insert(f"INSERT INTO {side}_rows", arrays, foreign, first, condition)

    def new_key_set(self, name: str) -> None:
        self.run(f"CREATE OR REPLACE TABLE {name} (k VARCHAR)")

    def add_keys(self, name: str, arrays: Mapping[str, pa.Array]) -> None:
        """From just the identifying columns."""
        if self.basis.key:
            self.query(
                f"INSERT INTO {name} SELECT k FROM part",
                {"k": self._spelled(self._forms(arrays, self.basis.identifying))},
            )
        else:
            self._insert(f"INSERT INTO {name}", arrays, {}, 0, selected="k")

    def _forms(
        self, arrays: Mapping[str, pa.Array], columns: Sequence[ColumnPlan]
    ) -> list[pa.Array]:
        return [
            comparable(arrays[column.target.name], column, self.basis.types) for column in columns
        ]

    def _spelled(self, forms: Sequence[pa.Array], longest: int | None = None) -> pa.Array:
        texts = (
            pc.utf8_slice_codeunits(t, 0, longest) if longest else t for t in map(as_text, forms)
        )
        return pc.binary_join_element_wise(*(quoted(text).fill_null("null") for text in texts), ",")

    def _insert(
        self,
        start: str,
        arrays: Mapping[str, pa.Array],
        foreign: Mapping[str, pa.Array],
        first: int,
        condition: str = "",
        selected: str = "*",
    ) -> None:
        basis = self.basis
        forms = self._forms(arrays, basis.columns)
        part = {"n": pa.arange(first, first + len(forms[0]))} | {
            f"v{at}": form for at, form in enumerate(forms)
        }
        if basis.key:
            part["k"] = self._spelled([forms[basis.names.index(name)] for name in basis.key])
        else:
            part["label"] = self._spelled(forms[:_LABEL_COLUMNS], _LABEL_LENGTH)
        cells = []
        for at, name in enumerate(basis.names):
            if name in foreign:
                part[f"f{at}"] = foreign[name]
            cells.append(
                f"CASE WHEN f{at} THEN 1 ELSE hash(v{at}) END AS c{at}"
                if name in foreign
                else f"hash(v{at}) AS c{at}"
            )
        for at in dict.fromkeys([*self._rules, *self._ranks]):
            part[f"r{at}"] = arrays[basis.names[at]]
            is_number = basis.columns[at].target.type.kind == "number"
            cells.append(f"TRY_CAST(r{at} AS DOUBLE) AS r{at}" if is_number else f"r{at}")
        whole = f"hash({', '.join(f'c{at}' for at in range(len(forms)))})"
        named = "k, NULL::VARCHAR AS label" if basis.key else "label"
        rows = (
            f"SELECT *, {whole} AS h{'' if basis.key else ', CAST(h AS VARCHAR) AS k'} FROM "
            f"(SELECT n, {named}, {', '.join(cells)} FROM part)"
        )
        self.query(f"{start} SELECT {selected} FROM ({rows}){condition}", part)

    def query(self, sql: str, part: Mapping[str, pa.Array]) -> None:
        """The statement finds these columns in the table `part`."""
        with self._database.cursor() as cursor:
            cursor.register("part", pa.table(dict(part)))
            cursor.execute(sql)

    def _latest_first(self) -> str:
        load, order = self.basis.load, [f"r{at} DESC NULLS LAST" for at in self._ranks]
        if load.future and load.future.is_lowest and load.ranked_by[0] in self.basis.names:
            is_number = rank_kind(load.column(load.ranked_by[0]).target.type) == "number"
            is_future = within(f"r{self._ranks[0]}", load.future.spans, str if is_number else repr)
            order.insert(0, f"{is_future} IS TRUE")
        return ", ".join([*order, "n DESC"])

    def compare(self) -> None:
        if self.basis.load.mode == "merge" and self.basis.load.repeats != "impossible":
            [(self.superseded,)] = self.run(
                "DELETE FROM source_rows WHERE n IN (SELECT n FROM source_rows WHERE k IN "
                "(SELECT k FROM source_rows GROUP BY k HAVING count(*) > 1) "
                f"QUALIFY row_number() OVER (PARTITION BY k ORDER BY {self._latest_first()}) > 1)"
            )
        self.run(
            "CREATE OR REPLACE TABLE uneven AS SELECT h, sum(sign) AS surplus FROM (SELECT h, 1 "
            "AS sign FROM source_rows "
            "UNION ALL SELECT h, -1 FROM copy_rows) GROUP BY h HAVING surplus <> 0"
        )
        for side, sign in (("source", ""), ("copy", "-")):
            # Equal rows cancel out one to one, and the rest are paired by their keys.
            self.run(
                f"CREATE OR REPLACE TABLE lone_{side} AS SELECT n, k, row_number() OVER "
                f"(PARTITION BY k ORDER BY n) AS twin FROM ("
                f"SELECT n, k FROM {side}_rows JOIN uneven USING (h) QUALIFY row_number() OVER "
                f"(PARTITION BY h ORDER BY n) <= {sign}surplus)"
            )
        tests = (
            _BROKEN_RULE.get(self._rules.get(at, ""), "s.c{0} <> d.c{0}").format(at)
            for at in range(len(self.basis.columns))
        )
        cases = ", ".join(f"CASE WHEN {test} THEN {at} END" for at, test in enumerate(tests))
        columns = f"list_filter([{cases}], lambda c: c IS NOT NULL)"
        self.run(
            "CREATE OR REPLACE TABLE findings AS SELECT pair.k, coalesce(s.label, d.label, "
            "pair.k) AS label, source_n, copy_n, "
            f"CASE WHEN source_n IS NULL OR copy_n IS NULL THEN [] ELSE {columns} END AS columns, "
            "CASE WHEN copy_n IS NULL THEN 'missing' WHEN source_n IS NULL THEN 'extra' WHEN "
            "columns = [] THEN 'kept' ELSE 'changed' END AS kind "
            "FROM (SELECT k, one.n AS source_n, other.n AS copy_n FROM lone_source AS one FULL "
            "JOIN lone_copy AS other USING (k, twin)) AS pair "
            "LEFT JOIN source_rows AS s ON s.n = source_n LEFT JOIN copy_rows AS d ON d.n = copy_n"
        )

    @property
    def copy_is_newer(self) -> str:
        """A condition on `findings`, by the columns that rank a key's rows."""
        copy, source = (
            ", ".join(f"{side}.r{at} IS NOT NULL, {side}.r{at}" for at in self._ranks)
            for side in "ds"
        )
        return (
            "EXISTS (FROM source_rows s, copy_rows d WHERE s.n = source_n AND d.n = copy_n "
            f"AND ({copy}) > ({source}))"
            if self._ranks
            else "false"
        )

    def reclassify(self, kind: str, condition: str) -> None:
        self.run(f"UPDATE findings SET kind = '{kind}' WHERE {condition}")

    def samples(self, kind: str, count: int) -> Iterator[tuple[dict[str, str | None], list[str]]]:
        """Keys, or a row's first values; each with the columns that differ."""
        names = self.basis.names
        sql = (
            f"SELECT label, columns FROM findings WHERE kind = '{kind}' ORDER BY length(label), "
            f"label LIMIT {count}"
        )
        for label, columns in self.run(sql):
            yield (
                dict(zip(self.basis.key or names, json.loads(f"[{label}]"), strict=False)),
                [names[at] for at in columns],
            )

    def changed_columns(self) -> dict[str, int]:
        sql = (
            "SELECT c, count(*) FROM (SELECT unnest(columns) AS c FROM findings WHERE kind = "
            "'changed') GROUP BY c ORDER BY c"
        )
        return {self.basis.names[at]: count for at, count in self.run(sql)}

    def kept_rows(self, side: Side, numbers: str) -> Iterator[pa.RecordBatch]:
        """Those whose numbers the query gives."""
        spool, start = self._spools[side], 0
        spool.seek(0)
        with self._database.cursor() as cursor:
            blocks = cursor.sql(
                f"SELECT DISTINCT n FROM ({numbers}) AS wanted(n) ORDER BY n"
            ).to_arrow_reader(65_536)
            waiting = pa.array([], pa.int64())
            for _ in range(self._batches[side]):
                batch = pickle.load(spool)
                end = start + batch.num_rows
                while (
                    not (len(waiting) and waiting[-1].as_py() >= end)
                    and (block := next(blocks, None)) is not None
                ):
                    waiting = pa.concat_arrays([waiting, block.column(0)])
                count = pc.sum(pc.less(waiting, end)).as_py() or 0
                if count:
                    yield batch.take(pc.subtract(waiting.slice(0, count), start))
                waiting, start = waiting.slice(count), end
