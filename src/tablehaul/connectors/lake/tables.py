"""What is asked of a table format. Its library reads and writes the log; tablehaul, the data."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

from tablehaul.connectors.messages import DataFile
from tablehaul.errors import (
    ConfigError,
    ConnectorError,
    DataError,
    TablehaulError,
    TransientError,
    did_you_mean,
)
from tablehaul.formats.parquet import batches_of
from tablehaul.frozen import frozen
from tablehaul.storage.base import Storage

_PASSING = re.compile(
    r"(?i)error sending request|timed? ?out|connection|database is locked|\b(429|50[0234])\b"
)


class CommitRefused(TransientError):
    """Someone else's commit came first, so this one is known not to have happened."""

    def __init__(self) -> None:
        super().__init__("someone else committed to the table meanwhile.")


class Witness(TypedDict):
    """See `lake.witness`."""

    columns: list[str]
    first: str | None  # the first one's value
    hash: str


@frozen
class Change:
    schema: pa.Schema
    partition_by: tuple[str, ...]
    added: Sequence[DataFile] = ()
    removed: Sequence[DataFile] = ()
    witness: Witness | None = None


class Layout(ABC):
    """How a table's new files are written."""

    # With the columns that tell partitions apart, which the files then lack.
    schema: pa.Schema
    partition_columns: tuple[str, ...]

    @abstractmethod
    def completed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The table's rows, with those columns."""

    @abstractmethod
    def entry(
        self, path: str, size: int, footer: pq.FileMetaData, values: Mapping[str, str | None]
    ) -> Any:
        """What the log says of a file. `values` are those of its partition."""


class LakeTable(ABC):
    """A table as of one commit, or the place for one."""

    folder: str
    data_folder: str
    schema: pa.Schema | None = None
    partition_by: tuple[str, ...] = ()
    # The number of tablehaul's last record, which each of its commits stores in the log.
    mark: int = 0

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    @abstractmethod
    def files(self) -> list[DataFile]:
        """Each is named by its path in the storage."""

    @abstractmethod
    def refuse_unsupported(self) -> None: ...

    @abstractmethod
    def was_rolled_back(self) -> bool | None:
        """Since tablehaul's last commit, whose mark stays. None if the log no longer tells."""

    @abstractmethod
    def was_written_to(self) -> bool:
        """Whether the log shows that rows were added or changed since tablehaul's last commit."""

    def was_written_since_rollback(self) -> bool:
        return self.was_written_to()

    @abstractmethod
    def layout(self, schema: pa.Schema, partition_by: tuple[str, ...]) -> Layout: ...

    @abstractmethod
    def read(self, file: DataFile, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Those of the columns that the file has, and always in the same order of rows."""

    @abstractmethod
    def stored_name(self, footer: pq.FileMetaData, name: str) -> str | None:
        """What a file calls this column, if it is known to have it."""

    @abstractmethod
    def commit(self, change: Change, mark: int) -> None:
        """Raises CommitRefused if any other commit has come since this one was opened."""

    def rows(self) -> int:
        return sum(file.rows for file in self.files())

    @contextmanager
    def parquet(self, path: str) -> Iterator[pq.ParquetFile]:
        if (entry := self._storage.entry(path)) is None:
            raise TransientError(f"{self._storage.address(path)} has gone.")
        with self._storage.open(entry) as stream:
            try:
                yield pq.ParquetFile(
                    stream, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit="us"
                )
            except pa.ArrowException as error:
                raise DataError(f"{self._storage.address(path)} is damaged: {error}") from error

    def read_parquet(self, path: str, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with self.parquet(path) as file:
            stored = {self.stored_name(file.metadata, name): name for name in names}
            present = [name for name in stored if name is not None]
            for batch in batches_of(file, present):
                # A name with a dot in it may select more than one column.
                some = batch.select(present)
                yield some.rename_columns([stored[name] for name in present]) if present else some


@contextmanager
def translating(subject: str) -> Iterator[None]:
    """These libraries pass on the errors of every client that they use."""
    try:
        yield
    except TablehaulError:
        raise
    except Exception as error:
        reason = " ".join(str(error).partition("\n[SQL")[0].split())[:400] or type(error).__name__
        kind = TransientError if _PASSING.search(reason) else ConnectorError
        raise kind(f"{subject}: {reason}") from error


def require_columns(names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise ConfigError(
                f"`partition_by` names {name!r}, but the table has no such "
                f"column.{did_you_mean(name, known)}"
            )
