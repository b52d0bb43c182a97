"""Opening a `StoragePath` as a file that Arrow can read."""

import os

import pyarrow as pa

from dgbt.utils.filesystem import StoragePath

_MAX_SINGLE_REQUEST_BYTES = 4 << 20


def open_arrow_file(path: StoragePath, size: int) -> pa.NativeFile:
    """Open the file of `size` bytes at `path`. A small remote file is downloaded, and a large one read by range."""
    if path.is_local:
        return pa.OSFile(path.path)
    if size <= _MAX_SINGLE_REQUEST_BYTES:
        return pa.BufferReader(path.read_bytes())
    return pa.PythonFile(_RangeReader(path, size), "r")


class _RangeReader:
    """A remote file that fetches exactly the ranges that Arrow reads. Unlike fsspec's files, it retries requests."""

    def __init__(self, path: StoragePath, size: int) -> None:
        self._path = path
        self._size = size
        self._position = 0
        self.closed = False

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> None:
        """Move to `offset` bytes from the origin that `whence` selects."""
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset

    def tell(self) -> int:
        """Return the current position."""
        return self._position

    def read(self, n_bytes: int) -> bytes:
        """Fetch up to `n_bytes` bytes from the current position, and advance past them."""
        start = self._position
        self._position = min(start + n_bytes, self._size)
        return self._path.read_range(start, self._position) if start < self._position else b""

    def close(self) -> None:
        """Mark the file as closed. It holds no connection."""
        self.closed = True
