"""The plain data that passes between the engine and connectors. All of it can be pickled."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from tablehaul.config.model import Mode
from tablehaul.errors import UnsupportedError
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import TableName, digest
from tablehaul.schema.tables import Listing, Table

STATE_FORMAT = 1


@dataclass(frozen=True)
class Catalog:
    default_schema: str | None
    tables: tuple[Listing, ...]
    # A source and a destination that share one of these are the same database.
    identity: frozenset[str]


@dataclass(frozen=True)
class Selection:
    table: TableName
    where: str | None = None


@dataclass(frozen=True)
class Chunk:
    """A part of a selection. The chunks of one snapshot hold each row exactly once."""

    index: int = 0
    condition: str | None = None


@dataclass(frozen=True)
class RawBlock:
    """Rows in a form that only their own engine reads."""

    data: Any
    rows: int


@dataclass(frozen=True)
class StateKey:
    source: str
    source_table: str
    target: TableName

    @property
    def id(self) -> str:
        # Without the schema: the state is kept in it, and follows it if it is renamed.
        return digest(self.source, self.source_table, self.target.name, size=32)


@dataclass(frozen=True)
class State:
    """What the last commit of one source table into one destination table left."""

    key: StateKey
    version: str  # the id of the run that published
    published_at: str  # ISO 8601, UTC
    origin: str  # the source's address, without login
    rows: int  # of this key in the table, at most
    created: bool  # tablehaul made the table
    columns: str  # a digest of the table's columns
    selection: str  # a digest of the settings that chose the rows
    # Digests of the comments that were written, by column; "" is the table.
    comments: Mapping[str, str] = field(default_factory=dict)

    def to_json(self) -> str:
        content = {k: v for k, v in asdict(self).items() if k not in ("key", "version")}
        return json.dumps(content, separators=(",", ":"))

    @classmethod
    def from_json(cls, key: StateKey, version: str, format: int, content: str) -> "State":
        if format > STATE_FORMAT:
            raise UnsupportedError(
                f"the state of {key.target} was written by a newer tablehaul; upgrade this one"
            )
        return cls(key, version, **json.loads(content))


@dataclass(frozen=True)
class Existing:
    """A destination table and every state that points at it."""

    table: Table | None
    states: tuple[State, ...] = ()

    def state_of(self, key: StateKey) -> State | None:
        return next((state for state in self.states if state.key.id == key.id), None)

    def version_of(self, key: StateKey) -> str | None:
        state = self.state_of(key)
        return state.version if state else None


@dataclass(frozen=True)
class Load:
    """What one table's load will do to the destination."""

    state_key: StateKey
    mode: Mode
    columns: tuple[ColumnPlan, ...]
    existing: Table | None
    key: tuple[str, ...] = ()  # destination columns, for a merge
    # Comments to set or, if None, remove, by column; "" is the table.
    comments: Mapping[str, str | None] = field(default_factory=dict)
    raw: bool = False

    @property
    def target(self) -> TableName:
        return self.state_key.target


@dataclass(frozen=True)
class Staging:
    load: Load
    name: str


@dataclass(frozen=True)
class Receipt:
    chunk: int
    rows: int


@dataclass(frozen=True)
class Commit:
    staging: Staging
    receipts: tuple[Receipt, ...]
    expected_version: str | None
    state: State
    # A replace that finds more rows than this to delete has met someone else's, and must stop.
    max_deleted: int | None = None

    @property
    def rows(self) -> int:
        return sum(receipt.rows for receipt in self.receipts)
