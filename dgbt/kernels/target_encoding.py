"""The kernel that looks up target statistics."""

import numpy as np

from dgbt.kernels.arrays import Array
from dgbt.kernels.jit import jit_kernel

# A key has one digit in this base for each source column: the level index plus one. Model files store the keys.
RADIX = 2**15


@jit_kernel
def look_up_statistics(
    levels: Array, descriptors: Array, keys: Array, values: Array, folds: Array, statistics: Array
) -> None:
    """Find each row's key in each table by binary search, and write its value, or 0 if the table lacks the key.

    Parameters
    ----------
    levels
        int32 level indices of shape (source columns, rows), with -1 for a missing, pooled or unseen level.
    descriptors
        int64 of shape (tables, 4): the index of the table's first entry, its entry count, and the rows of `levels`
        that give the high and the low digit of its keys. The high row is -1 in a table of one column.
    keys
        The int32 keys of all tables, concatenated, and ascending within each table.
    values
        float32 of shape (entries, folds), aligned with `keys`.
    folds
        For each row, the column of `values` to read, as uint8.
    statistics
        The float32 output, of shape (tables, rows).
    """
    for table in range(len(descriptors)):
        first_entry = descriptors[table, 0]
        n_entries = descriptors[table, 1]
        high_row = descriptors[table, 2]
        low_row = descriptors[table, 3]
        for row in range(statistics.shape[1]):
            high_digit = levels[high_row, row] + 1 if high_row >= 0 else 0
            key = high_digit * RADIX + levels[low_row, row] + 1
            # The search is branch-free, since its comparisons are unpredictable. It ends at the last key <= `key`.
            entry, n_remaining = first_entry, n_entries
            while n_remaining > 1:
                half = n_remaining >> 1
                entry += half * (keys[np.uint64(entry + half)] <= key)  # unsigned, to skip Numba's wraparound check
                n_remaining -= half
            statistics[table, row] = values[entry, folds[row]] if n_entries and keys[entry] == key else 0
