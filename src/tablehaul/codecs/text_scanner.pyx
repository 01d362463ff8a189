"""Quick looks at text before it is parsed: where CSV records end, and how large numbers are."""

from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint16_t
from libc.stdlib cimport free
from libc.string cimport memchr, memcmp, memset

from tablehaul.codecs.buffer cimport OK, Buffer, append, check
from tablehaul.codecs.views cimport View, is_null, open_view, span

import pyarrow as pa

# In place of a record's count of fields.
cpdef enum Oddity:
    BLANK = 0
    MISQUOTED = -1
    COMMENT = -2
    ONLY_DELIMITERS = -3
    BARE_ESCAPE = -4  # of a quote, outside quotes, where `escapes_outside` is None

cdef enum:
    UNFINISHED = -5
    CR = 13
    LF = 10
    SPACE = 32
    LONGEST_PLAIN_LINE = 2048  # so that text with no LF is not searched whole for each record


cdef class Framer:
    """Cuts CSV between records, and tells the odd ones."""

    cdef bytes delimiter_bytes, comment_bytes
    cdef const uint8_t* delimiter
    cdef const uint8_t* comment
    cdef Py_ssize_t delimiter_size, comment_size
    cdef int quote, escape
    cdef bint trim, escapes_outside, doubts_escapes
    cdef uint8_t[256] stops

    def __init__(self, bytes delimiter, bytes quote, bytes escape, bytes comment, bint trim, escapes_outside=True):
        self.delimiter_bytes, self.comment_bytes = delimiter, comment
        self.delimiter, self.delimiter_size = self.delimiter_bytes, len(delimiter)
        self.comment, self.comment_size = self.comment_bytes, len(comment)
        self.quote = quote[0] if quote else -1
        self.escape = escape[0] if escape else -1
        self.trim = trim and delimiter[0] != SPACE
        self.escapes_outside, self.doubts_escapes = escapes_outside, escapes_outside is None
        memset(self.stops, 0, 256)
        for byte in (CR, LF, delimiter[0], *escape[: self.escapes_outside or self.doubts_escapes]):
            self.stops[byte] = 1

    cdef inline bint at_delimiter(self, const uint8_t* at, const uint8_t* end) noexcept nogil:
        return at[0] == self.delimiter[0] and (
            self.delimiter_size == 1
            or end - at >= self.delimiter_size and memcmp(at, self.delimiter, self.delimiter_size) == 0
        )

    cdef inline const uint8_t* past_spaces(self, const uint8_t* at, const uint8_t* end) noexcept nogil:
        while self.trim and at < end and at[0] == SPACE:
            at += 1
        return at

    cdef const uint8_t* past_quotes(self, const uint8_t* at, const uint8_t* end, int32_t* line) noexcept nogil:
        """NULL if they are not closed."""
        while at < end:
            if at[0] == self.quote:
                if at + 1 == end or at[1] != self.quote:
                    return at + 1
                at += 1
            elif at[0] == self.escape and at + 1 < end:
                at += 1
            line[0] += at[0] == LF or (at[0] == CR and at + 1 < end and at[1] != LF)
            at += 1
        return NULL

    cdef inline int count_plain_fields(self, const uint8_t** place, const uint8_t* end) noexcept nogil:
        """The quick way, for a line with no quote or escape. 0 for any other."""
        cdef const uint8_t* at = place[0]
        cdef const uint8_t* stop = <const uint8_t*>memchr(at, LF, min(end - at, <Py_ssize_t>LONGEST_PLAIN_LINE))
        cdef uint8_t byte, is_special = 0, delimiter = self.delimiter[0]
        cdef uint8_t quote = CR if self.quote < 0 else self.quote
        cdef uint8_t escape = CR if self.escape < 0 else self.escape
        cdef uint16_t delimiters = 0
        cdef Py_ssize_t offset
        if stop == NULL or self.delimiter_size != 1:
            return 0
        if stop > at and stop[-1] == CR:
            stop -= 1
        # With no branch in it, the compiler takes many bytes at once.
        for offset in range(stop - at):
            byte = at[offset]
            delimiters += byte == delimiter
            is_special |= (byte == quote) | (byte == escape) | (byte == CR)
        if is_special:
            return 0
        place[0] = stop
        return delimiters + 1

    cdef int count_fields(self, const uint8_t** place, const uint8_t* end, int32_t* line) noexcept nogil:
        """Moves to the record's line end, or to `end`."""
        cdef const uint8_t* at = place[0]
        cdef int fields = 1
        cdef bint has_bare_escape = False
        while True:
            at = self.past_spaces(at, end)
            if at < end and at[0] == self.quote:
                at = self.past_quotes(at + 1, end, line)
                if at == NULL:
                    return UNFINISHED
                at = self.past_spaces(at, end)
                if at < end and at[0] != CR and at[0] != LF and not self.at_delimiter(at, end):
                    return UNFINISHED if end - at < self.delimiter_size else MISQUOTED
            else:
                while True:
                    while at < end and not self.stops[at[0]]:
                        at += 1
                    if at == end or at[0] == CR or at[0] == LF or self.at_delimiter(at, end):
                        break
                    if at[0] == self.escape and at + 1 < end:
                        if self.escapes_outside:
                            at += 1
                            line[0] += at[0] == LF
                        else:
                            has_bare_escape |= at[1] == self.quote
                    at += 1
            if at == end or at[0] == CR or at[0] == LF:
                place[0] = at
                return BARE_ESCAPE if has_bare_escape else fields
            at += self.delimiter_size
            fields += 1

    def frame(self, bytes data, bint is_last):
        """Of the whole records in `data`: their ends, lines from 0 and fields; and the lines in all."""
        if len(data) > INT32_MAX:
            raise ValueError("too much text at once")
        cdef const uint8_t* first = data
        cdef const uint8_t* end = first + len(data)
        cdef const uint8_t* start = first
        cdef const uint8_t* at
        cdef Buffer[3] found
        cdef int32_t[3] entry
        cdef int32_t line = 0, inner
        cdef int fields, part, status = OK
        memset(found, 0, sizeof(found))
        with nogil:
            while start < end and status == OK:
                at, inner = start, 0
                if 0 < self.comment_size <= end - at and memcmp(at, self.comment, self.comment_size) == 0:
                    fields = COMMENT
                else:
                    fields = self.count_plain_fields(&at, end) or self.count_fields(&at, end, &inner)
                if fields == UNFINISHED and not is_last:
                    break
                if fields < 0 and fields != BARE_ESCAPE:
                    # The record is taken to end with its first line.
                    fields, inner = MISQUOTED if fields == UNFINISHED else fields, 0
                    while at < end and at[0] != CR and at[0] != LF:
                        at += 1
                elif at - start == (fields - 1) * self.delimiter_size:
                    fields = BLANK if fields == 1 else ONLY_DELIMITERS
                if not is_last and (at == end or (at[0] == CR and at + 1 == end)):
                    break
                if at < end:
                    at += 2 if at[0] == CR and at + 1 < end and at[1] == LF else 1
                entry[0], entry[1], entry[2] = at - first, line, fields
                for part in range(3):
                    status |= append(&found[part], &entry[part], 4)
                line += inner + 1
                start = at
        try:
            check(status, "text")
            return (*[_integers(&found[part]) for part in range(3)], line)
        finally:
            for part in range(3):
                free(found[part].data)


cdef object _integers(Buffer* buffer):
    content = pa.py_buffer(buffer.data[:buffer.size] if buffer.size else b"")
    return pa.Array.from_buffers(pa.int32(), buffer.size // 4, [None, content])


def measure_numbers(text):
    """The most digits before and after the point, if every value is a plain number. 007 is not."""
    cdef View view
    cdef int32_t[2] bounds
    cdef int64_t row
    cdef int32_t at, start, whole = 0, scale = 0
    cdef bint is_plain = True
    if text.type != pa.string():
        raise TypeError("expected an array of text")
    view.data = NULL
    open_view(&view, text, 0)
    with nogil:
        for row in range(view.length):
            if is_null(&view, row):
                continue
            is_plain = span(&view, row, bounds) and bounds[0] < bounds[1]
            if not is_plain:
                break
            at = start = bounds[0] + (view.data[bounds[0]] == c"-")
            while at < bounds[1] and <uint8_t>(view.data[at] - c"0") < 10:
                at += 1
            is_plain = at > start and (view.data[start] != c"0" or at == start + 1)
            if is_plain and view.data[start] != c"0":
                whole = max(whole, at - start)
            if at + 1 < bounds[1] and view.data[at] == c".":
                at = start = at + 1
                while at < bounds[1] and <uint8_t>(view.data[at] - c"0") < 10:
                    at += 1
                scale = max(scale, at - start)
            is_plain = is_plain and at == bounds[1]
            if not is_plain:
                break
    return (whole, scale) if is_plain else None
