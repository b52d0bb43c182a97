"""Passes over the data, as ordinary Dask tasks.

Dask repeats the tasks of a worker that dies. It would wait indefinitely for a worker that is suspended or paused, so
the executor resubmits the unfinished tasks to the other workers.
"""

import functools
import operator
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from itertools import batched
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle
import distributed

from dgbt.io.partitioning import split_evenly
from dgbt.runtime.dask import compat
from dgbt.runtime.dask.resource_limits import ResourceLimits
from dgbt.runtime.dask.tasks import (
    Payload,
    WorkersKilledError,
    decode_payload,
    encode_payload,
    fetch_result,
    make_versioned_task,
    release_tasks,
)
from dgbt.runtime.dask.worker_monitor import WorkerMonitor

_MIN_BATCHES = 16
_BATCHES_PER_THREAD = 8
_MERGE_FAN_IN = 4
_MAX_WORKER_DEATHS = 4
_MAX_INLINE_FUNCTION_BYTES = 1_000_000

type _Tasks = list[distributed.Future[Payload]]
# Submits the tasks that compute the results at a list of indices, on a list of workers (None is any worker).
type _SubmitTasks = Callable[[list[int], list[str] | None], _Tasks]

# By pass ID and worker address. They limit the concurrent tasks of a pass to the number that fit in memory.
_semaphores: WeakValueDictionary[tuple[str, str], threading.Semaphore] = WeakValueDictionary()
_semaphores_lock = threading.Lock()


class DaskExecutor:
    """An `Executor` that runs batches of items as Dask tasks."""

    def __init__(self, monitor: WorkerMonitor) -> None:
        self._monitor = monitor

    @property
    def parallelism(self) -> int:
        """The total thread count of the healthy workers, and at least 1."""
        return max(1, sum(worker.n_threads for worker in self._monitor.healthy_workers.values()))

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Return the result of `function` for each item, in order."""
        batches = self._split_into_batches(items)
        process_batch = self._make_batch_task(function, collect=list)

        def submit_tasks(indices: list[int], workers: list[str] | None) -> _Tasks:
            return self._submit_batches(process_batch, [batches[index] for index in indices], workers)

        batch_results = self._compute_results(submit_tasks, len(batches))
        return [result for results in batch_results for result in results]

    def reduce[T, R](self, function: Callable[[T], R], items: Sequence[T], merge: Callable[[R, R], R]) -> R:
        """Apply `function` to each item, and merge the results on the workers in a tree of tasks."""
        batches = self._split_into_batches(items)
        process_batch = self._make_batch_task(function, collect=functools.partial(functools.reduce, merge))
        merge_group = make_versioned_task(_merge_payloads, merge)

        def submit_tasks(_: list[int], workers: list[str] | None) -> _Tasks:
            tasks = self._submit_batches(process_batch, batches, workers)
            while len(tasks) > 1:
                groups = [list(group) for group in batched(tasks, _MERGE_FAN_IN, strict=False)]
                # Merges run before further reads, so that few results are in memory at once.
                merge_tasks = self._monitor.client.map(
                    merge_group, groups, key="dgbt-merge", pure=False, workers=workers, priority=1
                )
                release_tasks(tasks)  # Dask keeps each result until its merge has run
                tasks = merge_tasks
            return tasks

        result: R = self._compute_results(submit_tasks, n_results=1)[0]
        return result

    def _split_into_batches(self, items: Sequence[Any]) -> list[Payload]:
        """Make enough batches to balance the load and to scale up an adaptive cluster, but not one per item."""
        if not items:
            return []
        n_batches = min(len(items), max(_MIN_BATCHES, _BATCHES_PER_THREAD * self.parallelism))
        return [encode_payload(list(items[start:stop])) for start, stop in split_evenly(len(items), n_batches)]

    def _make_batch_task(self, function: Callable[[Any], Any], collect: Callable[..., Any]) -> Callable[..., Payload]:
        pass_id = uuid.uuid4().hex
        return make_versioned_task(_process_batch, pass_id, self._monitor.limits, function, collect)

    def _submit_batches(
        self, process_batch: Callable[..., Payload], batches: list[Payload], workers: list[str] | None
    ) -> _Tasks:
        client = self._monitor.client
        if len(cloudpickle.dumps(process_batch)) <= _MAX_INLINE_FUNCTION_BYTES:
            return client.map(process_batch, batches, key="dgbt-read", pure=False, workers=workers)

        # As the result of a task, a large function (one that holds a model, say) is sent to each worker only once.
        function_task = client.submit(lambda: process_batch, key=f"dgbt-function-{uuid.uuid4().hex}", workers=workers)
        functions = [function_task] * len(batches)
        tasks: _Tasks = client.map(operator.call, functions, batches, key="dgbt-read", pure=False, workers=workers)
        function_task.release()
        return tasks

    def _compute_results(self, submit_tasks: _SubmitTasks, n_results: int) -> list[Any]:
        """Submit tasks for the missing results until all `n_results` have arrived."""
        results: dict[int, Any] = {}
        n_deaths = 0
        while missing_indices := [index for index in range(n_results) if index not in results]:
            try:
                self._run_attempt(submit_tasks, missing_indices, results)
            except WorkersKilledError as error:  # a cluster can be configured to fail a task at the first death
                n_deaths += error.n_deaths
                if n_deaths >= _MAX_WORKER_DEATHS:
                    raise
        return [results[index] for index in range(n_results)]

    def _run_attempt(self, submit_tasks: _SubmitTasks, indices: list[int], results: dict[int, Any]) -> None:
        """Submit tasks for `indices` and add to `results`, until all are done or must move to other workers."""
        monitor = self._monitor
        monitor.poll_workers()
        allowed_workers = monitor.available_workers
        excluded_workers = self._get_unavailable_workers()
        tasks = submit_tasks(indices, list(allowed_workers) if excluded_workers else None)
        pending = {
            monitor.submit_coroutine(fetch_result(task)): index for task, index in zip(tasks, indices, strict=True)
        }
        try:
            last_available_time = monotonic()
            while pending:
                monitor.wait_and_poll(pending)
                for future in [future for future in pending if future.done()]:
                    results[pending.pop(future)] = decode_payload(future.result())

                available_workers = monitor.available_workers
                if not available_workers:
                    monitor.check_wait_timeout(last_available_time)
                    continue
                last_available_time = monotonic()
                has_new_unavailable_worker = not self._get_unavailable_workers() <= excluded_workers
                has_no_allowed_worker = bool(excluded_workers) and available_workers.isdisjoint(allowed_workers)
                if has_new_unavailable_worker or has_no_allowed_worker:
                    return
        finally:
            for future in pending:
                future.cancel()
            release_tasks(tasks)

    def _get_unavailable_workers(self) -> set[str]:
        """Return the workers to which the scheduler could assign a task that would then never start."""
        return self._monitor.unhealthy_workers | self._monitor.stalled_workers


def _process_batch(
    pass_id: str, limits: ResourceLimits, function: Callable[[Any], Any], collect: Callable[..., Any], batch: Payload
) -> Payload:
    """Apply `function` to each item of `batch` on a worker, and combine the results with `collect`."""
    worker = distributed.get_worker()

    def generate_results() -> Iterator[Any]:
        for item in decode_payload(batch):
            if not compat.is_task_active():
                raise CancelledError
            yield function(item)
            limits.release_unused_memory(worker)

    n_threads = limits.get_thread_count(worker, limits.measure_free_memory(worker))
    with _semaphores_lock:
        semaphore = _semaphores.setdefault((pass_id, worker.address), threading.Semaphore(n_threads))
    with semaphore:
        return encode_payload(collect(generate_results()))


def _merge_payloads(merge: Callable[[Any, Any], Any], payloads: list[Payload]) -> Payload:
    return encode_payload(functools.reduce(merge, map(decode_payload, payloads)))
