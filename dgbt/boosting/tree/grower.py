"""Growing all trees of a round together, with one histogram request to the shards for each batch of nodes."""

import math
from functools import partial

import numpy as np

from dgbt.boosting.config import BoosterConfig
from dgbt.boosting.gradient_statistics import GradientStatistics
from dgbt.boosting.tree.best_first import prune_unselected_splits, select_best_splits
from dgbt.boosting.tree.context import build_grower_context, initialize_trees, set_round_params
from dgbt.boosting.tree.surrogates import MAX_SURROGATES, add_surrogate_splits
from dgbt.errors import OptionError
from dgbt.kernels.buffers import SearchBatch, allocate_search_buffers
from dgbt.kernels.dtypes import MAX_CHANNELS, ROUTE_APPLIED, ROUTE_PENDING, SPLIT_INFO_DTYPE, FeatureKind
from dgbt.kernels.frontier import expand_node, pop_frontier_nodes
from dgbt.kernels.routing import build_routing_table
from dgbt.kernels.splitting import find_best_splits
from dgbt.kernels.tree_building import add_children, choose_splits
from dgbt.shard.node_table import NodeTable
from dgbt.shard.proxy import ShardProxy
from dgbt.shard.quantization import GradientQuantization
from dgbt.shard.requests import AssignLeaves, BuildHistograms, GrowTreesInSingleBlock
from dgbt.utils.arrays import Array, ensure_writable
from dgbt.utils.thread_pool import ThreadPool

# The cost of a split search is measured in histogram bins.
_MIN_COST_PER_THREAD = 100_000
_LEVEL_SORT_COST = 10
_TYPICAL_BATCH_NODES = 4  # for each tree

_MAX_NODES_WITH_ROW_SAMPLE = 2**21  # the routing table of all those nodes is sent in one request


class TreeGrower:
    """Grows the trees of each round of one fit.

    Parameters
    ----------
    config
        The configuration of the fit.
    shard_proxy
        The connection to the shards, which hold the rows and their gradients.
    thread_pool
        The threads for the split search.
    bin_ranges
        The minimum and maximum sort key in each histogram bin, over all shards.
    cache_bytes
        The memory for histograms that are cached for subtraction.
    """

    def __init__(
        self,
        config: BoosterConfig,
        shard_proxy: ShardProxy,
        thread_pool: ThreadPool,
        bin_ranges: Array,
        cache_bytes: int,
    ) -> None:
        features, histogram_size = config.layout.features, config.layout.histogram_size
        self._config = config
        self._shard_proxy = shard_proxy
        self._thread_pool = thread_pool
        self._context = build_grower_context(config, bin_ranges, cache_bytes)
        self._search_buffers = [allocate_search_buffers(features) for _ in range(thread_pool.size)]
        # The operating system commits these pages only when they are first written.
        self._cache_storage = np.empty(self._context.n_cache_slots * MAX_CHANNELS * histogram_size, np.int64)

        n_levels = int(features["n_bins"][features["kind"] == FeatureKind.NOMINAL].sum())
        self._node_search_cost = histogram_size + _LEVEL_SORT_COST * n_levels
        typical_batch_cost = _TYPICAL_BATCH_NODES * config.n_outputs * histogram_size
        needs_one_thread = thread_pool.size == 1 or typical_batch_cost < _MIN_COST_PER_THREAD
        self._may_grow_in_single_block = bool(self._context.params[0]["expands_immediately"]) and needs_one_thread

    def grow_trees(
        self, round_number: int, quantization: GradientQuantization, gradient_statistics: GradientStatistics
    ) -> NodeTable:
        """Grow the trees of one round, and enqueue the request that routes every row to its leaves.

        Raises `OptionError` if trees that grow on a row sample have too many nodes to route.
        """
        config = self._config
        set_round_params(self._context, config, quantization, gradient_statistics)
        roots = initialize_trees(self._context, config, round_number)
        if self._may_grow_in_single_block and gradient_statistics.n_blocks == 1:
            request = GrowTreesInSingleBlock(
                quantization, config.splits_use_hessians, config.uses_row_sample, roots, self._context
            )
            table = NodeTable(*ensure_writable(self._shard_proxy.call(request)))
        else:
            table = NodeTable(roots)
            self._split_frontier(table, quantization)
            while config.grows_best_first and self._expand_best_splits(table):
                self._split_frontier(table, quantization)
        self._assign_leaves(table)
        return table

    def _split_frontier(self, table: NodeTable, quantization: GradientQuantization) -> None:
        """Split batches of nodes until the frontier is empty."""
        context = self._context
        build_histograms = partial(self._build_histograms, table, quantization)
        while True:
            node_ids, feature_masks, bundle_masks = pop_frontier_nodes(table.nodes, context)
            if len(node_ids) == 0:
                return
            histograms = build_histograms(node_ids, bundle_masks)
            batch = self._search_splits(table, node_ids, histograms, feature_masks)
            table.resize(*choose_splits(table.nodes, len(table.level_to_child), batch, context))
            add_children(table.nodes, table.level_to_child, batch, context, self._search_buffers[0])
            if self._config.uses_surrogates:
                split_ids = add_surrogate_splits(table, batch, context, build_histograms)
                if not self._config.grows_best_first:
                    for node_id in split_ids.tolist():
                        expand_node(table.nodes, node_id, context.params)
            if self._config.grows_best_first and len(node_ids) < context.max_batch_size:
                return  # the batch was the entire frontier, and no node has been expanded since

    def _build_histograms(
        self, table: NodeTable, quantization: GradientQuantization, node_ids: Array, bundle_masks: Array
    ) -> Array:
        """Have the shards route their rows through the pending splits, and return the histograms of `node_ids`."""
        config = self._config
        routing_table = build_routing_table(
            table.nodes, table.level_to_child, node_ids, table.n_pending_steps, self._context
        )
        table.n_pending_steps = 1
        request = BuildHistograms(
            quantization, config.splits_use_hessians, config.uses_row_sample, routing_table, bundle_masks
        )
        return np.asarray(self._shard_proxy.call(request))

    def _search_splits(self, table: NodeTable, node_ids: Array, histograms: Array, feature_masks: Array) -> SearchBatch:
        """Find the best split of `node_ids` and their derived siblings on each feature, in parallel if costly."""
        context = self._context
        _, n_channels, histogram_size = histograms.shape
        cache_size = len(self._cache_storage) // MAX_CHANNELS * n_channels
        histogram_cache = self._cache_storage[:cache_size].reshape(-1, n_channels, histogram_size)
        batch = SearchBatch(node_ids, histograms, histogram_cache, np.empty(feature_masks.shape, SPLIT_INFO_DTYPE))
        n_work_items = len(node_ids) * len(context.features)
        n_chunks = min(1 + len(node_ids) * self._node_search_cost // _MIN_COST_PER_THREAD, self._thread_pool.size)

        def search_chunk(chunk: int) -> None:
            start, stop = n_work_items * chunk // n_chunks, n_work_items * (chunk + 1) // n_chunks
            find_best_splits(table.nodes, batch, feature_masks, context, start, stop, self._search_buffers[chunk])

        self._thread_pool.for_each(search_chunk, range(n_chunks))
        return batch

    def _expand_best_splits(self, table: NodeTable) -> bool:
        """Expand the splits that fit `max_leaves` and `max_nodes` so far, and return whether growth must continue.

        If it need not, all other splits are pruned.
        """
        options = self._config.options
        max_leaves, max_nodes = options.max_leaves or math.inf, options.max_nodes or math.inf
        selection = select_best_splits(table.nodes, self._config.n_outputs, max_leaves, max_nodes)
        is_final = not selection.unexpanded_ids
        if is_final:
            prune_unselected_splits(table.nodes, selection.selected_ids)
        # In a final selection, the split that reached the limit still has to be expanded so that rows pass through it.
        for node_id in selection.selected_ids if is_final else selection.unexpanded_ids:
            if not table.nodes["is_expanded"][node_id]:
                expand_node(table.nodes, node_id, self._context.params)
        return not is_final

    def _assign_leaves(self, table: NodeTable) -> None:
        nodes, n_steps = table.nodes, table.n_pending_steps
        if self._config.uses_row_sample:  # only the sampled copies were routed, so all rows are still in the roots
            if len(nodes) > _MAX_NODES_WITH_ROW_SAMPLE:
                raise OptionError(
                    f"A round's trees have grown to {len(nodes):,} nodes, but at most {_MAX_NODES_WITH_ROW_SAMPLE:,} "
                    "are supported when rows are sampled or held out. Set max_depth or max_leaves, or raise "
                    "min_samples_leaf."
                )
            nodes["route_state"][nodes["route_state"] == ROUTE_APPLIED] = ROUTE_PENDING
            steps_per_split = 1 + MAX_SURROGATES if self._config.uses_surrogates else 1
            n_steps = int(nodes["depth"].max()) * steps_per_split
        no_requested_ids = np.empty(0, np.int64)
        routing_table = build_routing_table(nodes, table.level_to_child, no_requested_ids, n_steps, self._context)
        self._shard_proxy.enqueue(AssignLeaves(routing_table))
