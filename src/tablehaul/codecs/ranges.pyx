"""Quick looks at a whole column, which spare nearly every search for a cell that is out of range."""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memchr

from tablehaul.codecs.views cimport View, is_null, load, open_view


def are_within(array, int64_t first, int64_t last):
    """For integers, dates and times of 32 or 64 bits."""
    cdef View view
    cdef int64_t row, wide
    cdef int32_t narrow
    cdef int bits = array.type.bit_width
    if bits not in (32, 64):
        raise ValueError(f"{array.type} has neither 32 nor 64 bits")
    open_view(&view, array, 0)
    with nogil:
        for row in range(view.length):
            if bits == 32:
                load(&view, row, &narrow, 4)
                wide = narrow
            else:
                load(&view, row, &wide, 8)
            if not (first <= wide <= last or is_null(&view, row)):
                with gil:
                    return False
    return True


def may_hold_zero_byte(text):
    """A slice is judged by all the bytes of its parent."""
    cdef View view
    cdef bint is_found
    open_view(&view, text, 0)
    with nogil:
        is_found = view.extent > 0 and memchr(view.data, 0, view.extent) != NULL
    return is_found
