"""The highest values of an API's or a function's cursor, gathered while its records pass."""

from datetime import UTC, datetime

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.connectors.messages import Reach
from tablehaul.errors import ConfigError
from tablehaul.schema import numbered_times, ordering
from tablehaul.schema.types import ValueType
from tablehaul.spelling.printing import as_text


class Reaching:
    def __init__(self) -> None:
        self._tops: pa.Array | None = None
        self._past: list[pa.Array] = []

    def add(self, values: pa.Array) -> None:
        earlier = [] if self._tops is None else [self._tops, *self._past]
        values = pa.concat_arrays([values, *earlier])
        if not (top := pc.max(values)).is_valid:
            return
        self._tops = pa.array([top])
        if _is_number(values.type):
            falling = pc.unique(values).drop_null().sort("descending")
            self._tops = falling[: ordering.NUMBERS_LOOKED_BACK]
        self._past = [
            pa.array([pc.max(values.filter(pc.less_equal(values, now)))]).drop_null()
            for now in _present(top)
        ]

    def reach(self, type: ValueType) -> Reach | None:
        if self._tops is None:
            return None
        kind = ordering.order_kind(type)
        if kind is None:
            raise ConfigError(
                f"the cursor is {type}, but should be a time, an integer, a decimal or text. Give "
                "its column a `type`, such as decimal(20,6)."
            )
        tops, *past = (
            tuple(ordering.spell(kind, text) for text in as_text(values).to_pylist())
            for values in (self._tops, *self._past)
        )
        return Reach(kind, tops, sum(past, ()))


def _is_number(type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type) or pa.types.is_decimal(type))


def _present(top: pa.Scalar) -> list[pa.Scalar]:
    """In the type of `top`; as a number, in each form that is below it."""
    type, utc = top.type, datetime.now(UTC).replace(tzinfo=None)
    local = min(utc, datetime.now())
    if _is_number(type):
        return [pa.scalar(n, type) for n in numbered_times.spellings(utc, local) if n < top.as_py()]
    if pa.types.is_timestamp(type):
        return [pa.scalar(utc if type.tz else local, type)]
    return [pa.scalar(local.date(), type)] if pa.types.is_date32(type) else []
