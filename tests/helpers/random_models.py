"""Random models and tables, and a slow reference implementation of prediction."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from dgbt.data.schema import Input, Schema
from dgbt.data.sort_keys import from_sort_keys, to_sort_keys
from dgbt.features.pipeline import FeaturePipeline
from dgbt.model.model import Model
from dgbt.model.tree import LEVEL_DTYPE, NODE_DTYPE, SPLIT_DTYPE, Tree

INPUTS = (
    Input("single", "float", "float32"),
    Input("double", "float", "float64"),
    Input("a b", "integer", "int64"),
    Input("huge", "integer", "uint64"),
    Input("flag", "boolean", "uint8"),
    Input("colour", "text", "int64", levels=("", "<b>", "blue", "nan", "red")),
    Input("town", "text", "int64", levels=tuple(f"town {number:02}" for number in range(40))),
    Input("code", "integer", "int64", levels=(-3, 7, 2**53 + 1)),
    Input("bits", "boolean", "uint8", length=11),
    Input("vector", "float", "float32", length=2),
)


def _make_boundary_floats(dtype):
    """Return some finite values, the adjacent floats on both sides of each, and both infinities."""
    finite = np.array([-2.5, 0, 0.1, 1, 20180130], dtype)
    adjacent = [*np.nextafter(finite, np.inf), *np.nextafter(finite, -np.inf)]
    return np.unique([-np.inf, *finite, *adjacent, np.inf]).astype(dtype)


# By storage type: the values that both thresholds and table values are sampled from.
VALUES = {
    "float32": _make_boundary_floats(np.float32),
    "float64": _make_boundary_floats(np.float64),
    "int64": np.array([-(2**63), -1, 0, 1, 2, 2**53, 2**53 + 1, 2**63 - 1]),
    "uint64": np.array([0, 1, 2**63 - 1, 2**63, 2**64 - 1], np.uint64),
    "uint8": np.array([0, 1], np.uint8),
}


def make_random_tree(rng, schema, depth=4, multiway=False, surrogates=False, values=VALUES, leaf_probability=0.15):
    """Return a valid tree of at most `depth`, with random splits, row counts and values."""
    nodes, splits, levels = [], [], []

    def add_split(feature, n_children, is_flipped):
        column = schema.get_feature_column(feature)
        if column.levels is None:
            splits.append((feature, is_flipped, rng.choice(to_sort_keys(values[column.storage])), 0, 0))
            return
        shuffled_levels = rng.permutation(len(column.levels))
        n_listed = rng.integers(n_children, len(column.levels) + 1)
        branches = rng.permutation(np.arange(n_listed) % n_children)
        splits.append((feature, False, 0, len(levels), n_listed))
        levels.extend(zip(np.sort(shuffled_levels[:n_listed]), branches, strict=True))

    candidate_features = [index for index, feature in enumerate(schema.features) if feature.entry in (0, 1, 10)]
    queue = [(0, 10**7)]  # the depth and row count of each node; it grows during the breadth-first loop
    for node_depth, n_rows in queue:
        if node_depth == depth or n_rows < 50 or rng.random() < leaf_probability:
            nodes.append((0, 0, 0, 0, 0, n_rows, 0, rng.normal()))
            continue
        features = rng.permutation(candidate_features)[: rng.integers(1, 4) if surrogates else 1]
        primary_levels = schema.get_feature_column(features[0]).levels
        is_multiway = multiway and primary_levels and len(features) == 1
        n_children = rng.integers(2, min(len(primary_levels), 6) + 1) if is_multiway else 2
        missing_branch, gain, value = rng.integers(n_children), rng.random(), rng.normal()
        nodes.append((len(queue), n_children, len(splits), len(features), missing_branch, n_rows, gain, value))
        for rank, feature in enumerate(features):
            add_split(feature, n_children, is_flipped=rank > 0 and rng.random() < 0.5)
        child_row_counts = 1 + rng.multinomial(n_rows - n_children, rng.dirichlet([3] * n_children))
        queue.extend((node_depth + 1, row_count) for row_count in child_row_counts)
    return Tree(np.array(nodes, NODE_DTYPE), np.array(splits, SPLIT_DTYPE), np.array(levels, LEVEL_DTYPE))


def make_random_model(
    seed=0, classes=None, n_rounds=6, inputs=INPUTS, offset=None, link=None, transforms=(), **tree_options
):
    """Return a model of the target `y` with random trees. `tree_options` are passed to `make_random_tree`."""
    rng = np.random.default_rng(seed)
    pipeline = FeaturePipeline(Schema(inputs, "y", classes, offset=offset), transforms)
    n_outputs = len(classes) if classes and len(classes) > 2 else 1
    classification_link = "logit" if n_outputs == 1 else "softmax"
    return Model(
        pipeline=pipeline,
        link=link or ("identity" if classes is None else classification_link),
        baseline=rng.normal(size=n_outputs),
        trees=[make_random_tree(rng, pipeline.output_schema, **tree_options) for _ in range(n_rounds * n_outputs)],
        best_round=n_rounds,
        options={"seed": seed},
        history_records=[
            {"round": number, "train_loss": 1 / number, "seconds": 0.1} for number in range(1, n_rounds + 1)
        ],
        summary={},
    )


def get_model_arguments(model):
    """Return the keyword arguments that construct a copy of `model`."""
    return model._get_content()._asdict()


def replace_model_fields(model, schema=None, **arguments):
    """Return a copy of `model` with another input schema or other constructor arguments."""
    if schema is not None:
        arguments["pipeline"] = replace(model.pipeline, input_schema=schema)
    return Model(**get_model_arguments(model) | arguments)


def make_random_table(n_rows, seed=0, inputs=INPUTS, values=VALUES):
    """Return `inputs` and a column `exposure`, for use as an offset.

    The values are equal or adjacent to every threshold, and include nulls, NaN, both zeros and unseen levels.
    """
    rng = np.random.default_rng(seed)

    def make_array(column):
        if column.levels is not None:
            candidates = np.array([*column.levels, "unseen" if column.type == "text" else 99])
        elif column.type == "float":
            candidates = np.array([*values[column.storage], np.nan, -0.0], column.storage)
        else:
            candidates = values[column.storage].astype(bool if column.type == "boolean" else column.storage)
        size = n_rows * (column.length or 1)
        array = pa.array(rng.choice(candidates, size), mask=rng.random(size) < 0.15)
        return array if column.length is None else pa.FixedSizeListArray.from_arrays(array, column.length)

    return pa.table({column.name: make_array(column) for column in inputs} | {"exposure": rng.normal(size=n_rows)})


def select_reference_branch(schema, tree, node, row):
    """Return the branch that `row`, a dict of Python values, takes at the inner `node` of `tree`."""
    for split in tree.splits[node["first_split"] :][: node["n_splits"]]:
        feature = schema.features[split["feature"]]
        column = schema.inputs[feature.input]
        value = row[column.name] if column.length is None else row[column.name][feature.entry]
        if value is None or value != value:
            continue
        if column.levels is None:
            threshold = from_sort_keys(np.array([split["threshold"]]), column.storage).item()
            return int((value > threshold) != split["flipped"])
        for level, branch in tree.levels[split["first_level"] :][: split["n_levels"]].tolist():
            if column.levels[level] == value:
                return branch
    return node["missing"]


def compute_reference_scores(model, table):
    """Return the raw scores of a model with no transforms, of shape (rows, outputs), one row and tree at a time."""
    scores = []
    for row in table.to_pylist():
        row_scores = model.baseline + (row[model.schema.offset] if model.schema.offset else 0)
        for tree_index, tree in enumerate(model.all_trees[: model.best_round * model.n_outputs]):
            node = tree.nodes[0]
            while node["n_children"]:
                node = tree.nodes[node["first_child"] + select_reference_branch(model.schema, tree, node, row)]
            row_scores[tree_index % model.n_outputs] += node["value"]
        scores.append(row_scores)
    return np.array(scores)
