"""A model's digest: the SHA-256 of everything that decides its predictions, and nothing else.

The hashed bytes are a stored format: loading a model file recomputes the digest and compares it with the stored one.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dgbt.data.serialization import schema_to_digest_json
from dgbt.features.pipeline import FeaturePipeline
from dgbt.model.ensemble import TreeEnsemble, get_splits_in_node_order
from dgbt.model.tree import Tree
from dgbt.utils.arrays import Array


def compute_digest(
    pipeline: FeaturePipeline, link: str, baseline: Array, trees: Sequence[Tree], best_round: int
) -> str:
    """Return the digest in hexadecimal.

    Columns that no tree reads are omitted, and the others are identified by name, so their order has no effect.
    """
    ensemble = TreeEnsemble.from_trees(trees)
    column_indices = pipeline.get_column_indices(ensemble.features)

    input_schema, output_schema = pipeline.input_schema, pipeline.output_schema
    used_inputs = [input_schema.inputs[index] for index in pipeline.get_source_columns(column_indices)]
    used_inputs.sort(key=lambda column: column.name)
    schema_content = schema_to_digest_json(replace(input_schema, inputs=tuple(used_inputs)))
    feature_keys = [
        (output_schema.get_feature_column(index).name, output_schema.features[index].entry)
        for index in ensemble.features.tolist()
    ]
    header = [schema_content, sorted(feature_keys), link, best_round, len(trees)]
    hasher = hashlib.sha256(json.dumps(header).encode())

    derived_columns = pipeline.get_derived_columns(column_indices).values()
    for derived in sorted(derived_columns, key=lambda derived: derived.column.name):
        hasher.update(derived.compute_hash())

    sorted_order = sorted(range(len(feature_keys)), key=feature_keys.__getitem__)
    feature_ranks = np.argsort(np.array(sorted_order, np.int64))
    for values in (_to_bits(baseline), *_get_tree_arrays(ensemble, feature_ranks)):
        hasher.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)
    return hasher.hexdigest()


def _get_tree_arrays(ensemble: TreeEnsemble, feature_ranks: Array) -> list[Array]:
    """Return the arrays that decide which leaf a row reaches and what it adds, in the order that they are hashed."""
    nodes = ensemble.nodes
    inner_nodes, splits, levels = get_splits_in_node_order(ensemble)
    ordered_splits = splits[splits["n_levels"] == 0]
    return [
        nodes["n_children"],
        _to_bits(nodes["value"][nodes["n_children"] == 0]),
        inner_nodes["first_child"],
        inner_nodes["n_splits"],
        inner_nodes["missing"],
        feature_ranks[splits["feature"]],
        splits["n_levels"],
        ordered_splits["threshold"],
        ordered_splits["flipped"],
        levels["level"],
        levels["branch"],
    ]


def _to_bits(values: Array) -> Array:
    """Return the bits of float64 `values` as int64, with -0.0 converted to 0.0."""
    return (values + 0.0).view(np.int64)
