"""Choosing each job's destination table, so that names are distinct and never change hands."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tablehaul.config.model import PLACEHOLDER
from tablehaul.connectors.messages import State
from tablehaul.connectors.protocols import Destination
from tablehaul.engine.jobs import Job
from tablehaul.errors import ConfigError
from tablehaul.schema.names import OWN_PREFIX, TableName, digest, split_name


def choose_targets(
    jobs: Sequence[Job],
    destination: Destination,
    schema: str | None,
    may_be_in_pipeline: Callable[[State], bool],
) -> dict[str, TableName]:
    """By job name. `may_be_in_pipeline` speaks for states of sources that this run leaves out."""

    def folded(name: TableName) -> TableName:
        fold = destination.table_names.fold
        return TableName(fold(name.name), name.schema and fold(name.schema))

    options = {job.name: _candidates(job, destination, schema) for job in jobs}
    chosen: dict[str, TableName] = {}
    holders: dict[TableName, str] = {}

    def claim(job: Job, target: TableName) -> None:
        chosen[job.name] = target
        holders[folded(target)] = job.name

    for job in jobs:
        target, *alternatives = options[job.name]
        if not alternatives and job.settings.enabled:
            if folded(target) in holders:
                raise ConfigError(
                    f"{holders[folded(target)]} and {job.name} would both be loaded into {target}. "
                    'Give each its own `to`, or use a pattern such as "{source}_{table}".'
                )
            claim(job, target)

    schemas = {candidates[0].schema for candidates in options.values()}
    stored = [state for name in schemas for state in destination.states(name)]
    loaded = {(s.key.source, s.key.source_table, folded(s.key.target)) for s in stored}
    for job in jobs:
        for target in options[job.name]:
            was_its_own = (job.source, job.label, folded(target)) in loaded
            if was_its_own and job.name not in chosen and folded(target) not in holders:
                claim(job, target)
    for state in filter(may_be_in_pipeline, stored):
        holders.setdefault(folded(state.key.target), state.key.source)

    for job in jobs:
        if job.name not in chosen and job.settings.enabled:
            candidates = options[job.name]
            claim(job, next((t for t in candidates if folded(t) not in holders), candidates[-1]))
    return chosen


def _candidates(job: Job, destination: Destination, schema: str | None) -> list[TableName]:
    """The name that was asked for, then those to fall back on if another table has it."""
    template = job.settings.to or "{table}"
    values = {"source": job.source, "schema": job.table.schema or "", "table": job.table.name}
    # Split first, so that a dot in a table's name stays part of it.
    *qualifiers, table = (
        PLACEHOLDER.sub(lambda found: values[found[1]], part) for part in split_name(template)
    )
    if table.lower().startswith(OWN_PREFIX):
        raise ConfigError(f"{job.name}: names that start with {OWN_PREFIX} are taken; set `to`")
    wanted = TableName(table, *reversed(qualifiers)) if qualifiers else TableName(table, schema)
    rules = destination.table_names
    located = destination.locate(wanted)
    names = [rules.legal(located.name)]
    if "{table}" in template:
        prefix = job.source if job.label == str(TableName(job.table.name)) else job.table.schema
        prefixed = destination.locate(replace(wanted, name=f"{prefix}_{table}")).name
        names += [rules.legal(prefixed), rules.legal(f"{prefixed}_{digest(job.name, size=6)}")]
    return [destination.locate(replace(located, name=name)) for name in names]
