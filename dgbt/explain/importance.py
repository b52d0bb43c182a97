"""Feature importance, computed from the trees' primary splits."""

import numpy as np

from dgbt.errors import OptionError, suggest_name
from dgbt.features.pipeline import FeaturePipeline
from dgbt.model.ensemble import TreeEnsemble
from dgbt.utils.arrays import Array

IMPORTANCE_KINDS = ("gain", "split", "influence")


def compute_importance(ensemble: TreeEnsemble, pipeline: FeaturePipeline, n_outputs: int, kind: str) -> Array:
    """Return the importance of each input feature. Raises OptionError unless `kind` is one of `IMPORTANCE_KINDS`.

    A split on a derived feature is credited to the feature's sources.
    """
    if kind not in IMPORTANCE_KINDS:
        suggestion = suggest_name(str(kind), IMPORTANCE_KINDS)
        raise OptionError(f"kind={kind!r} is not one of {', '.join(IMPORTANCE_KINDS)}.{suggestion}")
    n_features = len(pipeline.input_schema.features)
    attribution = pipeline.attribution

    # These arrays have one element for each pair of an inner node and a source of its split's feature.
    split_features = ensemble.features[ensemble.primary_splits["feature"]]
    split_indices, source_slots = np.nonzero(attribution.credit_fractions[split_features])
    nodes = ensemble.inner_nodes[split_indices]
    features = attribution.source_features[split_features[split_indices], source_slots]
    fractions = attribution.credit_fractions[split_features[split_indices], source_slots]

    if kind == "split":
        has_fractional_credit = (attribution.credit_fractions % 1).any()
        return np.bincount(features, fractions, n_features).astype(np.float64 if has_fractional_credit else np.int64)
    gains = ensemble.nodes["gain"][nodes] * fractions
    if kind == "gain":
        return np.bincount(features, gains, n_features).astype(np.float64)
    outputs = ensemble.tree_indices[nodes] % n_outputs
    return _compute_relative_influence(features, outputs, gains, n_features, n_outputs)


def _compute_relative_influence(
    features: Array, outputs: Array, gains: Array, n_features: int, n_outputs: int
) -> Array:
    """Return the square root of each feature's total gain, averaged over outputs and scaled to a maximum of 100.

    See Friedman (2001), section 8.1. `features`, `outputs` and `gains` are parallel arrays.
    """
    # Only the pairs of feature and output that occur are summed, because there can be 10^8 possible pairs.
    pair_keys, pair_indices = np.unique(features * n_outputs + outputs, return_inverse=True)
    pair_gains = np.bincount(pair_indices, gains).clip(0)
    influence = np.bincount(pair_keys // n_outputs, np.sqrt(pair_gains), n_features)
    return np.asarray(influence / (influence.max() or 1) * 100)
