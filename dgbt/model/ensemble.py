"""Many trees concatenated into one set of arrays, so that NumPy and kernels process them all in one call."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dgbt.model.tree import LEVEL_DTYPE, NODE_DTYPE, SPLIT_DTYPE, Tree
from dgbt.utils.arrays import Array


def compute_offsets(counts: Array) -> Array:
    """Return the exclusive prefix sums of `counts`: the start of each range, if ranges of these sizes are adjacent."""
    return np.asarray(np.cumsum(counts, dtype=np.int64) - counts)


def concatenate_ranges(starts: Array, counts: Array) -> Array:
    """Return the concatenation of `range(start, start + count)` over all pairs of `starts` and `counts`."""
    return np.asarray(np.repeat(starts - compute_offsets(counts), counts) + np.arange(counts.sum()))


def make_records(dtype: np.dtype[np.void], length: int, **fields: Array | int) -> Array:
    """Return a structured array of `length` records with the values `fields`, and zeros in all other fields."""
    records = np.zeros(length, dtype)
    for name, values in fields.items():
        records[name] = values
    return records


def concatenate_records(arrays: Sequence[Array], dtype: np.dtype[np.void]) -> tuple[Array, Array]:
    """Return a writable concatenation of the structured `arrays`, and the length of each."""
    # Joining the bytes is faster than np.concatenate, which copies field by field.
    data = bytearray().join(np.ascontiguousarray(array, dtype).data for array in arrays)
    return np.frombuffer(data, dtype), np.array([len(array) for array in arrays], np.int64)


@dataclass(frozen=True)
class TreeEnsemble:
    """The arrays of `Tree`, concatenated over several trees, with indices that count over all of them.

    Attributes
    ----------
    roots
        The index of each tree's root in `nodes`.
    nodes, splits, levels
        As in `Tree`, except that a split's `feature` is an index into `features`.
    features
        The ascending indices of the features that any split reads.
    """

    roots: Array
    nodes: Array
    splits: Array
    levels: Array
    features: Array

    @classmethod
    def from_trees(cls, trees: Sequence[Tree]) -> Self:
        """Concatenate `trees`, which are copied."""
        nodes, node_counts = concatenate_records([tree.nodes for tree in trees], NODE_DTYPE)
        splits, split_counts = concatenate_records([tree.splits for tree in trees], SPLIT_DTYPE)
        levels, level_counts = concatenate_records([tree.levels for tree in trees], LEVEL_DTYPE)
        roots = compute_offsets(node_counts)
        nodes["first_child"] += np.repeat(roots, node_counts)
        nodes["first_split"] += np.repeat(compute_offsets(split_counts), node_counts)
        splits["first_level"] += np.repeat(compute_offsets(level_counts), split_counts)
        features, splits["feature"] = np.unique(splits["feature"], return_inverse=True)
        return cls(roots, nodes, splits, levels, features)

    @cached_property
    def tree_indices(self) -> Array:
        """The index of each node's tree."""
        return np.repeat(np.arange(len(self.roots)), np.diff(self.roots, append=len(self.nodes)))

    @cached_property
    def inner_nodes(self) -> Array:
        """The indices of the nodes that are not leaves."""
        return np.flatnonzero(self.nodes["n_children"])

    @cached_property
    def primary_splits(self) -> Array:
        """The primary split of each of `inner_nodes`."""
        return np.asarray(self.splits[self.nodes["first_split"][self.inner_nodes]])

    @cached_property
    def nodes_by_depth(self) -> list[Array]:
        """The indices of the nodes at each depth, starting with `roots`."""
        nodes_by_depth = [self.roots]
        while True:
            parents = nodes_by_depth[-1]
            children = concatenate_ranges(self.nodes["first_child"][parents], self.nodes["n_children"][parents])
            if not len(children):
                return nodes_by_depth
            nodes_by_depth.append(children)

    @property
    def max_depth(self) -> int:
        """The depth of the deepest leaf. A root has depth 0."""
        return len(self.nodes_by_depth) - 1

    @cached_property
    def depths(self) -> Array:
        """The depth of each node."""
        depths = np.zeros(len(self.nodes), np.int64)
        for depth, nodes in enumerate(self.nodes_by_depth):
            depths[nodes] = depth
        return depths

    @cached_property
    def parents(self) -> Array:
        """The index of each node's parent, or -1 for a root."""
        child_counts = self.nodes["n_children"]
        children = concatenate_ranges(self.nodes["first_child"], child_counts)
        parents = np.full(len(self.nodes), -1)
        parents[children] = np.repeat(np.arange(len(self.nodes)), child_counts)
        return parents

    @cached_property
    def child_fractions(self) -> Array:
        """Each node's fraction of its parent's training rows, or 1 for a root. Siblings with no rows divide equally."""
        row_counts = self.nodes["n_rows"].astype(np.float64)
        sibling_groups = self.parents + 1
        is_in_empty_group = np.bincount(sibling_groups, row_counts)[sibling_groups] == 0
        row_counts[is_in_empty_group] = 1
        group_row_counts = np.bincount(sibling_groups, row_counts)[sibling_groups]
        return np.where(self.parents < 0, 1.0, row_counts / group_row_counts)

    @property
    def kernel_arrays(self) -> tuple[Array, Array, Array, Array]:
        """The `EnsembleArrays` that the SHAP and partial dependence kernels take."""
        return self.nodes, self.splits, self.levels, self.child_fractions

    @cached_property
    def expected_values(self) -> Array:
        """Each tree's mean leaf value over the rows that it was grown on."""
        row_fractions = self.child_fractions.copy()
        for nodes in self.nodes_by_depth[1:]:
            row_fractions[nodes] *= row_fractions[self.parents[nodes]]
        is_leaf = self.nodes["n_children"] == 0
        return np.bincount(self.tree_indices, row_fractions * self.nodes["value"] * is_leaf)


def get_splits_in_node_order(trees: Tree | TreeEnsemble) -> tuple[Array, Array, Array]:
    """Return the inner nodes, their splits in node order, and those splits' levels in split order.

    Model files and digests use this order, so that they do not depend on the order in which a tree was grown.
    """
    inner_nodes = trees.nodes[trees.nodes["n_children"] > 0]
    splits = trees.splits[concatenate_ranges(inner_nodes["first_split"], inner_nodes["n_splits"])]
    levels = trees.levels[concatenate_ranges(splits["first_level"], splits["n_levels"])]
    return inner_nodes, splits, levels
