"""The runtime that uses the workers of a Dask cluster, with one shard on each."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from distributed import Client

from dgbt.options import RunOptions
from dgbt.preprocessing.partitions import IndexedPartition
from dgbt.runtime.base import Session
from dgbt.runtime.dask.executor import DaskExecutor
from dgbt.runtime.dask.server_pool import ShardServerPool
from dgbt.runtime.dask.session import DaskSession
from dgbt.runtime.dask.table_store import DaskTableStore
from dgbt.runtime.dask.worker_monitor import WorkerMonitor
from dgbt.runtime.resources import estimate_worker_resources
from dgbt.shard.memory import RowFootprint
from dgbt.shard.protocol import ShardFactory, ShardResources


class DaskRuntime(DaskExecutor):
    """A `Runtime` on the cluster of `client`, which uses each worker within the limits in `options`."""

    def __init__(self, client: Client, options: RunOptions) -> None:
        super().__init__(WorkerMonitor(client, options))

    def open_table_store(self) -> closing[DaskTableStore]:
        """Open a table store that every worker can read, and release its tables when the context exits."""
        return closing(DaskTableStore(self._monitor))

    def estimate_resources(self) -> list[ShardResources]:
        """Estimate the resources of each healthy worker, or of one future worker if the cluster has none."""
        workers = self._monitor.healthy_workers.values()
        if not workers:
            limits = self._monitor.limits
            return [estimate_worker_resources(limits.threads or 1, limits.memory_limit)]
        return [estimate_worker_resources(worker.n_threads, worker.memory_limit) for worker in workers]

    @contextmanager
    def open_session(
        self, create_shard: ShardFactory, partitions: Sequence[IndexedPartition], footprint: RowFootprint
    ) -> Iterator[Session]:
        """Load `partitions` into one shard on each healthy worker, and close the shards when the context exits."""
        with closing(ShardServerPool(self._monitor, create_shard)) as pool:
            session = DaskSession(pool, partitions, footprint)
            session.load_partitions()
            yield session
