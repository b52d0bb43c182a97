"""Maps the values of any storage type to int64 *sort keys*, reversibly and in the same order.

Bin edges and thresholds are stored as sort keys, so that one array can hold those of every column.
"""

import numpy as np
from numpy.typing import DTypeLike

from dgbt.utils.arrays import Array

_SIGN_BIT = np.int64(-(2**63))


def to_sort_keys(values: Array) -> Array:
    """Return the sort keys of `values`, which must not contain NaN. Both zeros get the same key."""
    if values.dtype.kind == "f":
        floats = values.astype(np.float64) + 0.0  # converts -0.0 to 0.0
        return _invert_negative_magnitudes(floats.view(np.int64))
    if values.dtype == np.uint64:
        return values.view(np.int64) ^ _SIGN_BIT
    return values.astype(np.int64)


def from_sort_keys(sort_keys: Array, dtype: DTypeLike) -> Array:
    """Return the values of `dtype` that have these `sort_keys`. This is the inverse of `to_sort_keys`."""
    if np.dtype(dtype).kind == "f":
        return _invert_negative_magnitudes(sort_keys).view(np.float64).astype(dtype)
    if np.dtype(dtype) == np.uint64:
        return (sort_keys ^ _SIGN_BIT).view(np.uint64)
    return sort_keys.astype(dtype)


def _invert_negative_magnitudes(bits: Array) -> Array:
    """Convert between the sign-magnitude order of floats and the two's complement order of integers."""
    return np.where(bits < 0, bits ^ ~_SIGN_BIT, bits)
