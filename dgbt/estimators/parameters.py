"""The options of `dgbt.train`, declared as constructor parameters so that editors and scikit-learn can see them."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, fields
from functools import wraps
from inspect import cleandoc
from pathlib import Path
from typing import Any, Literal

from dgbt.errors import OptionError
from dgbt.options import TrainOptions
from dgbt.options.aliases import resolve_alias, suggest_option

Auto = Literal["auto"]

# The options that are not parameters, and what to do instead.
_ADVICE_BY_UNSUPPORTED_OPTION = {
    "task": "The class implies it.",
    "valid": "Pass X_val and y_val to fit.",
    "filters": "Filter X instead, or use dgbt.train.",
    "storage_options": "Set credentials in the environment, or use dgbt.train.",
}

_ATTRIBUTES_SECTION = """\
Attributes
----------
model_ : dgbt.Model
    The fitted model, with its history, explanations and export methods.
n_features_in_ : int
    The number of columns of `X` in `fit`.
feature_names_in_ : numpy.ndarray
    The names of those columns, if they all had string names.
"""


def check_parameter_names(names: Iterable[str], valid_names: Collection[str]) -> None:
    """Raise OptionError, with a suggestion, for the first of `names` that is not in `valid_names`."""
    for name in names:
        if name not in valid_names:
            advice = _ADVICE_BY_UNSUPPORTED_OPTION.get(resolve_alias(name))
            hint = f" {advice}" if advice else suggest_option(name, valid_names)
            raise OptionError(f"Unknown parameter {name!r}.{hint}")


def _add_name_check[Class: type](cls: Class) -> Class:
    """Make a dataclass's constructor call `check_parameter_names`. scikit-learn still sees its signature."""
    generated_init = vars(cls)["__init__"]

    @wraps(generated_init)
    def check_and_init(self: Any, *args: Any, **kwargs: Any) -> None:
        check_parameter_names(kwargs, [field.name for field in fields(cls)])
        generated_init(self, *args, **kwargs)

    cls.__init__ = check_and_init  # type: ignore[misc]
    return cls


@_add_name_check
@dataclass(kw_only=True, eq=False, repr=False)
class EstimatorParameters:
    """The parameters of the estimators. A test keeps them consistent with `TrainOptions`.

    A parameter that has its default is not passed to `dgbt.train`, so that the preset or an automatic choice can set
    it. The default of such a parameter is "auto", because None can be a value, as in `max_depth=None`.
    """

    preset: Literal["plain", "knime", "statistica"] | None = None
    loss: Any = None
    alpha: float | None = None
    power: float | None = None
    weight: str | None = None
    offset: str | None = None
    class_weight: Literal["balanced"] | dict[Any, float] | None = None

    features: list[str] | None = None
    exclude: list[str] | None = None
    feature_glob: str | None = None
    feature_regex: str | None = None
    nominal: list[str] | None = None
    vectors: dict[str, Literal["bits", "hex", "packed", "bytes"]] | None = None
    max_bins: int | Auto = "auto"
    min_level_rows: int | Auto = "auto"
    level_screening: bool | Auto = "auto"
    target_statistics: bool | Auto = "auto"

    n_estimators: int | Auto = "auto"
    learning_rate: float | Auto = "auto"
    init: Literal["prior", "zero"] | Auto = "auto"
    step: Literal["leaf", "tree"] | Auto = "auto"
    init_model: Any = None

    max_depth: int | Auto | None = "auto"
    max_leaves: int | Auto | None = "auto"
    max_nodes: int | Auto | None = "auto"
    min_samples_split: int | Auto = "auto"
    min_samples_leaf: int | Auto = "auto"
    min_hessian_leaf: float | Auto = "auto"
    min_gain: float | Auto = "auto"
    l1_regularization: float | Auto = "auto"
    l2_regularization: float | Auto = "auto"
    max_step: float | Auto | None = "auto"
    split_gain: Literal["newton", "friedman"] | Auto = "auto"
    split_noise: float | Auto = "auto"
    level_smoothing: float | Auto = "auto"
    level_penalty: float | Auto = "auto"
    midpoint: bool | Auto = "auto"
    nominal_splits: Literal["binary", "multiway"] | Auto = "auto"
    missing: Literal["direction", "surrogate"] | Auto = "auto"
    monotone: dict[str, Literal[-1, 0, 1]] | None = None
    interactions: list[list[str]] | None = None

    subsample: float | Auto = "auto"
    bootstrap: bool | Auto = "auto"
    row_sampling: Literal["uniform", "gradient"] | Auto = "auto"
    max_features: int | float | Literal["sqrt"] | Auto | None = "auto"
    feature_sampling: Literal["tree", "node"] | Auto = "auto"
    seed: int | None = 0

    test_fraction: float | Auto | None = "auto"
    sample_column: str | None = None
    analysis_code: Any = None
    test_group: str | None = None
    test_latest: str | None = None
    metric: str | None = None
    early_stopping: int | Auto | None = "auto"

    time_limit: float | None = None
    checkpoint: str | Path | None = None
    callbacks: list[Callable[..., Any]] | None = None
    client: Any = None
    workers: int | None = None
    threads: int | None = None
    memory_limit: int | str | None = None
    cache_dir: str | Path | None = None
    worker_timeout: float | Auto = "auto"
    worker_wait: float | Auto = "auto"
    progress: bool = False

    def _get_train_options(self) -> dict[str, Any]:
        """Return the keyword arguments for `dgbt.train`."""
        options: dict[str, Any] = {"progress": self.progress}  # its default differs from that of `dgbt.train`
        for field in fields(self):
            value = getattr(self, field.name)
            is_default = type(value) is type(field.default) and value == field.default
            if not is_default:
                options[field.name] = value
        return options


def complete_estimator_docstring(summary: str | None) -> str:
    """Return `summary` followed by the sections that all estimators share. Parameters have their options' text."""
    parameter_entries = [
        f"{field.name} : default={field.default!r}\n    {TrainOptions.model_fields[field.name].description}"
        for field in fields(EstimatorParameters)
    ]
    parameters_section = "\n".join(["Parameters", "----------", *parameter_entries])
    return "\n\n".join([cleandoc(summary or ""), parameters_section, _ATTRIBUTES_SECTION])
