"""Keeping a cursor of text from bounding a read, or ranking rows, in the wrong order."""

import re
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal

from tablehaul.config.tables import TableSettings
from tablehaul.connectors.protocols import DatabaseSource
from tablehaul.engine.columns import settings_of
from tablehaul.engine.cursors import Lookback, Position
from tablehaul.engine.reading import Reading
from tablehaul.errors import ConfigError
from tablehaul.schema.ordering import day_in, sorts_otherwise


def lookback_for_text(settings: TableSettings) -> Lookback | None:
    """Another tool's job takes text to grow, as that tool did."""
    return settings.lookback or (Decimal(0) if settings.adopt else settings.lookback)


def is_said_to_grow(settings: TableSettings) -> bool:
    return (settings.lookback is not None and not settings.lookback) or settings.adopt


def refuse_start(settings: TableSettings, value: str | None) -> None:
    if value and not (day_in(value) or is_said_to_grow(settings)):
        raise ConfigError(
            "its cursor is text, which need not grow, so new rows could sort below that start and "
            "never be read. If it always grows, give the table `lookback: 0`."
        )


def doubt_text(
    source: DatabaseSource, settings: TableSettings, reading: Reading, before: Position, top: str
) -> Iterator[str]:
    """Yields notes. `top` is its highest value."""
    refuse_start(settings, before.low)
    column, what = before.column, sorts_otherwise(top)
    sorts_well, grows = settings_of(column, settings).type == "text", is_said_to_grow(settings)
    if what and not sorts_well and (grows or (before.low and not day_in(top))):
        raise ConfigError(
            f"the cursor {column!r} has {what} as text, so new rows can sort below the "
            "old ones and be missed. Use another cursor or none, or convert it in a `query`. "
            "If its text always grows, give it `type: text` under `columns`."
        )
    ranks = reading.mode == "merge" and not (reading.key_is_unique or column in reading.key)
    is_unproven = ranks and not (sorts_well or grows)
    if is_unproven and (what or _has_other_forms(source, reading, column, before.highest or top)):
        raise ConfigError(
            f"the cursor {column!r} has {what or 'values of several forms'} as text, so a "
            "key's older row could outrank its newer one. Convert it in a `query`; or, if it "
            "sorts well as text, give it `type: text` under `columns`."
        )
    if not (grows or day_in(top) or before.highest):
        yield (
            f"the cursor {column!r} is text, which need not grow, so each run looks through "
            "all rows. If it always does, `lookback: 0` spares that."
        )


def _has_other_forms(source: DatabaseSource, reading: Reading, column: str, model: str) -> bool:
    """Texts that differ only in their digits sort as those do."""
    quoting, rows = source.quoting, reading.selection
    form = f"NULLIF({quoting.quote(column)}, '')"
    for digit in range(1, 10):
        form = f"REPLACE({form}, '{digit}', '0')"
    differs = f"{form} NOT IN ({', '.join(quoting.bound('text', f) for f in _forms_like(model))})"
    where = f"({rows.where}\n) AND {differs}" if rows.where else differs
    return source.count(replace(rows, where=where)) > 0


def _forms_like(model: str) -> list[str]:
    """A time's fraction may have any length, unless a Z follows, which sorts above digits."""
    form = re.sub("[1-9]", "0", model)
    time = re.fullmatch(r"(0000-00-00.00:00:00)(?:\.0+)?(\+[0:]+)?", form)
    if time is None:
        return [form]
    return [time[1] + ("." + "0" * size).rstrip(".") + (time[2] or "") for size in range(10)]
