"""Partial dependence by weighted tree traversal (Friedman, 2001), which needs no data."""

import numpy as np

from dgbt.kernels.arrays import Array
from dgbt.kernels.jit import jit_kernel
from dgbt.kernels.predict_traversal import EnsembleArrays, select_branch


@jit_kernel
def add_partial_dependence(
    roots: Array, ensemble: EnsembleArrays, pointers: Array, is_fixed: Array, scores: Array
) -> None:
    """Add each tree's expected value, given the fixed features, to `scores` of shape (outputs, grid points).

    `is_fixed` has a flag for each feature, and `pointers` locates the fixed features' values at each grid point. The
    pointer of any other feature must read as missing, because surrogate splits may use it. At a node whose primary
    feature is fixed, a grid point takes one branch. At any other node it takes all branches, each weighted by its
    fraction of the training rows. Tree `t` adds to output `t % n_outputs`.
    """
    nodes, splits, levels, child_fractions = ensemble
    stack_nodes = np.empty(len(nodes), np.int64)
    stack_weights = np.empty(len(nodes))
    for tree in range(len(roots)):
        for point in range(scores.shape[1]):
            stack_nodes[0] = roots[tree]
            stack_weights[0] = 1.0
            stack_size = 1
            while stack_size:
                stack_size -= 1
                node = nodes[stack_nodes[stack_size]]
                weight = stack_weights[stack_size]
                if node.n_children == 0:
                    scores[tree % len(scores), point] += weight * node.value
                elif is_fixed[splits[node.first_split].feature]:
                    # The child replaces its parent on the stack, and keeps the parent's weight.
                    stack_nodes[stack_size] = node.first_child + select_branch(node, splits, levels, pointers, point)
                    stack_size += 1
                else:
                    for child in range(node.first_child, node.first_child + node.n_children):
                        stack_nodes[stack_size] = child
                        stack_weights[stack_size] = weight * child_fractions[child]
                        stack_size += 1
