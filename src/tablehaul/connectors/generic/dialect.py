"""Names, literals and the catalog, as a SQLAlchemy dialect has them."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime

import pyarrow as pa
import sqlalchemy as sa

from tablehaul.connectors.generic import types
from tablehaul.connectors.generic.session import GenericSession
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Session
from tablehaul.errors import UnsupportedError
from tablehaul.schema.names import NameRules, TableName
from tablehaul.schema.ordering import OrderKind
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import INSTANT, LOCAL_TIME, Native, ValueType
from tablehaul.schema.values import YEARS_1_TO_9999, Limits

MYSQL = ("mysql", "mariadb")
_LIMITS = Limits(
    days=YEARS_1_TO_9999,
    infinite_dates=False,
    end_of_day=False,
    nan=False,
    infinite_floats=False,
    nul_in_text=False,
)
# Text that is equal only if it is identical. The default keeps trailing blanks from being ignored.
_EXACT_TEXT = {
    **dict.fromkeys(MYSQL, "SHA2(CONVERT({} USING utf8mb4), 256)"),
    "mssql": "HASHBYTES('SHA2_256', CAST({} AS nvarchar(max)))",
    "postgresql": 'CAST({} AS text) COLLATE "C"',
    "sqlite": "{} COLLATE BINARY",
    "oracle": "{}",
}
# By the server's number for them, the types that have to be selected as something else to be exact.
_CHANGED_BY_DRIVERS: dict[str, dict[object, types.SqlType]] = {
    **{name: {4: sa.FLOAT()} for name in MYSQL},
    "postgresql": {
        700: sa.REAL(),
        # Intervals, documents, and arrays of them.
        **dict.fromkeys((1186, 1187, 114, 199, 3802, 3807), sa.types.NullType()),
    },
}


class GenericDialect(Dialect):
    engine = types.ENGINE

    def __init__(self, dialect: sa.Dialect) -> None:
        self.dialect, self.name = dialect, dialect.name.partition(".")[0]
        self.limits = replace(_LIMITS, empty_text=dialect.name != "oracle")  # type: ignore[misc]
        self.compares_times_as_text = self.name == "sqlite"
        # Microsoft's ODBC driver can garble two connections that one process reads at once.
        self.max_workers = 1 if self.name == "mssql" and dialect.driver != "pymssql" else None
        if self.name in MYSQL:
            self.quoted_pattern = r"""'(?:[^'\\]|\\.|'')*'|"(?:[^"\\]|\\.|"")*"|`(?:[^`]|``)*`"""  # type: ignore[misc]

    @property
    def longest_name(self) -> int:
        """Known for certain only after the first connection."""
        return 64 if self.name in MYSQL else self.dialect.max_identifier_length

    @property
    def column_names(self) -> NameRules:  # type: ignore[override]
        return NameRules(max_bytes=self.longest_name, ignores_case=True)

    def _unescaped(self, sql: str) -> str:
        """SQLAlchemy doubles `%` for drivers that take parameters, and none are passed here."""
        return sql.replace("%%", "%") if self.dialect.paramstyle in ("format", "pyformat") else sql

    def compiled(self, element: sa.ClauseElement) -> str:
        return self._unescaped(
            str(element.compile(dialect=self.dialect, compile_kwargs={"literal_binds": True}))
        )

    def quote(self, name: str) -> str:
        return self._unescaped(self.dialect.identifier_preparer.quote(name))

    def _text_literal(self, text: str) -> str:
        return self.compiled(sa.literal(text.replace("\0", ""), sa.Unicode()))

    def limited(self, select: str, rows: int, skipped: int = 0) -> str:
        if self.name == "mssql":
            return select.replace("SELECT", f"SELECT TOP {rows}", 1)
        has_limit = self.name not in ("oracle", "db2", "ibm_db_sa", "firebird")
        return (
            super().limited(select, rows)
            if has_limit
            else f"{select}\nFETCH FIRST {rows} ROWS ONLY"
        )

    def ascending(self, expression: str) -> str:
        return f"CASE WHEN {expression} IS NULL THEN 0 ELSE 1 END, {expression}"

    def same(self, one: str, other: str) -> str:
        return (
            f"(CASE WHEN {one} = {other} OR ({one} IS NULL AND {other} IS NULL) THEN 1 ELSE 0 END "
            f"= 1)"
        )

    def hashably_same(self, one: str, other: str) -> str:
        return f"({one} = {other} OR ({one} IS NULL AND {other} IS NULL))"

    def _exact(self, expression: str, type: ValueType) -> str:
        return (
            _EXACT_TEXT.get(self.name, "({} || '.')").format(expression)
            if type.is_text
            else expression
        )

    def fit(self, value: ValueType) -> ValueType:
        return types.parse(types.declare(value, self.dialect), self.dialect)

    def bound(self, kind: OrderKind, value: str) -> str:
        if kind in ("number", "text"):
            return super().bound(kind, value)
        moment = date.fromisoformat(value) if kind == "date" else datetime.fromisoformat(value)
        arrow = {"date": pa.date32(), "local": LOCAL_TIME, "instant": INSTANT}[kind]
        if isinstance(moment, datetime) and self.fit(ValueType(arrow)).arrow == LOCAL_TIME:
            moment = moment.replace(tzinfo=None)
        literal = self.compiled(sa.literal(moment, types.declare(ValueType(arrow), self.dialect)))
        # Some engines refuse more digits than they keep, even zeros.
        return re.sub(r"(\.\d*[1-9])0+'|\.0+'", r"\1'", literal)

    def ordered(self, column: Column, kind: OrderKind) -> str:
        """SQLite keeps times as text, in any of several spellings."""
        name = self.quote(column.name)
        if self.name != "sqlite" or kind in ("number", "text"):
            return name
        return f"{'date' if kind == 'date' else 'datetime'}({name})"

    def kept_clauses(self, session: Session, name: TableName) -> dict[str, str]:
        """By column, what MySQL's MODIFY drops unless it is repeated."""
        with self.inspecting(session) as inspector:
            columns = inspector.get_columns(name.name, name.schema)
        return {
            self._reflected(c["name"]): f" DEFAULT {c['default']}" * bool(c["default"])
            + " AUTO_INCREMENT" * bool(c.get("autoincrement"))
            + f" COMMENT {self.literal(c.get('comment'))}" * bool(c.get("comment"))
            for c in columns
        }

    def as_text(self, expression: str) -> str:
        return expression

    def cast(self, expression: str, type: types.SqlType) -> str:
        return self.compiled(sa.cast(sa.literal_column("X__"), type)).replace("X__", expression)

    def resolve_type(self, session: Session, name: str) -> ValueType:
        raise UnsupportedError(
            "this destination does not take `destination_type`; use `type` or `create_sql`"
        )

    @contextmanager
    def inspecting(self, session: Session) -> Iterator[sa.Inspector]:
        assert isinstance(session, GenericSession)
        # It warns of each type that it does not know, and those are read as text.
        warnings.filterwarnings("ignore", "Did not recognize type", sa.exc.SAWarning)
        with session.statement() as connection:
            yield sa.inspect(connection)

    def table_names(self, session: Session, prefix: TableName) -> list[str]:
        with self.inspecting(session) as inspector:
            if prefix.schema and prefix.schema not in inspector.get_schema_names():
                return []
            return [
                name
                for name in inspector.get_table_names(prefix.schema)
                if name.startswith(prefix.name)
            ]

    def describe_query(self, session: Session, relation: str) -> list[Column]:
        """Drivers have no common way to tell a result's types."""
        assert isinstance(session, GenericSession)
        unknown = ValueType(pa.string(), "dynamic", native=Native(self.engine, "any", "any"))
        changed = _CHANGED_BY_DRIVERS.get(self.name, {})
        return [
            Column(
                name,
                types.parse(changed[code], self.dialect)
                if changed and code in changed
                else unknown,
            )
            for name, code in session.type_codes(f"SELECT * FROM {relation} WHERE 1 = 0")
        ]

    def column_defaults(self, session: Session, table: TableName) -> dict[str, str]:
        with self.inspecting(session) as inspector:
            columns = inspector.get_columns(table.name, table.schema)
        return {self._reflected(c["name"]): str(c["default"]) for c in columns if c.get("default")}

    def unlike_default(self, column: Column, default: str) -> str:
        return f"{self.quote(column.name)} <> {default}"

    def describe(self, session: Session, name: TableName) -> Table | None:
        with self.inspecting(session) as inspector:
            if (
                name.schema and name.schema not in inspector.get_schema_names()
            ) or not inspector.has_table(name.name, name.schema):
                return None
            columns = tuple(
                Column(
                    self._reflected(c["name"]),
                    types.parse(c["type"], self.dialect),
                    c["nullable"],
                    c.get("comment"),
                    "computed" in c,
                )
                for c in inspector.get_columns(name.name, name.schema)
            )
            if name.name in inspector.get_view_names(name.schema):
                return Table(name, columns, kind="view")
            key = inspector.get_pk_constraint(name.name, name.schema)["constrained_columns"]
        is_enforced = self.name in (*MYSQL, "postgresql", "sqlite", "oracle", "firebird")
        return Table(
            name,
            columns,
            tuple(map(self._reflected, key)),
            may_repeat_key=not is_enforced,
            may_have_triggers=True,
        )

    def _reflected(self, name: str) -> str:
        """MySQL's dialect leaves a name's backticks doubled."""
        return name.replace("``", "`") if self.name in MYSQL else str(name)

    def identity(self, url: sa.URL) -> frozenset[str]:
        return frozenset(
            {f"{self.name}:{url.host}:{url.port}:{url.database}:{url.query.get('service_name')}"}
        )
