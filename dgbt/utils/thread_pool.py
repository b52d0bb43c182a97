"""The thread pool for kernels, local tasks and remote file operations.

It replaces `concurrent.futures.ThreadPoolExecutor` because its threads wake up faster, and a small fit makes
thousands of short parallel calls.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue
from threading import Thread
from typing import Self


class ThreadPool:
    """A pool of `size` threads: the calling thread, and `size - 1` background threads that start on first use.

    Background threads inherit the context variables of the caller that starts them, so their log records reach
    that caller's `Progress`. Leaving a `with` block closes the pool and joins them.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._work_queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()  # None stops one thread
        self._threads: list[Thread] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        for thread in self._threads:
            thread.join()

    def for_each[T](self, function: Callable[[T], object], items: Sequence[T]) -> None:
        """Call `function` on every item. Calls start in order, and can finish in any order.

        After an exception, no further call starts, and the exception is raised once the running calls finish.
        """
        n_background_threads = min(self.size, len(items)) - 1
        if n_background_threads <= 0:
            for item in items:
                function(item)
            return
        pending_items = list(reversed(items))
        outcomes: SimpleQueue[BaseException | None] = SimpleQueue()

        def process_items() -> None:
            try:
                while True:
                    try:
                        item = pending_items.pop()
                    except IndexError:
                        break
                    function(item)
                outcomes.put(None)
            except BaseException as error:
                pending_items.clear()
                outcomes.put(error)

        while len(self._threads) < n_background_threads:
            thread = Thread(target=self._run_work_queue, name="dgbt-pool", daemon=True, context=copy_context())
            thread.start()
            self._threads.append(thread)
        for _ in range(n_background_threads):
            self._work_queue.put(process_items)
        process_items()
        errors = [outcomes.get() for _ in range(n_background_threads + 1)]
        for error in errors:
            if error is not None:
                raise error

    def close(self) -> None:
        """Signal the background threads to exit, without waiting for them."""
        for _ in self._threads:
            self._work_queue.put(None)

    def _run_work_queue(self) -> None:
        while work_item := self._work_queue.get():
            work_item()
            del work_item  # an idle thread must not keep the caller's arrays alive


def map_in_threads[T, R](function: Callable[[T], R], items: Sequence[T], n_threads: int) -> list[R]:
    """Return the result of `function` for each item, in order, using a temporary pool of `n_threads` threads.

    If several calls fail, the exception of the first such item is raised, so that it does not depend on timing.
    """
    results: dict[int, R] = {}
    errors: dict[int, Exception] = {}

    def store_outcome(index: int) -> None:
        try:
            results[index] = function(items[index])
        except Exception as error:
            errors[index] = error
            raise _CallFailedError from None

    with ThreadPool(n_threads) as pool, suppress(_CallFailedError):
        pool.for_each(store_outcome, range(len(items)))
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(items))]


class _CallFailedError(Exception):
    """Stops `ThreadPool.for_each` after the original exception has been recorded."""
