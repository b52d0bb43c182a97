"""The search for the best split of a node on each feature, from the node's histogram.

A binary split sends a prefix of the feature's nonempty bins to the left child. The bins are in *split order*: by index
for an ordered feature, and by gradient-to-hessian ratio for a nominal one. Missing rows are tried on both sides,
unless surrogates will route them. `split_gain` defines scores and gains.
"""

from typing import Any

import numpy as np
from numpy import uint64

from dgbt.kernels.arrays import Array
from dgbt.kernels.buffers import SearchBatch, SearchBuffers
from dgbt.kernels.dtypes import FeatureKind, GrowerContext, Record
from dgbt.kernels.frontier import get_pair_member_id, get_pair_size
from dgbt.kernels.jit import jit_inline, jit_no_alloc
from dgbt.kernels.math import MAX_INT64, MIN_INT64, float_to_sort_key
from dgbt.kernels.numba_compat import trailing_zeros
from dgbt.kernels.random import splitmix64
from dgbt.kernels.split_gain import (
    BinSums,
    Regularization,
    compute_node_score,
    get_bin_sums,
    score_binary_splits,
    score_multiway_split,
)

# The selection scores of a feature without a split. A feature that was searched outranks one that was not.
NOT_SEARCHED = -np.inf
_NO_VALID_SPLIT = -1e300

N_NOISE_OFFSETS = 4096  # the number of positions in `GrowerContext.gain_noise` at which a feature's noise can start
_FULL_PENALTY_LEVELS = 100  # a feature with fewer levels gets a proportionally smaller level penalty
_TILE_BINS = 512  # histogram bins that are subtracted and then searched while they are in the CPU cache
_MIN_RELATIVE_GAIN = 1e-13  # a gain below this fraction of the score is rounding error
_BIN_INDEX_MASK = 0xFFFF
_NO_ROWS = BinSums(0, 0, 0)


@jit_no_alloc
def list_nonempty_bins(
    histogram: Array, feature: Record, sort_by_ratio: bool, params: Record, bin_order: Array, merge_buffer: Array
) -> int:
    """Write the indices of the nonempty value bins of `feature` to `bin_order`, and return their number.

    They are ascending by index, or with `sort_by_ratio` by `gradient / (hessian + level_smoothing)` and then by index.
    """
    offset = feature.histogram_offset
    counts = histogram[-1, offset:]
    n_nonempty = 0
    for bin_index in range(feature.n_bins):
        bin_order[uint64(n_nonempty)] = bin_index
        n_nonempty += counts[bin_index] != 0
    if not sort_by_ratio:
        return n_nonempty

    # Each item becomes the top 48 bits of the ratio's sort key, above the bin index. No two items are then equal.
    for j in range(n_nonempty):
        gradient, hessian, _ = get_bin_sums(histogram, offset + bin_order[j], params)
        bin_order[j] |= float_to_sort_key(gradient / (hessian + params.level_smoothing)) & ~_BIN_INDEX_MASK

    # A bottom-up merge sort, which unlike Numba's sort allocates nothing.
    source, destination = bin_order, merge_buffer
    run_length = 1
    while run_length < n_nonempty:
        for start in range(0, n_nonempty, 2 * run_length):
            middle = min(start + run_length, n_nonempty)
            stop = min(start + 2 * run_length, n_nonempty)
            left, right = start, middle
            for j in range(start, stop):
                left_key = source[uint64(left)] if left < middle else MAX_INT64
                right_key = source[uint64(right)] if right < stop else MAX_INT64
                destination[uint64(j)] = min(left_key, right_key)
                left += left_key < right_key
                right += left_key >= right_key
        source, destination = destination, source
        run_length *= 2
    for j in range(n_nonempty):
        bin_order[j] = source[j] & _BIN_INDEX_MASK
    return n_nonempty


@jit_inline
def _find_argmax(scores: Array, count: int) -> int:
    """Return the index of the first maximum in `scores[:count]`. It compares sort keys, since only those vectorize."""
    max_key = MIN_INT64
    for j in range(count):
        max_key = max(max_key, float_to_sort_key(scores[j]))
    index = count
    for j in range(count):
        index = min(index, j if float_to_sort_key(scores[j]) == max_key else count)
    return index


@jit_inline
def _accumulate_bin(histogram: Array, index: Any, channel_sums: Any, cumulative_sums: Array, position: Any) -> Any:
    """Add bin `index` to the three `channel_sums`, store them in `cumulative_sums[:, position]` and return them."""
    first_sum = channel_sums[0] + histogram[0, index]
    second_sum = channel_sums[1] + histogram[1, index]
    third_sum = channel_sums[2]
    cumulative_sums[0, position] = first_sum
    cumulative_sums[1, position] = second_sum
    if len(histogram) == 3:
        third_sum += histogram[2, index]
        cumulative_sums[2, position] = third_sum
    return first_sum, second_sum, third_sum


@jit_inline
def _compute_cumulative_sums(histogram: Array, feature: Record, params: Record, buffers: SearchBuffers) -> Any:
    """Fill `buffers.cumulative_sums` over the nonempty value bins in split order, and return their number.

    For a nominal feature this also fills `buffers.bin_order`.
    """
    cumulative_sums, bin_order = buffers.cumulative_sums, buffers.bin_order
    offset = feature.histogram_offset
    channel_sums = (0, 0, 0)
    n_nonempty = 0
    if feature.kind == FeatureKind.NOMINAL:
        sort_by_ratio = not params.is_multiway
        n_nonempty = list_nonempty_bins(histogram, feature, sort_by_ratio, params, bin_order, buffers.merge_buffer)
        for j in range(n_nonempty):
            index = uint64(offset + bin_order[j])
            channel_sums = _accumulate_bin(histogram, index, channel_sums, cumulative_sums, uint64(j))
        return n_nonempty

    # Most bins of a small node are empty, so this iterates over the set bits of a mask for each 64 bins.
    for start in range(offset, offset + feature.n_bins, 64):
        counts = histogram[-1, start : min(start + 64, offset + feature.n_bins)]
        nonempty_bits = uint64(0)
        for k in range(len(counts)):
            nonempty_bits |= uint64(counts[k] != 0) << (uint64(k) & uint64(63))
        while nonempty_bits:
            index = uint64(start) + trailing_zeros(nonempty_bits)
            channel_sums = _accumulate_bin(histogram, index, channel_sums, cumulative_sums, uint64(n_nonempty))
            nonempty_bits &= nonempty_bits - uint64(1)
            n_nonempty += 1
    return n_nonempty


@jit_inline
def _search_feature(
    histogram: Array, node: Record, feature_index: int, context: GrowerContext, buffers: SearchBuffers, split: Record
) -> None:
    """Write the best split of `node` on one feature to `split`, whose `n_children` the caller has set to 0."""
    params = context.params[0]
    feature = context.features[feature_index]
    monotone_sign = context.monotone_signs[feature_index]
    offset, n_bins = feature.histogram_offset, feature.n_bins
    regularization = Regularization(params.l1, params.l2, node.min_value, node.max_value)
    is_multiway = feature.kind == FeatureKind.NOMINAL and params.is_multiway
    cumulative_sums, scores = buffers.cumulative_sums[: len(histogram)], buffers.scores

    n_nonempty = _compute_cumulative_sums(histogram, feature, params, buffers)
    split.selection_score = _NO_VALID_SPLIT
    if n_nonempty == 0:
        return
    noise_offset = splitmix64(node.rng_key, context.feature_ranks[feature_index]) % uint64(N_NOISE_OFFSETS)
    noise = context.gain_noise[noise_offset:]
    present = get_bin_sums(cumulative_sums, n_nonempty - 1, params)
    missing = _NO_ROWS if params.uses_surrogates else get_bin_sums(histogram, offset + n_bins, params)
    total = BinSums(
        present.gradient + missing.gradient, present.hessian + missing.hessian, present.n_rows + missing.n_rows
    )

    best_score, best_noise = -np.inf, 0.0
    n_left_bins, missing_branch = 0, 0
    last_branch = 0 if missing.n_rows else 1  # missing rows are tried on the right, and if there are any, on the left
    for branch in range(1, last_branch - 1, -1):
        left_missing = _NO_ROWS if branch else missing
        score_binary_splits(
            cumulative_sums, n_nonempty, left_missing, total, monotone_sign, params, regularization, scores
        )
        if len(noise):
            for j in range(n_nonempty):
                scores[j] += params.noise_scale * noise[j]
        # The last split separates present from missing values. It is the only binary split of a multiway feature.
        index = n_nonempty - 1 if is_multiway else _find_argmax(scores, n_nonempty)
        if scores[index] > best_score:
            best_score = scores[index]
            best_noise = params.noise_scale * noise[index] if len(noise) else 0.0
            n_left_bins, missing_branch = index + 1, branch
    if is_multiway and 2 <= n_nonempty <= params.max_children:
        levels = buffers.bin_order[:n_nonempty]
        score, multiway_branch = score_multiway_split(histogram, offset, levels, missing, params, regularization)
        if score > best_score:
            best_score, best_noise = score, 0.0
            n_left_bins, missing_branch = 0, multiway_branch

    parent_score = compute_node_score(
        total.gradient * params.gradient_unit, total.hessian * params.hessian_unit, regularization
    )
    gain = best_score - best_noise - parent_score
    if gain > params.min_gain and gain > _MIN_RELATIVE_GAIN * abs(best_score):
        split.gain = gain
        split.n_left_bins = n_left_bins
        split.missing_branch = missing_branch
        split.n_children = 2 if n_left_bins else n_nonempty
        split.selection_score = gain + best_noise
        if feature.kind == FeatureKind.NOMINAL:
            # Over the entire model, a feature with few levels has few degrees of freedom with which to fit noise.
            penalty_fraction = min(n_bins / _FULL_PENALTY_LEVELS, 1.0)
            split.selection_score -= params.level_penalty * (n_nonempty - 1) * penalty_fraction


@jit_no_alloc
def find_best_splits(
    nodes: Array,
    batch: SearchBatch,
    feature_masks: Array,
    context: GrowerContext,
    start: int,
    stop: int,
    buffers: SearchBuffers,
) -> None:
    """Fill `batch.split_infos` for the nodes of `batch` and their derived siblings, and update the histogram cache.

    Work item `k * n_features + f` is feature f of node k of the batch. This runs the items `start` to `stop`, so
    threads may call it concurrently with disjoint ranges and separate `buffers`. It searches only the features in
    `feature_masks`, of shape (batch, 2, features).

    A node's histogram is copied to its cache slot, if it has one. A derived sibling's slot holds the parent's
    histogram before the call, and the sibling's after it.
    """
    node_ids, histograms, histogram_cache, split_infos = batch
    features, params = context.features, context.params[0]
    k, first_feature = start // len(features), start % len(features)
    while start < stop:
        # The tile is the features from first_feature to end_feature, which have the bins from first_bin to end_bin.
        first_bin = features[first_feature].histogram_offset
        max_end_feature = min(len(features), first_feature + stop - start)
        end_feature = first_feature + 1
        while end_feature < max_end_feature and features[end_feature].histogram_offset < first_bin + _TILE_BINS:
            end_feature += 1
        end_bin = features[end_feature - 1].histogram_offset + features[end_feature - 1].n_bins + 1

        built_node = nodes[node_ids[k]]
        for is_sibling in range(get_pair_size(built_node)):
            node = nodes[get_pair_member_id(built_node, is_sibling)]
            if node.cache_slot >= 0:
                for channel in range(histograms.shape[1]):
                    built_bins = histograms[k, channel, first_bin:end_bin]
                    cached_bins = histogram_cache[node.cache_slot, channel, first_bin:end_bin]
                    for i in range(len(built_bins)):
                        cached_bins[i] = cached_bins[i] - built_bins[i] if is_sibling else built_bins[i]
            histogram = histogram_cache[node.cache_slot] if is_sibling else histograms[k]
            # The row count of a root, or of any node with surrogates, is not known until `choose_splits`.
            may_split = node.parent < 0 or params.uses_surrogates or node.n_rows >= params.min_samples_split
            for feature_index in range(first_feature, end_feature):
                split = split_infos[k, is_sibling, feature_index]
                split.selection_score = NOT_SEARCHED
                split.n_children = 0
                if may_split and feature_masks[k, is_sibling, feature_index]:
                    _search_feature(histogram, node, feature_index, context, buffers, split)

        start += end_feature - first_feature
        k, first_feature = (k + 1, 0) if end_feature == len(features) else (k, end_feature)
