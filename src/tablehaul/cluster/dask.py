"""Tasks on Dask."""

import logging
import pickle
import secrets
import threading
from collections.abc import Callable
from concurrent import futures
from contextlib import ExitStack

from distributed import Client, KilledWorker, LocalCluster, get_worker

from tablehaul.cluster import POLL_SECONDS, Errand, Patience, Progress, Pulse, is_loopback
from tablehaul.errors import CancelledError, ConnectorError, TablehaulError, TransientError

_CONNECT_SECONDS = 20


class Dask:
    def __init__(self, executor: str, local_workers: int) -> None:
        self._topic = f"tablehaul-{secrets.token_hex(6)}"
        self._executor = executor
        self.is_private = not executor.startswith("dask://") or is_loopback(executor)
        self._progress: dict[str, Progress] = {}  # by task
        with ExitStack() as stack:
            place: str | LocalCluster = executor.replace("dask://", "tcp://").removeprefix("dask+")
            try:
                if executor == "dask":
                    place = stack.enter_context(_local_cluster(local_workers))
                self._client = Client(place, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, RuntimeError, TypeError, ValueError) as error:
                raise ConnectorError(f"cannot reach the executor {executor}: {error}") from error
            stack.callback(self._client.close)
            self._client.subscribe_topic(self._topic, self._hear)
            self.slots = sum(self._client.nthreads().values())
            self.close = stack.pop_all().close

    def _hear(self, event: tuple[float, tuple[str, int, int]]) -> None:
        key, table, rows = event[1]
        if key in self._progress:
            self._progress[key] = table, rows

    def run(
        self, errand: Errand, is_wanted: Callable[[], bool], on_progress: Callable[[Progress], None]
    ) -> bytes | str:
        key = f"{self._topic}-{secrets.token_hex(8)}"
        self._progress[key] = 0, 0
        future, done = None, threading.Event()
        try:
            future = self._client.submit(errand.as_function(pickle.dumps(_pulse)), key=key)
            future.add_done_callback(lambda _: done.set())
            patience = Patience(self._executor, lambda: bool(self._client.nthreads()))
            while not done.wait(POLL_SECONDS):
                patience.check()
                if not is_wanted():
                    raise CancelledError
                on_progress(self._progress[key])
            answer: bytes | str = future.result()
            return answer
        except KilledWorker:
            raise TransientError("several Dask workers died while they had one chunk.") from None
        except (futures.CancelledError, OSError, RuntimeError) as error:
            raise TransientError(f"the Dask scheduler dropped a chunk: {error}") from error
        except Exception as error:
            if isinstance(error, TablehaulError) or self._client.status == "running":
                raise
            raise ConnectorError(f"the executor {self._executor} was lost") from error
        finally:
            del self._progress[key]
            if future is not None:
                future.release()


def _local_cluster(workers: int) -> LocalCluster:
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )


def _pulse() -> Pulse:
    worker = get_worker()
    key = str(worker.get_current_task())

    def report(progress: Progress) -> bool:
        worker.log_event(key.rpartition("-")[0], (key, *progress))
        task = worker.state.tasks.get(key)
        return task is not None and task.state != "cancelled"

    return report
