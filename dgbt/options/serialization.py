"""The stored form of the options, in `Model.options` and in checkpoints.

The keys are the options' documented names, in the order of their definitions.
"""

from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from dgbt.options.base import get_scope
from dgbt.options.definitions import TrainOptions


def get_stored_values(options: TrainOptions) -> dict[str, Any]:
    """Return the options that determine a model. They include no data, client, callback or credential."""
    return {
        name: getattr(options, name) for name, field in TrainOptions.model_fields.items() if get_scope(field).is_stored
    }


def serialize_options(stored_values: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the result of `get_stored_values` to JSON types. A loss object is recorded by its class name."""
    values = dict(stored_values)
    if not isinstance(values["loss"], str | None):
        values["loss"] = type(values["loss"]).__qualname__
    return dict(to_jsonable_python(values, fallback=str, bytes_mode="hex", inf_nan_mode="strings"))
