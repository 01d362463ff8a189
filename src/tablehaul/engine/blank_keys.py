"""In a merge whose key may repeat: the rows that have no key, and those with no cursor value."""

from dataclasses import replace

from tablehaul.connectors.messages import Selection
from tablehaul.connectors.protocols import DatabaseSource
from tablehaul.engine.reading import Reading
from tablehaul.engine.subject import Subject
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
        if (count := _count(source, everything, conditions)) > 1:
            raise DataError(missing_keys(reading.key, f"{count:,} rows"))


def with_rivals(source: DatabaseSource, subject: Subject, reading: Reading) -> Selection:
    """A row with no cursor value is in every window, so those that outrank it have to come too."""
    window, everything = reading.selection.window, reading.everything
    if window is None or everything is None or reading.starts_over:
        return reading.selection
    is_missing = source.quoting.is_missing(window.cursor.expression, window.cursor.kind)
    # Where a shape makes several values one, the source cannot tell which rows share a key.
    plain = subject.keeping_values_distinct(reading.key)
    has_rivals = _count(source, everything, [f"({is_missing})"]) and (
        plain != reading.key or source.may_repeat_key_of(everything, plain, is_missing)
    )
    if not has_rivals:
        return reading.selection
    kin_by = tuple(column for column in subject.table.columns if column.name in plain)
    return replace(everything, window=replace(window, kin_by=kin_by))


def _count(source: DatabaseSource, rows: Selection, conditions: list[str]) -> int:
    where = " AND ".join([f"({rows.where}\n)"] * bool(rows.where) + conditions)
    return source.count(replace(rows, where=where))
