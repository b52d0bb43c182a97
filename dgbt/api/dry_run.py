"""Estimates the memory and scratch disk that training needs, from the metadata of the files."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from typing import Any

from dgbt.api.training_run import check_target_name, load_init_model, open_datasets
from dgbt.data.schema import Input, Schema
from dgbt.io.dataset import Dataset
from dgbt.options import TrainOptions
from dgbt.options.resolution import (
    apply_preset,
    apply_task_defaults,
    create_booster_options,
    parse_options,
    resolve_preprocessing_config,
    resolve_seed,
)
from dgbt.options.validation import list_validation_options
from dgbt.preprocessing.preprocess import select_inputs
from dgbt.runtime import open_runtime
from dgbt.runtime.base import Runtime
from dgbt.runtime.resources import MB, MIN_WORKER_MEMORY_LIMIT, estimate_worker_resources, get_local_worker_limits
from dgbt.shard.memory import ResourceRequirement, RowFootprint
from dgbt.shard.protocol import ShardResources
from dgbt.utils.formatting import format_table

_MAX_MEMORY_LIMIT_MB = 2**40  # the upper bound of a binary search


@dataclass(frozen=True)
class ResourceEstimate:
    """The result of a dry run. `str` formats it as a table.

    Attributes
    ----------
    n_rows, n_files
        The size of the training and validation data together, before filters.
    n_columns, n_features
        The input columns, and the features that they expand to.
    row_bytes
        The bytes that a binned row needs during training.
    workers
        The requirement of each worker, or of this process.
    in_memory_limit
        The minimum `memory_limit`, in bytes, with which no worker needs scratch disk.
    messages
        Notes on the limitations of the estimate.
    """

    n_rows: int
    n_files: int
    n_columns: int
    n_features: int
    row_bytes: int
    workers: list[ResourceRequirement]
    in_memory_limit: int
    messages: list[str]

    def __str__(self) -> str:
        files = f" in {self.n_files:,} files" if self.n_files > 1 else ""
        rows = [
            ("rows", f"{self.n_rows:,}{files}"),
            ("columns", f"{self.n_columns:,}, which give {self.n_features:,} features"),
            ("binned", f"{_format_bytes(self.n_rows * self.row_bytes)}, at {self.row_bytes:,} bytes per row"),
        ]
        for requirement, count in Counter(self.workers).items():
            label = "one worker" if count == 1 else f"each of {count} workers"
            memory, scratch = _format_bytes(requirement.memory_bytes), _format_bytes(requirement.scratch_bytes)
            rows.append((label, f"up to {memory} of memory in addition to Python's, and {scratch} of scratch disk"))
        rows.append(("all in memory", f"from a memory limit of {_format_bytes(self.in_memory_limit)} for each worker"))
        return "\n".join([format_table(rows), *self.messages])


def estimate_training_resources(data: Any, target: str, **options: Any) -> ResourceEstimate:
    """Estimate what `dgbt.train` would need with the same arguments, without starting a local cluster.

    Rows are read only to find the lengths of vector columns. A size that depends on the values is overestimated.
    Raises the OptionError or DataError that `dgbt.train` would raise for the options and the schema.
    """
    check_target_name(target)
    user_options = resolve_seed(load_init_model(parse_options(options)))
    config = resolve_preprocessing_config(user_options)
    init_schema = user_options.init_model.schema if user_options.init_model else None
    with (
        open_runtime(replace(user_options, workers=None)) as runtime,
        open_datasets(data, target, user_options, runtime) as datasets,
    ):
        inputs = select_inputs(datasets.training, target, config, runtime, init_schema=init_schema)
        workers = _estimate_workers(user_options, runtime)

    n_rows = _count_rows(datasets.training) + _count_rows(datasets.validation)
    n_holdout = round(_count_rows(datasets.training) * (config.test_fraction or 0))
    n_validation = _count_rows(datasets.validation) + n_holdout
    schema = Schema(tuple(inputs), target, init_schema.classes if init_schema else None)
    footprint = _estimate_footprint(schema, user_options)
    n_train = n_rows - n_validation

    def fits_in_memory(memory_limit_mb: int) -> bool:
        resized_workers = [estimate_worker_resources(worker.threads, memory_limit_mb * MB) for worker in workers]
        requirements = _compute_requirements(footprint, n_train, n_validation, resized_workers)
        return not any(requirement.scratch_bytes for requirement in requirements)

    in_memory_limit_mb = bisect_left(
        range(_MAX_MEMORY_LIMIT_MB), True, lo=MIN_WORKER_MEMORY_LIMIT // MB, key=fits_in_memory
    )
    messages = ["Filters may leave fewer rows."] if datasets.training.is_filtered else []
    if init_schema is None and config.task != "regression":  # the number of classes is unknown
        class_bytes = _estimate_bytes_per_class(schema, user_options)
        messages.append(f"With three or more classes, each class after the first adds {class_bytes} bytes per row.")
    return ResourceEstimate(
        n_rows=n_rows,
        n_files=sum(len(dataset.files) for dataset in datasets if dataset),
        n_columns=len(inputs),
        n_features=len(schema.features),
        row_bytes=footprint.data_bytes + footprint.state_bytes,
        workers=_compute_requirements(footprint, n_train, n_validation, workers),
        in_memory_limit=in_memory_limit_mb * MB,
        messages=messages,
    )


def _estimate_workers(options: TrainOptions, runtime: Runtime) -> list[ShardResources]:
    """Return the resources of each worker of the local cluster that `options` describe, or else of `runtime`."""
    if options.workers:
        return [estimate_worker_resources(*get_local_worker_limits(options))] * options.workers
    return runtime.estimate_resources()


def _count_rows(dataset: Dataset | None) -> int:
    return sum(partition.n_rows for partition in dataset.partitions) if dataset else 0


def _compute_requirements(
    footprint: RowFootprint, n_train: int, n_validation: int, workers: Sequence[ShardResources]
) -> list[ResourceRequirement]:
    """Return each worker's requirement, with the rows divided in proportion to the workers' threads."""
    n_threads = sum(worker.threads for worker in workers)
    return [
        footprint.get_requirement(
            n_train * worker.threads // n_threads, n_validation * worker.threads // n_threads, worker
        )
        for worker in workers
    ]


def _estimate_footprint(schema: Schema, user_options: TrainOptions) -> RowFootprint:
    """Return the bytes per row, assuming hessians and, wherever one is possible, an automatic holdout."""
    # The task may be unknown, but its defaults do not affect the footprint.
    options = apply_task_defaults(apply_preset(user_options), "regression")
    binned_row_bytes = sum(
        _estimate_bin_index_bytes(column, options.max_bins) * (column.length or 1) for column in schema.inputs
    )
    return RowFootprint.from_options(
        create_booster_options(options),
        schema,
        math.ceil(binned_row_bytes),
        has_hessian=True,
        uses_split_keys=options.preset is None and not list_validation_options(options),
        has_init_model=options.init_model is not None,
    )


def _estimate_bytes_per_class(schema: Schema, user_options: TrainOptions) -> int:
    three_classes = _estimate_footprint(replace(schema, classes=(0, 1, 2)), user_options)
    four_classes = _estimate_footprint(replace(schema, classes=(0, 1, 2, 3)), user_options)
    return four_classes.state_bytes - three_classes.state_bytes


def _estimate_bin_index_bytes(column: Input, max_bins: int) -> float:
    if column.type == "boolean":
        # A byte packs eight bits of a vector, or five scalars, which have a third bin for missing values.
        return 1 / 8 if column.length else 1 / 5
    return 2 if column.levels is not None or max_bins > 255 else 1


def _format_bytes(n_bytes: int) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{math.ceil(n_bytes / MB)} MB"
