"""A table store for workers that share no disk with the client.

Tables that the client holds stay there, and it sends the requested columns through the scheduler on demand.
`Client.scatter` would instead put every column into the workers' memory, outside the shards' budgets, even for a
stream that is larger than that memory. It also blocks on an unresponsive worker, fails on an adaptive cluster that has
no workers yet, and loses a table with its worker.

The partitions of a Dask frame stay on the workers, where Dask spills them and recomputes any that are lost.
"""

import asyncio
import pickle
import threading
import time
import uuid
import zlib
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import distributed
import pyarrow as pa
from dask.delayed import delayed
from distributed import Queue, Reschedule, Worker

from dgbt.errors import ClusterError, DataError
from dgbt.runtime.dask import compat
from dgbt.runtime.dask.tasks import fetch_result, make_versioned_task, release_tasks
from dgbt.runtime.dask.worker_monitor import POLL_INTERVAL, WorkerMonitor
from dgbt.utils import system
from dgbt.utils.executor import TableRef
from dgbt.utils.spill_file import deserialize_table, serialize_table
from dgbt.utils.table_store import LocalTableStore

_STOP_REQUEST = b""

# The pickled metadata, the checksum and the content of a table. A plain tuple can be copied between workers that have
# not imported dgbt.
type _StoredPartition = tuple[bytes, int, bytes]

# The tables of each store that is open in this process, by the name of its request queue.
_local_tables: dict[str, list[TableRef]] = {}


class _SchedulerChannel(NamedTuple):
    """A picklable way to call the scheduler from any thread of a worker."""

    scheduler_address: str
    timeout: float

    def call[T](self, request: Callable[[Worker], Awaitable[T]]) -> T:
        """Await `request(worker)` on the event loop of this process's worker. Raises ClusterError on a timeout."""
        worker = compat.find_worker(self.scheduler_address)
        coroutine = asyncio.wait_for(request(worker), self.timeout)
        future = asyncio.run_coroutine_threadsafe(coroutine, compat.get_event_loop(worker))
        try:
            return future.result(2 * self.timeout)  # this timeout applies if the event loop has stopped
        except TimeoutError:
            raise ClusterError(
                f"The frame's rows did not arrive within worker_wait={self.timeout:g} seconds."
            ) from None


@dataclass(frozen=True)
class _ClientTableRef:
    """A `TableRef` to a table that the client holds."""

    channel: _SchedulerChannel
    request_queue: str
    table_index: int

    def __call__(self, columns: Sequence[str]) -> pa.Table:
        if tables := _local_tables.get(self.request_queue):  # this is the client's process
            return tables[self.table_index](columns)

        reply_queue = f"{self.request_queue}-{uuid.uuid4().hex}"
        request = pickle.dumps((reply_queue, self.table_index, columns))
        reply = self.channel.call(
            lambda worker: compat.call_through_queues(worker, self.request_queue, reply_queue, request)
        )
        if isinstance(reply, str):
            raise ClusterError(f"The client could not send its rows: {reply}")
        return deserialize_table(reply)


@dataclass(frozen=True)
class _WorkerTableRef:
    """A `TableRef` to a partition of a Dask frame, which is the result of the task `key`."""

    channel: _SchedulerChannel
    key: str
    partition_index: int
    checksum: int

    def __call__(self, columns: Sequence[str]) -> pa.Table:
        while (partition := self.channel.call(self._fetch_partition)) is None:
            time.sleep(POLL_INTERVAL)
            if _is_task_thread():  # free this thread, which Dask may need to recompute the partition
                raise Reschedule
        _, checksum, content = partition
        if checksum != self.checksum:
            raise DataError(
                f"Partition {self.partition_index} of the Dask frame was lost with a worker, and had different "
                "content when it was recomputed. Shuffles and unseeded samples are not deterministic. Write the "
                "frame to Parquet, and pass that path."
            )
        return deserialize_table(content).select(columns)

    async def _fetch_partition(self, worker: Worker) -> _StoredPartition | None:
        """Return the partition, or None while Dask is recomputing it."""
        partition: _StoredPartition | None = await compat.fetch_task_result(worker, self.key)
        if partition is None and await compat.is_task_lost(worker, self.key):
            raise ClusterError(
                f"Partition {self.partition_index} of the Dask frame was lost, and cannot be recomputed."
            )
        return partition


def _is_task_thread() -> bool:
    try:
        distributed.get_worker().get_current_task()
    except ValueError, KeyError:
        return False
    return True


def _serialize_partition(convert: Callable[[Any], tuple[Any, pa.Table]], value: Any) -> _StoredPartition:
    metadata, table = convert(value)
    content = serialize_table(table).to_pybytes()
    return pickle.dumps(metadata), zlib.crc32(content), content


class DaskTableStore:
    """A `TableStore` whose tables every worker can read. A client thread serves the tables that the client holds."""

    def __init__(self, monitor: WorkerMonitor) -> None:
        self._monitor = monitor
        self._channel = _SchedulerChannel(compat.get_scheduler_address(monitor.client), monitor.options.worker_wait)
        self._local_store = LocalTableStore(system.get_scratch_directory(monitor.options.cache_dir), n_threads=1)
        self._partition_tasks: list[distributed.Future[_StoredPartition]] = []
        self._request_queue = Queue(f"dgbt-tables-{uuid.uuid4().hex}", monitor.client)
        self._open_queues = [self._request_queue]
        self._tables: list[TableRef] = []
        _local_tables[self._request_queue.name] = self._tables
        self._server_thread = threading.Thread(target=self._serve_requests, name="dgbt-tables", daemon=True)
        self._server_thread.start()

    def put_in_memory(self, table: pa.Table) -> TableRef:
        """Store `table` in the client's memory, and return a reference that workers can use."""
        return self._register_table(self._local_store.put_in_memory(table))

    def put_on_disk(self, table: pa.Table) -> TableRef:
        """Store `table` on the client's disk, and return a reference that workers can use."""
        return self._register_table(self._local_store.put_on_disk(table))

    def compute_tables[Metadata](
        self, delayed_values: Sequence[Any], convert: Callable[[Any], tuple[Metadata, pa.Table]]
    ) -> list[tuple[Metadata, TableRef]]:
        """Compute and `convert` each value on a worker, where its table stays. Return the metadata and references."""
        client = self._monitor.client
        serialize = delayed(make_versioned_task(_serialize_partition, convert), name=f"dgbt-{uuid.uuid4().hex}")
        # With priority, so that the tasks that wait for a lost partition cannot starve its recomputation.
        partition_tasks = client.compute([serialize(value) for value in delayed_values], priority=1)
        self._partition_tasks += partition_tasks
        # Only the metadata and the checksum are sent to the client.
        header_tasks = client.map(
            lambda partition: partition[:2], partition_tasks, key="dgbt-metadata", pure=False, priority=2
        )
        results: list[tuple[Metadata, TableRef]] = []
        for index, (metadata, checksum) in enumerate(self._gather_and_release(header_tasks)):
            reference = _WorkerTableRef(self._channel, partition_tasks[index].key, index, checksum)
            results.append((pickle.loads(metadata), reference))
        return results

    def close(self) -> None:
        """Release all tables, the server thread, and the queues on the scheduler."""
        release_tasks(self._partition_tasks)
        with suppress(Exception):  # the scheduler may be lost
            self._request_queue.put(_STOP_REQUEST, callback_timeout=self._channel.timeout)
            self._server_thread.join(self._channel.timeout)
            for queue in self._open_queues:
                queue.close()
        del _local_tables[self._request_queue.name]
        self._local_store.close()

    def _register_table(self, local_reference: TableRef) -> TableRef:
        self._tables.append(local_reference)
        return _ClientTableRef(self._channel, self._request_queue.name, len(self._tables) - 1)

    def _serve_requests(self) -> None:
        """Reply to each request with the serialized columns, or with an error message as a string."""
        with suppress(Exception):  # the scheduler is lost, which the worker monitor reports
            while (request := self._request_queue.get()) != _STOP_REQUEST:
                reply_queue_name, table_index, columns = pickle.loads(request)
                try:
                    reply = serialize_table(self._tables[table_index](columns)).to_pybytes()
                except Exception as error:
                    reply = repr(error)
                reply_queue = Queue(reply_queue_name, self._monitor.client)
                # Queues are reference counted, and the worker cannot release its reference, so this is closed twice.
                self._open_queues += [reply_queue, reply_queue]
                reply_queue.put(reply)

    def _gather_and_release(self, tasks: Sequence[distributed.Future[Any]]) -> list[Any]:
        """Return the results of `tasks`. Raises ClusterError if no worker is available for `worker_wait` seconds."""

        async def fetch_results() -> list[Any]:
            return [await fetch_result(task) for task in tasks]

        results = self._monitor.submit_coroutine(fetch_results())
        last_available_time = time.monotonic()
        try:
            while not results.done():
                self._monitor.wait_and_poll([results])
                if self._monitor.available_workers:
                    last_available_time = time.monotonic()
                self._monitor.check_wait_timeout(last_available_time)
            return results.result()
        finally:
            results.cancel()
            release_tasks(tasks)
