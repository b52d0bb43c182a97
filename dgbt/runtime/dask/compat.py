"""Every use of a name that is outside the documented API of `distributed`.

A release of `distributed` can drop any of these names. tests/runtime/test_compat.py checks each one by name.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import dask
from distributed import Client, Status, Worker, get_worker
from distributed.protocol.serialize import to_serialize
from distributed.utils_comm import gather_from_workers

_OPEN_WORKER_STATUSES = (Status.running, Status.paused, Status.closing_gracefully)


class WorkerState(NamedTuple):
    """The scheduler's record of a worker."""

    host: str
    status: str  # "running", "paused", or a stage of starting or closing
    n_threads: int
    memory_limit: int  # 0 is no limit
    last_heartbeat: float  # on the scheduler's clock


def get_event_loop(node: Client | Worker) -> asyncio.AbstractEventLoop:
    """Return the event loop on which a client or worker communicates."""
    loop: asyncio.AbstractEventLoop = node.loop.asyncio_loop  # type: ignore[union-attr]
    return loop


def get_scheduler_address(client: Client) -> str:
    """Return the address of the scheduler that `client` is connected to."""
    return str(_get_scheduler_rpc(client).address)


def get_nanny_variable_names() -> list[str]:
    """Return the environment variables that a nanny sets in its parent process before it spawns a worker."""
    return [*dask.config.get("distributed.nanny.pre-spawn-environ"), "PYTHONHASHSEED", "__DASK_PARENT_PID"]


async def fetch_worker_states(client: Client) -> dict[str, WorkerState]:
    """Fetch the state of every worker, by address. Unlike `Client.scheduler_info`, this supports a timeout."""
    identity = await _get_scheduler_rpc(client).identity(n_workers=-1)
    return {
        address: WorkerState(info["host"], info["status"], info["nthreads"], info["memory_limit"], info["last_seen"])
        for address, info in identity["workers"].items()
    }


def get_thread_count(worker: Worker) -> int:
    """Return the number of threads on which `worker` runs tasks."""
    return worker.state.nthreads


def get_memory_limit(worker: Worker) -> int | None:
    """Return the memory limit of `worker` in bytes, or None if it has no limit."""
    return worker.memory_manager.memory_limit


def find_worker(scheduler_address: str) -> Worker:
    """Return this process's worker, from any thread. Among several, prefer one connected to `scheduler_address`."""
    try:
        return get_worker()
    except ValueError:  # the thread is not running a task
        workers = [worker for worker in Worker._instances if worker.status != Status.closed]
        return max(workers, key=lambda worker: worker.scheduler.address == scheduler_address)


def is_task_active() -> bool:
    """Return whether the result of the calling task is still needed.

    Dask cannot interrupt a running task. It only marks the task when it is cancelled or its client disconnects.
    """
    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    return worker.status in _OPEN_WORKER_STATUSES and task is not None and task.state != "cancelled"


def register_handler(worker: Worker, operation: str, handler: Callable[..., Awaitable[Any]]) -> None:
    """Make `worker` pass the messages for `operation` that arrive on its Dask port to `handler`."""
    worker.handlers[operation] = handler


async def call_through_scheduler(client: Client, address: str, operation: str, /, **arguments: Any) -> Any:
    """Call a handler of the worker at `address` through the scheduler. Raises KeyError if the worker is lost."""
    message = {"op": operation, **arguments}
    replies = await _get_scheduler_rpc(client).broadcast(msg=message, workers=[address], on_error="ignore")
    return replies[address]


async def call_peer(worker: Worker, address: str, operation: str, /, **arguments: Any) -> Any:
    """Call a handler of the worker at `address` directly, on a pooled connection of `worker`."""
    return await getattr(worker.rpc(address), operation)(**arguments)


def wrap_buffer(buffer: memoryview) -> Any:
    """Mark `buffer` to be sent as a separate frame of a message, which avoids a copy."""
    return to_serialize(buffer)


async def call_through_queues(worker: Worker, request_queue: str, reply_queue: str, request: bytes) -> Any:
    """Create `reply_queue` on the scheduler, put `request` on `request_queue`, and wait for the reply.

    `distributed.Queue` would need a client on each worker.
    """
    await worker.scheduler.queue_create(name=reply_queue)
    await worker.scheduler.queue_put(name=request_queue, data=request)
    record = await worker.scheduler.queue_get(name=reply_queue)
    return record["value"]


async def fetch_task_result(worker: Worker, key: str) -> Any:
    """Return the result of the task `key` from `worker` or a peer, or None if no worker holds it now."""
    if key in worker.data:
        return worker.data[key]
    holders = await worker.scheduler.who_has(keys=[key])
    results, *_ = await gather_from_workers(holders, rpc=worker.rpc)
    return results.get(key)


async def is_task_lost(worker: Worker, key: str) -> bool:
    """Return whether the task `key` has failed or is unknown to the scheduler, so that it will never have a result."""
    statuses = await worker.scheduler.get_task_status(keys=[key])
    return statuses[key] in (None, "erred")


def _get_scheduler_rpc(client: Client) -> Any:
    return client.scheduler
