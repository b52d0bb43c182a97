"""Wraps dgbt's functions as Dask tasks, and converts the tasks' failures to dgbt errors.

Functions, arguments and results travel as pickled bytes inside closures. The scheduler therefore needs no dgbt, and
Dask's description of a task, which it logs on failure, cannot show credentials.
"""

import asyncio
import concurrent.futures
import pickle
import threading
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle
import distributed

import dgbt
from dgbt.errors import ClusterError

type Payload = Callable[[], bytes]  # returns a pickle

# Unpickling imports modules. Threads that import interdependent modules in different orders can deadlock, or see a
# partially initialized module.
_unpickle_lock = threading.RLock()


class WorkersKilledError(ClusterError):
    """Dask failed a task after `n_deaths` workers had died while running it."""

    n_deaths = 1


def encode_payload(value: Any) -> Payload:
    """Pickle `value` into an object whose `repr` does not show the content."""
    content = cloudpickle.dumps(value)
    return lambda: content


def decode_payload(payload: Payload) -> Any:
    """Return the value that `encode_payload` pickled."""
    with _unpickle_lock:
        return pickle.loads(payload())


def make_versioned_task(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """Return a task function that calls `function(*arguments, *inputs)` with the `inputs` that Dask passes to it.

    A worker can deserialize the task without dgbt. Running it raises ImportError unless the worker has the client's
    version of dgbt.
    """
    client_version = dgbt.__version__
    payload = encode_payload((function, arguments))

    def dgbt_task(*inputs: Any) -> Any:  # a local function is pickled by value
        try:
            from dgbt import __version__ as worker_version

            if worker_version != client_version:
                raise ImportError(f"it has dgbt {worker_version}")

            # Every task imports this module first, so on a new worker the other threads wait on its import lock.
            from dgbt.runtime.dask.tasks import decode_payload

            function, arguments = decode_payload(payload)
            return function(*arguments, *inputs)
        except RuntimeError as error:
            # No lock of dgbt's covers the imports of other threads, such as the one in which Dask deserializes tasks.
            # Python resolves a deadlock between two imports by failing one, which succeeds when it is repeated.
            if type(error).__name__ == "_DeadlockError":
                raise distributed.Reschedule from None
            raise

    return dgbt_task


def release_tasks(tasks: Iterable[distributed.Future[Any]]) -> None:
    """Release `tasks`, so that Dask cancels or deletes those on which no other task depends."""
    for task in tasks:
        task.release()


async def fetch_result[T](task: distributed.Future[T]) -> T:
    """Wait for the result of `task`, on the client's event loop.

    Raises the task's exception, or `ClusterError` if a worker lacks the client's code, if the task was cancelled, or
    if it repeatedly killed workers (`WorkersKilledError`).
    """
    fetch = asyncio.ensure_future(task)
    # If this coroutine is cancelled, `fetch` ends when the task is released. Cancelling it too, wrapping it in
    # `asyncio.shield`, or leaving its exception unretrieved would each log a spurious traceback.
    fetch.add_done_callback(lambda _: fetch.cancelled() or fetch.exception())
    await asyncio.wait([fetch])
    try:
        result: T = fetch.result()
    except ImportError as error:
        raise ClusterError(
            f"A worker cannot run this client's code: {error}. Install dgbt {dgbt.__version__} on every worker, "
            "with any module that defines your custom functions, and restart the workers."
        ) from None
    except distributed.KilledWorker as error:
        killed_error = WorkersKilledError(
            f"Workers died repeatedly while reading the data, the last at {error.last_worker.address}. "
            "See its log. The usual cause is too little memory for its thread count."
        )
        killed_error.n_deaths = error.allowed_failures + 1
        raise killed_error from None
    except concurrent.futures.CancelledError as error:
        raise ClusterError(f"The cluster cancelled a task: {error}") from None
    return result
