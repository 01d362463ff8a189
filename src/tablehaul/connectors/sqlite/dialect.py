"""SQLite's names, expressions and catalog."""

import re
from collections.abc import Sequence

from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Session
from tablehaul.connectors.sqlite.types import ENGINE, declare, parse
from tablehaul.schema.names import OWN_PREFIX, NameRules, TableName
from tablehaul.schema.ordering import TIME_KINDS, OrderKind
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import ValueType
from tablehaul.schema.values import YEARS_0_TO_9999, Limits


class SqliteDialect(Dialect):
    engine = ENGINE
    has_dynamic_columns = True
    foreign_keys_query = (
        'SELECT NULL, t.name, NULL, k."table" FROM sqlite_master AS t, '
        "pragma_foreign_key_list(t.name) AS k "
        "WHERE t.type = 'table'"
    )
    quote_mark = "`"
    compares_times_as_text = True
    row_address = "_rowid_"
    comment_pattern = r"--[^\n]*|/\*.*?\*/"
    quoted_pattern = r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`|\[[^]]*]"""
    limits = Limits(days=YEARS_0_TO_9999, infinite_dates=False, nan=False, negative_zero=False)
    column_names = NameRules(ignores_case=True)

    def exact_sum(self, expression: str) -> str:
        return f"exact_sum({expression})"

    def same(self, one: str, other: str) -> str:
        return f"{one} IS {other}"

    def fit(self, value: ValueType) -> ValueType:
        return parse(declare(value))

    def bound(self, kind: OrderKind, value: str) -> str:
        if kind in TIME_KINDS:
            return f"datetime({self.literal(value[:19])})"
        return super().bound(kind, value)

    def instant(self, value: str) -> str:
        return self.literal(value)

    def ordered(self, column: Column, kind: OrderKind) -> str:
        name = self.quote(column.name)
        if kind in TIME_KINDS:
            # In UTC, however it is spelled. Without its fraction, which SQLite would round.
            time = f"datetime(substr({name}, 1, 19) || ltrim(substr({name}, 20), '.0123456789'))"
            # It would take a number for a Julian day, and a time of day for one in 2000.
            return f"CASE WHEN {name} GLOB '[0-9][0-9][0-9][0-9]-*' THEN {time} END"
        return self.by_value(name, column.type)

    def by_value(self, expression: str, type: ValueType) -> str:
        return f"CAST({expression} AS NUMERIC)" if type.kind == "number" else expression

    def users_sql(self, sql: str) -> str:
        """SQLite takes a double-quoted name that it does not know for a string."""

        def unmistakable(piece: re.Match[str]) -> str:
            text = piece[0]
            return self.quote(text[1:-1].replace('""', '"')) if text[0] == '"' else text

        return re.sub(f"(?s){self.comment_pattern}|{self.quoted_pattern}", unmistakable, sql)

    def row_hash(self, columns: Sequence[Column]) -> str:
        # `quote` would end text at a NUL.
        names = (self.quote(column.name) for column in columns)
        cells = [
            f"iif(typeof({name}) = 'text', 't' || hex({name}), quote({name}))" for name in names
        ]
        while len(cells) > 1:
            cells = [
                f"({' || char(44) || '.join(cells[at : at + 20])})"
                for at in range(0, len(cells), 20)
            ]
        return f"text_hash({cells[0]})"

    def as_text(self, expression: str) -> str:
        return expression

    def _exact(self, expression: str, type: ValueType) -> str:
        return f"{expression} COLLATE BINARY"

    def resolve_type(self, session: Session, name: str) -> ValueType:
        return parse(name)

    def describe_query(self, session: Session, relation: str) -> list[Column]:
        # Only a view tells the declared types of a query's columns. The file is not touched.
        session.execute(f"CREATE TEMP VIEW {OWN_PREFIX} AS SELECT * FROM {relation}")
        rows = session.query(f"SELECT name, type FROM pragma_table_info('{OWN_PREFIX}')")
        session.execute(f"DROP VIEW temp.{OWN_PREFIX}")
        return [Column(name, parse(declared)) for name, declared in rows]

    def table_names(self, session: Session, prefix: TableName) -> list[str]:
        rows = session.query("SELECT name FROM sqlite_master WHERE type = 'table'")
        return [name for (name,) in rows if name.startswith(prefix.name)]

    def definition_query(self, view: TableName) -> str:
        return f"SELECT sql FROM sqlite_master WHERE name = {self.literal(view.name)}"

    def column_defaults(self, session: Session, table: TableName) -> dict[str, str]:
        columns = f"pragma_table_xinfo({self.literal(table.name)})"
        return dict(session.query(f"SELECT name, dflt_value FROM {columns} WHERE dflt_value <> ''"))

    def unlike_default(self, column: Column, default: str) -> str:
        return f"{self.quote(column.name)} IS NOT ({default})"

    def trigger_texts(self, session: Session, table: TableName) -> list[str]:
        rows = session.query(
            "SELECT sql FROM sqlite_master WHERE type = 'trigger' "
            f"AND tbl_name = {self.literal(table.name)} COLLATE NOCASE"
        )
        return [text for (text,) in rows]

    def describe(self, session: Session, name: TableName) -> Table | None:
        literal = self.literal(name.name)
        found = session.query(f"SELECT type, strict FROM pragma_table_list({literal})")
        if not found:
            return None
        [(kind, strict)] = found
        rows = session.query(
            f'SELECT name, type, "notnull", pk, hidden FROM pragma_table_xinfo({literal}) '
            "WHERE hidden <> 1"
        )
        key = tuple(row[0] for row in sorted(rows, key=lambda row: row[3]) if row[3])
        columns = tuple(
            Column(
                column,
                # Outside a strict table, ANY would turn text into numbers.
                parse("" if strict and declared.upper() == "ANY" else declared),
                nullable=not (not_null or (key == (column,) and declared.upper() == "INTEGER")),
                generated=hidden > 1,
            )
            for column, declared, not_null, _, hidden in rows
        )
        return Table(
            name,
            columns,
            key,
            kind="view" if kind == "view" else "table",
            may_have_triggers=bool(self.trigger_texts(session, name)),
        )
