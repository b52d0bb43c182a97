"""Runs the preprocessing steps in order, from an opened dataset to `TrainingData`."""

from dataclasses import dataclass, replace
from typing import Any

from dgbt.data.arrow_types import NUMERIC_TYPES
from dgbt.data.labels import LabelReader
from dgbt.data.schema import Input, Schema, Task
from dgbt.errors import DataError
from dgbt.features.pipeline import FeaturePipeline
from dgbt.io.dataset import Dataset
from dgbt.options.configs import PreprocessingConfig
from dgbt.options.defaults import get_holdout_fraction
from dgbt.preprocessing.column_resolver import ColumnResolver
from dgbt.preprocessing.column_selection import select_columns, select_feature_names
from dgbt.preprocessing.feature_scan import ColumnScanResult, scan_features
from dgbt.preprocessing.label_scan import LabelScanResult, TargetSpec, scan_labels
from dgbt.preprocessing.partitions import IndexedPartition, cache_small_dataset
from dgbt.preprocessing.reader import PartitionReader
from dgbt.preprocessing.row_splitter import RowSplitter, fit_row_splitter
from dgbt.preprocessing.screening import screen_levels
from dgbt.preprocessing.target_statistics import fit_target_statistics
from dgbt.preprocessing.task_inference import (
    compute_balanced_weights,
    count_rows_by_label,
    infer_task_from_type,
    infer_task_from_values,
    parse_class_weights,
    resolve_classes,
)
from dgbt.preprocessing.training_data import TrainingData
from dgbt.preprocessing.type_inference import infer_decimal_storage, infer_vector_lengths
from dgbt.utils.executor import Executor
from dgbt.utils.formatting import format_list

_NO_ROWS_MESSAGE = "There are no usable rows: the data has no rows."


def preprocess_dataset(
    dataset: Dataset,
    target: str,
    config: PreprocessingConfig,
    executor: Executor,
    *,
    validation_dataset: Dataset | None = None,
    init_pipeline: FeaturePipeline | None = None,
) -> TrainingData:
    """Determine each row's role, and the classes, levels, bins and feature transforms.

    The result does not depend on how the rows are divided into files, partitions and batches.

    Parameters
    ----------
    dataset
        The training dataset.
    target
        The name of the target column.
    config
        The options that affect preprocessing.
    executor
        Runs each pass over the partitions.
    validation_dataset
        The dataset of the `valid` option.
    init_pipeline
        The pipeline of `init_model`, whose inputs, classes, level indices and transforms are preserved.

    Raises
    ------
    OptionError
        If an option contradicts the data or `init_pipeline`.
    DataError
        If a column is absent or holds an invalid value, or there are no training rows or no requested validation rows.
    """
    init_schema = None if init_pipeline is None else init_pipeline.input_schema
    plan = _plan_scans(dataset, target, config, validation_dataset, init_schema)
    label_scan = _count_usable_rows(plan, config, executor)
    # Classes are resolved before `test_fraction` applies, so that it cannot remove a rare class by chance.
    task = plan.target.task or infer_task_from_values(plan.target.column, label_scan.statistics)
    classes = resolve_classes(plan.target.column, task, label_scan, config)
    label_scan = _split_rows(plan, task, label_scan, config, executor)
    scan_results = _scan_columns(plan, label_scan, config, executor)
    data = _build_training_data(plan, task, classes, label_scan, scan_results, config, init_pipeline)
    data = screen_levels(data, config, executor, init_pipeline)
    return fit_target_statistics(data, config, executor, init_pipeline)


def select_inputs(
    dataset: Dataset, target: str, config: PreprocessingConfig, executor: Executor, *, init_schema: Schema | None = None
) -> list[Input]:
    """Return the inputs that `preprocess_dataset` would scan, for a dry run.

    The parameters and errors are as in that function, and `init_schema` is the schema of `init_model`. Nominal inputs
    get no new levels. Rows are read only to find the lengths of vectors.
    """
    plan = _plan_scans(dataset, target, config, None, init_schema)
    partitions = [IndexedPartition(partition) for partition in dataset.partitions]
    return infer_vector_lengths(plan.inputs, partitions, plan.splitter, executor)


@dataclass(frozen=True)
class _ScanPlan:
    """What is known before any row is read. `splitter` is not fitted yet."""

    dataset: Dataset
    validation_dataset: Dataset | None
    init_schema: Schema | None
    resolver: ColumnResolver
    inputs: list[Input]
    target: TargetSpec
    splitter: RowSplitter
    messages: tuple[str, ...]


def _plan_scans(
    dataset: Dataset,
    target: str,
    config: PreprocessingConfig,
    validation_dataset: Dataset | None,
    init_schema: Schema | None,
) -> _ScanPlan:
    """Resolve the options against the names and types of the columns."""
    resolver = ColumnResolver(dataset.schema)
    target_column = resolver.get_scalar_input(target, "target")
    if init_schema is not None and config.offset is None:
        config = replace(config, offset=init_schema.offset)
    inputs = select_columns(resolver, target, config, init_schema)
    _check_required_columns(resolver, target, inputs, config)
    if validation_dataset is not None:
        _check_required_columns(ColumnResolver(validation_dataset.schema, "the `valid` data"), target, inputs, config)

    class_weights = parse_class_weights(target_column, config)
    init_classes = None if init_schema is None else init_schema.classes
    label_reader = LabelReader(target, config.weight, config.offset, class_weights, init_classes)
    splitter = RowSplitter.from_config(config, resolver, label_reader)
    task = infer_task_from_type(target_column, resolver.types[target], config.task, init_schema)
    return _ScanPlan(
        dataset=dataset,
        validation_dataset=validation_dataset,
        init_schema=init_schema,
        resolver=resolver,
        inputs=inputs,
        target=TargetSpec(target_column, task, config.loss, config.alpha, config.power),
        splitter=splitter,
        messages=() if init_schema is None else _describe_ignored_columns(resolver, target, config, init_schema),
    )


def _check_required_columns(
    resolver: ColumnResolver, target: str, inputs: list[Input], config: PreprocessingConfig
) -> None:
    resolver.get_scalar_input(target, "target")
    for role, name in (("weight", config.weight), ("offset", config.offset)):
        if name is not None:
            resolver.get_scalar_input(name, role, NUMERIC_TYPES)
    for column in inputs:
        resolver.require_column(column.name, "feature")


def _describe_ignored_columns(
    resolver: ColumnResolver, target: str, config: PreprocessingConfig, init_schema: Schema
) -> tuple[str, ...]:
    known_names = {init_schema.offset, *(column.name for column in init_schema.inputs)}
    new_names = [name for name in select_feature_names(resolver, target, config) if name not in known_names]
    if not new_names:
        return ()
    return (f"Columns ignored because they are not features of init_model: {format_list(new_names)}.",)


def _count_usable_rows(plan: _ScanPlan, config: PreprocessingConfig, executor: Executor) -> LabelScanResult:
    """Scan the labels of both datasets, without applying `test_fraction`."""
    column_names = [column.name for column in plan.inputs] + plan.splitter.get_column_names()
    cached_partitions = cache_small_dataset(plan.dataset, list(dict.fromkeys(column_names)))
    partitions = [IndexedPartition(partition) for partition in cached_partitions]
    if plan.validation_dataset is not None:
        partitions += [
            IndexedPartition(partition, is_validation=True) for partition in plan.validation_dataset.partitions
        ]
    if not partitions:
        raise DataError(_NO_ROWS_MESSAGE)

    label_scan = scan_labels(partitions, plan.splitter, plan.target, executor)
    if not label_scan.partitions:
        dropped_rows = label_scan.statistics.dropped_rows
        if not dropped_rows.total:
            raise DataError(_NO_ROWS_MESSAGE)
        raise DataError(
            f"There are no usable rows: {dropped_rows.missing_target:,} have a missing target and "
            f"{dropped_rows.zero_weight:,} have weight 0."
        )
    if plan.validation_dataset is not None or config.sample_column is not None:
        _check_split_not_empty(label_scan, plan, config)
    return label_scan


def _split_rows(
    plan: _ScanPlan, task: Task, label_scan: LabelScanResult, config: PreprocessingConfig, executor: Executor
) -> LabelScanResult:
    """Fit the splitter and, if `test_fraction` turns training rows into validation rows, scan the labels again."""
    splitter = fit_row_splitter(label_scan.splitter, label_scan.partitions, config.test_fraction or 0.0, executor)
    if not config.test_fraction:
        return replace(label_scan, splitter=splitter)
    split_scan = scan_labels(label_scan.partitions, splitter, plan.target._replace(task=task), executor)
    _check_split_not_empty(split_scan, plan, config)
    # The second scan skips the partitions that have no usable rows, so it undercounts the dropped rows.
    statistics = replace(split_scan.statistics, dropped_rows=label_scan.statistics.dropped_rows)
    return replace(split_scan, statistics=statistics)


def _check_split_not_empty(label_scan: LabelScanResult, plan: _ScanPlan, config: PreprocessingConfig) -> None:
    if label_scan.n_train and label_scan.n_validation:
        return
    if config.sample_column is not None:
        option_text = f"sample_column={config.sample_column!r} with analysis_code={config.analysis_code!r}"
    elif plan.validation_dataset is not None:
        option_text = "valid"
    else:
        option_text = f"test_fraction={config.test_fraction}"
    role = "validation" if label_scan.n_train else "training"
    n_rows = label_scan.n_train + label_scan.n_validation
    raise DataError(f"With option {option_text}, there are no {role} rows among {n_rows:,} usable rows.")


def _scan_columns(
    plan: _ScanPlan, label_scan: LabelScanResult, config: PreprocessingConfig, executor: Executor
) -> list[ColumnScanResult]:
    """Complete the types of the inputs, and fit their levels and bins to the training rows."""
    partitions = [partition for partition in label_scan.partitions if partition.n_train]
    inputs = infer_vector_lengths(plan.inputs, partitions, label_scan.splitter, executor)
    if plan.init_schema is None:
        inputs = infer_decimal_storage(inputs, plan.resolver, partitions, label_scan.splitter, executor)
    return scan_features(inputs, partitions, label_scan.splitter, config, executor, plan.init_schema)


def _build_training_data(
    plan: _ScanPlan,
    task: Task,
    classes: tuple[Any, ...] | None,
    label_scan: LabelScanResult,
    scan_results: list[ColumnScanResult],
    config: PreprocessingConfig,
    init_pipeline: FeaturePipeline | None,
) -> TrainingData:
    """Combine the results of the scans. No feature transforms are fitted yet."""
    statistics = label_scan.statistics
    label_reader = label_scan.splitter.label_reader
    class_weights = label_reader.class_weights
    class_counts = None
    target_range = (statistics.min_target, statistics.max_target)
    if classes is not None:
        count_by_label = count_rows_by_label(plan.target.column, statistics)
        class_counts = tuple(count_by_label.get(label, 0) for label in classes)
        target_range = (0.0, len(classes) - 1.0)
        if config.class_weight == "balanced":
            class_weights = compute_balanced_weights(count_by_label)

    inputs = [result.column for result in scan_results]
    if init_pipeline is not None:
        # A new level in a column that the transforms of init_model read would change that model's scores.
        for index in init_pipeline.transformed_inputs:
            inputs[index] = init_pipeline.input_schema.inputs[index]
    schema = Schema(
        tuple(inputs), label_reader.target, classes, label_reader.weight, label_reader.offset, class_weights
    )
    splitter = replace(label_scan.splitter, label_reader=LabelReader.from_schema(schema))

    return TrainingData(
        pipeline=FeaturePipeline(schema),
        bins=tuple(feature_bins for result in scan_results for feature_bins in result.bins),
        partitions=tuple(label_scan.partitions),
        reader=PartitionReader(schema.inputs, splitter),
        n_train=label_scan.n_train,
        n_validation=label_scan.n_validation,
        holdout_fraction=0.0 if label_scan.n_validation else get_holdout_fraction(label_scan.n_train),
        task=task,
        target_range=target_range,
        class_counts=class_counts,
        column_summaries=tuple(result.summary for result in scan_results),
        dropped_rows=statistics.dropped_rows,
        files=plan.dataset.files,
        messages=plan.messages,
    )
