"""Staging in a table of its own, then publishing rows and state in one transaction."""

import secrets
import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import ClassVar, Generic

from tablehaul.connectors.messages import (
    DELETED_COLUMN,
    FILE_COLUMN,
    TAG_COLUMN,
    Commit,
    Load,
    Published,
    Selection,
    Staging,
    Window,
)
from tablehaul.connectors.protocols import Context, Destination, Snapshot, Source
from tablehaul.connectors.runs import RUNS
from tablehaul.connectors.sql import runs, witnesses
from tablehaul.connectors.sql.books import STATE, Books
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.publication import Publication
from tablehaul.connectors.sql.rows import Columns
from tablehaul.connectors.sql.session import Pool, S
from tablehaul.connectors.sql.statements import Statements
from tablehaul.connectors.sql.steps import Step
from tablehaul.connectors.sql.users_columns import refuse_erasing
from tablehaul.connectors.state import Existing, LoadedFile, State, StateKey, Writing
from tablehaul.errors import (
    DataError,
    TablehaulError,
)
from tablehaul.schema.names import OWN_PREFIX, TableName, digest
from tablehaul.schema.ordering import order_kind, spell
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import ValueType

STAGING_PREFIX = f"{OWN_PREFIX}_stage_"


class BaseSqlDestination(Destination, Generic[S]):
    modes = frozenset({"replace", "append", "merge"})
    statements: ClassVar[type[Statements]] = Statements
    defer_keys: ClassVar[str | None] = None
    types: Dialect

    def __init__(self, dialect: Dialect, connect: Callable[[], S], context: Context) -> None:
        self.types = self.quoting = dialect
        self._context = context
        self._pool = Pool(connect)
        self._reader: Source | None = None
        self._setup_lock = threading.Lock()
        # For each schema that has been set up, the staging tables that other runs had in it.
        self._leftovers: dict[TableName, list[str]] = {}
        self._with_books: set[TableName] = set()

    @abstractmethod
    def _new_reader(self) -> Source:
        """This database, as a source."""

    @abstractmethod
    def _create_schema(self, session: S, home: TableName) -> None:
        """If it is missing, and safely beside other runs that do the same."""

    @abstractmethod
    def _books(self, home: TableName) -> Books: ...

    @abstractmethod
    def _set_up(self, home: TableName) -> None:
        """Make the schema and the books, and note the leftovers."""

    @abstractmethod
    def _drop_staging(self, session: S, staging: TableName) -> None: ...

    def _transaction(self, session: S, *, durable: bool) -> AbstractContextManager[None]:
        """For all that is not a publication."""
        return session.transaction(self._begin(durable=durable))

    def _begin(self, *, durable: bool) -> str:
        """Staging need not be durable: the commit that publishes it comes later in the log."""
        return "BEGIN"

    def _guard_target(self, session: S, load: Load) -> None:
        """Raise if the load would damage something beyond the table's rows."""
        refuse_erasing(self.types, session, load)
        if load.rebuild and load.existing and self._has_policies(session, load.target):
            raise DataError(
                "a rebuild would lose the table's row-level security, masking policies or tags, "
                "and so show what they hide. Use --full-refresh, or drop the table yourself."
            )

    def _has_policies(self, session: S, target: TableName) -> bool:
        return False

    def _statements(self, load: Load, staging: str) -> Statements:
        return self.statements(self.types, load, staging)

    def interrupt(self) -> None:
        self._pool.interrupt()
        if self._reader:
            self._reader.interrupt()

    def close(self) -> None:
        self._pool.close()
        if self._reader:
            self._reader.close()

    def snapshot(
        self, load: Load, window: Window | None = None, *, with_deleted: bool = False
    ) -> AbstractContextManager[Snapshot | None]:
        if load.existing is None:
            return nullcontext()
        conditions, names = [], load.existing.names
        tag_column, deleted_at = map(self.types.quote, (TAG_COLUMN, DELETED_COLUMN))
        if load.tag:
            tag = self.types.literal(load.tag)
            own = f"{tag_column} = {tag}" if TAG_COLUMN in names else "1 = 0"
            is_untagged = f"{tag_column} IS NULL" if TAG_COLUMN in names else "1 = 1"
            conditions.append(
                f"({own} OR {is_untagged})" if load.tag_of_untagged == load.tag else own
            )
        if (
            DELETED_COLUMN in names
            and DELETED_COLUMN in (c.target.name for c in load.columns)
            and not with_deleted
        ):
            conditions.append(f"{deleted_at} IS NULL")
        if window:
            expression = self.types.ordered(
                load.column(window.cursor.column).target, window.cursor.kind
            )
            conditions.append(
                str(
                    self.types.in_window(
                        replace(window, cursor=replace(window.cursor, expression=expression))
                    )
                )
            )
        with self._setup_lock:
            self._reader = self._reader or self._new_reader()
        return self._reader.snapshot(Selection(load.target, " AND ".join(conditions) or None), 1)

    def run_history(self, home: TableName) -> runs.SqlRunHistory:
        table = self.locate(home.beside(RUNS))
        create = partial(self._create_own_table, table, runs.COLUMNS, runs.KEY)
        return runs.SqlRunHistory(self.types, table, self._pool, create)

    @abstractmethod
    def _create_own_table(self, table: TableName, columns: Columns, key: Sequence[str]) -> None:
        """With its schema, unless another run has just done so."""

    def states(self, home: TableName) -> list[State]:
        with self._pool.session() as session:
            return self._read_states(session, home, None)

    def _read_states(self, session: S, home: TableName, table: str | None) -> list[State]:
        return self._books(home).states(session, table) if self._has_books(session, home) else []

    def _has_books(self, session: S, home: TableName) -> bool:
        is_known = home in self._leftovers or home in self._with_books
        if not is_known and STATE not in self.types.table_names(session, home.beside(STATE)):
            return False
        self._with_books.add(home)
        return True

    def history(self, key: StateKey) -> list[State]:
        home = key.target.home
        with self._pool.session() as session:
            return self._books(home).history(session, key) if self._has_books(session, home) else []

    def loaded_files(self, target: TableName, tag: str | None) -> list[LoadedFile]:
        with self._pool.session() as session:
            return self._books(target.home).loaded_files(session, target.name, tag)

    def save_state(
        self, state: State, expected_version: str | None, files: Sequence[LoadedFile] = ()
    ) -> None:
        home = state.key.target.home
        load = Load(state.key, "append", (), Table(state.key.target, ()))
        commit = Commit(Staging(load, ""), (), expected_version, state, files=tuple(files))
        self._set_up(home)
        self._reserve(state.key)
        self._publish([Publication(commit, [], self._books(home))])

    @abstractmethod
    def _reserve(self, key: StateKey) -> None:
        """Make sure of whatever runs of this key compete for."""

    def resolve_type(self, name: str) -> ValueType:
        with self._pool.session() as session:
            return self.types.resolve_type(session, name)

    def create(self, target: TableName, statements: Sequence[str]) -> None:
        self._set_up(target.home)
        with self._pool.session() as session, self._transaction(session, durable=True):
            for sql in statements:
                session.execute(sql)

    def inspect(self, target: TableName) -> Existing:
        with self._pool.session() as session:
            # State first: a commit between the two reads then shows as a conflict later.
            states = self._read_states(session, target.home, target.name)
            return Existing(self.types.describe(session, target), tuple(states))

    def count(self, target: TableName, at_most: int | None, tag: str | None = None) -> int:
        rows = f"SELECT 1 AS n FROM {self.types.table(target)}"
        if tag is not None:
            rows += f" WHERE {self.types.quote(TAG_COLUMN)} = {self.types.literal(tag)}"
        if at_most is not None:
            rows = self.types.limited(rows, at_most)
        with self._pool.session() as session:
            return int(session.value(f"SELECT count(*) FROM ({rows}) some_rows"))

    def writing_since(
        self, state: State, key: Sequence[Column], columns: Sequence[Column], rows: int
    ) -> Writing:
        if rows != state.rows or not columns:
            return "rows"
        if not state.witnesses:
            return "none"
        with self._pool.session() as session, self._printing_plainly(session):
            table = state.key.target
            return witnesses.writing_since(
                state.witnesses, self.types, session, table, key, columns
            )

    def has_rows_of(self, target: TableName, label: str) -> bool:
        is_labelled = f"{self.types.quote(FILE_COLUMN)} = {self.types.literal(label)}"
        rows = f"SELECT 1 AS n FROM {self.types.scanned(target)} WHERE {is_labelled}"
        with self._pool.session() as session:
            return bool(session.query(self.types.limited(rows, 1)))

    def highest(self, target: TableName, column: Column, up_to: str | None = None) -> str | None:
        kind = order_kind(column.type)
        if kind is None or kind == "text":
            return None
        value = self.types.ordered(column, kind)
        top = self.types.bound_text(f"max({value})", kind)
        where = f" WHERE {value} <= {self.types.bound(kind, spell(kind, up_to))}" if up_to else ""
        with self._pool.session() as session, self._printing_plainly(session):
            found = session.value(f"SELECT {top} FROM {self.types.scanned(target)}{where}")
        return None if found is None else spell(kind, str(found))

    def is_within(self, target: TableName, column: Column, limit: int) -> bool:
        beyond = f"{self.types.quote(column.name)} NOT BETWEEN {-limit} AND {limit}"
        with self._pool.session() as session:
            sql = f"SELECT count(*) FROM {self.types.scanned(target)} WHERE {beyond}"
            return not int(session.value(sql))

    def _printing_plainly(self, session: S) -> AbstractContextManager[None]:
        """For an engine whose settings of text forms last only for a transaction."""
        return nullcontext()

    def count_at(self, target: TableName, column: Column, value: str) -> int:
        kind = order_kind(column.type) or "text"
        is_equal = (
            f"{self.types.ordered(column, kind)} = {self.types.bound(kind, spell(kind, value))}"
        )
        with self._pool.session() as session:
            return int(
                session.value(f"SELECT count(*) FROM {self.types.scanned(target)} WHERE {is_equal}")
            )

    def session(self) -> AbstractContextManager[S]:
        """For tables that are neither loaded nor tablehaul's own, such as another tool's state."""
        return self._pool.session()

    def explain(self, load: Load) -> list[str]:
        with self._pool.session() as session:
            self._guard_target(session, load)
        statements = self._statements(load, f"{STAGING_PREFIX}RUN")
        return [
            statements.create_staging(),
            *self._loading(load, statements.staging_name),
            *(step.sql for step in statements.publish()),
        ]

    def _loading(self, load: Load, staging: str) -> list[str]:
        """For `plan`: how rows get into staging, if that takes SQL that is worth showing."""
        return []

    def _new_staging_name(self, load: Load) -> str:
        return f"{self._staging_family(load.state_key)}_{secrets.token_hex(6)}"

    def _staging_family(self, key: StateKey) -> str:
        """What the names start with that a commit of this key makes useless."""
        return STAGING_PREFIX + digest(key.target.name, size=12)

    def _staging_table(self, staging: Staging) -> str:
        return self.types.table(staging.load.target.beside(staging.name))

    def publish(self, commit: Commit) -> Published:
        return self.publish_together([commit])[0]

    def publish_together(self, commits: Sequence[Commit]) -> list[Published]:
        statements = [self._statements(c.staging.load, c.staging.name) for c in commits]
        publications = [
            Publication(
                commit,
                own.publish(self._removal_steps(commit)),
                self._books(own.load.target.home),
            )
            for commit, own in zip(commits, statements, strict=True)
        ]
        self._publish(self._parents_first(publications) if len(commits) > 1 else publications)
        for commit, own in zip(commits, statements, strict=True):
            if not own.renames:
                self.discard(commit.staging)
            for removal in commit.removals:
                self.discard(removal.staging)
            for key in (commit.state.key, *commit.superseded):
                self._drop_leftovers(key)
        return [publication.published for publication in publications]

    def _removal_steps(self, commit: Commit) -> list[Step]:
        return [
            step
            for removal in commit.removals
            for step in self._statements(removal.staging.load, removal.staging.name).removal(
                removal.marked_at
            )
        ]

    def _parents_first(self, publications: list[Publication]) -> list[Publication]:
        def folded(name: TableName) -> TableName:
            return name.beside(self.table_names.fold(name.name))

        by_name = {folded(p.commit.staging.load.target): p for p in publications}
        order: TopologicalSorter[TableName] = TopologicalSorter(dict.fromkeys(by_name, ()))
        with self._pool.session() as session:
            for child, parent in self.types.foreign_keys(session):
                if child != parent and {folded(child), folded(parent)} <= by_name.keys():
                    order.add(folded(child), folded(parent))
        try:
            return [by_name[name] for name in order.static_order()]
        except CycleError:
            return publications  # only deferred keys can be met then, and those in any order

    def _publish(self, publications: list[Publication]) -> None:
        self._transact(publications)

    def _transact(self, publications: list[Publication]) -> None:
        with self._pool.session() as session, session.transaction(self._begin(durable=True)):
            for publication in publications:
                publication.begin(session)
            if len(publications) > 1 and self.defer_keys:
                session.execute(self.defer_keys)
            for publication in reversed(publications):
                publication.empty(session)
            for publication in publications:
                publication.finish(session)

    def discard(self, staging: Staging) -> None:
        self._drop(staging.load.target.beside(staging.name))

    def has_leftovers(self, staging: Staging) -> bool:
        family = self._staging_family(staging.load.state_key)
        names = self._leftovers[staging.load.target.home]
        return any(name.startswith(family) and name != staging.name for name in names)

    def _drop_leftovers(self, key: StateKey) -> None:
        home, family = key.target.home, self._staging_family(key)
        with self._setup_lock:
            names = [name for name in self._leftovers[home] if name.startswith(family)]
            self._leftovers[home] = [n for n in self._leftovers[home] if n not in names]
        for name in names:
            self._drop(home.beside(name))

    def _drop(self, staging: TableName) -> None:
        # What cannot be dropped now is a leftover for the next run.
        with suppress(TablehaulError), self._pool.session(for_cleanup=True) as session:
            self._drop_staging(session, staging)
