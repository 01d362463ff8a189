"""Finding the tables of a run, and where each one goes."""

from collections.abc import Sequence

from tablehaul.connectors.messages import State
from tablehaul.engine.jobs import Failure, Job, find_jobs, wildcard
from tablehaul.engine.naming import choose_targets
from tablehaul.engine.planning import Route
from tablehaul.engine.run import Run
from tablehaul.errors import ConfigError, ConflictError, ConnectorError, did_you_mean
from tablehaul.schema.names import TableName


def find_routes(run: Run) -> tuple[list[Route], list[Failure]]:
    pipeline, destination = run.pipeline, run.destination
    identity = run.retrying("destination", destination.identity)
    jobs: list[Job] = []
    failures: list[Failure] = []
    unreachable = set()
    shares_database = set()
    for name, source in run.sources.items():
        settings = pipeline.sources[name]
        try:
            catalog = run.retrying(name, source.connector.catalog)
        except (ConnectorError, ConflictError) as error:
            unreachable.add(name)
            failures += [
                Failure(name, entry, error) for entry in run.options.tables or settings.tables
            ]
            continue
        found, missing = find_jobs(name, settings, pipeline.defaults, catalog, run.notify)
        if catalog.identity & identity:
            shares_database.add(name)
            found = _without_earlier_copies(run, found)
        jobs += found
        failures += [f for f in missing if _is_asked_for(f, run.options.tables)]

    def may_be_in_pipeline(state: State) -> bool:
        source = state.key.source
        return source in pipeline.sources and (source not in run.sources or source in unreachable)

    selected = _select(run, jobs, failures)
    if not jobs and not failures and run.sources:
        raise ConnectorError("no table was found. Check the source's URL, rights and table names.")
    if not selected:
        return [], failures
    schema = pipeline.destination.schema_
    targets = run.retrying(
        "destination", lambda: choose_targets(jobs, destination, schema, may_be_in_pipeline)
    )
    sources_here = {job.table for job in jobs if job.source in shares_database}
    routes = []
    for job in selected:
        target, source = targets[job.name], run.sources[job.source]
        if target in sources_here:
            raise ConfigError(
                f"{job.name} would be loaded into {target}, which is a source table of this "
                "pipeline. Set `to`, or the destination's `schema`."
            )
        routes.append(Route(job, source.connector, source.origin, destination, target))
    return routes, failures


def _without_earlier_copies(run: Run, jobs: list[Job]) -> list[Job]:
    """In the destination's own database, a wildcard must not pick up this pipeline's output."""
    copies: set[TableName] = {
        state.key.target
        for schema in {job.table.schema for job in jobs if job.own is None}
        for state in run.destination.states(schema)
        if state.key.source in run.pipeline.sources
    }
    return [job for job in jobs if job.own is not None or job.table not in copies]


def _is_asked_for(failure: Failure, patterns: Sequence[str]) -> bool:
    names = (failure.label, f"{failure.source}.{failure.label}")
    return not patterns or any(wildcard(pattern, name) for pattern in patterns for name in names)


def _select(run: Run, jobs: list[Job], failures: list[Failure]) -> list[Job]:
    patterns = run.options.tables
    enabled = [job for job in jobs if job.settings.enabled]
    for pattern in patterns:
        if any(job.is_called(pattern) for job in enabled):
            continue
        if any(job.is_called(pattern) for job in jobs):
            raise ConfigError(f"table {pattern!r} has `enabled: false`")
        if not any(_is_asked_for(failure, [pattern]) for failure in failures):
            listed = [entry for source in run.pipeline.sources.values() for entry in source.tables]
            hint = did_you_mean(pattern, [*listed, *(job.label for job in jobs)])
            raise ConfigError(f"the pipeline has no table {pattern!r}.{hint}")
    return [job for job in enabled if not patterns or any(map(job.is_called, patterns))]
