"""What a plugin builds on."""

from tablehaul.config.files import WriteSettings
from tablehaul.config.tables import Mode, SplitSettings, TableSettings
from tablehaul.config.urls import Address
from tablehaul.connectors import messages, state
from tablehaul.connectors.folder.destination import FolderDestination
from tablehaul.connectors.protocols import (
    Context,
    DatabaseSource,
    Destination,
    FileSource,
    Quoting,
    Reader,
    Snapshot,
    Source,
    StreamSource,
    WorkersSee,
)
from tablehaul.connectors.records.streams import RowSource
from tablehaul.connectors.runs import RunHistory
from tablehaul.engine import events
from tablehaul.formats.base import Format, Input, Records, Writer
from tablehaul.formats.batches import of_batch, of_objects
from tablehaul.schema.fitting import ColumnPlan, TypeMap
from tablehaul.schema.names import NameRules, TableName
from tablehaul.schema.ordering import OrderKind
from tablehaul.schema.tables import Column, Listing, Table
from tablehaul.schema.types import Native, ValueType
from tablehaul.schema.values import BadCell, Batch, Limits

__all__ = [
    "Address",
    "BadCell",
    "Batch",
    "Column",
    "ColumnPlan",
    "Context",
    "DatabaseSource",
    "Destination",
    "FileSource",
    "FolderDestination",
    "Format",
    "Input",
    "Limits",
    "Listing",
    "Mode",
    "NameRules",
    "Native",
    "OrderKind",
    "Quoting",
    "Reader",
    "Records",
    "RowSource",
    "RunHistory",
    "Snapshot",
    "Source",
    "SplitSettings",
    "StreamSource",
    "Table",
    "TableName",
    "TableSettings",
    "TypeMap",
    "ValueType",
    "WorkersSee",
    "WriteSettings",
    "Writer",
    "events",
    "messages",
    "of_batch",
    "of_objects",
    "state",
]
