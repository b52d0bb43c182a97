"""The frontier: the nodes that need histograms, and the cache of histograms for subtraction.

If the histogram of a node with two children is cached, only the smaller child enters the frontier. The larger one is
its `derived_sibling`: it takes over the parent's cache slot, where the split search subtracts the smaller child's
histogram. Sums are integers, so subtraction is exact and the size of the cache does not affect the trees.

With surrogates, a child's `n_rows` omits the rows that the surrogates will send to it, so it is only a lower bound.
"""

from typing import Any

import numpy as np

from dgbt.kernels.arrays import Array
from dgbt.kernels.dtypes import ROUTE_PENDING, GrowerContext, Record
from dgbt.kernels.feature_sampling import add_feature_bundles, select_candidate_features
from dgbt.kernels.jit import jit_allocating, jit_inline, jit_no_alloc


@jit_inline
def get_pair_size(node: Record) -> int:
    """Return the number of nodes that the histogram of `node` serves: 2 if it has a derived sibling, otherwise 1."""
    return 2 if node.derived_sibling >= 0 else 1


@jit_inline
def get_pair_member_id(node: Record, is_sibling: int) -> Any:
    """Return the id of the derived sibling of `node` if `is_sibling` is 1, or that of `node` itself if it is 0."""
    return node.derived_sibling if is_sibling else node.id


@jit_inline
def _get_min_frontier_rows(params: Record) -> Any:
    """Return the `n_rows` below which a node cannot split, and so needs no histogram."""
    return 0 if params.uses_surrogates else params.min_samples_split


@jit_no_alloc
def expand_node(nodes: Array, node_id: Any, params: Array) -> None:
    """Schedule the routing of rows through the split of `node_id`, and add its children to the frontier.

    `params` is `GrowerContext.params`. The node's cache slot passes to its larger child or is released.
    """
    node = nodes[node_id]
    min_rows = _get_min_frontier_rows(params[0])
    cache_slot = node.cache_slot
    node.cache_slot = -1
    node.is_expanded = 1
    node.route_state = max(node.route_state, ROUTE_PENDING)  # choosing surrogates may have applied it already
    if node.depth + 1 >= params[0].max_depth:
        return
    children = nodes[node.first_child : node.first_child + node.n_children]
    if len(children) == 2 and cache_slot >= 0 and max(children[0].n_rows, children[1].n_rows) >= min_rows:
        larger = np.int64(children[1].n_rows > children[0].n_rows)
        children[1 - larger].needs_histogram = 1
        children[1 - larger].derived_sibling = children[larger].id
        children[larger].cache_slot = cache_slot
        return
    for child in children:
        child.needs_histogram = child.n_rows >= min_rows


@jit_inline
def _should_cache_histogram(node: Record, params: Record) -> Any:
    """Return whether a child of `node` could need its histogram for subtraction."""
    max_child_rows = node.n_rows - (0 if params.uses_surrogates else params.min_samples_leaf)
    has_enough_rows = node.parent < 0 or max_child_rows >= _get_min_frontier_rows(params)  # a root's count is not set
    return params.uses_subtraction != 0 and node.depth + 1 < params.max_depth and has_enough_rows


@jit_no_alloc
def _scan_frontier(nodes: Array, params: Array, is_slot_used: Array) -> Any:
    """Mark the cache slots that are in use, and return the size of the next batch."""
    frontier_size = 0
    for node in nodes:
        frontier_size += node.needs_histogram
        if node.cache_slot >= 0:
            is_slot_used[node.cache_slot] = True
    return min(frontier_size, params[0].max_batch_size)


@jit_no_alloc
def _fill_batch(
    nodes: Array,
    context: GrowerContext,
    is_slot_used: Array,
    node_ids: Array,
    feature_masks: Array,
    bundle_masks: Array,
) -> None:
    """Fill the three results of `pop_frontier_nodes`, and assign free cache slots to the nodes that could use one."""
    params = context.params[0]
    free_slot = 0
    node_id = len(nodes)
    for k in range(len(node_ids)):
        node_id -= 1
        while not nodes[node_id].needs_histogram:
            node_id -= 1
        node = nodes[node_id]
        node.needs_histogram = 0
        node_ids[k] = node_id

        may_be_cached = False
        for is_sibling in range(get_pair_size(node)):
            searched_node = nodes[get_pair_member_id(node, is_sibling)]
            select_candidate_features(nodes, searched_node, context, feature_masks[k, is_sibling])
            add_feature_bundles(feature_masks[k, is_sibling], context.features, bundle_masks[k])
            may_be_cached |= _should_cache_histogram(searched_node, params)
        if may_be_cached:  # a descendant may search any feature of the tree
            add_feature_bundles(context.tree_feature_masks[node.tree], context.features, bundle_masks[k])

        while free_slot < len(is_slot_used) and is_slot_used[free_slot]:
            free_slot += 1
        if free_slot < len(is_slot_used) and _should_cache_histogram(node, params):
            node.cache_slot = free_slot
            is_slot_used[free_slot] = True


@jit_allocating
def pop_frontier_nodes(nodes: Array, context: GrowerContext) -> tuple[Array, Array, Array]:
    """Remove a batch of nodes from the frontier. It takes the newest, which limits the number of cached histograms.

    Returns
    -------
    node_ids : int64 array of shape (batch,)
        Empty if the frontier is empty.
    feature_masks : bool array of shape (batch, 2, features)
        The candidate features of each node and of its derived sibling.
    bundle_masks : bool array of shape (batch, bundles)
        The bundles that each node's histogram must contain.
    """
    is_slot_used = np.zeros(min(context.params[0]["n_cache_slots"], len(nodes)), np.bool_)
    batch_size = _scan_frontier(nodes, context.params, is_slot_used)
    node_ids = np.empty(batch_size, np.int64)
    feature_masks = np.zeros((batch_size, 2, len(context.features)), np.bool_)
    bundle_masks = np.zeros((batch_size, len(context.bundles)), np.bool_)
    _fill_batch(nodes, context, is_slot_used, node_ids, feature_masks, bundle_masks)
    return node_ids, feature_masks, bundle_masks
