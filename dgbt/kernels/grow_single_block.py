"""The complete growth loop of a round as one kernel, for training rows that fit in a single block.

On so few rows, the Python code between batches in `boosting.tree.grower` would take most of the time. This loop calls
the same kernels in the same order, so it grows the same trees.
"""

from typing import Any

import numpy as np

from dgbt.kernels.buffers import BlockArrays, GrowerBuffers, HistogramBuffers, SearchBatch
from dgbt.kernels.dtypes import BundleLayout, GrowerContext, NodeArrays
from dgbt.kernels.frontier import pop_frontier_nodes
from dgbt.kernels.histogram import build_histograms, clear_unwritten_bundles
from dgbt.kernels.jit import jit_kernel
from dgbt.kernels.routing import build_routing_table
from dgbt.kernels.splitting import find_best_splits
from dgbt.kernels.tree_building import add_children, choose_splits


@jit_kernel
def grow_single_block(
    storage: NodeArrays,
    n_nodes: int,
    level_table_size: int,
    batch_size: int,
    context: GrowerContext,
    block: BlockArrays,
    quantization: Any,
    histogram_buffers: HistogramBuffers,
    grower_buffers: GrowerBuffers,
) -> tuple[int, int, int]:
    """Grow trees in `storage` until the frontier is empty or they need more capacity than `storage` has.

    `n_nodes` and `level_table_size` are the lengths in use of its two arrays. `batch_size` is the number of nodes in
    `grower_buffers` whose splits are chosen but whose children are not yet added, and is 0 in the first call.

    Returns the new `n_nodes`, `level_table_size` and `batch_size`. Growth is complete if `batch_size` is 0. Otherwise
    enlarge `storage` and call again with those values and the same buffers.
    """
    batch_ids, histograms, histogram_cache, split_infos = grower_buffers.batch
    layout = BundleLayout(context.bundles, context.bundle_members)
    zero: Any = np.int64(0)  # a literal argument would make Numba compile the callee a second time
    while n_nodes <= len(storage.nodes) and level_table_size <= len(storage.level_to_child):
        nodes, level_to_child = storage.nodes[:n_nodes], storage.level_to_child[:level_table_size]
        previous_batch = SearchBatch(batch_ids[:batch_size], histograms, histogram_cache, split_infos)
        add_children(nodes, level_to_child, previous_batch, context, grower_buffers.search)

        node_ids, feature_masks, bundle_masks = pop_frontier_nodes(nodes, context)
        batch_size = len(node_ids)
        if batch_size == 0:
            break
        for k in range(batch_size):
            batch_ids[k] = node_ids[k]

        routing_table = build_routing_table(nodes, level_to_child, node_ids, zero + 1, context)
        locks = np.zeros(bundle_masks.size, np.int32)
        batch_histograms = histograms[:batch_size]
        build_histograms(
            block, routing_table, bundle_masks, layout, quantization, histogram_buffers, batch_histograms, locks
        )
        clear_unwritten_bundles(layout, locks, batch_histograms)

        batch = SearchBatch(node_ids, histograms, histogram_cache, split_infos)
        n_work_items = batch_size * len(context.features)
        find_best_splits(nodes, batch, feature_masks, context, zero, n_work_items, grower_buffers.search)
        n_nodes, level_table_size = choose_splits(nodes, level_table_size, batch, context)
    return n_nodes, level_table_size, batch_size
