"""The compiler from trees to programs for the bitvector kernel. `dgbt.kernels.predict_bitvector` defines the terms.

A node shares its slot with the child that missing values go to, so the rows at a node are in the slot of the leaf
that they would reach if every later value were missing. Each other branch becomes one transition, to its child's
slot. A binary node therefore costs one transition, and a multiway node one less than its child count.

A node with surrogates has a slot to itself, so that rows which one split has routed are not tested by the next. Each
branch of each split is a transition, in order of priority, and the last transition takes all remaining rows to the
child for missing values.

Transitions are in node order. Since children come after their parent, rows enter a slot before it is tested.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dgbt.data.sort_keys import from_sort_keys
from dgbt.kernels.bitvector_intrinsics import MASK_WORDS
from dgbt.kernels.column_access import StorageType
from dgbt.kernels.predict_bitvector import (
    ALWAYS_TRUE_CONDITION,
    BITVECTOR_TREE_DTYPE,
    CONDITION_DTYPE,
    FEATURE_CONDITIONS_DTYPE,
    LEVEL_SET_DTYPE,
    SETS_PER_WORD,
    TRANSITION_DTYPE,
    fill_membership_tables,
    float32_bits_to_key,
    predict_by_bitvectors,
)
from dgbt.model.ensemble import TreeEnsemble, compute_offsets, concatenate_ranges, make_records
from dgbt.utils.arrays import Array

_MAX_TRANSITIONS_PER_TREE = 16_384  # traversal is faster for a larger tree
_MAX_TRANSITIONS_PER_STAGE = 131_072  # limits the condition masks to 8 MB for each thread

# A membership table has a bit for every level of its feature, whereas a split lists only some. A tree is compiled only
# if its tables fit in a fixed budget plus four times the size of its level lists, which take 64 bits an entry.
_TABLE_BITS_PER_TREE = 2**19
_TABLE_BITS_PER_LISTED_LEVEL = 4 * 64


class BitvectorProgram(NamedTuple):
    """Consecutive trees in compiled form. The fields are the leading arguments of `predict_by_bitvectors`."""

    features: Array
    conditions: Array
    membership_tables: Array
    trees: Array
    transitions: Array
    slot_values: Array

    def add_predictions(self, scores: Array, pointers: Array) -> None:
        """Add the trees' leaf values to `scores` of shape (outputs, rows), reading the features at `pointers`."""
        n_masks = len(self.conditions) + int(self.trees["n_slots"].max()) + 1
        predict_by_bitvectors(*self, pointers, _allocate_masks(n_masks), scores)


class Stage(NamedTuple):
    """Consecutive trees that one kernel call evaluates."""

    trees: slice
    program: BitvectorProgram | None  # None if the trees are evaluated by traversal


class _Slots(NamedTuple):
    """The assignment of nodes to slots. Slot indices count over all trees of the stage."""

    node_slots: Array  # each node's slot
    slot_trees: Array  # each slot's tree


class _Conditions(NamedTuple):
    """The compiled conditions of a list of branches."""

    features: Array  # FEATURE_CONDITIONS_DTYPE
    conditions: Array  # CONDITION_DTYPE
    membership_tables: Array
    condition_indices: Array  # each branch's index in `conditions`


def compile_stages(ensemble: TreeEnsemble, storage_types: Array, level_counts: Array, n_outputs: int) -> list[Stage]:
    """Divide the trees into stages, in order, and compile those that fit the bitvector kernel's limits.

    `storage_types` and `level_counts` have an item for each of `ensemble.features`; an ordered feature has 0 levels.
    """
    nodes = ensemble.nodes
    n_trees = len(ensemble.roots)
    splits = ensemble.splits[concatenate_ranges(nodes["first_split"], nodes["n_splits"])]
    split_trees = np.repeat(ensemble.tree_indices, nodes["n_splits"])
    branch_counts = np.repeat(nodes["n_children"], nodes["n_splits"])

    table_bits = (branch_counts - 1) * level_counts[splits["feature"]]
    excess_bits = table_bits - _TABLE_BITS_PER_LISTED_LEVEL * splits["n_levels"].astype(np.int64)
    tree_excess_bits = np.bincount(split_trees, excess_bits, n_trees)
    tree_transitions = np.bincount(split_trees, branch_counts, n_trees)  # an upper bound
    is_compilable = (tree_transitions <= _MAX_TRANSITIONS_PER_TREE) & (tree_excess_bits <= _TABLE_BITS_PER_TREE)

    # A stage is a run of trees with the same id. Trees for traversal have the id -1.
    stage_ids = np.where(is_compilable, np.cumsum(tree_transitions * is_compilable) // _MAX_TRANSITIONS_PER_STAGE, -1)
    stage_starts = np.flatnonzero(np.diff(stage_ids, prepend=-2)).tolist()
    stages = []
    for start, stop in pairwise([*stage_starts, n_trees]):
        trees = slice(start, stop)
        program = None
        if is_compilable[start]:
            program = _compile_trees(ensemble, trees, storage_types, level_counts, n_outputs)
        stages.append(Stage(trees, program))
    return stages


def _compile_trees(
    ensemble: TreeEnsemble, trees: slice, storage_types: Array, level_counts: Array, n_outputs: int
) -> BitvectorProgram:
    """Compile the range `trees` of `ensemble`. Node and tree indices here count from the start of that range."""
    first_node, stop_node = np.searchsorted(ensemble.tree_indices, [trees.start, trees.stop])
    nodes = ensemble.nodes[first_node:stop_node]
    node_trees = ensemble.tree_indices[first_node:stop_node] - trees.start
    first_children = nodes["first_child"] - first_node
    child_counts = nodes["n_children"]
    missing_branches = nodes["missing"]
    has_one_split = nodes["n_splits"] == 1

    node_slots, slot_trees = _assign_slots(first_children + missing_branches, has_one_split, node_trees)
    is_leaf = child_counts == 0
    slot_values = np.zeros(len(slot_trees))
    slot_values[node_slots[is_leaf]] = nodes["value"][is_leaf]
    tree_slot_counts = np.bincount(slot_trees)
    first_slots = compute_offsets(tree_slot_counts)
    local_slots = node_slots - first_slots[node_trees]

    # Enumerate the branches of each split, rotated so that the branch for missing values is last. The very last branch
    # of a node needs no condition. With one split it needs no transition either, because it shares the node's slot.
    branch_counts = nodes["n_splits"] * child_counts
    transition_counts = branch_counts - has_one_split
    source_nodes = np.repeat(np.arange(len(nodes)), transition_counts)
    index_in_node = concatenate_ranges(np.zeros(len(nodes), np.int64), transition_counts)
    split_indices = nodes["first_split"][source_nodes] + index_in_node // child_counts[source_nodes]
    branches = (missing_branches[source_nodes] + 1 + index_in_node) % child_counts[source_nodes]
    is_conditional = index_in_node + 1 < branch_counts[source_nodes]

    compiled = _compile_conditions(
        ensemble, split_indices[is_conditional], branches[is_conditional], storage_types, level_counts
    )
    transitions = make_records(
        TRANSITION_DTYPE,
        len(source_nodes),
        condition=ALWAYS_TRUE_CONDITION,
        source_slot=local_slots[source_nodes],
        target_slot=local_slots[first_children[source_nodes] + branches],
    )
    transitions["condition"][is_conditional] = compiled.condition_indices

    n_trees = trees.stop - trees.start
    tree_transition_counts = np.bincount(node_trees[source_nodes], minlength=n_trees)
    tree_records = make_records(
        BITVECTOR_TREE_DTYPE,
        n_trees,
        first_transition=compute_offsets(tree_transition_counts),
        n_transitions=tree_transition_counts,
        first_slot=first_slots,
        n_slots=tree_slot_counts,
        output=np.arange(trees.start, trees.stop) % n_outputs,
    )
    return BitvectorProgram(
        compiled.features, compiled.conditions, compiled.membership_tables, tree_records, transitions, slot_values
    )


def _assign_slots(missing_children: Array, shares_slot: Array, node_trees: Array) -> _Slots:
    """Give every node a slot. Where `shares_slot[node]` is true, `missing_children[node]` gets the slot of `node`."""
    node_indices = np.arange(len(node_trees))
    owners = node_indices.copy()  # the highest known ancestor with the same slot, or the node itself
    owners[missing_children[shares_slot]] = node_indices[shares_slot]
    is_owner = owners == node_indices
    while True:  # pointer jumping, until every node refers to the top of its chain
        next_owners = owners[owners]
        if np.array_equal(next_owners, owners):
            break
        owners = next_owners
    owner_slots = np.cumsum(is_owner) - 1
    return _Slots(owner_slots[owners], node_trees[is_owner])


def _compile_conditions(
    ensemble: TreeEnsemble, split_indices: Array, branches: Array, storage_types: Array, level_counts: Array
) -> _Conditions:
    """Compile the condition under which each split in `split_indices` selects the matching item of `branches`."""
    splits = ensemble.splits[split_indices]
    features = splits["feature"]
    is_nominal = splits["n_levels"] > 0
    is_greater = (branches == 1) != splits["flipped"]
    # Level sets are not deduplicated: a unique dummy threshold keeps each one distinct.
    thresholds = np.where(is_nominal, np.arange(len(splits)), splits["threshold"])
    is_float32 = storage_types[features] == StorageType.FLOAT32
    thresholds[is_float32] = float32_bits_to_key(from_sort_keys(thresholds[is_float32], np.float32).view(np.int32))
    is_uint8 = (storage_types[features] == StorageType.UINT8) & ~is_nominal
    thresholds[is_uint8] = np.minimum(thresholds[is_uint8], np.iinfo(np.uint8).max)  # the kernel compares them as int32

    # Number the distinct conditions in order of feature, threshold and direction.
    sort_keys = (is_greater, thresholds, features)
    order = np.lexsort(sort_keys)
    is_first_occurrence = np.ones(len(order), np.bool_)
    is_first_occurrence[1:] = np.any([key[order[1:]] != key[order[:-1]] for key in sort_keys], axis=0)
    condition_indices = np.empty_like(order)
    condition_indices[order] = np.cumsum(is_first_occurrence)  # from 1, after ALWAYS_TRUE_CONDITION
    conditions = np.zeros(1 + is_first_occurrence.sum(), CONDITION_DTYPE)
    conditions["threshold"][condition_indices] = thresholds
    conditions["is_greater"][condition_indices] = is_greater

    n_features = len(storage_types)
    condition_counts = np.bincount(features[order[is_first_occurrence]], minlength=n_features)
    table_widths = np.where(level_counts > 0, level_counts + 1, 0)
    table_sizes = (condition_counts + SETS_PER_WORD - 1) // SETS_PER_WORD * table_widths
    feature_records = make_records(
        FEATURE_CONDITIONS_DTYPE,
        n_features,
        feature=np.arange(n_features),
        first_condition=1 + compute_offsets(condition_counts),
        n_conditions=condition_counts,
        table_offset=compute_offsets(table_sizes),
        table_width=table_widths,
    )

    membership_tables = np.zeros(table_sizes.sum(), np.uint16)
    if is_nominal.any():  # otherwise the kernel need not be compiled or loaded
        level_sets = _locate_level_sets(
            splits[is_nominal], branches[is_nominal], condition_indices[is_nominal], feature_records
        )
        fill_membership_tables(level_sets, ensemble.levels, membership_tables)
    return _Conditions(feature_records[condition_counts > 0], conditions, membership_tables, condition_indices)


def _locate_level_sets(splits: Array, branches: Array, condition_indices: Array, feature_records: Array) -> Array:
    """Return a LEVEL_SET_DTYPE record for each nominal split and branch, whose condition index is given."""
    features = feature_records[splits["feature"]]
    table_rows, bit_indices = np.divmod(condition_indices - features["first_condition"], SETS_PER_WORD)
    return make_records(
        LEVEL_SET_DTYPE,
        len(splits),
        first_level=splits["first_level"],
        n_levels=splits["n_levels"],
        branch=branches,
        row_offset=features["table_offset"] + table_rows * features["table_width"],
        bit=1 << bit_indices,
    )


def _allocate_masks(n_masks: int) -> Array:
    """Return an uninitialized array of shape (n_masks, MASK_WORDS) in which each mask is exactly one cache line."""
    n_words = n_masks * MASK_WORDS
    buffer = np.empty(n_words + MASK_WORDS, np.uint64)
    first_word = -buffer.ctypes.data // buffer.itemsize % MASK_WORDS
    return buffer[first_word : first_word + n_words].reshape(n_masks, MASK_WORDS)
