"""Resolves a user's options into frozen configs.

An option takes its value from the first of these sources that sets it:

1. The user's keyword arguments (`parse_options`).
2. `init_model` (`inherit_options`).
3. The preset (`apply_preset`, and `apply_task_defaults` once the task is known).
4. The automatic choices (`resolve_options`).
5. The default in its definition.
"""

import secrets
from collections.abc import Mapping
from copy import replace
from dataclasses import dataclass, fields
from typing import Any

from dgbt.objectives.registry import DEFAULT_LOSS_BY_TASK, get_objective_class
from dgbt.options.configs import BoosterOptions, PreprocessingConfig
from dgbt.options.defaults import DatasetStatistics, choose_automatic_options
from dgbt.options.definitions import TrainOptions
from dgbt.options.presets import get_preset
from dgbt.options.serialization import get_stored_values
from dgbt.options.validation import check_conflicts, check_loss, get_loss_task

_TREE_SIZE_OPTIONS = ("max_depth", "max_leaves", "max_nodes")


@dataclass(frozen=True)
class ResolvedOptions:
    """The final options of one fit.

    Attributes
    ----------
    booster
        The options that the boosting loop reads.
    stored_values
        The value of every option that `Model.options` records, not yet converted to JSON.
    automatic_names
        The names of the options whose values were chosen automatically.
    """

    booster: BoosterOptions
    stored_values: dict[str, Any]
    automatic_names: tuple[str, ...]


def parse_options(arguments: Mapping[str, Any], base: TrainOptions | None = None) -> TrainOptions:
    """Validate a user's keyword arguments, as far as that is possible without the data.

    Parameters
    ----------
    arguments
        The options by name.
    base
        Options that were parsed before, which `arguments` override.

    Returns
    -------
    TrainOptions
        The options, of which only the user's are set.

    Raises
    ------
    OptionError
        If a name is unknown, a value is invalid, or two options conflict.
    """
    options = TrainOptions.parse(arguments)
    check_loss(options.loss)
    return _merge_and_check(base or TrainOptions.model_construct(), options)


def inherit_options(options: TrainOptions, inherited_values: Mapping[str, Any]) -> TrainOptions:
    """Return `options` with the `inherited_values` of `init_model` for those that the user did not pass."""
    return _merge_and_check(TrainOptions.parse(inherited_values), options)


def resolve_seed(options: TrainOptions, saved_seed: int | None = None) -> TrainOptions:
    """Replace `seed=None` by the `saved_seed` of a checkpoint, or else by a random seed."""
    if options.seed is not None:
        return options
    return replace(options, seed=secrets.randbits(32) if saved_seed is None else saved_seed)


def apply_preset(options: TrainOptions) -> TrainOptions:
    """Set the values that the user's options imply, and those of the preset that do not depend on the task."""
    implied_values: dict[str, Any] = {"task": get_loss_task(options.loss)}
    if not all(options.is_unset(name) for name in _TREE_SIZE_OPTIONS):
        implied_values |= dict.fromkeys(_TREE_SIZE_OPTIONS, None)  # the user's limit replaces all the others
    if options.valid is not None or options.sample_column is not None:
        implied_values["test_fraction"] = None
    return _set_defaults(options, get_preset(options.preset).values | implied_values)


def apply_task_defaults(options: TrainOptions, task: str) -> TrainOptions:
    """Set the task, the loss, the loss's parameters and the metric, where they are unset."""
    preset = get_preset(options.preset)
    task_values = {"task": task, "loss": DEFAULT_LOSS_BY_TASK[task], **preset.values_by_task.get(task, {})}
    if options.init_model is not None:
        task_values.pop("init", None)  # the model provides the initial scores
    options = _set_defaults(options, task_values)

    objective_class = get_objective_class(options.loss)
    loss_values = {"metric": objective_class.default_metric, **objective_class.option_defaults}
    if isinstance(options.loss, str):
        loss_values |= preset.values_by_loss.get(options.loss, {})
    return _set_defaults(options, loss_values)


def resolve_preprocessing_config(options: TrainOptions) -> PreprocessingConfig:
    """Return the config of the passes before boosting, from the user's `options`."""
    options = apply_preset(options)
    values = {field.name: getattr(options, field.name) for field in fields(PreprocessingConfig)}
    for name in ("level_screening", "target_statistics"):
        if options.preset is None and options.is_unset(name):
            values[name] = "auto"
    return PreprocessingConfig(**values)


def resolve_options(options: TrainOptions, statistics: DatasetStatistics) -> ResolvedOptions:
    """Return the final options of a fit, from the user's `options` and the `statistics` of the preprocessed data.

    Raises OptionError if an option conflicts with the task or with its default loss.
    """
    # The task of the data takes precedence over the one that `loss` implies, which can differ on a prepared dataset.
    options = apply_preset(replace(options, task=statistics.task))
    options = apply_task_defaults(options, statistics.task)
    check_conflicts(options)
    automatic_values = choose_automatic_options(options, statistics)
    options = _set_defaults(options, automatic_values)
    return ResolvedOptions(create_booster_options(options), get_stored_values(options), tuple(automatic_values))


def create_booster_options(options: TrainOptions) -> BoosterOptions:
    """Copy the options that the boosting loop reads. `apply_task_defaults` must have been applied."""
    return BoosterOptions(**{field.name: getattr(options, field.name) for field in fields(BoosterOptions)})


def _merge_and_check(base: TrainOptions, overrides: TrainOptions) -> TrainOptions:
    options = replace(base, **{name: getattr(overrides, name) for name in overrides.model_fields_set})
    check_conflicts(apply_preset(options))
    return options


def _set_defaults(options: TrainOptions, values: Mapping[str, Any]) -> TrainOptions:
    """Return a copy in which the unset options take `values`. They count as set from then on."""
    return replace(options, **{name: value for name, value in values.items() if options.is_unset(name)})
