"""The data structures that the training kernels share.

**Bin indices.** A block of rows is a C-contiguous uint8 array `bin_indices` of shape (rows, row_bytes). A feature has
`n_bins` value bins, and bin number `n_bins` is its missing bin. Each row is a sequence of feature bundles. A bundle is
one byte that holds the bins of one or more features as the digits of a mixed-radix number, or two little-endian bytes
for a single feature with more than 256 bins. A feature's bin is `bundle_value // divisor % radix`.

**Histograms.** A node's histogram is an int64 array of shape (channels, histogram_size), in which each feature has
`n_bins + 1` consecutive bins. Channel 0 holds fixed-point gradient sums. With three channels, channel 1 holds hessian
sums and channel 2 row counts. With two, channel 1 holds `(hessian_sum << hessian_shift) + count`, or only the count if
all hessians are 1. In every case the last channel is zero exactly where a bin is empty.

**Nodes.** All trees of a round grow in one array of nodes, in which a node's id is its index. Nodes 0 to
`n_trees - 1` are the roots. The children of a node are consecutive and come after it.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from dgbt.kernels.arrays import Array

type Record = Any  # one item of a structured array; in a kernel its fields are attributes, and it is a mutable view

BYTE_VALUES = 256  # a bundle with more values than this is wide: it takes two bytes
MAX_CHANNELS = 3  # of a histogram


class FeatureKind(IntEnum):
    """The type of a feature's values, which determines its kind of split and how its thresholds are rounded."""

    NOMINAL = 0
    INTEGER = 1
    FLOAT32 = 2
    FLOAT64 = 3


FEATURE_DTYPE = np.dtype(
    [
        ("histogram_offset", np.int64),  # the index of its bin 0 in a histogram
        ("n_bins", np.int64),  # value bins or levels, without the missing bin
        ("kind", np.int64),  # a FeatureKind
        ("bundle", np.int64),
        ("divisor", np.int64),
        ("radix", np.int64),  # n_bins, plus 1 if the feature can be missing
    ]
)

# Features with few bins are bundled so that one histogram update per row serves all of them.
FEATURE_BUNDLE_DTYPE = np.dtype(
    [
        ("byte_offset", np.int64),  # in a row of bin indices
        ("n_values", np.int64),  # the product of its features' radixes
        ("first_member", np.int64),  # in BundleLayout.members
        ("n_members", np.int64),
    ]
)

# The values of a node's `route_state`. It is initially 0, which means that rows stay in the node.
ROUTE_PENDING = 1  # the next routing table will move the node's rows through its split
ROUTE_APPLIED = 2  # a routing table has done so

GROWER_NODE_DTYPE = np.dtype(
    [
        ("id", np.int32),
        ("tree", np.int32),
        ("parent", np.int32),  # -1 for a root
        ("depth", np.int32),
        ("rng_key", np.uint64),  # a hash of the path from the root, so it does not depend on the order of growth
        ("gradient_sum", np.int64),  # fixed point
        ("hessian_sum", np.int64),  # fixed point
        ("n_rows", np.int64),
        ("min_value", np.float64),  # the bounds on its value, from monotone constraints and max_step
        ("max_value", np.float64),
        # The split.
        ("gain", np.float64),
        ("threshold", np.int64),  # a sort key
        ("feature", np.int32),
        ("threshold_bin", np.int32),  # the last bin at or below the threshold
        ("level_offset", np.int32),  # where a nominal split's entries start in NodeArrays.level_to_child
        ("first_child", np.int32),
        ("n_children", np.int32),  # 0 if the node has no split
        ("is_flipped", np.int32),  # 1 if the bins up to threshold_bin go to the second child
        ("missing_node", np.int32),  # where missing values go: a child, or a surrogate node outside the tree
        # The state of growth.
        ("cache_slot", np.int32),  # its index in the histogram cache, or -1
        ("derived_sibling", np.int32),  # the node whose histogram is the parent's minus this node's, or -1
        ("needs_histogram", np.int8),  # 1 while the node is in the frontier
        ("is_expanded", np.int8),  # 1 once its children have been considered for the frontier
        ("route_state", np.int8),
    ],
    align=True,
)

GROWER_PARAMS_DTYPE = np.dtype(
    [
        # How to decode a histogram in the current round.
        ("gradient_unit", np.float64),  # the value of a fixed-point 1
        ("hessian_unit", np.float64),
        ("hessian_shift", np.int64),  # hessian_sum = channel 1 >> hessian_shift
        ("count_mask", np.int64),  # count = last channel & count_mask
        # Which splits are valid, and how they are scored.
        ("l1", np.float64),
        ("l2", np.float64),
        ("min_gain", np.float64),
        ("min_hessian_leaf", np.float64),
        ("noise_scale", np.float64),  # in units of gain
        ("level_penalty", np.float64),  # in units of gain
        ("level_smoothing", np.float64),  # in fixed-point hessians
        ("min_samples_leaf", np.int64),
        ("min_samples_split", np.int64),
        ("max_depth", np.int64),
        ("max_children", np.int64),
        ("is_multiway", np.int64),
        ("uses_surrogates", np.int64),
        ("uses_midpoint", np.int64),
        ("features_per_node", np.int64),  # 0 if nodes do not sample features
        # How growth is scheduled. These do not affect the trees.
        ("expands_immediately", np.int64),  # 1 if each split is expanded as soon as it is chosen
        ("uses_subtraction", np.int64),
        ("n_cache_slots", np.int64),  # histograms that may be cached for subtraction
        ("max_batch_size", np.int64),  # histograms that may be built at a time
    ]
)

# The best split of one node on one feature.
SPLIT_INFO_DTYPE = np.dtype(
    [
        ("selection_score", np.float64),  # the gain with noise and penalties, by which features are compared
        ("gain", np.float64),
        ("n_left_bins", np.int32),  # how many nonempty bins go left, in split order; 0 for a multiway split
        ("missing_branch", np.int32),  # the index of the child that takes the missing rows
        ("n_children", np.int64),  # 0 if the feature has no valid split
    ]
)


class BundleLayout(NamedTuple):
    """The feature bundles of a row, and the features in each."""

    bundles: Array  # FEATURE_BUNDLE_DTYPE; wide bundles come first
    members: Array  # FEATURE_DTYPE, ordered by bundle and then from the most significant digit


class NodeArrays(NamedTuple):
    """The trees of a round while they grow."""

    nodes: Array  # GROWER_NODE_DTYPE
    level_to_child: Array  # int32: for each nominal split, the node id for each level, or -1 to treat it as missing


class GrowerContext(NamedTuple):
    """Everything that the growth of a round's trees depends on, except the rows."""

    params: Array  # one record of GROWER_PARAMS_DTYPE
    features: Array  # FEATURE_DTYPE
    bundles: Array  # as in BundleLayout
    bundle_members: Array
    feature_ranks: Array  # each feature's position among the usable features
    monotone_signs: Array  # for each feature: 1 (increasing), -1 (decreasing) or 0
    bin_ranges: Array  # (histogram_size, 2): the minimum and maximum sort key in each bin
    gain_noise: Array  # standard Gumbel samples; empty if split_noise is 0
    interaction_masks: Array  # bool (interaction groups, features); no groups means no constraint
    tree_feature_masks: Array  # bool (trees, features): the features that each tree may use

    @property
    def max_batch_size(self) -> int:
        """The number of histograms that may be built at a time."""
        return int(self.params["max_batch_size"][0])

    @property
    def n_cache_slots(self) -> int:
        """The number of histograms that may be cached for subtraction."""
        return int(self.params["n_cache_slots"][0])


class RoutingTable(NamedTuple):
    """Where rows move from each node, and which nodes need histograms. `routing` describes the encoding."""

    node_routes: Array  # uint32 (4, nodes)
    next_nodes: Array  # the node ids that `node_routes` points into
    is_tree_active: Array  # bool (trees,): whether any row of the tree moves or needs a histogram
    n_requested: int  # the number of nodes that need histograms
    n_steps: int  # the maximum number of splits that a row passes through
    is_sparse: bool  # whether only a small fraction of the rows move or need a histogram

    def narrow_node_ids(self) -> RoutingTable:
        """Return the table with the smallest integer type for `next_nodes`, if it has more than one step.

        Such a table holds the splits of entire trees, and is fast only while it fits the L1 cache.
        """
        if self.n_steps <= 1:
            return self
        max_node_id = self.node_routes.shape[1] - 1
        return self._replace(next_nodes=self.next_nodes.astype(np.min_scalar_type(max_node_id)))
