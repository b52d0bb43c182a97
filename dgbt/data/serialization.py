"""A schema as JSON, with levels and classes of any scalar type.

This is a stored format. Model files hold it, and digests and checkpoints hash it, including the order of its keys.
"""

import math
from collections.abc import Callable, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from dgbt.data.arrow_types import NUMERIC_TYPES, STRING_TYPES
from dgbt.data.limits import MAX_FEATURES
from dgbt.data.scalars import from_scalars, make_nominal_input, to_scalars
from dgbt.data.schema import Input, Schema, Storage

_DURATION_COLUMN = Input("", "duration", "int64")
_MICROSECOND_DIGITS = 6
_MAX_DECIMAL_SCALE = 76
_STORAGES_BY_TYPE = {
    "null": ("float64",),
    "boolean": ("uint8",),
    "integer": ("int64", "uint64", "uint8"),
    "float": ("float32", "float64"),
    "decimal": ("int64", "float64"),
    **dict.fromkeys(("date", "time", "timestamp", "duration", *STRING_TYPES), ("int64",)),
}


class StoredObject(BaseModel):
    """The base of the pydantic models that validate the JSON objects of a model file. Field names are stored keys."""

    model_config = ConfigDict(strict=True, defer_build=True)

    @classmethod
    def from_json(cls, content: Any) -> Self:
        """Validate the parsed JSON value `content`. Raises ValueError with a one-line message if it is invalid."""
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            first_error = error.errors()[0]
            path = ".".join(map(str, first_error["loc"])) or "an object"
            raise ValueError(f"{path} is invalid ({first_error['msg']})") from None


class _StoredInput(StoredObject):
    model_config = ConfigDict(extra="forbid")

    name: str
    type: str
    storage: Storage
    length: PositiveInt | None = None
    encoding: Literal["bits", "hex", "packed", "bytes"] | None = None
    scale: int = 0
    had_missing: bool = True
    levels: list[Any] | None = None


class _StoredClasses(StoredObject):
    type: str
    values: list[Any]
    weights: list[list[Any]] = []  # pairs of label and weight


class _StoredSchema(StoredObject):
    target: str
    weight: str | None
    inputs: list[_StoredInput]
    classes: _StoredClasses | None
    offset: str | None


class _ScalarCodec(NamedTuple):
    """The conversion of one type's scalars to and from JSON values."""

    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


def _make_type_check(expected_type: type) -> Callable[[Any], Any]:
    """Return an identity function that raises ValueError for any value that is not exactly an `expected_type`."""

    def check_type(value: Any) -> Any:
        if type(value) is not expected_type:
            raise ValueError(f"{value!r} is not of type {expected_type.__name__}")
        return value

    return check_type


def _encode_float(value: float) -> float | str:
    return value if math.isfinite(value) else str(value)  # JSON has no infinity


def _decode_timestamp(text: str) -> datetime:
    fractional_digits = text.partition(".")[2]
    if len(fractional_digits) <= _MICROSECOND_DIGITS:
        return datetime.fromisoformat(text)
    import pandas as pd  # only its Timestamp holds nanoseconds

    timestamp: datetime = pd.Timestamp(text)
    return timestamp


def _encode_duration(value: Any) -> int:
    return int(from_scalars(_DURATION_COLUMN, [value])[0])


def _decode_duration(stored_value: int) -> Any:
    return to_scalars(_DURATION_COLUMN, np.array([stored_value], np.int64))[0]


_CODECS = {
    "boolean": _ScalarCodec(bool, _make_type_check(bool)),
    "integer": _ScalarCodec(int, _make_type_check(int)),
    "float": _ScalarCodec(_encode_float, float),
    "decimal": _ScalarCodec(str, Decimal),
    "date": _ScalarCodec(date.isoformat, date.fromisoformat),
    "time": _ScalarCodec(time.isoformat, time.fromisoformat),
    "timestamp": _ScalarCodec(lambda value: value.isoformat(), _decode_timestamp),  # a subclass adds nanoseconds
    "duration": _ScalarCodec(_encode_duration, _decode_duration),
    "text": _ScalarCodec(str, _make_type_check(str)),
    "binary": _ScalarCodec(bytes.hex, bytes.fromhex),
}


def scalars_to_json(type_name: str, scalars: Sequence[Any]) -> list[Any]:
    """Convert levels or class labels to JSON values. `type_name` is a value of `Input.type`."""
    return list(map(_CODECS[type_name].encode, scalars))


def schema_to_json(schema: Schema) -> dict[str, Any]:
    """Convert `schema` to JSON values that `schema_from_json` reads."""
    return {
        "target": schema.target,
        "weight": schema.weight,
        "inputs": [_input_to_json(column, for_digest=False) for column in schema.inputs],
        "classes": _classes_to_json(schema, for_digest=False),
        "offset": schema.offset,
    }


def schema_to_digest_json(schema: Schema) -> dict[str, Any]:
    """Convert only those fields of `schema` that affect predictions. The result is hashed, and never read back."""
    return {
        "inputs": [_input_to_json(column, for_digest=True) for column in schema.inputs],
        "classes": _classes_to_json(schema, for_digest=True),
        "offset": schema.offset,
    }


def _input_to_json(column: Input, *, for_digest: bool) -> dict[str, Any]:
    content = {
        "name": column.name,
        "type": column.type,
        "storage": column.storage,
        "length": column.length,
        "encoding": column.encoding,
        "scale": column.scale or None,
        "had_missing": None if for_digest else column.had_missing,
        "levels": None if column.levels is None else scalars_to_json(column.type, column.levels),
    }
    return {key: value for key, value in content.items() if value is not None}


def _classes_to_json(schema: Schema, *, for_digest: bool) -> dict[str, Any] | None:
    if schema.classes is None:
        return None
    type_name = make_nominal_input(schema.target, schema.classes).type
    content: dict[str, Any] = {"type": type_name, "values": scalars_to_json(type_name, schema.classes)}
    if schema.class_weights and not for_digest:
        encode = _CODECS[type_name].encode
        content["weights"] = [[encode(label), weight] for label, weight in schema.class_weights]
    return content


def schema_from_json(content: Any) -> Schema:
    """Read the result of `schema_to_json`. Raises ValueError if `content` is invalid."""
    stored = _StoredSchema.from_json(content)
    classes = None
    class_weights: tuple[tuple[Any, float], ...] = ()
    try:
        inputs = tuple(map(_read_input, stored.inputs))
        if stored.classes is not None:
            classes = _read_scalars(stored.classes.type, stored.classes.values)
            decode = _CODECS[stored.classes.type].decode
            class_weights = tuple((decode(label), float(weight)) for label, weight in stored.classes.weights)
    except (KeyError, TypeError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"a level or class is invalid ({type(error).__name__}: {error})") from None
    schema = Schema(inputs, stored.target, classes, stored.weight, stored.offset, class_weights)
    if len({column.name for column in inputs}) < len(inputs):
        raise ValueError("a column is listed twice")
    if schema.feature_offsets[-1] > MAX_FEATURES:
        raise ValueError(f"there are more than {MAX_FEATURES:,} features")
    if classes is not None and len(classes) < 2:
        raise ValueError("there are fewer than two classes")
    return schema


def _read_scalars(type_name: str, values: list[Any]) -> tuple[Any, ...]:
    scalars = tuple(map(_CODECS[type_name].decode, values))
    if len(set(scalars)) < len(scalars):
        raise ValueError("a level or class is listed twice")
    return scalars


def _read_input(stored: _StoredInput) -> Input:
    is_nominal = stored.levels is not None
    is_vector = stored.length is not None
    max_scale = _MAX_DECIMAL_SCALE if stored.type == "decimal" else 0
    is_consistent = (
        stored.storage in _STORAGES_BY_TYPE.get(stored.type, ())
        and (is_nominal or stored.type not in STRING_TYPES)
        and (not is_vector or (not is_nominal and stored.type in NUMERIC_TYPES))
        and (stored.encoding is None or (is_vector and stored.storage == "uint8"))
        and 0 <= stored.scale <= max_scale
    )
    if not is_consistent:
        raise ValueError(f"column {stored.name!r} is described inconsistently")
    column = Input(
        name=stored.name,
        type=stored.type,
        storage=stored.storage,
        levels=None if stored.levels is None else _read_scalars(stored.type, stored.levels),
        length=stored.length,
        encoding=stored.encoding,
        scale=stored.scale,
        had_missing=stored.had_missing,
    )
    if column.levels is not None and column.type == "integer":
        from_scalars(column, column.levels)  # raises OverflowError unless the levels fit the storage type
    return column
