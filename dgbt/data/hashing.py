"""Maps a value of any type to an int64 *value id*: the sort key of an ordered value, or the hash of a string."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dgbt.data.arrow_buffers import get_missing_mask, get_string_buffers, view_as_numpy
from dgbt.data.arrow_types import STRING_TYPES, get_type_name, unwrap_array
from dgbt.data.casting import cast_to_storage, require_all_missing
from dgbt.data.decoding import add_column_context
from dgbt.data.schema import Input
from dgbt.data.sort_keys import to_sort_keys
from dgbt.kernels.hashing import hash_byte_ranges
from dgbt.utils.arrays import Array


class HashedValues(NamedTuple):
    """The value ids of a column's rows. Strings stay dictionary-encoded, so that each is hashed once.

    Attributes
    ----------
    is_present
        The mask of the rows that have an id: those whose value is not missing and is exact in the storage type.
    ids
        One id per entry of `dictionary` or, if that is None, per present row.
    dictionary_indices
        Each present row's index in `ids`, or None if `dictionary` is None.
    dictionary
        The string of each id, or None if the values are not strings.
    """

    is_present: Array
    ids: Array
    dictionary_indices: Array | None = None
    dictionary: pa.Array | None = None

    @property
    def row_ids(self) -> Array:
        """The id of each present row."""
        return self.ids if self.dictionary_indices is None else self.ids[self.dictionary_indices]


def hash_values(array: pa.Array, column: Input, source_name: str) -> HashedValues:
    """Compute the value ids of `array`, read as the input `column`.

    Raises DataError, which mentions `source_name`, if `array` holds a value of an incompatible type.
    """
    is_present = ~get_missing_mask(array)
    with add_column_context(column.name, source_name):
        if column.type not in STRING_TYPES:
            values, _, inexact = cast_to_storage(array, column)
            if inexact is not None:
                is_present &= ~inexact
            return HashedValues(is_present, to_sort_keys(values[is_present]))
        if get_type_name(array.type) not in STRING_TYPES:
            require_all_missing(array, column)
            return HashedValues(is_present, np.empty(0, np.int64))

    if not isinstance(array, pa.DictionaryArray) or len(array.dictionary) > len(array):
        array = unwrap_array(array).cast(pa.large_binary()).dictionary_encode()
    dictionary = unwrap_array(array.dictionary).cast(pa.large_binary())
    ids = hash_byte_ranges(np.uint64(0), *get_string_buffers(dictionary))
    dictionary_indices = view_as_numpy(array.indices)[is_present].astype(np.intp)
    return HashedValues(is_present, ids, dictionary_indices, dictionary)
