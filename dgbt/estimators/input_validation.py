"""Converts scikit-learn's separate `X`, `y` and `sample_weight` to the single frame that training reads."""

from collections.abc import Sequence
from functools import partial
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from dgbt.errors import DataError
from dgbt.io.dataframes import is_instance_by_name
from dgbt.utils.arrays import Array


class NewColumn(NamedTuple):
    """A column to add to a frame. `argument_name` is the name by which error messages refer to `values`."""

    name: str
    argument_name: str
    values: Any


def is_dask_collection(value: Any) -> bool:
    """Return whether `value` is a Dask array, frame or series, without importing Dask."""
    return hasattr(value, "__dask_graph__")


def convert_to_frame(estimator: Any, X: Any, *, reset: bool) -> Any:
    """Return `X` as a pandas or Dask frame with the column names that the estimator's model uses.

    With `reset`, the estimator records the columns of `X`. Otherwise they are matched by name if both `X` and the
    training data have names, and by position if not. `X` is not modified.
    """
    if isinstance(X, str | PathLike):
        raise DataError("X must be an array or a frame. For Parquet paths, use dgbt.train and dgbt.predict.")
    frame = _convert_dask_array(X)
    if not isinstance(frame, pd.DataFrame) and not is_instance_by_name(frame, "dask.dataframe", "DataFrame"):
        if _is_arrow_table_like(frame):
            frame = pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype)
        else:
            array = check_array(frame, ensure_all_finite=False, ensure_min_samples=2 if reset else 1, input_name="X")
            frame = pd.DataFrame(array, copy=False)

    has_names = all(isinstance(name, str) for name in frame.columns)
    if not reset and has_names and hasattr(estimator, "feature_names_in_"):
        return frame  # the model matches the columns by name
    validate_data(estimator, pd.DataFrame(columns=frame.columns), reset=reset, skip_check_array=True)
    frame = frame.copy() if is_dask_collection(frame) else frame.copy(deep=False)
    frame.columns = get_column_names(estimator)
    return frame


def convert_target(y: Any, dtype: Any) -> Array:
    """Return an in-memory `y` as a one-dimensional array of `dtype`. With None, its type is preserved."""
    if y is None:
        raise DataError("Training requires y to be passed, but the target y is None.")  # scikit-learn checks this text
    if isinstance(y, str):
        raise DataError(f"y must hold the target's values. To pass a column's name, use dgbt.train(data, {y!r}).")
    if isinstance(y, pd.Series):
        y = y.to_numpy()  # scikit-learn would convert nullable labels to floats
    return np.asarray(column_or_1d(check_array(y, dtype=dtype, ensure_2d=False, input_name="y"), warn=True))


def get_column_names(estimator: Any) -> list[str]:
    """Return the names of the columns that `estimator` was fitted on. Those of an array are "x0", "x1" and so on."""
    if hasattr(estimator, "feature_names_in_"):
        return list(estimator.feature_names_in_)
    return [f"x{index}" for index in range(estimator.n_features_in_)]


def add_columns(frame: Any, columns: Sequence[NewColumn]) -> Any:
    """Return a copy of a pandas or Dask `frame` with `columns`. As in scikit-learn, rows are matched by position.

    Raises DataError if a column has another length or, for a Dask frame, other partitions.
    """
    argument_by_column = {column.name: column.argument_name for column in columns}
    add_to_pandas_frame = partial(_add_to_pandas_frame, argument_by_column)
    if not is_dask_collection(frame):
        return add_to_pandas_frame(frame, *(column.values for column in columns))

    import dask.dataframe as dd
    from dask.dataframe.dispatch import make_meta
    from dask.delayed import delayed

    collections = [frame]
    for column in columns:
        series = _convert_dask_array(column.values)
        if not is_instance_by_name(series, "dask.dataframe", "Series") or series.npartitions != frame.npartitions:
            raise DataError(
                f"X is a Dask collection, so {column.argument_name} must be a Dask series with the same "
                f"{frame.npartitions} partitions."
            )
        collections.append(series)
    # Dask's `assign` may align by the index, whose values partitions often repeat. The graphs stay unoptimized,
    # because separate optimization would give X and y different partitions, and separate runs of any shuffle.
    partition_lists = [collection.to_delayed(optimize_graph=False) for collection in collections]
    partitions = [delayed(add_to_pandas_frame)(*inputs) for inputs in zip(*partition_lists, strict=True)]
    meta = add_to_pandas_frame(*map(make_meta, collections))
    return dd.from_delayed(partitions, meta, verify_meta=False)


def _add_to_pandas_frame(argument_by_column: dict[str, str], frame: pd.DataFrame, *columns: Any) -> pd.DataFrame:
    """Add `columns` to a shallow copy of `frame`. `argument_by_column` has an entry for each, in order."""
    frame = frame.copy(deep=False)
    for (name, argument_name), column in zip(argument_by_column.items(), columns, strict=True):
        values = column.array if isinstance(column, pd.Series) else np.asarray(column)
        if values.shape != (len(frame),):
            raise DataError(f"X has {len(frame):,} rows, but {argument_name} has the shape {values.shape}.")
        frame[name] = values
    return frame


def _is_arrow_table_like(value: Any) -> bool:
    """Return whether `value` is an in-memory table with an Arrow stream. A series provides such a stream too."""
    if is_dask_collection(value) or not hasattr(value, "__arrow_c_stream__"):
        return False
    return not hasattr(value, "shape") or len(value.shape) != 1


def _convert_dask_array(value: Any) -> Any:
    """Convert a Dask array to a Dask frame or series, and return any other value unchanged."""
    if not is_instance_by_name(value, "dask.array", "Array"):
        return value
    import dask.dataframe as dd

    return dd.from_dask_array(value.rechunk({1: -1}) if value.ndim == 2 else value)
