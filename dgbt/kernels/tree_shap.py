"""Exact path-dependent TreeSHAP, computed by quadrature in one depth-first pass over each tree.

Fix a row and a leaf. For each feature on the path to the leaf, define:

- `a`, which is 1 if the row *matches* the path at all of the splits on that feature, and otherwise 0;
- `b`, the feature's *cover*: the product of the fractions of training rows that follow the path at those splits;
- the feature's *factor*, f(t) = a t + b (1 - t).

The leaf contributes to the feature's Shapley value its own value times

    the integral from 0 to 1 of (a - b) / f(t) * P(t) dt,

where P(t) is the product of the factors of all features on the path. The integrand is a polynomial, so Gauss-Legendre
quadrature is exact.

P(t) is updated on the way down the tree. The sum of value * P(t) over the leaves of each subtree is accumulated on the
way up, where each edge credits its feature for all of those leaves at once. If a feature occurs at several edges of a
path, each edge subtracts the term that the previous one adds, so only the deepest counts for a leaf. The cost is
linear in the number of nodes. Every innermost loop runs over a tile of rows, so that it vectorizes.

A node counts as a split on its primary feature, even if a surrogate routes the row.
"""

from typing import Any, NamedTuple

import numpy as np

from dgbt.kernels.arrays import Array
from dgbt.kernels.column_access import read_sort_key
from dgbt.kernels.jit import jit_inline, jit_kernel
from dgbt.kernels.predict_traversal import EnsembleArrays, select_branch

_MAX_TILE_ROWS = 256
_MAX_WORKSPACE_ITEMS = 1 << 21  # in one workspace array; very deep or wide models get a smaller tile
_MAX_TABLE_LEVELS_PER_ROW = 16  # above this, a binary search for each row is faster than filling a lookup table

# A node on the current path, with the state of the feature of the edge that leads to it.
_PATH_ENTRY_DTYPE = np.dtype(
    [
        ("node", np.int64),
        ("next_branch", np.int64),  # the next child to visit
        ("previous_depth", np.int64),  # of the nearest ancestor that an edge on the same feature leads to, or 0
        ("cover", np.float64),  # the feature's `b`, from the root to this node
    ]
)


class _Workspace(NamedTuple):
    """The state of the depth-first pass for one tile of rows.

    Depth 0 is the root. It also represents a feature that is not on the path yet: its cover, products and match flags
    are always 1.
    """

    path: Array  # (depths,) of _PATH_ENTRY_DTYPE
    feature_depths: Array  # (features,) the deepest path entry that an edge on each feature leads to, or 0
    level_to_branch: Array  # (max_levels + 2,) scratch lookup table of a nominal split, indexed by level + 1
    products: Array  # (depths, points, rows) P(t) from the root to each path entry
    subtree_sums: Array  # (depths, points, rows) the sum of value * P(t) over the visited leaves below each entry
    branches: Array  # (depths, rows) the branch that each row takes at each entry
    matches: Array  # (depths, rows) `a` of the feature of the edge that leads to each entry
    contributions: Array  # (features, rows) the SHAP values so far


class _EdgeArrays(NamedTuple):
    """The workspace rows that `_credit_edge` uses for one edge and one quadrature point. Each has shape (rows,)."""

    matched_before: Array  # `a` of the edge's feature above the edge
    matches: Array  # `a` of the edge's feature, including the edge
    child_sums: Array
    parent_sums: Array
    contributions: Array  # of the edge's feature


@jit_inline
def _select_branches(
    node: Any, splits: Array, levels: Array, pointers: Array, first_row: int, level_to_branch: Array, branches: Array
) -> None:
    """Fill `branches` with the result of `select_branch` for each row, using faster loops for a single split."""
    split = splits[node.first_split]
    pointer = pointers[split.feature]
    missing_branch, threshold, flipped = node.missing, split.threshold, split.flipped
    n_rows = len(branches)
    if node.n_splits > 1 or split.n_levels > _MAX_TABLE_LEVELS_PER_ROW * n_rows:
        for row in range(n_rows):
            branches[row] = select_branch(node, splits, levels, pointers, first_row + row)
    elif split.n_levels == 0:
        for row in range(n_rows):
            key, is_present = read_sort_key(pointer, first_row + row)
            branches[row] = np.int32((key > threshold) != flipped) if is_present else missing_branch
    else:
        # `branches` first holds each row's table index. Only those entries are reset, since the table may be large.
        for row in range(n_rows):
            level, _ = read_sort_key(pointer, first_row + row)
            branches[row] = min(level + 1, len(level_to_branch) - 1)
            level_to_branch[np.uint32(branches[row])] = missing_branch
        for index in range(split.first_level, split.first_level + split.n_levels):
            entry = levels[np.uint32(index)]
            level_to_branch[np.uint32(entry.level + 1)] = entry.branch
        for row in range(n_rows):
            branches[row] = level_to_branch[np.uint32(branches[row])]


@jit_inline
def _extend_products(
    previous_cover: float,
    child_fraction: float,
    t: float,
    matched_before: Array,
    matches: Array,
    parent_products: Array,
    child_products: Array,
) -> None:
    """Compute P(t) below an edge from P(t) above it, by replacing the factor of the edge's feature.

    The edge multiplies the feature's cover by `child_fraction`. The ratio of the new factor to the old one depends on
    whether the row still matches the path, diverges from it at this edge, or diverged earlier.
    """
    old_matching_factor = t + previous_cover * (1 - t)
    new_diverged_factor = previous_cover * child_fraction * (1 - t)
    matching_ratio = (t + new_diverged_factor) / old_matching_factor
    diverging_ratio = new_diverged_factor / old_matching_factor
    for row in range(len(child_products)):
        ratio = matching_ratio if matches[row] else diverging_ratio if matched_before[row] else child_fraction
        child_products[row] = parent_products[row] * ratio


@jit_inline
def _credit_edge(
    previous_cover: float, cover: float, t: float, quadrature_weight: float, scale: float, edge: _EdgeArrays
) -> None:
    """Credit an edge's feature for the leaves below it, and add `child_sums * scale` to the parent's sums.

    The coefficient is (a - b) / f(t) with this edge minus the same term without it, which the previous edge on the
    feature adds for these leaves too. If the row diverged earlier, both terms are -1 / (1 - t) and cancel.
    """
    matched_before, matches, child_sums, parent_sums, contributions = edge
    previous_term = (1 - previous_cover) / (t + previous_cover * (1 - t))
    matching_coefficient = quadrature_weight * ((1 - cover) / (t + cover * (1 - t)) - previous_term)
    diverging_coefficient = quadrature_weight * (-1 / (1 - t) - previous_term)
    for row in range(len(contributions)):
        subtree_sum = child_sums[row] * scale
        parent_sums[row] += subtree_sum
        coefficient = matching_coefficient if matches[row] else diverging_coefficient if matched_before[row] else 0.0
        contributions[row] += subtree_sum * coefficient


@jit_inline
def _explain_tree(
    root: int, ensemble: EnsembleArrays, quadrature: Array, pointers: Array, first_row: int, workspace: _Workspace
) -> None:
    """Add one tree's SHAP values for one tile to `workspace.contributions`. `feature_depths` starts and ends as 0."""
    nodes, splits, levels, child_fractions = ensemble
    path, feature_depths, level_to_branch, products, subtree_sums, branches, matches, contributions = workspace
    path[0].node = root
    path[0].next_branch = 0
    path[0].cover = 1.0
    depth = 0
    while True:
        entry = path[depth]
        node = nodes[entry.node]
        if entry.next_branch < node.n_children:
            # Descend to the next child.
            if entry.next_branch == 0:
                _select_branches(node, splits, levels, pointers, first_row, level_to_branch, branches[depth])
                for point in range(len(quadrature)):
                    for row in range(subtree_sums.shape[2]):
                        subtree_sums[depth, point, row] = 0.0
            branch = entry.next_branch
            feature = splits[node.first_split].feature
            child = path[depth + 1]
            child.node = node.first_child + branch
            child.next_branch = 0
            child.previous_depth = feature_depths[feature]
            previous_cover = path[child.previous_depth].cover
            child_fraction = child_fractions[child.node]
            child.cover = previous_cover * child_fraction
            feature_depths[feature] = depth + 1

            matched_before = matches[child.previous_depth]
            row_branches = branches[depth]
            child_matches = matches[depth + 1]
            for row in range(len(row_branches)):
                child_matches[row] = matched_before[row] & (row_branches[row] == branch)
            for point in range(len(quadrature)):
                _extend_products(
                    previous_cover,
                    child_fraction,
                    quadrature[point, 0],
                    matched_before,
                    child_matches,
                    products[depth, point],
                    products[depth + 1, point],
                )
            entry.next_branch += 1
            depth += 1
        elif depth == 0:
            return
        else:
            # The subtree is complete: return to the parent.
            parent = nodes[path[depth - 1].node]
            feature = splits[parent.first_split].feature
            feature_depths[feature] = entry.previous_depth
            previous_cover = path[entry.previous_depth].cover
            feature_contributions = contributions[feature]
            # The subtree sum of a leaf is its value times its product.
            sums, scale = (subtree_sums, 1.0) if node.n_children else (products, node.value)
            for point in range(len(quadrature)):
                edge = _EdgeArrays(
                    matches[entry.previous_depth],
                    matches[depth],
                    sums[depth, point],
                    subtree_sums[depth - 1, point],
                    feature_contributions,
                )
                _credit_edge(previous_cover, entry.cover, quadrature[point, 0], quadrature[point, 1], scale, edge)
            depth -= 1


@jit_kernel
def add_shap_values(
    roots: Array,
    ensemble: EnsembleArrays,
    max_depth: int,
    max_levels: int,
    quadrature: Array,
    pointers: Array,
    result_indices: Array,
    results: Array,
) -> None:
    """Add the SHAP values of the trees at `roots` to `results`.

    Parameters
    ----------
    roots
        The root node indices of the trees of one output.
    ensemble
        The trees' arrays.
    max_depth
        The maximum number of edges from a root to a leaf.
    max_levels
        The maximum level count of any nominal feature.
    quadrature
        The Gauss-Legendre points and weights on [0, 1], of shape (points, 2). The result is exact if no path has more
        than `2 * points` distinct features.
    pointers
        A COLUMN_POINTER_DTYPE record for each of the ensemble's features.
    result_indices
        For each of the ensemble's features, its index on the first axis of `results`.
    results
        A float64 array whose last axis is the data's rows.
    """
    n_depths = max_depth + 1
    n_points = len(quadrature)
    n_features = len(pointers)
    path = np.zeros(n_depths, _PATH_ENTRY_DTYPE)
    feature_depths = np.zeros(n_features, np.int64)
    level_to_branch = np.empty(max_levels + 2, np.int32)
    items_per_row = max(n_depths * n_points, n_features)
    tile_rows = max(1, min(_MAX_TILE_ROWS, _MAX_WORKSPACE_ITEMS // items_per_row))
    for first_row in range(0, results.shape[1], tile_rows):
        n_rows = min(tile_rows, results.shape[1] - first_row)
        workspace = _Workspace(
            path=path,
            feature_depths=feature_depths,
            level_to_branch=level_to_branch,
            products=np.ones((n_depths, n_points, n_rows)),
            subtree_sums=np.zeros((n_depths, n_points, n_rows)),
            branches=np.empty((n_depths, n_rows), np.int32),
            matches=np.ones((n_depths, n_rows), np.bool_),
            contributions=np.zeros((n_features, n_rows)),
        )
        for root in roots:
            _explain_tree(root, ensemble, quadrature, pointers, first_row, workspace)
        for feature in range(n_features):
            for row in range(n_rows):
                results[result_indices[feature], first_row + row] += workspace.contributions[feature, row]
