# Bounds-checked access to an Arrow array's buffers, for the encoders.

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy

cdef struct View:
    int kind          # the encoder's own code for how to write a cell
    int scale
    int64_t offset
    int64_t length
    const uint8_t* validity
    const uint8_t* values     # the offsets, for text and lists
    const uint8_t* data
    int64_t extent            # how far the offsets may reach


cdef inline uint8_t* require_bits(object buffer, int64_t bits) except? NULL:
    if (0 if buffer is None else buffer.size) * 8 < bits:
        raise ValueError("an Arrow buffer is shorter than its array")
    return NULL if buffer is None else <uint8_t*><size_t>buffer.address


cdef inline int open_view(View* view, object array, int kind) except -1:
    """Point `view` at `array`, which the caller must keep alive."""
    import pyarrow as pa

    buffers = array.buffers()
    cdef int64_t end = array.offset + len(array)
    view.kind = kind
    view.scale = getattr(array.type, "scale", 0)
    view.offset = array.offset
    view.length = len(array)
    view.validity = NULL if buffers[0] is None else require_bits(buffers[0], end)
    if pa.types.is_list(array.type):
        view.extent = len(array.values)
    elif array.type in (pa.string(), pa.binary()):
        view.data = require_bits(buffers[2], 0)
        view.extent = 0 if buffers[2] is None else buffers[2].size
    else:
        view.values = require_bits(buffers[1], end * array.type.bit_width)
        return 0
    view.values = require_bits(buffers[1], (end + 1) * 32 if view.length else 0)
    return 0


cdef inline bint bit_at(const uint8_t* bits, int64_t index) noexcept nogil:
    return bits[index >> 3] >> (index & 7) & 1


cdef inline bint is_null(const View* view, int64_t row) noexcept nogil:
    return view.validity != NULL and not bit_at(view.validity, view.offset + row)


cdef inline void load(const View* view, int64_t row, void* value, size_t width) noexcept nogil:
    memcpy(value, view.values + (view.offset + row) * width, width)


cdef inline bint span(const View* view, int64_t row, int32_t* bounds) noexcept nogil:
    """Fill in a text or list value's start and end. False if they point outside its content."""
    memcpy(bounds, view.values + (view.offset + row) * 4, 8)
    return 0 <= bounds[0] <= bounds[1] <= view.extent
