"""What the engine asks of a source and of a destination.

Connectors connect lazily, are called from several threads, and raise only tablehaul's errors.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import field
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal, Protocol

import pyarrow as pa

from tablehaul.config.files import WriteSettings
from tablehaul.config.tables import Mode, SplitSettings, TableSettings
from tablehaul.config.urls import Address
from tablehaul.connectors.messages import (
    Buckets,
    Catalog,
    Chunk,
    Commit,
    Cursor,
    Horizon,
    Load,
    OldRows,
    Published,
    RawBlock,
    Reach,
    Receipt,
    Selection,
    SourceFile,
    Staging,
    Unfinished,
    Watch,
    Window,
)
from tablehaul.connectors.runs import RunHistory
from tablehaul.connectors.state import (
    DateOrders,
    Existing,
    KeyForms,
    LoadedFile,
    State,
    StateKey,
    Writing,
)
from tablehaul.errors import UnsupportedError
from tablehaul.frozen import frozen
from tablehaul.schema.fitting import ColumnPlan, TypeMap
from tablehaul.schema.names import NameRules, TableName
from tablehaul.schema.ordering import OrderKind
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import ValueType
from tablehaul.schema.values import Batch


class Quoting(Protocol):
    """How an engine's SQL spells names and values."""

    # Patterns for a comment, and for anything in quotes.
    comment_pattern: ClassVar[str]
    quoted_pattern: ClassVar[str]
    quote_mark: ClassVar[str]

    def quote(self, name: str) -> str: ...
    def table(self, name: TableName) -> str: ...
    def literal(self, value: str | int | None) -> str: ...
    def bound(self, kind: OrderKind, value: str) -> str: ...
    def is_missing(self, expression: str, kind: OrderKind) -> str: ...


class Reader(ABC):
    """Reads chunks of one snapshot, one after another."""

    @abstractmethod
    def read(self, columns: Sequence[ColumnPlan], chunk: Chunk) -> Iterator[Batch]:
        """Each column in its `read` type. Ends normally only if every row was delivered."""

    def read_raw(self, columns: Sequence[ColumnPlan], chunk: Chunk) -> Iterator[RawBlock]:
        raise UnsupportedError("this source has no raw form")


class Snapshot(ABC):
    """One table as it was at one moment."""

    table: Table
    readers: int = 1  # how many can read it at once
    workers: int = 0  # how many of a cluster's read it, in their place
    mark: str | None = None  # see `Window.mark`
    has_checksums: bool = False
    has_records: bool = True  # else there was not even a header
    absent_is_null: bool = False  # a column that it lacks has no values, rather than unknown ones

    def measure(self, columns: Sequence[Column], *, beyond_window: bool = False) -> list[Column]:
        """Give `number`, `array` and `dynamic` columns the types that their values allow."""
        return list(columns)

    def read_as(self, column: Column, goal: ValueType, *, strictly: bool) -> Column:
        """For a column that `is_written`. Not strictly: only if every value is of that type."""
        return column

    def remarks(self, columns: Sequence[ColumnPlan]) -> list[str]:
        """What users should know of how these columns were read."""
        return []

    def partial_columns(self, files: Sequence[SourceFile] = ()) -> set[str]:
        """Those that any of these files, or else of all, is known to lack."""
        return set()

    def columns_by_file(self) -> list[set[str]]:
        """Of the files that were looked at."""
        return []

    def date_orders(self) -> DateOrders:
        """For the next `State`."""
        return {}

    def key_forms(self) -> KeyForms:
        """By column, of what has been read."""
        return {}

    def found_settings(self) -> dict[str, Any]:
        """Table keys that state what it has found out for itself."""
        return {}

    def highest(self) -> Reach | None:
        """Of a `StreamSource`'s cursor, among the rows that have been read."""
        return None

    def fingerprints(
        self, columns: Sequence[ColumnPlan], window: Window, cuts: Sequence[str]
    ) -> list[str] | None:
        """Digests of the window's rows below each rising cut, and then of them all.

        Only where that costs much less than reading them.
        """
        return None

    def has_gained_old_rows(self, window: Window, mark: str) -> bool:
        """Whether a partition has come since that mark, with rows below the window."""
        return False

    def select_anew(self, selection: Selection) -> None:
        """From now on, read other rows of the same table, as they were at the same moment."""
        raise UnsupportedError("this source can be read only once")

    def count(self) -> int | None:
        """Only where that costs much less than reading the rows."""
        return None

    def buckets(self, key: Sequence[Column], count: int) -> Buckets:
        return Buckets(tuple(key), count)

    def checksums(self, columns: Sequence[Column], buckets: Buckets) -> dict[int, tuple[int, int]]:
        """Each bucket's number of rows, and a sum over their values. Only if it `has_checksums`."""
        raise UnsupportedError("this source has no checksums")

    def chunk_of(self, buckets: Buckets, numbers: Sequence[int]) -> Chunk:
        raise UnsupportedError("this source has no checksums")

    def split(self, count: int) -> list[Chunk]:
        """About `count` chunks, or one if the table cannot be split."""
        return [Chunk()]

    def split_by_key(self, count: int) -> list[Chunk] | None:
        """Ranges of the primary key, which mean the same in any later snapshot."""
        return None

    def split_as_told(self, settings: SplitSettings) -> list[Chunk]:
        raise UnsupportedError("this source does not take `split`")

    def share(self) -> object:
        """What `Source.join` needs in another process. It can be pickled, and holds no secret."""
        raise UnsupportedError("this source cannot be read by workers")

    def premises(self) -> object:
        """What a plan may have taken from it, other than the rows. It can be pickled."""
        return self.table.columns

    def bears_out(self, premises: Any) -> bool:
        """Whether a plan that was made in an earlier snapshot holds for this one."""
        return bool(premises == self.table.columns)

    @abstractmethod
    def explain(self, columns: Sequence[ColumnPlan]) -> str:
        """Check that the read is valid and permitted, and say what it is."""

    @abstractmethod
    def reader(self, index: int) -> AbstractContextManager[Reader]:
        """Reader 0 always opens. If another cannot, the rest do its share."""


TakeSnapshot = Callable[[Selection], AbstractContextManager[Snapshot]]
# What a cluster's workers can read: the snapshot's own rows, later ones, later ones but only once
# the snapshot has ended, or none.
WorkersSee = Literal["same", "later", "afterwards"] | None


class Connector(ABC):
    engine: ClassVar[str]
    # Sources and destinations of one engine with this set can pass raw blocks.
    has_raw_form: ClassVar[bool] = False
    max_workers: int | None = None  # of a run that it is part of

    @abstractmethod
    def interrupt(self) -> None:
        """From another thread: end whatever is under way, but never a commit or a clean-up."""

    @abstractmethod
    def close(self) -> None: ...


@frozen
class Context:
    """What a connector gets from the run besides its address."""

    notify: Callable[[str], None]
    lock_timeout: float = 60  # seconds to wait for a locked file or destination table
    read_only: bool = False  # a destination must then create nothing
    destination: str = ""  # its address
    catalog: Mapping[str, str] = field(default_factory=dict, repr=False)  # the destination's


class Source(Connector):
    has_schemas: ClassVar[bool] = False  # within one database, all of which a `copy` takes
    # Connections that a read by several readers needs beyond theirs.
    extra_connections: ClassVar[int] = 0
    workers_see: WorkersSee = None

    @abstractmethod
    def __init__(self, address: Address, context: Context) -> None: ...

    @staticmethod
    def origin_of(address: Address) -> str:
        """What tells it from another source, in the state and in messages."""
        return str(address)

    @abstractmethod
    def catalog(self) -> Catalog: ...

    @abstractmethod
    def snapshot(self, selection: Selection, readers: int) -> AbstractContextManager[Snapshot]: ...

    def at_one_moment(
        self, selections: Sequence[Selection]
    ) -> AbstractContextManager[TakeSnapshot]:
        """For reading several tables, one after another, as they were at the same time."""
        return nullcontext(lambda selection: self.snapshot(selection, 1))

    def join(self, shared: Any, chunk: Chunk) -> AbstractContextManager[Snapshot]:
        """On a worker: a snapshot whose reader 0 reads the chunk."""
        raise UnsupportedError("this source cannot be read by workers")

    def landmark(self, selection: Selection | None) -> str:
        """Of a source in a local file: text that is equal only where that is the same file."""
        return ""

    def close_idle(self) -> None:
        """Give up any connections that are kept for later."""


class DatabaseSource(Source):
    takes_changes: ClassVar[bool] = True  # see `changing`
    quoting: Quoting

    @abstractmethod
    def describe(self, selection: Selection) -> Table:
        """As the catalog declares it. Raises if it cannot be read."""

    @abstractmethod
    def cursor(self, selection: Selection, column: Column, usual: OrderKind = "text") -> Cursor:
        """Raises if the column's values have no order that a cursor can follow.

        It is of the `usual` kind where only values could tell, and there are none.
        """

    @abstractmethod
    def observe(self, selection: Selection, watch: Watch) -> Horizon:
        """Called just before the snapshot that reads the window."""

    def clocks(self) -> tuple[datetime, datetime]:
        """The source's time, in UTC and in its own zone."""
        return datetime.now(UTC).replace(tzinfo=None), datetime.now()

    @abstractmethod
    def count(self, selection: Selection) -> int: ...

    def may_repeat_key_of(self, selection: Selection, key: Sequence[str], condition: str) -> bool:
        """Whether a row that meets the condition may have the key of another."""
        return True

    def totals(
        self, selection: Selection, columns: Sequence[Column], by_length: Sequence[Column] = ()
    ) -> list[Any]:
        """The number of rows; then, if it can, each column's digest, mean if a float, or length."""
        return [self.count(selection)]

    @abstractmethod
    def value(self, query: str) -> str | None:
        """The one value that the user's query gives."""

    def open_writers(self, selection: Selection) -> set[str]:
        """Names for the transactions, if it shows them, that may yet commit some of these rows."""
        return set()

    def open_transactions(self) -> set[str]:
        """Names for all of them, if it shows them."""
        return set()

    def may_be_empty_text(self, column: Column) -> bool:
        return column.type.is_text and column.type.kind in (None, "padded")

    def query_bounds(
        self, kind: OrderKind, old: str | None, new: str | None
    ) -> tuple[str | None, str | None]:
        """What the user's query has to compare its cursor with, to get all rows between them."""
        return old, new

    def cuts(self, selection: Selection, highest: str, most: int) -> tuple[str, ...]:
        """For `Window.cuts`, if so many rows are new that it is worth up to `most` readers."""
        return ()

    def revision(self, table: TableName) -> str:
        """Changes when the table's values may have been rewritten with no change of a cursor."""
        return ""

    def definition(self, view: TableName) -> str | None:
        """Its SQL; empty if the user may not see that."""
        return None

    def first_values(
        self, selection: Selection, within: Window, count: int, *, from_top: bool = False
    ) -> list[str]:
        """Of a cursor of numbers, in order and with no NULL. Only if it gives `row_hashes`."""
        return []

    def row_hashes(
        self,
        selection: Selection,
        cursor: Cursor,
        values: Sequence[str],
        columns: Sequence[Column],
        most: int,
    ) -> list[tuple[str, int]]:
        """The cursor and a hash of each of up to `most` rows that have one of these numbers."""
        return []

    def hashes_of(
        self, selection: Selection, rows: OldRows, groups: Sequence[Sequence[Column]]
    ) -> list[tuple[int, ...]]:
        """For each row, a hash of each group of columns. Only if it gives `row_hashes`."""
        return []

    def changing(self) -> AbstractContextManager[Callable[[Sequence[str]], None]]:
        """A function that runs the user's statements and commits them."""
        raise UnsupportedError("this source runs no statements")

    @abstractmethod
    def indexed_columns(self, table: TableName) -> set[str] | None:
        """The columns that lead an index; None where scans need no index."""


class FileSource(Source):
    @abstractmethod
    def files(
        self, table: TableName, settings: TableSettings, *, required: bool
    ) -> list[SourceFile] | None:
        """In their order of loading. None for a pipe, which cannot be known again."""

    @abstractmethod
    def content_digest(self, file: SourceFile) -> str: ...

    @abstractmethod
    def digests_of_starts(self, file: SourceFile, sizes: Sequence[int]) -> list[str]: ...

    @abstractmethod
    def ends_its_last_line(self, file: SourceFile) -> bool | None:
        """None but for plain CSV: other formats, and packed files, fail to read if they are cut."""

    @abstractmethod
    def has_rows(self, selection: Selection, file: SourceFile) -> bool | None:
        """None if it has not even a header."""

    @abstractmethod
    def first_with_shared_rows(
        self,
        selection: Selection,
        pairs: Sequence[tuple[SourceFile, SourceFile]],
        *,
        needs_half: bool = False,
    ) -> tuple[SourceFile, SourceFile] | None: ...

    @abstractmethod
    def is_there(self, file: LoadedFile) -> bool: ...

    @abstractmethod
    def addresses_beside(self, file: SourceFile) -> list[str]:
        """Of all the files in its folder, read or not."""


class StreamSource(Source):
    """It is asked for rows from a cursor value up, and then tells how far they went."""

    @abstractmethod
    def account(self, settings: TableSettings) -> str:
        """A short digest, which changes when the rows may be another account's."""

    def revision(self, selection: Selection) -> str:
        """Changes with the user's code that makes the rows."""
        return ""


class Destination(Connector):
    types: TypeMap
    table_names: NameRules
    modes: ClassVar[frozenset[Mode]]
    max_together: ClassVar[int | None] = None  # tables in `publish_together`
    keeps_readers_out: ClassVar[bool] = False  # while a run has it open
    holds_one_table: ClassVar[bool] = False
    # Whether a cluster's workers can write to its staging. Else they hand their chunks over.
    takes_workers: bool = False
    # Whether a column can change type in the transaction that replaces the rows.
    has_transactional_ddl: ClassVar[bool] = True
    # An index has to be made again when one of its columns changes type.
    index_blocks_changes: ClassVar[bool] = False
    layout_keys: ClassVar[frozenset[str]] = frozenset()  # the table keys of `Layout` that it heeds
    # Only a destination that runs SQL takes hooks, tags, and windows to delete.
    quoting: Quoting | None = None

    @abstractmethod
    def __init__(self, address: Address, context: Context) -> None: ...

    def writing(
        self, format: str | None, settings: WriteSettings, partition_by: Sequence[str]
    ) -> "Destination":
        """This destination, for a table whose files are to be written so."""
        if (
            format
            or settings.model_fields_set
            or (partition_by and "partition_by" not in self.layout_keys)
        ):
            raise UnsupportedError("`format`, `partition_by` and `write` are for files")
        return self

    @abstractmethod
    def identity(self) -> frozenset[str]:
        """See `Catalog.identity`."""

    @abstractmethod
    def locate(self, name: TableName) -> TableName:
        """The name in the form that this destination uses, with its default schema filled in."""

    @abstractmethod
    def states(self, home: TableName) -> list[State]:
        """Of the tables in one schema."""

    def lock(self, *targets: TableName) -> AbstractContextManager[object]:
        """Keep other runs off the tables, by locks that die with this process, if it can."""
        return nullcontext()

    @abstractmethod
    def inspect(self, target: TableName) -> Existing: ...

    @abstractmethod
    def count(self, target: TableName, at_most: int | None, tag: str | None = None) -> int: ...

    def writing_since(
        self, state: State, key: Sequence[Column], columns: Sequence[Column], rows: int
    ) -> Writing:
        """Since the replace that filled these columns; "none" if it cannot tell."""
        return "none"

    def has_leftovers(self, staging: Staging) -> bool:
        """Whether other runs have left staging that only a commit of this load can clear."""
        return False

    def has_rows_of(self, target: TableName, label: str) -> bool:
        """Whether any row has this in FILE_COLUMN. True too if it cannot tell."""
        return True

    def highest(self, target: TableName, column: Column, up_to: str | None = None) -> str | None:
        """None too if it cannot tell."""
        return None

    def refuse_rollback(self, target: TableName) -> None:
        """For a run with nothing to load, if the rows can be restored without their state."""
        return

    def is_within(self, target: TableName, column: Column, limit: int) -> bool | None:
        """Whether none of a column's numbers is further from zero. None if it cannot tell."""
        return None

    def count_at(self, target: TableName, column: Column, value: str) -> int:
        """For a value that `highest` gave."""
        return 0

    @abstractmethod
    def history(self, key: StateKey) -> list[State]:
        """Oldest first."""

    def snapshot(
        self, load: Load, window: Window | None = None, *, with_deleted: bool = False
    ) -> AbstractContextManager[Snapshot | None]:
        """The rows that the load's source has in the table, if there is one."""
        raise UnsupportedError("this destination cannot be read back")

    def run_history(self, home: TableName) -> RunHistory | None:
        """If it has a place for one. `home` names its schema, as the user wrote it."""
        return None

    def loaded_files(self, target: TableName, tag: str | None) -> list[LoadedFile]:
        raise UnsupportedError("this destination keeps no record of files; use `mode: replace`")

    @abstractmethod
    def save_state(
        self, state: State, expected_version: str | None, files: Sequence[LoadedFile] = ()
    ) -> None:
        """Commit a state with no rows."""

    def resolve_type(self, name: str) -> ValueType:
        """What a type that the user names is, in this destination."""
        raise UnsupportedError("this destination does not take `destination_type`; use `type`")

    def create(self, target: TableName, statements: Sequence[str]) -> None:
        raise UnsupportedError("this destination does not take `create_sql`")

    @abstractmethod
    def explain(self, load: Load) -> list[str]:
        """The steps that would publish the load. Writes nothing."""

    @abstractmethod
    def check(self, load: Load) -> None:
        """Raise if the rights for the load are missing. Leaves nothing behind."""

    @abstractmethod
    def prepare(self, load: Load, note: str | None = None) -> Staging:
        """With a note, `unfinished` finds the staging for as long as it is there."""

    def invite(self, staging: Staging) -> None:
        """Before workers `join`."""

    def join(self, staging: Staging) -> None:
        """On a worker, before it writes. Raises if the driver's staging is out of its reach."""

    def unfinished(self, key: StateKey) -> Unfinished | None:
        return None

    @abstractmethod
    def write(self, staging: Staging, chunk: int, batches: Iterator[pa.RecordBatch]) -> Receipt:
        """Stage a chunk whole or not at all. A chunk written twice counts once."""

    def write_raw(self, staging: Staging, chunk: int, blocks: Iterator[RawBlock]) -> Receipt:
        raise UnsupportedError("this destination has no raw form")

    @abstractmethod
    def publish(self, commit: Commit) -> Published:
        """Publish rows and state together, and clear this and any superseded staging.

        Raises ConflictError unless the state still has the expected version.
        """

    def publish_together(self, commits: Sequence[Commit]) -> list[Published]:
        """In one transaction. Only a destination that runs SQL has to."""
        raise UnsupportedError("`atomic` needs a destination that runs SQL")

    @abstractmethod
    def discard(self, staging: Staging) -> None:
        """Works after `interrupt`, and is harmless after a commit whose reply was lost."""
