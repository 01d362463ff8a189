"""Books for engines that lock whole tables, or enforce no keys.

States are only ever appended, so loads of different tables never meet. Those of one table take
turns at a guard table, which holds nothing else.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from tablehaul.connectors.messages import Commit, Rejected
from tablehaul.connectors.sql import books
from tablehaul.connectors.sql.books import FILES, ID, NUMBER, REJECTS, STATE, UNPUBLISHED
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.rows import Columns, Rows, definition
from tablehaul.connectors.sql.session import Pool, Row, Session
from tablehaul.connectors.state import STATE_FORMAT, LoadedFile, State, StateKey
from tablehaul.errors import ConflictError, TransientError
from tablehaul.schema.names import OWN_PREFIX, TableName, digest

_KEYS_AT_ONCE = 900


def guard_of(target: TableName) -> TableName:
    return target.beside(f"{OWN_PREFIX}_guard_{digest(target.name, size=12)}")


def files_of(target: TableName) -> TableName:
    """One for each table, since its rows are deleted too."""
    return target.beside(f"{FILES}_{digest(target.name, size=12)}")


class Journal(books.Books):
    tables: ClassVar[dict[str, Columns]] = {
        STATE: books.STATE_COLUMNS | {"table_key": ID, "turn": NUMBER},
        REJECTS: books.REJECT_COLUMNS,
    }

    def __init__(self, dialect: Dialect, home: TableName, pool: Pool[Any]) -> None:
        super().__init__(dialect, home)
        self._pool = pool
        self._quote = dialect.quote
        self._turn = 0
        self._side_effects: list[str | Rows] = []

    def create_table(self, name: TableName, columns: Columns) -> str:
        return f"CREATE TABLE {self._dialect.table(name)} ({definition(self._dialect, columns)})"

    def create_guard(self, target: TableName) -> list[str]:
        return [self.create_table(guard_of(target), {"turn": NUMBER}), self._fill_guard(target)]

    def _fill_guard(self, target: TableName) -> str:
        return f"INSERT INTO {self._dialect.table(guard_of(target))} VALUES (0)"

    def take_guard(self, session: Session, target: TableName) -> None:
        """Until the session's transaction ends."""
        guard, turn = self._dialect.table(guard_of(target)), self._quote("turn")
        if not session.execute(f"UPDATE {guard} SET {turn} = 1 - {turn} WHERE 1 = 1"):
            with self._pool.session() as other:
                other.execute(self._fill_guard(target))
            raise TransientError("an earlier run stopped while it set the table up.")

    def _of_key(self, table: str, key: StateKey) -> str:
        return f"{self._table(table)} WHERE {self._quote('state_key')} = '{key.id}'"

    def _select(self, *more: str) -> str:
        names = [*list(books.STATE_COLUMNS)[1:], *more]
        return "SELECT " + ", ".join(f"s.{self._quote(name)}" for name in names)

    def states(self, session: Session, table: str | None = None) -> list[State]:
        key, turn, state = self._quote("state_key"), self._quote("turn"), self._table(STATE)
        only = (
            ""
            if table is None
            else f" WHERE {self._quote('table_key')} = '{digest(table, size=32)}'"
        )
        latest = f"SELECT {key}, max({turn}) AS {turn} FROM {state}{only} GROUP BY {key}"
        return self._states_of(
            session.query(
                f"{self._select()} FROM {state} s JOIN ({latest}) t ON s.{key} = t.{key} AND "
                f"s.{turn} = t.{turn}"
            )
        )

    def history(self, session: Session, key: StateKey) -> list[State]:
        columns = self._dialect.quote_all(list(books.STATE_COLUMNS)[1:])
        sql = f"SELECT {columns} FROM {self._of_key(STATE, key)} ORDER BY {self._quote('turn')}"
        return self._states_of(session.query(sql))

    def latest(self, key: StateKey, *columns: str) -> str:
        """A query for the key's last entry."""
        select = f"SELECT {self._dialect.quote_all(columns)} FROM {self._of_key(STATE, key)}"
        return self._dialect.limited(f"{select} ORDER BY {self._quote('turn')} DESC", 1)

    def loaded_files(self, session: Session, table: str, tag: str | None) -> list[LoadedFile]:
        return list(self._files(session, self._home.beside(table), tag).values())

    def _files(self, session: Session, target: TableName, tag: str | None) -> dict[str, LoadedFile]:
        if not self._dialect.table_names(session, files_of(target)):
            return {}
        columns = self._dialect.quote_all(("file_key", "tag", *books.FILE_FIELDS))
        rows = session.query(f"SELECT {columns} FROM {self._dialect.table(files_of(target))}")
        # Oracle gives NULL for empty text.
        return {
            key: LoadedFile(*(text or "" for text in rest))
            for key, own, *rest in rows
            if tag in (None, own)
        }

    def begin(self, session: Session, commit: Commit) -> None:
        self.take_guard(session, commit.state.key.target)
        self.prepare(commit)

    def require_version(self, commit: Commit) -> None:
        """Read outside the transaction, which would otherwise conflict with other tables' loads."""
        with self._pool.session() as other:
            found = other.query(self.latest(commit.state.key, "version", "turn"))
        version, turn = found[0] if found else (UNPUBLISHED, 0)
        if version != (commit.expected_version or UNPUBLISHED):
            raise ConflictError("another run published this table first")
        self._turn = int(turn) + 1

    def prepare(self, commit: Commit) -> None:
        """Work out what `finish` will write."""
        self.require_version(commit)
        with self._pool.session() as other:
            self._side_effects = [
                *self._file_changes(other, commit),
                *(self._ending(other, key) for key in commit.superseded),
                *(
                    sql
                    for key in commit.traced_keys
                    for sql in self._erasing(other, key, commit.state)
                ),
                self._new_rejects(other, commit),
            ]

    def entry(self, state: State) -> Rows:
        return self._entry(state.key, state.version, state.to_json(), self._turn)

    def _entry(self, key: StateKey, version: str, content: str, turn: int) -> Rows:
        table_key = digest(key.target.name, size=32)
        return self._rows(
            STATE, [(*books.whose(key, version), STATE_FORMAT, content, table_key, turn)]
        )

    @property
    def side_effects(self) -> list[str | Rows]:
        return [each for each in self._side_effects if isinstance(each, str) or each.values]

    def finish(self, session: Session, commit: Commit, state: State) -> None:
        for each in (self.entry(state), *self.side_effects):
            session.execute(each) if isinstance(each, str) else session.insert(each)

    def _ending(self, session: Session, key: StateKey) -> Rows:
        return self._entry(
            key, UNPUBLISHED, "{}", int(session.value(self.latest(key, "turn")) or 0) + 1
        )

    def _erasing(self, session: Session, key: StateKey, new: State) -> Iterator[str]:
        """Only where there is something to erase, since it locks tables that all loads share."""
        if self._reject_ids(session, key):
            yield f"DELETE FROM {self._of_key(REJECTS, key)}"
        history = self.history(session, key)
        yield from self._without_traces(STATE, history, new)
        for state in history:
            if state.cursor not in (None, new.cursor):
                blank = self._literal(replace(state, position=None).to_json())
                yield (
                    f"UPDATE {self._table(STATE)} SET {self._quote('state')} = {blank} "
                    f"WHERE {self._quote('state_key')} = '{key.id}' "
                    f"AND {self._quote('version')} = {self._literal(state.version)}"
                )

    def _reject_ids(self, session: Session, key: StateKey) -> set[str]:
        rows = session.query(f"SELECT {self._quote('row_id')} FROM {self._of_key(REJECTS, key)}")
        return {row_id for (row_id,) in rows}

    def _new_rejects(self, session: Session, commit: Commit) -> Rows:
        """A row that is read and rejected again is kept once."""
        keeps_earlier = commit.rejected and not commit.erases_traces
        known = self._reject_ids(session, commit.state.key) if keeps_earlier else set()
        rows: dict[str, Row] = {}
        for rejected in commit.rejected:
            *start, row_id, _, _, _ = books.reject_row(commit.state, rejected)
            if row_id not in known:
                rows[row_id] = (*start, row_id, rejected.column, *self._fitted(rejected))
        return self._rows(REJECTS, list(rows.values()))

    def _fitted(self, rejected: Rejected) -> tuple[str, str]:
        """The JSON is ASCII, so its length is its size."""
        most = self._dialect.longest_literal
        if most is None or len(rejected.row) <= most:
            return rejected.reason, rejected.row
        return f"{rejected.reason} (row_data is cut to {most:,} bytes)", rejected.row[:most]

    def _file_changes(self, session: Session, commit: Commit) -> Iterator[str | Rows]:
        """A file takes the place of any with its address or its label."""
        state, load, files = commit.state, commit.staging.load, commit.files
        table = files_of(load.target)
        gone: Sequence[str] = ()
        if commit.forgets_files:
            tag = None if load.is_new else load.tag
            if self._files(session, load.target, tag):
                own = f"{self._quote('tag')} = {self._literal(tag)}" if tag else "1 = 1"
                yield f"DELETE FROM {self._dialect.table(table)} WHERE {own}"
        elif files:
            addresses, labels = {f.address for f in files}, {f.label for f in files if f.label}
            known = self._files(session, load.target, state.tag if state.tagged else None)
            gone = [k for k, f in known.items() if f.address in addresses or f.label in labels]
        for start in range(0, len(gone), _KEYS_AT_ONCE):
            keys = ", ".join(map(self._literal, gone[start : start + _KEYS_AT_ONCE]))
            yield (
                f"DELETE FROM {self._dialect.table(table)} WHERE {self._quote('file_key')} IN "
                f"({keys})"
            )
        yield Rows(
            self._dialect, table, books.FILE_COLUMNS, [books.file_row(state, f) for f in files]
        )
