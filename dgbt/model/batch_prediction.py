"""Prediction on every supported kind of data, with the result in the matching container.

A pandas frame gives a Series or a frame with the same index, a Dask frame gives a lazy one, and anything else gives a
NumPy array. All but Dask frames are processed on the threads of this process.
"""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from dgbt.data.schema import ColumnArray
from dgbt.errors import DataError
from dgbt.io.dataframes import is_instance_by_name
from dgbt.io.dataset import Partition
from dgbt.io.sources import open_dataset
from dgbt.model.input_adapter import InputAdapter
from dgbt.options import RunOptions
from dgbt.utils.arrays import Array
from dgbt.utils.filesystem import StorageOptions
from dgbt.utils.local_executor import LocalExecutor

if TYPE_CHECKING:
    import pandas as pd

_MAX_CHUNK_VALUES = 1 << 20  # result values that one thread computes at a time


@dataclass(frozen=True)
class PredictionSpec:
    """What to compute for each row, and how to label the result.

    Attributes
    ----------
    input_adapter
        The decoder of the columns that `compute` reads.
    compute
        A picklable function from the decoded columns and the offset to an array of shape (results, rows).
    result_names
        A list with a name for each result column. Anything but a list names a single, one-dimensional result.
    labels
        If given, the single result is an index into these class labels, and the caller receives the label.
    min_rows_per_thread
        The row count below which an additional thread costs more than it saves.
    """

    input_adapter: InputAdapter
    compute: Callable[[Sequence[ColumnArray], Array | None], Array]
    result_names: Any
    labels: tuple[Any, ...] | None = None
    min_rows_per_thread: int = 2048


def run_prediction(spec: PredictionSpec, data: Any, storage_options: StorageOptions) -> Any:
    """Compute `spec` for each row of `data`: a pandas or Dask frame, Arrow data, or anything that `open_dataset` opens.

    Raises DataError if `data` is of another kind, lacks a column, or has a column that cannot be decoded.
    """
    if is_instance_by_name(data, "pandas", "DataFrame"):
        return _predict_pandas_frame(data, spec)
    if is_instance_by_name(data, "dask.dataframe", "DataFrame"):
        return _predict_dask_frame(data, spec)
    if is_instance_by_name(data, "pandas", "Series"):
        raise DataError("Expected a DataFrame, but `data` is a Series. To predict one row, pass frame.iloc[[index]].")
    if isinstance(data, pa.Table | pa.RecordBatch):
        results = _compute_in_memory(data, spec, use_threads=True)
    else:
        results = _compute_from_dataset(data, spec, RunOptions(storage_options=storage_options))
    if spec.labels is not None:
        return _make_label_array(spec.labels)[results[0]]
    return results.T if isinstance(spec.result_names, list) else results[0]


def _compute_in_memory(frame: Any, spec: PredictionSpec, use_threads: bool) -> Array:
    """Return the results, of shape (results, rows), for a pandas frame or an Arrow table or batch."""
    decode_rows = spec.input_adapter.make_frame_decoder(frame)
    n_rows = len(frame)
    batch_row_count = spec.input_adapter.batch_row_count
    if n_rows < min(batch_row_count, 2 * spec.min_rows_per_thread):
        return spec.compute(*decode_rows(0, n_rows))

    executor = LocalExecutor(None if use_threads else 1)
    n_threads = max(1, min(executor.parallelism, n_rows // spec.min_rows_per_thread))
    n_results = len(spec.result_names) if isinstance(spec.result_names, list) else 1
    max_chunk_rows = min(batch_row_count, max(spec.min_rows_per_thread, _MAX_CHUNK_VALUES // n_results))
    n_chunks = n_threads * ceil(n_rows / max_chunk_rows / n_threads)  # the same number for each thread
    results = np.empty((n_results, n_rows), np.float64 if spec.labels is None else np.int16)

    def compute_chunk(chunk_index: int) -> None:
        start = n_rows * chunk_index // n_chunks
        stop = n_rows * (chunk_index + 1) // n_chunks
        results[:, start:stop] = spec.compute(*decode_rows(start, stop))

    executor.map(compute_chunk, range(n_chunks))
    return results


def _compute_from_dataset(data: Any, spec: PredictionSpec, run_options: RunOptions) -> Array:
    """Return the results, of shape (results, rows), for data that is read one partition at a time."""
    adapter = spec.input_adapter
    executor = LocalExecutor()

    def compute_partition(partition: Partition) -> list[Array]:
        batches = partition.read(adapter.used_columns)
        return [spec.compute(*adapter.decode_batch(batch, partition.name)) for batch in batches]

    with open_dataset(data, run_options, executor, reference=adapter.schema) as dataset:
        adapter.require_columns(dataset.schema.names, "the data")
        partition_results = executor.map(compute_partition, dataset.partitions)
        batch_results = [result for results in partition_results for result in results]
        if not batch_results:
            return spec.compute(*adapter.decode_batch(dataset.schema.empty_table()))
        return np.concatenate(batch_results, axis=1)


def _predict_pandas_frame(
    frame: pd.DataFrame, spec: PredictionSpec, use_threads: bool = True
) -> pd.DataFrame | pd.Series:
    import pandas as pd

    results = _compute_in_memory(frame, spec, use_threads)
    if isinstance(spec.result_names, list):
        return pd.DataFrame(results.T, index=frame.index, columns=pd.Index(spec.result_names), copy=False)
    values = results[0]
    if spec.labels is not None:
        values = pd.Index(_make_label_array(spec.labels)).take(values)
    return pd.Series(values, index=frame.index, name=spec.result_names, copy=False)


class _DaskLiteral:
    """Hides a PredictionSpec from Dask, which would otherwise traverse the dataclass and rebuild it in the graph."""

    def __init__(self, spec: PredictionSpec) -> None:
        self.spec = spec


def _predict_dask_frame(frame: Any, spec: PredictionSpec) -> Any:
    from dask.dataframe.dispatch import make_meta
    from dask.delayed import delayed

    required_columns = spec.input_adapter.required_columns
    if set(required_columns) <= set(frame.columns):  # otherwise some may be struct fields or the index
        frame = frame[required_columns]
    meta = _predict_pandas_frame(make_meta(frame), spec)
    # As a delayed value the model is in the graph once, rather than once for each partition.
    literal = delayed(_DaskLiteral(spec), name=f"dgbt-model-{uuid.uuid4().hex}", traverse=False)
    return frame.map_partitions(
        _predict_dask_partition, literal, meta=meta, enforce_metadata=False, transform_divisions=False
    )


def _predict_dask_partition(frame: pd.DataFrame, literal: _DaskLiteral) -> pd.DataFrame | pd.Series:
    return _predict_pandas_frame(frame, literal.spec, use_threads=False)  # Dask already runs partitions in parallel


def _make_label_array(labels: tuple[Any, ...]) -> Array:
    """Return the sorted class `labels` as an array whose dtype holds them exactly."""
    max_label = labels[-1]
    if type(max_label) is int:
        return np.array(labels, np.uint64 if max_label >= 2**63 else np.int64)
    return np.array(labels, type(max_label) if isinstance(max_label, bool | float) else object)
