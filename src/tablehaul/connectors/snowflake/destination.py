"""Loading Snowflake by PUT into a table's stage, and COPY INTO."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import IO

import pyarrow as pa

from tablehaul.config.urls import Address
from tablehaul.connectors.messages import Commit, Load, Receipt, Staging
from tablehaul.connectors.protocols import Context, Source
from tablehaul.connectors.snowflake import types
from tablehaul.connectors.snowflake.dialect import ORDINARY_NAME, LoadingDialect
from tablehaul.connectors.snowflake.session import SnowflakeSession, database_and_schema
from tablehaul.connectors.snowflake.source import SnowflakeSource
from tablehaul.connectors.snowflake.statements import (
    SUCCESSOR_PREFIX,
    SnowflakeStatements,
    changes_in_place,
)
from tablehaul.connectors.state import Existing
from tablehaul.connectors.warehouse.destination import WarehouseDestination
from tablehaul.errors import ConnectorError, DataError
from tablehaul.schema.names import NameRules, TableName

_FILES_PER_COPY = 1000
_POLICY = re.compile(r"(?i)\bWITH (\w+ ){1,2}POLICY\b|\bWITH TAG\b")


class SnowflakeDestination(WarehouseDestination[SnowflakeSession]):
    engine = types.ENGINE
    layout_keys = frozenset({"cluster_by", "transient"})
    table_names = NameRules(max_characters=255, lowered=ORDINARY_NAME)

    def __init__(self, address: Address, context: Context) -> None:
        self._address = address
        self._named = database_and_schema(address)
        self._dialect = LoadingDialect()
        super().__init__(
            self._dialect, lambda: SnowflakeSession(address, context.lock_timeout), context
        )

    def _new_reader(self) -> Source:
        return SnowflakeSource(self._address, self._context, self._dialect)

    def identity(self) -> frozenset[str]:
        with self._pool.session() as session:
            return session.identity(self._address)

    @cached_property
    def _database(self) -> str:
        with self._pool.session() as session:
            found = session.value("SELECT current_database()")
        if found is None:
            raise ConnectorError(
                f"Snowflake has no database {self._named[0]} that this role may use"
            )
        return self._dialect.stored(found)

    def locate(self, name: TableName) -> TableName:
        legal = self.table_names.legal
        database = legal(name.database) if name.database else self._database
        schema = legal(name.schema or self._named[1] or "public")
        return TableName(legal(name.name), schema, None if database == self._database else database)

    def _statements(self, load: Load, staging: str) -> SnowflakeStatements:
        statements = SnowflakeStatements(self.types, load, staging)
        if any(c.change == "widen" and c.target.type.is_text for c in load.columns):
            with self._pool.session() as session:
                described = self._dialect.columns(session, load.target)
            statements.collations = {name: types.collation(type) for name, type, *_ in described}
        return statements

    def _has_schema(self, session: SnowflakeSession, home: TableName) -> bool:
        return self._dialect.has_schema(session, home)

    def inspect(self, target: TableName) -> Existing:
        """Finishes a change of type that was stopped between its last two statements."""
        existing = super().inspect(target)
        if (table := existing.table) is None:
            return existing
        columns = []
        for column in table.columns:
            name = column.name.removeprefix(SUCCESSOR_PREFIX)
            if name != column.name and name in table.names:
                continue
            if name != column.name and not self._context.read_only:
                with self._pool.session() as session:
                    session.execute(
                        f"ALTER TABLE {self.types.table(target)} RENAME COLUMN "
                        f"{self.types.quote(column.name)} TO {self.types.quote(name)}"
                    )
            columns.append(replace(column, name=name))
        return replace(existing, table=replace(table, columns=tuple(columns)))

    def _has_policies(self, session: SnowflakeSession, target: TableName) -> bool:
        """Unlike POLICY_REFERENCES, the DDL shows them to any role. A tag can bring one along."""
        name = self.types.literal(self.types.table(target))
        ddl = session.value(f"SELECT GET_DDL('TABLE', {name})")
        return bool(_POLICY.search(re.sub(self.types.quoted_pattern, "", ddl, flags=re.DOTALL)))

    def _guard_target(self, session: SnowflakeSession, load: Load) -> None:
        super()._guard_target(session, load)
        old = {c.name: c.type for c in (load.existing.columns if load.existing else ())}
        replaced = {
            c.target.name
            for c in load.columns
            if c.change == "retype"
            or (c.change == "widen" and not changes_in_place(old[c.target.name], c.target.type))
        }
        for name, *_, policy in self._dialect.columns(session, load.target) if replaced else ():
            if policy and name in replaced:
                raise DataError(
                    f"column {name!r} needs another type, and would lose its masking policy. "
                    f"Change it yourself."
                )

    @contextmanager
    def _altering(self, commit: Commit) -> Iterator[None]:
        """On a connection of its own, since DDL would end the transaction."""
        target = commit.state.key.target
        books = self._books(target.home)
        with self._pool.session() as session, session.transaction("BEGIN"):
            books.take_guard(session, target)
            books.require_version(commit)
            yield

    def _for_file(self, staging: Staging, batch: pa.RecordBatch, part: int) -> pa.RecordBatch:
        return batch.rename_columns(list(map(self._dialect.stored, batch.schema.names)))

    def _upload(self, staging: Staging, name: str, file: IO[bytes]) -> None:
        with self._pool.session() as session:
            session.put(SnowflakeStatements(self.types, staging.load, staging.name).put(name), file)

    def _loading(self, load: Load, staging: str) -> list[str]:
        statements = self._statements(load, staging)
        return [statements.put("FILE.parquet"), statements.copy(["FILE.parquet"])]

    def _complete(self, staging: Staging, receipts: Sequence[Receipt]) -> None:
        names = [file.name for receipt in receipts for file in receipt.files]
        statements = self._statements(staging.load, staging.name)
        with self._pool.session() as session:
            for start in range(0, len(names), _FILES_PER_COPY):
                session.execute(statements.copy(names[start : start + _FILES_PER_COPY]))
