"""Loading a SQLite file."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.config.urls import Address
from tablehaul.connectors.messages import Load, RawBlock, Staging
from tablehaul.connectors.protocols import Context, Source
from tablehaul.connectors.sql.destination import SqlDestination
from tablehaul.connectors.sql.matching import Matching
from tablehaul.connectors.sql.statements import Statements
from tablehaul.connectors.sql.steps import Step
from tablehaul.connectors.sqlite.dialect import SqliteDialect
from tablehaul.connectors.sqlite.session import SqliteSession
from tablehaul.connectors.sqlite.types import ENGINE
from tablehaul.errors import ConfigError
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import OWN_PREFIX, NameRules, TableName, digest
from tablehaul.schema.tables import Column
from tablehaul.storage.paths import file_identity, make_room_for, require_writable

_FLOAT = re.compile(r"-?[0-9]+(\.[0-9]+|(\.[0-9]+)?e[-+][0-9]+)")


class SqliteMatching(Matching):
    update_table = "UPDATE OR ABORT"

    def delete_staged(self) -> str:
        match = self._is_staged()
        existing, target = self._load.existing, self._sql.target
        assert existing is not None
        # A table may have no row id if it has a key, which then holds no NULL.
        has_key = existing.key and not any(
            c.nullable for c in existing.columns if c.name in existing.key
        )
        names = list(map(self._dialect.quote, existing.key)) if has_key else ["_rowid_"]
        found = f"SELECT t.{', t.'.join(names)} FROM {self.staged()} JOIN {target} AS t ON {match}"
        return f"DELETE FROM {target} WHERE ({', '.join(names)}) IN ({found})"


class SqliteStatements(Statements):
    # Whatever the table's constraints say: REPLACE and IGNORE would drop rows without a word.
    insert_into = "INSERT OR ABORT INTO"
    skips_updates = True
    matching = SqliteMatching

    @property
    def index_name(self) -> str:
        return self.quote(f"{OWN_PREFIX}_key_{digest(self.target)}")

    def before_publishing(self) -> list[Step]:
        # It is made again, and would keep its columns from changing.
        return [Step(f"DROP INDEX IF EXISTS {self.index_name}")] if self.load.index else []

    def allow_null(self, column: Column) -> list[str]:
        return self._swap_column(column, self.quote(column.name))

    def change_type(self, column: ColumnPlan) -> list[str]:
        assert self.load.existing is not None
        target, values = column.target, self.quote(column.target.name)
        [was] = (c.type.arrow for c in self.load.existing.columns if c.name == target.name)
        if pa.types.is_date32(was) and pa.types.is_timestamp(target.type.arrow):
            values += " || ' 00:00:00'"  # as new rows are written, which have to match these
        return self._swap_column(target, values if column.change == "widen" else None)

    def comments(self) -> list[str]:
        return []


class SqliteDestination(SqlDestination[SqliteSession]):
    engine = ENGINE
    has_raw_form = True
    max_workers = 1
    index_blocks_changes = True
    statements = SqliteStatements
    table_names = NameRules(ignores_case=True, reserved="(?is)sqlite_.*")

    def __init__(self, address: Address, context: Context) -> None:
        self._address, self._path = address, address.file
        super().__init__(SqliteDialect(), self._connect, context)

    def _connect(self) -> SqliteSession:
        if self._context.read_only:
            path = self._path if self._path.exists() else None
            if path and Path(f"{path}-journal").exists():
                # Only a connection that may write undoes the transaction of a run that was killed.
                with closing(SqliteSession(path, self._context, read_only=False)) as session:
                    session.query("SELECT count(*) FROM sqlite_master")
            return SqliteSession(path, self._context, read_only=True)
        return SqliteSession(make_room_for(self._path), self._context, read_only=False)

    def _new_reader(self) -> Source:
        from tablehaul.connectors.sqlite.source import SqliteSource

        return SqliteSource(self._address, self._context)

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

    def _create_schema(self, session: SqliteSession, home: TableName) -> None:
        """A file has one schema, which is always there."""

    def _insert(
        self, session: SqliteSession, staging: Staging, batches: Iterator[pa.RecordBatch]
    ) -> int:
        mixed = [at for at, column in enumerate(staging.load.columns) if _makes_numbers(column)]

        def cells(batch: pa.RecordBatch) -> Iterator[list[object]]:
            for at, values in enumerate(map(_to_python, batch.columns)):
                yield list(map(_with_exact_float, values)) if at in mixed else values

        rows = (zip(*cells(batch), strict=True) for batch in batches)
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
        places = ", ".join("?" * (len(staging.load.columns) + (staging.load.repeats == "last")))
        sql = f"INSERT INTO {self._staging_table(staging)} VALUES ({places})"
        inserted = 0
        for rows in batches:
            with session.translating():
                inserted += session.connection.executemany(sql, rows).rowcount
        return inserted


def _makes_numbers(column: ColumnPlan) -> bool:
    """Of the texts that look like one."""
    type = column.target.type
    return type.is_text and not re.search(r"(?i)CHAR|CLOB|TEXT|BLOB|^$", str(type))


def _with_exact_float(text: object) -> object:
    """SQLite's own reading of a float can be off by a bit."""
    return float(text) if isinstance(text, str) and _FLOAT.fullmatch(text) else text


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
