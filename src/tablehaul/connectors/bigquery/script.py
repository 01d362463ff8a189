"""A publishing transaction as one script, which the server ends even if this process is killed.

A transaction in a session would outlive the process by up to a day, and block the table meanwhile.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tablehaul.connectors.sql.books import UNPUBLISHED
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.journal import Journal, guard_of
from tablehaul.connectors.sql.publication import Publication
from tablehaul.connectors.sql.rows import Rows
from tablehaul.connectors.sql.session import Row
from tablehaul.errors import ConflictError

_QUERIED = ("settled", "superseded")
_COUNTED = ("delete", "insert", "update", "displace", "evict", "remove", *_QUERIED)
_OUTRUN = "tablehaul__outrun"
_ROWS = '"rows":'


class Script:
    def __init__(
        self, dialect: Dialect, publications: Sequence[Publication], insert: Callable[[Rows], str]
    ) -> None:
        """`insert` gives one statement for any number of rows."""
        self._dialect, self._publications, self._insert = dialect, publications, insert
        self._counts = {
            (at, role): f"tablehaul__{role}_{at}"
            for at in range(len(publications))
            for role in _COUNTED
        }

    def text(self) -> str:
        numbered, variables = (
            list(enumerate(self._publications)),
            ", ".join([_OUTRUN, *self._counts.values()]),
        )
        checks = [f"{_OUTRUN} = 0", *(check for pair in numbered for check in self._checks(*pair))]
        statements = [
            f"DECLARE {variables} INT64 DEFAULT 0",
            "BEGIN TRANSACTION",
            *(sql for publication in self._publications for sql in self._beginning(publication)),
            _if(f"{_OUTRUN} = 0", [sql for pair in numbered for sql in self._steps(*pair)]),
            _if(
                " AND ".join(checks),
                [*(sql for pair in numbered for sql in self._ending(*pair)), "COMMIT TRANSACTION"],
                ["ROLLBACK TRANSACTION"],
            ),
            f"SELECT {variables}",
        ]
        return _joined(statements)

    def conclude(self, result: Row) -> None:
        """Raises if the script rolled back."""
        if result[0]:
            raise ConflictError("another run published this table first")
        for (at, role), count in zip(self._counts, result[1:], strict=True):
            self._publications[at].counts[role] = count
        for publication in self._publications:
            publication.check()

    def _beginning(self, publication: Publication) -> list[str]:
        """Of two transactions that update the guard, BigQuery cancels one."""
        commit, key = publication.commit, publication.commit.state.key
        latest = f"IFNULL(({_journal(publication).latest(key, 'version')}), '{UNPUBLISHED}')"
        expected = self._dialect.literal(commit.expected_version or UNPUBLISHED)
        return [
            f"UPDATE {self._dialect.table(guard_of(key.target))} SET turn = 1 - turn WHERE TRUE",
            f"SET {_OUTRUN} = {_OUTRUN} + IF({latest} = {expected}, 0, 1)",
        ]

    def _steps(self, at: int, publication: Publication) -> list[str]:
        statements = []
        for step in publication.steps:
            count = self._counts.get((at, step.role))
            counted = [step.sql, f"SET {count} = {count} + @@row_count"] if count else [step.sql]
            if step.role in _QUERIED:
                counted = [f"SET {count} = {count} + ({step.sql})"]
            elif step.role == "update":
                counted = [_if(f"{self._counts[at, 'settled']} > 0", counted)]
            statements += counted
        return statements

    def _checks(self, at: int, publication: Publication) -> list[str]:
        """Those of `Publication.check`."""
        commit, count = publication.commit, {role: self._counts[at, role] for role in _COUNTED}
        return [
            f"{count['insert']} + {count['settled']} + {count['superseded']} = {commit.rows}",
            f"{count['remove']} = {commit.removed}",
            *[f"{count['delete']} <= {commit.max_deleted}"] * (commit.max_deleted is not None),
        ]

    def _ending(self, at: int, publication: Publication) -> list[str]:
        """The state's count of rows is that of `Commit.final_state`."""
        commit, journal = publication.commit, _journal(publication)
        added = " - ".join(self._counts[at, role] for role in ("insert", *publication.losses))
        least = added if commit.staging.load.repeats == "last" else commit.rows
        rows = f"CAST(GREATEST({commit.state.rows} + {added}, {least}) AS STRING)"
        state = replace(commit.state, rows=-1)
        before, _, after = state.to_json().partition(f"{_ROWS}-1")
        literal = self._dialect.literal
        [entry] = journal.entry(state).inserts()
        return [
            entry.replace(
                literal(state.to_json()),
                f"CONCAT({literal(before + _ROWS)}, {rows}, {literal(after)})",
            ),
            *(
                each if isinstance(each, str) else self._insert(each)
                for each in journal.side_effects
            ),
        ]


def _journal(publication: Publication) -> Journal:
    assert isinstance(publication.books, Journal)
    return publication.books


def _joined(statements: Sequence[str]) -> str:
    """The user's own may end in a comment."""
    return "".join(f"{sql}\n;\n" for sql in statements)


def _if(condition: str, then: Sequence[str], otherwise: Sequence[str] = ()) -> str:
    rest = f"ELSE\n{_joined(otherwise)}" if otherwise else ""
    return f"IF {condition} THEN\n{_joined(then)}{rest}END IF"
