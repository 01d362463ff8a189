import pyarrow as pa

class FieldSplitter:
    def __init__(
        self,
        count: int,
        delimiter: bytes,
        quote: bytes,
        escape: bytes,
        escapable: bytes,
        escapes_outside: bool,
        null_texts: list[bytes],
        has_quoted_nulls: bool,
    ) -> None: ...
    def split(self, records: bytes | memoryview) -> list[pa.Array]: ...
