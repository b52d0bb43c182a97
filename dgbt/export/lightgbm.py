"""Export to LightGBM's text model format.

LightGBM's trees are binary, so a multiway node becomes a chain of binary splits. Each split sends the levels of one
branch to the left. The branch for missing values ends the chain, and so also receives the levels that no split lists.
"""

import json
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from dgbt.data.schema import Input, make_unique_name
from dgbt.data.serialization import scalars_to_json
from dgbt.export.common import (
    UnsupportedExportError,
    convert_threshold_to_double,
    get_branch_levels,
    get_exported_trees,
    get_feature_columns,
)
from dgbt.model.ensemble import compute_offsets
from dgbt.model.model import Model
from dgbt.model.tree import Tree
from dgbt.utils.arrays import Array

# For each link, a LightGBM objective that applies the same one at prediction.
_LINK_OBJECTIVES = {"identity": "regression", "log": "poisson", "logit": "binary sigmoid:1", "softmax": "multiclass"}

# The flags of LightGBM's `decision_type`.
_CATEGORICAL = 1
_MISSING_GOES_LEFT = 2
_NAN_IS_MISSING = 8

_ZERO_THRESHOLD = float(np.float32(1e-35))  # LightGBM reads any value up to this magnitude as zero
_MAX_ROW_COUNT = 2**30  # LightGBM's counts have 32 bits, so larger ones are scaled down
_CATEGORY_TYPES = ("text", "integer", "boolean", "float")
_INVALID_NAME_CHARACTER = re.compile(r'[\s\x00-\x1f",:\[\]{}\\]')


class _BinarySplit(NamedTuple):
    """An inner node of a LightGBM tree. A child is the index of an inner node, or `~leaf_index` for a leaf."""

    feature: int
    gain: float
    threshold: float  # in a categorical split, the index of its bitset
    decision_type: int
    left_child: int
    right_child: int
    value: float
    n_rows: int


def serialize_model(model: Model) -> bytes:
    """Return `model` as a LightGBM model file. Raises UnsupportedExportError if LightGBM cannot represent it."""
    _check_inputs_supported(model)
    columns = get_feature_columns(model.schema)
    objective = _LINK_OBJECTIVES[model.link]
    if model.n_outputs > 1:
        objective += f" num_class:{model.n_outputs}"

    tree_sections = []
    for index, tree in enumerate(get_exported_trees(model)):
        baseline = model.baseline[index] if index < model.n_outputs else 0  # the first round includes the baseline
        tree_sections.append(f"Tree={index}\n{_format_tree(tree, columns, baseline)}\n\n")

    header = _format_fields(
        {
            "version": ["v4"],
            "num_class": [model.n_outputs],
            "num_tree_per_iteration": [model.n_outputs],
            "label_index": [0],
            "max_feature_idx": [len(columns) - 1],
            "objective": [objective],
            "feature_names": _make_feature_names(columns),
            "feature_infos": [":".join(map(str, range(len(column.levels or ())))) or "none" for column in columns],
            "tree_sizes": map(len, tree_sections),
        }
    )
    categories = [scalars_to_json(column.type, column.levels) for column in columns if column.levels is not None]
    footer = f"end of trees\n\npandas_categorical:{json.dumps(categories)}\n"
    return f"tree\n{header}\n{''.join(tree_sections)}{footer}".encode()


def _check_inputs_supported(model: Model) -> None:
    if model.schema.offset is not None:
        raise UnsupportedExportError(
            f"it does not support the offset column {model.schema.offset!r}. Export to ONNX or PMML instead"
        )
    if derived_columns := list(model.get_predictor().used_derived_columns.values()):
        transform = derived_columns[0].transform
        raise UnsupportedExportError(
            f"it does not support {transform.title}. Export to ONNX or PMML instead, or train with "
            f"{transform.disabling_option}"
        )


def _make_feature_names(columns: list[Input]) -> list[str]:
    """Return a unique name for each column, with `_` for each character that LightGBM does not allow."""
    names: dict[str, None] = {}  # an ordered set
    for column in columns:
        valid_name = _INVALID_NAME_CHARACTER.sub("_", column.name) or "_"
        names[make_unique_name(valid_name, names)] = None
    return list(names)


def _format_fields(fields: Mapping[str, Iterable[object]]) -> str:
    return "".join(f"{name}={' '.join(map(str, values))}\n" for name, values in fields.items())


def _format_tree(tree: Tree, columns: list[Input], baseline: float) -> str:
    """Return the fields of one tree, with `baseline` added to its values."""
    nodes = tree.nodes
    if (nodes["n_splits"] > 1).any():
        raise UnsupportedExportError("it does not support surrogate splits. Export to ONNX or PMML instead")
    is_leaf = nodes["n_children"] == 0
    values = nodes["value"] + baseline
    count_divisor = 1 + nodes["n_rows"].max() // _MAX_ROW_COUNT
    row_counts = (nodes["n_rows"] + count_divisor - 1) // count_divisor
    splits, bitsets = _convert_to_binary_splits(tree, columns, values, row_counts)

    fields: dict[str, Iterable[object]] = {
        "num_leaves": [is_leaf.sum()],
        "num_cat": [len(bitsets)],
        "split_feature": [split.feature for split in splits],
        "split_gain": [split.gain for split in splits],
        "threshold": [split.threshold for split in splits],
        "decision_type": [split.decision_type for split in splits],
        "left_child": [split.left_child for split in splits],
        "right_child": [split.right_child for split in splits],
        "leaf_value": values[is_leaf],
        "leaf_weight": row_counts[is_leaf],
        "leaf_count": row_counts[is_leaf],
        "internal_value": [split.value for split in splits],
        "internal_weight": [split.n_rows for split in splits],
        "internal_count": [split.n_rows for split in splits],
    }
    if bitsets:
        fields["cat_boundaries"] = np.cumsum([0, *map(len, bitsets)])
        fields["cat_threshold"] = np.concatenate(bitsets).tolist()
    return _format_fields(fields | {"is_linear": [0], "shrinkage": [1]})


def _convert_to_binary_splits(
    tree: Tree, columns: list[Input], values: Array, row_counts: Array
) -> tuple[list[_BinarySplit], list[Array]]:
    """Return LightGBM's inner nodes for `tree`, and the bitset of each categorical one.

    `values` and `row_counts` have an item for each node of `tree`.
    """
    is_leaf = tree.nodes["n_children"] == 0
    chain_lengths = (tree.nodes["n_children"] - 1).clip(0)
    # For each node, the number by which a LightGBM parent refers to it. An inner node is the start of its chain.
    references = np.where(is_leaf, -np.cumsum(is_leaf), compute_offsets(chain_lengths))

    binary_splits: list[_BinarySplit] = []
    bitsets: list[Array] = []
    for node_index in np.flatnonzero(~is_leaf):
        node = tree.nodes[node_index]
        split = tree.splits[node["first_split"]]
        column = columns[split["feature"]]
        if column.levels is None:
            branches = np.arange(2)
        else:
            branches = np.roll(np.arange(node["n_children"]), -node["missing"] - 1)  # the missing branch is last
        children = node["first_child"] + branches
        remaining_rows = row_counts[node_index]
        for position, branch in enumerate(branches[:-1]):
            threshold: float
            if column.levels is None:
                threshold = _convert_threshold(column, split["threshold"])
                decision_type = _NAN_IS_MISSING | (_MISSING_GOES_LEFT if node["missing"] == 0 else 0)
            else:
                threshold = len(bitsets)
                decision_type = _NAN_IS_MISSING | _CATEGORICAL
                bitsets.append(_make_bitset(column, get_branch_levels(tree, split, branch)))
            ends_chain = position == len(branches) - 2
            binary_splits.append(
                _BinarySplit(
                    feature=split["feature"],
                    gain=node["gain"] if position == 0 else 0,
                    threshold=threshold,
                    decision_type=decision_type,
                    left_child=references[children[position]],
                    right_child=references[children[-1]] if ends_chain else len(binary_splits) + 1,
                    value=values[node_index],
                    n_rows=remaining_rows,
                )
            )
            remaining_rows -= row_counts[children[position]]
    return binary_splits, bitsets


def _convert_threshold(column: Input, sort_key: int) -> float:
    threshold = convert_threshold_to_double(column, sort_key)
    if threshold != 0 and -_ZERO_THRESHOLD <= threshold < _ZERO_THRESHOLD:
        raise UnsupportedExportError(
            f"it reads values up to 1e-35 as zero, and {column.name!r} is split at {threshold}"
        )
    return threshold


def _make_bitset(column: Input, level_indices: Array) -> Array:
    """Return uint32 words in which bit `level % 32` of word `level // 32` is set for each of `level_indices`."""
    if column.type not in _CATEGORY_TYPES:
        raise UnsupportedExportError(f"its categories cannot be {column.type} values, as those of {column.name!r} are")
    n_words = level_indices.max(initial=0) // 32 + 1
    flags = np.zeros(32 * n_words, np.bool_)
    flags[level_indices] = True
    return np.packbits(flags, bitorder="little").view("<u4")
