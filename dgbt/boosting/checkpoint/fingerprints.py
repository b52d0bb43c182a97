"""Fingerprints of the options and data of a fit, which must be equal for the fit to resume from a checkpoint.

Checkpoints store these values, so any change to how they are computed invalidates all existing checkpoints.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dgbt.boosting.tasks import TrainingTask
from dgbt.data.labels import LabeledBatch
from dgbt.features.serialization import pipeline_to_json
from dgbt.io.dataset import Dataset
from dgbt.options.serialization import serialize_options
from dgbt.preprocessing.partitions import IndexedPartition
from dgbt.preprocessing.reader import PartitionReader
from dgbt.preprocessing.training_data import TrainingData
from dgbt.shard.key_ranges import SplitKeyRanges
from dgbt.utils.arrays import Array
from dgbt.utils.executor import Executor

_MISSING_VALUE_BITS = 2**63 - 1
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio


@dataclass(frozen=True)
class DataFingerprint:
    """Identifies the data of a fit.

    Attributes
    ----------
    training_files, validation_files
        The path, size and version of each file. A frame has no files, and an absent `valid` option has None.
    preprocessing_hash
        A hash of the features, levels and bin edges that the trees refer to.
    content_hash
        A hash of the rows, or None if the file lists identify them.
    """

    training_files: list[dict[str, Any]]
    validation_files: list[dict[str, Any]] | None
    preprocessing_hash: str
    content_hash: int | None


def fingerprint_data(
    training: Dataset, validation: Dataset | None, data: TrainingData, executor: Executor
) -> DataFingerprint:
    """Return the fingerprint of the datasets that `data` was preprocessed from. A frame costs an additional pass."""
    has_only_files = training.files and (validation is None or validation.files)
    return DataFingerprint(
        training_files=list(training.files),
        validation_files=None if validation is None else list(validation.files),
        preprocessing_hash=_hash_preprocessing(data),
        content_hash=None if has_only_files else _hash_content(data, executor),
    )


def fingerprint_options(stored_values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options' `stored_values` as JSON types, without `n_estimators`, which a resumed fit may change.

    A loss object is identified by its class name and its scalar attributes.
    """
    fingerprint = serialize_options({**stored_values, "filters": _sort_sets(stored_values["filters"])})
    del fingerprint["n_estimators"]
    loss = stored_values["loss"]
    if not isinstance(loss, str | None):
        attributes = getattr(loss, "__dict__", {})
        scalar_attributes = {name: value for name, value in attributes.items() if isinstance(value, int | float | str)}
        fingerprint["loss"] += str(scalar_attributes)
    return fingerprint


def fingerprint_key_ranges(coordinator_task: TrainingTask) -> str:
    """Return the text that format version 1 stores for the key ranges of a fit and its refit."""

    def format_ranges(ranges: SplitKeyRanges) -> str:
        return f"Roles(left_out={ranges.excluded}, tested={ranges.holdout})"

    refit = "None"
    if coordinator_task.refit:
        refit_ranges = format_ranges(coordinator_task.refit.key_ranges)
        refit = f"Refit(roles={refit_ranges}, may_slow_down={coordinator_task.refit.may_reduce_learning_rate})"
    return f"({format_ranges(coordinator_task.config.key_ranges)}, {refit})"


def _sort_sets(value: Any) -> Any:
    """Replace the sets in nested lists by sorted lists, because a set's order differs between processes."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, list | tuple):
        return [_sort_sets(item) for item in value]
    return value


def _hash_preprocessing(data: TrainingData) -> str:
    description = json.dumps([pipeline_to_json(data.pipeline), data.n_train, data.n_validation])
    hasher = hashlib.sha256(description.encode())
    for bins in data.bins:
        if bins is not None:
            hasher.update(bins.edges.tobytes())
    return hasher.hexdigest()


def _hash_content(data: TrainingData, executor: Executor) -> int:
    """Return a hash of the rows and their order. It is a sum over rows, so it is independent of the partitioning."""
    return sum(executor.map(partial(_sum_row_hashes, data.reader), data.partitions)) % 2**64


def _sum_row_hashes(reader: PartitionReader, partition: IndexedPartition) -> int:
    return sum(int(_hash_rows(batch).sum()) for batch in reader.read(partition))


def _hash_rows(batch: LabeledBatch) -> Array:
    """Return a uint64 per row, which depends on all of its values and, for a training row, on its index."""
    n_rows = len(batch.target)
    if batch.is_validation:
        hashes = np.zeros(n_rows, np.uint64)
    else:
        hashes = np.arange(n_rows, dtype=np.uint64) + (batch.first_row + 1)

    label_arrays = (batch.target, batch.weight, batch.offset, batch.split_keys)
    label_columns = [(values, None) for values in label_arrays if values is not None]
    for values, missing_mask in [*batch.columns, *label_columns]:
        bits = values.view(f"u{values.itemsize}").astype(np.uint64)
        is_missing = np.isnan(values) if missing_mask is None else np.isnan(values) | missing_mask
        bits[is_missing] = _MISSING_VALUE_BITS
        for feature_bits in bits.reshape(n_rows, -1).T:  # a vector column has several features
            hashes = (hashes ^ feature_bits) * _HASH_MULTIPLIER
            hashes ^= hashes >> np.uint64(32)
    return hashes
