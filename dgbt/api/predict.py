"""`dgbt.predict`: parallel batch prediction from any data source to a directory of Parquet files."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dgbt.data.drift import count_drift
from dgbt.errors import DataError, OptionError, suggest_name
from dgbt.explain.shap import get_shap_names
from dgbt.io.dataset import Partition
from dgbt.io.partitioning import get_batch_row_count, slice_batch
from dgbt.io.sources import get_urls, open_dataset
from dgbt.io.writer import OutputCommitter, StagedFile, StagingDirectory
from dgbt.model.input_adapter import DecodedBatch, InputAdapter
from dgbt.model.model import Model, ensure_model
from dgbt.objectives.links import apply_inverse_link, predict_class_index
from dgbt.options import RunOptions
from dgbt.options.base import BaseOptions, ColumnNames
from dgbt.runtime import open_runtime
from dgbt.utils.arrays import Array
from dgbt.utils.filesystem import StoragePath, Url
from dgbt.utils.progress import Progress

type _DriftCounts = Counter[tuple[str, str]]  # row counts by kind of drift and column name; see `count_drift`


@dataclass(frozen=True)
class PredictionSummary:
    """The result of `dgbt.predict`: what it wrote, and how the data differed from the training data.

    ``str(summary)`` formats it as a short report.

    Attributes
    ----------
    out : str
        The absolute path or the URL of the output directory.
    n_rows : int
        The number of rows written, which is the number of input rows that passed `filters`.
    n_files : int
        The number of Parquet files written. It is at least 1, even if there are no rows.
    new_levels : dict of str to int
        For each nominal column, the number of rows with a level that training never saw or pooled as rare. Such a
        level is scored as a missing value. Columns without such rows are omitted, as are columns whose levels were
        all pooled, such as identifiers.
    first_nulls : dict of str to int
        For each column that had no missing values in training, the number of rows in which it is missing. Columns
        without such rows are omitted.
    """

    out: str
    n_rows: int
    n_files: int
    new_levels: dict[str, int]
    first_nulls: dict[str, int]

    def __str__(self) -> str:
        lines = [f"Wrote {self.n_rows:,} rows to {self.out}"]
        for title, row_counts in (("New levels", self.new_levels), ("First nulls", self.first_nulls)):
            if row_counts:
                details = ", ".join(f"{name!r} in {count:,} rows" for name, count in row_counts.items())
                lines.append(f"{title}, scored as missing: {details}")
        return "\n".join(lines)


def predict(
    model: Model | Url,
    data: Any,
    out: Url,
    *,
    keep: str | Sequence[str] | None = None,
    n_rounds: int | None = None,
    overwrite: bool = False,
    shap: bool = False,
    **options: Any,
) -> PredictionSummary:
    """Predict for a dataset of any size, in parallel, and write the results to a directory of Parquet files.

    To get predictions in memory instead, call `Model.predict`.

    Parameters
    ----------
    model : Model, str or path-like
        A model, the path or URL of a model file, or a job's output directory, whose live model is used.
    data : path, URL, list of paths, DataFrame or Arrow stream
        The rows to predict for, from any source that `dgbt.train` accepts. It must contain every column that the
        model was trained on. Columns are matched by name, and other columns are ignored.
    out : str or path-like
        The path or URL of the output directory. It must be new or empty (but see `overwrite`), outside `data`, and
        writable by every worker.
    keep : str or list of str, optional
        Input columns to copy to the output, such as an identifier. Hive partition columns and a named pandas index
        are accepted too.
    n_rounds : int, optional
        The number of boosting rounds to use. The default is `Model.best_round`.
    overwrite : bool, default False
        Whether to replace existing predictions in `out`, once the new ones are complete. A directory that contains
        other files is rejected in either case.
    shap : bool, default False
        Whether to write SHAP values too.
    **options
        The options for reading data and running work: `filters`, `storage_options`, `client`, `workers`, `threads`,
        `memory_limit`, `cache_dir`, `worker_timeout`, `worker_wait` and `progress`. They have the same meaning as in
        `dgbt.train`.

    Returns
    -------
    PredictionSummary
        The numbers of rows and files written, and the numbers of rows with unseen levels or unexpected nulls.

    Raises
    ------
    OptionError
        If an argument is invalid, `out` overlaps `data` or contains files that may not be replaced, or a column in
        `keep` has the name of an output column.
    DataError
        If `data` cannot be read, lacks a required column, or has a value of the wrong type.
    ModelError
        If the model file cannot be loaded.
    ResourceError
        If `out` cannot be written.
    ClusterError
        If the Dask cluster cannot be reached or has no usable worker.

    Notes
    -----
    The output has these columns, in order:

    - The columns in `keep`.
    - ``prediction``: the predicted value, or the most probable class.
    - ``probability_<class>`` for each class of a classification model.
    - With `shap`, ``shap_<feature>`` for each feature and ``shap_base_value``, which sum to the raw score. With three
      or more classes, they are named ``shap_<class>_<feature>``.

    The files are named ``predictions-000000.parquet``, ``predictions-000001.parquet`` and so on. In the order of their
    names, they hold the rows in the order of `data`. An empty ``_SUCCESS`` file is written last, and a run that fails
    leaves `out` unchanged.

    Examples
    --------
    >>> summary = dgbt.predict("model.json", "new_loans/", out="scores/", keep="loan_id")  # doctest: +SKIP
    >>> scores = pandas.read_parquet(summary.out)  # doctest: +SKIP
    """
    run_options = RunOptions.parse(options)
    storage_options = run_options.storage_options
    arguments = _PredictOptions.parse({"keep": keep, "overwrite": overwrite, "shap": shap})
    keep_columns = list(dict.fromkeys(arguments.keep or ()))
    if not isinstance(out, str | os.PathLike) or out == "":
        raise OptionError(f"Option out={out!r} is not valid: expected the path or URL of a directory.")
    if not isinstance(model, Model | str | os.PathLike):
        raise OptionError(f"Expected a model or its path before the data, but got {type(model).__name__}.")
    model = ensure_model(model, storage_options)
    n_rounds = model.resolve_round_count(n_rounds)
    output = OutputCommitter(out, arguments.overwrite, storage_options)
    data_urls = [str(StoragePath.from_url(url, storage_options)) for url in get_urls(data)]
    output.check_outside_datasets(data_urls)
    output.check_contains_no_input(data_urls)

    with Progress(run_options.progress) as progress, output.stage_output(), open_runtime(run_options) as runtime:
        progress.set_stage("Opening the data")
        with open_dataset(data, run_options, runtime, reference=model.schema, required_columns=keep_columns) as dataset:
            output.check_contains_no_input(file["path"] for file in dataset.files)  # now with globs expanded
            keep_schema = _select_keep_columns(dataset.schema, keep_columns)
            predictor = _PartitionPredictor(model, n_rounds, keep_schema, arguments.shap, output.staging)
            predictor.check_columns(dataset.schema)
            progress.set_stage(f"Scoring {sum(partition.n_rows for partition in dataset.partitions):,} rows")
            results = runtime.map(predictor.write_partition, dataset.partitions)
        files = [result.file for result in results if result.file.n_rows]
        if not files:  # an empty file still gives readers the schema
            files = [output.staging.write_file([], predictor.output_schema)]
        output.commit_files(files)

    drift_counts: _DriftCounts = sum((result.drift_counts for result in results), Counter())
    return PredictionSummary(
        out=str(output.directory),
        n_rows=sum(file.n_rows for file in files),
        n_files=len(files),
        new_levels=_get_counts_by_column(drift_counts, "unseen_levels", model),
        first_nulls=_get_counts_by_column(drift_counts, "first_nulls", model),
    )


class _PredictOptions(BaseOptions):
    """The keyword arguments of `predict` that are validated like options."""

    keep: ColumnNames | None
    overwrite: bool
    shap: bool


class _PartitionResult(NamedTuple):
    """The staged output of one partition, and the drift in its rows."""

    file: StagedFile
    drift_counts: _DriftCounts


@dataclass(frozen=True)
class _PartitionPredictor:
    """The picklable task that predicts for one partition and writes the result to the staging directory."""

    model: Model
    n_rounds: int
    keep_schema: pa.Schema
    includes_shap: bool
    staging: StagingDirectory

    @cached_property
    def output_schema(self) -> pa.Schema:
        """The schema of the output files."""
        classes = self.model.classes or []
        float_columns = [f"probability_{label}" for label in classes]
        if self.includes_shap:
            prefixes = [f"shap_{label}" for label in classes] if self.model.n_outputs > 1 else ["shap"]
            float_columns += [f"{prefix}_{name}" for prefix in prefixes for name in get_shap_names(self.model.schema)]
        prediction_field = ("prediction", self._class_labels.type if classes else pa.float64())
        return pa.schema([*self.keep_schema, prediction_field, *((name, pa.float64()) for name in float_columns)])

    def check_columns(self, data_schema: pa.Schema) -> None:
        """Raise `DataError` if the data lacks an input column, or `OptionError` if output names would collide."""
        self._input_adapter.require_columns(data_schema.names, "the data")
        for name, count in Counter(self.output_schema.names).items():
            if count > 1:
                raise OptionError(
                    f"The output would have two columns named {name!r}. Remove it from keep, or rename it."
                )

    def write_partition(self, partition: Partition) -> _PartitionResult:
        """Write the predictions for `partition` to a new staged file."""
        drift_counts: _DriftCounts = Counter()
        file = self.staging.write_file(self._predict_batches(partition, drift_counts), self.output_schema)
        return _PartitionResult(file, drift_counts)

    @cached_property
    def _input_adapter(self) -> InputAdapter:
        """An adapter for all input columns, because drift is also counted for those that no tree uses."""
        return InputAdapter(self.model.schema, range(len(self.model.schema.inputs)))

    @cached_property
    def _class_labels(self) -> pa.Array:
        classes = self.model.classes or []
        exceeds_int64 = type(classes[-1]) is int and classes[-1] >= 2**63
        return pa.array(classes, pa.uint64() if exceeds_int64 else None)

    def _predict_batches(self, partition: Partition, drift_counts: _DriftCounts) -> Iterator[pa.RecordBatch]:
        """Yield the output batches for `partition`, and add its drift to `drift_counts`."""
        columns = list(dict.fromkeys(self._input_adapter.used_columns + self.keep_schema.names))
        # With SHAP values, an output row can be much larger than an input row.
        max_rows = get_batch_row_count(n_rows=1, n_bytes=8 * len(self.output_schema))
        for input_batch in partition.read(columns):
            for batch in slice_batch(input_batch, max_rows):
                decoded_batch = self._input_adapter.decode_batch(batch, partition.name)
                decoded_columns, _ = decoded_batch
                drift_counts += count_drift(batch, self.model.schema.inputs, decoded_columns)
                arrays = [*batch.select(self.keep_schema.names).columns, *self._compute_output_columns(decoded_batch)]
                yield pa.RecordBatch.from_arrays(arrays, schema=self.output_schema)

    def _compute_output_columns(self, decoded_batch: DecodedBatch) -> list[pa.Array]:
        """Return the columns of `output_schema` that follow those in `keep`."""
        model = self.model
        raw = model.compute_raw_scores(*decoded_batch, self.n_rounds)
        label_columns = [self._class_labels.take(predict_class_index(raw))] if model.classes else []
        float_columns = list(np.atleast_2d(apply_inverse_link(model.link, raw)))
        if self.includes_shap:
            shap_values = model.compute_shap_values(*decoded_batch, self.n_rounds)
            float_columns += list(shap_values.reshape(-1, shap_values.shape[-1]))
        return label_columns + list(map(_convert_to_arrow, float_columns))


def _select_keep_columns(schema: pa.Schema, names: Sequence[str]) -> pa.Schema:
    for name in names:
        if name not in schema.names:
            raise DataError(f"Option keep names {name!r}, which is not in the data.{suggest_name(name, schema.names)}")
    return pa.schema(map(schema.field, names))


def _get_counts_by_column(drift_counts: _DriftCounts, kind: str, model: Model) -> dict[str, int]:
    """Return the nonzero counts of one kind of drift, in the order of the model's columns."""
    counts = {column.name: drift_counts[kind, column.name] for column in model.schema.inputs}
    return {name: count for name, count in counts.items() if count}


def _convert_to_arrow(values: Array) -> pa.Array:
    """Wrap float64 `values` as an Arrow array. Unlike `pa.array`, this does not import pandas."""
    return pa.Array.from_buffers(pa.float64(), len(values), [None, pa.py_buffer(np.ascontiguousarray(values))])
