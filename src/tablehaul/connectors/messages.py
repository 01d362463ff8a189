"""The plain data that passes between the engine and connectors. All of it can be pickled."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Any, Literal

import pyarrow as pa

from tablehaul.config.tables import Mode, TableSettings, UpdateRule
from tablehaul.connectors.state import DateOrders, LoadedFile, State, StateKey, Unmarked
from tablehaul.frozen import frozen
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.futures import Span
from tablehaul.schema.names import OWN_PREFIX, TableName
from tablehaul.schema.ordering import OrderKind
from tablehaul.schema.tables import Column, Listing, Table
from tablehaul.schema.types import ValueType

# In a table that several sources share, whose each row is.
TAG_COLUMN = f"{OWN_PREFIX}_source"
TAG_TYPE = ValueType(pa.string(), length=255)
# In a table that files are appended to, which file each row is from.
FILE_COLUMN = f"{OWN_PREFIX}_file"
DELETED_COLUMN = f"{OWN_PREFIX}_deleted_at"
# In staging, the order in which rows were read.
ORDER_COLUMN = f"{OWN_PREFIX}_order"


@frozen
class Catalog:
    default_schema: str | None
    tables: tuple[Listing, ...]
    # A source and a destination that share one of these are the same database.
    identity: frozenset[str]
    # The source is just this one table, which may be listed under any name.
    only_table: str | None = None

    @cached_property
    def by_name(self) -> dict[TableName, Listing]:
        return {listing.name: listing for listing in self.tables}


@frozen
class Cursor:
    """A column whose values are ordered. They travel as text, as `schema.ordering` spells them."""

    column: str
    kind: OrderKind
    expression: str  # what the source compares
    # It holds only integers. Comparing those with a far bound could keep its index from use.
    is_integer: bool = False
    is_fine: bool = False  # its values travel rounded down to microseconds
    is_recycled: bool = False  # a new row gets the highest value again once that is deleted


@frozen
class Window:
    """The rows from `low` up, and those whose cursor is NULL unless the window is exact."""

    cursor: Cursor
    low: str | None = None
    high: str | None = None
    # `high` itself is left out, and so are NULLs.
    exact: bool = False
    # An earlier `Snapshot.mark`. The source may then leave out rows that have not changed since;
    mark: str | None = None
    # but only where none with the same cursor `value` has, or none with a `lower` value either.
    together: Literal["row", "value", "lower"] = "row"
    # Rows above this value are new to the destination, however long ago they were written.
    seen: str | None = None
    cuts: tuple[str, ...] = ()  # rising values, by which several readers can share its rows
    # If set, rows below `low` come too, where each of these columns has a value of the window's.
    kin_by: tuple[Column, ...] | None = None


@frozen
class Reach:
    """The values of a `StreamSource`'s cursor among the rows that have been read."""

    kind: OrderKind
    tops: tuple[str, ...]  # the highest; of numbers, up to NUMBERS_LOOKED_BACK, in falling order
    past: tuple[str, ...] = ()  # the highest that is not in the future, by each form of a time


@frozen
class SourceFile:
    address: str  # in full, with its sheet or member
    name: str  # within the source
    path: str  # in its storage
    size: int
    modified: float
    stamp: str  # changes whenever the content does
    part: Mapping[str, str] = field(default_factory=dict)  # settings that choose a sheet or member
    label: str = ""  # what stands for it in FILE_COLUMN
    # The address of one with the same content, if its name says that it is a copy.
    copy_of: str = ""
    unfinished: str = ""  # the sign, if the export that it is a part of may not have ended
    marked_folder: str = ""  # the nearest above it with a _SUCCESS
    awaits: str = ""  # a file like it that is still being written
    empty_successor: str = ""  # the folder of a later export that has no files


@frozen
class OldRows:
    """The first or last rows, in some order, of those whose cursor is below a value."""

    cursor: "Cursor"
    below: str
    order: tuple[str, ...]
    from_top: bool
    count: int


@frozen
class RecordSelection:
    """What a source with no types of its own needs to know."""

    settings: TableSettings
    files: tuple[SourceFile, ...] | None = None
    is_of_files: bool = False  # or of standard input, which has none to list
    later_files: tuple[SourceFile, ...] = ()  # may have the columns that the settings name
    # The destination's columns by their source names, and those that a file's have to meet.
    columns: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    is_fixed: bool = False  # the table is someone else's, so its types are not ours to choose
    merged_by: tuple[str, ...] = ()  # the key of a merge
    forbids_overlap: bool = False  # an append of files has a `key` or a `cursor`
    has_other_rows: bool = False  # the table has, of files or records that are not read now
    date_orders: DateOrders = field(default_factory=dict)
    has_labels: bool = False  # the rows get FILE_COLUMN
    needs_like_files: bool = False  # else FilesDiffer is raised
    may_lose_columns: bool = True  # a file may lack one that an earlier file has
    is_thorough: bool = False  # every record is looked at before any is typed


@frozen
class Selection:
    """`table` only names the rows if there is a `query`."""

    table: TableName
    where: str | None = None
    query: str | None = None
    window: Window | None = None
    order: tuple[str, ...] = ()  # NULLs first; such a selection is not split
    records: RecordSelection | None = None
    order_sql: str | None = None  # the user's own, where there is no `order`

    @property
    def is_sorted(self) -> bool:
        return bool(self.order or self.order_sql)

    @property
    def files(self) -> tuple[SourceFile, ...]:
        return (self.records and self.records.files) or ()

    def of_files(self, files: Sequence[SourceFile]) -> "Selection":
        assert self.records is not None
        return replace(self, records=replace(self.records, files=tuple(files)))

    def by_file(self) -> list["Selection"]:
        """Standard input counts as one."""
        return [self.of_files([file]) for file in self.files] or [self]

    def of_file(self, at: int) -> "Selection":
        return self.of_files([self.files[at]]) if self.files else self

    def name_of_file(self, at: int) -> str:
        return self.files[at].name if self.files else "the input"


@frozen
class Watch:
    """Asks a source how far a cursor has come, and how far it is safe from late commits."""

    cursor: Cursor
    columns: tuple[Column, ...]  # those that are loaded, and the cursor
    key: tuple[str, ...]
    connections: int
    low: str | None = None  # the window that this run reads
    highest: str | None = None  # as the last run saw it
    limit: str | None = None  # values above it do not count
    pending: Mapping[str, Any] | None = None
    was_stray: bool = False  # that highest value may have been one


@frozen
class Horizon:
    # None if no value reaches the one that was last seen. Times beyond the clock do not count.
    highest: str | None
    identity: str  # changes when the rows may be another database's
    # A snapshot taken from now on has every row below this value that has been written so far.
    safe: str | None = None
    pending: Mapping[str, Any] | None = None  # for the next watch, as JSON
    blind: str | None = None  # why no value can be called safe
    has_strays: bool = False  # numbers above `highest`; see `schema.strays`
    ordinary: str | None = None  # the numbers above this may be strays too, so they do not settle


@frozen
class Chunk:
    """A part of a selection. The chunks of one snapshot hold each row exactly once."""

    index: int = 0
    condition: str | None = None


@frozen
class Buckets:
    """Ranges of the key's first column, from `low` up; or else of the key's hash."""

    key: tuple[Column, ...]
    count: int
    low: int | None = None
    width: int = 1


@frozen
class RawBlock:
    """Rows in a form that only their own engine reads."""

    data: Any
    rows: int
    size: int  # in bytes, roughly


@frozen
class Hooks:
    """The user's own SQL, rendered."""

    delete: str | None = None  # runs in place of a replace's DELETE
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()


@frozen
class Layout:
    """How a table that is made is to be stored. Columns go by their names there."""

    partition_by: tuple[str, ...] = ()
    period: str = "day"  # of a partition
    cluster_by: tuple[str, ...] = ()
    sort_keys: tuple[str, ...] = ()
    dist_key: tuple[str, ...] = ()
    dist_style: str | None = None
    transient: bool = False
    # The user's own SQL: after a column's type, after the columns, and at the end.
    definitions: Mapping[str, str] = field(default_factory=dict)
    constraint: str | None = None
    options: str | None = None

    @property
    def has_own_sql(self) -> bool:
        return bool(self.definitions or self.constraint or self.options)


@frozen
class Twins:
    """An append stops if a row that only the table has, and a new one, agree in one of `ids`."""

    ids: tuple[tuple[str, ...], ...]
    compared: tuple[str, ...]  # what tells rows apart, those columns included
    complaint: str


@frozen
class Overwrite:
    """An append stops if most rows of one of these files do not come again: it may be another."""

    labels: tuple[str, ...]
    compared: tuple[str, ...]  # with FILE_COLUMN
    only_if_halved: bool  # and it has under half as many
    fewest_rows: int = 5  # of fewer, a correction may well change most
    complaint: str = (
        "{} has changed so that most of its earlier rows would be deleted. If that is right, write "
        "out `changed_files: replace`. If each new file comes under this name, `changed_files: "
        "add` keeps all their rows, and `mode: merge` with a `key` the latest."
    )


@frozen
class Future:
    """A row whose cursor has one of these values would outrank its own correction."""

    spans: tuple[Span, ...]
    is_lowest: bool  # it ranks below all others; else it stops the table if a later one is lower
    is_current: bool  # the source gives records as they are now, so a loaded one yields to any
    complaint: str = (
        "the row with {} has a future date or a placeholder for its cursor, and would outrank a "
        "later row of its key. Set `on_future_cursor: lowest` if that is a mistake, or `highest` "
        "if such dates count. If the source no longer has that row, --full-refresh also helps."
    )


@frozen
class Load:
    """What one table's load will do to the destination. Columns go by their names there."""

    state_key: StateKey
    mode: Mode
    columns: tuple[ColumnPlan, ...]
    existing: Table | None
    rebuild: bool = False  # drop the table and make it anew
    raw: bool = False
    is_increment: bool = False  # the rows since the last run, which are likely to be few
    # What a merge matches rows by. An append adds only the rows that it lacks, as told by these.
    key: tuple[str, ...] = ()
    cursor: str | None = None
    # What to do if a key is staged twice. `last` stages ORDER_COLUMN, and the last row wins.
    repeats: Literal["impossible", "refuse", "last"] = "impossible"
    unordered: str = ""  # names two files whose order is in doubt, and so decides nothing
    file_names: tuple[str, ...] = ()  # columns that say where a row is from, not what it holds
    undoing: str = ""  # why a staged row must not change one with the same cursor values
    rules: Mapping[str, UpdateRule] = field(default_factory=dict)
    # Also those of new columns. A key's staged rows are combined by them, as if merged in turn.
    rules_among_repeats: Mapping[str, UpdateRule] = field(default_factory=dict)
    fill: tuple[str, ...] = ()  # columns that earlier rows lack, and now get
    by_whole_rows: bool = False  # an append's key is every column that is read, but for `fill`
    unmarked: Unmarked | None = None
    twins: Twins | None = None
    doubts_text: bool = False  # the table may have some of the staged rows, with other text
    cleared: tuple[str, ...] = ()  # columns that this source's earlier rows must lose
    # Shards that are no longer listed. Their rows lose those columns too, as no run of theirs will.
    retired: tuple[State, ...] = ()
    may_be_older: bool = False  # a key's latest row may not be among the staged ones
    strays_above: str | None = None  # a loaded row with a cursor above this outranks none
    future: Future | None = None
    ranked_by: tuple[str, ...] = ()  # what tells a key's latest row, before ORDER_COLUMN does
    # By source column, hidden names that its documents must not have as keys.
    secret_keys: Mapping[str, Sequence[str]] = field(default_factory=dict)
    absent: tuple[str, ...] = ()  # columns that the staged rows lack, and so have no value in
    displaced: tuple[str, ...] = ()  # the rows of the files with these labels are replaced
    overwrites: tuple[Overwrite, ...] = ()
    removes: bool = False  # it stages the keys of rows that are deleted; see `Removal`
    may_replace_others: bool = False  # `mode: replace` was written out
    users_columns: tuple[Column, ...] = ()  # the load stops if it would erase their values
    takes_witnesses: bool = False  # see `State`
    watched_key: tuple[str, ...] = ()  # the source's, which a replace has no other use for
    alongside: frozenset[TableName] = frozenset()  # tables that the same transaction replaces
    window: Window | None = None  # a replace deletes only these rows
    tag: str | None = None
    # The tag for rows that were loaded before the table was shared.
    tag_of_untagged: str | None = None
    relaxed: tuple[Column, ...] = ()  # NOT NULL, but no longer loaded
    index: tuple[str, ...] = ()  # to create
    # Comments to set or, if None, remove, by column; "" is the table.
    comments: Mapping[str, str | None] = field(default_factory=dict)
    hooks: Hooks = Hooks()
    assignments: Mapping[str, str] = field(default_factory=dict)  # in place of a merge's own
    backup: TableName | None = None  # gets the rows before they are replaced
    adopts: bool = False  # files that are in its folder already
    layout: Layout = field(default_factory=Layout)

    @property
    def target(self) -> TableName:
        return self.state_key.target

    @property
    def is_new(self) -> bool:
        return self.existing is None or self.rebuild

    @property
    def sought_by(self) -> tuple[str, ...]:
        """A row of the table bears on a staged one only if they are equal in these columns."""
        if self.twins is None:
            return self.key
        first, *others = self.twins.ids
        return tuple(name for name in first if all(name in ids for ids in others))

    @property
    def read_columns(self) -> list[ColumnPlan]:
        return [column for column in self.columns if column.is_read]

    def column(self, name: str) -> ColumnPlan:
        return next(column for column in self.columns if column.target.name == name)


@frozen
class Staging:
    load: Load
    name: str
    resumable: bool = False


@frozen
class DataFile:
    name: str  # within its table's folder
    rows: int
    highest: tuple[str, str] | None = None  # a column, and a value that none of its rows exceeds
    entry: Any = field(default=None, compare=False)  # what a table format's log says of it


@frozen
class Receipt:
    chunk: int
    rows: int
    files: tuple[DataFile, ...] = ()
    part: int = 0  # marks its rows in staging, among those of other attempts
    sums: tuple[int, ...] = ()  # of each column's values, for a destination that reads them back
    is_earlier: bool = field(default=False, compare=False)  # it is another attempt's


@frozen
class Unfinished:
    """Staging that an earlier run left to be resumed. Its rows have been counted again."""

    name: str
    note: str
    receipts: tuple[Receipt, ...]


@frozen
class Rejected:
    column: str
    reason: str
    row: str  # JSON


@frozen
class Removal:
    """The rows that match the staged ones by their load's key go, before any is written."""

    staging: Staging
    receipt: Receipt
    rows: int  # how many must match
    marked_at: str | None = None  # they only get this time in DELETED_COLUMN


@frozen
class Commit:
    staging: Staging
    receipts: tuple[Receipt, ...]
    expected_version: str | None
    state: State
    # A replace that finds more rows than this to delete has met someone else's, and must stop.
    max_deleted: int | None = None
    superseded: tuple[StateKey, ...] = ()  # states that this commit ends
    rejected: tuple[Rejected, ...] = ()
    files: tuple[LoadedFile, ...] = ()
    forgets_files: bool = False  # those that were loaded before
    removals: tuple[Removal, ...] = ()
    # To commit first, where a column loses its values by DDL that no failure can undo.
    interim: State | None = None

    @property
    def rows(self) -> int:
        return sum(receipt.rows for receipt in self.receipts)

    @property
    def removed(self) -> int:
        return sum(removal.rows for removal in self.removals)

    @property
    def traced_keys(self) -> list[StateKey]:
        """Those whose earlier traces have to go."""
        retired = (other.key for other in self.staging.load.retired)
        return [self.state.key, *self.superseded, *retired] if self.erases_traces else []

    @property
    def erases_traces(self) -> bool:
        """Whether earlier rejected rows, and positions of other cursors, may hold hidden values."""
        load = self.staging.load
        return bool(load.cleared or (load.is_new and (self.expected_version or self.superseded)))

    def final_state(self, inserted: int) -> State:
        """`state` counts the rows from before. Staged rows that were there already count too."""
        return replace(
            self.state,
            rows=max(
                self.state.rows + inserted,
                inserted if self.staging.load.repeats == "last" else self.rows,
            ),
        )


@frozen
class Published:
    inserted: int = 0
    updated: int = 0
    deleted: int = 0  # beside those of any `Removal`
    superseded: int = 0  # staged, but not the latest of their key

    @classmethod
    def of(cls, inserted: int, updated: int, displaced: int) -> "Published":
        """A row that is deleted and inserted again counts as updated."""
        again = min(displaced, inserted)
        return cls(inserted - again, updated + again, displaced - again)
