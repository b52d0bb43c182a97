"""The sections and keys of a job file, and the error messages for invalid ones."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails

from dgbt.errors import OptionError, suggest_name
from dgbt.metrics.registry import METRICS
from dgbt.options import TrainOptions
from dgbt.options.base import ColumnNames, Integer, MetricName, Number, format_validation_errors

_MAX_WINDOW_DAYS = 36_600
_SECRET_KEYS = ("storage_options", "arguments")  # their values never appear in a message

Rate = Annotated[Number, Field(ge=0, le=1)]
Count = Annotated[Integer, Field(ge=0)]
NonEmptyString = Annotated[str, Field(min_length=1)]
Paths = Annotated[
    list[NonEmptyString],
    Field(min_length=1),
    BeforeValidator(lambda paths: [paths] if isinstance(paths, str) else paths),
]

type _KeyPath = tuple[str, ...]  # the names of a key's enclosing tables, and then its name


class _Section(BaseModel):
    """A TOML table. Its field names, or their aliases, are the documented keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class WindowSection(_Section):
    """A range of `days` days whose last is `lag_days` before the run's date."""

    days: Annotated[Integer, Field(ge=1, le=_MAX_WINDOW_DAYS)]
    lag_days: Annotated[Integer, Field(ge=0, le=_MAX_WINDOW_DAYS)] = 0
    column: str | None = None


class SourceSection(_Section):
    """The keys that select data, which [data], [gate] and [score] share."""

    path: Paths = []
    filters: Any = None
    window: WindowSection | None = None

    @model_validator(mode="after")
    def _check_path(self) -> Self:
        if not self.path and (self.filters or self.window):
            raise ValueError("`filters` and `window` require a `path` in the same section")
        return self


class DataSection(SourceSection):
    """[data]: the training data."""

    path: Paths
    target: NonEmptyString
    storage_options: dict[str, Any] | None = None


class ClusterSection(_Section):
    """[cluster]: where the stages run."""

    scheduler: str | None = None
    workers: Annotated[Integer, Field(ge=1)] | None = None
    class_name: str | None = Field(default=None, alias="class")
    arguments: dict[str, Any] = {}
    threads: Any = None
    memory_limit: Any = None
    cache_dir: NonEmptyString | None = None

    @model_validator(mode="after")
    def _check_single_cluster(self) -> Self:
        if self.scheduler is not None and (self.workers or self.class_name):
            raise ValueError("`scheduler` selects a running cluster, so omit `workers` and `class`")
        if self.arguments and not self.class_name:
            raise ValueError("`arguments` requires `class`")
        return self


class GateSection(SourceSection):
    """[gate]: the bounds that a new model must meet to be published, and optionally the data to check them on."""

    min: dict[MetricName, Number] = {}
    max: dict[MetricName, Number] = {}
    max_worse: dict[MetricName, Number] = {}
    holdout: Annotated[Number, Field(gt=0, lt=1)] = 0.2
    min_rows: Count | None = None
    max_rows: Count | None = None
    max_null_rate: Rate | dict[str, Rate] | None = None
    max_new_levels: Count | dict[str, Count] | None = None

    @model_validator(mode="after")
    def _check_holdout_is_used(self) -> Self:
        if "holdout" in self.model_fields_set and (self.path or not self.max_worse):
            raise ValueError("`holdout` is only for `max_worse` without a `path`")
        return self


class OutputSection(_Section):
    """[output]: the directory of the runs and the live model."""

    path: NonEmptyString


class ScoreSection(SourceSection):
    """[score]: the data to score with the live model, and the directory for the scores."""

    path: Paths
    out: NonEmptyString
    keep: ColumnNames = []
    shap: bool = False


class JobFile(_Section):
    """A job file, before its paths and dates are resolved."""

    data: DataSection
    train: dict[str, Any] = {}
    cluster: ClusterSection = ClusterSection()
    gate: GateSection = GateSection()
    output: OutputSection
    score: ScoreSection | None = None

    @field_validator("train")
    @classmethod
    def _reject_misplaced_keys(cls, train: dict[str, Any]) -> dict[str, Any]:
        """Reject keys of other sections, which `TrainOptions` could only report as unknown options."""
        other_section_keys = {*DataSection.model_fields, "scheduler"} - TrainOptions.model_fields.keys()
        for key in train:
            if key in other_section_keys:
                raise ValueError(f"it has the key {key}.{_suggest_key(('train', key)).removesuffix('.')}")
        return train

    @classmethod
    def parse(cls, document: Mapping[str, Any]) -> Self:
        """Validate a parsed TOML document. Raises OptionError for the first unknown, missing or invalid key."""
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise OptionError(_describe_first_error(error.errors())) from None


def _describe_first_error(errors: list[ErrorDetails]) -> str:
    # A misspelled key is reported as both unknown and missing. The first error is more specific.
    error = next((error for error in errors if error["type"] == "extra_forbidden"), errors[0])
    key_path = tuple(key for key in error["loc"] if isinstance(key, str))
    if error["type"] == "extra_forbidden":
        return f"Unknown key {'.'.join(key_path)}.{_suggest_key(key_path)}"
    if error["type"] == "missing":
        is_section = len(key_path) == 1
        return f"The section [{key_path[0]}] is missing." if is_section else f"The key {'.'.join(key_path)} is missing."
    if key_path[-1] == "[key]":  # this is how pydantic marks an invalid key of a dict
        suggestion = suggest_name(key_path[-2], METRICS)
        return f"Unknown metric {'.'.join(key_path[:-1])}.{suggestion} The metrics are {', '.join(METRICS)}."

    key_path = key_path[: 3 if "window" in key_path else 2]  # further components name the members of a union type
    reasons = format_validation_errors(
        _reword_table_error(other) for other in errors if other["loc"][: len(key_path)] == key_path
    )
    may_hold_secret = len(key_path) == 1 or key_path[1] in _SECRET_KEYS
    value = "" if may_hold_secret else f" = {error['input']!r}"
    return f"{'.'.join(key_path)}{value} is not valid: {reasons}."


def _reword_table_error(error: ErrorDetails) -> ErrorDetails:
    """Use TOML's term where pydantic would name a section's class."""
    return {**error, "msg": "it should be a table"} if error["type"] == "model_type" else error


def _suggest_key(key_path: _KeyPath) -> str:
    """Return a sentence that gives the table in which an unknown key belongs, or the keys that its table accepts."""
    table_path, key = key_path[:-1], key_path[-1]
    keys_by_table = dict(_list_tables(JobFile, ())) | {("train",): list(TrainOptions.model_fields)}
    matching_tables = [f"[{'.'.join(path)}]" for path, keys in keys_by_table.items() if path and key in keys]
    if matching_tables:
        return f" It belongs under {' or '.join(matching_tables)}."
    valid_keys = keys_by_table[table_path]
    return suggest_name(key, valid_keys) or f" The valid keys are {', '.join(valid_keys)}."


def _list_tables(section: type[BaseModel], path: _KeyPath) -> Iterator[tuple[_KeyPath, list[str]]]:
    """Yield the path and the keys of the table `section`, which is at `path`, and of each table nested in it."""
    yield path, [field.alias or name for name, field in section.model_fields.items()]
    for name, field in section.model_fields.items():
        for member in (field.annotation, *get_args(field.annotation)):
            if isinstance(member, type) and issubclass(member, BaseModel):
                yield from _list_tables(member, (*path, name))
