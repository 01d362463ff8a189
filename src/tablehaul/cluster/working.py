"""A worker's side: one task, on connections of its own, which it closes afterwards."""

import pickle
import socket
import threading
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from functools import partial

from tablehaul.cluster import Pulse
from tablehaul.cluster.relay import Relay
from tablehaul.cluster.tasks import (
    Fetch,
    Fetched,
    Outcome,
    Place,
    ReadChunk,
    ReadTables,
    RelayFolder,
    Stage,
    Task,
    build,
    pickled,
    request_witness,
    with_texts,
    witness_of,
)
from tablehaul.config.http import HttpSettings
from tablehaul.config.loading import destination_of
from tablehaul.config.references import expand
from tablehaul.config.secrets import describe_error
from tablehaul.config.urls import Address
from tablehaul.connectors.messages import Chunk, Rejected, Selection
from tablehaul.connectors.protocols import Context, Reader, Snapshot, Source
from tablehaul.connectors.records.snapshot import RecordSnapshot
from tablehaul.connectors.registry import destination_class, source_class
from tablehaul.connectors.tunnel import Tunnel
from tablehaul.engine.moving import Mover, refuse_bad_row
from tablehaul.engine.shaping import Shaper
from tablehaul.errors import (
    BadValueError,
    CancelledError,
    ConfigError,
    ConnectorError,
    DriverMustRead,
    FilesDiffer,
    SampleMisled,
    TablehaulError,
    TransientError,
)
from tablehaul.storage import open_storage
from tablehaul.storage.base import require_invitation

_PULSE_SECONDS = 0.5


def perform(drivers_build: str, content: bytes, pulse: bytes) -> bytes | str:
    """An answer or an error, pickled; else text. Nothing is raised, as the engine would log it."""
    worker = f"the worker on {socket.gethostname()}"
    if drivers_build != build():
        return f"{worker} has tablehaul {build()}, but this is {drivers_build}"
    work = None
    try:
        with ExitStack() as stack:
            work = _Work(_unpacked(content), stack, pickle.loads(pulse)())
            return pickled(work.run())
    except (SampleMisled, FilesDiffer, DriverMustRead) as signal:
        return pickle.dumps(signal)
    except Exception as error:
        kind = type(error) if isinstance(error, TablehaulError) else ConnectorError
        place = f"{worker}: " * issubclass(kind, ConfigError | ConnectorError)
        told = error if kind is BadValueError else kind(place + describe_error(error))
        frames = traceback.format_tb((error.__cause__ or error).__traceback__)
        told.add_note(f"On {worker}:\n{''.join(frames)}")
        return pickle.dumps((work.table if work else 0, told))


def _unpacked(content: bytes) -> Task:
    try:
        task: Task = pickle.loads(content)
    except (ImportError, AttributeError) as error:
        raise DriverMustRead(f"workers lack a class that its settings use ({error})") from None
    return task


class _StagedBefore(Exception):
    """Another attempt was first, so this one's reader has stopped in mid-chunk."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class _Work:
    def __init__(self, task: Task, stack: ExitStack, pulse: Pulse) -> None:
        self._task, self._stack, self._pulse = task, stack, pulse
        self._folder = task.origin.folder
        self.table = 0  # the one that is being read, of the task's
        self._rows = self._bytes = 0
        self._is_wanted = True
        self._rejected: list[Rejected] = []
        self._counts: Counter[str] = Counter()

    def run(self) -> Outcome | Fetched | list[list[Outcome]]:
        task = self._task
        if isinstance(task, Fetch):
            return self._fetch(task)
        if isinstance(task, ReadTables):
            return self._read_tables(task)
        try:
            return self._read_chunk(task)
        except _StagedBefore as before:
            return before.outcome

    def _open_source(self, selection: Selection | None = None) -> Source:
        origin = self._task.origin
        address, _ = self._located(origin.source, spell=_origin_of)
        source = self._stack.enter_context(
            closing(source_class(address)(address, Context(_ignore)))
        )
        if source.landmark(selection) != origin.landmark:
            raise DriverMustRead(f"the worker on {socket.gethostname()} does not have its file")
        self._keep_in_touch(source)
        return source

    def _keep_in_touch(self, source: Source) -> None:
        def beat() -> None:
            while not is_over.wait(_PULSE_SECONDS):
                if not self._pulse((self.table, self._rows)):
                    self._is_wanted = False
                    source.interrupt()

        is_over = threading.Event()
        (thread := threading.Thread(target=beat, daemon=True)).start()
        self._stack.callback(thread.join)
        self._stack.callback(is_over.set)

    def _read_chunk(self, task: ReadChunk) -> Outcome:
        source = self._open_source()
        mover = self._mover(task.stage, self._stack)
        with self._joined(source, task) as snapshot, snapshot.reader(0) as reader:
            return self._move(mover, snapshot, reader, task.stage, task.chunk)

    def _joined(self, source: Source, task: ReadChunk) -> AbstractContextManager[Snapshot]:
        if not isinstance(fetched := task.snapshot, Fetched):
            return source.join(task.snapshot, task.chunk)
        parts = partial(self._relay(fetched.relay).take_parts, fetched.receipt)
        fetched.snapshot.open_for(Chunk(), parts)
        return closing(fetched.snapshot)

    def _read_tables(self, task: ReadTables) -> list[list[Outcome]]:
        outcomes: list[list[Outcome]] = []
        selections = [table.selection for table in task.tables]
        try:
            with self._open_source().at_one_moment(selections) as take:
                for at, table in enumerate(task.tables):
                    self.table, self._rows = at, 0
                    with ExitStack() as stack:
                        snapshot = stack.enter_context(take(table.selection))
                        if not snapshot.bears_out(table.premises):
                            raise DriverMustRead("its columns changed as it was handed to a worker")
                        mover = self._mover(table.stage, stack)
                        reader = stack.enter_context(snapshot.reader(0))
                        move = partial(self._move, mover, snapshot, reader, table.stage)
                        outcomes.append(list(map(move, table.chunks)))
        except _StagedBefore as before:
            if sum(len(table.chunks) for table in task.tables) > 1:
                raise TransientError("an earlier attempt had staged a part of its rows.") from None
            return [[before.outcome]]
        return outcomes

    def _fetch(self, task: Fetch) -> Fetched:
        sought = task.selection.records
        assert sought is not None
        source = self._open_source(task.selection)
        try:
            relay = self._relay(task.relay)
        except ConfigError:
            raise DriverMustRead(
                "workers have nowhere to keep its records; set `staging` to a place that they see"
            ) from None
        request = with_texts(dict(task.request), lambda text: expand(text, self._folder))
        request["http"] = HttpSettings.model_validate(request["http"])
        settings = sought.settings.model_copy(update=request)
        if request_witness(settings) != task.request_witness:
            raise ConfigError("its variables give another `path`, `params` or `options`")
        selection = replace(task.selection, records=replace(sought, settings=settings))
        with source.snapshot(selection, 1) as snapshot:
            assert isinstance(snapshot, RecordSnapshot)
            return Fetched(snapshot.share(), task.relay, relay.write_parts(snapshot.all_parts()))

    def _move(
        self, mover: Mover, snapshot: Snapshot, reader: Reader, stage: Stage, chunk: Chunk
    ) -> Outcome:
        self._bytes, self._rejected = 0, []
        self._counts.clear()
        receipt = mover.move(reader, chunk)
        if receipt.is_earlier and stage.most_bad_rows is not None:
            raise TransientError("a chunk was staged, but its rejected rows were lost.")
        outcome = Outcome(
            receipt,
            self._bytes,
            tuple(self._rejected),
            dict(self._counts),
            tuple(snapshot.remarks(stage.staging.load.read_columns)),
            snapshot.highest(),
            snapshot.key_forms(),
        )
        if receipt.is_earlier:
            raise _StagedBefore(outcome)
        return outcome

    def _mover(self, stage: Stage, stack: ExitStack) -> Mover:
        def on_bad_row(error: BadValueError, describe: Callable[[], Rejected]) -> None:
            refuse_bad_row(error, len(self._rejected), stage.most_bad_rows)
            self._rejected.append(describe())

        staging, target = stage.staging, stage.target
        mask_key = expand(stage.mask_key, self._folder).encode()
        if witness_of(mask_key) != stage.mask_witness:
            raise ConfigError("its `mask_key` is not the driver's")
        shaper = Shaper(staging.load, stage.limits, stage.key, mask_key, on_bad_row)
        mover = partial(Mover, staging.load, shaper, stage.chunk_count)
        if isinstance(target, RelayFolder):
            relay = self._relay(target)
            return mover(relay.write, relay.write_raw, self._on_rows, self._counts.update)
        address, context = self._located(target.destination, stack)
        opened = stack.enter_context(closing(destination_class(address)(address, context)))
        destination = opened.writing(target.format, target.settings, target.partition_by)
        destination.join(staging)
        return mover(
            partial(destination.write, staging),
            partial(destination.write_raw, staging),
            self._on_rows,
            self._counts.update,
        )

    def _relay(self, folder: RelayFolder) -> Relay:
        storage = open_storage(self._located(folder.storage)[0])[0]
        require_invitation(storage, folder.path)
        return Relay(storage, folder.path, folder.key)

    def _on_rows(self, rows: int, size: int) -> None:
        if not self._is_wanted:
            raise CancelledError
        self._rows += rows
        self._bytes += size

    def _located(
        self, place: Place, stack: ExitStack | None = None, spell: Callable[[Address], str] = str
    ) -> tuple[Address, Context]:
        settings = destination_of(place.keys, self._folder)
        address = settings.address()
        if settings.ssh:
            tunnel = (stack or self._stack).enter_context(closing(Tunnel(settings.ssh, address)))
            address = replace(address, tunnel=tunnel)
        if spell(address) != place.seen_as:
            raise ConfigError(
                f"its variables lead to {spell(address)}, but the driver's to {place.seen_as}"
            )
        context = Context(_ignore, settings.lock_timeout, False, str(address), settings.catalog)
        return address, context


def _origin_of(address: Address) -> str:
    return source_class(address).origin_of(address)


def _ignore(message: str) -> None:
    """The driver has said what there is to say of these connections."""
