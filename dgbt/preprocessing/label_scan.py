"""The pass over the label columns, which validates them, counts the rows of each role and assigns row indices."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import add
from typing import Any, NamedTuple

import numpy as np

from dgbt.data.arrow_types import NON_BOOLEAN_NUMERIC_TYPES
from dgbt.data.decoding import get_column, read_finite_floats
from dgbt.data.hashing import hash_values
from dgbt.data.labels import DroppedRowCounts
from dgbt.data.limits import MAX_CLASSES
from dgbt.data.schema import Input, Task
from dgbt.errors import DataError
from dgbt.objectives.base import Objective
from dgbt.objectives.registry import create_objective, get_objective_class
from dgbt.objectives.targets import check_targets
from dgbt.preprocessing.frequency_sketch import FrequencySketch
from dgbt.preprocessing.partitions import IndexedPartition
from dgbt.preprocessing.row_splitter import RowBatch, RowSplitter
from dgbt.utils.executor import Executor


class TargetSpec(NamedTuple):
    """The target column, the task if it is known before the scan, and the options that select the objective."""

    column: Input
    task: Task | None
    loss: Any
    alpha: float | None
    power: float | None


@dataclass
class LabelStatistics:
    """Statistics of the target. Instances merge with `+`.

    Attributes
    ----------
    label_counts
        The counts of the target values in the training rows. None in regression, or beyond `MAX_CLASSES` values.
    dropped_rows
        The counts of the unusable rows.
    min_target, max_target
        The range of a numeric target over training and validation rows.
    """

    label_counts: FrequencySketch | None
    dropped_rows: DroppedRowCounts = field(default_factory=DroppedRowCounts)
    min_target: float = np.inf
    max_target: float = -np.inf

    def __add__(self, other: LabelStatistics) -> LabelStatistics:
        label_counts = None
        if self.label_counts is not None and other.label_counts is not None:
            label_counts = self.label_counts + other.label_counts
            if len(label_counts.ids) > MAX_CLASSES or not label_counts.is_exact:
                label_counts = None
        return LabelStatistics(
            label_counts,
            self.dropped_rows + other.dropped_rows,
            min(self.min_target, other.min_target),
            max(self.max_target, other.max_target),
        )


@dataclass(frozen=True)
class LabelScanResult:
    """The target's statistics, and the partitions that have usable rows, counted and indexed under `splitter`."""

    statistics: LabelStatistics
    partitions: list[IndexedPartition]
    splitter: RowSplitter

    @property
    def n_train(self) -> int:
        """The total number of training rows."""
        return sum(partition.n_train for partition in self.partitions)

    @property
    def n_validation(self) -> int:
        """The total number of validation rows."""
        return sum(partition.n_validation for partition in self.partitions)


def scan_labels(
    partitions: Sequence[IndexedPartition], splitter: RowSplitter, target: TargetSpec, executor: Executor
) -> LabelScanResult:
    """Read the label columns of `partitions`, and count the rows to which `splitter` gives each role.

    If `splitter` applies `test_fraction`, `partitions` must come from a previous scan without it, which assigns the
    key indices. Raises DataError if a target, weight or offset is invalid.
    """
    scanner = _LabelScanner(splitter, target, _create_regression_objective(target))
    counts = executor.reduce(scanner, list(enumerate(partitions)), add)

    indexed_partitions = []
    first_row = 0
    for index, partition in enumerate(partitions):
        n_train, n_validation, n_dropped = counts.row_counts[index]
        if n_train or n_validation:
            is_second_scan = splitter.key_generator.selects_validation_rows
            indexed_partitions.append(
                replace(
                    partition,
                    n_train=n_train,
                    n_validation=n_validation,
                    first_row=first_row,
                    first_key_index=partition.first_key_index if is_second_scan else first_row,
                    is_all_training=n_validation == 0 and n_dropped == 0,
                )
            )
        first_row += n_train
    return LabelScanResult(counts.statistics, indexed_partitions, splitter)


def make_class_limit_error(target_name: str) -> DataError:
    """Return the error for a classification target that exceeds `MAX_CLASSES`."""
    return DataError(f"Target {target_name!r} has more than {MAX_CLASSES:,} distinct values, the limit for classes.")


def _create_regression_objective(target: TargetSpec) -> Objective | None:
    """Return the objective of a built-in regression loss, whose targets the scan can check.

    Any other objective needs the task and classes, so `plan_fit` checks it after the scan.
    """
    if isinstance(target.loss, str) and get_objective_class(target.loss).task == "regression":
        return create_objective(target.loss, alpha=target.alpha, power=target.power)
    return None


class _RowCounts(NamedTuple):
    n_train: int
    n_validation: int
    n_dropped: int


@dataclass(frozen=True)
class _PartialScan:
    """The statistics of some partitions, and their row counts by partition index."""

    statistics: LabelStatistics
    row_counts: dict[int, _RowCounts]

    def __add__(self, other: _PartialScan) -> _PartialScan:
        return _PartialScan(self.statistics + other.statistics, self.row_counts | other.row_counts)


@dataclass(frozen=True)
class _LabelScanner:
    """Scans one partition per call. If `objective` is not None, the targets must lie in its `target_interval`."""

    splitter: RowSplitter
    target: TargetSpec
    objective: Objective | None

    def __call__(self, item: tuple[int, IndexedPartition]) -> _PartialScan:
        index, partition = item
        statistics = LabelStatistics(None if self.target.task == "regression" else FrequencySketch())
        n_train = n_validation = 0

        def scan_batch(batch: RowBatch) -> RowBatch:
            self._add_batch(batch, statistics)
            return batch

        partition = replace(partition, is_all_training=False)  # the splitter may have changed since the last scan
        for batch in self.splitter.map_batches(scan_batch, partition, [], dropped_rows=statistics.dropped_rows):
            if batch.is_validation:
                n_validation += batch.rows.num_rows
            else:
                n_train += batch.rows.num_rows
        return _PartialScan(statistics, {index: _RowCounts(n_train, n_validation, statistics.dropped_rows.total)})

    def _add_batch(self, batch: RowBatch, statistics: LabelStatistics) -> None:
        rows = batch.rows
        source_name = batch.source_name
        column = self.target.column
        label_reader = self.splitter.label_reader

        label_reader.read_offsets(rows, source_name)  # only to validate them
        if self.target.task == "regression" or column.type in NON_BOOLEAN_NUMERIC_TYPES:
            values = read_finite_floats(rows, column.name, "a target", source_name)
            if self.objective is not None:
                check_targets(values, self.objective.target_interval, column.name, self.target.loss, source_name)
            min_target = float(values.min()) + 0.0  # adding 0.0 converts -0.0, so the row order has no effect
            max_target = float(values.max()) + 0.0
            statistics.min_target = min(statistics.min_target, min_target)
            statistics.max_target = max(statistics.max_target, max_target)
        if label_reader.classes is not None:
            label_reader.read_labels(rows, source_name)  # rejects a label that init_model lacks

        if statistics.label_counts is not None and not batch.is_validation:
            labels = hash_values(get_column(rows, column.name, source_name), column, source_name)
            statistics.label_counts.add_values(labels, store_long_strings=True)
            if len(statistics.label_counts.ids) > MAX_CLASSES:
                if self.target.task == "classification":
                    raise make_class_limit_error(column.name)
                statistics.label_counts = None
