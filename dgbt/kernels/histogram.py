"""Building histograms of gradients, hessians and row counts from one block of rows.

For each tree, `build_histograms` does the following:

1. It routes the rows through the new splits, and groups those in the requested nodes with a counting sort.
2. It packs each such row's fixed-point gradient, hessian and count of 1 into one or two int64 words, so that one
   addition updates all three sums. `shard.quantization.GradientQuantization` defines the bit fields.
3. It splits a node's rows into chunks that are too short to overflow a bit field. A pass adds one chunk to the packed
   bins of up to BUNDLES_PER_PASS bundles. Those bins are thread-local and small enough to stay in the CPU cache.
4. After each pass it unpacks the bins into the node's histogram. All threads add to the same histograms, under a spin
   lock for each pair of node and bundle.

All sums are integers, so the result does not depend on the number or order of blocks and threads. The tests of `ndim`
select the one-word or two-word code at compile time.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from dgbt.kernels.arrays import Array
from dgbt.kernels.buffers import BlockArrays, HistogramBuffers
from dgbt.kernels.dtypes import BYTE_VALUES, BundleLayout, Record, RoutingTable
from dgbt.kernels.histogram_intrinsics import (
    BUNDLES_PER_PASS,
    HISTOGRAM_STRIDE,
    add_to_adjacent_bundles,
    add_to_scattered_bundles,
    add_to_wide_bundles,
    load_packed_word,
)
from dgbt.kernels.intrinsics import exchange_atomic, fill_zeros, prefetch, store_atomic
from dgbt.kernels.jit import jit_inline, jit_no_alloc
from dgbt.kernels.math import round_to_int64
from dgbt.kernels.routing import HISTOGRAM_NUMBER, PREFETCH_DISTANCE, route_rows

# The rows of `HistogramBuffers.pass_bundles`: a bundle's index, and its offsets in a row and in `packed_bins`.
_BUNDLE_INDEX, _BYTE_OFFSET, _BIN_OFFSET = range(3)
# The states of a lock. An unlocked one also records whether the bins that it guards have been initialized.
_UNWRITTEN, _LOCKED, _WRITTEN = range(3)


class _Shifts(NamedTuple):
    """The fields of the same names in a `GradientQuantization`, masked with 63 so that LLVM knows their range."""

    count_bits: int
    gradient_shift: int
    hessian_shift: int


@jit_inline
def _pack_gradient(
    gradients: Array, hessians: Array, row: Any, quantization: Any, packed_gradients: Array, index: Any
) -> None:
    """Write the packed gradient of `row` to `packed_gradients[index]`. An empty `hessians` means that all are 1."""
    gradient_scale, hessian_scale = quantization.gradient_scale, quantization.hessian_scale
    count_bits, gradient_shift = quantization.count_bits & 63, quantization.gradient_shift & 63
    gradient = round_to_int64(gradients[row] * gradient_scale)
    hessian_and_count = (
        (max(round_to_int64(hessians[row] * hessian_scale), 1) << count_bits) + 1 if len(hessians) else 1
    )
    if packed_gradients.ndim == 1:
        packed_gradients[index] = (gradient << gradient_shift) + hessian_and_count
    else:
        packed_gradients[index, 0] = gradient
        packed_gradients[index, 1] = hessian_and_count


@jit_inline
def _sort_rows(
    bin_indices: Array,
    node_ids: Array,
    gradients: Array,
    hessians: Array,
    routing_table: RoutingTable,
    quantization: Any,
    buffers: HistogramBuffers,
) -> None:
    """Route one tree's rows, and fill `row_offsets`, `sorted_rows` and `packed_gradients` in `buffers`."""
    selected_rows, sorted_rows, packed_gradients = buffers.selected_rows, buffers.sorted_rows, buffers.packed_gradients
    row_offsets = buffers.row_offsets[: routing_table.n_requested + 1]
    histogram_numbers = routing_table.node_routes[HISTOGRAM_NUMBER]
    for number in range(len(row_offsets)):
        row_offsets[number] = 0

    # The roots have the lowest ids. If one row is in a requested root then all are, so they need no routing or sorting.
    n_trees = len(routing_table.is_tree_active)
    if node_ids[0] < n_trees and histogram_numbers[node_ids[0]]:
        for i in range(len(node_ids)):
            sorted_rows[i] = i
            _pack_gradient(gradients, hessians, i, quantization, packed_gradients, i)
        for number in range(histogram_numbers[node_ids[0]], len(row_offsets)):
            row_offsets[number] = len(node_ids)
        return

    # A counting sort by histogram number. `row_offsets[number]` is first the count of that histogram's rows, then
    # their start, and finally their end. Numbers start at 1, so that leaves `row_offsets[0] = 0` as the first start.
    n_selected = route_rows(bin_indices, node_ids, routing_table, selected_rows)
    for j in range(n_selected):
        row_offsets[selected_rows[1, j]] += 1
    start = 0
    for number in range(len(row_offsets)):
        row_offsets[number], start = start, start + row_offsets[number]
    for j in range(n_selected):
        row, number = selected_rows[0, j], selected_rows[1, j]
        position = uint64(row_offsets[number])
        row_offsets[number] += 1
        sorted_rows[position] = row
        _pack_gradient(gradients, hessians, row, quantization, packed_gradients, position)


@jit_inline
def _plan_pass(bundles: Array, bundle_mask: Array, next_bundle: int, capacity: int, pass_bundles: Array) -> Any:
    """List in `pass_bundles` the bundles of `bundle_mask` from `next_bundle` on, while they fit `capacity` packed bins.

    Returns the bundle at which the next pass starts, the number of wide bundles listed and the total number listed.
    """
    n_wide, n_bundles, n_packed_bins = 0, 0, 0
    while next_bundle < len(bundles) and n_bundles < BUNDLES_PER_PASS:
        bundle = bundles[next_bundle]
        if bundle_mask[next_bundle]:
            if n_packed_bins + max(bundle.n_values, HISTOGRAM_STRIDE) > capacity:
                break
            pass_bundles[_BUNDLE_INDEX, n_bundles] = next_bundle
            pass_bundles[_BYTE_OFFSET, n_bundles] = bundle.byte_offset
            pass_bundles[_BIN_OFFSET, n_bundles] = n_packed_bins
            n_wide += bundle.n_values > BYTE_VALUES
            n_bundles += 1
            n_packed_bins += bundle.n_values if bundle.n_values > BYTE_VALUES else HISTOGRAM_STRIDE
        next_bundle += 1
    return next_bundle, n_wide, n_bundles


@jit_inline
def _add_rows(
    bin_indices: Array, start: int, stop: int, n_wide: Any, n_bundles: Any, buffers: HistogramBuffers
) -> None:
    """Add sorted rows `start` to `stop` to the packed bins of one pass. Its first `n_wide` bundles are wide."""
    rows, gradients, bins = buffers.sorted_rows, buffers.packed_gradients, buffers.packed_bins
    byte_offsets, bin_offsets = buffers.pass_bundles[_BYTE_OFFSET], buffers.pass_bundles[_BIN_OFFSET]
    row_bytes = uint64(bin_indices.shape[1])
    n_wide_bundles = uint64(n_wide)
    n_narrow_bundles = uint64(n_bundles) - n_wide_bundles
    first_byte, last_byte = byte_offsets[0], byte_offsets[uint64(n_bundles) - uint64(1)]
    narrow_offsets = byte_offsets[n_wide_bundles:]
    narrow_byte, narrow_bin = byte_offsets[n_wide_bundles], bin_offsets[n_wide_bundles]  # of the first narrow bundle
    are_adjacent = last_byte - narrow_byte + uint64(1) == n_narrow_bundles
    for j in range(uint64(start), uint64(stop)):
        prefetch_offset = rows[j + uint64(PREFETCH_DISTANCE)] * row_bytes
        row_offset = rows[j] * row_bytes
        prefetch(bin_indices, prefetch_offset + first_byte)
        prefetch(bin_indices, prefetch_offset + last_byte)
        if n_wide_bundles:
            add_to_wide_bundles(
                bins, uint64(0), gradients, j, bin_indices, row_offset, byte_offsets, bin_offsets, n_wide_bundles
            )
        if are_adjacent:
            add_to_adjacent_bundles(
                bins, narrow_bin, gradients, j, bin_indices, row_offset + narrow_byte, n_narrow_bundles
            )
        else:
            add_to_scattered_bundles(
                bins, narrow_bin, gradients, j, bin_indices, row_offset, narrow_offsets, n_narrow_bundles
            )


@jit_inline
def _extract_leading_feature(packed_bins: Array, first_bin: int, radix: int, divisor: int, out: Array) -> None:
    """Write the packed bins of a bundle's most significant feature to `out`, and remove that feature from the bundle.

    The bundle's bins form a (radix, divisor) matrix that starts at `first_bin`. `out` gets the sum of each matrix row.
    Row 0 gets the column sums, which are the bins of the remaining features, and the other rows are zeroed.
    """
    remaining = packed_bins[first_bin : first_bin + divisor]
    for digit in range(radix):
        digit_bins = packed_bins[first_bin + digit * divisor : first_bin + (digit + 1) * divisor]
        if packed_bins.ndim == 1:
            total = 0
            for i in range(divisor):
                total += digit_bins[i]
            out[digit] = total
            if digit:
                for i in range(divisor):
                    remaining[i] += digit_bins[i]
                    digit_bins[i] = 0
        else:
            first_total, second_total = 0, 0
            for i in range(divisor):
                first_total += digit_bins[i, 0]
                second_total += digit_bins[i, 1]
            out[digit, 0], out[digit, 1] = first_total, second_total
            if digit:
                for i in range(divisor):
                    # Both words are loaded before either is stored, which allows one vector addition.
                    first_sum, second_sum = remaining[i, 0] + digit_bins[i, 0], remaining[i, 1] + digit_bins[i, 1]
                    remaining[i, 0], remaining[i, 1] = first_sum, second_sum
                    digit_bins[i, 0], digit_bins[i, 1] = 0, 0


@jit_inline
def _unpack_bins(packed_bins: Array, shifts: _Shifts, histogram: Array, offset: int) -> None:
    """Add one feature's `packed_bins` to the bins of `histogram` from `offset` on, and zero them."""
    count_bits, gradient_shift, hessian_shift = shifts
    gradient_sums, hessian_sums, counts = histogram[0, offset:], histogram[1, offset:], histogram[-1, offset:]
    count_mask = (1 << count_bits) - 1
    hessian_and_count_mask = (1 << gradient_shift) - 1 if packed_bins.ndim == 1 else -1
    shared_count_mask = count_mask if len(histogram) == 2 else 0  # with two channels, channel 1 also holds the count
    for i in range(len(packed_bins)):
        gradient = load_packed_word(packed_bins, i, 0) >> gradient_shift
        hessian_and_count = load_packed_word(packed_bins, i, packed_bins.ndim - 1) & hessian_and_count_mask
        gradient_sums[i] += gradient
        hessian_sums[i] += (hessian_and_count >> count_bits << hessian_shift) + (hessian_and_count & shared_count_mask)
        if len(histogram) == 3:
            counts[i] += hessian_and_count & count_mask
    fill_zeros(packed_bins)


@jit_inline
def _clear_bundle(bundle: Record, members: Array, histogram: Array) -> None:
    for feature in members[bundle.first_member : bundle.first_member + bundle.n_members]:
        for channel in range(len(histogram)):
            fill_zeros(histogram[channel, feature.histogram_offset : feature.histogram_offset + feature.n_bins + 1])


@jit_inline
def _flush_bundle(
    packed_bins: Array, first_bin: Any, bundle: Record, members: Array, shifts: _Shifts, state: int, histogram: Array
) -> None:
    """Add a bundle's packed bins to `histogram` and zero them. The caller holds the lock, which was in `state`."""
    if state == _UNWRITTEN:  # clearing this late brings the histogram into the CPU cache only once
        _clear_bundle(bundle, members, histogram)
    for feature in members[bundle.first_member : bundle.first_member + bundle.n_members]:
        feature_bins = packed_bins[first_bin : first_bin + feature.radix]
        histogram_offset = feature.histogram_offset
        if feature.divisor > 1:
            feature_bins = packed_bins[len(packed_bins) - feature.radix :]
            _extract_leading_feature(packed_bins, first_bin, feature.radix, feature.divisor, feature_bins)
        _unpack_bins(feature_bins, shifts, histogram, histogram_offset)


@jit_inline
def _accumulate_rows(
    bin_indices: Array,
    bundle_masks: Array,
    layout: BundleLayout,
    quantization: Any,
    buffers: HistogramBuffers,
    histograms: Array,
    locks: Array,
) -> None:
    """Add the sorted rows of each requested node to its histogram."""
    bundles, members = layout
    row_offsets, packed_bins, pass_bundles = buffers.row_offsets, buffers.packed_bins, buffers.pass_bundles
    shifts = _Shifts(quantization.count_bits & 63, quantization.gradient_shift & 63, quantization.hessian_shift & 63)
    max_chunk_rows = (1 << shifts.count_bits) - 1
    capacity = len(packed_bins) - BYTE_VALUES
    for node in range(len(histograms)):
        for start in range(row_offsets[node], row_offsets[node + 1], max_chunk_rows):
            next_bundle = 0
            while next_bundle < len(bundles):
                next_bundle, n_wide, n_bundles = _plan_pass(
                    bundles, bundle_masks[node], next_bundle, capacity, pass_bundles
                )
                if n_bundles:
                    stop = min(start + max_chunk_rows, row_offsets[node + 1])
                    _add_rows(bin_indices, start, stop, n_wide, n_bundles, buffers)
                for k in range(n_bundles):
                    bundle_index = np.int64(pass_bundles[_BUNDLE_INDEX, k])
                    first_bin = np.int64(pass_bundles[_BIN_OFFSET, k])
                    lock_index = node * len(bundles) + bundle_index
                    state = _LOCKED
                    while state == _LOCKED:
                        state = exchange_atomic(locks, lock_index, _LOCKED)
                    _flush_bundle(
                        packed_bins, first_bin, bundles[bundle_index], members, shifts, state, histograms[node]
                    )
                    store_atomic(locks, lock_index, _WRITTEN)


@jit_no_alloc
def build_histograms(
    block: BlockArrays,
    routing_table: RoutingTable,
    bundle_masks: Array,
    layout: BundleLayout,
    quantization: Any,
    buffers: HistogramBuffers,
    histograms: Array,
    locks: Array,
) -> None:
    """Route the rows of `block`, and add those that reach a requested node to that node's histogram.

    Threads may call this concurrently on different blocks, with the same `histograms` and `locks`. Call
    `clear_unwritten_bundles` after the last block.

    Parameters
    ----------
    block : BlockArrays
        Its `node_ids` are updated.
    routing_table : RoutingTable
    bundle_masks : bool array of shape (requested nodes, bundles)
        The bundles to build for each node.
    layout : BundleLayout
    quantization : GradientQuantization
    buffers : HistogramBuffers
        The buffers of the calling thread.
    histograms : int64 array of shape (requested nodes, channels, histogram_size)
        The output. It need not be initialized.
    locks : int32 array of shape (requested nodes * bundles,)
        Must be zero before the first block.
    """
    bin_indices, node_ids, gradients, hessians = block
    if len(bin_indices) == 0:
        return
    for tree in range(len(node_ids)):
        if routing_table.is_tree_active[tree]:
            tree_node_ids = node_ids[tree, : len(bin_indices)]
            tree_hessians = hessians[min(tree, len(hessians) - 1)]
            _sort_rows(bin_indices, tree_node_ids, gradients[tree], tree_hessians, routing_table, quantization, buffers)
            _accumulate_rows(bin_indices, bundle_masks, layout, quantization, buffers, histograms, locks)


@jit_no_alloc
def clear_unwritten_bundles(layout: BundleLayout, locks: Array, histograms: Array) -> None:
    """Zero the bins of `histograms` that no call of `build_histograms` has initialized, according to `locks`."""
    bundles, members = layout
    for node in range(len(histograms)):
        for bundle_index in range(len(bundles)):
            if locks[node * len(bundles) + bundle_index] == _UNWRITTEN:
                _clear_bundle(bundles[bundle_index], members, histograms[node])
