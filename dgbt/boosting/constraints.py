"""The `monotone` and `interactions` options, translated from column names to arrays over the trees' features."""

from collections.abc import Mapping, Sequence

import numpy as np

from dgbt.data.schema import Schema
from dgbt.errors import OptionError, suggest_name
from dgbt.features.pipeline import FeaturePipeline
from dgbt.objectives.registry import count_outputs
from dgbt.utils.arrays import Array


def build_monotone_signs(monotone: Mapping[str, int] | None, pipeline: FeaturePipeline) -> Array:
    """Return, for each feature, 1 if predictions must not decrease with it, -1 if they must not increase, or else 0.

    Raises `OptionError` for an unknown or nominal column, or for more than two classes.
    """
    schema = pipeline.input_schema
    signs = np.zeros(len(pipeline.output_schema.features), np.int64)
    n_outputs = count_outputs(schema.classes)
    for name, sign in (monotone or {}).items():
        features = _find_features(name, schema, "monotone")
        if sign and schema.get_feature_column(features[0]).levels is not None:
            raise OptionError(f"Option monotone names {name!r}, which is nominal: its levels have no order.")
        if sign and n_outputs > 1:
            raise OptionError(f"Option monotone needs two classes, and {schema.target!r} has {n_outputs}.")
        signs[features] = sign
    return signs


def build_interaction_masks(interactions: Sequence[Sequence[str]] | None, pipeline: FeaturePipeline) -> Array:
    """Return a mask of shape (groups, features) of the features that may share a branch. No groups means no limit.

    The last group has the features that no list names. Raises `OptionError` for an unknown column.
    """
    if interactions is None:
        return np.zeros((0, len(pipeline.output_schema.features)), np.bool_)
    schema = pipeline.input_schema
    groups = np.zeros((len(interactions) + 1, len(schema.features)), np.bool_)
    for group, names in enumerate(interactions):
        for name in names:
            groups[group, _find_features(name, schema, "interactions")] = True
    groups[-1] = ~groups.any(axis=0)
    return pipeline.transform_feature_mask(groups)


def _find_features(name: str, schema: Schema, option_name: str) -> list[int]:
    """Return the indices of the features of the column `name`, or of the one vector entry with that name."""
    features = [
        index
        for index, feature in enumerate(schema.features)
        if name in (feature.name, schema.inputs[feature.input].name)
    ]
    if not features:
        suggestion = suggest_name(name, (column.name for column in schema.inputs))
        raise OptionError(f"Option {option_name} names {name!r}, which is not a feature.{suggestion}")
    return features
