"""The position of each feature in a row of bin indices and in a histogram. `kernels.dtypes` describes both formats."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dgbt.data.bin_edges import BinEdges
from dgbt.data.schema import Input, Schema
from dgbt.kernels.dtypes import (
    BYTE_VALUES,
    FEATURE_BUNDLE_DTYPE,
    FEATURE_DTYPE,
    MAX_CHANNELS,
    BundleLayout,
    FeatureKind,
)
from dgbt.utils.arrays import Array

_FLOAT_KINDS = {"float32": FeatureKind.FLOAT32, "float64": FeatureKind.FLOAT64}


@dataclass(frozen=True)
class BinLayout:
    """The assignment of features to feature bundles and to histogram bins.

    Attributes
    ----------
    features
        An array of `FEATURE_DTYPE`.
    bundles
        An array of `FEATURE_BUNDLE_DTYPE`, with the wide bundles first.
    member_indices
        The feature indices, ordered by bundle and then from the most significant digit.
    row_bytes
        The length of a row of bin indices.
    histogram_size
        The number of bins in a histogram, including the missing bin of each feature.
    """

    features: Array
    bundles: Array
    member_indices: Array
    row_bytes: int
    histogram_size: int

    @classmethod
    def from_schema(cls, schema: Schema, bins: Sequence[BinEdges | None]) -> Self:
        """Create the layout for the features of `schema`. `bins` has the edges of each, or None if it is nominal."""
        columns = [schema.get_feature_column(index) for index in range(len(bins))]
        features = np.zeros(len(bins), FEATURE_DTYPE)
        features["kind"] = [_get_feature_kind(column) for column in columns]
        features["n_bins"] = [_count_bins(column, edges) for column, edges in zip(columns, bins, strict=True)]
        features["radix"] = features["n_bins"] + [edges is None or edges.may_be_missing for edges in bins]
        histogram_ends = np.cumsum(features["n_bins"] + 1)
        features["histogram_offset"] = histogram_ends - features["n_bins"] - 1

        members_by_bundle = _bundle_features(features["radix"].tolist())
        bundles = np.zeros(len(members_by_bundle), FEATURE_BUNDLE_DTYPE)
        byte_offset, first_member = 0, 0
        for bundle_index, members in enumerate(members_by_bundle):
            n_values = 1
            for feature_index in reversed(members):
                features["bundle"][feature_index] = bundle_index
                features["divisor"][feature_index] = n_values
                n_values *= int(features["radix"][feature_index])
            bundles[bundle_index] = byte_offset, n_values, first_member, len(members)
            byte_offset += 2 if n_values > BYTE_VALUES else 1
            first_member += len(members)
        member_indices = np.concatenate(members_by_bundle)
        return cls(features, bundles, member_indices, row_bytes=byte_offset, histogram_size=int(histogram_ends[-1]))

    @cached_property
    def bundle_layout(self) -> BundleLayout:
        """The bundles and their features, as the histogram kernels take them."""
        return BundleLayout(self.bundles, self.features[self.member_indices])

    @cached_property
    def usable_feature_mask(self) -> Array:
        """The features that can take more than one value, or all features if none can.

        A constant feature, such as an id whose levels are all pooled, is excluded from feature sampling. Its presence
        therefore does not change the model.
        """
        is_variable = self.features["radix"] > 1
        return np.asarray(is_variable | ~is_variable.any())

    @property
    def n_usable_features(self) -> int:
        """The number of features in `usable_feature_mask`."""
        return int(self.usable_feature_mask.sum())

    @property
    def max_histogram_bytes(self) -> int:
        """The size of one histogram with the maximum number of channels."""
        return MAX_CHANNELS * self.histogram_size * np.dtype(np.int64).itemsize


def _get_feature_kind(column: Input) -> FeatureKind:
    if column.levels is not None:
        return FeatureKind.NOMINAL
    return _FLOAT_KINDS.get(column.storage, FeatureKind.INTEGER)


def _count_bins(column: Input, edges: BinEdges | None) -> int:
    return len(column.levels or ()) if edges is None else len(edges.edges) + 1


def _bundle_features(radixes: list[int]) -> list[list[int]]:
    """Return the feature indices of each bundle.

    In descending order of radix, each feature joins the last bundle if that still fits one byte. Features that need
    two bytes stay in their original order.
    """
    wide_radix = BYTE_VALUES + 1
    members_by_bundle: list[list[int]] = []
    n_values = wide_radix  # of the last bundle; this value makes the first feature start a new one
    for feature_index in sorted(range(len(radixes)), key=lambda index: -min(radixes[index], wide_radix)):
        n_values *= radixes[feature_index]
        if n_values > BYTE_VALUES:
            members_by_bundle.append([])
            n_values = radixes[feature_index]
        members_by_bundle[-1].append(feature_index)
    return members_by_bundle
