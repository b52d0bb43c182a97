"""Reductions whose results do not depend on the order of the rows.

Floating-point addition is not associative, so every sum here is taken in fixed point: values are multiplied by a
power of two and added as integers.
"""

from typing import Any

import numpy as np

from dgbt.kernels.arrays import Array
from dgbt.kernels.jit import jit_inline, jit_no_alloc
from dgbt.kernels.math import MAX_INT64, round_to_int64

DIGIT_BITS = 26  # an int64 can hold the sum of 2**37 such digits


@jit_no_alloc
def get_max_abs(values: Array) -> Any:
    """Return the maximum absolute value in `values`, or NaN if any is NaN. An empty array gives 0."""
    max_bits: Any = 0
    for i in range(len(values)):  # without its sign bit a float orders like an integer, with NaN above infinity
        max_bits = max(max_bits, np.float64(values[i]).view(np.int64) & MAX_INT64)
    return np.int64(max_bits).view(np.float64)


@jit_inline
def _split_digits(value: float) -> Any:
    """Return the integer part of `value` and its first two fractional digits in base 2**DIGIT_BITS."""
    high = np.trunc(value)
    value = (value - high) * 2.0**DIGIT_BITS
    middle = np.trunc(value)
    low = (value - middle) * 2.0**DIGIT_BITS
    return np.int32(high), np.int32(middle), np.int32(low)  # AVX2 has no vector conversion to a wider integer


@jit_no_alloc
def sum_digits(values: Array, scale: float, absolute: bool) -> Any:
    """Return the sums of the three digits of `values * scale`, or of its magnitudes if `absolute` is set.

    The scaled values must be below 2**DIGIT_BITS in magnitude.
    """
    high_sum, middle_sum, low_sum = 0, 0, 0
    for i in range(len(values)):
        high, middle, low = _split_digits((abs(values[i]) if absolute else values[i]) * scale)
        high_sum += high
        middle_sum += middle
        low_sum += low
    return high_sum, middle_sum, low_sum


@jit_no_alloc
def sum_digits_by_group(values: Array, scale: float, groups: Array, out: Array) -> None:
    """Add the three digits of `values[i] * scale` to `out[groups[i]]`. `out` is int64 of shape (groups, 3)."""
    for i in range(len(values)):
        high, middle, low = _split_digits(values[i] * scale)
        out[groups[i], 0] += high
        out[groups[i], 1] += middle
        out[groups[i], 2] += low


@jit_no_alloc
def sum_by_node(
    node_ids: Array, gradients: Array, hessians: Array, gradient_scale: float, hessian_scale: float, out: Array
) -> None:
    """Add each row's fixed-point gradient, hessian and count of 1 to `out[node_ids[row]]`.

    `out` is int64 of shape (nodes, 3). A hessian counts as at least 1, and an empty `hessians` means that all are 1.
    """
    for row in range(len(node_ids)):
        out[node_ids[row], 0] += round_to_int64(gradients[row] * gradient_scale)
        out[node_ids[row], 1] += max(round_to_int64(hessians[row] * hessian_scale), 1) if len(hessians) else 1
        out[node_ids[row], 2] += 1


@jit_no_alloc
def count_in_buckets(
    values: Array,
    weights: Array,
    weight_scale: float,
    groups: Array,
    intervals: Array,
    bucket_weights: Array,
    bucket_ranges: Array,
) -> None:
    """Accumulate an equal-width histogram of `values` for each group. This is one step of a quantile search.

    Parameters
    ----------
    values, weights, groups : arrays of shape (rows,)
        The value, weight and group index of each row. An empty `weights` means that all weights are 1.
    weight_scale : float
        The fixed-point scale of the weights. A scaled weight counts as at least 1.
    intervals : float64 array of shape (groups, 2)
        The closed interval that each group's buckets divide. Values outside it are ignored.
    bucket_weights : int64 array of shape (groups, buckets)
        The total weight in each bucket, updated in place.
    bucket_ranges : float64 array of shape (groups, buckets, 2)
        The minimum and maximum value in each bucket, updated in place.
    """
    last_bucket = bucket_weights.shape[1] - 1
    for i in range(len(values)):
        group, value = groups[i], values[i]
        low, high = intervals[group, 0], intervals[group, 1]
        if (low <= value) & (value <= high):
            bucket = np.uint64((value - low) / (high - low) * last_bucket + 0.5 if last_bucket and low < high else 0)
            bucket_weights[group, bucket] += max(np.int64(weights[i] * weight_scale + 0.5), 1) if len(weights) else 1
            bucket_ranges[group, bucket, 0] = min(bucket_ranges[group, bucket, 0], value)
            bucket_ranges[group, bucket, 1] = max(bucket_ranges[group, bucket, 1], value)
