"""A store is a database as the suite sees it: through its ordinary driver, never tablehaul."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any, ClassVar

import duckdb

import tablehaul
from tablehaul.testing.samples import Row, Type, canonical_rows

Columns = Mapping[str, Type]


class Store(ABC):
    """An empty database or folder. To be a source in the suite, it is a `SqlStore`."""

    url: str
    # Values that it cannot hold, of: "nan", "infinity", "infinite date", "nul", "long text".
    # The suite checks that it refuses exactly these.
    lacks: ClassVar[frozenset[str]] = frozenset()
    # How many rows the engine keeps in memory at once, however wide they are.
    rows_held: ClassVar[int] = 0
    is_whole_after_a_kill: ClassVar[bool] = True  # even before the next run

    @abstractmethod
    def tables(self) -> list[str]:
        """All of them, tablehaul's own included."""

    @abstractmethod
    def read(self, table: str) -> tuple[list[str], list[Row]]:
        """The names of the columns, and the rows."""

    def name_for(self, table: str) -> str:
        """What a table is called here, if its name has characters that the store forbids."""
        return table

    def column_for(self, name: str) -> str:
        """What a column of the table that was last read is called here."""
        return name

    def rows(self, table: str) -> list[Row]:
        return sorted(self.read(table)[1], key=lambda row: [(v is None, v) for v in row])


class SqlStore(Store):
    # Declarations by `Type.name`, which may use {precision} and {scale}.
    types: ClassVar[Mapping[str, str]]
    placeholder: ClassVar[str] = "?"
    quote_mark: ClassVar[str] = '"'

    @abstractmethod
    def connect(self) -> Any:
        """A new DB-API connection in autocommit mode."""

    def quote(self, name: str) -> str:
        return (
            self.quote_mark + name.replace(self.quote_mark, self.quote_mark * 2) + self.quote_mark
        )

    def adapt(self, value: Any) -> Any:
        """A value as the driver wants it."""
        return value

    def sql(self, *statements: str) -> list[Row]:
        """Run them on one connection, and return the last one's rows."""
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            return list(map(tuple, cursor.fetchall())) if cursor.description else []

    def read(self, table: str) -> tuple[list[str], list[Row]]:
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            cursor.execute(f"SELECT * FROM {self.quote(table)}")
            return [column[0] for column in cursor.description], list(cursor.fetchall())

    def create(
        self, table: str, columns: Columns, rows: Sequence[Row], key: Sequence[str] = ()
    ) -> None:
        parts = [
            f"{self.quote(name)} {self.types[type.name].format(**vars(type))}"
            for name, type in columns.items()
        ]
        if key:
            parts.append(f"PRIMARY KEY ({', '.join(map(self.quote, key))})")
        self.sql(f"CREATE TABLE {self.quote(table)} ({', '.join(parts)})")
        self.insert(table, rows)

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        if not rows:
            return
        name = self.quote(table).replace("%", "%%" if self.placeholder == "%s" else "%")
        places = ", ".join([self.placeholder] * len(rows[0]))
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            cursor.execute("BEGIN")
            for row in rows:
                cursor.execute(f"INSERT INTO {name} VALUES ({places})", list(map(self.adapt, row)))
            cursor.execute("COMMIT")

    def fill(self, table: str, rows: int, text: str) -> None:
        """A table of `id` 1 to `rows`, `amount` 0 and `filler`, which is `text` in every row."""
        columns = {"id": Type("int64"), "amount": Type("int64"), "filler": Type("text")}
        self.create(table, columns, [(1, 0, text)], key=["id"])
        name, doublings, count = self.quote(table), [], 1
        while count < rows:
            doublings.append(
                f"INSERT INTO {name} SELECT id + {count}, amount, filler FROM {name} "
                f"WHERE id <= {rows - count}"
            )
            count *= 2
        self.sql(*doublings, *self.analyze(name))

    def analyze(self, table: str) -> list[str]:
        """Statements that bring the catalog's idea of a table's size up to date."""
        return []

    def rewrite(self, table: str) -> list[str]:
        """For `ServerReadingTests`: statements that rewrite a `fill` table, rows unchanged."""
        return [
            f"ALTER TABLE {table} ALTER COLUMN amount TYPE {self.types[name]}"
            for name in ("int32", "int64")
        ]

    def reader_url(self, password: str) -> str:
        """For `ServerReadingTests`: make a user that may only SELECT.

        Returns its URL, with `{password}` in place of the password.
        """
        raise AssertionError(f"{type(self).__name__} has no users")


class DuckdbStore(SqlStore):
    """The other end for testing a new source or destination."""

    rows_held = 2048
    types: ClassVar[Mapping[str, str]] = {
        "boolean": "BOOLEAN",
        "int16": "SMALLINT",
        "int32": "INTEGER",
        "int64": "BIGINT",
        "float32": "FLOAT",
        "float64": "DOUBLE",
        "decimal": "DECIMAL({precision}, {scale})",
        "text": "VARCHAR",
        "varchar": "VARCHAR",
        "binary": "BLOB",
        "date": "DATE",
        "time": "TIME",
        "timestamp": "TIMESTAMP",
        "instant": "TIMESTAMPTZ",
        "uuid": "UUID",
        "json": "JSON",
    }

    def __init__(self, path: Path) -> None:
        self.path = path
        self.url = f"duckdb:///{path}"

    def connect(self) -> Any:
        connection = duckdb.connect(self.path, config={"autoinstall_known_extensions": False})
        connection.execute("SET GLOBAL TimeZone = 'UTC'")
        return connection

    def adapt(self, value: Any) -> Any:
        # The driver takes NaN for NULL, and a long decimal for a float.
        if isinstance(value, Decimal):
            return f"{value:f}"
        return repr(value) if isinstance(value, float) else value

    def tables(self) -> list[str]:
        return [name for (name,) in self.sql("SELECT table_name FROM duckdb_tables()")]


def copy(source: Store, destination: Store, **options: Any) -> tablehaul.Result:
    return tablehaul.copy(source.url, destination.url, **options).raise_for_failure()


def assert_holds(store: Store, table: str, columns: Columns, rows: Sequence[Row]) -> None:
    names, found = store.read(table)
    types = list(columns.values())
    assert names == list(map(store.column_for, columns))
    assert len(found) == len(rows)
    for actual, expected in zip(
        canonical_rows(found, types), canonical_rows(rows, types), strict=True
    ):
        assert actual == expected


def staging_left(store: Store) -> list[str]:
    return [name for name in store.tables() if name.startswith("_tablehaul_stage")]
