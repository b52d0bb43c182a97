"""Evaluation of the `filters` option, which has the disjunctive normal form that pandas and PyArrow accept.

Rows are filtered here rather than by an Arrow expression, because dgbt's rules differ: NaN is missing, and a filter
value is cast to the type of its column, so that "2024-01-01" matches a date and 0.1 matches a float32.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from functools import reduce
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from dgbt.data.arrow_types import NON_BOOLEAN_NUMERIC_TYPES, get_type_name, get_value_type
from dgbt.errors import OptionError
from dgbt.io.schema_unification import UnifiedSchema
from dgbt.io.type_promotion import CAST_ERRORS
from dgbt.options.parsing import normalize_filters

# The Arrow compute function of each operator that compares by order.
_ORDERING_FUNCTIONS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
_MEMBERSHIP_OPERATORS = ("in", "not in")
_OPERATORS = ("==", "!=", *_ORDERING_FUNCTIONS, *_MEMBERSHIP_OPERATORS)
_OPERATOR_ALIASES = {"=": "==", "is": "==", "is not": "!="}


class Predicate(NamedTuple):
    """One condition on a column. `values` has exactly one element, unless the operator is `in` or `not in`."""

    column: str
    operator: str
    values: tuple[Any, ...]

    @classmethod
    def from_condition(cls, condition: tuple[Any, ...]) -> Self:
        """Parse a (column, operator, value) tuple. Raises OptionError if the operator or value is invalid."""
        column, operator, value = condition
        operator = _OPERATOR_ALIASES.get(str(operator), operator)
        if operator not in _OPERATORS:
            raise OptionError(f"Option filters has the operator {operator!r}. Use one of: {', '.join(_OPERATORS)}.")
        is_collection = isinstance(value, Iterable) and not isinstance(value, str | bytes)
        takes_collection = operator in _MEMBERSHIP_OPERATORS
        if is_collection != takes_collection or (value is None and operator in _ORDERING_FUNCTIONS):
            expected = "a list of values" if takes_collection else "one value"
            raise OptionError(f"Option filters has {condition!r}, but {operator!r} takes {expected}.")
        return cls(column, operator, tuple(value) if is_collection else (value,))

    @property
    def is_ordering(self) -> bool:
        """Whether the operator is `<`, `<=`, `>` or `>=`."""
        return self.operator in _ORDERING_FUNCTIONS

    @property
    def includes_none(self) -> bool:
        """Whether None, which stands for a missing value, is among the values."""
        return any(value is None for value in self.values)

    def evaluate(self, array: pa.Array) -> pa.BooleanArray:
        """Return a mask, without nulls, of the elements of `array` that satisfy the predicate.

        Null and NaN satisfy only `== None`, `in` a list with None, and `not in` a list without None.
        """
        array = array.cast(pa.float32() if array.type == pa.float16() else get_value_type(array.type))
        is_missing = pc.is_null(array, nan_is_null=True)
        if pa.types.is_null(array.type):
            array = array.cast(pa.string())  # `is_in` needs a type that can hold values
            scalars = []
        else:
            scalars = self.cast_values(array.type)
        if self.is_ordering and scalars:
            (bound,) = scalars
            if bound.type == pa.float64():
                array = array.cast(pa.float64(), safe=False)
            return pc.call_function(_ORDERING_FUNCTIONS[self.operator], [array, bound]).fill_null(False)
        # A value that the column's type cannot represent equals no element.
        value_set = pa.array([scalar for scalar in scalars if scalar.type == array.type], array.type)
        is_member = pc.is_in(array, value_set)
        if self.includes_none or self.operator == "!=":
            is_member = pc.or_(is_member, is_missing)
        return pc.invert(is_member) if self.operator in ("!=", "not in") else is_member

    def cast_values(self, column_type: pa.DataType) -> list[pa.Scalar]:
        """Cast the values other than None to `column_type`.

        A number or timestamp that `column_type` cannot represent, such as 2.5 for an integer column, gets a type
        that can. Raises OptionError if a value cannot be compared with the column.
        """
        return [self._cast_value(value, column_type) for value in self.values if value is not None]

    def _cast_value(self, value: Any, column_type: pa.DataType) -> pa.Scalar:
        try:
            if get_type_name(column_type) == "text" and self.is_ordering and isinstance(value, int | float):
                raise ValueError("text is ordered lexicographically, so pass the value as text")
            return _convert_to_scalar(value, column_type)
        except (*CAST_ERRORS, ValueError, TypeError, OverflowError) as error:
            raise OptionError(
                f"Option filters compares column {self.column!r}, which is {column_type}, with {value!r}: {error}."
            ) from None


@dataclass(frozen=True)
class Filter:
    """A disjunction of conjunctions: a row passes if it satisfies every predicate of at least one conjunction.

    The default, one empty conjunction, accepts all rows. A filter without conjunctions rejects all rows.
    """

    conjunctions: tuple[tuple[Predicate, ...], ...] = ((),)

    @classmethod
    def from_option(cls, filters: Any) -> Self:
        """Parse the `filters` option. Raises OptionError if it is malformed."""
        if filters is None or (isinstance(filters, list | tuple) and not filters):
            return cls()
        return cls(tuple(tuple(map(Predicate.from_condition, conditions)) for conditions in normalize_filters(filters)))

    @property
    def accepts_all_rows(self) -> bool:
        """Whether the filter is trivially true."""
        return () in self.conjunctions

    @property
    def rejects_all_rows(self) -> bool:
        """Whether the filter is trivially false."""
        return not self.conjunctions

    @property
    def predicates(self) -> list[Predicate]:
        """The predicates of all conjunctions, in order."""
        return [predicate for conjunction in self.conjunctions for predicate in conjunction]

    @property
    def columns(self) -> list[str]:
        """The distinct columns that the predicates refer to."""
        return list(dict.fromkeys(predicate.column for predicate in self.predicates))

    def check_columns(self, unified_schema: UnifiedSchema) -> None:
        """Raise DataError for an unknown column or `OptionError` for an incomparable value, before reading rows."""
        schema = unified_schema.select_columns(self.columns, "the data, for option filters")
        for predicate in self.predicates:
            column_type = schema.field(predicate.column).type
            try:
                predicate.evaluate(pa.nulls(1, column_type))
            except CAST_ERRORS:
                raise OptionError(
                    f"Option filters cannot compare column {predicate.column!r}, which is {column_type}."
                ) from None

    def simplify(self, known_results: Iterable[bool | None]) -> Filter:
        """Return the residual filter. `known_results` has the result of each of `predicates`, or None if unknown."""
        result_iterator = iter(known_results)
        conjunctions = []
        for conjunction in self.conjunctions:
            results = [next(result_iterator) for _ in conjunction]
            if False not in results:
                pairs = zip(conjunction, results, strict=True)
                conjunctions.append(tuple(predicate for predicate, result in pairs if result is None))
        return Filter() if () in conjunctions else Filter(tuple(conjunctions))

    def filter_batches(self, batches: Iterable[pa.RecordBatch], columns: list[str]) -> Iterator[pa.RecordBatch]:
        """Yield `columns` of the rows that pass. Each input batch must also contain the filter's columns."""
        for batch in batches:
            selected = batch if batch.schema.names == columns else batch.select(columns)
            if self.accepts_all_rows:
                yield selected
                continue
            mask = reduce(pc.or_, [_evaluate_conjunction(conjunction, batch) for conjunction in self.conjunctions])
            # `filter` would lose the row count of a batch without columns.
            yield selected.filter(mask) if columns else selected.slice(0, mask.true_count)


def _evaluate_conjunction(predicates: Sequence[Predicate], batch: pa.RecordBatch) -> pa.BooleanArray:
    return reduce(pc.and_, [predicate.evaluate(batch[predicate.column]) for predicate in predicates])


def _convert_to_scalar(value: Any, column_type: pa.DataType) -> pa.Scalar:
    type_name = get_type_name(column_type)
    if type_name in ("date", "timestamp"):
        return _convert_to_timestamp(value, column_type)
    if type_name == "time" and isinstance(value, str):
        value = time.fromisoformat(value)
    scalar = pa.scalar(value, pa.uint64() if isinstance(value, int) and value >= 2**63 else None)
    if type_name == "decimal":
        scalar = scalar.cast(pa.string())  # the float 0.1 means the decimal 0.1, not its binary approximation
    try:
        return scalar.cast(column_type)
    except pa.ArrowInvalid:
        if type_name not in NON_BOOLEAN_NUMERIC_TYPES:
            raise
        return scalar.cast(pa.float64())


def _convert_to_timestamp(value: Any, column_type: pa.DataType) -> pa.Scalar:
    """Convert `value` to a date or timestamp `column_type`, or to microseconds if that would truncate it."""
    if not isinstance(value, date):
        value = datetime.fromisoformat(str(value))
    scalar = pa.scalar(value if isinstance(value, datetime) else datetime.combine(value, time()))
    time_zone = getattr(column_type, "tz", None)
    if time_zone and not scalar.type.tz:
        scalar = pc.assume_timezone(scalar, time_zone)
    truncated = scalar.cast(column_type, safe=False)
    is_exact = truncated.cast(scalar.type, safe=False) == scalar
    return truncated if is_exact else scalar.cast(pa.timestamp("us", time_zone))
