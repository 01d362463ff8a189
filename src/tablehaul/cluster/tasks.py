"""What a worker is told, and what it answers. A task holds references to secrets, as written."""

import copyreg
import hashlib
import hmac
import io
import pickle
import threading
from collections.abc import Callable, Mapping
from dataclasses import field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from tablehaul.config.files import WriteSettings
from tablehaul.config.tables import TableSettings
from tablehaul.connectors.messages import Chunk, Reach, Receipt, Rejected, Selection, Staging
from tablehaul.connectors.records.snapshot import RecordSnapshot
from tablehaul.connectors.state import KeyForms
from tablehaul.frozen import frozen
from tablehaul.schema.values import Limits


@frozen
class Place:
    """A source, a destination or a folder, which the worker finds by its own variables."""

    keys: Mapping[str, Any] = field(repr=False)  # of `DestinationSettings`
    seen_as: str  # by the driver, with no login


@frozen
class Origin:
    folder: Path  # of the pipeline file
    source: Place
    landmark: str  # see `Source.landmark`


@frozen
class Writing:
    destination: Place
    format: str | None
    settings: WriteSettings
    partition_by: tuple[str, ...]


@frozen
class RelayFolder:
    storage: Place
    path: str
    key: bytes = field(repr=False)


@frozen
class Stage:
    """How one table's rows are shaped, and where they go."""

    key: tuple[str, ...]
    staging: Staging
    target: Writing | RelayFolder
    limits: Limits
    mask_key: str = field(repr=False)
    mask_witness: bytes
    most_bad_rows: int | None
    chunk_count: int


@frozen
class ReadChunk:
    origin: Origin
    snapshot: object  # from `Snapshot.share`, or a `Fetched`
    stage: Stage
    chunk: Chunk


@frozen
class PlannedTable:
    selection: Selection
    premises: object  # see `Snapshot.premises`
    stage: Stage
    chunks: tuple[Chunk, ...]


@frozen
class ReadTables:
    """In one snapshot, which is the worker's own."""

    origin: Origin
    tables: tuple[PlannedTable, ...]


@frozen
class Fetch:
    """Ask a stream for its records, and keep them until the driver has planned their load."""

    origin: Origin
    selection: Selection
    request: Mapping[str, Any] = field(repr=False)  # see `request_of`
    request_witness: bytes
    relay: RelayFolder


@frozen
class Fetched:
    snapshot: RecordSnapshot
    relay: RelayFolder
    receipt: Receipt


@frozen
class Outcome:
    receipt: Receipt
    bytes_read: int
    rejected: tuple[Rejected, ...]
    counts: Mapping[str, int]
    remarks: tuple[str, ...]
    highest: Reach | None
    key_forms: KeyForms


Task = ReadChunk | ReadTables | Fetch


def witness_of(secret: bytes) -> bytes:
    return hmac.digest(secret, b"worker", "sha256")


def request_of(settings: TableSettings) -> dict[str, Any]:
    """The table keys that say what a stream is asked for, and with which login."""
    http = {name: getattr(settings.http, name) for name in settings.http.model_fields_set}
    return {"http": http, "options": settings.options, "path": settings.path}


def request_witness(settings: TableSettings) -> bytes:
    """Of what decides which records come, so not of the login."""
    texts: list[str] = []
    with_texts([settings.http.params, settings.options, settings.path], texts.append)
    return witness_of(repr(texts).encode())


def with_texts(value: Any, change: Callable[[str], object]) -> Any:
    if isinstance(value, dict):
        return {name: with_texts(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    if isinstance(value, SecretStr):
        return change(value.get_secret_value())
    return change(value) if type(value) is str else value


@cache
def build() -> str:
    """With a digest of the code, since two clones can differ under one version."""
    package, digest = Path(__file__).parent.parent, hashlib.sha256()
    for file in sorted(package.rglob("*.py")):
        digest.update(file.read_bytes())
    return f"{version('tablehaul')} ({digest.hexdigest()[:8]})"


def pickled(message: object) -> bytes:
    """A lock arrives as a new one."""
    pickler = pickle.Pickler(content := io.BytesIO())
    pickler.dispatch_table = {
        **copyreg.dispatch_table,
        type(threading.Lock()): lambda lock: (threading.Lock, ()),
    }
    pickler.dump(message)
    return content.getvalue()
