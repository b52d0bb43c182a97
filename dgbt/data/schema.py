"""The description of a model's columns: their names, types and levels, and the features that they hold.

Pickles of release 0.1.0 refer to this module's path and class names; see `dgbt.model.migration`.
"""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from dgbt.utils.arrays import Array

type Task = Literal["classification", "regression"]
Storage = Literal["float32", "float64", "int64", "uint64", "uint8"]


@dataclass(frozen=True)
class Input:
    """A column that features come from: one feature, or one for each entry of a vector.

    Attributes
    ----------
    name
        The column's name in the data.
    type
        One of boolean, integer, float, decimal, date, time, timestamp, duration, text and binary. It is null in a
        column that had no value in training; whatever such a column holds later counts as missing.
    storage
        The NumPy type of its decoded ordered values, and therefore of its thresholds.
    levels
        The levels of a nominal column, which trees refer to by index. None in an ordered column.
    length
        The length of a vector column. None in a scalar column.
    encoding
        For a vector held in text or binary, a value of the `vectors` option.
    scale
        For a decimal stored as an integer, the integer counts units of 10^-scale.
    had_missing
        Whether any training row was missing. It never affects a prediction.
    """

    name: str
    type: str
    storage: Storage
    levels: tuple[Any, ...] | None = None
    length: int | None = None
    encoding: str | None = None
    scale: int = 0
    had_missing: bool = True

    @cached_property
    def decoding_cache(self) -> dict[str, Any]:
        """The lookup tables that decoding builds on first use. They are not pickled."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "decoding_cache"}


class Feature(NamedTuple):
    """A scalar column, or one entry of a vector column."""

    name: str
    input: int  # the column's index in `Schema.inputs`
    entry: int  # the index in the vector; 0 in a scalar column


@dataclass(frozen=True)
class Schema:
    """The feature columns and the label columns of a model.

    Attributes
    ----------
    inputs
        The columns that features come from.
    target
        The name of the target column.
    classes
        The class labels as they appear in the data, sorted. None in regression.
    weight, offset
        The names of the weight column and the offset column, if any.
    class_weights
        Pairs of label and weight. A label with weight 0 is not among `classes`.
    """

    inputs: tuple[Input, ...]
    target: str
    classes: tuple[Any, ...] | None
    weight: str | None = None
    offset: str | None = None
    class_weights: tuple[tuple[Any, float], ...] = ()

    @property
    def task(self) -> Task:
        """The task that `classes` implies."""
        return "regression" if self.classes is None else "classification"

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """The features of all columns, in order. Their names are hashed into the model's digest."""
        return tuple(
            Feature(column.name if column.length is None else f"{column.name}[{entry}]", index, entry)
            for index, column in enumerate(self.inputs)
            for entry in range(column.length or 1)
        )

    @cached_property
    def feature_offsets(self) -> tuple[int, ...]:
        """The index of each column's first feature, followed by the feature count."""
        return tuple(accumulate((column.length or 1 for column in self.inputs), initial=0))

    def get_feature_column(self, feature_index: int) -> Input:
        """Return the column that holds the feature at `feature_index`."""
        return self.inputs[self.features[feature_index].input]


class ColumnArray(NamedTuple):
    """One column's decoded values in a batch of rows.

    `values` is C-contiguous, of shape (rows,) or (rows, length). In an ordered column it has the storage type, and
    NaN is missing whether or not `missing` marks it. In a nominal column it holds int32 level indices, with -1 for
    missing, pooled and unseen levels, and `missing` is None. Decoding returns read-only arrays, so that a kernel is
    compiled for one signature.
    """

    values: Array
    missing: Array | None = None  # a boolean mask of the same shape; None if no value is marked


class Statistic:
    """The class that pickles of release 0.1.0 name for a table of target statistics. See `dgbt.model.migration`."""


def make_unique_name(name: str, used_names: Container[str | None]) -> str:
    """Return `name` with as many underscores appended as it needs to differ from all `used_names`."""
    while name in used_names:
        name += "_"
    return name
