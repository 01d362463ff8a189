"""Loading PostgreSQL by binary COPY."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property

import pyarrow as pa
from psycopg.postgres import types as known_types

from tablehaul.codecs.postgres_encoder import HEADER, TRAILER, encode_rows
from tablehaul.config.urls import Address
from tablehaul.connectors.messages import Load, RawBlock, Staging
from tablehaul.connectors.postgres import types
from tablehaul.connectors.postgres.copying import copy_in
from tablehaul.connectors.postgres.dialect import PostgresDialect
from tablehaul.connectors.postgres.session import PostgresSession, begin
from tablehaul.connectors.protocols import Context, Source
from tablehaul.connectors.sql.destination import SqlDestination, foreign_key_error
from tablehaul.connectors.sql.matching import Matching
from tablehaul.connectors.sql.statements import Statements
from tablehaul.connectors.sql.steps import Step
from tablehaul.errors import ConfigError
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import NameRules, TableName, digest


class PostgresStatements(Statements):
    grants: Sequence[str] = ()  # of a table that is rebuilt
    skips_updates = True
    insert_options = " OVERRIDING SYSTEM VALUE"

    def staged_type(self, column: ColumnPlan) -> str:
        """A type whose binary form is what will be sent. Publishing casts from it."""
        assert column.target.type.native is not None
        builtin = column.target.type.native.builtin
        if self.load.raw and not column.as_text:
            assert column.source.type.native is not None
            return types.sent_as(column.source.type.native.builtin)
        if column.staged == pa.string():
            as_is = types.has_text_on_the_wire(builtin) and not builtin.endswith("[]")
            binary_differs = self.load.raw and types.family(builtin) in ("uuid", "jsonb")
            return builtin if as_is and not binary_differs else "text"
        if column.staged == pa.list_(pa.string()) and not types.has_text_on_the_wire(builtin):
            return "text[]"
        return builtin

    def staged_value(self, column: ColumnPlan) -> str:
        if str(column.target.type) == "money" and self.staged_type(column) == "text":
            # As text, it would be read by the server's locale.
            return f"s.{self.quote(column.target.name)}::numeric::money"
        return super().staged_value(column)

    def create_staging(self) -> str:
        sql = super().create_staging()
        return sql if self.renames else sql.replace("CREATE", "CREATE UNLOGGED", 1)

    def before_publishing(self) -> list[Step]:
        load, steps = self.load, []
        if load.existing and (load.mode != "append" or load.key):
            # Readers carry on; writers wait, or their rows would outlive a replace.
            steps.append(Step(f"LOCK TABLE {self.target} IN SHARE ROW EXCLUSIVE MODE"))
        if not load.is_new and load.key:
            steps.append(Step(f"ANALYZE {self.staging} ({self.dialect.quote_all(load.key)})"))
        return steps

    def merge(self, matching: Matching) -> list[Step]:
        """A join visits a page for each row, so it counts only if some row was not written."""
        present = " + ".join(f"({sql})" for sql in matching.count_matched())
        return [
            *(Step(sql, "amend") for sql in matching.update_changed()),
            self.insert(matching.unmatched()),
            Step(f"SELECT {present}", "present"),
        ]

    def make_table(self, before: list[Step], matching: Matching) -> list[Step]:
        return [*super().make_table(before, matching), *(Step(sql) for sql in self.grants)]

    def change_table(self, before: list[Step], matching: Matching) -> list[Step]:
        steps = super().change_table(before, matching)
        if any(column.change == "retype" for column in self.load.columns):
            # The old rows go first, or their NULLs would break the table's constraints.
            steps.sort(key=lambda step: step.role != "delete")
        return steps


class PostgresDestination(SqlDestination[PostgresSession]):
    engine = types.ENGINE
    lock_is_exclusive = True
    takes_workers = True
    has_raw_form = True
    defer_keys = "SET CONSTRAINTS ALL DEFERRED"
    table_names = NameRules(max_bytes=63)

    def __init__(self, address: Address, context: Context) -> None:
        self._address = address
        super().__init__(PostgresDialect(), lambda: PostgresSession(address), context)

    def _new_reader(self) -> Source:
        from tablehaul.connectors.postgres.source import PostgresSource

        return PostgresSource(self._address, self._context)

    def _printing_plainly(self, session: PostgresSession) -> AbstractContextManager[None]:
        return self._transaction(session, durable=False)

    def identity(self) -> frozenset[str]:
        with self._pool.session() as session:
            return session.identity(as_primary_too=True)

    @cached_property
    def _current(self) -> tuple[str, str]:
        with self._pool.session() as session:
            [(database, schema)] = session.query("SELECT current_database(), current_schema()")
        return database, schema or "public"

    def locate(self, name: TableName) -> TableName:
        database, schema = self._current
        if name.database not in (None, database):
            raise ConfigError(f"{name}: PostgreSQL can only load its URL's database, {database}")
        return TableName(name.name, self.table_names.legal(name.schema or schema))

    def lock(self, *targets: TableName) -> AbstractContextManager[object]:
        acquire = {t: f"SELECT pg_try_advisory_xact_lock({_lock_number(t)})" for t in targets}
        return self._server_lock(acquire, "ROLLBACK", self._begin(durable=False))

    def _statements(self, load: Load, staging: str) -> Statements:
        is_merged = load.index not in ((), (load.cursor,))  # also while it is rebuilt
        # With room on its own page, a row's new version needs no new index entries.
        leaves_room = is_merged and load.is_new and not load.layout.has_own_sql
        options = " WITH (fillfactor = 90)" * leaves_room
        statements = PostgresStatements(self.types, load, staging, options)
        if load.rebuild and load.existing:
            statements.grants = self._grants(load)
        return statements

    def _grants(self, load: Load) -> list[str]:
        table = self.types.table(load.target)
        oid = f"{self.types.literal(table)}::regclass"
        with self._pool.session() as session:
            rows = session.query(
                "SELECT privilege_type, attname, is_grantable, "
                "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END "
                f"FROM (SELECT NULL AS attname, relacl AS acl FROM pg_class WHERE oid = {oid} "
                f"UNION ALL SELECT attname, attacl FROM pg_attribute WHERE attrelid = {oid}) AS "
                f"lists, "
                "aclexplode(acl)"
            )
        names = {None, *(column.target.name for column in load.columns)}
        return [
            f"GRANT {right}{f' ({self.types.quote(column)})' if column else ''} ON {table} "
            f"TO {role}{' WITH GRANT OPTION' * grantable}"
            for right, column, grantable, role in rows
            if column in names
        ]

    def _begin(self, *, durable: bool) -> str:
        settings = {
            "lock_timeout": f"{max(1, round(self._context.lock_timeout * 1000))}ms",
            # A policy that hid rows from DELETE would leave them beside the new ones.
            "row_security": "off",
            "synchronize_seqscans": "off",  # or a scan could start past the witnesses
        }
        if not durable:
            settings["synchronous_commit"] = "off"
        return begin("ISOLATION LEVEL READ COMMITTED", settings)

    def _create_schema(self, session: PostgresSession, home: TableName) -> None:
        schema = home.schema
        assert schema is not None
        # IF NOT EXISTS is not safe against another run, and needs rights even if it does exist.
        session.execute(f"SELECT pg_advisory_xact_lock({_lock_number('schema', schema)})")
        if not session.query(
            f"SELECT FROM pg_namespace WHERE nspname = {self.types.literal(schema)}"
        ):
            session.execute(f"CREATE SCHEMA {self.types.quote(schema)}")

    def _has_policies(self, session: PostgresSession, target: TableName) -> bool:
        name = self.types.literal(self.types.table(target))
        sql = f"SELECT FROM pg_class WHERE relrowsecurity AND oid = to_regclass({name})"
        return bool(session.query(sql))

    def _guard_target(self, session: PostgresSession, load: Load) -> None:
        super()._guard_target(session, load)
        if load.is_new or not (
            load.mode == "replace"
            or (load.mode == "append" and load.fill)
            or load.removes
            or load.displaced
        ):
            return
        table = self.types.table(load.target)
        emptied = ", ".join(
            f"to_regclass({self.types.literal(self.types.table(t))})" for t in load.alongside
        )
        referrer = session.value(
            f"WITH RECURSIVE part(oid) AS (SELECT {self.types.literal(table)}::regclass::oid "
            "UNION SELECT inhrelid FROM pg_inherits JOIN part ON inhparent = part.oid) "
            "SELECT conrelid::regclass::text FROM pg_constraint "
            "WHERE confrelid IN (TABLE part) AND conrelid NOT IN (TABLE part) "
            f"AND NOT coalesce(conrelid = ANY (ARRAY[{emptied}]::oid[]), false) "
            f"AND confdeltype IN ('c', 'n', 'd') AND EXISTS (SELECT FROM {table})"
        )
        if referrer:
            raise foreign_key_error(referrer)

    def _insert(
        self, session: PostgresSession, staging: Staging, batches: Iterator[pa.RecordBatch]
    ) -> int:
        statements = self._statements(staging.load, staging.name)
        declared = [statements.staged_type(column) for column in staging.load.columns]
        declared += ["bigint"] * (staging.load.repeats == "last")
        families = [types.family(name) for name in declared]
        item_oids = [
            known_types[family].oid if name.endswith("[]") else 0
            for name, family in zip(declared, families, strict=True)
        ]

        def blocks() -> Iterator[bytes]:
            yield HEADER
            for batch in batches:
                yield encode_rows(batch.columns, families, item_oids)
            yield TRAILER

        return copy_in(session, statements.staging, blocks())

    def _insert_raw(
        self, session: PostgresSession, staging: Staging, blocks: Iterator[RawBlock]
    ) -> int:
        return copy_in(session, self._staging_table(staging), (block.data for block in blocks))


def _lock_number(*parts: object) -> int:
    return int(digest("tablehaul", *parts, size=15), 16)
