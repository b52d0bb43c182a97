"""Selects the feature columns, and decides from their names and Arrow types how each is decoded."""

import re
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from dgbt.data.arrow_types import NUMERIC_TYPES, STRING_TYPES, get_type_name, get_value_type, make_scalar_input
from dgbt.data.limits import MAX_FEATURES, MAX_VECTOR_LENGTH
from dgbt.data.schema import Input, Schema
from dgbt.errors import DataError, OptionError
from dgbt.options.configs import PreprocessingConfig
from dgbt.preprocessing.column_resolver import ColumnResolver
from dgbt.utils.formatting import format_list

UNKNOWN_LENGTH = 0  # the `Input.length` of a vector until `infer_vector_lengths` has read a row

_MAX_LISTED_TYPES = 10
_REGEX_BY_WILDCARD = {"*": ".*", "?": "."}


def select_columns(
    resolver: ColumnResolver, target: str, config: PreprocessingConfig, init_schema: Schema | None
) -> list[Input]:
    """Return the inputs, without reading any rows.

    A nominal input has only the levels of `init_schema`, if any, and a vector may have `UNKNOWN_LENGTH`.

    Raises
    ------
    OptionError
        If the column options contradict each other, the columns' types or `init_schema`.
    DataError
        If a column is absent or has an unsupported type, or a size limit is exceeded.
    """
    feature_names = select_feature_names(resolver, target, config)
    nominal_names = set(resolver.expand_names(config.nominal, "nominal"))
    encodings = config.vectors or {}
    for option_name, names in (("nominal", nominal_names), ("vectors", set(encodings))):
        if unselected_names := names.difference(feature_names):
            name = min(unselected_names)
            resolver.require_column(name, option_name)
            raise OptionError(f"Option {option_name} names {name!r}, which is not a feature.")
    if init_schema is not None:
        return _select_init_model_columns(init_schema, resolver, set(feature_names), nominal_names, config)

    inputs = []
    unsupported_names = []
    for name in feature_names:
        column = _make_input(name, resolver.get_type(name, "feature"), name in nominal_names, encodings.get(name))
        if column is None:
            unsupported_names.append(name)
        else:
            inputs.append(column)
    if unsupported_names:
        types = "; ".join(f"{name!r} has type {resolver.types[name]}" for name in unsupported_names[:_MAX_LISTED_TYPES])
        raise DataError(f"Some columns cannot be features: {types}. Pass exclude={unsupported_names!r}.")
    check_size_limits(inputs)
    return inputs


def select_feature_names(resolver: ColumnResolver, target: str, config: PreprocessingConfig) -> list[str]:
    """Return the distinct columns that `features`, `feature_glob` and `feature_regex` select, or by default all.

    The columns in `exclude` and those with another role are omitted. Raises DataError if no column remains.
    """
    role_by_name = _get_column_roles(target, config)
    for name in config.features or ():
        if name in role_by_name:
            raise OptionError(
                f"Option features names {name!r}, which is the {role_by_name[name]} and so not a feature."
            )

    names = resolver.expand_names(config.features, "features")
    if config.feature_glob is not None:
        names += resolver.match_names(_translate_glob(config.feature_glob), f"feature_glob={config.feature_glob!r}")
    if config.feature_regex is not None:
        names += resolver.match_names(config.feature_regex, f"feature_regex={config.feature_regex!r}")
    if config.features is None and not names:
        names = list(resolver.types)

    excluded_names = {*resolver.expand_names(config.exclude, "exclude"), *role_by_name}
    names = [name for name in dict.fromkeys(names) if name not in excluded_names]
    if not names:
        raise DataError(f"The options select no feature among the columns {resolver.format_names()}.")
    return names


def check_size_limits(inputs: Sequence[Input]) -> None:
    """Raise DataError if a vector exceeds `MAX_VECTOR_LENGTH`, or the number of features exceeds `MAX_FEATURES`."""
    for column in inputs:
        if (column.length or 0) > MAX_VECTOR_LENGTH:
            raise DataError(
                f"Column {column.name!r} holds vectors of {column.length:,} entries, and the limit is "
                f"{MAX_VECTOR_LENGTH:,}. Fold them to a shorter length, or pass exclude={[column.name]!r}."
            )
    n_features = sum(column.length or 1 for column in inputs)
    if n_features > MAX_FEATURES:
        raise DataError(
            f"There are {n_features:,} features, and the limit is {MAX_FEATURES:,}. Select fewer with `features`."
        )


def _get_column_roles(target: str, config: PreprocessingConfig) -> dict[str, str]:
    """Return the role of each column that cannot be a feature, by name."""
    name_by_role = {
        "weight": config.weight,
        "offset": config.offset,
        "sample_column": config.sample_column,
        "test_group": config.test_group,
    }
    role_by_name = {target: "target"}
    for role, name in name_by_role.items():
        if name == target:
            raise OptionError(f"Option {role}={name!r} names the target.")
        if name is not None:
            role_by_name[name] = role
    return role_by_name


def _translate_glob(glob: str) -> str:
    """Convert `*` and `?` to a regular expression. Unlike in `fnmatch`, brackets are literal: names often have them."""
    glob = re.sub(r"\*+", "*", glob)  # consecutive `.*` would backtrack excessively
    return "".join(_REGEX_BY_WILDCARD.get(character) or re.escape(character) for character in glob)


def _make_input(name: str, arrow_type: pa.DataType, is_nominal: bool, encoding: str | None) -> Input | None:
    """Return the input for a feature column, or None if its type is unsupported. `encoding` comes from `vectors`."""
    type_name = get_type_name(arrow_type)
    if is_nominal and (encoding or type_name == "list"):
        raise OptionError(f"Option nominal names {name!r}, which holds vectors.")

    if encoding and type_name != "null":
        if type_name not in STRING_TYPES:
            raise OptionError(f"Option vectors is for text and binary columns, but {name!r} has type {arrow_type}.")
        entry_type = "integer" if encoding == "bytes" else "boolean"
        return Input(name, entry_type, "uint8", length=UNKNOWN_LENGTH, encoding=encoding)

    if type_name == "list":
        list_type = get_value_type(arrow_type)
        entry = make_scalar_input(name, list_type.value_type)
        if entry is None or entry.type not in NUMERIC_TYPES:
            return None
        storage = "uint8" if list_type.value_type == pa.uint8() else entry.storage
        return replace(entry, storage=storage, length=getattr(list_type, "list_size", UNKNOWN_LENGTH))

    column = make_scalar_input(name, arrow_type)
    if column is not None and type_name != "null" and (is_nominal or pa.types.is_dictionary(arrow_type)):
        return replace(column, levels=())
    return column


def _select_init_model_columns(
    init_schema: Schema,
    resolver: ColumnResolver,
    feature_names: set[str],
    nominal_names: set[str],
    config: PreprocessingConfig,
) -> list[Input]:
    """Return the inputs of `init_model`. One that had no values may acquire a type, because no tree reads it."""
    encodings = config.vectors or {}
    inputs = []
    for column in init_schema.inputs:
        name = column.name
        arrow_type = resolver.get_type(name, "a feature of init_model")
        if name not in feature_names:
            raise OptionError(f"Column {name!r} is a feature of init_model, so it cannot be excluded.")
        if column.type == "null" and get_type_name(arrow_type) != "list":
            column = _make_input(name, arrow_type, name in nominal_names, encoding=None) or column
        if encodings.get(name, column.encoding) != column.encoding:
            raise OptionError(f"Option vectors differs from init_model on {name!r}.")
        if name in nominal_names and column.levels is None and column.type != "null":
            raise OptionError(f"Option nominal differs from init_model on {name!r}.")
        inputs.append(column)

    new_names = sorted(feature_names.difference(column.name for column in inputs))
    if config.features and new_names:
        raise OptionError(
            f"Option features names {format_list(new_names)}, but features cannot be added to init_model."
        )
    return inputs
