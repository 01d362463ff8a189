"""The user's own SQL in a load: hooks, a merge's assignments, and a backup."""

import re
from collections.abc import Sequence

from tablehaul.config.tables import Mode
from tablehaul.connectors.messages import (
    Hooks,
)
from tablehaul.connectors.protocols import Quoting
from tablehaul.engine.reading import Reading
from tablehaul.engine.route import Route
from tablehaul.engine.templates import refuse_commits, render
from tablehaul.errors import ConfigError, UnsupportedError, did_you_mean
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import TableName
from tablehaul.schema.tables import Table


def hooks(route: Route, reading: Reading, mode: Mode) -> Hooks:
    settings, destination = route.job.settings, route.destination

    def rendered(setting: str, template: str) -> str:
        require_sql(route, f"`{setting}`")
        assert destination.quoting is not None
        is_record = setting == "after" and not reading.is_range
        scope = reading.scope.for_recording() if is_record else reading.scope
        sql = render(setting, template, scope, destination.quoting)
        return refuse_commits(
            setting, sql, destination.quoting, ddl_commits=not destination.has_transactional_ddl
        )

    deletes = settings.delete_sql if mode == "replace" else None
    if deletes and reading.is_range and "cursor." not in deletes:
        raise ConfigError(
            "with --since or --until, `delete_sql` must keep to cursor.old and cursor.new"
        )
    return Hooks(
        deletes and rendered("delete_sql", deletes),
        tuple(filter(None, (rendered("before", sql) for sql in settings.before))),
        tuple(filter(None, (rendered("after", sql) for sql in settings.after))),
    )


def merge_assignments(
    route: Route, reading: Reading, mode: Mode, old: Table | None, columns: list[ColumnPlan]
) -> dict[str, str]:
    given, quoting = route.job.settings.update_sql, route.destination.quoting
    if not given or mode != "merge":
        return {}
    require_sql(route, "`update_sql`")
    assert quoting is not None
    if reading.after:
        raise ConfigError("`update_sql` takes no cursor, whose windows would apply it twice")
    names = [*(old.names if old else ()), *(c.target.name for c in columns)]
    return _assignments(given, names, quoting)


def backup(route: Route, mode: Mode) -> TableName | None:
    if not (route.job.settings.backup_to and mode == "replace"):
        return None
    require_sql(route, "`backup_to`")
    return route.target.beside(route.job.settings.backup_to)


def require_sql(route: Route, what: str) -> None:
    if route.destination.quoting is None:
        raise UnsupportedError(f"{what} needs a destination that runs SQL")


def _assignments(given: Sequence[str], names: Sequence[str], quoting: Quoting) -> dict[str, str]:
    """By column. A bare name means the table's own value, which SQL would find ambiguous."""
    columns = {name.lower(): name for name in names}
    tokens = re.compile(rf"(?s){quoting.comment_pattern}|{quoting.quoted_pattern}|\w+")

    def qualified(found: re.Match[str]) -> str:
        before, after = found.string[: found.start()].rstrip(), found.string[found.end() :].lstrip()
        name = columns.get(found[0].strip(quoting.quote_mark).lower())
        if name is None or before.endswith((".", "::")) or after.startswith(("(", ".")):
            return found[0]
        return f"t.{quoting.quote(name)}"

    found = {}
    for each in given:
        name, sign, expression = (part.strip() for part in each.partition("="))
        name = name.strip('"`[]')
        if not sign or name.lower() not in columns:
            raise ConfigError(
                f"`update_sql` takes `column = expression`, and {name!r} is no column."
                + did_you_mean(name, names)
            )
        found[columns[name.lower()]] = f"({tokens.sub(qualified, expression)}\n)"
    return found
