"""Temporary folders that hold rows, and so must not outlast a run that is killed."""

import fcntl
import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

_PREFIX = "tablehaul-scratch-"


class ScratchFolder(tempfile.TemporaryDirectory[str]):
    """Locked while it is in use. Making one removes those whose process has died."""

    def __init__(self) -> None:
        for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with suppress(OSError):
                _remove_if_abandoned(folder)
        super().__init__(prefix=_PREFIX)
        descriptor = os.open(self.name, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        # Where there are no locks, no one can take this one's either.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)


def _remove_if_abandoned(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        # An empty one may be about to be locked.
        if os.fstat(descriptor).st_uid == os.getuid() and os.listdir(descriptor):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
    finally:
        os.close(descriptor)
