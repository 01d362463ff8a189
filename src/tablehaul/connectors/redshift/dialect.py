"""Redshift's names, literals and catalog."""

from collections.abc import Sequence

import pyarrow as pa

from tablehaul.connectors.redshift import types
from tablehaul.connectors.redshift.session import RedshiftSession
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Session
from tablehaul.schema.names import NameRules, TableName
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import ValueType
from tablehaul.schema.values import YEARS_1_TO_9999, Limits

RELATIONS = "pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
_TIME_TYPES = {"instant": "timestamptz", "local": "timestamp", "date": "date"}


class RedshiftDialect(Dialect):
    engine = types.ENGINE
    bound_types = _TIME_TYPES
    quoted_pattern = r"""\$(?P<tag>\w*)\$.*?\$(?P=tag)\$|'(?:[^'\\]|\\.|'')*'|"(?:[^"]|"")*\""""
    longest_literal = types.TEXT_BYTES
    limits = Limits(
        days=YEARS_1_TO_9999,
        infinite_dates=False,
        end_of_day=False,
        nul_in_text=False,
        text_bytes=types.TEXT_BYTES,
        binary_bytes=types.BINARY_BYTES,
    )
    column_names = NameRules(
        max_bytes=127,
        ignores_case=True,
        lowered="(?s).*",
        reserved="oid|tableoid|xmin|cmin|xmax|cmax|ctid|insertxid|deletexid",
    )

    def _text_literal(self, text: str) -> str:
        return super()._text_literal(text.replace("\0", "").replace("\\", "\\\\"))

    def fit(self, value: ValueType) -> ValueType:
        return types.parse(types.declare(value))

    def as_text(self, expression: str) -> str:
        """With no size, the cast would cut the text at 256 bytes."""
        return f"CAST({expression} AS {types.LONGEST_TEXT})"

    def text_of(self, expression: str, type: ValueType) -> str:
        if type.arrow == pa.bool_():
            return f"CASE WHEN {expression} THEN 'true' WHEN NOT {expression} THEN 'false' END"
        if type.arrow == pa.binary():
            return f"TO_HEX({expression})"
        if type.kind == "json":
            # It would make the text `null` of a NULL.
            return f"CASE WHEN {expression} IS NOT NULL THEN JSON_SERIALIZE({expression}) END"
        return self.as_text(expression)

    def _exact(self, expression: str, type: ValueType) -> str:
        """Hashed, since comparisons of text ignore trailing blanks."""
        is_bytes = type.arrow == pa.binary()
        return f"MD5({expression})" if is_bytes else f"SHA2({self.text_of(expression, type)}, 256)"

    def same(self, one: str, other: str) -> str:
        return f"COALESCE({one} = {other}, {one} IS NULL AND {other} IS NULL)"

    def hashably_same(self, one: str, other: str) -> str:
        """Numbers, times and hashes are never empty text."""
        return " = ".join(f"COALESCE(CAST({side} AS varchar(64)), '')" for side in (one, other))

    def exact_sum(self, expression: str) -> str:
        return f"sum(CAST({expression} AS numeric(38,0)))"

    def row_hash(self, columns: Sequence[Column]) -> str:
        cells = [f"COALESCE({self._exact(self.quote(c.name), c.type)}, '-')" for c in columns]
        while len(cells) > 1 or not cells[0].startswith("MD5("):
            cells = [
                f"MD5({' || '.join(cells[at : at + 100])})" for at in range(0, len(cells), 100)
            ]
        return f"STRTOL(LEFT({cells[0]}, 15), 16)"

    def fixed_in_size(self, session: Session, name: TableName) -> set[str]:
        """The columns with an encoding that ALTER cannot resize, which Redshift may pick itself."""
        rows = session.query(
            "SELECT column_name FROM svv_redshift_columns WHERE "
            f"schema_name = {self.literal(name.schema)} AND table_name = {self.literal(name.name)} "
            "AND lower(encoding) IN ('bytedict', 'runlength', 'text255', 'text32k')"
        )
        return {column for (column,) in rows}

    def has_schema(self, session: Session, home: TableName) -> bool:
        return bool(
            session.query(f"SELECT 1 FROM pg_namespace WHERE nspname = {self.literal(home.schema)}")
        )

    def table_names(self, session: Session, prefix: TableName) -> list[str]:
        rows = session.query(
            f"SELECT relname FROM {RELATIONS} WHERE nspname = {self.literal(prefix.schema)} "
            f"AND relkind = 'r' AND relname LIKE {self.literal(prefix.name + '%')}"
        )
        return [name for (name,) in rows if name.startswith(prefix.name)]

    def describe_query(self, session: Session, relation: str) -> list[Column]:
        assert isinstance(session, RedshiftSession)
        fields = session.result_types(f"SELECT * FROM {relation} LIMIT 0")
        [names] = session.query(
            "SELECT " + ", ".join(f"format_type({oid}, {size})" for _, oid, size in fields)
        )
        return [
            Column(field[0], types.parse(name)) for field, name in zip(fields, names, strict=True)
        ]

    def column_defaults(self, session: Session, table: TableName) -> dict[str, str]:
        rows = session.query(
            f"SELECT attname, pg_get_expr(adbin, adrelid) FROM {RELATIONS} "
            "JOIN pg_attribute ON attrelid = c.oid "
            "JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum "
            f"WHERE nspname = {self.literal(table.schema)} AND relname = {self.literal(table.name)}"
        )
        return dict(rows)

    def describe(self, session: Session, name: TableName) -> Table | None:
        found = session.query(
            "SELECT CAST(c.oid AS bigint), relkind = 'r', CAST(reltuples AS bigint), "
            "obj_description(c.oid, 'pg_class'), "
            f"array_to_string(k.conkey, ' ') FROM {RELATIONS} "
            "LEFT JOIN pg_constraint k ON k.conrelid = c.oid AND k.contype = 'p' "
            f"WHERE nspname = {self.literal(name.schema)} AND relname = {self.literal(name.name)}"
        )
        if not found:
            return None
        [(oid, is_table, rows, comment, key)] = found
        attributes = session.query(
            "SELECT attnum, attname, format_type(atttypid, atttypmod), NOT attnotnull, "
            "col_description(attrelid, attnum) "
            f"FROM pg_attribute WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped ORDER "
            f"BY attnum"
        )
        columns = {
            at: Column(column, types.parse(declared), *rest)
            for at, column, declared, *rest in attributes
        }
        return Table(
            name,
            # A view with no schema binding has no columns in the catalog.
            tuple(columns.values()) or tuple(self.describe_query(session, self.table(name))),
            tuple(columns[int(at)].name for at in (key or "").split()),
            comment,
            "table" if is_table else "view",
            rows if rows > 0 else None,
            may_repeat_key=True,
        )
