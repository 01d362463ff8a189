"""Looking through a view or a query, at what it is made of."""

import re
from collections.abc import Iterator

from tablehaul.connectors.messages import Catalog
from tablehaul.engine.route import Route
from tablehaul.frozen import frozen
from tablehaul.schema.names import TableName, digest
from tablehaul.schema.tables import Listing


@frozen
class Makeup:
    definitions: str  # a digest of those of all the views that are read; empty with none
    # The largest table. Small ones that are joined to it are often filled anew, at no loss.
    main_table: TableName | None
    unseen: tuple[TableName, ...] = ()  # views whose definition the source does not show


def makeup_of(route: Route) -> Makeup:
    catalog, job = route.catalog, route.job
    own = None if job.query else catalog.by_name.get(job.table)
    if not (job.query or (own and own.kind == "view")):
        return Makeup("", job.table)
    due = [own] if own else list(_named_in(job.query or "", None, catalog))
    views: dict[TableName, str | None] = {}
    tables = []
    while due:
        if (listing := due.pop()).kind != "view":
            tables.append(listing)
        elif listing.name not in views:
            views[listing.name] = sql = route.database.definition(listing.name)
            due += _named_in(sql or "", listing.name.schema, catalog)
    largest = max(tables, key=lambda table: (table.size, str(table.name)), default=None)
    known = sorted(filter(None, views.values()))
    unseen = tuple(name for name, sql in views.items() if sql == "")
    return Makeup(digest(known, size=8) if known else "", largest.name if largest else None, unseen)


def _named_in(sql: str, schema: str | None, catalog: Catalog) -> Iterator[Listing]:
    """By their names alone, so a column that is called like one counts too."""
    text = sql.lower()

    def has(name: str) -> bool:
        word = name.lower()
        return word in text and re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text) is not None

    for listing in catalog.tables:
        place = listing.name.schema
        if has(listing.name.name) and (
            place in (schema, catalog.default_schema) or has(place or "")
        ):
            yield listing
