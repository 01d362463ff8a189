"""Telling from their first megabytes whether two files have rows in common."""

from collections.abc import Generator
from contextlib import closing, suppress

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.connectors.records.parts import Part
from tablehaul.errors import DataError
from tablehaul.spelling.printing import as_text

_LEADING_BYTES = 4 << 20
_NO_COINCIDENCE = 5  # rows
_NEARLY_ALL = 0.8


def leading_rows(parts: Generator[Part, None, None]) -> pa.Table:
    """As text."""
    tables, size = [pa.table({})], 0
    # What is wrong with the file is for its load to say.
    with closing(parts), suppress(DataError):
        for records in map(Part.records, parts):
            tables.append(pa.table({n: as_text(c.values) for n, c in records.columns.items()}))
            if (size := size + records.size) > _LEADING_BYTES:
                break
    return pa.concat_tables(tables, promote_options="permissive")


def share_rows(one: pa.Table, other: pa.Table, *, may_be_respelled: bool) -> bool:
    """Several, or half of either's. A spreadsheet respells whole columns as it saves a file."""
    names = [name for name in one.column_names if name in other.column_names]
    if not (names and one.num_rows and other.num_rows):
        return False
    fewer, more = sorted((one, other), key=len)
    if _count_shared(fewer, more, names) >= min(_NO_COINCIDENCE, len(fewer) / 2):
        return True
    if not may_be_respelled:
        return False
    most = max(_NO_COINCIDENCE, _NEARLY_ALL * len(fewer))
    alike = [name for name in names if pc.sum(pc.is_in(fewer[name], more[name])).as_py() >= most]
    return len(alike) >= max(2, len(names) / 2) and _count_shared(fewer, more, alike) >= most


def _count_shared(one: pa.Table, other: pa.Table, names: list[str]) -> int:
    return int(pc.is_in(_unrepeated(one, names), _unrepeated(other, names)).true_count)


def _unrepeated(table: pa.Table, names: list[str]) -> pa.Array:
    """A row that one file repeats, as a log may, can as well be in two."""
    rows = pc.binary_join_element_wise(
        *(table[name].cast(pa.string()) for name in names), "\x1f", null_handling="replace"
    )
    counts = pc.value_counts(rows)
    return counts.field("values").filter(pc.equal(counts.field("counts"), 1))
