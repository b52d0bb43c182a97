"""Checks for combinations of options that cannot work, or in which an option would have no effect.

Each check raises OptionError. Those that a preset can affect expect the result of `resolution.apply_preset`.
"""

import re
from numbers import Integral
from typing import Any

from dgbt.errors import OptionError, suggest_name
from dgbt.metrics.registry import list_task_metrics
from dgbt.objectives.registry import OBJECTIVES, create_objective, get_objective_class
from dgbt.options.definitions import TrainOptions
from dgbt.options.presets import get_preset

_MAX_FOLDS = 1000
_TASK_BY_LINK = {"logit": "classification", "softmax": "classification", "identity": "regression", "log": "regression"}


def check_loss(loss: Any) -> None:
    """Check that `loss` is None, the name of an objective, or an object that implements the custom loss protocol."""
    if loss is None:
        return
    if isinstance(loss, str):
        if loss not in OBJECTIVES:
            names = ", ".join(OBJECTIVES)
            raise OptionError(f"Option loss={loss!r} is not one of {names}.{suggest_name(loss, OBJECTIVES)}")
        return
    has_methods = all(callable(getattr(loss, name, None)) for name in ("loss", "gradient"))
    if isinstance(loss, type) or not has_methods:
        raise OptionError(
            f"Option loss={loss!r} must be a name, or an object with methods loss(y, raw) and gradient(y, raw)."
        )
    if getattr(loss, "link", "identity") not in _TASK_BY_LINK:
        raise OptionError(f"Option loss has the link {loss.link!r}, which is not one of {', '.join(_TASK_BY_LINK)}.")


def get_loss_task(loss: Any) -> str | None:
    """Return the task that a valid `loss` implies, or None if it implies none."""
    if isinstance(loss, str):
        return get_objective_class(loss).task
    return _TASK_BY_LINK.get(getattr(loss, "link", ""))


def describe_losses_with_option(option_name: str) -> str:
    """Return a phrase that lists the losses that use the option, such as "loss='a' or loss='b'"."""
    losses = [name for name in OBJECTIVES if option_name in get_objective_class(name).option_defaults]
    return " or ".join(f"loss={name!r}" for name in losses)


def list_validation_options(options: TrainOptions) -> list[str]:
    """Return the names of the options in use that select validation rows."""
    is_used = {
        "valid": options.valid is not None,
        "test_fraction": bool(options.test_fraction),
        "sample_column": options.sample_column is not None,
    }
    return [name for name in is_used if is_used[name]]


def check_conflicts(options: TrainOptions) -> None:
    """Check the combinations that are invalid in any call. Checks that need an unknown task or loss are skipped."""
    _check_loss_options(options)
    _check_task_options(options)
    _check_validation_options(options)
    if options.missing == "surrogate" and options.nominal_splits == "multiway":
        raise OptionError(
            "Option missing='surrogate' requires binary splits, so it cannot be combined with "
            "nominal_splits='multiway'."
        )
    if options.row_sampling == "gradient" and options.bootstrap:
        raise OptionError(
            "Option bootstrap samples rows uniformly, so it cannot be combined with row_sampling='gradient'."
        )
    if options.preset and options.feature_sampling == "node" and options.is_unset("max_features"):
        raise OptionError("Option feature_sampling='node' requires max_features, the number of features to sample.")
    if options.init_model is not None and options.init == "zero":
        raise OptionError("Option init='zero' cannot be combined with init_model, which provides the initial scores.")
    if options.feature_regex is not None:
        try:
            re.compile(options.feature_regex)
        except re.PatternError as error:
            message = f"Option feature_regex={options.feature_regex!r} is not a regular expression: {error}."
            raise OptionError(message) from None


def check_holdout_options(options: TrainOptions) -> None:
    """Check that a single fit holds out rows if `test_group` or `test_latest` says how to select them."""
    has_fixed_round_count = not options.is_unset("n_estimators") and options.is_unset("early_stopping")
    may_have_automatic_holdout = (
        options.preset is None
        and not list_validation_options(options)
        and (not has_fixed_round_count or options.target_statistics)
    )
    if options.test_fraction or may_have_automatic_holdout:
        return
    for name in ("test_group", "test_latest"):
        if getattr(options, name) is not None:
            raise OptionError(
                f"Option {name} has no effect, because no fraction of the rows is held out. Pass test_fraction."
            )


def check_prepare_options(options: TrainOptions) -> None:
    """Check that `options` can be used for a dataset that several fits share."""
    if options.target_statistics and options.init_model is None:
        raise OptionError(
            "Option target_statistics cannot be combined with cross_validate or prepare: the data is read once, so "
            "each fold's labels would leak into the statistics. Use train, with test_fraction or valid."
        )


def check_cross_validation_options(options: TrainOptions, folds: Any) -> None:
    """Check the number of `folds`, and that no option conflicts with cross-validation."""
    if not isinstance(folds, Integral) or not 2 <= int(folds) <= _MAX_FOLDS:
        raise OptionError(f"folds={folds!r} is not an integer from 2 to {_MAX_FOLDS:,}.")
    conflicting_names = list_validation_options(options)
    if options.checkpoint is not None:
        conflicting_names.append("checkpoint")
    if conflicting_names:
        raise OptionError(
            f"Option {conflicting_names[0]} cannot be combined with cross-validation, which trains and validates "
            "once per fold."
        )


def _check_loss_options(options: TrainOptions) -> None:
    loss = options.loss
    if loss is None and options.init_model is not None:
        return  # the loss is not known until the model is loaded
    if loss is None and (preset_losses := get_preset(options.preset).losses):
        for preset_loss in preset_losses:  # which of them applies depends on the task
            _check_objective_options(preset_loss, options)
        return

    supported_options = {} if loss is None else get_objective_class(loss).option_defaults
    if options.alpha is not None and "alpha" not in supported_options:
        raise OptionError(
            f"Option alpha requires {describe_losses_with_option('alpha')}. For XGBoost's alpha, use l1_regularization."
        )
    if options.power is not None and "power" not in supported_options:
        raise OptionError(f"Option power requires {describe_losses_with_option('power')}.")
    if loss is None:
        return

    _check_objective_options(loss, options)
    regularizes_leaves = get_objective_class(loss).regularizes_leaves
    if options.split_gain == "friedman" and options.step == "leaf" and not regularizes_leaves:
        for name in ("l1_regularization", "l2_regularization"):
            if not options.is_unset(name) and getattr(options, name):
                raise OptionError(
                    f"Option {name} has no effect on loss={loss!r} with split_gain='friedman'. Use split_gain='newton'."
                )


def _check_objective_options(loss: Any, options: TrainOptions) -> None:
    objective = create_objective(loss, alpha=options.alpha, power=options.power)
    if message := objective.find_option_error():
        raise OptionError(message)


def _check_task_options(options: TrainOptions) -> None:
    task = options.task
    if task is None:
        return
    loss_task = get_loss_task(options.loss)
    if loss_task not in (None, task):
        raise OptionError(f"Option loss={options.loss!r} is for {loss_task}, but the task is {task}.")
    if options.metric is not None and options.metric not in list_task_metrics(task):
        raise OptionError(
            f"Option metric={options.metric!r} is not defined for {task}. "
            f"Use one of {', '.join(list_task_metrics(task))}."
        )
    if task == "regression" and options.class_weight is not None:
        raise OptionError("Option class_weight requires classification, but the task is regression.")


def _check_validation_options(options: TrainOptions) -> None:
    names = list_validation_options(options)
    if len(names) > 1:
        raise OptionError(f"Options {' and '.join(names)} each select the validation rows. Pass only one of them.")
    if (options.sample_column is None) != (options.analysis_code is None):
        raise OptionError(
            "Options sample_column and analysis_code must be passed together: the column, and its value in training "
            "rows."
        )
    if options.preset and options.early_stopping and not names:
        raise OptionError(
            "With a preset, option early_stopping requires validation rows. Pass valid, test_fraction or sample_column."
        )
    if options.test_group is not None and options.test_latest is not None:
        raise OptionError(
            "Options test_group and test_latest each determine which rows are held out. Pass only one of them."
        )
