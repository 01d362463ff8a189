"""Books for engines that lock rows and enforce keys: one row holds a key's current state."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from tablehaul.connectors.messages import Commit, Receipt
from tablehaul.connectors.sql import books
from tablehaul.connectors.sql.books import (
    FILES,
    ID,
    NUMBER,
    REJECTS,
    STATE,
    UNPUBLISHED,
    whose,
)
from tablehaul.connectors.sql.rows import Columns, definition
from tablehaul.connectors.sql.session import Row, Session
from tablehaul.connectors.state import STATE_FORMAT, LoadedFile, State, StateKey
from tablehaul.errors import ConflictError
from tablehaul.schema.names import OWN_PREFIX, digest
from tablehaul.schema.types import TEXT

HISTORY = f"{OWN_PREFIX}_state_history"
CHUNKS = f"{OWN_PREFIX}_chunks"
RESUME = f"{OWN_PREFIX}_resume"

_FILES_AT_ONCE = 500
_KEYS = {
    STATE: "state_key",
    HISTORY: "state_key, version",
    CHUNKS: "staging, chunk",
    RESUME: "staging",
    REJECTS: "state_key, row_id",
    FILES: "table_key, file_key",
}


class KeyedBooks(books.Books):
    tables: ClassVar[dict[str, Columns]] = {
        STATE: books.STATE_COLUMNS,
        HISTORY: books.STATE_COLUMNS,
        CHUNKS: {"staging": ID, "chunk": NUMBER, "row_count": NUMBER},
        RESUME: {"staging": ID, "state_key": ID, "note": TEXT},
        REJECTS: books.REJECT_COLUMNS,
        FILES: books.FILE_COLUMNS,
    }

    def definitions(self, present: list[str], options: str) -> list[str]:
        """Statements that create those of the tables that are not `present`."""
        return [
            f"CREATE TABLE IF NOT EXISTS {self._table(name)} "
            f"({definition(self._dialect, columns)}, PRIMARY KEY ({_KEYS[name]})){options}"
            for name, columns in self.tables.items()
            if name not in present
        ]

    def states(self, session: Session, table: str | None = None) -> list[State]:
        only = "" if table is None else f" WHERE destination_table = {self._literal(table)}"
        return self._read(session, self._table(STATE) + only)

    def history(self, session: Session, key: StateKey) -> list[State]:
        states = self._read(session, f"{self._table(HISTORY)} WHERE state_key = '{key.id}'")
        return sorted(states, key=lambda state: state.published_at)

    def _read(self, session: Session, rows: str) -> list[State]:
        columns = "source, source_table, destination_table, version, format, state"
        return self._states_of(session.query(f"SELECT {columns} FROM {rows}"))

    def _add_if_new(self, session: Session, table: str, rows: Sequence[Row]) -> None:
        for insert in self._rows(table, rows).inserts():
            session.execute(f"{insert} {self._dialect.ignore_duplicate}")

    def reserve(self, session: Session, key: StateKey) -> None:
        """So that first runs have a row to compete for."""
        self._add_if_new(session, STATE, [(*whose(key, UNPUBLISHED), STATE_FORMAT, "{}")])

    def _add_state(self, session: Session, table: str, state: State) -> None:
        row = (*whose(state.key, state.version), STATE_FORMAT, state.to_json())
        session.insert(self._rows(table, [row]))

    def begin(self, session: Session, commit: Commit) -> None:
        self._advance(session, commit.final_state(commit.rows), commit.expected_version)

    def _advance(self, session: Session, state: State, expected_version: str | None) -> None:
        content, literal = state.to_json(), self._literal
        updated = session.execute(
            f"UPDATE {self._table(STATE)} SET version = {literal(state.version)}, "
            f"format = {STATE_FORMAT}, state = {literal(content)} "
            f"WHERE state_key = '{state.key.id}' "
            f"AND version = {literal(expected_version or UNPUBLISHED)}"
        )
        if updated != 1:
            raise ConflictError("another run published this table first")

    def finish(self, session: Session, commit: Commit, state: State) -> None:
        load = commit.staging.load
        if state != commit.final_state(commit.rows):
            self._advance(session, state, state.version)
        self._add_state(session, HISTORY, state)
        for key in commit.superseded:
            session.execute(f"DELETE FROM {self._table(STATE)} WHERE state_key = '{key.id}'")
        for key in commit.traced_keys:
            self._erase_traces(session, key, state)
        # A row that is read and rejected again is kept once.
        self._add_if_new(session, REJECTS, [books.reject_row(state, r) for r in commit.rejected])
        if commit.forgets_files:
            tag = None if load.is_new else load.tag
            session.execute(f"DELETE FROM {self._of_table(load.target.name, tag)}")
        self._record_files(session, state, commit.files)
        self.forget_staging(session, commit.staging.name, noted=commit.staging.resumable)

    def _erase_traces(self, session: Session, key: StateKey, new: State) -> None:
        of_key = f"WHERE state_key = '{key.id}'"
        session.execute(f"DELETE FROM {self._table(REJECTS)} {of_key}")
        history = self.history(session, key)
        for sql in self._without_traces(HISTORY, history, new):
            session.execute(sql)
        for state in history:
            if state.cursor not in (None, new.cursor):
                blank = self._literal(replace(state, position=None).to_json())
                session.execute(
                    f"UPDATE {self._table(HISTORY)} SET state = {blank} {of_key} "
                    f"AND version = {self._literal(state.version)}"
                )

    def _of_table(self, table: str, tag: str | None) -> str:
        own = "" if tag is None else f" AND tag = {self._literal(tag)}"
        return f"{self._table(FILES)} WHERE table_key = '{digest(table, size=32)}'{own}"

    def loaded_files(self, session: Session, table: str, tag: str | None) -> list[LoadedFile]:
        if not self._dialect.table_names(session, self._home.beside(FILES)):
            return []
        sql = f"SELECT {', '.join(books.FILE_FIELDS)} FROM {self._of_table(table, tag)}"
        return [LoadedFile(*row) for row in session.query(sql)]

    def _record_files(self, session: Session, state: State, files: Sequence[LoadedFile]) -> None:
        """Each takes the place of any with its address or its label."""
        own = self._of_table(state.key.target.name, state.tag if state.tagged else None)
        for start in range(0, len(files), _FILES_AT_ONCE):
            some = files[start : start + _FILES_AT_ONCE]
            addresses = ", ".join(self._literal(file.address) for file in some)
            labels = ", ".join(self._literal(file.label or None) for file in some)
            session.execute(
                f"DELETE FROM {own} AND (address IN ({addresses}) OR label IN ({labels}))"
            )
            session.insert(self._rows(FILES, [books.file_row(state, file) for file in some]))

    def receipts(self, session: Session, staging: str, chunk: int | None = None) -> list[Receipt]:
        only = "" if chunk is None else f" AND chunk = {chunk}"
        rows = session.query(
            f"SELECT chunk, row_count FROM {self._table(CHUNKS)} "
            f"WHERE staging = {self._literal(staging)}{only}"
        )
        return [Receipt(*row) for row in rows]

    def record_chunk(self, session: Session, staging: str, chunk: int, rows: int) -> None:
        """In the chunk's transaction: of two writers of one chunk, the key lets one commit."""
        session.insert(self._rows(CHUNKS, [(staging, chunk, rows)]))

    def record_note(self, session: Session, staging: str, key: StateKey, note: str) -> None:
        session.insert(self._rows(RESUME, [(staging, key.id, note)]))

    def notes(self, session: Session, key: StateKey) -> dict[str, str]:
        sql = f"SELECT staging, note FROM {self._table(RESUME)} WHERE state_key = '{key.id}'"
        return dict(session.query(sql))

    def forget_staging(self, session: Session, staging: str, *, noted: bool = True) -> None:
        for name in (CHUNKS, RESUME) if noted else (CHUNKS,):
            session.execute(
                f"DELETE FROM {self._table(name)} WHERE staging = {self._literal(staging)}"
            )
