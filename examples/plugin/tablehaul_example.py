"""One plugin of each kind. pyproject.toml gives them their names."""

import sys
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tablehaul import ConfigError
from tablehaul.extension import (
    Address,
    Context,
    FolderDestination,
    Format,
    Input,
    Records,
    RowSource,
    TableSettings,
    Writer,
    WriteSettings,
    events,
    of_batch,
)


class Calendar(RowSource):
    """`url: calendar://?from=2025-01-01&to=2025-12-31` has the table `days`."""

    engine = "calendar"

    def tables(self) -> list[str]:
        return ["days"]

    def rows(self, table: str, settings: TableSettings, since: Any) -> Iterator[dict[str, Any]]:
        first, last = (date.fromisoformat(self.address.options[end]) for end in ("from", "to"))
        day = max(first, since or first)
        while day <= last:
            yield {"day": day, "week": day.isocalendar().week, "is_weekend": day.weekday() > 4}
            day += timedelta(days=1)


class ArrowStream(Format):
    """`format: arrows`, or a file ending in .arrows, in any storage and compression."""

    extension = "arrows"

    def read(self, file: Input) -> Iterator[Records]:
        stream, count = pa.ipc.open_stream(file.stream), 0
        yield of_batch(file, pa.RecordBatch.from_pylist([], stream.schema), 0)
        for batch in stream:
            yield of_batch(file, batch, count)
            count += batch.num_rows

    def writer(self, sink: pa.NativeFile, schema: pa.Schema, settings: WriteSettings) -> Writer:
        return ArrowWriter(sink, schema)


class ArrowWriter(Writer):
    def __init__(self, sink: pa.NativeFile, schema: pa.Schema) -> None:
        self._stream = pa.ipc.new_stream(sink, schema)

    def write(self, batch: pa.RecordBatch) -> None:
        self._stream.write_batch(batch)

    def close(self) -> None:
        self._stream.close()


class ArrowFolder(FolderDestination):
    """`destination: arrow:///absolute/path`."""

    default_format = "arrows"

    def __init__(self, address: Address, context: Context) -> None:
        if address.hosts or not address.database:
            raise ConfigError("write arrow:///absolute/path")
        super().__init__(Address("files", Path("/", address.database)), context)


def domain(addresses: pa.Array) -> pa.Array:
    """`columns: {email: {transform: domain}}`."""
    return pc.utf8_lower(pc.replace_substring_regex(addresses, ".*@", ""))


class Bell:
    """`listeners: [bell]`."""

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.TableFinished):
            print(f"ding: {event.result.name} is {event.result.status}", file=sys.stderr)
