"""Binning of feature values, and packing of the bins into rows of bin indices (see `dtypes` for the layout)."""

from typing import Any

import numpy as np

from dgbt.kernels.arrays import Array, as_read_only
from dgbt.kernels.jit import jit_inline, jit_kernel, jit_no_alloc
from dgbt.kernels.math import float_to_sort_key

_TILE_ROWS = 256


@jit_kernel
def _search_edges(values: Array, edges: Array, bins: Array) -> None:
    """Run a branchless binary search. Each step covers a tile of values, which keeps the loads independent."""
    positions = np.empty(_TILE_ROWS, np.uint32)
    for start in range(0, len(values), _TILE_ROWS):
        tile_values = values[start : start + _TILE_ROWS]
        tile_bins = bins[start : start + _TILE_ROWS]
        positions[:] = 0
        n_remaining = len(edges)
        while n_remaining:
            step = (n_remaining + 1) // 2
            pivots = edges[step - 1 :]
            for i in range(len(tile_values)):
                positions[i] += np.uint32(step) * np.uint32(pivots[positions[i]] < tile_values[i])
            n_remaining -= step
        for i in range(len(tile_values)):
            tile_bins[i] = positions[i]


def find_bins(values: Array, edges: Array, bins: Array) -> None:
    """Write the number of `edges` below each of `values` to `bins`. NaN gets bin 0.

    `edges` must be ascending and have the dtype of `values`.
    """
    _search_edges(as_read_only(values), edges, bins)


@jit_inline
def _to_sort_key(value: Any) -> Any:
    if isinstance(value, (np.float32, np.float64)):
        return float_to_sort_key(value + 0.0)  # the addition converts -0.0 to 0.0
    if isinstance(value, np.uint64):
        return np.int64(value ^ np.uint64(1 << 63))
    return np.int64(value)


@jit_no_alloc
def update_bin_ranges(values: Array, bins: Array, missing_bin: int, bin_ranges: Array) -> None:
    """Set the bin of each NaN to `missing_bin`, and extend the range of each bin to include its values.

    `bin_ranges` is int64 of shape (bins, 2) and holds minimum and maximum sort keys.
    """
    for i in range(len(values)):
        bins[i] = bins[i] if values[i] == values[i] else missing_bin
    for i in range(len(values)):
        sort_key, bin_index = _to_sort_key(values[i]), bins[i]
        if sort_key < bin_ranges[bin_index, 0] or sort_key > bin_ranges[bin_index, 1]:
            bin_ranges[bin_index, 0] = min(sort_key, bin_ranges[bin_index, 0])
            bin_ranges[bin_index, 1] = max(sort_key, bin_ranges[bin_index, 1])


@jit_no_alloc
def pack_feature_bins(bins: Array, divisor: int, byte_offset: int, is_wide: bool, bin_indices: Array) -> None:
    """Add one feature's `bins` to its bundle in each row of `bin_indices`. Its digit must still be zero."""
    for row in range(len(bins)):
        bin_indices[row, np.uint64(byte_offset)] += bins[row] * divisor
        if is_wide:
            bin_indices[row, np.uint64(byte_offset + 1)] = bins[row] >> 8


@jit_no_alloc
def pack_byte_vectors(
    vectors: Array, scaled_bins: Array, byte_offsets: Array, is_seen: Array, bin_indices: Array
) -> None:
    """Bin and pack a column of uint8 vectors, such as fingerprints, by table lookup.

    Parameters
    ----------
    vectors : uint8 array of shape (rows, entries)
    scaled_bins : uint8 array of shape (256, entries)
        The bin of each byte value in each entry, times the divisor of that entry's feature.
    byte_offsets : uint32 array of shape (entries,)
        The byte offset of each entry's bundle.
    is_seen : bool array of shape (256, entries)
        Set for each value that occurs in an entry.
    bin_indices : uint8 array of shape (rows, row_bytes)
        Updated in place.
    """
    for row in range(len(vectors)):
        for entry in range(vectors.shape[1]):
            value = vectors[row, entry]
            is_seen[value, entry] = True
            bin_indices[row, byte_offsets[entry]] += scaled_bins[value, entry]
