"""Sound CSV records, taken apart into a column of text for each field."""

from libc.stdint cimport uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcmp, memcpy

from tablehaul.codecs.buffer cimport *
from tablehaul.codecs.builders cimport *

import pyarrow as pa

cdef extern from *:
    int trailing_zeros "__builtin_ctzll"(uint64_t) noexcept nogil

cdef enum:
    CR = 13
    LF = 10
    NONE = -1

cdef uint64_t ONES = 0x0101010101010101
cdef uint64_t HIGH_BITS = 0x8080808080808080


cdef inline uint64_t bytes_below(uint64_t word, uint64_t limits) noexcept nogil:
    """Sets the high bit of the first such byte, and of none before it."""
    return (word - limits) & ~word & HIGH_BITS


cdef inline const uint8_t* copy_plain(
    Buffer* values, const uint8_t* at, const uint8_t* end, uint8_t stop, uint8_t other_stop
) noexcept nogil:
    """Up to either stop or a byte as low as CR, eight at a time. NULL if memory ran out."""
    cdef uint64_t word, found
    cdef uint8_t* room
    cdef int count
    while end - at >= 8:
        room = reserve(values, 8)
        if room == NULL:
            return NULL
        memcpy(&word, at, 8)
        memcpy(room, &word, 8)
        found = (
            bytes_below(word ^ (ONES * stop), ONES)
            | bytes_below(word ^ (ONES * other_stop), ONES)
            | bytes_below(word, ONES * (CR + 1))
        )
        if found:
            count = trailing_zeros(found) >> 3
            values.size += count
            return at + count
        values.size += 8
        at += 8
    return at


cdef class FieldSplitter(BatchBuilder):
    """An escape makes an `escapable` byte text. Before any other it is text itself, as in a path."""

    cdef uint8_t delimiter
    cdef int quote, escape, escape_outside
    cdef uint8_t[256] is_escapable
    cdef Buffer null_texts  # each after its size
    cdef uint64_t null_sizes  # a bit for each size, modulo 64
    cdef bint has_quoted_nulls

    def __cinit__(
        self, int count, bytes delimiter, bytes quote, bytes escape, bytes escapable,
        bint escapes_outside, list null_texts, bint has_quoted_nulls,
    ):
        cdef bytes text
        cdef size_t size
        self.allocate([pa.string()] * count, [0] * count)
        self.delimiter = delimiter[0]
        self.quote = quote[0] if quote else NONE
        self.escape = escape[0] if escape else NONE
        self.escape_outside = self.escape if escapes_outside else NONE
        for byte in escapable:
            self.is_escapable[byte] = 1
        for text in null_texts:
            size = len(text)
            self.null_sizes |= <uint64_t>1 << (size & 63)
            check(append(&self.null_texts, &size, sizeof(size)), "text")
            check(append(&self.null_texts, <const char*>text, size), "text")
        self.has_quoted_nulls = has_quoted_nulls

    def __dealloc__(self):
        free(self.null_texts.data)

    cdef inline bint means_null(self, const uint8_t* text, size_t size) noexcept nogil:
        cdef size_t its_size, at = 0
        if not (self.null_sizes >> (size & 63)) & 1:
            return False
        while at < self.null_texts.size:
            memcpy(&its_size, self.null_texts.data + at, sizeof(size_t))
            at += sizeof(size_t)
            if its_size == size and (not size or not memcmp(self.null_texts.data + at, text, size)):
                return True
            at += its_size
        return False

    cdef inline const uint8_t* copy_next(
        self, Buffer* values, const uint8_t* at, const uint8_t* end, int escape
    ) noexcept nogil:
        at += at[0] == escape and at + 1 < end and self.is_escapable[at[1]]
        return at + 1 if append(values, at, 1) == OK else NULL

    cdef inline const uint8_t* copy_bare(
        self, Buffer* values, const uint8_t* at, const uint8_t* end
    ) noexcept nogil:
        while at != NULL:
            at = copy_plain(values, at, end, self.delimiter, <uint8_t>self.escape_outside)
            if at == NULL or at == end or at[0] == self.delimiter or at[0] == LF or at[0] == CR:
                break
            at = self.copy_next(values, at, end, self.escape_outside)
        return at

    cdef const uint8_t* copy_quoted(
        self, Buffer* values, const uint8_t* at, const uint8_t* end
    ) noexcept nogil:
        """Stops at the closing quote, or at `end` if there is none."""
        while at != NULL:
            at = copy_plain(values, at, end, <uint8_t>self.quote, <uint8_t>self.escape)
            if at == NULL or at == end:
                break
            if at[0] != self.quote:
                at = self.copy_next(values, at, end, self.escape)
            elif at + 1 < end and at[1] == self.quote:
                at = self.copy_next(values, at + 1, end, NONE)
            else:
                break
        return at

    cdef int split_record(self, const uint8_t** place, const uint8_t* end) noexcept nogil:
        cdef const uint8_t* at = place[0]
        cdef const uint8_t* start
        cdef Builder* column
        cdef size_t before
        cdef bint is_null
        cdef int index, status
        for index in range(self.count):
            if index:
                if at == end or at[0] != self.delimiter:
                    return MALFORMED
                at += 1
            column = &self.columns[index]
            start, before = at, column.values.size
            if at < end and at[0] == self.quote:
                at = self.copy_quoted(&column.values, at + 1, end)
                if at == NULL or at == end:
                    return NO_MEMORY if at == NULL else MALFORMED
                is_null = self.has_quoted_nulls and self.means_null(start + 1, at - start - 1)
                at += 1
            else:
                at = self.copy_bare(&column.values, at, end)
                if at == NULL:
                    return NO_MEMORY
                is_null = self.means_null(start, at - start)
            if is_null:
                column.values.size = before
            status = push_null(column) if is_null else push_end(column)
            if status != OK:
                return status
        if at < end:
            if at[0] != CR and at[0] != LF:
                return MALFORMED
            at += 2 if at[0] == CR and at + 1 < end and at[1] == LF else 1
        place[0] = at
        return OK

    def split(self, const uint8_t[::1] records not None):
        """Raises ValueError unless each is whole, and has a field for each column."""
        cdef const uint8_t* at = &records[0] if records.shape[0] else NULL
        cdef const uint8_t* end = at + records.shape[0]
        cdef int status = OK if self.count else MALFORMED
        with nogil:
            while at < end and status == OK:
                status = self.split_record(&at, end)
        self.require(status, "records")
        return self.take()[0]
