"""Conversion of a user's frame or record batch to the arrays that a model's trees read."""

from collections.abc import Callable, Collection, Sequence
from itertools import count, filterfalse
from operator import attrgetter, countOf
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dgbt.data.decoding import Batch, decode_array, get_column, read_finite_floats
from dgbt.data.schema import ColumnArray, Input, Schema
from dgbt.errors import DataError, suggest_name
from dgbt.io.dataframes import convert_to_table, is_instance_by_name
from dgbt.utils.arrays import Array

if TYPE_CHECKING:
    import pandas as pd

# This module runs on every single-row prediction. So it uses plain tuples for per-call values, and iterates over the
# columns with built-in functions where it can.

# A column for each of the schema's inputs, and each row's offset if the model has an offset column.
type DecodedBatch = tuple[list[ColumnArray], Array | None]

# A pandas column's values, the function that converts them to a storage type, and that type.
type _NumpyColumn = tuple[Array, Callable[..., Array], np.dtype[Any]]

_MIN_BATCH_ROWS = 512
_MAX_BATCH_ROWS = 65_536
_MAX_BATCH_VECTOR_BYTES = 4 << 20

# By an input's type and storage, the NumPy dtypes for which decoding is only a lossless cast.
_DIRECT_DTYPE_NAMES = {
    ("float", "float32"): ["float32"],
    ("float", "float64"): ["float32", "float64"],
    ("integer", "int64"): ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"],
    ("integer", "uint8"): ["uint8"],
    ("boolean", "uint8"): ["bool"],
}
_DIRECT_DTYPES = {key: frozenset(map(np.dtype, names)) for key, names in _DIRECT_DTYPE_NAMES.items()}


class _OrderedInput(NamedTuple):
    """An input that is not nominal, and so may be readable from NumPy without a conversion to Arrow."""

    input_index: int
    column: Input
    storage: np.dtype[Any]
    direct_dtypes: Collection[np.dtype[Any]]


class InputAdapter:
    """Decodes the inputs at the indices `used_inputs` of `schema`, and the offset column.

    The data must contain every input, used or not. Otherwise retraining a model, which changes the inputs that its
    trees use, would change the data that it accepts.

    Attributes
    ----------
    used_columns
        The names of the columns that are decoded.
    required_columns
        The names of the columns that the data must have.
    batch_row_count
        The recommended number of rows to decode at once. It is smaller for long vectors, to limit memory.
    """

    def __init__(self, schema: Schema, used_inputs: Sequence[int]) -> None:
        self.schema = schema
        self._used_inputs = {index: schema.inputs[index] for index in used_inputs}
        self._offset_columns = [] if schema.offset is None else [schema.offset]
        self.used_columns = [column.name for column in self._used_inputs.values()] + self._offset_columns
        self.required_columns = [column.name for column in schema.inputs] + self._offset_columns
        self._ordered_inputs = [
            _OrderedInput(
                index, column, np.dtype(column.storage), _DIRECT_DTYPES.get((column.type, column.storage), ())
            )
            for index, column in self._used_inputs.items()
            if column.levels is None
        ]
        vector_bytes_per_row = sum(
            (column.length or 0) * np.dtype(column.storage).itemsize for column in self._used_inputs.values()
        )
        max_rows = min(_MAX_BATCH_ROWS, _MAX_BATCH_VECTOR_BYTES // max(vector_bytes_per_row, 1))
        self.batch_row_count = max(_MIN_BATCH_ROWS, max_rows)

    def require_columns(self, names: Collection[str], source_name: str) -> None:
        """Raise DataError if `names`, the columns of `source_name`, lacks one of `required_columns`."""
        available = set(names)
        for name in self.required_columns:
            if name not in available:
                suggestion = suggest_name(name, names)
                raise DataError(f"The model needs a column {name!r}, which is not in {source_name}.{suggestion}")

    def decode_batch(self, batch: Batch, source_name: str = "the data") -> DecodedBatch:
        """Decode an Arrow batch that has `used_columns`. An unused input gets a placeholder with no values.

        Raises DataError, naming `source_name`, if a column is absent or cannot be decoded.
        """
        return self._decode_inputs(batch, batch.num_rows, self._used_inputs, source_name)

    def make_frame_decoder(self, frame: Any) -> Callable[[int, int], DecodedBatch]:
        """Return a function that decodes the rows `start:stop` of `frame`, a pandas frame or an Arrow table or batch.

        Raises DataError if `frame` lacks one of `required_columns`.
        """
        is_pandas = is_instance_by_name(frame, "pandas", "DataFrame")
        names = np.asarray(frame.columns.array).tolist() if is_pandas else frame.schema.names
        column_indices = dict(zip(names, count()))
        has_unique_names = len(column_indices) == len(names)
        numpy_columns = self._find_numpy_columns(frame, column_indices) if is_pandas and has_unique_names else {}

        arrow_indices = sorted(self._used_inputs.keys() - numpy_columns.keys())
        arrow_inputs = {index: self._used_inputs[index] for index in arrow_indices}
        arrow_names = [column.name for column in arrow_inputs.values()] + self._offset_columns
        # Request any required name that is not a top-level column too: the conversion finds it in a struct or raises.
        arrow_names += filterfalse(column_indices.__contains__, self.required_columns)
        table = convert_to_table(frame, list(dict.fromkeys(arrow_names))) if arrow_names else None
        n_rows = len(frame)

        def decode_rows(start: int, stop: int) -> DecodedBatch:
            is_all_rows = stop - start == n_rows
            batch = table if table is None or is_all_rows else table.slice(start, stop - start)
            columns, offset = self._decode_inputs(batch, stop - start, arrow_inputs, "the frame")
            for index, (values, convert, storage) in numpy_columns.items():
                columns[index] = ColumnArray(convert(values if is_all_rows else values[start:stop], storage))
            return columns, offset

        return decode_rows

    def _find_numpy_columns(self, frame: pd.DataFrame, column_indices: dict[Any, int]) -> dict[int, _NumpyColumn]:
        """Return, by input index, the columns of `frame` that need no conversion to Arrow.

        Converting one column takes as long as evaluating the trees for a hundred rows.
        """
        arrays = get_numpy_arrays(frame)
        numpy_columns: dict[int, _NumpyColumn] = {}
        for index, column, storage, direct_dtypes in self._ordered_inputs:
            values = arrays.get(column_indices.get(column.name, -1))
            if values is None:
                continue
            if column.length is None:
                if values.dtype in direct_dtypes:
                    numpy_columns[index] = values, np.ascontiguousarray, storage
            elif _is_vector_column(values, column.length, direct_dtypes):
                numpy_columns[index] = values, _stack_vectors, storage
        return numpy_columns

    def _decode_inputs(self, batch: Batch, n_rows: int, inputs: dict[int, Input], source_name: str) -> DecodedBatch:
        placeholder = ColumnArray(np.empty((n_rows, 0)))  # any column gives the row count, even an unused one
        columns = [placeholder] * len(self.schema.inputs)
        for index, column in inputs.items():
            columns[index] = decode_array(get_column(batch, column.name, source_name), column, source_name)
        if self.schema.offset is None:
            return columns, None
        return columns, read_finite_floats(batch, self.schema.offset, "an offset", source_name)


def get_numpy_arrays(frame: pd.DataFrame) -> dict[int, Array]:
    """Return views of the NumPy-backed columns of `frame`, by column index.

    This is the only use of pandas' private block manager. The public API builds a Series for each column, which is a
    hundred times slower.
    """
    arrays: dict[int, Array] = {}
    for block in frame._mgr.blocks:
        if type(block.values) is np.ndarray:
            arrays.update(zip(block.mgr_locs.as_array.tolist(), block.values, strict=True))
    return arrays


def _is_vector_column(values: Array, length: int, dtypes: Collection[np.dtype[Any]]) -> bool:
    """Return whether every item of `values` is a contiguous NumPy array of `length`, all with one dtype in `dtypes`."""
    if values.dtype != object or set(map(type, values)) != {np.ndarray}:
        return False
    dtype = values[0].dtype
    expected_layout = (dtype, (length,), (dtype.itemsize,))
    layouts = map(attrgetter("dtype", "shape", "strides"), values)
    return dtype in dtypes and countOf(layouts, expected_layout) == len(values)


def _stack_vectors(vectors: Array, storage: np.dtype[Any]) -> Array:
    """Return a column that passed `_is_vector_column` as a matrix of type `storage`."""
    matrix = np.frombuffer(b"".join(vectors), vectors[0].dtype).reshape(len(vectors), -1)
    return matrix.view(storage) if matrix.dtype == bool else matrix.astype(storage, copy=False)
