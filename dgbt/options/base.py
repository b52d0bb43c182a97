"""The pydantic base class and field types that all sets of options share."""

from collections.abc import Iterable, Mapping
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from dgbt.errors import OptionError
from dgbt.metrics.registry import METRICS
from dgbt.options.aliases import suggest_option

_LIMIT_OPTIONS = ("max_depth", "max_leaves")  # other libraries disable these limits with 0 or -1


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _wrap_single_name(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Integer = Annotated[int, BeforeValidator(_reject_boolean)]
Number = Annotated[float, BeforeValidator(_reject_boolean)]
ColumnNames = Annotated[list[str], BeforeValidator(_wrap_single_name)]
if TYPE_CHECKING:  # type checkers cannot evaluate a computed Literal
    MetricName = str
else:
    MetricName = Literal[*METRICS]


class Scope(StrEnum):
    """The part of training that an option affects."""

    #: Where and how the call runs, and its inputs other than the training data.
    RUN = auto()
    #: The training rows, the features and their bins.
    DATASET = auto()
    #: The trees of one fit.
    BOOSTER = auto()
    #: When the client interrupts one fit.
    INTERRUPTION = auto()

    @property
    def is_stored(self) -> bool:
        """Whether `Model.options` records the option, and a checkpoint requires the same value."""
        return self in (Scope.DATASET, Scope.BOOSTER)

    @property
    def is_per_fit(self) -> bool:
        """Whether the fits on one `PreparedDataset` can use different values."""
        return self in (Scope.BOOSTER, Scope.INTERRUPTION)


def define_option(default: Any, group: str, description: str, scope: Scope = Scope.BOOSTER, **constraints: Any) -> Any:
    """Return the pydantic field of an option.

    Parameters
    ----------
    default
        The value that applies if neither the user, a preset nor an automatic choice sets one.
    group
        The heading under which `--help` and the reference page list the option.
    description
        The user documentation, in whole sentences.
    scope
        The part of training that the option affects.
    **constraints
        Further arguments of `pydantic.Field`, such as bounds.
    """
    return Field(default, description=description, json_schema_extra={"group": group, "scope": scope}, **constraints)


def get_group(field: FieldInfo) -> str:
    """Return the `group` that `define_option` received for `field`."""
    return cast(dict[str, str], field.json_schema_extra)["group"]


def get_scope(field: FieldInfo) -> Scope:
    """Return the `scope` that `define_option` received for `field`."""
    return cast(dict[str, Scope], field.json_schema_extra)["scope"]


def format_validation_errors(errors: Iterable[ErrorDetails]) -> str:
    """Join pydantic's messages about one value, of which a union type produces one per member."""
    messages = (error["msg"].removeprefix("Value error, ") for error in errors)
    return "; or ".join(dict.fromkeys(messages))


class BaseOptions(BaseModel):
    """An immutable set of options. `model_fields_set` distinguishes the values that were set from the defaults."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True
    )

    @classmethod
    def parse(cls, arguments: Mapping[str, Any]) -> Self:
        """Validate a user's keyword arguments, and raise OptionError for an unknown name or an invalid value."""
        for name in arguments:
            if name not in cls.model_fields:
                raise OptionError(f"Unknown option {name!r}.{suggest_option(name, cls.model_fields)}")
        try:
            return cls.model_validate(dict(arguments))
        except ValidationError as error:
            raise OptionError(_describe_first_invalid_option(error.errors(), arguments)) from None


def _describe_first_invalid_option(errors: list[ErrorDetails], arguments: Mapping[str, Any]) -> str:
    name = str(errors[0]["loc"][0])
    value = arguments[name]
    reasons = format_validation_errors(error for error in errors if error["loc"][0] == name)
    assignment = name if name == "storage_options" else f"{name}={value!r}"  # that value may hold credentials
    hint = " For no limit, pass None." if name in _LIMIT_OPTIONS and str(value) in ("0", "-1") else ""
    return f"Option {assignment} is not valid: {reasons}.{hint}"
