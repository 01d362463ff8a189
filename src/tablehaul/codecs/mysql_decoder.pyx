"""Row packets of MySQL's text protocol, decoded into Arrow buffers."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memmove

from tablehaul.codecs.buffer cimport *
from tablehaul.codecs.builders cimport *

import pyarrow as pa

cdef enum Kind:
    BYTES
    SIGNED
    UNSIGNED
    DECIMAL
    DATE
    DATETIME
    TIME

cdef enum:
    ZERO_DATE = 100  # beside the builders' problems, but no fault
    LARGEST_PACKET = 0xFFFFFF
    NULL_CELL = 0xFB
    END_PACKET = 0xFE
    ERROR_PACKET = 0xFF

cdef int[13] MONTH_LENGTHS = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]


cdef int kind_of(object arrow_type) except -1:
    if arrow_type in (pa.string(), pa.binary()):
        return BYTES
    if pa.types.is_integer(arrow_type):
        return SIGNED if pa.types.is_signed_integer(arrow_type) else UNSIGNED
    if pa.types.is_decimal128(arrow_type) and 0 <= arrow_type.scale <= arrow_type.precision:
        return DECIMAL
    if pa.types.is_date32(arrow_type):
        return DATE
    if pa.types.is_timestamp(arrow_type) and arrow_type.unit == "us":
        return DATETIME
    if arrow_type == pa.duration("us"):
        return TIME
    raise TypeError(f"MySQL rows have no form for {arrow_type}")


cdef inline int64_t number(const uint8_t* text, size_t size) noexcept nogil:
    """The value of at most 18 digits, or -1."""
    cdef int64_t value = 0
    cdef size_t index
    cdef uint8_t digit
    for index in range(size):
        digit = text[index] - c"0"
        if digit > 9:
            return -1
        value = value * 10 + digit
    return value


cdef inline int read_integer(Builder* column, const uint8_t* text, size_t size) noexcept nogil:
    cdef bint negative = size > 0 and text[0] == c"-"
    cdef uint128 value = 0, limit = <uint128>1 << (8 * column.width - (column.kind == SIGNED))
    cdef uint64_t result
    cdef uint8_t digit
    cdef size_t index
    if size == <size_t>negative:
        return MALFORMED
    for index in range(negative, size):
        digit = text[index] - c"0"
        if digit > 9:
            return MALFORMED
        value = value * 10 + digit
        if value >> 64:
            return OUT_OF_RANGE
    if value >= limit + negative or (negative and column.kind == UNSIGNED):
        return OUT_OF_RANGE
    result = -<uint64_t>value if negative else <uint64_t>value
    if column.width == 8:
        return push_fixed(column, &result, 8)
    if column.width == 4:
        return push_fixed(column, &result, 4)
    return push_fixed(column, &result, column.width)


cdef inline int read_decimal(Builder* column, const uint8_t* text, size_t size) noexcept nogil:
    cdef bint negative = size > 0 and text[0] == c"-"
    cdef uint128 value = 0
    cdef int whole = 0, fraction = -1
    cdef uint8_t digit
    cdef size_t index
    if size == <size_t>negative:
        return MALFORMED
    for index in range(negative, size):
        digit = text[index] - c"0"
        if digit > 9:
            if text[index] != c"." or fraction >= 0:
                return MALFORMED
            fraction = 0
        elif fraction < 0:
            value = value * 10 + digit
            whole += value != 0
            if whole + column.scale > column.precision:
                return OUT_OF_RANGE
        elif fraction < column.scale:
            value = value * 10 + digit
            fraction += 1
        elif digit:
            return OUT_OF_RANGE
    value = times_power_of_ten(value, column.scale - max(fraction, 0))
    if negative:
        value = -value
    return push_fixed(column, &value, 16)


cdef inline int parse_date(const uint8_t* text, int32_t* days) noexcept nogil:
    """YYYY-MM-DD, as days since 1970."""
    cdef int year = number(text, 4), month = number(text + 5, 2), day = number(text + 8, 2)
    cdef bint leap
    if year < 0 or month < 0 or day < 0 or text[4] != c"-" or text[7] != c"-":
        return MALFORMED
    if year == 0 and month == 0 and day == 0:
        return ZERO_DATE
    if day == 0 or day > MONTH_LENGTHS[month if month <= 12 else 0]:
        leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
        if not (leap and month == 2 and day == 29):
            return INVALID_DATE
    # Years start in March here, so the leap day comes last; 400 more keep them positive.
    year += 400 - (month <= 2)
    month = month + 9 if month <= 2 else month - 3
    days[0] = (
        year * 365 + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 865566
    )
    return OK


cdef inline int64_t parse_clock(const uint8_t* text, size_t size) noexcept nogil:
    """[H]HH:MM:SS[.ffffff] as microseconds, or -1."""
    cdef size_t hour_size = 3 if size > 2 and text[2] != c":" else 2
    cdef int64_t hours, minutes, seconds, fraction = 0
    if size < hour_size + 6 or size > hour_size + 13:
        return -1
    hours = number(text, hour_size)
    text += hour_size
    size -= hour_size
    minutes = number(text + 1, 2)
    seconds = number(text + 4, 2)
    if size > 6:
        fraction = number(text + 7, size - 7) if text[6] == c"." else -1
    if min(hours, minutes, seconds, fraction) < 0 or text[0] != c":" or text[3] != c":":
        return -1
    if fraction:
        fraction = <int64_t>times_power_of_ten(fraction, 13 - size)
    return ((hours * 60 + minutes) * 60 + seconds) * 1000000 + fraction


cdef inline int read_cell(Builder* column, const uint8_t* text, size_t size) noexcept nogil:
    cdef int status, kind = column.kind
    cdef int32_t days
    cdef int64_t microseconds
    cdef bint negative
    if kind == BYTES:
        return push_bytes(column, text, size)
    if kind == SIGNED or kind == UNSIGNED:
        return read_integer(column, text, size)
    if kind == DECIMAL:
        return read_decimal(column, text, size)
    if kind == DATE:
        if size != 10:
            return MALFORMED
        return parse_date(text, &days) or push_fixed(column, &days, 4)
    if kind == DATETIME:
        microseconds = parse_clock(text + 11, size - 11) if size >= 19 else -1
        if microseconds < 0:
            return MALFORMED
        status = parse_date(text, &days)
        if status != OK:
            # A time of day on the zero date is more than "no date".
            return INVALID_DATE if status == ZERO_DATE and microseconds else status
        microseconds += days * 86400000000LL
    else:
        negative = size > 0 and text[0] == c"-"
        microseconds = parse_clock(text + negative, size - negative)
        if microseconds < 0:
            return MALFORMED
        if negative:
            microseconds = -microseconds
    return push_fixed(column, &microseconds, 8)


cdef class RowDecoder(BatchBuilder):
    """Takes the bytes after a result's column definitions, in pieces of any size."""

    cdef Buffer unread    # the start of a packet whose end has not arrived
    cdef Buffer payload   # a row that spans packets, or the error that ended the result
    cdef uint8_t sequence
    cdef bint failed
    cdef public int64_t zero_dates

    def __cinit__(self, list types, uint8_t sequence):
        self.allocate(types, [kind_of(arrow_type) for arrow_type in types])
        self.sequence = sequence

    def __dealloc__(self):
        free(self.unread.data)
        free(self.payload.data)

    @property
    def error(self):
        """The server's error packet, if one ended the result."""
        return self.payload.data[:self.payload.size] if self.failed else None

    cdef int read_row(self, const uint8_t* at, size_t size) noexcept nogil:
        cdef const uint8_t* end = at + size
        cdef uint64_t length
        cdef int index, status, prefix
        for index in range(self.count):
            if at == end:
                return MALFORMED
            length = at[0]
            at += 1
            if length == NULL_CELL:
                status = push_null(&self.columns[index])
            else:
                if length > NULL_CELL:
                    prefix = 2 if length == 0xFC else 3 if length == 0xFD else 8
                    if length == 0xFF or end - at < prefix:
                        return MALFORMED
                    length = 0
                    memcpy(&length, at, prefix)
                    at += prefix
                if length > <uint64_t>(end - at):
                    return MALFORMED
                status = read_cell(&self.columns[index], at, length)
                at += length
            if status == ZERO_DATE:
                self.zero_dates += 1
                status = push_null(&self.columns[index])
            elif status > 0:
                status = self.note(index, status, at - length, length)
            if status < 0:
                return status
        self.rows += 1
        self.size += size
        return OK if at == end else MALFORMED

    cdef int read_packet(self, const uint8_t* data, size_t size, uint8_t sequence) noexcept nogil:
        cdef int status
        cdef bint continued = self.payload.size > 0
        if self.finished:
            return MALFORMED
        # Before the sequence check: a server that shuts down restarts the numbering.
        if not continued and size and data[0] == ERROR_PACKET:
            self.finished = self.failed = True
            return append(&self.payload, data, size)
        if sequence != self.sequence:
            return MALFORMED
        self.sequence += 1
        if continued or size == LARGEST_PACKET:
            status = append(&self.payload, data, size)
            if status == OK and size < LARGEST_PACKET:
                status = self.read_row(self.payload.data, self.payload.size)
                self.payload.size = 0
            return status
        if 0 < size < 9 and data[0] == END_PACKET:
            self.finished = True
            return OK
        return self.read_row(data, size)

    cdef int read_packets(self) noexcept nogil:
        cdef const uint8_t* at = self.unread.data
        cdef size_t size, left = self.unread.size
        cdef int status
        while left >= 4:
            size = at[0] | at[1] << 8 | at[2] << 16
            if left - 4 < size:
                break
            status = self.read_packet(at + 4, size, at[3])
            if status != OK:
                return status
            at += 4 + size
            left -= 4 + size
        if at != self.unread.data:
            memmove(self.unread.data, at, left)
            self.unread.size = left
        return OK

    def feed(self, const uint8_t[::1] data not None):
        cdef int status
        if data.shape[0] == 0:
            return
        cdef const uint8_t* start = &data[0]
        with nogil:
            status = append(&self.unread, start, data.shape[0]) or self.read_packets()
        self.require(status, "row packet")
