"""The threshold of an ordered split, given the two bins that it separates.

Values and thresholds are int64 sort keys (see `data.sort_keys`), so they are exact for every feature type.
"""

from typing import Any

import numpy as np

from dgbt.kernels.arrays import Array
from dgbt.kernels.dtypes import FeatureKind, Record
from dgbt.kernels.jit import jit_inline, jit_no_alloc
from dgbt.kernels.math import INFINITY_BITS, MAX_INT64, float_bits_to_sort_key, float_to_sort_key


@jit_inline
def _sort_key_to_float(sort_key: int, kind: int) -> Any:
    if kind == FeatureKind.INTEGER:
        return np.float64(sort_key)
    return np.int64(float_bits_to_sort_key(sort_key)).view(np.float64)


@jit_inline
def _compute_midpoint(low: int, high: int, kind: int) -> Any:
    """Return the midpoint of `low` and `high` in the feature's type, or `low` if it is not in [low, high)."""
    if kind == FeatureKind.INTEGER:
        return (low >> 1) + (high >> 1) + (low & high & 1)  # (low + high) // 2 without overflow
    midpoint = _sort_key_to_float(low, kind) / 2 + _sort_key_to_float(high, kind) / 2
    midpoint = np.float64(np.float32(midpoint)) if kind == FeatureKind.FLOAT32 else midpoint
    sort_key = float_to_sort_key(midpoint + 0.0)  # the addition converts -0.0 to 0.0
    return sort_key if low <= sort_key < high else low


@jit_no_alloc
def set_threshold(
    node: Record, feature: Record, left_bin: int, right_bin: int, bin_ranges: Array, uses_midpoint: int
) -> None:
    """Set `node.threshold` and `node.threshold_bin` for a split between two consecutive nonempty bins of the node.

    The threshold is the maximum of `left_bin`, or with `uses_midpoint` halfway to the minimum of `right_bin`. If
    `right_bin` is the missing bin, all values go left. The threshold never divides a bin, so a training row takes the
    same branch by its value as by its bin.
    """
    ranges, kind = bin_ranges[feature.histogram_offset :], feature.kind
    threshold_bin, threshold = left_bin, ranges[left_bin, 1]
    if right_bin == feature.n_bins:
        threshold_bin = right_bin - 1
        threshold = MAX_INT64 if kind == FeatureKind.INTEGER else INFINITY_BITS
    elif uses_midpoint:
        threshold = _compute_midpoint(threshold, ranges[right_bin, 0], kind)
        for bin_index in range(left_bin + 1, right_bin):  # these bins contain only rows outside this node
            bin_min, bin_max = ranges[bin_index, 0], ranges[bin_index, 1]
            if threshold < bin_min:
                break
            if threshold < bin_max:  # the midpoint is inside this bin, so move it past the nearer end
                value = _sort_key_to_float(threshold, kind)
                threshold_bin += value - _sort_key_to_float(bin_min, kind) >= _sort_key_to_float(bin_max, kind) - value
                threshold = _compute_midpoint(ranges[threshold_bin, 1], ranges[threshold_bin + 1, 0], kind)
                break
            threshold_bin = bin_index
    node.threshold_bin = threshold_bin
    node.threshold = threshold
