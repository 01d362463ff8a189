"""Telling whether someone has put values into columns of their own, which a load would erase."""

import re

from tablehaul.connectors.messages import TAG_COLUMN, Load
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Session
from tablehaul.errors import erased_values

_QUOTED = r"'(?:[^']|'')*'"
# A call, the clock or the user; or what MySQL 8 makes of an expression. A type's size is no call.
_VARIES = r"""(?ix) current_ | localtime | sysdate | user\b | ^_ | \.nextval
    | \b(?!(cast|decimal|numeric|n?(var)?char|character|varying|time|timestamp|bit)\b)\w+"?\s*\("""


def refuse_erasing(dialect: Dialect, session: Session, load: Load) -> None:
    """A column that gets its values anew, by a default, a trigger or `after`, loses nothing."""
    table = load.existing
    if table is None or not load.users_columns:
        return
    defaults = dialect.column_defaults(session, table.name)
    fillers = "\n".join([*load.hooks.after, *dialect.trigger_texts(session, table.name)])
    own = []
    if load.tag and TAG_COLUMN in table.names:
        own = [f"{dialect.quote(TAG_COLUMN)} = {dialect.literal(load.tag)}"]
    edited = []
    for column in load.users_columns:
        default = defaults.get(column.name)
        is_named = re.search(rf"(?i)(?<!\w){re.escape(column.name)}(?!\w)", fillers)
        # With no default, one that takes no NULL is an identity, or fails the load anyway.
        is_made = re.search(_VARIES, re.sub(_QUOTED, "''", default)) if default else None
        if is_named or is_made or not (default or column.nullable):
            continue
        conditions = [*own, f"{dialect.quote(column.name)} IS NOT NULL"]
        conditions += [dialect.unlike_default(column, default)] if default else []
        rows = f"SELECT 1 AS n FROM {dialect.scanned(table.name)} WHERE {' AND '.join(conditions)}"
        if session.query(dialect.limited(rows, 1)):
            edited.append(column.name)
    if edited:
        raise erased_values(edited, (column.target.name for column in load.columns))
