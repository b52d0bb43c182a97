"""Evaluation of a list of trees on decoded columns, with the faster kernel for the trees and the row count."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dgbt.data.schema import ColumnArray, Input
from dgbt.features.pipeline import ColumnTransformer, FeaturePipeline
from dgbt.kernels.column_access import COLUMN_POINTER_DTYPE, StorageType
from dgbt.kernels.predict_traversal import predict_by_traversal
from dgbt.model.bitvector_predictor import Stage, compile_stages
from dgbt.model.ensemble import TreeEnsemble, make_records
from dgbt.model.input_adapter import InputAdapter
from dgbt.model.tree import Tree
from dgbt.utils.arrays import Array

# The bitvector kernel processes a full tile however few the rows are, and its program must be compiled once.
_MIN_BITVECTOR_ROWS = 16
_MIN_BITVECTOR_ROW_TREE_PAIRS = 4096

_TRAVERSAL_STAGES = (Stage(slice(0, None), program=None),)
_FLAG_DTYPE = np.dtype(np.bool_)


class _ColumnLayout(NamedTuple):
    """The array that the kernels expect for one column."""

    column_index: int  # in the pipeline's output schema
    dtype: np.dtype[Any]
    row_shape: tuple[int, ...]  # (length,) in a vector column, and () in a scalar one


class Predictor:
    """Adds the leaf values of `trees` to raw scores. Tree `t` adds to output `t % n_outputs`. It is thread-safe.

    The trees split on the output columns of `pipeline`. `transform_columns` computes those from the input columns.

    Attributes
    ----------
    ensemble
        The trees as flat arrays.
    used_inputs
        The indices of the input columns that the trees depend on. No other column is read.
    used_derived_columns
        The derived columns that the trees split on, by index in the output schema.
    level_counts
        The level count of each of `ensemble.features`, or 0 for an ordered feature.
    """

    def __init__(self, pipeline: FeaturePipeline, trees: Sequence[Tree], n_outputs: int) -> None:
        self.pipeline = pipeline
        self.ensemble = TreeEnsemble.from_trees(trees)
        self._n_outputs = n_outputs

        column_indices = pipeline.get_column_indices(self.ensemble.features)
        self.used_inputs = pipeline.get_source_columns(column_indices)
        self.used_derived_columns = pipeline.get_derived_columns(column_indices)

        schema = pipeline.output_schema
        columns = [schema.inputs[index] for index in column_indices]
        features = [schema.features[index] for index in self.ensemble.features.tolist()]
        self._layouts = [_get_column_layout(index, schema.inputs[index]) for index in column_indices]
        self._feature_layout_indices = np.searchsorted(column_indices, [feature.input for feature in features])
        self.level_counts = self._expand_to_features([len(column.levels or ()) for column in columns])

        # Everything in the column pointers but the addresses is the same for all batches.
        self._entries = np.array([feature.entry for feature in features], np.int64)
        item_sizes = self._expand_to_features([layout.dtype.itemsize for layout in self._layouts])
        self._entry_byte_offsets = self._entries * item_sizes
        self._pointer_template = make_records(
            COLUMN_POINTER_DTYPE,
            len(features),
            entry=self._entries,
            stride=self._expand_to_features([column.length or 1 for column in columns]),
            storage=self._expand_to_features([StorageType.from_dtype(layout.dtype) for layout in self._layouts]),
        )

    @cached_property
    def input_adapter(self) -> InputAdapter:
        """The decoder of `used_inputs`."""
        return InputAdapter(self.pipeline.input_schema, self.used_inputs)

    @cached_property
    def _transformer(self) -> ColumnTransformer:
        return self.pipeline.make_transformer(self.used_derived_columns)

    def transform_columns(self, columns: Sequence[ColumnArray]) -> Sequence[ColumnArray]:
        """Convert decoded input `columns` to the pipeline's output columns, which the other methods take."""
        return self._transformer.transform(columns)

    def add_predictions(self, scores: Array, columns: Sequence[ColumnArray]) -> None:
        """Add the trees' leaf values, in tree order, to the float64 array `scores` of shape (outputs, rows).

        `columns` are the output columns of the pipeline. Raises ValueError if an array has another dtype or shape.
        """
        if scores.dtype != np.float64 or len(scores) != self._n_outputs:
            raise ValueError(
                f"expected float64 scores of shape ({self._n_outputs}, rows), not {scores.dtype} {scores.shape}"
            )
        ensemble = self.ensemble
        n_rows = scores.shape[1]
        pointers = self.get_column_pointers(columns, n_rows)
        contiguous_scores = np.ascontiguousarray(scores)
        is_small = n_rows < _MIN_BITVECTOR_ROWS or n_rows * len(ensemble.roots) < _MIN_BITVECTOR_ROW_TREE_PAIRS
        for trees, program in _TRAVERSAL_STAGES if is_small else self._stages:
            if program is None:
                roots = ensemble.roots[trees]
                predict_by_traversal(
                    roots, ensemble.nodes, ensemble.splits, ensemble.levels, trees.start, pointers, contiguous_scores
                )
            else:
                program.add_predictions(contiguous_scores, pointers)
        if contiguous_scores is not scores:
            scores[:] = contiguous_scores

    def get_column_pointers(self, columns: Sequence[ColumnArray], n_rows: int) -> Array:
        """Return a COLUMN_POINTER_DTYPE record for each of `ensemble.features`, valid while `columns` is alive.

        Raises ValueError if a column that the trees read is not a contiguous array of its dtype with `n_rows` rows.
        """
        value_addresses = []
        flag_addresses = []
        for index, dtype, row_shape in self._layouts:
            values, missing = columns[index]
            value_addresses.append(_get_checked_address(values, dtype, (n_rows, *row_shape)))
            flag_addresses.append(0 if missing is None else _get_checked_address(missing, _FLAG_DTYPE, values.shape))
        pointers = self._pointer_template.copy()
        pointers["values"] = self._expand_to_features(value_addresses) + self._entry_byte_offsets
        feature_flag_addresses = self._expand_to_features(flag_addresses)
        pointers["missing"] = feature_flag_addresses + self._entries * (feature_flag_addresses != 0)
        return pointers

    def _expand_to_features(self, column_values: Sequence[int]) -> Array:
        """Return, for each of `ensemble.features`, its column's item of `column_values`, which parallels `_layouts`."""
        return np.array(column_values, np.int64)[self._feature_layout_indices]

    @cached_property
    def _stages(self) -> Sequence[Stage]:
        return compile_stages(self.ensemble, self._pointer_template["storage"], self.level_counts, self._n_outputs)


def _get_column_layout(column_index: int, column: Input) -> _ColumnLayout:
    dtype = np.dtype(column.storage if column.levels is None else "int32")
    return _ColumnLayout(column_index, dtype, () if column.length is None else (column.length,))


def _get_checked_address(array: Array, dtype: np.dtype[Any], shape: tuple[int, ...]) -> int:
    """Return the address of `array` after checking its layout, which the kernels cannot do."""
    if array.dtype != dtype or array.shape != shape or not array.flags.c_contiguous:
        raise ValueError(f"expected a contiguous {dtype} column of shape {shape}, not {array.dtype} {array.shape}")
    address: int = pa.py_buffer(array).address  # three times as fast as `array.ctypes.data`
    return address
