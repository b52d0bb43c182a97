"""The candidate features of a node: those that interaction constraints allow and that feature sampling selects.

Sets of features and of feature bundles are boolean masks.
"""

import numpy as np

from dgbt.kernels.arrays import Array
from dgbt.kernels.dtypes import GrowerContext, Record
from dgbt.kernels.jit import jit_inline, jit_no_alloc
from dgbt.kernels.random import get_uniform_at


@jit_no_alloc
def sample_features(rng_key: np.uint64, sample_size: int, feature_mask: Array) -> None:
    """Reduce `feature_mask` to a uniform sample of at most `sample_size` of its features, by selection sampling."""
    n_remaining = 0
    for feature in range(len(feature_mask)):
        n_remaining += feature_mask[feature]
    n_needed = sample_size
    for feature in range(len(feature_mask)):
        if feature_mask[feature]:
            # The key is inverted because child keys and noise offsets are derived from the key itself.
            feature_mask[feature] = get_uniform_at(~rng_key, n_remaining) * n_remaining < n_needed
            n_remaining -= 1
            n_needed -= feature_mask[feature]


@jit_inline
def _contains_path_features(interaction_mask: Array, nodes: Array, node_id: int) -> bool:
    """Return whether an interaction group contains the split feature of `node_id` and of all its ancestors."""
    while node_id >= 0 and interaction_mask[nodes[node_id].feature]:
        node_id = nodes[node_id].parent
    return node_id < 0


@jit_inline
def select_candidate_features(nodes: Array, node: Record, context: GrowerContext, feature_mask: Array) -> None:
    """Set `feature_mask` to the features that `node` may split on.

    These are the union of the interaction groups that contain its ancestors' features, intersected with the features
    of its tree, and then sampled if `features_per_node` is set.
    """
    for feature in range(len(feature_mask)):
        feature_mask[feature] = len(context.interaction_masks) == 0
    for interaction_mask in context.interaction_masks:
        if _contains_path_features(interaction_mask, nodes, node.parent):
            for feature in range(len(feature_mask)):
                feature_mask[feature] |= interaction_mask[feature]
    tree_mask = context.tree_feature_masks[node.tree]
    for feature in range(len(feature_mask)):
        feature_mask[feature] &= tree_mask[feature]
    if context.params[0].features_per_node:
        sample_features(node.rng_key, context.params[0].features_per_node, feature_mask)


@jit_inline
def add_feature_bundles(feature_mask: Array, features: Array, bundle_mask: Array) -> None:
    """Add the bundles that contain the features of `feature_mask` to `bundle_mask`."""
    for feature in range(len(feature_mask)):
        bundle_mask[features[feature].bundle] |= feature_mask[feature]


@jit_no_alloc
def select_surrogate_candidates(
    node_ids: Array, nodes: Array, context: GrowerContext, feature_masks: Array, bundle_masks: Array
) -> None:
    """Set `feature_masks[k]` to the possible surrogates for the split of `node_ids[k]`, and add their bundles.

    A surrogate applies to only some rows, so it must not restrict the features of the node's descendants. It must
    therefore belong to every interaction group that is still available to them.
    """
    for k in range(len(node_ids)):
        node = nodes[node_ids[k]]
        select_candidate_features(nodes, node, context, feature_masks[k])
        feature_masks[k, node.feature] = False
        for interaction_mask in context.interaction_masks:
            if _contains_path_features(interaction_mask, nodes, node.id):
                for feature in range(len(interaction_mask)):
                    feature_masks[k, feature] &= interaction_mask[feature]
        add_feature_bundles(feature_masks[k], context.features, bundle_masks[k])
