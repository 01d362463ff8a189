"""BigQuery's names, literals and catalog."""

import re

from tablehaul.connectors.bigquery import types
from tablehaul.connectors.bigquery.session import BigquerySession
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.session import Session
from tablehaul.errors import UnsupportedError
from tablehaul.schema.names import NameRules, TableName
from tablehaul.schema.ordering import OrderKind
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import ValueType
from tablehaul.schema.values import YEARS_1_TO_9999, Limits

_TIME_TYPES = {"instant": "TIMESTAMP", "local": "DATETIME", "date": "DATE"}
_ESCAPES = {"\n": "n", "\r": "r", "\0": "x00"}
# What ALTER can make of each.
_WIDER = {
    "INT64": ("NUMERIC", "BIGNUMERIC", "FLOAT64"),
    "NUMERIC": ("NUMERIC", "BIGNUMERIC"),
    "BIGNUMERIC": ("BIGNUMERIC",),
    "STRING": ("STRING",),
    "BYTES": ("BYTES",),
}


def _enclosed(text: str, mark: str) -> str:
    return (
        mark
        + re.sub(rf"[\\\n\r\0{mark}]", lambda found: "\\" + _ESCAPES.get(found[0], found[0]), text)
        + mark
    )


class BigqueryDialect(Dialect):
    engine = types.ENGINE
    quote_mark = "`"
    comment_pattern = r"(?:--|#)[^\n\r]*|/\*.*?\*/"
    quoted_pattern = "|".join(
        rf"{mark}(?:(?!{mark})[^\\]|\\.)*{mark}" for mark in ("'''", '"""', "'", '"', "`")
    )
    longest_literal = 300_000
    limits = Limits(days=YEARS_1_TO_9999, infinite_dates=False, end_of_day=False)
    column_names = NameRules(
        max_characters=300,
        ignores_case=True,
        forbidden=r"[^\w &%=+:'<>#|-]",
        reserved=(
            "(?is)(_table_|_file_|_partition|_row_timestamp|__root__|_colidentifier|_change_).*"
        ),
    )

    def quote(self, name: str) -> str:
        return _enclosed(name, "`")

    def scanned(self, name: TableName) -> str:
        """A column that is named like its table would be taken for the whole row."""
        return f"{self.table(name)} AS tablehaul__row"

    def _text_literal(self, text: str) -> str:
        return _enclosed(text, "'")

    def fit(self, value: ValueType) -> ValueType:
        return types.parse(types.declare(value))

    def can_convert(self, old: ValueType, new: ValueType) -> bool:
        return types.family(new) in _WIDER.get(types.family(old), ())

    def bound(self, kind: OrderKind, value: str) -> str:
        """A bare number with a point would be a float."""
        literal = super().bound(kind, value)
        if kind == "number" and not re.fullmatch(r"-?\d{1,18}", literal):
            return f"BIGNUMERIC '{literal}'"
        return f"{_TIME_TYPES[kind]} {literal}" if kind in _TIME_TYPES else literal

    def as_text(self, expression: str) -> str:
        return f"CAST({expression} AS STRING)"

    def _exact(self, expression: str, type: ValueType) -> str:
        return f"TO_JSON_STRING({expression})"

    def hashably_same(self, one: str, other: str) -> str:
        return f"TO_JSON_STRING({one}) = TO_JSON_STRING({other})"

    def resolve_type(self, session: Session, name: str) -> ValueType:
        return types.parse(name)

    def table_names(self, session: Session, prefix: TableName) -> list[str]:
        assert isinstance(session, BigquerySession)
        return [name for name in session.table_names(prefix) if name.startswith(prefix.name)]

    def describe_query(self, session: Session, relation: str) -> list[Column]:
        raise UnsupportedError("BigQuery is only a destination")

    def column_defaults(self, session: Session, table: TableName) -> dict[str, str]:
        assert isinstance(session, BigquerySession)
        found = session.table(table)
        defaults = ((f.name, f.default_value_expression) for f in (found.schema if found else ()))
        return {name: default for name, default in defaults if default}

    def unlike_default(self, column: Column, default: str) -> str:
        return f"TO_JSON_STRING({self.quote(column.name)}) <> TO_JSON_STRING({default})"

    def describe(self, session: Session, name: TableName) -> Table | None:
        assert isinstance(session, BigquerySession)
        if (table := session.table(name)) is None:
            return None
        columns = tuple(
            Column(
                field.name,
                types.of_field(field),
                field.mode != "REQUIRED",
                field.description or None,
            )
            for field in table.schema
        )
        return Table(
            name,
            columns,
            (),
            table.description or None,
            "table" if table.table_type == "TABLE" else "view",
            table.num_rows,
        )
