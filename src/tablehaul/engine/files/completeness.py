"""Refusing an export that is not all there."""

import re
from collections import Counter
from collections.abc import Sequence
from posixpath import basename

from tablehaul.connectors.messages import SourceFile
from tablehaul.errors import DataError

_ONE_OF = re.compile(r"(?i)(?<!\d)(\d{1,5})[-_ ]?of[-_ ]?(0\d{1,4}|\d{1,3})(?![-_]?\d)")


def refuse_incomplete_pick(rule: str, picked: Sequence[SourceFile]) -> None:
    if folder := picked[0].empty_successor:
        raise DataError(
            f"the latest export, {folder}, has ended with no files. Give it one with just a "
            "header, or remove its `_SUCCESS`."
        )
    awaited = next((file.awaits for file in picked if file.awaits), None)
    if awaited and rule in ("last_export", "last_day"):
        raise DataError(f"{awaited} may be a part that is still arriving. If not, remove it.")
    if rule in ("latest", "last_export", "last_day"):
        _refuse_missing_parts(picked)


def refuse_unfinished(files: Sequence[SourceFile]) -> None:
    if sign := next((file.unfinished for file in files if file.unfinished), None):
        raise DataError(
            f"an export may not have ended: {sign}. Wait for its end; if it has failed, run it "
            "again or remove it; if it is whole, give it that file."
        )


def _refuse_missing_parts(files: Sequence[SourceFile]) -> None:
    counted = {file.name: found for file in files if (found := _ONE_OF.search(basename(file.name)))}
    # By their numbers alone, since each part may have a time or a folder of its own.
    given = Counter((int(found[1]), int(found[2])) for found in counted.values())
    totals = Counter(int(found[2]) for found in counted.values())
    for name, found in counted.items():
        number, total = int(found[1]), int(found[2])
        if number <= total and totals[total] < total * given[number, total]:
            raise DataError(
                f"{name} is one of {total} parts, and not all are there. Wait for the others; if "
                "they will not come, rename it."
            )
