"""Computes the numbers by which rows are selected for validation, folds and automatic holdouts.

Each row has an *unscaled key* in [0, 1):

- by default, a uniform random number that depends on the seed and the row's index;
- under `test_group`, a number that is common to all rows of a group;
- under `test_latest`, approximately the fraction of rows with an earlier time.

`test_fraction` selects the rows whose unscaled key reaches the validation threshold. The keys of the other rows,
scaled to [0, 1), are their *split keys*. Folds and automatic holdouts are ranges of split keys, so they also keep
groups together and times in order. No key depends on how the rows are divided into partitions and batches.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from dgbt.data.arrow_types import NUMERIC_TYPES
from dgbt.data.casting import InvalidValueError
from dgbt.data.decoding import add_column_context, get_column
from dgbt.data.hashing import hash_values
from dgbt.data.schema import Input
from dgbt.data.sort_keys import from_sort_keys
from dgbt.kernels.hashing import hash_byte_ranges
from dgbt.kernels.random import RandomStream, derive_rng_key, generate_uniform
from dgbt.options.configs import PreprocessingConfig
from dgbt.preprocessing.column_resolver import ColumnResolver
from dgbt.utils.arrays import Array

_MAX_SPLIT_KEY = np.nextafter(np.float32(1), np.float32(0))
_TIME_COLUMN_TYPES = ("date", "timestamp", "time", "duration", *NUMERIC_TYPES)


class RankTable(NamedTuple):
    """A step function from ordering keys to unscaled keys. Both arrays are ascending."""

    ordering_keys: Array
    unscaled_keys: Array


@dataclass(frozen=True)
class SplitKeyGenerator:
    """Computes unscaled keys and split keys. `fit_row_splitter` sets `rank_table` and `validation_threshold`.

    Attributes
    ----------
    seed
        The seed of the random keys and of the group hashes.
    column
        The `test_group` or `test_latest` column, or None for an independent key per row.
    is_grouped
        True if `column` holds groups, and False if it holds times.
    rank_table
        The unscaled key of each group or sampled time. With too many groups it is None, and a group's hash is its key.
    validation_threshold
        The smallest unscaled key of a validation row, or 1 without `test_fraction`.
    """

    seed: int
    column: Input | None = None
    is_grouped: bool = False
    rank_table: RankTable | None = None
    validation_threshold: float = 1.0

    @classmethod
    def from_config(cls, config: PreprocessingConfig, resolver: ColumnResolver) -> Self:
        """Create an unfitted generator. Raises DataError if the group or time column is absent or of a wrong type."""
        seed = config.seed
        if config.test_group is not None:
            return cls(seed, resolver.get_scalar_input(config.test_group, "test_group"), is_grouped=True)
        if config.test_latest is not None:
            return cls(seed, resolver.get_scalar_input(config.test_latest, "test_latest", _TIME_COLUMN_TYPES))
        return cls(seed)

    @property
    def selects_validation_rows(self) -> bool:
        """Whether some unscaled keys belong to validation rows."""
        return self.validation_threshold < 1

    def compute_ordering_keys(self, rows: pa.RecordBatch, source_name: str) -> Array:
        """Return the int64 by which each row is ranked: the sort key of its time, or a seeded hash of its group.

        Missing values form one group. Raises DataError if a time is missing.
        """
        assert self.column is not None
        array = get_column(rows, self.column.name, source_name)
        hashed = hash_values(array, self.column, source_name)
        if not self.is_grouped:
            if not hashed.is_present.all():
                with add_column_context(self.column.name, source_name):
                    row = int(hashed.is_present.argmin())
                    raise InvalidValueError(array, row, "but test_latest needs a value in every row")
            return hashed.row_ids

        present_ids = hashed.row_ids
        if self.column.storage == "uint64":  # a group must get the same key in a signed and an unsigned column
            present_ids = from_sort_keys(present_ids, "uint64").view(np.int64)
        group_ids = np.full(len(array), np.iinfo(np.int64).min)
        group_ids[hashed.is_present] = present_ids
        byte_offsets = np.arange(len(array) + 1) * group_ids.itemsize
        return hash_byte_ranges(derive_rng_key(self.seed, RandomStream.GROUP_HASH), byte_offsets, group_ids)

    def compute_unscaled_keys(self, rows: pa.RecordBatch, first_key_index: int, source_name: str) -> Array:
        """Return each row's unscaled key. `first_key_index` is the first row's index among all rows with a key."""
        if self.column is None:
            return generate_uniform(derive_rng_key(self.seed, RandomStream.SPLIT_KEYS), first_key_index, rows.num_rows)
        ordering_keys = self.compute_ordering_keys(rows, source_name)
        if self.rank_table is None:
            return (ordering_keys.view(np.uint64) >> 11) * 2.0**-53  # the hash's top 53 bits as a fraction
        ranks = self.rank_table.ordering_keys[1:].searchsorted(ordering_keys, side="right")
        return self.rank_table.unscaled_keys[ranks]

    def scale_keys(self, unscaled_keys: Array) -> Array:
        """Convert the unscaled keys of training rows to float32 split keys, which span [0, 1)."""
        split_keys: Array = np.minimum((unscaled_keys / self.validation_threshold).astype(np.float32), _MAX_SPLIT_KEY)
        return split_keys
