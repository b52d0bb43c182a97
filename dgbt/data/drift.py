"""Counts the values in new rows that the training rows lacked: unseen levels, and a column's first missing values."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from dgbt.data.arrow_buffers import get_missing_mask
from dgbt.data.decoding import Batch, find_missing_values, get_column
from dgbt.data.schema import ColumnArray, Input


def count_drift(batch: Batch, inputs: Sequence[Input], columns: Sequence[ColumnArray]) -> Counter[tuple[str, str]]:
    """Count the rows of `batch` that hold a kind of value that training did not see.

    Parameters
    ----------
    batch
        The undecoded rows.
    inputs, columns
        A model's inputs, and their decoded values in `batch`.

    Returns
    -------
    Counter
        The positive row counts, which add up over batches. The key `("unseen_levels", name)` includes levels that
        training pooled, unless it pooled every level, as it does for ids. The key `("first_nulls", name)` counts the
        missing values of a column that had none in training.
    """
    counts: Counter[tuple[str, str]] = Counter()
    for column, decoded in zip(inputs, columns, strict=True):
        n_missing = 0
        if column.levels is not None:
            # Decoding gives missing and unseen values the same index, so only the Arrow array distinguishes them.
            if n_without_level := int(np.count_nonzero(decoded.values < 0)):
                n_missing = int(get_missing_mask(get_column(batch, column.name, "the data")).sum())
                if column.levels:
                    counts["unseen_levels", column.name] = n_without_level - n_missing
        elif not column.had_missing and (missing := find_missing_values(decoded)) is not None:
            n_missing = int(missing.reshape(len(missing), -1).any(axis=1).sum())
        if not column.had_missing:
            counts["first_nulls", column.name] = n_missing
    return +counts  # drops the zero counts
