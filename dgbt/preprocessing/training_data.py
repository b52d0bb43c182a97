"""The result of preprocessing, and the entries that it contributes to a model's `summary`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dgbt.data.bin_edges import BinEdges
from dgbt.data.labels import DroppedRowCounts
from dgbt.data.schema import Schema, Task
from dgbt.features.pipeline import FeaturePipeline
from dgbt.preprocessing.column_summary import ColumnSummary, describe_column, serialize_column_summary
from dgbt.preprocessing.partitions import IndexedPartition
from dgbt.preprocessing.reader import PartitionReader


@dataclass(frozen=True)
class TrainingData:
    """A preprocessed dataset. It holds no rows: any worker can read them with `reader.read(partition)`.

    Attributes
    ----------
    pipeline
        The input schema and the fitted feature transforms.
    bins
        The bin edges of each feature that the trees read, or None for a nominal feature.
    partitions
        The partitions that have usable rows, in row order.
    reader
        Reads `partitions`, and applies the feature transforms.
    n_train, n_validation
        The numbers of training rows and of validation rows that the user selected.
    holdout_fraction
        The fraction of the training rows that early stopping may hold out. It is 0 if there are validation rows.
    task
        "regression" or "classification".
    target_range
        The minimum and maximum target, or class index, over training and validation rows.
    class_counts
        The number of training rows of each class, which may be 0, or None in regression.
    column_summaries
        One summary per input of `schema`.
    dropped_rows
        The counts of the unusable rows.
    files
        The path, size and version of each file of the training dataset.
    messages
        Sentences for the user, in addition to those that `dropped_rows` and `column_summaries` imply.
    """

    pipeline: FeaturePipeline
    bins: tuple[BinEdges | None, ...]
    partitions: tuple[IndexedPartition, ...]
    reader: PartitionReader
    n_train: int
    n_validation: int
    holdout_fraction: float
    task: Task
    target_range: tuple[float, float]
    class_counts: tuple[int, ...] | None
    column_summaries: tuple[ColumnSummary, ...]
    dropped_rows: DroppedRowCounts
    files: Sequence[dict[str, Any]]
    messages: tuple[str, ...]

    @property
    def schema(self) -> Schema:
        """The inputs with their levels, the label columns and the classes."""
        return self.pipeline.input_schema


def serialize_summary(data: TrainingData) -> dict[str, Any]:
    """Return the entries of `Model.summary` that describe `data`. The keys are stored and must not change."""
    return {
        "task": data.task,
        "n_train": data.n_train,
        "n_test": data.n_validation,
        "left_out": {"missing_target": data.dropped_rows.missing_target, "zero_weight": data.dropped_rows.zero_weight},
        "columns": [serialize_column_summary(summary) for summary in data.column_summaries],
        "files": list(data.files),
        "notes": _collect_messages(data),
    }


def _collect_messages(data: TrainingData) -> list[str]:
    messages = []
    if data.dropped_rows.missing_target:
        messages.append(f"Rows dropped because the target is missing: {data.dropped_rows.missing_target:,}.")
    if data.dropped_rows.zero_weight:
        messages.append(f"Rows dropped because their weight is 0: {data.dropped_rows.zero_weight:,}.")
    messages.extend(filter(None, map(describe_column, data.column_summaries)))
    messages.extend(data.messages)
    return messages
