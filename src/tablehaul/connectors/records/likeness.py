"""Telling from their first megabytes whether two files have rows in common."""

import re
from collections.abc import Generator
from contextlib import closing, suppress

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.connectors.records.parts import Part
from tablehaul.errors import DataError
from tablehaul.spelling.printing import as_text

_LEADING_BYTES = 4 << 20
# A spreadsheet drops these as it saves a file.
_SPARE_ZEROS = r"^0+(\d+)$|^(-?\d+)[.,]0+$|^(-?\d+[.,]\d*[1-9])0+$"
_DATE = re.compile(r"\d+[-/.]\w+[-/.]\d+")


def leading_rows(parts: Generator[Part, None, None]) -> pa.Table:
    """As text."""
    tables, size = [pa.table({})], 0
    # What is wrong with the file is for its load to say.
    with closing(parts), suppress(DataError):
        for records in map(Part.records, parts):
            tables.append(pa.table({n: _plain(c.values) for n, c in records.columns.items()}))
            if (size := size + records.size) > _LEADING_BYTES:
                break
    return pa.concat_tables(tables, promote_options="permissive")


def _plain(values: pa.Array) -> pa.Array:
    text = pc.utf8_lower(as_text(values).cast(pa.string()))
    return pc.replace_substring_regex(text, _SPARE_ZEROS, r"\1\2\3")


def share_rows(one: pa.Table, other: pa.Table, enough: int | None) -> bool:
    """So many, or half of either's, in the columns that both have and spell alike."""
    names = [
        name
        for name in one.column_names
        if name in other.column_names and not _are_dates_spelled_apart(one[name], other[name])
    ]
    if not (names and (fewest := min(len(one), len(other)))):
        return False
    shared = pc.is_in(_unrepeated(one, names), _unrepeated(other, names)).true_count
    return bool(shared >= min(enough or fewest, fewest / 2))


def _are_dates_spelled_apart(one: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    first, second = (
        {
            re.sub(r"\d+", "9", text)
            for text in column[:20].to_pylist()
            if text and _DATE.match(text)
        }
        for column in (one, other)
    )
    return bool(first and second) and not first & second


def _unrepeated(table: pa.Table, names: list[str]) -> pa.Array:
    """A row that one file repeats, as a log may, can as well be in two."""
    rows = pc.binary_join_element_wise(
        *table.select(names).columns, "\x1f", null_handling="replace"
    )
    counts = pc.value_counts(rows)
    return counts.field("values").filter(pc.equal(counts.field("counts"), 1))
