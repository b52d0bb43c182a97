"""Enforcing monotone constraints on leaf values.

The split search already respects the constraints, but a leaf's final value can differ from the one that the search
assumed: it may come from other rows, from a quantile or from a line search.
"""

import numpy as np

from dgbt.shard.node_table import NodeTable
from dgbt.utils.arrays import Array

_LOWER, _UPPER = range(2)


def enforce_monotonicity(table: NodeTable, monotone_signs: Array, leaf_ids: Array, leaf_values: Array) -> Array:
    """Return the `leaf_values` of the nodes `leaf_ids` in `table`, clipped so that the trees are monotone.

    At each split on a feature with a nonzero sign, the midpoint of the two children's mean values bounds the leaves
    of one child from above and those of the other from below.
    """
    nodes = table.nodes
    inner_nodes = nodes[nodes["n_children"] > 0][["id", "first_child", "n_children", "feature"]].tolist()

    row_counts, value_sums = np.zeros((2, len(nodes)))
    row_counts[leaf_ids] = nodes["n_rows"][leaf_ids]
    value_sums[leaf_ids] = row_counts[leaf_ids] * leaf_values
    for node_id, first_child, n_children, _ in reversed(inner_nodes):
        children = slice(first_child, first_child + n_children)
        row_counts[node_id] = sum(row_counts[children])
        value_sums[node_id] = sum(value_sums[children])

    bounds = np.tile([-np.inf, np.inf], (len(nodes), 1))
    for node_id, left, n_children, feature in inner_nodes:
        bounds[left : left + n_children] = bounds[node_id]
        if monotone_signs[feature] and row_counts[node_id]:
            right = left + 1
            lower, upper = bounds[node_id, _LOWER], bounds[node_id, _UPPER]
            left_mean = min(max(value_sums[left] / row_counts[left], lower), upper)
            right_mean = min(max(value_sums[right] / row_counts[right], lower), upper)
            midpoint = left_mean / 2 + right_mean / 2
            lower_child, upper_child = (left, right) if monotone_signs[feature] > 0 else (right, left)
            bounds[lower_child, _UPPER] = midpoint
            bounds[upper_child, _LOWER] = midpoint
    return np.asarray(np.clip(leaf_values, bounds[leaf_ids, _LOWER], bounds[leaf_ids, _UPPER]))
