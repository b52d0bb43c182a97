"""The interface of every opened source: one schema, and partitions that any worker can read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa


class Partition(Protocol):
    """Consecutive rows of a dataset, and the unit of work of a task. It is picklable and thread-safe."""

    @property
    def name(self) -> str:
        """The location of the rows, for error messages."""

    @property
    def n_rows(self) -> int:
        """The number of rows before filtering."""

    def has_no_nulls(self, column: str) -> bool:
        """Return True if metadata proves that `column` has no nulls. The column may still contain NaN."""

    def read(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield `columns` of the rows that pass the filters, in nonempty batches of bounded size.

        Every call yields the same rows. The columns have the requested order and the types of `Dataset.schema`,
        except that text may be dictionary-encoded in any batch. Raises DataError if a requested column has
        incompatible types in different files.
        """


@dataclass(frozen=True)
class Dataset:
    """An opened data source.

    Attributes
    ----------
    schema
        The columns, with structs flattened and extension types unwrapped. All text is `string` and all bytes are
        `binary`. A dictionary type marks categories that are not text, such as a pandas categorical of integers.
    partitions
        The partitions, in row order.
    files
        The "path", "size" and "version" of each file, as checkpoints and jobs store them. Empty for other sources.
    new_files
        The paths that were excluded because they are not among the pinned files.
    is_filtered
        Whether a partition may yield fewer rows than its `n_rows`.
    """

    schema: pa.Schema
    partitions: Sequence[Partition]
    files: Sequence[dict[str, Any]] = ()
    new_files: Sequence[str] = ()
    is_filtered: bool = False
