"""Small steps on Arrow arrays that the spellings share."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from tablehaul import compute as pc


def only(array: pa.Array, condition: pa.Array) -> pa.Array:
    """NULL wherever the condition is not true."""
    return pc.if_else(condition, array, pa.scalar(None, array.type))


def matching(text: pa.Array, pattern: str) -> pa.Array:
    return only(text, pc.match_substring_regex(text, f"^(?:{pattern})$"))


def joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def some(condition: pa.Array) -> bool:
    return bool(pc.any(condition).as_py())


def offsets_of(lists: pa.Array) -> pa.Array:
    """Into `lists.flatten()`, which unlike their own have no gaps."""
    ends = pc.cumulative_sum(pc.list_value_length(lists).fill_null(0))
    return pa.concat_arrays([pa.array([0], pa.int32()), ends])


def redone(text: pa.Array, condition: pa.Array, change: Callable[[Any], object]) -> pa.Array:
    """For the rare values that need Python."""
    if not some(condition):
        return text
    condition = condition.fill_null(False)
    changed = [change(value) for value in text.filter(condition).to_pylist()]
    return pc.replace_with_mask(text, condition, pa.array(changed, text.type))


def trimmed(text: pa.Array) -> pa.Array:
    """Blank values become NULL."""
    text = pc.utf8_trim_whitespace(text)
    return only(text, pc.not_equal(text, ""))
