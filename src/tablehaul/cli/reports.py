"""Results as text."""

import json
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tablehaul.engine.results import Result, TableResult
from tablehaul.observe.wording import age, counted, duration, listed

if TYPE_CHECKING:
    from tablehaul.history.health import Status

_ASKS_FOR_A_SETTING = re.compile(r"(?i)\b(set|give it (a|the)) `")


def run_summary(result: Result) -> Iterator[str]:
    loaded = [table for table in result.tables if table.status in ("ok", "differs")]
    if loaded:
        rows = [("table", "into", "mode", "rows", "new", "updated", "deleted", "time")]
        rows += [
            (
                t.name,
                t.destination or "",
                t.mode or "",
                f"{t.rows:,}",
                f"{t.inserted:,}",
                f"{t.updated:,}",
                f"{t.deleted:,}",
                duration(t.seconds),
            )
            for t in loaded
        ]
        yield from _aligned(rows, right_from=3)
    yield from _verifications(result)
    yield from _remarks(result)
    parts = [f"{counted(len(loaded), 'table')} loaded"]
    parts += _troubles(result)
    yield f"{', '.join(parts)}: {counted(result.rows, 'row')} in {duration(result.seconds)}"
    if result.cancelled:
        yield "Stopped. Tables that were not loaded are as they were."


def copy_summary(result: Result) -> Iterator[str]:
    yield from run_summary(result)
    said = (text for table in result.tables for text in (table.error or "", *table.notes))
    if any(map(_ASKS_FOR_A_SETTING.search, said)):
        yield "Settings are given like --set header=true or --set columns.NAME.format=day_first."


def _troubles(result: Result) -> Iterator[str]:
    for status, word in (
        ("differs", "different"),
        ("failed", "failed"),
        ("cancelled", "cancelled"),
    ):
        if count := sum(table.status == status for table in result.tables):
            yield f"{count} {word}"


def verify_report(result: Result) -> Iterator[str]:
    yield from _verifications(result)
    yield from _remarks(result)
    clean = [t.verification for t in result.tables if t.status == "ok" and t.verification]
    repaired = sum(bool(found.summary) for found in clean)
    parts = [
        f"{counted(len(clean) - repaired, 'table')} equal",
        *[f"{repaired} repaired"] * bool(repaired),
    ]
    yield f"{', '.join([*parts, *_troubles(result)])} in {duration(result.seconds)}"


def _verifications(result: Result) -> Iterator[str]:
    verified = [(table, table.verification) for table in result.tables if table.verification]
    figures = ("source_rows", "copy_rows", "missing", "extra", "changed", "pending", "kept")
    rows: list[Sequence[str]] = [("table", "result", "by", "source", "copy", *figures[2:])]
    for table, found in verified:
        outcome = "equal" if not found.summary else "repaired" if found.is_repaired else "DIFFERS"
        rows.append(
            (table.name, outcome, found.method, *(f"{getattr(found, name):,}" for name in figures))
        )
    yield from _aligned(rows, right_from=3) if verified else ()
    for table, found in verified:
        if others := found.of_other_sources:
            yield f"note: {table.name}: {counted(others, 'row')} of other sources not compared"
        if found.summary:
            columns = ", ".join(f"{name} ({count:,})" for name, count in found.columns.items())
            yield f"{table.name}: {found.summary}" + f"; in {columns}" * bool(columns)
        for sample in found.samples:
            key = ", ".join(f"{name}={_cell(value)}" for name, value in sample.key.items())
            yield f"  {sample.kind:<7}  {key}" + f": {', '.join(sample.columns)}" * bool(
                sample.columns
            )


def plan_report(result: Result) -> Iterator[str]:
    for table in result.tables:
        if (plan := table.plan) is None:
            continue
        action = f"{table.mode} on {', '.join(plan.key)}" if plan.key else table.mode
        yield f"{table.name} -> {table.destination}: {action}" + ", new table" * (not plan.exists)
        size = (
            "unknown size"
            if plan.estimated_rows is None
            else f"about {counted(plan.estimated_rows, 'row')}"
        )
        parts = (
            plan.window or size,
            counted(plan.chunks, "chunk"),
            counted(plan.readers, "reader"),
        )
        yield f"  {', '.join(parts)}"
        columns = [
            (c.source, c.source_type, "->", c.destination, c.destination_type) for c in plan.columns
        ]
        yield from (f"    {line}" for line in _aligned(columns))
        yield "  read:"
        yield textwrap.indent(plan.read, "    ")
        yield "  write:"
        yield from (textwrap.indent(step, "    ") for step in plan.steps)
        yield ""
    yield from _remarks(result)
    planned = sum(table.status == "ok" for table in result.tables)
    yield f"{counted(planned, 'table')} planned; nothing written"


def preview_report(result: Result) -> Iterator[str]:
    for table in result.tables:
        if (sample := table.sample) is None:
            continue
        if len(result.tables) > 1:
            yield f"{table.name}:"
        heads = [
            [c.destination for c in sample.columns],
            [c.destination_type for c in sample.columns],
        ]
        yield from _aligned([list(map(_cell, row)) for row in (*heads, *sample.rows)])
        yield ""
    yield from _remarks(result)


def vertical_report(result: Result) -> Iterator[str]:
    for sample in filter(None, (table.sample for table in result.tables)):
        for number, row in enumerate(sample.rows, 1):
            yield f"row {number}"
            cells = zip(sample.columns, row, strict=True)
            yield from _aligned(
                [("", c.destination, c.destination_type, _cell(v)) for c, v in cells]
            )
    yield from _remarks(result)


def cleanup_report(result: Result) -> Iterator[str]:
    yield from _remarks(result)
    yield "No staged rows are left."


def _cell(text: str | None) -> str:
    if text is None:
        return "NULL"
    is_plain = text.isprintable() and text == text.strip() and text not in ("", "NULL")
    text = text if is_plain else json.dumps(text, ensure_ascii=False)
    return text if len(text) <= 40 else text[:37] + "..."


def state_report(result: Result) -> Iterator[str]:
    rows = [("table", "published", "rows", "cursor", "highest", "next run reads from")]
    for table in result.tables:
        for s in table.states or ():
            start = s.reads_from or "the start" if s.cursor else ""
            rows.append(
                (
                    table.name,
                    _moment(s.published_at),
                    f"{s.rows:,}",
                    s.cursor or "",
                    s.highest or "",
                    start,
                )
            )
        if table.states == ():
            rows.append((table.name, "never", "", "", "", ""))
    yield from _aligned(rows) if len(rows) > 1 else ()
    yield from _remarks(result)


def status_report(status: "Status") -> Iterator[str]:
    rows: list[Sequence[str]] = [
        ("table", "health", "last success", "age", "allowed", "rows", "last read", "position")
    ]
    for t in status.tables:
        health = t.health.upper() if t.is_in_trouble else t.health
        rows.append(
            (
                t.name,
                health + ", late" * (t.is_late and t.health != "late") + ", running" * t.is_running,
                _moment(t.last_success) if t.last_success else "never",
                "" if t.age_seconds is None else age(t.age_seconds),
                age(t.freshness_seconds) if t.freshness_seconds else "",
                *("" if count is None else f"{count:,}" for count in (t.rows, t.rows_read)),
                t.position or "",
            )
        )
    yield from _aligned([list(map(_on_one_line, row)) for row in rows])
    by_error: dict[tuple[str, str, bool], list[str]] = {}
    for t in status.tables:
        if t.last_error and t.last_error_at:
            key = t.last_error, _moment(t.last_error_at), t.health == "failed"
            by_error.setdefault(key, []).append(t.name)
    for (error, moment, stands), names in by_error.items():
        yield _on_one_line(
            f"{'error' if stands else 'earlier error'}: {listed(names)}, at {moment}: {error}"
        )
    counts = Counter(table.health for table in status.tables)
    words = {"never": "never loaded", "differs": "different"}
    found = ", ".join(f"{count:,} {words.get(health, health)}" for health, count in counts.items())
    yield f"{counted(len(status.tables), 'table')}: {found or 'none is enabled'}"


def _on_one_line(text: str) -> str:
    return " ".join(text.splitlines())


def _moment(iso: str) -> str:
    return f"{iso[:19].replace('T', ' ')} UTC"


def check_report(result: Result) -> Iterator[str]:
    yield from _remarks(result)
    ready = sum(table.status == "ok" for table in result.tables)
    if result.tables:
        yield f"{ready} of {counted(len(result.tables), 'table')} ready to load"
    elif not result.cancelled:
        yield "The pipeline file is valid."


def _remarks(result: Result) -> Iterator[str]:
    by_error: dict[str, list[TableResult]] = {}
    for table in result.tables:
        yield from (f"note: {table.name}: {note}" for note in table.notes)
        yield from (f"note: {table.name}: {what}: {n:,}" for what, n in table.counts.items())
        if table.rejected:
            yield f"note: {table.name}: {counted(table.rejected, 'row')} rejected, and set aside"
        if table.status == "failed":
            by_error.setdefault(table.error or "", []).append(table)
    for error, tables in by_error.items():
        yield f"error: {listed([table.name for table in tables])}: {error}"


def _aligned(rows: Sequence[Sequence[str]], right_from: int = 99) -> Iterator[str]:
    widths = [min(40, max(map(len, column))) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.rjust(width) if at >= right_from else cell.ljust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        yield "  ".join(cells).rstrip()
