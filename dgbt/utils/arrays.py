"""The `Array` type alias, and helpers that allocate NumPy arrays and control their write flag."""

import math
from typing import cast

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from dgbt.kernels.arrays import Array, as_read_only

__all__ = ["Array", "allocate_array", "as_read_only", "ensure_writable", "release_arrow_memory"]

_MIN_POOLED_ITEMS = 4096  # smaller arrays are cheaper to get from NumPy


def allocate_array(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    """Allocate an uninitialized array, from Arrow's memory pool if it is large.

    The pool reuses freed memory. On a Dask worker, `malloc` would map fresh pages for every large array.
    """
    n_items = math.prod(shape)
    if n_items < _MIN_POOLED_ITEMS:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, pa.allocate_buffer(n_items * np.dtype(dtype).itemsize))


def release_arrow_memory() -> None:
    """Return the unused memory of Arrow's pool to the operating system. Reading Parquet often leaves 100 MB."""
    pa.default_memory_pool().release_unused()


def ensure_writable[Value](value: Value) -> Value:
    """Return `value`, an array or a named tuple that contains arrays, with every read-only array copied.

    Large arrays can be read-only after unpickling, and Numba would compile a kernel again for them.
    """
    if isinstance(value, tuple):
        return type(value)(*map(ensure_writable, value))
    if isinstance(value, np.ndarray) and not value.flags.writeable:
        return cast(Value, value.copy())
    return value
