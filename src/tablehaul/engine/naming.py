"""Choosing each job's destination table, so that names are distinct and never change hands."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tablehaul.config.tables import PLACEHOLDER
from tablehaul.connectors.protocols import Destination
from tablehaul.connectors.state import State
from tablehaul.engine.job import Job
from tablehaul.errors import ConfigError
from tablehaul.schema.names import OWN_PREFIX, TableName, digest, split_name


def choose_targets(
    jobs: Sequence[Job],
    destination: Destination,
    schema: str | None,
    group_left_out: Callable[[State], str | None],
) -> dict[str, TableName]:
    """By job name. `group_left_out` gives a state's source, if this run has not listed it."""

    def folded(name: TableName) -> TableName:
        fold = destination.table_names.fold
        return TableName(fold(name.name), name.schema and fold(name.schema), name.database)

    # A source's shards go together, under one name.
    families = {job.name: f"{job.group}.{job.label}" for job in jobs}
    options = {job.name: _candidates(job, destination, schema) for job in jobs}
    chosen: dict[str, TableName] = {}
    holders: dict[TableName, str] = {}

    def claim(job: Job, target: TableName) -> None:
        chosen[job.name] = target
        holders[folded(target)] = families[job.name]

    def is_free(job: Job, target: TableName) -> bool:
        return holders.get(folded(target), families[job.name]) == families[job.name]

    spellings: dict[TableName, TableName] = {}
    for job in jobs:
        if job.has_literal_target and job.settings.enabled:
            [target] = options[job.name]
            claim(job, spellings.setdefault(folded(target), target))

    schemas = {candidates[0].home for candidates in options.values()}
    stored = [state for name in schemas for state in destination.states(name)]
    groups = {job.source: job.group for job in jobs}
    loaded = {(groups.get(s.key.source), s.key.source_table, folded(s.key.target)) for s in stored}
    for job in jobs:
        for target in options[job.name]:
            was_its_own = (job.group, job.label, folded(target)) in loaded
            if was_its_own and job.name not in chosen and is_free(job, target):
                claim(job, target)
    for state in stored:
        if group := group_left_out(state):
            holders.setdefault(folded(state.key.target), f"{group}.{state.key.source_table}")

    for job in jobs:
        if job.name not in chosen and job.settings.enabled:
            candidates = options[job.name]
            claim(job, next((t for t in candidates if is_free(job, t)), candidates[-1]))
    return chosen


def literal_target(to: str, destination: Destination, schema: str | None) -> TableName:
    located = destination.locate(_qualified(split_name(to), schema))
    return destination.locate(replace(located, name=destination.table_names.legal(located.name)))


def _qualified(parts: list[str], schema: str | None) -> TableName:
    return TableName(*reversed(parts)) if len(parts) > 1 else TableName(parts[0], schema)


def _candidates(job: Job, destination: Destination, schema: str | None) -> list[TableName]:
    """The name that was asked for, then those to fall back on if another table has it."""
    template = job.settings.to or "{table}"
    values = {"source": job.group, "schema": job.table.schema or "", "table": job.stem}
    # Split first, so that a dot in a table's name stays part of it.
    *qualifiers, table = (
        PLACEHOLDER.sub(lambda found: values[found[1]], part) for part in split_name(template)
    )
    if table.lower().startswith(OWN_PREFIX):
        raise ConfigError(f"{job.name}: names that start with {OWN_PREFIX} are taken; set `to`")
    wanted = _qualified([*qualifiers, table], schema)
    rules = destination.table_names
    located = destination.locate(wanted)
    names = [rules.legal(located.name)]
    if "{table}" in template:
        prefix = (
            job.group if job.label == str(TableName(job.stem)) else job.table.schema or job.group
        )
        prefixed = destination.locate(replace(wanted, name=f"{prefix}_{table}")).name
        names += [
            rules.legal(prefixed),
            rules.legal(f"{prefixed}_{digest(job.group, job.label, size=6)}"),
        ]
    return [destination.locate(replace(located, name=name)) for name in names]
