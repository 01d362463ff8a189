"""Keeping a merge from making one row of all those that have no key."""

from dataclasses import replace

from tablehaul.connectors.protocols import DatabaseSource
from tablehaul.engine.reading import Reading
from tablehaul.errors import DataError, missing_keys
from tablehaul.schema.tables import Table


def refuse_blank_keys(source: DatabaseSource, table: Table, reading: Reading) -> None:
    """In all the table, since they may come in different runs."""
    key = [column for column in table.columns if column.name in reading.key]
    everything = reading.everything or reading.selection
    tests = ["IS NULL"] * all(column.nullable for column in key)
    tests += ["= ''"] * all(map(source.may_be_empty_text, key))
    for test in tests:
        conditions = [f"{source.quoting.quote(column.name)} {test}" for column in key]
        where = " AND ".join([f"({everything.where}\n)"] * bool(everything.where) + conditions)
        if (count := source.count(replace(everything, where=where))) > 1:
            raise DataError(missing_keys(reading.key, f"{count:,} rows"))
