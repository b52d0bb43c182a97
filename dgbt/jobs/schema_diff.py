"""The differences in columns, classes and levels between a new model and the live model."""

from typing import Any

from dgbt.data.schema import Schema
from dgbt.utils.formatting import format_list

MAX_LISTED_VALUES = 5


def find_new_levels(old: Schema, new: Schema) -> dict[str, list[Any]]:
    """Return the levels that `new` has and `old` lacks, for each column that is nominal in both."""
    old_levels = {column.name: set(column.levels) for column in old.inputs if column.levels is not None}
    return {
        column.name: [level for level in column.levels if level not in old_levels[column.name]]
        for column in new.inputs
        if column.levels is not None and column.name in old_levels
    }


def diff_schemas(old: Schema, new: Schema) -> list[str]:
    """Return one sentence for each kind of difference between `old` and `new`."""
    old_types = {column.name: column.type for column in old.inputs}
    new_types = {column.name: column.type for column in new.inputs}
    old_classes = old.classes or ()
    new_classes = new.classes or ()
    differences = {
        "New columns": [name for name in new_types if name not in old_types],
        "Removed columns": [name for name in old_types if name not in new_types],
        "New classes": [label for label in new_classes if label not in old_classes],
        "Removed classes": [label for label in old_classes if label not in new_classes],
        **{f"New levels of {name!r}": levels for name, levels in find_new_levels(old, new).items()},
        **{f"Removed levels of {name!r}": levels for name, levels in find_new_levels(new, old).items()},
    }
    sentences = [
        f"{title}: {format_list(values, MAX_LISTED_VALUES)}." for title, values in differences.items() if values
    ]
    for name, new_type in new_types.items():
        if name in old_types and old_types[name] != new_type:
            sentences.append(f"Column {name!r} was {old_types[name]} and is now {new_type}.")
    return sentences
