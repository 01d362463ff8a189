"""Tables and columns, as catalogs describe them."""

from dataclasses import field
from typing import Literal

from tablehaul.frozen import frozen
from tablehaul.schema.names import TableName
from tablehaul.schema.types import ValueType

TableKind = Literal["table", "view", "partition"]


@frozen
class Column:
    name: str
    type: ValueType
    nullable: bool = True
    comment: str | None = None
    generated: bool = False
    encoding: str | None = None  # set if not all of its bytes stand for characters
    has_zero_dates: bool = False  # it may, and they are read as NULL, whatever `nullable` says
    is_written: bool = False  # its source can read it as any type; see `Snapshot.read_as`
    is_respelled: bool = False  # may be written otherwise than its type is: Y, 1.5 for 1.50
    is_blank: bool = False  # it was to be typed by its values, but has none
    field_names: tuple[str, ...] = ()  # of a record that is read as text, which does not name them
    example: str = field(default="", compare=False, repr=False)  # a usual value of a cursor


@frozen
class Table:
    name: TableName
    columns: tuple[Column, ...]
    key: tuple[str, ...] = ()
    comment: str | None = None
    kind: TableKind = "table"
    estimated_rows: int | None = None
    may_repeat_key: bool = False  # the engine does not enforce it, or a read may see a row twice
    may_have_triggers: bool = False  # or rules, which can drop or change a row that is written
    has_unseen_columns: bool = False  # the user has no right to them, and is not told their names

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]


@frozen
class Listing:
    """A table as a list of all tables shows it. `size` is a rough count of bytes."""

    name: TableName
    kind: TableKind
    size: int
