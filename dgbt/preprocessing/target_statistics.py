"""The preprocessing step that selects the columns and pairs that get target statistics, and fits that transform."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from dgbt.data.labels import LabeledBatch
from dgbt.data.limits import MAX_PAIR_ENTRIES, MAX_PAIRED_COLUMNS, MAX_STATISTIC_COLUMNS, MAX_STATISTIC_ROWS
from dgbt.data.schema import Schema
from dgbt.errors import OptionError
from dgbt.features.pipeline import ColumnTransformer, FeaturePipeline
from dgbt.features.target_encoding import TargetStatistics
from dgbt.options.configs import PreprocessingConfig
from dgbt.preprocessing.screening import HIGH_CARDINALITY_THRESHOLD, compute_rows_per_level
from dgbt.preprocessing.target_sample import (
    MIN_Z_SCORE,
    UNSEEN_FOLD,
    FittedTable,
    TargetSample,
    assign_folds,
    collect_sample,
)
from dgbt.preprocessing.training_data import TrainingData
from dgbt.utils.executor import Executor
from dgbt.utils.formatting import format_list

# With fewer rows per level, on average, splits into sets of levels overfit, and statistics are more accurate.
_MIN_ROWS_PER_UNENCODED_LEVEL = 20
_PAIRING_LEVEL_THRESHOLD = 30  # only a column with more levels than this can be part of a pair


class _FitResult(NamedTuple):
    tables: list[FittedTable]
    messages: list[str]  # for the user


@dataclass(frozen=True)
class OutOfFoldTransform:
    """Applies a pipeline to training data without leaking any row's own label.

    A row that the tables were fitted on gets out-of-fold values. Any other row gets the values that the model stores.
    """

    transformer: ColumnTransformer
    n_source_rows: int  # the tables were fitted on the first `n_source_rows` training rows
    holdout_fraction: float

    def __call__(self, batch: LabeledBatch) -> LabeledBatch:
        """Return `batch` with the pipeline's output columns instead of its input columns."""
        folds = np.full(len(batch.target), UNSEEN_FOLD, np.uint8)
        if batch.split_keys is not None:  # training rows
            n_fitted_rows = max(self.n_source_rows - batch.first_row, 0)
            folds[:n_fitted_rows] = assign_folds(batch.split_keys[:n_fitted_rows], self.holdout_fraction)
        return replace(batch, columns=list(self.transformer.transform(batch.columns, folds)))


def fit_target_statistics(
    data: TrainingData, config: PreprocessingConfig, executor: Executor, init_pipeline: FeaturePipeline | None
) -> TrainingData:
    """Add target statistics to the pipeline, bins and reader of `data`, if any column qualifies.

    With `init_pipeline`, the pipeline of `init_model`, its tables are reused and none is added. Raises OptionError if
    `config.target_statistics` contradicts `init_pipeline`, or is True where statistics are unsupported.
    """
    if init_pipeline is None:
        result = _fit_new_tables(data, config, executor)
    else:
        result = _reuse_tables(data, config, executor, init_pipeline)
    data = replace(data, messages=(*data.messages, *result.messages))
    return _apply_tables(data, result.tables) if result.tables else data


def _apply_tables(data: TrainingData, fitted_tables: list[FittedTable]) -> TrainingData:
    transform = TargetStatistics(tuple(fitted.table for fitted in fitted_tables))
    pipeline = FeaturePipeline(data.schema, (transform,))

    bins = []
    for feature_index, feature in enumerate(pipeline.output_schema.features):
        derived = pipeline.derived_columns.get(feature.input)
        bins.append(data.bins[feature_index] if derived is None else fitted_tables[derived.output_index].bins)

    # Only the reader gets the out-of-fold values, so that they never reach the model.
    training_transform = replace(transform, fold_values=tuple(fitted.fold_values for fitted in fitted_tables))
    transformer = FeaturePipeline(data.schema, (training_transform,)).make_transformer(pipeline.derived_columns)
    batch_transform = OutOfFoldTransform(transformer, transform.tables[0].n_rows, data.holdout_fraction)
    return replace(data, pipeline=pipeline, bins=tuple(bins), reader=replace(data.reader, transform=batch_transform))


def _fit_new_tables(data: TrainingData, config: PreprocessingConfig, executor: Executor) -> _FitResult:
    candidates = _list_candidate_columns(data.schema)
    selected_columns = _select_columns(data, config, candidates)
    if not selected_columns:
        message = (
            f"No nominal column has more than {HIGH_CARDINALITY_THRESHOLD} levels, so there are no target statistics."
        )
        return _FitResult([], [message] if config.target_statistics is True else [])

    sample = collect_sample(data, executor, candidates, data.n_train)
    single_tables = {index: sample.fit_table((index,), config.max_bins) for index in candidates}
    informative_columns = [index for index in candidates if single_tables[index].z_score > MIN_Z_SCORE]
    should_pair = len(selected_columns.intersection(informative_columns)) >= 2
    paired_columns = informative_columns[:MAX_PAIRED_COLUMNS] if should_pair else []
    pair_tables = _fit_pair_tables(sample, paired_columns, config.max_bins)

    encoded_columns = sorted(selected_columns.union(paired_columns))
    names = format_list(data.schema.inputs[index].name for index in encoded_columns)
    message = f"Columns encoded with target statistics: {names}. Encoded column pairs: {len(pair_tables)}."
    return _FitResult([single_tables[index] for index in encoded_columns] + pair_tables, [message])


def _list_candidate_columns(schema: Schema) -> list[int]:
    """Return the indices of the nominal columns with the highest level counts, in descending order of that count."""
    level_counts = [len(column.levels or ()) for column in schema.inputs]
    candidates = [index for index, count in enumerate(level_counts) if count > _PAIRING_LEVEL_THRESHOLD]
    # Names break ties, so that the order of the columns does not affect the model.
    candidates.sort(key=lambda index: (-level_counts[index], schema.inputs[index].name))
    return candidates[:MAX_STATISTIC_COLUMNS]


def _select_columns(data: TrainingData, config: PreprocessingConfig, candidates: list[int]) -> set[int]:
    """Return those of `candidates` that get a statistic even if they are in no pair."""
    is_requested = config.target_statistics is True
    is_automatic = config.target_statistics == "auto" and data.n_train <= MAX_STATISTIC_ROWS
    unsupported_reason = _get_unsupported_reason(data.schema)
    if unsupported_reason and is_requested:
        raise OptionError(f"Option target_statistics {unsupported_reason}.")
    if unsupported_reason or not (is_requested or is_automatic):
        return set()
    rows_per_level = compute_rows_per_level(data)
    high_cardinality_columns = rows_per_level.keys() & candidates
    sparse_columns = {
        index for index in high_cardinality_columns if rows_per_level[index] < _MIN_ROWS_PER_UNENCODED_LEVEL
    }
    return high_cardinality_columns if is_requested and not sparse_columns else sparse_columns


def _get_unsupported_reason(schema: Schema) -> str | None:
    """Return the text that completes "Option target_statistics ...", or None if statistics are supported."""
    n_classes = len(schema.classes or ())
    if n_classes > 2:
        return f"needs regression or two classes, and target {schema.target!r} has {n_classes} classes"
    if schema.offset is not None:
        return f"cannot be combined with offset={schema.offset!r}, because target means would ignore the offset"
    return None


def _fit_pair_tables(sample: TargetSample, column_indices: list[int], max_bins: int) -> list[FittedTable]:
    """Return the tables of the informative pairs of `column_indices`, with at most `MAX_PAIR_ENTRIES` in total."""
    pair_tables = []
    remaining_entries = MAX_PAIR_ENTRIES
    for sources in combinations(column_indices, 2):
        fitted = sample.fit_table(sources, max_bins)
        if fitted.z_score > MIN_Z_SCORE and fitted.table.n_entries <= remaining_entries:
            pair_tables.append(fitted)
            remaining_entries -= fitted.table.n_entries
    return pair_tables


def _reuse_tables(
    data: TrainingData, config: PreprocessingConfig, executor: Executor, init_pipeline: FeaturePipeline
) -> _FitResult:
    """Return the tables of `init_pipeline`, with out-of-fold values if `data` starts with the rows that fitted them."""
    transform = init_pipeline.get_transform(TargetStatistics)
    if config.target_statistics not in ("auto", transform is not None):
        raise OptionError(
            f"Option target_statistics={config.target_statistics} differs from init_model, whose features cannot "
            "change. Omit the option."
        )
    if transform is None:
        return _FitResult([], [])
    tables = transform.tables
    sources = sorted({source for table in tables for source in table.sources})
    sample = collect_sample(data, executor, sources, min(tables[0].n_rows, data.n_train))
    refitted_tables = [sample.fit_table(table.sources, config.max_bins) for table in tables]
    if tuple(fitted.table for fitted in refitted_tables) == tables:
        return _FitResult(refitted_tables, [])
    message = "The target statistics of init_model are reused, so the data should not include its training rows."
    return _FitResult([sample.reuse_table(table, config.max_bins) for table in tables], [message])
