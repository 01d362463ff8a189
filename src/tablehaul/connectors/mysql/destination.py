"""Loading MySQL, whose DDL commits by itself."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

import pyarrow as pa

from tablehaul.config.urls import Address
from tablehaul.connectors.messages import Commit, Load, Published, Staging
from tablehaul.connectors.mysql import types
from tablehaul.connectors.mysql.dialect import ILLEGAL_IN_NAMES, MysqlDialect
from tablehaul.connectors.mysql.sending import READ_FROM_LINES, send_rows
from tablehaul.connectors.mysql.session import MysqlSession
from tablehaul.connectors.mysql.statements import MysqlStatements, table_options
from tablehaul.connectors.protocols import Context, Source
from tablehaul.connectors.sql.base_destination import STAGING_PREFIX
from tablehaul.connectors.sql.destination import SqlDestination, foreign_key_error
from tablehaul.connectors.sql.publication import Publication
from tablehaul.connectors.sql.steps import Step
from tablehaul.connectors.state import Existing, State
from tablehaul.errors import ConfigError, ConnectorError, DataError, TablehaulError, TransientError
from tablehaul.schema.names import NameRules, TableName, digest

_FIRST = ("refuse", "define", "alter")


class MysqlDestination(SqlDestination[MysqlSession]):
    engine = types.ENGINE
    lock_is_exclusive = True
    takes_workers = True
    has_transactional_ddl = False
    # A table's name is also a file's, in which a character can take five bytes.
    table_names = NameRules(max_characters=64, max_bytes=144, forbidden=ILLEGAL_IN_NAMES)

    def __init__(self, address: Address, context: Context) -> None:
        self._dialect = MysqlDialect()
        self._address = address
        self._lower_case_names = False
        self._max_packet = self._loads_data = 0
        super().__init__(self._dialect, self._connect, context)

    def _connect(self) -> MysqlSession:
        wait = str(max(1, round(self._context.lock_timeout)))
        settings = {
            "sql_mode": "'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO'",
            "sql_safe_updates": "0",
            "lock_wait_timeout": wait,
            "innodb_lock_wait_timeout": wait,
        }
        session = MysqlSession(self._address, settings)
        self._dialect.is_mariadb = session.is_mariadb
        [(self._max_packet, self._loads_data, names, logs_statements)] = session.query(
            "SELECT @@max_allowed_packet, @@local_infile, @@lower_case_table_names, "
            "@@log_bin AND @@binlog_format = 'STATEMENT'"
        )
        self._lower_case_names = names == 1
        self.table_names = replace(self.table_names, ignores_case=names != 0)
        if not logs_statements:
            # Without gap locks, loads of different tables cannot deadlock on the state.
            session.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        return session

    def _new_reader(self) -> Source:
        from tablehaul.connectors.mysql.source import MysqlSource

        return MysqlSource(self._address, self._context)

    def identity(self) -> frozenset[str]:
        with self._pool.session() as session:
            return session.identity()

    def locate(self, name: TableName) -> TableName:
        if name.database:
            raise ConfigError(f"{name}: a MySQL name has two parts at most, database.table")
        schema = name.schema or self._address.database
        if schema is None:
            raise ConfigError("name a database in the destination's URL, or set its `schema`")
        if self._lower_case_names:
            return TableName(name.name.lower(), schema.lower())
        return TableName(name.name, schema)

    def lock(self, *targets: TableName) -> AbstractContextManager[object]:
        names = {target: f"'tablehaul_{digest(target, size=32)}'" for target in targets}
        acquire = {target: f"SELECT GET_LOCK({name}, 0)" for target, name in names.items()}
        return self._server_lock(
            acquire, f"DO {', '.join(f'RELEASE_LOCK({n})' for n in names.values())}"
        )

    def _statements(self, load: Load, staging: str) -> MysqlStatements:
        create_table = ""
        altered = load.comments or load.relaxed or any(c.change != "keep" for c in load.columns)
        if altered and not load.is_new:
            with self._pool.session() as session:
                [(_, create_table)] = session.query(
                    f"SHOW CREATE TABLE {self.types.table(load.target)}"
                )
        return MysqlStatements(self.types, load, staging, self._collation, create_table)

    @property
    def _collation(self) -> str:
        """These compare byte by byte, trailing spaces included."""
        return "utf8mb4_nopad_bin" if self._dialect.is_mariadb else "utf8mb4_0900_bin"

    @property
    def _table_options(self) -> str:
        return table_options(self._collation)

    def _has_schema(self, session: MysqlSession, schema: str | None) -> bool:
        name = self.types.literal(schema)
        return bool(
            session.query(f"SELECT 1 FROM information_schema.schemata WHERE schema_name = {name}")
        )

    def _create_schema(self, session: MysqlSession, home: TableName) -> None:
        schema = home.schema
        if schema and not self._has_schema(session, schema):
            session.execute(f"CREATE DATABASE IF NOT EXISTS {self.types.quote(schema)}")

    def _guard_target(self, session: MysqlSession, load: Load) -> None:
        super()._guard_target(session, load)
        if load.existing is None:
            return
        table, literal = self.types.table(load.target), self.types.literal
        engine = self._dialect.storage_engine(session, load.target)
        if engine != "InnoDB" and not load.rebuild:
            raise DataError(
                f"the table is stored by {engine}, which cannot undo a failed load. "
                f"Run: ALTER TABLE {table} ENGINE=InnoDB"
            )
        if (
            load.mode == "replace"
            or (load.mode == "append" and load.fill)
            or load.removes
            or load.displaced
        ):
            referrers = session.query(
                "SELECT constraint_schema, table_name "
                "FROM information_schema.referential_constraints "
                f"WHERE unique_constraint_schema = {literal(load.target.schema)} "
                f"AND referenced_table_name = {literal(load.target.name)}"
                + " AND delete_rule NOT IN ('RESTRICT', 'NO ACTION')"
                * bool(load.removes or load.displaced)
            )
            for referrer in {TableName(name, schema) for schema, name in referrers} - {
                load.target,
                *load.alongside,
            }:
                if load.rebuild or session.query(f"SELECT 1 FROM {table} LIMIT 1"):
                    raise foreign_key_error(str(referrer))

    def check(self, load: Load) -> None:
        """DDL cannot be rolled back here, so the trial table is dropped instead."""
        statements = self._statements(load, self._new_staging_name(load))
        with self._pool.session() as session:
            try:
                session.execute(statements.create_staging())
            except ConnectorError as error:
                # The server looks at the rights before it looks for the database.
                if "Unknown database" in str(error):
                    return
                raise
            session.execute(f"DROP TABLE {statements.staging}")
            self._check_writes(session, statements)

    def _insert(
        self, session: MysqlSession, staging: Staging, batches: Iterator[pa.RecordBatch]
    ) -> int:
        table, columns = self._staging_table(staging), staging.load.columns
        families = {types.family(str(column.target.type)) for column in columns}
        by_lines = bool(self._loads_data) and families <= READ_FROM_LINES
        return send_rows(session, table, batches, self._max_packet, by_lines=by_lines)

    def explain(self, load: Load) -> list[str]:
        statements = self._statements(load, f"{STAGING_PREFIX}RUN")
        if not statements.can_become_the_table:
            return super().explain(load)
        ready = load.target.beside(f"{STAGING_PREFIX}READY")
        return [
            statements.create_staging(),
            *(step.sql for step in statements.refuse_repeats()),
            statements.dress_staging(ready.name),
            f"RENAME TABLE {self.types.table(ready)} TO {statements.target}",
        ]

    def publish(self, commit: Commit) -> Published:
        """A first load is not copied out of staging, which would take as long again.

        No transaction can hold a rename. So the state commits first, and if this process then
        dies, whoever next inspects the table renames it.
        """
        statements = self._statements(commit.staging.load, commit.staging.name)
        if not statements.can_become_the_table:
            return super().publish(commit)
        ready = self._ready_table(commit.state)
        count = Step(f"SELECT count(*) FROM {self.types.table(ready)}", "moved")
        steps = statements.with_witnesses([count], ready)
        publication = Publication(commit, steps, self._books(ready.home))
        try:
            with self._pool.session() as session:
                for step in statements.refuse_repeats():
                    publication.take(session, step)
                is_ready = self._try_to_alter(session, statements.dress_staging(ready.name))
            if not is_ready:
                return super().publish(commit)
            self._transact([publication])
        except TransientError:
            with self._setup_lock:
                self._leftovers[ready.home].append(ready.name)
            raise
        except TablehaulError:
            self._drop(ready)
            raise
        self._move_into_place(commit.state)
        for key in (commit.state.key, *commit.superseded):
            self._drop_leftovers(key)
        return publication.published

    def _try_to_alter(self, session: MysqlSession, sql: str) -> bool:
        """False for a user who lacks that right."""
        try:
            session.execute(sql)
        except ConnectorError as error:
            if "command denied" not in str(error):
                raise
            return False
        return True

    def _ready_table(self, state: State) -> TableName:
        name = f"{self._staging_family(state.key)}_{digest(state.key.id, state.version, size=12)}"
        return state.key.target.beside(name)

    def _move_into_place(self, state: State) -> None:
        ready, target = self._ready_table(state), state.key.target
        with self._pool.session(for_cleanup=True) as session:
            try:
                session.execute(
                    f"RENAME TABLE {self.types.table(ready)} TO {self.types.table(target)}"
                )
            except ConnectorError as error:
                # Another process may have been first.
                if isinstance(error, TransientError) or self.types.table_names(session, ready):
                    raise

    def inspect(self, target: TableName) -> Existing:
        existing = super().inspect(target)
        if existing.table or self._context.read_only or not existing.states:
            return existing
        for state in existing.states:
            self._move_into_place(state)
        return super().inspect(target)

    def _publish(self, publications: list[Publication]) -> None:
        """DDL commits by itself, so it goes first; it changes no value, and can be repeated."""
        created = set()
        try:
            with self._pool.session() as session:
                for publication in publications:
                    load, steps = publication.commit.staging.load, publication.steps
                    publication.steps = [step for step in steps if step.role not in _FIRST]
                    for step in (step for step in steps if step.role in _FIRST):
                        publication.take(session, step)
                        if load.existing is None and step.role == "define":
                            created.add(load.target)
            super()._publish(publications)
        except TablehaulError as error:
            # After a lost connection, the commit may have gone through.
            for target in () if isinstance(error, TransientError) else created:
                self._drop_if_empty(target)
            raise

    def _drop_if_empty(self, target: TableName) -> None:
        table = self.types.table(target)
        with suppress(TablehaulError), self._pool.session(for_cleanup=True) as session:
            if not session.query(f"SELECT 1 FROM {table} LIMIT 1 FOR UPDATE"):
                session.execute(f"DROP TABLE {table}")
