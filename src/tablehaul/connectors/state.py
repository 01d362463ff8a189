"""What a destination stores between runs. Every later release has to open it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, field, replace
from typing import Any, Literal

from tablehaul.errors import UnsupportedError
from tablehaul.frozen import frozen
from tablehaul.schema.names import TableName, digest
from tablehaul.schema.ordering import OrderKind, lowest
from tablehaul.schema.tables import Table

STATE_FORMAT = 1
# What someone else may have changed in a table. With "values", its keys are as they were.
Writing = Literal["none", "values", "rows"]


@frozen
class LoadedFile:
    address: str
    name: str
    stamp: str
    digest: str  # of its content; empty if that was not worked out
    label: str  # empty if its rows carry none
    run: str  # the number of the commit that loaded it, and its run's id
    whole_size: str = ""  # of plain CSV whose last line was ended, which tells when it is cut short


# By column, each delimiter and order of dates that its files have shown together.
DateOrders = Mapping[str, Sequence[Sequence[str]]]
# By key column, how its files have written numbers; see `spelling.keys`.
KeyForms = Mapping[str, Sequence[str]]


@frozen
class StateKey:
    source: str
    source_table: str
    target: TableName

    @property
    def id(self) -> str:
        # Without the schema: the state is kept in it, and follows it if it is renamed.
        return digest(self.source, self.source_table, self.target.name, size=32)


@frozen
class Unmarked:
    """The rows of an adopted table that do not say whose they are; see `engine.adopting`."""

    column: str  # the cursor, in the source
    kind: OrderKind
    # Up to this value, one with a staged row's key is that row. Above, only one that equals it.
    by_key_to: str | None
    is_marking: bool  # new rows get TAG_COLUMN
    highest: str | None = None  # none of this source's lies above
    lacks: tuple[str, ...] = ()  # columns that the table has got since

    @property
    def has_ours(self) -> bool:
        return self.highest != lowest(self.kind)

    def with_none_of_ours(self) -> "Unmarked":
        return replace(self, by_key_to=None, highest=lowest(self.kind), lacks=())


@frozen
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
    loaded: str = ""  # see `engine.loaded.LoadedColumns`
    indexed: str = ""  # a digest of the columns of the index that tablehaul made
    tag: str = ""  # what stands for this key in TAG_COLUMN
    tagged: bool = False  # its rows carry that tag
    unmarked: Unmarked | None = None  # but for these
    position: Mapping[str, Any] | None = None
    gathers: bool = False  # it merges or appends, so it may have rows that the source has not
    date_orders: DateOrders = field(default_factory=dict)
    key_forms: KeyForms = field(default_factory=dict)
    # Set if a replace has left just `rows` rows. It holds signs of them, if the engine has hashes.
    witnesses: str | None = None

    @property
    def cursor(self) -> str | None:
        return None if self.position is None else str(self.position["column"])

    @property
    def traces(self) -> set[str]:
        """With these, guesses at a value that is hidden later could be checked."""
        sample = self.position and (self.position.get("sample") or self.position.get("ends"))
        return set(filter(None, [sample["salt"] if sample else None, self.witnesses]))

    def to_json(self) -> str:
        content = {k: v for k, v in asdict(self).items() if v not in (None, {})}
        del content["key"], content["version"]
        return json.dumps(content, separators=(",", ":"))

    @classmethod
    def from_json(cls, key: StateKey, version: str, format: int, content: str) -> "State":
        if format > STATE_FORMAT:
            raise UnsupportedError(
                f"the state of {key.target} was written by a newer tablehaul; upgrade this one"
            )
        fields = json.loads(content)
        if unmarked := fields.get("unmarked"):
            fields["unmarked"] = Unmarked(**unmarked | {"lacks": tuple(unmarked["lacks"])})
        return cls(key, version, **fields)


@frozen
class Existing:
    """A destination table and every state that points at it."""

    table: Table | None
    states: tuple[State, ...] = ()

    def state_of(self, key: StateKey) -> State | None:
        return next((state for state in self.states if state.key.id == key.id), None)

    def version_of(self, key: StateKey) -> str | None:
        state = self.state_of(key)
        return state.version if state else None
