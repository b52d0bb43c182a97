"""The protocols that the local runtime and the Dask runtime implement."""

from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from dgbt.preprocessing.partitions import IndexedPartition
from dgbt.shard.memory import RowFootprint
from dgbt.shard.protocol import CoordinatorTask, ShardFactory, ShardResources
from dgbt.utils.executor import Executor


class Session(Protocol):
    """A set of loaded shards, on which coordinator tasks run one after another."""

    def run(self, task: CoordinatorTask, events: Sequence[Any] = ()) -> Generator[Any]:
        """Run `task`, resuming after the `events` that it has already produced, and yield each new event once.

        Closing the generator stops the task.
        """


class Runtime(Executor, Protocol):
    """An executor that can also keep training data loaded in shards."""

    def estimate_resources(self) -> list[ShardResources]:
        """Estimate the resources that each shard would get now, without starting any. The list is never empty."""

    def open_session(
        self, create_shard: ShardFactory, partitions: Sequence[IndexedPartition], footprint: RowFootprint
    ) -> AbstractContextManager[Session]:
        """Load `partitions` into shards, which are closed when the context exits.

        Raises ResourceError, before any row is loaded, if `footprint` shows that the rows fit neither in memory
        nor on the scratch disks.
        """
