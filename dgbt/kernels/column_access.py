"""Zero-copy reads of feature values through raw addresses, shared by the prediction kernels.

Numba compiles a kernel once for each combination of argument types. Passing the columns as one array of addresses
gives a single signature for every mix of column types, and copies nothing. In return nothing is checked here: the
caller must validate each array's dtype, shape and contiguity, and keep it alive until the kernel returns.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numba import types
from numpy.typing import DTypeLike

from dgbt.kernels.jit import jit_inline
from dgbt.kernels.math import INFINITY_BITS, MAX_INT64, MIN_INT64, float_bits_to_sort_key
from dgbt.kernels.numba_compat import intrinsic


class StorageType(IntEnum):
    """The NumPy type of a column's values. The float types come first, which `read_sort_key` relies on."""

    FLOAT32 = 0
    FLOAT64 = 1
    INT64 = 2
    UINT64 = 3
    UINT8 = 4
    INT32 = 5  # only for a nominal column, whose values are level indices with -1 for missing

    @classmethod
    def from_dtype(cls, dtype: DTypeLike) -> StorageType:
        """Return the member for the NumPy type `dtype`. Raises KeyError if the kernels cannot read that type."""
        return _STORAGE_TYPES[np.dtype(dtype)]


_STORAGE_TYPES = {np.dtype(member.name.lower()): member for member in StorageType}

# The location of one feature's values. A vector column is a row-major matrix, with one pointer for each entry.
COLUMN_POINTER_DTYPE = np.dtype(
    [
        ("values", np.int64),  # address of the feature's value in row 0
        ("missing", np.int64),  # address of its one-byte missing flag in row 0, or 0 if the column has no flags
        ("stride", np.int64),  # items from one row to the next: the vector length, or 1 in a scalar column
        ("entry", np.int32),  # index of the feature in its vector, or 0 in a scalar column
        ("storage", np.int32),  # a StorageType
    ]
)


@intrinsic
def load_item(_typing_context: Any, address: Any, index: Any, item_type: Any) -> Any:
    """Return item `index` of the array of NumPy scalar type `item_type` at `address`, which may be unaligned."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        base_address, item_index, _ = arguments
        pointer = builder.inttoptr(base_address, context.get_data_type(signature.return_type).as_pointer())
        return builder.load(builder.gep(pointer, [item_index]), align=1)

    return item_type.instance_type(types.int64, types.int64, item_type), generate_code


@jit_inline
def read_sort_key(pointer: Any, row: int) -> tuple[Any, Any]:
    """Return a feature's int64 sort key in `row`, and whether the value is present.

    `pointer` is a COLUMN_POINTER_DTYPE record. Sort keys have the order of the values whatever the storage type, and
    thresholds are stored as sort keys, so one integer comparison evaluates any ordered split exactly. The key of a
    nominal feature is its level index. NaN counts as missing, and the key of a missing value is meaningless.
    """
    index = row * pointer.stride
    is_present = pointer.missing == 0 or load_item(pointer.missing, index, np.uint8) == 0
    if pointer.storage <= StorageType.FLOAT64:
        if pointer.storage == StorageType.FLOAT32:
            bits = np.float64(load_item(pointer.values, index, np.float32)).view(np.int64)
        else:
            bits = load_item(pointer.values, index, np.int64)
        # The key of -0.0 is just below that of 0.0, which is harmless because no threshold has that key.
        key = float_bits_to_sort_key(bits)
        is_number = (bits & MAX_INT64) <= INFINITY_BITS
        return int(key), bool(is_present & is_number)
    if pointer.storage == StorageType.INT32:
        level = int(load_item(pointer.values, index, np.int32))
        return np.int64(level), level >= 0
    if pointer.storage == StorageType.UINT8:
        return np.int64(load_item(pointer.values, index, np.uint8)), is_present
    # Flipping the sign bit maps the order of uint64 to that of int64.
    sign_flip = MIN_INT64 if pointer.storage == StorageType.UINT64 else 0
    return load_item(pointer.values, index, np.int64) ^ sign_flip, is_present
