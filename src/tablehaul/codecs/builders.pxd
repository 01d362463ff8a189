from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t
from libc.string cimport memset

from tablehaul.codecs.buffer cimport MALFORMED, NO_MEMORY, OK, Buffer, append, reserve

# Why a well-formed cell has no Arrow value. Positive, to tell them from a Status.
cdef enum Problem:
    NOT_FINITE = 1
    OUT_OF_RANGE = 2
    ARRAY_SHAPE = 3
    INVALID_DATE = 4

cdef struct Builder:
    int kind          # the decoder's own code for how to read a cell
    int width         # bytes per value; 0 where there are offsets
    int precision
    int scale
    int32_t length
    Buffer values
    Buffer ends       # int32 offsets, less the leading zero
    Buffer nulls      # int32 positions; most columns have none, so the bitmap is made last
    Builder* child


cdef inline int push_fixed(Builder* column, const void* value, size_t width) noexcept nogil:
    column.length += 1
    return append(&column.values, value, width)


cdef inline int push_end(Builder* column) noexcept nogil:
    """Close a text or list value whose content has been added."""
    cdef size_t size = column.values.size if column.child == NULL else <size_t>column.child.length
    cdef int32_t end = <int32_t>size
    if size > INT32_MAX:
        return MALFORMED
    column.length += 1
    return append(&column.ends, &end, 4)


cdef inline int push_bytes(Builder* column, const uint8_t* data, size_t size) noexcept nogil:
    if append(&column.values, data, size) != OK:
        return NO_MEMORY
    return push_end(column)


cdef inline int push_null(Builder* column) noexcept nogil:
    cdef uint8_t* slot
    if append(&column.nulls, &column.length, 4) != OK:
        return NO_MEMORY
    if column.width == 0:
        return push_end(column)
    slot = reserve(&column.values, column.width)
    if slot == NULL:
        return NO_MEMORY
    memset(slot, 0, column.width)
    column.values.size += column.width
    column.length += 1
    return OK


cdef class BatchBuilder:
    cdef Builder* columns
    cdef int count
    cdef list types
    cdef Buffer problems
    cdef Buffer bad_bytes
    cdef bint broken
    cdef readonly int32_t rows
    cdef readonly int64_t size
    cdef readonly bint finished

    cdef int allocate(self, list types, list kinds) except -1
    cdef int note(self, int column, int problem, const uint8_t* cell, size_t size) noexcept nogil
    cdef int require(self, int status, str what) except -1
