"""Helpers for all exporters: they select the trees to write, and convert thresholds and levels to doubles."""

import math
from dataclasses import replace

import numpy as np

from dgbt.data.scalars import decode_microseconds, decode_threshold, from_scalars
from dgbt.data.schema import Input, Schema
from dgbt.data.sort_keys import from_sort_keys
from dgbt.features.base import LookupTable
from dgbt.features.pipeline import DerivedColumn
from dgbt.model.model import Model
from dgbt.model.tree import LEVEL_DTYPE, NODE_DTYPE, SPLIT_DTYPE, Tree
from dgbt.utils.arrays import Array

# The unit in which an exported model takes each temporal type as a double.
EXPORT_UNITS = {
    "date": "days since 1970-01-01",
    "time": "microseconds since midnight",
    "timestamp": "microseconds since 1970-01-01 UTC",
    "duration": "microseconds",
}

_MAX_EXACT_INTEGER = 2**53  # from here on, a double also stands for a neighboring integer


class UnsupportedExportError(Exception):
    """A format cannot represent a model. The message is a clause that gives the reason, in which "it" is the format."""


def get_exported_trees(model: Model) -> list[Tree]:
    """Return the trees up to `best_round`. If there are none, return a round of zero leaves: formats need one."""
    if model.best_round == 0:
        zero_leaf = Tree(np.zeros(1, NODE_DTYPE), np.zeros(0, SPLIT_DTYPE), np.zeros(0, LEVEL_DTYPE))
        return [zero_leaf] * model.n_outputs
    return list(model.all_trees[: model.best_round * model.n_outputs])


def get_feature_columns(schema: Schema) -> list[Input]:
    """Return a scalar column for each feature of `schema`, so that a vector becomes one column for each entry."""
    return [replace(schema.inputs[feature.input], name=feature.name, length=None) for feature in schema.features]


def get_offset_columns(schema: Schema) -> list[Input]:
    """Return a list with the description of the offset column, or an empty list if `schema` has none."""
    return [] if schema.offset is None else [Input(schema.offset, "float", "float64")]


def get_branch_levels(tree: Tree, split: Array, branch: int) -> Array:
    """Return the indices of the levels that the nominal split `split` of `tree` sends to `branch`."""
    entries = tree.levels[split["first_level"] : split["first_level"] + split["n_levels"]]
    return np.asarray(entries["level"][entries["branch"] == branch])


def require_lookup_table(derived: DerivedColumn) -> LookupTable:
    """Return the column `derived` as a lookup table. Raises UnsupportedExportError if it has no such form."""
    table = derived.get_lookup_table()
    if table is None:
        raise UnsupportedExportError(
            f"it cannot compute {derived.transform.title}. To export, train with {derived.transform.disabling_option}"
        )
    return table


def convert_threshold_to_double(column: Input, sort_key: int) -> float:
    """Return the double that splits the values of `column`, in `EXPORT_UNITS`, as the threshold `sort_key` does.

    Raises UnsupportedExportError if the values on both sides of the threshold round to the same double.
    """
    threshold = from_sort_keys(np.array([sort_key], np.int64), column.storage).item()
    if isinstance(threshold, float):
        return threshold
    if threshold == np.iinfo(np.dtype(column.storage).name).max:  # the split of present from missing values
        return math.inf
    n_units = _convert_to_export_units(column, threshold)
    divisor = 10**column.scale
    if n_units / divisor == (n_units + 1) / divisor:
        raise UnsupportedExportError(
            f"it compares doubles, which cannot split {column.name!r} just after {decode_threshold(column, sort_key)}"
        )
    return float(n_units / divisor)


def convert_levels_to_doubles(column: Input) -> list[float]:
    """Return the levels of `column`, a nominal column that is not text, as doubles in `EXPORT_UNITS`.

    Raises UnsupportedExportError if the levels are bytes, or if another value would convert to a level's double.
    """
    if column.type == "binary":
        raise UnsupportedExportError(f"it has no type for the bytes in {column.name!r}")
    stored_levels = from_scalars(column, column.levels or ()).tolist()
    if column.storage.startswith("float"):
        return list(stored_levels)
    unit_counts = [_convert_to_export_units(column, level) for level in stored_levels]
    has_duplicates = len(set(unit_counts)) < len(unit_counts)
    if has_duplicates or any(abs(n_units) >= _MAX_EXACT_INTEGER for n_units in unit_counts):
        raise UnsupportedExportError(
            f"it compares doubles, which cannot distinguish each level of {column.name!r} from adjacent values"
        )
    return [n_units / 10**column.scale for n_units in unit_counts]


def _convert_to_export_units(column: Input, stored_value: int) -> int:
    """Return an integer-stored value in `EXPORT_UNITS`, rounded down."""
    return decode_microseconds(stored_value) if column.type in ("timestamp", "duration") else stored_value
