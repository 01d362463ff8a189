"""What sources share whose records can be asked for only once, and from some cursor value on."""

import hashlib
import pickle
import tempfile
import threading
from abc import abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from io import BytesIO
from itertools import groupby
from typing import Any
from urllib.parse import parse_qsl

import pyarrow as pa

from tablehaul.config.secrets import logins_in, names_a_login, remember_password
from tablehaul.config.tables import TableSettings
from tablehaul.config.urls import Address
from tablehaul.connectors.messages import Catalog, Selection, Window
from tablehaul.connectors.protocols import Context, Snapshot, StreamSource
from tablehaul.connectors.records.parts import Part
from tablehaul.connectors.records.snapshot import RecordSnapshot
from tablehaul.connectors.records.unpacking import blaming
from tablehaul.errors import CancelledError, ConnectorError, TablehaulError, file_errors
from tablehaul.formats.base import MOST_LEVELS, Input, Records
from tablehaul.formats.batches import of_batch, of_objects
from tablehaul.formats.naming import ColumnNames
from tablehaul.schema.names import TableName, digest
from tablehaul.schema.ordering import as_python
from tablehaul.schema.tables import Listing
from tablehaul.schema.values import BATCH_ROWS, pieces_of

Since = datetime | date | int | Decimal | str | None


class Streams(StreamSource):
    """The records are kept in a nameless file, so that all are seen before any is typed."""

    def __init__(self, address: Address, context: Context) -> None:
        self.address, self.context = address, context
        self.interrupted = threading.Event()

    @staticmethod
    def origin_of(address: Address) -> str:
        """A path or an option may choose the account. Neither is spelled out: it may be a key."""
        chosen = sorted(option for option in _options(address) if not names_a_login(option[0]))
        if address.path or not (chosen or address.database):
            return str(address)
        return f"{replace(address, database=None)}#{digest(address.database, chosen, size=8)}"

    def account(self, settings: TableSettings) -> str:
        address, http = self.address, settings.http
        secrets = {"token": http.token, "password": http.password, **http.headers}
        given = [
            {"password": address.password, **dict(_options(address))},
            {name: value.get_secret_value() for name, value in secrets.items() if value},
            http.params,
            settings.options,
        ]
        logins = sorted(filter(None, [http.user or address.user, *logins_in(given)]))
        if settings.account or not logins:
            return digest(settings.account, size=6)
        # Slow and short, so that it is of little help in guessing a password.
        salt = self.origin_of(address).encode()
        return hashlib.scrypt(repr(logins).encode(), salt=salt, n=2**14, r=8, p=1, dklen=3).hex()

    def tables(self) -> Iterable[str]:
        """With none, any name is one."""
        return ()

    @abstractmethod
    def parts(
        self, table: str, settings: TableSettings, since: Since, names: ColumnNames
    ) -> Iterator[Part]: ...

    def catalog(self) -> Catalog:
        listings = tuple(Listing(TableName(name, "main"), "table", 0) for name in self.tables())
        return Catalog("main", listings, frozenset(), only_table=None if listings else "rows")

    def interrupt(self) -> None:
        self.interrupted.set()

    def close(self) -> None:
        """Nothing stays open between tables."""

    @contextmanager
    def snapshot(self, selection: Selection, readers: int) -> Iterator[Snapshot]:
        assert selection.records is not None
        settings = selection.records.settings
        inputs: list[Input] = []
        for login in logins_in(settings.options):
            remember_password(login)

        def parts(_: Selection, names: ColumnNames) -> Generator[Part, None, None]:
            if inputs:
                spool.seek(0)
                yield from (Part(pickle.load(spool), file) for file in inputs)
                return
            since = _since(selection.window, settings)
            for part in self.parts(selection.table.name, settings, since, names):
                if self.interrupted.is_set():
                    raise CancelledError
                records = part.records()
                with file_errors(tempfile.gettempdir()):
                    pickle.dump(records, spool)
                inputs.append(part.input)
                yield replace(part, piece=records)

        with (
            tempfile.TemporaryFile() as spool,
            closing(RecordSnapshot(selection, parts, 1, is_thorough=True)) as snapshot,
        ):
            yield snapshot


def _options(address: Address) -> Iterable[tuple[str, str]]:
    return parse_qsl(address.query) or address.options.items()


def _since(window: Window | None, settings: TableSettings) -> Since:
    """By the earlier of the two clocks, since a source may go by either and ignore the offset."""
    if window is None or window.low is None:
        return None
    since, own = (
        as_python(window.cursor.kind, window.low),
        settings.columns.get(window.cursor.column),
    )
    if (zone := (own and own.timezone) or settings.timezone) and window.cursor.kind == "instant":
        local = pa.scalar(since, pa.timestamp("us", zone)).as_py()
        return local if local.utcoffset() < timedelta(0) else since
    return since


def _frozen(value: Any, level: int = 0) -> Any:
    if level > MOST_LEVELS or isinstance(value, str | int | None):
        return value
    if isinstance(value, Mapping):
        return {key: _frozen(item, level + 1) for key, item in value.items()}
    return [_frozen(item, level + 1) for item in value] if isinstance(value, list) else value


class RowSource(Streams):
    """The easy way to a source plugin: give `tables` and `rows`."""

    @abstractmethod
    def rows(self, table: str, settings: TableSettings, since: Since) -> Iterable[Any]:
        """Dicts, lists of them, or Arrow batches or tables: at least those from `since` up."""

    def parts(
        self, table: str, settings: TableSettings, since: Since, names: ColumnNames
    ) -> Iterator[Part]:
        file, count = Input(table, BytesIO(), settings, names), 0

        def numbered(rows: Iterable[Any]) -> Iterator[tuple[int, Any, int]]:
            nonlocal count
            for row in rows:
                if self.interrupted.is_set():
                    raise CancelledError
                # A copy, since a generator may fill the same dict again.
                yield (count := count + 1), _frozen(row), 0

        with blaming(table):
            for is_arrow, items in groupby(
                self._items(table, settings, since), lambda item: isinstance(item, pa.RecordBatch)
            ):
                if not is_arrow:
                    yield from (
                        Part(records, file)
                        for records in of_objects(file, numbered(items), "record")
                    )
                for batch in items if is_arrow else ():
                    yield Part(of_batch(file, batch, count), file)
                    count += batch.num_rows
        yield Part(Records({}, pa.array([], pa.int64())), file)

    def _items(self, table: str, settings: TableSettings, since: Since) -> Iterator[Any]:
        try:
            rows = self.rows(table, settings, since)
            for item in (
                [rows] if hasattr(rows, "__arrow_c_stream__") or isinstance(rows, Mapping) else rows
            ):
                if hasattr(item, "__arrow_c_stream__"):
                    for batch in pa.RecordBatchReader.from_stream(item):
                        yield from pieces_of(batch, BATCH_ROWS)
                else:
                    yield from item if isinstance(item, list) else [item]
        except TablehaulError:
            raise
        except (Exception, SystemExit) as error:
            raise ConnectorError(
                f"{table} raised {type(error).__name__}: {error}. --debug shows where."
            ) from error
