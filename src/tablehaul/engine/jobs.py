"""From the table names and wildcards of a source to the tables that they mean."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from tablehaul.config.files import ReadSettings
from tablehaul.config.model import SourceSettings
from tablehaul.config.tables import ColumnSettings, TableSettings
from tablehaul.config.wildcards import covers, wildcard
from tablehaul.connectors.messages import Catalog
from tablehaul.engine.job import Job
from tablehaul.errors import ConfigError, ConnectorError, did_you_mean
from tablehaul.frozen import frozen
from tablehaul.schema.names import OWN_PREFIX, TableName, split_name
from tablehaul.schema.tables import Listing

_RECORD_KEYS = {
    *ReadSettings.model_fields,
    "path",
    "pick",
    "function",
    "http",
    "account",
    "backfill",
    "path_pattern",
    "all_files",
    "max_files",
    "changed_files",
    "renamed_files",
    "allow_empty",
    "on_future_cursor",
}
_DATABASE_KEYS = {
    "query",
    "query_file",
    "cursor_query",
    "split",
    "order_by",
    "source_before",
    "source_after",
    "first_until",
    "lookback_runs",
}


@frozen
class Failure:
    """An entry of the pipeline that led to no job."""

    source: str
    label: str
    error: Exception


def _most_exact_first(pattern: str) -> int:
    """Of several wildcards that match a table, the one that spells out most of its name wins."""
    return -len(split_name(pattern)[-1].replace("*", ""))


def entry_for(entries: Mapping[str, TableSettings], label: str, known_as: str | None) -> str | None:
    """As `find_jobs` would decide, but with no catalog. `known_as` is the entry that it had."""
    if label in entries:
        return label
    if known_as and known_as in entries and "*" not in known_as:
        return known_as
    name = TableName(*reversed(split_name(label)[-2:] or [""]))
    for pattern in sorted((entry for entry in entries if "*" in entry), key=_most_exact_first):
        is_covered = pattern == known_as or covers(pattern, name, None)
        # A label lacks the default schema, which `public.*` spells out.
        full = TableName(name.name, name.schema or [None, *split_name(pattern)][-2])
        if is_covered and not any(covers(e, full, full.schema) for e in entries[pattern].except_):
            return pattern
    return None


def may_offer(settings: SourceSettings, patterns: Iterable[str]) -> bool:
    """Whether a source could have one of these tables, told without connecting to it."""
    names = [split_name(entry)[-1] for entry in settings.tables]
    return any(
        "*" in name or wildcard((split_name(pattern) or [""])[-1], name) or pattern.endswith(name)
        for pattern in patterns
        for name in names
    )


def find_jobs(
    group: str,
    shard: str | None,
    settings: SourceSettings,
    defaults: TableSettings,
    catalog: Catalog,
    warn: Callable[[str], None],
    *,
    reads_records: bool = False,
) -> tuple[list[Job], list[Failure]]:
    """Disabled tables are among the jobs, since they keep their names in the destination."""
    defaults = settings.defaults_over(defaults)
    source = group if shard is None else f"{group}.{shard}"
    listings = catalog.by_name
    schema = catalog.default_schema
    hiding = {
        entry: keys for entry, keys in settings.tables.items() if "*" in entry and keys.hidden_names
    }

    def label(name: TableName) -> str:
        return str(TableName(name.name) if name.schema == schema else name)

    def job(listing: Listing, entry: str, *, named: bool) -> Job:
        own, name = settings.tables[entry], listing.name
        renamed = own.table is not None or own.is_unlisted
        stem, called = (split_name(entry)[-1], entry) if renamed else (name.name, label(name))
        others = {pattern: keys for pattern, keys in hiding.items() if pattern != entry}
        return Job(
            group,
            shard,
            name,
            stem,
            called,
            listing.size,
            own.over(_hiding_as_wildcards_do(others, defaults, name, schema)),
            own if named else None,
            reads_records,
            entry,
        )

    jobs: dict[str, Job] = {}
    failures = []
    patterns = []
    for entry, own in settings.tables.items():
        listing = look_up(own.table or entry, catalog, in_any_case=bool(own.table))
        if misplaced := own.model_fields_set & (_DATABASE_KEYS if reads_records else _RECORD_KEYS):
            what = "databases" if reads_records else "files and records"
            raise ConfigError(f"{source}.{entry}: `{min(misplaced)}` is for {what}")
        if own.is_unlisted:
            listing = Listing(TableName(entry), "view", 0)
        elif listing is None and catalog.only_table and "*" not in entry:
            listing = Listing(TableName(entry, schema), "table", 0)
        if listing is not None:
            found = job(listing, entry, named=True)
            if jobs.setdefault(found.label, found) is not found:
                error = ConnectorError(f"table {found.label} is listed twice; keep one entry")
                failures.append(Failure(source, entry, error))
        elif "*" in entry:
            patterns.append(entry)
        elif own.over(defaults).enabled:
            wanted = own.table or entry
            hint = did_you_mean(wanted, map(label, listings)) or " Check its name and the rights."
            if schema is None:
                hint = " Name a database in the URL, or write database.table."
            error = ConnectorError(f"the source has no table {wanted!r}.{hint}")
            failures.append(Failure(source, entry, error))

    missing = tuple(
        (failure.label, settings.tables[failure.label].hidden_names) for failure in failures
    )
    candidates = sorted(
        (
            t
            for t in catalog.tables
            if t.kind == "table" and not t.name.name.lower().startswith(OWN_PREFIX)
        ),
        key=lambda t: (t.name.schema != schema, t.name.schema or "", t.name.name),
    )
    for pattern in sorted(patterns, key=_most_exact_first):
        entry_settings = settings.tables[pattern].over(defaults)
        matching = [t for t in candidates if covers(pattern, t.name, schema)]
        if not matching and entry_settings.enabled:
            warn(f"{source}: no table matches {pattern!r}")
        for listing in matching:
            name = listing.name
            # An exclusion without a schema applies in every schema that the wildcard covers.
            if not any(covers(other, name, name.schema) for other in entry_settings.except_):
                found = job(listing, pattern, named=catalog.only_table is not None)
                jobs.setdefault(label(name), replace(found, missing=missing))
    return list(jobs.values()), failures


def _hiding_as_wildcards_do(
    others: Mapping[str, TableSettings],
    defaults: TableSettings,
    name: TableName,
    schema: str | None,
) -> TableSettings:
    """The defaults, with the exclusions and masks of each wildcard that covers the table."""
    name = TableName(name.name, name.schema or schema)  # a query or a `path` has no schema
    for pattern, entry in others.items():
        is_excepted = any(covers(other, name, name.schema) for other in entry.except_)
        if covers(pattern, name, schema) and not is_excepted:
            masks = {
                n: ColumnSettings.model_construct(mask=c.mask)
                for n, c in entry.columns.items()
                if c.mask
            }
            key = entry.mask_key or defaults.mask_key
            hiding = TableSettings.model_construct(
                exclude=entry.exclude, columns=masks, mask_key=key
            )
            defaults = hiding.over(defaults)
    return defaults


def look_up(entry: str, catalog: Catalog, *, in_any_case: bool) -> Listing | None:
    for text in (entry, entry.upper(), entry.lower()) if in_any_case else (entry,):
        *qualifiers, table = split_name(text)
        spellings = [TableName(text, catalog.default_schema)]
        if len(qualifiers) <= 1:
            spellings.insert(0, TableName(table, next(iter(qualifiers), catalog.default_schema)))
        for name in filter(catalog.by_name.__contains__, spellings):
            return catalog.by_name[name]
    return None
