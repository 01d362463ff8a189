"""The built-in engines as the conformance suite sees them, through their ordinary drivers."""

import glob
import secrets
import shutil
import sqlite3
import struct
from contextlib import closing, contextmanager
from datetime import date, datetime, time
from decimal import Decimal
from typing import ClassVar
from urllib.parse import unquote, urlsplit

import psycopg
import pyarrow.parquet as pq
import pymysql
from psycopg.types.string import TextLoader

from tablehaul.testing import SqlStore, Store


class ServerStore(SqlStore):
    """A new database on a server."""

    placeholder = "%s"
    drop_options = ""

    def __init__(self, url):
        self.url = url
        self.parts = urlsplit(url)
        self.database = self.parts.path[1:]

    @classmethod
    @contextmanager
    def on(cls, server_url):
        server, name = cls(server_url), f"test_{secrets.token_hex(5)}"
        server.sql(f"CREATE DATABASE {name}")
        try:
            yield cls(server.parts._replace(path=f"/{name}").geturl())
        finally:
            server.sql(f"DROP DATABASE {name}{cls.drop_options}")

    def url_as(self, user):
        host = self.parts.netloc.rpartition("@")[2]
        return self.parts._replace(netloc=f"{user}:{{password}}@{host}").geturl()


class PostgresStore(ServerStore):
    lacks = frozenset({"nul"})
    drop_options = " WITH (FORCE)"
    types: ClassVar = {
        "boolean": "boolean",
        "int16": "smallint",
        "int32": "integer",
        "int64": "bigint",
        "float32": "real",
        "float64": "double precision",
        "decimal": "numeric({precision}, {scale})",
        "text": "text",
        "varchar": "varchar({precision})",
        "binary": "bytea",
        "date": "date",
        "time": "time",
        "timestamp": "timestamp",
        "instant": "timestamptz",
        "uuid": "uuid",
        "json": "json",
    }

    def connect(self):
        connection = psycopg.connect(self.url, autocommit=True)
        connection.execute(
            "SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET extra_float_digits = 1; "
            "SET IntervalStyle = 'postgres'; SET bytea_output = 'hex'"
        )
        connection.adapters.register_loader("json", TextLoader)
        connection.adapters.register_loader("float4", _Float4Loader)
        return connection

    def tables(self):
        rows = self.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        return [name for (name,) in rows]

    def analyze(self, table):
        return [f"ANALYZE {table}"]

    def reader_url(self, password):
        user = f"reader_{self.database}"
        self.sql(
            f"CREATE USER {user} PASSWORD '{password}'",
            f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {user}",
        )
        return self.url_as(user)

    def column_types(self, table):
        return dict(
            self.sql(
                "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute "
                f"WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped"
            )
        )


class _Float4Loader(psycopg.adapt.Loader):
    """The server prints the shortest text that gives the same float32, not the same float64."""

    def load(self, data):
        return struct.unpack("f", struct.pack("f", float(bytes(data))))[0]


class MysqlStore(ServerStore):
    lacks = frozenset({"nan", "infinity", "infinite date"})
    quote_mark = "`"
    types: ClassVar = PostgresStore.types | {
        "float32": "float",
        "text": "longtext",
        "varchar": "varchar({precision}) COLLATE utf8mb4_bin",
        "binary": "longblob",
        "time": "time(6)",
        "timestamp": "datetime(6)",
        "instant": "timestamp(6) NULL",
        "uuid": "char(36)",
    }

    def connect(self):
        return pymysql.connect(
            host=self.parts.hostname,
            port=self.parts.port,
            user=self.parts.username,
            password=unquote(self.parts.password),
            database=self.database,
            autocommit=True,
            ssl_disabled=True,
            init_command="SET time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES', "
            "sql_select_limit = 1000000000",
        )

    def adapt(self, value):
        return value.replace(tzinfo=None) if isinstance(value, datetime) else value

    def read(self, table):
        # The server prints a FLOAT to six digits only.
        types = self.column_types(table)
        columns = (self.quote(n) + " * 1e0" * (type == "float") for n, type in types.items())
        return list(types), self.sql(f"SELECT {', '.join(columns)} FROM {self.quote(table)}")

    def column_types(self, table):
        return {row[0]: row[1] for row in self.sql(f"SHOW COLUMNS FROM {self.quote(table)}")}

    def tables(self):
        return [name for (name,) in self.sql("SHOW TABLES")]

    def analyze(self, table):
        return [f"ANALYZE TABLE {table}"]

    def rewrite(self, table):
        return [f"ALTER TABLE {table} FORCE, ALGORITHM = COPY"]

    def reader_url(self, password):
        user = f"reader_{self.database}"
        self.sql(
            f"CREATE USER {user} IDENTIFIED BY '{password}'",
            f"GRANT SELECT ON {self.database}.* TO {user}",
        )
        return self.url_as(user)


class SqliteStore(SqlStore):
    lacks = frozenset({"nan", "infinite date"})
    types: ClassVar = PostgresStore.types | {
        "decimal": "DECIMAL_TEXT",
        "binary": "BLOB",
        "instant": "TIMESTAMP",
    }

    def __init__(self, path):
        self.path = path
        self.url = f"sqlite:///{path}"

    def connect(self):
        connection = sqlite3.connect(self.path, isolation_level=None)
        connection.execute("PRAGMA synchronous = OFF")
        return connection

    def adapt(self, value):
        if isinstance(value, Decimal):
            return f"{value:f}"
        return str(value) if isinstance(value, date | time) else value

    def tables(self):
        return [n for (n,) in self.sql("SELECT name FROM sqlite_master WHERE type = 'table'")]


class ParquetStore(Store):
    is_whole_after_a_kill = False
    lacks = frozenset({"infinite date"})

    def __init__(self, path):
        self.path = path
        self.url = str(path)

    def tables(self):
        root = self.local_copy()
        staged = [f"_tablehaul_stage_{p.name}" for p in root.glob("_tablehaul/*/staging/*")]
        return [path.name for path in root.glob("*")] + staged

    def name_for(self, table):
        if "\\" not in table:
            return table
        [folder] = self.path.glob(glob.escape(table.replace("\\", "_")) + "_??????")
        return folder.name

    def local_copy(self):
        return self.path

    def files(self, table):
        """Their sizes, by their names within the table's folder."""
        folder = self.local_copy() / table
        return {
            str(p.relative_to(folder)): p.stat().st_size for p in folder.rglob("*") if p.is_file()
        }

    def put(self, name, content):
        (self.path / name).write_bytes(content)

    def arrow(self, table):
        return pq.read_table(self.local_copy() / table)

    def read(self, table):
        content = self.arrow(table)
        return content.column_names, list(
            zip(*(c.to_pylist() for c in content.columns), strict=True)
        )


class S3Store(ParquetStore):
    """A new bucket. It is looked at through a copy on disk."""

    def __init__(self, path):
        import boto3

        super().__init__(path)
        self.bucket = boto3.resource("s3").create_bucket(Bucket=f"test-{secrets.token_hex(5)}")
        self.url = f"s3://{self.bucket.name}/lake"

    def put(self, name, content):
        self.bucket.put_object(Key=f"lake/{name}", Body=content)

    def local_copy(self):
        shutil.rmtree(self.path, ignore_errors=True)
        for each in self.bucket.objects.all():
            path = self.path / each.key.removeprefix("lake/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(each.get()["Body"].read())
        return self.path


@contextmanager
def in_transaction(store, *statements):
    """Another session, in the middle of a transaction."""
    with closing(store.connect()) as connection:
        cursor = connection.cursor()
        for statement in ("BEGIN", *statements):
            cursor.execute(statement)
        yield cursor
