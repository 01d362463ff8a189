"""Feeds the codecs cut and mutated bytes. test_builds.py runs it under AddressSanitizer."""

import csv
import ctypes
import io
import re
import struct
import sys
from collections import Counter
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from random import Random

import pyarrow as pa

from tablehaul.codecs import builders
from tablehaul.codecs.csv_splitter import FieldSplitter
from tablehaul.codecs.dictionaries import with_dictionary
from tablehaul.codecs.mysql_decoder import RowDecoder
from tablehaul.codecs.mysql_encoder import encode_values
from tablehaul.codecs.plain_numbers import read_numbers
from tablehaul.codecs.postgres_decoder import CopyDecoder, CopyGatherer
from tablehaul.codecs.postgres_encoder import HEADER, TRAILER, encode_rows
from tablehaul.codecs.ranges import are_within, may_hold_zero_byte
from tablehaul.codecs.text_scanner import Framer, measure_numbers

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
POSTGRES = [
    ("", pa.array([True, None, False])),
    ("", pa.array([1, -2, None], pa.int16())),
    ("", pa.array([1.5, None, 0], pa.float32())),
    ("", pa.array([2**63 - 1, 0, None])),
    ("", pa.array([Decimal("-1234567.891"), 0, None], pa.decimal128(10, 3))),
    ("", pa.array([Decimal("9" * 38), 1, None], pa.decimal128(38, 0))),
    ("", pa.array([Decimal("1e-38"), 0, None], pa.decimal128(38, 38))),
    ("text", pa.array(["", "some text", None])),
    ("uuid", pa.array([UUID, None, UUID])),
    ("jsonb", pa.array(["{}", None, "[1]"])),
    ("", pa.array([date.min, None, date.max])),
    ("", pa.array([datetime.min, None, datetime.max])),
    ("", pa.array([time.max, None, time.min])),
    ("", pa.array([(1, -2, 3000), None, None], pa.month_day_nano_interval())),
    ("text", pa.array([["a", None], [], None])),
    ("", pa.array([[Decimal("1.5"), None], None, []], pa.list_(pa.decimal128(4, 1)))),
]
MYSQL = [
    (pa.int8(), b"-128"),
    (pa.uint64(), b"18446744073709551615"),
    (pa.decimal128(38, 10), b"-1234567890123456789012345678.0123456789"),
    (pa.binary(), b"x" * 300),
    (pa.date32(), b"2024-02-29"),
    (pa.timestamp("us"), b"2024-12-31 23:59:59.999999"),
    (pa.duration("us"), b"-838:59:59.5"),
]
EDGES = [
    b"\xff\xff\xff\xff",
    b"\x7f\xff\xff\xff",
    b"\x80\0\0\0",
    b"\0\0\0\0",
    b"\xfe",
    b"\xfb",
    b"\xfd",
]

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
libc.free.argtypes = [ctypes.c_void_p]
blocks = []


def exact(data):
    """Bytes in a heap block of just their size, so that the sanitizer sees any read past them."""
    blocks.append(libc.malloc(max(len(data), 1)))
    ctypes.memmove(blocks[-1], bytes(data), len(data))
    return pa.foreign_buffer(blocks[-1], len(data))


def mutate(random, data):
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(data) + 1)
        match random.randrange(5):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + random.randint(1, 8)]
            case 2:
                edge = random.choice(EDGES)
                data[at : at + len(edge)] = edge
            case 3:
                data[at:at] = random.randbytes(random.randint(1, 4))
            case _:
                data[at : at + 1] = random.choice([random.randbytes(1), b"0", b"9", b"\x01"])
    return data


def taken(decoder):
    arrays, _ = decoder.take()
    for array in arrays:
        array.validate()
        if pa.types.is_list(array.type):
            array.offsets.validate(full=True)
            array.flatten()
    assert len({len(array) for array in arrays}) == 1
    return arrays


def decode_postgres(random):
    wire_types, arrays = map(list, zip(*random.sample(POSTGRES, random.randint(1, 3)), strict=True))
    data = HEADER + encode_rows(arrays, wire_types, [25] * len(arrays)) + TRAILER
    types = [array.type for array in arrays]
    decoder = CopyDecoder(types, wire_types, 100, 10**6)
    decoder.feed(data)
    assert taken(decoder) == arrays
    if random.random() < 0.2:
        types = [pa.list_(type) for type in types]
    decoder = CopyDecoder(types, wire_types, 100, 10**6)
    message = memoryview(exact(data[:19] + mutate(random, data[19:]))).cast("B")
    CopyGatherer(10).feed(message)
    decoder.feed(message[: random.choice([None, None, None, random.randrange(25)])])
    taken(decoder)


def decode_mysql(random):
    types, cells = zip(*random.sample(MYSQL, random.randint(1, 3)), strict=True)
    if random.random() < 0.5:
        cells = [mutate(random, cell) for cell in cells]
    row = b"".join(b"\xfc" + struct.pack("<H", len(cell)) + cell for cell in cells)
    payloads = [row, b"\xfb" * len(cells), b"\xfe\0\0\0\0"]
    data = b"".join(struct.pack("<I", len(p) | at << 24) + p for at, p in enumerate(payloads))
    if random.random() < 0.6:
        data = mutate(random, data)
    decoder = RowDecoder(list(types), 0)
    step = random.choice([1, 7, 1000])
    for start in range(0, len(data), step):
        decoder.feed(memoryview(exact(data[start : start + step])).cast("B"))
    taken(decoder)


def damaged(random, array):
    """The same array with other bytes in its buffers, as a faulty plugin might make it."""
    buffers = []
    for buffer in array.buffers()[: array.type.num_buffers]:
        content = buffer and (bytes(mutate(random, buffer)) + bytes(buffer.size))[: buffer.size]
        buffers.append(None if buffer is None else exact(content or b""))
    children = [array.values] if pa.types.is_list(array.type) else None
    return pa.Array.from_buffers(array.type, len(array), buffers, children=children).slice(
        random.randrange(2)
    )


def encode_postgres(random):
    wire_type, array = random.choice(POSTGRES)
    encode_rows([damaged(random, array)], [wire_type], [25])


def encode_mysql(random):
    values = random.choice(
        [["it's", None, "\\\0"], [b"\0", b"", None], [-1, 0, None], [timedelta(-3)] * 3]
    )
    encode_values(
        [damaged(random, pa.array(values))], 0, random.choice([1, 1000]), random.random() < 0.5
    )


def frame_text(random):
    data = bytes(random.choices(b'"\\,|\r\n #a', k=random.randrange(30)))
    framer = Framer(
        *(
            random.choice(options)
            for options in ([b",", b"||"], [b'"', b""], [b"\\", b""], [b"##", b""], [True, False])
        ),
        random.choice([True, False, None]),
    )
    whole = [part.to_pylist() for part in framer.frame(data, True)[:3]]
    assert [0, *whole[0]][-1] == len(data)
    # Wherever a block ends, the records before that are the same.
    some = [part.to_pylist() for part in framer.frame(data[: random.randrange(30)], False)[:3]]
    assert some == [part[: len(some[0])] for part in whole], data
    if measure_numbers(damaged(random, pa.array(["-12.5", None, "0"]))) is None:
        raise ValueError("not plain numbers")


def parse_numbers(random):
    """Just the plain ones that fit are read, and as Python reads them."""
    scale, precision = random.randrange(5), random.choice([5, 18, 38])
    type = pa.decimal128(precision, scale) if random.random() < 0.7 else pa.int64()
    whole, scale = (18, 0) if type == pa.int64() else (min(precision, 18) - scale, scale)
    texts = [
        random.choice(["", "-"]) + "".join(random.choices("0123456789" * 3 + ".-e", k=size))
        for size in random.choices([0, 1, 1, 2, 2, 3, 5, 14, 18, 19, 20], k=2)
    ]
    plain = rf"-?(0|[1-9]\d{{0,{whole - 1}}})" + rf"(\.\d{{1,{scale}}})?" * bool(scale)
    found = read_numbers(pa.array(["skipped", None, *texts])[1:], type)
    fits = all(re.fullmatch(plain, text) for text in texts)
    assert (found and found.to_pylist()) == ([None, *map(Decimal, texts)] if fits else None), texts
    if read_numbers(damaged(random, pa.array(["-12", None, "0"])), type) is None:
        raise ValueError("not plain numbers")


def split_text(random):
    """What Python's own writer wrote comes back, and nothing else is a danger."""
    width, escape = random.randrange(1, 4), random.choice(["", "\\"])
    rows = [
        [
            "".join(random.choices('"\\,\r\n\t\0é' + "a" * 20, k=random.randrange(20)))
            for _ in range(width)
        ]
        for _ in range(random.randrange(4))
    ]
    quoting = random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, *[csv.QUOTE_NONE] * bool(escape)])
    rows = [row for row in rows if row != [""]]
    text = io.StringIO()
    csv.writer(text, quoting=quoting, escapechar=escape or None, doublequote=not escape).writerows(
        rows
    )

    def split(data):
        splitter = FieldSplitter(
            width, b",", b'"', escape.encode(), b'\\",\r\n', True, [b"a"], True
        )
        columns = splitter.split(memoryview(exact(data)).cast("B"))
        return [
            list(row)
            for row in zip(*(c.cast(pa.binary()).to_pylist() for c in columns), strict=True)
        ]

    data = text.getvalue().encode()
    expected = [[None if cell == "a" else cell.encode() for cell in row] for row in rows]
    try:
        assert split(data) == split(data.removesuffix(b"\r\n")) == expected, data
    except ValueError:
        raise AssertionError(data) from None
    split(mutate(random, data or b'"'))


def look_at_ranges(random):
    ticks = damaged(random, pa.array([-1, None, 7], random.choice([pa.int32(), pa.int64()])))
    assert are_within(ticks, -1, 7) == all(-1 <= n <= 7 for n in ticks.drop_null().to_pylist())
    if may_hold_zero_byte(damaged(random, pa.array(["some", None, "text"]))):
        raise ValueError("a zero byte")


def number_texts(random):
    """They differ in one byte or in their length, before and beyond the eighth."""
    texts = [
        None if random.random() < 0.2 else "a" * random.randrange(18) + random.choice("a\0é")[:size]
        for size in random.choices([0, 1], k=random.randrange(30))
    ]
    whole, cut = pa.array(texts, pa.string()), random.randrange(len(texts) + 1)
    buffers = [buffer and exact(buffer) for buffer in whole.buffers()]
    whole = pa.Array.from_buffers(pa.string(), len(texts), buffers)
    numbered = with_dictionary(pa.chunked_array([whole[:cut], whole[cut:]]))
    numbered.validate(full=True)
    assert numbered.to_pylist() == texts
    assert len(numbered.chunk(0).dictionary) == len(set(texts) - {None})
    if with_dictionary(pa.chunked_array([damaged(random, pa.array(["a", None, "b" * 9]))])) is None:
        raise ValueError("offsets outside the text")


def main(rounds):
    outcomes = Counter()
    for seed in range(rounds):
        for attempt in (
            decode_postgres,
            decode_mysql,
            encode_postgres,
            encode_mysql,
            frame_text,
            parse_numbers,
            split_text,
            look_at_ranges,
            number_texts,
        ):
            try:
                attempt(Random(seed))
                outcomes[attempt.__name__, "accepted"] += 1
            except ValueError as error:
                # Only an encoder's input may be something that Arrow itself refuses.
                assert "decode" not in attempt.__name__ or not isinstance(error, pa.ArrowInvalid), (
                    seed
                )
                outcomes[attempt.__name__, "refused"] += 1
            while blocks:
                libc.free(blocks.pop())
    print(builders.__file__)
    for (name, outcome), count in sorted(outcomes.items()):
        print(name, outcome, count)


if __name__ == "__main__":
    main(int(sys.argv[1]))
