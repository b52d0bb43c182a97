"""The pass over the feature columns, which determines their levels and bins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import add
from typing import NamedTuple

import numpy as np

from dgbt.data.bin_edges import BinEdges
from dgbt.data.decoding import decode_array
from dgbt.data.hashing import hash_values
from dgbt.data.schema import Input, Schema
from dgbt.kernels.random import RandomStream, derive_rng_key, generate_uniform
from dgbt.options.configs import PreprocessingConfig
from dgbt.preprocessing.binning import compute_feature_bins, compute_sample_size, has_fixed_bins
from dgbt.preprocessing.column_summary import ColumnSummary, Treatment
from dgbt.preprocessing.frequency_sketch import FrequencySketch
from dgbt.preprocessing.levels import (
    LevelSelection,
    compute_min_level_rows,
    find_frequent_values,
    find_level_candidates,
    select_levels,
)
from dgbt.preprocessing.partitions import IndexedPartition
from dgbt.preprocessing.quantile_sketch import QuantileSketch
from dgbt.preprocessing.row_splitter import RowBatch, RowSplitter
from dgbt.preprocessing.type_inference import make_null_input
from dgbt.utils.arrays import Array
from dgbt.utils.executor import Executor


class ColumnScanResult(NamedTuple):
    """An input with its final levels and storage type, the bins of its features (None if nominal) and its summary."""

    column: Input
    bins: Sequence[BinEdges | None]
    summary: ColumnSummary


@dataclass(frozen=True)
class _Sketches:
    """The sketches of the nominal and of the ordered inputs, by name. Instances merge with `+`."""

    nominal: dict[str, FrequencySketch]
    ordered: dict[str, QuantileSketch]

    def __add__(self, other: _Sketches) -> _Sketches:
        return _Sketches(
            {name: sketch + other.nominal[name] for name, sketch in self.nominal.items()},
            {name: sketch + other.ordered[name] for name, sketch in self.ordered.items()},
        )


@dataclass(frozen=True)
class _ColumnScanner:
    """Sketches the training rows of one partition per call.

    Attributes
    ----------
    sample_rate
        The probability that a row is sampled for the bin edges. It may exceed 1.
    inherited_names
        The inputs whose type and storage `init_model` fixes.
    requested_ids
        In a recount, the value ids to count in each input. Otherwise None.
    """

    splitter: RowSplitter
    inputs: Sequence[Input]
    max_bins: int
    sample_rate: float
    inherited_names: frozenset[str]
    requested_ids: dict[str, Array] | None = None

    @property
    def is_sampled(self) -> bool:
        """Whether the sample omits some rows."""
        return self.sample_rate < 1

    def __call__(self, partition: IndexedPartition) -> _Sketches:
        sketches = self._create_sketches()
        inputs = [column for column in self.inputs if not self._can_skip_column(column, partition)]
        rng_key = derive_rng_key(self.splitter.seed, RandomStream.BIN_SAMPLE)

        def add_batch(batch: RowBatch) -> None:
            sampled_rows: Array | slice = slice(None)
            if self.is_sampled:
                random_numbers = generate_uniform(rng_key, batch.first_row, batch.rows.num_rows)
                sampled_rows = np.flatnonzero(random_numbers < self.sample_rate)
            # The batch starts with the columns of `inputs`, and may have label columns after them.
            for column, array in zip(inputs, batch.rows.columns, strict=False):
                if column.levels is None:
                    decoded = decode_array(array, column, batch.source_name)
                    sketches.ordered[column.name].add_values(decoded, None if has_fixed_bins(column) else sampled_rows)
                else:
                    hashed = hash_values(array, column, batch.source_name)
                    ids = None if self.requested_ids is None else self.requested_ids[column.name]
                    sketches.nominal[column.name].add_values(hashed, ids, store_long_strings=ids is not None)

        if inputs:
            self.splitter.visit_training_batches(add_batch, partition, inputs)
        return sketches

    def _create_sketches(self) -> _Sketches:
        sketches = _Sketches({}, {})
        for column in self.inputs:
            if column.levels is None:
                track_distinct_values = self.is_sampled and not has_fixed_bins(column)
                sketches.ordered[column.name] = QuantileSketch.create_empty(
                    column.length or 1, column.storage, self.max_bins, track_distinct_values
                )
            else:
                sketches.nominal[column.name] = FrequencySketch()
        return sketches

    def _can_skip_column(self, column: Input, partition: IndexedPartition) -> bool:
        """Booleans have fixed bins, so they are read only to find nulls. An inherited input may now hold any type."""
        is_boolean = column.type == "boolean" and column.levels is None and column.name not in self.inherited_names
        return is_boolean and partition.partition.has_no_nulls(column.name)


def scan_features(
    inputs: Sequence[Input],
    partitions: Sequence[IndexedPartition],
    splitter: RowSplitter,
    config: PreprocessingConfig,
    executor: Executor,
    init_schema: Schema | None,
) -> list[ColumnScanResult]:
    """Scan the training rows of `partitions`, and return a result for each of `inputs`.

    This takes one pass, and up to two more over nominal columns that have very many or very long values. Raises
    DataError if a value is invalid for its input.
    """
    n_train = sum(partition.n_train for partition in partitions)
    n_sampled_features = sum(
        column.length or 1 for column in inputs if column.levels is None and column.type != "boolean"
    )
    sample_rate = compute_sample_size(n_sampled_features, config.max_bins) / n_train
    init_inputs = () if init_schema is None else init_schema.inputs
    inherited_names = frozenset(column.name for column in init_inputs if column.type != "null")
    scanner = _ColumnScanner(splitter, inputs, config.max_bins, sample_rate, inherited_names)

    sketches = executor.reduce(scanner, partitions, add)
    selections = _fit_levels(scanner, sketches.nominal, partitions, config.min_level_rows, executor)

    results = []
    for column in inputs:
        is_inherited = column.name in inherited_names
        if column.levels is None:
            sketch = sketches.ordered.pop(column.name)  # releases each sample once it is binned
            result = _finalize_ordered_column(column, sketch, is_inherited, scanner.is_sampled)
        else:
            n_missing = n_train - sketches.nominal[column.name].n_rows
            result = _finalize_nominal_column(selections[column.name], n_missing, is_inherited)
        n_missing = result.summary.n_missing
        if n_missing == n_train and column.length is None and not is_inherited:
            result = _make_empty_result(column.name, n_missing)
        had_missing = n_missing > 0 or (is_inherited and column.had_missing)
        results.append(result._replace(column=replace(result.column, had_missing=had_missing)))
    return results


def _fit_levels(
    scanner: _ColumnScanner,
    sketches: dict[str, FrequencySketch],
    partitions: Sequence[IndexedPartition],
    min_level_rows: int,
    executor: Executor,
) -> dict[str, LevelSelection]:
    """Select the levels of each nominal input, rescanning the data for counts and strings that `sketches` lack."""
    columns = {column.name: column for column in scanner.inputs if column.name in sketches}
    min_rows = {name: compute_min_level_rows(sketch, min_level_rows) for name, sketch in sketches.items()}

    candidate_ids = {name: find_level_candidates(sketch) for name, sketch in sketches.items() if not sketch.is_exact}
    exact_sketches = sketches | _recount_values(scanner, candidate_ids, partitions, executor)
    frequent_values = {name: find_frequent_values(exact_sketches[name], min_rows[name]) for name in columns}

    undecodable_ids = {
        name: values.ids
        for name, values in frequent_values.items()
        if not exact_sketches[name].can_decode_ids(columns[name], values.ids)
    }
    decodable_sketches = exact_sketches | _recount_values(scanner, undecodable_ids, partitions, executor)

    selections = {}
    for name, (ids, counts) in frequent_values.items():
        values = decodable_sketches[name].decode_ids(columns[name], ids)
        count_by_value = dict(zip(values, counts.tolist(), strict=True))
        selections[name] = select_levels(columns[name], count_by_value, sketches[name], min_rows[name])
    return selections


def _recount_values(
    scanner: _ColumnScanner, requested_ids: dict[str, Array], partitions: Sequence[IndexedPartition], executor: Executor
) -> dict[str, FrequencySketch]:
    """Count exactly the `requested_ids` of each named input, in one pass or, if there are no ids, in none."""
    sketches = {name: FrequencySketch() for name in requested_ids}
    inputs = [column for column in scanner.inputs if len(requested_ids.get(column.name, ()))]
    if inputs:
        recounter = replace(scanner, inputs=inputs, requested_ids=requested_ids)
        sketches |= executor.reduce(recounter, partitions, add).nominal
    return sketches


def _finalize_ordered_column(
    column: Input, sketch: QuantileSketch, is_inherited: bool, is_sampled: bool
) -> ColumnScanResult:
    if column.type == "integer" and not is_inherited:
        column = _narrow_integer_storage(column, sketch)
    treatment: Treatment = "vector" if column.length else "ordered"
    summary = ColumnSummary(column.name, column.type, sketch.n_missing, treatment, vector_length=column.length)
    return ColumnScanResult(column, compute_feature_bins(column, sketch, is_sampled), summary)


def _finalize_nominal_column(selection: LevelSelection, n_missing: int, is_inherited: bool) -> ColumnScanResult:
    column = selection.column
    levels = column.levels or ()
    if column.storage == "uint64" and not is_inherited and max(levels, default=0) < 2**63:
        column = replace(column, storage="int64")
    summary = ColumnSummary(
        column.name,
        column.type,
        n_missing,
        "nominal",
        n_levels=len(levels),
        n_pooled_rows=selection.n_pooled_rows,
        n_pooled_levels=selection.n_pooled_levels,
        pooling_reason=selection.pooling_reason,
    )
    return ColumnScanResult(column, [None], summary)


def _make_empty_result(name: str, n_missing: int) -> ColumnScanResult:
    column = make_null_input(name)
    bins = BinEdges(np.empty(0, np.int64), may_be_missing=True)
    return ColumnScanResult(column, [bins], ColumnSummary(name, column.type, n_missing, "empty"))


def _narrow_integer_storage(column: Input, sketch: QuantileSketch) -> Input:
    """Choose the storage type from the values, so that the model does not depend on the file's integer width."""
    if column.length and sketch.min_integer >= 0 and sketch.max_integer <= 255:
        return replace(column, storage="uint8")
    if sketch.max_integer < 2**63:
        return replace(column, storage="int64")
    return column
