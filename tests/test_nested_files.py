"""Files with structs, lists and maps, loaded more than once."""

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


def parquet_files(desk, loads, columns, one_by_one):
    for id, column in enumerate(columns):
        values = column if isinstance(column, pa.Array) else [column]
        pq.write_table(pa.table({"id": [id], "c": values}), desk.folder / f"{id}.parquet")
        if one_by_one or id == len(columns) - 1:
            loads.run(verify=True)


def mapped(entries, item):
    return pa.array([entries], pa.map_(pa.string(), item))


# Each with what the second becomes beside the first.
LESS = {
    "empty list": ([1], [], []),
    "no list": ([1], None, None),
    "no struct": ({"a": 1}, None, None),
    "empty list of structs": ([{"a": 1}], [], []),
    "null field": ({"a": 1, "b": 2}, {"a": 3, "b": None}, {"a": 3, "b": None}),
    "null items": ([{"a": 1}], [{"a": None}] * 3, [{"a": None}] * 3),
    "lost field": ({"a": 1, "b": [2]}, {"a": 3}, {"a": 3, "b": None}),
    "other order": ({"a": 1, "b": 2}, {"b": 4, "a": 3}, {"a": 3, "b": 4}),
    "in a list": ([{"a": 1, "b": 2}], [None, {"b": 4}], [None, {"a": None, "b": 4}]),
    "in a map": (mapped([("k", 1)], pa.int64()), mapped([("j", None)], pa.null()), {"j": None}),
    "narrower": ({"a": 2**40}, pa.array([{"a": 3}], pa.struct({"a": pa.int8()})), {"a": 3}),
}


@pytest.mark.parametrize("one_by_one", [True, False])
@pytest.mark.parametrize("case", LESS)
def test_a_file_with_less_in_a_nested_column_takes_the_others_type(desk, case, one_by_one):
    first, second, expected = LESS[case]
    loads = arriving(desk, desk.store, path="*.parquet", mode="append")
    parquet_files(desk, loads, [first, second], one_by_one)
    kept = dict(first.to_pylist()[0]) if isinstance(first, pa.Array) else first
    assert desk.store.sql("SELECT c FROM t ORDER BY id") == [(kept,), (expected,)]


@pytest.mark.parametrize("engine", ["postgres", "parquet", *LAKES])
@pytest.mark.parametrize("case", ["empty list", "no struct", "lost field", "in a list"])
def test_other_destinations_take_such_a_file_too(desk, new_store, engine, case):
    loads = arriving(desk, new_store(engine), path="*.parquet", mode="append")
    parquet_files(desk, loads, LESS[case][:2], one_by_one=True)
    names, rows = loads.destination.read("t")
    assert sorted(row[names.index("id")] for row in rows) == [0, 1]


def test_structs_that_are_read_together_have_all_their_fields(desk):
    loads = arriving(desk, desk.store, path="*.parquet")
    parquet_files(desk, loads, [[], [{"a": 1}], [{"b": 0.1}]], one_by_one=False)
    assert desk.store.sql("SELECT c FROM t ORDER BY id") == [
        ([],),
        ([{"a": 1, "b": None}],),
        ([{"a": None, "b": 0.1}],),
    ]


def test_a_list_that_was_loaded_empty_takes_structs_as_text(desk):
    loads = arriving(desk, desk.store, path="*.parquet", mode="append")
    parquet_files(desk, loads, [[], [{"a": 1}]], one_by_one=True)
    assert desk.store.sql("SELECT c FROM t ORDER BY id") == [([],), (['{"a":1}'],)]


@pytest.mark.parametrize("items", [[None, None], [{"a": 1, "b": None}, {"a": 2, "b": None}]])
def test_a_list_may_have_more_nulls_than_its_file_has_rows(desk, items):
    parquet_files(desk, arriving(desk, desk.store, path="*.parquet"), [items], one_by_one=True)
    assert desk.store.sql("SELECT c FROM t") == [(items,)]


def test_fields_that_differ_only_in_case_are_kept_as_text(desk):
    loads = arriving(desk, desk.store, path="*.parquet")
    parquet_files(desk, loads, [{"Name": "a"}, {"name": "b"}], one_by_one=False)
    assert desk.store.sql("SELECT c FROM t ORDER BY id") == [('{"Name":"a"}',), ('{"name":"b"}',)]
