"""Surrogate splits, as in rpart: for each feature, the split that agrees with the primary split on the most rows.

`counts` is an int64 array of shape (nodes, 3, histogram_size). For each bin it holds the number of the node's rows that
the primary split sends LEFT, that it sends RIGHT, and whose primary feature is MISSING.

Each surrogate is stored as the split of a *surrogate node*, which is outside the tree and has the same children as the
primary split. The `missing_node` fields link the primary split to its surrogates, best first, and the last surrogate
to the larger child. Routing therefore needs no special case for surrogates.
"""

from typing import Any

from dgbt.kernels.arrays import Array
from dgbt.kernels.dtypes import FeatureKind, GrowerContext
from dgbt.kernels.jit import jit_inline, jit_no_alloc
from dgbt.kernels.thresholds import set_threshold

LEFT, RIGHT, MISSING = range(3)
_MIN_ROWS_PER_SIDE = 2  # as in rpart


@jit_inline
def _find_best_ordered_split(left_counts: Array, right_counts: Array, missing_counts: Array, n_bins: int) -> Any:
    """Return the agreement of an ordered feature's best split, the bins on its two sides, and 1 if it is flipped."""
    total_left, total_right = 0, 0
    for i in range(n_bins):
        total_left += left_counts[i]
        total_right += right_counts[i]
    best_agreement, left_bin, right_bin, is_flipped = 0, 0, 0, 0
    left_below, right_below = 0, 0  # the rows in the bins before i
    previous_bin = 0
    for i in range(n_bins):
        if left_counts[i] + right_counts[i] + missing_counts[i] == 0:
            continue
        if _MIN_ROWS_PER_SIDE <= left_below + right_below <= total_left + total_right - _MIN_ROWS_PER_SIDE:
            agreement = left_below + total_right - right_below
            flipped_agreement = right_below + total_left - left_below
            if max(agreement, flipped_agreement) > best_agreement:
                best_agreement = max(agreement, flipped_agreement)
                left_bin, right_bin = previous_bin, i
                is_flipped = 1 if flipped_agreement > agreement else 0
        left_below += left_counts[i]
        right_below += right_counts[i]
        previous_bin = i
    return best_agreement, left_bin, right_bin, is_flipped


@jit_no_alloc
def count_agreement(counts: Array, features: Array, feature_masks: Array, agreement: Array) -> None:
    """Write the number of rows on which each feature's best split agrees with each node's primary split.

    `feature_masks` and `agreement` have shape (nodes, features). A feature outside the mask gets 0.
    """
    for k in range(len(counts)):
        for feature_index, feature in enumerate(features):
            left_counts = counts[k, LEFT, feature.histogram_offset :]
            right_counts = counts[k, RIGHT, feature.histogram_offset :]
            missing_counts = counts[k, MISSING, feature.histogram_offset :]
            agreement[k, feature_index] = 0
            if feature_masks[k, feature_index] and feature.kind == FeatureKind.NOMINAL:
                for level in range(feature.n_bins):
                    agreement[k, feature_index] += max(left_counts[level], right_counts[level])
            elif feature_masks[k, feature_index]:
                best_split = _find_best_ordered_split(left_counts, right_counts, missing_counts, feature.n_bins)
                agreement[k, feature_index] = best_split[0]


@jit_no_alloc
def write_surrogates(
    node_ids: Array,
    surrogate_features: Array,
    counts: Array,
    context: GrowerContext,
    nodes: Array,
    n_nodes: int,
    level_to_child: Array,
    level_table_size: int,
) -> int:
    """Write the chain of surrogate nodes for each of `node_ids`, and return the new `level_table_size`.

    `surrogate_features[k]` lists the features for `node_ids[k]`, best first and padded with -1. The node's
    `missing_node` must already be a surrogate node that holds its missing rows, and becomes the first surrogate. The
    others are written to `nodes` from index `n_nodes` on, and their levels to `level_to_child` from index
    `level_table_size` on.
    """
    features, uses_midpoint = context.features, context.params[0].uses_midpoint
    for k in range(len(node_ids)):
        node = nodes[node_ids[k]]
        first_child = node.first_child
        larger_child = first_child + (nodes[first_child + 1].n_rows >= nodes[first_child].n_rows)
        surrogate = nodes[node.missing_node]
        surrogate.feature = node.feature
        surrogate.first_child = first_child
        surrogate.missing_node = larger_child
        if surrogate_features[k, 0] < 0:
            # There is no surrogate, so the primary split bypasses the surrogate node from now on. The rows that are
            # already in it all lack the primary feature, so any split on that feature moves them to the larger child.
            node.missing_node = larger_child
            surrogate.level_offset = level_table_size
            primary_feature = features[node.feature]
            if primary_feature.kind == FeatureKind.NOMINAL:
                for _ in range(primary_feature.n_bins):
                    level_to_child[level_table_size] = -1
                    level_table_size += 1

        for rank, feature_index in enumerate(surrogate_features[k]):
            if feature_index < 0:
                break
            if rank:
                surrogate.missing_node = n_nodes
                surrogate = nodes[n_nodes]
                surrogate.tree = node.tree
                surrogate.parent = node.id
                n_nodes += 1
            surrogate.feature = feature_index
            surrogate.first_child = first_child
            surrogate.missing_node = larger_child
            feature = features[feature_index]
            left_counts = counts[k, LEFT, feature.histogram_offset :]
            right_counts = counts[k, RIGHT, feature.histogram_offset :]
            if feature.kind == FeatureKind.NOMINAL:
                surrogate.level_offset = level_table_size
                for level in range(feature.n_bins):
                    n_left, n_right = left_counts[level], right_counts[level]
                    majority_child = larger_child if n_left == n_right else first_child + (n_right > n_left)
                    level_to_child[level_table_size] = majority_child if n_left + n_right else -1
                    level_table_size += 1
            else:
                missing_counts = counts[k, MISSING, feature.histogram_offset :]
                _, left_bin, right_bin, surrogate.is_flipped = _find_best_ordered_split(
                    left_counts, right_counts, missing_counts, feature.n_bins
                )
                set_threshold(surrogate, feature, left_bin, right_bin, context.bin_ranges, uses_midpoint)
    return level_table_size
