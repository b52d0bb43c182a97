"""Preprocesses in-memory tables, and trains small models on them. The target column is always `y`."""

import random
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import numpy as np
import pyarrow as pa

import dgbt
from dgbt.io.dataset import Dataset
from dgbt.options import TrainOptions
from dgbt.options.resolution import resolve_preprocessing_config
from dgbt.preprocessing.preprocess import preprocess_dataset

DEFAULT_BATCH_ROWS = 65_536
STUMP_OPTIONS = {"n_estimators": 1, "max_depth": 1, "learning_rate": 1.0, "l2_regularization": 0, "min_samples_leaf": 1}


@dataclass
class FakePartition:
    """A `Partition` that reads `table` in batches of `batch_rows` rows."""

    table: pa.Table
    name: str
    batch_rows: int

    @property
    def n_rows(self):
        return len(self.table)

    def has_no_nulls(self, column):
        return False

    def read(self, columns):
        return (batch for batch in self.table.select(columns).to_batches(self.batch_rows) if len(batch))


class ShuffledExecutor:
    """A serial `Executor` that merges results in a seeded random order."""

    parallelism = 1

    def __init__(self, seed=0):
        self._rng = random.Random(seed)

    def map(self, function, items):
        return [function(item) for item in items]

    def reduce(self, function, items, merge):
        shuffled_items = self._rng.sample(list(items), len(items))
        return reduce(merge, self.map(function, shuffled_items))


def make_dataset(columns, boundaries=(), batch_rows=DEFAULT_BATCH_ROWS):
    """Return a dataset in which a new partition starts at each row index in `boundaries`."""
    table = pa.table(columns)
    row_ranges = pairwise([0, *sorted(boundaries), len(table)])
    partitions = [
        FakePartition(table[start:stop], f"partition {index}", batch_rows)
        for index, (start, stop) in enumerate(row_ranges)
    ]
    return Dataset(table.schema, partitions)


def make_config(**options):
    """Return the `PreprocessingConfig` for these training options."""
    return resolve_preprocessing_config(TrainOptions.parse(options))


def preprocess_table(columns, boundaries=(), batch_rows=DEFAULT_BATCH_ROWS, valid=None, init_data=None, **options):
    """Return the `TrainingData` of a table. `init_data` is the `TrainingData` that `init_model` would come from."""
    return preprocess_dataset(
        make_dataset(columns, boundaries, batch_rows),
        "y",
        make_config(**options),
        ShuffledExecutor(seed=len(boundaries)),
        validation_dataset=None if valid is None else make_dataset(valid),
        init_pipeline=None if init_data is None else init_data.pipeline,
    )


def preprocess_column(values, **arguments):
    """Return the `TrainingData` of one feature `x` with an unrelated target, and without level screening."""
    columns = {"x": values, "y": make_alternating_labels(len(values))}
    return preprocess_table(columns, level_screening=False, **arguments)


def collect_rows(data, get_array, is_validation=False):
    """Concatenate `get_array(batch)` over the training batches of `data`, or over its validation batches."""
    arrays = [
        get_array(batch)
        for partition in data.partitions
        for batch in data.reader.read(partition)
        if batch.is_validation == is_validation
    ]
    return np.concatenate(arrays) if arrays else np.empty(0)


def make_alternating_labels(n_rows):
    """Return the binary target 0, 1, 0, 1, ..."""
    return np.arange(n_rows) % 2


def train_small_model(columns, **options):
    """Train three rounds of the `plain` preset, unless `options` override that."""
    defaults = {"preset": "plain", "n_estimators": 3, "progress": False}
    return dgbt.train(pa.table(columns), "y", **defaults | options)


def train_stump(columns, **options):
    """Train one unregularized regression tree of depth 1, unless `options` override that."""
    return train_small_model(columns, task="regression", **STUMP_OPTIONS | options)
