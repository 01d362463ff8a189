"""What warehouses share as sources."""

from tablehaul.connectors.messages import Horizon, Selection, Watch
from tablehaul.connectors.sql.session import S
from tablehaul.connectors.sql.source import SqlSource
from tablehaul.schema.names import TableName


class WarehouseSource(SqlSource[S]):
    has_schemas = True

    @property
    def gives_row_hashes(self) -> bool:
        return False  # each run would pay for a scan of every column

    def indexed_columns(self, table: TableName) -> None:
        return None

    def _settle(self, selection: Selection, watch: Watch, highest: str | None) -> Horizon:
        return Horizon(highest, self.engine, blind="a warehouse does not show open transactions")
