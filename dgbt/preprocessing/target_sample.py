"""Fits tables of target statistics on a sample of the training rows.

The sample is collected in the calling process and summed in row order, so the tables do not depend on how the data is
partitioned. docs/reference/target-statistics.md gives the formula.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add, attrgetter
from typing import NamedTuple

import numpy as np

from dgbt.data.bin_edges import BinEdges, compute_bin_edges
from dgbt.data.limits import MAX_STATISTIC_ROWS, MAX_TABLE_ENTRIES
from dgbt.data.sort_keys import to_sort_keys
from dgbt.features.target_encoding import StatisticTable
from dgbt.kernels.random import RandomStream, derive_rng_key, generate_uniform
from dgbt.kernels.target_encoding import RADIX
from dgbt.preprocessing.partitions import IndexedPartition
from dgbt.preprocessing.reader import PartitionReader
from dgbt.preprocessing.training_data import TrainingData
from dgbt.utils.arrays import Array
from dgbt.utils.executor import Executor
from dgbt.utils.reductions import ReproducibleSum

# A row's fold decides which labels its statistics are computed from:
# - folds 0 to N_FOLDS - 1 divide the training rows, and each uses the labels of the other folds;
# - HOLDOUT_FOLD has the rows that early stopping may hold out, and uses the labels of folds 0 to N_FOLDS - 1;
# - UNSEEN_FOLD has the rows that the tables were not fitted on, and uses all labels. The model stores its values.
# Only the last uses the held-out labels. Otherwise trees could learn those labels from the training rows' statistics,
# and early stopping would stop far too late.
N_FOLDS = 10
HOLDOUT_FOLD = N_FOLDS
UNSEEN_FOLD = N_FOLDS + 1

MIN_Z_SCORE = 3.0  # a column or pair is informative if its z-score exceeds this

_PRIOR_WEIGHT = 4.0  # each entry is smoothed as if it had this many more rows at the overall mean
_MAX_BINNING_ROWS = 2**17
_MAX_SCREENED_CLASSES = 32


def assign_folds(split_keys: Array, holdout_fraction: float) -> Array:
    """Return the uint8 fold of each training row, from 0 to `HOLDOUT_FOLD`.

    Folds are ranges of `split_keys`, so a group of `test_group` is in one fold, and folds follow `test_latest` in time.
    """
    scaled_keys = split_keys.astype(np.float64) / (1 - holdout_fraction) * N_FOLDS
    return np.minimum(scaled_keys, HOLDOUT_FOLD).astype(np.uint8)


class FittedTable(NamedTuple):
    """A table for the model, with what training additionally needs."""

    table: StatisticTable
    fold_values: Array  # float32 of shape (entries, UNSEEN_FOLD + 1): each entry's statistic for the rows of each fold
    z_score: float  # how well the out-of-fold statistics predict the target, in standard errors
    bins: BinEdges


class _Entries(NamedTuple):
    """The sample's rows grouped by key. One more entry after `keys` holds all keys that are too rare to be listed."""

    keys: Array
    row_entries: Array  # each row's entry
    fold_weights: Array  # of shape (entries, UNSEEN_FOLD + 1): the total weight of the rows whose labels a fold uses


@dataclass(frozen=True)
class TargetSample:
    """The labels, folds and some nominal columns of a sample of the training rows, in row order."""

    n_source_rows: int  # the sample comes from the first `n_source_rows` training rows
    levels: dict[int, Array]  # each row's level index, by the index of the input column
    target: Array
    weight: Array
    folds: Array

    def fit_table(self, sources: tuple[int, ...], max_bins: int) -> FittedTable:
        """Fit the statistic of the one or two columns `sources`, and up to `max_bins` bins for its values."""
        entries = self._group_rows(sources)
        fold_values = self._compute_fold_values(self._target_residuals, entries)
        row_values = fold_values[entries.row_entries, self.folds]
        listed_values = fold_values[:-1]
        return FittedTable(
            table=StatisticTable.from_arrays(sources, entries.keys, listed_values[:, UNSEEN_FOLD], self.n_source_rows),
            fold_values=listed_values,
            z_score=_compute_z_score(self._target_residuals * row_values),
            bins=_fit_bins(row_values, max_bins),
        )

    def reuse_table(self, table: StatisticTable, max_bins: int) -> FittedTable:
        """Fit only the bins for `table`, which was fitted on other rows and so has the same values in every fold."""
        row_keys = self._compute_keys(table.sources)
        row_entries = np.where(np.isin(row_keys, table.keys), table.keys.searchsorted(row_keys), -1)
        row_values = np.append(table.values, np.float32(0))[row_entries]
        fold_values = np.repeat(table.values[:, None], UNSEEN_FOLD + 1, axis=1)
        return FittedTable(table, fold_values, math.nan, _fit_bins(row_values, max_bins))

    def compute_z_score(self, source: int, n_classes: int) -> float:
        """Return the z-score of the column `source`. `n_classes` is 0 in regression.

        With three or more classes, it is the joint z-score for the indicators of the most frequent classes.
        """
        entries = self._group_rows((source,))

        def compute_products(residuals: Array) -> Array:
            fold_values = self._compute_fold_values(residuals, entries)
            return np.asarray(residuals * fold_values[entries.row_entries, self.folds])

        if n_classes < 3:
            return _compute_z_score(compute_products(self._target_residuals))
        class_counts = np.bincount(self.target.astype(np.int64))
        top_classes = np.argsort(-class_counts, kind="stable")[:_MAX_SCREENED_CLASSES]
        class_products = (compute_products(self._compute_residuals(self.target == index)) for index in top_classes)
        return _compute_z_score(reduce(add, class_products))

    @cached_property
    def _normalized_weight(self) -> Array:
        """The weights, scaled to a mean of 1."""
        weight = self.weight / self.weight.max()  # so that the sum cannot overflow
        return np.asarray(weight / _compute_mean(weight))

    @cached_property
    def _target_residuals(self) -> Array:
        """The weighted residuals of the target, in units of its range."""
        half_offsets = self.target / 2 - self.target.min() / 2  # halved, because the range itself could overflow
        return self._compute_residuals(half_offsets / (half_offsets.max() or 1))

    def _compute_residuals(self, values: Array) -> Array:
        """Return each row's weight times the deviation of `values` from their weighted mean."""
        weight = self._normalized_weight
        return np.asarray(weight * (values - _compute_mean(weight * values)))

    def _compute_keys(self, sources: tuple[int, ...]) -> Array:
        """Return each row's key in a table of the columns `sources`; see `dgbt.features.base.LookupTable`."""
        keys: Array = np.zeros(len(self.target), np.int32)
        for source in sources:
            keys = keys * RADIX + self.levels[source] + 1
        return keys

    def _group_rows(self, sources: tuple[int, ...]) -> _Entries:
        """Group the rows by key, giving an entry each to the `MAX_TABLE_ENTRIES` most frequent keys."""
        keys, key_indices, counts = np.unique(self._compute_keys(sources), return_inverse=True, return_counts=True)
        listed_indices = np.sort(np.argsort(-counts, kind="stable")[:MAX_TABLE_ENTRIES])
        n_listed = len(listed_indices)
        key_entries = np.full(len(keys), n_listed)
        key_entries[listed_indices] = np.arange(n_listed)
        row_entries = key_entries[key_indices]
        fold_weights = self._sum_out_of_fold(self._normalized_weight, row_entries, n_listed + 1)
        return _Entries(keys[listed_indices], row_entries, fold_weights)

    def _sum_out_of_fold(self, values: Array, row_entries: Array, n_entries: int) -> Array:
        """Return, for each entry and fold, the sum of `values` over the rows whose labels that fold uses."""
        n_sample_folds = HOLDOUT_FOLD + 1
        flat_sums = np.bincount(row_entries * n_sample_folds + self.folds, values, n_entries * n_sample_folds)
        in_fold_sums = flat_sums.reshape(n_entries, n_sample_folds)
        training_sums = np.bincount(row_entries, values * (self.folds < HOLDOUT_FOLD), n_entries)
        total_sums = np.bincount(row_entries, values, n_entries)
        return np.column_stack([training_sums[:, None] - in_fold_sums[:, :N_FOLDS], training_sums, total_sums])

    def _compute_fold_values(self, residuals: Array, entries: _Entries) -> Array:
        """Return the smoothed out-of-fold mean of `residuals` for each entry and fold, as float32."""
        sums = self._sum_out_of_fold(residuals, entries.row_entries, len(entries.fold_weights))
        means = sums / (entries.fold_weights + _PRIOR_WEIGHT)
        means[-1] = 0  # the keys that are not listed
        return np.asarray(means, np.float32)


class _SampledBatch(NamedTuple):
    first_row: int
    target: Array
    weight: Array
    split_keys: Array
    levels: list[Array]  # int16, one array for each requested column


def collect_sample(
    data: TrainingData, executor: Executor, column_indices: list[int], n_source_rows: int
) -> TargetSample:
    """Read the nominal input columns `column_indices` for a sample of the first `n_source_rows` training rows.

    The sample is all of those rows, or if they are more than `MAX_STATISTIC_ROWS`, about that many.
    """
    reader = replace(data.reader, inputs=tuple(data.reader.inputs[index] for index in column_indices))
    partitions = [
        partition for partition in data.partitions if partition.n_train and partition.first_row < n_source_rows
    ]
    batches = executor.reduce(partial(_sample_partition, reader, n_source_rows), partitions, add)
    batches.sort(key=attrgetter("first_row"))
    levels_by_column = zip(*(batch.levels for batch in batches), strict=True)
    return TargetSample(
        n_source_rows=n_source_rows,
        levels=dict(zip(column_indices, map(np.concatenate, levels_by_column), strict=True)),
        target=np.concatenate([batch.target for batch in batches]),
        weight=np.concatenate([batch.weight for batch in batches]),
        folds=assign_folds(np.concatenate([batch.split_keys for batch in batches]), data.holdout_fraction),
    )


def _sample_partition(reader: PartitionReader, n_source_rows: int, partition: IndexedPartition) -> list[_SampledBatch]:
    rng_key = derive_rng_key(reader.splitter.seed, RandomStream.TARGET_STATISTICS)
    sample_rate = MAX_STATISTIC_ROWS / n_source_rows
    sampled_batches = []
    for batch in reader.read(partition):
        if batch.split_keys is None:  # validation rows
            continue
        n_candidates = max(0, min(len(batch.target), n_source_rows - batch.first_row))
        rows = np.flatnonzero(generate_uniform(rng_key, batch.first_row, n_candidates) < sample_rate)
        sampled_batches.append(
            _SampledBatch(
                first_row=batch.first_row,
                target=batch.target[rows],
                weight=np.ones(len(rows)) if batch.weight is None else batch.weight[rows],
                split_keys=batch.split_keys[rows],
                levels=[column.values[rows].astype(np.int16) for column in batch.columns],
            )
        )
    return sampled_batches


def _compute_mean(values: Array) -> float:
    return float(ReproducibleSum.from_values(values).value / len(values))


def _compute_z_score(products: Array) -> float:
    """Return the sum of `products` in standard errors. Each is a row's residual times its out-of-fold statistic."""
    # The variance is doubled because each pair of rows enters twice: each row's label is in the other's statistic.
    standard_error = math.sqrt(2 * ReproducibleSum.from_values(products * products).value)
    return float(ReproducibleSum.from_values(products).value / (standard_error or 1))


def _fit_bins(row_values: Array, max_bins: int) -> BinEdges:
    stride = 1 + len(row_values) // _MAX_BINNING_ROWS
    edges = compute_bin_edges(np.sort(row_values[::stride]), max_bins, is_sampled=False)
    return BinEdges(to_sort_keys(edges), may_be_missing=False)
