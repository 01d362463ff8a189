"""Making a DuckDB file. DuckDB locks it only once it exists, and then writes its headers."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tablehaul.errors import file_errors

_HEADERS_BYTES = 3 * 4096
_MAGIC, _MAGIC_AT = b"DUCK", 8


@contextmanager
def turn_to_create(path: Path) -> Iterator[None]:
    """Keeps other runs from opening a file that this one has yet to give its headers."""
    with file_errors(path):
        folder = path.resolve().parent
        is_needed = folder.is_dir() and lacks_headers(path)
        descriptor = os.open(folder, os.O_RDONLY) if is_needed else None
    if descriptor is None:
        yield
        return
    try:
        with file_errors(folder):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def was_only_begun(path: Path) -> bool:
    """As when its maker was killed. It holds nothing, but DuckDB would refuse it for ever."""
    with file_errors(path):
        if not (path.is_file() and lacks_headers(path)):
            return False
        content = path.read_bytes()
    return not content or content.startswith(_MAGIC, _MAGIC_AT)


def lacks_headers(path: Path) -> bool:
    return not path.exists() or path.stat().st_size < _HEADERS_BYTES
