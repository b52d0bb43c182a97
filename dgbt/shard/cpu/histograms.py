"""The handlers that route rows and build histograms while trees grow."""

from typing import Any, override

import numpy as np

from dgbt.kernels.buffers import BlockArrays, HistogramBuffers, allocate_grower_buffers, allocate_histogram_buffers
from dgbt.kernels.dtypes import NodeArrays
from dgbt.kernels.histogram import build_histograms, clear_unwritten_bundles
from dgbt.kernels.routing import route_rows_in_all_trees
from dgbt.shard.cpu.blocks import BlockView
from dgbt.shard.cpu.handler import Handler, ShardState
from dgbt.shard.node_table import grow_trees_in_block
from dgbt.shard.requests import AssignLeaves, BuildHistograms, GetBinRanges, GrowTreesInSingleBlock, HistogramRequest
from dgbt.utils.arrays import Array, allocate_array, ensure_writable
from dgbt.utils.reductions import MinMax


def _get_block_arrays(request: HistogramRequest[Any], view: BlockView) -> BlockArrays:
    """Return the arrays of the rows that trees grow on."""
    if request.uses_row_sample:
        sample = view.sample
        return BlockArrays(sample.bin_indices, sample.node_ids, sample.gradients, sample.hessians)
    hessians = view.get_hessians_or_weights(request.uses_hessians)
    return BlockArrays(view.bin_indices, view.node_ids, view.gradients, hessians)


def _get_histogram_buffers(
    request: HistogramRequest[Any], shard_state: ShardState, block: BlockArrays
) -> HistogramBuffers:
    """Return the calling thread's buffers, which are large enough for `block`."""
    max_rows = max(2 * shard_state.blocks[0].n_rows, len(block.bin_indices))  # a bootstrap sample can exceed its block
    bundles, n_words = shard_state.spec.layout.bundles, request.quantization.n_words
    return shard_state.get_thread_buffers(allocate_histogram_buffers, bundles, max_rows, n_words, allocate_array)


class GetBinRangesHandler(Handler[GetBinRanges, MinMax]):
    """Replies with the ranges that the encoder has recorded."""

    @override
    def finalize(self, merged: MinMax | None) -> MinMax:
        return self.shard_state.encoder.get_bin_ranges()


class BuildHistogramsHandler(Handler[BuildHistograms, Array]):
    """Lets all threads add their blocks to one array of histograms, under a lock for each node and bundle."""

    def __init__(self, request: BuildHistograms, shard_state: ShardState) -> None:
        super().__init__(request, shard_state)
        self._routing_table = ensure_writable(request.routing_table)
        self._bundle_masks = ensure_writable(request.bundle_masks)
        shape = len(request.bundle_masks), request.quantization.n_channels, shard_state.spec.layout.histogram_size
        self._histograms = allocate_array(shape, np.int64)
        self._locks = np.zeros(request.bundle_masks.size, np.int32)

    @override
    def process_binned_block(self, view: BlockView) -> None:
        block = _get_block_arrays(self.request, view)
        build_histograms(
            block,
            self._routing_table,
            self._bundle_masks,
            self.shard_state.spec.layout.bundle_layout,
            self.request.quantization,
            _get_histogram_buffers(self.request, self.shard_state, block),
            self._histograms,
            self._locks,
        )

    @override
    def finalize(self, merged: Array | None) -> Array:
        clear_unwritten_bundles(self.shard_state.spec.layout.bundle_layout, self._locks, self._histograms)
        return self._histograms


class GrowTreesInSingleBlockHandler(Handler[GrowTreesInSingleBlock, NodeArrays]):
    """Grows complete trees on the only binned block, without returning to Python between depths."""

    @override
    def process_binned_block(self, view: BlockView) -> NodeArrays:
        request, shard_state = self.request, self.shard_state
        context, quantization = ensure_writable(request.context), request.quantization
        block = _get_block_arrays(request, view)
        histogram_buffers = _get_histogram_buffers(request, shard_state, block)
        grower_buffers = shard_state.get_thread_buffers(
            allocate_grower_buffers,
            shard_state.spec.layout.features,
            quantization.n_channels,
            context.max_batch_size,
            context.n_cache_slots,
        )
        return grow_trees_in_block(request.roots, context, block, quantization, histogram_buffers, grower_buffers)


class AssignLeavesHandler(Handler[AssignLeaves, None]):
    """Routes each block's rows through the remaining splits."""

    def __init__(self, request: AssignLeaves, shard_state: ShardState) -> None:
        super().__init__(request, shard_state)
        self._routing_table = ensure_writable(request.routing_table).narrow_node_ids()

    @override
    def process_binned_block(self, view: BlockView) -> None:
        row_buffer = allocate_array((1, view.block.n_rows), np.uint32)
        route_rows_in_all_trees(view.bin_indices, view.node_ids, self._routing_table, row_buffer)
