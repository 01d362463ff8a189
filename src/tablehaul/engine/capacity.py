"""How many readers a table gets, and keeping to the caps on workers and source connections."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LEAST_BYTES_PER_READER = 8 << 20
_CHUNK_BYTES = 256 << 20


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(max(cores or 1, 2), 8)


def readers_for(size: int, most: int) -> int:
    return max(1, min(most, size // _LEAST_BYTES_PER_READER))


def chunks_for(size: int, readers: int) -> int:
    """A multiple of the readers, so that they finish together."""
    return readers * math.ceil(max(size, 1) / (readers * _CHUNK_BYTES))


class Slots:
    """A semaphore that hands out several at once, to its callers in their order."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._free = count
        self._turn = threading.Lock()
        self._released = threading.Condition()

    @contextmanager
    def take(self, count: int) -> Iterator[Callable[[int], None]]:
        """Yields a function that gives back all but some."""

        def keep(kept: int) -> None:
            nonlocal count
            with self._released:
                self._free += count - kept
                count = kept
                self._released.notify()

        with self._turn, self._released:
            self._released.wait_for(lambda: self._free >= count)
            self._free -= count
        try:
            yield keep
        finally:
            keep(0)
