"""Checks of the invariants that the prediction kernels assume, since those check no bounds.

Each check raises ValueError with a clause that completes the sentence "The model file is corrupt: ...".
"""

from collections.abc import Sequence

import numpy as np

from dgbt.data.schema import Input, Schema
from dgbt.data.sort_keys import from_sort_keys, to_sort_keys
from dgbt.kernels.math import MAX_INT64
from dgbt.model.ensemble import TreeEnsemble, concatenate_ranges
from dgbt.model.tree import Tree
from dgbt.objectives.links import get_valid_links
from dgbt.utils.arrays import Array


def require(condition: bool | np.bool_ | Array, message: str) -> None:
    """Raise ValueError with `message` unless `condition` is true, or is an array that is true everywhere."""
    if not (condition.all() if isinstance(condition, np.ndarray) else condition):
        raise ValueError(message)


def check_tree(tree: Tree) -> None:
    """Check the structure of `tree`, whose splits and levels must be stored in the order of its nodes."""
    nodes, splits, levels = tree
    inner_indices = np.flatnonzero(nodes["n_children"])
    inner_nodes = nodes[inner_indices]
    first_children = inner_nodes["first_child"]
    child_counts = inner_nodes["n_children"]
    missing_branches = inner_nodes["missing"]

    require(child_counts >= 2, "a node has fewer than two children")
    require(child_counts.sum() == len(nodes) - 1, "a tree's node count does not match 'n_children'")
    require(first_children > inner_indices, "a node's child does not come after it, as in a cycle")
    children = np.sort(concatenate_ranges(first_children, child_counts))
    require(children == np.arange(1, len(nodes)), "a child is out of range, or has two parents")
    require((missing_branches >= 0) & (missing_branches < child_counts), "a branch for missing values is out of range")
    require(inner_nodes["n_splits"] >= 1, "a node has children but no split")
    require(inner_nodes["n_splits"].sum() == len(splits), "a tree's split count does not match 'n_splits'")
    require(np.isfinite(nodes["value"]), "a node's value is not finite")
    require(nodes["n_rows"] >= 0, "a node's row count is negative")

    is_nominal = splits["n_levels"] > 0
    branch_counts = np.repeat(child_counts, inner_nodes["n_splits"])
    require(is_nominal | (branch_counts == 2), "an ordered split has more than two branches")
    if len(levels):
        branch_limits = np.repeat(branch_counts, splits["n_levels"])
        require((levels["branch"] >= 0) & (levels["branch"] < branch_limits), "a level's branch is out of range")
        previous_levels = np.roll(levels["level"], 1)
        previous_levels[splits["first_level"][is_nominal]] = -1
        require(levels["level"] > previous_levels, "a split's levels are not in ascending order")


def check_model(output_schema: Schema, link: str, baseline: Array, trees: Sequence[Tree], best_round: int) -> None:
    """Check that the components of a model are consistent. Each of `trees` must have passed `check_tree`."""
    n_classes = len(output_schema.classes or ())
    require(link in get_valid_links(n_classes), f"link={link!r} is not valid for {n_classes} classes")
    n_outputs = n_classes if link == "softmax" else 1
    require(baseline.shape == (n_outputs,), "the baseline has the wrong length")
    require(np.isfinite(baseline), "the baseline is not finite")
    n_rounds, n_extra_trees = divmod(len(trees), n_outputs)
    require(n_extra_trees == 0, "the last round lacks trees")
    require(0 <= best_round <= n_rounds, f"best_round={best_round!r} is out of range")

    ensemble = TreeEnsemble.from_trees(trees)
    features = ensemble.features
    require((features >= 0) & (features < len(output_schema.features)), "a split's feature is out of range")
    columns = [output_schema.get_feature_column(index) for index in features.tolist()]
    _check_levels(ensemble, columns)
    _check_thresholds(ensemble, columns)


def _check_levels(ensemble: TreeEnsemble, columns: Sequence[Input]) -> None:
    """Check that exactly the splits on nominal columns list levels. `columns` is parallel to `ensemble.features`."""
    splits = ensemble.splits
    level_counts = np.array([-1 if column.levels is None else len(column.levels) for column in columns], np.int64)
    level_limits = level_counts[splits["feature"]]
    is_nominal = splits["n_levels"] > 0
    require(is_nominal == (level_limits >= 0), "a split is of the wrong kind for its column")
    last_level_indices = (splits["first_level"] + splits["n_levels"] - 1)[is_nominal]  # levels are ascending
    require(ensemble.levels["level"][last_level_indices] < level_limits[is_nominal], "a level is out of range")


def _check_thresholds(ensemble: TreeEnsemble, columns: Sequence[Input]) -> None:
    """Check that each threshold is the sort key of a value of its column's storage type, other than NaN.

    In an integer column of any width, `MAX_INT64` is valid too. It separates the present values from the missing ones.
    """
    splits = ensemble.splits
    is_ordered = splits["n_levels"] == 0
    split_storages = np.array([column.storage for column in columns], str)[splits["feature"]]
    for storage in {column.storage for column in columns}:
        sort_keys = splits["threshold"][is_ordered & (split_storages == storage)]
        with np.errstate(all="ignore"):
            values = from_sort_keys(sort_keys, storage)
            is_valid = (to_sort_keys(values) == sort_keys) & ~np.isnan(values)
        if values.dtype.kind != "f":
            is_valid |= sort_keys == MAX_INT64
        require(is_valid, f"a threshold is not a {storage} value")
