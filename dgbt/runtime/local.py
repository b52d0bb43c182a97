"""The runtime that uses threads of the calling process, and a single shard."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from dgbt.options import RunOptions
from dgbt.preprocessing.partitions import IndexedPartition
from dgbt.runtime.base import Session
from dgbt.runtime.resources import (
    check_disk_space,
    get_disk_info,
    get_process_free_memory,
    get_shard_memory,
    limit_thread_count,
)
from dgbt.shard.memory import RowFootprint
from dgbt.shard.protocol import CoordinatorTask, Shard, ShardFactory, ShardResources
from dgbt.utils import system
from dgbt.utils.local_executor import LocalExecutor


class LocalSession:
    """A `Session` with one shard. It is also the `ShardGroup` that its coordinator tasks receive."""

    def __init__(self, shard: Shard, resources: ShardResources) -> None:
        self.call: Callable[..., Any] = shard.handle
        self.resources = resources

    def run(self, task: CoordinatorTask, events: Sequence[Any] = ()) -> Generator[Any]:
        """Run `task` in the calling thread, and yield its events after `events`."""
        yield from task(self, list(events))


class LocalRuntime(LocalExecutor):
    """A `Runtime` in the calling process, limited by the options `threads`, `memory_limit` and `cache_dir`."""

    def __init__(self, options: RunOptions) -> None:
        memory = get_shard_memory(get_process_free_memory(options.memory_limit))
        n_threads = limit_thread_count(options.threads or system.get_cpu_count(), memory)
        super().__init__(n_threads, options.cache_dir)
        self._resources = ShardResources(n_threads, memory, self.scratch_directory)

    def estimate_resources(self) -> list[ShardResources]:
        """Return the resources of the only shard."""
        return [self._resources]

    @contextmanager
    def open_session(
        self, create_shard: ShardFactory, partitions: Sequence[IndexedPartition], footprint: RowFootprint
    ) -> Iterator[Session]:
        """Load all `partitions` into one shard, which is closed when the context exits."""
        requirement = footprint.get_partition_requirement(partitions, self._resources)
        check_disk_space([(get_disk_info(self.scratch_directory), requirement.scratch_bytes)])
        with closing(create_shard(self._resources)) as shard:
            shard.load(dict(enumerate(partitions)))
            yield LocalSession(shard, self._resources)
