"""Looks up the columns that options name in a dataset's Arrow schema."""

import re
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from dgbt.data.arrow_types import make_scalar_input
from dgbt.data.schema import Input
from dgbt.errors import DataError, OptionError, suggest_name
from dgbt.utils.formatting import format_list

_MAX_LISTED_COLUMNS = 20


class ColumnResolver:
    """Resolves column names and patterns against `schema`.

    Error messages identify the dataset by `source_name`, and a column's purpose by a method's `role` argument, which
    is usually the name of an option.

    Attributes
    ----------
    types
        The Arrow type of each column, by name, in the schema's order.
    """

    def __init__(self, schema: pa.Schema, source_name: str = "the data") -> None:
        self.types: dict[str, pa.DataType] = dict(zip(schema.names, schema.types, strict=True))
        self._duplicate_names = {name for name, count in Counter(schema.names).items() if count > 1}
        self._source_name = source_name

    def get_type(self, name: str, role: str) -> pa.DataType:
        """Return the Arrow type of the column `name`. Raises DataError if it is absent or duplicated."""
        self.require_column(name, role)
        return self.types[name]

    def require_column(self, name: str, role: str) -> None:
        """Raise DataError unless exactly one column has this `name`."""
        if name not in self.types:
            hint = suggest_name(name, self.types) or f" Its columns are {self.format_names()}."
            raise DataError(f"There is no column {name!r} ({role}) in {self._source_name}.{hint}")
        if name in self._duplicate_names:
            raise DataError(f"There is more than one column {name!r} in {self._source_name}.")

    def get_scalar_input(self, name: str, role: str, allowed_types: Sequence[str] | None = None) -> Input:
        """Return the input for a column with one value per row.

        Raises DataError if the column is absent or nested, or if its type is neither null nor in `allowed_types`.
        """
        arrow_type = self.get_type(name, role)
        column = make_scalar_input(name, arrow_type)
        if column is None or (allowed_types and column.type not in (*allowed_types, "null")):
            expected = f"one of {', '.join(allowed_types)}" if allowed_types else "a single value in each row"
            raise DataError(
                f"Column {name!r} ({role}) in {self._source_name} has type {arrow_type}, but needs {expected}."
            )
        return column

    def expand_names(self, names: Sequence[str] | None, role: str) -> list[str]:
        """Return `names` with each struct replaced by its fields. Raises DataError if a name matches nothing."""
        expanded_names = []
        for name in names or ():
            if name in self.types:
                expanded_names.append(name)
                continue
            field_names = [candidate for candidate in self.types if candidate.startswith(f"{name}.")]
            if not field_names:
                self.require_column(name, role)
            expanded_names.extend(field_names)
        return expanded_names

    def match_names(self, pattern: str, option_text: str) -> list[str]:
        """Return the names that the regular expression `pattern` matches in full.

        Raises OptionError, which quotes `option_text`, if the pattern is invalid or matches no name.
        """
        try:
            expression = re.compile(pattern, re.DOTALL)
        except re.error as error:
            raise OptionError(f"Option {option_text} is not valid: {error}.") from None
        names = [name for name in self.types if expression.fullmatch(name)]
        if not names:
            raise OptionError(f"Option {option_text} matches the full name of no column among {self.format_names()}.")
        return names

    def format_names(self) -> str:
        """Format the first column names for an error message."""
        return format_list(self.types, _MAX_LISTED_COLUMNS)
