"""Finding the leaves of grown trees, computing their values, and converting the trees to the model's format."""

from typing import Any

import numpy as np

from dgbt.kernels.arrays import Array
from dgbt.kernels.dtypes import FeatureKind, Record
from dgbt.kernels.jit import jit_inline, jit_no_alloc
from dgbt.kernels.split_gain import Regularization, compute_node_value


@jit_inline
def _is_child(node_id: int, parent: Record) -> Any:
    """Return whether `node_id` is a child of `parent`. A surrogate node or the child of a pruned split is not."""
    return parent.first_child <= node_id < parent.first_child + parent.n_children


@jit_no_alloc
def list_leaves(nodes: Array, leaf_by_node: Array, leaf_ids: Array) -> int:
    """Write the ids of the leaves of all trees to `leaf_ids`, and return their number.

    `leaf_by_node[id]` gets a leaf's index in `leaf_ids`. The nodes below a pruned split get the index of the leaf that
    replaced it, because rows may already have been routed to them. All other nodes hold no rows and get 0.
    """
    n_leaves = 0
    for node in nodes:
        ancestor_leaf = leaf_by_node[node.parent] if node.parent >= 0 else -1
        leaf_by_node[node.id] = ancestor_leaf
        if ancestor_leaf < 0 and node.n_children == 0 and (node.parent < 0 or _is_child(node.id, nodes[node.parent])):
            leaf_by_node[node.id] = n_leaves
            leaf_ids[n_leaves] = node.id
            n_leaves += 1
    for node_id in range(len(nodes)):
        leaf_by_node[node_id] = max(leaf_by_node[node_id], 0)
    return n_leaves


@jit_no_alloc
def compute_newton_steps(gradient_sums: Array, hessian_sums: Array, l1: float, l2: float, out: Array) -> None:
    """Write the regularized Newton step of each leaf to `out`, or 0 if its hessian sum is not positive."""
    regularization = Regularization(l1, l2, -np.inf, np.inf)
    for i in range(len(out)):
        out[i] = compute_node_value(gradient_sums[i], hessian_sums[i], regularization) if hessian_sums[i] > 0 else 0.0


@jit_no_alloc
def flatten_tree(
    root_id: int,
    nodes: Array,
    node_values: Array,
    level_to_child: Array,
    features: Array,
    queue: Array,
    out_nodes: Array,
    out_splits: Array,
    out_levels: Array,
) -> Any:
    """Write the tree at `root_id` to the three arrays of a `model.tree.Tree`, and return their lengths.

    Nodes are written breadth first, so the result does not depend on the order in which they were grown. A leaf's
    value is `node_values[id]`, and an inner node's is the mean over its rows. `out_nodes` must be zeroed. `queue`
    is working memory with an item for each of `nodes`.
    """
    queue[0] = root_id
    n_nodes, n_splits, n_levels = 1, 0, 0
    position = 0
    while position < n_nodes:
        node, out_node = nodes[queue[position]], out_nodes[position]
        position += 1
        out_node.n_rows = node.n_rows
        out_node.value = node_values[node.id]
        if node.n_children == 0:
            continue
        out_node.first_child = n_nodes
        out_node.n_children = node.n_children
        out_node.first_split = n_splits
        out_node.gain = node.gain
        for branch in range(node.n_children):
            queue[n_nodes] = node.first_child + branch
            n_nodes += 1

        # Write the primary split, and then follow the chain of surrogate nodes.
        split_node = node
        has_surrogates = not _is_child(node.missing_node, node)
        while True:
            out_split, feature = out_splits[n_splits], features[split_node.feature]
            out_split.feature = split_node.feature
            out_split.flipped = split_node.is_flipped
            out_split.threshold = split_node.threshold
            out_split.first_level = n_levels
            if feature.kind == FeatureKind.NOMINAL:
                for level in range(feature.n_bins):
                    child = level_to_child[split_node.level_offset + level]
                    # An unlisted level is treated as missing, so without surrogates that branch needs no list.
                    if child >= 0 and (has_surrogates or child != node.missing_node):
                        out_levels[n_levels].level = level
                        out_levels[n_levels].branch = child - node.first_child
                        n_levels += 1
            out_split.n_levels = n_levels - out_split.first_level
            n_splits += 1
            if _is_child(split_node.missing_node, node):
                break
            split_node = nodes[split_node.missing_node]
        out_node.n_splits = n_splits - out_node.first_split
        out_node.missing = split_node.missing_node - node.first_child

    for position in range(n_nodes - 1, -1, -1):  # children come after their parent, so they are complete first
        out_node = out_nodes[position]
        if out_node.n_children:
            out_node.n_rows = 0
            out_node.value = 0.0
            for out_child in out_nodes[out_node.first_child : out_node.first_child + out_node.n_children]:
                out_node.n_rows += out_child.n_rows
                out_node.value += out_child.n_rows * out_child.value
            out_node.value /= out_node.n_rows
    return n_nodes, n_splits, n_levels
