"""Reference implementations that the explanation tests compare with."""

import numpy as np
from sklearn.ensemble import GradientBoostingRegressor

from dgbt.data.schema import Input, Schema
from dgbt.data.sort_keys import to_sort_keys
from dgbt.model.tree import LEVEL_DTYPE, NODE_DTYPE, SPLIT_DTYPE, Tree
from tests.helpers.random_models import INPUTS, make_random_model, replace_model_fields, select_reference_branch

# Two ordered and two nominal columns: few enough to enumerate all subsets.
SMALL_INPUTS = (INPUTS[0], INPUTS[2], INPUTS[5], INPUTS[6])


def compute_expected_score(model, row, fixed_features):
    """Return the raw score of `row`, averaging the children of each node whose feature is not in `fixed_features`."""

    def compute_node_mean(tree, node):
        children = tree.nodes[node["first_child"] :][: node["n_children"]]
        if not len(children):
            return node["value"]
        if tree.splits[node["first_split"]]["feature"] in fixed_features:
            return compute_node_mean(tree, children[select_reference_branch(model.schema, tree, node, row)])
        return sum(child["n_rows"] / node["n_rows"] * compute_node_mean(tree, child) for child in children)

    return model.baseline[0] + sum(compute_node_mean(tree, tree.nodes[0]) for tree in model.all_trees)


def fit_scikit_learn_model():
    """Return a scikit-learn booster, its training matrix, and a model with its trees and the features a, b and c."""
    x = np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32)
    booster = GradientBoostingRegressor(n_estimators=8, random_state=0).fit(x, x[:, 0] * x[:, 1] + 2 * x[:, 2])
    schema = Schema(tuple(Input(name, "float", "float64") for name in "abc"), "y", None)
    trees = [_convert_tree(estimator.tree_, booster.learning_rate) for estimator in booster.estimators_[:, 0]]
    model = replace_model_fields(make_random_model(), schema=schema, trees=trees, baseline=[0], best_round=len(trees))
    return booster, x, model


def _convert_tree(tree, learning_rate):
    breadth_first_order = [0]
    for node in breadth_first_order:
        breadth_first_order += [child for child in (tree.children_left[node], tree.children_right[node]) if child >= 0]
    squared_errors = tree.impurity * tree.n_node_samples
    nodes, splits = [], []
    for node in breadth_first_order:
        left, right = tree.children_left[node], tree.children_right[node]
        n_rows, value = tree.n_node_samples[node], learning_rate * tree.value[node].item()
        if left < 0:
            nodes.append((0, 0, 0, 0, 0, n_rows, 0, value))
            continue
        gain = squared_errors[node] - squared_errors[left] - squared_errors[right]
        nodes.append((breadth_first_order.index(left), 2, len(splits), 1, 0, n_rows, gain, value))
        splits.append((tree.feature[node], False, to_sort_keys(tree.threshold[[node]])[0], 0, 0))
    return Tree(np.array(nodes, NODE_DTYPE), np.array(splits, SPLIT_DTYPE), np.zeros(0, LEVEL_DTYPE))
