"""Bitvector prediction, in the family of QuickScorer: branch-free evaluation of trees on 512 rows at a time.

The kernel runs a program that `dgbt.model.bitvector_predictor` compiles from the trees. For each tile of rows:

1. Every distinct *condition* (a threshold comparison or a set membership) is evaluated once, feature by feature, to
   a mask with one bit for each row. Trees that use the same threshold use the same mask.
2. Each tree has one row mask for each of its *slots*. Every leaf is a slot. All rows start in slot 0, and a list of
   *transitions* moves the rows that satisfy a condition from one slot to another. A row is always in exactly one
   slot, and after the last transition that slot is its leaf.
3. The slot masks are decoded to a slot index for each row, and that slot's value is added to the row's score.

In the last tile, the bits past the last row hold arbitrary values. They never reach `scores`.
"""

from typing import Any

import numpy as np

from dgbt.kernels.arrays import Array
from dgbt.kernels.bitvector_intrinsics import (
    TILE_ROWS,
    compare_le,
    load_mask,
    make_constant_mask,
    mask_and,
    mask_and_not,
    mask_or,
    match_bits,
    set_bits,
    store_mask,
)
from dgbt.kernels.column_access import StorageType, load_item, read_sort_key
from dgbt.kernels.jit import jit_inline, jit_kernel

ALWAYS_TRUE_CONDITION = 0  # the index of the condition that every row satisfies; it belongs to no feature
SETS_PER_WORD = 16  # the bits in a uint16 word of a membership table

# The conditions on one feature, which have consecutive indices.
#
# The conditions on a nominal feature are sets of levels, stored in a membership table. The table has one row for every
# SETS_PER_WORD conditions. Bit `b` of word `level + 1` in row `r` says whether condition `r * SETS_PER_WORD + b` of
# the feature contains `level`. Word 0 represents a missing value, and is always 0.
FEATURE_CONDITIONS_DTYPE = np.dtype(
    [
        ("feature", np.int64),  # index into the column pointers
        ("first_condition", np.int64),
        ("n_conditions", np.int64),
        ("table_offset", np.int64),  # index of its table's first word in `membership_tables`
        ("table_width", np.int64),  # words in a table row: the level count plus 1, or 0 for an ordered feature
    ]
)

# The condition `key <= threshold`, or `key > threshold` if `is_greater`. A missing value satisfies neither. A feature's
# conditions are sorted by threshold. The record of a nominal condition is never read.
CONDITION_DTYPE = np.dtype(
    [
        ("threshold", np.int64),  # a sort key; for a float32 feature, the result of `float32_bits_to_key`
        ("is_greater", np.bool_),
    ],
    align=True,
)

# The rows in `source_slot` that satisfy `condition` move to `target_slot`. Slot indices are local to the tree.
TRANSITION_DTYPE = np.dtype([("condition", np.uint32), ("source_slot", np.uint16), ("target_slot", np.uint16)])

BITVECTOR_TREE_DTYPE = np.dtype(
    [
        ("first_transition", np.int64),
        ("n_transitions", np.int64),
        ("first_slot", np.int64),  # index of its slot 0 in `slot_values`
        ("n_slots", np.int64),
        ("output", np.int64),  # the row of `scores` that it adds to
    ]
)

# One nominal condition: the levels that a split sends to `branch`, and their location in the membership tables.
LEVEL_SET_DTYPE = np.dtype(
    [
        ("first_level", np.int64),  # the split's range in the ensemble's `levels`
        ("n_levels", np.int64),
        ("branch", np.int64),
        ("row_offset", np.int64),  # index of the first word of its table row
        ("bit", np.int64),  # its bit in each word of that row, as a power of two
    ]
)

_FLOAT32_MAGNITUDE_MASK = 0x7FFF_FFFF
_FLOAT32_INFINITY_BITS = 0x7F80_0000  # any larger magnitude is NaN
_CHUNK_BYTES = 8  # consecutive entries of a uint8 vector that one load fetches
_CHUNK_ADDRESS, _CHUNK_STRIDE = range(2)  # the items of `chunk_source`


def float32_bits_to_key(bits: Any) -> Any:
    """Return an integer in the int32 range that has the order of the float32 whose bit pattern is `bits`.

    `bits` is an int32 or an array of them. The compiler applies this to thresholds, and the kernel to values.
    """
    return bits ^ ((bits >> 31) & _FLOAT32_MAGNITUDE_MASK)


_inline_float32_bits_to_key = jit_inline(float32_bits_to_key)


@jit_inline
def _read_int32_keys(
    pointer: Any, first_row: int, n_rows: int, chunks: Array, chunk_source: Array, keys: Array, is_present: Array
) -> None:
    """Fill `keys` and `is_present` from a float32 or uint8 feature. SIMD compares twice as many int32 as int64.

    In a long uint8 vector, such as a fingerprint, each row's byte is on another cache line. So eight bytes of each row
    are loaded at once into `chunks` (int64), where the following features of the same vector find them.
    `chunk_source` holds the address and the stride that `chunks` was loaded from, or zeros if it is stale.
    """
    values, missing, stride = pointer.values, pointer.missing, pointer.stride
    if pointer.storage == StorageType.FLOAT32:
        for row in range(n_rows):
            bits = load_item(values, (first_row + row) * stride, np.int32)
            keys[row] = np.int32(_inline_float32_bits_to_key(bits))
            is_present[row] = (bits & _FLOAT32_MAGNITUDE_MASK) <= _FLOAT32_INFINITY_BITS
    elif stride < _CHUNK_BYTES:
        for row in range(n_rows):
            keys[row] = load_item(values, (first_row + row) * stride, np.uint8)
            is_present[row] = 1
    else:
        address = values + first_row * stride
        if not (0 <= address - chunk_source[_CHUNK_ADDRESS] < _CHUNK_BYTES and stride == chunk_source[_CHUNK_STRIDE]):
            # Near the end of the vector the chunk starts early, so that no load passes the end of its row.
            chunk_address = address - max(0, pointer.entry + _CHUNK_BYTES - stride)
            chunk_source[_CHUNK_ADDRESS] = chunk_address
            chunk_source[_CHUNK_STRIDE] = stride
            for row in range(n_rows):
                chunks[row] = load_item(chunk_address + row * stride, 0, np.int64)
        shift = 8 * (address - chunk_source[_CHUNK_ADDRESS])
        for row in range(n_rows):
            keys[row] = (chunks[row] >> shift) & 0xFF
            is_present[row] = 1
    if missing:
        for row in range(n_rows):
            is_present[row] &= load_item(missing, (first_row + row) * stride, np.uint8) == 0


@jit_inline
def _evaluate_thresholds(feature: Any, conditions: Array, keys: Array, is_present: Array, masks: Array) -> None:
    """Write the mask of each condition on an ordered feature to `masks`, from the tile's `keys` and `is_present`."""
    present_rows = match_bits(is_present, 1)
    lower_rows = present_rows
    for index in range(feature.first_condition, feature.first_condition + feature.n_conditions):
        condition = conditions[index]
        # The two directions of one threshold are adjacent, and need only one comparison.
        if index == feature.first_condition or condition.threshold != conditions[index - 1].threshold:
            lower_rows = mask_and(present_rows, compare_le(keys, condition.threshold))
        store_mask(masks, index, mask_and_not(present_rows, lower_rows) if condition.is_greater else lower_rows)


@jit_inline
def _evaluate_level_sets(
    feature: Any, membership_tables: Array, pointer: Any, first_row: int, n_rows: int, words: Array, masks: Array
) -> None:
    """Write the mask of each condition on a nominal feature to `masks`. `words` is a uint16 scratch tile."""
    values = pointer.values
    last_word = np.uint64(feature.table_width - 1)
    for first_set in range(0, feature.n_conditions, SETS_PER_WORD):
        row_offset = np.uint64(feature.table_offset + first_set // SETS_PER_WORD * feature.table_width)
        for row in range(n_rows):
            word_index = min(np.uint64(load_item(values, first_row + row, np.int32) + 1), last_word)
            words[row] = membership_tables[row_offset + word_index]
        for bit in range(min(SETS_PER_WORD, feature.n_conditions - first_set)):
            store_mask(masks, feature.first_condition + first_set + bit, match_bits(words, 1 << bit))


@jit_inline
def _apply_transitions(tree: Any, transitions: Array, masks: Array, slot_masks: Array) -> None:
    """Set `slot_masks[slot]` to the rows that end in each slot of `tree`, given the conditions' `masks`."""
    store_mask(slot_masks, 0, make_constant_mask(True))
    for slot in range(1, tree.n_slots):
        store_mask(slot_masks, slot, make_constant_mask(False))
    for index in range(tree.first_transition, tree.first_transition + tree.n_transitions):
        transition = transitions[np.uint64(index)]
        source_rows = load_mask(slot_masks, transition.source_slot)
        satisfying_rows = load_mask(masks, transition.condition)
        store_mask(slot_masks, transition.source_slot, mask_and_not(source_rows, satisfying_rows))
        target_rows = load_mask(slot_masks, transition.target_slot)
        store_mask(slot_masks, transition.target_slot, mask_or(target_rows, mask_and(source_rows, satisfying_rows)))


@jit_inline
def _decode_slot_indices(n_slots: int, slot_masks: Array, slot_indices: Array) -> None:
    """Set `slot_indices[row]` to the slot whose mask has `row`, overwriting the first `n_slots + 1` of `slot_masks`.

    The union of the odd slots' masks is the lowest bit of every row's index. Merging each pair of slots halves the
    indices, which makes the next bit the lowest.
    """
    for row in range(TILE_ROWS):
        slot_indices[row] = 0
    n_masks = n_slots
    bit = 1
    while n_masks > 1:
        store_mask(slot_masks, n_masks, make_constant_mask(False))  # completes the last pair if the count is odd
        n_masks = (n_masks + 1) // 2
        odd_rows = make_constant_mask(False)
        for pair in range(n_masks):
            odd_mask = load_mask(slot_masks, 2 * pair + 1)
            odd_rows = mask_or(odd_rows, odd_mask)
            store_mask(slot_masks, pair, mask_or(load_mask(slot_masks, 2 * pair), odd_mask))
        set_bits(slot_indices, odd_rows, bit)
        bit *= 2


@jit_kernel
def predict_by_bitvectors(
    features: Array,
    conditions: Array,
    membership_tables: Array,
    trees: Array,
    transitions: Array,
    slot_values: Array,
    pointers: Array,
    masks: Array,
    scores: Array,
) -> None:
    """Add each row's leaf value in each of `trees` to `scores`, in tree order.

    Parameters
    ----------
    features
        A FEATURE_CONDITIONS_DTYPE record for each feature that has conditions.
    conditions, trees, transitions
        CONDITION_DTYPE, BITVECTOR_TREE_DTYPE and TRANSITION_DTYPE records.
    membership_tables
        The concatenated uint16 tables of the nominal features.
    slot_values
        The float64 leaf value of each slot of each tree.
    pointers
        A COLUMN_POINTER_DTYPE record for each feature.
    masks
        Scratch space, of shape (at least `len(conditions) + trees["n_slots"].max() + 1`, MASK_WORDS).
    scores
        The float64 raw scores, of shape (outputs, rows).
    """
    int32_keys = np.empty(TILE_ROWS, np.int32)
    int64_keys = np.empty(TILE_ROWS, np.int64)
    is_present = np.empty(TILE_ROWS, np.uint8)
    words = np.empty(TILE_ROWS, np.uint16)
    slot_indices = words  # the table words are no longer needed when the trees run
    chunks = np.empty(TILE_ROWS, np.int64)
    chunk_source = np.empty(2, np.int64)
    slot_masks = masks[len(conditions) :]
    store_mask(masks, ALWAYS_TRUE_CONDITION, make_constant_mask(True))

    for first_row in range(0, scores.shape[1], TILE_ROWS):
        n_rows = min(TILE_ROWS, scores.shape[1] - first_row)
        chunk_source[_CHUNK_ADDRESS] = 0
        chunk_source[_CHUNK_STRIDE] = 0

        for feature in features:
            pointer = pointers[feature.feature]
            if pointer.storage == StorageType.INT32:
                _evaluate_level_sets(feature, membership_tables, pointer, first_row, n_rows, words, masks)
            elif pointer.storage == StorageType.FLOAT32 or pointer.storage == StorageType.UINT8:
                _read_int32_keys(pointer, first_row, n_rows, chunks, chunk_source, int32_keys, is_present)
                _evaluate_thresholds(feature, conditions, int32_keys, is_present, masks)
            else:
                for row in range(n_rows):
                    int64_keys[row], is_present[row] = read_sort_key(pointer, first_row + row)
                _evaluate_thresholds(feature, conditions, int64_keys, is_present, masks)

        for tree in trees:
            _apply_transitions(tree, transitions, masks, slot_masks)
            _decode_slot_indices(tree.n_slots, slot_masks, slot_indices)
            first_slot = np.uint64(tree.first_slot)
            output = np.uint64(tree.output)
            for row in range(n_rows):
                scores[output, np.uint64(first_row + row)] += slot_values[first_slot + np.uint64(slot_indices[row])]


@jit_kernel
def fill_membership_tables(level_sets: Array, levels: Array, membership_tables: Array) -> None:
    """Set the bit of each LEVEL_SET_DTYPE record in the words of its levels, in zeroed `membership_tables`."""
    for level_set in level_sets:
        first_level, branch, bit = level_set.first_level, level_set.branch, level_set.bit
        first_word = level_set.row_offset + 1  # word 0 represents a missing value
        for index in range(first_level, first_level + level_set.n_levels):
            membership_tables[first_word + levels[index].level] |= bit * (levels[index].branch == branch)
