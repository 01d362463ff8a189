"""PostgreSQL's names, literals and catalog."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tablehaul.connectors.postgres import types
from tablehaul.connectors.postgres.session import PostgresSession
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Session
from tablehaul.schema.names import NameRules, TableName
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import Native, ValueType
from tablehaul.schema.values import Limits

_FIRST_USER_OID = 16384
# `reg` types hold numbers that mean something else in another database.
_IS_PORTABLE = (
    "typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm') "
    "AND typsend::oid <> 0 AND typcategory <> 'Z' AND typname !~ '^reg|^pg_node' "
    "OR typname = 'char'"
)
# At any depth of composites, arrays and domains. Booleans and timestamps are no secrets.
_FIELD_NAMES = """
WITH RECURSIVE part(name, type) AS (
  SELECT NULL::name, {}::oid
  UNION SELECT attname, coalesce(atttypid, nullif(typbasetype, 0), typelem)
  FROM part JOIN pg_type t ON t.oid = type
  LEFT JOIN pg_attribute ON attrelid = typrelid AND attnum > 0 AND NOT attisdropped
)
SELECT name FROM part WHERE name IS NOT NULL
AND type NOT IN ('bool'::regtype, 'timestamp'::regtype, 'timestamptz'::regtype)
"""


class PostgresDialect(Dialect):
    engine = types.ENGINE
    joins_nulls = True
    has_lists = True
    row_address = "ctid"
    foreign_keys_query = (
        "WITH t AS (SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid "
        "= relnamespace) "
        "SELECT a.nspname, a.relname, b.nspname, b.relname FROM pg_constraint JOIN t a ON a.oid "
        "= conrelid JOIN t b ON b.oid = confrelid"
    )
    limits = Limits(days=(-2_440_588, 2_145_042_905), nul_in_text=False)
    column_names = NameRules(max_bytes=63, reserved="ctid|xmin|xmax|cmin|cmax|tableoid")

    def __init__(self) -> None:
        self._builtin_names: dict[tuple[int, int], str] = {}

    def _text_literal(self, text: str) -> str:
        # An E string reads the same whatever standard_conforming_strings says.
        quoted = super()._text_literal(text.replace("\0", ""))
        return "E" + quoted.replace("\\", "\\\\") if "\\" in text else quoted

    def hashably_same(self, one: str, other: str) -> str:
        return f"ARRAY[{one}] = ARRAY[{other}]"

    def joinable(self, name: str, column: Column) -> str:
        """Beside an OR for NULLs, a large subquery would be searched once for each row."""
        return f"ARRAY[{name}]" if column.nullable else name

    def fit(self, value: ValueType) -> ValueType:
        if value.native and value.native.engine == self.engine:
            builtin = value.native.builtin
            return replace(value, native=Native(self.engine, builtin, builtin))
        return types.parse(types.declare(value) or "text")

    def row_hash(self, columns: Sequence[Column]) -> str:
        # In binary, which takes half the time of text, and in the types that any server has.
        natives = ((self.quote(column.name), column.type.native) for column in columns)
        row = ", ".join(
            f"{name}::{sent}" if n and n.name != (sent := types.sent_as(n.builtin)) else name
            for name, n in natives
        )
        return f"('x' || md5(record_send(ROW({row}))))::bit(60)::bigint"

    def _number(self, column: Column) -> str:
        return f"hashtext({self._exact(self.quote(column.name), column.type)})"

    def _exact(self, expression: str, type: ValueType) -> str:
        return f'CAST({expression} AS text) COLLATE "C"'

    def describe_query(self, session: Session, relation: str) -> list[Column]:
        assert isinstance(session, PostgresSession)
        with session.translating():
            result = session.connection.execute(f"SELECT * FROM {relation} LIMIT 0").pgresult
        assert result is not None
        columns = []
        for at in range(result.nfields):
            oid, size = result.ftype(at), result.fmod(at)
            declared = session.value(f"SELECT format_type({oid}, {size})")
            name = (result.fname(at) or b"").decode()
            columns.append(self._column(session, name, declared, oid, size))
        return columns

    def table_names(self, session: Session, prefix: TableName) -> list[str]:
        rows = session.query(
            "SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
            f"WHERE nspname = {self.literal(prefix.schema)} AND relkind = 'r' "
            f"AND starts_with(relname, {self.literal(prefix.name)})"
        )
        return [name for (name,) in rows]

    def definition_query(self, view: TableName) -> str:
        return f"SELECT pg_get_viewdef({self.oid_of(view)})"

    def oid_of(self, name: TableName) -> str:
        """Unlike `to_regclass`, this takes no right on its schema."""
        return (
            "(SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
            f"WHERE nspname = {self.literal(name.schema)} AND relname = {self.literal(name.name)})"
        )

    def column_defaults(self, session: Session, table: TableName) -> dict[str, str]:
        rows = session.query(
            "SELECT attname, coalesce(pg_get_expr(adbin, adrelid), typdefault) FROM pg_attribute "
            "JOIN pg_type t ON t.oid = atttypid "
            "LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum "
            f"WHERE attrelid = {self.oid_of(table)}"
        )
        return {name: default for name, default in rows if default}

    def trigger_texts(self, session: Session, table: TableName) -> list[str]:
        rows = session.query(
            "SELECT pg_get_triggerdef(t.oid) || prosrc FROM pg_trigger t JOIN pg_proc p "
            f"ON p.oid = tgfoid WHERE tgrelid = {self.oid_of(table)} AND NOT tgisinternal"
        )
        return [text for (text,) in rows]

    def describe(self, session: Session, name: TableName) -> Table | None:
        found = session.query(
            "SELECT c.oid, relkind, reltuples::bigint, obj_description(c.oid, 'pg_class'), "
            "(SELECT conkey FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'), "
            "relhasrules OR relhassubclass "
            "OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal) "
            "FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
            f"WHERE nspname = {self.literal(name.schema)} AND relname = {self.literal(name.name)}"
        )
        if not found:
            return None
        [(oid, kind, rows, comment, key, may_have_triggers)] = found
        attributes = session.query(
            "SELECT attnum, attname, format_type(atttypid, atttypmod), atttypid, atttypmod, "
            "NOT attnotnull, col_description(attrelid, attnum), attgenerated <> '', "
            f"typelem = 0 AND ({_IS_PORTABLE}) "
            "FROM pg_attribute JOIN pg_type t ON t.oid = atttypid "
            f"WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )
        for _, _, declared, type, size, *_, is_plain in attributes:
            if is_plain and type < _FIRST_USER_OID:
                self._builtin_names[type, size] = declared
        columns = {number: self._column(session, *rest) for number, *rest, _ in attributes}
        return Table(
            name,
            tuple(columns.values()),
            tuple(columns[number].name for number in key or ()),
            comment,
            "table" if kind in "rp" else "view",
            rows if rows >= 0 else None,
            may_have_triggers=may_have_triggers,
        )

    def _column(
        self, session: Session, name: str, declared: str, oid: int, size: int, *rest: Any
    ) -> Column:
        column = Column(name, types.parse(declared, self._builtin(session, oid, size)), *rest)
        if oid < _FIRST_USER_OID:
            return column
        fields = session.query(_FIELD_NAMES.format(oid))
        return replace(column, field_names=tuple(field for (field,) in fields))

    def _builtin(self, session: Session, oid: int, size: int) -> str:
        """The built-in type that carries this one's values to any other server."""
        if (oid, size) in self._builtin_names:
            return self._builtin_names[oid, size]
        [(name, base, base_size, item, portable)] = session.query(
            f"SELECT format_type(oid, {size}), typbasetype, typtypmod, "
            "(SELECT oid FROM pg_type item WHERE item.oid = t.typelem AND item.typarray = t.oid), "
            f"{_IS_PORTABLE} FROM pg_type t WHERE oid = {oid}"
        )
        if base:
            builtin = self._builtin(session, base, base_size)
        elif item:
            builtin = self._builtin(session, item, size)
            builtin = "text" if builtin.endswith("[]") else f"{builtin}[]"
        else:
            builtin = name if portable else "text"
        if oid < _FIRST_USER_OID:
            self._builtin_names[oid, size] = builtin
        return builtin
