"""What a format is given, and what it gives."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import field, replace
from io import BufferedReader
from typing import IO, Any, ClassVar, Literal, cast

import pyarrow as pa

from tablehaul.config.files import Compression, ReadSettings, WriteSettings
from tablehaul.errors import DataError, UnsupportedError, file_errors
from tablehaul.formats.naming import ColumnNames
from tablehaul.formats.types import FileTypes
from tablehaul.frozen import frozen
from tablehaul.schema.types import ValueType

MOST_LEVELS = 100

# `written` is text that may mean anything, as in CSV. The others are what a format says it is.
Kind = Literal["written", "string", "number", "float", "boolean", "nested"]
WRITTEN = frozenset[Kind]({"written"})


@frozen
class Cells:
    """Some values of one column: text, unless they have a `type`."""

    values: pa.Array
    kinds: frozenset[Kind] = WRITTEN
    type: ValueType | None = None
    # Among several kinds, which need quotes to be JSON.
    is_string: pa.Array | None = None
    as_written: pa.Array | None = None  # if `values` have been spelled otherwise


@frozen
class Malformed:
    number: int
    reason: str
    text: str


@frozen
class Records:
    columns: Mapping[str, Cells]
    # Where each is in its file.
    numbers: pa.Array
    unit: str = "line"
    malformed: Sequence[Malformed] = ()
    # Columns with no name of their own, which are left out unless they hold something.
    unnamed: frozenset[str] = frozenset()
    counts: Mapping[str, int] = field(default_factory=dict)
    # Each names its own columns, so one that none of them has is NULL rather than not given.
    are_keyed: bool = False

    def filtered(self, keep: pa.Array) -> "Records":
        columns = {
            name: replace(
                c,
                values=c.values.filter(keep),
                is_string=None if c.is_string is None else c.is_string.filter(keep),
                as_written=None if c.as_written is None else c.as_written.filter(keep),
            )
            for name, c in self.columns.items()
        }
        return replace(self, columns=columns, numbers=self.numbers.filter(keep))

    @property
    def size(self) -> int:
        cells = sum(int(cells.values.nbytes) for cells in self.columns.values())
        return cells + sum(len(row.text) + 1000 for row in self.malformed)


# A function is called later, perhaps by another thread, so that one file can keep several busy.
Piece = Records | Callable[[], Records]


@frozen
class Input:
    """A file that is being read."""

    name: str
    stream: IO[bytes]  # already unpacked
    settings: ReadSettings
    names: ColumnNames
    # The settings that the format has found out for itself, and what users should know of that.
    found: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # The types of columns that are in the names of its folders, if the file records them.
    partition_types: dict[str, pa.DataType] = field(default_factory=dict)

    def head(self) -> bytes:
        """The first bytes, which stay to be read."""
        return cast(BufferedReader, self.stream).peek(512)[:512]

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        if self.stream.seekable():
            yield self.stream
        else:
            with spooled(self.stream) as file:
                yield file

    def too_large(self, line: int, hint: str = "") -> DataError:
        size = self.settings.max_record_size
        return DataError(
            f"line {line:,} starts a record of over {size:,} bytes, which is "
            f"`max_record_size`{hint}"
        )


@contextmanager
def spooled(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """A copy in a file that has no name, and so goes with this process."""
    with tempfile.TemporaryFile() as file:
        with file_errors(tempfile.gettempdir()):
            shutil.copyfileobj(stream, file, 1 << 20)
            file.seek(0)
        yield file


class Writer:
    def write(self, batch: pa.RecordBatch) -> None:
        raise NotImplementedError

    def flush(self) -> None:
        """Give up the memory of rows that are waiting."""

    def close(self) -> None:
        """Finish the file. The sink is closed by its owner."""


class Format:
    """A format reads, writes, or both."""

    extension: ClassVar[str]
    types: ClassVar[FileTypes] = FileTypes()
    # Its writer takes any column as `as_text` spells it, and its reader gives that text back.
    is_text: ClassVar[bool] = False
    # These it applies inside its files. Any other is wrapped around them.
    own_compressions: ClassVar[frozenset[Compression]] = frozenset()
    # Reading a file that it wrote gives the very values again.
    reads_back: ClassVar[bool] = True
    most_rows: ClassVar[int | None] = None

    def read(self, file: Input) -> Iterator[Piece]:
        raise UnsupportedError(f"{self.extension} files can only be written")

    def parts(self, file: Input) -> list[str]:
        """The values of `sheet` under which it has tables, if it can have several."""
        return []

    def settings_to_read_back(self, written: WriteSettings) -> dict[str, Any]:
        return {}

    def writer(self, sink: pa.NativeFile, schema: pa.Schema, settings: WriteSettings) -> Writer:
        raise UnsupportedError(f"{self.extension} files can only be read")
