"""Determines the task, the classes and the class weights."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from dgbt.data.arrow_types import NUMERIC_TYPES, STRING_TYPES
from dgbt.data.labels import ClassWeights
from dgbt.data.scalars import parse_scalar
from dgbt.data.schema import Input, Schema, Task
from dgbt.errors import DataError, OptionError
from dgbt.options.configs import PreprocessingConfig
from dgbt.preprocessing.label_scan import LabelScanResult, LabelStatistics, make_class_limit_error
from dgbt.utils.formatting import format_list

# An integer target may be class labels if it has at most this many distinct values.
_MAX_AMBIGUOUS_INTEGERS = 20
_MAX_AMBIGUOUS_CONSECUTIVE_INTEGERS = 100


def infer_task_from_type(
    target: Input, arrow_type: pa.DataType, requested_task: Task | None, init_schema: Schema | None
) -> Task | None:
    """Return the task that the option, `init_schema` or the target's type implies, or None if its values must decide.

    Raises
    ------
    OptionError
        If `requested_task` differs from the task of `init_schema`.
    DataError
        If the target is not numeric and the task is not classification.
    """
    task = requested_task
    if init_schema is not None:
        if task not in (None, init_schema.task):
            raise OptionError(f"The task is {task}, but that of init_model is {init_schema.task}.")
        task = init_schema.task
    if task is None and (target.type in ("boolean", *STRING_TYPES) or pa.types.is_dictionary(arrow_type)):
        task = "classification"
    if task != "classification" and target.type not in (*NUMERIC_TYPES, "null"):
        raise DataError(
            f"Target {target.name!r} holds {target.type} values, and regression needs numbers. "
            "If they are classes, set task='classification'."
        )
    return task


def infer_task_from_values(target: Input, statistics: LabelStatistics) -> Task:
    """Return "classification" if a numeric target holds only 0 and 1, and otherwise "regression".

    Raises DataError if it holds a few other integers, which could be either class labels or quantities.
    """
    label_counts = statistics.label_counts
    if label_counts is None or len(label_counts.ids) > _MAX_AMBIGUOUS_CONSECUTIVE_INTEGERS:
        return "regression"
    values = label_counts.decode_ids(target, label_counts.ids)  # ascending
    if set(values) <= {0, 1}:
        return "classification"
    are_integers = all(value == int(value) for value in values)
    are_consecutive = values[-1] - values[0] + 1 == len(values)
    if are_integers and (len(values) <= _MAX_AMBIGUOUS_INTEGERS or are_consecutive):
        raise DataError(
            f"Target {target.name!r} is ambiguous: it holds the integers {format_list(values)}, which may be classes "
            "or quantities. Set task='classification' or task='regression'."
        )
    return "regression"


def resolve_classes(
    target: Input, task: Task, label_scan: LabelScanResult, config: PreprocessingConfig
) -> tuple[Any, ...] | None:
    """Return the classes of `init_model` or else the sorted labels of the training rows. In regression, return None.

    Raises
    ------
    OptionError
        If `class_weight` is set in regression, or names a label that does not occur.
    DataError
        If there is only one class, or more than `MAX_CLASSES`.
    """
    if task == "regression":
        if config.class_weight is not None:
            raise OptionError(f"Option class_weight needs classes, but the task for {target.name!r} is regression.")
        return None
    label_reader = label_scan.splitter.label_reader
    statistics = label_scan.statistics
    classes = label_reader.classes or tuple(count_rows_by_label(target, statistics))
    for label, _ in label_reader.class_weights:
        if label not in classes and not statistics.dropped_rows.zero_class_weight[label]:
            raise OptionError(f"Option class_weight names {label!r}, but the classes are {format_list(classes)}.")
    if len(classes) < 2:
        raise DataError(f"Target {target.name!r} has a single class, {classes[0]!r}, in the training rows.")
    return classes


def count_rows_by_label(target: Input, statistics: LabelStatistics) -> dict[Any, int]:
    """Return each label's number of training rows, sorted by label. Raises DataError beyond `MAX_CLASSES` labels."""
    label_counts = statistics.label_counts
    if label_counts is None:
        raise make_class_limit_error(target.name)
    labels = label_counts.decode_ids(target, label_counts.ids)
    return dict(sorted(zip(labels, label_counts.counts.tolist(), strict=True)))


def parse_class_weights(target: Input, config: PreprocessingConfig) -> ClassWeights:
    """Convert the keys of a `class_weight` mapping to labels of the target's type. Return () if it is no mapping.

    Raises OptionError if a key is not a value of that type, or two keys denote the same label.
    """
    if not isinstance(config.class_weight, Mapping):
        return ()
    weight_by_label = {}
    for key, weight in config.class_weight.items():
        label = parse_scalar(key, target)
        if label is None:
            raise OptionError(
                f"Option class_weight names {key!r}, but target {target.name!r} holds {target.type} values."
            )
        if label in weight_by_label:
            raise OptionError(f"Option class_weight names {key!r} twice.")
        weight_by_label[label] = float(weight)
    return tuple(sorted(weight_by_label.items()))


def compute_balanced_weights(count_by_label: dict[Any, int]) -> ClassWeights:
    """Return weights that give every class the same total weight, and the rows a mean weight of 1."""
    n_rows = sum(count_by_label.values())
    n_classes = len(count_by_label)
    return tuple((label, n_rows / (n_classes * count)) for label, count in count_by_label.items())
