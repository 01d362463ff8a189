"""Loading a SQLite file."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tablehaul.config.urls import Address
from tablehaul.connectors.files import file_identity, make_room_for, require_writable
from tablehaul.connectors.messages import Load, RawBlock, Staging
from tablehaul.connectors.protocols import Context
from tablehaul.connectors.sql.destination import SqlDestination
from tablehaul.connectors.sql.statements import Statements
from tablehaul.connectors.sqlite.dialect import ENGINE, SqliteDialect
from tablehaul.connectors.sqlite.session import SqliteSession
from tablehaul.errors import ConfigError
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import OWN_PREFIX, NameRules, TableName


class SqliteStatements(Statements):
    null_safe_equals = "IS"

    def change_type(self, column: ColumnPlan) -> list[str]:
        """SQLite cannot, so a new column takes the old one's values and name."""
        alter, name, new = f"ALTER TABLE {self.target}", self.quote(column.target.name), OWN_PREFIX
        return [
            f"{alter} ADD COLUMN {new} {column.target.type}",
            *([f"UPDATE {self.target} SET {new} = {name}"] if column.change == "widen" else []),
            f"{alter} DROP COLUMN {name}",
            f"{alter} RENAME COLUMN {new} TO {name}",
        ]

    def comments(self) -> list[str]:
        return []


class SqliteDestination(SqlDestination[SqliteSession]):
    engine = ENGINE
    has_raw_form = True
    max_writers = 1
    lock_is_exclusive = False
    statements = SqliteStatements
    table_names = NameRules(ignores_case=True, reserved="(?is)sqlite_.*")

    def __init__(self, address: Address, context: Context) -> None:
        self._path = address.file
        super().__init__(SqliteDialect(), self._connect, context)

    def _connect(self) -> SqliteSession:
        if self._context.read_only:
            path = self._path if self._path.exists() else None
            return SqliteSession(path, self._context, read_only=True)
        return SqliteSession(make_room_for(self._path), self._context, read_only=False)

    def identity(self) -> frozenset[str]:
        return file_identity(self._path)

    def locate(self, name: TableName) -> TableName:
        if name.database or name.schema not in (None, "main"):
            raise ConfigError(
                f"{name}: SQLite has no schemas. Leave `schema` out, and put any prefix "
                'in the name: to: "{schema}_{table}"'
            )
        return TableName(name.name)

    def check(self, load: Load) -> None:
        require_writable(self._path)
        require_writable(self._path.parent)

    def _begin(self, *, durable: bool) -> str:
        return "BEGIN IMMEDIATE"

    def _create_schema(self, session: SqliteSession, schema: str | None) -> None:
        """A file has one schema, which is always there."""

    def _insert(
        self, session: SqliteSession, staging: Staging, batches: Iterator[pa.RecordBatch]
    ) -> int:
        rows = (zip(*map(_to_python, batch.columns), strict=True) for batch in batches)
        return self._insert_rows(session, staging, rows)

    def _insert_raw(
        self, session: SqliteSession, staging: Staging, blocks: Iterator[RawBlock]
    ) -> int:
        return self._insert_rows(session, staging, (block.data for block in blocks))

    def _insert_rows(
        self,
        session: SqliteSession,
        staging: Staging,
        batches: Iterable[Iterable[Sequence[object]]],
    ) -> int:
        places = ", ".join("?" * len(staging.load.columns))
        sql = f"INSERT INTO {self._staging_table(staging)} VALUES ({places})"
        inserted = 0
        for rows in batches:
            with session.translating():
                inserted += session.connection.executemany(sql, rows).rowcount
        return inserted


def _to_python(array: pa.Array) -> list[object]:
    """Dates and times become the text that SQLite's own functions read."""
    kind = array.type
    if pa.types.is_timestamp(kind):
        text = array.cast(pa.timestamp("us")).cast(pa.string())
        array = pc.replace_substring(text, ".000000", "")
        if kind.tz:
            array = pc.binary_join_element_wise(array, "+00:00", "")
    elif pa.types.is_date32(kind) or pa.types.is_decimal(kind):
        array = array.cast(pa.string())
    values: list[object] = array.to_pylist()
    return values
