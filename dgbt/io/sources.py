"""The list of data sources, and `open_dataset`, which selects one for the user's data.

To add a source, write an opener and insert it into `_OPENERS`. An opener takes an `OpenRequest`. It returns None if
it does not recognize the data, and otherwise a `Dataset` whose partitions implement `Partition`.
"""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa

from dgbt.data.schema import Schema
from dgbt.errors import DataError
from dgbt.io.dataset import Dataset
from dgbt.io.filters import Filter
from dgbt.io.open_request import OpenRequest
from dgbt.io.parquet import open_parquet
from dgbt.io.tables import open_arrow_stream, open_dask_dataframe, open_in_memory_table
from dgbt.options import RunOptions
from dgbt.utils.executor import Executor
from dgbt.utils.filesystem import Url

type Opener = Callable[[OpenRequest], Dataset | None]

# The first opener that recognizes the data is used, so a specific one must precede a general one.
_OPENERS: tuple[Opener, ...] = (
    open_parquet,  # accepts every path
    open_dask_dataframe,
    open_in_memory_table,
    open_arrow_stream,  # accepts every object with `__arrow_c_stream__`, which includes most data frames
)


@contextmanager
def open_dataset(
    data: Any,
    options: RunOptions,
    executor: Executor,
    *,
    reference: Schema | Dataset | None = None,
    required_columns: Collection[str] = (),
    pinned_files: Sequence[Mapping[str, Any]] | None = None,
) -> Iterator[Dataset]:
    """Open the user's data as a `Dataset`, which is valid until the context exits.

    Parameters
    ----------
    data
        Any supported source. A `Dataset` is yielded unchanged.
    options
        Provides `filters`, `storage_options` and `cache_dir`.
    executor
        Reads metadata in parallel, and stores the rows of sources that are not files.
    reference
        A model's schema, or the training data. Its column types determine how Hive partition values are parsed.
    required_columns
        Names of columns that the caller will read. A pandas index, or a Hive directory at or above the path in `data`,
        becomes a column only if it is named here or in `reference`.
    pinned_files
        A previous `Dataset.files`. Only these files are opened, and they must be unchanged.

    Raises
    ------
    DataError
        If `data` is of an unsupported type, or its metadata cannot be read.
    OptionError
        If `filters` is malformed, or does not match the types of its columns.
    """
    with ExitStack() as exit_stack:
        request = OpenRequest(
            data=data,
            urls=get_urls(data),
            row_filter=Filter.from_option(options.filters),
            required_columns=dict.fromkeys(required_columns) | _get_expected_types(reference),
            pinned_files=pinned_files,
            options=options,
            executor=executor,
            exit_stack=exit_stack,
        )
        yield data if isinstance(data, Dataset) else _call_openers(request)


def get_urls(data: Any) -> list[Url]:
    """Return the paths or URLs that `data` consists of, or an empty list if it is another kind of source."""
    items = list(data) if isinstance(data, list | tuple | set) else [data]
    return items if all(isinstance(item, str | os.PathLike) for item in items) else []


def _call_openers(request: OpenRequest) -> Dataset:
    for opener in _OPENERS:
        dataset = opener(request)
        if dataset is not None:
            return dataset
    hint = " Call its collect() method first." if hasattr(request.data, "collect") else ""
    raise DataError(
        f"Cannot read data of type {type(request.data).__name__}. Pass a path to Parquet or a list of paths, a pandas "
        f"or Dask DataFrame, or an object with an Arrow stream, such as a Polars DataFrame or a DuckDB relation.{hint}"
    )


def _get_expected_types(reference: Schema | Dataset | None) -> dict[str, str | None]:
    """Return the type name of each column of `reference`, in the form of `OpenRequest.required_columns`."""
    if reference is None:
        return {}
    if isinstance(reference, Dataset):
        return {field.name: "text" if field.type == pa.string() else "other" for field in reference.schema}
    type_names: dict[str, str | None] = {name: "other" for name in (reference.weight, reference.offset) if name}
    type_names[reference.target] = "text" if reference.classes and isinstance(reference.classes[0], str) else "other"
    return type_names | {column.name: column.type for column in reference.inputs}
