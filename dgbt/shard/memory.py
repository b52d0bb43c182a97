"""The division of a worker's memory, and the number of bytes that a row needs."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dgbt.data.schema import Schema
from dgbt.objectives.registry import count_outputs
from dgbt.options.configs import BoosterOptions
from dgbt.preprocessing.partitions import IndexedPartition
from dgbt.shard.protocol import ShardResources

_MEBIBYTE = 2**20
_MIN_BLOCK_ROWS = 1024
_MAX_BLOCK_ROWS = 2**18
_BUFFER_BYTES_PER_ROW = 64  # in a thread's working arrays

_FLOAT_BYTES = 8
_INDEX_BYTES = 4  # of a row, node or level
_SPLIT_KEY_BYTES = 4
_MASK_BYTES = 1


@dataclass(frozen=True)
class MemoryBudget:
    """Divides `memory` bytes among the uses on one worker. Any worker may also run the coordinator."""

    memory: int
    threads: int

    @property
    def histogram_bytes(self) -> int:
        """The bytes for the histograms that the coordinator caches. The same amount is reserved for building them."""
        return min(self.memory // 8, 512 * _MEBIBYTE)

    @property
    def thread_bytes(self) -> int:
        """The bytes for the block that a thread is processing, and for its working arrays."""
        return min(self.memory // (4 * self.threads), 128 * _MEBIBYTE)

    @property
    def block_bytes(self) -> int:
        """The bytes for the blocks that stay in memory."""
        return self.memory - 2 * self.histogram_bytes - self.threads * self.thread_bytes

    def get_max_block_rows(self, row_bytes: int) -> int:
        """Return the maximum number of rows in a block, for rows of `row_bytes` bytes."""
        return max(_MIN_BLOCK_ROWS, min(_MAX_BLOCK_ROWS, self.thread_bytes // (row_bytes + _BUFFER_BYTES_PER_ROW)))


class ResourceRequirement(NamedTuple):
    """The bytes of memory and of scratch disk that a shard needs."""

    memory_bytes: int
    scratch_bytes: int


@dataclass(frozen=True)
class RowFootprint:
    """The bytes per row, from which a dry run, the disk space check and the partition assignment are computed."""

    data_bytes: int = 0  # the constant arrays of a binned row
    state_bytes: int = 0  # the arrays of a binned row that change in every round
    validation_bytes: int = 0  # all arrays of a row in a validation block

    @classmethod
    def from_options(
        cls,
        options: BoosterOptions,
        schema: Schema,
        binned_row_bytes: int,
        *,
        has_hessian: bool,
        uses_split_keys: bool,
        has_init_model: bool,
    ) -> RowFootprint:
        """Compute the footprint of a fit. `uses_split_keys` says whether it excludes rows by their split keys."""
        n_outputs = count_outputs(schema.classes)
        has_weight = bool(options.weight or options.class_weight)
        # An init_model gives at most two sets of scores: those before and after its last round.
        n_initial_scores = 2 * n_outputs if has_init_model else int(options.offset is not None)
        label_bytes = _FLOAT_BYTES * (1 + has_weight + n_initial_scores)

        # Each output has a score, a gradient, possibly a hessian, and a node index.
        state_bytes = n_outputs * (_FLOAT_BYTES * (2 + has_hessian) + _INDEX_BYTES)
        if uses_split_keys:
            state_bytes += _MASK_BYTES + _INDEX_BYTES
        if uses_split_keys or options.subsample < 1 or options.bootstrap:
            sampled_row_bytes = binned_row_bytes + _INDEX_BYTES + n_outputs * (2 * _FLOAT_BYTES + _INDEX_BYTES)
            if options.row_sampling == "gradient":
                sampled_row_bytes += _FLOAT_BYTES  # the row's probability
            state_bytes += round(options.subsample * sampled_row_bytes)

        return cls(
            data_bytes=binned_row_bytes + label_bytes + _SPLIT_KEY_BYTES * uses_split_keys,
            state_bytes=state_bytes,
            validation_bytes=_count_decoded_row_bytes(schema) + label_bytes + _FLOAT_BYTES * n_outputs,
        )

    def get_requirement(self, n_train: int, n_validation: int, resources: ShardResources) -> ResourceRequirement:
        """Return what a shard with `resources` needs for these numbers of rows."""
        total_bytes = n_train * (self.data_bytes + self.state_bytes) + n_validation * self.validation_bytes
        block_budget = MemoryBudget(resources.memory, resources.threads).block_bytes
        unused_memory = max(0, block_budget - total_bytes)
        return ResourceRequirement(resources.memory - unused_memory, max(0, total_bytes - block_budget))

    def get_partition_requirement(
        self, partitions: Collection[IndexedPartition], resources: ShardResources
    ) -> ResourceRequirement:
        """Return what a shard with `resources` needs for the rows of `partitions`."""
        n_train = sum(partition.n_train for partition in partitions)
        n_validation = sum(partition.n_validation for partition in partitions)
        return self.get_requirement(n_train, n_validation, resources)


def _count_decoded_row_bytes(schema: Schema) -> int:
    total = 0
    for column in schema.inputs:
        value_bytes = np.dtype(column.storage).itemsize if column.levels is None else _INDEX_BYTES
        total += (value_bytes + _MASK_BYTES) * (column.length or 1)
    return total
