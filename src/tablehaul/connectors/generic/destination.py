"""Loading any database by INSERT, and reading the staged rows back to see that it kept them."""

import secrets
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import pyarrow as pa

from tablehaul.config.urls import Address
from tablehaul.connectors.generic import types
from tablehaul.connectors.generic.dialect import MYSQL, GenericDialect
from tablehaul.connectors.generic.session import GenericSession, new_engine
from tablehaul.connectors.generic.source import GenericSource
from tablehaul.connectors.generic.statements import GenericStatements
from tablehaul.connectors.generic.values import to_arrow
from tablehaul.connectors.messages import Load, Receipt, Staging
from tablehaul.connectors.protocols import Context, Source
from tablehaul.connectors.sql.delivering import exactly_as
from tablehaul.connectors.sql.destination import foreign_key_error
from tablehaul.connectors.sql.journaled import JournaledDestination
from tablehaul.connectors.sql.journaled_statements import PART_COLUMN
from tablehaul.connectors.state import StateKey
from tablehaul.errors import ConfigError, DataError
from tablehaul.schema.names import TableName
from tablehaul.schema.types import ValueType
from tablehaul.spelling.printing import as_text

_CELLS_AT_ONCE = 100_000
_LEAST_ROOM_FOR_NAMES = 48


class GenericDestination(JournaledDestination[GenericSession]):
    engine = types.ENGINE

    def __init__(self, address: Address, context: Context) -> None:
        self._address = address
        self.takes_workers = bool(address.hosts)
        self._engine = engine = new_engine(address)
        self._dialect = GenericDialect(engine.dialect)
        self.max_workers = self._dialect.max_workers
        super().__init__(
            self._dialect, lambda: GenericSession(engine, address, writes=True), context
        )

    def _new_reader(self) -> Source:
        return GenericSource(self._address, self._context)

    def identity(self) -> frozenset[str]:
        with self._pool.session():
            self.table_names = self._dialect.column_names
        return self._dialect.identity(self._engine.url)

    @cached_property
    def _schema(self) -> str | None:
        with self._pool.session() as session, self._dialect.inspecting(session) as inspector:
            return inspector.default_schema_name

    def locate(self, name: TableName) -> TableName:
        if name.database:
            raise ConfigError(f"{name}: through SQLAlchemy, a name has two parts at most")
        schema = name.schema or self._schema
        # SQLite takes its own schema's name in only some statements.
        return TableName(
            name.name, None if (self._dialect.name, schema) == ("sqlite", "main") else schema
        )

    def _statements(self, load: Load, staging: str) -> GenericStatements:
        statements = GenericStatements(self.types, load, staging)
        modifies = load.relaxed or any(column.change == "widen" for column in load.columns)
        if modifies and self._dialect.name in MYSQL:
            with self._pool.session() as session:
                statements.kept_clauses = self._dialect.kept_clauses(session, load.target)
        return statements

    def _new_staging_name(self, load: Load) -> str:
        return super()._new_staging_name(load)[: self._dialect.longest_name - 1]

    def _staging_family(self, key: StateKey) -> str:
        has_short_names = self._dialect.longest_name < _LEAST_ROOM_FOR_NAMES
        return super()._staging_family(key)[: -6 if has_short_names else None]

    def _has_schema(self, session: GenericSession, home: TableName) -> bool:
        with self._dialect.inspecting(session) as inspector:
            return home.schema is None or home.schema in inspector.get_schema_names()

    def _guard_target(self, session: GenericSession, load: Load) -> None:
        super()._guard_target(session, load)
        deletes = (
            load.mode == "replace"
            or (load.mode == "append" and load.fill)
            or load.removes
            or load.displaced
        )
        if load.existing is None or not deletes:
            return
        with self._dialect.inspecting(session) as inspector:
            keys = inspector.get_multi_foreign_keys(load.target.schema)
        for (_, referrer), its_keys in keys.items():
            for key in its_keys:
                cascades = (
                    (key.get("options", {}).get("ondelete") or "")
                    .upper()
                    .startswith(("CASCADE", "SET"))
                )
                if cascades and key["referred_table"] == load.target.name != referrer:
                    raise foreign_key_error(referrer)

    def write(self, staging: Staging, chunk: int, batches: Iterator[pa.RecordBatch]) -> Receipt:
        part, rows, sums = secrets.randbits(62), 0, [0] * len(staging.load.columns)
        table = staging.load.target.beside(staging.name)
        with self._pool.session() as session:
            for batch in batches:
                columns = {field.name: ValueType(field.type) for field in batch.schema}
                columns[PART_COLUMN] = ValueType(pa.int64())
                step = max(1, _CELLS_AT_ONCE // len(columns))
                for some in (batch.slice(start, step) for start in range(0, batch.num_rows, step)):
                    values = zip(
                        *(array.to_pylist() for array in some.columns),
                        [part] * some.num_rows,
                        strict=True,
                    )
                    session.insert_values(table, columns, list(values))
                rows += batch.num_rows
                _add(sums, batch.columns)
        return Receipt(chunk, rows, part=part, sums=tuple(sums))

    def _complete(self, staging: Staging, receipts: Sequence[Receipt]) -> None:
        self._drop_other_parts(staging, receipts)
        columns = staging.load.columns
        sums = [0] * len(columns)
        select = (
            f"SELECT {self.types.quote_all(c.target.name for c in columns)} FROM "
            f"{self._staging_table(staging)}"
        )
        with self._pool.session() as session:
            for batch in session.stream(select):
                _add(
                    sums,
                    (
                        exactly_as(to_arrow(cells), c.staged)
                        for cells, c in zip(batch, columns, strict=True)
                    ),
                )
        for at, column in enumerate(columns):
            # A type of the user's own choosing may spell its values in its own way.
            is_kept = column.target.type.kind or sums[at] == sum(
                receipt.sums[at] for receipt in receipts
            )
            if not is_kept:
                raise DataError(
                    f"column {column.source.name!r}: the database changed some values as it "
                    f"stored them "
                    f"as {column.target.type}, so nothing was published. Give the column `type: "
                    f"text`."
                )

    def _drop_staging(self, session: GenericSession, staging: TableName) -> None:
        """Not every engine has IF EXISTS, and the error is ignored."""
        session.execute(f"DROP TABLE {self.types.table(staging)}")


def _add(sums: list[int], arrays: Iterable[pa.Array]) -> None:
    for at, array in zip(range(len(sums)), arrays, strict=False):
        values = array if array.type == pa.binary() else as_text(array).cast(pa.binary())
        sums[at] += sum(1 + zlib.crc32(value) for value in values.drop_null().to_pylist())
