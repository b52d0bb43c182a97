"""Prediction from bin indices, which replays trees on rows whose values are no longer stored."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dgbt.data.schema import ColumnArray, Input
from dgbt.data.sort_keys import to_sort_keys
from dgbt.features.pipeline import FeaturePipeline
from dgbt.kernels.dtypes import BYTE_VALUES
from dgbt.model.predictor import Predictor
from dgbt.model.tree import Tree
from dgbt.shard.spec import ShardSpec
from dgbt.utils.arrays import Array, as_read_only

_MIN_BATCH_ROWS = 1024
_MAX_BATCH_VALUES = 2**21


class _FeatureDecoder(NamedTuple):
    """Extracts one feature's bin indices from its bundle in the binned rows."""

    byte_offset: int
    bin_by_bundle_value: Array  # float32 with NaN for missing; for a nominal feature, int32 with -1

    def decode(self, bin_indices: Array) -> ColumnArray:
        """Return the feature's bin in each row of `bin_indices`, as a column that `Predictor` can read."""
        if len(self.bin_by_bundle_value) > BYTE_VALUES:
            bundle_values = bin_indices[:, self.byte_offset : self.byte_offset + 2].view("<u2")[:, 0]
        else:
            bundle_values = bin_indices[:, self.byte_offset]
        return ColumnArray(as_read_only(self.bin_by_bundle_value.take(bundle_values, mode="clip")))


class BinnedPredictor:
    """Adds the predictions of `trees` to the scores of rows that were binned according to `spec`.

    No threshold lies inside a bin, so a split on values is equivalent to a split on bin indices. The trees are
    rewritten in that form once, and the ordinary `Predictor` runs them. It is thread-safe.
    """

    def __init__(self, spec: ShardSpec, trees: Sequence[Tree]) -> None:
        splits = np.concatenate([tree.splits for tree in trees])
        used_features, splits["feature"] = np.unique(splits["feature"], return_inverse=True)
        columns = []
        self._decoders = []
        for index, feature in enumerate(used_features.tolist()):
            column = spec.feature_schema.get_feature_column(feature)
            if (bins := spec.bins[feature]) is not None:
                uses_feature = splits["feature"] == index
                splits["threshold"][uses_feature] = _to_bin_thresholds(
                    splits["threshold"][uses_feature], bins.edges, column.storage
                )
                column = Input(str(feature), "float", "float32")
            columns.append(column)
            self._decoders.append(_create_decoder(spec, feature))

        splits_by_tree = np.split(splits, np.cumsum([len(tree.splits) for tree in trees[:-1]], dtype=np.int64))
        binned_trees = [tree._replace(splits=binned) for tree, binned in zip(trees, splits_by_tree, strict=True)]
        pipeline = FeaturePipeline(replace(spec.feature_schema, inputs=tuple(columns)))
        self._predictor = Predictor(pipeline, binned_trees, spec.n_outputs)

    def add_predictions(self, scores: Array, bin_indices: Array) -> None:
        """Add the trees, in order, to `scores` (n_outputs, n_rows), for the rows `bin_indices` (n_rows, row_bytes)."""
        batch_size = max(_MIN_BATCH_ROWS, _MAX_BATCH_VALUES // max(len(self._decoders), 1))
        for start in range(0, len(bin_indices), batch_size):
            rows = slice(start, start + batch_size)
            columns = [decoder.decode(bin_indices[rows]) for decoder in self._decoders]
            self._predictor.add_predictions(scores[:, rows], columns)


def _to_bin_thresholds(thresholds: Array, edges: Array, storage: str) -> Array:
    """Convert thresholds to the index of the last bin at or below each. Arguments and result are sort keys."""
    dtype = np.dtype(storage)
    max_value = np.array([np.inf if dtype.kind == "f" else np.iinfo(dtype).max], dtype)
    upper_bounds = np.append(edges, to_sort_keys(max_value))
    threshold_bins = upper_bounds.searchsorted(thresholds, side="right") - 1
    return to_sort_keys(threshold_bins.astype(np.float32))


def _create_decoder(spec: ShardSpec, feature: int) -> _FeatureDecoder:
    feature_record = spec.layout.features[feature]
    bundle = spec.layout.bundles[feature_record["bundle"]]
    bins = np.arange(bundle["n_values"]) // feature_record["divisor"] % feature_record["radix"]
    is_missing = bins == feature_record["n_bins"]
    if spec.bins[feature] is None:
        return _FeatureDecoder(int(bundle["byte_offset"]), np.where(is_missing, -1, bins).astype(np.int32))
    return _FeatureDecoder(int(bundle["byte_offset"]), np.where(is_missing, np.nan, bins).astype(np.float32))
