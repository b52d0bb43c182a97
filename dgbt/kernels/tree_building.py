"""Choosing the split of each searched node, and adding its children.

These are two kernels because the caller must enlarge the node arrays in between, and zero the new nodes.
"""

from typing import Any

import numpy as np

from dgbt.kernels.arrays import Array
from dgbt.kernels.buffers import SearchBatch, SearchBuffers
from dgbt.kernels.dtypes import FeatureKind, GrowerContext, Record
from dgbt.kernels.frontier import expand_node, get_pair_member_id, get_pair_size
from dgbt.kernels.jit import jit_inline, jit_no_alloc
from dgbt.kernels.random import splitmix64
from dgbt.kernels.split_gain import Regularization, compute_node_value, get_bin_sums
from dgbt.kernels.splitting import NOT_SEARCHED, list_nonempty_bins
from dgbt.kernels.thresholds import set_threshold


@jit_inline
def _add_bin_sums(node: Record, histogram: Array, index: int, params: Record) -> None:
    sums = get_bin_sums(histogram, index, params)
    node.gradient_sum += sums.gradient
    node.hessian_sum += sums.hessian
    node.n_rows += sums.n_rows


@jit_inline
def _set_monotone_bounds(node: Record, left: Record, right: Record, monotone_sign: int, params: Record) -> None:
    """Bound all values in each child's subtree by the midpoint of the two children's values."""
    regularization = Regularization(params.l1, params.l2, node.min_value, node.max_value)
    gradient_unit, hessian_unit = params.gradient_unit, params.hessian_unit
    left_value = compute_node_value(left.gradient_sum * gradient_unit, left.hessian_sum * hessian_unit, regularization)
    right_value = compute_node_value(
        right.gradient_sum * gradient_unit, right.hessian_sum * hessian_unit, regularization
    )
    midpoint = left_value / 2 + right_value / 2
    if monotone_sign > 0:
        left.max_value = midpoint
        right.min_value = midpoint
    else:
        left.min_value = midpoint
        right.max_value = midpoint


@jit_inline
def _choose_feature(node: Record, splits: Array, histogram: Array, context: GrowerContext) -> None:
    """Set the node's `feature`, `gain` and `n_children` from the first of `splits` with the highest selection score."""
    params = context.params[0]
    best_feature = 0
    for feature_index in range(1, len(splits)):
        is_better = splits[feature_index].selection_score > splits[best_feature].selection_score
        best_feature = feature_index if is_better else best_feature
    if splits[best_feature].selection_score == NOT_SEARCHED:
        return
    if node.parent < 0 or params.uses_surrogates:  # any other node got its exact sums from its parent's split
        feature = context.features[best_feature]
        node.gradient_sum, node.hessian_sum, node.n_rows = 0, 0, 0
        for index in range(feature.histogram_offset, feature.histogram_offset + feature.n_bins + 1):
            _add_bin_sums(node, histogram, index, params)
    if splits[best_feature].n_children and node.n_rows >= params.min_samples_split:
        node.feature = best_feature
        node.gain = splits[best_feature].gain
        node.n_children = splits[best_feature].n_children


@jit_inline
def _split_node(
    node: Record,
    split: Record,
    histogram: Array,
    context: GrowerContext,
    nodes: Array,
    level_to_child: Array,
    buffers: SearchBuffers,
) -> None:
    """Initialize the children of `node` with their sums, and set its threshold or levels and its `missing_node`."""
    params, feature = context.params[0], context.features[node.feature]
    offset = feature.histogram_offset
    children = nodes[node.first_child : node.first_child + node.n_children]
    for branch in range(len(children)):
        child = children[branch]
        child.id = node.first_child + branch
        child.tree = node.tree
        child.parent = node.id
        child.depth = node.depth + 1
        child.rng_key = splitmix64(node.rng_key, branch)
        child.min_value = node.min_value
        child.max_value = node.max_value
        child.cache_slot = -1
        child.derived_sibling = -1

    bin_order = buffers.bin_order
    is_nominal = feature.kind == FeatureKind.NOMINAL
    sort_by_ratio = is_nominal and not params.is_multiway
    n_nonempty = list_nonempty_bins(histogram, feature, sort_by_ratio, params, bin_order, buffers.merge_buffer)
    if is_nominal:
        for i in range(node.level_offset, node.level_offset + feature.n_bins):
            level_to_child[i] = -1
    else:
        left_bin = bin_order[split.n_left_bins - 1]
        right_bin = bin_order[split.n_left_bins] if split.n_left_bins < n_nonempty else feature.n_bins
        set_threshold(node, feature, left_bin, right_bin, context.bin_ranges, params.uses_midpoint)
    for j in range(n_nonempty):
        branch = int(j >= split.n_left_bins) if split.n_left_bins else j
        _add_bin_sums(children[branch], histogram, offset + bin_order[j], params)
        if is_nominal:
            level_to_child[node.level_offset + bin_order[j]] = node.first_child + branch

    missing_branch = int(split.missing_branch)
    if get_bin_sums(histogram, offset + feature.n_bins, params).n_rows and not params.uses_surrogates:
        _add_bin_sums(children[missing_branch], histogram, offset + feature.n_bins, params)
    else:  # the search saw no missing rows, so they go to the largest child
        for j in range(len(children)):
            missing_branch = j if children[j].n_rows >= children[missing_branch].n_rows else missing_branch
    node.missing_node = node.first_child + missing_branch
    if context.monotone_signs[node.feature]:
        _set_monotone_bounds(node, children[0], children[1], context.monotone_signs[node.feature], params)


@jit_no_alloc
def choose_splits(nodes: Array, level_table_size: int, batch: SearchBatch, context: GrowerContext) -> Any:
    """Choose the split of each node of a searched `batch` and of its derived sibling, and assign the children's ids.

    `level_table_size` is the current length of `level_to_child`. Returns the lengths of `nodes` and `level_to_child`
    that `add_children` requires. A node without a split releases its cache slot.
    """
    node_ids, histograms, histogram_cache, split_infos = batch
    n_nodes = len(nodes)
    for k in range(len(node_ids)):
        built_node = nodes[node_ids[k]]
        for is_sibling in range(get_pair_size(built_node)):
            node = nodes[get_pair_member_id(built_node, is_sibling)]
            histogram = histogram_cache[node.cache_slot] if is_sibling else histograms[k]
            _choose_feature(node, split_infos[k, is_sibling], histogram, context)
            if node.n_children:
                feature = context.features[node.feature]
                node.first_child = n_nodes
                node.level_offset = level_table_size
                n_nodes += node.n_children
                level_table_size += feature.n_bins * (feature.kind == FeatureKind.NOMINAL)
            else:
                node.cache_slot = -1
    return n_nodes, level_table_size


@jit_no_alloc
def add_children(
    nodes: Array, level_to_child: Array, batch: SearchBatch, context: GrowerContext, buffers: SearchBuffers
) -> None:
    """Apply the splits that `choose_splits` chose for `batch`, and expand them if `expands_immediately` is set."""
    node_ids, histograms, histogram_cache, split_infos = batch
    for k in range(len(node_ids)):
        built_node = nodes[node_ids[k]]
        for is_sibling in range(get_pair_size(built_node)):
            node = nodes[get_pair_member_id(built_node, is_sibling)]
            if node.n_children:
                histogram = histogram_cache[node.cache_slot] if is_sibling else histograms[k]
                split = split_infos[k, is_sibling, node.feature]
                _split_node(node, split, histogram, context, nodes, level_to_child, buffers)
                if context.params[0].expands_immediately:
                    expand_node(nodes, np.int64(node.id), context.params)
