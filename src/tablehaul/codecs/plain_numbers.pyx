"""Numbers in their plainest text, such as -12.5, read in one pass."""

from libc.stdint cimport int32_t, int64_t, uint8_t

from tablehaul.codecs.views cimport View, is_null, open_view, span

import pyarrow as pa

cdef enum:
    MOST_DIGITS = 18  # that 64 bits hold, whatever they are


cdef inline bint read_one(
    const uint8_t* at, const uint8_t* end, int whole, int scale, int64_t* number
) noexcept nogil:
    cdef bint is_negative = at < end and at[0] == c"-"
    cdef int64_t value = 0
    at += is_negative
    cdef const uint8_t* start = at
    while at < end and at - start < whole and <uint8_t>(at[0] - c"0") < 10:
        value = value * 10 + (at[0] - c"0")
        at += 1
    if at == start or (start[0] == c"0" and at > start + 1):
        return False
    if at + 1 < end and at[0] == c".":
        at += 1
        while at < end and scale and <uint8_t>(at[0] - c"0") < 10:
            value = value * 10 + (at[0] - c"0")
            at += 1
            scale -= 1
    while scale:
        value *= 10
        scale -= 1
    number[0] = -value if is_negative else value
    return at == end


def read_numbers(text, arrow_type):
    """As 64-bit integers or decimals. None unless each is plain, which 007 is not, and fits.

    With the type's scale, a value may have 18 digits.
    """
    cdef View view
    cdef int32_t[2] bounds
    cdef int64_t row, number
    cdef bint is_plain = True, is_decimal = pa.types.is_decimal128(arrow_type)
    if text.type != pa.string() or not (is_decimal or arrow_type == pa.int64()):
        raise TypeError(f"cannot read {text.type} as {arrow_type}")
    cdef int scale = arrow_type.scale if is_decimal else 0
    cdef int whole = (min(arrow_type.precision, MOST_DIGITS) if is_decimal else MOST_DIGITS) - scale
    if scale < 0 or whole < 1:
        return None
    view.data = NULL
    open_view(&view, text, 0)
    values = pa.allocate_buffer(view.length * arrow_type.byte_width)
    cdef int64_t* out = <int64_t*><size_t>values.address
    with nogil:
        for row in range(view.length):
            number = 0
            is_plain = is_null(&view, row) or (
                span(&view, row, bounds)
                and read_one(view.data + bounds[0], view.data + bounds[1], whole, scale, &number)
            )
            if not is_plain:
                break
            out[row << is_decimal] = number
            if is_decimal:
                out[2 * row + 1] = -1 if number < 0 else 0
    if not is_plain:
        return None
    validity = text.is_valid().buffers()[1] if text.null_count else None
    return pa.Array.from_buffers(arrow_type, view.length, [validity, values], text.null_count)
