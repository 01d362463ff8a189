"""From the table names and wildcards of a source to the tables that they mean."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tablehaul.config.model import SourceSettings, TableSettings
from tablehaul.connectors.messages import Catalog
from tablehaul.errors import ConnectorError, TablehaulError, did_you_mean
from tablehaul.schema.names import OWN_PREFIX, TableName, split_name
from tablehaul.schema.tables import Listing


@dataclass(frozen=True)
class Job:
    """One source table, and all that the pipeline says about it."""

    source: str
    table: TableName
    label: str  # the name without the source's default schema
    size: int
    settings: TableSettings
    # The settings written for this table by name. Inherited ones may name columns that it lacks.
    own: TableSettings | None

    @property
    def name(self) -> str:
        return f"{self.source}.{self.label}"

    def is_called(self, pattern: str) -> bool:
        in_default_schema = self.label == str(TableName(self.table.name))
        return pattern in (self.label, self.name) or _matches(
            pattern, self.table, self.table.schema if in_default_schema else None
        )


@dataclass(frozen=True)
class Failure:
    """An entry of the pipeline that led to no job."""

    source: str
    label: str
    error: TablehaulError


def wildcard(pattern: str, text: str) -> bool:
    """Only `*` is special: names may hold `?` and brackets."""
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text, re.DOTALL) is not None


def _matches(pattern: str, name: TableName, default_schema: str | None) -> bool:
    *qualifiers, table = split_name(pattern) or [""]
    if len(qualifiers) > 1 or not wildcard(table, name.name):
        return False
    if qualifiers:
        return wildcard(qualifiers[0], name.schema or "")
    return name.schema == default_schema


def may_offer(settings: SourceSettings, patterns: Iterable[str]) -> bool:
    """Whether a source could have one of these tables, told without connecting to it."""
    names = [split_name(entry)[-1] for entry in settings.tables]
    return any(
        "*" in name or wildcard((split_name(pattern) or [""])[-1], name) or pattern.endswith(name)
        for pattern in patterns
        for name in names
    )


def find_jobs(
    source: str,
    settings: SourceSettings,
    defaults: TableSettings,
    catalog: Catalog,
    notify: Callable[[str], None],
) -> tuple[list[Job], list[Failure]]:
    """Disabled tables are among the jobs, since they keep their names in the destination."""
    defaults = settings.defaults.over(defaults)
    listings = {listing.name: listing for listing in catalog.tables}
    schema = catalog.default_schema

    def label(name: TableName) -> str:
        return str(TableName(name.name) if name.schema == schema else name)

    def job(listing: Listing, entry: str, *, named: bool) -> Job:
        own = settings.tables[entry]
        name = listing.name
        return Job(
            source, name, label(name), listing.size, own.over(defaults), own if named else None
        )

    jobs: dict[TableName, Job] = {}
    failures = []
    patterns = []
    for entry in settings.tables:
        listing = _look_up(entry, listings, schema)
        if listing is not None and listing.name not in jobs:
            jobs[listing.name] = job(listing, entry, named=True)
        elif listing is not None:
            error = ConnectorError(f"table {label(listing.name)} is listed twice; keep one entry")
            failures.append(Failure(source, entry, error))
        elif "*" in entry:
            patterns.append(entry)
        elif settings.tables[entry].over(defaults).enabled:
            hint = did_you_mean(entry, map(label, listings)) or " Check its name and the rights."
            if schema is None:
                hint = " Name a database in the URL, or write database.table."
            error = ConnectorError(f"the source has no table {entry!r}.{hint}")
            failures.append(Failure(source, entry, error))

    candidates = sorted(
        (t for t in catalog.tables if t.kind == "table" and not t.name.name.startswith(OWN_PREFIX)),
        key=lambda t: (t.name.schema != schema, t.name.schema or "", t.name.name),
    )
    # Of several wildcards that match a table, the one that spells out most of its name wins.
    for pattern in sorted(patterns, key=lambda p: -len(split_name(p)[-1].replace("*", ""))):
        entry_settings = settings.tables[pattern].over(defaults)
        matching = [t for t in candidates if _matches(pattern, t.name, schema)]
        if not matching and entry_settings.enabled:
            notify(f"{source}: no table matches {pattern!r}")
        for listing in matching:
            name = listing.name
            # An exclusion without a schema applies in every schema that the wildcard covers.
            if not any(_matches(other, name, name.schema) for other in entry_settings.except_):
                jobs.setdefault(name, job(listing, pattern, named=False))
    return list(jobs.values()), failures


def _look_up(entry: str, listings: dict[TableName, Listing], schema: str | None) -> Listing | None:
    *qualifiers, table = split_name(entry)
    spellings = [TableName(entry, schema)]
    if len(qualifiers) <= 1:
        spellings.insert(0, TableName(table, qualifiers[0] if qualifiers else schema))
    return next((listings[name] for name in spellings if name in listings), None)
