"""The hot loops: wire bytes to Arrow buffers and back, without the GIL.

They link neither a database client nor Arrow's C++ library. Malformed input raises ValueError.
"""
