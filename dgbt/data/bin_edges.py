"""The bin edges of an ordered feature, and their computation from a sorted sample of its values."""

from typing import NamedTuple

import numpy as np

from dgbt.utils.arrays import Array

_MIN_BINS_FOR_GUARD_EDGES = 16


class BinEdges(NamedTuple):
    """The bins of an ordered feature. A value's bin index is the number of edges below it.

    Attributes
    ----------
    edges
        The ascending sort keys of values of the feature's storage type. Each is the inclusive upper bound of a bin,
        and the last bin has none. A bin may be empty.
    may_be_missing
        Must be True if the feature is missing in any training row. Otherwise it affects only the speed.
    """

    edges: Array
    may_be_missing: bool


def compute_bin_edges(sorted_values: Array, max_bins: int, is_sampled: bool) -> Array:
    """Return at most `max_bins - 1` ascending edges that divide `sorted_values` into bins of about equal counts.

    The edges have the dtype of `sorted_values`. If `is_sampled`, the values are only a sample of the rows, and some
    edges isolate the values that make up at least a quarter of the sample.
    """
    if len(sorted_values) == 0:
        return sorted_values
    last_indices = np.append(np.flatnonzero(sorted_values[1:] != sorted_values[:-1]), len(sorted_values) - 1)
    distinct_values = sorted_values[last_indices]
    counts = last_indices + 1
    counts[1:] -= last_indices[:-1] + 1

    if not is_sampled or max_bins < _MIN_BINS_FOR_GUARD_EDGES:
        return np.asarray(distinct_values[_find_edge_indices(counts, max_bins)])
    guard_edges = _compute_guard_edges(distinct_values[4 * counts >= len(sorted_values)])
    quantile_edges = distinct_values[_find_edge_indices(counts, max_bins - len(guard_edges))]
    return np.union1d(quantile_edges, guard_edges)


def _compute_guard_edges(dominant_values: Array) -> Array:
    """Return edges directly on both sides of each value, to separate it from rare neighbors that the sample lacks."""
    if dominant_values.dtype.kind == "f":
        predecessors = np.nextafter(dominant_values, -np.inf)
    else:
        predecessors = dominant_values[dominant_values > np.iinfo(dominant_values.dtype).min] - 1
    return np.concatenate([predecessors, dominant_values])


def _find_edge_indices(counts: Array, n_bins: int) -> Array:
    """Return the indices of the distinct values that end a bin, from the row count of each distinct value.

    Each heavy hitter gets a separate bin. The remaining bins divide the other rows equally.
    """
    if len(counts) <= n_bins:
        return np.arange(len(counts) - 1)

    ends_bin = np.zeros(len(counts), bool)
    if counts.max() * n_bins >= counts.sum():
        heavy_hitters = _find_heavy_hitters(counts, n_bins)
        candidates = np.column_stack([heavy_hitters - 1, heavy_hitters]).ravel()
        candidates = candidates[(candidates >= 0) & (candidates < len(counts) - 1)]
        distinct_candidates = list(dict.fromkeys(candidates.tolist()))  # the most frequent values come first
        ends_bin[distinct_candidates[: n_bins - 1]] = True
        counts = counts.copy()
        counts[heavy_hitters] = 0

    # Both sides are multiplied by n_quantiles, so that the search is exact in integers.
    n_quantiles = n_bins - np.count_nonzero(ends_bin)
    cumulative_counts = counts.cumsum()
    quantile_ranks = cumulative_counts[-1] * np.arange(1, n_quantiles)
    ends_bin[(cumulative_counts * n_quantiles).searchsorted(quantile_ranks)] = True
    return np.flatnonzero(ends_bin[:-1])


def _find_heavy_hitters(counts: Array, n_bins: int) -> Array:
    """Return the indices of the values that would fill a bin, by descending count.

    A value fills a bin if its count reaches the mean bin size of the rows and bins that more frequent values leave.
    """
    repeated = np.flatnonzero(counts > 1)
    most_frequent: Array = repeated[np.argsort(-counts[repeated], kind="stable")[: n_bins - 1]]
    top_counts = counts[most_frequent]
    remaining_bins = n_bins - np.arange(len(top_counts))
    remaining_rows = counts.sum() - top_counts.cumsum() + top_counts
    fills_bin = top_counts * remaining_bins >= remaining_rows
    return most_frequent[np.logical_and.accumulate(fills_bin)]
