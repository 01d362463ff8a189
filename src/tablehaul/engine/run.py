"""One run of a pipeline: its connectors, its listeners, and the tables that it covers."""

import random
import re
import secrets
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import field, replace
from datetime import UTC, datetime
from typing import TypeVar

from tablehaul import plugins
from tablehaul.cluster import Cluster, open_cluster
from tablehaul.config.model import EXECUTOR, EXECUTOR_HINT, Pipeline, SshSettings
from tablehaul.config.secrets import redact
from tablehaul.config.urls import Address, Url
from tablehaul.connectors.messages import Selection
from tablehaul.connectors.protocols import Connector, Context, Destination, Snapshot, Source
from tablehaul.connectors.registry import destination_class, source_class
from tablehaul.connectors.tunnel import Tunnel
from tablehaul.engine.audience import Audience
from tablehaul.engine.capacity import Slots, default_workers, readers_for
from tablehaul.engine.events import Event, Listener, Notice
from tablehaul.engine.job import Job
from tablehaul.engine.jobs import may_offer
from tablehaul.engine.progress import Progress
from tablehaul.errors import (
    CancelledError,
    ConfigError,
    TransientError,
    WrongCallError,
    did_you_mean,
)
from tablehaul.frozen import frozen

T = TypeVar("T")

RECORDED_COMMANDS = ("run", "reload", "copy", "verify", "spot_check")
LAST = "last"  # as --since: see `starting.last_loaded`

_WRITING_COMMANDS = (*RECORDED_COMMANDS, "set_position", "clean_up", "keep_state")
_MOST_WORKERS = 256
_FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 60.0


def is_fixed_range(since: str | None, until: str | None) -> bool:
    """From the last value up is a regular load."""
    return since not in (None, LAST) or until is not None


@frozen
class Options:
    sources: Sequence[str] = ()
    tables: Sequence[str] = ()
    entries: Sequence[str] = ()  # as they are written under `tables`
    workers: int | None = None
    listeners: Sequence[Listener] = ()
    cancel: threading.Event = field(default_factory=threading.Event)
    full_refresh: bool = False
    rebuild: bool = False
    since: str | None = None
    until: str | None = None
    column: str | None = None
    ad_hoc: bool = False  # see `Route`
    # `start_at` is a position that is kept outside too, and wins if someone has moved it.
    follows_start: bool = False
    executor: str | None = None
    staging: str | None = None
    warnings: Sequence[str] = ()  # about the job as it was written

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise ConfigError("`workers` should be at least 1")
        if self.executor and not re.fullmatch(EXECUTOR, self.executor):
            raise WrongCallError(f"--executor {EXECUTOR_HINT}")
        if self.reloads and self.has_range:
            raise ConfigError("--since and --until do not go with --full-refresh or --rebuild")
        if self.column and not self.has_range:
            raise ConfigError("--column goes with --since or --until")

    @property
    def reloads(self) -> bool:
        return self.full_refresh or self.rebuild

    @property
    def has_range(self) -> bool:
        return self.since is not None or self.until is not None


@frozen
class OpenSource:
    group: str
    shard: str | None
    connector: Source
    origin: str
    connections: Slots


class Run:
    address: Address  # the destination's
    destination: Destination
    workers: Slots

    def __init__(self, pipeline: Pipeline, options: Options, command: str) -> None:
        self.pipeline = pipeline
        self.options = options
        self.command = command
        self.cancel = options.cancel
        self.started_at = datetime.now(UTC)
        self.id = f"{self.started_at:%Y%m%dT%H%M%S}-{secrets.token_hex(6)}"
        self._is_read_only = command not in _WRITING_COMMANDS
        # Someone is waiting for the answer to `plan` or `check`.
        self.retries = 0 if self._is_read_only else pipeline.retries
        self.audience = Audience(
            [*options.listeners, *(plugins.load("listener", name)() for name in pipeline.listeners)]
        )
        self.writes_to_stdout = False
        self.connectors: list[Connector] = []
        self.sources: dict[str, OpenSource] = {}
        self.progress: defaultdict[str, Progress] = defaultdict(Progress)  # by job name
        self._tunnels: list[Tunnel] = []
        self.cluster: Cluster | None = None

    def locate_destination(self) -> Address:
        place = self.pipeline.destination
        address = self._through(place.ssh, place.address())
        self.writes_to_stdout = address.store == "-" and not self._is_read_only
        return address

    def open_destination(self, address: Address) -> Context:
        place = self.pipeline.destination
        context = Context(
            self.notify, place.lock_timeout, self._is_read_only, str(address), place.catalog
        )
        self.address = address
        self.destination = destination_class(address)(address, context)
        self.connectors.append(self.destination)
        return context

    def open(self, address: Address) -> None:
        """Resolves the URLs, so that a wrong one stops the run before anything is done."""
        context = self.open_destination(address)
        for name, (group, url) in self.places().items():
            settings = self.pipeline.sources[group]
            origin = self._through(settings.ssh, url.resolve())
            if origin.is_same_place(address):
                raise ConfigError(f"{origin} cannot be both the source and the destination")
            connector = source_class(origin)(origin, context)
            self.connectors.append(connector)
            shard = name.removeprefix(f"{group}.") if settings.shards else None
            self.sources[name] = OpenSource(
                group, shard, connector, connector.origin_of(origin), Slots(settings.connections)
            )
        workers = self.options.workers or self.pipeline.workers
        executor = self.options.executor or self.pipeline.executor
        if executor != "threads" and self.command in ("run", "reload", "copy"):
            self.cluster = open_cluster(executor, workers or default_workers())
            if not self.cluster.slots:
                self.warn(f"{executor} has no workers yet, so loads will wait for one")
            workers = workers or min(self.cluster.slots, _MOST_WORKERS)
        workers = workers or default_workers()
        self.workers = Slots(min(workers, *(one.max_workers or workers for one in self.connectors)))

    def _through(self, ssh: SshSettings | None, address: Address) -> Address:
        if ssh is None:
            return address
        self._tunnels.append(tunnel := Tunnel(ssh, address))
        return replace(address, tunnel=tunnel)

    def close(self) -> None:
        everything: list[Cluster | Connector | Tunnel] = [*self.connectors, *self._tunnels]
        everything += [self.cluster] if self.cluster else []
        for each in everything:
            with suppress(Exception):
                each.close()

    def places(self) -> dict[str, tuple[str, Url]]:
        """The sources and shards that the run covers, each with its source's name and its URL."""
        sources, asked, tables = self.pipeline.sources, self.options.sources, self.options.tables
        places = {
            name: (group, url)
            for group, settings in sources.items()
            for name, url in settings.places(group).items()
        }
        for name in asked:
            if name not in sources and name not in places:
                raise WrongCallError(
                    f"there is no source {name!r}.{did_you_mean(name, [*sources, *places])}"
                )
            if not sources[name if name in sources else places[name][0]].enabled:
                raise WrongCallError(f"source {name!r} has `enabled: false`")
        return {
            name: (group, url)
            for name, (group, url) in places.items()
            if sources[group].enabled
            and (name in asked or group in asked or not asked)
            and (may_offer(sources[group], tables) or not tables)
        }

    def emit(self, event: Event) -> None:
        self.audience.emit(event)

    def notify(self, message: str) -> None:
        self.emit(Notice(redact(message)))

    def warn(self, message: str, gist: str = "", error: Exception | None = None) -> None:
        """With no `gist`, the message must hold no value from any row."""
        self.emit(Notice(redact(message), "warning", redact(gist or message), error))

    def retrying(self, subject: str, action: Callable[[], T]) -> T:
        attempt = 0
        while True:
            if self.cancel.is_set():
                raise CancelledError
            try:
                return action()
            except TransientError as error:
                if attempt == self.retries or self.cancel.is_set():
                    raise
                pause = min(_FIRST_PAUSE_SECONDS * 2**attempt, _LONGEST_PAUSE_SECONDS)
                pause *= random.uniform(0.5, 1)
                attempt += 1
                message = f"{subject}: {error} Retry {attempt} of {self.retries} in {pause:.1f} s."
                gist = f"{subject} is tried again"
                self.emit(Notice(redact(message), "warning", redact(gist), error, subject))
            self.cancel.wait(pause)

    @contextmanager
    def connections(self, job: Job, wanted: int) -> Iterator[int]:
        """Room for some connections to the job's source; as many as its cap allows."""
        slots = self.sources[job.source].connections
        with slots.take(count := min(wanted, slots.count)):
            yield count

    @contextmanager
    def snapshot(self, job: Job, selection: Selection, *, whole: bool) -> Iterator[Snapshot]:
        """Waits until the table's readers fit within the workers and the source's connections."""
        source = self.sources[job.source]
        extra = source.connector.extra_connections
        most = max(1, min(self.workers.count, source.connections.count - extra))
        size = job.size + sum(file.size for file in selection.files)
        readers = most if job.settings.split else readers_for(size, most)
        if not whole:
            readers = min(most, 1 + len(selection.window.cuts if selection.window else ()))
        if selection.is_sorted:
            readers = 1
        with (
            source.connections.take(readers + extra if readers > 1 else 1) as keep_connections,
            self.workers.take(readers) as keep_workers,
            source.connector.snapshot(selection, readers) as snapshot,
        ):
            keep_connections(snapshot.readers)
            keep_workers(snapshot.readers)
            yield snapshot
