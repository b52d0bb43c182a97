"""The value and the score of a node, and the scores of candidate splits.

For gradient sum G and hessian sum H, a node's value v minimizes `G v + (H + l2) v² / 2 + l1 |v|` within its bounds.
Its score is -2 times that minimum, which is `G² / (H + l2)` with no L1 term and no bounds. The score of a split is the
sum of its children's scores, and its gain is that minus the score of the parent.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from dgbt.kernels.arrays import Array
from dgbt.kernels.dtypes import Record
from dgbt.kernels.jit import jit_inline
from dgbt.kernels.math import as_float


class Regularization(NamedTuple):
    """The penalties and bounds on a node's value."""

    l1: float
    l2: float
    min_value: float
    max_value: float


class BinSums(NamedTuple):
    """The fixed-point gradient sum, the fixed-point hessian sum and the row count of one or more bins."""

    gradient: int
    hessian: int
    n_rows: int


class _LeafLimits(NamedTuple):
    """The fields of the same names in the grower's parameters."""

    gradient_unit: float
    hessian_unit: float
    min_samples_leaf: int
    min_hessian_leaf: float


@jit_inline
def get_bin_sums(histogram: Array, index: Any, params: Record) -> BinSums:
    """Return the sums in bin `index` of a `histogram` with two or three channels."""
    position, last_channel = uint64(index), uint64(len(histogram) - 1)
    return BinSums(
        histogram[0, position],
        histogram[1, position] >> (params.hessian_shift & 63),
        histogram[last_channel, position] & params.count_mask,
    )


@jit_inline
def compute_node_value(gradient: float, hessian: float, regularization: Regularization) -> float:
    """Return the regularized Newton step for a node's `gradient` and `hessian` sums, clipped to its bounds."""
    l1, l2, min_value, max_value = regularization
    value = (min(max(gradient, -l1), l1) - gradient) / (hessian + l2)
    return min(max(value, min_value), max_value)


@jit_inline
def _compute_score_at(gradient: float, hessian: float, value: float, regularization: Regularization) -> float:
    linear_term = gradient * value + regularization.l1 * abs(value)
    return -(2 * linear_term + (hessian + regularization.l2) * value * value)


@jit_inline
def compute_node_score(gradient: float, hessian: float, regularization: Regularization) -> float:
    """Return the score of a node with these `gradient` and `hessian` sums."""
    return _compute_score_at(gradient, hessian, compute_node_value(gradient, hessian, regularization), regularization)


@jit_inline
def _compute_child_sums(left: BinSums, total: BinSums, limits: _LeafLimits) -> Any:
    """Return the gradient and hessian sums of both children as floats, and whether both children are large enough."""
    g_left = as_float(left.gradient) * limits.gradient_unit
    g_right = as_float(total.gradient - left.gradient) * limits.gradient_unit
    h_left = as_float(left.hessian) * limits.hessian_unit
    h_right = as_float(total.hessian - left.hessian) * limits.hessian_unit
    has_enough_rows = min(left.n_rows, total.n_rows - left.n_rows) >= limits.min_samples_leaf
    has_enough_hessian = min(h_left, h_right) >= limits.min_hessian_leaf
    return g_left, h_left, g_right, h_right, has_enough_rows & has_enough_hessian


@jit_inline
def score_binary_splits(
    cumulative_sums: Array,
    n_splits: int,
    left_missing: BinSums,
    total: BinSums,
    monotone_sign: int,
    params: Record,
    regularization: Regularization,
    scores: Array,
) -> None:
    """Write the score of `n_splits` binary splits to `scores`, or -inf for a split that is not valid.

    The left child of split j has `cumulative_sums[:, j]` plus `left_missing`, and the right child the rest of `total`.
    A split is not valid if a child is too small, or if the children's values violate `monotone_sign`.
    """
    # These are loaded before the loops, because LLVM must assume that a store to `scores` can change `params`.
    limits = _LeafLimits(params.gradient_unit, params.hessian_unit, params.min_samples_leaf, params.min_hessian_leaf)
    hessian_shift, count_mask = params.hessian_shift & 63, params.count_mask
    l1, l2, min_value, max_value = regularization
    gradient_sums, hessian_sums, counts = cumulative_sums[0], cumulative_sums[1], cumulative_sums[-1]

    def get_children(j: int) -> Any:
        left = BinSums(
            gradient_sums[j] + left_missing.gradient,
            (hessian_sums[j] >> hessian_shift) + left_missing.hessian,
            (counts[j] & count_mask) + left_missing.n_rows,
        )
        return _compute_child_sums(left, total, limits)

    if l1 == 0 and monotone_sign == 0 and min_value == -np.inf and max_value == np.inf:
        for j in range(n_splits):  # the common case needs one division instead of two
            g_left, h_left, g_right, h_right, is_valid = get_children(j)
            h_left, h_right = h_left + l2, h_right + l2
            score = (g_left * g_left * h_right + g_right * g_right * h_left) / (h_left * h_right)
            scores[j] = score if is_valid else -np.inf
        return
    for j in range(n_splits):
        g_left, h_left, g_right, h_right, is_valid = get_children(j)
        left_value = compute_node_value(g_left, h_left, regularization)
        right_value = compute_node_value(g_right, h_right, regularization)
        left_score = _compute_score_at(g_left, h_left, left_value, regularization)
        score = left_score + _compute_score_at(g_right, h_right, right_value, regularization)
        is_monotone = monotone_sign * (right_value - left_value) >= 0
        scores[j] = score if is_valid & is_monotone else -np.inf


@jit_inline
def score_multiway_split(
    histogram: Array, offset: int, levels: Array, missing: BinSums, params: Record, regularization: Regularization
) -> Any:
    """Return the score of a split with a child for each of `levels`, and the best child for the `missing` rows.

    The feature's bins start at `offset` in `histogram`. The score is -inf if a child is too small wherever the missing
    rows go.
    """
    score = 0.0
    n_too_small = 0
    for level in levels:
        gradient, hessian, n_rows = get_bin_sums(histogram, offset + level, params)
        score += compute_node_score(gradient * params.gradient_unit, hessian * params.hessian_unit, regularization)
        n_too_small += n_rows < params.min_samples_leaf or hessian * params.hessian_unit < params.min_hessian_leaf

    best_change, best_branch = -np.inf, 0
    for branch, level in enumerate(levels):
        gradient, hessian, n_rows = get_bin_sums(histogram, offset + level, params)
        is_too_small = n_rows < params.min_samples_leaf or hessian * params.hessian_unit < params.min_hessian_leaf
        joint_gradient = (gradient + missing.gradient) * params.gradient_unit
        joint_hessian = (hessian + missing.hessian) * params.hessian_unit
        if (
            n_too_small == is_too_small  # no other child is too small
            and n_rows + missing.n_rows >= params.min_samples_leaf
            and joint_hessian >= params.min_hessian_leaf
        ):
            change = compute_node_score(joint_gradient, joint_hessian, regularization)
            change -= compute_node_score(gradient * params.gradient_unit, hessian * params.hessian_unit, regularization)
            if change > best_change:
                best_change, best_branch = change, branch
    return score + best_change, best_branch
