"""The protocols through which a pass over the data runs in parallel, without depending on a particular runtime."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import pyarrow as pa


# Loads the named columns of a stored table. It can be called in any task or shard.
type TableRef = Callable[[Sequence[str]], pa.Table]


class TableStore(Protocol):
    """Storage that makes Arrow tables, which have no file of their own, available to tasks and shards."""

    def put_in_memory(self, table: pa.Table) -> TableRef:
        """Store `table` in the memory of the calling process, and return a reference to it."""

    def put_on_disk(self, table: pa.Table) -> TableRef:
        """Store `table` on the local disk of the calling process, and return a reference to it."""

    def compute_tables[Metadata](
        self, delayed_values: Sequence[Any], convert: Callable[[Any], tuple[Metadata, pa.Table]], /
    ) -> list[tuple[Metadata, TableRef]]:
        """Compute Dask delayed values where tasks run, and store one table for each.

        Parameters
        ----------
        delayed_values
            The values to compute, such as the partitions of a Dask data frame.
        convert
            Converts a computed value to small metadata, which is sent to the caller, and the table to store.

        Returns
        -------
        list of tuple
            The metadata and a reference to the table, in the order of `delayed_values`.
        """


class Executor(Protocol):
    """A runner of picklable functions on threads or on Dask workers. It may repeat a call after a failure."""

    @property
    def parallelism(self) -> int:
        """The number of calls that can run concurrently."""

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Return the result of `function` for each item, in order. All results are held at once, so keep them small."""

    def reduce[T, R](self, function: Callable[[T], R], items: Sequence[T], merge: Callable[[R, R], R]) -> R:
        """Apply `function` to each of at least one item, and combine the results with `merge`.

        Only a few results are held at once. They are merged in any order and grouping, so `merge` must be
        commutative and associative.
        """

    def open_table_store(self) -> AbstractContextManager[TableStore]:
        """Open a table store, whose tables are released when the context exits."""
