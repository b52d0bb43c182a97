"""Unifying the schemas of files or tables into one flat schema, and casting batches to it.

In this module, `source_name` identifies a file or table in error messages.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, islice
from typing import NamedTuple, Self

import pyarrow as pa

from dgbt.errors import DataError, suggest_name
from dgbt.io.type_promotion import CAST_ERRORS, cast_losslessly, normalize_type, promote_types

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


class FileSchema(NamedTuple):
    """The flattened schema of one file or table.

    Attributes
    ----------
    columns
        The name and normalized type of each column. Names can be duplicated.
    index_columns
        The columns that hold a pandas index.
    null_columns
        The columns that contain only nulls, whose type the writer may have guessed.
    unreadable_columns
        The name of each column that cannot be converted to Arrow, and the reason.
    """

    columns: tuple[tuple[str, pa.DataType], ...]
    index_columns: frozenset[str] = frozenset()
    null_columns: frozenset[str] = frozenset()
    unreadable_columns: tuple[tuple[str, str], ...] = ()

    @classmethod
    def from_arrow(cls, schema: pa.Schema) -> Self:
        """Flatten and normalize `schema`, and apply its pandas metadata."""
        pandas_metadata = schema.pandas_metadata or {}
        categorical_names = {
            column.get("field_name")
            for column in pandas_metadata.get("columns", ())
            if column.get("pandas_type") == "categorical"
        }
        columns = []
        for name, arrow_type in _flatten_fields(schema):
            # Parquet stores a categorical of numbers as plain numbers, so only the pandas metadata identifies it.
            if name in categorical_names and pa.types.is_primitive(arrow_type):
                arrow_type = pa.dictionary(pa.int32(), arrow_type)
            columns.append((name, normalize_type(arrow_type)))
        index_columns = {name for name in pandas_metadata.get("index_columns", ()) if isinstance(name, str)}
        index_columns.update(name for name, _ in columns if _UNNAMED_INDEX.fullmatch(name))
        return cls(tuple(columns), frozenset(index_columns))

    @property
    def names(self) -> list[str]:
        """The column names, in order."""
        return [name for name, _ in self.columns]


@dataclass(frozen=True)
class UnifiedSchema:
    """The schema of a dataset, and an error message for each column that cannot be read.

    The errors are raised only when a column is selected, so that the `exclude` option avoids them.
    """

    schema: pa.Schema
    column_errors: Mapping[str, str] = field(default_factory=dict)

    def select_columns(self, columns: Iterable[str], source_name: str) -> pa.Schema:
        """Return the schema of `columns`, without duplicates. Raises DataError if one is missing or unreadable."""
        fields = []
        for name in dict.fromkeys(columns):
            if name in self.column_errors:
                raise DataError(
                    f"{self.column_errors[name]} Rewrite the column with one type and a unique name, or train with "
                    f"exclude=[{name!r}]."
                )
            index = self.schema.get_field_index(name)
            if index < 0:
                raise DataError(f"There is no column {name!r} in {source_name}.{suggest_name(name, self.schema.names)}")
            fields.append(self.schema.field(index))
        return pa.schema(fields)


def unify_schemas(
    named_schemas: Iterable[tuple[FileSchema, str]], required_columns: Collection[str] = ()
) -> UnifiedSchema:
    """Unify schemas, each paired with its source name. Index columns are omitted unless in `required_columns`."""
    # Files with equal schemas usually share one object, and hashing Arrow types is slow, so deduplicate by identity.
    schemas_by_id: dict[int, tuple[FileSchema, str]] = {}
    for schema, source_name in named_schemas:
        schemas_by_id.setdefault(id(schema), (schema, source_name))

    # For each column, the first source name of each type. A type is only a guess where all values are null.
    known_types: defaultdict[str, dict[pa.DataType, str]] = defaultdict(dict)
    guessed_types: defaultdict[str, dict[pa.DataType, str]] = defaultdict(dict)
    column_errors: dict[str, str] = {}
    for schema, source_name in schemas_by_id.values():
        for name, arrow_type in schema.columns:
            if not pa.types.is_null(arrow_type):
                types_by_column = guessed_types if name in schema.null_columns else known_types
                types_by_column[name].setdefault(arrow_type, source_name)
        for name, message in _find_column_errors(schema, source_name):
            column_errors.setdefault(name, message)

    schemas = [schema for schema, _ in schemas_by_id.values()]
    hidden_columns = _find_hidden_columns(schemas, known_types, required_columns)
    name_lists = [[name for name in schema.names if name not in hidden_columns] for schema in schemas]
    fields = {}
    for name in _merge_column_orders(name_lists):
        # A column that is null everywhere gets the first of its guessed types.
        source_by_type = known_types[name] or dict(islice(guessed_types[name].items(), 1))
        fields[name] = promote_types(source_by_type)
        if fields[name] is None:
            first, second = next(pair for pair in combinations(source_by_type, 2) if promote_types(pair) is None)
            message = (
                f"Column {name!r} is {first} in {source_by_type[first]}, but {second} in {source_by_type[second]}."
            )
            column_errors.setdefault(name, message)
            fields[name] = first
    return UnifiedSchema(pa.schema(fields), column_errors)


def flatten_structs(table: pa.Table) -> pa.Table:
    """Replace each struct column with its fields, recursively. They are named like "address.zip"."""
    while any(map(_is_nonempty_struct, table.schema.types)):
        table = table.flatten()
    return table


def cast_to_schema(batch: pa.RecordBatch, schema: pa.Schema, source_name: str) -> pa.RecordBatch:
    """Flatten `batch`, and select and cast its columns to match `schema`. A missing column is filled with nulls."""
    if not schema.names:
        return batch.select([])
    if batch.schema.equals(schema):
        return batch
    if any(map(_is_nonempty_struct, batch.schema.types)):
        (batch,) = flatten_structs(pa.Table.from_batches([batch])).to_batches()
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    arrays = [
        cast_column(columns[name], name, arrow_type, source_name)
        if name in columns
        else pa.nulls(len(batch), arrow_type)
        for name, arrow_type in zip(schema.names, schema.types, strict=True)
    ]
    return pa.RecordBatch.from_arrays(arrays, schema.names)


def cast_column(array: pa.Array, name: str, target_type: pa.DataType, source_name: str) -> pa.Array:
    """Cast the column `name` to `target_type`. Raises DataError if a value would change."""
    try:
        return cast_losslessly(array, target_type)
    except CAST_ERRORS as error:
        raise DataError(
            f"Column {name!r} is {array.type} in {source_name}, and cannot be cast to the dataset's {target_type} "
            f"without loss: {error}. Rewrite the column with one type, or train with exclude=[{name!r}]."
        ) from None


def _is_nonempty_struct(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_struct(arrow_type) and arrow_type.num_fields)


def _flatten_fields(fields: Iterable[pa.Field]) -> Iterator[tuple[str, pa.DataType]]:
    for arrow_field in fields:
        if _is_nonempty_struct(arrow_field.type):
            yield from _flatten_fields(arrow_field.flatten())
        else:
            yield arrow_field.name, arrow_field.type


def _find_column_errors(schema: FileSchema, source_name: str) -> Iterator[tuple[str, str]]:
    """Yield the name and an error message for each duplicated or unreadable column."""
    for name, count in Counter(schema.names).items():
        if count > 1:
            yield name, f"There are {count} columns named {name!r} in {source_name}."
    for name, reason in schema.unreadable_columns:
        yield name, f"Column {name!r} of {source_name} cannot be read: {reason}."


def _find_hidden_columns(
    schemas: Sequence[FileSchema], nonnull_columns: Collection[str], required_columns: Collection[str]
) -> set[str]:
    """Return the index columns that are not required, and the all-null columns that are structs in another file."""
    index_columns = {name for schema in schemas for name in schema.index_columns}
    all_names = {name for schema in schemas for name in schema.names}
    # The writer of a file in which a struct is always null may not have known that the column is a struct.
    struct_names = {name[: dot.start()] for name in all_names for dot in re.finditer(r"\.", name)}
    return index_columns.difference(required_columns) | struct_names.difference(nonnull_columns)


def _merge_column_orders(name_lists: Sequence[Sequence[str]]) -> list[str]:
    """Return the first longest list, with each name that it lacks inserted after its predecessor in another list."""
    longest_list = max(name_lists, key=len)
    merged_names = list(dict.fromkeys(longest_list))
    seen_names = set(merged_names)
    for names in name_lists:
        for index, name in enumerate(names):
            if name not in seen_names:
                insert_index = merged_names.index(names[index - 1]) + 1 if index else 0
                merged_names.insert(insert_index, name)
                seen_names.add(name)
    return merged_names
