"""Books with fewer and plainer statements, since each takes DuckDB about a millisecond."""

import duckdb

from tablehaul.connectors.sql.books import STATE
from tablehaul.connectors.sql.keyed_books import KeyedBooks
from tablehaul.connectors.sql.session import Session
from tablehaul.connectors.state import State, StateKey
from tablehaul.errors import ConflictError, ConnectorError


class DuckdbBooks(KeyedBooks):
    def reserve(self, session: Session, key: StateKey) -> None:
        """First runs compete by the table's key instead, since no writer waits for another."""

    def _advance(self, session: Session, state: State, expected_version: str | None) -> None:
        if expected_version is not None:
            return super()._advance(session, state, expected_version)
        try:
            self._add_state(session, STATE, state)
        except ConnectorError as error:
            if isinstance(error.__cause__, duckdb.ConstraintException):
                raise ConflictError("another run published this table first") from error
            raise

    def forget_staging(self, session: Session, staging: str, *, noted: bool = True) -> None:
        """Only the chunks of a staging that can be resumed are recorded."""
        if noted:
            super().forget_staging(session, staging)
