"""The interface that every fitted feature transform implements.

A transform derives new columns from the user's input columns, and the trees split on those. To add one, subclass
`FeatureTransform` in a new module of this package and list the class in `dgbt.features.registry`.
Prediction, explanations, constraints, the model file and the exporters then support it with no further change. Fitting
reads the training data, so it is a step of `dgbt.preprocessing`; `target_statistics.py` there is an example.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from dgbt.data.schema import ColumnArray, Input
from dgbt.utils.arrays import Array


class TransformOutput(NamedTuple):
    """The description of one column that a transform produces."""

    column: Input  # the pipeline appends underscores to its name if another column has that name
    sources: tuple[int, ...]  # indices of the scalar input columns that it is computed from
    credit_fractions: tuple[float, ...]  # each source's fraction of its SHAP values and importance; they sum to 1
    replaces_source: bool  # whether the trees get it instead of `sources[0]`, rather than in addition


class LookupTable(NamedTuple):
    """A function from the levels of one or more nominal columns to a number, in a form that exporters can write.

    A source's *digit* is its level index plus one, or 0 for a missing, pooled or unseen level. A row's key is the
    number that its digits form in base `radix`, with the first source as the most significant digit. A key that is
    not in `keys` maps to 0.
    """

    sources: tuple[int, ...]  # indices of the input columns
    radix: int
    keys: Array  # integers, ascending
    values: Array  # float32, one for each key

    def get_key_digits(self) -> list[Array]:
        """Return, for each source, its digit in every key."""
        exponents = reversed(range(len(self.sources)))
        return [self.keys.astype(np.int64) // self.radix**exponent % self.radix for exponent in exponents]


class Encoder(Protocol):
    """Computes a fixed list of a transform's outputs. It must be picklable and thread-safe."""

    def encode(self, columns: Sequence[ColumnArray], folds: Array | None) -> Sequence[ColumnArray]:
        """Return the outputs for one batch of rows.

        Parameters
        ----------
        columns
            The decoded input columns. Only the sources of the outputs are sure to hold data.
        folds
            During training, each row's fold as uint8, for a transform that was fitted on the target and must not
            leak a row's own label. None at prediction.
        """


class FeatureTransform(ABC):
    """A fitted, immutable mapping from input columns to derived columns.

    A pipeline holds at most one instance of each subclass. An `output_index` is an index into the result of
    `describe_outputs`.

    Attributes
    ----------
    json_key
        The key that holds the transform in the model file's `schema` object.
    title
        The transform's name in messages, such as "target statistics".
    disabling_option
        The option and value that train without it, for messages, such as "target_statistics=False".
    """

    json_key: ClassVar[str]
    title: ClassVar[str]
    disabling_option: ClassVar[str]

    @abstractmethod
    def describe_outputs(self, inputs: Sequence[Input]) -> list[TransformOutput]:
        """Return a description of each column that the transform derives from the input columns `inputs`."""

    @abstractmethod
    def make_encoder(self, output_indices: Sequence[int]) -> Encoder:
        """Return an encoder that computes the outputs at `output_indices`, in that order."""

    @abstractmethod
    def hash_output(self, output_index: int) -> bytes:
        """Return a hash of the fitted state that decides one output. It becomes part of `Model.digest`."""

    @abstractmethod
    def to_json(self, *, compress: bool) -> Any:
        """Return the fitted state as JSON values. With `compress=False`, prefer speed to a small result."""

    @classmethod
    @abstractmethod
    def from_json(cls, content: Any, inputs: Sequence[Input]) -> Self:
        """Read the result of `to_json`. Raises ValueError if `content` is invalid or does not match `inputs`."""

    def get_lookup_table(self, output_index: int) -> LookupTable | None:
        """Return one output as a lookup table, or None if it is not one, in which case exporters reject the model."""
        return None
