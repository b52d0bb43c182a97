"""The memory, threads and scratch disk that a shard may use. All sizes are in bytes."""

import shutil
import sys
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from dgbt.errors import ResourceError
from dgbt.options import RunOptions
from dgbt.shard.protocol import ShardResources
from dgbt.utils import system

MB = 1_000_000
MIN_WORKER_MEMORY_LIMIT = 500 * MB  # a worker's limit is enforced, so the interpreter and libraries must fit too

_MIN_PROCESS_MEMORY_LIMIT = 100 * MB
_MIN_SHARD_MEMORY = 32 * MB
_SHARD_MEMORY_FRACTION = 0.8  # of the free memory; the remainder covers what the allocator retains
_USABLE_WORKER_FRACTION = 0.75  # of a worker's limit; Dask pauses the worker at 0.8, and kills it at 0.95
_IDLE_WORKER_MEMORY = 310 * MB  # with Dask, Arrow, Numba and the kernels loaded
_LIBRARY_MEMORY = 130 * MB  # what Numba and Arrow add to the calling process once they are used
_MEMORY_PER_THREAD = 120 * MB  # enough to decode a wide row group


class DiskInfo(NamedTuple):
    """A scratch directory and the free space on its disk. `host` and `device` together identify the disk."""

    host: str
    device: int
    directory: Path
    free_bytes: int


def check_memory_limit(memory_limit: int, min_limit: int) -> None:
    """Raise ResourceError if the option `memory_limit` is below `min_limit`."""
    if memory_limit < min_limit:
        raise ResourceError(
            f"memory_limit is {memory_limit:,} bytes, too small for dgbt. Set it to at least {min_limit // MB} MB, "
            "as in memory_limit='1GB'."
        )


def get_shard_memory(free_memory: int) -> int:
    """Return the memory that a shard may allocate in a process that has `free_memory` left."""
    return max(_MIN_SHARD_MEMORY, int(_SHARD_MEMORY_FRACTION * free_memory))


def limit_thread_count(n_threads: int, memory: int) -> int:
    """Reduce `n_threads` to the number of threads that fit in `memory`, which is at least one."""
    return min(n_threads, max(1, memory // _MEMORY_PER_THREAD))


def get_process_free_memory(memory_limit: int | None) -> int:
    """Return the memory that the calling process may still allocate, which can be negative.

    Warns if the process already exceeds `memory_limit`, and raises ResourceError if that limit is too small.
    """
    if memory_limit is None:
        return system.get_available_memory() - _LIBRARY_MEMORY
    check_memory_limit(memory_limit, _MIN_PROCESS_MEMORY_LIMIT)
    resident_memory = system.get_resident_memory()
    if resident_memory > memory_limit:
        warnings.warn(
            f"This process already holds {resident_memory // MB} MB, more than memory_limit={memory_limit // MB} MB. "
            "dgbt allocates as little as possible, and streams all rows from disk.",
            stacklevel=2,
        )
    return min(memory_limit - resident_memory, system.get_available_memory()) - _LIBRARY_MEMORY


def get_worker_free_memory(memory_limit: int | None, resident_memory: int) -> int:
    """Return the memory that a Dask worker may still allocate under `memory_limit`, where None or 0 is no limit."""
    if not memory_limit:
        return sys.maxsize
    return int(_USABLE_WORKER_FRACTION * memory_limit) - max(resident_memory, _IDLE_WORKER_MEMORY)


def estimate_worker_resources(n_threads: int, memory_limit: int | None) -> ShardResources:
    """Estimate the resources of a shard on an idle Dask worker. The scratch directory is a placeholder."""
    memory = get_shard_memory(get_worker_free_memory(memory_limit, resident_memory=0))
    return ShardResources(limit_thread_count(n_threads, memory), memory, Path())


def get_local_worker_limits(options: RunOptions) -> tuple[int, int]:
    """Return the thread count and the memory limit of each worker that the option `workers` starts.

    Raises ResourceError if that memory limit is too small.
    """
    assert options.workers
    memory_limit = int(options.memory_limit or system.get_available_memory() // options.workers)
    if memory_limit < MIN_WORKER_MEMORY_LIMIT and not options.memory_limit:
        raise ResourceError(
            f"workers={options.workers} leaves each worker {memory_limit // MB} MB of this machine's free memory, "
            f"and each requires {MIN_WORKER_MEMORY_LIMIT // MB} MB. Start fewer workers."
        )
    check_memory_limit(memory_limit, MIN_WORKER_MEMORY_LIMIT)
    n_threads = options.threads or max(1, system.get_cpu_count() // options.workers)
    return n_threads, memory_limit


def get_disk_info(directory: Path, host: str = "this machine") -> DiskInfo:
    """Measure the disk that holds the local `directory`. `host` is the name of the machine in error messages."""
    return DiskInfo(host, directory.stat().st_dev, directory, shutil.disk_usage(directory).free)


def check_disk_space(requirements: Iterable[tuple[DiskInfo, int]]) -> None:
    """Raise ResourceError unless each disk has space for the sum of the sizes that are required on it."""
    totals: Counter[tuple[str, int]] = Counter()
    for disk, size in requirements:
        totals[disk.host, disk.device] += size
        total = totals[disk.host, disk.device]
        if total > disk.free_bytes:
            raise ResourceError(
                f"Training needs {total / MB:,.0f} MB of scratch disk in {disk.directory} on {disk.host}, which has "
                f"{disk.free_bytes / MB:,.0f} MB free. Free some space, set cache_dir to a larger disk, "
                "or add workers or memory."
            )
