"""The `Executor` of the local runtime."""

import functools
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from queue import Empty, SimpleQueue

from dgbt.utils import system
from dgbt.utils.table_store import LocalTableStore
from dgbt.utils.thread_pool import map_in_threads


class LocalExecutor:
    """An `Executor` that runs tasks on threads of the calling process.

    Parameters
    ----------
    n_threads
        The number of threads. The default is the number of usable CPUs.
    cache_dir
        The directory for spilled tables. The default is a temporary directory on disk.
    """

    def __init__(self, n_threads: int | None = None, cache_dir: Path | None = None) -> None:
        self.parallelism = n_threads or system.get_cpu_count()
        self.scratch_directory = system.get_scratch_directory(cache_dir)

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Return the result of `function` for each item, in order."""
        return map_in_threads(function, items, self.parallelism)

    def reduce[T, R](self, function: Callable[[T], R], items: Sequence[T], merge: Callable[[R, R], R]) -> R:
        """Apply `function` to each item and merge the results as they arrive, so about one per thread is held."""
        partial_results: SimpleQueue[R] = SimpleQueue()

        def accumulate_item(item: T) -> None:
            result = function(item)
            try:
                previous_result = partial_results.get_nowait()
            except Empty:
                partial_results.put(result)
            else:
                partial_results.put(merge(previous_result, result))

        self.map(accumulate_item, items)
        return functools.reduce(merge, [partial_results.get() for _ in range(partial_results.qsize())])

    def open_table_store(self) -> closing[LocalTableStore]:
        """Open a table store in this process, whose spill file is deleted when the context exits."""
        return closing(LocalTableStore(self.scratch_directory, self.parallelism))
