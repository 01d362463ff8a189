"""Wildcards in the names of tables and columns."""

import re
from collections.abc import Iterable

from tablehaul.schema.names import TableName, split_name


def wildcard(pattern: str, text: str) -> bool:
    """Only `*` is special: names may hold `?` and brackets."""
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text, re.DOTALL) is not None


def matches_in_any_case(name: str, patterns: Iterable[str]) -> bool:
    """A column that is meant to stay hidden does, however its name is capitalised."""
    return any(wildcard(pattern.lower(), name.lower()) for pattern in patterns)


def covers(pattern: str, name: TableName, default_schema: str | None) -> bool:
    *qualifiers, table = split_name(pattern) or [""]
    if len(qualifiers) > 1 or not wildcard(table, name.name):
        return False
    if qualifiers:
        return wildcard(qualifiers[0], name.schema or "")
    return name.schema == default_schema
