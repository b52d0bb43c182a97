"""Serialization of Arrow tables, and a temporary file to which they can be spilled."""

import os
import tempfile
import threading
from collections.abc import Buffer, Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

import pyarrow as pa

from dgbt.errors import ResourceError

# A slice of a view array still refers to all of its data buffers, so views are converted. The keys are type ids.
_VIEW_REPLACEMENTS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}


def serialize_table(table: pa.Table) -> pa.Buffer:
    """Serialize only the rows of `table` as an Arrow IPC stream. Pickling a slice would include its parent's rows."""
    columns = [_drop_unreferenced_values(column) for column in table.columns]
    table = pa.Table.from_arrays(columns, table.column_names)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def deserialize_table(content: Buffer) -> pa.Table:
    """Read the table that `serialize_table` wrote, without copying `content`."""
    return pa.ipc.open_stream(content).read_all()


def _drop_unreferenced_values(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Decode a column that is a view array, or whose dictionary has more values than the column has rows."""
    if pa.types.is_dictionary(column.type) and any(len(chunk.dictionary) > len(column) for chunk in column.chunks):
        value_type = _VIEW_REPLACEMENTS.get(column.type.value_type.id, column.type.value_type)
        return column.cast(pa.dictionary(column.type.index_type, value_type)).cast(value_type)
    if column.type.id in _VIEW_REPLACEMENTS:
        return column.cast(_VIEW_REPLACEMENTS[column.type.id])
    return column


class SpillFile:
    """A thread-safe, append-only temporary file of Arrow tables, created in `directory` on the first write."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._write_lock = threading.Lock()
        self._file: IO[bytes] | None = None

    def write_table(self, table: pa.Table) -> Callable[[], pa.Table]:
        """Append `table`, and return a function that loads it for as long as the file is open.

        Raises ResourceError if the write fails, as it does on a full disk.
        """
        content = serialize_table(table)
        try:
            with self._write_lock:
                if self._file is None:
                    # The file has no name, so not even `kill -9` leaves it behind.
                    self._file = tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115
                file = self._file
                offset = file.tell()
                size = file.write(content)
                file.flush()
        except OSError as error:
            raise ResourceError(
                f"Cannot write a temporary copy of the data to {self._directory}: {error.strerror}. "
                "Free some disk space there, or set cache_dir to a directory on a larger disk."
            ) from None
        return lambda: deserialize_table(_read_range(file, offset, size))

    def close(self) -> None:
        """Close and delete the file."""
        if self._file is not None:
            with suppress(OSError):  # closing flushes, which repeats the error of a failed write
                self._file.close()


def _read_range(file: IO[bytes], offset: int, size: int) -> pa.Buffer:
    """Read `size` bytes at `offset` without moving the file position, which other threads use."""
    content = pa.allocate_buffer(size)
    unfilled = memoryview(content)
    while unfilled:  # one system call reads at most 2 GB
        n_bytes = os.preadv(file.fileno(), [unfilled], offset + size - len(unfilled))
        unfilled = unfilled[n_bytes:]
    return content
