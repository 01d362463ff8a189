"""A destination with a `Journal`: DDL first, then rows and state in one transaction."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import ClassVar

from tablehaul.connectors.messages import Commit, Load, Published, Receipt, Staging
from tablehaul.connectors.protocols import Context
from tablehaul.connectors.sql.base_destination import STAGING_PREFIX, BaseSqlDestination
from tablehaul.connectors.sql.books import FILE_COLUMNS
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.journal import Journal, files_of, guard_of
from tablehaul.connectors.sql.journaled_statements import (
    PART_COLUMN,
    JournaledStatements,
    scratch_name,
)
from tablehaul.connectors.sql.publication import Publication
from tablehaul.connectors.sql.rows import Columns
from tablehaul.connectors.sql.session import S
from tablehaul.connectors.sql.statements import Statements
from tablehaul.connectors.sql.steps import Step
from tablehaul.connectors.state import State, StateKey
from tablehaul.errors import ConflictError, ConnectorError, TablehaulError, TransientError
from tablehaul.schema.names import OWN_PREFIX, TableName


class JournaledDestination(BaseSqlDestination[S]):
    has_transactional_ddl: ClassVar[bool] = False
    statements: ClassVar[type[Statements]] = JournaledStatements
    journal: ClassVar[type[Journal]] = Journal

    def __init__(self, dialect: Dialect, connect: Callable[[], S], context: Context) -> None:
        super().__init__(dialect, connect, context)
        self._own_tables: set[TableName] = set()  # that are known to be there

    @abstractmethod
    def _has_schema(self, session: S, home: TableName) -> bool: ...

    def _create_schema(self, session: S, home: TableName) -> None:
        session.execute(
            f"CREATE SCHEMA {self.types.table(TableName(str(home.schema), home.database))}"
        )

    def _books(self, home: TableName) -> Journal:
        return self.journal(self.types, home, self._pool)

    def _transaction(self, session: S, *, durable: bool) -> AbstractContextManager[None]:
        return nullcontext()

    def _staging_family(self, key: StateKey) -> str:
        """With no lock, another source of the same table may be loading it now."""
        return STAGING_PREFIX + key.id[:12]

    def _set_up(self, home: TableName) -> None:
        with self._setup_lock:
            if home in self._leftovers:
                return
            with self._pool.session() as session:
                self._ensure_schema(session, home)
                present = self.types.table_names(session, home.beside(OWN_PREFIX))
            books = self._books(home)
            self._own_tables.update(map(home.beside, present))
            for name, columns in books.tables.items():
                self._ensure(home.beside(name), [books.create_table(home.beside(name), columns)])
            self._leftovers[home] = [n for n in present if n.startswith(STAGING_PREFIX)]

    def _ensure_schema(self, session: S, home: TableName) -> None:
        if not self._has_schema(session, home):
            try:
                self._create_schema(session, home)
            except ConnectorError:
                if not self._has_schema(session, home):
                    raise

    def _create_own_table(self, table: TableName, columns: Columns, key: Sequence[str]) -> None:
        with self._pool.session() as session:
            self._ensure_schema(session, table.home)
        self._ensure(table, [self._books(table.home).create_table(table, columns)])

    def _ensure(self, table: TableName, statements: Sequence[str]) -> None:
        """Another run may be making it too."""
        if table in self._own_tables:
            return
        with self._pool.session() as session:
            try:
                for sql in statements:
                    session.execute(sql)
            except ConnectorError:
                if table.name not in self.types.table_names(session, table):
                    raise
        self._own_tables.add(table)

    def _reserve(self, key: StateKey) -> None:
        self._ensure(guard_of(key.target), self._books(key.target.home).create_guard(key.target))

    def check(self, load: Load) -> None:
        statements = self._statements(load, self._new_staging_name(load))
        with self._pool.session() as session:
            if not self._has_schema(session, load.target.home):
                return
            session.execute(statements.create_staging())
            session.execute(f"DROP TABLE {statements.staging}")
            if load.existing is not None:
                column = self.types.quote(
                    next(c.name for c in load.existing.columns if not c.generated)
                )
                nothing = f"FROM {statements.scanned} WHERE 1 = 0"
                session.execute(
                    f"INSERT INTO {statements.target} ({column}) SELECT {column} {nothing}"
                )
                if load.mode == "replace":
                    session.execute(f"DELETE {nothing}")

    def prepare(self, load: Load, note: str | None = None) -> Staging:
        """Never to be resumed: that would take a statement for each chunk."""
        staging = Staging(load, self._new_staging_name(load))
        self._set_up(load.target.home)
        self._reserve(load.state_key)
        try:
            with self._pool.session() as session:
                self._guard_target(session, load)
                session.execute(self._statements(load, staging.name).create_staging())
        except TablehaulError:
            self.discard(staging)
            raise
        return staging

    @abstractmethod
    def _complete(self, staging: Staging, receipts: Sequence[Receipt]) -> None:
        """Afterwards, the staging table holds just the rows of these receipts."""

    def _drop_other_parts(self, staging: Staging, receipts: Sequence[Receipt]) -> None:
        table = self._staging_table(staging)
        with self._pool.session() as session:
            if session.value(f"SELECT count(*) FROM {table}") == sum(r.rows for r in receipts):
                return
            column = self.types.quote(PART_COLUMN)
            parts = {
                int(part) for (part,) in session.query(f"SELECT DISTINCT {column} FROM {table}")
            }
            for part in parts - {receipt.part for receipt in receipts}:
                session.execute(f"DELETE FROM {table} WHERE {column} = {part}")

    def publish_together(self, commits: Sequence[Commit]) -> list[Published]:
        for commit in commits:
            self._complete(commit.staging, commit.receipts)
            for removal in commit.removals:
                self._complete(removal.staging, [removal.receipt])
        return super().publish_together(commits)

    def _publish(self, publications: list[Publication]) -> None:
        created: list[TableName] = []
        try:
            for publication in publications:
                self._define(publication, created)
            self._transact(publications)
        except TablehaulError as error:
            # The commit may have gone through, or another run may be filling the table.
            for target in () if isinstance(error, TransientError | ConflictError) else created:
                self._drop_if_empty(target)
            raise

    def _goes_first(self, step: Step) -> bool:
        if self.has_transactional_ddl:
            return step.is_apart
        return step.role in ("refuse", "define", "alter")

    def _define(self, publication: Publication, created: list[TableName]) -> None:
        """Before anything here takes values away, a state that says so is committed."""
        load, steps = publication.commit.staging.load, publication.steps
        publication.steps = [step for step in steps if not self._goes_first(step)]
        first = [step for step in steps if self._goes_first(step)]
        if publication.commit.files:
            table = files_of(load.target)
            self._ensure(table, [self._books(table.home).create_table(table, FILE_COLUMNS)])
        with self._pool.session() as session:
            for step in first:
                if step.role == "refuse":
                    publication.take(session, step)
            if load.rebuild and load.existing and not self.has_transactional_ddl:
                self._empty(publication)
            elif publication.commit.interim and not self.has_transactional_ddl:
                self._commit_first(publication, publication.commit.interim, [])
            alters = any(step.role == "alter" for step in first)
            with self._altering(publication.commit) if alters else nullcontext():
                for step in (step for step in first if step.role != "refuse"):
                    self._take_definition(session, publication, step, created)

    def _take_definition(
        self, session: S, publication: Publication, step: Step, created: list[TableName]
    ) -> None:
        load = publication.commit.staging.load
        creates = load.existing is None and load.target not in created
        try:
            publication.take(session, step)
        except ConnectorError as error:
            table = self.types.describe(session, load.target)
            if creates and table:
                raise TransientError("another run has just made the table.") from error
            added = {column.target.name for column in load.columns if column.change == "add"}
            if load.existing and table and added & set(table.names):
                raise TransientError(
                    f"another run may have just added a column. {error}"
                ) from error
            raise
        created += [load.target] * creates

    def _altering(self, commit: Commit) -> AbstractContextManager[object]:
        """Keeps other runs off a table whose values take several statements to move."""
        return nullcontext()

    def _empty(self, publication: Publication) -> None:
        """Wherever the run stops after this, table and state agree, and the next loads it whole."""
        commit = publication.commit
        delete = Step(
            f"DELETE FROM {self.types.table(commit.state.key.target)} WHERE 1 = 1", "delete"
        )
        self._commit_first(publication, replace(commit.state, rows=0, position=None), [delete])
        publication.commit = replace(publication.commit, superseded=())

    def _commit_first(self, publication: Publication, state: State, deletes: list[Step]) -> None:
        commit = publication.commit
        state = replace(state, version=f"{commit.state.version}~")
        blank = replace(commit, receipts=(), state=state, rejected=(), files=(), removals=())
        blank = replace(
            blank, forgets_files=bool(deletes), superseded=commit.superseded * bool(deletes)
        )
        self._transact([Publication(blank, deletes, self._books(state.key.target.home))])
        publication.commit = replace(commit, expected_version=state.version)

    def _drop_if_empty(self, target: TableName) -> None:
        table = self.types.table(target)
        with suppress(TablehaulError), self._pool.session(for_cleanup=True) as session:
            if not session.query(self.types.limited(f"SELECT 1 AS n FROM {table}", 1)):
                session.execute(f"DROP TABLE {table}")

    def discard(self, staging: Staging) -> None:
        super().discard(staging)
        if staging.load.fill and staging.load.mode == "append":
            self._drop(staging.load.target.beside(scratch_name(staging.name)))

    def _drop_staging(self, session: S, staging: TableName) -> None:
        session.execute(f"DROP TABLE IF EXISTS {self.types.table(staging)}")
