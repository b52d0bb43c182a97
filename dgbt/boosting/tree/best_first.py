"""Best-first growth under `max_leaves` and `max_nodes`, without a round trip to the shards for each split.

The grower replays best-first growth on the splits that it knows, expands all selected splits in one batch, and
repeats. When no selected split is left to expand, it prunes the splits that were not selected.
"""

import heapq
from typing import NamedTuple

import numpy as np

from dgbt.utils.arrays import Array


class SplitSelection(NamedTuple):
    """The result of `select_best_splits`. It is final if `unexpanded_ids` is empty."""

    selected_ids: list[int]  # the nodes whose splits fit the limits, given the splits that are known
    unexpanded_ids: list[int]  # those among them whose children's splits are unknown and could change the selection


def select_best_splits(nodes: Array, n_trees: int, max_leaves: float, max_nodes: float) -> SplitSelection:
    """Select splits of `nodes` in descending order of gain, until each tree has `max_leaves` or `max_nodes`.

    A final selection equals the result of splitting one node at a time. Ties are broken by `rng_key`, because node ids
    depend on the order of growth.
    """
    gains = nodes["gain"].tolist()
    rng_keys = nodes["rng_key"].tolist()
    first_children = nodes["first_child"].tolist()
    child_counts = nodes["n_children"].tolist()
    is_expanded = nodes["is_expanded"].tolist()

    selected_ids, unexpanded_ids = [], []
    for root_id in range(n_trees):
        heap = [(0.0, 0, root_id)] if child_counts[root_id] else []
        n_leaves, n_nodes = 1, 1
        while heap:
            _, _, node_id = heapq.heappop(heap)
            n_children = child_counts[node_id]
            if n_leaves + n_children - 1 > max_leaves or n_nodes + n_children > max_nodes:
                continue  # a split with fewer children may still fit
            n_leaves += n_children - 1
            n_nodes += n_children
            selected_ids.append(node_id)
            if n_leaves == max_leaves or n_nodes + 2 > max_nodes:
                break
            if not is_expanded[node_id]:
                unexpanded_ids.append(node_id)
            for child_id in range(first_children[node_id], first_children[node_id] + n_children):
                if child_counts[child_id]:
                    heapq.heappush(heap, (-gains[child_id], rng_keys[child_id], child_id))
    return SplitSelection(selected_ids, unexpanded_ids)


def prune_unselected_splits(nodes: Array, selected_ids: list[int]) -> None:
    """Remove the split of every node that is not in `selected_ids`. The children stay in `nodes`, outside the trees."""
    is_selected = np.zeros(len(nodes), np.bool_)
    is_selected[selected_ids] = True
    nodes["n_children"] *= is_selected
