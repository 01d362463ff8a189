"""Counting a file and its copy once, also when the original later changes or goes."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from posixpath import basename

from tablehaul.connectors.protocols import FileSource
from tablehaul.connectors.state import LoadedFile
from tablehaul.engine.files.renames import has_content_of
from tablehaul.engine.files.sightings import Seen
from tablehaul.formats.registry import stem_of
from tablehaul.storage.kinship import is_put_away, is_sequel, is_spare, originals_of

# In place of the commit that loaded a file.
A_COPY = "000000000 copy"


class Copies:
    """Sorts the files that are seen into the `originals`, and those that are left out."""

    def __init__(
        self,
        source: FileSource,
        seen: Sequence[Seen],
        loaded: Sequence[LoadedFile],
        left_out: Sequence[LoadedFile],
        *,
        needs_archives: bool,
    ) -> None:
        """`needs_archives`: an earlier export that was put away still has rows of the table."""
        self._twins = _outdated(seen, left_out, needs_archives=needs_archives) | _twins(seen)
        self._left_out: list[Seen] = []
        self.originals: list[Seen] = []
        heirs = _heirs(source, seen, loaded)
        for each in seen:
            if old := heirs.get(each.file.address):
                self.originals.append(replace(each, known=replace(old, digest=each.digest)))
            elif each.file.address in self._twins or (_was_left_out(each) and not each.is_news):
                self._left_out.append(each)
            else:
                self.originals.append(replace(each, known=None) if _was_left_out(each) else each)

    def records(self, unread: Collection[str], *, all_anew: bool) -> Iterator[LoadedFile]:
        """One whose original is still `unread` has to be loaded if that goes."""
        for each in self._left_out:
            file = each.file
            record = LoadedFile(file.address, file.name, file.stamp, each.digest, "", A_COPY)
            twin = self._twins.get(file.address)
            if (all_anew or record != each.known) and not (twin and twin.file.address in unread):
                yield record

    def notes(self) -> Iterator[str]:
        for each in [each for each in self._left_out if each.is_news][:3]:
            original = self._twins[each.file.address].file.name
            yield f"{each.file.name} is a copy of {original}, and is left out"


def _was_left_out(each: Seen) -> bool:
    return each.known is not None and each.known.run == A_COPY


def _has_rows(each: Seen) -> bool:
    return bool(each.known and each.known.digest) and not _was_left_out(each)


def _heirs(
    source: FileSource, seen: Sequence[Seen], loaded: Sequence[LoadedFile]
) -> dict[str, LoadedFile]:
    """The copies that now stand for an original which is gone, and has not just been renamed."""
    present = {each.known.address for each in seen if each.known}
    unknown = {each.digest for each in seen if not each.known}
    gone = [f for f in loaded if f.digest and f.address not in present and f.digest not in unknown]
    by_sign = {sign: file for file in gone for sign in (file.digest, basename(stem_of(file.name)))}
    heirs: dict[str, LoadedFile] = {}
    for each in [each for each in seen if _was_left_out(each) and not each.is_news]:
        old = by_sign.get(each.digest) or by_sign.get(basename(stem_of(each.file.name)))
        if (
            old
            and old.address not in present
            and has_content_of(source, each.file, each.digest, old)
        ):
            heirs[each.file.address] = old
            present.add(old.address)
    return heirs


def _outdated(
    seen: Sequence[Seen], left_out: Sequence[LoadedFile], *, needs_archives: bool
) -> dict[str, Seen]:
    """New backups of what a file had before it changed, each with that file."""
    loaded = {stem_of(each.file.name): each for each in seen if _has_rows(each)}
    copied, found = {file.digest for file in left_out}, {}
    for each in [each for each in seen if each.is_news and not _has_rows(each)]:
        name = each.file.name
        is_backup = not needs_archives if is_put_away(name) else is_spare(name)
        for original in filter(None, map(loaded.get, originals_of(stem_of(name)))):
            was_loaded = original.known is not None and original.known.digest == each.digest
            if (is_backup and was_loaded) or (each.digest in copied and not is_sequel(name)):
                found[each.file.address] = original
    return found


def _twins(seen: Sequence[Seen]) -> dict[str, Seen]:
    """For each file that is to be left out, the one that stands for it."""
    by_address, twins = {each.file.address: each for each in seen}, {}
    for copy in seen:
        if original := by_address.get(copy.file.copy_of):
            if not _has_rows(copy):
                twins[copy.file.address] = original
            elif not _has_rows(original):
                twins[original.file.address] = copy
    return twins
