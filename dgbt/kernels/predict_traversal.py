"""Prediction by traversal: each row descends each tree, one node at a time.

Traversal handles trees of any shape and has no setup cost. `predict_bitvector` is faster for many rows.

`nodes`, `splits` and `levels` are the arrays of a `TreeEnsemble`, with the dtypes of `dgbt.model.tree`. `pointers`
has a COLUMN_POINTER_DTYPE record for each feature, indexed by a split's `feature`.
"""

from typing import Any

import numpy as np

from dgbt.kernels.arrays import Array
from dgbt.kernels.column_access import read_sort_key
from dgbt.kernels.jit import jit_inline, jit_kernel

# The `nodes`, `splits`, `levels` and `child_fractions` of a `TreeEnsemble`.
type EnsembleArrays = tuple[Array, Array, Array, Array]

_TILE_ROWS = 256  # rows that descend one tree before the next tree starts, so that both stay in the CPU cache


@jit_inline
def select_branch(node: Any, splits: Array, levels: Array, pointers: Array, row: int) -> Any:
    """Return the int32 index, among the children of the inner node `node`, of the child that `row` goes to.

    The primary split is tried first, then each surrogate. A split is skipped if its feature is missing in the row, or
    if it does not list the row's level. If every split is skipped, the row takes the branch `node.missing`.
    """
    for split_index in range(node.first_split, node.first_split + node.n_splits):
        split = splits[np.uint64(split_index)]
        key, is_present = read_sort_key(pointers[np.uint32(split.feature)], row)
        if not is_present:
            continue
        if split.n_levels == 0:
            return np.int32((key > split.threshold) != split.flipped)
        # Branchless binary search for the last of the split's ascending levels that is at most `key`.
        low = np.uint32(split.first_level)
        n_candidates = np.uint32(split.n_levels)
        while n_candidates > 1:
            half = np.uint32(n_candidates >> 1)
            low = np.uint32(low + half * (levels[np.uint32(low + half)].level <= key))
            n_candidates = np.uint32(n_candidates - half)
        if levels[low].level == key:
            return levels[low].branch
    return node.missing


@jit_kernel
def predict_by_traversal(
    roots: Array, nodes: Array, splits: Array, levels: Array, first_tree: int, pointers: Array, scores: Array
) -> None:
    """Add each row's leaf value in each tree to `scores`, a float64 array of shape (outputs, rows).

    `roots` holds the root node indices of consecutive trees, of which the first is tree `first_tree` of the ensemble.
    Tree `t` adds to output `t % n_outputs`. Each row's values are added in tree order, as in `predict_by_bitvectors`,
    so the two kernels give identical scores.
    """
    n_outputs, n_rows = scores.shape
    for tile_start in range(0, n_rows, _TILE_ROWS):
        for tree in range(len(roots)):
            output = (first_tree + tree) % n_outputs
            for row in range(tile_start, min(tile_start + _TILE_ROWS, n_rows)):
                node = nodes[roots[tree]]
                while node.n_children:
                    node = nodes[np.uint32(node.first_child + select_branch(node, splits, levels, pointers, row))]
                scores[output, row] += node.value
