"""The growable table that holds the nodes of a round's trees, from their roots to their finished form."""

from typing import NamedTuple

import numpy as np

from dgbt.kernels.buffers import BlockArrays, GrowerBuffers, HistogramBuffers
from dgbt.kernels.dtypes import GrowerContext, NodeArrays
from dgbt.kernels.grow_single_block import grow_single_block
from dgbt.kernels.tree_finalization import flatten_tree, list_leaves
from dgbt.model.tree import LEVEL_DTYPE, NODE_DTYPE, SPLIT_DTYPE, Tree
from dgbt.shard.quantization import GradientQuantization
from dgbt.utils.arrays import Array

_MIN_EXTRA_CAPACITY = 256


class Leaves(NamedTuple):
    """The leaves of all trees in a `NodeTable`."""

    node_ids: Array  # int32: the node id of each leaf
    leaf_by_node: Array  # uint32: for each node that can hold rows, the index of their leaf in `node_ids`


class NodeTable:
    """The nodes of a round's trees while they grow.

    Attributes
    ----------
    nodes, level_to_child
        As in `NodeArrays`. `resize` replaces both, so do not hold a reference to either across that call.
    storage
        The arrays of which those two are prefixes. Their unused capacity is zero.
    n_pending_steps
        The length of the longest chain of splits that rows have yet to be routed through.
    """

    def __init__(self, nodes: Array, level_to_child: Array | None = None) -> None:
        self.nodes = nodes
        self.level_to_child = np.empty(0, np.int32) if level_to_child is None else level_to_child
        self.storage = NodeArrays(self.nodes, self.level_to_child)
        self.n_pending_steps = 1

    def resize(self, n_nodes: int, level_table_size: int) -> None:
        """Set the lengths of `nodes` and `level_to_child`. New nodes are all zero."""
        nodes, level_to_child = self.storage
        if n_nodes > len(nodes) or level_table_size > len(level_to_child):
            nodes, level_to_child = (
                _reserve_capacity(nodes, n_nodes),
                _reserve_capacity(level_to_child, level_table_size),
            )
            self.storage = NodeArrays(nodes, level_to_child)
        self.nodes = nodes[:n_nodes]
        self.level_to_child = level_to_child[:level_table_size]

    def find_leaves(self) -> Leaves:
        """Return the leaves of all trees."""
        leaf_by_node, leaf_ids = np.empty((2, len(self.nodes)), np.int32)
        n_leaves = list_leaves(self.nodes, leaf_by_node, leaf_ids)
        return Leaves(leaf_ids[:n_leaves], leaf_by_node.view(np.uint32))

    def get_gradient_sums(self, node_ids: Array, quantization: GradientQuantization) -> tuple[Array, Array]:
        """Return the gradient sums and the hessian sums of `node_ids` as floats, given the round's `quantization`."""
        return (
            self.nodes["gradient_sum"][node_ids] / quantization.gradient_scale,
            self.nodes["hessian_sum"][node_ids] / quantization.hessian_scale,
        )

    def set_row_counts(self, node_ids: Array, row_counts: Array) -> None:
        """Replace the row counts of `node_ids`, which came from histograms, with `row_counts`."""
        self.nodes["n_rows"][node_ids] = row_counts

    def to_trees(self, n_trees: int, node_values: Array, features: Array) -> tuple[Tree, ...]:
        """Return the finished trees, with `node_values[id]` as each leaf's value. `features` is the bin layout's."""
        queue = np.empty(len(self.nodes), np.int64)
        nodes = np.zeros(len(self.nodes), NODE_DTYPE)
        splits = np.zeros(len(self.nodes), SPLIT_DTYPE)
        levels = np.empty(len(self.level_to_child), LEVEL_DTYPE)
        trees = []
        for root_id in range(n_trees):
            n_nodes, n_splits, n_levels = flatten_tree(
                root_id, self.nodes, node_values, self.level_to_child, features, queue, nodes, splits, levels
            )
            trees.append(Tree(nodes[:n_nodes].copy(), splits[:n_splits].copy(), levels[:n_levels].copy()))
            nodes, splits = nodes[n_nodes:], splits[n_splits:]  # the next tree needs items that are still zero
        return tuple(trees)


def grow_trees_in_block(
    roots: Array,
    context: GrowerContext,
    block: BlockArrays,
    quantization: GradientQuantization,
    histogram_buffers: HistogramBuffers,
    grower_buffers: GrowerBuffers,
) -> NodeArrays:
    """Grow complete trees from `roots` on a `block` that holds all training rows, and return their nodes."""
    table = NodeTable(roots)
    table.resize(len(roots) + 1, 1)  # copies the roots to arrays with extra capacity, which saves kernel calls
    # The kernel returns early if the arrays are full. `batch_size` is then the number of nodes whose splits are
    # pending, and the next call continues with them.
    n_nodes, level_table_size, batch_size = len(roots), 0, 0
    while True:
        n_nodes, level_table_size, batch_size = grow_single_block(
            table.storage,
            n_nodes,
            level_table_size,
            batch_size,
            context,
            block,
            quantization,
            histogram_buffers,
            grower_buffers,
        )
        table.resize(n_nodes, level_table_size)
        if batch_size == 0:
            return NodeArrays(table.nodes, table.level_to_child)


def _reserve_capacity(array: Array, length: int) -> Array:
    """Return `array`, or a zero-padded copy if it is shorter than `length`."""
    if length <= len(array):
        return array
    enlarged = np.zeros(2 * length + _MIN_EXTRA_CAPACITY, array.dtype)
    enlarged.view(np.uint8)[: array.nbytes] = array.view(np.uint8)  # NumPy would copy records one field at a time
    return enlarged
