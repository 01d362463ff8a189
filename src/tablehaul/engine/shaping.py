"""Making a source's batch one that the destination holds exactly, or naming the cell at fault."""

import json
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tablehaul.errors import BadValueError
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.values import BadCell, Batch, Limits, beyond_limits, cast_exactly

_LONGEST_KEY_SHOWN = 60


class Shaper:
    def __init__(self, columns: Sequence[ColumnPlan], limits: Limits, key: Sequence[str]) -> None:
        """`key` names the source columns by which a message points at a row."""
        self._columns = columns
        self._limits = limits
        self._schema = pa.schema((column.target.name, column.staged) for column in columns)
        positions = {column.source.name: at for at, column in enumerate(columns)}
        self._key = [positions[name] for name in key] if set(key) <= positions.keys() else []

    def shape(self, batch: Batch, position: str, rows_before: int) -> pa.RecordBatch:
        """`position` is a template for the row's number, used where there is no key."""
        arrays = []
        bad_cells = list(batch.bad_cells)
        for at, array in enumerate(() if bad_cells else batch.columns):
            shaped = self._shape_column(at, array)
            if isinstance(shaped, BadCell):
                bad_cells.append(shaped)
            else:
                arrays.append(shaped)
        if bad_cells:
            cell = min(bad_cells, key=lambda cell: cell.row)
            raise self._error(batch, cell, position.format(rows_before + cell.row + 1))
        return pa.RecordBatch.from_arrays(arrays, schema=self._schema)

    def _shape_column(self, at: int, array: pa.Array) -> pa.Array | BadCell:
        if array.null_count and not self._columns[at].target.nullable:
            row = pc.index(array.is_null(), True).as_py()
            return BadCell(row, at, "it is NULL, and the destination's column is NOT NULL", None)
        wanted = self._schema.field(at).type
        if array.type != wanted:
            array = cast_exactly(array, wanted, at)
        if isinstance(array, BadCell):
            return array
        return beyond_limits(array, self._limits, at) or array

    def _error(self, batch: Batch, cell: BadCell, position: str) -> BadValueError:
        name = self._columns[cell.column].source.name
        if self._key and cell.column not in self._key:
            position = "row " + ", ".join(
                f"{self._columns[at].source.name}={_show(batch.columns[at][cell.row])}"
                for at in self._key
            )
        cure = "Leave the row out with `where`, or the column with `exclude`."
        if cell.cure:
            spelled = name if name.isidentifier() else json.dumps(name, ensure_ascii=False)
            cure = (
                f"To keep it, set `columns: {{{spelled}: {{type: {cell.cure}}}}}`; "
                "or leave the row out with `where`."
            )
        return BadValueError(name, position, cell.reason, cure)


def _show(value: pa.Scalar) -> str:
    try:
        return str(value)[:_LONGEST_KEY_SHOWN]
    except (ValueError, OverflowError):
        return "?"  # a date that Python cannot hold
