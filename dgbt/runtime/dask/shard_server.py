"""The worker's side of a session: a server that holds one shard, and handles calls on the worker's Dask port.

A server lives as long as a seceded Dask task. Unlike an actor, such a task lets its worker be retired, keeps adaptive
scaling and the idle timeout from closing the worker, shares no thread with another fit, and detects that its client
has disconnected.

The servers of a session form a tree. A request travels down from the root, and replies are merged on the way up.
"""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import partial, reduce
from queue import SimpleQueue
from typing import Any, NamedTuple
from weakref import WeakSet

from distributed import Worker, get_worker, secede

from dgbt.preprocessing.partitions import IndexedPartition
from dgbt.runtime.dask import compat
from dgbt.runtime.dask.coordinator import Coordinator, CoordinatorStatus
from dgbt.runtime.dask.resource_limits import ResourceLimits
from dgbt.runtime.dask.rpc import (
    OPERATION,
    Message,
    RetryableError,
    ServerAddress,
    decode_message,
    encode_message,
    translate_connection_errors,
    wrap_remote_error,
)
from dgbt.runtime.resources import DiskInfo, get_disk_info
from dgbt.shard.protocol import CoordinatorTask, Shard, ShardFactory, ShardResources
from dgbt.shard.requests import Request

_CANCELLATION_POLL_INTERVAL = 0.2  # seconds
_MAX_CALL_THREADS = 256  # calls wait for one another, so they must never queue; threads are started on demand

_servers: dict[str, ShardServer] = {}  # the servers in this process, by ID
_server_creation_lock = threading.Lock()


class WorkerResources(NamedTuple):
    """The resources that a server's shard may use, and the current state of its scratch disk."""

    shard_resources: ShardResources
    disk: DiskInfo


class AttemptPlan(NamedTuple):
    """The role of one server in an attempt."""

    partitions: dict[int, IndexedPartition]  # the partitions to hold, by index
    reserved_memory: int  # bytes that the servers of other fits on the worker must leave free
    children: Sequence[ServerAddress]  # the servers whose replies it merges into its reply


def install_handler() -> None:
    """Make the worker pass dgbt's calls to its servers. This runs as a Dask task."""
    compat.register_handler(get_worker(), OPERATION, _dispatch_call)


def run_server(server_id: str, create_shard: ShardFactory, limits: ResourceLimits, n_host_workers: int) -> None:
    """Run a server until it is shut down or cancelled. This runs as a Dask task.

    `n_host_workers` is the number of workers that share the memory of this machine.
    """
    secede()
    worker = get_worker()
    with _server_creation_lock:
        # The servers of other fits may not yet have allocated the memory that they have reserved.
        unreserved_sizes = [other.unreserved_memory for other in list(_servers.values()) if other.worker is worker]
        free_memory = min([limits.measure_free_memory(worker, n_host_workers), *unreserved_sizes])
        server = ShardServer(worker, create_shard, limits.get_shard_resources(worker, free_memory), free_memory)
        _servers[server_id] = server
    try:
        while compat.is_task_active() and not server.shutdown_event.wait(_CANCELLATION_POLL_INTERVAL):
            pass
    finally:
        del _servers[server_id]
        server.shutdown()
        server.thread_pool.shutdown(wait=False)


async def _dispatch_call(server_id: str, method: str, arguments: Message) -> Message:
    """Call a method of a server on one of its threads, and return the encoded result or exception."""
    server = _servers.get(server_id)
    if server is None:
        return encode_message(RetryableError("a worker was restarted"))

    def call_method() -> Message:
        try:
            return encode_message(getattr(server, method)(*decode_message(arguments)))
        except Exception as error:
            return encode_message(wrap_remote_error(error, server.worker.address))

    return await asyncio.wrap_future(server.thread_pool.submit(call_method))


def _gather_results(futures: Sequence[Future[Any]]) -> list[Any]:
    """Return the results in order of completion, so that the first exception is raised without waiting for others."""
    # `as_completed` would not wake up for a future that is cancelled.
    completed: SimpleQueue[Future[Any]] = SimpleQueue()
    for future in futures:
        future.add_done_callback(completed.put)
    try:
        return [completed.get().result() for _ in futures]
    except CancelledError:
        raise RetryableError("the attempt was cancelled") from None


class ShardServer:
    """The holder of one shard. The client and the parent server call its public methods remotely, by name.

    Each start of a coordinator task is an *attempt*, numbered in increasing order. Beginning an attempt makes every
    call for a previous one raise RetryableError.

    Parameters
    ----------
    worker
        The Dask worker in this process.
    create_shard
        Creates the shard on first use, and again after it has raised an exception.
    resources
        The resources that the shard may use.
    free_memory
        The bytes that the worker could still allocate when the server started.
    """

    def __init__(self, worker: Worker, create_shard: ShardFactory, resources: ShardResources, free_memory: int) -> None:
        self.worker = worker
        self.shutdown_event = threading.Event()
        self.thread_pool = ThreadPoolExecutor(_MAX_CALL_THREADS, "dgbt-server")
        self._create_shard = create_shard
        self._resources = resources
        self._free_memory = free_memory

        self._shard_lock = threading.Lock()  # held while the shard works; it is acquired before `_state_lock`
        self._shard: Shard | None = None
        self._loaded_indices: set[int] = set()

        self._state_lock = threading.Lock()  # held briefly, to change the attempt or to replace the shard
        self._attempt = 0
        self._is_attempt_active = False
        self._plan = AttemptPlan(partitions={}, reserved_memory=resources.memory, children=())
        self._child_calls: WeakSet[Future[Any]] = WeakSet()
        self._coordinator: Coordinator | None = None

    @property
    def unreserved_memory(self) -> int:
        """The bytes that this server leaves for the servers of later fits on the same worker."""
        return self._free_memory - self._plan.reserved_memory

    def get_resources(self) -> WorkerResources:
        """Return the shard's resources and the free scratch space. The client uses this call as a health check."""
        return WorkerResources(self._resources, get_disk_info(self._resources.scratch_directory, self.worker.ip))

    def begin_attempt(self, attempt: int, plan: AttemptPlan) -> None:
        """End the current attempt and adopt `plan`, unless `attempt` is out of date. No partition is loaded yet."""
        with self._state_lock:
            if attempt > self._attempt:
                self._end_attempt()
                self._attempt = attempt
                self._plan = plan
                self._is_attempt_active = True

    def cancel_attempt(self, attempt: int) -> None:
        """End `attempt` if it is the current one."""
        with self._state_lock:
            if attempt == self._attempt:
                self._end_attempt()

    def load_partitions(self, attempt: int) -> None:
        """Make this server and its descendants hold exactly the partitions in their plans."""
        child_calls = self._call_children(attempt, "load_partitions")
        # On another thread, so that a child's failure is raised without waiting for the local binning.
        local_call = self.thread_pool.submit(self._call_shard, attempt, self._update_partitions)
        _gather_results([*child_calls, local_call])

    def handle_request(self, attempt: int, request: Request[Any]) -> Any:
        """Return the merged reply to `request` of this server's shard and of all its descendants."""
        child_calls = self._call_children(attempt, "handle_request", request)
        local_reply = self._call_shard(attempt, lambda shard: shard.handle(request))
        return reduce(request.merge, _gather_results(child_calls), local_reply)

    def start_coordinator(self, attempt: int, task: CoordinatorTask, events: Sequence[Any], memory: int) -> None:
        """Start loading the partitions and running `task` after `events`, in the background, as the root server.

        The task plans its work for `memory` bytes, which every server in the attempt must have.
        """
        with self._state_lock:
            self._check_attempt(attempt)
            resources = ShardResources(self._resources.threads, memory, self._resources.scratch_directory)
            self._coordinator = Coordinator(partial(self.handle_request, attempt), resources, self.worker.address)
            self.thread_pool.submit(self._coordinator.run_task, partial(self.load_partitions, attempt), task, events)

    def poll_coordinator(self, attempt: int, should_pause: bool) -> CoordinatorStatus:
        """Return the status of the coordinator task. With `should_pause`, it stops after its next event."""
        self._check_attempt(attempt)
        assert self._coordinator is not None
        return self._coordinator.poll_status(should_pause)

    def shutdown(self) -> None:
        """End the attempt and close the shard, which interrupts any work on it."""
        with self._state_lock:
            self.shutdown_event.set()
            self._end_attempt()
            shard = self._shard
            self._shard = None
        if shard is not None:
            shard.close()

    def _call_children(self, attempt: int, method: str, *arguments: Any) -> list[Future[Any]]:
        """Start calling `method(attempt, *arguments)` on each child. Ending the attempt cancels the calls."""
        with self._state_lock:
            self._check_attempt(attempt)
            if not self._plan.children:
                return []
            message = encode_message((attempt, *arguments))
            loop = compat.get_event_loop(self.worker)
            calls = [
                asyncio.run_coroutine_threadsafe(self._call_child(child, method, message), loop)
                for child in self._plan.children
            ]
            self._child_calls.update(calls)
            return calls

    async def _call_child(self, child: ServerAddress, method: str, arguments: Message) -> Any:
        address, server_id = child
        with translate_connection_errors(address):
            reply = await compat.call_peer(
                self.worker, address, OPERATION, server_id=server_id, method=method, arguments=arguments
            )
        return decode_message(reply)

    def _call_shard[T](self, attempt: int, function: Callable[[Shard], T]) -> T:
        """Return `function(shard)`, with exclusive access to the shard."""
        with self._shard_lock:
            with self._state_lock:
                self._check_attempt(attempt)
                if self._shard is None:
                    self._shard = self._create_shard(self._resources)
                shard = self._shard
            try:
                return function(shard)
            except Exception:  # the shard's state may be inconsistent, so the next attempt creates a new one
                self._shard = None
                self._loaded_indices = set()
                shard.close()
                raise

    def _update_partitions(self, shard: Shard) -> None:
        partitions = self._plan.partitions
        if unassigned_indices := self._loaded_indices - partitions.keys():
            shard.drop(sorted(unassigned_indices))
        if missing_indices := partitions.keys() - self._loaded_indices:
            shard.load({index: partitions[index] for index in sorted(missing_indices)})
        self._loaded_indices = set(partitions)

    def _check_attempt(self, attempt: int) -> None:
        if attempt != self._attempt or not self._is_attempt_active or self.shutdown_event.is_set():
            raise RetryableError(f"worker {self.worker.address} has ended attempt {attempt}")

    def _end_attempt(self) -> None:
        self._is_attempt_active = False
        for call in list(self._child_calls):
            call.cancel()
