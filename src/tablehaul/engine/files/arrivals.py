"""Telling which of a table's files are new or have changed, by the record of those loaded."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from posixpath import basename

from tablehaul.config.tables import Mode
from tablehaul.connectors.messages import SourceFile
from tablehaul.connectors.protocols import FileSource
from tablehaul.connectors.state import Existing, LoadedFile
from tablehaul.engine.files.chronology import as_they_came, doubt_about
from tablehaul.engine.files.completeness import refuse_incomplete_pick, refuse_unfinished
from tablehaul.engine.files.copies import A_COPY, Copies
from tablehaul.engine.files.merge_order import as_merged_before, in_merging_order
from tablehaul.engine.files.overwrites import (
    doubts_about,
    find_overwritten,
    refuse_cut,
    refuse_emptied,
    whole_size,
)
from tablehaul.engine.files.picking import pick, with_returned
from tablehaul.engine.files.renames import (
    find_renamed,
    refuse_second_version,
    refuse_zips_beside_files,
)
from tablehaul.engine.files.rotation import (
    find_rotated_away,
    live_logs,
    oldest_first,
    refuse_unfollowed,
)
from tablehaul.engine.files.sightings import Seen, turn_of
from tablehaul.engine.files.starts import Start, was_passed_over
from tablehaul.engine.files.versions import refuse_doubles, refuse_late_backups, refuse_resent
from tablehaul.engine.ownership import is_shared
from tablehaul.engine.reading import Reading, Rereading
from tablehaul.engine.route import Route
from tablehaul.engine.run import Run
from tablehaul.errors import DataError
from tablehaul.formats.registry import stem_of

_ALWAYS_DIGESTED_BYTES = 16 << 20
# In a folder that tablehaul writes, such a file has the rows of others that are now gone.
_REWRITTEN = re.compile(r"(^|/)part-[0-9a-f]{12}-(earlier|filled|rest)-")


def _overtaken(seen: Sequence[Seen], gone: Sequence[LoadedFile]) -> set[str]:
    """A file that is gone may have had later rows for these files' keys."""
    last = max((turn_of(file) for file in gone if file.digest), default=None)
    return {
        each.file.address for each in seen if each.known and last and turn_of(each.known) < last
    }


def _refuse_half_reshaped(
    seen: Sequence[Seen], gone: Sequence[LoadedFile], overtaken: set[str]
) -> None:
    for each in seen:
        if each.file.address in overtaken and not each.is_news:
            later = max((file for file in gone if file.digest), key=turn_of)
            raise DataError(
                f"its settings have changed, but reading {each.file.name} again could undo the "
                f"rows of {later.name}, which is gone. Put that file back, or run with "
                "--full-refresh, which keeps only what the files still have. To leave such files "
                "unread, write out `changed_files: replace`."
            )


def _signs(name: str, digest: str) -> tuple[str, str]:
    """Of which moving or packing a file leaves one."""
    return basename(stem_of(name)), digest


def _root(file: LoadedFile | SourceFile) -> str:
    return file.address.rpartition(file.name)[0]


class FileChoice:
    def __init__(
        self, route: Route, source: FileSource, existing: Existing, run: Run, reloads: bool
    ) -> None:
        self._route, self._source, self._table = route, source, existing.table
        self._own, self._run_id = route.own_state(existing), run.id
        self._follows_start = run.options.follows_start
        self._loaded: list[LoadedFile] = []
        self._copies: list[LoadedFile] = []
        self._former: list[LoadedFile] = []  # in place of the loaded ones, if it starts over
        self._sizes: dict[str, int] = {}  # of the loaded files that ended their last line
        self._placed: set[str] = set()  # by the former ones
        self._starts_over = reloads or existing.table is None
        self._reloads = reloads
        self._is_shared = is_shared(route, existing)
        self._is_labelled = False  # each row says which file it is from
        self._keeps_order = False  # which decides between a key's rows, if no cursor does
        self._undoing = ""
        settings = route.job.settings
        self._goes_by_names = settings.adopt or settings.all_files or settings.start_at
        self._start = Start(settings)
        self._rotated_away: set[str] = set()

    def _read_record(self, mode: Mode) -> None:
        route, own = self._route, self._own
        self._starts_over |= mode == "replace"
        if not self._starts_over:
            # Someone may have emptied the table.
            self._starts_over = (
                route.has_lost_its_rows(own, self._table)
                if own
                else not route.destination.count(route.target, 1)
            )
        if own or not self._starts_over or route.destination.holds_one_table:
            tag = (own.tag if own else "") if self._is_shared else None
            for file in route.destination.loaded_files(route.target, tag):
                if file.digest or mode == "replace":
                    self._sizes[file.address] = int(file.whole_size or 0)
                if not self._starts_over:
                    (self._copies if file.run == A_COPY else self._loaded).append(file)
                elif file.run != A_COPY and file.digest and mode != "replace":
                    self._former.append(file)

    def choose(self, reading: Reading, files: Sequence[SourceFile], again: Rereading) -> Reading:
        settings, mode, sought = self._route.job.settings, reading.mode, reading.selection.records
        assert sought is not None
        self._read_record(mode)
        self._is_labelled = mode == "append" and settings.changed_files in (None, "replace")
        self._keeps_order = mode == "merge"
        files = oldest_first(self._picked(files, mode))
        is_digested = mode != "replace" or sum(f.size for f in files) < _ALWAYS_DIGESTED_BYTES
        copies = Copies(
            self._source,
            self._recognised(files, is_digested),
            self._loaded,
            self._copies,
            needs_archives=mode != "merge" or settings.deletes != "ignore",
        )
        files = [each.file for each in copies.originals]
        seen = self._pass_over(copies.originals, mode)
        if settings.pick != "all" and mode == "merge":
            seen = with_returned(settings.pick, seen, self._loaded)
        seen = self._in_order(seen)
        present = {each.known.address for each in seen if each.known}
        gone = [file for file in self._loaded if file.address not in present]

        because = again.whole_because
        has_new_settings = self._own and self._own.selection != self._route.job.selection
        if has_new_settings and self._loaded:
            because = "the settings by which they are read have changed"
        # Only all the files tell which keys are gone.
        finds_deletes = mode == "merge" and settings.deletes != "ignore"
        reads_all = finds_deletes and bool(because or gone or any(each.is_news for each in seen))
        overtaken = _overtaken(seen, gone) if mode == "merge" and not finds_deletes else set()
        if has_new_settings and settings.changed_files is None:
            _refuse_half_reshaped(seen, gone, overtaken)
        due = [e for e in seen if reads_all or self._is_due(e, mode, bool(because), overtaken)]
        if mode != "replace" and settings.member and settings.renamed_files != "add":
            refuse_zips_beside_files(seen, gone)
        if not (settings.all_files or settings.renamed_files == "add"):
            if mode == "merge" and not settings.cursor:
                refuse_late_backups(files, due)
            elif mode != "merge":
                refuse_doubles(self._source, reading.selection, files, due)
                refuse_resent(self._source, reading.selection, seen)
        if self._is_labelled:
            pairs = [(each.file, each.digest) for each in seen if each.is_news]
            self._rotated_away = find_rotated_away(self._source, pairs, self._loaded, files)
        replayed = (count for count, each in enumerate(due, 1) if each.is_replayed)
        most = len(due) if reads_all else max([settings.max_files or len(due), *replayed])
        later, due = {each.file.address for each in due[most:]}, due[:most]
        seen = [each for each in seen if each.file.address not in later]
        chosen = {each.file.address for each in due[: again.most_files]}
        postponed = {each.file.address for each in due} - chosen

        unread = later | postponed
        everything, records = self._labelled(seen, chosen, postponed)
        if mode != "replace":
            records += copies.records(unread, all_anew=reads_all)
        replaced, renamed = self._replaced(due, seen, gone, files)
        is_wary = self._is_labelled and not settings.changed_files
        overwritten = find_overwritten(self._source, due, self._loaded) if is_wary else []
        if not again.is_next_run:
            refuse_emptied(self._route, self._source, reading.selection, overwritten)
            if settings.changed_files is None:
                refuse_cut(self._source, due, self._sizes, is_snapshot=settings.pick != "all")
        # So that it is new again, should it come back.
        records += [replace(file, stamp="", digest="") for file in renamed]
        is_one_step = reads_all or self._reloads or again.is_next_run or self._route.is_atomic
        sought = replace(sought, has_labels=self._is_labelled)
        selected = replace(
            sought,
            files=tuple(f for f in everything if f.address in chosen),
            later_files=tuple(f for f in files if f.address in unread)
            if because or not self._own
            else (),
            has_other_rows=not reads_all and any(f.address not in chosen for f in self._loaded),
            needs_like_files=mode == "merge" and not is_one_step,
            may_lose_columns=mode != "merge"
            or again.is_next_run
            or settings.missing_fields == "allow",
        )
        return replace(
            reading,
            selection=replace(reading.selection, records=selected),
            everything=replace(reading.selection, records=replace(sought, files=tuple(everything))),
            files=tuple(records),
            displaced=tuple(map(_label_of, replaced + renamed))
            if self._is_labelled and not again.is_next_run
            else (),
            doubted_files=() if because else doubts_about(overwritten),
            unordered=self._unordered(due),
            undoing=self._undoing,
            forgets_files=self._starts_over or reads_all,
            is_partial=bool(self._loaded),
            has_all_files=bool(because) or len(due) == len(files),
            has_more=bool(postponed),
            has_lost_files=not reads_all and self._has_lost_files(seen, gone, mode),
            has_lost_later_files=bool(overtaken),
            is_reshaping=bool(
                because or self._start.passed or (mode == "replace" and settings.allow_empty)
            ),
            last_file=None
            if mode == "replace" and not self._follows_start
            else max((self._start.place(e.file) for e in seen), default=None),
            notes=(*self._notes(seen, due, because), *copies.notes()),
        )

    def _replaced(
        self, due: list[Seen], seen: list[Seen], gone: list[LoadedFile], files: Sequence[SourceFile]
    ) -> tuple[list[LoadedFile], list[LoadedFile]]:
        """The loaded files whose rows make way: those that have changed, and those renamed."""
        settings = self._route.job.settings
        changed = [e.known for e in due if e.known and e.known.address not in self._rotated_away]
        if any(_REWRITTEN.search(each.file.name) for each in due if not each.known):
            return changed + gone, []
        if not self._is_labelled:
            return changed, []
        new = [each for each in due if each.is_news]
        if settings.changed_files is None:
            refuse_unfollowed(self._source, [(e.file, e.digest) for e in new], changed, files)
        if settings.renamed_files != "add":
            refuse_second_version(seen)
        return changed, find_renamed(self._route, self._source, new, gone)

    def _unordered(self, due: Sequence[Seen]) -> str:
        """Two new files, of which either may be the later."""
        if not self._keeps_order or self._goes_by_names:
            return ""
        live = live_logs({each.file.address for each in due})
        unplaced = (each for each in due if each.file.address not in self._placed)
        new = [each.file for each in unplaced if each.has_new_content and not each.is_replayed]
        pair = doubt_about([file for file in new if file.address not in live])
        return " and ".join(file.name for file in pair or ())

    def _has_lost_files(self, seen: Sequence[Seen], gone: Sequence[LoadedFile], mode: Mode) -> bool:
        if any(file.digest for file in gone) or self._rotated_away:
            return True
        if mode == "merge":
            return any(each.known and each.has_new_content for each in seen)
        return bool(self._loaded) and not self._is_labelled

    def _in_order(self, seen: Sequence[Seen]) -> list[Seen]:
        """In the order in which they were loaded, and then the others."""
        if self._keeps_order and self._former and not self._goes_by_names:
            ordered = as_merged_before(self._source, seen, self._former)
            self._placed = {e.file.address for e in ordered if e.is_replayed or not e.is_news}
            return [Seen(each.file, each.digest, None) for each in ordered]
        if self._keeps_order:
            settings = self._route.job.settings
            # With `deletes`, the rows of a file that is gone are meant to go.
            may_undo = settings.changed_files is not None or settings.deletes != "ignore"
            ordered, self._undoing = in_merging_order(
                self._source,
                seen,
                self._loaded,
                may_undo=may_undo,
                has_cursor=bool(settings.cursor),
            )
            if self._undoing and not settings.cursor:
                raise DataError(
                    f"{self._undoing}. Put that file back, or give the table a `cursor`. To let it "
                    "win, write out `changed_files: replace`."
                )
            return ordered
        return sorted(
            seen, key=lambda e: (e.is_news, e.known.run if e.known and not e.is_news else "")
        )

    def _picked(self, files: Sequence[SourceFile], mode: Mode) -> Sequence[SourceFile]:
        settings = self._route.job.settings
        if settings.pick != "all" and files:
            files = pick(settings.pick, files)
            refuse_incomplete_pick(settings.pick, files)
        if mode == "replace" or settings.pick != "all" or settings.deletes != "ignore":
            refuse_unfinished(files)
        if mode == "merge" and not self._goes_by_names:
            files = as_they_came(files)
        if mode == "replace" and settings.start_at:
            files = [file for file in files if self._start.precedes(file)]
        return files

    def _pass_over(self, seen: Sequence[Seen], mode: Mode) -> list[Seen]:
        """Those before `start_at` count as loaded."""
        if mode != "replace" and not self._reloads:
            if self._own is None:
                self._start.begin(seen)
            elif self._follows_start:
                self._start.follow(seen, self._loaded, anew=self._starts_over)
        return [self._start.as_loaded(each, is_labelled=self._is_labelled) for each in seen]

    def _is_due(self, each: Seen, mode: Mode, wants_all: bool, overtaken: set[str]) -> bool:
        was_ours = not was_passed_over(each.known)
        if each.is_news or (was_ours and self._route.job.settings.changed_files == "all"):
            return True
        is_wanted = wants_all or each.file.address in self._start.rewound
        can_repeat = mode == "merge" or (self._is_labelled and was_ours)
        return is_wanted and can_repeat and each.file.address not in overtaken

    def _labelled(
        self, seen: Sequence[Seen], chosen: set[str], postponed: set[str]
    ) -> tuple[list[SourceFile], list[LoadedFile]]:
        """The files with their labels, and the records that the commit has to write."""
        labels = {file.label for file in self._loaded}
        # Counted, since neither clocks nor the starts of runs tell the order of their commits.
        turn = max((int(file.run.partition(" ")[0]) for file in self._loaded), default=0) + 1
        everything, records = [], []
        for each in seen:
            file, known = each.file, each.known
            label = known.label if known else file.address if file.name in labels else file.name
            if file.address in self._rotated_away:
                label = f"{file.name} ({turn})"  # the rows that stay keep the earlier one
            everything.append(file := replace(file, label=label if self._is_labelled else ""))
            run = known.run if known and not each.is_news else f"{turn:09d} {self._run_id}"
            turn += self._keeps_order and each.is_news  # so that it outlasts a change of name
            label = file.label if file.address in chosen else label
            size = whole_size(self._source, each)
            record = LoadedFile(file.address, file.name, file.stamp, each.digest, label, run, size)
            if known and known.address != file.address and not known.label:
                records.append(replace(known, stamp="", digest=""))  # it has moved, and is not gone
            if file.address in postponed:
                # So that it counts as changed in the next step, which has the new settings.
                records += [replace(record, stamp="", digest="")] * bool(known or self._keeps_order)
            elif file.address in chosen or file.address in self._start.passed or record != known:
                records.append(record)
        return everything, records

    def _notes(
        self, seen: Sequence[Seen], due: Sequence[Seen], because: str | None
    ) -> Iterator[str]:
        if due and self._route.job.settings.pick != "all":
            yield f"the latest is {due[0].file.name}" + f", of {len(seen):,} parts" * (
                len(seen) > 1
            )
        if because and self._loaded:
            yield f"its files are read again: {because}"
            read = {each.file.address for each in due}
            for each in [e for e in seen if e.file.address not in read][:3]:
                yield f"{each.file.name} is not read again, which could double or undo rows"
        if moved := sum(e.known is not None and e.known.address != e.file.address for e in seen):
            yield f"{moved:,} of its files were loaded before, under another name"
        changed = [e for e in due if self._is_labelled and e.known and e.known.digest]
        for each in [e for e in changed if e.is_news and e.file.address not in self._rotated_away][
            :3
        ]:
            yield f"{each.file.name} has changed, so its rows replace its earlier ones"
        signs = {sign for each in seen for sign in _signs(each.file.name, each.digest)}
        if gone := [f for f in self._former if signs.isdisjoint(_signs(f.name, f.digest))]:
            yield f"the rows of {len(gone):,} earlier files, such as {gone[0].name}, are left out"
        yield from self._start.notes()

    def _recognised(self, files: Sequence[SourceFile], is_digested: bool) -> list[Seen]:
        by_address = {file.address: file for file in (*self._loaded, *self._copies)}
        seen = []
        for file in files:
            known = by_address.pop(file.address, None)
            is_untouched = known is not None and known.stamp == file.stamp
            digest = (
                known.digest
                if known and is_untouched
                else self._source.content_digest(file)
                if is_digested
                else ""
            )
            seen.append(Seen(file, digest, known))
        # The source's folder may have been moved, or mounted somewhere else.
        unknown = {(each.file.name, each.digest) for each in seen if not each.known and each.digest}
        old_roots = {
            _root(file)
            for file in by_address.values()
            if (file.name, file.digest) in unknown
            and not (self._route.ad_hoc and self._source.is_there(file))
        }
        strays = {file.name: file for file in by_address.values() if _root(file) in old_roots}
        return [replace(each, known=each.known or strays.get(each.file.name)) for each in seen]


def _label_of(file: LoadedFile) -> str:
    if not file.label:
        raise DataError(
            f"{file.name} has to be loaded again, but its earlier rows do not say which file they "
            f"are from. --full-refresh replaces the table with the files that are still there."
        )
    return file.label
