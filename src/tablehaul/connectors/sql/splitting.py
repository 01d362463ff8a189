"""Cutting a table into ranges."""

import math
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise

from tablehaul.config.tables import MOST_CHUNKS, SplitSettings
from tablehaul.connectors.messages import Chunk
from tablehaul.errors import ConfigError
from tablehaul.schema.ordering import OrderKind, from_number, to_number

_SECONDS_A_DAY = 86_400


def range_chunks(expression: str, bounds: Sequence[str], *, nullable: bool = False) -> list[Chunk]:
    """Chunks between rising bounds. The ends are open, and the first takes any NULLs."""
    if not bounds:
        return [Chunk()]
    first = f"{expression} < {bounds[0]}"
    conditions = [
        f"({first} OR {expression} IS NULL)" if nullable else first,
        *(f"{expression} >= {low} AND {expression} < {high}" for low, high in pairwise(bounds)),
        f"{expression} >= {bounds[-1]}",
    ]
    return [Chunk(index, condition) for index, condition in enumerate(conditions)]


def even_bounds(lowest: int, highest: int, count: int) -> list[int]:
    span = highest - lowest + 1
    return sorted({lowest + span * step // count for step in range(1, count)} - {lowest})


def even_values(
    kind: OrderKind, lowest: str, highest: str, count: int, head_start: float
) -> tuple[str, ...]:
    """Whole numbers, or times to the millisecond.

    The first part has other work too, which is `head_start` times that of the whole range.
    """
    unit = Decimal(1) if kind == "number" else Decimal("0.001")
    low, high = (math.floor(to_number(kind, value) / unit) for value in (lowest, highest))
    high = max(low, high)
    below = math.floor((high - low) * Decimal(min(head_start, 1 / (count - 1))))
    bounds = [max(low, bound) for bound in even_bounds(low - below, high, count)]
    return tuple(dict.fromkeys(from_number(kind, bound * unit) for bound in bounds))


def users_bounds(settings: SplitSettings, kind: OrderKind, lower: str, upper: str) -> list[str]:
    """For a column of times, `step` counts days."""
    low, high = (math.floor(to_number(kind, value)) for value in (lower, upper))
    bounds: Sequence[int] = even_bounds(low, max(low, high), settings.partitions or 1)
    if settings.step:
        step = settings.step * (1 if kind == "number" else _SECONDS_A_DAY)
        if (high - low) // step > MOST_CHUNKS:
            raise ConfigError(f"`split` would make over {MOST_CHUNKS:,} chunks; raise its `step`")
        bounds = range(low + step, high + 1, step)
    return list(dict.fromkeys(from_number(kind, Decimal(bound)) for bound in bounds))
