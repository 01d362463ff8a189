"""Finding the tables of a run, and where each one goes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tablehaul.config.tables import PLACEHOLDER
from tablehaul.config.wildcards import wildcard
from tablehaul.connectors.messages import Catalog
from tablehaul.connectors.protocols import DatabaseSource, Destination
from tablehaul.connectors.state import State
from tablehaul.engine.job import Job
from tablehaul.engine.jobs import Failure, find_jobs, may_offer
from tablehaul.engine.naming import choose_targets, literal_target
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.errors import (
    ConfigError,
    ConflictError,
    ConnectorError,
    WrongCallError,
    did_you_mean,
)
from tablehaul.schema.names import TableName


def find_routes(run: Run) -> tuple[list[Route], list[Failure]]:
    pipeline, destination, options = run.pipeline, run.destination, run.options
    identity = run.retrying("destination", destination.identity)
    jobs: list[Job] = []
    failures: list[Failure] = []
    listed: dict[str, Catalog] = {}
    shares_database = set()
    for name, source in run.sources.items():
        settings = pipeline.sources[source.group]
        try:
            catalog = run.retrying(name, source.connector.catalog)
        except (ConnectorError, ConflictError) as error:
            failures += [
                Failure(name, entry, error) for entry in entries_asked_for(run, source.group)
            ]
            continue
        listed[name] = catalog
        found, missing = find_jobs(
            source.group,
            source.shard,
            settings,
            pipeline.defaults,
            catalog,
            run.warn,
            reads_records=not isinstance(source.connector, DatabaseSource),
        )
        if catalog.identity & identity:
            shares_database.add(name)
            found = _without_earlier_copies(run, found)
        jobs += found
        failures += [
            f for f in missing if _is_asked_for(f, options.tables) and _is_chosen(run, f.label)
        ]

    groups = pipeline.source_of_places()
    names = {(job.source, job.label) for job in jobs}

    def group_left_out(state: State) -> str | None:
        return None if state.key.source in listed else groups.get(state.key.source)

    def in_pipeline(state: State) -> bool:
        return (state.key.source, state.key.source_table) in names or bool(group_left_out(state))

    selected = _select(run, jobs, failures)
    if not jobs and not failures and run.sources:
        raise ConnectorError("no table was found. Check the source's URL, rights and table names.")
    if not selected:
        return [], failures
    if destination.holds_one_table and len(selected) > 1:
        some = ", ".join(job.label for job in selected[:3])
        raise ConfigError(
            f"one file holds one table, but there are {len(selected)}: {some}. Choose one with "
            f"-t, or load a folder."
        )
    jobs = selected if destination.holds_one_table else jobs
    schema = pipeline.destination.schema_
    targets = run.retrying(
        "destination", lambda: choose_targets(jobs, destination, schema, group_left_out)
    )
    sources_here = {_as_target(run, job) for job in jobs if job.source in shares_database}
    feeds = Counter(targets[job.name] for job in jobs if job.settings.enabled)
    if not destination.holds_one_table:
        feeds.update(_targets_left_out(run, {groups[name] for name in listed}))
    selected_feeds = Counter(targets[job.name] for job in selected)
    routes: list[Route] = []
    rebuilt = set()
    origins = frozenset(source.origin for source in run.sources.values())
    for job in selected:
        target, source = targets[job.name], run.sources[job.source]
        if target in sources_here:
            raise ConfigError(
                f"{job.name} would be loaded into {target}, which is a source table of this "
                "pipeline. Set `to`, or the destination's `schema`."
            )
        whole_group = set(pipeline.sources[job.group].places(job.group)) <= listed.keys()
        if options.rebuild and (selected_feeds[target] < feeds[target] or not whole_group):
            raise WrongCallError(
                f"--rebuild empties {target}, so the run must cover all its sources"
            )
        routes.append(
            Route(
                job,
                source.connector,
                listed[job.source],
                source.origin,
                _destination_for(run, job),
                target,
                in_pipeline,
                shared=(job.shard is not None or feeds[target] > 1)
                if job.settings.mark_rows is None
                else job.settings.mark_rows,
                # The first source of a shared table makes it anew, and the others fill it.
                rebuild=options.rebuild and target not in rebuilt,
                ad_hoc=options.ad_hoc,
                origins=origins,
            )
        )
        rebuilt.add(target)
    return _with_atomic_sources(run, routes, failures)


def entries_asked_for(run: Run, group: str) -> list[str]:
    """As far as a source's tables can be named without its catalog."""
    source = run.pipeline.sources[group]
    defaults = source.defaults_over(run.pipeline.defaults)
    enabled = [entry for entry, own in source.tables.items() if own.over(defaults).enabled]
    enabled = [entry for entry in enabled if _is_chosen(run, entry)]
    labels = []
    for pattern in (each.removeprefix(f"{group}.") for each in run.options.tables):
        matching = [entry for entry in enabled if wildcard(pattern, entry)]
        labels += matching or [pattern] * may_offer(source, [pattern])
    return list(dict.fromkeys(labels)) or list(run.options.tables) or enabled


def format_for(run: Run, job: Job) -> str | None:
    """A table's `format` is that of its source's files, if it has any."""
    own = None if job.reads_records else job.settings.format
    return own or run.pipeline.destination.format


def _destination_for(run: Run, job: Job) -> Destination:
    return run.destination.writing(
        format_for(run, job), job.settings.write, job.settings.partition_by
    )


def _with_atomic_sources(
    run: Run, routes: list[Route], failures: list[Failure]
) -> tuple[list[Route], list[Failure]]:
    atomic = {
        name for name, source in run.sources.items() if run.pipeline.sources[source.group].atomic
    }
    if atomic and run.destination.quoting is None:
        raise ConfigError("`atomic` needs a destination that runs SQL")
    found = [route for route in routes if route.job.source not in atomic]
    for name in sorted(atomic):
        own = [route for route in routes if route.job.source == name]
        if len({route.target for route in own}) < len(own):
            raise ConfigError(
                f"source {name!r} is atomic, so each of its tables needs its own `to`"
            )
        if missing := [failure for failure in failures if failure.source == name]:
            error = ConnectorError(
                f"it is published only together with {missing[0].label}, which failed"
            )
            failures = [*failures, *(Failure(name, route.job.label, error) for route in own)]
            continue
        replaced = frozenset(
            r.target
            for r in own
            if run.options.reloads
            or (r.job.settings.mode or ("merge" if r.job.settings.cursor else "replace"))
            == "replace"
        )
        if len(own) > (most := run.destination.max_together or len(own)):
            raise ConfigError(
                f"source {name!r} is atomic, and this destination publishes up to {most} tables "
                f"at once"
            )
        found += [replace(route, is_atomic=True, alongside=replaced) for route in own]
    return found, failures


def _targets_left_out(run: Run, listed: set[str]) -> Iterator[TableName]:
    """The tables that sources which this run has not listed name with `to`."""
    pipeline = run.pipeline
    for name, source in pipeline.sources.items():
        defaults = source.defaults_over(pipeline.defaults)
        for own in source.tables.values() if source.enabled and name not in listed else ():
            settings = own.over(defaults)
            if settings.enabled and settings.to and not PLACEHOLDER.search(settings.to):
                yield literal_target(settings.to, run.destination, pipeline.destination.schema_)


def _as_target(run: Run, job: Job) -> TableName:
    """What the destination calls a source table that is in its own database."""
    return run.destination.locate(job.table) if job.table.schema else job.table


def _without_earlier_copies(run: Run, jobs: list[Job]) -> list[Job]:
    """In the destination's own database, a wildcard must not pick up this pipeline's output."""
    copies: set[TableName] = {
        state.key.target
        for home in {_as_target(run, job).home for job in jobs if job.own is None}
        for state in run.destination.states(home)
        if state.key.source in run.pipeline.sources or state.key.source in run.sources
    }
    return [job for job in jobs if job.own is not None or _as_target(run, job) not in copies]


def _is_chosen(run: Run, entry: str) -> bool:
    return not run.options.entries or entry in run.options.entries


def _is_asked_for(failure: Failure, patterns: Sequence[str]) -> bool:
    names = (failure.label, f"{failure.source}.{failure.label}")
    return not patterns or any(wildcard(pattern, name) for pattern in patterns for name in names)


def _select(run: Run, jobs: list[Job], failures: list[Failure]) -> list[Job]:
    patterns = run.options.tables
    jobs = [job for job in jobs if _is_chosen(run, job.entry)]
    enabled = [job for job in jobs if job.settings.enabled]
    for pattern in patterns:
        if any(job.is_called(pattern) for job in enabled):
            continue
        if any(job.is_called(pattern) for job in jobs):
            raise WrongCallError(f"table {pattern!r} has `enabled: false`")
        if not any(_is_asked_for(failure, [pattern]) for failure in failures):
            listed = [entry for source in run.pipeline.sources.values() for entry in source.tables]
            hint = did_you_mean(pattern, [*listed, *(job.label for job in jobs)])
            raise WrongCallError(f"the pipeline has no table {pattern!r}.{hint}")
    return [job for job in enabled if not patterns or any(map(job.is_called, patterns))]
