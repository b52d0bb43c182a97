"""Choosing the surrogates of a batch of splits. `kernels.surrogates` describes how they are stored.

The rows that lack a split's primary feature are first routed to a surrogate node, where they stay until the
surrogates are known. One further histogram request then gives the bin counts that agreement is computed from.
"""

from collections.abc import Callable

import numpy as np

from dgbt.kernels.buffers import SearchBatch
from dgbt.kernels.dtypes import ROUTE_PENDING, GrowerContext
from dgbt.kernels.feature_sampling import select_surrogate_candidates
from dgbt.kernels.surrogates import LEFT, MISSING, RIGHT, count_agreement, write_surrogates
from dgbt.shard.node_table import NodeTable
from dgbt.utils.arrays import Array

MAX_SURROGATES = 5

type HistogramBuilder = Callable[[Array, Array], Array]  # takes node ids and their bundle masks


def add_surrogate_splits(
    table: NodeTable, batch: SearchBatch, context: GrowerContext, build_histograms: HistogramBuilder
) -> Array:
    """Add surrogates to the splits of the nodes in `batch` and their derived siblings. Returns the ids with splits."""
    sibling_ids = table.nodes["derived_sibling"][batch.node_ids]
    sibling_ids = sibling_ids[sibling_ids >= 0]
    sibling_slots = table.nodes["cache_slot"][sibling_ids]
    searched_ids = np.append(batch.node_ids, sibling_ids)
    count_channels = np.concatenate([batch.histograms[:, -1], batch.histogram_cache[sibling_slots, -1]])
    has_split = table.nodes["n_children"][searched_ids] > 0
    node_ids: Array = searched_ids[has_split]
    if len(node_ids) == 0:
        return node_ids

    _divert_missing_rows(table, node_ids)
    feature_masks = np.zeros((len(node_ids), len(context.features)), np.bool_)
    bundle_masks = np.zeros((len(node_ids), len(context.bundles)), np.bool_)
    select_surrogate_candidates(node_ids, table.nodes, context, feature_masks, bundle_masks)
    counts = _count_rows_by_branch(table, node_ids, count_channels[has_split], bundle_masks, context, build_histograms)
    surrogate_features = _rank_surrogates(table, node_ids, counts, feature_masks, context)
    _link_surrogates(table, node_ids, surrogate_features, counts, context)
    return node_ids


def _append_surrogate_nodes(table: NodeTable, n_nodes: int) -> Array:
    """Append `n_nodes` nodes that are outside the trees, and return their ids."""
    surrogate_ids = len(table.nodes) + np.arange(n_nodes)
    table.resize(len(table.nodes) + n_nodes, len(table.level_to_child))
    table.nodes["id"][surrogate_ids] = surrogate_ids
    table.nodes["cache_slot"][surrogate_ids] = -1
    return surrogate_ids


def _divert_missing_rows(table: NodeTable, node_ids: Array) -> None:
    """Make a new surrogate node the `missing_node` of each of `node_ids`, and schedule the routing of their rows."""
    surrogate_ids = _append_surrogate_nodes(table, len(node_ids))
    nodes = table.nodes
    nodes["tree"][surrogate_ids] = nodes["tree"][node_ids]
    nodes["parent"][surrogate_ids] = node_ids
    nodes["missing_node"][node_ids] = surrogate_ids
    nodes["route_state"][node_ids] = ROUTE_PENDING


def _count_rows_by_branch(
    table: NodeTable,
    node_ids: Array,
    count_channels: Array,
    bundle_masks: Array,
    context: GrowerContext,
    build_histograms: HistogramBuilder,
) -> Array:
    """Return the `counts` that `kernels.surrogates` takes, given the last histogram channel of each of `node_ids`.

    The counts of the smaller child and of the missing rows are built, and those of the larger child are derived.
    """
    nodes, count_mask = table.nodes, context.params["count_mask"]
    left_ids = nodes["first_child"][node_ids]
    smaller_branch = np.where(nodes["n_rows"][left_ids + 1] < nodes["n_rows"][left_ids], RIGHT, LEFT)
    requested_ids = np.concatenate([left_ids + smaller_branch, nodes["missing_node"][node_ids]])
    histograms = build_histograms(requested_ids, np.tile(bundle_masks, (2, 1)))
    smaller_counts, missing_counts = np.split(histograms[:, -1] & count_mask, 2)

    counts = np.empty((len(node_ids), 3, count_channels.shape[1]), np.int64)
    node_indices = np.arange(len(node_ids))
    counts[node_indices, smaller_branch] = smaller_counts
    counts[node_indices, 1 - smaller_branch] = (count_channels & count_mask) - smaller_counts - missing_counts
    counts[:, MISSING] = missing_counts
    return counts


def _rank_surrogates(
    table: NodeTable, node_ids: Array, counts: Array, feature_masks: Array, context: GrowerContext
) -> Array:
    """Return up to MAX_SURROGATES features for each of `node_ids`, in descending order of agreement, padded with -1.

    A surrogate must agree with the primary split on more rows than the rule that sends all rows to the larger child.
    """
    agreement = np.empty(feature_masks.shape, np.int64)
    # As a surrogate, a monotone feature would have an unconstrained effect.
    count_agreement(counts, context.features, feature_masks & (context.monotone_signs == 0), agreement)
    surrogate_features = np.argsort(-agreement, axis=1, kind="stable")[:, :MAX_SURROGATES].copy()

    left_ids, row_counts = table.nodes["first_child"][node_ids], table.nodes["n_rows"]
    majority_agreement = np.maximum(row_counts[left_ids], row_counts[left_ids + 1])
    surrogate_agreement = np.take_along_axis(agreement, surrogate_features, axis=1)
    surrogate_features[surrogate_agreement <= majority_agreement[:, None]] = -1
    return surrogate_features


def _link_surrogates(
    table: NodeTable, node_ids: Array, surrogate_features: Array, counts: Array, context: GrowerContext
) -> None:
    """Write the surrogates of `node_ids` to `table`, and schedule the routing of the missing rows through them."""
    is_surrogate = surrogate_features >= 0
    first_surrogate_ids = table.nodes["missing_node"][node_ids]
    n_nodes, level_table_size = len(table.nodes), len(table.level_to_child)
    other_surrogate_ids = _append_surrogate_nodes(table, int(is_surrogate[:, 1:].sum()))

    n_bins = context.features["n_bins"]
    max_new_levels = n_bins[surrogate_features].sum() + n_bins[table.nodes["feature"][node_ids]].sum()
    table.resize(len(table.nodes), level_table_size + max_new_levels)
    level_table_size = write_surrogates(
        node_ids, surrogate_features, counts, context, table.nodes, n_nodes, table.level_to_child, level_table_size
    )
    table.resize(len(table.nodes), level_table_size)

    table.nodes["route_state"][np.append(first_surrogate_ids, other_surrogate_ids)] = ROUTE_PENDING
    table.n_pending_steps = int(is_surrogate.sum(axis=1).max(initial=1))
