"""A table's commit records. Creating the next one is the commit; moving files only follows it."""

import json
import os
import secrets
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tablehaul.connectors.messages import STATE_FORMAT, Rejected, State, StateKey
from tablehaul.connectors.parquet.writing import sync
from tablehaul.errors import ConflictError
from tablehaul.schema.names import OWN_PREFIX, TableName

# Readers that search the whole folder for *.parquet must not find staged files.
STAGED_SUFFIX = ".staged"


@dataclass(frozen=True)
class Record:
    staging: str
    states: tuple[State, ...]
    added: Mapping[str, int]  # file names, with their numbers of rows
    removed: tuple[str, ...]
    # No earlier record lists a file that is still part of the table.
    complete: bool
    rejected: tuple[Rejected, ...] = ()


@dataclass(frozen=True)
class Head:
    """The table as of its last commit."""

    number: int = 0
    states: tuple[State, ...] = ()
    files: Mapping[str, int] = field(default_factory=dict)


class CommitLog:
    def __init__(self, root: Path, table: TableName) -> None:
        self._table = table
        self.folder = root / table.name
        self.own = root / OWN_PREFIX / table.name
        self._commits = self.own / "commits"
        self._staging = self.own / "staging"

    def staging(self, name: str) -> Path:
        return self._staging / name

    def _last_number(self) -> int:
        return max((int(path.stem) for path in self._commits.glob("[0-9]*.json")), default=0)

    def _path(self, number: int) -> Path:
        return self._commits / f"{number:012d}.json"

    def _read(self, number: int) -> Record:
        content = json.loads(self._path(number).read_bytes())
        states = tuple(
            State.from_json(
                StateKey(state["source"], state["source_table"], self._table),
                state["version"],
                content["format"],
                json.dumps(state["state"]),
            )
            for state in content["states"]
        )
        # Only the last part of a name, so that no record can reach outside the table's folder.
        added = {Path(name).name: rows for name, rows in content["added"].items()}
        removed = tuple(Path(name).name for name in content["removed"])
        return Record(Path(content["staging"]).name, states, added, removed, content["complete"])

    def states(self) -> tuple[State, ...]:
        number = self._last_number()
        return self._read(number).states if number else ()

    def history(self) -> list[State]:
        """The first state of a record is the one that it committed."""
        return [self._read(number + 1).states[0] for number in range(self._last_number())]

    def head(self) -> Head:
        """Files that someone has deleted are left out."""
        number = self._last_number()
        files: dict[str, int] = {}
        for earlier in range(number, 0, -1):
            record = self._read(earlier)
            files.update(record.added)
            if record.complete:
                break
        present = {name: rows for name, rows in files.items() if (self.folder / name).exists()}
        return Head(number, self._read(number).states if number else (), present)

    def commit(self, after: Head, record: Record) -> None:
        content = {
            "format": STATE_FORMAT,
            "staging": record.staging,
            "states": [
                {
                    "source": state.key.source,
                    "source_table": state.key.source_table,
                    "version": state.version,
                    "state": json.loads(state.to_json()),
                }
                for state in record.states
            ],
            "added": record.added,
            "removed": record.removed,
            "complete": record.complete,
            "rejected": list(map(asdict, record.rejected)),
        }
        self._commits.mkdir(parents=True, exist_ok=True)
        self.folder.mkdir(exist_ok=True)
        draft = self.staging(record.staging) / f"commit-{secrets.token_hex(4)}"
        draft.write_text(json.dumps(content))
        sync(draft)
        sync(draft.parent)
        try:
            # A link appears whole, and only if the name is free.
            os.link(draft, self._path(after.number + 1))
        except FileExistsError:
            raise ConflictError("another run published this table first") from None
        sync(self._commits)

    def erase_traces(self, up_to: Head, cursor: str | None) -> None:
        """Take rejected rows, and the positions of other cursors, out of the earlier records."""
        for path in map(self._path, range(1, up_to.number + 1)):
            content = json.loads(text := path.read_text())
            content["rejected"] = []
            for state in (entry["state"] for entry in content["states"]):
                if state["position"] and state["position"]["column"] != cursor:
                    state["position"] = None
            if json.dumps(content) != text:
                draft = self.own / "draft"
                draft.write_text(json.dumps(content))
                sync(draft)
                draft.replace(path)

    def finish(self) -> None:
        """Bring the table's folder up to the last commit. Safe to repeat at any point."""
        number = self._last_number()
        record = self._read(number) if number else None
        if record is None or not self.staging(record.staging).exists():
            return
        self.folder.mkdir(exist_ok=True)
        # Old files go first: for a moment a reader may miss rows, but never sees them twice.
        for name in record.removed:
            (self.folder / name).unlink(missing_ok=True)
        for name in record.added:
            staged = self.staging(record.staging) / (name + STAGED_SUFFIX)
            if staged.exists():
                staged.rename(self.folder / name)
        sync(self.folder)
        shutil.rmtree(self.staging(record.staging))

    def clear_staging(self, name: str | None = None) -> None:
        """One run's, or all."""
        self.finish()
        shutil.rmtree(self.staging(name) if name else self._staging, ignore_errors=True)
