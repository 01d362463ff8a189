"""MySQL's names, literals and catalog."""

import re
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from tablehaul.connectors.mysql import types
from tablehaul.connectors.mysql.session import MysqlSession
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Session
from tablehaul.schema.names import OWN_PREFIX, NameRules, TableName
from tablehaul.schema.ordering import TIME_KINDS, OrderKind, greatest
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import ValueType
from tablehaul.schema.values import YEARS_0_TO_9999, Limits

ILLEGAL_IN_NAMES = r"[\U00010000-\U0010ffff]|\s\Z"

# A row may declare 65,535 bytes, and InnoDB keeps about 8,000 in its page. Long text counts little.
_ROW_BYTES = 60_000
_PAGE_BYTES = 7_500
_LEAST_IN_PAGE = 41
_LONGEST_KEPT_IN_PAGE = 255


class MysqlDialect(Dialect):
    engine = types.ENGINE
    quote_mark = "`"
    comment_pattern = r"(?:#|--(?=[\x01-\x20]|\Z))[^\n]*|/\*.*?\*/"
    quoted_pattern = r"""'(?:[^'\\]|\\.|'')*'|"(?:[^"\\]|\\.|"")*"|`(?:[^`]|``)*`"""
    integer_division = "DIV"
    foreign_keys_query = (
        "SELECT constraint_schema, table_name, unique_constraint_schema, referenced_table_name "
        "FROM information_schema.referential_constraints"
    )
    ignore_duplicate = "ON DUPLICATE KEY UPDATE state_key = state_key"
    limits = Limits(
        days=YEARS_0_TO_9999,
        infinite_dates=False,
        nan=False,
        infinite_floats=False,
        negative_zero=False,
    )
    column_names = NameRules(
        max_characters=64,
        ignores_case=True,
        forbidden=ILLEGAL_IN_NAMES,
        reserved="(?i)db_row_id|db_trx_id|db_roll_ptr",
    )
    is_mariadb = False  # set by the first connection

    def _text_literal(self, text: str) -> str:
        return super()._text_literal(text.replace("\\", "\\\\"))

    def ascending(self, expression: str) -> str:
        return expression

    def same(self, one: str, other: str) -> str:
        return f"{one} <=> {other}"

    def fit(self, value: ValueType) -> ValueType:
        return types.parse(types.declare(value, is_mariadb=self.is_mariadb))

    def fit_all(self, values: Sequence[ValueType]) -> list[ValueType]:
        fitted = []
        in_row, in_page = 0, _LEAST_IN_PAGE * len(values)
        for value in map(self.fit, values):
            size = 4 * (value.length or 0) if value.is_text else 0
            page_size = size if size <= _LONGEST_KEPT_IN_PAGE else 0
            overflows_page = page_size > _LEAST_IN_PAGE and in_page + page_size > _PAGE_BYTES
            if size and (in_row + size > _ROW_BYTES or overflows_page):
                value, size, page_size = types.parse("longtext"), 0, 0
            in_row += size
            in_page += page_size
            fitted.append(value)
        return fitted

    def bound(self, kind: OrderKind, value: str) -> str:
        if kind == "text" and value == greatest(kind):
            return (
                f"({self.literal(value)} COLLATE utf8mb4_bin)"  # which no other character set has
            )
        return super().bound(kind, value.removesuffix("+00:00") if kind == "instant" else value)

    def as_text(self, expression: str) -> str:
        return f"CAST({expression} AS CHAR)"

    def is_missing(self, expression: str, kind: OrderKind) -> str:
        zero_date = f" OR {expression} < '0001-01-01'" if kind in TIME_KINDS else ""
        return super().is_missing(expression, kind) + zero_date

    def joinable(self, name: str, column: Column) -> str:
        """A subquery's values get an index only if they are short."""
        return self.exact(name, column.type)

    def row_hash(self, columns: Sequence[Column]) -> str:
        # Cell by cell, since a row may be longer than any string that the server will build.
        cells = (
            f"IFNULL(MD5({self.quote(c.name)}{' * 1e0' * pa.types.is_floating(c.type.arrow)}), '')"
            if c.type.kind != "opaque" or pa.types.is_floating(c.type.arrow)
            else f"IFNULL(MD5(HEX({self.quote(c.name)})), '')"
            for c in columns
        )
        return f"CAST(CONV(LEFT(MD5(CONCAT_WS(',', {', '.join(cells)})), 15), 16, 10) AS UNSIGNED)"

    def _number(self, column: Column) -> str:
        return f"CRC32({self.quote(column.name)})"

    def _exact(self, expression: str, type: ValueType) -> str:
        # Hashed, since sorting and grouping look only at the start of a long value.
        if type.is_text:
            return f"SHA2(CONVERT(CONCAT({expression}) USING utf8mb4), 256)"
        return f"SHA2({expression}, 256)" if pa.types.is_binary(type.arrow) else expression

    def resolve_type(self, session: Session, name: str) -> ValueType:
        """CAST knows only a few types, so a temporary table has to tell."""
        session.execute(f"CREATE TEMPORARY TABLE {OWN_PREFIX} (v {name})")
        declared = session.query(f"SHOW COLUMNS FROM {OWN_PREFIX}")[0][1]
        session.execute(f"DROP TEMPORARY TABLE {OWN_PREFIX}")
        return types.parse("json" if name.lower() == "json" else declared)

    def describe_query(self, session: Session, relation: str) -> list[Column]:
        assert isinstance(session, MysqlSession)
        session.query(f"SELECT * FROM {relation} LIMIT 0")
        fields = session.connection._result.fields
        return [Column(field.name, types.parse(types.of_result(field))) for field in fields]

    def _of_table(self, name: TableName, schema_column: str = "table_schema") -> str:
        # The catalog compares names without case unless it can look the table up directly.
        return (
            f"{schema_column} = {self.literal(name.schema)} "
            f"AND table_name = {self.literal(name.name)}"
        )

    def table_names(self, session: Session, prefix: TableName) -> list[str]:
        rows = session.query(
            "SELECT table_name FROM information_schema.tables "
            f"WHERE table_schema = {self.literal(prefix.schema)} "
            f"AND table_name LIKE {self.literal(prefix.name + '%')}"
        )
        return [name for (name,) in rows if name.startswith(prefix.name)]

    def storage_engine(self, session: Session, name: TableName) -> str | None:
        engine: str | None = session.value(
            f"SELECT engine FROM information_schema.tables WHERE {self._of_table(name)}"
        )
        return engine

    def time_of_definition(self, session: Session, name: TableName) -> str:
        """Empty for a table with partitions, which often gets a new one each day."""
        found = session.query(
            f"SELECT create_time FROM information_schema.tables WHERE {self._of_table(name)} "
            "AND create_options NOT LIKE '%partitioned%'"
        )
        return str(found[0][0]) if found else ""

    def definition_query(self, view: TableName) -> str:
        return f"SELECT view_definition FROM information_schema.views WHERE {self._of_table(view)}"

    def column_defaults(self, session: Session, table: TableName) -> dict[str, str]:
        rows = session.query(
            "SELECT column_name, CAST(column_default AS CHAR) FROM information_schema.columns "
            f"WHERE {self._of_table(table)} AND column_default <> 'NULL'"
        )
        # MySQL 8 leaves out the quotes of text, so an empty one would look like no default.
        return {name: default or "''" for name, default in rows}

    def unlike_default(self, column: Column, default: str) -> str:
        name = self.quote(column.name)
        return f"NOT ({name} <=> DEFAULT({name}))"

    def trigger_texts(self, session: Session, table: TableName) -> list[str]:
        rows = session.query(
            "SELECT CAST(action_statement AS CHAR) FROM information_schema.triggers "
            f"WHERE event_object_schema = {self.literal(table.schema)} "
            f"AND event_object_table = {self.literal(table.name)}"
        )
        return [text or "" for (text,) in rows]

    def describe(self, session: Session, name: TableName) -> Table | None:
        assert isinstance(session, MysqlSession)
        found = session.query(
            "SELECT table_type, table_rows, table_comment FROM information_schema.tables "
            f"WHERE {self._of_table(name)}"
        )
        if not found:
            return None
        [(kind, rows, comment)] = found
        columns = [
            Column(
                column,
                types.parse(re.sub(r" /\*.*\*/\Z", "", declared)),
                nullable == "YES",
                column_comment or None,
                bool(re.search("(VIRTUAL|STORED) GENERATED", extra)),
                None if re.fullmatch("utf.*|ucs2|latin1|None", str(encoding)) else encoding,
                has_zero_dates=declared.startswith(("date", "timestamp")),
            )
            for column, declared, nullable, column_comment, extra, encoding in session.query(
                "SELECT column_name, CAST(column_type AS CHAR), is_nullable, "
                "CAST(column_comment AS CHAR), extra, character_set_name "
                "FROM information_schema.columns "
                f"WHERE {self._of_table(name)} ORDER BY ordinal_position"
            )
        ]
        if session.is_mariadb and any(str(column.type) == "longtext" for column in columns):
            columns = self._with_json(session, name, columns)
        key = session.query(
            f"SELECT column_name FROM information_schema.statistics WHERE {self._of_table(name)} "
            "AND index_name = 'PRIMARY' ORDER BY seq_in_index"
        )
        names = {column.name for column in columns}
        is_view = kind.endswith("VIEW")
        return Table(
            name,
            tuple(columns),
            tuple(column for (column,) in key if column in names),
            None if is_view else comment or None,
            "view" if is_view else "table",
            rows,
            may_have_triggers=True,  # only some users are shown them
        )

    def _with_json(self, session: Session, name: TableName, columns: list[Column]) -> list[Column]:
        """MariaDB's JSON is LONGTEXT with a check."""
        checks = session.query(
            "SELECT check_clause FROM information_schema.check_constraints "
            f"WHERE {self._of_table(name, 'constraint_schema')}"
        )
        return [
            replace(column, type=types.parse("json"))
            if (f"json_valid({self.quote(column.name)})",) in checks
            else column
            for column in columns
        ]

    def leading_columns(self, session: Session, name: TableName) -> set[str]:
        rows = session.query(
            "SELECT column_name FROM information_schema.statistics "
            f"WHERE {self._of_table(name)} AND seq_in_index = 1"
        )
        return {column for (column,) in rows}
