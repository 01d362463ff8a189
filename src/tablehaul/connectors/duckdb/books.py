"""Books with fewer and plainer statements, since each takes DuckDB about a millisecond."""

from tablehaul.connectors.sql.books import STATE
from tablehaul.connectors.sql.keyed_books import KeyedBooks
from tablehaul.connectors.sql.session import Session
from tablehaul.connectors.state import StateKey


class DuckdbBooks(KeyedBooks):
    def reserve(self, session: Session, key: StateKey) -> None:
        """No other process has the file, and ON CONFLICT takes twice as long as these two."""
        if not session.query(f"SELECT 1 FROM {self._table(STATE)} WHERE state_key = '{key.id}'"):
            session.insert(self._rows(STATE, [self._unpublished(key)]))

    def forget_staging(self, session: Session, staging: str, *, noted: bool = True) -> None:
        """Only the chunks of a staging that can be resumed are recorded."""
        if noted:
            super().forget_staging(session, staging)
