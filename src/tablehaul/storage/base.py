"""What is asked of a place that keeps files. Its methods raise only tablehaul's errors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, ClassVar

from tablehaul.errors import ConfigError, file_errors
from tablehaul.frozen import frozen

_INVITATION = "invitation"


@frozen
class Entry:
    path: str
    size: int
    modified: float  # seconds since 1970
    stamp: str  # changes whenever the content does


def within(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names] if folder else names)


class Storage(ABC):
    # Whether `lock` keeps other runs out.
    has_locks: ClassVar[bool] = False

    @abstractmethod
    def address(self, path: str) -> str:
        """As users know it."""

    @abstractmethod
    def entry(self, path: str) -> Entry | None:
        """None unless it is a file."""

    @abstractmethod
    def children(self, folder: str) -> tuple[list[Entry], list[str]]:
        """Its files, and the names of its folders. A folder that is not there is empty."""

    @abstractmethod
    def walk(self, folder: str) -> Iterator[Entry]:
        """The files at any depth."""

    @abstractmethod
    def open(self, entry: Entry) -> AbstractContextManager[IO[bytes]]:
        """Can seek. Raises TransientError if the file changes meanwhile."""

    @abstractmethod
    def read(self, path: str) -> bytes: ...

    @abstractmethod
    def draft(self, folder: str) -> Path:
        """A new local file, which `put` can then store in that folder at least cost."""

    @abstractmethod
    def put(self, draft: Path, path: str, *, only_if_new: bool = False) -> bool:
        """Whole or not at all, and durably. False if it was not new. The draft is gone after."""

    @abstractmethod
    def move(self, paths: Iterable[tuple[str, str]]) -> None:
        """Each from the first path to the second, unless it has been moved already."""

    @abstractmethod
    def remove(self, paths: Iterable[str]) -> None: ...

    def remove_folder(self, folder: str) -> None:
        self.remove([entry.path for entry in self.walk(folder)])

    def login(self) -> dict[str, str]:
        """For a library that reaches the same files by itself. It holds secrets."""
        return {}

    def content_digest(self, entry: Entry) -> str:
        """Tells a changed file from one that was only touched or copied."""
        return entry.stamp

    def lock(
        self, path: str, wait: Callable[[Callable[[], bool]], None]
    ) -> AbstractContextManager[object]:
        """`wait` gets a function that tries once."""
        return nullcontext()

    def require_writable(self, folder: str) -> None:
        path = within(folder, "_tablehaul_check")
        self.put(self.draft(folder), path)
        self.remove([path])

    def write(self, path: str, content: bytes, drafts: str, *, only_if_new: bool = False) -> bool:
        draft = self.draft(drafts)
        with file_errors(draft):
            draft.write_bytes(content)
        return self.put(draft, path, only_if_new=only_if_new)


def invite(storage: Storage, folder: str) -> None:
    """Leave a sign by which other machines know that they see the same folder."""
    storage.write(within(folder, _INVITATION), b"", folder)


def require_invitation(storage: Storage, folder: str) -> None:
    if storage.entry(within(folder, _INVITATION)) is None:
        raise ConfigError(
            f"it cannot see the staging location {storage.address(folder)}. Use an object store, "
            "or a disk that every machine has at that path."
        )
