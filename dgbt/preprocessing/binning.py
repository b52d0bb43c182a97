"""Computes the bins of an ordered input's features from its quantile sketch, and sizes the sketch's sample."""

import numpy as np

from dgbt.data.bin_edges import BinEdges, compute_bin_edges
from dgbt.data.schema import Input
from dgbt.data.sort_keys import to_sort_keys
from dgbt.preprocessing.quantile_sketch import QuantileSketch, concatenate_and_sort

_DEFAULT_SAMPLE_ROWS = 2**17
_MIN_SAMPLE_ROWS = 256
_MIN_SAMPLE_ROWS_PER_BIN = 4
_MAX_SAMPLE_VALUES = 2**23  # over all features


def compute_sample_size(n_features: int, max_bins: int) -> int:
    """Return the number of rows to sample for the bin edges of `n_features` features."""
    preferred_rows = max(_DEFAULT_SAMPLE_ROWS, _MIN_SAMPLE_ROWS_PER_BIN * max_bins)
    max_rows = _MAX_SAMPLE_VALUES // max(n_features, 1)
    return max(_MIN_SAMPLE_ROWS, min(preferred_rows, max_rows))


def has_fixed_bins(column: Input) -> bool:
    """Return whether the bin edges of an ordered input follow from its type alone."""
    return column.type in ("boolean", "null")


def compute_feature_bins(column: Input, sketch: QuantileSketch, is_sampled: bool) -> list[BinEdges]:
    """Return the bins of each feature of the ordered input `column`.

    A tracked feature gets one bin per distinct value, and any other feature gets quantile bins. `is_sampled` is
    true if the sketch's sample omits some training rows.
    """
    has_missing = sketch.has_missing.tolist()
    if has_fixed_bins(column):
        edges = np.array([0] if column.type == "boolean" else [], np.int64)
        return [BinEdges(edges, may_be_missing) for may_be_missing in has_missing]

    tracked_index_by_feature = {feature: index for index, feature in enumerate(sketch.tracked_features.tolist())}
    needs_sample = len(tracked_index_by_feature) < len(has_missing)
    sample = concatenate_and_sort(sketch.sample_chunks) if needs_sample else None
    bins = []
    for feature, may_be_missing in enumerate(has_missing):
        if feature in tracked_index_by_feature:
            distinct_values = sketch.distinct_values.get_feature_values(tracked_index_by_feature[feature])
            edges = distinct_values[:-1].astype(column.storage, copy=False)
        else:
            assert sample is not None
            sampled_values = sample.get_feature_values(feature).astype(column.storage, copy=False)
            edges = compute_bin_edges(sampled_values, sketch.max_bins, is_sampled)
        bins.append(BinEdges(to_sort_keys(edges), may_be_missing))
    return bins
