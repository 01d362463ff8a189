"""Files with structs, loaded more than once."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.conftest import LAKES, SQL_ENGINES, WAREHOUSES
from tests.files import arriving

NESTED = {
    "plain": [{"x": 1}],
    "odd": [{"Select": "a", 'b "c", d': 1.5, "é.1": {"order": True}}],
    "listed": [[{"x": 1}]],
    "mapped": pa.array([[("k", {"x": 1})]], pa.map_(pa.string(), pa.struct({"x": pa.int64()}))),
}


@pytest.mark.parametrize("engine", [*SQL_ENGINES, "parquet", *LAKES, *WAREHOUSES])
@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_struct_fits_the_column_that_was_made_for_it(desk, new_store, engine, mode):
    loads = arriving(desk, new_store(engine), path="*.parquet", mode=mode)
    for id in (1, 2):
        pq.write_table(pa.table({"id": [id], **NESTED}), desk.folder / f"{id}.parquet")
        notes = loads.run(verify=True).notes
    assert not [note for note in notes if "becomes" in note]
    assert sorted(row[0] for row in loads.destination.read("t")[1]) == [1, 2]


def test_a_struct_is_merged_into_duckdb(desk):
    loads = arriving(desk, desk.store, path="*.parquet", mode="merge", key="id")
    for x in (1, 2):
        pq.write_table(pa.table({"id": [1], "c": [{"x": x}]}), desk.folder / f"{x}.parquet")
        loads.run(verify=True)
    assert desk.store.sql("SELECT id, c.x FROM t") == [(1, 2)]
