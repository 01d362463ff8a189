"""tablehaul's own tables in a destination schema: state, its history, and staged chunks."""

import pyarrow as pa

from tablehaul.connectors.messages import STATE_FORMAT, Commit, State, StateKey
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Session
from tablehaul.errors import ConflictError
from tablehaul.schema.names import OWN_PREFIX, TableName
from tablehaul.schema.types import TEXT, ValueType

STATE = f"{OWN_PREFIX}_state"
HISTORY = f"{OWN_PREFIX}_state_history"
CHUNKS = f"{OWN_PREFIX}_chunks"

# The version of a state row that exists only so that first runs have a row to compete for.
_UNPUBLISHED = "none"
_ID = ValueType(pa.string(), length=64)
_NUMBER = ValueType(pa.int64())
_STATE_COLUMNS = {
    "state_key": _ID,
    "source": TEXT,
    "source_table": TEXT,
    "destination_table": TEXT,
    "version": _ID,
    "format": _NUMBER,
    "state": TEXT,
}
_TABLES = {
    STATE: (_STATE_COLUMNS, "state_key"),
    HISTORY: (_STATE_COLUMNS, "state_key, version"),
    CHUNKS: ({"staging": _ID, "chunk": _NUMBER, "row_count": _NUMBER}, "staging, chunk"),
}


class Bookkeeping:
    def __init__(self, dialect: Dialect, schema: str | None) -> None:
        self._dialect = dialect
        self._schema = schema
        self._literal = dialect.literal
        self._state, self._history, self._chunks = map(self._table, (STATE, HISTORY, CHUNKS))

    def _table(self, name: str) -> str:
        return self._dialect.table(TableName(name, self._schema))

    def definitions(self, present: list[str], options: str) -> list[str]:
        """Statements that create those of the tables that are not `present`."""
        return [
            f"CREATE TABLE IF NOT EXISTS {self._table(name)} ("
            + "".join(f"{column} {self._dialect.fit(type)}, " for column, type in columns.items())
            + f"PRIMARY KEY ({key})){options}"
            for name, (columns, key) in _TABLES.items()
            if name not in present
        ]

    def states(self, session: Session, table: str | None = None) -> list[State]:
        only = "" if table is None else f" AND destination_table = {self._literal(table)}"
        rows = session.query(
            "SELECT source, source_table, destination_table, version, format, state "
            f"FROM {self._state} WHERE version <> '{_UNPUBLISHED}'{only}"
        )
        return [
            State.from_json(StateKey(source, origin, TableName(target, self._schema)), *content)
            for source, origin, target, *content in rows
        ]

    def reserve(self, session: Session, key: StateKey, unless_present: str) -> None:
        values = self._row(key, _UNPUBLISHED, "{}")
        session.execute(f"INSERT INTO {self._state} VALUES ({values}) {unless_present}")

    def advance(self, session: Session, commit: Commit) -> None:
        """The first step of publishing. Of two runs that read one version, one gets past it."""
        state, literal = commit.state, self._literal
        content = state.to_json()
        updated = session.execute(
            f"UPDATE {self._state} SET version = {literal(state.version)}, "
            f"format = {STATE_FORMAT}, state = {literal(content)} "
            f"WHERE state_key = '{state.key.id}' "
            f"AND version = {literal(commit.expected_version or _UNPUBLISHED)}"
        )
        if updated != 1:
            raise ConflictError("another run published this table first")
        values = self._row(state.key, state.version, content)
        session.execute(f"INSERT INTO {self._history} VALUES ({values})")

    def forget(self, session: Session, keys: list[StateKey]) -> None:
        """Drop the state of other sources whose rows have just been replaced."""
        for key in keys:
            session.execute(f"DELETE FROM {self._state} WHERE state_key = '{key.id}'")

    def _row(self, key: StateKey, version: str, content: str) -> str:
        fields = (key.id, key.source, key.source_table, key.target.name, version)
        return ", ".join([*map(self._literal, fields), str(STATE_FORMAT), self._literal(content)])

    def staged_rows(self, session: Session, staging: str, chunk: int) -> int | None:
        rows: int | None = session.value(
            f"SELECT row_count FROM {self._chunks} WHERE staging = '{staging}' AND chunk = {chunk}"
        )
        return rows

    def record_chunk(self, session: Session, staging: str, chunk: int, rows: int) -> None:
        """In the chunk's transaction: of two writers of one chunk, the key lets one commit."""
        session.execute(f"INSERT INTO {self._chunks} VALUES ('{staging}', {chunk}, {rows})")

    def forget_chunks(self, session: Session, staging: str) -> None:
        session.execute(f"DELETE FROM {self._chunks} WHERE staging = {self._literal(staging)}")
