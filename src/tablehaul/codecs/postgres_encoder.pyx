"""Arrow arrays, written as rows of PostgreSQL's binary COPY format."""

from libc.stdint cimport (
    INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN,
    int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.stdlib cimport calloc, free

from tablehaul.codecs.buffer cimport *
from tablehaul.codecs.postgres_format cimport *
from tablehaul.codecs.views cimport *

import pyarrow as pa

HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
TRAILER = b"\xff\xff"

cdef enum:
    LARGEST_FIXED_CELL = 64
    NUMERIC_DIGITS = 12  # of base 10000: enough for 39 decimal digits at any scale

cdef struct Column:
    View view
    View items
    uint32_t item_oid  # 0 unless the column holds lists


# The `put` functions write into room that write_cell has reserved.
cdef inline void put16(Buffer* out, uint16_t value) noexcept nogil:
    value = swap16(value)
    memcpy(out.data + out.size, &value, 2)
    out.size += 2


cdef inline void put32(Buffer* out, uint32_t value) noexcept nogil:
    value = swap32(value)
    memcpy(out.data + out.size, &value, 4)
    out.size += 4


cdef inline void put64(Buffer* out, uint64_t value) noexcept nogil:
    value = swap64(value)
    memcpy(out.data + out.size, &value, 8)
    out.size += 8


cdef inline void put_interval(
    Buffer* out, int64_t microseconds, int32_t days, int32_t months
) noexcept nogil:
    put32(out, 16)
    put64(out, microseconds)
    put32(out, days)
    put32(out, months)


cdef void put_numeric(Buffer* out, uint128 value, int scale) noexcept nogil:
    cdef uint16_t[NUMERIC_DIGITS] digits
    cdef bint negative = value >> 127
    cdef int count = 0, partial = scale % 4
    cdef uint32_t divisor
    cdef uint64_t small
    if negative:
        value = -value
    if partial:
        # The lowest digit is padded with zeros, so that the point falls between two digits.
        divisor = <uint32_t>times_power_of_ten(1, partial)
        digits[0] = (value % divisor) * (10000 // divisor)
        value //= divisor
        count = 1
    while value >> 64:
        digits[count] = value % 10000
        value //= 10000
        count += 1
    small = <uint64_t>value
    while small:
        digits[count] = small % 10000
        small //= 10000
        count += 1
    put32(out, 8 + 2 * count)
    put16(out, count)
    put16(out, count - 1 - (scale + 3) // 4)
    put16(out, NUMERIC_NEGATIVE if negative else 0)
    put16(out, scale)
    while count:
        count -= 1
        put16(out, digits[count])


cdef int put_uuid(Buffer* out, const uint8_t* text, int32_t size) noexcept nogil:
    cdef uint128 value = 0
    cdef int index
    cdef uint8_t letter
    if size != 36:
        return MALFORMED
    for index in range(36):
        letter = text[index] | 0x20
        if index in (8, 13, 18, 23):
            if text[index] != c"-":
                return MALFORMED
        elif c"0" <= text[index] <= c"9":
            value = value << 4 | (text[index] - c"0")
        elif c"a" <= letter <= c"f":
            value = value << 4 | (letter - c"a" + 10)
        else:
            return MALFORMED
    put32(out, 16)
    put64(out, <uint64_t>(value >> 64))
    put64(out, <uint64_t>value)
    return OK


cdef inline int write_text(Buffer* out, const View* view, int64_t row) noexcept nogil:
    cdef int32_t[2] bounds
    if not span(view, row, bounds):
        return MALFORMED
    if view.kind == UUID:
        return put_uuid(out, view.data + bounds[0], bounds[1] - bounds[0])
    put32(out, <uint32_t>(bounds[1] - bounds[0]) + (view.kind == JSONB))
    if view.kind == JSONB:
        out.data[out.size] = 1  # the format's version
        out.size += 1
    if bounds[0] == bounds[1]:
        return OK
    return append(out, view.data + bounds[0], bounds[1] - bounds[0])


cdef inline int write_cell(Buffer* out, const View* view, int64_t row) noexcept nogil:
    cdef int kind = view.kind
    cdef uint16_t value16
    cdef int32_t value32
    cdef int64_t value64
    cdef uint128 value128
    if reserve(out, LARGEST_FIXED_CELL) == NULL:
        return NO_MEMORY
    if is_null(view, row):
        put32(out, <uint32_t>-1)
    elif kind == BYTES or kind == UUID or kind == JSONB:
        return write_text(out, view, row)
    elif kind == FIXED64 or kind == TIMESTAMP:
        load(view, row, &value64, 8)
        if kind == TIMESTAMP and value64 != INT64_MAX:
            if value64 == -INT64_MAX:
                value64 = INT64_MIN
            elif value64 <= INT64_MIN + epoch_microseconds():
                return MALFORMED
            else:
                value64 -= epoch_microseconds()
        put32(out, 8)
        put64(out, value64)
    elif kind == FIXED32 or kind == DATE:
        load(view, row, &value32, 4)
        if kind == DATE and value32 != INT32_MAX:
            if value32 == -INT32_MAX:
                value32 = INT32_MIN
            elif value32 <= INT32_MIN + EPOCH_DAYS:
                return MALFORMED
            else:
                value32 -= EPOCH_DAYS
        put32(out, 4)
        put32(out, value32)
    elif kind == NUMERIC:
        load(view, row, &value128, 16)
        put_numeric(out, value128, view.scale)
    elif kind == FIXED16:
        load(view, row, &value16, 2)
        put32(out, 2)
        put16(out, value16)
    elif kind == BOOLEAN:
        put32(out, 1)
        out.data[out.size] = bit_at(view.values, view.offset + row)
        out.size += 1
    elif kind == DURATION:
        load(view, row, &value64, 8)
        put_interval(out, value64, 0, 0)
    else:
        load(view, row, &value128, 16)
        value64 = <int64_t>(value128 >> 64)
        if value64 % 1000:
            return MALFORMED
        put_interval(out, value64 // 1000, <int32_t>(value128 >> 32), <int32_t>value128)
    return OK


cdef int write_list(Buffer* out, const Column* column, int64_t row) noexcept nogil:
    cdef int32_t[2] bounds
    cdef int32_t item
    cdef int status
    cdef size_t start = out.size
    cdef uint32_t size
    if not span(&column.view, row, bounds):
        return MALFORMED
    if reserve(out, LARGEST_FIXED_CELL) == NULL:
        return NO_MEMORY
    put32(out, 0)  # the size, filled in below
    put32(out, bounds[0] != bounds[1])  # dimensions
    put32(out, 0)  # the server works out for itself whether there are NULLs
    put32(out, column.item_oid)
    if bounds[0] != bounds[1]:
        put32(out, bounds[1] - bounds[0])
        put32(out, 1)  # the lower bound
    for item in range(bounds[0], bounds[1]):
        status = write_cell(out, &column.items, item)
        if status != OK:
            return status
    if out.size - start > INT32_MAX:
        return MALFORMED
    size = swap32(out.size - start - 4)
    memcpy(out.data + start, &size, 4)
    return OK


cdef int write_rows(Buffer* out, const Column* columns, int count, int64_t rows) noexcept nogil:
    cdef int64_t row
    cdef int index, status
    for row in range(rows):
        if reserve(out, 2) == NULL:
            return NO_MEMORY
        put16(out, count)
        for index in range(count):
            if columns[index].item_oid and not is_null(&columns[index].view, row):
                status = write_list(out, &columns[index], row)
            else:
                status = write_cell(out, &columns[index].view, row)
            if status != OK:
                return status
    return OK


def encode_rows(list arrays, list wire_types, list item_oids):
    """The rows as COPY data. `item_oids` has the item type of each list column."""
    cdef int status, count = len(arrays)
    cdef int64_t rows = len(arrays[0])
    cdef Buffer out = Buffer(NULL, 0, 0)
    cdef Column* columns = <Column*>calloc(count, sizeof(Column))
    if columns == NULL:
        raise MemoryError
    try:
        for index, array in enumerate(arrays):
            if len(array) != rows:
                raise ValueError("the arrays differ in length")
            kind = kind_of(array.type, wire_types[index])
            open_view(&columns[index].view, array, kind)
            if pa.types.is_list(array.type):
                if pa.types.is_list(array.type.value_type) or not item_oids[index]:
                    raise TypeError(f"binary COPY has no form for {array.type}")
                open_view(&columns[index].items, array.values, kind)
                columns[index].item_oid = item_oids[index]
        with nogil:
            status = write_rows(&out, columns, count, rows)
        check(status, "Arrow data")
        return out.data[:out.size] if out.size else b""
    finally:
        free(columns)
        free(out.data)
