"""tablehaul's records of a lake table. One counts only once the table's own log has its number."""

import json
import re
import secrets
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import asdict, astuple, replace
from functools import cached_property
from typing import Any

from tablehaul.connectors.folder.log import states_from_json, states_to_json
from tablehaul.connectors.lake.tables import Change, LakeTable, Witness
from tablehaul.connectors.lake.witness import is_in
from tablehaul.connectors.messages import Rejected
from tablehaul.connectors.state import STATE_FORMAT, LoadedFile, State
from tablehaul.errors import DataError
from tablehaul.schema.names import OWN_PREFIX, TableName
from tablehaul.storage.base import Storage, within

# A mark's high bits count the commits. Its low bits tell apart the runs that try for one.
_RANDOM_BITS = 32


def follows(mark: int, earlier: int) -> bool:
    return mark >> _RANDOM_BITS == (earlier >> _RANDOM_BITS) + 1


def file_stem(mark: int) -> str:
    return f"part-{mark:016x}-"


def is_own_file(path: str) -> bool:
    return bool(re.match("part-[0-9a-f]{16}-", path.rpartition("/")[2]))


def _marks_in(names: Sequence[str]) -> list[int]:
    stems = (name.rpartition("/")[2].removesuffix(".json") for name in names)
    return [int(s, 16) for s in stems if len(s) == 16 and not s.strip("0123456789abcdef")]


def staged_marks(storage: Storage, table_folder: str) -> list[int]:
    return _marks_in(storage.children(within(table_folder, OWN_PREFIX, "staging"))[1])


class Books:
    def __init__(self, storage: Storage, table: LakeTable, name: TableName) -> None:
        self._storage, self._table, self._name = storage, table, name
        self.own = within(table.folder, OWN_PREFIX)

    def _path(self, kind: str, mark: int) -> str:
        return within(self.own, kind, f"{mark:016x}.json")

    def staging(self, mark: int) -> str:
        return within(self.own, "staging", f"{mark:016x}")

    def _read(self, kind: str, mark: int) -> Any:
        path = self._path(kind, mark)
        if self._storage.entry(path) is None:
            raise DataError(
                f"its state is gone with {self._storage.address(path)}. Restore that file, or "
                "drop the table."
            )
        return json.loads(self._storage.read(path))

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """The latest first."""
        mark = self._table.mark
        while mark:
            yield mark, (record := self._read("commits", mark))
            mark = record["previous"]

    @cached_property
    def _last(self) -> dict[str, Any]:
        nothing = {"format": STATE_FORMAT, "states": [], "files": 0, "rows": 0}
        return next((record for _, record in self._records()), nothing)

    def states(self) -> tuple[State, ...]:
        return states_from_json(self._last, self._name)

    def states_of_its_rows(self) -> tuple[State, ...]:
        """After a rollback, its rows are all those of an earlier load, or none is known to be."""
        states, table = self.states(), self._table
        if len(states) != 1 or not table.was_rolled_back():
            return states
        rows = table.rows()
        was_left_so = any(state.rows == rows for state in self.history())
        are_own = was_left_so and not table.was_written_since_rollback()
        return (replace(states[0], rows=rows if are_own else 0),)

    def refuse_rollback(self) -> None:
        table = self._table
        was_rolled_back = table.was_rolled_back()
        if was_rolled_back or (was_rolled_back is None and self._has_lost_rows()):
            what = "was" if was_rolled_back else "lacks rows that were loaded, and may have been"
            raise DataError(
                f"the table {what} rolled back, so its position may be ahead of its rows. Run "
                "with --full-refresh."
            )

    def _has_lost_rows(self) -> bool:
        """Whoever compacts the newest files leaves others in their place."""
        names, newest = [file.name for file in self._table.files()], self._last.get("newest")
        is_older = newest and not any(file_stem(newest) in name for name in names)
        if self._table.rows() < self._last["rows"]:
            return True
        if is_older and all(map(is_own_file, names)):
            return True
        witness = self.witness if is_older or not newest else None
        return bool(witness and not is_in(self._table, self._table.files(), witness))

    @property
    def witness(self) -> Witness | None:
        return self._last.get("witness")

    def history(self) -> list[State]:
        return [states_from_json(record, self._name)[0] for _, record in self._records()][::-1]

    def loaded_files(self) -> dict[str, LoadedFile]:
        files = self._read("files", self._last["files"]) if self._last["files"] else []
        return {file[0]: LoadedFile(*file) for file in files}

    def begin(self) -> int:
        """A mark for the next commit, noted so that what is written under it can be cleared."""
        mark = (self._table.mark >> _RANDOM_BITS) + 1 << _RANDOM_BITS
        mark |= secrets.randbits(_RANDOM_BITS)
        self._storage.write(within(self.staging(mark), "begun"), b"", self.staging(mark))
        return mark

    def write(
        self,
        mark: int,
        change: Change,
        states: Sequence[State],
        loaded: Mapping[str, LoadedFile] | None,
        rejected: Sequence[Rejected] = (),
        *,
        starts_history: bool = False,
    ) -> None:
        """`loaded` is None if those files are as they were."""
        files = self._last["files"] if loaded is None else mark if loaded else 0
        if loaded:
            self._write("files", mark, list(map(astuple, loaded.values())))
        added, removed = (sum(f.rows for f in each) for each in (change.added, change.removed))
        record = {
            "format": STATE_FORMAT,
            "previous": 0 if starts_history else self._table.mark,
            "states": states_to_json(states),
            "files": files,
            "rows": self._table.rows() + added - removed,
            # The last commit to write rows, if its files have to be there.
            "newest": mark if added else None if removed else self._last.get("newest"),
            "witness": change.witness if added or removed else self.witness,
            "rejected": list(map(asdict, rejected)),
        }
        self._write("commits", mark, record)

    def _write(self, kind: str, mark: int, content: object) -> None:
        self._storage.write(
            self._path(kind, mark), json.dumps(content).encode(), self.staging(mark)
        )

    def _is_settled(self, mark: int) -> bool:
        """Whether it has been committed, or now never can be."""
        return mark >> _RANDOM_BITS <= self._table.mark >> _RANDOM_BITS

    def tidy(self) -> None:
        """Clear what the runs left that have committed, lost or died."""
        for mark in filter(self._is_settled, staged_marks(self._storage, self._table.folder)):
            rival = next(
                (m for m, _ in self._records() if m >> _RANDOM_BITS <= mark >> _RANDOM_BITS), 0
            )
            # Where the history does not reach, its files may be the table's.
            if rival != mark and rival >> _RANDOM_BITS == mark >> _RANDOM_BITS:
                self.abandon(mark)
            self._storage.remove_folder(self.staging(mark))
        self._remove_settled("files", but=self._last["files"])
        if self._table.mark and not self._last["previous"]:
            self._remove_settled("commits", but=self._table.mark)

    def _remove_settled(self, kind: str, but: int) -> None:
        paths = [entry.path for entry in self._storage.children(within(self.own, kind))[0]]
        marks = filter(self._is_settled, _marks_in(paths))
        self._storage.remove(self._path(kind, mark) for mark in marks if mark != but)

    def remove_files(self, mark: int, but: Container[str] = ()) -> None:
        stem = within(self._table.data_folder, file_stem(mark))
        paths = (entry.path for entry in self._storage.children(self._table.data_folder)[0])
        self._storage.remove(path for path in paths if path.startswith(stem) and path not in but)

    def abandon(self, mark: int) -> None:
        """Remove all that was written for a commit which is known not to have happened."""
        self.remove_files(mark)
        self._storage.remove(self._path(kind, mark) for kind in ("commits", "files"))
        self._storage.remove_folder(self.staging(mark))
