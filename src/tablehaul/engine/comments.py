"""Keeping a table's comments in step with its source's, until someone edits them."""

from collections.abc import Mapping

from tablehaul.connectors.state import State
from tablehaul.schema.names import digest
from tablehaul.schema.tables import Table


def comment_digests(comments: Mapping[str, str | None]) -> dict[str, str]:
    return {name: digest(text, size=8) for name, text in comments.items() if text}


def comment_changes(
    comments: Mapping[str, str | None], old: Table | None, own: State | None
) -> dict[str, str | None]:
    """A comment that someone wrote in the destination stays."""
    present = {c.name: c.comment for c in old.columns} | {"": old.comment} if old else {}
    written = comment_digests(present).items() & (own.comments if own else {}).items()
    untouched = {name for name, _ in written}
    return {
        name: comment
        for name, comment in comments.items()
        if comment != present.get(name) and (not present.get(name) or name in untouched)
    }
