import pyarrow as pa

HEADER: bytes
TRAILER: bytes

def encode_rows(arrays: list[pa.Array], wire_types: list[str], item_oids: list[int]) -> bytes: ...
