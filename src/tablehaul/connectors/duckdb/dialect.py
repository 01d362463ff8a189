"""DuckDB's names and catalog."""

from collections.abc import Sequence

from tablehaul.connectors.duckdb import types
from tablehaul.connectors.duckdb.session import Database, DuckdbSession
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Session
from tablehaul.schema.names import OWN_PREFIX, NameRules, TableName
from tablehaul.schema.ordering import OrderKind
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import ValueType

# A database, and the start of its tables' names. What does not fit goes to temporary files.
IN_MEMORY = f"{OWN_PREFIX}_memory"


class DuckdbDialect(Dialect):
    engine = types.ENGINE
    has_lists = True
    row_address = "rowid"
    integer_division = "//"
    foreign_keys_query = (
        "SELECT schema_name, table_name, schema_name, referenced_table FROM duckdb_constraints() "
        "WHERE constraint_type = 'FOREIGN KEY'"
    )
    column_names = NameRules(ignores_case=True)

    def __init__(self, database: Database) -> None:
        self._database = database

    def table(self, name: TableName) -> str:
        if name.name.startswith(f"{IN_MEMORY}_"):
            return f"{IN_MEMORY}.main.{self.quote(name.name)}"
        # Two parts are ambiguous when the schema is named like the file.
        return (
            f"{self.quote(self._database.name)}.{super().table(TableName(name.name, name.schema))}"
        )

    def fit(self, value: ValueType) -> ValueType:
        return types.fit(value)

    def ordered(self, column: Column, kind: OrderKind) -> str:
        """Nanoseconds do not reach as far as bounds may. The cast rounds, also upwards."""
        name = self.quote(column.name)
        if getattr(column.type.arrow, "unit", None) != "ns":
            return name
        rounded = f"CAST({name} AS TIMESTAMP)"
        return f"({rounded} - to_microseconds(CAST({rounded} > {name} AS INTEGER)))"

    def row_hash(self, columns: Sequence[Column]) -> str:
        cells = (self.exact(self.quote(column.name), column.type) for column in columns)
        return f"(hash(hash({', '.join(cells)})) >> 4)"

    def as_stored(self, select: str) -> str:
        return f"{select} ORDER BY rowid"

    def lasting_hash(self, columns: Sequence[Column]) -> str:
        cells = (f"ifnull({self.as_text(self.quote(column.name))}, '')" for column in columns)
        return f"CAST('0x' || left(md5(concat_ws(',', {', '.join(cells)})), 15) AS BIGINT)"

    def in_schema(self, schema: str | None) -> str:
        return (
            f"database_name = {self.literal(self._database.name)} "
            f"AND lower(schema_name) = lower({self.literal(schema)})"
        )

    def table_names(self, session: Session, prefix: TableName) -> list[str]:
        rows = session.query(
            f"SELECT table_name FROM duckdb_tables() WHERE {self.in_schema(prefix.schema)} "
            f"AND starts_with(table_name, {self.literal(prefix.name)})"
        )
        return [name for (name,) in rows]

    def describe_query(self, session: Session, relation: str) -> list[Column]:
        assert isinstance(session, DuckdbSession)
        with session.translating():
            result = session.connection.sql(f"SELECT * FROM {relation}")
        return list(map(Column, result.columns, map(types.parse, result.types)))

    def definition_query(self, view: TableName) -> str:
        named = f"{self.in_schema(view.schema)} AND view_name = {self.literal(view.name)}"
        return f"SELECT sql FROM duckdb_views() WHERE {named}"

    def column_defaults(self, session: Session, table: TableName) -> dict[str, str]:
        rows = session.query(
            "SELECT column_name, column_default FROM duckdb_columns() "
            f"WHERE {self.in_schema(table.schema)} AND column_default <> 'NULL' "
            f"AND lower(table_name) = lower({self.literal(table.name)})"
        )
        return dict(rows)

    def describe(self, session: Session, name: TableName) -> Table | None:
        assert isinstance(session, DuckdbSession)
        named = f"{self.in_schema(name.schema)} AND lower({self.literal(name.name)})"
        is_table = f"{named} = lower(table_name)"
        # There, DuckDB misreads a quote within a name.
        if '""' not in (quoted := self.table(name)) and not session.has_relation(quoted):
            return None
        found = session.query(
            "SELECT 'table', comment, estimated_size, has_primary_key FROM duckdb_tables() "
            f"WHERE {is_table}"
        ) or session.query(
            f"SELECT 'view', comment, NULL, false FROM duckdb_views() WHERE {named} = "
            f"lower(view_name)"
        )
        if not found:
            return None
        [(kind, comment, rows, has_key)] = found
        details = {
            column: rest
            for column, *rest in session.query(
                f"SELECT column_name, is_nullable, comment FROM duckdb_columns() WHERE {is_table}"
            )
        }
        columns = tuple(
            Column(column.name, column.type, *details.get(column.name, ()))
            for column in self.describe_query(session, self.table(name))
        )
        key = has_key and session.value(
            f"SELECT constraint_column_names FROM duckdb_constraints() WHERE {is_table} "
            "AND constraint_type = 'PRIMARY KEY'"
        )
        return Table(name, columns, tuple(key or ()), comment, kind, rows)
