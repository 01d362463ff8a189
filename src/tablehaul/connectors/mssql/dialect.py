"""SQL Server's names, literals and catalog."""

from collections.abc import Sequence

from tablehaul.connectors.messages import Selection
from tablehaul.connectors.mssql import queries, types
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Session
from tablehaul.errors import UnsupportedError
from tablehaul.schema.names import TableName
from tablehaul.schema.ordering import OrderKind
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import ValueType

# Their literals read the same in every language.
_TIME_TYPES = {"instant": "datetimeoffset(7)", "local": "datetime2(7)", "date": "date"}
_CELLS_AT_ONCE = 200


class MssqlDialect(Dialect):
    engine = types.ENGINE
    bound_types = _TIME_TYPES
    comment_pattern = queries.COMMENT
    quoted_pattern = queries.QUOTED
    length = "datalength"
    count_all = "count_big(*)"

    def quote(self, name: str) -> str:
        return f"[{name.replace(']', ']]')}]"

    def _text_literal(self, text: str) -> str:
        # A backslash before a line's end would join the lines.
        pieces = super()._text_literal(text.replace("\0", ""))
        return "N" + pieces.replace("\\\n", "\\\\\n\n").replace("\\\r\n", "\\\\\r\n\r\n")

    def fit(self, value: ValueType) -> ValueType:
        raise UnsupportedError("SQL Server is written through SQLAlchemy")

    def limited(self, select: str, rows: int, skipped: int = 0) -> str:
        if skipped:
            return f"{select}\nOFFSET {skipped} ROWS FETCH NEXT {rows} ROWS ONLY"
        return select.replace("SELECT", f"SELECT TOP {rows}", 1)

    def exact_sum(self, expression: str) -> str:
        return f"sum(CAST({expression} AS decimal(38,0)))"

    def ascending(self, expression: str) -> str:
        return expression

    def relation(self, selection: Selection) -> str:
        if selection.query is None:
            return self.table(selection.table)
        return f"(\n{queries.as_derived_table(selection.query)}\n) query"

    def ordered(self, column: Column, kind: OrderKind) -> str:
        name, family = self.quote(column.name), types.family(column.type)
        if family in ("char", "varchar"):
            # Under a SQL_ collation, it sorts otherwise than it compares with a Unicode bound.
            return types.selected(name, column.type)
        return f"CAST({name} AS bigint)" if family == "rowversion" else name

    def as_text(self, expression: str) -> str:
        return f"CONVERT(nvarchar(4000), {expression}, 121)"

    def bound_text(self, expression: str, kind: OrderKind | None) -> str:
        """A `datetime` that prints as .997 is compared as .9966667."""
        if kind == "number":
            # Money would be printed to two places.
            return expression
        if kind == "instant":
            expression = f"SWITCHOFFSET({expression}, '+00:00')"
        is_time = kind in ("local", "instant")
        return self.as_text(f"CAST({expression} AS datetime2(7))" if is_time else expression)

    def row_hash(self, columns: Sequence[Column]) -> str:
        cells = [
            f"ISNULL(HASHBYTES('MD5', {types.as_bytes(self.quote(c.name), c.type)}), 0x00)"
            for c in columns
        ]
        while len(cells) > 1 or cells[0].startswith("ISNULL"):
            cells = [
                f"HASHBYTES('MD5', {' + '.join(cells[at : at + _CELLS_AT_ONCE])})"
                for at in range(0, len(cells), _CELLS_AT_ONCE)
            ]
        return f"CAST(CAST({cells[0]} AS binary(7)) AS bigint)"

    def table_names(self, session: Session, prefix: TableName) -> list[str]:
        raise UnsupportedError("SQL Server is written through SQLAlchemy")

    def describe_query(self, session: Session, relation: str) -> list[Column]:
        sql = self.literal(queries.hoisted(f"SELECT * FROM {relation}"))
        rows = session.query(f"EXEC sp_describe_first_result_set {sql}")
        return [
            # For a CLR type, such as geography, only its own name is given.
            Column(row[2], types.parse((row[5] or row[13]).partition("(")[0], *row[6:9]))
            for row in rows
            if not row[0]
        ]

    def _object(self, name: TableName) -> str:
        return f"OBJECT_ID({self.literal(self.table(name))})"

    def definition_query(self, view: TableName) -> str:
        return f"SELECT OBJECT_DEFINITION({self._object(view)})"

    def describe(self, session: Session, name: TableName) -> Table | None:
        table = self._object(name)
        kind = session.value(f"SELECT type FROM sys.objects WHERE object_id = {table}")
        if kind is None:
            return None
        comments: dict[int, str] = dict(
            session.query(
                "SELECT minor_id, CAST(value AS nvarchar(4000)) FROM sys.extended_properties "
                f"WHERE class = 1 AND name = 'MS_Description' AND major_id = {table}"
            )
        )
        # An alias type has its base's number; a CLR type has only its own.
        columns = {
            at: Column(
                column,
                types.parse(own if own == "vector" else base or own, *sizes),
                bool(nullable),
                comments.get(at),
            )
            for at, column, nullable, base, own, *sizes in session.query(
                "SELECT column_id, name, is_nullable, TYPE_NAME(system_type_id), "
                "TYPE_NAME(user_type_id), "
                f"max_length, precision, scale FROM sys.columns WHERE object_id = {table} ORDER "
                f"BY column_id"
            )
        }
        key = self._indexed(session, name, "i.is_primary_key = 1")
        rows = session.value(
            f"SELECT sum(p.rows) FROM sys.partitions p WHERE object_id = {table} AND index_id <= 1"
        )
        return Table(
            name,
            tuple(columns.values()),
            tuple(key),
            comments.get(0),
            "table" if kind.strip() == "U" else "view",
            rows,
        )

    def _indexed(self, session: Session, name: TableName, condition: str) -> list[str]:
        rows = session.query(
            "SELECT COL_NAME(i.object_id, k.column_id) FROM sys.indexes i JOIN sys.index_columns k "
            "ON k.object_id = i.object_id AND k.index_id = i.index_id "
            f"WHERE i.object_id = {self._object(name)} AND k.key_ordinal > 0 AND {condition} "
            f"ORDER BY k.key_ordinal"
        )
        return [column for (column,) in rows]

    def leading_columns(self, session: Session, name: TableName) -> set[str]:
        return set(self._indexed(session, name, "k.key_ordinal = 1"))

    def steady_index(self, session: Session, name: TableName) -> int | None:
        """The primary key's, or else the table's own storage."""
        index: int | None = session.value(
            f"SELECT TOP 1 index_id FROM sys.indexes WHERE object_id = {self._object(name)} "
            "AND (is_primary_key = 1 OR index_id <= 1) ORDER BY is_primary_key DESC"
        )
        return index
