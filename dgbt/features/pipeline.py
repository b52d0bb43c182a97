"""The mapping from the user's input columns to the features that trees split on.

There are two schemas. `FeaturePipeline.input_schema` describes the user's columns, and all explanations refer to its
features. `FeaturePipeline.output_schema` describes the columns after the transforms, and trees refer to its features.
An input column keeps its index in the output schema unless a derived column replaces it. The other derived columns
follow the input columns. With no transforms, the two schemas are equal.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dgbt.data.schema import ColumnArray, Input, Schema, make_unique_name
from dgbt.features.base import Encoder, FeatureTransform, LookupTable
from dgbt.utils.arrays import Array


class DerivedColumn(NamedTuple):
    """A column of the output schema that a transform computes."""

    column: Input
    sources: tuple[int, ...]  # indices of the input columns that it is computed from
    credit_fractions: tuple[float, ...]  # one for each source
    transform: FeatureTransform
    output_index: int  # among the outputs of `transform`

    def compute_hash(self) -> bytes:
        """Return a hash of the fitted state that decides the column's values."""
        return self.transform.hash_output(self.output_index)

    def get_lookup_table(self) -> LookupTable | None:
        """Return the column as a lookup table, or None if it cannot be expressed as one."""
        return self.transform.get_lookup_table(self.output_index)


class Attribution(NamedTuple):
    """For each output feature, the input features that it comes from and their fractions of its credit.

    A feature with fewer than the maximum number of sources repeats its first source with fraction 0. A feature that is
    not derived has itself as its only source.
    """

    source_features: Array  # of shape (output features, maximum source count)
    credit_fractions: Array  # of the same shape
    is_derived: Array  # of shape (output features,)


@dataclass(frozen=True)
class ColumnTransformer:
    """Converts batches of input columns to batches of output columns. It is picklable and thread-safe."""

    n_output_columns: int
    encoders: tuple[tuple[Encoder, list[int]], ...]  # each with the indices of the output columns that it computes

    def transform(self, columns: Sequence[ColumnArray], folds: Array | None = None) -> Sequence[ColumnArray]:
        """Return the output columns for the decoded input `columns`. See `Encoder.encode` for `folds`.

        A derived column that the transformer was not made for holds a placeholder, which must not be read.
        """
        if not self.encoders:
            return columns
        placeholders = [columns[0]] * (self.n_output_columns - len(columns))
        output_columns = [*columns, *placeholders]
        for encoder, column_indices in self.encoders:
            for index, column in zip(column_indices, encoder.encode(columns, folds), strict=True):
                output_columns[index] = column
        return output_columns


@dataclass(frozen=True)
class FeaturePipeline:
    """A schema of input columns and the fitted transforms that apply to them.

    Every transform reads input columns only, never the output of another transform.
    """

    input_schema: Schema
    transforms: tuple[FeatureTransform, ...] = ()  # in the order of `registry.TRANSFORM_CLASSES`

    def get_transform[T: FeatureTransform](self, transform_class: type[T]) -> T | None:
        """Return the transform of class `transform_class`, or None if the pipeline has none."""
        return next((transform for transform in self.transforms if isinstance(transform, transform_class)), None)

    @cached_property
    def derived_columns(self) -> dict[int, DerivedColumn]:
        """The columns that the transforms compute, by their index in `output_schema.inputs`."""
        schema = self.input_schema
        used_names = {schema.target, schema.offset, *(column.name for column in schema.inputs)}
        next_index = len(schema.inputs)
        derived_columns = {}
        for transform in self.transforms:
            for output_index, output in enumerate(transform.describe_outputs(schema.inputs)):
                if output.replaces_source:
                    index = output.sources[0]
                else:
                    index = next_index
                    next_index += 1
                column = replace(output.column, name=make_unique_name(output.column.name, used_names))
                used_names.add(column.name)
                derived_columns[index] = DerivedColumn(
                    column, output.sources, output.credit_fractions, transform, output_index
                )
        return derived_columns

    @cached_property
    def output_schema(self) -> Schema:
        """The columns and features that trees refer to."""
        if not self.transforms:
            return self.input_schema
        columns = dict(enumerate(self.input_schema.inputs))
        columns |= {index: derived.column for index, derived in self.derived_columns.items()}
        return replace(self.input_schema, inputs=tuple(columns.values()))

    def get_column_indices(self, output_features: Array) -> list[int]:
        """Return the ascending indices of the output columns that hold the features `output_features`."""
        features = self.output_schema.features
        return sorted({features[index].input for index in output_features.tolist()})

    def get_derived_columns(self, column_indices: Iterable[int]) -> dict[int, DerivedColumn]:
        """Return the derived columns among the output columns `column_indices`, by index and in that order."""
        return {index: self.derived_columns[index] for index in column_indices if index in self.derived_columns}

    def get_source_columns(self, column_indices: Iterable[int]) -> list[int]:
        """Return the ascending indices of the input columns that the output columns `column_indices` come from."""
        sources: set[int] = set()
        for index in column_indices:
            derived = self.derived_columns.get(index)
            sources.update((index,) if derived is None else derived.sources)
        return sorted(sources)

    @property
    def transformed_inputs(self) -> list[int]:
        """The ascending indices of the input columns that any transform reads."""
        return self.get_source_columns(self.derived_columns)

    def make_transformer(self, column_indices: Iterable[int]) -> ColumnTransformer:
        """Return a transformer that computes the derived columns among the output columns `column_indices`."""
        requested = self.get_derived_columns(column_indices)
        encoders = []
        for transform in self.transforms:
            indices = [index for index, derived in requested.items() if derived.transform is transform]
            if indices:
                encoder = transform.make_encoder([requested[index].output_index for index in indices])
                encoders.append((encoder, indices))
        return ColumnTransformer(len(self.output_schema.inputs), tuple(encoders))

    @cached_property
    def attribution(self) -> Attribution:
        """The input features that each output feature comes from."""
        input_offsets = self.input_schema.feature_offsets
        output_offsets = self.output_schema.feature_offsets
        max_sources = max((len(derived.sources) for derived in self.derived_columns.values()), default=1)
        source_features = np.empty((output_offsets[-1], max_sources), np.int64)
        credit_fractions = np.zeros(source_features.shape)
        is_derived = np.zeros(len(source_features), np.bool_)
        for index in range(len(self.output_schema.inputs)):
            rows = slice(output_offsets[index], output_offsets[index + 1])
            derived = self.derived_columns.get(index)
            if derived is None:
                source_features[rows] = np.arange(input_offsets[index], input_offsets[index + 1])[:, None]
                credit_fractions[rows, 0] = 1
            else:
                sources = [input_offsets[source] for source in derived.sources]
                source_features[rows] = sources + sources[:1] * (max_sources - len(sources))
                credit_fractions[rows, : len(sources)] = derived.credit_fractions
                is_derived[rows] = True
        return Attribution(source_features, credit_fractions, is_derived)

    def get_source_features(self, output_features: Array) -> Array:
        """Return the ascending indices of the input features that the features `output_features` come from."""
        return np.unique(self.attribution.source_features[output_features])

    def transform_feature_mask(self, input_mask: Array) -> Array:
        """Convert a mask over the input features, on the last axis, to a mask over the output features.

        An output feature is selected if all of its sources are.
        """
        return np.ascontiguousarray(input_mask[..., self.attribution.source_features].all(axis=-1))
