"""Keeping a loaded file's rows from making way for one that was saved over it by mistake."""

from collections.abc import Mapping, Sequence

from tablehaul.connectors.messages import Selection, SourceFile
from tablehaul.connectors.protocols import FileSource
from tablehaul.connectors.state import LoadedFile
from tablehaul.engine.files.dates import day_of
from tablehaul.engine.files.renames import with_the_content
from tablehaul.engine.files.rotation import live_logs
from tablehaul.engine.files.sightings import Seen
from tablehaul.engine.route import Route
from tablehaul.errors import DataError
from tablehaul.storage.local import size_and_time_in

_FILES_FOR_A_HABIT = 3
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


def doubts_about(overwritten: Sequence[_Change]) -> tuple[tuple[str, bool], ...]:
    """As when each day's export is saved over the last, or an upload is cut short."""
    # A day in its name says which file it is, and a correction may well change every row.
    return tuple(
        (old.label, bool(day_of(file.name)))
        for old, file in overwritten
        if not day_of(file.name) or _may_have_shrunk(old, file)
    )


def _may_have_shrunk(old: LoadedFile, file: SourceFile) -> bool:
    before = size_and_time_in(old.stamp)
    return before is None or file.size < before[0]


def whole_size(source: FileSource, each: Seen) -> str:
    if each.known and each.known.stamp == each.file.stamp:
        return each.known.whole_size
    return str(each.file.size) if source.ends_its_last_line(each.file) else ""


def refuse_cut(
    source: FileSource, due: Sequence[Seen], whole_sizes: Mapping[str, int], *, is_snapshot: bool
) -> None:
    """Its last value may have lost digits, and look sound.

    `whole_sizes` are those of the loaded files, and 0 for any but a CSV that ended its last line.
    """
    smallest = min(whole_sizes.values(), default=0)
    is_a_habit = smallest > 0 and len(whole_sizes) >= _FILES_FOR_A_HABIT
    for each in due:
        address = (each.known or each.file).address
        before = whole_sizes.get(address, smallest * is_snapshot)
        has_shrunk = each.file.size < before - len("\r\n")
        is_doubted = has_shrunk or (is_a_habit and address not in whole_sizes)
        if is_doubted and source.ends_its_last_line(each.file) is False:
            sign = "has shrunk and now ends" if has_shrunk else "unlike the earlier files, ends"
            raise DataError(
                f"{each.file.name}{',' * (not has_shrunk)} {sign} within a line, as after an "
                "upload that was cut short. Put it right; if it is whole, end its last line, or "
                "write out `changed_files: replace`."
            )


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
