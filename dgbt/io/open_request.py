"""The argument that `open_dataset` passes to each source's opener."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from dgbt.io.filters import Filter
from dgbt.options import RunOptions
from dgbt.utils.executor import Executor, TableStore
from dgbt.utils.filesystem import Url


@dataclass(frozen=True)
class OpenRequest:
    """Everything that an opener needs to recognize and open the user's data.

    Attributes
    ----------
    data
        The object that the user passed.
    urls
        The paths or URLs that `data` consists of. Empty if `data` is an object such as a data frame.
    row_filter
        The parsed `filters` option, which the partitions must apply.
    required_columns
        The columns to expose even if they are normally hidden, such as a pandas index. Each maps to the name of its
        expected type (see `Input.type`), to "other" for an unspecified type that is not text, or to None if unknown.
    pinned_files
        A previous `Dataset.files`, or None. If set, only these files may be opened, and they must be unchanged.
    options
        The options, for `storage_options` and `cache_dir`.
    executor
        Runs the tasks that read metadata. Its `parallelism` determines the number of partitions.
    exit_stack
        Holds the resources to release when the dataset is closed.
    """

    data: Any
    urls: Sequence[Url]
    row_filter: Filter
    required_columns: Mapping[str, str | None]
    pinned_files: Sequence[Mapping[str, Any]] | None
    options: RunOptions
    executor: Executor
    exit_stack: ExitStack

    def open_table_store(self) -> TableStore:
        """Open a table store that is released when the dataset is closed."""
        return self.exit_stack.enter_context(self.executor.open_table_store())
