"""One row that a commit wrote, by whose loss a restore shows once its log has expired."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.connectors.lake.tables import LakeTable, Witness
from tablehaul.schema.shapes import row_hashes
from tablehaul.spelling.printing import as_text


class WitnessChoice:
    """The row with the highest cursor value, of the last of the streams that had any."""

    def __init__(self, cursor: str | None, names: Sequence[str]) -> None:
        self._cursor, self._names = cursor, names
        self._tops: list[pa.RecordBatch] = []

    def among(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        tops: list[pa.RecordBatch] = []
        for batch in batches:
            if self._cursor and batch[self._cursor].null_count < batch.num_rows:
                tops.append(self._top(batch))
                self._tops = tops
            yield batch

    def _top(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        values = batch[self._cursor]
        return batch.take([pc.index(values, pc.max(values)).as_py()])

    def chosen(self) -> Witness | None:
        if not (self._cursor and self._tops):
            return None
        row = self._top(pa.concat_batches(self._tops))
        names = [name for name in self._names if not pa.types.is_nested(row[name].type)]
        [value], [hash] = as_text(row[self._cursor]), row_hashes([row[name] for name in names])
        return Witness(cursor=self._cursor, value=value.as_py(), columns=names, hash=hash.as_py())


def is_in(table: LakeTable, witness: Witness) -> bool:
    names = witness["columns"]
    if table.schema is None or not set(names) <= set(table.schema.names):
        return False
    schema = pa.schema(map(table.schema.field, names))
    for file in table.files():
        for batch in table.read(file, names):
            batch = batch.select(names).cast(schema)  # others write other forms of text
            rows = batch.filter(pc.equal(as_text(batch[witness["cursor"]]), witness["value"]))
            if witness["hash"] in row_hashes([rows[name] for name in names]).to_pylist():
                return True
    return False
