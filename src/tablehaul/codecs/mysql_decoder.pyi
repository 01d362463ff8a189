import pyarrow as pa

from tablehaul.codecs.builders import BatchBuilder

class RowDecoder(BatchBuilder):
    zero_dates: int
    def __init__(self, types: list[pa.DataType], sequence: int) -> None: ...
    @property
    def error(self) -> bytes | None: ...
    def feed(self, data: bytes | memoryview) -> None: ...
