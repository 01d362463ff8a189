"""Tasks on Spark: each chunk is a job of one task."""

import os
import secrets
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext

from tablehaul.cluster import POLL_SECONDS, Errand, Patience, Progress, is_loopback
from tablehaul.cluster.tally import Tally
from tablehaul.errors import CancelledError, ConfigError, ConnectorError, TransientError

_ATTEMPTS = 4
_MOST_JOBS = 256
_QUIET = {"spark.log.level": "OFF", "spark.ui.showConsoleProgress": "false"}
_ENCRYPTION = ("spark.network.crypto.enabled", "spark.ssl.rpc.enabled")
_LOOPBACK = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
}


class Spark:
    def __init__(self, executor: str, local_workers: int) -> None:
        master = executor if executor.startswith("spark://") else executor[len("spark:") :]
        active = SparkContext._active_spark_context
        if active and master and active.master != master:
            raise ConfigError(f"this process has a Spark context on {active.master} already")
        self._is_own = active is None
        self._context = active or _new_context(master, local_workers)
        # Executors that are allocated on demand are not there yet.
        self._is_local = self._context.master.partition("[")[0] == "local"
        self.slots = self._context.defaultParallelism if self._is_local else _MOST_JOBS
        settings = self._context.getConf()
        master = self._context.master
        is_encrypted = any(str(settings.get(name)).lower() == "true" for name in _ENCRYPTION)
        self.is_private = is_encrypted or master.startswith("local") or is_loopback(master)
        host = settings.get("spark.driver.host") or "127.0.0.1"
        self._tally = Tally(host, settings.get("spark.driver.bindAddress") or host)
        self._jobs = ThreadPoolExecutor(_MOST_JOBS)

    def _collect(self, errand: Errand, group: str) -> bytes | str:
        self._context.setJobGroup(group, "tablehaul", interruptOnCancel=True)
        function = errand.as_function(self._tally.pulse_of(group))
        # In the function and not as data, which Spark would write to a file.
        answer: bytes | str = self._context.range(1, numSlices=1).map(function).collect()[0]
        return answer

    def _has_workers(self) -> bool:
        """The driver is listed too, and on a local master it is the one executor."""
        listed = self._context._jsc.sc().statusTracker().getExecutorInfos()
        return len(listed) > (0 if self._is_local else 1)

    def run(
        self, errand: Errand, is_wanted: Callable[[], bool], on_progress: Callable[[Progress], None]
    ) -> bytes | str:
        group = f"tablehaul-{secrets.token_hex(8)}"
        self._tally.progress[group] = 0, 0
        job = self._jobs.submit(self._collect, errand, group)
        patience = Patience(self._context.master, self._has_workers)
        try:
            while not wait([job], POLL_SECONDS).done:
                patience.check()
                on_progress(self._tally.progress[group])
                if not is_wanted():
                    self._context.cancelJobGroup(group)
            return job.result()
        except (Py4JError, OSError) as error:
            if not is_wanted():
                raise CancelledError from None
            raise TransientError(f"Spark gave up on a chunk: {_gist(error)}") from error
        except ConnectorError:
            self._context.cancelJobGroup(group)
            raise
        finally:
            del self._tally.progress[group]

    def close(self) -> None:
        self._jobs.shutdown(wait=False)
        self._tally.close()
        if self._is_own:
            self._context.stop()


def _new_context(master: str, local_workers: int) -> SparkContext:
    conf = SparkConf().setAppName("tablehaul")
    # spark-submit has started the JVM, with the cluster's own settings.
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        master = master or f"local[{local_workers},{_ATTEMPTS}]"
        conf.setAll(list(_QUIET.items()))
    if master.startswith("local"):
        conf.setAll(list(_LOOPBACK.items()))
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    try:
        return SparkContext(master or None, conf=conf)
    except (Py4JError, RuntimeError, OSError) as error:
        raise ConnectorError(
            f"Spark did not start on {master or 'its cluster'}, or Java is missing: {_gist(error)}"
        ) from error


def _gist(error: Exception) -> str:
    """Without Java's stack."""
    lines = (line.strip(": ") for line in str(error).splitlines() if not line.startswith("\t"))
    return " ".join(line for line in lines if not line.startswith("An error occurred while"))[:600]
