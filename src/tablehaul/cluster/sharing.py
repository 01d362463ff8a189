"""The three ways in which a source's rows get to workers, and which one a load takes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial

from tablehaul.cluster.dispatching import HandedOver, SharedTransfer, ask
from tablehaul.cluster.places import open_relay, origin_of
from tablehaul.cluster.tasks import Fetch, Fetched, request_of, request_witness, with_texts
from tablehaul.connectors.messages import Chunk, Selection, Staging
from tablehaul.connectors.protocols import DatabaseSource, Snapshot, TakeSnapshot
from tablehaul.connectors.records.streams import Streams
from tablehaul.engine.capacity import readers_for
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.engine.staging import TableStaging, stage_in_turn
from tablehaul.errors import DriverMustRead


def stage_on_workers(run: Run, stagings: Sequence[TableStaging]) -> None:
    """Several tables are of one moment."""
    job, source = stagings[0].route.job, stagings[0].route.source
    if isinstance(source, Streams):
        for staging in stagings:
            with staging.route.at_fault():
                _stage_stream(run, staging)
        return
    if source.workers_see is None:
        raise DriverMustRead("workers cannot reach this kind of source")
    is_database = isinstance(source, DatabaseSource)
    if (
        source.workers_see == "afterwards"
        or (source.workers_see == "later" and len(stagings) > 1)
        or (is_database and run.sources[job.source].connections.count == 1)
    ):
        _hand_over(run, stagings)
    elif len(stagings) == 1:
        stagings[0].stage(partial(_shared_snapshot, run, stagings[0]), SharedTransfer)
    else:
        with run.connections(job, 2):
            stage_in_turn(stagings, SharedTransfer, _for_one_worker)


@contextmanager
def _shared_snapshot(run: Run, staging: TableStaging) -> Iterator[Snapshot]:
    """It takes a connection here, beside those of the workers."""
    job, source, selection = staging.route.job, staging.route.source, staging.reading.selection
    most = max(1, min(run.workers.count, run.sources[job.source].connections.count - 1))
    size = job.size + sum(file.size for file in selection.files)
    workers = most if job.settings.split else readers_for(size, most)
    can_be_split = source.workers_see == "same" or job.settings.split or job.settings.cursor
    if not (staging.reading.is_large and can_be_split) or selection.is_sorted:
        workers = 1
    with (
        run.connections(job, workers + 1),
        run.workers.take(workers),
        source.snapshot(selection, 1) as snapshot,
    ):
        snapshot.workers = workers
        yield snapshot


@contextmanager
def _for_one_worker(take: TakeSnapshot, selection: Selection) -> Iterator[Snapshot]:
    with take(selection) as snapshot:
        snapshot.workers = 1
        yield snapshot


def _hand_over(run: Run, stagings: Sequence[TableStaging]) -> None:
    """The driver plans in a snapshot and ends it. One worker then reads from a new one."""
    if len(stagings) > 1:
        if any(staging.route.job.settings.deletes != "ignore" for staging in stagings):
            raise DriverMustRead("its deleted rows have to be found at the moment of the others")
        for staging in stagings:
            staging.reads_unchanged_rows = True  # they may have changed by then
    with run.connections(stagings[0].route.job, 1), run.workers.take(1):
        stage_in_turn(stagings, HandedOver, _for_one_worker)
        handed = [(s, t) for s in stagings if isinstance(t := s.transfer, HandedOver)]
        for staging, _ in handed:
            staging.progress.enter("transfer")
        HandedOver.together([(t, staging.reading.selection) for staging, t in handed])


def _stage_stream(run: Run, staging: TableStaging) -> None:
    """One task fetches the records, since their types come from them all. Another stages them."""
    route, selection = staging.route, staging.reading.selection
    sought = selection.records
    assert sought is not None
    fetched: Fetched | None = None

    @contextmanager
    def snapshot() -> Iterator[Snapshot]:
        nonlocal fetched
        with ExitStack() as stack:
            origin = origin_of(run, route, selection)
            stack.enter_context(run.connections(route.job, 1))
            stack.enter_context(run.workers.take(1))
            relay, folder = stack.enter_context(open_relay(run, route, "records"))
            bare = sought.settings.without_secrets(is_stream=True)
            bare = bare.model_copy(update={"function": sought.settings.function})
            task = Fetch(
                origin,
                replace(selection, records=replace(sought, settings=bare)),
                with_texts(request_of(sought.settings), run.pipeline.as_written),
                request_witness(sought.settings),
                folder,
            )
            fetched = ask(run, [route], task, lambda: not run.cancel.is_set(), lambda _: None)
            assert fetched is not None
            fetched.snapshot.open_for(Chunk(), partial(relay.take_parts, fetched.receipt))
            fetched.snapshot.workers = 1
            yield stack.enter_context(closing(fetched.snapshot))

    def transfer(run: Run, route: Route, snapshot: Snapshot, rows: Staging) -> SharedTransfer:
        assert fetched is not None
        as_planned = replace(fetched, snapshot=fetched.snapshot.share())
        return SharedTransfer(run, route, snapshot, rows, as_planned)

    staging.stage(snapshot, transfer)
