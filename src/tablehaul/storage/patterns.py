"""The files that a path, a folder or a pattern stands for."""

import re

from tablehaul.schema.names import OWN_PREFIX
from tablehaul.storage.base import Entry, Storage

ARRIVING = r"\.(tmp|crdownload|part|filepart|partial|_COPYING_)"
# What tools keep beside the data: .DS_Store, _SUCCESS, an open workbook's ~$ file, a download.
_NOT_DATA = re.compile(
    rf"(?s)(\.|_|~\$).*|.*({ARRIVING}|\.swp|~|_\$folder\$)|Thumbs\.db|desktop\.ini"
)
PACKED = re.compile(r"(?si)(.*)\.(gz|bz2|zst|zip)")
_SIGN = re.compile(rf"(?s)(.*/)?_(SUCCESS|(started|committed)_\d+)|.*{ARRIVING}")


def is_hidden(path: str) -> bool:
    return any(_NOT_DATA.fullmatch(part) and "=" not in part for part in path.split("/"))


def natural_order(path: str) -> list[str | int]:
    """So that part2 comes before part10."""
    return [
        int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]{1,40})", path))
    ]


def fixed_folder(pattern: str) -> str:
    head = pattern.partition("*")[0]
    return head.rpartition("/")[0] or "/" * head.startswith("/")


def _as_expression(pattern: str) -> str:
    """Programs on Windows write an extension in either case."""
    extension = re.search(r"(\.[A-Za-z]\w*)*$", pattern)
    assert extension is not None
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*"}
    parts = re.split(r"(\*\*/?|\*)", pattern[: extension.start()])
    stem = "".join(wildcards.get(part, re.escape(part)) for part in parts)
    return f"{stem}(?i:{re.escape(extension[0])})"


def find(
    storage: Storage, pattern: str, *, with_hidden: bool = False
) -> tuple[list[Entry], list[Entry]]:
    """`*` stays within a name and `**` does not. A folder stands for all the files below it.

    Also gives the hidden files that are left out, any that tell of an export's end, and any that
    would match if they were not packed.
    """
    if entry := storage.entry(pattern):
        return [entry], []
    folder = fixed_folder(pattern) if "*" in pattern else pattern
    rest = pattern[len(folder) :].strip("/")
    expression = re.compile(f"(?s){_as_expression(rest)}(/.*)?" if rest else "(?s).*")
    if rest and "/" not in rest and "**" not in rest:
        entries, folders = storage.children(folder)
        below = (pattern[: -len(rest)] + name for name in folders if expression.fullmatch(name))
        entries += [entry for name in below for entry in storage.walk(name)]
    else:
        entries = list(storage.walk(folder))
    entries = [e for e in entries if not with_hidden or f"/{OWN_PREFIX}/" not in e.path]
    named = {entry.path[len(folder) :].lstrip("/"): entry for entry in entries}
    names = sorted(filter(expression.fullmatch, named), key=natural_order)
    hidden = set() if with_hidden or is_hidden(rest) else set(filter(is_hidden, names))
    others = named.keys() - names
    packed = (
        n for n in others if (found := PACKED.fullmatch(n)) and expression.fullmatch(found[1])
    )
    left_out = sorted(hidden.union(filter(_SIGN.fullmatch, others), packed))
    return [named[name] for name in names if name not in hidden], [named[n] for n in left_out]
