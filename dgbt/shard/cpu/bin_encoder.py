"""The conversion of decoded columns to rows of bin indices."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dgbt.data.bin_edges import BinEdges
from dgbt.data.schema import ColumnArray, Schema
from dgbt.data.sort_keys import from_sort_keys
from dgbt.kernels.binning import find_bins, pack_byte_vectors, pack_feature_bins, update_bin_ranges
from dgbt.kernels.dtypes import BYTE_VALUES
from dgbt.shard.bin_layout import BinLayout
from dgbt.utils.arrays import Array, allocate_array, as_read_only
from dgbt.utils.reductions import MinMax

_EMPTY_RANGE = np.iinfo(np.int64).max, np.iinfo(np.int64).min


class _FeatureEncoding(NamedTuple):
    """One feature's edges and layout, as Python values, which are faster to read than the fields of a record."""

    edges: Array  # in the feature's storage type; empty for a nominal feature
    is_nominal: bool
    n_bins: int
    histogram_offset: int
    divisor: int
    byte_offset: int
    is_wide: bool


class BinEncoder:
    """Bins the features of `schema`, and records the range of the values in each bin. It is thread-safe."""

    def __init__(self, schema: Schema, bins: Sequence[BinEdges | None], layout: BinLayout) -> None:
        self._layout = layout
        self._encodings = _create_encodings(schema, bins, layout)
        self._byte_offsets = layout.bundles["byte_offset"][layout.features["bundle"]].astype(np.uint32)
        # The index of each column's first feature. A vector column has a feature for each entry.
        self._first_features = schema.feature_offsets[:-1]
        self._byte_tables: dict[int, Array] = {}  # by first feature
        self._ranges_by_thread: dict[int, Array] = {}

    def encode(self, columns: list[ColumnArray]) -> Array:
        """Return the bin indices of `columns`, one for each schema input, as uint8 of shape (rows, row_bytes)."""
        thread_id = threading.get_ident()
        if thread_id not in self._ranges_by_thread:
            self._ranges_by_thread[thread_id] = self._create_empty_ranges()
        bin_ranges = self._ranges_by_thread[thread_id]

        bin_indices = allocate_array((len(columns[0].values), self._layout.row_bytes), np.uint8)
        bin_indices.fill(0)
        for first_feature, (values, missing) in zip(self._first_features, columns, strict=True):
            if values.ndim == 1:
                self._encode_feature(first_feature, values, missing, bin_indices, bin_ranges)
            elif values.dtype == np.uint8 and missing is None:
                self._encode_byte_vectors(first_feature, values, bin_indices, bin_ranges)
            else:
                for entry in range(values.shape[1]):
                    entry_values = values[:, entry].copy()
                    entry_missing = None if missing is None else missing[:, entry]
                    self._encode_feature(first_feature + entry, entry_values, entry_missing, bin_indices, bin_ranges)
        return bin_indices

    def get_bin_ranges(self) -> MinMax:
        """Return the minimum and maximum sort key that has been encoded in each histogram bin."""
        return sum(map(MinMax, self._ranges_by_thread.values()), start=MinMax(self._create_empty_ranges()))

    def _create_empty_ranges(self) -> Array:
        return np.full((self._layout.histogram_size, 2), _EMPTY_RANGE)

    def _encode_feature(
        self, feature_index: int, values: Array, missing: Array | None, bin_indices: Array, bin_ranges: Array
    ) -> None:
        encoding = self._encodings[feature_index]
        missing_bin = encoding.n_bins
        bins = np.empty(len(values), np.uint16)
        if encoding.is_nominal:  # a missing level is -1, which as an unsigned integer exceeds every level
            np.minimum(values.view(np.uint32), missing_bin, out=bins, casting="unsafe")
        else:
            values = as_read_only(values)
            find_bins(values, encoding.edges, bins)
            if missing is not None:
                np.putmask(bins, missing, missing_bin)
            update_bin_ranges(values, bins, missing_bin, bin_ranges[encoding.histogram_offset :])
        pack_feature_bins(bins, encoding.divisor, encoding.byte_offset, encoding.is_wide, bin_indices)

    def _encode_byte_vectors(self, first_feature: int, vectors: Array, bin_indices: Array, bin_ranges: Array) -> None:
        """Encode a column of uint8 vectors in one pass, with a table of the bin of each byte value in each entry."""
        feature_slice = slice(first_feature, first_feature + vectors.shape[1])
        if first_feature not in self._byte_tables:
            self._byte_tables[first_feature] = _create_byte_table(self._encodings[feature_slice])
        byte_table = self._byte_tables[first_feature]
        features = self._layout.features[feature_slice]

        is_seen = np.zeros(byte_table.shape, np.bool_)
        scaled_bins = byte_table * features["divisor"].astype(np.uint8)
        pack_byte_vectors(vectors, scaled_bins, self._byte_offsets[feature_slice], is_seen, bin_indices)

        seen_values, entries = np.nonzero(is_seen)
        histogram_bins = features["histogram_offset"][entries] + byte_table[seen_values, entries]
        np.minimum.at(bin_ranges[:, 0], histogram_bins, seen_values)
        np.maximum.at(bin_ranges[:, 1], histogram_bins, seen_values)


def _create_encodings(schema: Schema, bins: Sequence[BinEdges | None], layout: BinLayout) -> list[_FeatureEncoding]:
    encodings = []
    for feature_index, (edges, feature) in enumerate(zip(bins, layout.features, strict=True)):
        storage = schema.get_feature_column(feature_index).storage
        encoding = _FeatureEncoding(
            edges=np.empty(0) if edges is None else from_sort_keys(edges.edges, storage),
            is_nominal=edges is None,
            n_bins=int(feature["n_bins"]),
            histogram_offset=int(feature["histogram_offset"]),
            divisor=int(feature["divisor"]),
            byte_offset=int(layout.bundles["byte_offset"][feature["bundle"]]),
            is_wide=bool(feature["radix"] > BYTE_VALUES),
        )
        encodings.append(encoding)
    return encodings


def _create_byte_table(encodings: list[_FeatureEncoding]) -> Array:
    """Return the bin of each byte value for each of `encodings`, as uint8 of shape (256, features)."""
    byte_values = np.arange(BYTE_VALUES, dtype=np.uint8)
    return np.stack([np.searchsorted(encoding.edges, byte_values).astype(np.uint8) for encoding in encodings], axis=1)
