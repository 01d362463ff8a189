"""Snowflake's names, literals and catalog."""

import re
from collections.abc import Sequence

import pyarrow as pa

from tablehaul.connectors.snowflake import types
from tablehaul.connectors.snowflake.session import SnowflakeSession
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Row, Session
from tablehaul.schema.names import NameRules, TableName
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import ValueType
from tablehaul.schema.values import YEARS_1_TO_9999, Limits

ORDINARY_NAME = r"[A-Za-z_][A-Za-z0-9_$]*"
_TIME_TYPES = {"instant": "TIMESTAMP_TZ", "local": "TIMESTAMP_NTZ", "date": "DATE"}


class SnowflakeDialect(Dialect):
    """Names are as the catalog has them."""

    engine = types.ENGINE
    bound_types = _TIME_TYPES
    comment_pattern = r"(?:--|//)[^\n\r]*|/\*.*?\*/"
    quoted_pattern = r"""\$\$.*?\$\$|'(?:[^'\\]|\\.|'')*'|"(?:[^"]|"")*\""""
    longest_literal = 500_000
    limits = Limits(
        days=YEARS_1_TO_9999,
        infinite_dates=False,
        end_of_day=False,
        text_bytes=types.TEXT_BYTES,
        binary_bytes=types.BINARY_BYTES,
    )
    # Short enough for a prefix, while a column changes its type.
    column_names = NameRules(
        max_characters=235,
        ignores_case=True,
        lowered=ORDINARY_NAME,
        reserved="current_(date|time|timestamp|user)|localtime(stamp)?",
    )

    def stored(self, name: str) -> str:
        """From tablehaul's spelling to the catalog's, or back."""
        return name

    def quote(self, name: str) -> str:
        return super().quote(self.stored(name))

    def _text_literal(self, text: str) -> str:
        return super()._text_literal(text.replace("\\", "\\\\"))

    def fit(self, value: ValueType) -> ValueType:
        return types.parse(types.declare(value))

    def row_hash(self, columns: Sequence[Column]) -> str:
        cells = (
            f"ST_ASEWKB({self.quote(c.name)})"
            if types.family(c.type) in ("GEOGRAPHY", "GEOMETRY")
            else self.quote(c.name)
            for c in columns
        )
        return f"BITAND(HASH({', '.join(cells)}), {2**60 - 1})"

    def _exact(self, expression: str, type: ValueType) -> str:
        """A float's text is rounded, and text has a collation."""
        is_plain_text = type.arrow == pa.string() and type.kind is None
        return f"TO_BINARY({expression}, 'UTF-8')" if is_plain_text else expression

    def _catalog(self, name: TableName, view: str) -> str:
        database = f"{self.quote(name.database)}." if name.database else ""
        return f"{database}information_schema.{view}"

    def has_schema(self, session: Session, home: TableName) -> bool:
        name = self.literal(self.stored(str(home.schema)))
        return bool(
            session.query(
                f"SELECT 1 FROM {self._catalog(home, 'schemata')} WHERE schema_name = {name}"
            )
        )

    def _tables(self, name: TableName) -> str:
        return (
            f"{self._catalog(name, 'tables')} WHERE table_schema = "
            f"{self.literal(self.stored(str(name.schema)))}"
        )

    def table_names(self, session: Session, prefix: TableName) -> list[str]:
        start = self.literal(self.stored(prefix.name))
        rows = session.query(
            f"SELECT table_name FROM {self._tables(prefix)} AND STARTSWITH(table_name, {start})"
        )
        return [self.stored(name) for (name,) in rows]

    def describe_query(self, session: Session, relation: str) -> list[Column]:
        assert isinstance(session, SnowflakeSession)
        return session.describe(f"SELECT * FROM {relation}")

    def columns(self, session: Session, name: TableName) -> list[Row]:
        """Name, type, kind, null?, default, key, unique, check, expression, comment, policy."""
        return [
            (self.stored(row[0]), *row[1:11])
            for row in session.query(f"DESCRIBE TABLE {self.table(name)}")
        ]

    def column_defaults(self, session: Session, table: TableName) -> dict[str, str]:
        found = ((column[0], column[4]) for column in self.columns(session, table))
        # It spells a counter as IDENTITY START 1 INCREMENT 1.
        return {name: re.sub("^IDENTITY.*", "IDENTITY()", sql) for name, sql in found if sql}

    def describe(self, session: Session, name: TableName) -> Table | None:
        found = session.query(
            f"SELECT table_type, row_count, comment FROM {self._tables(name)} "
            f"AND table_name = {self.literal(self.stored(name.name))}"
        )
        if not found:
            return None
        kind, rows, comment = found[0]
        described = self.columns(session, name)
        return Table(
            name,
            tuple(
                Column(c[0], types.parse(c[1]), c[3] == "Y", c[9] or None, bool(c[8]))
                for c in described
            ),
            tuple(c[0] for c in described if c[5] == "Y"),
            comment or None,
            "view" if "VIEW" in kind else "table",
            None if rows is None else int(rows),
            may_repeat_key=True,
        )


class LoadingDialect(SnowflakeDialect):
    """Ordinary names are stored in upper case, so that queries need not quote them.

    tablehaul spells those in lower case, and the reverse, which keeps every name within reach.
    """

    def stored(self, name: str) -> str:
        is_of_one_case = name in (name.lower(), name.upper())
        return name.swapcase() if is_of_one_case and re.fullmatch(ORDINARY_NAME, name) else name
