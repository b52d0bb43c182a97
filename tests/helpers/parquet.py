"""Helpers that write small Parquet datasets and read any source completely."""

from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from dgbt.io.sources import open_dataset
from dgbt.options import RunOptions
from dgbt.runtime import open_runtime


def write_files(root, files, **writer_options):
    """Write a Parquet file below `root` for each relative path and table (or dict of columns), and return `root`."""
    for name, columns in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), root / name, **writer_options)
    return root


@contextmanager
def open_data(data, reference=None, required_columns=(), pinned_files=None, **options):
    """Open `data` as a `Dataset`, on the runtime that `options` select."""
    run_options = RunOptions(**options)
    arguments = {"reference": reference, "required_columns": required_columns, "pinned_files": pinned_files}
    with open_runtime(run_options) as runtime, open_dataset(data, run_options, runtime, **arguments) as dataset:
        yield dataset


def collect_table(dataset, columns=None):
    """Read all partitions into one table, checking that the batches satisfy the contract of `Partition.read`."""
    schema = dataset.schema if columns is None else pa.schema(map(dataset.schema.field, columns))
    batches = [batch for partition in dataset.partitions for batch in partition.read(schema.names)]
    for batch in batches:
        assert 0 < len(batch) <= 65_536
        for actual, expected in zip(batch.schema.types, schema.types, strict=True):
            assert actual == expected or (actual, expected) == (pa.dictionary(pa.int32(), pa.string()), pa.string())
    return pa.Table.from_batches([batch.cast(schema) for batch in batches], schema)


def read_table(data, columns=None, **options):
    """Open `data` and return its rows as a table."""
    with open_data(data, **options) as dataset:
        return collect_table(dataset, columns)


def read_columns(data, columns=None, **options):
    """Open `data` and return its rows as a dict of lists."""
    return read_table(data, columns, **options).to_pydict()
