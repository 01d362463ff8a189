"""One row that a commit wrote, by whose loss a restore shows once its log has expired."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.connectors.lake.tables import LakeTable, Witness
from tablehaul.connectors.messages import DataFile, Load
from tablehaul.schema.shapes import row_hashes
from tablehaul.spelling.printing import as_text


class WitnessChoice:
    """A changed row; else the earlier witness, unless that is rewritten; else any row."""

    def __init__(self, load: Load, earlier: Witness | None) -> None:
        # The first is what the row is sought by.
        names = [*load.key, *(column.target.name for column in load.columns)]
        self._names, self._earlier = list(dict.fromkeys(names)), earlier
        self._changed: Witness | None = None
        self._lasting: Witness | None = None
        self._earlier_lasts = False

    def among_lasting(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        self._lasting = self._lasting or self._first_of(batch)
        self._earlier_lasts |= bool(self._earlier and _has(batch, self._earlier))
        return batch

    def among_changed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        self._changed = self._changed or self._first_of(batch)
        return batch

    def _first_of(self, batch: pa.RecordBatch) -> Witness | None:
        names = [name for name in self._names if not pa.types.is_nested(batch[name].type)]
        if not (names and batch.num_rows):
            return None
        cells = [batch[name][:1] for name in names]
        [value], [hash] = as_text(cells[0]), row_hashes(cells)
        return Witness(columns=names, first=value.as_py(), hash=hash.as_py())

    def chosen(self, table: LakeTable, removed: Sequence[DataFile]) -> Witness | None:
        if self._changed or not self._earlier:
            return self._changed or self._lasting
        is_gone = not self._earlier_lasts and is_in(table, removed, self._earlier)
        return self._lasting if is_gone else self._earlier


def is_in(table: LakeTable, files: Iterable[DataFile], witness: Witness) -> bool:
    return any(_has(batch, witness) for batch in _rows(table, files, witness["columns"]))


def _rows(
    table: LakeTable, files: Iterable[DataFile], names: list[str]
) -> Iterator[pa.RecordBatch]:
    if table.schema is not None and set(names) <= set(table.schema.names):
        schema = pa.schema(map(table.schema.field, names))
        for file in files:
            # Other programs write other forms of text.
            yield from (batch.select(names).cast(schema) for batch in table.read(file, names))


def _has(batch: pa.RecordBatch, witness: Witness) -> bool:
    names = witness["columns"]
    if not set(names) <= set(batch.schema.names):
        return False
    sought = pa.array([witness["first"]], pa.string())
    rows = batch.select(names).filter(pc.is_in(as_text(batch[names[0]]), sought))
    return witness["hash"] in row_hashes(rows.columns).to_pylist()
