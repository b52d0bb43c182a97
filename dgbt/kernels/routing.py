"""Routing rows through splits.

Rows are never reordered: each row stores the id of its node in every tree. Every kind of split (ordered, nominal,
multiway or surrogate) is converted to a lookup table from the value of one feature bundle to the next node, so one
branchless step serves all of them::

    route = routing_table.node_routes[:, node]
    bundle_value = uint16_at(row, route[_BYTE_OFFSET]) & route[_VALUE_MASK]
    node = routing_table.next_nodes[route[_TABLE_OFFSET] + bundle_value]

`next_nodes` starts with the identity mapping, followed by the table of each pending split. A node without a pending
split has a mask of 0 and its id as its table offset, so its rows stay where they are. `route[HISTOGRAM_NUMBER]` is the
position of the node among those whose histograms are requested, counted from 1, or 0 for any other node.
"""

from typing import Any

import numpy as np
from numpy import uint64

from dgbt.kernels.arrays import Array
from dgbt.kernels.dtypes import (
    BYTE_VALUES,
    ROUTE_APPLIED,
    ROUTE_PENDING,
    FeatureKind,
    GrowerContext,
    Record,
    RoutingTable,
)
from dgbt.kernels.intrinsics import load_uint16, prefetch
from dgbt.kernels.jit import jit_allocating, jit_inline, jit_no_alloc

_BYTE_OFFSET, _TABLE_OFFSET, _VALUE_MASK, HISTOGRAM_NUMBER = range(4)  # the rows of `RoutingTable.node_routes`
PREFETCH_DISTANCE = 24  # in rows
_TILE_ROWS = 128
_CACHE_LINE_BYTES = 64
_MAX_SPARSE_FRACTION = 0.25  # if fewer rows than this are active, it is faster to list them and skip the others


@jit_inline
def _fill_split_table(node: Record, feature: Record, level_to_child: Array, table: Array) -> None:
    """Write the next node for each value of the bundle that contains the split's `feature`."""
    start = uint64(0)
    while start < len(table):  # the pattern repeats for each value of the more significant digits
        for bin_index in range(feature.radix):
            if bin_index == feature.n_bins:
                next_node = node.missing_node
            elif feature.kind == FeatureKind.NOMINAL:
                next_node = level_to_child[node.level_offset + bin_index]
                next_node = node.missing_node if next_node < 0 else next_node
            else:
                next_node = node.first_child + ((bin_index > node.threshold_bin) != node.is_flipped)
            if feature.divisor == 1:  # a special case, so that the loop over bins vectorizes
                table[start + uint64(bin_index)] = next_node
            else:
                for value in range(bin_index * feature.divisor, (bin_index + 1) * feature.divisor):
                    table[start + uint64(value)] = next_node
        start += uint64(feature.radix * feature.divisor)


@jit_no_alloc
def _fill_node_routes(
    nodes: Array, requested_ids: Array, features: Array, bundles: Array, node_routes: Array, is_tree_active: Array
) -> Any:
    """Fill the zeroed `node_routes` and `is_tree_active`. Returns the length of `next_nodes`, and `is_sparse`."""
    for k in range(len(requested_ids)):
        node_routes[HISTOGRAM_NUMBER, requested_ids[k]] = k + 1
    table_size = len(nodes)
    n_rows, n_active_rows = 0, 0
    for node in nodes:
        n_rows += node.n_rows * (node.parent < 0)
        node_routes[_TABLE_OFFSET, node.id] = node.id
        if node.route_state == ROUTE_PENDING:
            bundle = bundles[features[node.feature].bundle]
            node_routes[_BYTE_OFFSET, node.id] = bundle.byte_offset
            node_routes[_TABLE_OFFSET, node.id] = table_size
            node_routes[_VALUE_MASK, node.id] = 0xFFFF if bundle.n_values > BYTE_VALUES else 0xFF
            table_size += bundle.n_values
        if node_routes[_VALUE_MASK, node.id] or node_routes[HISTOGRAM_NUMBER, node.id]:
            is_tree_active[node.tree] = True
            # If the parent's split is pending, it has already counted these rows.
            n_active_rows += node.n_rows * (node.parent < 0 or node_routes[_VALUE_MASK, node.parent] == 0)
    return table_size, n_active_rows < _MAX_SPARSE_FRACTION * n_rows


@jit_no_alloc
def _fill_next_nodes(
    nodes: Array, level_to_child: Array, features: Array, bundles: Array, node_routes: Array, next_nodes: Array
) -> None:
    """Fill `next_nodes` at the offsets in `node_routes`, and mark the pending splits as applied."""
    for node in nodes:
        next_nodes[node.id] = node.id
        if node.route_state == ROUTE_PENDING:
            node.route_state = ROUTE_APPLIED
            feature = features[node.feature]
            start = node_routes[_TABLE_OFFSET, node.id]
            table = next_nodes[start : start + bundles[feature.bundle].n_values]
            _fill_split_table(node, feature, level_to_child, table)


@jit_allocating
def build_routing_table(
    nodes: Array, level_to_child: Array, requested_ids: Array, n_steps: int, context: GrowerContext
) -> RoutingTable:
    """Return the routing table for all pending splits, and mark those splits as applied.

    `requested_ids` are the nodes that need histograms, and `n_steps` is the length of the longest chain of pending
    splits.
    """
    features, bundles = context.features, context.bundles
    node_routes = np.zeros((4, len(nodes)), np.uint32)
    is_tree_active = np.zeros(len(context.tree_feature_masks), np.bool_)
    table_size, is_sparse = _fill_node_routes(nodes, requested_ids, features, bundles, node_routes, is_tree_active)
    next_nodes = np.empty(table_size, np.uint32)
    _fill_next_nodes(nodes, level_to_child, features, bundles, node_routes, next_nodes)
    has_splits = table_size > len(nodes)
    return RoutingTable(
        node_routes, next_nodes, is_tree_active, len(requested_ids), n_steps if has_splits else 0, is_sparse
    )


@jit_inline
def _get_next_node(bin_indices: Array, row_offset: Any, node: Any, routing_table: RoutingTable) -> Any:
    """Route a row one step. This may read 1 byte past the end of `bin_indices`, which the block store pads."""
    node_routes = routing_table.node_routes
    bundle_value = (
        load_uint16(bin_indices, row_offset + node_routes[_BYTE_OFFSET, node]) & node_routes[_VALUE_MASK, node]
    )
    return routing_table.next_nodes[node_routes[_TABLE_OFFSET, node] + bundle_value]


@jit_inline
def _select_row(row: Any, node: Any, routing_table: RoutingTable, selected_rows: Array, n_selected: Any) -> Any:
    """Append `row` to `selected_rows` if `node` is requested, without a branch. Returns the new `n_selected`."""
    number = routing_table.node_routes[HISTOGRAM_NUMBER, node]
    selected_rows[0, n_selected] = row
    selected_rows[1, n_selected] = number
    return n_selected + uint64(number != 0)


@jit_inline
def _route_dense(bin_indices: Array, node_ids: Array, routing_table: RoutingTable, selected_rows: Array) -> Any:
    """Route every row, a tile at a time, while prefetching the next tile."""
    row_bytes = uint64(bin_indices.shape[1])
    n_selected = uint64(0)
    # The prefetches are spread over all steps, because the processor would drop a burst of them.
    prefetch_stride = uint64(bin_indices.shape[1] // max(routing_table.n_steps, 1) + 1)
    for start in range(0, len(node_ids), _TILE_ROWS):
        tile_nodes = node_ids[start : start + _TILE_ROWS]
        prefetch_offset = uint64(start + _TILE_ROWS) * row_bytes
        for _ in range(routing_table.n_steps):
            row_offset = uint64(start) * row_bytes
            for i in range(len(tile_nodes)):
                prefetch(bin_indices, prefetch_offset)
                tile_nodes[i] = _get_next_node(bin_indices, row_offset, tile_nodes[i], routing_table)
                row_offset += row_bytes
                prefetch_offset += prefetch_stride
        if routing_table.n_requested:
            for i in range(len(tile_nodes)):
                n_selected = _select_row(start + i, tile_nodes[i], routing_table, selected_rows, n_selected)
    return n_selected


@jit_inline
def _route_sparse(bin_indices: Array, node_ids: Array, routing_table: RoutingTable, selected_rows: Array) -> Any:
    """List the rows that move or are requested, and read the bin indices of only those."""
    node_routes = routing_table.node_routes
    row_bytes = uint64(bin_indices.shape[1])
    active_rows = selected_rows[0]  # the selected rows are a subset, so they can overwrite this list in place
    n_active, n_selected = uint64(0), uint64(0)
    for i in range(len(node_ids)):
        active_rows[n_active] = i
        n_active += uint64((node_routes[_VALUE_MASK, node_ids[i]] | node_routes[HISTOGRAM_NUMBER, node_ids[i]]) != 0)
    for _ in range(routing_table.n_steps):
        for j in range(n_active):
            prefetch_row = active_rows[min(j + uint64(2 * PREFETCH_DISTANCE), n_active - uint64(1))]
            row = active_rows[j]
            prefetch(bin_indices, prefetch_row * row_bytes + node_routes[_BYTE_OFFSET, node_ids[prefetch_row]])
            node_ids[row] = _get_next_node(bin_indices, row * row_bytes, node_ids[row], routing_table)
    if routing_table.n_requested:
        for j in range(n_active):
            n_selected = _select_row(active_rows[j], node_ids[active_rows[j]], routing_table, selected_rows, n_selected)
    return n_selected


@jit_inline
def route_rows(bin_indices: Array, node_ids: Array, routing_table: RoutingTable, selected_rows: Array) -> Any:
    """Update one tree's `node_ids`, and return the number of rows that are then in requested nodes.

    Their ascending indices are written to `selected_rows[0]`, and their histogram numbers to `selected_rows[1]`.
    """
    # A row that is longer than a cache line is a cache miss that the hardware prefetcher cannot predict.
    if routing_table.is_sparse or bin_indices.shape[1] > _CACHE_LINE_BYTES:
        return _route_sparse(bin_indices, node_ids, routing_table, selected_rows)
    return _route_dense(bin_indices, node_ids, routing_table, selected_rows)


@jit_no_alloc
def route_rows_in_all_trees(
    bin_indices: Array, node_ids: Array, routing_table: RoutingTable, row_buffer: Array
) -> None:
    """Update `node_ids`, of shape (trees, rows), with a `routing_table` that requests no histograms.

    `row_buffer` is uint32 working memory of shape (1, rows).
    """
    for tree in range(len(node_ids)):
        if routing_table.is_tree_active[tree]:
            route_rows(bin_indices, node_ids[tree], routing_table, row_buffer)


@jit_no_alloc
def add_node_values(node_ids: Array, node_values: Array, scores: Array) -> None:
    """Compute `scores += node_values[node_ids]`, where `node_ids` and `scores` have shape (trees, rows)."""
    for tree in range(len(node_ids)):
        for row in range(node_ids.shape[1]):
            scores[tree, row] += node_values[node_ids[tree, row]]


@jit_no_alloc
def gather_by_node(node_values: Array, node_ids: Array, out: Array) -> None:
    """Compute `out[:] = node_values[node_ids]` for one-dimensional arrays."""
    for row in range(len(node_ids)):
        out[row] = node_values[node_ids[row]]
