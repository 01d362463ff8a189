"""From a table's result to its record."""

import json
from datetime import datetime

from tablehaul.connectors.runs import RunRecord
from tablehaul.engine.results import TableResult

# Both are well within the smallest text column of any destination.
_LONGEST_TEXT = 8000
_LONGEST_JSON = 60_000


def record_of(result: TableResult, run_id: str, command: str, key: str, entry: str) -> RunRecord:
    found = result.verification and result.verification.to_json()
    started = datetime.fromisoformat(result.started_at) if result.started_at else datetime.now()
    return RunRecord(
        key,
        round(started.timestamp() * 1000),
        run_id,
        command,
        result.status,
        _storable(result.source),
        _storable(result.table),
        _storable(entry),
        result.destination and _storable(result.destination),
        result.mode,
        result.seconds,
        wait_seconds=result.phases.get("wait", 0.0),
        plan_seconds=result.phases.get("plan", 0.0),
        transfer_seconds=result.phases.get("transfer", 0.0),
        publish_seconds=result.phases.get("publish", 0.0),
        verify_seconds=result.phases.get("verify", 0.0),
        rows_read=result.rows_read,
        rows_inserted=result.inserted,
        rows_updated=result.updated,
        rows_deleted=result.deleted,
        rows_rejected=result.rejected,
        bytes_read=result.bytes_read,
        table_rows=result.table_rows,
        cursor_from=result.read_from and _storable(result.read_from),
        cursor_to=result.position and _storable(result.position),
        error=result.error and _storable(result.error),
        schema_changes=_as_json(result.schema_changes[:200]),
        checks=_as_json(result.checks),
        verification=_as_json(found and {k: v for k, v in found.items() if k != "samples"}),
        column_types=_as_json(
            [(c.source, c.source_type, c.destination, c.destination_type) for c in result.columns]
        ),
    )


def _storable(text: str) -> str:
    return text[:_LONGEST_TEXT].replace("\0", "\\0").encode(errors="backslashreplace").decode()


def _as_json(value: object) -> str | None:
    text = json.dumps(value, separators=(",", ":"))
    return text if value and len(text) <= _LONGEST_JSON else None
