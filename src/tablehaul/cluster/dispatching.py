"""The driver's side of a transfer: sending tasks, and taking in what the workers answer."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from tablehaul.cluster import Errand, Progress
from tablehaul.cluster.places import open_relay, origin_of, writing_of
from tablehaul.cluster.relay import Relay
from tablehaul.cluster.secrecy import holds_a_secret
from tablehaul.cluster.tasks import (
    Outcome,
    PlannedTable,
    ReadChunk,
    ReadTables,
    RelayFolder,
    Stage,
    Task,
    Writing,
    build,
    pickled,
    witness_of,
)
from tablehaul.connectors.messages import Chunk, Reach, Receipt, Selection, Staging
from tablehaul.connectors.protocols import Snapshot
from tablehaul.connectors.state import KeyForms
from tablehaul.engine.moving import require_all_staged, too_many_bad_rows
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.engine.transfer import Move, Transfer
from tablehaul.errors import ConfigError, DriverMustRead


def ask(
    run: Run,
    routes: Sequence[Route],
    task: Task,
    is_wanted: Callable[[], bool],
    on_progress: Callable[[Progress], None],
) -> Any:
    """What a worker answers to a task about these tables."""
    assert run.cluster is not None
    try:
        errand = Errand(build(), pickled(task))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise DriverMustRead(f"its settings cannot be sent to a worker ({error})") from None
    if not run.cluster.is_private and holds_a_secret(task, errand.content):
        raise DriverMustRead(
            "a secret would reach the workers unencrypted; in a URL or a login, write ${NAME} for "
            "it, and set that variable on each worker"
        )
    reply = run.cluster.run(errand, is_wanted, on_progress)
    if isinstance(reply, str):
        raise ConfigError(f"{reply}. Install the same tablehaul on every worker.")
    answer = pickle.loads(reply)
    if isinstance(answer, tuple):
        at, answer = answer
        answer.table = routes[at].job.name
    if isinstance(answer, Exception):
        raise answer
    return answer


class _ByWorkers(Transfer):
    def __init__(self, run: Run, route: Route, snapshot: Snapshot, staging: Staging) -> None:
        super().__init__(run, route, snapshot, staging)
        self._route = route
        self._relay: Relay | None = None
        self._highest: Reach | None = None
        self._key_forms = dict(snapshot.key_forms())

    def highest(self) -> Reach | None:
        return self._highest

    def key_forms(self) -> KeyForms:
        return self._key_forms

    def _new_stage(self, chunk_count: int, stack: ExitStack) -> Stage:
        target: Writing | RelayFolder
        if self._destination.takes_workers:
            self._destination.invite(self._staging)
            target = writing_of(self._run, self._route)
        else:
            self._relay, target = stack.enter_context(open_relay(self._run, self._route, "chunks"))
        secret = self._job.settings.mask_secret
        return Stage(
            self._snapshot.table.key,
            self._staging,
            target,
            self._destination.types.limits,
            self._run.pipeline.as_written(secret.decode()),
            witness_of(secret),
            self._most_bad_rows,
            chunk_count,
        )

    def _meter(self) -> Callable[..., None]:
        """For a count of rows that is told again and again, and may start over."""
        shown = 0

        def show(rows: int, size: int = 0) -> None:
            nonlocal shown
            if rows > shown or size:
                self._note_rows(max(rows - shown, 0), size)
                shown = max(rows, shown)

        return show

    def _take_in(self, outcome: Outcome) -> Receipt:
        self._note_counts(outcome.counts)
        with self._changed:
            self._highest = outcome.highest
            for name, forms in outcome.key_forms.items():
                self._key_forms[name] = [*{*self._key_forms.get(name, ()), *forms}]
            self.remarks |= dict.fromkeys(outcome.remarks)
            self.rejected += outcome.rejected
            if self._most_bad_rows is not None and len(self.rejected) > self._most_bad_rows:
                raise too_many_bad_rows(self._most_bad_rows, self.rejected[-1].reason)
        if (relay := self._relay) is None:
            return outcome.receipt
        sent = outcome.receipt
        receipt = (
            self._destination.write_raw(self._staging, sent.chunk, relay.take_raw(sent))
            if self._staging.load.raw
            else self._write(sent.chunk, relay.take(sent))
        )
        require_all_staged(sent.rows, receipt)
        return receipt


class SharedTransfer(_ByWorkers):
    """Each lane keeps one chunk on the cluster, while the driver holds the snapshot."""

    def __init__(
        self, run: Run, route: Route, snapshot: Snapshot, staging: Staging, shared: object = None
    ) -> None:
        super().__init__(run, route, snapshot, staging)
        self._lanes, self._shared = snapshot.workers, shared

    def run(self, chunks: list[Chunk]) -> None:
        if not chunks:
            return
        with ExitStack() as stack:
            self._origin = origin_of(self._run, self._route)
            self._shared = self._shared or self._snapshot.share()
            self._stage = self._new_stage(len(chunks), stack)
            # The cap on connections counts those that the workers open.
            self._route.source.close_idle()
            super().run(chunks)

    @contextmanager
    def _lane(self, index: int) -> Iterator[Move]:
        yield self._dispatch

    def _dispatch(self, chunk: Chunk) -> Receipt:
        show, task = self._meter(), ReadChunk(self._origin, self._shared, self._stage, chunk)
        outcome = ask(self._run, [self._route], task, self._is_wanted, lambda now: show(now[1]))
        show(outcome.receipt.rows, outcome.bytes_read)
        return self._take_in(outcome)


class HandedOver(_ByWorkers):
    """`run` only notes what is to be read. `together` reads it, after the driver's snapshot."""

    _chunks: tuple[Chunk, ...] = ()

    def run(self, chunks: list[Chunk]) -> None:
        self._chunks, self._premises = tuple(chunks), self._snapshot.premises()

    @property
    def may_have_staged(self) -> bool:
        return self._relay is None

    @staticmethod
    def together(tables: Sequence[tuple["HandedOver", Selection]]) -> None:
        if not (tables := [table for table in tables if table[0]._chunks]):
            return
        transfers = [transfer for transfer, _ in tables]
        first, meters = transfers[0], [transfer._meter() for transfer in transfers]
        with ExitStack() as stack:
            planned = tuple(
                PlannedTable(selection, t._premises, t._new_stage(len(t._chunks), stack), t._chunks)
                for t, selection in tables
            )
            first._route.source.close_idle()
            answers = ask(
                first._run,
                [transfer._route for transfer in transfers],
                ReadTables(origin_of(first._run, first._route), planned),
                first._is_wanted,
                lambda now: meters[now[0]](now[1]),
            )
            for transfer, show, outcomes in zip(transfers, meters, answers, strict=True):
                show(sum(o.receipt.rows for o in outcomes), sum(o.bytes_read for o in outcomes))
                transfer.receipts += map(transfer._take_in, outcomes)
