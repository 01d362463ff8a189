# What the decoder and the encoder of PostgreSQL's binary COPY format share.

cdef enum Kind:
    BYTES
    BOOLEAN
    FIXED16
    FIXED32
    FIXED64
    DATE
    TIMESTAMP
    DURATION
    INTERVAL
    NUMERIC
    UUID
    JSONB

cdef enum:
    EPOCH_DAYS = 10957  # from 1970-01-01 to PostgreSQL's epoch, 2000-01-01
    NUMERIC_NEGATIVE = 0x4000
    NUMERIC_SPECIAL = 0xC000


cdef inline long long epoch_microseconds() noexcept nogil:
    return EPOCH_DAYS * 86400000000LL


cdef inline int kind_of(object arrow_type, str wire_type) except -1:
    """How cells of this Arrow type, or its innermost items, look on the wire."""
    import pyarrow as pa

    while pa.types.is_list(arrow_type):
        arrow_type = arrow_type.value_type
    if arrow_type in (pa.string(), pa.binary()):
        return UUID if wire_type == "uuid" else JSONB if wire_type == "jsonb" else BYTES
    if pa.types.is_decimal128(arrow_type) and 0 <= arrow_type.scale <= 38:
        return NUMERIC
    if pa.types.is_timestamp(arrow_type) and arrow_type.unit == "us":
        return TIMESTAMP
    kinds = {
        pa.bool_(): BOOLEAN,
        pa.int16(): FIXED16,
        pa.int32(): FIXED32,
        pa.uint32(): FIXED32,
        pa.float32(): FIXED32,
        pa.int64(): FIXED64,
        pa.float64(): FIXED64,
        pa.time64("us"): FIXED64,
        pa.date32(): DATE,
        pa.duration("us"): DURATION,
        pa.month_day_nano_interval(): INTERVAL,
    }
    if arrow_type not in kinds:
        raise TypeError(f"binary COPY has no form for {arrow_type}")
    return kinds[arrow_type]
