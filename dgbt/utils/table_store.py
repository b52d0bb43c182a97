"""A `TableStore` that holds Arrow tables in the memory or on the disk of the calling process."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from dgbt.utils.executor import TableRef
from dgbt.utils.spill_file import SpillFile, deserialize_table, serialize_table


class LocalTableStore:
    """A `TableStore` in the calling process, which spills to `scratch_directory` and uses `n_threads` threads."""

    def __init__(self, scratch_directory: Path, n_threads: int) -> None:
        self._spill_file = SpillFile(scratch_directory)
        self._n_threads = n_threads

    def put_in_memory(self, table: pa.Table) -> TableRef:
        """Return a picklable reference to `table`, without copying it."""
        return _InMemoryTable(table)

    def put_on_disk(self, table: pa.Table) -> TableRef:
        """Write `table` to the spill file, and return a reference that is valid until the store is closed."""
        load_table = self._spill_file.write_table(table)
        return lambda columns: load_table().select(columns)

    def compute_tables[Metadata](
        self, delayed_values: Sequence[Any], convert: Callable[[Any], tuple[Metadata, pa.Table]]
    ) -> list[tuple[Metadata, TableRef]]:
        """Compute Dask delayed values on threads, and spill the table that `convert` returns for each."""
        from dask.base import compute
        from dask.delayed import delayed

        def convert_and_spill(value: Any) -> tuple[Metadata, TableRef]:
            metadata, table = convert(value)
            return metadata, self.put_on_disk(table)

        tasks = map(delayed(convert_and_spill), delayed_values)
        return list(compute(*tasks, scheduler="threads", num_workers=self._n_threads))

    def close(self) -> None:
        """Delete the spill file."""
        self._spill_file.close()


class _InMemoryTable:
    """A `TableRef` whose pickle contains only the table's rows, even if the table is a slice of a larger one."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def __call__(self, columns: Sequence[str]) -> pa.Table:
        return self._table.select(columns)

    def __getstate__(self) -> pa.Buffer:
        return serialize_table(self._table)

    def __setstate__(self, content: pa.Buffer) -> None:
        self._table = deserialize_table(content)
