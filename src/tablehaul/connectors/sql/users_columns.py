"""Telling whether someone has put values into columns of their own, which a load would erase."""

import re

from tablehaul.connectors.messages import FILE_COLUMN, TAG_COLUMN, Load
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Session
from tablehaul.connectors.sql.statements import of_displaced_files
from tablehaul.errors import erased_values
from tablehaul.schema.tables import Column, Table

_QUOTED = r"'(?:[^']|'')*'"
_NO_VALUE = re.compile(r"(?i)(cast)?\(*null\b")
_COMMENT = re.compile(rf"({_QUOTED})|--[^\n]*|/\*.*?\*/", re.DOTALL)
# A call, the clock or the user; or what MySQL 8 makes of an expression. A type's size is no call,
# nor is one that only puts its arguments together.
_VARIES = r"""(?ix) current_ | localtime | sysdate | user\b | ^_ | \.nextval
    | \b(?!(cast|decimal|numeric|n?(var)?char|character|varying|time|timestamp|bit|concat|row
            |(jsonb?|array|list|struct|map|hstore|make|to|parse|object)(_\w+)?)\b)\w+"?\s*\("""


def refuse_erasing(dialect: Dialect, session: Session, load: Load) -> None:
    """A column that gets its values anew, by a default, a trigger or `after`, loses nothing."""
    table = load.existing
    if table is None or not load.users_columns:
        return
    defaults = dialect.column_defaults(session, table.name)
    fillers = [*load.hooks.after, *dialect.trigger_texts(session, table.name)]
    edited = []
    for column in load.users_columns:
        default = defaults.get(column.name)
        is_made = re.search(_VARIES, re.sub(_QUOTED, "''", default)) if default else None
        # With no default, one that takes no NULL is an identity, or fails the load anyway.
        is_identity = not (default or column.nullable)
        if is_made or is_identity or any(_assigns(sql, table, column) for sql in fillers):
            continue
        name = dialect.quote(column.name)
        is_edited = (
            f"({name} IS NULL OR {dialect.unlike_default(column, default)})"
            if default and not _NO_VALUE.match(default)
            else f"{name} IS NOT NULL"
        )
        rows = f"SELECT 1 AS n FROM {dialect.scanned(table.name)} WHERE {is_edited}"
        queries = (" AND ".join([rows, *scope]) for scope in _scopes(dialect, load, table))
        if any(session.query(dialect.limited(query, 1)) for query in queries):
            edited.append(column.name)
    if edited:
        raise erased_values(edited, [column.target.name for column in load.columns], load.mode)


def _scopes(dialect: Dialect, load: Load, table: Table) -> list[list[str]]:
    """For each batch of the rows at stake, its conditions."""
    own = []
    if load.tag and TAG_COLUMN in table.names:
        own = [f"{dialect.quote(TAG_COLUMN)} = {dialect.literal(load.tag)}"]
    if load.displaced and FILE_COLUMN in table.names:
        return [[*own, files] for files in of_displaced_files(dialect, load)]
    return [own]


def _assigns(sql: str, table: Table, column: Column) -> bool:
    """One that only reads the column, or sets another table's of that name, does not."""
    own, name = (rf"(?<!\w){re.escape(each)}(?!\w)" for each in (table.name.name, column.name))
    in_new_row = rf"new\.{name}"
    assignment = rf"""(?ix)
        (^|;|,|\b(begin|then|else|loop|set))\s*{in_new_row}\s*:?=
        | \binto\s+(strict\s+)?(new\.\w+\s*,\s*)*{in_new_row}
        | \bexecute\s+(function|procedure)\s+[\w.]+\('{name}
        | \binsert\s+into\s+[\w.]*{own}\s*\([^)]*{name}
        | \b(update(?!\s+(on|of|or\s+(insert|delete))\b)|merge\s+into)\b
          ((?!\bset\b)[^;])*?({own}|%[is]|\|\|)[^;]*?\bset\b
          (\s*|[^;]*?,\s*)((\w+\.)?{name}\s*=|\([\w\s,]*{name}[\w\s,]*\)\s*=)
    """
    code = _COMMENT.sub(lambda found: (found[1] or " ").replace(";", " "), sql)
    return bool(re.search(assignment, re.sub(r'["`\[\]]', "", code)))
