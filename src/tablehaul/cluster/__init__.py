"""Reading and staging chunks on the workers of a Dask or Spark cluster."""

import re
import time
from collections.abc import Callable
from dataclasses import field
from typing import Protocol

from tablehaul.errors import ConnectorError, missing_extra
from tablehaul.frozen import frozen

POLL_SECONDS = 0.1
# A cluster that grows on demand may take this long to get a worker.
PATIENCE_SECONDS = 600
_LOOK_SECONDS = 5

# Which of a task's tables is being read, and how many of its rows have been.
Progress = tuple[int, int]
# On a worker: reports that, and says whether to go on.
Pulse = Callable[[Progress], bool]


@frozen
class Errand:
    """One task, as it travels."""

    build: str  # of the driver's tablehaul
    content: bytes = field(repr=False)

    def as_function(self, pulse: bytes) -> Callable[..., bytes | str]:
        """It is pickled whole, so that it runs even where tablehaul is missing or another one.

        `pulse` is a pickled function that makes the task's `Pulse`.
        """
        build, content = self.build, self.content

        def tablehaul_chunk(*_: object) -> bytes | str:
            import socket
            import sys

            try:
                from tablehaul.cluster.working import perform
            except ImportError as error:
                return (
                    f"the worker on {socket.gethostname()} lacks tablehaul {build} in "
                    f"{sys.executable} ({error}; on Spark, PYSPARK_PYTHON chooses the Python)"
                )
            return perform(build, content, pulse)

        return tablehaul_chunk


class Cluster(Protocol):
    slots: int  # tasks that it can run at once; 0 if it cannot tell
    is_private: bool  # what is sent to it stays on this machine, or is encrypted

    def run(
        self, errand: Errand, is_wanted: Callable[[], bool], on_progress: Callable[[Progress], None]
    ) -> bytes | str:
        """What the errand returns."""

    def close(self) -> None: ...


class Patience:
    """Ends the wait for a task once the cluster has been without workers for too long."""

    def __init__(self, executor: str, has_workers: Callable[[], bool]) -> None:
        self._executor, self._has_workers = executor, has_workers
        self._looked_at = self._had_workers_at = time.monotonic()

    def check(self) -> None:
        if (now := time.monotonic()) < self._looked_at + min(_LOOK_SECONDS, PATIENCE_SECONDS):
            return
        self._looked_at = now
        if self._has_workers():
            self._had_workers_at = now
        elif now > self._had_workers_at + PATIENCE_SECONDS:
            raise ConnectorError(f"{self._executor} had no worker for {PATIENCE_SECONDS} s")


def is_loopback(address: str) -> bool:
    return re.search(r"://(localhost|127(\.\d+){3}|\[::1\])(:\d+)?/?$", address) is not None


def open_cluster(executor: str, local_workers: int) -> Cluster:
    is_spark = executor.startswith("spark")
    try:
        if is_spark:
            from tablehaul.cluster.spark import Spark

            return Spark(executor, local_workers)
        from tablehaul.cluster.dask import Dask

        return Dask(executor, local_workers)
    except ModuleNotFoundError as error:
        extra = "spark" if is_spark else "dask"
        raise missing_extra(f"the executor {extra}", extra) from error
