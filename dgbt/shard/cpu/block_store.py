"""Storage for arrays: in memory up to a budget, and in a scratch file beyond it."""

import math
import mmap
import os
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Buffer, Mapping
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dgbt.errors import ResourceError
from dgbt.utils.arrays import Array

type ArraySpecs = Mapping[str, tuple[tuple[int, ...], DTypeLike]]  # the shape and dtype of each named array

_PADDING_BYTES = 8  # kernels that load and store 64-bit words may overrun an array by less than this
_ALIGNMENT_BYTES = 64
# The file is written and mapped in huge pages, so that Linux can map 512 small pages with one page fault.
_HUGE_PAGE_BYTES = 2**21


def _round_up(size: int, multiple: int) -> int:
    return (size + multiple - 1) // multiple * multiple


class _FileRegion(NamedTuple):
    """The location of an `ArrayGroup` in the scratch file."""

    file: IO[bytes]
    offset: int


class ArrayGroup:
    """Named arrays in one allocation. They start as zeros, unless they reuse a region of the scratch file."""

    def __init__(self, specs: ArraySpecs) -> None:
        self.specs = specs
        self.n_bytes = 0
        self._offsets = {}
        for name, (shape, dtype) in specs.items():
            self._offsets[name] = self.n_bytes
            self.n_bytes += _round_up(math.prod(shape) * np.dtype(dtype).itemsize + _PADDING_BYTES, _ALIGNMENT_BYTES)
        self._in_memory: dict[str, Array] = {}
        self.file_region: _FileRegion | None = None

    def allocate_in_memory(self) -> None:
        """Back the arrays with memory."""
        self._in_memory = self._view_arrays(np.zeros(self.n_bytes, np.uint8), 0)

    def open(self) -> dict[str, Array]:
        """Return the arrays by name.

        Arrays on disk stay mapped for as long as they are referenced. Release them soon, because mapped pages count
        against Dask's memory limit.
        """
        if self.file_region is None:
            return self._in_memory
        file, offset = self.file_region
        start = offset % _HUGE_PAGE_BYTES
        mapping = mmap.mmap(file.fileno(), _round_up(start + self.n_bytes, _HUGE_PAGE_BYTES), offset=offset - start)
        return self._view_arrays(mapping, start)

    def _view_arrays(self, buffer: Buffer, start: int) -> dict[str, Array]:
        return {
            name: np.ndarray(shape, dtype, buffer, start + self._offsets[name])
            for name, (shape, dtype) in self.specs.items()
        }


class BlockStore:
    """Allocates array groups within `memory_budget` bytes, and others in `scratch_directory`. It is thread-safe."""

    def __init__(self, memory_budget: int, scratch_directory: Path) -> None:
        self.free_memory = memory_budget
        self._scratch_directory = scratch_directory
        self._file: IO[bytes] | None = None
        self._file_size = 0
        self._free_regions: defaultdict[int, list[_FileRegion]] = defaultdict(list)  # by size
        self._lock = threading.RLock()  # reentrant, because a finalizer can run during an allocation

    def allocate(self, specs: ArraySpecs, reserved_memory: int = 0) -> ArrayGroup:
        """Allocate a group, in memory if that leaves `reserved_memory` bytes free. It is freed when unreferenced.

        Raises `ResourceError` if the scratch file cannot be extended.
        """
        group = ArrayGroup(specs)
        with self._lock:
            if group.n_bytes + reserved_memory <= self.free_memory:
                self.free_memory -= group.n_bytes
                group.allocate_in_memory()
                weakref.finalize(group, self._release_memory, group.n_bytes)
            else:
                free_regions = self._free_regions[group.n_bytes]
                group.file_region = free_regions.pop() if free_regions else self._extend_file(group.n_bytes)
                weakref.finalize(group, free_regions.append, group.file_region)
        return group

    def close(self) -> None:
        """Close, and thereby delete, the scratch file."""
        if self._file:
            self._file.close()

    def _release_memory(self, n_bytes: int) -> None:
        with self._lock:
            self.free_memory += n_bytes

    def _extend_file(self, n_bytes: int) -> _FileRegion:
        """Write the new region now, because a full disk would kill the process at a later write to a mapped page."""
        offset = self._file_size
        self._file_size += n_bytes
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=self._scratch_directory)  # noqa: SIM115
            position = _round_up(offset, _HUGE_PAGE_BYTES)
            zeros = bytes(_HUGE_PAGE_BYTES)
            while position < _round_up(self._file_size, _HUGE_PAGE_BYTES):
                position += os.pwrite(self._file.fileno(), zeros[position % _HUGE_PAGE_BYTES :], position)
        except OSError as error:
            raise ResourceError(
                f"Cannot write {self._file_size / 1e6:,.0f} MB of scratch data to {self._scratch_directory}: "
                f"{error.strerror}. Free some space, set cache_dir to a larger disk, or add workers or memory."
            ) from None
        return _FileRegion(self._file, offset)
