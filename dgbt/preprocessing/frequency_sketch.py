"""Counts a column's values in bounded memory, with the mergeable Misra-Gries summary."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from dgbt.data.arrow_types import STRING_TYPES
from dgbt.data.hashing import HashedValues
from dgbt.data.limits import MAX_COUNTED_LEVELS, MAX_LEVELS
from dgbt.data.scalars import to_scalars
from dgbt.data.schema import Input
from dgbt.data.sort_keys import from_sort_keys
from dgbt.errors import DataError
from dgbt.utils.arrays import Array

_MAX_SHORT_STRING_BYTES = 256
_MAX_QUOTED_BYTES = 60


@dataclass
class FrequencySketch:
    """The row count of each value id (see `dgbt.data.hashing`). Sketches merge with `+`.

    The counts are exact up to `MAX_COUNTED_LEVELS` distinct values. Beyond that, each count is too low by less than
    `n_rows / MAX_COUNTED_LEVELS`, and rare values are absent.

    Attributes
    ----------
    ids
        The distinct value ids, ascending.
    counts
        The count of each id.
    n_rows
        The exact number of values added.
    is_exact
        Whether `ids` and `counts` are exact.
    strings
        The original string of some of the ids. It is emptied once there are more than `MAX_LEVELS` ids.
    """

    ids: Array = field(default_factory=lambda: np.empty(0, np.int64))
    counts: Array = field(default_factory=lambda: np.empty(0, np.int64))
    n_rows: int = 0
    is_exact: bool = True
    strings: dict[int, bytes] = field(default_factory=dict)

    def add_values(
        self, values: HashedValues, requested_ids: Array | None = None, store_long_strings: bool = False
    ) -> None:
        """Count `values`, or only those among `requested_ids` if that is not None.

        To bound memory, strings over `_MAX_SHORT_STRING_BYTES` are stored only if `store_long_strings`.
        """
        if values.dictionary_indices is None:
            ids, counts = np.unique(values.ids, return_counts=True)
        else:
            ids, counts = values.ids, np.bincount(values.dictionary_indices, minlength=len(values.ids))
        if requested_ids is not None:
            counts = counts * np.isin(ids, requested_ids)
        indices = np.flatnonzero(counts)
        self.add_counts(ids[indices], counts[indices])
        if values.dictionary is not None and self._stores_strings and len(self.strings) < len(self.ids):
            self._store_strings(values.dictionary, indices, ids[indices], store_long_strings)

    def add_counts(self, ids: Array, counts: Array) -> None:
        """Add `counts` to the counts of `ids`, which need not be sorted or distinct."""
        if len(ids) == 0:
            return
        self.n_rows += int(counts.sum())
        all_ids = np.concatenate([self.ids, ids])
        all_counts = np.concatenate([self.counts, counts])
        order = all_ids.argsort()
        sorted_ids = all_ids[order]
        run_starts = np.flatnonzero(np.concatenate([[True], sorted_ids[1:] != sorted_ids[:-1]]))
        self.ids = sorted_ids[run_starts]
        self.counts = np.add.reduceat(all_counts[order], run_starts)
        if len(self.ids) > MAX_COUNTED_LEVELS:
            self._evict_rare_values()
        if not self._stores_strings:
            self.strings = {}

    def __add__(self, other: FrequencySketch) -> FrequencySketch:
        merged = FrequencySketch(
            self.ids, self.counts, is_exact=self.is_exact and other.is_exact, strings=self.strings | other.strings
        )
        merged.add_counts(other.ids, other.counts)
        merged.n_rows = self.n_rows + other.n_rows
        return merged

    def can_decode_ids(self, column: Input, ids: Array) -> bool:
        """Return whether `decode_ids` has every string that it needs for `ids`."""
        return column.type not in STRING_TYPES or self.strings.keys() >= set(ids.tolist())

    def decode_ids(self, column: Input, ids: Array) -> list[Any]:
        """Return the Python value of each of `ids` in `column`. Raises DataError if a text value is not UTF-8."""
        if column.type not in STRING_TYPES:
            return to_scalars(column, from_sort_keys(ids, column.storage))
        strings = [self.strings[value_id] for value_id in ids.tolist()]
        if column.type == "binary":
            return strings
        try:
            return [string.decode() for string in strings]
        except UnicodeDecodeError as error:
            value = error.object[:_MAX_QUOTED_BYTES]
            raise DataError(f"Text column {column.name!r} holds {value!r}, which is not UTF-8.") from None

    @property
    def _stores_strings(self) -> bool:
        return self.is_exact and len(self.ids) <= MAX_LEVELS

    def _store_strings(self, dictionary: pa.Array, indices: Array, ids: Array, store_long_strings: bool) -> None:
        for index, value_id in zip(indices.tolist(), ids.tolist(), strict=True):
            if value_id not in self.strings:
                string = dictionary[index].as_py()
                if store_long_strings or len(string) <= _MAX_SHORT_STRING_BYTES:
                    self.strings[value_id] = string

    def _evict_rare_values(self) -> None:
        """Subtract the largest count that is beyond the capacity from all counts, and drop those that reach 0."""
        cutoff_index = -MAX_COUNTED_LEVELS - 1
        self.counts -= np.partition(self.counts, cutoff_index)[cutoff_index]
        is_positive = self.counts > 0
        self.ids = self.ids[is_positive]
        self.counts = self.counts[is_positive]
        self.is_exact = False
