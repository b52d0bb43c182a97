"""The limits that a run's options put on each Dask worker, and the resources that are left within them."""

from pathlib import Path
from typing import NamedTuple

from distributed import Worker

from dgbt.runtime.dask import compat
from dgbt.runtime.resources import MB, get_shard_memory, get_worker_free_memory, limit_thread_count
from dgbt.shard.protocol import ShardResources
from dgbt.utils import system
from dgbt.utils.arrays import release_arrow_memory

_LOW_MEMORY_THRESHOLD = 500 * MB


class ResourceLimits(NamedTuple):
    """The options that limit each worker. A method that takes a `worker` must run in that worker's process."""

    threads: int | None
    memory_limit: int | None
    cache_dir: Path | None

    def cap_thread_count(self, n_worker_threads: int) -> int:
        """Return the smaller of `n_worker_threads` and the option `threads`."""
        return min(n_worker_threads, self.threads or n_worker_threads)

    def cap_memory_limit(self, worker_memory_limit: int | None) -> int | None:
        """Return the smaller of `worker_memory_limit` and the option `memory_limit`, or None if neither is set."""
        return min(filter(None, (worker_memory_limit, self.memory_limit)), default=None)

    def measure_free_memory(self, worker: Worker, n_host_workers: int = 1) -> int:
        """Return the bytes that `worker` may still allocate, as one of `n_host_workers` workers on its machine."""
        self.release_unused_memory(worker)
        return min(system.get_available_memory() // n_host_workers, self._measure_headroom(worker))

    def release_unused_memory(self, worker: Worker) -> None:
        """Return Arrow's freed memory to the operating system if `worker` is near its limit.

        Arrow retains hundreds of MB, for which Dask would pause a small worker permanently.
        """
        if self._measure_headroom(worker) < _LOW_MEMORY_THRESHOLD:
            release_arrow_memory()

    def get_thread_count(self, worker: Worker, free_memory: int) -> int:
        """Return the number of threads that may read data at once on `worker`, which has `free_memory` bytes left."""
        n_threads = self.cap_thread_count(compat.get_thread_count(worker))
        return limit_thread_count(n_threads, get_shard_memory(free_memory))

    def get_shard_resources(self, worker: Worker, free_memory: int) -> ShardResources:
        """Return the resources of a new shard on `worker`, which has `free_memory` bytes left."""
        n_threads = self.get_thread_count(worker, free_memory)
        scratch_directory = system.get_scratch_directory(self.cache_dir, worker.local_directory)
        return ShardResources(n_threads, get_shard_memory(free_memory), scratch_directory)

    def _measure_headroom(self, worker: Worker) -> int:
        memory_limit = self.cap_memory_limit(compat.get_memory_limit(worker))
        return get_worker_free_memory(memory_limit, system.get_resident_memory())
