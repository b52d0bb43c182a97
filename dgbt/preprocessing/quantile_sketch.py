"""Summarizes an ordered input for binning: a sample of its values, and all distinct values of a feature that has few.

All features of a vector are processed together, as the rows of one matrix.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from dgbt.data.decoding import find_missing_values
from dgbt.data.schema import ColumnArray
from dgbt.utils.arrays import Array


class PaddedValues(NamedTuple):
    """The non-missing values of several features.

    Row `i` of `values` holds the `counts[i]` values of feature `i`, and is padded with the dtype's maximum. Sorting a
    row therefore moves its values to the front.
    """

    values: Array
    counts: Array

    @classmethod
    def from_columns(cls, values: Array, missing: Array | None) -> Self:
        """Transpose a matrix of shape (n_rows, n_features), and replace its missing values by padding."""
        n_rows, n_features = values.shape
        if missing is None:
            return cls(values.T, np.full(n_features, n_rows))
        padded = np.where(missing, _get_padding_value(values.dtype), values)
        return cls(padded.T, n_rows - np.count_nonzero(missing, axis=0))

    def get_feature_values(self, index: int) -> Array:
        """Return the values in row `index`, without the padding. The rows must be sorted."""
        return self.values[index, : self.counts[index]]

    def get_value_mask(self) -> Array:
        """Return the mask of the entries that are not padding. The rows must be sorted."""
        return np.arange(self.values.shape[1]) < self.counts[:, None]

    def drop_duplicates(self) -> PaddedValues:
        """Return the distinct values of each feature. The rows must be sorted."""
        is_first = self.get_value_mask()
        is_first[:, 1:] &= self.values[:, 1:] != self.values[:, :-1]
        counts = np.count_nonzero(is_first, axis=1)
        distinct = PaddedValues(_make_padding(len(counts), counts.max(initial=0), self.values.dtype), counts)
        distinct.values[distinct.get_value_mask()] = self.values[is_first]
        return distinct

    def select_features(self, selection: Array) -> PaddedValues:
        """Return the features that a mask or an index array selects. The rows must be sorted."""
        counts = self.counts[selection]
        return PaddedValues(self.values[selection, : counts.max(initial=0)], counts)


def concatenate_and_sort(chunks: list[PaddedValues]) -> PaddedValues:
    """Return the values of all `chunks`, which have the same features, with each row sorted."""
    matrices = [chunk.values for chunk in chunks]
    # An explicit output is C-contiguous, whereas concatenating transposed matrices would not be.
    values = np.empty((len(matrices[0]), sum(matrix.shape[1] for matrix in matrices)), matrices[0].dtype)
    np.concatenate(matrices, axis=1, out=values)
    values.sort(axis=1, kind="stable" if values.itemsize == 1 else None)  # for bytes, "stable" is a radix sort
    return PaddedValues(values, np.sum([chunk.counts for chunk in chunks], axis=0))


@dataclass
class QuantileSketch:
    """The values from which the bins of one ordered input are computed. Sketches merge with `+`.

    Attributes
    ----------
    max_bins
        The number of distinct values up to which a feature stays tracked.
    has_missing
        For each feature, whether any value is missing.
    tracked_features
        The ascending indices of the features whose distinct values are all known.
    distinct_values
        The sorted distinct values of each tracked feature.
    sample_chunks
        The unsorted values of the sampled rows, in one chunk per batch.
    n_missing
        The number of rows in which any feature is missing.
    min_integer, max_integer
        Bounds that enclose 0 and all values, if the storage type is an integer.
    """

    max_bins: int
    has_missing: Array
    tracked_features: Array
    distinct_values: PaddedValues
    sample_chunks: list[PaddedValues] = field(default_factory=list)
    n_missing: int = 0
    min_integer: int = 0
    max_integer: int = 0

    @classmethod
    def create_empty(cls, n_features: int, dtype: str, max_bins: int, track_distinct_values: bool) -> Self:
        """Create a sketch of no rows. Tracking distinct values is redundant if every row will be sampled."""
        n_tracked = n_features if track_distinct_values else 0
        no_values = PaddedValues(np.empty((n_tracked, 0), dtype), np.zeros(n_tracked, np.int64))
        return cls(max_bins, np.zeros(n_features, bool), np.arange(n_tracked), no_values)

    def add_values(self, column: ColumnArray, sampled_rows: Array | slice | None) -> None:
        """Add a batch, and append `sampled_rows` of it to the sample. With None, only count the missing values."""
        values = column.values.reshape(len(column.values), -1)
        missing = find_missing_values(column)
        if missing is not None:
            missing = missing.reshape(values.shape)
            self.has_missing |= missing.any(axis=0)
            self.n_missing += int(np.count_nonzero(missing.any(axis=1)))
        if sampled_rows is None:
            return
        sampled_missing = None if missing is None else missing[sampled_rows]
        self.sample_chunks.append(PaddedValues.from_columns(values[sampled_rows], sampled_missing))

        integer_ranges = None
        if values.dtype.kind != "f":
            filled = values if missing is None else np.where(missing, 0, values)
            integer_ranges = filled.min(axis=0), filled.max(axis=0)
            self.min_integer = min(self.min_integer, int(integer_ranges[0].min()))
            self.max_integer = max(self.max_integer, int(integer_ranges[1].max()))
        self._track_distinct_values(values, missing, integer_ranges)

    def __add__(self, other: QuantileSketch) -> QuantileSketch:
        merged = QuantileSketch(
            max_bins=self.max_bins,
            has_missing=self.has_missing | other.has_missing,
            tracked_features=self.tracked_features,
            distinct_values=self.distinct_values,
            sample_chunks=self.sample_chunks + other.sample_chunks,
            n_missing=self.n_missing + other.n_missing,
            min_integer=min(self.min_integer, other.min_integer),
            max_integer=max(self.max_integer, other.max_integer),
        )
        if len(self.tracked_features):
            common_features, left_indices, right_indices = np.intersect1d(
                self.tracked_features, other.tracked_features, assume_unique=True, return_indices=True
            )
            left_values = self.distinct_values.select_features(left_indices)
            right_values = other.distinct_values.select_features(right_indices)
            merged._set_distinct_values(common_features, [left_values, right_values])
        return merged

    def _track_distinct_values(
        self, values: Array, missing: Array | None, integer_ranges: tuple[Array, Array] | None
    ) -> None:
        """Add a batch to the tracked features. `integer_ranges` has each feature's minimum and maximum in it."""
        # Most continuous features exceed max_bins within the first rows, which avoids sorting their other rows.
        n_leading_rows = 2 * self.max_bins
        for rows in (slice(n_leading_rows), slice(n_leading_rows, None)):
            if len(self.tracked_features) == 0:
                return
            if integer_ranges is None:
                needs_update = np.ones(len(self.tracked_features), bool)
            else:
                needs_update = ~self._has_all_integers(*integer_ranges)
            if not needs_update.any():
                continue
            # A slice avoids a copy.
            features = slice(None) if needs_update.sum() == values.shape[1] else self.tracked_features[needs_update]
            chunk = PaddedValues.from_columns(
                values[rows, features], None if missing is None else missing[rows, features]
            )
            self._add_distinct_values(needs_update, concatenate_and_sort([chunk]).drop_duplicates())

    def _has_all_integers(self, minima: Array, maxima: Array) -> Array:
        """Return whether each tracked feature already has every integer in its range, as is typical of bits."""
        minima = minima[self.tracked_features, None]
        maxima = maxima[self.tracked_features, None]
        known_values = self.distinct_values.values
        is_in_range = (known_values >= minima) & (known_values <= maxima) & self.distinct_values.get_value_mask()
        range_widths = (maxima.astype(np.uint64) - minima.astype(np.uint64))[:, 0]  # int64 could overflow
        has_all_integers: Array = np.count_nonzero(is_in_range, axis=1) > range_widths
        return has_all_integers

    def _add_distinct_values(self, feature_mask: Array, new_values: PaddedValues) -> None:
        """Add `new_values`, which has a row for each tracked feature that `feature_mask` selects."""
        values = _make_padding(len(feature_mask), new_values.values.shape[1], new_values.values.dtype)
        values[feature_mask] = new_values.values
        counts = np.zeros(len(feature_mask), np.int64)
        counts[feature_mask] = new_values.counts
        self._set_distinct_values(self.tracked_features, [self.distinct_values, PaddedValues(values, counts)])

    def _set_distinct_values(self, features: Array, chunks: list[PaddedValues]) -> None:
        """Track those of `features` that have at most `max_bins` distinct values in `chunks`."""
        distinct_values = concatenate_and_sort(chunks).drop_duplicates()
        is_tracked = distinct_values.counts <= self.max_bins
        self.tracked_features = features[is_tracked]
        self.distinct_values = distinct_values.select_features(is_tracked)


def _get_padding_value(dtype: np.dtype[Any]) -> float | int:
    return np.inf if dtype.kind == "f" else np.iinfo(dtype).max


def _make_padding(n_features: int, width: int, dtype: np.dtype[Any]) -> Array:
    return np.full((n_features, width), _get_padding_value(dtype), dtype)
