"""The client's view of which workers are healthy, and waits that keep that view current."""

import asyncio
import concurrent.futures
import logging
from collections.abc import Coroutine, Iterable
from concurrent.futures import FIRST_COMPLETED, Future
from time import monotonic
from typing import Any, NamedTuple

from distributed import Client

from dgbt.errors import ClusterError, ResourceError
from dgbt.options import RunOptions
from dgbt.runtime.dask import compat
from dgbt.runtime.dask.compat import WorkerState
from dgbt.runtime.dask.resource_limits import ResourceLimits
from dgbt.runtime.resources import MB, MIN_WORKER_MEMORY_LIMIT

logger = logging.getLogger(__name__)

POLL_INTERVAL = 0.25  # seconds between polls of a small cluster
_WORKERS_PER_POLL_INTERVAL = 50  # a poll lists every worker, so a larger cluster is polled less often
_MAX_POLL_DELAY = 1.0  # seconds; a poll that is later than this suggests that the client was suspended
_WAIT_LOG_DELAY = 5.0  # seconds of waiting for a worker before that is logged


class WorkerInfo(NamedTuple):
    """A healthy worker, with the run's limits applied to its thread count and memory limit."""

    n_threads: int
    memory_limit: int | None
    host: str
    is_stalled: bool  # paused by memory pressure for over `worker_timeout`; it handles calls, but starts no task


class _LastChange(NamedTuple):
    """A value, and the time at which it was first observed."""

    value: object
    time: float


class WorkerMonitor:
    """A poller of the scheduler that classifies workers as healthy or unhealthy.

    Attributes
    ----------
    healthy_workers
        The usable workers, by address.
    unhealthy_workers
        The addresses of workers that sent no heartbeat for `worker_timeout` seconds, or have too little memory.
    """

    def __init__(self, client: Client, options: RunOptions) -> None:
        self.client = client
        self.options = options
        self.limits = ResourceLimits(options.threads, options.memory_limit, options.cache_dir)
        self.healthy_workers: dict[str, WorkerInfo] = {}
        self.unhealthy_workers: set[str] = set()
        self._last_heartbeats: dict[str, _LastChange] = {}
        self._last_statuses: dict[str, _LastChange] = {}
        self._next_poll_time = monotonic()
        self._monitored_seconds = 0.0  # excludes the time for which this process was suspended
        self._logged_wait_start: float | None = None
        self.poll_workers()

    @property
    def stalled_workers(self) -> set[str]:
        """The addresses of the healthy workers that start no task."""
        return {address for address, worker in self.healthy_workers.items() if worker.is_stalled}

    @property
    def available_workers(self) -> set[str]:
        """The addresses of the healthy workers that start tasks."""
        return self.healthy_workers.keys() - self.stalled_workers

    def submit_coroutine[T](self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Schedule `coroutine` on the client's event loop."""
        return asyncio.run_coroutine_threadsafe(coroutine, compat.get_event_loop(self.client))

    def wait_and_poll(self, futures: Iterable[Future[Any]] = ()) -> None:
        """Wait until one of `futures` is done or `POLL_INTERVAL` has passed, and then poll the workers."""
        # `wait` would return at once for an empty list.
        concurrent.futures.wait(list(futures) or [Future()], POLL_INTERVAL, FIRST_COMPLETED)
        self.poll_workers()

    def poll_workers(self) -> None:
        """Update `healthy_workers` and `unhealthy_workers`, unless they were updated within the polling interval.

        Raises ClusterError if the scheduler is lost, and `ResourceError` if every worker has too little memory.
        """
        delay = monotonic() - self._next_poll_time
        if delay < 0:
            return
        self._monitored_seconds += self._poll_interval + min(delay, _MAX_POLL_DELAY)
        states = self._fetch_worker_states()
        if states and all(map(_has_too_little_memory, states.values())):
            max_limit = max(state.memory_limit for state in states.values())
            raise ResourceError(
                f"The workers' memory limit of {max_limit / MB:g} MB is too small. "
                f"Start them with at least {MIN_WORKER_MEMORY_LIMIT // MB} MB each, as in --memory-limit 1GB."
            )
        self.healthy_workers = {}
        self.unhealthy_workers = set()
        for address, state in states.items():
            self._classify_worker(address, state)
        self._next_poll_time = monotonic() + self._poll_interval

    def check_wait_timeout(self, wait_start: float) -> None:
        """Raise ClusterError if a wait for a worker, begun at the monotonic time `wait_start`, has timed out."""
        timeout = self.options.worker_wait
        elapsed = monotonic() - wait_start
        if elapsed > _WAIT_LOG_DELAY and self._logged_wait_start != wait_start:
            self._logged_wait_start = wait_start
            logger.info("Waiting up to %g seconds for a worker.", timeout)
        if elapsed > timeout:
            n_unhealthy = len(self.unhealthy_workers)
            raise ClusterError(
                f"No worker became available within worker_wait={timeout:g} seconds. Of the cluster's "
                f"{len(self.healthy_workers) + n_unhealthy} workers, {n_unhealthy} are unresponsive or have "
                f"too low a memory limit, and {len(self.stalled_workers)} are paused for lack of memory. "
                "Start or free some workers, or increase worker_wait."
            )

    @property
    def _poll_interval(self) -> float:
        return POLL_INTERVAL * (1 + len(self.healthy_workers) / _WORKERS_PER_POLL_INTERVAL)

    def _classify_worker(self, address: str, state: WorkerState) -> None:
        is_unresponsive = self._is_stale(self._last_heartbeats, address, state.last_heartbeat)
        if is_unresponsive or _has_too_little_memory(state):
            self.unhealthy_workers.add(address)
        elif state.status in ("running", "paused"):
            has_stale_status = self._is_stale(self._last_statuses, address, state.status)
            self.healthy_workers[address] = WorkerInfo(
                n_threads=self.limits.cap_thread_count(state.n_threads),
                memory_limit=self.limits.cap_memory_limit(state.memory_limit),
                host=state.host,
                is_stalled=has_stale_status and state.status == "paused",
            )

    def _is_stale(self, last_changes: dict[str, _LastChange], address: str, value: object) -> bool:
        """Record a worker's `value`, and return whether it has been unchanged for over `worker_timeout` seconds.

        This uses the client's clock, since the scheduler's may differ.
        """
        if address not in last_changes or last_changes[address].value != value:
            last_changes[address] = _LastChange(value, self._monitored_seconds)
        return self._monitored_seconds - last_changes[address].time > self.options.worker_timeout

    def _fetch_worker_states(self) -> dict[str, WorkerState]:
        timeout = self.options.worker_wait + self.options.worker_timeout
        try:
            if self.client.status != "running":
                raise ConnectionError(f"the client is {self.client.status}")
            return self.submit_coroutine(compat.fetch_worker_states(self.client)).result(timeout)
        except Exception as error:
            raise ClusterError(
                f"The Dask scheduler was lost ({error!r}). Run again when it is available. "
                "With the checkpoint option, training resumes from the last saved round."
            ) from None


def _has_too_little_memory(state: WorkerState) -> bool:
    return 0 < state.memory_limit < MIN_WORKER_MEMORY_LIMIT
