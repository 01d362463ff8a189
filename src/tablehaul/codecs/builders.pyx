"""Collects decoded cells column by column, and hands them over as Arrow arrays."""

from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from tablehaul.codecs.buffer cimport check

import pyarrow as pa

cdef dict REASONS = {
    NOT_FINITE: "NaN and infinity do not fit a decimal column",
    OUT_OF_RANGE: "the value is outside the range of its column's type",
    ARRAY_SHAPE: "the array's dimensions differ from the rest of its column",
    INVALID_DATE: "the date is not in the calendar",
}


cdef int configure(Builder* column, object arrow_type, int kind) except -1:
    column.kind = kind
    if pa.types.is_list(arrow_type):
        column.child = <Builder*>calloc(1, sizeof(Builder))
        if column.child == NULL:
            raise MemoryError
        return configure(column.child, arrow_type.value_type, kind)
    if pa.types.is_decimal128(arrow_type):
        column.precision, column.scale = arrow_type.precision, arrow_type.scale
    if arrow_type not in (pa.string(), pa.binary()):
        # A boolean takes a byte here, and a bit once it is handed over.
        column.width = max(1, arrow_type.bit_width // 8)
    return 0


cdef void release(Builder* column) noexcept:
    free(column.values.data)
    free(column.ends.data)
    free(column.nulls.data)
    if column.child != NULL:
        release(column.child)
        free(column.child)


cdef uint8_t* address(object arrow_buffer) except? NULL:
    return <uint8_t*><size_t>arrow_buffer.address


cdef object drain(Buffer* buffer, size_t leading_zeros):
    # Copied, so that the scratch space is reused and Arrow's pool owns the batch.
    result = pa.allocate_buffer(leading_zeros + buffer.size)
    cdef uint8_t* target = address(result)
    memset(target, 0, leading_zeros)
    if buffer.size:
        memcpy(target + leading_zeros, buffer.data, buffer.size)
    buffer.size = 0
    return result


cdef object drain_validity(Builder* column):
    cdef size_t index, size = (column.length + 7) // 8
    cdef int32_t* nulls = <int32_t*>column.nulls.data
    if column.nulls.size == 0:
        return None
    result = pa.allocate_buffer(size)
    cdef uint8_t* bits = address(result)
    memset(bits, 0xFF, size)
    for index in range(column.nulls.size // 4):
        bits[nulls[index] >> 3] &= ~(1 << (nulls[index] & 7))
    column.nulls.size = 0
    return result


cdef object finish(Builder* column, object arrow_type):
    cdef int32_t length = column.length
    null_count = column.nulls.size // 4
    buffers = [drain_validity(column)]
    children = None
    column.length = 0
    if column.width == 0:
        buffers.append(drain(&column.ends, 4))
    if column.child != NULL:
        children = [finish(column.child, arrow_type.value_type)]
    else:
        buffers.append(drain(&column.values, 0))
    if pa.types.is_boolean(arrow_type):
        return pa.Array.from_buffers(pa.uint8(), length, buffers, null_count).cast(arrow_type)
    return pa.Array.from_buffers(arrow_type, length, buffers, null_count, children=children)


cdef class BatchBuilder:
    """The decoders' base: `rows` rows, from `size` wire bytes, wait to be taken."""

    def __dealloc__(self):
        cdef int index
        for index in range(self.count):
            release(&self.columns[index])
        free(self.columns)
        free(self.problems.data)
        free(self.bad_bytes.data)

    cdef int allocate(self, list types, list kinds) except -1:
        self.columns = <Builder*>calloc(len(types) + 1, sizeof(Builder))
        if self.columns == NULL:
            raise MemoryError
        self.count = len(types)
        self.types = types
        for index in range(self.count):
            configure(&self.columns[index], types[index], kinds[index])
        return 0

    cdef int note(self, int column, int problem, const uint8_t* cell, size_t size) noexcept nogil:
        """Record a bad cell in the current row, and leave NULL in its place."""
        cdef int64_t[5] entry = [self.rows, column, problem, self.bad_bytes.size, size]
        if append(&self.problems, entry, sizeof(entry)) or append(&self.bad_bytes, cell, size):
            return NO_MEMORY
        return push_null(&self.columns[column])

    cdef int require(self, int status, str what) except -1:
        # After a failure the columns have different lengths, so nothing more may be taken.
        self.broken = self.broken or status < 0
        return check(MALFORMED if self.broken and status >= 0 else status, what)

    def take(self):
        """The waiting rows as arrays, and (row, column, reason, bytes) for each bad cell."""
        self.require(OK, "rows")
        cdef int64_t* entries = <int64_t*>self.problems.data
        cdef size_t at
        problems = []
        for at in range(0, self.problems.size // 8, 5):
            cell = (self.bad_bytes.data + entries[at + 3])[:entries[at + 4]]
            problems.append((entries[at], entries[at + 1], REASONS[entries[at + 2]], cell))
        arrays = []
        for index in range(self.count):
            arrays.append(finish(&self.columns[index], self.types[index]))
        self.problems.size = self.bad_bytes.size = self.rows = self.size = 0
        return arrays, problems
