"""What the engine asks of a source and of a destination.

Connectors connect lazily, are called from several threads, and raise only tablehaul's errors.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from tablehaul.config.model import Mode
from tablehaul.config.urls import Address
from tablehaul.connectors.messages import (
    Catalog,
    Chunk,
    Commit,
    Existing,
    Load,
    RawBlock,
    Receipt,
    Selection,
    Staging,
    State,
)
from tablehaul.errors import UnsupportedError
from tablehaul.schema.fitting import ColumnPlan, TypeMap
from tablehaul.schema.names import NameRules, TableName
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.values import Batch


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

    def measure(self, columns: Sequence[Column]) -> list[Column]:
        """Give `number`, `array` and `dynamic` columns the types that their values allow."""
        return list(columns)

    def split(self, count: int) -> list[Chunk]:
        """About `count` chunks, or one if the table cannot be split."""
        return [Chunk()]

    @abstractmethod
    def explain(self, columns: Sequence[ColumnPlan]) -> str:
        """Check that the read is valid and permitted, and say what it is."""

    @abstractmethod
    def reader(self, index: int) -> AbstractContextManager[Reader]:
        """Reader 0 always opens. If another cannot, the rest do its share."""


class Connector(ABC):
    engine: ClassVar[str]
    # Sources and destinations of one engine with this set can pass raw blocks.
    has_raw_form: ClassVar[bool] = False

    @abstractmethod
    def interrupt(self) -> None:
        """From another thread: end whatever is under way, but never a commit or a clean-up."""

    @abstractmethod
    def close(self) -> None: ...


@dataclass(frozen=True)
class Context:
    """What a connector gets from the run besides its address."""

    notify: Callable[[str], None]
    lock_timeout: float = 60  # seconds to wait for a locked file or destination table
    read_only: bool = False  # a destination must then create nothing


class Source(Connector):
    # Connections that a read by several readers needs beyond theirs.
    extra_connections: ClassVar[int] = 0

    @abstractmethod
    def __init__(self, address: Address, context: Context) -> None: ...

    @abstractmethod
    def catalog(self) -> Catalog: ...

    @abstractmethod
    def describe(self, table: TableName) -> Table:
        """As the catalog declares it. Raises if it cannot be read."""

    @abstractmethod
    def snapshot(self, selection: Selection, readers: int) -> AbstractContextManager[Snapshot]: ...

    @abstractmethod
    def indexed_columns(self, table: TableName) -> set[str] | None:
        """The columns that lead an index; None where scans need no index."""


class Destination(Connector):
    types: TypeMap
    table_names: NameRules
    modes: ClassVar[frozenset[Mode]]
    max_writers: ClassVar[int | None] = None
    # Whether a column can change type in the transaction that replaces the rows.
    has_transactional_ddl: ClassVar[bool] = True

    @abstractmethod
    def __init__(self, address: Address, context: Context) -> None: ...

    @abstractmethod
    def identity(self) -> frozenset[str]:
        """See `Catalog.identity`."""

    @abstractmethod
    def locate(self, name: TableName) -> TableName:
        """The name in the form that this destination uses, with its default schema filled in."""

    @abstractmethod
    def states(self, schema: str | None) -> list[State]: ...

    def lock(self, target: TableName) -> AbstractContextManager[object]:
        """Keep other runs off the table, by a lock that dies with this process, if there is one."""
        return nullcontext()

    @abstractmethod
    def inspect(self, target: TableName) -> Existing: ...

    @abstractmethod
    def count(self, target: TableName, at_most: int) -> int: ...

    @abstractmethod
    def explain(self, load: Load) -> list[str]:
        """The steps that would publish the load. Writes nothing."""

    @abstractmethod
    def check(self, load: Load) -> None:
        """Raise if the rights for the load are missing. Leaves nothing behind."""

    @abstractmethod
    def prepare(self, load: Load) -> Staging: ...

    @abstractmethod
    def write(self, staging: Staging, chunk: int, batches: Iterator[pa.RecordBatch]) -> Receipt:
        """Stage a chunk whole or not at all. A chunk written twice counts once."""

    def write_raw(self, staging: Staging, chunk: int, blocks: Iterator[RawBlock]) -> Receipt:
        raise UnsupportedError("this destination has no raw form")

    @abstractmethod
    def publish(self, commit: Commit) -> None:
        """Publish rows and state together, and clear this and any superseded staging.

        Raises ConflictError unless the state still has the expected version.
        """

    @abstractmethod
    def discard(self, staging: Staging) -> None:
        """Works after `interrupt`, and is harmless after a commit whose reply was lost."""
