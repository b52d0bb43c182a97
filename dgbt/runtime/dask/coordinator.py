"""One attempt at a coordinator task, which runs on the worker at the root of the tree of shard servers."""

import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, NamedTuple

from dgbt.kernels.compilation_log import get_compilation_count
from dgbt.runtime.dask.rpc import wrap_remote_error
from dgbt.shard.protocol import CoordinatorTask, ShardResources

_STATUS_INTERVAL = 0.2  # seconds; events are sent in batches, since each status passes through the scheduler


class CoordinatorStatus(NamedTuple):
    """The progress of an attempt. One that has stopped, but is neither complete nor failed, was paused."""

    events: list[Any]  # the events since the previous status
    has_compiled: bool  # whether the worker has compiled a kernel during the attempt
    has_stopped: bool
    is_complete: bool = False
    error: Exception | None = None


class Coordinator:
    """The `ShardGroup` that a coordinator task receives, and a buffer of the events that the client has yet to poll.

    Parameters
    ----------
    call
        Sends a request to every shard and returns the merged reply.
    resources
        The resources that the task may use between requests.
    worker_address
        The address of this worker, for error messages.
    """

    def __init__(self, call: Callable[..., Any], resources: ShardResources, worker_address: str) -> None:
        self.call = call
        self.resources = resources
        self._worker_address = worker_address
        self._events: SimpleQueue[Any] = SimpleQueue()
        self._stopped = threading.Event()
        self._initial_compilation_count = get_compilation_count()
        self._should_pause = False
        self._is_complete = False
        self._error: Exception | None = None

    def run_task(self, load_partitions: Callable[[], None], task: CoordinatorTask, events: Sequence[Any]) -> None:
        """Call `load_partitions`, and then run `task` after `events` until it completes, fails or is paused."""
        try:
            load_partitions()
            for event in task(self, events):
                self._events.put(event)
                if self._should_pause:
                    return
            self._is_complete = True
        except Exception as error:
            self._error = wrap_remote_error(error, self._worker_address)
        finally:
            self._stopped.set()

    def poll_status(self, should_pause: bool) -> CoordinatorStatus:
        """Wait briefly for the task to stop, and return its status.

        With `should_pause`, the task stops after its next event, when no shard is ahead of the events.
        """
        self._should_pause = should_pause
        has_stopped = self._stopped.wait(_STATUS_INTERVAL)
        events = [self._events.get() for _ in range(self._events.qsize())]
        has_compiled = get_compilation_count() > self._initial_compilation_count
        if not has_stopped:  # if it stops now, its last events are still queued, so the next status reports that
            return CoordinatorStatus(events, has_compiled, has_stopped)
        return CoordinatorStatus(events, has_compiled, has_stopped, self._is_complete, self._error)
