"""Reads the target, weight and offset of each row, and drops the rows that training and evaluation cannot use.

A row is *usable* if its target is not missing and its weight, including its class weight, is not 0.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from dgbt.data.arrow_buffers import filter_rows, get_missing_mask
from dgbt.data.casting import InvalidValueError
from dgbt.data.decoding import Batch, add_column_context, decode_array, decode_batch, get_column, read_finite_floats
from dgbt.data.scalars import make_nominal_input
from dgbt.data.schema import ColumnArray, Input, Schema
from dgbt.utils.arrays import Array
from dgbt.utils.formatting import format_list

type ClassWeights = tuple[tuple[Any, float], ...]  # (class label, weight) pairs, sorted by label


class Labels(NamedTuple):
    """The float64 target, weight and offset of usable rows, as in `LabeledBatch`."""

    target: Array
    weight: Array | None
    offset: Array | None


@dataclass(frozen=True)
class LabeledBatch:
    """A decoded batch of usable rows, which are either all training rows or all validation rows.

    Attributes
    ----------
    columns
        One array per input of the schema or, after the feature transforms, per input that the trees read.
    target
        The float64 target. In classification it holds class indices.
    weight
        The positive float64 weights, multiplied by the class weights, or None if all are 1.
    offset
        The float64 offsets, or None.
    is_validation
        Whether these are validation rows that the user selected. An automatic holdout consists of training rows.
    first_row
        The index of the batch's first row among all training rows of the dataset.
    split_keys
        A float32 in [0, 1) per row, which assigns it to a fold or an automatic holdout. None in validation rows.
    """

    columns: list[ColumnArray]
    target: Array
    weight: Array | None
    offset: Array | None
    is_validation: bool
    first_row: int
    split_keys: Array | None


@dataclass
class DroppedRowCounts:
    """The number of unusable rows, by the first reason that applies. Instances merge with `+`."""

    missing_target: int = 0
    zero_class_weight: Counter[Any] = field(default_factory=Counter)  # by class label
    zero_row_weight: int = 0

    @property
    def zero_weight(self) -> int:
        """The number of rows whose class weight or row weight is 0."""
        return self.zero_class_weight.total() + self.zero_row_weight

    @property
    def total(self) -> int:
        """The number of rows dropped for any reason."""
        return self.missing_target + self.zero_weight

    def __add__(self, other: DroppedRowCounts) -> DroppedRowCounts:
        return DroppedRowCounts(
            self.missing_target + other.missing_target,
            self.zero_class_weight + other.zero_class_weight,
            self.zero_row_weight + other.zero_row_weight,
        )


@dataclass(frozen=True)
class LabelReader:
    """Reads the target, weight and offset columns, which the first three fields name.

    `classes` is None in regression. Only `read_labels` needs it, so rows can be filtered before it is known. In every
    method, `source_name` identifies the batch's file or frame in error messages.
    """

    target: str
    weight: str | None
    offset: str | None
    class_weights: ClassWeights = ()
    classes: tuple[Any, ...] | None = None

    @classmethod
    def from_schema(cls, schema: Schema) -> Self:
        """Create the reader for the label columns of a model's `schema`."""
        return cls(schema.target, schema.weight, schema.offset, schema.class_weights, schema.classes)

    @property
    def column_names(self) -> list[str]:
        """The distinct names of the columns that this reader needs."""
        names = (self.target, self.weight, self.offset)
        return [name for name in dict.fromkeys(names) if name is not None]

    def filter_usable_rows(
        self, batch: Batch, source_name: str, dropped_rows: DroppedRowCounts | None = None
    ) -> pa.RecordBatch:
        """Return the usable rows of `batch`, and add the others to `dropped_rows` if that is not None.

        Raises DataError if an otherwise usable row has a negative, infinite or missing weight.
        """
        if dropped_rows is None:
            dropped_rows = DroppedRowCounts()
        target = get_column(batch, self.target, source_name)
        is_usable = ~get_missing_mask(target)
        dropped_rows.missing_target += len(is_usable) - int(np.count_nonzero(is_usable))

        if self._zero_weight_classes is not None:
            label_indices = decode_array(target, self._zero_weight_classes, source_name).values
            is_usable &= label_indices < 0
            for index, label in enumerate(self._zero_weight_classes.levels or ()):
                dropped_rows.zero_class_weight[label] += int(np.count_nonzero(label_indices == index))

        if self.weight is not None:
            weight = read_finite_floats(batch, self.weight, "a weight", source_name, min_value=0, row_mask=is_usable)
            has_zero_weight = is_usable & (weight == 0)
            is_usable &= ~has_zero_weight
            dropped_rows.zero_row_weight += int(np.count_nonzero(has_zero_weight))
        return filter_rows(batch, is_usable)

    def read_offsets(self, usable_rows: Batch, source_name: str) -> Array | None:
        """Return the offsets, or None if there is no offset column. Raises DataError if one is not finite."""
        if self.offset is None:
            return None
        return read_finite_floats(usable_rows, self.offset, "an offset", source_name)

    def read_labels(self, usable_rows: Batch, source_name: str) -> Labels:
        """Return the labels of rows that `filter_usable_rows` has returned.

        Raises DataError if a number is not finite, or a class label is not in `classes`.
        """
        weight = None
        if self.weight is not None:
            weight = read_finite_floats(usable_rows, self.weight, "a weight", source_name)

        if self.classes is None:
            target = read_finite_floats(usable_rows, self.target, "a target", source_name)
        else:
            class_indices = self._read_class_indices(usable_rows, source_name)
            target = class_indices.astype(np.float64)
            if self.class_weights:
                weight_by_label = dict(self.class_weights)
                class_weight = np.array([weight_by_label.get(label, 1.0) for label in self.classes])[class_indices]
                weight = class_weight if weight is None else weight * class_weight
        return Labels(target, weight, self.read_offsets(usable_rows, source_name))

    def _read_class_indices(self, usable_rows: Batch, source_name: str) -> Array:
        array = get_column(usable_rows, self.target, source_name)
        class_indices = decode_array(array, self._all_classes, source_name).values
        if class_indices.size and class_indices.min() < 0:
            reason = f"which is not among the classes: {format_list(self.classes or ())}"
            with add_column_context(self.target, source_name):
                raise InvalidValueError(array, int(class_indices.argmin()), reason)
        return class_indices

    @cached_property
    def _all_classes(self) -> Input:
        """The target as a nominal input whose levels are the classes."""
        return make_nominal_input(self.target, self.classes or ())

    @cached_property
    def _zero_weight_classes(self) -> Input | None:
        """The target as a nominal input whose levels are the labels of weight 0, or None if there are none."""
        labels = tuple(label for label, weight in self.class_weights if weight == 0)
        return make_nominal_input(self.target, labels) if labels else None


def get_required_columns(schema: Schema) -> list[str]:
    """Return the distinct names of the columns that `read_labeled_batch` needs."""
    input_names = [column.name for column in schema.inputs]
    return list(dict.fromkeys(input_names + LabelReader.from_schema(schema).column_names))


def read_labeled_batch(batch: Batch, schema: Schema, source_name: str) -> LabeledBatch:
    """Decode the usable rows of `batch` as validation rows of a model with this `schema`.

    Raises DataError, which mentions `source_name`, if a column is absent or holds an invalid value.
    """
    required_names = set(get_required_columns(schema))
    # Selecting by index leaves absent and duplicate names for `get_column` to report.
    column_indices = [index for index, name in enumerate(batch.schema.names) if name in required_names]
    label_reader = LabelReader.from_schema(schema)
    usable_rows = label_reader.filter_usable_rows(batch.select(column_indices), source_name)
    columns = decode_batch(usable_rows, schema.inputs, source_name)
    labels = label_reader.read_labels(usable_rows, source_name)
    return LabeledBatch(columns, *labels, is_validation=True, first_row=0, split_keys=None)
