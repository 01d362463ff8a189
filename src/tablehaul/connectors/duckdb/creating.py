"""Making a DuckDB file. DuckDB locks it only once it exists, and then writes its headers."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tablehaul.errors import file_errors

_HEADERS_BYTES = 3 * 4096
_MAGIC, _MAGIC_AT = b"DUCK", 8


@contextmanager
def turn_to_create(path: Path) -> Iterator[bool]:
    """Keeps other runs from opening a file that this one has yet to give its headers.

    False if another has the turn.
    """
    with ExitStack() as stack:
        is_free = False
        with file_errors(path), suppress(BlockingIOError):
            turn = Path(f"{path.resolve()}.creating")
            while lacks_headers(path) or turn.exists():
                file = stack.enter_context(turn.open("a"))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Whoever had the turn before has removed the file that this one opened.
                if os.fstat(file.fileno()).st_nlink:
                    stack.callback(turn.unlink, missing_ok=True)
                    break
            is_free = True
        yield is_free


def was_only_begun(path: Path) -> bool:
    """As when its maker was killed. It holds nothing, but DuckDB would refuse it for ever."""
    with file_errors(path):
        if not (path.is_file() and lacks_headers(path)):
            return False
        content = path.read_bytes()
    return not content or content.startswith(_MAGIC, _MAGIC_AT)


def lacks_headers(path: Path) -> bool:
    try:
        return path.stat().st_size < _HEADERS_BYTES
    except OSError:
        return True
