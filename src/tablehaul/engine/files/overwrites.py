"""Keeping an append from deleting a file's rows for one that was saved over it by mistake."""

from collections.abc import Sequence

from tablehaul.connectors.messages import OverwriteSign, Selection, SourceFile
from tablehaul.connectors.protocols import FileSource
from tablehaul.connectors.state import LoadedFile
from tablehaul.engine.files.dates import day_of
from tablehaul.engine.files.renames import with_the_content
from tablehaul.engine.files.rotation import live_logs
from tablehaul.engine.files.sightings import Seen
from tablehaul.engine.route import Route
from tablehaul.errors import DataError
from tablehaul.storage.local import size_and_time_in

_Change = tuple[LoadedFile, SourceFile]


def find_overwritten(
    source: FileSource, due: Sequence[Seen], loaded: Sequence[LoadedFile]
) -> list[_Change]:
    """But for logs, and files whose rows come again with one that they were moved to."""
    live = live_logs({each.file.address for each in due} | {file.address for file in loaded})
    changed = [
        (each.known, each.file)
        for each in due
        if each.known and each.known.digest and each.has_new_content
        if each.file.address not in live
    ]
    new = [(each.file, each.digest) for each in due if changed and not each.known]
    moved = {old.address for old, _, _ in with_the_content(source, new, [c[0] for c in changed])}
    return [(old, file) for old, file in changed if old.address not in moved]


def doubts_about(
    source: FileSource, overwritten: Sequence[_Change]
) -> tuple[tuple[OverwriteSign, tuple[str, ...]], ...]:
    """As when each day's export is saved over the last, or an upload is cut short."""
    smaller = [(old, file) for old, file in overwritten if _may_have_shrunk(old, file)]
    # A day in its name says which file it is, and a correction may well change every row.
    return (
        ("other", tuple(old.label for old, file in overwritten if not day_of(file.name))),
        ("shrunk", tuple(old.label for old, file in smaller if day_of(file.name))),
        ("cut", tuple(old.label for old, file in smaller if source.ends_within_a_line(file))),
    )


def _may_have_shrunk(old: LoadedFile, file: SourceFile) -> bool:
    before = size_and_time_in(old.stamp)
    return before is None or file.size < before[0]


def refuse_emptied(
    route: Route, source: FileSource, selection: Selection, overwritten: Sequence[_Change]
) -> None:
    for old, file in overwritten:
        has_rows = source.has_rows(selection, file)
        # Of a header with no day in its name, `doubts_about` takes care.
        is_empty = has_rows is None or (not has_rows and day_of(file.name))
        if is_empty and route.destination.has_rows_of(route.target, old.label):
            raise DataError(
                f"{file.name} has no rows any more, as after a failed upload. Put it right, or "
                "remove it; to have its earlier rows deleted, write out `changed_files: replace`."
            )
