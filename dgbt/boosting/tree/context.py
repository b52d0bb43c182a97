"""The translation of a fit's options and a round's gradient statistics into the arguments of the growth kernels."""

import math

import numpy as np

from dgbt.boosting.config import BoosterConfig
from dgbt.boosting.gradient_statistics import GradientStatistics
from dgbt.kernels.dtypes import GROWER_NODE_DTYPE, GROWER_PARAMS_DTYPE, GrowerContext
from dgbt.kernels.feature_sampling import sample_features
from dgbt.kernels.math import compute_log
from dgbt.kernels.random import RandomStream, derive_rng_key, generate_uniform
from dgbt.kernels.splitting import N_NOISE_OFFSETS
from dgbt.shard.quantization import GradientQuantization
from dgbt.utils.arrays import Array

_UNLIMITED = 2**31  # a limit that no tree reaches, and that cannot overflow an int64
_MAX_CACHE_SLOTS = 2**16
_MAX_REPLY_BYTES = 64 * 2**20


def build_grower_context(config: BoosterConfig, bin_ranges: Array, cache_bytes: int) -> GrowerContext:
    """Build the context for all rounds of a fit.

    `bin_ranges` holds the minimum and maximum sort key of each histogram bin. `cache_bytes` limits the histogram
    cache, which affects the speed but not the trees.
    """
    layout = config.layout
    params = np.zeros(1, GROWER_PARAMS_DTYPE)
    _set_split_params(params, config)
    _set_scheduling_params(params, config, cache_bytes)
    return GrowerContext(
        params=params,
        features=layout.features,
        bundles=layout.bundles,
        bundle_members=layout.bundle_layout.members,
        feature_ranks=np.cumsum(layout.usable_feature_mask),
        monotone_signs=config.monotone_signs,
        bin_ranges=bin_ranges.copy(),  # a reply can be read-only, for which Numba would compile again
        gain_noise=_generate_gain_noise(config),
        interaction_masks=config.interaction_masks,
        tree_feature_masks=np.tile(layout.usable_feature_mask, (config.n_outputs, 1)),
    )


def _set_split_params(params: Array, config: BoosterConfig) -> None:
    options = config.options
    if options.split_gain == "newton":
        params["l1"] = options.l1_regularization
        params["l2"] = options.l2_regularization
    params["min_gain"] = options.min_gain
    params["min_hessian_leaf"] = options.min_hessian_leaf
    params["min_samples_leaf"] = min(options.min_samples_leaf, _UNLIMITED)
    params["min_samples_split"] = min(max(options.min_samples_split, 2 * options.min_samples_leaf), _UNLIMITED)
    params["max_depth"] = min(options.max_depth or _UNLIMITED, _UNLIMITED)
    params["max_children"] = min(options.max_leaves or _UNLIMITED, (options.max_nodes or _UNLIMITED) - 1, _UNLIMITED)
    params["is_multiway"] = options.nominal_splits == "multiway"
    params["uses_surrogates"] = config.uses_surrogates
    params["uses_midpoint"] = options.midpoint
    if options.feature_sampling == "node" and config.n_sampled_features < len(config.layout.features):
        params["features_per_node"] = config.n_sampled_features


def _set_scheduling_params(params: Array, config: BoosterConfig, cache_bytes: int) -> None:
    options, layout = config.options, config.layout
    params["expands_immediately"] = not (config.grows_best_first or config.uses_surrogates)
    # Subtraction needs every bundle in the parent's histogram. If nodes sample few features, building only the
    # bundles of those is faster.
    samples_few_features = 10 * config.n_sampled_features <= len(layout.bundles)
    params["uses_subtraction"] = options.feature_sampling == "tree" or not samples_few_features
    n_cache_slots = max(2, min(cache_bytes // layout.max_histogram_bytes, _MAX_CACHE_SLOTS))
    params["n_cache_slots"] = n_cache_slots
    slots_per_batch_node = 8 if config.uses_surrogates else 4  # choosing surrogates builds further histograms
    max_reply_histograms = _MAX_REPLY_BYTES // layout.max_histogram_bytes
    params["max_batch_size"] = max(1, min(n_cache_slots // slots_per_batch_node, max_reply_histograms))


def _generate_gain_noise(config: BoosterConfig) -> Array:
    """Return Gumbel samples, with which a split's odds of being chosen rise exponentially with its gain."""
    max_feature_bins = int(config.layout.features["n_bins"].max()) + 1
    n_samples = N_NOISE_OFFSETS + max_feature_bins if config.options.split_noise else 0
    uniforms = generate_uniform(derive_rng_key(config.options.seed, RandomStream.GAIN_NOISE), 0, n_samples)
    return -compute_log(-compute_log(uniforms))


def set_round_params(
    context: GrowerContext,
    config: BoosterConfig,
    quantization: GradientQuantization,
    gradient_statistics: GradientStatistics,
) -> None:
    """Update the parameters in `context` that depend on a round's `quantization` and `gradient_statistics`."""
    options, params = config.options, context.params[0]
    params["gradient_unit"] = 1 / quantization.gradient_scale
    params["hessian_unit"] = 1 / quantization.hessian_scale
    params["hessian_shift"] = quantization.hessian_shift
    params["count_mask"] = quantization.count_mask
    if config.needs_gain_scale:
        params["noise_scale"] = options.split_noise * gradient_statistics.null_split_gain
        params["level_penalty"] = options.level_penalty * gradient_statistics.null_split_gain
        params["level_smoothing"] = (
            options.level_smoothing * gradient_statistics.mean_hessian * quantization.hessian_scale
        )


def initialize_trees(context: GrowerContext, config: BoosterConfig, round_number: int) -> Array:
    """Return the root nodes of a round, and sample the features of each tree into `context.tree_feature_masks`."""
    options = config.options
    max_value = options.max_step if options.max_step and options.split_gain == "newton" else math.inf
    samples_features = options.feature_sampling == "tree" and config.n_sampled_features < len(context.features)
    roots = np.zeros(config.n_outputs, GROWER_NODE_DTYPE)
    for tree in range(len(roots)):
        rng_key = derive_rng_key(options.seed, RandomStream.TREE, round_number, tree)
        root = roots[tree]
        root["id"] = tree
        root["tree"] = tree
        root["parent"] = -1
        root["rng_key"] = rng_key
        root["min_value"] = -max_value
        root["max_value"] = max_value
        root["cache_slot"] = -1
        root["derived_sibling"] = -1
        root["needs_histogram"] = 1
        if samples_features:
            context.tree_feature_masks[tree] = config.layout.usable_feature_mask
            sample_features(rng_key, config.n_sampled_features, context.tree_feature_masks[tree])
    return roots
