from enum import IntEnum

import pyarrow as pa

class Oddity(IntEnum):
    BLANK = 0
    MISQUOTED = -1
    COMMENT = -2
    ONLY_DELIMITERS = -3
    BARE_ESCAPE = -4

class Framer:
    def __init__(
        self,
        delimiter: bytes,
        quote: bytes,
        escape: bytes,
        comment: bytes,
        trim: bool,
        escapes_outside: bool | None = True,
    ) -> None: ...
    def frame(self, data: bytes, is_last: bool) -> tuple[pa.Array, pa.Array, pa.Array, int]: ...

def measure_numbers(text: pa.Array) -> tuple[int, int] | None: ...
