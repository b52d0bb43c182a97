"""Decides which values of a nominal column become levels. The other values are pooled with the missing values."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dgbt.data.limits import MAX_COUNTED_LEVELS, MAX_LEVELS
from dgbt.data.schema import Input
from dgbt.preprocessing.frequency_sketch import FrequencySketch
from dgbt.utils.arrays import Array

_MAX_LOW_CARDINALITY = 100


class ValueCounts(NamedTuple):
    """Value ids and their exact row counts, by descending count."""

    ids: Array
    counts: Array


class LevelSelection(NamedTuple):
    """A nominal input with its final levels. The other fields are as in `ColumnSummary`."""

    column: Input
    n_pooled_rows: int = 0
    n_pooled_levels: int | None = None
    pooling_reason: str | None = None


def find_level_candidates(sketch: FrequencySketch) -> Array:
    """Return the ids of an inexact sketch that may have enough rows to be levels, and so need an exact count.

    Inexact counts depend on the merge order, but the result has every value whose count exceeds twice their error.
    """
    candidates: Array = sketch.ids[sketch.counts * MAX_COUNTED_LEVELS > sketch.n_rows]
    return candidates


def compute_min_level_rows(sketch: FrequencySketch, min_level_rows: int) -> int:
    """Return the number of rows that a level needs in the column of `sketch`, at least `min_level_rows`."""
    if not sketch.is_exact:
        return max(min_level_rows, 2 * sketch.n_rows // MAX_COUNTED_LEVELS + 1)
    return max(min_level_rows, 2 if _is_identifier_column(sketch) else 1)


def find_frequent_values(exact_sketch: FrequencySketch, min_rows: int) -> ValueCounts:
    """Return the most frequent values that have at least `min_rows` rows, up to `MAX_LEVELS` of them.

    The lower id wins a tie, so the result does not depend on the row order.
    """
    indices = np.argsort(-exact_sketch.counts, kind="stable")[:MAX_LEVELS]
    indices = indices[exact_sketch.counts[indices] >= min_rows]
    return ValueCounts(exact_sketch.ids[indices], exact_sketch.counts[indices])


def select_levels(
    column: Input, count_by_value: dict[Any, int], sketch: FrequencySketch, min_rows: int
) -> LevelSelection:
    """Append the frequent values to the levels that `column` already has from `init_model`, if any.

    Parameters
    ----------
    column
        A nominal input.
    count_by_value
        The decoded result of `find_frequent_values`, in its order.
    sketch
        The sketch of all values of the column.
    min_rows
        The result of `compute_min_level_rows`.
    """
    initial_levels = column.levels or ()
    known_levels = set(initial_levels)
    new_levels = [value for value in count_by_value if value not in known_levels]
    levels = (*initial_levels, *sorted(new_levels[: MAX_LEVELS - len(known_levels)]))
    column = replace(column, levels=levels)

    n_pooled_rows = sketch.n_rows - sum(count_by_value.get(level, 0) for level in levels)
    if not n_pooled_rows:
        return LevelSelection(column)
    n_frequent_levels = sum(level in count_by_value for level in levels)
    n_pooled_levels = len(sketch.ids) - n_frequent_levels if sketch.is_exact else None
    if len(levels) == MAX_LEVELS:
        reason = f"all but the {MAX_LEVELS:,} most frequent levels"
    else:
        reason = f"levels with fewer than {min_rows:,} rows"
    return LevelSelection(column, n_pooled_rows, n_pooled_levels, reason)


def _is_identifier_column(sketch: FrequencySketch) -> bool:
    """Return whether the column has many values, and over half of its rows have a unique one."""
    n_unique_rows = int(np.count_nonzero(sketch.counts == 1))
    return len(sketch.ids) > _MAX_LOW_CARDINALITY and 2 * n_unique_rows > sketch.n_rows
