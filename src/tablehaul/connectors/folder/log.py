"""A table's commit records. Creating the next one is the commit; moving files only follows it."""

import base64
import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, field
from typing import Any

import pyarrow as pa

from tablehaul.connectors.messages import DataFile, Rejected
from tablehaul.connectors.state import STATE_FORMAT, LoadedFile, State, StateKey
from tablehaul.errors import ConflictError, DataError
from tablehaul.frozen import frozen
from tablehaul.schema.names import OWN_PREFIX, TableName, digest
from tablehaul.storage.base import Storage, within

# So that the table is known from a few records, however many there are.
_COMPLETE_EVERY = 32


@frozen
class Head:
    """The table as of one commit."""

    number: int = 0
    states: tuple[State, ...] = ()  # the first is the one that was committed
    schema: pa.Schema | None = None
    layout: str = ""
    files: Mapping[str, DataFile] = field(default_factory=dict)
    loaded: Mapping[str, LoadedFile] = field(default_factory=dict)  # source files, by address


def states_to_json(states: Sequence[State]) -> list[dict[str, Any]]:
    return [
        {
            "source": state.key.source,
            "source_table": state.key.source_table,
            "version": state.version,
            "state": json.loads(state.to_json()),
        }
        for state in states
    ]


def states_from_json(record: Mapping[str, Any], table: TableName) -> tuple[State, ...]:
    return tuple(
        State.from_json(
            StateKey(state["source"], state["source_table"], table),
            state["version"],
            record["format"],
            json.dumps(state["state"]),
        )
        for state in record["states"]
    )


class CommitLog:
    def __init__(
        self, storage: Storage, root: str, table: TableName, *, is_nested: bool = False
    ) -> None:
        self._storage, self._table = storage, table
        self.folder = within(root, table.name.replace(".", "/", 1) if is_nested else table.name)
        self.own = within(root, OWN_PREFIX, table.name)
        self._commits, self._staging = within(self.own, "commits"), within(self.own, "staging")

    def new_staging(self) -> str:
        """Named for the commit that it builds on, and of no use once that is not the last."""
        return f"{self._last_number()}-{secrets.token_hex(6)}"

    def staging(self, name: str) -> str:
        return within(self._staging, name)

    def staged(self, staging: str, file: str) -> str:
        """Readers that search the whole folder for *.parquet must not find it."""
        return within(self.staging(staging), f"{digest(file, size=24)}.staged")

    def _last_number(self) -> int:
        names = (
            e.path.rpartition("/")[2].removesuffix(".json")
            for e in self._storage.children(self._commits)[0]
        )
        return max((int(name) for name in names if name.isdecimal()), default=0)

    def _path(self, number: int) -> str:
        return within(self._commits, f"{number:012d}.json")

    def _read(self, number: int) -> dict[str, Any]:
        record: dict[str, Any] = json.loads(self._storage.read(self._path(number)))
        self._states(record)  # refuses a newer format
        for name in (record["staging"], *record["added"], *record["removed"]):
            if {"", ".", ".."} & set(name.split("/")):
                raise DataError(f"{self._path(number)} names a file outside the table's folder")
        return record

    def _states(self, record: dict[str, Any]) -> tuple[State, ...]:
        return states_from_json(record, self._table)

    def states(self) -> tuple[State, ...]:
        number = self._last_number()
        return self._states(self._read(number)) if number else ()

    def history(self) -> list[State]:
        return [self._states(self._read(number + 1))[0] for number in range(self._last_number())]

    def head(self) -> Head:
        """Files that someone has deleted are left out."""
        number = self._last_number()
        if not number:
            return Head()
        records = [self._read(number)]
        while not records[-1]["complete"]:
            records.append(self._read(number - len(records)))
        files: dict[str, DataFile] = {}
        loaded: dict[str, LoadedFile] = {}
        for record in reversed(records):
            for name in record["removed"]:
                files.pop(name, None)
            files |= {
                n: DataFile(n, rows, top and tuple(top))
                for n, (rows, top) in record["added"].items()
            }
            loaded |= {file[0]: LoadedFile(*file) for file in record["loaded"]}
        present = {entry.path for entry in self._storage.walk(self.folder)}
        files = {name: file for name, file in files.items() if within(self.folder, name) in present}
        last = records[0]
        schema = last["schema"] and pa.ipc.read_schema(
            pa.py_buffer(base64.b64decode(last["schema"]))
        )
        return Head(number, self._states(last), schema, last["layout"], files, loaded)

    def commit(
        self,
        before: Head,
        after: Head,
        staging: str,
        rejected: tuple[Rejected, ...] = (),
        *,
        is_complete: bool = False,
    ) -> None:
        starts_over = (
            not before.files.keys() & after.files.keys()
            or not before.loaded.keys() <= after.loaded.keys()
        )
        is_complete |= starts_over or before.number % _COMPLETE_EVERY == 0
        known = Head() if is_complete else before
        record = {
            "format": STATE_FORMAT,
            "staging": staging,
            "states": states_to_json(after.states),
            "schema": None
            if after.schema is None
            else base64.b64encode(after.schema.serialize()).decode(),
            "layout": after.layout,
            "complete": is_complete,
            "added": {
                n: [f.rows, f.highest] for n, f in after.files.items() if n not in known.files
            },
            "removed": [name for name in before.files if name not in after.files],
            "loaded": [astuple(f) for key, f in after.loaded.items() if known.loaded.get(key) != f],
            "rejected": list(map(asdict, rejected)),
        }
        # While this is there, the record may not have been carried out.
        self._storage.write(within(self.staging(staging), "unfinished"), b"", self.staging(staging))
        content = json.dumps(record).encode()
        if not self._storage.write(
            self._path(before.number + 1), content, self.staging(staging), only_if_new=True
        ):
            raise ConflictError("another run published this table first")

    def erase_traces(self, cursor: str | None) -> None:
        """Take all that may show a value out of the records. The last must be a complete one."""
        last = self._last_number()
        for number in range(1, last + 1):
            text = json.dumps(record := self._read(number))
            record["removed"] = []
            if number < last:
                record.update(added={}, rejected=[])
            for file in record["added"].values():
                file[1] = file[1] if file[1] and file[1][0] == cursor else None
            for state in (entry["state"] for entry in record["states"]):
                if state.get("position") and state["position"]["column"] != cursor:
                    state["position"] = None
            if json.dumps(record) != text:
                self._storage.write(self._path(number), json.dumps(record).encode(), self.own)

    def finish(self) -> None:
        """Bring the table's folder up to the last commit. Safe to repeat at any point."""
        number, names = self._last_number(), self._storage.children(self._staging)[1]
        record = self._read(number) if number and names else None
        if record and record["staging"] in names:
            staged = {entry.path for entry in self._storage.walk(self.staging(record["staging"]))}
            moves = (
                (self.staged(record["staging"], n), within(self.folder, n)) for n in record["added"]
            )
            # Old files go first: for a moment a reader may miss rows, but never sees them twice.
            self._storage.remove(within(self.folder, name) for name in record["removed"])
            self._storage.move(move for move in moves if move[0] in staged)
        for name in names:
            if int(name.partition("-")[0]) < number:
                self._storage.remove_folder(self.staging(name))

    def count_stagings(self, but: str) -> int:
        return len(set(self._storage.children(self._staging)[1]) - {but})

    def clear_staging(self, name: str | None = None) -> None:
        """One run's, or all."""
        self.finish()
        self._storage.remove_folder(self.staging(name) if name else self._staging)
