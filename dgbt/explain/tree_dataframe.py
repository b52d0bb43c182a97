"""The trees as a pandas frame with a row for each node, which `Model.trees` returns."""

from typing import Any

import numpy as np
import pandas as pd

from dgbt.data.scalars import to_scalars
from dgbt.data.schema import Schema
from dgbt.data.sort_keys import from_sort_keys
from dgbt.model.ensemble import TreeEnsemble
from dgbt.utils.arrays import Array


def build_tree_dataframe(output_schema: Schema, ensemble: TreeEnsemble, n_outputs: int) -> pd.DataFrame:
    """Return a row for each node of `ensemble`, whose splits refer to the features of `output_schema`.

    Node indices in the result count from the root of the node's tree.
    """
    nodes, tree_indices = ensemble.nodes, ensemble.tree_indices
    roots = ensemble.roots[tree_indices]
    is_inner = nodes["n_children"] > 0
    missing_branches = nodes["missing"]
    feature_names = np.array([output_schema.features[index].name for index in ensemble.features], object)
    split_names = feature_names[ensemble.splits["feature"]]
    split_thresholds = _decode_thresholds(output_schema, ensemble)
    thresholds = _select_primary_values(ensemble, split_thresholds)
    has_only_float_thresholds = all(type(value) is float for value in thresholds if value is not None)
    class_column = {"class": pd.Index(output_schema.classes).take(tree_indices % n_outputs)} if n_outputs > 1 else {}
    return pd.DataFrame(
        {
            "tree": tree_indices,
            "round": tree_indices // n_outputs + 1,
            **class_column,
            "node": np.arange(len(nodes)) - roots,
            "parent": np.where(ensemble.parents < 0, -1, ensemble.parents - roots),
            "depth": ensemble.depths,
            "levels": _list_child_levels(output_schema, ensemble),
            "feature": _select_primary_values(ensemble, split_names),
            "threshold": pd.Series(thresholds, dtype=float if has_only_float_thresholds else object),
            "first_child": np.where(is_inner, nodes["first_child"] - roots, -1),
            "missing_child": np.where(is_inner, nodes["first_child"] + missing_branches - roots, -1),
            "surrogates": _list_surrogates(output_schema, ensemble, split_names, split_thresholds),
            "n_rows": nodes["n_rows"],
            "gain": np.where(is_inner, nodes["gain"], np.nan),
            "value": nodes["value"],
        }
    )


def _select_primary_values(ensemble: TreeEnsemble, split_values: Array) -> Array:
    """Return, for each node, the element of `split_values` for its primary split, or None for a leaf."""
    node_values = np.full(len(ensemble.nodes), None, object)
    node_values[ensemble.inner_nodes] = split_values[ensemble.nodes["first_split"][ensemble.inner_nodes]]
    return node_values


def _decode_thresholds(schema: Schema, ensemble: TreeEnsemble) -> Array:
    """Return each split's threshold as a scalar of its column's type, or None for a nominal split."""
    splits = ensemble.splits
    thresholds = np.full(len(splits), None, object)
    group_ends = np.cumsum(np.bincount(splits["feature"]))
    splits_by_feature = np.split(np.argsort(splits["feature"]), group_ends)[:-1]
    for feature, split_indices in zip(ensemble.features, splits_by_feature, strict=True):
        column = schema.get_feature_column(feature)
        if column.levels is None:
            values = from_sort_keys(splits["threshold"][split_indices], column.storage)
            thresholds[split_indices] = to_scalars(column, values)
    return thresholds


def _list_child_levels(schema: Schema, ensemble: TreeEnsemble) -> Array:
    """Return, for each node, the levels that its parent's primary split routes to it, or None if it lists none."""
    child_levels = np.full(len(ensemble.nodes), None, object)
    nominal_nodes = ensemble.inner_nodes[ensemble.primary_splits["n_levels"] > 0]
    for node in ensemble.nodes[nominal_nodes]:
        for branch in range(node["n_children"]):
            levels = _get_branch_levels(schema, ensemble, node["first_split"], branch)
            child_levels[node["first_child"] + branch] = levels or None
    return child_levels


def _list_surrogates(schema: Schema, ensemble: TreeEnsemble, split_names: Array, split_thresholds: Array) -> Array:
    """Return, for each node, a tuple (feature name, operator, operand) for each surrogate, or None if it has none."""

    def describe_split(index: int) -> tuple[str, str, Any]:
        split = ensemble.splits[index]
        if split["n_levels"]:
            levels_by_branch = tuple(_get_branch_levels(schema, ensemble, index, branch) for branch in (0, 1))
            return split_names[index], "levels", levels_by_branch
        return split_names[index], ">" if split["flipped"] else "<=", split_thresholds[index]

    surrogates = np.full(len(ensemble.nodes), None, object)
    for node_index in np.flatnonzero(ensemble.nodes["n_splits"] > 1):
        node = ensemble.nodes[node_index]
        surrogate_indices = range(node["first_split"] + 1, node["first_split"] + node["n_splits"])
        surrogates[node_index] = tuple(map(describe_split, surrogate_indices))
    return surrogates


def _get_branch_levels(schema: Schema, ensemble: TreeEnsemble, split_index: int, branch: int) -> tuple[Any, ...]:
    """Return the levels that the nominal split at `split_index` routes to `branch`."""
    split = ensemble.splits[split_index]
    column_levels = schema.get_feature_column(ensemble.features[split["feature"]]).levels or ()
    listed_levels = ensemble.levels[split["first_level"] :][: split["n_levels"]]
    level_indices = listed_levels["level"][listed_levels["branch"] == branch]
    return tuple(map(column_levels.__getitem__, level_indices.tolist()))
