"""A statement of a publication, and what its result means."""

from typing import Literal

from tablehaul.frozen import frozen

Role = Literal[
    "define",  # DDL
    "alter",  # DDL that changes a column's type, which what depends on the column can prevent
    "delete",
    "insert",
    "update",  # of rows that a `settled` step has counted
    "displace",  # deletes rows whose new versions are then inserted
    "evict",  # deletes rows outside a range, whose keys come within it
    "remove",  # of the rows of a `Removal`
    "moved",  # a query for the number of rows that become the table's without an INSERT
    "settled",  # a query for the number of staged rows that need no INSERT
    "superseded",  # a query for the number of staged rows that give way to others of their key
    "amend",  # an update that comes before any count
    "present",  # a query for the staged rows that the table now has, if counts leave doubt
    "due",  # a query for the number of rows that the updates have to reach
    "astray",  # a query for the number of staged rows that the table still lacks
    "refuse",  # a query that must find nothing
    "witness",  # a query for `State.witnesses`
    "census",  # one that also does the work of `moved`, in the same scan
    "hook",
    "other",
]


@frozen
class Step:
    sql: str
    role: Role = "other"
    # The table's old rows are gone once this is done.
    empties: bool = False
    is_apart: bool = False  # it cannot be part of the publishing transaction
    if_none_settled: str = ""  # quicker SQL, if no staged row was `settled`
    complaint: str = ""  # a format for the row that a `refuse` step finds
