"""Hive partitioning: columns whose values are stored in directory names such as `day=2024-01-01`.

`pyarrow.dataset` is not used, because its import loads pandas and its type inference reads `zip=01234` as 1234.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa

from dgbt.data.arrow_types import get_value_type
from dgbt.errors import DataError
from dgbt.io.filters import Filter, Predicate
from dgbt.io.type_promotion import CAST_ERRORS

# The unparsed value of each Hive column in the path of one file. None is null.
type PartitionValues = Mapping[str, str | None]

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_DUCKDB_NULL = "NULL"  # some versions of DuckDB write this; it is null in any column that is not text

_DATE_PATTERN = r"\d{4}-\d\d-\d\d"
_TIMESTAMP_PATTERN = rf"{_DATE_PATTERN}[ T]\d\d:\d\d(:\d\d(\.\d{{1,6}}0*)?)?"
# Each pattern matches only what a writer produces for a value of the type, so that 01234 and 1.10 remain text.
_TYPE_PATTERNS = (
    (pa.int64(), r"0|-?[1-9]\d*"),
    (pa.float64(), r"0|-?[1-9]\d{0,14}|-?(0|[1-9]\d*)\.(0|\d*[1-9])|-?\d(\.\d+)?[eE][-+]\d+"),
    (pa.bool_(), "true|false|True|False"),
    (pa.date32(), _DATE_PATTERN),
    (pa.timestamp("us"), rf"{_DATE_PATTERN}|{_TIMESTAMP_PATTERN}"),
    (pa.timestamp("us", "UTC"), rf"{_TIMESTAMP_PATTERN}(Z|[-+]\d\d(:?\d\d)?)"),
)


def get_partition_values(path: str) -> dict[str, str | None]:
    """Return the percent-decoded key and value of each `key=value` directory in the `path` of a file."""
    values = {}
    for directory in path.split("/")[:-1]:
        key, separator, value = directory.partition("=")
        if key and separator:
            values[unquote(key)] = None if value == _HIVE_NULL else unquote(value)
    return values


def is_possibly_null(text: str | None) -> bool:
    """Return whether the partition value `text` is null in a column of some type."""
    return text in (None, _DUCKDB_NULL)


def infer_column_types(
    values_by_file: Iterable[PartitionValues], expected_types: Mapping[str, str | None]
) -> dict[str, pa.DataType]:
    """Infer the type of each Hive column. `expected_types` has the form of `OpenRequest.required_columns`."""
    texts_by_column: defaultdict[str, set[str | None]] = defaultdict(set)
    for values in values_by_file:
        for name, text in values.items():
            texts_by_column[name].add(text)
    return {name: _infer_type(texts, expected_types.get(name)) for name, texts in texts_by_column.items()}


def parse_partition_value(name: str, text: str | None, column_type: pa.DataType, source_name: str) -> pa.Scalar:
    """Parse the value of the column `name` in the path `source_name`. Raises DataError if it has another type."""
    if text is None or pa.types.is_null(column_type):
        return pa.nulls(1, column_type)[0]
    try:
        return _parse_texts([text], column_type)[0]
    except CAST_ERRORS:
        raise DataError(
            f"Column {name!r} is {column_type} in the files, but {text!r} in the path of {source_name}."
        ) from None


def compute_residual_filters(row_filter: Filter, values_by_file: Sequence[PartitionValues]) -> list[Filter]:
    """Evaluate the predicates on Hive columns, and return for each file the filter that remains for its rows."""
    predicate_results = []
    for predicate in row_filter.predicates:
        texts = {values[predicate.column] for values in values_by_file if predicate.column in values}
        predicate_results.append((predicate.column, _evaluate_predicate(predicate, list(texts))))
    return [
        row_filter.simplify(results[values[name]] if name in values else None for name, results in predicate_results)
        for values in values_by_file
    ]


def _parse_texts(texts: Sequence[str | None], column_type: pa.DataType) -> pa.Array:
    """Parse partition values. Raises one of `CAST_ERRORS` if a text is not a value of `column_type`."""
    if pa.types.is_timestamp(column_type):  # Arrow rejects digits beyond the unit, even if they are zeros
        texts = [text and re.sub(r"(?<=\.\d{6})0+", "", text) for text in texts]
    if not pa.types.is_string(column_type):
        texts = [None if is_possibly_null(text) else text for text in texts]
    return pa.array(texts, pa.string()).cast(get_value_type(column_type))


def _infer_type(texts: Collection[str | None], expected_type: str | None = None) -> pa.DataType:
    """Return the first type that parses all `texts`. If another type than text is expected, "07" is a number too."""
    if expected_type == "text":
        return pa.string()
    nonnull_texts = [str(text) for text in texts if not is_possibly_null(text)]
    if not nonnull_texts:
        return pa.null()
    for column_type, pattern in _TYPE_PATTERNS:
        if expected_type or all(re.fullmatch(pattern, text) for text in nonnull_texts):
            with suppress(*CAST_ERRORS):
                return _parse_texts(nonnull_texts, column_type).type
    return pa.string()


def _evaluate_predicate(predicate: Predicate, distinct_texts: Sequence[str | None]) -> dict[str | None, bool]:
    """Return whether each of the distinct values of a Hive column satisfies `predicate`."""
    if not distinct_texts:
        return {}
    column_type = _infer_type(distinct_texts)
    if column_type == pa.string() and _should_compare_as_integers(predicate, distinct_texts):
        column_type = pa.int64()
    is_all_null = pa.types.is_null(column_type)
    array = pa.nulls(len(distinct_texts)) if is_all_null else _parse_texts(distinct_texts, column_type)
    return dict(zip(distinct_texts, predicate.evaluate(array).to_pylist(), strict=True))


def _should_compare_as_integers(predicate: Predicate, distinct_texts: Sequence[str | None]) -> bool:
    """Handle zero-padded numbers: month=07 equals 7 and follows month=6, but zip=01234 differs from zip=1234."""
    texts = [text for text in distinct_texts if text is not None]
    if not all(re.fullmatch(r"\d{1,18}", text) for text in texts):
        return False
    if predicate.is_ordering:
        return True
    are_distinct_integers = len(set(map(int, texts))) == len(texts)
    return are_distinct_integers and not any(isinstance(value, str) for value in predicate.values)
